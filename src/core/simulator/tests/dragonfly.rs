//! Dragonfly+. After every operation in any kernel, each packet is followed by its ingress port along
//! every member of every group, and must neither loop nor take a third global hop.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::chaos::expect_seeds_to_pass;
use super::design::rack;
use super::*;
use crate::settings::{Dragonfly, GlobalRouting, MINIMAL_TABLE};
use crate::types::{Family, PortCounters, Speed};

const ROUTINGS: [GlobalRouting; 3] =
    [GlobalRouting::Minimal, GlobalRouting::Spread, GlobalRouting::Adaptive];
const SPEED: Speed = Speed { megabits: 8 };
const INTERVAL: Duration = Duration::from_millis(25);

struct Groups {
    bench: Bench,
    /// By group.
    leaves: Vec<Vec<SwitchId>>,
    spines: Vec<Vec<SwitchId>>,
    prefixes: Vec<IpNet>,
    /// The leaves whose packets for a prefix have to arrive at every step.
    promised: Vec<(SwitchId, IpNet)>,
}

#[derive(Clone, Copy, Debug)]
struct Shape {
    groups: usize,
    leaves: usize,
    spines: usize,
    parallel: usize,
    routing: GlobalRouting,
}

impl Shape {
    fn small(routing: GlobalRouting) -> Shape {
        Shape { groups: 4, leaves: 1, spines: 1, parallel: 1, routing }
    }

    /// `edit` gets the leaves of each group. The fabric is running when this returns.
    fn start(
        self,
        delays: Delays,
        seed: u64,
        edit: impl FnOnce(&mut Design, &[Vec<SwitchId>]),
    ) -> Groups {
        let mut design = Design::default();
        let leaves = Vec::from_iter((0..self.groups).map(|_| design.add(0, self.leaves)));
        let spines = Vec::from_iter((0..self.groups).map(|_| design.add(1, self.spines)));
        for (group, own) in spines.iter().enumerate() {
            design.mesh(&leaves[group], own);
            let pairs = spines[..group].iter().flat_map(|other| other.iter().zip(own));
            for (&far, &near) in pairs.flat_map(|pair| std::iter::repeat_n(pair, self.parallel)) {
                design.join(far, near);
                for side in design.last_sides() {
                    (side.settings.role, side.settings.bandwidth) = (Role::Global, Some(SPEED));
                }
            }
        }
        design = design.announcing(0).with(|config| config.detours = false);
        for node in &mut design.nodes {
            node.networks.push(node.settings.router_id.host_route());
            node.sides.iter_mut().for_each(|side| side.settings.quarantine = false);
            node.settings.dragonfly =
                (node.tier == 1).then_some(Dragonfly { routing: self.routing, interval: INTERVAL });
        }
        // Enough for their group to be changed in place.
        design.nodes[0].networks.extend((100..132).map(rack).chain([prefix("fd00::/64")]));
        edit(&mut design, &leaves);
        let prefixes = vec![rack(0), rack(110), prefix("fd00::/64"), rack(leaves[1][0]), anycast()];
        let mut groups = Groups {
            bench: Bench::new(design, delays, seed),
            leaves,
            spines,
            prefixes,
            promised: Vec::new(),
        };
        groups.bench.network.start_all();
        groups.settle();
        groups
    }

    fn running(self) -> Groups {
        self.start(Delays::default(), 0, |_, _| {})
    }
}

fn anycast() -> IpNet {
    prefix("192.0.2.0/24")
}

/// Each state is a switch, and the table that the packets' ingress port leads to.
type Hops = BTreeMap<(SwitchId, Option<u32>), Option<usize>>;

/// The most global hops that packets take from here on, whether or not they arrive.
fn global_hops(
    network: &Network,
    to: IpNet,
    at: (SwitchId, Option<u32>),
    known: &mut Hops,
) -> usize {
    if let Some(hops) = known.get(&at) {
        return hops.unwrap_or_else(|| panic!("{to} loops through {at:?} at {:?}", network.now()));
    }
    known.insert(at, None);
    let (switch, kernel) = (at.0, network.kernel(at.0));
    let is_spine = |switch| network.config(switch).dragonfly.is_some();
    let gateways = match at.1 {
        _ if network.config(switch).networks.contains(&to) => Vec::new(),
        Some(table) => kernel.lookup_from(table, to),
        None => kernel.lookup(to),
    };
    let onward =
        gateways.into_iter().filter_map(|it| network.follow(switch, it)).map(|(cable, far)| {
            let table =
                network.kernel(far).table_for_port(network.port(far, cable), Family::of(&to));
            usize::from(is_spine(switch) && is_spine(far))
                + global_hops(network, to, (far, table), known)
        });
    let hops = onward.max().unwrap_or(0);
    known.insert(at, Some(hops));
    hops
}

