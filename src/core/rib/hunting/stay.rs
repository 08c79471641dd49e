//! A prefix whose next hops have all just been drained stays on them for the settle time.
//!
//! Drained paths still forward, while an undrained one may lead through the same drain and be about
//! to say so. A spine that moved to a leaf's detour at once would meet that leaf moving to the
//! spine, and packets would loop between the two until their UPDATEs had crossed.

use crate::nexthop::NextHopSet;
use crate::rib::path::Path;
use crate::rib::selection::Selection;
use crate::store::{PrefixId, PrefixSet};

#[derive(Default)]
pub(super) struct Stays {
    /// The prefixes that are forwarded on drained paths.
    drained: PrefixSet,
    /// Those of them that have to stay there.
    staying: PrefixSet,
}

impl Stays {
    /// Ends the prefix's stay if one of its `current` next hops is undrained, and says so.
    pub fn end_if_undrained(
        &mut self,
        id: PrefixId,
        current: Option<&NextHopSet>,
        selection: &Selection,
    ) -> bool {
        let is_undrained = self.staying.contains(id)
            && current
                .is_some_and(|it| paths_through(it, selection).any(|path| !path.is_drained()));
        if is_undrained {
            self.staying.remove(id);
            self.drained.remove(id);
        }
        is_undrained
    }

    /// Begins a stay if the `current` next hops have just been drained, and says so. It begins
    /// again for as long as the prefix would move to a path that `is_stale`, since a restarting
    /// neighbor cannot follow the drain.
    pub fn begin_if_drained(
        &mut self,
        id: PrefixId,
        current: Option<&NextHopSet>,
        selection: &Selection,
        is_stale: impl Fn(&Path) -> bool,
    ) -> bool {
        let must_stay = selection.has_drained
            && (!self.drained.contains(id)
                || !selection.uses_drained && selection.used().any(is_stale))
            && current.is_some_and(|current| are_all_drained(current, selection));
        self.drained.set(id, must_stay || selection.uses_drained);
        if must_stay {
            self.staying.insert(id);
        }
        must_stay
    }

    pub fn contains(&self, id: PrefixId) -> bool {
        self.staying.contains(id)
    }

    pub fn end(&mut self, id: PrefixId) {
        self.staying.remove(id);
    }

    pub fn shrink(&mut self) {
        self.drained.shrink();
        self.staying.shrink();
    }
}

fn paths_through<'a>(
    next_hops: &NextHopSet,
    selection: &'a Selection,
) -> impl Iterator<Item = &'a Path> {
    let paths = selection.paths().map(|(path, _)| &**path);
    paths.filter(|path| path.gateway().is_some_and(|it| next_hops.contains(&it)))
}

/// Whether these next hops still have paths, and all of them drained.
fn are_all_drained(next_hops: &NextHopSet, selection: &Selection) -> bool {
    let mut theirs = paths_through(next_hops, selection).peekable();
    theirs.peek().is_some() && theirs.all(|path| path.is_drained())
}
