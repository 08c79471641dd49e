//! A repair takes as many kernel operations for many prefixes as for few.

use super::*;

/// The operations in leaf 1's kernel when leaf 0 has `count` prefixes and a cable is cut.
fn operations(count: usize, cut: (SwitchId, SwitchId), seed: u64) -> u64 {
    let mut design = Design::two_tiers(2, 2, 1).with(|config| config.detours = false);
    design.nodes[0].networks.extend(prefix("10.0.0.0/8").subnets(28).unwrap().take(count - 1));
    let anchor = design.anchor(0);
    design.nodes[0].networks.push(anchor);
    let mut bench = Bench::new(design, Delays::default(), seed);
    bench.network.start_all();
    bench.network.settle(QUIET).unwrap();
    let before = bench.network.kernel_operations(1);
    bench.cut(cut.0, cut.1).network.settle(QUIET).unwrap();

    let routes = oracle::routes(&bench.network, 1);
    let survivor = bench.design.cable(1, 3);
    assert!(routes.len() == count && routes.values().all(|cables| cables.iter().eq([&survivor])));
    bench.network.kernel_operations(1) - before
}

#[test]
fn losing_a_neighbor_is_one_deletion() {
    assert_eq!([100, 100_000].map(|count| operations(count, (1, 2), 0)), [1, 1]);
}

#[test]
fn a_far_failure_is_one_group_replacement_and_the_unused_gateways_deletion() {
    for seed in 0..4 {
        assert_eq!([100, 20_000].map(|count| operations(count, (0, 2), seed)), [2, 2]);
    }
}
