//! Follows what the config asks us to announce: other programs' routes, and ARP and ND entries.

use std::collections::HashSet;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};

use rtnetlink::packet_route::neighbour::{NeighbourHeader, NeighbourState};
use rtnetlink::packet_route::route::RouteType;

use super::monitor::GROUPS;
use super::netlink::message::{Message, address, attributes};
use super::netlink::route::{self, Route, Selection};
use super::netlink::{Heard, Netlink, SenderId, nexthop};
use crate::speaker::event::Sighting;
use crate::types::IfIndex;

/// The size of `struct ndmsg`.
const NEIGHBOR_HEADER: usize = 12;

/// Notifications read in one go.
const ROUND: usize = 1024;

/// What to look for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch {
    /// The table whose routes count.
    pub table: Option<u32>,
    /// Routes with this protocol number are our own.
    pub protocol: u8,
    pub hosts: bool,
}

/// What is in sight.
pub type Seen = HashSet<Sighting>;

/// Keeps a [`Seen`] up to date. It hears nothing that its [`Watch`] does not need.
pub struct Lookout {
    watch: Watch,
    notifications: Netlink,
    /// Something has happened that only a new scan can settle.
    in_doubt: bool,
}

impl Lookout {
    pub fn open(watch: Watch, ours: SenderId) -> io::Result<Lookout> {
        let mut groups = if watch.table.is_some() { GROUPS.to_vec() } else { Vec::new() };
        groups.extend(watch.hosts.then_some(libc::RTNLGRP_NEIGH));
        Ok(Lookout { watch, notifications: Netlink::listen(&groups, ours)?, in_doubt: true })
    }

    /// Whether [`scan`](Self::scan) is due.
    pub fn in_doubt(&self) -> bool {
        self.in_doubt
    }

    /// Reads everything anew, and reports how it differs from `seen`.
    pub fn scan(&mut self, seen: &mut Seen, changes: &mut Vec<(Sighting, bool)>) -> io::Result<()> {
        self.in_doubt = false;
        let mut netlink = Netlink::open()?;
        let mut now = Seen::new();
        if let Some(table) = self.watch.table {
            // The kernel tells of a lost address before it has removed the routes through it. A
            // dump of nexthops waits for it to finish, and one of routes does not.
            nexthop::dump(&mut netlink)?;
            let keep =
                |route| self.watch.counts(route).then_some(Sighting::KernelRoute(route.prefix));
            now.extend(route::dump(&mut netlink, Selection::Table(table), keep)?);
        }
        if self.watch.hosts {
            let keep = |message: Message| host(message).and_then(|(host, up)| up.then_some(host));
            now.extend(netlink.dump(libc::RTM_GETNEIGH, &[0; NEIGHBOR_HEADER], &[], keep)?);
        }
        changes.extend(seen.difference(&now).map(|&what| (what, false)));
        changes.extend(now.difference(seen).map(|&what| (what, true)));
        *seen = now;
        Ok(())
    }

    /// Applies waiting notifications to `seen`. Returns whether none is left.
    pub fn take(
        &mut self,
        seen: &mut Seen,
        changes: &mut Vec<(Sighting, bool)>,
    ) -> io::Result<bool> {
        for _ in 0..ROUND {
            let heard =
                self.notifications.take(|message| match self.watch.read(message, seen) {
                    News::Present(what) if seen.insert(what) => changes.push((what, true)),
                    News::Absent(what) if seen.remove(&what) => changes.push((what, false)),
                    News::Doubt => self.in_doubt = true,
                    _ => {}
                })?;
            match heard {
                Heard::Messages => {}
                Heard::Nothing => return Ok(true),
                Heard::Overrun => self.in_doubt = true,
            }
        }
        Ok(false)
    }
}

impl AsFd for Lookout {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.notifications.as_fd()
    }
}

enum News {
    None,
    Present(Sighting),
    Absent(Sighting),
    Doubt,
}

impl Watch {
    fn read(self, message: Message, seen: &Seen) -> News {
        match message.kind {
            libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH => match host(message) {
                Some((host, true)) => News::Present(host),
                Some((host, false)) => News::Absent(host),
                None => News::None,
            },
            libc::RTM_NEWROUTE | libc::RTM_DELROUTE => match route::parse(message.payload) {
                Some(route) if Some(route.place.table) == self.table => {
                    let what = Sighting::KernelRoute(route.prefix);
                    if message.kind == libc::RTM_NEWROUTE && self.counts(route) {
                        News::Present(what)
                    } else if seen.contains(&what) {
                        // Another route to the prefix may remain.
                        News::Doubt
                    } else {
                        News::None
                    }
                }
                _ => News::None,
            },
            // Links, addresses and nexthops take IPv4 routes with them, and nothing is said.
            _ => News::Doubt,
        }
    }

    fn counts(self, route: Route) -> bool {
        use RouteType::{BlackHole, Prohibit, Unicast, Unreachable};
        ![self.protocol, libc::RTPROT_KERNEL].contains(&route.place.protocol)
            && matches!(route.kind, Unicast | BlackHole | Unreachable | Prohibit)
            && !route.dead
            && is_routable(route.prefix.addr())
    }
}

/// An ARP or ND entry, and whether it is resolved.
fn host(message: Message) -> Option<(Sighting, bool)> {
    use NeighbourState::{Delay, Permanent, Probe, Reachable, Stale};
    let header = NeighbourHeader::parse(message.payload).ok()?;
    // A VXLAN forwarding entry has a destination too.
    if ![libc::AF_INET, libc::AF_INET6].contains(&u8::from(header.family).into()) {
        return None;
    }
    let (_, value) =
        attributes(message.payload, NEIGHBOR_HEADER).find(|&(kind, _)| kind == libc::NDA_DST)?;
    let address = address(value).filter(|&address| is_routable(address))?;
    let resolved = message.kind == libc::RTM_NEWNEIGH
        && matches!(header.state, Reachable | Stale | Delay | Probe | Permanent);
    Some((Sighting::Host(IfIndex(header.ifindex), address), resolved))
}

fn is_routable(address: IpAddr) -> bool {
    let link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !link_local && !address.is_multicast() && !address.is_loopback()
}
