//! Turns what a neighbour announces into paths: the loop and next-hop checks, then its policy.

use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;

use super::event::{Address, Topic};
use super::sessions::cease;
use super::{NOTE_INTERVAL, Speaker};
use crate::config::Role;
use crate::fib::kernel::Gateway;
use crate::policy::Outcome;
use crate::rib::{Path, Rejection, Sender, Source};
use crate::store::Interned;
use crate::types::{Family, NeighborId, Time};
use crate::wire::{Attributes, Community, ErrorCode, NextHop, Update};

/// What a neighbour with no `max_prefixes` may announce: several times the Internet's table.
pub const DEFAULT_MAX_PREFIXES: usize = 4_000_000;
/// How long a neighbour that went over its limit is kept out.
const PREFIX_LIMIT_PAUSE: Duration = Duration::from_secs(30);
/// A neighbour's gateways beyond this many are not taken out in one step, but with its paths.
const MAX_TRACKED_GATEWAYS: usize = 64;

/// One announcement, for however many prefixes.
struct Announcement<'a> {
    from: NeighborId,
    sender: &'a Rc<Sender>,
    attributes: &'a Attributes,
    next_hop: NextHop,
}

/// The path made for the last prefix, which serves the next if policy treats it alike.
type Made = Option<(Option<Outcome>, Interned<Path>)>;

/// Whether unicast packets can be routed to it at all.
pub(super) fn is_routable(prefix: &IpNet) -> bool {
    match prefix {
        IpNet::V4(net) => !net.addr().is_loopback() && !net.addr().is_multicast(),
        IpNet::V6(net) => {
            let address = net.addr();
            !address.is_loopback() && !address.is_multicast() && !address.is_unicast_link_local()
        }
    }
}

impl Speaker {
    pub(super) fn update_received(&mut self, now: Time, id: NeighborId, update: &Update) {
        let neighbor = &mut self.neighbors[id];
        let (Some(up), Some(agreed)) = (&mut neighbor.up, &neighbor.agreed) else { return };
        (up.last_update, self.last_update) = (now, now);
        let (sender, families) = (up.sender.clone(), agreed.families);
        if let Some(malformed) = &update.malformed
            && now >= neighbor.next_fault_note
        {
            neighbor.next_fault_note = now + NOTE_INTERVAL;
            let text = format!("{malformed}; the UPDATE was {}", malformed.message_in_hex());
            self.warn(Topic::Session, self.name(id), text);
        }

        let source = Source::Neighbor(id);
        for &prefix in &update.withdrawn {
            self.rib.set_path(prefix, source, None);
        }
        for (next_hop, prefixes) in &update.announced {
            let announcement = Announcement {
                from: id,
                sender: &sender,
                attributes: &update.attributes,
                next_hop: *next_hop,
            };
            let mut made = None;
            for prefix in prefixes.iter().filter(|it| families[Family::of(it)] && is_routable(it)) {
                let path = self.import(&announcement, prefix, &mut made);
                self.rib.set_path(*prefix, source, Some(path));
            }
        }
        if self.rib.adoption().waiting_count() > 0 {
            self.confirm_adopted(id, update);
        }
        if let Some(family) = update.end_of_rib {
            self.end_of_rib_received(id, family);
        }
        self.enforce_prefix_limit(now, id);
    }

    /// Detours do not count towards `max_prefixes`. They come when the fabric is short of paths,
    /// which is the worst time to end a session, and there can be as many as it has prefixes.
    pub(super) fn enforce_prefix_limit(&mut self, now: Time, id: NeighborId) {
        let (neighbor, inbox) = (&mut self.neighbors[id], self.rib.inbox(id));
        let limit = neighbor.settings.max_prefixes.unwrap_or(DEFAULT_MAX_PREFIXES);
        let received = inbox.received.len().saturating_sub(inbox.stale.len() + inbox.doomed.len());
        let own = received.saturating_sub(inbox.detours.len());
        if own > limit || received > limit.max(DEFAULT_MAX_PREFIXES) {
            neighbor.barred_until = Some(now + PREFIX_LIMIT_PAUSE);
            neighbor.session.stop(now, cease(ErrorCode::MAX_PREFIXES));
        }
    }

