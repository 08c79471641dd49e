//! Two things at once: detours, drains, restarts, limits, absent neighbors and reloads.

use fabric_core::wire::{Attributes, ErrorCode, LargeCommunity};
use support::*;

const OURS: Daemon = Daemon::OURS;
const GRACEFUL: Features = Features { graceful_restart: true, ..Features::NONE };
const NOTHING: [&str; 0] = [];

/// Gives a running leaf a server whose port is up and whose BGP is off.
fn add_absent_server(clos: &mut Clos, leaf: &str) {
    clos.net.add("server");
    clos.cable(&format!("{leaf}:server"), "server:up");
    let config = clos.config(&clos.routers[leaf]);
    clos.node(leaf).reload(&format!("{config}  - {{interface: server, role: downlink}}"));
}

#[test]
fn detours_end_no_session_whose_limit_has_room_only_for_its_own_prefixes() {
    let mut clos = Clos::running(&[OURS; 2], &[OURS; 4], Features::NONE);
    for name in ["spine1", "spine2"] {
        let config = clos.config(&clos.routers[name]);
        clos.node(name)
            .reload(&config.replace("role: downlink", "role: downlink\n    max_prefixes: 2"));
    }
    clos.node("spine1").ctl("drain --wait");
    clos.node("spine1").ctl("undrain");
    clos.cut("leaf1", "spine1");
    clos.cut("leaf4", "spine2");

    clos.expect_shortest_paths();
    clos.expect_quiet();
    assert_eq!([clos.node("leaf2").flaps(), clos.node("leaf3").flaps()], [0, 0]);
}

#[test]
fn an_external_cannot_pass_its_limit_by_marking_routes_as_detours() {
    let external = "role: external, import: accept-all, export: reject-all, max_prefixes: 1";
    let (_hub, [peer]) = Hub::running("", [external]);
    let marked =
        Attributes { large_communities: [LargeCommunity::DETOUR].into(), ..path(&[65001]) };
    peer.announce_with(&marked, &["10.1.0.0/24", "10.2.0.0/24"]);
    assert_eq!(peer.expect_notification().code, ErrorCode::MAX_PREFIXES);
}

#[test]
fn all_daemons_restart_together_beside_an_absent_server_and_lose_nothing() {
    let mut clos = Clos::running(&[OURS; 2], &[OURS; 2], GRACEFUL);
    add_absent_server(&mut clos, "leaf1");
    let traffic = clos.traffic("leaf1", "leaf2");
    let routers = clos.nodes(["spine1", "spine2", "leaf1", "leaf2"]);

    routers.iter().for_each(Node::exit_for_restart);
    routers.iter().for_each(|node| must(node.start_warm()));
    routers.iter().for_each(|node| node.expect_log("resumed, and removing 0 stale routes"));

    clos.expect_shortest_paths();
    expect_no_loss(traffic);
}

#[test]
fn a_far_failure_is_repaired_while_a_restarted_leaf_still_waits_for_a_server() {
    let (hub, [a, b, server]) =
        Hub::running("", ["role: uplink", "role: uplink", "role: downlink"]);
    [&a, &b].iter().for_each(|spine| spine.announce(&["10.64.0.0/24", "10.65.0.0/24"]));
    server.announce(&["10.66.0.0/24"]);
    hub.node.expect_route("10.66.0.0/24", &["e3"]);
    hub.node.expect_converged();

    // The server is back, and never finishes its table.
    hub.node.restart();
    let _server = crate::restart::graceful_peer(&hub, 3, 120, false);
    let [a, b] =
        [1, 2].map(|n| Peer::dial(&hub.far(n), &format!("10.255.{n}.0"), &open(65000 + n)));
    [&a, &b].iter().for_each(|spine| spine.announce(&["10.64.0.0/24", "10.65.0.0/24"]));
    a.withdraw(&["10.64.0.0/24"]);

    hub.node.expect_route("10.64.0.0/24", &["e2"]);
    assert!(hub.node.status().restarting);
    assert_eq!(hub.node.ports_to("10.65.0.0/24"), ["e1", "e2"]);
    assert_eq!(hub.node.ports_to("10.66.0.0/24"), ["e3"]);
}