fn check_packets(network: &Network, prefixes: &[IpNet], promised: &[(SwitchId, IpNet)]) {
    for &to in prefixes {
        let (mut known, mut forwarding) = (Hops::new(), Forwarding::towards(network, to));
        for from in 0..network.switch_count() {
            let hops = global_hops(network, to, (from, None), &mut known);
            assert!(
                hops <= 2,
                "n{from} takes {hops} global hops to {to} at {:?}: {known:?}",
                network.now()
            );
        }
        for &(from, _) in promised.iter().filter(|it| it.1 == to) {
            let fate = forwarding.fate(from);
            assert!(
                matches!(fate, Fate::Delivered { .. }),
                "n{from} to {to} is {fate:?} at {:?}: {known:?}",
                network.now()
            );
        }
    }
}

impl Groups {
    fn change(&mut self, change: Change) {
        println!("{:?}: {change:?}", self.bench.network.now());
        self.bench.change(change);
        check_packets(&self.bench.network, &self.prefixes, &self.promised);
    }

    fn wait(&mut self, span: Duration) {
        self.bench
            .network
            .run_watching(span, |it, _| check_packets(it, &self.prefixes, &self.promised));
    }

    /// Once it is silent, packets arrive wherever the cables allow, and are promised to go on doing so.
    fn settle(&mut self) -> Activity {
        let watch = |network: &Network, _| check_packets(network, &self.prefixes, &self.promised);
        let activity = self.bench.network.settle_watching(QUIET, watch).unwrap();
        let leaves = self.leaves.concat();
        let flows = leaves.iter().flat_map(|&from| self.prefixes.iter().map(move |&to| (from, to)));
        self.promised = flows.filter(|&(from, to)| self.is_joined(from, to)).collect();
        check_packets(&self.bench.network, &self.prefixes, &self.promised);
        activity
    }

    fn neighbors(&self, of: &BTreeSet<SwitchId>, role: Role) -> BTreeSet<SwitchId> {
        let Bench { design, network } = &self.bench;
        let sides = of
            .iter()
            .filter(|&&it| design.nodes[it].running)
            .flat_map(|&it| &design.nodes[it].sides);
        let usable = sides.filter(|it| it.settings.role == role && network.carries(it.cable));
        usable.map(|it| it.far).filter(|&it| design.nodes[it].running).collect()
    }

    /// By a way up, over at most two global links, and down.
    fn is_joined(&self, from: SwitchId, to: IpNet) -> bool {
        let mut spines = self.neighbors(&[from].into(), Role::Uplink);
        for _ in 0..2 {
            spines.extend(self.neighbors(&spines, Role::Global));
        }
        self.neighbors(&spines, Role::Downlink)
            .iter()
            .any(|&it| self.bench.design.nodes[it].networks.contains(&to))
    }

    /// The next switches in a spine's main table, with their weights.
    fn next_hops(&self, spine: SwitchId, to: IpNet) -> BTreeMap<SwitchId, u16> {
        let network = &self.bench.network;
        let members = network.kernel(spine).forward(to.addr(), to.broadcast()).into_iter();
        members
            .map(|(gateway, weight)| (network.follow(spine, gateway).unwrap().1, weight))
            .collect()
    }

    /// For a while, all ports that the spine uses for the first rack are full, or else all are idle.
    fn load(&mut self, spine: SwitchId, is_full: bool) {
        let mut counters: BTreeMap<_, PortCounters> = self
            .bench
            .network
            .kernel(spine)
            .ports()
            .map(|it| (it.index, PortCounters::default()))
            .collect();
        for _ in 0..40 {
            for gateway in
                self.bench.network.kernel(spine).lookup(rack(0)).into_iter().filter(|_| is_full)
            {
                counters.entry(gateway.port).or_default().sent_bytes += SPEED.bits() / 8 / 40;
            }
            self.bench.change(Change::Measure(spine, counters.clone()));
            self.wait(INTERVAL);
        }
    }