    fn import<'a>(
        &mut self,
        announcement: &Announcement,
        prefix: &IpNet,
        made: &'a mut Made,
    ) -> &'a Interned<Path> {
        let policy = self.neighbors[announcement.from].settings.import.as_ref();
        let outcome = policy.and_then(|policy| policy.decide(prefix, announcement.attributes));
        made.take_if(|(last, _)| *last != outcome);
        &made.get_or_insert_with(|| (outcome, self.make_path(announcement, outcome))).1
    }

    fn make_path(
        &mut self,
        announcement: &Announcement,
        outcome: Option<Outcome>,
    ) -> Interned<Path> {
        let &Announcement { from, sender, attributes, next_hop } = announcement;
        let verdict = self.check(announcement, outcome);
        let gateways = &mut self.neighbors[from].gateways;
        if let Ok(gateway) = verdict
            && gateways.len() < MAX_TRACKED_GATEWAYS
            && !gateways.contains(&gateway)
        {
            gateways.push(gateway);
        }
        self.rib.intern(Path {
            source: Source::Neighbor(from),
            sender: Some(sender.clone()),
            received: attributes.clone(),
            next_hop,
            link: self.neighbors[from]
                .bandwidth()
                .filter(|_| self.config.steering.needs_bandwidths()),
            changed: verdict.ok().and_then(|_| self.change(announcement, outcome)),
            verdict: verdict.map(Some),
        })
    }

    fn check(
        &self,
        announcement: &Announcement,
        outcome: Option<Outcome>,
    ) -> Result<Gateway, Rejection> {
        let neighbor = &self.neighbors[announcement.from];
        let (settings, internal) = (&neighbor.settings, announcement.sender.internal);
        let asn = neighbor.agreed.as_ref().map(|agreed| agreed.asn);
        let path = &announcement.attributes.as_path;
        Err(if neighbor.liveness.has_failed() {
            Rejection::BfdDown
        } else if path.count(self.config.asn) > settings.allowas_in.into() {
            Rejection::Loop
        } else if !internal && path.first() != asn {
            Rejection::WrongFirstAsn
        } else if !settings.transit && path.asns().any(|other| Some(other) != asn) {
            Rejection::NoTransit
        } else if settings.import.is_none() && settings.role == Role::External {
            Rejection::NoPolicy
        } else if settings.import.is_some() && outcome.is_none() {
            Rejection::Policy
        } else {
            let link = announcement.sender.port;
            let gateway =
                link.and_then(|it| self.ports.gateway(it, announcement.next_hop, internal));
            return gateway.ok_or(Rejection::NextHop);
        })
    }

    /// The attributes after import, if they differ.
    fn change(
        &self,
        announcement: &Announcement,
        outcome: Option<Outcome>,
    ) -> Option<Box<Attributes>> {
        let (neighbor, received) = (&self.neighbors[announcement.from], announcement.attributes);
        let policy = neighbor.settings.import.as_ref().zip(outcome);
        let policy = policy.filter(|(policy, outcome)| policy.changes_anything(*outcome));
        let drained = self.is_neighbor_drained(announcement.from);
        let drop_unknown = !self.config.keep_unknown_attributes && received.rare.is_some();
        if policy.is_none() && !drained && !drop_unknown {
            return None;
        }
        let mut attributes = received.clone();
        if let (Some((policy, outcome)), Some(agreed)) = (policy, &neighbor.agreed) {
            policy.apply(outcome, &mut attributes, agreed.asn);
        }
        if drained {
            attributes.add_community(Community::GRACEFUL_SHUTDOWN);
        }
        if drop_unknown {
            attributes.drop_unknown();
        }
        (attributes != *received).then(|| Box::new(attributes))
    }

    /// Whether any of the neighbour's paths may fare otherwise with or without these addresses.
    pub(super) fn next_hops_depend_on(&self, id: NeighborId, addresses: &[Address]) -> bool {
        let (gateways, inbox) = (&self.neighbors[id].gateways, self.rib.inbox(id));
        let bears_on = |address: &Address, gateway: &Gateway| {
            address.subnet.contains(&gateway.address) || address.local == gateway.address
        };
        inbox.accepted < inbox.received.len()
            || gateways.len() == MAX_TRACKED_GATEWAYS
            || gateways.iter().any(|gateway| addresses.iter().any(|it| bears_on(it, gateway)))
    }

    /// Puts the neighbour's paths through import again, in slices.
    pub(super) fn recheck(&mut self, id: NeighborId) {
        self.rib.recheck(id);
        self.rechecking.insert(id);
    }

    pub(super) fn recheck_paths(&mut self) {
        let mut last: Option<Interned<Path>> = None;
        let mut made = None;
        for _ in 0..4 * self.pace.slice {
            let Some(&from) = self.rechecking.first() else { return };
            let Some(id) = self.rib.next_recheck(from) else {
                self.rechecking.remove(&from);
                continue;
            };
            let old = self.rib.path(id, Source::Neighbor(from)).cloned();
            if old != last {
                (last, made) = (old, None);
            }
            if let Some(old) = last.as_ref().filter(|_| !self.rib.inbox(from).doomed.contains(id))
                && let Some(sender) = &old.sender
            {
                let announcement = Announcement {
                    from,
                    sender,
                    attributes: &old.received,
                    next_hop: old.next_hop,
                };
                let prefix = self.rib.prefixes[id];
                let path = self.import(&announcement, &prefix, &mut made);
                self.rib.revise_path(id, path);
            }
        }
    }
}
