//! Links with nothing but link-local addresses, and ports that come and go.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};

use fabric_core::api::{Bfd, Event};
use nix::net::if_::if_nametoindex;
use socket2::{Domain, Protocol, Socket, Type};
use support::{Connection, Net, Node, Peer, expect_eq, must, open, parse};

/// Node N announces 10.0.0.N/32 and fd00::N/128, which it also owns.
fn start(node: &Node, number: u32, neighbors: &str) {
    node.ip(&format!(
        "address add 10.0.0.{number}/32 dev lo\naddress add fd00::{number}/128 dev lo"
    ));
    node.start_with(&format!(
        "asn: 6500{number}\nrouter_id: 10.0.0.{number}
networks: [10.0.0.{number}/32, \"fd00::{number}/128\"]\nneighbors: [{{role: lateral, {neighbors}}}]"
    ));
}

fn pair() -> (Net, Node, Node) {
    let net = Net::cabled(&["a:e1 b:e1"]);
    let [a, b] = net.nodes(["a", "b"]);
    start(&a, 1, "interface: e1");
    start(&b, 2, "interface: e1");
    expect_forwarding(&a);
    (net, a, b)
}

#[track_caller]
fn expect_forwarding(a: &Node) {
    a.expect_ping("10.0.0.1", "10.0.0.2");
    a.expect_ping("fd00::1", "fd00::2");
}

fn set_link_local(node: &Node, port: &str, address: &str) {
    node.ip(&format!("address flush dev {port} scope link"));
    node.add_address(port, format!("{address}/64"));
}

#[test]
fn a_node_that_has_its_neighbors_address_can_still_be_discovered() {
    let net = Net::cabled(&["a:e1 b:e1"]);
    let [a, b] = net.nodes(["a", "b"]);
    set_link_local(&a, "e1", "fe80::a");
    start(&a, 1, "interface: e1");
    start(&b, 2, "interface: e1, address: 'fe80::a', passive: true");
    expect_forwarding(&a);
}

#[test]
fn parallel_links_may_share_a_link_local_address() {
    let ports = ["e1", "e2", "e3", "e4"];
    let net = Net::cabled(&ports.map(|port| format!("a:{port} b:{port}")));
    let [a, b] = net.nodes(["a", "b"]);
    for port in ports {
        set_link_local(&a, port, "fe80::a");
        set_link_local(&b, port, "fe80::b");
    }
    start(&a, 1, "interface: e1-4, bfd: {interval: 500ms}");
    start(&b, 2, "interface: e1-4, bfd: {interval: 500ms}");
    let bfd_sessions = || a.neighbors().iter().filter(|neighbor| neighbor.bfd == Bfd::Up).count();
    a.expect_route("10.0.0.2/32", &ports);
    a.expect_route("fd00::2/128", &ports);
    expect_eq(bfd_sessions, 4);

    a.ip("link del e2");
    a.expect_route("10.0.0.2/32", &["e1", "e3", "e4"]);
    expect_eq(bfd_sessions, 3);
    expect_forwarding(&a);
    assert_eq!(a.flaps(), 1);
}

#[test]
fn a_neighbor_returns_with_another_mac_or_address() {
    let (_net, a, b) = pair();
    let gateways = || {
        a.nexthops().into_values().filter_map(|nexthop| nexthop.hop?.gateway).collect::<Vec<_>>()
    };

    b.ip("link set e1 down\nlink set e1 address 02:00:00:00:00:22\nlink set e1 up");
    expect_eq(gateways, [parse::<IpAddr>("fe80::ff:fe00:22")]);
    expect_forwarding(&a);

    // This time the carrier stays, as it does behind a media converter.
    set_link_local(&b, "e1", "fe80::33");
    expect_eq(gateways, [parse::<IpAddr>("fe80::33")]);
    expect_forwarding(&a);
}

#[test]
fn a_port_may_come_late_and_be_remade_again_and_again() {
    let mut net = Net::default();
    let (a, b) = (net.add("a"), net.add("b"));
    start(&a, 1, "interface: e1");
    start(&b, 2, "interface: e1");
    let usage = || (a.open_files(), a.nexthops().len());
    let mut first_usage = None;

    for round in 0..=20 {
        if round == 10 {
            must(net.lab.cable("a:temporary", "b:e1"));
            a.ip("link set temporary name e1\nlink set e1 up");
            b.restore("e1");
        } else {
            net.cable("a:e1", "b:e1");
        }
        a.expect_route("10.0.0.2/32", &["e1"]);
        b.expect_route("10.0.0.1/32", &["e1"]);
        expect_forwarding(&a);
        let (files, nexthops) = *first_usage.get_or_insert_with(usage);
        expect_eq(|| usage().0 <= files && usage().1 <= nexthops, true);
        a.ip("link del e1");
    }
}

#[test]
fn no_dialling_before_the_link_local_address_is_usable() {
    let net = Net::cabled(&["a:e1 b:e1"]);
    let [a, b] = net.nodes(["a", "b"]);
    set_link_local(&b, "e1", "fe80::b");
    let listener = Connection::listen(&b);
    must(a.sysctl("net.ipv6.conf.e1.accept_dad", "1"));
    must(a.sysctl("net.ipv6.conf.e1.dad_transmits", "2"));
    a.ip("address flush dev e1 scope link\naddress add fe80::a/64 dev e1");
    // The kernel would gladly dial from this one.
    a.ip("address add fd00:1::a/64 dev e1 nodad");

    start(&a, 1, "interface: e1, address: \"fe80::b\"");

    let first = must(Connection::accept(&listener));
    assert_eq!(must(first.stream.peer_addr()).ip().to_string(), "fe80::a");
    must(Peer::establish(first, &open(65002))).expect_route("10.0.0.1/32");
}

/// Without `nodad` it would be tentative, and so refuse a bind, until a kernel worker has run. That
/// holds even where `accept_dad` is 0.
fn add_spare_address(node: &Node, address: &str) {
    node.ip(&format!("address add {address}/64 dev e1 preferred_lft 0 nodad"));
}

fn advertise_router(node: &Node, source: &str, hop_limit: u32) {
    must(node.enter(|| {
        let on_link = |address| -> support::Result<_> {
            Ok(SocketAddr::from(SocketAddrV6::new(parse(address), 0, 0, if_nametoindex("e1")?))
                .into())
        };
        let socket = Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6))?;
        socket.set_multicast_hops_v6(hop_limit)?;
        socket.set_multicast_loop_v6(false)?;
        socket.bind(&on_link(source)?)?;
        Ok(socket
            .send_to(&[134, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], &on_link("ff02::1")?)?)
    }));
}

