//! What configs that come from FRR need.

use std::net::TcpListener;

use fabric_core::api::State;
use fabric_core::types::Asn;
use fabric_core::wire::{Community, Message};

use super::*;

const PREFIX: &str = "10.64.0.0/24";

fn asns(peer: &Peer, prefix: &str) -> Vec<u32> {
    peer.expect_route(prefix).1.as_path.asns().map(|asn| asn.0).collect()
}

#[test]
fn a_neighbor_that_is_shut_down_is_told_why_and_kept_out() {
    let (hub, [peer]) = Hub::running("", ["role: downlink"]);
    peer.announce(&[PREFIX]);
    hub.node.expect_route(PREFIX, &["e1"]);
    let is_kept_out = || {
        let connection = Connection::dial(&hub.far(1), "10.255.1.0");
        connection.and_then(|it| Peer::establish(it, &open(65001))).is_err()
    };

    hub.node.reload(&Hub::config("", &["role: downlink, shutdown: RMA-4711"]));
    assert_has(peer.expect_notification().to_string(), "RMA-4711");
    hub.node.expect_no_route(PREFIX);
    assert!(is_kept_out());
    hub.node.expect_converged();

    hub.node.reload(&Hub::config("", &["role: downlink"]));
    let peer = hub.dial(1);
    hub.node.ctl("shutdown 10.255.1.1");
    peer.expect_notification();
    hub.node.restart();
    assert!(hub.node.neighbor("10.255.1.1").shut_down && is_kept_out());
    hub.node.ctl("enable 10.255.1.1");
    let _peer = hub.dial(1);
    expect_eq(|| hub.node.neighbor("10.255.1.1").state, State::Established);
}

#[test]
fn local_as_changes_the_open_and_the_paths_as_rfc_7705_says() {
    let cases: [(&str, &[u32], &[u32]); 3] = [
        ("64900", &[65000, 64900, 65001], &[64900, 65000, 65002]),
        ("{asn: 64900, no_prepend: true}", &[65000, 65001], &[64900, 65000, 65002]),
        ("{asn: 64900, no_prepend: true, replace_as: true}", &[65000, 65001], &[64900, 65002]),
    ];
    for (setting, passed_on, sent) in cases {
        let hub = Hub::new(2);
        hub.node.start_with(&Hub::config(
            "",
            &[&format!("role: downlink, local_as: {setting}"), "role: downlink"],
        ));
        let mut probe = eventually(|| Connection::dial(&hub.far(1), "10.255.1.0"));
        assert_eq!(must(probe.exchange_opens(&open(65001))).asn, Asn(64900));
        drop(probe);
        let [old, other] = [hub.dial(1), hub.dial(2)];
        old.announce(&[PREFIX]);
        other.announce(&["10.65.0.0/24"]);
        assert_eq!(asns(&other, PREFIX), passed_on);
        assert_eq!(asns(&old, "10.65.0.0/24"), sent);
    }
}

#[test]
fn as_override_lets_a_route_reach_a_second_site_with_the_same_asn() {
    let (_hub, [site, other]) =
        Hub::running("", ["role: downlink, as_override: true", "role: downlink"]);
    other.announce_with(&path(&[65002, 65001, 65001]), &[PREFIX]);
    assert_eq!(asns(&site, PREFIX), [65000, 65002, 65000, 65000]);
}

#[test]
fn static_routes_win_over_bgp_unless_of_last_resort_and_follow_their_gateways() {
    let settings = "announce: {static: true}\nstatic_routes:
  - {prefix: 10.64.0.0/24, via: [10.255.1.1, 10.255.2.1]}
  - {prefix: 10.65.0.0/24, via: 10.255.1.1, last_resort: true}
  - {prefix: 10.66.0.0/24, discard: true}";
    let (hub, [_one, _two, three]) = Hub::running(settings, ["role: downlink"; 3]);
    hub.node.expect_route("10.65.0.0/24", &["e1"]);
    three.expect_only(&[PREFIX, "10.66.0.0/24"]);
    three.announce(&[PREFIX, "10.65.0.0/24"]);
    hub.node.expect_route("10.65.0.0/24", &["e3"]);
    assert_eq!(hub.node.ports_to(PREFIX), ["e1", "e2"]);
    assert_eq!(hub.node.route("10.66.0.0/24").unwrap().kind, "blackhole");

    hub.node.cut("e1");
    hub.node.expect_route(PREFIX, &["e2"]);
    hub.far(2).cut("up");
    hub.node.expect_route(PREFIX, &["e3"]);
    three.expect_no_route(PREFIX);
    assert_has(hub.node.ctl("status"), "the static route to 10.64.0.0/24 has no gateway");
    hub.node.restore("e1");
    hub.node.expect_route(PREFIX, &["e1"]);
    hub.node.reload(&Hub::config("", &["role: downlink"; 3]));
    hub.node.expect_route(PREFIX, &["e3"]);
    hub.node.expect_no_route("10.66.0.0/24");
}

