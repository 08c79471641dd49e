//! Planned paths, followed hop by hop and held against a search of all plans.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use fabric_gen::model::{End, Exits, Fabric, Far, NodeId, PlannedFlow, PlannedPaths, Role};
use fabric_gen::planned;
use fastrand::Rng;

use crate::{Desk, assert_has, plan};

/// In Mbit/s.
const NIC: u64 = 100_000;

/// No tier is oversubscribed. A leaf's links are as fast as a NIC, or with `mixed` a multiple of that.
fn random_fabric(random: &mut Rng, mixed: bool) -> Fabric {
    let (spines, links, leaves) = (random.u64(1..5), random.u64(1..3), random.u64(2..6));
    let [lower, upper] = [0; 2].map(|_| if mixed { 1 << random.u8(..2) } else { 1 });
    let (hosts, mut more) = (spines * links * lower, String::new());
    let mut of_spines = String::new();
    if random.bool() {
        let links_up = random.u64(1..3);
        let supers = (leaves * links * lower).div_ceil(links_up * upper);
        more = format!("pods: {}, superspines: {supers},", random.u8(2..4));
        of_spines = format!(", links: {links_up}, speed: {upper}00G");
    }
    plan(&format!(
        "{{name: t, families: ipv4, speed: 100G, hosts: {hosts}, {more} leaves: {{count: {leaves}, links: {links}, speed: {lower}00G}}, spines: {{count: {spines}{of_spines}}}}}"
    ))
}

fn permutation(fabric: &Fabric, random: &mut Rng) -> Vec<PlannedFlow> {
    let senders = Vec::from_iter(fabric.servers.iter().map(|server| server.nics[0].leaf));
    let mut receivers = senders.clone();
    random.shuffle(&mut receivers);
    let flow =
        |(from, to): (End, End)| PlannedFlow { from_leaf: from.node, to, megabits: NIC, job: 0 };
    senders.into_iter().zip(receivers).map(flow).collect()
}

fn onward(fabric: &Fabric, at: NodeId, role: Role) -> impl Iterator<Item = (End, NodeId)> {
    fabric.nodes[at].ports.iter().enumerate().filter_map(move |(port, it)| match it.far {
        Far::Node(far) if it.role == role => Some((End { node: at, port }, far.node)),
        _ => None,
    })
}

/// Every shortest way between two leaves, as the ports that it leaves by.
fn ways(fabric: &Fabric, from: NodeId, to: NodeId) -> Vec<Vec<End>> {
    let rising = |at| Vec::from_iter(onward(fabric, at, Role::Uplink));
    let mut all = Vec::from_iter((from == to).then(Vec::new));
    for (up, near) in rising(from).into_iter().filter(|_| from != to) {
        for far in BTreeSet::from_iter(rising(to).into_iter().map(|it| it.1)) {
            for (down, _) in onward(fabric, far, Role::Downlink).filter(|it| it.1 == to) {
                let is_same_pod = rising(from).iter().any(|it| it.1 == far);
                let between =
                    if near == far || !is_same_pod { ways(fabric, near, far) } else { Vec::new() };
                all.extend(
                    between.into_iter().map(|between| [&[up][..], &between, &[down]].concat()),
                );
            }
        }
    }
    all
}

/// The one way that the switches leave a flow, or `None` if they leave it to ECMP.
fn way_taken(fabric: &Fabric, exits: &Exits, flow: &PlannedFlow) -> Option<Vec<End>> {
    let obeys = |end: &End| exits.get(&(end.node, flow.to)).is_none_or(|&port| port == end.port);
    let mut left = ways(fabric, flow.from_leaf, flow.to.node);
    left.retain(|way| way.iter().all(obeys));
    left.pop().filter(|_| left.is_empty())
}

/// What a flow on the fullest link gets of its rate.
fn share<'a>(fabric: &Fabric, ways: impl IntoIterator<Item = &'a Vec<End>>) -> f64 {
    let mut flows = BTreeMap::<End, u64>::new();
    ways.into_iter().flatten().for_each(|&end| *flows.entry(end).or_default() += 1);
    let of_link = |(&end, &count): (&End, &u64)| {
        fabric.port(end).speed.unwrap().megabits as f64 / (count * NIC) as f64
    };
    flows.iter().map(of_link).fold(1.0, f64::min)
}

fn works(fabric: &Fabric, dead: &HashSet<End>, way: &[End]) -> bool {
    way.iter().all(|end| {
        !dead.contains(end)
            && !matches!(fabric.port(*end).far, Far::Node(far) if dead.contains(&far))
    })
}

