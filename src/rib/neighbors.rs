//! What the RIB keeps for each neighbour, over the life of its sessions.

use super::Rib;
use super::outbox::Outbox;
use super::rules::Terms;
use crate::store::{PrefixId, PrefixSet};
use crate::types::{Family, NeighborId, PerFamily};

/// Which prefixes a neighbour has a path to. The paths themselves are in each prefix's set.
#[derive(Default)]
pub struct Inbox {
    pub received: PrefixSet,
    pub accepted: usize,
    /// Marked as detours, on the present session.
    pub detours: PrefixSet,
    /// Kept from before its graceful restart, and not announced again yet.
    pub stale: PrefixSet,
    /// Being removed, in slices.
    pub doomed: PrefixSet,
    /// To go through import again, in slices.
    pub recheck: PrefixSet,
}

#[derive(Default)]
pub(super) struct NeighborTables {
    pub inbox: Inbox,
    pub outbox: Outbox,
}

impl Rib {
    /// Makes room for a neighbour in a new slot, or in one whose paths are all gone.
    pub fn add_neighbor(&mut self, neighbor: NeighborId) {
        if neighbor.index() >= self.neighbors.len() {
            self.neighbors.resize_with(neighbor.index() + 1, Default::default);
        }
        self.neighbors[neighbor.index()] = Default::default();
    }

    pub fn inbox(&self, neighbor: NeighborId) -> &Inbox {
        &self.neighbors[neighbor.index()].inbox
    }

    fn outbox(&self, neighbor: NeighborId) -> &Outbox {
        &self.neighbors[neighbor.index()].outbox
    }

    pub fn terms(&self, neighbor: NeighborId) -> Option<&Terms> {
        self.outbox(neighbor).terms.as_ref()
    }

    /// Starts or goes on offering to the neighbour. Does nothing if the terms are unchanged.
    pub fn set_terms(&mut self, neighbor: NeighborId, terms: Terms) {
        let old = self.neighbors[neighbor.index()].outbox.terms.replace(terms.clone());
        let rules_differ = |old: &Terms| {
            (old.asn, old.internal, old.families, old.settings.check_peer_asn_in_path)
                != (
                    terms.asn,
                    terms.internal,
                    terms.families,
                    terms.settings.check_peer_asn_in_path,
                )
        };
        if old.is_none() {
            for id in self.adoption.lost().clone().iter() {
                self.withdraw_earlier_offer(neighbor, id);
            }
        }
        if old.is_none_or(|old| old.encodes_unlike(&terms) || rules_differ(&old)) {
            self.resend(neighbor, PerFamily([true; 2]));
        }
    }

    /// Judges every prefix of these families afresh, and sends the offers even if unchanged.
    pub fn resend(&mut self, neighbor: NeighborId, families: PerFamily<bool>) {
        let outbox = &mut self.neighbors[neighbor.index()].outbox;
        let Some(terms) = &outbox.terms else { return };
        let originates = terms.default_originate;
        for family in Family::ALL.into_iter().filter(|&family| families[family]) {
            let default = family.default_route();
            outbox.owed.add_all(&self.reachable[family]);
            outbox.unreviewed.add_all(&self.reachable[family]);
            // A default route that we originate, or used to, need not have a path.
            let id = if originates {
                Some(self.prefixes.intern(default))
            } else {
                self.prefixes.find(&default)
            };
            if let Some(id) = id {
                self.unused.insert(id);
                outbox.owe(id);
            }
        }
        self.with_jobs.insert(neighbor);
    }

    /// The neighbour has told us all it has, so what it lacks now it really lacks.
    pub fn allow_detours(&mut self, neighbor: NeighborId) {
        let outbox = &mut self.neighbors[neighbor.index()].outbox;
        if !std::mem::replace(&mut outbox.takes_detours, true) {
            for id in std::mem::take(&mut outbox.held).iter() {
                outbox.owe(id);
            }
            self.with_jobs.insert(neighbor);
        }
    }

    /// The session is over, and the neighbour forgets our offers.
    pub fn stop_offering(&mut self, neighbor: NeighborId) {
        self.neighbors[neighbor.index()].outbox = Outbox::default();
    }

    /// The neighbour is restarting. Its offers are kept up to date for its return.
    pub fn suspend_offering(&mut self, neighbor: NeighborId) {
        self.neighbors[neighbor.index()].outbox.forget_sent();
    }

    /// Marks the neighbour's paths in these families as stale, and dooms its others.
    pub fn mark_stale(&mut self, neighbor: NeighborId, keep: PerFamily<bool>) {
        let inbox = &mut self.neighbors[neighbor.index()].inbox;
        inbox.stale = inbox.received.clone();
        inbox.detours = PrefixSet::default();
        self.expire_stale(neighbor, PerFamily::from_fn(|family| !keep[family]));
    }

    pub fn expire_stale(&mut self, neighbor: NeighborId, families: PerFamily<bool>) {
        let inbox = &mut self.neighbors[neighbor.index()].inbox;
        if families == PerFamily([true; 2]) {
            inbox.doomed.add_all(&std::mem::take(&mut inbox.stale));
        } else if families.any() {
            for id in std::mem::take(&mut inbox.stale).iter() {
                let expires = families[Family::of(&self.prefixes[id])];
                if expires { &mut inbox.doomed } else { &mut inbox.stale }.insert(id);
            }
        }
        self.with_jobs.insert(neighbor);
    }

    /// Queues all the neighbour's paths for [`Rib::next_recheck`].
    pub fn recheck(&mut self, neighbor: NeighborId) {
        let inbox = &mut self.neighbors[neighbor.index()].inbox;
        inbox.recheck.add_all(&inbox.received);
    }

    pub fn next_recheck(&mut self, neighbor: NeighborId) -> Option<PrefixId> {
        self.neighbors[neighbor.index()].inbox.recheck.pop()
    }

    /// A neighbour that now has something to be told.
    pub fn poll_woken(&mut self) -> Option<NeighborId> {
        self.woken.pop()
    }

    /// Whether the neighbour has been told all that can be decided now.
    pub fn is_up_to_date(&self, neighbor: NeighborId) -> bool {
        self.is_reviewed(neighbor) && !self.outbox(neighbor).has_news()
    }

    /// Whether every prefix has been judged under the neighbour's present terms.
    pub fn is_reviewed(&self, neighbor: NeighborId) -> bool {
        self.outbox(neighbor).owed.is_empty()
    }

    pub fn held_count(&self, neighbor: NeighborId) -> usize {
        self.outbox(neighbor).held.len()
    }

    pub fn offered_count(&self, neighbor: NeighborId) -> usize {
        self.outbox(neighbor).offered.len()
    }
}
