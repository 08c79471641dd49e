//! What lasts as long as one established session: the exchange of tables, and the sending of
//! UPDATEs.

use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;

use crate::evpn;
use crate::rib::{Sender, Updates};
use crate::session::{ConnectionKey, Writer};
use crate::types::{Family, PerFamily, Time};
use crate::wire::PathId;

/// A neighbor that sends no End-of-RIB is taken to have sent its table after this much silence.
const SILENCE: Duration = Duration::from_secs(3);
/// One that never falls silent is given this long.
const LONGEST_TABLE: Duration = Duration::from_secs(60);

/// A choice among the End-of-RIB markers. Those of IPv4 and IPv6 go together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Markers {
    pub unicast: bool,
    pub evpn: bool,
}

impl Markers {
    pub fn any(self) -> bool {
        self.unicast || self.evpn
    }
}

pub struct Established {
    pub(super) key: ConnectionKey,
    pub(super) sender: Rc<Sender>,
    pub(super) families: PerFamily<bool>,
    since: Time,
    last_update: Time,
    /// The families whose End-of-RIB has yet to come.
    awaited: PerFamily<bool>,
    has_sent_table: bool,
    awaits_evpn: bool,
    has_sent_evpn: bool,
    pub(super) owed: Markers,
    /// An `Action::Writable` is outstanding.
    pub(super) is_write_requested: bool,
}

impl Established {
    pub(super) fn new(
        now: Time,
        key: ConnectionKey,
        sender: Sender,
        families: PerFamily<bool>,
        evpn: bool,
    ) -> Established {
        Established {
            key,
            sender: Rc::new(sender),
            families,
            since: now,
            last_update: now,
            awaited: families,
            has_sent_table: !families.any(),
            awaits_evpn: evpn,
            has_sent_evpn: !evpn,
            owed: Markers { unicast: true, evpn },
            is_write_requested: false,
        }
    }

    /// Whether it has sent its End-of-RIB, or has had long enough to.
    pub fn has_sent_table(&self) -> bool {
        self.has_sent_table
    }

    pub fn awaits_end_of_rib(&self) -> bool {
        self.awaited.any()
    }

    pub fn has_sent_evpn_table(&self) -> bool {
        self.has_sent_evpn
    }

    pub fn awaits_evpn_end_of_rib(&self) -> bool {
        self.awaits_evpn
    }

    /// Returns whether it was still awaited.
    pub(super) fn evpn_end_of_rib_received(&mut self) -> bool {
        self.has_sent_evpn = true;
        std::mem::take(&mut self.awaits_evpn)
    }

    pub(super) fn update_received(&mut self, now: Time) {
        self.last_update = now;
    }

    /// Returns whether it was still awaited.
    pub(super) fn end_of_rib_received(&mut self, family: Family) -> bool {
        let was_awaited = std::mem::take(&mut self.awaited[family]);
        self.has_sent_table |= was_awaited && !self.awaited.any();
        was_awaited
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        (!self.has_sent_table || !self.has_sent_evpn)
            .then(|| (self.last_update + SILENCE).min(self.since + LONGEST_TABLE))
    }

    pub(super) fn tick(&mut self, now: Time) {
        if self.next_deadline().is_some_and(|at| at <= now) {
            (self.has_sent_table, self.has_sent_evpn) = (true, true);
        }
    }

    /// Writes those of `markers` that are still owed.
    pub(super) fn write_end_of_rib(&mut self, markers: Markers, writer: &mut Writer) {
        if markers.unicast && std::mem::take(&mut self.owed.unicast) {
            self.families.iter().for_each(|family| writer.end_of_rib(family));
        }
        if markers.evpn && std::mem::take(&mut self.owed.evpn) {
            writer.withdraw_evpn(&[]);
        }
    }
}

pub(super) fn write_evpn_updates(updates: evpn::Updates, writer: &mut Writer) {
    let mut withdrawn = updates.withdrawn;
    for (attributes, next_hop, routes) in updates.announced {
        if writer.announce_evpn(&attributes, next_hop, &routes).is_err() {
            // RFC 8654 4: an earlier announcement must not stand in its place.
            withdrawn.extend(routes.into_iter().map(|route| route.key));
        }
    }
    if !withdrawn.is_empty() {
        writer.withdraw_evpn(&withdrawn);
    }
}

/// Returns a prefix that could not be announced, since its attributes do not fit in a message.
pub(super) fn write_updates(updates: &Updates, writer: &mut Writer) -> Option<IpNet> {
    for (path_id, withdrawn) in (0..).map(PathId).zip(&updates.withdrawn) {
        for family in Family::ALL.into_iter().filter(|&family| !withdrawn[family].is_empty()) {
            writer.withdraw(family, path_id, &withdrawn[family]);
        }
    }
    let mut too_large = None;
    for it in &updates.announced {
        if writer
            .announce(it.family, &it.attributes, it.next_hop, it.path_id, &it.prefixes)
            .is_err()
        {
            // RFC 8654 4: an earlier announcement must not stand in its place.
            writer.withdraw(it.family, it.path_id, &it.prefixes);
            too_large = it.prefixes.first().copied();
        }
    }
    too_large
}
