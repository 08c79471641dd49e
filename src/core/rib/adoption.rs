//! The routes that an earlier run left in the kernel, while the neighbors send their tables again.
//!
//! Each prefix waits only for the gateways that it was forwarded to. A gateway *confirms* a prefix
//! by announcing or withdrawing it, or by finishing its table. Once all have, the prefix is
//! selected like any other. So a server that is slow to return holds up its own prefixes, and no
//! others.
//!
//! While a prefix waits it is not advertised, since the neighbors still hold what we advertised
//! before, and its route can lose next hops but not gain any.

use std::collections::BTreeMap;

use super::selection::Selection;
use crate::nexthop::{Forwarding, Gateway, NextHopSet, NextHopSets};
use crate::store::{PrefixId, PrefixSet};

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
    pub(super) fn add(&mut self, id: PrefixId, forwarding: &Forwarding) {
        match forwarding {
            Forwarding::Discard => _ = self.discards.insert(id),
            Forwarding::Via(next_hops) => {
                for &gateway in &next_hops.gateways {
                    let adopted = self.gateways.entry(gateway).or_default();
                    adopted.prefixes.insert(id);
                    adopted.unconfirmed.insert(id);
                }
            }
        }
        self.adopted.insert(id);
        self.waiting.insert(id);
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

    /// The prefix waits no longer, whether or not its gateways have confirmed it.
    pub(super) fn release(&mut self, id: PrefixId) {
        self.waiting.remove(id);
        self.discards.remove(id);
    }

    /// How to forward a waiting prefix that has the next hops `current`. If it has nothing left to
    /// wait for, it is released and the answer is `None`.
    ///
    /// Say that it was adopted with gateways A, B and C. A has announced it, B has withdrawn it,
    /// and C is silent. Then it is forwarded to A and C.
    pub(super) fn interim(
        &mut self,
        id: PrefixId,
        current: Option<&NextHopSet>,
        selection: &Selection,
        sets: &NextHopSets,
    ) -> Option<Forwarding> {
        let is_unconfirmed = |gateway: &Gateway| {
            self.gateways.get(gateway).is_some_and(|it| it.unconfirmed.contains(id))
        };
        let is_ours = selection.best.as_ref().is_some_and(|best| best.is_local());
        match current {
            None if !is_ours && self.discards.contains(id) => Some(Forwarding::Discard),
            Some(current) if !is_ours && current.gateways.iter().any(is_unconfirmed) => {
                // A drained path may be the best only because the others have yet to come.
                let undrained = selection.used().filter(|path| !path.is_drained());
                let selected: Vec<_> = undrained.filter_map(|path| path.gateway()).collect();
                let kept = current
                    .gateways
                    .iter()
                    .filter(|it| is_unconfirmed(it) || selected.contains(it));
                let shares = kept.map(|it| (*it, current.weight_of(it).into())).collect();
                Some(Forwarding::Via(sets.weighted(shares, current.tag)))
            }
            _ => {
                self.release(id);
                None
            }
        }
    }

    /// Whether what the neighbors still hold of this prefix from our last run may be wrong.
    pub(super) fn has_moved(&self, id: PrefixId) -> bool {
        self.moved.contains(id)
    }

    /// Records how a prefix that no longer waits is to be forwarded.
    pub(super) fn follow(
        &mut self,
        id: PrefixId,
        next_hops: Option<&NextHopSet>,
        is_refused: bool,
    ) {
        let is_new =
            |gateway| self.gateways.get(gateway).is_none_or(|it| !it.prefixes.contains(id));
        if self.adopted.contains(id)
            && (is_refused || next_hops.is_some_and(|it| it.gateways.iter().any(is_new)))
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
