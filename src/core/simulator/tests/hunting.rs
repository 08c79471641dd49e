//! What each rule against path hunting saves, counted on the wire.

use super::design::rack;
use super::*;
use crate::api::Lookup;

const SEEDS: std::ops::Range<u64> = 0..8;

/// What it costs to announce one prefix from switch 0, and to withdraw it again.
fn announce_and_withdraw(design: Design, seed: u64) -> (Activity, Activity) {
    let mut bench = Bench::running(design, seed);
    let announcement = bench.reload(0, |node| node.networks.push(rack(0))).settle();
    (announcement, bench.reload(0, |node| node.networks.clear()).settle())
}

#[test]
fn one_prefix_costs_one_update_a_link_each_way() {
    for design in [Design::two_tiers(4, 16, 1), Design::three_tiers(4, 6, 4, 4, false)] {
        let links = design.cable_count() as u64;
        for seed in SEEDS {
            let (announcement, withdrawal) = announce_and_withdraw(design.clone(), seed);
            assert_eq!(
                (announcement.updates, announcement.announcements),
                (links, links),
                "{seed}"
            );
            assert_eq!((withdrawal.updates, withdrawal.announcements), (links, 0), "{seed}");
            assert!(withdrawal.time < SETTLE_TIME / 10);
        }
    }
}

#[test]
fn a_withdrawal_hunts_in_no_shape() {
    // Under a meshed top tier, each of the four spines of the origin's pod has a path from above.
    // By rule 3's exception it may pass that to its three other leaves before it goes too.
    for (design, exempt) in [
        (Design::three_tiers(4, 4, 4, 8, true), 4 * 3),
        (Design::three_tiers(4, 4, 4, 8, false), 0),
        (Design::torus(5, 5), 0),
        (Design::two_tiers(2, 8, 4), 0),
    ] {
        let links = design.cable_count() as u64;
        for seed in SEEDS {
            let (_, withdrawal) = announce_and_withdraw(design.clone(), seed);
            assert!(
                withdrawal.updates <= 2 * links && withdrawal.announcements <= exempt,
                "{withdrawal:?}"
            );
        }
    }
}

/// With `--nocapture`, it prints the table of docs/convergence.md.
#[test]
fn without_the_rules_a_withdrawal_hunts() {
    for (name, factor, design) in [
        ("4 spines, 16 leaves", 4, Design::two_tiers(4, 16, 1)),
        ("three tiers in planes", 2, Design::three_tiers(4, 4, 2, 2, false)),
    ] {
        let plain = design.clone().with(|config| config.offer_rules = false);
        let links = design.cable_count();
        let [plain, rules] = [plain, design].map(|it| announce_and_withdraw(it, 0).1.updates);
        println!("{name}: {links} links, {plain} UPDATEs in plain BGP, {rules} with the rules");
        assert!(plain > factor * rules, "{name}");
    }
}

fn path_count(bench: &Bench, switch: SwitchId, prefix: IpNet) -> usize {
    let explanation = bench
        .network
        .speaker(switch)
        .unwrap()
        .report(bench.network.now())
        .explain(Lookup::Prefix(prefix));
    explanation.unwrap().paths.len()
}

#[test]
fn a_healthy_spine_holds_one_path_to_each_rack() {
    let bench = Bench::running(Design::two_tiers(4, 16, 1).announcing(1), 0);
    for (spine, leaf) in (16..20).flat_map(|spine| (0..16).map(move |leaf| (spine, leaf))) {
        assert_eq!(path_count(&bench, spine, rack(leaf)), 1);
    }
    assert_eq!(bench.fate(16, rack(19)), Fate::Delivered { hops: 2 }, "spines reach each other");
}

#[test]
fn two_leaves_that_lose_different_uplinks_get_a_detour_until_a_link_returns() {
    for seed in SEEDS {
        let mut bench = Bench::running(Design::two_tiers(2, 4, 1).announcing(1), seed);
        let activity = bench.cut(0, 4).cut(1, 5).settle();
        assert_eq!(bench.fate(0, rack(1)), Fate::Delivered { hops: 4 });
        assert!(activity.time < Duration::from_secs(1), "{activity:?}");

        bench.change(Change::Mend(bench.design.cable(0, 4))).settle();
        assert_eq!(bench.fate(0, rack(1)), Fate::Delivered { hops: 2 });
        assert_eq!(path_count(&bench, 4, rack(0)), 1);
    }
}

#[test]
fn with_detours_off_no_packet_goes_down_and_up_again() {
    let design = Design::two_tiers(2, 4, 1).announcing(0).with(|config| config.detours = false);
    let mut bench = Bench::running(design, 0);
    bench.cut(0, 4).cut(1, 5).network.settle(QUIET).unwrap();
    assert_eq!(bench.fate(0, rack(1)), Fate::Dropped);
}