#[test]
fn a_conditional_default_lasts_as_long_as_its_condition() {
    let settings = "policies: {wan: [{match: {prefix: 203.0.113.0/24}, action: accept}], none: [{action: reject}]}";
    let (_hub, [wan, host]) = Hub::running(
        settings,
        ["role: uplink", "role: downlink, export: none, default_originate: {policy: wan}"],
    );
    wan.announce(&[PREFIX]);
    host.expect_end_of_rib();
    assert!(!host.ever_heard("0.0.0.0/0"));
    wan.announce(&["203.0.113.0/24"]);
    host.expect_only(&["0.0.0.0/0"]);
    wan.withdraw(&["203.0.113.0/24"]);
    host.expect_no_route("0.0.0.0/0");
}

#[test]
fn a_drained_start_ends_by_itself() {
    let (_hub, [one, two]) = Hub::running("drained_start: 5s", ["role: downlink"; 2]);
    one.announce(&[PREFIX]);
    let is_drained =
        |communities: &[Community]| communities.contains(&Community::GRACEFUL_SHUTDOWN);
    expect_eq(|| is_drained(&two.expect_route(PREFIX).1.communities), false);
    let first = two.messages().into_iter().find_map(|message| match message {
        Message::Update(update) if !update.announced.is_empty() => Some(update),
        _ => None,
    });
    assert!(is_drained(&first.unwrap().attributes.communities));
}

#[test]
fn the_global_next_hop_is_used_where_it_is_preferred() {
    let net = Net::cabled(&["one:e two:e"]);
    let config = |own, other, more| {
        format!(
            "asn: 6500{own}\nrouter_id: 10.0.0.{own}\nnetworks: ['fd00:{own}::/64']\nneighbors: [{{address: 'fd00:ff::{other}', role: lateral{more}}}]"
        )
    };
    let [one, two] = net.nodes(["one", "two"]);
    one.add_address("e", "fd00:ff::1/64");
    two.add_address("e", "fd00:ff::2/64");
    one.start_with(&config(1, 2, ""));
    two.start_with(&config(2, 1, ""));
    let gateway = || Some(one.route("fd00:2::/64")?.hops.first()?.gateway?.to_string());
    expect_eq(|| gateway().is_some_and(|it| it.starts_with("fe80:")), true);
    one.reload(&config(1, 2, ", prefer_global_next_hop: true"));
    expect_eq(gateway, Some("fd00:ff::2".to_owned()));
}

#[test]
fn it_listens_where_it_is_told_or_nowhere() {
    let net = Net::cabled(&["one:e two:e"]);
    let [one, two] = net.nodes(["one", "two"]);
    one.add_address("e", "10.255.0.1/24");
    two.add_address("e", "10.255.0.2/24");
    // Another program has port 179 on both.
    let _others = [&one, &two].map(|node| must(node.enter(|| Ok(TcpListener::bind("[::]:179")?))));
    one.start_with("asn: 65001\nrouter_id: 10.0.0.1\nlisten: {address: 10.255.0.1, port: 1179}\nneighbors: [{address: 10.255.0.2, role: lateral, passive: true}]");
    two.start_with("asn: 65002\nrouter_id: 10.0.0.2\nlisten: false\nnetworks: [10.64.0.0/24]\nneighbors: [{address: 10.255.0.1, port: 1179, role: lateral}]");
    one.expect_route(PREFIX, &["e"]);
    let listening = |node: &Node| node.shell("ss -Hltn | awk '{print $4}' | sort");
    assert_eq!([&one, &two].map(listening), ["*:179\n10.255.0.1:1179\n", "*:179\n"]);
}
