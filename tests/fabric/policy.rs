//! Policy, and the neighbor settings that decide which routes pass.

use std::collections::BTreeSet;

use fabric_core::api::{Route, State};
use fabric_core::wire::{Attributes, ErrorCode};
use support::{Hub, assert_has, expect_eq, parse, path};

#[test]
fn policies_filter_and_rewrite_in_both_directions() {
    let (hub, [wan, inside]) = Hub::running(
        "networks: [10.64.0.0/24, 10.0.0.1/32]
prefix_lists: {racks: [10.64.0.0/14 le 24]}
policies:
  wan-in:
    - {match: {prefix_list: racks}, action: reject}
    - {match: {as_path: '* 666 *'}, action: reject}
    - {set: {remove_communities: all, add_communities: ['65000:1', '65000:1:2']}, action: accept}
  wan-out:
    - match: {prefix_list: racks}
      set: {med: 50, prepend: 2, remove_private_asns: true}
      action: accept",
        ["role: external, import: wan-in, export: wan-out", "role: downlink"],
    );
    wan.announce(&["10.65.0.0/24"]);
    wan.announce_with(&path(&[65001, 666, 1]), &["198.51.100.0/24"]);
    let tagged = Attributes { communities: [parse("1:1")].into(), ..path(&[65001]) };
    wan.announce_with(&tagged, &["0.0.0.0/0"]);
    inside.announce_with(&path(&[65002, 64512]), &["10.64.1.0/24", "10.64.2.0/25"]);

    inside.expect_only(&["0.0.0.0/0", "10.64.0.0/24", "10.0.0.1/32"]);
    let (_, default) = inside.expect_route("0.0.0.0/0");
    assert_eq!(*default.communities, [parse("65000:1")]);
    assert_eq!(*default.large_communities, [parse("65000:1:2")]);
    assert_eq!(hub.node.route("10.65.0.0/24"), None);
    assert_eq!(hub.node.route("198.51.100.0/24"), None);

    wan.expect_only(&["10.64.0.0/24", "10.64.1.0/24"]);
    let (_, rack) = wan.expect_route("10.64.1.0/24");
    assert_eq!((rack.as_path.to_string().as_str(), rack.med), ("65000 65000 65000", Some(50)));
}

#[test]
fn an_external_neighbor_exchanges_nothing_without_a_policy() {
    let (hub, [wan]) = Hub::running("networks: [10.64.0.0/24]", ["role: external"]);
    wan.announce(&["0.0.0.0/0"]);
    expect_eq(|| hub.node.neighbor("10.255.1.1").prefixes.received, 1);
    hub.node.expect_converged();
    wan.expect_end_of_rib();

    assert!(wan.routes().is_empty());
    assert_eq!(hub.node.route("0.0.0.0/0"), None);
    assert_has(hub.node.ctl("status"), "10.255.1.1 is external and has no import policy");
    assert_has(hub.node.ctl("explain 10.64.0.0/24"), "no export policy");
}

#[test]
fn local_preference_wins_in_either_order_of_arrival() {
    let (hub, [plain, preferred]) = Hub::running(
        "policies: {prefer: [{set: {local_pref: 200}, action: accept}]}",
        ["role: uplink", "role: uplink, import: prefer"],
    );
    let longer = path(&[65002, 1, 2]);
    plain.announce(&["192.0.2.0/24"]);
    preferred.announce_with(&longer, &["198.51.100.0/24"]);
    hub.node.expect_route("192.0.2.0/24", &["e1"]);
    hub.node.expect_route("198.51.100.0/24", &["e2"]);
    plain.announce(&["198.51.100.0/24"]);
    preferred.announce_with(&longer, &["192.0.2.0/24"]);

    for prefix in ["192.0.2.0/24", "198.51.100.0/24"] {
        expect_eq(|| hub.node.json::<Vec<Route>>(&format!("routes {prefix}"))[0].paths.len(), 2);
        hub.node.expect_route(prefix, &["e2"]);
    }
    plain.expect_only(&["192.0.2.0/24", "198.51.100.0/24"]);
}

