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

use fabric_core::fib::backend::{NexthopId, Place};
use fabric_core::types::Asn;
use fabricbgpd::linux::netlink::nexthop::{self, RTM_DELNEXTHOP, RTM_NEWNEXTHOP};
use fabricbgpd::linux::netlink::{Heard, Netlink, route};
use ipnet::IpNet;
use nix::libc;
use support::*;

use crate::star::*;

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
