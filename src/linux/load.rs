//! How fast each port is, and how much it has sent, dropped and queued.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use fabric_core::types::{IfIndex, PortCounters, Speed};

use super::netlink::Netlink;
use super::netlink::message::{attributes, number};

const RTM_GETSTATS: u16 = 94;
const IFLA_STATS_LINK_64: u16 = 1;
const TC_H_ROOT: u32 = u32::MAX;
const ETHTOOL_GSET: u32 = 1;
/// The sizes of `struct if_stats_msg` and `struct tcmsg`. Both have the port's index at byte 4.
const STATS_HEADER: usize = 12;
const QDISC_HEADER: usize = 20;

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    number(bytes.get(offset..offset + 4)?)
}

pub fn counters(netlink: &mut Netlink) -> io::Result<BTreeMap<IfIndex, PortCounters>> {
    let mut header = [0; STATS_HEADER];
    header[8..].copy_from_slice(&(1u32 << (IFLA_STATS_LINK_64 - 1)).to_ne_bytes());
    let links = netlink.dump(RTM_GETSTATS, &header, &[], |message| {
        let (_, stats) =
            attributes(message.payload, STATS_HEADER).find(|it| it.0 == IFLA_STATS_LINK_64)?;
        // `struct rtnl_link_stats64` has tx_bytes fourth and tx_dropped eighth.
        let field = |index: usize| stats.as_chunks().0.get(index).copied().map(u64::from_ne_bytes);
        let counters = PortCounters { sent_bytes: field(3)?, drops: field(7)?, queued_bytes: 0 };
        Some((IfIndex(word(message.payload, 4)?), counters))
    })?;
    let queues = netlink.dump(libc::RTM_GETQDISC, &[0; QDISC_HEADER], &[], |message| {
        word(message.payload, 12).filter(|&parent| parent == TC_H_ROOT)?;
        let (_, stats) =
            attributes(message.payload, QDISC_HEADER).find(|it| it.0 == libc::TCA_STATS)?;
        // The offsets of drops and backlog in `struct tc_stats`.
        Some((IfIndex(word(message.payload, 4)?), word(stats, 12)?, word(stats, 32)?))
    })?;
    let mut ports: BTreeMap<_, _> = links.into_iter().collect();
    for (port, drops, backlog) in queues {
        if let Some(counters) = ports.get_mut(&port) {
            counters.drops += u64::from(drops);
            counters.queued_bytes = backlog.into();
        }
    }
    Ok(ports)
}

/// Asks the driver, since `/sys` may show the ports of another namespace. Any socket will do.
pub fn speed(socket: BorrowedFd, port: &str) -> Option<Speed> {
    // `struct ethtool_cmd`, which has the speed in two halves, at bytes 12 and 28.
    let mut command = [0u32; 11];
    command[0] = ETHTOOL_GSET;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: command.as_mut_ptr().cast() },
    };
    for (slot, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(port.bytes()) {
        *slot = byte as libc::c_char;
    }
    // SAFETY: the name ends in a zero, and `command` has the size that ETHTOOL_GSET writes and
    // outlives the call.
    #[allow(unsafe_code)]
    let status =
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
    let half = |word: u32| {
        let [first, second, ..] = word.to_ne_bytes();
        u32::from(u16::from_ne_bytes([first, second]))
    };
    let megabits = half(command[7]) << 16 | half(command[3]);
    (status == 0 && !matches!(megabits, 0 | 0xffff | u32::MAX))
        .then_some(Speed { megabits: megabits.into() })
}
