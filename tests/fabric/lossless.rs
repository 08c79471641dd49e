//! Planned changes under steady traffic lose no packet, also while that traffic is on a detour.

use support::{Clos, Daemon, Features, Node, expect_eq, expect_no_loss};

/// Runs `change` under traffic between leaf1 and leaf2: on a healthy fabric, and again on one where
/// these two share no spine. It is given a node that carries the traffic, and that has a twin.
fn without_loss(change: impl Fn(&mut Clos, Node)) {
    for on_a_detour in [false, true] {
        let features = Features { graceful_restart: true, ..Features::NONE };
        let mut clos = Clos::running(&[Daemon::OURS; 2], &[Daemon::OURS; 4], features);
        if on_a_detour {
            clos.cut("leaf1", "spine1");
            clos.cut("leaf2", "spine2");
            clos.expect_shortest_paths();
        }
        clos.expect_quiet();
        println!("on a detour: {on_a_detour}");
        let traffic = clos.traffic("leaf1", "leaf2");
        let carrier = clos.node(if on_a_detour { "leaf3" } else { "spine1" });
        change(&mut clos, carrier);
        clos.expect_quiet();
        clos.expect_shortest_paths();
        expect_no_loss(traffic);
    }
}

#[test]
fn drain_stop_start_and_undrain() {
    without_loss(|clos, carrier| {
        carrier.ctl("drain --wait");
        carrier.stop();
        carrier.start();
        clos.expect_quiet();
        carrier.ctl("undrain");
    });
}

#[test]
fn reload_with_a_new_policy_and_a_new_neighbor() {
    without_loss(|clos, carrier| {
        let newcomer = clos.net.add("newcomer");
        clos.cable(&format!("{}:new", carrier.name()), "newcomer:up");
        newcomer.start_with(
            "{asn: 65009, router_id: 10.9.9.9, networks: [10.9.9.9/32],
              neighbors: [{interface: up, role: uplink}]}",
        );
        clos.router(carrier.name()).rejects_tagged = true;
        let config = clos.config(&clos.routers[carrier.name()]);

        carrier.reload(&format!("{config}  - {{interface: new, role: downlink}}"));
        expect_eq(|| clos.node("leaf1").route("10.9.9.9/32").is_some(), true);
        carrier.reload(&config);
    });
}

#[test]
fn restart_every_daemon_in_turn() {
    without_loss(|clos, _| {
        for node in clos.all() {
            node.restart();
            clos.expect_quiet();
        }
    });
}

#[test]
fn kill_a_daemon_and_start_it_again() {
    without_loss(|clos, carrier| {
        for node in [carrier, clos.node("spine2")] {
            node.kill();
            node.start();
            clos.expect_quiet();
        }
    });
}

#[test]
fn drain_a_link_that_only_a_detour_can_replace() {
    let mut clos = Clos::running(&[Daemon::OURS; 2], &[Daemon::OURS; 4], Features::NONE);
    clos.cut("leaf1", "spine1");
    clos.expect_shortest_paths();
    let traffic = clos.traffic("leaf1", "leaf2");

    clos.node("leaf2").ctl("drain spine2 --wait");
    clos.cut("leaf2", "spine2");

    clos.expect_shortest_paths();
    expect_no_loss(traffic);
}