#[test]
fn a_drain_in_one_pod_costs_nothing_to_a_leaf_with_one_uplink_in_another() {
    let net = Net::running("{name: pods, pods: 2, superspines: 2, spines: 2, leaves: 2}");
    let [near, far] = net.nodes(["p2-leaf1", "p1-leaf1"]);
    let loopback = |node: &Node| node.status().router_id;
    near.cut("up2");
    near.expect_route(format!("{}/32", loopback(&far)), &["up1"]);
    let traffic = near.send_traffic(loopback(&near), &far, loopback(&far));

    for _ in 0..4 {
        // It is the flow's only way into the rack but for a detour, so the traffic moves away.
        far.ctl("drain up1 --wait");
        far.ctl("undrain up1");
        far.expect_converged();
    }
    expect_no_loss([traffic]);
}

#[test]
fn a_leaf_is_drained_under_a_drained_spine_and_nothing_is_lost() {
    let clos = Clos::running(&[OURS; 3], &[OURS; 4], Features::NONE);
    let traffic = clos.traffic("leaf1", "leaf2");
    clos.node("spine1").ctl("drain --wait");
    for command in ["drain", "undrain", "drain", "undrain"] {
        clos.node("leaf2").ctl(command);
        clos.expect_quiet();
    }
    expect_no_loss(traffic);
}

/// With this settle time, a failover that waits for it would never come.
#[test]
fn a_default_route_fails_over_to_a_longer_one_from_the_same_origin_without_settling() {
    let roles = ["role: downlink", "role: downlink", "role: downlink", "role: uplink"];
    let (_hub, [first, second, below, above]) = Hub::running("settle_time: 60s", roles);
    first.announce_with(&path(&[65001, 64999]), &["0.0.0.0/0"]);
    second.announce_with(&path(&[65002, 64998, 64999]), &["0.0.0.0/0"]);
    [&below, &above].iter().for_each(|peer| _ = peer.expect_route("0.0.0.0/0"));

    first.withdraw(&["0.0.0.0/0"]);
    for peer in [&below, &above] {
        let longer = path(&[65000, 65002, 64998, 64999]).as_path;
        expect_eq(|| peer.expect_route("0.0.0.0/0").1.as_path, longer);
        assert!(peer.updates().iter().all(|update| update.withdrawn.is_empty()));
    }
}

