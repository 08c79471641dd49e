//! Keeps the permanent ARP entries by which 169.254.0.1 stands for an unnumbered neighbor.
//!
//! SONiC copies the kernel's ARP table to the chip, which so reaches an IPv6 neighbor by an IPv4
//! next hop. The kernel's own routes have no need of these.

use std::collections::BTreeMap;
use std::io;

use fabric_core::fpm::message::ALIAS;
use fabric_core::nexthop::Gateway;
use fabric_core::types::is_link_local;
use rtnetlink::packet_route::neighbour::NeighbourState;

use super::netlink::message::Message;
use super::netlink::{Heard, Netlink, neighbor};

/// Whether a notification may call for [`reconcile`].
pub fn is_concerned(message: Message) -> bool {
    neighbor::parse(message).is_some_and(|it| it.address == ALIAS || is_link_local(it.address))
}

/// Gives the alias on each neighbor's port that neighbor's MAC address, where it is known, and
/// removes the alias from the ports of `gone`.
pub fn reconcile(netlink: &mut Netlink, neighbors: &[Gateway], gone: &[Gateway]) -> io::Result<()> {
    let known = neighbor::dump(netlink, |entry| {
        let counts = entry.address.is_ipv6() || entry.state == NeighbourState::Permanent;
        Some((Gateway { port: entry.port, address: entry.address }, entry.mac.filter(|_| counts)?))
    })?;
    let known = BTreeMap::from_iter(known);
    let set = neighbors.iter().filter_map(|neighbor| Some((neighbor, Some(known.get(neighbor)?))));
    let mut outcome = Ok(());
    for (neighbor, mac) in set.chain(gone.iter().map(|neighbor| (neighbor, None))) {
        let alias = Gateway { address: ALIAS, ..*neighbor };
        if known.get(&alias) != mac {
            outcome = outcome.and(write(netlink, alias, mac.copied()));
        }
    }
    outcome
}

fn write(netlink: &mut Netlink, alias: Gateway, mac: Option<[u8; 6]>) -> io::Result<()> {
    let (mut request, mut outcome) = (Vec::new(), Ok(()));
    neighbor::put(&mut request, alias, mac);
    netlink.send(&request)?;
    let mut note = |message: Message| match message.verdict() {
        // The port or the entry has just gone.
        None | Some(0 | libc::ENODEV | libc::ENOENT) => {}
        Some(errno) => outcome = Err(io::Error::other(message.reason(errno))),
    };
    while matches!(netlink.take(&mut note)?, Heard::Messages) {}
    outcome
}
