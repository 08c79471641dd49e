//! Routes so wide that the kernel fails to tell of them, with `nexthop_compat_mode=1`.
//!
//! Linux 6.1 sizes the notification of an IPv4 route as if its next hops were IPv4 too. From 53
//! IPv6 next hops it logs a warning with a stack trace, and gives every listener EMSGSIZE. So these
//! tests are for the emulated guests of `make kernels`, and not for a real machine's kernel.

use std::net::Ipv6Addr;

use fabric_core::fib::backend::{Mode, NexthopId, Op, Place, Spread, Target};
use fabric_core::nexthop::Gateway;
use fabric_core::types::IfIndex;
use fabricbgpd::dataplane::netlink::Writer;
use support::*;

const WIDE: &str = "10.70.0.0/24";
const ANNOUNCE: &str = "announce: {kernel: {table: 100}}";
const STATIC: u8 = 4;
const BGP: u8 = 186;

fn hub_in_compatibility_mode(links: u32) -> Hub {
    let hub = Hub::new(links);
    must(hub.node.sysctl("net.ipv4.nexthop_compat_mode", "1"));
    hub
}

/// Adds [`WIDE`] to table 100 as another program would. `ip` cannot make the widest groups.
fn add_wide_route(node: &Node, width: u32, protocol: u8) {
    let group = NexthopId(width + 1);
    let refusals = node.enter(|| {
        let port = IfIndex(nix::net::if_::if_nametoindex("e1")?);
        let mode = Mode::Create;
        let gateway = |number: u32| {
            let address = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 1, number as u16).into();
            let gateway = Gateway { port, address };
            Op::Gateway { id: NexthopId(number), gateway, protocol: STATIC, mode }
        };
        let mut ops = Vec::from_iter((1..=width).map(gateway));
        let (members, spread) = ((1..=width).map(NexthopId).collect(), Spread::default());
        ops.push(Op::Group { id: group, members, spread, protocol: STATIC, mode });
        let (place, target) = (Place { table: 100, metric: 0, protocol }, Target::Nexthop(group));
        ops.push(Op::Route { prefix: parse(WIDE), place, target, source: None, mode });
        Ok(Writer::open()?.apply(&ops)?)
    });
    assert_eq!(must(refusals), []);
}

/// Asks for one route, since a dump of the whole table may fail.
#[track_caller]
fn expect_forwarding(node: &Node, address: &str, forwards: bool) {
    expect_eq(|| node.run("ip", &["route", "get", address]).is_ok(), forwards);
}

#[test]
#[ignore = "makes the kernel warn, so it runs only in the guests of `make kernels`"]
fn another_programs_wide_route_is_announced_and_withdrawn() {
    let hub = hub_in_compatibility_mode(2);
    hub.node.start_with(&Hub::config(ANNOUNCE, &["role: uplink"; 2]));
    let peers = [1, 2].map(|n| hub.dial(n));
    add_wide_route(&hub.node, 64, STATIC);
    peers[0].expect_route(WIDE);
    hub.node.ip(&format!("route delete {WIDE} table 100"));
    peers[0].expect_no_route(WIDE);

    // The ports are still followed.
    peers[1].announce(&["192.0.2.0/24"]);
    peers[0].expect_route("192.0.2.0/24");
    hub.node.cut("e2");
    peers[0].expect_no_route("192.0.2.0/24");
    assert_eq!(hub.node.neighbor("10.255.1.1").counters.flaps, 0);
}

#[test]
#[ignore = "makes the kernel warn, so it runs only in the guests of `make kernels`"]
fn our_own_wide_route_is_installed_repaired_and_adopted() {
    const WIDTH: usize = 64;
    let hub = hub_in_compatibility_mode(1);
    let (node, far) = (&hub.node, hub.far(1));
    // A /127 for each neighbor, so that dialling the hub's half picks the other as source.
    let addresses = |last| (1..=WIDTH).map(move |number| format!("fd00:{number}::{last}"));
    for (end, port, last) in [(node, "e1", 2), (&far, "up", 3)] {
        let add = |address| format!("address add {address}/127 dev {port} nodad\n");
        end.ip(&addresses(last).map(add).collect::<String>());
    }
    let neighbor = |address| format!("- {{address: '{address}', role: uplink, passive: true}}\n");
    node.start_with(&format!(
        "asn: 65000\nrouter_id: 10.0.0.1\nfamilies: [ipv4, ipv6]\nneighbors:\n{}",
        addresses(3).map(neighbor).collect::<String>()
    ));
    let dial = |(address, asn): (String, u32)| Peer::dial(&far, &address, &open(asn));
    let peers = Vec::from_iter(addresses(2).zip(100_000..).map(dial));
    for (peer, asn) in peers.iter().zip(100_000..) {
        peer.announce_with(&path(&[asn, 65200]), &[WIDE]);
        peer.end_of_rib();
    }
    let width = || node.route(WIDE).map_or(0, |route| route.hops.len());
    expect_eq(width, WIDTH);

    // Nobody is told of the deletion, so only an audit can find it.
    node.ip(&format!("route delete {WIDE}"));
    expect_eq(width, WIDTH);
    node.expect_converged();
    assert_eq!(node.flaps(), 0);

    node.restart();
    assert_eq!((node.status().kernel.routes, width()), (1, WIDTH));
}

/// With 1,024 IPv6 next hops, a route is larger than the 32 KiB that a dump's datagram can have.
#[test]
#[ignore = "makes the kernel warn, so it runs only in the guests of `make kernels`"]
fn a_route_too_wide_for_any_dump_is_warned_of_and_stops_neither_routing_nor_a_start() {
    let hub = hub_in_compatibility_mode(1);
    let node = &hub.node;
    let failures = || node.status().warnings.iter().filter(|it| it.contains("cannot read")).count();
    // It has our protocol number, so that audits meet it as well as the scans of its table.
    add_wide_route(node, 1024, BGP);
    node.start_with(&Hub::config(ANNOUNCE, &["role: uplink"]));
    let peer = hub.dial(1);
    peer.announce(&["192.0.2.0/24"]);
    expect_forwarding(node, "192.0.2.1", true);
    assert_eq!((failures(), node.status().converged), (2, false));

    node.ip("route delete 192.0.2.0/24\nroute add blackhole 10.71.0.0/24 table 100");
    node.ip(&format!("route delete {WIDE} table 100"));
    expect_forwarding(node, "192.0.2.1", true);
    peer.expect_route("10.71.0.0/24");
    expect_eq(failures, 0);
    node.expect_converged();
}
