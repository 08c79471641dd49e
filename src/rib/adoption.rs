//! The routes that an earlier run left in the kernel, while the neighbours send their tables again.
//!
//! Each prefix waits only for the gateways that it was forwarded to. A gateway *confirms* a prefix
//! by announcing or withdrawing it, or by finishing its table. Once all have, the prefix is selected
//! like any other. So a server that is slow to return holds up its own prefixes, and no others.
//!
//! While a prefix waits it is not advertised, since the neighbours still hold our old offer, and
//! its route can lose next hops but not gain any.

use std::collections::BTreeMap;

use super::decision::Selection;
use crate::fib::kernel::Gateway;
use crate::fib::{Fib, Progress, Want};
use crate::store::{PrefixId, PrefixSet, Prefixes};

#[derive(Default)]
struct AdoptedGateway {
    prefixes: PrefixSet,
    unconfirmed: PrefixSet,
}

#[derive(Default)]
pub struct Adoption {
    gateways: BTreeMap<Gateway, AdoptedGateway>,
    adopted: PrefixSet,
    waiting: PrefixSet,
    /// Those of `waiting` that are discard routes. Each waits for its aggregate to be originated
    /// again, for as long as any other prefix waits.
    discards: PrefixSet,
    /// Adopted prefixes that have turned out to have no path.
    lost: PrefixSet,
    /// And those that need a gateway that they did not have, or whose route the kernel refuses.
    moved: PrefixSet,
}

impl Adoption {
    pub(super) fn of(prefixes: &Prefixes, fib: &Fib) -> Adoption {
        let mut adoption = Adoption::default();
        for (id, _) in prefixes.iter() {
            let Some(want) = fib.wanted(id) else { continue };
            for &gateway in &want.gateways {
                let adopted = adoption.gateways.entry(gateway).or_default();
                adopted.prefixes.insert(id);
                adopted.unconfirmed.insert(id);
            }
            if want.gateways.is_empty() {
                adoption.discards.insert(id);
            }
            adoption.adopted.insert(id);
        }
        adoption.waiting = adoption.adopted.clone();
        adoption
    }

    pub fn is_waiting(&self, id: PrefixId) -> bool {
        self.waiting.contains(id)
    }

    pub fn waiting_count(&self) -> usize {
        self.waiting.len()
    }

    /// The gateways that some prefix still waits for.
    pub fn awaited_gateways(&self) -> impl Iterator<Item = Gateway> {
        let awaited = self.gateways.iter().filter(|(_, it)| !it.unconfirmed.is_empty());
        awaited.map(|(&gateway, _)| gateway)
    }

    /// Whether every prefix that still waits was forwarded to one of these gateways.
    pub fn waits_only_through(&self, is_one: impl Fn(&Gateway) -> bool) -> bool {
        let through = self.gateways.iter().filter(|(gateway, _)| is_one(gateway));
        self.waiting.is_covered_by(&through.map(|(_, it)| &it.prefixes).collect::<Vec<_>>())
    }

    pub(super) fn holds(&self, id: PrefixId) -> bool {
        self.adopted.contains(id)
    }

    pub(super) fn lost(&self) -> &PrefixSet {
        &self.lost
    }

    /// Returns whether the prefix was waiting for the gateway.
    pub(super) fn confirm(&mut self, gateway: Gateway, id: PrefixId) -> bool {
        self.gateways.get_mut(&gateway).is_some_and(|it| it.unconfirmed.remove(id))
    }

    /// Returns the prefixes that were waiting for the gateway.
    pub(super) fn confirm_all(&mut self, gateway: Gateway) -> PrefixSet {
        let adopted = self.gateways.get_mut(&gateway);
        adopted.map(|it| std::mem::take(&mut it.unconfirmed)).unwrap_or_default()
    }

    /// Returns the discard routes that have nothing left to wait for.
    pub(super) fn release_discards(&mut self) -> PrefixSet {
        match self.discards.len() == self.waiting.len() {
            true => std::mem::take(&mut self.discards),
            false => PrefixSet::default(),
        }
    }

    /// Returns the prefixes that were still waiting.
    pub(super) fn end(&mut self) -> PrefixSet {
        let Adoption { mut waiting, lost, .. } = std::mem::take(self);
        waiting.add_all(&lost);
        waiting
    }

    /// How to forward the prefix while it waits, or `None` if it does not.
    pub(super) fn interim(
        &mut self,
        id: PrefixId,
        selection: &Selection,
        fib: &Fib,
    ) -> Option<Want> {
        let old = fib.wanted(id).filter(|_| self.waiting.contains(id)).cloned();
        let is_unconfirmed = |gateway: &Gateway| {
            self.gateways.get(gateway).is_some_and(|it| it.unconfirmed.contains(id))
        };
        let is_ours = selection.best.as_ref().is_some_and(|best| best.is_local());
        let waits =
            |old: &Want| self.discards.contains(id) || old.gateways.iter().any(is_unconfirmed);
        let is_refused = fib.progress(id) == Progress::Refused;
        let Some(old) = old.as_ref().filter(|old| !is_ours && !is_refused && waits(old)) else {
            self.waiting.remove(id);
            self.discards.remove(id);
            return None;
        };
        // A drained path may be the best only because the others have yet to come.
        let selected: Vec<_> =
            selection.used().filter(|it| !it.is_drained()).filter_map(|it| it.gateway()).collect();
        let weights = old.weights.iter().copied().map(u64::from).chain(std::iter::repeat(1));
        let shares = old.gateways.iter().zip(weights);
        let kept = shares.filter(|(it, _)| is_unconfirmed(it) || selected.contains(it));
        Some(fib.weighted_want(kept.map(|(&it, weight)| (it, weight)).collect(), old.tag))
    }

    /// Whether the offers that the neighbours still hold of this prefix may be wrong.
    pub(super) fn has_moved(&self, id: PrefixId) -> bool {
        self.moved.contains(id)
    }

    /// Records how a prefix that no longer waits is to be forwarded.
    pub(super) fn follow(&mut self, id: PrefixId, fib: &Fib) {
        let is_new =
            |gateway| self.gateways.get(gateway).is_none_or(|it| !it.prefixes.contains(id));
        if self.adopted.contains(id)
            && (fib.progress(id) == Progress::Refused
                || fib.wanted(id).is_some_and(|want| want.gateways.iter().any(is_new)))
        {
            self.moved.insert(id);
        }
    }

    /// Records whether a prefix that no longer waits has a path. Returns true if it is an adopted
    /// one and has just been found to have none.
    pub(super) fn is_newly_lost(&mut self, id: PrefixId, has_path: bool) -> bool {
        if has_path {
            self.lost.remove(id);
        }
        !has_path && self.adopted.contains(id) && self.lost.insert(id)
    }
}
