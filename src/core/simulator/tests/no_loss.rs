//! Planned changes, with every pair of racks checked after each write to any kernel.

use super::design::rack;
use super::*;
use crate::settings::DefaultRoute;

const LEAVES: usize = 4;
const SEEDS: std::ops::Range<u64> = 0..8;

fn expect_all_delivered(network: &Network, change: &dyn std::fmt::Debug) {
    for (from, to) in (0..LEAVES).flat_map(|from| (0..LEAVES).map(move |to| (from, to))) {
        let fate = Forwarding::towards(network, rack(to)).fate(from);
        assert!(matches!(fate, Fate::Delivered { .. }), "n{from} to n{to}: {fate:?} in {change:?}");
    }
}

impl Bench {
    /// Two spines, 4 and 5. With `detour`, leaves 0 and 1 have no spine in common.
    fn small(detour: bool, seed: u64) -> Bench {
        let mut bench = Bench::running(Design::two_tiers(2, LEAVES, 1).announcing(1), seed);
        if detour {
            bench.cut(0, 4).cut(1, 5).settle();
        }
        bench
    }

    fn without_loss(&mut self, change: Change) -> Activity {
        let check = |network: &Network| expect_all_delivered(network, &change);
        check(&self.change(change.clone()).network);
        self.settle_watching(check)
    }
}

#[test]
fn a_spine_is_drained_rebooted_and_undrained() {
    for seed in SEEDS {
        let mut bench = Bench::small(false, seed);
        bench.without_loss(Change::Drain { switch: 4, neighbor: None, drained: true });
        assert_eq!(
            bench.fate(0, rack(4)),
            Fate::Delivered { hops: 1 },
            "its loopback stays reachable"
        );
        bench.without_loss(Change::PowerOff(4));
        bench.without_loss(Change::Start(4));
        bench.without_loss(Change::Drain { switch: 4, neighbor: None, drained: false });
    }
}

#[test]
fn a_spine_that_starts_cold_draws_no_traffic_too_early() {
    for seed in SEEDS {
        let mut bench = Bench::small(false, seed);
        bench.change(Change::PowerOff(4)).settle();
        bench.without_loss(Change::Start(4));
    }
}

#[test]
fn a_link_returns() {
    for seed in SEEDS {
        let mut bench = Bench::small(true, seed);
        for (leaf, spine) in [(0, 4), (1, 5)] {
            bench.without_loss(Change::Mend(bench.design.cable(leaf, spine)));
        }
    }
}

#[test]
fn a_link_that_only_a_detour_can_replace_is_drained_and_cut() {
    for (seed, end) in SEEDS.zip([1, 5].into_iter().cycle()) {
        let mut bench = Bench::small(false, seed);
        bench.cut(0, 4).settle();
        let cable = bench.design.cable(1, 5);
        bench.without_loss(Change::Drain {
            switch: end,
            neighbor: Some(format!("e{cable}")),
            drained: true,
        });
        assert_eq!(bench.fate(0, rack(1)), Fate::Delivered { hops: 4 });
        bench.without_loss(Change::Cut(cable));
    }
}

#[test]
fn every_daemon_restarts_in_turn_and_no_kernel_changes() {
    for (seed, detour) in SEEDS.zip([false, true].into_iter().cycle()) {
        let mut bench = Bench::small(detour, seed);
        for switch in 0..LEAVES + 2 {
            for end in [Change::Exit(switch, Exit::Restart), Change::Kill(switch)] {
                let routes = |network: &Network| {
                    (0..LEAVES + 2).map(|it| oracle::routes(network, it)).collect::<Vec<_>>()
                };
                let before = routes(&bench.network);
                bench.change(end.clone()).network.run_for(Duration::from_secs(1));
                assert_eq!(routes(&bench.network), before);
                bench.change(Change::Start(switch)).settle_watching(|network| {
                    assert_eq!(routes(network), before, "{end:?}, seed {seed}");
                });
            }
        }
    }
}

