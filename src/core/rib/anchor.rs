//! The marks that say which switch a prefix lies behind.
//!
//! A switch's *anchor* is its router id as a /32. If it announces that, it *marks* its rising
//! routes with a Route Origin community of that id. Far switches keep all that has one
//! mark on one kernel group, and change that group as soon as the anchor changes. So anchors are
//! selected and sent ahead of all other prefixes.
//!
//! A mark promises that every packet on the path passes through that switch. A spine that reaches
//! a server through two leaves therefore passes on the mark of neither.

use super::path::Path;
use crate::types::RouterId;
use crate::wire::{Attributes, ExtendedCommunity};

/// What becomes of a route's mark when the route is passed on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Marking {
    #[default]
    Unmarked,
    /// All the paths in use have the same.
    Kept,
    Own,
}

impl Marking {
    pub(super) fn mark_for(self, path: &Path, own: RouterId) -> Option<RouterId> {
        match self {
            Marking::Unmarked => None,
            Marking::Kept => mark_of(path.attributes()),
            Marking::Own => Some(own),
        }
    }
}

pub(super) fn is_mark(community: &ExtendedCommunity) -> bool {
    community.as_origin_router().is_some()
}

/// Several marks are as good as none.
pub(super) fn mark_of(attributes: &Attributes) -> Option<RouterId> {
    let mut marks = attributes.extended_communities.iter().filter_map(|it| it.as_origin_router());
    marks.next().filter(|_| marks.next().is_none()).map(RouterId)
}

pub(super) fn common_mark(paths: &[&Path]) -> Option<RouterId> {
    let (first, others) = paths.split_first()?;
    let mark = mark_of(first.attributes())?;
    others.iter().all(|path| mark_of(path.attributes()) == Some(mark)).then_some(mark)
}

/// Replaces whatever marks the route carried.
pub(super) fn set_mark(attributes: &mut Attributes, mark: Option<RouterId>) {
    let mark = mark.map(|id| ExtendedCommunity::origin_router(id.0));
    let communities = || attributes.extended_communities.iter().copied();
    if !communities().filter(is_mark).eq(mark) {
        let mut all: Vec<_> = communities().filter(|it| !is_mark(it)).chain(mark).collect();
        all.sort_unstable();
        attributes.extended_communities = all.into();
    }
}
