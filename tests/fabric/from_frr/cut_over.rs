//! One node goes from FRR to us and back under traffic, by the steps of docs/from-frr.md.

use super::*;

const FRR: Daemon = Daemon::FRR10;

fn fabric(features: Features) -> Clos {
    Clos::running(&[FRR, FRR], &[FRR, Daemon::FRR8, Daemon::OURS], features)
}

fn traffic(clos: &Clos) -> Vec<Traffic> {
    ["leaf2", "leaf3"].into_iter().flat_map(|other| clos.traffic("leaf1", other)).collect()
}

/// Writes the node's config for another daemon, with `more` if that is ours.
fn choose(clos: &mut Clos, name: &str, daemon: Daemon, more: &str) {
    let router = clos.router(name);
    (router.daemon, router.more) = (daemon, more.to_owned());
    must(clos.node(name).configure(daemon, &clos.config(&clos.routers[name])));
}

#[test]
fn a_spine_moves_both_ways_by_a_drain_and_loses_no_packet() {
    let mut clos = fabric(Features::NONE);
    let (spine, traffic) = (clos.node("spine1"), traffic(&clos));
    for daemon in [Daemon::OURS, FRR] {
        clos.change("spine1", |router| router.drained = true);
        clos.expect_shortest_paths();
        traffic.iter().for_each(|it| must(it.wait_for_a_round()));
        spine.stop();
        choose(&mut clos, "spine1", daemon, "");
        spine.start();
        clos.expect_shortest_paths();
        clos.change("spine1", |router| router.drained = false);
        clos.expect_shortest_paths();
        traffic.iter().for_each(|it| must(it.wait_for_a_round()));
    }
    expect_no_loss(traffic);
}

#[test]
fn a_leaf_moves_both_ways_by_graceful_restart_and_loses_no_packet() {
    let mut clos = fabric(Features { graceful_restart: true, ..Features::NONE });
    let (leaf, traffic) = (clos.node("leaf1"), traffic(&clos));
    let metrics = || {
        let mut metrics = Vec::from_iter(
            leaf.shell("ip route; ip -6 route")
                .lines()
                .filter(|it| it.contains("proto bgp"))
                .filter_map(|it| Some(it.split("metric ").nth(1)?.split(' ').next()?.to_owned())),
        );
        metrics.sort();
        metrics.dedup();
        metrics
    };

    leaf.kill();
    choose(&mut clos, "leaf1", Daemon::OURS, "kernel: {metric: 19}");
    must(leaf.take_over());
    leaf.expect_converged();
    leaf.shell("ip route flush proto bgp metric 20; ip -6 route flush proto bgp metric 20; ip nexthop flush protocol 11");
    assert_eq!(metrics(), ["19"]);
    clos.expect_shortest_paths();
    traffic.iter().for_each(|it| must(it.wait_for_a_round()));

    leaf.exit_for_restart();
    choose(&mut clos, "leaf1", FRR, "");
    must(leaf.take_over());
    expect_eq(metrics, ["19", "20"]);
    leaf.shell("ip route flush proto bgp metric 19; ip -6 route flush proto bgp metric 19; ip nexthop flush protocol 186");
    clos.expect_shortest_paths();
    traffic.iter().for_each(|it| must(it.wait_for_a_round()));
    expect_no_loss(traffic);
}
