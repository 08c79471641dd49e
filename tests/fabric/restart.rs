//! Graceful restart, as the one who restarts and as the one who helps.

use std::time::Duration;

use fabric_core::types::PerFamily;
use fabric_core::wire::{GracefulRestart, Open};
use support::{
    Clos, Daemon, Features, Hub, Peer, expect_eq, expect_no_loss, must, open, stop_traffic,
    throughout,
};

const OURS: Daemon = Daemon::OURS;
const GRACEFUL: Features = Features { graceful_restart: true, ..Features::NONE };

/// Neighbor N, which promises to return within `restart_time` seconds.
pub fn graceful_peer(hub: &Hub, n: u32, restart_time: u16, restarting: bool) -> Peer {
    let (families, forwarding) = (PerFamily([true; 2]), PerFamily([restarting; 2]));
    let mut open: Open = open(65000 + n);
    open.capabilities.graceful_restart = Some(GracefulRestart {
        restarting,
        restart_time,
        families,
        forwarding,
        notification: false,
        evpn: None,
    });
    Peer::dial(&hub.far(n), &format!("10.255.{n}.0"), &open)
}

#[test]
fn stale_paths_go_with_the_link_and_stay_gone() {
    let mut clos = Clos::running(&[OURS; 2], &[OURS; 2], GRACEFUL);
    let [leaf1, spine1] = clos.nodes(["leaf1", "spine1"]);

    spine1.kill();
    expect_eq(|| leaf1.status().established, 1);
    assert_eq!(leaf1.ports_to("10.0.0.2/32"), ["spine1", "spine2"]);
    ["leaf1", "leaf2"].iter().for_each(|leaf| clos.cut(leaf, "spine1"));
    ["leaf1", "leaf2"].iter().for_each(|leaf| clos.restore(leaf, "spine1"));

    throughout(Duration::from_secs(1), || assert_eq!(leaf1.ports_to("10.0.0.2/32"), ["spine2"]));
    spine1.start();
    clos.expect_shortest_paths();
}

#[test]
fn the_restart_and_forwarding_bits_tell_the_truth() {
    let hub = Hub::new(1);
    let bits = |peer: &Peer| {
        peer.announce(&["10.1.0.0/24"]);
        peer.end_of_rib();
        peer.expect_end_of_rib();
        hub.node.expect_converged();
        let capability = peer.their_open.capabilities.graceful_restart.unwrap();
        (capability.restarting, capability.forwarding.0)
    };
    hub.node.start_with(&Hub::config("", &["role: uplink"]));
    let cold = graceful_peer(&hub, 1, 120, false);
    assert_eq!(bits(&cold), (false, [false; 2]));

    hub.node.restart();
    let warm = graceful_peer(&hub, 1, 120, false);
    assert_eq!(bits(&warm), (true, [true; 2]));

    // We have not restarted, and we have gone on forwarding.
    drop(warm);
    let after_a_flap = graceful_peer(&hub, 1, 120, false);
    assert_eq!(bits(&after_a_flap), (false, [true; 2]));

    hub.node.stop();
    hub.node.start();
    assert_eq!(bits(&graceful_peer(&hub, 1, 120, false)), (false, [false; 2]));
}

#[test]
fn neighbors_may_restart_together_and_twice_in_a_row() {
    let clos = Clos::running(&[OURS], &[OURS; 2], GRACEFUL);
    let [leaf1, spine1] = clos.nodes(["leaf1", "spine1"]);
    let traffic = clos.traffic("leaf1", "leaf2");

    spine1.restart();
    spine1.restart();
    clos.expect_quiet();

    leaf1.exit_for_restart();
    spine1.exit_for_restart();
    clos.start();
    clos.expect_quiet();
    clos.expect_shortest_paths();
    expect_no_loss(traffic);
}

#[test]
fn a_dead_neighbor_delays_a_restart_only_by_the_deferral() {
    let hub = Hub::new(2);
    let settings = "networks: [10.0.0.1/32]\ngraceful_restart: {selection_deferral: 1s}";
    hub.node.start_with(&Hub::config(settings, &["role: uplink"; 2]));
    let dying = graceful_peer(&hub, 2, 120, false);
    dying.announce(&["10.2.0.0/24"]);
    hub.node.expect_route("10.2.0.0/24", &["e2"]);

    hub.node.restart();
    let living = graceful_peer(&hub, 1, 120, false);
    living.end_of_rib();

    living.expect_end_of_rib();
    living.expect_only(&["10.0.0.1/32"]);
    hub.node.expect_no_route("10.2.0.0/24");
}

