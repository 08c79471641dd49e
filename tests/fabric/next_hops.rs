//! Next hops that are not the neighbor itself.

use fabric_core::wire::NextHopField;
use support::*;

fn next_hop(address: &str) -> NextHopField {
    parse::<std::net::IpAddr>(address).into()
}

/// Two speakers on the LAN 10.64.0.0/16 pass on the same 120 nodes, in opposite order. The first
/// then stops.
fn two_reflectors_and_one_stops(their_asn: u32) {
    let net = Net::cabled(&["leaf:rack lan:eth0", "leaf:up spine:down"]);
    let [leaf, lan, spine] = net.nodes(["leaf", "lan", "spine"]);
    leaf.add_address("rack", "10.64.0.1/16");
    leaf.add_address("up", "10.255.0.0/31");
    spine.add_address("down", "10.255.0.1/31");
    let reflector = format!("role: downlink, remote_asn: {their_asn}, passive: true");
    leaf.start_with(&format!(
        "{{asn: 65000, router_id: 10.0.0.1, neighbors: [{{address: 10.255.0.1, role: uplink}},
          {{address: 10.64.0.2, {reflector}}}, {{address: 10.64.0.3, {reflector}}}]}}"
    ));
    let above = Peer::dial(&spine, "10.255.0.0", &open(64000));
    above.end_of_rib();

    let pods = |node: &u32| format!("10.100.{node}.0/24");
    let nodes = Vec::from_iter(0..120);
    let reflect = |host: u32, order: &mut dyn Iterator<Item = &u32>| {
        lan.add_address("eth0", format!("10.64.0.{host}/16"));
        lan.ip(&format!("route replace 10.64.0.1 dev eth0 src 10.64.0.{host}"));
        let hello = fabric_core::wire::Open {
            router_id: fabric_core::types::RouterId(parse(&format!("10.64.0.{host}"))),
            ..open(their_asn)
        };
        let mut peer = Peer::dial(&lan, "10.64.0.1", &hello);
        for node in order {
            peer.next_hop = next_hop(&format!("10.64.1.{node}"));
            peer.announce(&[pods(node)]);
        }
        peer.end_of_rib();
        peer
    };
    let first = reflect(2, &mut nodes.iter());
    let _second = reflect(3, &mut nodes.iter().rev());
    above.expect_only(&Vec::from_iter(nodes.iter().map(pods)));
    expect_eq(|| leaf.neighbor("10.64.0.3").prefixes.accepted, 120);
    leaf.expect_converged();
    let (routes, operations) = (leaf.routes(), leaf.status().kernel.operations);

    drop(first);

    expect_eq(|| leaf.neighbor("10.64.0.2").prefixes.received, 0);
    expect_eq(|| leaf.status().converged, true);
    assert_eq!((leaf.routes(), leaf.status().kernel.operations), (routes, operations));
    assert!(above.updates().iter().all(|update| update.withdrawn.is_empty()));
}

#[test]
fn a_next_hop_lives_while_either_of_two_route_servers_names_it() {
    two_reflectors_and_one_stops(65010);
}

#[test]
fn a_next_hop_lives_while_either_of_two_ibgp_reflectors_names_it() {
    two_reflectors_and_one_stops(65000);
}

#[test]
fn an_ebgp_next_hop_on_another_of_our_links_is_used_for_as_long_as_that_link_has_it() {
    let hub = Hub::new(2);
    hub.node.start_with(&Hub::config("", &["role: downlink"]));
    let mut controller = hub.dial(1);
    controller.next_hop = next_hop("10.255.2.1");
    controller.announce(&["203.0.113.5/32"]);
    hub.node.expect_route("203.0.113.5/32", &["e2"]);

    for (lose, regain) in [
        ("link set e2 down", "link set e2 up"),
        ("address del 10.255.2.0/31 dev e2", "address add 10.255.2.0/31 dev e2"),
    ] {
        hub.node.ip(lose);
        expect_eq(|| hub.node.neighbor("10.255.1.1").prefixes.accepted, 0);
        assert_has(hub.node.ctl("explain 203.0.113.5"), "its next hop is");
        hub.node.expect_no_route("203.0.113.5/32");
        hub.node.ip(regain);
        hub.node.expect_route("203.0.113.5/32", &["e2"]);
    }
    assert_eq!(hub.node.flaps(), 0);
}

#[test]
fn our_own_address_and_one_on_no_subnet_are_no_next_hops() {
    let hub = Hub::new(2);
    hub.node.start_with(&Hub::config("", &["role: downlink"]));
    let mut peer = hub.dial(1);
    for (address, prefix) in [("10.255.2.0", "10.1.0.0/24"), ("192.0.2.1", "10.2.0.0/24")] {
        peer.next_hop = next_hop(address);
        peer.announce(&[prefix]);
    }
    expect_eq(|| hub.node.neighbor("10.255.1.1").prefixes.received, 2);
    assert_eq!(hub.node.neighbor("10.255.1.1").prefixes.accepted, 0);
}

#[test]
fn routes_to_third_parties_outlast_our_restart_until_the_neighbor_that_named_them_is_back() {
    let net = Net::cabled(&["leaf:a lan:eth0", "leaf:b server:eth0"]);
    let [leaf, lan] = net.nodes(["leaf", "lan"]);
    leaf.add_address("a", "10.1.0.1/24");
    leaf.add_address("b", "10.2.0.1/24");
    lan.add_address("eth0", "10.1.0.2/24");
    lan.add_address("eth0", "10.1.0.3/24");
    leaf.start_with(
        "{asn: 65000, router_id: 10.0.0.1, neighbors: [
          {address: 10.1.0.2, role: downlink, passive: true},
          {address: 10.1.0.3, role: downlink, passive: true}]}",
    );
    let dial = |host: u32| {
        lan.ip(&format!("route replace 10.1.0.1 dev eth0 src 10.1.0.{host}"));
        Peer::dial(&lan, "10.1.0.1", &open(65000 + host))
    };
    // Another neighbor, a host on the same link, and a host on another link.
    let routes =
        [("10.1.0.2", "10.7.0.0/24"), ("10.1.0.9", "10.8.0.0/24"), ("10.2.0.9", "10.9.0.0/24")];
    let mut controller = dial(3);
    for (address, prefix) in routes {
        controller.next_hop = next_hop(address);
        controller.announce(&[prefix]);
        expect_eq(|| leaf.route(prefix).is_some(), true);
    }

    leaf.restart();
    let quick = dial(2);
    quick.end_of_rib();
    quick.announce(&["10.6.0.0/24"]);
    leaf.expect_route("10.6.0.0/24", &["a"]);
    assert_eq!(routes.map(|(_, prefix)| leaf.route(prefix).is_some()), [true; 3]);

    let controller = dial(3);
    controller.end_of_rib();
    routes.into_iter().for_each(|(_, prefix)| leaf.expect_no_route(prefix));
}
