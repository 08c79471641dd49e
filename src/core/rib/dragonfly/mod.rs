//! Dragonfly+: which paths a spine with global links uses, and for which packets.
//!
//! ```text
//!  group A ──────── direct ────────► group C      A's main table has both ways. B and C look the
//!     └──► group B ──────────────────┘            packet up among their minimal paths only.
//! ```
//!
//! A path is *local* if it stays in our group, *direct* if it takes one global link, and
//! *non-minimal* if it takes two. A spine offers on its global links only what its table of minimal
//! paths holds, and marks the direct ones, which are non-minimal to whoever hears of them. A marked
//! path never enters that table. So only the first spine chooses, and no packet takes a third
//! global hop.
//!
//! `global_paths`, beside this module, chooses among paths. `table` keeps the minimal routes, and
//! `offers` what is advertised.

mod offers;
mod table;

use self::offers::GlobalOffers;
use self::table::MinimalTable;
use super::adj_out::AdjRibOut;
use super::decision::{Circumstances, Decision, Scope};
use super::export::{Candidate, ExportSettings, Offer};
use super::hunting::Hold;
use super::verdicts::Verdicts;
use crate::nexthop::{Forwarding, Installation, NextHopSets};
use crate::store::{PrefixId, PrefixSet};
use crate::types::{Family, NeighborId, RouterId, Time};

/// All the Adj-RIBs-Out, of which only the global ones are touched here.
pub(super) struct Recipients<'a> {
    pub adj_outs: &'a mut [AdjRibOut],
    /// The neighbors that have come to have something to be sent.
    pub woken: &'a mut Vec<NeighborId>,
    pub verdicts: &'a Verdicts,
}

/// The table of minimal paths, and what the global neighbors are sent from it.
///
/// Each [`Candidate`] that it is given has the selection of the main table.
#[derive(Default)]
pub(super) struct MinimalPaths {
    pub table: MinimalTable,
    offers: GlobalOffers,
    /// The prefixes whose minimal route the kernel has yet to install.
    pub awaiting_kernel: PrefixSet,
    /// Those whose minimal route it refuses.
    pub refused: PrefixSet,
}

impl MinimalPaths {
    /// Hands the prefix's minimal route to `install`, and advertises what can be. A hold that begins
    /// now would end at `settled`.
    pub fn select(
        &mut self,
        id: PrefixId,
        candidate: &Candidate,
        settled: Time,
        sets: &NextHopSets,
        install: impl FnOnce(Option<&Forwarding>) -> Installation,
        recipients: Recipients,
    ) {
        let installation =
            install(self.table.route(id, candidate.selection, settled, sets).as_ref());
        if !self.table.adoption.is_waiting(id) {
            if installation != Installation::Pending {
                self.refused.set(id, installation == Installation::Refused);
            }
            self.advertise(id, candidate, Scope::after(installation), recipients);
        }
    }

    /// The scope is that of the minimal route.
    pub fn advertise(&mut self, id: PrefixId, candidate: &Candidate, scope: Scope, to: Recipients) {
        let selection = candidate.selection.minimal();
        let is_refused = scope != Scope::WithdrawalsOnly && self.refused.contains(id);
        let minimal = Candidate { selection: &selection, is_refused, ..*candidate };
        self.awaiting_kernel.set(id, scope == Scope::WithdrawalsOnly);
        let how = Circumstances {
            scope,
            has_changed: scope == Scope::Everyone && self.offers.take_selection(id, &minimal),
            may_be_stale: self.table.may_be_stale(id),
            is_anchor: candidate.is_anchor,
        };
        for index in scope.neighbors(to.adj_outs.len()) {
            let (neighbor, adj_out) = (NeighborId(index as u32), &mut to.adj_outs[index]);
            let Some(settings) = adj_out.settings().filter(|_| adj_out.is_global()) else {
                continue;
            };
            let decision = self.decide(id, &minimal, neighbor, settings, to.verdicts);
            if adj_out.carry_out(id, decision, how) {
                to.woken.push(neighbor);
            }
        }
    }

    /// The decision that a global neighbor's Adj-RIB-Out follows.
    pub fn decision(
        &self,
        id: PrefixId,
        candidate: &Candidate,
        neighbor: NeighborId,
        to: &ExportSettings,
        verdicts: &Verdicts,
    ) -> Decision {
        let (selection, is_refused) = (candidate.selection.minimal(), self.refused.contains(id));
        let minimal = Candidate { selection: &selection, is_refused, ..*candidate };
        self.decide(id, &minimal, neighbor, to, verdicts)
    }

    fn decide(
        &self,
        id: PrefixId,
        minimal: &Candidate,
        neighbor: NeighborId,
        to: &ExportSettings,
        verdicts: &Verdicts,
    ) -> Decision {
        let verdict = |policy: &_, path: &_| verdicts.of(policy, id, &minimal.prefix, path);
        let is_transit = minimal.selection.best.as_ref().is_some_and(|best| best.is_global());
        match offers::suppression(minimal, neighbor, to, verdict) {
            Some(why) => Decision::Suppressed(why),
            None if is_transit && self.table.holds_transit(id) => Decision::Held(Hold::Transit),
            None => Decision::Advertise,
        }
    }

    pub fn offer(&self, id: PrefixId, own: RouterId) -> Option<Offer<'_>> {
        self.offers.offer(id, own)
    }

    pub fn offered(&self, family: Family) -> &PrefixSet {
        &self.offers.offered[family]
    }

    pub fn mentions(&self, id: PrefixId) -> bool {
        self.table.mentions(id) || self.awaiting_kernel.contains(id)
    }

    pub fn shrink(&mut self, end: PrefixId) {
        self.table.shrink();
        self.offers.shrink(end);
        [&mut self.awaiting_kernel, &mut self.refused].into_iter().for_each(PrefixSet::shrink);
    }
}