#[test]
fn a_new_table_to_announce_leaks_nothing_of_the_old_one_under_the_new_policy() {
    const POLICY: &str =
        "policies: {pods: [{match: {prefix: 10.244.0.0/16 le 32}, action: accept}]}";
    let roles = ["role: uplink"];
    let (hub, [peer]) =
        Hub::running(&format!("announce: {{kernel: {{policy: pods}}}}\n{POLICY}"), roles);
    hub.node.ip("route add blackhole 10.244.1.0/24
         route add blackhole 192.168.0.0/24
         route add blackhole 10.7.0.0/24 table 7");
    peer.expect_only(&["10.244.1.0/24"]);

    hub.node.reload(&Hub::config("announce: {kernel: {table: 7}}", &roles));
    peer.expect_only(&["10.7.0.0/24"]);
    assert!(!peer.ever_heard("192.168.0.0/24"));
}

#[test]
fn a_new_protocol_number_does_not_make_our_own_routes_look_like_another_programs() {
    let roles = ["role: uplink", "role: downlink"];
    let (hub, [above, below]) = Hub::running("announce: {kernel: true}", roles);
    let prefixes = Vec::from_iter((0..200).map(|n| format!("10.64.{n}.0/24")));
    above.announce(&prefixes);
    below.expect_only(&prefixes);

    hub.node.reload(&Hub::config("announce: {kernel: true}\nkernel: {protocol: 200}", &roles));
    hub.node.expect_converged();
    assert!(prefixes.iter().all(|prefix| !above.ever_heard(prefix)));
    assert_eq!(hub.node.route(&prefixes[199]).unwrap().protocol, "200");
    above.withdraw(&prefixes);
    below.expect_only(&NOTHING);
}

#[test]
fn a_restart_with_another_metric_table_or_protocol_leaves_no_old_discard_route() {
    const AGGREGATE: &str = "aggregates: [{prefix: 10.64.0.0/16}]\nnetworks: [10.64.1.0/24]";
    for change in ["metric: 30", "protocol: 200", "table: 7"] {
        let (hub, [_before]) = Hub::running(AGGREGATE, ["role: uplink"]);
        let discards = || hub.node.ip("route show table all type blackhole");
        expect_eq(|| discards().lines().count(), 1);

        let config = Hub::config(&format!("{AGGREGATE}\nkernel: {{{change}}}"), &["role: uplink"]);
        must(hub.node.configure(OURS, &config));
        hub.node.restart();
        let peer = hub.dial(1);
        peer.expect_route("10.64.0.0/16");
        hub.node.expect_converged();
        assert_eq!(discards().lines().count(), 1, "{change}");
        hub.node.stop();
        assert_eq!(discards(), "", "{change}");
    }
}

#[test]
fn a_network_that_is_not_there_is_dropped_and_not_sent_back_by_a_shorter_route() {
    let mut hub = Hub::new(1);
    let server = hub.net.add("server");
    hub.net.cable("hub:rack", "server:eth0");
    hub.node.add_address("rack", "10.64.1.1/24");
    hub.node.start_with(&Hub::config("networks: [10.64.1.0/24, 10.64.2.7/32]", &["role: uplink"]));
    let spine = hub.dial(1);
    let way = |address: &str| {
        let answer = hub.node.0.ip(&format!("route get {address}")).ok()?;
        Some(answer.split(" dev ").nth(1)?.split(' ').next()?.to_owned())
    };

    for shorter in ["0.0.0.0/0", "10.64.0.0/14"] {
        spine.announce(&[shorter]);
        hub.node.expect_route(shorter, &["e1"]);
        hub.node.expect_converged();
        assert_eq!([way("10.64.1.9"), way("10.64.2.7")], [Some("rack".into()), None]);
        server.cut("eth0");
        expect_eq(|| way("10.64.1.9"), None);
        server.restore("eth0");
        expect_eq(|| way("10.64.1.9"), Some("rack".into()));
        spine.withdraw(&[shorter]);
        expect_eq(|| hub.node.ip("route show type blackhole"), "");
    }
}

#[test]
fn a_drain_is_not_done_while_a_restarting_neighbor_has_yet_to_hear_of_it() {
    let clos = Clos::running(&[OURS; 2], &[OURS; 2], GRACEFUL);
    let [leaf1, spine1] = clos.nodes(["leaf1", "spine1"]);
    leaf1.kill();
    expect_eq(|| spine1.status().established, 1);
    assert_has(spine1.ctl_fails("drain --wait --timeout 3s"), "still draining");

    leaf1.start();
    spine1.ctl("drain --wait");
    leaf1.expect_route("10.0.0.2/32", &["spine2"]);
}

#[test]
fn a_pin_or_a_discard_route_that_another_program_replaces_is_missed_and_put_back() {
    let settings = "networks: [10.64.1.0/24]\npins: [{via: {10.255.1.1: 10.64.0.7/32}}]";
    let (hub, [spine]) = Hub::running(settings, ["role: uplink"]);
    spine.announce(&["10.64.0.0/14"]);
    let ours = || hub.node.ip("route show table all protocol bgp").lines().count();
    for key in ["10.64.0.7/32 metric 1", "10.64.1.0/24 metric 4294967295"] {
        expect_eq(ours, 3);
        hub.node.expect_converged();
        hub.node.ip(&format!("route replace unreachable {key}"));
        expect_eq(|| hub.node.status().converged, false);
        hub.node.ip(&format!("route delete unreachable {key}"));
    }
    expect_eq(ours, 3);
}
