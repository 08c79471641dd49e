//! One neighbour's Adj-RIB-Out, as bits, and the UPDATEs that bring the neighbour up to date.
//!
//! Nothing is encoded until the socket can take it. So the last change wins, a slow neighbour
//! costs no more memory than a fast one, and UPDATEs pack under load with no timer.

use hashbrown::HashMap;
use ipnet::IpNet;

use super::path::Path;
use super::rules::{Recipient, Terms};
use super::{Entry, Rib};
use crate::config::Role;
use crate::policy::Outcome;
use crate::steer::bandwidth;
use crate::store::{Interned, PrefixId, PrefixSet};
use crate::types::{Asn, Family, NeighborId, PerFamily};
use crate::wire::{Attributes, Community, LargeCommunity};

/// Slices to encode in one go, since encoding is that much cheaper than selecting.
const SLICES_PER_WRITE: usize = 4;

#[derive(Default)]
pub(super) struct Outbox {
    /// `None` while nothing is offered. They outlast the session during its graceful restart.
    pub terms: Option<Terms>,
    pub takes_detours: bool,
    /// What the neighbour should have.
    pub offered: PrefixSet,
    /// What it has been sent.
    pub sent: PrefixSet,
    /// Where it has yet to be told of a difference.
    dirty: PrefixSet,
    /// Offers that wait under rule 2.
    pub held: PrefixSet,
    /// To be judged afresh, and sent even if unchanged.
    pub owed: PrefixSet,
    /// Those of `owed` that have not been looked at.
    pub unreviewed: PrefixSet,
}

impl Outbox {
    pub fn recipient(&self, id: NeighborId, prefix: PrefixId) -> Option<Recipient<'_>> {
        Some(Recipient {
            id,
            terms: self.terms.as_ref()?,
            offered: self.offered.contains(prefix),
            held: self.held.contains(prefix),
            takes_detours: self.takes_detours,
        })
    }

    pub fn has_news(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub fn offer(&mut self, id: PrefixId, changed: bool) {
        self.held.remove(id);
        if self.offered.insert(id) | self.owed.remove(id) | changed {
            self.dirty.insert(id);
        }
    }

    /// Returns whether the hold is new.
    pub fn hold(&mut self, id: PrefixId) -> bool {
        self.owed.remove(id);
        self.held.insert(id)
    }

    pub fn retract(&mut self, id: PrefixId) {
        self.owed.remove(id);
        if self.offered.remove(id) {
            match self.sent.contains(id) {
                true => self.dirty.insert(id),
                false => self.dirty.remove(id),
            };
        }
    }

    /// Withdraws a prefix that was not sent on this connection.
    pub fn withdraw_unsent(&mut self, id: PrefixId) {
        self.sent.insert(id);
        self.dirty.insert(id);
    }

    pub fn owe(&mut self, id: PrefixId) {
        self.owed.insert(id);
        self.unreviewed.insert(id);
    }

    /// The connection has gone, and with it all that was said on it.
    pub fn forget_sent(&mut self) {
        (self.sent, self.dirty) = Default::default();
        self.takes_detours = false;
    }

    pub fn mentions(&self, id: PrefixId) -> bool {
        [&self.offered, &self.sent, &self.dirty, &self.held, &self.owed, &self.unreviewed]
            .iter()
            .any(|set| set.contains(id))
    }
}

/// Prefixes that go out with the same attributes.
pub struct Bundle {
    pub family: Family,
    pub attributes: Attributes,
    pub prefixes: Vec<IpNet>,
}

#[derive(Default)]
pub struct Updates {
    pub withdrawn: PerFamily<Vec<IpNet>>,
    pub announced: Vec<Bundle>,
}

/// What decides a prefix's attributes on the way to one neighbour. Without a path, it is the
/// default route that we originate for it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Export<'a> {
    path: Option<&'a Interned<Path>>,
    outcome: Option<Outcome>,
    is_detour: bool,
}