#[test]
fn a_repeated_prefix_counts_once_against_the_limit() {
    let (hub, [peer]) = Hub::running("", ["role: downlink, max_prefixes: 3"]);
    let prefixes = ["10.1.0.0/24", "10.2.0.0/24", "10.3.0.0/24"];
    peer.announce(&prefixes);
    peer.announce(&prefixes);
    peer.announce_with(&path(&[65001, 7]), &prefixes);
    peer.withdraw(&["10.3.0.0/24"]);
    peer.announce(&["10.4.0.0/24"]);
    hub.node.expect_route("10.4.0.0/24", &["e1"]);
    let neighbor = hub.node.neighbor("10.255.1.1");
    assert_eq!((neighbor.state, neighbor.prefixes.accepted), (State::Established, 3));

    peer.announce(&["10.5.0.0/24"]);
    assert_eq!(peer.expect_notification().code, ErrorCode::MAX_PREFIXES);
    expect_eq(|| hub.node.ports_to("10.1.0.0/24").len(), 0);
    assert_has(hub.node.ctl("neighbors"), "max_prefixes");
}

#[test]
fn a_limit_on_accepted_prefixes_does_not_count_rejected_ones() {
    let (hub, [peer]) = Hub::running(
        "policies: {some: [{match: {prefix: 10.9.0.0/16}, action: reject}, {action: accept}]}",
        ["role: downlink, max_accepted_prefixes: 2, import: some"],
    );
    peer.announce(&["10.1.0.0/24", "10.2.0.0/24", "10.9.0.0/16"]);
    peer.withdraw(&["10.2.0.0/24"]);
    peer.announce(&["10.3.0.0/24"]);
    hub.node.expect_route("10.3.0.0/24", &["e1"]);
    assert_eq!(hub.node.flaps(), 0);

    peer.announce(&["10.4.0.0/24"]);
    assert_eq!(peer.expect_notification().code, ErrorCode::MAX_PREFIXES);
}

#[test]
fn allowas_in_takes_our_own_asn_so_many_times() {
    let (hub, [strict, lenient]) = Hub::running(
        "",
        ["role: uplink", "role: downlink, allowas_in: 1, check_peer_asn_in_path: false"],
    );
    strict.announce_with(&path(&[65001, 65000]), &["10.1.0.0/24"]);
    strict.announce_with(&path(&[65001, 65002]), &["10.2.0.0/24"]);
    lenient.announce_with(&path(&[65002, 65000, 65000]), &["10.3.0.0/24"]);
    lenient.announce_with(&path(&[65002, 65000]), &["10.4.0.0/24"]);

    hub.node.expect_route("10.2.0.0/24", &["e1"]);
    hub.node.expect_route("10.4.0.0/24", &["e2"]);
    assert_eq!([hub.node.route("10.1.0.0/24"), hub.node.route("10.3.0.0/24")], [None, None]);
    assert_eq!(lenient.expect_route("10.2.0.0/24").1.as_path.to_string(), "65000 65001 65002");
}

#[test]
fn a_default_route_is_originated_only_where_asked() {
    let neighbors = ["role: downlink, families: ipv4, default_originate: true", "role: downlink"];
    let (hub, [host, other]) = Hub::running("networks: [10.0.0.1/32]", neighbors);
    host.expect_only(&["0.0.0.0/0", "10.0.0.1/32"]);
    other.expect_end_of_rib();
    assert_eq!(BTreeSet::from_iter(other.routes().into_keys()), [parse("10.0.0.1/32")].into());
    assert_eq!(hub.node.route("0.0.0.0/0"), None);

    hub.node.reload(&hub.node.config().replace("originate: true", "originate: false"));
    host.expect_only(&["10.0.0.1/32"]);
    assert_eq!(hub.node.flaps(), 0);
}
