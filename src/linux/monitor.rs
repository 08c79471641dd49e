//! Follows the ports and their addresses, and notices other programs changing our kernel entries.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use fabric_core::fib::backend::{Audit, Place};
use fabric_core::nexthop::{Address, Port};
use fabric_core::settings::{FIRST_PIN_TABLE, MAIN_TABLE, MAX_PIN_SETS, MINIMAL_TABLE};
use fabric_core::types::IfIndex;
use ipnet::IpNet;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::link::{LinkFlags, LinkHeader};

use super::carrier::CarrierPolls;
use super::netlink::message::{Message, Request, number, text};
use super::netlink::nexthop::{RTM_DELNEXTHOP, RTM_NEWNEXTHOP};
use super::netlink::{Heard, Netlink, SenderId, address, link, route, rule};

const RTEXT_FILTER_SKIP_STATS: u32 = 1 << 3;

/// The groups that tell of links, addresses, nexthops, routes and rules.
pub(super) const GROUPS: [u32; 8] = [
    libc::RTNLGRP_LINK,
    libc::RTNLGRP_IPV4_IFADDR,
    libc::RTNLGRP_IPV6_IFADDR,
    libc::RTNLGRP_NEXTHOP,
    libc::RTNLGRP_IPV4_ROUTE,
    libc::RTNLGRP_IPV6_ROUTE,
    libc::RTNLGRP_IPV4_RULE,
    libc::RTNLGRP_IPV6_RULE,
];

/// Notifications read in one go. A flood of disturbances is reported once for this many.
const ROUND: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Link(Port),
    /// Its addresses go with it.
    Gone(IfIndex),
    Address(Address),
    AddressGone(Address),
    Disturbed(Audit),
}

pub struct Monitor {
    notifications: Netlink,
    /// Held open, so that the ports can be read when descriptors have run out.
    requests: Netlink,
    links: Links,
    /// Notifications were lost, and the ports have not been read since.
    outdated: bool,
    polls: CarrierPolls,
}

impl Monitor {
    /// Subscribes and then reads the ports, so that no change falls in between.
    pub fn open(ours: SenderId) -> io::Result<Monitor> {
        let notifications = Netlink::listen(&GROUPS, ours)?;
        let mut requests = Netlink::open()?;
        let links = Links::read(&mut requests, notifications.as_fd())?;
        let polls = CarrierPolls::new(Instant::now());
        Ok(Monitor { notifications, requests, links, outdated: false, polls })
    }

    pub fn links(&self) -> impl Iterator<Item = &Port> {
        self.links.by_index.values()
    }

    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        self.links.addresses.values().flat_map(BTreeMap::values).copied()
    }

    /// Waits until there may be changes to [`take`](Self::take).
    pub fn wait(&self) -> io::Result<()> {
        self.notifications.wait(self.next_poll().map(|at| at - Instant::now()))
    }

    fn next_poll(&self) -> Option<Instant> {
        self.polls.deadline().filter(|_| !self.links.physical_and_up.is_empty())
    }

    /// Reports what has changed. `place` is where our routes are.
    ///
    /// After an error, call this again without waiting for a change: it makes up for what it
    /// missed.
    pub fn take(&mut self, place: Place, mut report: impl FnMut(Change)) -> io::Result<()> {
        let mut disturbed = None;
        for _ in 0..ROUND {
            let heard = self.notifications.take(|message| {
                disturbed = disturbed.max(disturbance(message, place));
                if let Some(change) = self.links.apply(message, self.requests.as_fd()) {
                    if matches!(change, Change::Link(_) | Change::Gone(_)) {
                        self.polls.link_changed(Instant::now());
                    }
                    report(change);
                }
            });
            match heard {
                Ok(Heard::Messages) => {}
                Ok(Heard::Nothing) => break,
                Ok(Heard::Overrun) | Err(_) => {
                    self.outdated = true;
                    break;
                }
            }
        }
        let mut outcome = Ok(());
        if self.outdated {
            outcome = self.read_anew(&mut report);
            self.outdated = outcome.is_err();
            disturbed = Some(Audit::Everything);
            self.polls.link_changed(Instant::now());
        } else if self.next_poll().is_some_and(|at| at <= Instant::now()) {
            let began = Instant::now();
            // The notification comes in the end, so a failure here costs only time.
            let _ = self.poll_carriers(&mut report);
            self.polls.polled(began, Instant::now());
        }
        disturbed.map(Change::Disturbed).into_iter().for_each(report);
        outcome
    }

    /// Reports the physical ports that have lost their carrier. Being asked makes a new kernel send
    /// the notification that it has held back. An old one shows the loss only in its answer.
    fn poll_carriers(&mut self, report: &mut impl FnMut(Change)) -> io::Result<()> {
        let mut request = Vec::new();
        for index in self.links.physical_and_up.clone() {
            let mut header = [0; link::HEADER];
            header[4..8].copy_from_slice(&index.0.to_ne_bytes());
            request.clear();
            Request::new(&mut request, libc::RTM_GETLINK, 0, &header)
                .u32(libc::IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);
            self.requests.send(&request)?;
            self.requests.take(|answer| {
                let header = LinkHeader::parse(answer.payload);
                if answer.kind == libc::RTM_NEWLINK
                    && header.is_ok_and(|it| !it.flags.contains(LinkFlags::LowerUp))
                {
                    let change = self.links.apply(answer, self.notifications.as_fd());
                    change.into_iter().for_each(&mut *report);
                }
            })?;
        }
        Ok(())
    }

    fn read_anew(&mut self, report: &mut impl FnMut(Change)) -> io::Result<()> {
        let links = Links::read(&mut self.requests, self.notifications.as_fd())?;
        let before = std::mem::replace(&mut self.links, links);
        let gone = before.by_index.keys().filter(|index| !self.links.by_index.contains_key(index));
        gone.copied().map(Change::Gone).for_each(&mut *report);
        let changed = self.links().filter(|it| before.by_index.get(&it.index) != Some(it));
        changed.cloned().map(Change::Link).for_each(&mut *report);
        let changed = self.addresses().filter(|address| before.address(address) != Some(address));
        changed.map(Change::Address).for_each(&mut *report);
        let earlier = before.addresses.values().flat_map(BTreeMap::values);
        let gone = earlier.filter(|address| self.links.address(address).is_none());
        gone.copied().map(Change::AddressGone).for_each(report);
        Ok(())
    }
}