    fn restart(&mut self, switches: &[SwitchId], is_killed: bool) {
        for &switch in switches {
            self.change(if is_killed {
                Change::Kill(switch)
            } else {
                Change::Exit(switch, Exit::Restart)
            });
        }
        self.wait(Duration::from_millis(300));
        switches.iter().for_each(|&switch| self.change(Change::Start(switch)));
    }
}

#[test]
fn each_routing_uses_the_non_minimal_paths_when_it_should() {
    // The spines are 4 to 7, and the rack is under the first.
    let (direct, spread) = (BTreeMap::from([(4, 1)]), BTreeMap::from([(4, 2), (6, 1), (7, 1)]));
    let expected = [[&direct; 3], [&spread; 3], [&direct, &spread, &direct]];
    for (routing, [at_first, when_full, when_idle]) in ROUTINGS.into_iter().zip(expected) {
        let mut groups = Shape::small(routing).running();
        assert_eq!(&groups.next_hops(5, rack(0)), at_first, "{routing}");
        groups.load(5, true);
        assert_eq!(&groups.next_hops(5, rack(0)), when_full, "{routing}");
        groups.load(5, false);
        assert_eq!(&groups.next_hops(5, rack(0)), when_idle, "{routing}");
        assert_eq!(groups.settle().updates, 0, "a move of weight is the spine's own affair");
    }
}

#[test]
fn a_failed_global_link_is_repaired_before_any_update_can_arrive() {
    for routing in ROUTINGS {
        let slow = Delays { link: Duration::from_millis(300), ..Delays::default() };
        let mut groups = Shape::small(routing).start(slow, 0, |_, _| {});
        groups.promised.clear();
        groups.change(Change::Cut(groups.bench.design.cable(4, 5)));
        groups.wait(Duration::from_millis(10));
        assert_eq!(groups.bench.fate(1, rack(110)), Fate::Delivered { hops: 4 }, "{routing}");
        groups.settle();
    }
}

#[test]
fn a_withdrawal_does_not_hunt() {
    for routing in ROUTINGS {
        let mut groups = Shape { groups: 5, leaves: 2, spines: 2, parallel: 1, routing }.running();
        groups.promised.clear();
        groups.bench.reload(0, |node| node.networks.retain(|&it| it != rack(0)));
        assert_eq!(groups.settle().announcements, 0, "{routing}");
    }
}

#[test]
fn a_spine_whose_kernel_refuses_the_rules_offers_no_transit() {
    let mut groups = Shape::small(GlobalRouting::Spread).running();
    groups.promised.clear();
    for change in [Change::PowerOff(6), Change::Refuse(6, Some(Refusing::Rules)), Change::Start(6)]
    {
        groups.change(change);
    }
    groups.settle();
    assert_eq!(groups.next_hops(5, rack(0)), [(4, 2), (7, 1)].into());
    groups.change(Change::Refuse(6, None));
    groups.settle();
    assert_eq!(groups.next_hops(5, rack(0)).len(), 3);
}

#[test]
#[should_panic(expected = "loops through")]
fn the_packets_notice_spines_that_take_their_global_links_for_ordinary_ones() {
    let mut groups = Shape::small(GlobalRouting::Spread).running();
    // A daemon that is away cannot put its rules back, or withdraw what it has offered.
    for spine in 4..8 {
        groups.bench.change(Change::Kill(spine));
        groups.bench.change(Change::DeleteRules(spine));
    }
    check_packets(&groups.bench.network, &groups.prefixes, &[]);
}

#[test]
fn a_spine_that_loses_an_anycast_origin_while_it_is_away_adds_no_third_hop() {
    let mut groups =
        Shape::small(GlobalRouting::Spread).start(Delays::default(), 0, |design, _| {
            (1..=2).for_each(|leaf| design.nodes[leaf].networks.push(anycast()));
        });
    groups.promised.clear();
    groups.change(Change::Kill(6));
    groups.change(Change::Cut(groups.bench.design.cable(2, 6)));
    groups.change(Change::Start(6));
    groups.settle();
}

#[test]
fn random_dragonflies_never_loop_and_join_all_that_they_can() {
    expect_seeds_to_pass(run);
}

fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let shape = Shape {
        groups: random.usize(3..6),
        leaves: random.usize(1..3),
        spines: random.usize(1..3),
        parallel: if random.u8(..4) == 0 { 2 } else { 1 },
        routing: ROUTINGS[random.usize(..3)],
    };
    // For a prefix of several groups the bound rests on the settle time, so there no link is slower.
    let has_anycast = random.u8(..3) == 0;
    let is_slow = !has_anycast && random.u8(..3) == 0;
    let delays = Delays {
        link: if is_slow { SETTLE_TIME * 2 } else { Delays::default().link },
        ..Delays::default()
    };
    println!("{shape:?}, {delays:?}, anycast: {has_anycast}");
    let mut groups = shape.start(delays, seed, |design, leaves| {
        if has_anycast {
            leaves[1..]
                .iter()
                .take(random.usize(2..4))
                .for_each(|it| design.nodes[it[0]].networks.push(anycast()));
        } else {
            draw::vary_settings(&mut random, design);
            design
                .nodes
                .iter_mut()
                .for_each(|it| _ = it.settings.graceful_restart.get_or_insert_default());
        }
        if is_slow {
            draw::double_restart_timers(design);
        }
    });
    for _ in 0..6 {
        if random.bool() {
            plan_a_change(&mut groups, &mut random);
        } else {
            groups.promised.clear();
            for _ in 0..random.usize(1..6) {
                match random.u8(..3) {
                    0 => plan_a_change(&mut groups, &mut random),
                    _ => fail_or_mend(&mut groups, &mut random),
                }
                groups
                    .wait(Duration::from_micros(random.choice([0, 300, 3_000, 150_000]).unwrap()));
            }
        }
        groups.settle();
    }
}

/// One that loses no packet.
fn plan_a_change(groups: &mut Groups, random: &mut Rng) {
    let nodes = &groups.bench.design.nodes;
    let running = Vec::from_iter((0..nodes.len()).filter(|&it| nodes[it].running));
    let spines = groups.spines.concat().into_iter().filter(|it| running.contains(it));
    let Some(spine) = random.choice(Vec::from_iter(spines)) else { return };
    match random.u8(..6) {
        0 => {
            let switch = running[random.usize(..running.len())];
            groups.change(Change::Drain {
                switch,
                neighbor: None,
                drained: !nodes[switch].drained,
            });
        }
        1 => {
            let side = random.choice(&nodes[spine].sides).unwrap();
            groups.change(Change::Drain {
                switch: spine,
                neighbor: Some(side.name()),
                drained: !side.drained,
            });
        }
        2 => {
            let routing = ROUTINGS[random.usize(..3)];
            println!("n{spine} turns {routing}");
            groups.bench.reload(spine, |it| {
                it.settings.dragonfly = Some(Dragonfly { routing, interval: INTERVAL })
            });
        }
        3 => groups.load(spine, random.u8(..4) > 0),
        _ => {
            let count = random.usize(1..4);
            groups.restart(&random.choose_multiple(running, count), random.bool());
        }
    }
}

fn fail_or_mend(groups: &mut Groups, random: &mut Rng) {
    let design = &groups.bench.design;
    let (cable, switch) =
        (random.usize(..design.cable_count()), random.usize(..design.nodes.len()));
    let change = match random.u8(..10) {
        _ if !design.nodes[switch].running => Change::Start(switch),
        _ if !groups.bench.network.carries(cable) => Change::Mend(cable),
        0 => Change::PowerOff(switch),
        1 => Change::Exit(switch, Exit::Stop { reason: String::new() }),
        2 => Change::Blink(cable),
        3 if design.keepalives => Change::Silence(cable),
        4 => {
            println!("n0 turns its rack over");
            let has_it = design.nodes[0].networks.contains(&rack(0));
            groups.bench.reload(0, |node| match has_it {
                true => node.networks.retain(|&it| it != rack(0)),
                false => node.networks.push(rack(0)),
            });
            return;
        }
        _ => Change::Cut(cable),
    };
    groups.change(change);
}

#[test]
fn a_spine_that_resumes_without_a_route_withdraws_the_transit_that_it_discards() {
    let mut groups = Shape::small(GlobalRouting::Spread).running();
    let far_rack = rack(groups.leaves[1][0]);
    assert!(groups.next_hops(6, far_rack).contains_key(&4));
    groups.promised.clear();
    // Its silent leaf keeps it resuming.
    groups.change(Change::Silence(groups.bench.design.cable(0, 4)));
    groups.change(Change::Kill(4));
    // Until the daemon is back, nothing can put that route back.
    groups.bench.change(Change::DeleteRoute(4, far_rack, MINIMAL_TABLE));
    groups.bench.change(Change::Start(4));
    groups.bench.network.run_for(SETTLE_TIME);
    groups.wait(Duration::from_secs(3));
    assert_eq!(groups.next_hops(6, far_rack), [(5, 2), (7, 1)].into());
}
