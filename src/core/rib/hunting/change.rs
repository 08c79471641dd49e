//! Rule 4: which changes of the advertised path can wait.

use crate::rib::anchor;
use crate::rib::path::Path;
use crate::wire::{Attributes, ExtendedCommunity, LargeCommunity, bandwidth};

/// How the path that we advertise has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    None,
    /// Rule 4: only the ASNs between the ends of the path differ, or the bandwidth, or a mark
    /// has been gained, or a non-minimal path stands in for a direct one.
    Swap,
    Real,
}

pub(super) fn change_between(old: &Path, new: &Path) -> Change {
    // Each field is named, so that a new attribute cannot be forgotten here.
    let Attributes {
        origin,
        as_path,
        med,
        local_pref,
        communities,
        extended_communities,
        large_communities,
        rare,
    } = old.attributes();
    let after = new.attributes();
    let is_other = |it: &&ExtendedCommunity| !bandwidth::is_bandwidth(it) && !anchor::is_mark(it);
    let is_passed_on = |it: &&LargeCommunity| **it != LargeCommunity::NON_MINIMAL;
    let are_alike = old.is_local() == new.is_local()
        && (origin, med, local_pref, rare)
            == (&after.origin, &after.med, &after.local_pref, &after.rare)
        && *communities == after.communities
        && large_communities
            .iter()
            .filter(is_passed_on)
            .eq(after.large_communities.iter().filter(is_passed_on))
        && extended_communities
            .iter()
            .filter(is_other)
            .eq(after.extended_communities.iter().filter(is_other))
        && as_path.origin() == after.as_path.origin()
        && as_path.len() + usize::from(new.is_non_minimal())
            == after.as_path.len() + usize::from(old.is_non_minimal());
    if !are_alike {
        Change::Real
    } else if (as_path, extended_communities) == (&after.as_path, &after.extended_communities) {
        Change::None
    } else {
        Change::Swap
    }
}