#[test]
fn a_leaf_is_drained_while_a_drained_spine_holds_detours_to_it() {
    for seed in SEEDS {
        let mut bench = Bench::small(false, seed);
        for switch in [4, 0] {
            bench.without_loss(Change::Drain { switch, neighbor: None, drained: true });
        }
    }
}

/// Each of the two upper switches has a backup through the other, which is undrained last.
#[test]
fn a_drain_is_taken_back_within_the_settle_time() {
    for seed in SEEDS {
        let mut design = Design::default();
        let [leaf, middle, top] = [0, 1, 2].map(|tier| design.add(tier, 1)[0]);
        for (a, b) in [(leaf, middle), (leaf, top), (middle, top)] {
            design.join(a, b);
        }
        design.nodes[leaf].networks.push(rack(leaf));
        let mut bench = Bench::running(design, seed);
        let drain = |drained| Change::Drain { switch: leaf, neighbor: None, drained };
        bench.change(drain(true)).network.run_for(SETTLE_TIME / 3);
        bench.change(drain(false)).settle_watching(|network| {
            for from in [middle, top] {
                let fate = Forwarding::towards(network, rack(leaf)).fate(from);
                assert_eq!(fate, Fate::Delivered { hops: 1 }, "from n{from}, seed {seed}");
            }
        });
    }
}

#[test]
fn a_leaf_that_starts_cold_sends_a_host_no_default_route_before_it_can_forward() {
    for seed in SEEDS {
        let mut design = Design::two_tiers(2, 3, 1).announcing(0);
        let host = design.add(-1, 1)[0];
        for leaf in [0, 1] {
            design.join(leaf, host);
            let [side, _] = design.last_sides();
            (side.settings.default_originate, side.export.reject_all) =
                (Some(DefaultRoute::ALWAYS), true);
            side.settings.transit = false;
        }
        let mut bench = Bench::running(design, seed);
        bench.change(Change::PowerOff(0)).settle();
        bench.change(Change::Start(0)).settle_watching(|network| {
            let fate = Forwarding::towards(network, rack(2)).fate(host);
            assert_eq!(fate, Fate::Delivered { hops: 3 }, "seed {seed}");
        });
    }
}

#[test]
fn a_host_keeps_its_default_route_while_a_leaf_that_has_no_routes_restarts() {
    for seed in SEEDS {
        let mut design = Design::two_tiers(1, 1, 1);
        let host = design.add(-1, 1)[0];
        design.join(0, host);
        let [side, _] = design.last_sides();
        (side.settings.default_originate, side.export.reject_all) =
            (Some(DefaultRoute::ALWAYS), true);
        side.settings.transit = false;
        let mut bench = Bench::running(design, seed);
        bench.change(Change::PowerOff(1)).settle();
        let before = oracle::routes(&bench.network, host);
        assert!(before.contains_key(&prefix("0.0.0.0/0")));

        // The spine's return gives the leaf somebody to wait for.
        bench.change(Change::Kill(0)).change(Change::Start(1)).change(Change::Kill(1));
        bench.change(Change::Start(0)).network.run_for(SETTLE_TIME * 10);
        assert_eq!(oracle::routes(&bench.network, host), before, "seed {seed}");
        bench.change(Change::Start(1)).settle_watching(|network| {
            assert_eq!(oracle::routes(network, host), before, "seed {seed}");
        });
    }
}

#[test]
fn any_switch_is_drained_while_any_other_restarts() {
    let switches = || 0..LEAVES + 2;
    for (drained, restarting) in switches().flat_map(|a| switches().map(move |b| (a, b))) {
        let mut bench = Bench::small(false, (drained * 8 + restarting) as u64);
        bench.network.change(Change::Kill(restarting)).unwrap();
        if drained != restarting {
            bench.change(Change::Drain { switch: drained, neighbor: None, drained: true });
        }
        let span = Duration::from_secs(1);
        bench.network.run_watching(span, |network, _| expect_all_delivered(network, &drained));
        bench.without_loss(Change::Start(restarting));
    }
}
