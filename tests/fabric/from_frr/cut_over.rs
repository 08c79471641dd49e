//! One node goes from FRR to us and back under traffic, by the steps of docs/from-frr.md.

use super::*;

const FRR: Daemon = Daemon::FRR10;

fn fabric(features: Features) -> Clos {
    let mut clos =
        Clos::plan(Net::default(), &[FRR, FRR], &[FRR, Daemon::FRR8, Daemon::OURS], features);
    clos.router("spine1").drains_by_route_map = true;
    clos.build();
    // Otherwise zebra changes an IPv6 route by deleting it first.
    for node in clos.all().iter().filter(|node| node.daemon().kind == Kind::Frr) {
        must(node.start_frr(&["--v6-rr-semantics"]));
    }
    clos.start();
    clos.expect_shortest_paths();
    clos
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

    leaf.kill();
    choose(&mut clos, "leaf1", Daemon::OURS, "kernel: {metric: 19}");
    must(leaf.start_ours(&["--graceful"]));
    leaf.expect_converged();
    leaf.shell("ip route flush proto bgp metric 20; ip -6 route flush proto bgp metric 20");
    clos.expect_shortest_paths();
    traffic.iter().for_each(|it| must(it.wait_for_a_round()));

    // zebra takes these for another program's routes, at the worst distance, and leaves them alone.
    clos.change("leaf1", |router| {
        router.more = "kernel: {protocol: 200, metric: 4278198272}".into()
    });
    leaf.expect_converged();
    leaf.exit_for_restart();
    choose(&mut clos, "leaf1", FRR, "");
    leaf.start();
    expect_eq(|| leaf.routes().values().filter(|route| route.protocol == "200").count(), 0);
    leaf.ip("nexthop flush protocol 200");
    clos.expect_shortest_paths();
    traffic.iter().for_each(|it| must(it.wait_for_a_round()));
    expect_no_loss(traffic);
}
