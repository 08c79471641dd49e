//! Rule 3: withdraw first.
//!
//! In a ring A-B-C-D-E, switch C has A's rack from B at a distance of 2, and from D at 3. B
//! withdraws it. If only the link from A to B has failed, D's path is good. If the rack has gone,
//! that path is an echo whose withdrawal is on its way, and advertising it would start a hunt. C
//! cannot tell which. So it forwards to D, but withdraws the rack from those who could pass it on,
//! until D's path has lasted for the settle time or one as short as the lost one is back.

use std::num::NonZeroU16;

use crate::rib::path::Path;
use crate::rib::selection::Selection;
use crate::store::{Interned, PerPrefix, PrefixId};
use crate::types::{Asn, Role};

#[derive(Default)]
pub(super) struct HoldDowns {
    /// How near the origin was, for each prefix that has lost its path and has none as near.
    lost: PerPrefix<Option<Distance>>,
}

impl HoldDowns {
    /// Begins or ends the prefix's hold-down. Returns whether its settle time starts again.
    pub fn follow(
        &mut self,
        id: PrefixId,
        advertised: Option<&Interned<Path>>,
        selection: &Selection,
    ) -> bool {
        let has_changed = advertised != selection.best.as_ref();
        let mut lost = self.lost[id];
        if has_changed
            && let Some(old) = advertised.filter(|old| may_have_lost_origin(old, selection))
            && let Some(distance) = Distance::of(old)
        {
            let is_known = lost.is_some_and(|lost| lost.origin == distance.origin);
            let has_other_origin = (selection.best.as_ref())
                .is_some_and(|best| best.attributes().as_path.origin() != Some(distance.origin));
            if !is_known && !has_other_origin {
                lost = Some(distance);
            }
        }
        let lost = lost.filter(|lost| !lost.is_matched_in(selection));
        if lost != self.lost[id] {
            self.lost[id] = lost;
        }
        has_changed && lost.is_some()
    }

    pub fn holds(&self, id: PrefixId, selection: &Selection) -> bool {
        let lost = self.lost[id].zip(selection.best.as_ref());
        lost.is_some_and(|(lost, best)| lost.may_be_echoed_by(best))
    }

    pub fn end(&mut self, id: PrefixId) {
        self.lost.reset(id);
    }

    pub fn shrink(&mut self, end: PrefixId) {
        self.lost.shrink(end);
    }
}

/// Whether the origin of the path that we advertised may have gone.
///
/// A neighbor that replaces its path by a longer one says that the origin is still there. And a
/// drained path goes by plan, once there is another. Nor does the loss of one of several equal
/// paths count, even where a prepend has made them equal: the others were in use already.
fn may_have_lost_origin(old: &Path, selection: &Selection) -> bool {
    let origin = |path: &Path| path.attributes().as_path.origin();
    let is_replaced = selection.paths().any(|(path, _)| {
        path.source == old.source && path.is_usable() && origin(path) == origin(old)
    });
    let rank = |path: &Path| (path.local_pref(), path.distance(), origin(path));
    let has_equal = selection.best.as_ref().is_some_and(|best| rank(best) == rank(old));
    !is_replaced && !has_equal && !old.is_drained()
}

/// How near a path's origin is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Distance {
    origin: Asn,
    /// The neighboring AS that the path begins with.
    via: Asn,
    hops: NonZeroU16,
}

impl Distance {
    fn of(path: &Path) -> Option<Distance> {
        let as_path = &path.attributes().as_path;
        let hops = u16::try_from(as_path.hops()).unwrap_or(u16::MAX).try_into().ok()?;
        Some(Distance { origin: as_path.origin()?, via: as_path.first()?, hops })
    }

    /// Whether `path` may be a mere echo of the lost one, whose withdrawal is on its way.
    ///
    /// One that has risen from the origin by other switches is not. So when a border loses its
    /// default route, a second border's is passed on at once, whichever AS it started in.
    fn may_be_echoed_by(self, path: &Path) -> bool {
        let as_path = &path.attributes().as_path;
        let may_echo = match path.role() {
            None | Some(Role::Global | Role::External | Role::Reflector | Role::Client) => false,
            Some(Role::Downlink) => {
                let mut beyond = as_path.asns().skip_while(|&asn| Some(asn) == as_path.first());
                path.is_detour() || beyond.any(|asn| asn == self.via)
            }
            Some(Role::Uplink | Role::Lateral) => true,
        };
        may_echo && as_path.origin() == Some(self.origin)
    }

    /// Whether some usable path is as short. It need not be the best: a path that was outranked or
    /// drained still proves that the origin is there.
    fn is_matched_in(self, selection: &Selection) -> bool {
        let usable = selection.paths().filter(|(path, _)| path.is_usable());
        usable
            .filter_map(|(path, _)| Distance::of(path))
            .any(|other| other.origin == self.origin && other.hops <= self.hops)
    }
}