#[test]
fn a_second_router_on_the_link_gets_one_warning() {
    let (_net, a, b) = pair();
    let warnings = || {
        let events: Vec<Event> = a.json("events");
        events.iter().filter(|event| event.warning && event.text.contains("fe80::bad")).count()
    };
    add_spare_address(&b, "fe80::bad");

    (0..5).for_each(|_| advertise_router(&b, "fe80::bad", 255));
    expect_eq(warnings, 1);
    (0..5).for_each(|_| advertise_router(&b, "fe80::bad", 255));

    expect_forwarding(&a);
    assert_eq!((warnings(), a.flaps()), (1, 0));
}

#[test]
fn an_advertisement_that_has_crossed_a_router_is_ignored() {
    let (_net, a, b) = pair();
    for (source, hop_limit) in [("fe80::fa7", 254), ("fe80::bad", 255)] {
        add_spare_address(&b, source);
        advertise_router(&b, source, hop_limit);
    }
    // The one warning is about the first stranger that is heard.
    let heard = |source| a.json::<Vec<Event>>("events").iter().any(|it| it.text.contains(source));
    expect_eq(|| [heard("fe80::fa7"), heard("fe80::bad")], [false, true]);
}

/// What we send, FRR and BIRD install in the interop scenario `unnumbered_ecmp`.
#[test]
fn every_form_of_link_local_next_hop_is_installed() {
    let net = Net::cabled(&["a:e1 b:e1"]);
    let [a, b] = net.nodes(["a", "b"]);
    set_link_local(&a, "e1", "fe80::a");
    set_link_local(&b, "e1", "fe80::b");
    b.ip("route add 10.0.0.1 via inet6 fe80::a dev e1\nroute add fd00::1 via fe80::a dev e1");
    start(&a, 1, "interface: e1, address: \"fe80::b\", passive: true");
    let peer = Peer::dial(&b, "fe80::a%e1", &open(65002));
    let octets = |address| parse::<Ipv6Addr>(address).octets().to_vec();
    let forms = [
        vec!["fe80::b"],
        vec!["fe80::b", "fe80::b"],
        vec!["::", "fe80::b"],
        vec!["fd00:7::b", "fe80::b"],
    ];

    for (number, form) in (1u8..).zip(forms) {
        let next_hop: Vec<u8> = form.into_iter().flat_map(octets).collect();
        let (v4, v6) = (format!("10.9.0.{number}"), format!("fd00:9::{number}"));
        let v6_octets = parse::<Ipv6Addr>(&v6).octets();
        for (afi, nlri) in [(1, vec![32, 10, 9, 0, number]), (2, [&[128][..], &v6_octets].concat())]
        {
            let reach = [&[0, afi, 1, next_hop.len() as u8][..], &next_hop, &[0], &nlri].concat();
            let origin_and_path = [0x40, 1, 1, 0, 0x40, 2, 6, 2, 1, 0, 0, 0xfd, 0xea];
            let attributes =
                [&[0x80, 14, reach.len() as u8][..], &reach, &origin_and_path].concat();
            peer.send_raw_update(&[&[0, 0, 0, attributes.len() as u8][..], &attributes].concat());
        }
        for (source, destination) in [("10.0.0.1", v4), ("fd00::1", v6)] {
            b.add_address("lo", &destination);
            a.expect_ping(source, destination);
        }
    }
}
