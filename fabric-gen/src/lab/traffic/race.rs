//! Tells Linux's race between a send and a change of its route from a route that is really missing.
//!
//! A look-up that overlaps the replacement of its route can fail with ENETUNREACH, although there
//! is a route before and after. A route that is deleted and added again gives the same error, and
//! that is a fault of the daemon. Only the kernel's route notifications show which it was.
//!
//! In IPv6 the race has a silent form too. If the route changes just after the look-up, Linux turns
//! the cached copy that the sender holds into a discard route (`dst_dev_put`). The send succeeds,
//! but the packet reaches no port. Only the lack of a transmit timestamp shows that.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use fabricbgpd::linux::netlink::{Heard, Netlink, route};
use ipnet::IpNet;
use nix::libc;
use nix::sys::socket::{MsgFlags, TimestampingFlag, recv, setsockopt, sockopt};

/// How far apart a refused send and the notification of its cause may be. Linux sends that of an
/// IPv6 route just before the race, and that of an IPv4 route just after it.
const WINDOW: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
enum Change {
    Replaced(IpNet),
    AddedOrDeleted(IpNet),
    /// Notifications were lost.
    Unknown,
}

/// The recent changes of the sender's routes.
pub struct RaceDetector {
    notifications: Netlink,
    /// Connecting it looks a route up, and sends nothing.
    look_up: UdpSocket,
    changes: VecDeque<(Instant, Change)>,
}

impl RaceDetector {
    /// Call it in the sender's network namespace.
    pub fn open(source: IpAddr) -> Result<RaceDetector> {
        let groups = [libc::RTNLGRP_IPV4_ROUTE, libc::RTNLGRP_IPV6_ROUTE];
        let nobody = Netlink::open()?;
        let notifications = Netlink::listen(&groups, nobody.id())?;
        Ok(RaceDetector { notifications, look_up: super::bind(source)?, changes: VecDeque::new() })
    }

    /// Forgets the changes that are too old to explain a refusal of the next send.
    pub fn before_send(&mut self) {
        self.read();
        let expired = self.changes.partition_point(|(at, _)| at.elapsed() > WINDOW);
        self.changes.drain(..expired);
    }

    /// Whether the race is why the send just made was refused.
    pub fn explains(&mut self, error: &io::Error, destination: IpAddr) -> bool {
        // A second look-up can meet a second replacement, so there is a third.
        let has_route = || (0..3).any(|_| self.look_up.connect((destination, 9)).is_ok());
        if error.kind() != io::ErrorKind::NetworkUnreachable || !has_route() {
            return false;
        }
        let start = Instant::now();
        loop {
            let is_last_look = start.elapsed() > WINDOW;
            self.read();
            match was_only_replaced(self.changes.iter().map(|&(_, change)| change), destination) {
                Some(verdict) => return verdict,
                None if is_last_look => return false,
                None => thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    fn read(&mut self) {
        loop {
            let heard = self.notifications.take(|message| {
                let Some(route) = route::parse(message.payload) else { return };
                let is_replacement =
                    message.kind == libc::RTM_NEWROUTE && message.has_flag(libc::NLM_F_REPLACE);
                let change = if is_replacement { Change::Replaced } else { Change::AddedOrDeleted };
                self.changes.push_back((Instant::now(), change(route.prefix)));
            });
            match heard {
                Ok(Heard::Messages) => {}
                Ok(Heard::Nothing) => return,
                Ok(Heard::Overrun) | Err(_) => {
                    return self.changes.push_back((Instant::now(), Change::Unknown));
                }
            }
        }
    }
}

/// Has Linux leave a timestamp in the socket's error queue for each packet that it hands to a port.
pub fn record_departures(sender: &UdpSocket) -> Result<()> {
    let flags = libc::SOF_TIMESTAMPING_TX_SCHED | libc::SOF_TIMESTAMPING_OPT_TSONLY;
    Ok(setsockopt(sender, sockopt::Timestamping, &TimestampingFlag::from_bits_retain(flags))?)
}

/// Whether a packet has been handed to a port since the last call.
pub fn has_departed(sender: &UdpSocket) -> bool {
    let take = || recv(sender.as_raw_fd(), &mut [], MsgFlags::MSG_ERRQUEUE).ok();
    std::iter::from_fn(take).count() > 0
}

/// Whether the routes that cover `destination` were replaced and no more. None if none changed.
fn was_only_replaced(changes: impl Iterator<Item = Change>, destination: IpAddr) -> Option<bool> {
    let mut verdict = None;
    for change in changes {
        match change {
            Change::Replaced(prefix) if prefix.contains(&destination) => verdict = Some(true),
            Change::AddedOrDeleted(prefix) if prefix.contains(&destination) => return Some(false),
            Change::Unknown => return Some(false),
            Change::Replaced(_) | Change::AddedOrDeleted(_) => {}
        }
    }
    verdict
}

#[cfg(test)]
mod tests {
    use super::Change::*;
    use super::*;

    #[test]
    fn each_packet_that_leaves_is_seen_to_depart_once() {
        let socket = super::super::bind("127.0.0.1".parse().unwrap()).unwrap();
        record_departures(&socket).unwrap();
        assert!(!has_departed(&socket));
        socket.send_to(b"packet", socket.local_addr().unwrap()).unwrap();
        assert!(has_departed(&socket));
        assert!(!has_departed(&socket));
    }

    #[test]
    fn only_a_replacement_of_the_destinations_own_route_explains_a_refusal() {
        let [own, other] = ["10.1.0.0/24", "10.2.0.0/24"].map(|it| it.parse().unwrap());
        let verdict = |changes: &[Change]| {
            was_only_replaced(changes.iter().copied(), "10.1.0.1".parse().unwrap())
        };
        assert_eq!(verdict(&[AddedOrDeleted(other), Replaced(own)]), Some(true));
        assert_eq!(verdict(&[Replaced(other)]), None);
        assert_eq!(verdict(&[AddedOrDeleted(own), Replaced(own)]), Some(false));
        assert_eq!(verdict(&[Replaced(own), Unknown]), Some(false));
    }
}
