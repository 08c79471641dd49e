//! What is advertised on global links: each prefix's minimal path, once the kernel forwards on it.
//!
//! These routes cannot come round again, so of the rules against hunting only the first applies.

use std::sync::Arc;

use crate::policy::{Acceptance, Policy};
use crate::rib::anchor::Marking;
use crate::rib::export::{Candidate, ExportSettings, Offer, Suppression};
use crate::rib::hunting;
use crate::rib::path::{Local, Path, Source};
use crate::store::{Interned, PerPrefix, PrefixId, PrefixSet};
use crate::types::{Family, NeighborId, PerFamily, RouterId};

#[derive(Default)]
pub struct GlobalOffers {
    paths: PerPrefix<Option<(Interned<Path>, Marking)>>,
    /// The prefixes that have one.
    pub offered: PerFamily<PrefixSet>,
}

impl GlobalOffers {
    /// The kernel has installed or refused the minimal selection. Returns whether that is news.
    pub fn take_selection(&mut self, id: PrefixId, minimal: &Candidate) -> bool {
        let best = minimal.selection.best.clone().filter(|_| !minimal.is_refused);
        let new = best.map(|path| (path, minimal.selection.marking));
        self.offered[Family::of(&minimal.prefix)].set(id, new.is_some());
        let has_changed = self.paths[id] != new;
        self.paths[id] = new;
        has_changed
    }

    pub fn offer(&self, id: PrefixId, own: RouterId) -> Option<Offer<'_>> {
        let (path, marking) = self.paths[id].as_ref()?;
        Some(Offer {
            path,
            descended: false,
            mark: marking.mark_for(path, own),
            is_reflected: false,
        })
    }

    pub fn shrink(&mut self, end: PrefixId) {
        self.paths.shrink(end);
        self.offered.0.iter_mut().for_each(PrefixSet::shrink);
    }
}

/// Why a global neighbor is not sent a prefix's minimal selection.
pub fn suppression(
    minimal: &Candidate,
    neighbor: NeighborId,
    to: &ExportSettings,
    verdict: impl FnOnce(&Arc<Policy>, &Interned<Path>) -> Option<Acceptance>,
) -> Option<Suppression> {
    let Candidate { prefix, selection, .. } = minimal;
    if !to.carries(prefix) {
        return Some(Suppression::Family);
    }
    let Some(best) = &selection.best else { return Some(Suppression::NotMinimal) };
    // Linux finds its own addresses ahead of any rule. Its other routes are in the main table.
    let is_address = prefix.prefix_len() == prefix.max_prefix_len()
        && matches!(best.source, Source::Local(Local::Network | Local::Connected));
    if best.is_local() && !is_address {
        return Some(Suppression::OwnNetwork);
    }
    hunting::useless(selection, best, neighbor, to)
        .or_else(|| to.forbids(minimal, best, |policy| verdict(policy, best)))
}
