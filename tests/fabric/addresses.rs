//! Machines with addresses as real hosts have them: several on a port, floating, deprecated, with
//! a peer, or by the thousand.

use std::net::IpAddr;

use fabric_core::api::Bfd;
use support::*;

const NOTHING: [&str; 0] = [];

/// `leaf`, whose port `rack` leads to `host` on 10.64.0.9/24. The leaf has no address yet.
fn rack() -> (Net, Node, Node) {
    let net = Net::cabled(&["leaf:rack host:eth0"]);
    let [leaf, host] = net.nodes(["leaf", "host"]);
    host.add_address("eth0", "10.64.0.9/24");
    (net, leaf, host)
}

fn start_leaf(leaf: &Node, neighbor: &str) {
    leaf.start_with(&format!(
        "{{asn: 65001, router_id: 10.0.0.1, networks: [10.9.0.0/24],
          neighbors: [{{role: downlink, {neighbor}}}]}}"
    ));
}

/// Takes the leaf's call, and returns where it came from and the next hop that it names.
fn answer(host: &Node) -> (Peer, [IpAddr; 2]) {
    let listener = Connection::listen(host);
    let (caller, peer) = eventually(|| {
        let connection = Connection::accept(&listener)?;
        let caller = connection.stream.peer_addr()?.ip().to_canonical();
        Ok((caller, Peer::establish(connection, &open(65010))?))
    });
    peer.end_of_rib();
    let next_hop = peer.expect_route("10.9.0.0/24").0.global.unwrap();
    (peer, [caller, next_hop])
}

#[test]
fn a_learned_route_never_displaces_a_connected_one_whatever_its_metric() {
    const SUBNETS: [&str; 2] = ["10.64.0.0/24", "fd00:64::/64"];
    let mut hub = Hub::new(1);
    let server = hub.net.add("server");
    hub.net.cable("hub:rack", "server:eth0");
    hub.node.ip("address add 10.64.0.1/24 dev rack metric 100
         address add fd00:64::1/64 dev rack");
    server.ip("address add 10.64.0.9/24 dev eth0\naddress add fd00:64::9/64 dev eth0");
    hub.node.start_with(&Hub::config("", &["role: uplink"]));
    let mut spine = hub.dial(1);
    spine.announce(&[SUBNETS[0], "10.65.0.0/24"]);
    spine.next_hop = parse::<IpAddr>("fe80::99").into();
    spine.announce(&[SUBNETS[1], "fd00:65::/64"]);
    hub.node.expect_route("fd00:65::/64", &["e1"]);

    for _ in 0..2 {
        hub.node.expect_converged();
        SUBNETS.iter().for_each(|subnet| hub.node.expect_route(subnet, &["rack"]));
        hub.node.expect_ping("10.64.0.1", "10.64.0.9");
        hub.node.expect_ping("fd00:64::1", "fd00:64::9");
        // Without its carrier, the rack is reached by way of its other leaf.
        server.cut("eth0");
        SUBNETS.iter().for_each(|subnet| hub.node.expect_route(subnet, &["e1"]));
        server.restore("eth0");
    }
}

#[test]
fn bfd_and_the_next_hop_use_the_address_that_a_dynamic_neighbor_has_called() {
    let (_net, leaf, host) = rack();
    leaf.ip("address add 10.64.0.2/24 dev rack\naddress add 10.64.0.1/24 dev rack");
    start_leaf(&leaf, "prefix: 10.64.0.0/24, bfd: true");
    host.start_with(
        "{asn: 65010, router_id: 10.64.0.9, networks: [203.0.113.5/32],
          neighbors: [{address: 10.64.0.1, role: uplink, bfd: true}]}",
    );

    host.expect_route("10.9.0.0/24", &["eth0"]);
    assert_has(host.ip("route show 10.9.0.0/24") + &host.ip("nexthop"), "via 10.64.0.1 ");
    for node in [&leaf, &host] {
        expect_eq(|| node.neighbors()[0].bfd, Bfd::Up);
    }
    leaf.expect_route("203.0.113.5/32", &["rack"]);
    must(leaf.drop_incoming("rack", "udp dport 3784"));
    leaf.expect_no_route("203.0.113.5/32");
}