/// Whether some packet from this switch goes up after it has gone down.
fn has_valley(bench: &Bench, from: SwitchId, to: IpNet, has_fallen: bool) -> bool {
    let (network, tier) = (&bench.network, |switch: SwitchId| bench.design.nodes[switch].tier);
    network.kernel(from).lookup(to).into_iter().any(|gateway| {
        let (_, next) = network.follow(from, gateway).unwrap();
        has_fallen && tier(next) > tier(from)
            || has_valley(bench, next, to, has_fallen || tier(next) < tier(from))
    })
}

#[test]
fn with_detours_off_no_packet_goes_down_across_and_up_after_any_three_cuts() {
    let mut design = Design::two_tiers(2, 4, 1).announcing(0).with(|config| config.detours = false);
    design.join(0, 1);
    for cuts in (0..1u32 << 8).filter(|cuts| cuts.count_ones() == 3) {
        let mut bench = Bench::new(design.clone(), Delays::default(), cuts.into());
        bench.network.start_all();
        bench.network.settle(QUIET).unwrap();
        for cable in (0..8).filter(|cable| cuts >> cable & 1 == 1) {
            bench.change(Change::Cut(cable));
        }
        bench.network.settle(QUIET).unwrap();
        for (from, to) in (0..4).flat_map(|from| (0..4).map(move |to| (from, to))) {
            assert!(!has_valley(&bench, from, rack(to), false), "n{from} to n{to}, {cuts:08b}");
        }
    }
}

/// Rule 4.
#[test]
fn losing_one_of_several_equal_paths_is_not_told_onwards_at_once() {
    for spine in 0..2 {
        let mut design = Design::two_tiers(2, 2, 1);
        let host = design.add(0, 1)[0];
        design.nodes.iter_mut().take(host).for_each(|node| node.tier += 1);
        design.join(host, 1);
        design.nodes[0].networks.push(rack(0));
        let mut bench = Bench::running(design, 0);
        let heard = |bench: &Bench| {
            let neighbors =
                bench.network.speaker(host).unwrap().report(bench.network.now()).neighbors();
            neighbors[0].counters.updates_received
        };
        let before = heard(&bench);
        bench.cut(0, 2 + spine).network.run_for(SETTLE_TIME * 9 / 10);
        assert_eq!(heard(&bench), before);
        bench.settle();
    }
}

/// Rule 3 does not apply, although the path that is left has more hops.
#[test]
fn a_detour_that_a_prepend_has_made_equal_is_not_held_down() {
    // Whichever of the two paths wins the tie, and so is the one advertised.
    for (origin, other) in [(0, 1), (1, 0)] {
        let mut design = Design::two_tiers(2, 3, 1);
        design.nodes[origin].networks.push(rack(0));
        let side = design.nodes[3].sides.iter_mut().find(|side| side.far == origin);
        side.unwrap().import.prepend = 2;
        let mut bench = Bench::running(design, 0);
        bench.cut(2, 4).settle();
        let cables = |bench: &Bench| oracle::routes(&bench.network, 3)[&rack(0)].len();
        assert_eq!(cables(&bench), 2, "by n{origin} and n{other}");

        bench.cut(origin, 3).network.run_for(SETTLE_TIME / 10);
        assert_eq!(bench.fate(2, rack(0)), Fate::Delivered { hops: 4 }, "n{origin}");
        bench.settle();
    }
}

/// The time until every leaf but the first reaches `prefix` again, after the first withdraws it.
fn failover(design: Design, prefix: IpNet, seed: u64) -> Duration {
    let mut bench = Bench::running(design, seed);
    let leaves = bench.design.nodes.iter().filter(|node| node.tier == 0).count();
    let (began, mut broken, mut mended) = (bench.network.now(), true, None);
    bench.reload(0, |node| node.networks.clear()).settle_watching(|network| {
        let mut forwarding = Forwarding::towards(network, prefix);
        let whole = (0..leaves).all(|leaf| matches!(forwarding.fate(leaf), Fate::Delivered { .. }));
        if std::mem::replace(&mut broken, !whole) && whole {
            mended = Some(network.now() - began);
        }
    });
    mended.unwrap()
}

#[test]
fn a_default_route_or_anycast_fails_over_with_no_settle_delay() {
    let shapes = [
        (Design::two_tiers(4, 8, 1), 7),
        (Design::three_tiers(3, 2, 2, 2, false), 1),
        (Design::three_tiers(3, 2, 2, 2, false), 5),
    ];
    for ((mut design, backup), prepend) in
        shapes.into_iter().flat_map(|it| [(it.clone(), 0), (it, 3)])
    {
        let shared = prefix(if prepend == 0 { "192.0.2.1/32" } else { "0.0.0.0/0" });
        design.nodes[0].networks.push(shared);
        design.nodes[backup].networks.push(shared);
        design.nodes[backup].sides.iter_mut().for_each(|side| side.export.prepend = prepend);
        for seed in SEEDS {
            let time = failover(design.clone(), shared, seed);
            assert!(
                time < SETTLE_TIME / 4,
                "{time:?} to n{backup}, prepended {prepend}, seed {seed}"
            );
        }
    }
}

