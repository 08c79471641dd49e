//! The daemon and the kernel: what it writes, what it repairs, and what it leaves alone.

mod anchors;
mod busy;
mod carrier;
mod ownership;
mod refusals;
mod repair;
mod scale;
mod settings;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use fabric_core::fib::backend::{NexthopId, Place};
use fabric_core::types::Asn;
use fabric_core::wire::AsPath;
use fabricbgpd::linux::netlink::nexthop::{self, RTM_DELNEXTHOP, RTM_NEWNEXTHOP};
use fabricbgpd::linux::netlink::{Heard, Netlink, route};
use ipnet::{IpNet, Ipv4Net};
use nix::libc;
use support::*;

const V4: &str = "10.64.0.0/24";
const V6: &str = "fd00:64::/64";

/// One daemon, `leaf`, whose ports `up1`... and `down1` lead to scripted neighbors in `far`.
struct Star {
    net: Net,
    leaf: Node,
    far: Node,
    uplinks: usize,
}

impl Star {
    fn new(uplinks: usize) -> Star {
        let mut net = Net::default();
        let (leaf, far) = (net.add("leaf"), net.add("far"));
        for node in [&leaf, &far] {
            must(node.sysctl("net.ipv6.conf.default.addr_gen_mode", "1"));
        }
        let star = Star { net, leaf, far, uplinks };
        (1..=uplinks).for_each(|number| star.cable(&format!("up{number}")));
        star.cable("down1");
        star
    }

    fn cable(&self, port: &str) {
        self.net.cable(&format!("leaf:{port}"), &format!("far:{port}"));
        self.leaf.add_address(port, "fe80::1/64");
        self.far.add_address(port, "fe80::2/64");
    }

    fn config(&self, more: &str) -> String {
        format!(
            "asn: 65000\nrouter_id: 10.0.0.1\n{more}\nneighbors:\n\
             - {{interface: up1-{}, address: 'fe80::2', role: uplink, passive: true}}\n\
             - {{interface: down1, address: 'fe80::2', role: downlink, passive: true}}\n",
            self.uplinks
        )
    }

    /// Starts the daemon with `more` in its config, and returns its uplinks.
    fn start(&self, more: &str) -> Vec<Peer> {
        self.leaf.start_with(&self.config(more));
        (1..=self.uplinks).map(|number| self.peer(&format!("up{number}"), 65100 + number)).collect()
    }

    fn downlink(&self) -> Peer {
        self.peer("down1", 65001)
    }

    fn peer(&self, port: &str, asn: usize) -> Peer {
        let peer = Peer::dial(&self.far, &format!("fe80::1%{port}"), &open(asn as u32));
        peer.end_of_rib();
        peer
    }

    /// Starts the daemon, and has every uplink bring [`V4`] and [`V6`].
    fn start_with_routes(&self, more: &str) -> Vec<Peer> {
        let uplinks = self.start(more);
        uplinks.iter().for_each(|peer| announce_from(peer, 65200, &[V4, V6]));
        self.expect_all_uplinks();
        uplinks
    }

    fn expect_all_uplinks(&self) {
        let ports: Vec<_> = (1..=self.uplinks).map(|number| format!("up{number}")).collect();
        let ports: Vec<_> = ports.iter().map(String::as_str).collect();
        [V4, V6].iter().for_each(|prefix| self.leaf.expect_route(prefix, &ports));
        self.expect_quiet();
    }

    /// Paths, from all neighbors.
    fn accepted(&self) -> usize {
        self.leaf.neighbors().iter().map(|neighbor| neighbor.prefixes.accepted).sum()
    }

    fn expect_quiet(&self) {
        expect_eq(|| self.leaf.status().converged, true);
    }
}

fn announce_from(peer: &Peer, origin: u32, prefixes: &[impl std::fmt::Display]) {
    let mut attributes = peer.attributes.clone();
    let path = attributes.as_path.asns().chain([Asn(origin)]);
    attributes.as_path = AsPath::from_sequence(path.collect::<Vec<_>>());
    peer.announce_with(&attributes, prefixes);
}

