//! The floor under a far failure: the same fabric and routes, with a bare program in place of each
//! daemon. It turns a link event or a neighbor's one byte into the one group change, or passes the
//! byte on if it has no next hop left.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};

use fabric_core::fib::backend::{Mode, NexthopId, Op, Place, Target};
use fabric_core::nexthop::Gateway;
use fabric_core::types::IfIndex;
use fabricbgpd::dataplane::netlink::Writer;
use fabricbgpd::linux::netlink::Netlink;
use ipnet::IpNet;
use nix::libc;
use nix::net::if_::if_nametoindex;
use nix::poll::{PollFd, PollFlags, poll};
use support::{Result, must};

use crate::router::Session;
use crate::stage::Stage;

const GROUP: NexthopId = NexthopId(1_000_000);
const PLACE: Place = Place { table: 254, metric: 20, protocol: 186 };
const UDP_PORT: u16 = 1790;

pub struct BareRouter {
    writer: Writer,
    links: Netlink,
    socket: UdpSocket,
    next_hops: Vec<Gateway>,
    /// The neighbors that forward through it.
    upstream: Vec<IpAddr>,
}

/// Gives each router its routes to `prefixes`, which are behind the scripted neighbor `rack_asn`.
pub fn install(stage: &Stage, rack_asn: u32, prefixes: &[IpNet]) -> Vec<BareRouter> {
    let (mut distances, mut reached) =
        (BTreeMap::from([(rack_asn, 0)]), VecDeque::from([rack_asn]));
    while let Some(near) = reached.pop_front() {
        for (_, router) in stage.configs() {
            if router.sessions.iter().any(|session| session.remote_asn == near)
                && !distances.contains_key(&router.asn)
            {
                distances.insert(router.asn, distances[&near] + 1);
                reached.push_back(router.asn);
            }
        }
    }
    let routers = stage.configs().map(|(name, router)| {
        let at = |distance| {
            let is_there = |it: &&Session| distances.get(&it.remote_asn) == Some(&distance);
            router.sessions.iter().filter(is_there).collect::<Vec<_>>()
        };
        let own = distances[&router.asn];
        must(stage.net.node(name).enter(|| BareRouter::new(&at(own - 1), &at(own + 1), prefixes)))
    });
    routers.collect()
}

impl BareRouter {
    fn new(onward: &[&Session], upstream: &[&Session], prefixes: &[IpNet]) -> Result<BareRouter> {
        let writer = Writer::open()?;
        let gateway = |session: &&Session| {
            Ok(Gateway { port: IfIndex(if_nametoindex(&*session.port)?), address: session.remote })
        };
        let any = if onward[0].local.is_ipv4() { "0.0.0.0" } else { "::" };
        let mut router = BareRouter {
            links: Netlink::listen(&[libc::RTNLGRP_LINK], writer.id())?,
            writer,
            socket: UdpSocket::bind((any, UDP_PORT))?,
            next_hops: onward.iter().map(gateway).collect::<Result<_>>()?,
            upstream: upstream.iter().map(|session| session.remote).collect(),
        };
        let (protocol, mode) = (PLACE.protocol, Mode::Create);
        let gateways = router.next_hops.iter().map(|&gateway| Op::Gateway {
            id: NexthopId(gateway.port.0),
            gateway,
            protocol,
            mode,
        });
        let target = Target::Nexthop(GROUP);
        let route = |&prefix| Op::Route { prefix, place: PLACE, target, source: None, mode };
        let ops = gateways.chain([router.group(mode)]).chain(prefixes.iter().map(route));
        assert_eq!(router.writer.apply(&ops.collect::<Vec<_>>())?, []);
        // An empty datagram leaves the neighbor cache warm.
        router.tell_upstream(&[]);
        Ok(router)
    }

    fn group(&self, mode: Mode) -> Op {
        let members = self.next_hops.iter().map(|gateway| NexthopId(gateway.port.0)).collect();
        Op::Group { id: GROUP, members, spread: Default::default(), protocol: PLACE.protocol, mode }
    }

    fn tell_upstream(&self, message: &[u8]) {
        // The neighbor may be the one whose link has just failed.
        self.upstream.iter().for_each(|&to| _ = self.socket.send_to(message, (to, UDP_PORT)));
    }

    pub fn run(mut self, done: &AtomicBool) {
        while !done.load(Ordering::Relaxed) {
            let sockets = [self.links.as_fd(), self.socket.as_fd()];
            let mut sockets = sockets.map(|socket| PollFd::new(socket, PollFlags::POLLIN));
            must(poll(&mut sockets, 100u8));
            let [has_link_event, has_message] = sockets.map(|socket| socket.any() == Some(true));
            let before = self.next_hops.len();
            if has_link_event {
                must(self.links.take(|message| {
                    // The index and the flags of `struct ifinfomsg`.
                    let words = message.payload.as_chunks().0;
                    let [index, flags] = [words[1], words[2]].map(u32::from_ne_bytes);
                    let has_carrier = flags & libc::IFF_LOWER_UP as u32 != 0;
                    self.next_hops.retain(|gateway| has_carrier || gateway.port.0 != index);
                }));
            }
            if has_message && let (1, from) = must(self.socket.recv_from(&mut [0])) {
                self.next_hops.retain(|gateway| gateway.address != from.ip());
            }
            match self.next_hops.len() {
                left if left == before => {}
                0 => self.tell_upstream(&[0]),
                // After a lost carrier the kernel has changed the group itself.
                _ if has_link_event => {}
                _ => assert_eq!(must(self.writer.apply(&[self.group(Mode::Replace)])), []),
            }
        }
    }
}
