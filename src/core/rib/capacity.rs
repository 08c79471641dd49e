//! What a prefix's ECMP set can carry: each path's share, their sum, and the capacity floor.
//! All figures are in bits a second.

use std::collections::BTreeMap;

use super::path::Path;
use super::settings::{CapacityFloor, Settings};
use crate::types::RouterId;
use crate::wire::{Community, bandwidth};

/// What the node's links could carry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Links {
    /// Those with a session, which is what our own prefixes are advertised with.
    pub in_use: u64,
    /// With or without a session: all uplinks, and those last seen to lead to each switch.
    pub uplinks: u64,
    pub by_router: BTreeMap<RouterId, u64>,
}

impl Links {
    /// The higher of each two figures.
    pub fn higher(mut self, other: Links) -> Links {
        for (router, bits) in other.by_router {
            let own = self.by_router.entry(router).or_default();
            *own = bits.max(*own);
        }
        Links {
            in_use: self.in_use.max(other.in_use),
            uplinks: self.uplinks.max(other.uplinks),
            ..self
        }
    }
}

pub(super) struct Capacity {
    /// For each path, unless one of them has no bandwidth and all share equally.
    pub shares: Option<Vec<u64>>,
    sum: Option<u64>,
    pub below_floor: bool,
}

fn router(path: &Path) -> Option<RouterId> {
    Some(path.sender.as_ref()?.router_id)
}

impl Capacity {
    pub fn of(used: &[&Path], from_uplinks: bool, settings: &Settings, links: &Links) -> Capacity {
        if used.iter().any(|path| path.is_local()) {
            let sum = (links.in_use > 0).then_some(links.in_use);
            return Capacity { shares: None, sum, below_floor: false };
        }
        // A neighbor advertises all that it can carry on each of its links to us.
        let mut cables: BTreeMap<_, u64> = BTreeMap::new();
        for path in used {
            *cables.entry(router(path)).or_default() += 1;
        }
        let offered =
            |path: &Path| Some(bandwidth::advertised(path.attributes())? / cables[&router(path)]);
        let carried = |path: &&Path| {
            offered(path).into_iter().chain(path.link_bandwidth().map(|it| it.bits())).min()
        };
        let shares: Option<Vec<u64>> = used.iter().map(carried).collect();
        let sum = shares.as_ref().map(|shares| shares.iter().sum::<u64>());

        let whole = match from_uplinks {
            true => links.uplinks,
            false => cables.keys().flatten().filter_map(|id| links.by_router.get(id)).sum(),
        };
        let CapacityFloor { next_hops, percent } = settings.capacity_floor;
        // Our own links alone. A destination that is slower than they are has lost us nothing.
        let left: Option<u64> = used.iter().map(|path| Some(path.link_bandwidth()?.bits())).sum();
        let is_less =
            |(floor, left)| u128::from(left) * 100 < u128::from(whole) * u128::from(floor);
        let below_floor = next_hops.is_some_and(|floor| used.len() < floor)
            || percent.zip(left).is_some_and(is_less);
        let weighted = settings.weighted_ecmp && used.iter().all(|it| offered(it).is_some());
        Capacity { shares: shares.filter(|_| weighted), sum, below_floor }
    }

    /// The best path as it is passed on, if that differs.
    pub fn mark(&self, best: &Path, settings: &Settings) -> Option<Path> {
        let mut attributes = best.attributes().clone();
        if settings.weighted_ecmp {
            bandwidth::advertise(&mut attributes, settings.asn, self.sum);
        }
        if self.below_floor {
            attributes.add_community(Community::GRACEFUL_SHUTDOWN);
        }
        (attributes != *best.attributes())
            .then(|| Path { changed: Some(Box::new(attributes)), ..best.clone() })
    }
}