#[test]
fn a_gateway_macvlan_in_the_same_subnet_is_used_only_by_those_who_call_it() {
    let (_net, leaf, host) = rack();
    must(leaf.sysctl("net.ipv4.conf.all.arp_ignore", "1"));
    must(leaf.sysctl("net.ipv4.conf.all.arp_announce", "2"));
    leaf.ip("address add 10.64.0.2/24 dev rack
         link add name gateway link rack address 00:00:5e:00:01:01 type macvlan mode bridge
         address add 10.64.0.1/24 dev gateway metric 1024
         link set dev gateway up");
    start_leaf(&leaf, "address: 10.64.0.9");
    let (peer, addresses) = answer(&host);
    assert_eq!(addresses, [parse::<IpAddr>("10.64.0.2"); 2]);
    peer.announce(&["203.0.113.5/32"]);
    leaf.expect_route("203.0.113.5/32", &["rack"]);

    // As when another router becomes the master, and then this one again.
    leaf.ip("link set dev gateway down\nlink set dev gateway up");
    peer.announce(&["203.0.113.6/32"]);
    leaf.expect_route("203.0.113.6/32", &["rack"]);
    assert_eq!(leaf.flaps(), 0);

    drop(peer);
    let peer = Peer::dial(&host, "10.64.0.1", &open(65010));
    assert_eq!(peer.expect_route("10.9.0.0/24").0.global, Some(parse("10.64.0.1")));
}

#[test]
fn a_session_is_dialled_from_the_address_that_linux_would_choose() {
    for (remote, addresses, chosen) in [
        // The first in a subnet is the primary one.
        ("10.64.0.9", &["10.63.0.1/24", "10.64.0.7/24", "10.64.0.1/24"][..], "10.64.0.7"),
        ("10.64.0.9", &["10.64.0.200/16", "10.64.0.10/29", "10.64.0.8/32"], "10.64.0.10"),
        ("fd00::9", &["fd00::2/64", "fd00::1/64 preferred_lft 0", "fd00::3/128"], "fd00::2"),
    ] {
        let (_net, leaf, host) = rack();
        host.add_address("eth0", "fd00::9/64");
        addresses.iter().for_each(|address| leaf.add_address("rack", address));
        start_leaf(&leaf, &format!("address: '{remote}'"));
        assert_eq!(answer(&host).1, [parse::<IpAddr>(chosen); 2], "among {addresses:?}");
    }
}

#[test]
fn a_floating_address_comes_and_goes_without_a_word_to_any_neighbor() {
    let (_net, leaf, host) = rack();
    host.add_address("eth0", "fd00::9/64");
    leaf.ip("address add 10.64.0.2/24 dev rack\naddress add fd00::2/64 dev rack");
    start_leaf(&leaf, "address: 'fd00::9'");
    let (peer, _) = answer(&host);
    peer.expect_end_of_rib();
    let heard = peer.updates().len();

    for (number, verb) in ["add", "delete", "add"].into_iter().enumerate() {
        for address in ["10.64.0.1/24", "fd00::1/64", "fe80::1/64", "192.0.2.1/32"] {
            leaf.ip(&format!("address {verb} {address} dev rack"));
        }
        peer.announce(&[format!("fd00:7::{number}/128")]);
        leaf.expect_route(format!("fd00:7::{number}/128"), &["rack"]);
        leaf.expect_converged();
    }
    assert_eq!((leaf.flaps(), peer.updates().len()), (0, heard));
}

#[test]
fn a_peer_address_makes_its_far_end_a_neighbor() {
    for (ours, theirs, prefix) in [
        ("192.0.2.1", "198.51.100.7", "203.0.113.5/32"),
        ("fd00:1::1", "fd00:2::7", "fd00:3::5/128"),
    ] {
        let (_net, leaf, host) = rack();
        leaf.add_address("rack", format!("{ours} peer {theirs}"));
        host.add_address("eth0", format!("{theirs} peer {ours}"));
        host.add_address("lo", prefix);
        start_leaf(&leaf, &format!("address: '{theirs}'"));
        let (peer, addresses) = answer(&host);
        assert_eq!(addresses, [parse::<IpAddr>(ours); 2]);
        peer.announce(&[prefix]);
        leaf.expect_ping(ours, prefix);
    }
}

#[test]
fn thousands_of_addresses_are_each_announced_once_while_a_link_fails() {
    let (hub, [top, guest]) = Hub::running(
        "announce: {connected: {interfaces: services}}",
        ["role: uplink", "role: downlink"],
    );
    hub.node.ip("link add name services type veth peer name unused
         link set dev services up
         link set dev unused up");
    guest.announce(&["203.0.113.5/32"]);
    top.expect_only(&["203.0.113.5/32"]);
    let service = |number: u32| format!("172.20.{}.{}/32", number / 250, number % 250 + 1);
    let services = Vec::from_iter((0..8000).map(service));
    let commands = |verb| {
        String::from_iter(services.iter().map(|it| format!("address {verb} {it} dev services\n")))
    };

    hub.node.ip(&commands("add"));
    hub.far(2).cut("up");
    top.expect_only(&services);
    // Each address once, and never again because of a later one.
    let announced = top.updates().into_iter().flat_map(|update| update.announced);
    assert_eq!(announced.map(|(_, prefixes)| prefixes.len()).sum::<usize>(), services.len() + 1);
    hub.node.ip(&commands("delete"));
    top.expect_only(&NOTHING);
    assert!(!top.is_closed());
}
