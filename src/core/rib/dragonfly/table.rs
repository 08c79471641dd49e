//! The routes for packets that arrive on a global link.
//!
//! One change needs care. Groups C and D both announce a prefix, and C ceases to. C's spine now has
//! a direct path, to D. But the others take it for the packets' last stop until its withdrawal has
//! arrived, and one of them may be their second. So it discards them for the settle time, and for as
//! long as a restart keeps the news from a neighbor's kernel.

use std::collections::BTreeSet;
use std::time::Duration;

use hashbrown::HashMap;

use crate::nexthop::{Forwarding, NextHopSet, NextHopSets, Tag};
use crate::rib::adoption::Adoption;
use crate::rib::hunting::Timers;
use crate::rib::selection::Selection;
use crate::store::{PrefixId, PrefixSet};
use crate::types::{NeighborId, Time};

#[derive(Default)]
pub struct MinimalTable {
    /// Apart from the main table's, so that no offer waits for a non-minimal path. Two spines that
    /// restart together would wait for each other.
    pub adoption: Adoption,
    /// The next hops of the adopted routes that have yet to be selected.
    adopted: HashMap<PrefixId, NextHopSet>,
    is_resuming: bool,
    /// Those that have turned out to go where they did.
    unmoved: PrefixSet,
    /// The global neighbors that are restarting.
    restarting: BTreeSet<NeighborId>,
    /// The prefixes whose minimal path is local.
    local: PrefixSet,
    /// For those that have lost such a path.
    holds: Timers,
    /// Those whose timer has run out during a restart.
    prolonged: PrefixSet,
    /// The kernel lacks a rule that leads here, and would look some packets up in the main table.
    pub is_bypassed: bool,
}

impl MinimalTable {
    pub fn adopt<'a>(&mut self, routes: impl Iterator<Item = (PrefixId, &'a Forwarding)>) {
        for (id, forwarding) in routes {
            self.adoption.add(id, forwarding);
            self.adopted.extend(forwarding.next_hops().map(|it| (id, it.clone())));
        }
        self.is_resuming = true;
    }

    /// Returns the prefixes to select again.
    pub fn end_adoption(&mut self) -> PrefixSet {
        (self.is_resuming, self.unmoved) = Default::default();
        self.adoption.end()
    }

    pub fn set_restarting(&mut self, neighbor: NeighborId, is_restarting: bool) {
        match is_restarting {
            true => self.restarting.insert(neighbor),
            false => self.restarting.remove(&neighbor),
        };
    }

    /// The prefix's route, now that it has been selected again. A hold would end at `settled`.
    ///
    /// A prefix that has paths but no minimal one is discarded, or a shorter route would take its
    /// packets elsewhere.
    pub fn route(
        &mut self,
        id: PrefixId,
        selection: &Selection,
        settled: Time,
        sets: &NextHopSets,
    ) -> Option<Forwarding> {
        let tagged = |set: &NextHopSet| Forwarding::Via(sets.with_tag(set, Some(Tag::Minimal)));
        let (minimal, adopted) = (selection.minimal(), self.adopted.remove(&id));
        if self.adoption.is_waiting(id)
            && let Some(interim) = self.adoption.interim(id, adopted.as_ref(), &minimal, sets)
        {
            self.adopted.extend(interim.next_hops().map(|it| (id, it.clone())));
            return Some(interim.next_hops().map_or(Forwarding::Discard, tagged));
        }
        let next_hops = minimal.forwarding.as_ref().and_then(Forwarding::next_hops);
        self.adoption.follow(id, next_hops, false);
        self.adoption.is_newly_lost(id, minimal.best.is_some());

        let is_local = minimal.best.as_ref().is_some_and(|best| !best.is_global());
        let has_lost_local = self.local.set(id, is_local) && !is_local;
        if self.is_resuming
            && adopted.zip(next_hops).is_some_and(|(old, new)| new.contains_any(&old.gateways))
        {
            self.unmoved.insert(id);
        }
        // Any other may have lost a local path while we were away, and the kernel its route with that.
        let may_have_been_local = self.is_resuming && !is_local && !self.unmoved.contains(id);
        if has_lost_local || may_have_been_local {
            self.holds.restart(id, settled);
        }
        match next_hops {
            Some(next_hops) if is_local || !self.is_held(id) => Some(tagged(next_hops)),
            _ => selection.best.is_some().then_some(Forwarding::Discard),
        }
    }

    fn is_held(&self, id: PrefixId) -> bool {
        self.holds.is_running(id) || self.prolonged.contains(id)
    }

    /// Whether the prefix's direct paths must not carry other groups' packets at present.
    pub fn holds_transit(&self, id: PrefixId) -> bool {
        self.is_bypassed || self.is_held(id)
    }

    /// Whether the neighbors may have a wrong route to it from before our restart.
    pub fn may_be_stale(&self, id: PrefixId) -> bool {
        // The kernel may have lost the route that would show what we offered.
        let is_discarded = self.is_resuming && self.is_held(id);
        is_discarded || self.adoption.has_moved(id) || self.adoption.lost().contains(id)
    }

    /// Returns up to `limit` prefixes whose hold has ended.
    pub fn expire(&mut self, now: Time, settle_time: Duration, limit: usize) -> Vec<PrefixId> {
        let mut expired = self.holds.expire(now, limit);
        expired.iter().for_each(|&id| self.holds.acknowledge(id));
        if self.is_resuming || !self.restarting.is_empty() {
            expired.drain(..).for_each(|id| _ = self.prolonged.insert(id));
        } else {
            for id in std::mem::take(&mut self.prolonged).iter() {
                self.holds.restart(id, now + settle_time);
            }
        }
        expired
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.holds.next_deadline()
    }

    pub fn mentions(&self, id: PrefixId) -> bool {
        self.is_held(id) || self.adoption.holds(id)
    }

    pub fn shrink(&mut self) {
        self.holds.shrink();
        self.local.shrink();
        self.adopted.shrink_to_fit();
    }
}
