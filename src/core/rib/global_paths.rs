//! The two choices of a spine with global links: which paths are minimal, and which non-minimal ones
//! share a direct link's traffic. `dragonfly` has the scheme.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::best_path::{Standing, Step};
use super::path::{Path, PathSet};
use crate::nexthop::Resolution;
use crate::store::Interned;
use crate::types::RouterId;

/// The weight of a direct link beside non-minimal paths of weight 1, which take two links each.
pub const SPREAD_WEIGHT: u16 = 2;

/// The weight of the direct link to each far spine whose group is also reached through the others.
pub type DirectWeights = BTreeMap<RouterId, u16>;

/// When the non-minimal paths are used. Under each, they stand in for a direct link that has failed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum GlobalRouting {
    /// At no other time.
    Minimal,
    /// Always.
    Spread,
    /// While the direct link is full, and they carry more.
    #[default]
    Adaptive,
}

impl fmt::Display for GlobalRouting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The paths that a packet from a global link may take: the local ones, or else the direct ones.
///
/// A detour is neither, since it may lead over another spine's global links.
pub(super) fn minimal_paths(all: &PathSet) -> Option<PathSet> {
    let is_minimal = |path: &&Interned<Path>| {
        path.is_usable() && !path.is_non_minimal() && !path.is_detour() && !path.is_recursive()
    };
    let minimal = || all.0.iter().filter(is_minimal);
    let has_local = minimal().any(|path| !path.is_global());
    let paths = PathSet(minimal().filter(|path| path.is_global() != has_local).cloned().collect());
    (!paths.0.is_empty()).then_some(paths)
}

/// Puts to use the non-minimal paths that have lost to direct ones by their extra hop alone, if the
/// routing calls for that. Returns the weight that the direct ones then have.
pub(super) fn spread(
    paths: &[Interned<Path>],
    standings: &mut [Standing],
    routing: GlobalRouting,
    adapted: &DirectWeights,
    max_paths: usize,
) -> Option<u16> {
    let used = || paths.iter().zip(&*standings).filter(|it| it.1.is_used()).map(|it| it.0);
    if !used().all(|path| path.is_global() && !path.is_non_minimal()) {
        return None;
    }
    let weight = match routing {
        GlobalRouting::Minimal => return None,
        GlobalRouting::Spread => SPREAD_WEIGHT,
        GlobalRouting::Adaptive => {
            *used().filter_map(|path| adapted.get(&path.sender.as_ref()?.router_id)).min()?
        }
    };
    let (length, room) = (used().next()?.attributes().as_path.len(), max_paths - used().count());
    let is_one_hop_longer = |(path, standing): &(&Interned<Path>, &mut Standing)| {
        **standing == Standing::Lost(Step::PathLength)
            && path.is_non_minimal()
            && path.attributes().as_path.len() == length + 1
            && matches!(path.resolution(), Some(Resolution::Via(_)))
    };
    for (_, standing) in paths.iter().zip(standings).filter(is_one_hop_longer).take(room) {
        *standing = Standing::Equal;
    }
    Some(weight)
}