/// Distinct /24s, from 32.0.0.0 on.
fn many(numbers: std::ops::Range<u32>) -> Vec<IpNet> {
    let prefix = |number: u32| Ipv4Net::new_assert(Ipv4Addr::from(0x2000_0000 + (number << 8)), 24);
    numbers.map(|number| prefix(number).into()).collect()
}

/// Has each uplink announce `prefixes`, and waits until the kernel has them all on all uplinks.
fn load(star: &Star, uplinks: &[Peer], origin: u32, prefixes: &[IpNet]) {
    let wanted = star.accepted() + uplinks.len() * prefixes.len();
    uplinks.iter().for_each(|peer| announce_from(peer, origin, prefixes));
    expect_eq(|| star.accepted(), wanted);
    star.expect_quiet();
}

/// How many of our routes the kernel forwards on each set of ports.
fn census(node: &Node) -> Vec<(String, usize)> {
    let mut counts = BTreeMap::new();
    for route in node.routes().into_values().filter(|route| route.protocol == "bgp") {
        *counts.entry(route.ports().join(" ")).or_default() += 1;
    }
    counts.into_iter().collect()
}

/// A change of a route or nexthop object, as the kernel tells of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    Route(IpNet, Place),
    RouteGone(IpNet, Place),
    Nexthop(NexthopId),
    NexthopGone(NexthopId),
}

/// Hears every change that a program makes to a node's routes and nexthops.
struct Watch(Netlink);

impl Watch {
    fn start(node: &Node) -> Watch {
        let groups = [libc::RTNLGRP_IPV4_ROUTE, libc::RTNLGRP_IPV6_ROUTE, libc::RTNLGRP_NEXTHOP];
        Watch(must(node.enter(|| {
            let nobody = Netlink::open()?;
            Ok(Netlink::listen(&groups, nobody.id())?)
        })))
    }

    /// Checks that these, in any order, are all the changes since the last call.
    #[track_caller]
    fn expect_only(&mut self, wanted: &[Change]) {
        let changes = self.changes();
        let same = changes.len() == wanted.len() && wanted.iter().all(|it| changes.contains(it));
        assert!(
            same,
            "{} changes in place of {wanted:?}: {:?}",
            changes.len(),
            changes.chunks(20).next()
        );
    }

    /// The changes since the last call, in order.
    fn changes(&mut self) -> Vec<Change> {
        let mut changes = Vec::new();
        loop {
            let heard = self.0.take(|message| {
                let route = || {
                    route::parse(message.payload)
                        .filter(|it| it.place.protocol != libc::RTPROT_KERNEL)
                };
                let id = || nexthop::parse(message.payload).map(|nexthop| nexthop.id);
                changes.extend(match message.kind {
                    libc::RTM_NEWROUTE => route().map(|it| Change::Route(it.prefix, it.place)),
                    libc::RTM_DELROUTE => route().map(|it| Change::RouteGone(it.prefix, it.place)),
                    RTM_NEWNEXTHOP => id().map(Change::Nexthop),
                    RTM_DELNEXTHOP => id().map(Change::NexthopGone),
                    _ => None,
                });
            });
            match must(heard) {
                Heard::Messages => {}
                Heard::Nothing => return changes,
                Heard::Overrun => panic!("more than {} changes", changes.len()),
            }
        }
    }
}

/// A config for a real daemon with unnumbered neighbors.
fn router(number: u32, networks: &[&str], ports: &[(&str, &str)]) -> String {
    let neighbor = |(port, role): &(&str, &str)| format!("{{interface: {port}, role: {role}}}");
    let neighbors = ports.iter().map(neighbor).collect::<Vec<_>>().join(", ");
    let asn = 65000 + number;
    format!(
        "asn: {asn}\nrouter_id: 10.0.0.{number}\nnetworks: {networks:?}\nneighbors: [{neighbors}]\n"
    )
}