#[test]
fn stale_routes_expire() {
    let hub = Hub::new(2);
    hub.node.start_with(&Hub::config("graceful_restart: {stale_time: 2s}", &["role: uplink"; 2]));
    let (never_returns, never_finishes) =
        (graceful_peer(&hub, 1, 1, false), graceful_peer(&hub, 2, 120, false));
    never_returns.announce(&["10.1.0.0/24"]);
    never_finishes.announce(&["10.2.0.0/24"]);
    hub.node.expect_route("10.1.0.0/24", &["e1"]);
    hub.node.expect_route("10.2.0.0/24", &["e2"]);

    drop((never_returns, never_finishes));
    let returned = graceful_peer(&hub, 2, 120, true);

    hub.node.expect_no_route("10.1.0.0/24");
    hub.node.expect_no_route("10.2.0.0/24");
    assert!(!returned.is_closed());
}

#[test]
fn a_cold_spine_draws_only_what_it_can_forward() {
    let mut clos = Clos::running(&[OURS; 2], &[OURS; 2], GRACEFUL);
    let [leaf1, leaf2, spine1] = clos.nodes(["leaf1", "leaf2", "spine1"]);
    let addresses: Vec<_> =
        (0..5000).map(|n| format!("10.9.{}.{}", n / 250, 1 + n % 250)).collect();
    leaf2.ip("route add local 10.9.0.0/16 dev lo");
    spine1.stop();
    clos.change("leaf2", |leaf2| {
        leaf2.networks = addresses.iter().map(|a| format!("{a}/32")).collect()
    });
    expect_eq(
        || leaf1.routes().values().filter(|route| route.ports() == ["spine2"]).count() > 5000,
        true,
    );

    let flows = support::Flows {
        destinations: addresses.iter().step_by(25).map(|address| support::parse(address)).collect(),
        interval: Duration::from_micros(100),
        ..support::Flows::new(support::parse("10.0.0.1"), support::parse("10.0.0.2"))
    };
    let traffic = must(support::Traffic::start(&leaf1, &leaf2, flows));
    spine1.start();
    clos.expect_quiet();

    let report = stop_traffic(traffic);
    assert_eq!((report.lost, report.flows_by_port.len()), (0, 2), "{report:?}");
}

#[test]
fn routes_to_dynamic_neighbors_stay_in_the_kernel_over_a_restart() {
    let hub = Hub::new(1);
    hub.node.start_with(
        "{asn: 65000, router_id: 10.0.0.1, neighbors: [{prefix: 10.255.0.0/16, role: downlink}]}",
    );
    hub.far(1).add_address("lo", "10.1.0.1/32");
    let host = graceful_peer(&hub, 1, 120, false);
    host.announce(&["10.1.0.0/24", "10.2.0.0/24"]);
    host.end_of_rib();
    hub.node.expect_route("10.1.0.0/24", &["e1"]);
    hub.node.expect_route("10.2.0.0/24", &["e1"]);
    let traffic = hub.node.send_traffic("10.255.1.0", &hub.far(1), "10.1.0.1");

    // The new run has no such neighbor until the host dials again, and must wait for it.
    hub.node.restart();
    throughout(Duration::from_secs(1), || {
        assert!(hub.node.status().restarting);
        assert_eq!(hub.node.ports_to("10.2.0.0/24"), ["e1"]);
    });
    let host = graceful_peer(&hub, 1, 120, false);
    host.announce(&["10.1.0.0/24"]);
    host.end_of_rib();

    hub.node.expect_no_route("10.2.0.0/24");
    expect_eq(|| hub.node.status().restarting, false);
    assert_eq!(hub.node.ports_to("10.1.0.0/24"), ["e1"]);
    expect_no_loss([traffic]);
}

#[test]
fn what_changed_during_a_restart_is_sent_without_waiting_for_a_keepalive() {
    let hub = Hub::new(2);
    hub.node.start_with(&Hub::config("timers: {hold: 0s}", &["role: downlink"; 2]));
    let (restarter, other) = (graceful_peer(&hub, 1, 120, false), hub.dial(2));
    restarter.end_of_rib();
    restarter.expect_end_of_rib();
    drop(restarter);
    expect_eq(|| hub.node.status().established, 1);
    other.announce(&["10.2.0.0/24"]);
    hub.node.expect_route("10.2.0.0/24", &["e2"]);

    graceful_peer(&hub, 1, 120, true).expect_route("10.2.0.0/24");
}