impl<'a> Export<'a> {
    fn of(prefix: &IpNet, entry: &'a Entry, terms: &Terms) -> Option<Export<'a>> {
        if terms.originates(prefix) {
            return Some(Export { path: None, outcome: None, is_detour: false });
        }
        let offer = entry.offer.as_ref();
        let outcome = match &terms.settings.export {
            Some(policy) => Some(policy.decide(prefix, offer?.attributes())?),
            None if terms.settings.role == Role::External => return None,
            None => None,
        };
        let is_detour =
            entry.descended && matches!(terms.settings.role, Role::Uplink | Role::Lateral);
        Some(Export { path: Some(offer?), outcome, is_detour })
    }

    fn attributes(self, terms: &Terms, own_asn: Asn) -> Attributes {
        let mut attributes = self.path.map(|path| path.attributes().clone()).unwrap_or_default();
        if !terms.internal && self.path.is_some_and(|path| !path.is_local()) {
            // Neither may pass from one neighbouring AS to another (RFC 4271 5.1.4, RFC 4360 6).
            attributes.med = None;
            let transitive = attributes.extended_communities.iter().filter(|it| it.is_transitive());
            attributes.extended_communities = transitive.copied().collect();
        }
        if let (Some(policy), Some(outcome)) = (&terms.settings.export, self.outcome) {
            policy.apply(outcome, &mut attributes, own_asn);
        }
        bandwidth::put_in_form(&mut attributes, terms.settings.link_bandwidth);
        attributes.set_large_community(LargeCommunity::DETOUR, self.is_detour);
        if terms.drained {
            attributes.add_community(Community::GRACEFUL_SHUTDOWN);
        }
        if !terms.internal {
            attributes.local_pref = None;
            attributes.as_path = attributes.as_path.prepended(own_asn, 1);
        } else if attributes.has_community(Community::GRACEFUL_SHUTDOWN) {
            attributes.local_pref = Some(0);
        } else {
            attributes.local_pref.get_or_insert(super::path::DEFAULT_LOCAL_PREF);
        }
        attributes
    }
}

impl Rib {
    /// Takes a slice of what the neighbour has yet to be told.
    pub fn take_updates(&mut self, neighbor: NeighborId) -> Option<Updates> {
        let outbox = &mut self.neighbors[neighbor.index()].outbox;
        let terms = outbox.terms.as_ref().filter(|_| outbox.has_news())?;
        let mut updates = Updates::default();
        let mut bundles = HashMap::new();
        for id in std::iter::from_fn(|| outbox.dirty.pop()).take(SLICES_PER_WRITE * self.slice) {
            let prefix = self.prefixes[id];
            let family = Family::of(&prefix);
            let entry = &self.entries[id];
            let export = outbox.offered.contains(id).then(|| Export::of(&prefix, entry, terms));
            if let Some(export) = export.flatten() {
                outbox.sent.insert(id);
                let index = *bundles.entry((family, export)).or_insert_with(|| {
                    let attributes = export.attributes(terms, self.config.asn);
                    updates.announced.push(Bundle { family, attributes, prefixes: Vec::new() });
                    updates.announced.len() - 1
                });
                updates.announced[index].prefixes.push(prefix);
            } else if !outbox.offered.contains(id) && outbox.sent.remove(id) {
                updates.withdrawn[family].push(prefix);
            } else if outbox.offered.contains(id) {
                // The terms have changed under it, and the verdict under the new ones is to come.
                outbox.owed.insert(id);
                outbox.unreviewed.insert(id);
                self.with_jobs.insert(neighbor);
            }
        }
        Some(updates)
    }

    /// The attributes with which the neighbour is offered a prefix.
    pub fn advertised(&self, neighbor: NeighborId, id: PrefixId) -> Option<Attributes> {
        let outbox = &self.neighbors[neighbor.index()].outbox;
        let terms = outbox.terms.as_ref().filter(|_| outbox.offered.contains(id))?;
        let export = Export::of(&self.prefixes[id], &self.entries[id], terms)?;
        Some(export.attributes(terms, self.config.asn))
    }
}