fn fresh(fabric: &Fabric, flows: Vec<PlannedFlow>) -> PlannedPaths {
    planned::plan(fabric, flows, &HashSet::new(), &Exits::new())
}

fn taken(fabric: &Fabric, paths: &PlannedPaths) -> Vec<Vec<End>> {
    paths
        .flows
        .iter()
        .map(|it| way_taken(fabric, &paths.exits, it).expect("it is planned"))
        .collect()
}

#[test]
fn in_an_intact_fabric_no_link_is_shared_whatever_was_planned_before() {
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let fabric = random_fabric(random, seed % 2 == 1);
        let first = fresh(&fabric, permutation(&fabric, random));
        let second =
            planned::plan(&fabric, permutation(&fabric, random), &HashSet::new(), &first.exits);
        for paths in [&first, &second] {
            assert_eq!(
                (share(&fabric, &taken(&fabric, paths)), paths.slowest),
                (1.0, 1.0),
                "seed {seed}"
            );
            let again = planned::plan(&fabric, paths.flows.clone(), &HashSet::new(), &paths.exits);
            assert_eq!(again.exits, paths.exits, "seed {seed}");
        }
    }
}

/// Whether the flows that are left can be given ways so that each gets more than `to_beat`.
fn can_beat(
    fabric: &Fabric,
    choices: &[Vec<Vec<End>>],
    chosen: &mut Vec<Vec<End>>,
    to_beat: f64,
) -> bool {
    let Some((ways, rest)) = choices.split_first() else { return true };
    ways.iter().any(|way| {
        chosen.push(way.clone());
        let succeeds = share(fabric, chosen.iter()) > to_beat + 1e-3
            && can_beat(fabric, rest, chosen, to_beat);
        chosen.pop();
        succeeds
    })
}

#[test]
fn after_failures_the_slowest_flow_is_as_fast_as_in_any_plan_or_the_gap_is_stated() {
    let shapes = [
        "hosts: 3, leaves: 3, spines: 3",
        "hosts: 2, leaves: 5, spines: 3",
        "hosts: 3, leaves: {count: 3, links: 2}, spines: 2",
        "hosts: 2, pods: 2, leaves: 2, spines: 2, superspines: 2",
    ];
    let fabrics =
        shapes.map(|shape| plan(&format!("{{name: t, families: ipv4, speed: 100G, {shape}}}")));
    let (cases, mut below_bound, mut below_best) = (400, 0, 0);
    for seed in 0..cases {
        let (random, fabric) = (&mut Rng::with_seed(seed), &fabrics[seed as usize % 4]);
        let intact = fresh(fabric, permutation(fabric, random));
        let failures = random.usize(1..4);
        let dead = random
            .choose_multiple(fabric.links.iter().map(|link| link.a), failures)
            .into_iter()
            .collect();
        let paths = planned::plan(fabric, intact.flows.clone(), &dead, &intact.exits);

        let (mut choices, mut found) = (Vec::new(), Vec::new());
        for flow in &paths.flows {
            let mut ways = ways(fabric, flow.from_leaf, flow.to.node);
            ways.retain(|way| works(fabric, &dead, way));
            if !ways.is_empty() {
                found.push(
                    way_taken(fabric, &paths.exits, flow)
                        .filter(|it| ways.contains(it))
                        .expect("it has a way"),
                );
                choices.push(ways);
            }
        }
        assert_eq!(paths.unplanned, paths.flows.len() - found.len(), "seed {seed}");
        assert!((share(fabric, &found) - paths.slowest).abs() < 1e-3, "seed {seed}");
        if paths.slowest < paths.bound {
            assert_has(paths.to_string(), "and the bound is");
            below_bound += 1;
            below_best += u64::from(can_beat(fabric, &choices, &mut Vec::new(), paths.slowest));
        }
        assert!(
            !can_beat(fabric, &choices, &mut Vec::new(), paths.bound),
            "seed {seed} beats the bound"
        );
        assert_eq!(
            planned::plan(fabric, paths.flows.clone(), &dead, &paths.exits).moved,
            0,
            "seed {seed}"
        );
    }
    println!(
        "of {cases} plans, {below_bound} are below the bound, and {below_best} below the best plan"
    );
    assert!(below_best <= cases / 100, "{below_best} plans could be better");
}