/// The audit that another program's change calls for.
fn disturbance(message: Message, ours: Place) -> Option<Audit> {
    match message.kind {
        RTM_NEWNEXTHOP | RTM_DELNEXTHOP => Some(Audit::Nexthops),
        libc::RTM_NEWROUTE | libc::RTM_DELROUTE => {
            let Place { table, metric, protocol } = route::parse(message.payload)?.place;
            let is_pin_table = (FIRST_PIN_TABLE..).take(MAX_PIN_SETS).any(|pins| pins == table);
            let could_take_our_place = match table == ours.table || table == MINIMAL_TABLE {
                true => ours.all_in_table().iter().any(|it| it.metric == metric),
                false => is_pin_table && metric == ours.metric || metric == Place::VRF_METRIC,
            };
            (protocol == ours.protocol || could_take_our_place).then_some(Audit::Everything)
        }
        libc::RTM_NEWRULE | libc::RTM_DELRULE => {
            (rule::parse(message.payload)?.protocol == ours.protocol).then_some(Audit::Everything)
        }
        _ => None,
    }
}

#[derive(Default)]
struct Links {
    by_index: BTreeMap<IfIndex, Port>,
    /// Those whose loss of carrier the kernel may hold back.
    physical_and_up: BTreeSet<IfIndex>,
    /// The usable ones.
    addresses: BTreeMap<IfIndex, BTreeMap<(IpAddr, IpNet), Address>>,
}

impl Links {
    /// What is known of this address, whatever its properties.
    fn address(&self, address: &Address) -> Option<&Address> {
        self.addresses.get(&address.port)?.get(&(address.local, address.subnet))
    }

    /// Here and below, `socket` is any socket, by which to ask a driver for its speed.
    fn read(netlink: &mut Netlink, socket: BorrowedFd) -> io::Result<Links> {
        let mut links = Links::default();
        let mut dump = |kind, header| {
            netlink.dump(kind, header, &[], |message| links.apply(message, socket).and(None::<()>))
        };
        dump(libc::RTM_GETLINK, &[0; link::HEADER])?;
        dump(libc::RTM_GETADDR, &[0; address::HEADER])?;
        Ok(links)
    }

    fn apply(&mut self, message: Message, socket: BorrowedFd) -> Option<Change> {
        match message.kind {
            libc::RTM_NEWLINK | libc::RTM_DELLINK => self.apply_link(message, socket),
            libc::RTM_NEWADDR | libc::RTM_DELADDR => self.apply_address(message),
            _ => None,
        }
    }

    fn apply_link(&mut self, message: Message, socket: BorrowedFd) -> Option<Change> {
        let header = LinkHeader::parse(message.payload).ok()?;
        // A bridge reports on its members under its own family, and "deletes" those that leave.
        if header.interface_family != AddressFamily::Unspec {
            return None;
        }
        let index = IfIndex(header.index);
        self.physical_and_up.remove(&index);
        if message.kind == libc::RTM_DELLINK {
            self.addresses.remove(&index);
            return self.by_index.remove(&index).map(|_| Change::Gone(index));
        }
        let attribute = |wanted| link::attribute(message.payload, wanted);
        let name = text(attribute(libc::IFLA_IFNAME)?);
        let up = header.flags.contains(LinkFlags::Up | LinkFlags::Running | LinkFlags::LowerUp);
        let port = Port {
            index,
            // The news of a lost carrier does not wait for a driver.
            speed: up.then(|| super::load::speed(socket, &name)).flatten(),
            name,
            up,
            loopback: header.flags.contains(LinkFlags::Loopback),
            mtu: attribute(libc::IFLA_MTU).and_then(number),
            table: link::vrf_table(message.payload).unwrap_or(MAIN_TABLE),
            device: link::device(message.payload),
        };
        let is_stacked =
            attribute(libc::IFLA_LINK).and_then(number).is_some_and(|it| it != index.0);
        if up && !is_stacked && !port.loopback {
            self.physical_and_up.insert(index);
        }
        self.by_index.insert(index, port.clone());
        Some(Change::Link(port))
    }

    fn apply_address(&mut self, message: Message) -> Option<Change> {
        let (address, is_usable) = address::parse(message.payload)?;
        self.by_index.get(&address.port)?;
        let known = self.addresses.entry(address.port).or_default();
        let key = (address.local, address.subnet);
        if message.kind == libc::RTM_NEWADDR && is_usable {
            (known.insert(key, address) != Some(address)).then_some(Change::Address(address))
        } else {
            known.remove(&key).map(Change::AddressGone)
        }
    }
}
