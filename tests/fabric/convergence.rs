//! The rules against path hunting between real daemons: no hunting, detours on demand, and failover
//! at once.

use std::time::Instant;

use fabric_core::api::Route;
use support::{Clos, Daemon, Features, Net, expect_recovery};

const OURS: Daemon = Daemon::OURS;

#[test]
fn one_prefix_costs_one_update_a_link_to_announce_and_one_to_withdraw() {
    // The count holds while messages take less than the settle time, so allow for a busy machine.
    let features = Features { settle_time: Some("2s"), ..Features::NONE };
    let clos = Clos::running(&[OURS; 4], &[OURS; 16], features);
    let [leaf1, leaf16, spine1] = clos.nodes(["leaf1", "leaf16", "spine1"]);
    clos.expect_quiet();

    let capture = clos.capture();
    leaf1.add_address("lo", "10.9.9.9/32");
    leaf16.expect_route("10.9.9.9/32", &["spine1", "spine2", "spine3", "spine4"]);
    clos.expect_quiet();
    assert_eq!(capture.updates().len(), 64);
    assert_eq!(spine1.json::<Vec<Route>>("routes 10.9.9.9/32")[0].paths.len(), 1);

    let capture = clos.capture();
    leaf1.ip("address del 10.9.9.9/32 dev lo");
    leaf16.expect_no_route("10.9.9.9/32");
    clos.expect_quiet();
    assert_eq!(capture.updates().len(), 64);
    assert!(capture.updates().iter().all(|update| update.announced.is_empty()));
}

#[test]
fn leaves_that_lose_different_uplinks_get_a_detour_until_a_link_returns() {
    let mut clos = Clos::running(&[OURS; 2], &[OURS; 4], Features::NONE);
    let [spine1, spine2] = clos.nodes(["spine1", "spine2"]);
    spine1.expect_ping("10.0.0.101", "10.0.0.102");
    spine2.expect_ping("fd00::102", "fd00::101");
    let traffic = clos.traffic("leaf1", "leaf2");

    clos.cut("leaf1", "spine1");
    clos.cut("leaf2", "spine2");
    spine2.expect_route("10.0.0.2/32", &["leaf3", "leaf4"]);
    println!("outage: {:?}", expect_recovery(traffic));

    clos.restore("leaf2", "spine2");
    spine2.expect_route("10.0.0.2/32", &["leaf2"]);
    clos.expect_shortest_paths();
    support::expect_eq(|| spine2.json::<Vec<Route>>("routes 10.0.0.2/32")[0].paths.len(), 1);
}

/// leaf1 and leaf2 both announce `prefix`. The settle time is a whole minute.
fn two_origins(prefix: &str, backup_prepends: bool) -> Clos {
    let features = Features { settle_time: Some("60s"), ..Features::NONE };
    let mut clos = Clos::plan(Net::default(), &[OURS; 2], &[OURS; 3], features);
    clos.router("leaf1").networks = vec![prefix.to_owned()];
    clos.router("leaf2").networks = vec![prefix.to_owned()];
    clos.router("leaf2").prepends = backup_prepends;
    clos.build();
    clos.start();
    for spine in clos.nodes(["spine1", "spine2"]) {
        spine.expect_route("10.0.0.2/32", &["leaf2"]);
        spine.expect_route(prefix, if backup_prepends { &["leaf1"] } else { &["leaf1", "leaf2"] });
    }
    clos
}

fn expect_failover_to_leaf2(clos: &Clos, prefix: &str) {
    let (leaf3, start) = (clos.node("leaf3"), Instant::now());
    clos.node("spine1").expect_route(prefix, &["leaf2"]);
    clos.node("spine2").expect_route(prefix, &["leaf2"]);
    leaf3.expect_route(prefix, &["spine1", "spine2"]);
    let origins = || {
        let routes: Vec<Route> = leaf3.json(&format!("routes {prefix}"));
        let paths = routes
            .iter()
            .filter(|route| route.prefix.to_string() == prefix)
            .flat_map(|route| &route.paths);
        paths.map(|path| path.attributes.as_path.ends_with("4200000002")).collect::<Vec<_>>()
    };
    support::expect_eq(origins, [true, true]);
    assert!(start.elapsed().as_secs() < 30, "the failover waited for the settle time");
}

#[test]
fn a_default_route_fails_over_with_no_settle_delay() {
    for backup_prepends in [false, true] {
        let mut clos = two_origins("0.0.0.0/0", backup_prepends);
        clos.change("leaf1", |leaf1| leaf1.networks.clear());
        expect_failover_to_leaf2(&clos, "0.0.0.0/0");
    }
}

#[test]
fn an_anycast_prefix_fails_over_with_no_settle_delay() {
    let mut clos = two_origins("fd00:9::9/128", false);
    clos.cut("leaf1", "spine1");
    clos.cut("leaf1", "spine2");
    expect_failover_to_leaf2(&clos, "fd00:9::9/128");
}