#[test]
fn a_failure_moves_only_the_flows_of_its_link_and_slows_no_other_job() {
    let fabric = plan("{name: t, families: ipv4, speed: 100G, hosts: 8, leaves: 8, spines: 8}");
    for seed in 0..50 {
        let random = &mut Rng::with_seed(seed);
        let (intact, link) =
            (fresh(&fabric, permutation(&fabric, random)), fabric.links[random.usize(..64)]);
        let dead = HashSet::from([link.a]);
        let hit = taken(&fabric, &intact).iter().filter(|way| !works(&fabric, &dead, way)).count();
        let paths = planned::plan(&fabric, intact.flows.clone(), &dead, &intact.exits);
        assert_eq!(paths.slowest, paths.bound);
        assert!(paths.bound == 1.0 || paths.moved == hit, "seed {seed}: {paths}");
        assert_eq!(
            planned::plan(&fabric, paths.flows.clone(), &HashSet::new(), &paths.exits).slowest,
            1.0
        );

        let mut flows = intact.flows.clone();
        flows.iter_mut().for_each(|it| {
            it.job = usize::from(![it.from_leaf, it.to.node].contains(&link.a.node))
        });
        let paths = planned::plan(&fabric, flows, &dead, &intact.exits);
        let ways = taken(&fabric, &paths);
        for (_, way) in paths.flows.iter().zip(&ways).filter(|(flow, _)| flow.job == 1) {
            assert!(
                way.iter().all(|end| ways.iter().flatten().filter(|it| *it == end).count() == 1),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_job_that_starts_on_leaves_of_its_own_moves_no_flow() {
    let fabric = plan("{name: t, families: ipv4, speed: 100G, hosts: 4, leaves: 8, spines: 4}");
    let ring = |job: usize, leaves: std::ops::Range<usize>| {
        let ends = Vec::from_iter(
            fabric.servers.iter().map(|it| it.nics[0].leaf).filter(|it| leaves.contains(&it.node)),
        );
        let flow = |at: usize| PlannedFlow {
            from_leaf: ends[at].node,
            to: ends[(at + 5) % ends.len()],
            megabits: NIC,
            job,
        };
        Vec::from_iter((0..ends.len()).map(flow))
    };
    let first = fresh(&fabric, ring(0, 0..4));
    let both = planned::plan(
        &fabric,
        [ring(1, 4..8), ring(0, 0..4)].concat(),
        &HashSet::new(),
        &first.exits,
    );
    assert_eq!((both.moved, both.slowest), (0, 1.0));
}

#[test]
fn all_of_1024_flows_get_their_full_rate_in_the_simulator() {
    let desk = Desk::new();
    desk.write("intent.yaml", "{name: t, families: ipv4, hosts: 32, leaves: 32, spines: 32}");
    let printed = desk.run("simulate intent.yaml --traffic permutation --choices planned").unwrap();
    assert_has(printed, "planned: the slowest flow is at the bound of 100%.");
}

#[test]
fn jobs_come_from_files_and_folders_and_reach_the_configs() {
    let desk = Desk::new();
    let intent =
        |keys: &str| format!("name: t\nspines: 2\nleaves: 2\nhosts: 2\npinned_paths: {{{keys}}}");
    desk.write("jobs/a", "rack1-host1 rack2-host1\n");
    desk.write("jobs/.half-written", "rack1-ho");
    desk.write("b.csv", "\u{feff}From;To\r\nRack1-Host2;rack2-host2\r\n");
    assert_has(
        desk.build(&intent("jobs: jobs, flows: b.csv")).unwrap(),
        "Planned 3 flows. Each gets its full rate.",
    );
    let config = desk.read("leaf1/fabricbgpd.yaml");
    assert_has(&config, r#""up1": ["10.64.1.2/32", "fd00:64:0:1::2/128"]"#);
    assert_has(&config, r#""up2": ["10.64.1.3/32", "fd00:64:0:1::3/128"]"#);
    let failed = desk
        .run("simulate intent.yaml --traffic b.csv --choices planned --fail leaf1:up1")
        .unwrap();
    assert_has(failed, "planned: the slowest flow is at the bound of 100%.");

    desk.write("bad.csv", "rack1-host1,rack2-host1\nrack1-host2,rack2-hots2\n");
    desk.write("folder/bad", "rack1-host1,cpu001\n");
    desk.write("folder/good", "rack1-host1,rack2-host1\n");
    let printed = desk.build(&intent("flows: folder")).unwrap();
    assert_has(&printed, "warning: a file is not planned: folder/bad:1:");
    assert_has(&printed, "Planned 1 flow.");
    for (keys, complaint) in [
        ("", ":5: name the `flows` or the `jobs`"),
        ("flows: c.csv", ":5: there is no file or folder c.csv"),
        ("flows: bad.csv", "bad.csv:2: there is no host or leaf"),
    ] {
        assert_has(desk.build(&intent(keys)).unwrap_err(), complaint);
    }
}