#[test]
fn local_preference_gives_one_result_whatever_the_order_of_arrival() {
    // Leaves 0 and 1 both have a default. The spines prefer leaf 1's although it is longer, leaf 2
    // prefers spine 5, and leaf 3 prefers its lateral neighbor, leaf 2.
    let (mut design, default) = (Design::two_tiers(2, 4, 1), prefix("0.0.0.0/0"));
    design.join(2, 3);
    design.nodes[..2].iter_mut().for_each(|border| border.networks.push(default));
    design.nodes[1].sides.iter_mut().for_each(|side| side.export.prepend = 3);
    let preferences = [(4, 1), (5, 1), (2, 5), (3, 2)];
    for (switch, preferred) in preferences {
        let side = design.nodes[switch].sides.iter_mut().find(|side| side.far == preferred);
        side.unwrap().import.local_pref = Some(200);
    }
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bench =
            Bench::new(design.clone(), Delays { link: SETTLE_TIME, ..Delays::default() }, seed);
        let mut order: Vec<_> = (0..6).collect();
        random.shuffle(&mut order);
        for switch in order {
            bench.change(Change::Start(switch)).network.run_for(SETTLE_TIME * random.u32(..30));
        }
        bench.network.settle(QUIET).unwrap();
        for (switch, preferred) in preferences {
            let cables =
                Vec::from_iter(oracle::routes(&bench.network, switch).remove(&default).unwrap());
            assert_eq!(cables, [design.cable(switch, preferred)], "n{switch}, seed {seed}");
        }
    }
}

/// Detours wait for it, and the kernel's last answer is all that happens before it is due.
#[test]
fn a_spine_sends_its_end_of_rib_without_waiting_for_a_timer() {
    for seed in SEEDS {
        let mut bench =
            Bench::new(Design::two_tiers(1, 1, 1).announcing(0), Delays::default(), seed);
        bench.network.start_all();
        bench.network.run_for(5 * SETTLE_TIME);
        assert!(bench.network.speaker(0).unwrap().is_converged(), "{seed}");
    }
}

/// The leaves through which spine 0 of a fabric with 40 leaves reaches leaf 0.
fn detours_to_first_leaf(bench: &Bench) -> Vec<SwitchId> {
    let cables = &oracle::routes(&bench.network, 40)[&rack(0)];
    (0..40).filter(|&leaf| cables.contains(&bench.design.cable(leaf, 40))).collect()
}

#[test]
fn a_spine_gets_a_few_detours_and_others_when_those_go() {
    let mut bench = Bench::running(Design::two_tiers(2, 40, 1).announcing(0), 0);
    bench.cut(0, 40).settle();
    let first = detours_to_first_leaf(&bench);
    assert_eq!(first.len(), 4, "{first:?}");

    // They stay the spine's first choice, but have no way to the leaf themselves.
    first.iter().for_each(|&leaf| _ = bench.cut(leaf, 41));
    bench.settle();
    let reserves = detours_to_first_leaf(&bench);
    assert!((1..=12).contains(&reserves.len()), "{reserves:?}");
    assert!(reserves.iter().all(|leaf| !first.contains(leaf)));
}

#[test]
fn a_spine_that_is_cut_or_drained_holds_a_few_paths_to_a_prefix_however_many_leaves_it_has() {
    let drain = |bench: &mut Bench, spine| {
        bench.change(Change::Drain { switch: spine, neighbor: None, drained: true }).settle()
    };
    let cut = |bench: &mut Bench, spine| bench.cut(0, spine).settle();
    for change in [drain, cut] {
        let [few, many] = [16, 64].map(|leaves| {
            let mut design = Design::two_tiers(2, leaves, 1).announcing(0);
            design.nodes[0].networks.extend(prefix("172.16.0.0/16").subnets(24).unwrap());
            let mut bench = Bench::running(design, 0);
            change(&mut bench, leaves);
            let spine = bench.network.speaker(leaves).unwrap().report(bench.network.now());
            let received = spine.neighbors().into_iter().map(|it| it.prefixes.received);
            received.sum::<usize>() / (256 + leaves)
        });
        assert!(many <= 5 && few <= 5, "{few} and {many} paths for each prefix");
    }
}

#[test]
fn reserves_step_in_when_the_leaves_that_give_the_detours_are_drained() {
    let mut bench = Bench::running(Design::two_tiers(2, 40, 1).announcing(0), 0);
    bench.cut(0, 40).settle();
    let first = detours_to_first_leaf(&bench);
    for &switch in &first {
        bench.change(Change::Drain { switch, neighbor: None, drained: true });
    }
    bench.settle();
    let reserves = detours_to_first_leaf(&bench);
    assert!(!reserves.is_empty() && reserves.iter().all(|leaf| !first.contains(leaf)));
}
