//! Our router advertisements, as the plain servers on a port see them.

use std::net::{SocketAddr, SocketAddrV6};
use std::time::Duration;

use nix::net::if_::if_nametoindex;
use socket2::{Domain, Protocol, Socket, Type};
use support::*;

/// `leaf` on fe80::1, and a `server` on fe80::9 that takes its default route from advertisements.
fn rack() -> (Net, Node, Node) {
    let mut net = Net::default();
    let (leaf, server) = (net.add("leaf"), net.add("server"));
    must(server.sysctl("net.ipv6.conf.all.forwarding", "0"));
    for node in [&leaf, &server] {
        must(node.sysctl("net.ipv6.conf.default.addr_gen_mode", "1"));
    }
    net.cable("leaf:rack", "server:eth0");
    leaf.add_address("rack", "fe80::1/64");
    server.add_address("eth0", "fe80::9/64");
    (net, leaf, server)
}

fn config(neighbor: &str) -> String {
    format!("{{asn: 65001, router_id: 10.0.0.1, neighbors: [{{role: downlink, {neighbor}}}]}}")
}

/// As radvd would, with a lifetime of 1800 s.
fn advertise_default_router(leaf: &Node) {
    must(leaf.enter(|| {
        let all_nodes = SocketAddrV6::new(parse("ff02::1"), 0, 0, if_nametoindex("rack")?);
        let socket = Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6))?;
        socket.set_multicast_hops_v6(255)?;
        let packet = [134, 0, 0, 0, 64, 0, 7, 8, 0, 0, 0, 0, 0, 0, 0, 0];
        Ok(socket.send_to(&packet, &SocketAddr::from(all_nodes).into())?)
    }));
}

fn has_default_route(server: &Node) -> bool {
    server.shell("ip -6 route show default").contains("fe80::1")
}

#[test]
fn servers_keep_the_default_route_that_radvd_gave_them() {
    for neighbor in [
        "interface: rack, address: 'fe80::117'",
        "interface: rack, address: 'fe80::9'",
        "interface: rack, router_advertisements: false",
    ] {
        let (_net, leaf, server) = rack();
        eventually(|| {
            advertise_default_router(&leaf);
            ensure!(has_default_route(&server), "the server has not heard radvd");
            Ok(())
        });
        leaf.start_with(&config(neighbor));
        // A port that is looking for its neighbor advertises several times a second.
        throughout(Duration::from_secs(2), || assert!(has_default_route(&server), "{neighbor}"));
        assert_eq!(leaf.status().neighbors, 1);
    }
}

#[test]
fn servers_have_a_default_route_while_their_port_has_a_router_lifetime() {
    let (_net, leaf, server) = rack();
    let with_lifetime = config("interface: rack, router_advertisements: {lifetime: 1800s}");
    leaf.start_with(&with_lifetime);
    for without in [
        "interface: rack",
        "interface: rack, address: 'fe80::9'",
        "interface: rack, router_advertisements: false",
        "interface: another",
    ] {
        expect_eq(|| has_default_route(&server), true);
        leaf.reload(&config(without));
        expect_eq(|| has_default_route(&server), false);
        leaf.reload(&with_lifetime);
    }
    expect_eq(|| has_default_route(&server), true);
    leaf.stop();
    expect_eq(|| has_default_route(&server), false);
}
