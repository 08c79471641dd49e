//! How a prefix is forwarded. These types are all that the RIB and the FIB have in common.

use std::rc::Rc;

use super::ports::Gateway;
use super::weights;
use crate::store::{Interned, Interner};
use crate::types::RouterId;

/// The gateways that share a prefix's traffic. Equal sets are one value, compared by address.
pub type NextHopSet = Interned<Members>;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Members {
    /// Sorted, and never empty.
    pub gateways: Box<[Gateway]>,
    /// One for each gateway, or none if they are equal.
    pub weights: Box<[u16]>,
    pub tag: Option<Tag>,
}

/// Keeps prefixes off the group of others that have the same gateways.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tag {
    /// They lie behind this router, so what happens to the route to its id happens to them.
    Anchor(RouterId),
    /// The FIB's number for a route that has a group to itself.
    Route(u32),
    /// They are in the table of minimal paths, whose groups no other route may widen, even past the cap.
    Minimal,
}

impl Members {
    pub fn anchor(&self) -> Option<RouterId> {
        if let Some(Tag::Anchor(anchor)) = self.tag { Some(anchor) } else { None }
    }

    pub fn contains(&self, gateway: &Gateway) -> bool {
        self.gateways.binary_search(gateway).is_ok()
    }

    /// `others` must be sorted.
    pub fn contains_all(&self, others: &[Gateway]) -> bool {
        let mut rest = self.gateways.iter();
        others.iter().all(|other| rest.any(|gateway| gateway == other))
    }

    pub fn contains_any(&self, others: &[Gateway]) -> bool {
        others.iter().any(|other| self.contains(other))
    }

    pub fn weight_of(&self, gateway: &Gateway) -> u16 {
        let index = self.gateways.binary_search(gateway).ok();
        index.and_then(|index| self.weights.get(index)).copied().unwrap_or(1)
    }
}

/// Makes next-hop sets. Clones share their sets.
#[derive(Clone, Default)]
pub struct NextHopSets(Rc<Interner<Members>>);

impl NextHopSets {
    pub fn even(
        &self,
        gateways: impl IntoIterator<Item = Gateway>,
        tag: Option<Tag>,
    ) -> NextHopSet {
        self.weighted(gateways.into_iter().map(|gateway| (gateway, 1)).collect(), tag)
    }

    /// Each gateway comes with its share of the traffic, on any scale.
    pub fn weighted(&self, mut shares: Vec<(Gateway, u64)>, tag: Option<Tag>) -> NextHopSet {
        shares.sort_unstable();
        shares.dedup_by_key(|(gateway, _)| *gateway);
        let (gateways, shares): (Vec<_>, Vec<_>) = shares.into_iter().unzip();
        let weights = weights::from_shares(&shares);
        self.0.intern(Members { gateways: gateways.into(), weights, tag })
    }

    pub fn with_tag(&self, set: &NextHopSet, tag: Option<Tag>) -> NextHopSet {
        let (gateways, weights) = (set.gateways.clone(), set.weights.clone());
        self.0.intern(Members { gateways, weights, tag })
    }
}

/// What a route does with its packets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Forwarding {
    Discard,
    Via(NextHopSet),
}

impl Forwarding {
    pub fn next_hops(&self) -> Option<&NextHopSet> {
        match self {
            Forwarding::Discard => None,
            Forwarding::Via(next_hops) => Some(next_hops),
        }
    }
}

/// How far the data plane has come with a route.
/// Of several data planes, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Installation {
    /// It forwards to selected gateways only, though perhaps not yet to all of them.
    Installed,
    Pending,
    /// The data plane has turned it down. It will be tried again.
    Refused,
}
