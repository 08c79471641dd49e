//! The four rules against path hunting, with all their state.
//!
//! When a prefix is withdrawn, plain BGP falls back on each longer path in turn, and advertises
//! each, although all of them lead to the same dead origin. In a Clos there are very many. An MRAI
//! would damp that, but would delay every real repair too. These rules delay only what is suspect:
//!
//! 1. **Advertise only what can be of use** ([`useless`]). Then no useless backup is stored anywhere.
//! 2. **Detours go on demand** ([`Hunting::hold`]). A route that would go up after it has come down
//!    waits for the settle time, and longer if it is other switches' turn to offer one (`peers`).
//! 3. **Withdraw first** ([`Hunting::follow_selection`]). When the advertised path is lost, a
//!    longer one to the same origin is held down for the settle time.
//! 4. **A like-for-like swap waits** ([`Hunting::classify`]). Neighbors are told of it after the
//!    settle time.
//!
//! One more use of the settle time is here as well: [`Hunting::follow_drain`].
//!
//! None of them delays a withdrawal, and only `follow_drain` delays our own forwarding. They apply
//! to eBGP neighbors inside the fabric. `docs/convergence.md` has pictures.

mod peers;
mod timers;

use std::fmt;
use std::num::NonZeroU16;
use std::time::Duration;

use self::peers::Peers;
use self::timers::Timers;
use super::anchor;
use super::best_path::{Standing, Step};
use super::export::{ExportSettings, Suppression};
use super::path::{Path, Source};
use super::selection::Selection;
use super::settings::Settings;
use crate::nexthop::NextHopSet;
use crate::store::{Interned, PerPrefix, PrefixId, PrefixSet};
use crate::types::{Asn, NeighborId, Role, Time};
use crate::wire::{Attributes, ExtendedCommunity, bandwidth};

/// How many settle times each wave of reserves gives the one before.
const WAVE_SETTLE_TIMES: u32 = 3;

/// Why an advertisement waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Rule 2.
    Detour,
    /// Rule 2, at the start of a session.
    EndOfRib,
    /// Rule 2, for a switch that is a reserve.
    Reserve,
    /// Rule 3.
    HoldDown,
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Hold::Detour => "a detour waits for the settle time",
            Hold::EndOfRib => "a detour waits for the neighbor's End-of-RIB",
            Hold::Reserve => "other switches are to offer a detour first",
            Hold::HoldDown => "the path got longer, and is held down for the settle time",
        })
    }
}

/// How the path that we advertise has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    None,
    /// Rule 4: only the ASNs between the ends of the path differ, or the bandwidth, or a mark
    /// has been gained.
    Swap,
    Real,
}

/// Totals since the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// Advertisements that rule 1 found useless.
    pub suppressed: u64,
    /// Those that waited under rule 2, 3 or 4.
    pub held: u64,
}

#[derive(Default)]
struct NeighborState {
    /// Its End-of-RIB has come, so what it lacks now it really lacks.
    has_sent_table: bool,
    /// The prefixes that wait for it under rule 2.
    held: PrefixSet,
    peers: Peers,
    /// The detours that it is not sent because we are a reserve.
    in_reserve: PrefixSet,
}

/// What the rules know of one prefix, read once for all neighbors.
#[derive(Clone, Copy)]
pub(super) struct Standpoint {
    id: PrefixId,
    is_held_down: bool,
    /// Its settle time has just run out.
    has_settled: bool,
    /// And its wait as a reserve.
    is_our_wave: bool,
}

#[derive(Default)]
pub(super) struct Hunting {
    is_on: bool,
    own_asn: Option<Asn>,
    settle_time: Duration,
    /// Of the settle time, which all the rules share.
    timers: Timers,
    reserve_timers: Timers,
    neighbors: Vec<NeighborState>,
    /// Rule 2: an uplink or lateral has withdrawn or lengthened its path since we last advertised.
    worsened: PrefixSet,
    /// Rule 3: how near the origin was, for each prefix that has lost its path and has none as
    /// near.
    lost: PerPrefix<Option<Distance>>,
    /// Rule 4: neighbors hold a path that has since been swapped.
    swapped: PrefixSet,
    /// The prefixes that are forwarded on drained paths, and those of them that have to stay there.
    drained: PrefixSet,
    staying: PrefixSet,
    pub counters: Counters,
}

/// Rule 1: why the neighbor would have no use for our best path.
///
/// A leaf has a rack from spine1 and from spine2, and its best path is spine1's. Plain BGP passes
/// that on to spine2, which stores it as a backup, and hunts through such backups when the rack
/// goes. Here spine2 is not told: it is one of our next hops.
pub(super) fn useless(
    selection: &Selection,
    best: &Path,
    neighbor: NeighborId,
    to: &ExportSettings,
) -> Option<Suppression> {
    match selection.standing_of(neighbor) {
        Some(Standing::Best | Standing::Equal) => Some(Suppression::IsNextHop),
        // Its path was as short as our best, so ours would be longer by our own ASN. A path that
        // lost on preference does not count, however short. Its sender may prefer ours in turn,
        // and the result must not depend on which of us spoke first.
        Some(Standing::Lost(step)) if step > Step::PathLength && turns(selection, to) => {
            Some(Suppression::HasShorterPath)
        }
        _ if to.check_peer_asn_in_path && best.attributes().as_path.contains(to.asn) => {
            Some(Suppression::AsnInPath)
        }
        _ => None,
    }
}

/// Whether the route would go up or sideways after it has stopped rising. Only such routes can
/// make a circle.
fn turns(selection: &Selection, to: &ExportSettings) -> bool {
    !selection.rising && to.is_up_or_sideways()
}

fn is_detour(selection: &Selection, to: &ExportSettings) -> bool {
    selection.from_uplinks && to.role == Role::Uplink
}

impl Hunting {
    pub fn configure(&mut self, settings: &Settings) {
        (self.is_on, self.settle_time) = (settings.suppresses_hunting, settings.settle_time);
        // A new ASN ends every session, and the peers that were counted under the old one.
        if self.own_asn.replace(settings.asn) != Some(settings.asn) {
            self.neighbors.iter_mut().for_each(|state| state.peers = Peers::default());
        }
    }

    /// External and iBGP neighbors get plain BGP.
    pub fn applies_to(&self, to: &ExportSettings) -> bool {
        self.is_on && !to.internal && to.role != Role::External
    }

    /// The neighbor is new, or has forgotten all that we advertised.
    pub fn reset_neighbor(&mut self, neighbor: NeighborId) {
        if neighbor.index() >= self.neighbors.len() {
            self.neighbors.resize_with(neighbor.index() + 1, Default::default);
        }
        let state = &mut self.neighbors[neighbor.index()];
        (state.has_sent_table, state.held, state.in_reserve) = Default::default();
    }

    /// The neighbor has replaced its path `old` by `new`. If that moves us up into the first wave,
    /// returns the detours that we have kept in reserve.
    pub fn count_peers(
        &mut self,
        neighbor: NeighborId,
        old: Option<&Path>,
        new: Option<&Path>,
    ) -> Option<PrefixSet> {
        let state = &mut self.neighbors[neighbor.index()];
        state.peers.count(self.own_asn?, old, new);
        let has_moved_up = !state.in_reserve.is_empty() && state.peers.our_wave() == 0;
        has_moved_up.then(|| std::mem::take(&mut state.in_reserve))
    }

    /// Rule 1, for a reserve: the uplink's path is no longer than a detour through us would be.
    pub fn has_enough_detours(
        &self,
        selection: &Selection,
        best: &Path,
        neighbor: NeighborId,
        to: &ExportSettings,
        is_advertised: bool,
    ) -> Option<Suppression> {
        if is_advertised || !is_detour(selection, to) || !self.is_reserve(neighbor) {
            return None;
        }
        let theirs = selection.path_from(Source::Neighbor(neighbor)).filter(|it| it.is_usable())?;
        let (theirs, ours) = (&theirs.received.as_path, &best.attributes().as_path);
        // Ours would gain our ASN and the uplink's.
        (theirs.origin() == ours.origin() && theirs.len() <= ours.len() + 2)
            .then_some(Suppression::HasDetours)
    }

    fn is_reserve(&self, neighbor: NeighborId) -> bool {
        self.neighbors[neighbor.index()].peers.our_wave() > 0
    }

    pub fn neighbor_is_restarting(&mut self, neighbor: NeighborId) {
        self.neighbors[neighbor.index()].has_sent_table = false;
    }

    /// Returns the prefixes that have waited for this, unless it was known already.
    pub fn neighbor_has_sent_table(&mut self, neighbor: NeighborId) -> Option<PrefixSet> {
        let state = &mut self.neighbors[neighbor.index()];
        if state.has_sent_table {
            return None;
        }
        state.has_sent_table = true;
        Some(std::mem::take(&mut state.held))
    }

    /// Rule 2: a neighbor has replaced its usable path `old`, and has no advertisement from us.
    ///
    /// If its path has gone or got longer, ours may now be of use to it. But the cause may be that
    /// the origin has gone, and then our own path is about to be withdrawn too. So ours waits.
    pub fn path_replaced(
        &mut self,
        id: PrefixId,
        neighbor: NeighborId,
        old: &Path,
        new: Option<&Path>,
    ) {
        if matches!(old.role(), Some(Role::Uplink | Role::Lateral))
            && new.is_none_or(|new| !new.is_usable() || new.distance() > old.distance())
        {
            self.neighbors[neighbor.index()].held.insert(id);
            self.worsened.insert(id);
        }
    }

    /// Rule 3: begins or ends the prefix's hold-down, now that it has been selected again.
    ///
    /// In a ring A-B-C-D-E, switch C has A's rack from B at a distance of 2, and from D at 3. B
    /// withdraws it. If only the link from A to B has failed, D's path is good. If the rack has
    /// gone, that path is an echo whose withdrawal is on its way, and advertising it would start a
    /// hunt. C cannot tell which. So it forwards to D, but withdraws the rack from those who could
    /// pass it on, until D's path has lasted for the settle time or one as short as the lost one is
    /// back.
    pub fn follow_selection(
        &mut self,
        now: Time,
        id: PrefixId,
        advertised: Option<&Interned<Path>>,
        selection: &Selection,
    ) {
        if !self.is_on {
            return;
        }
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
        if has_changed && lost.is_some() {
            self.timers.restart(id, now + self.settle_time);
        }
    }

    /// Begins the prefix's stay on drained paths if its next hops have just been drained, and ends
    /// it if one of them is undrained. Returns whether the prefix has to be selected again.
    ///
    /// Drained paths still forward, while an undrained one may lead through the same drain and be
    /// about to say so. A spine that moved to a leaf's detour at once would meet that leaf moving
    /// to the spine, and packets would loop between the two until their UPDATEs had crossed. The
    /// stay goes on for as long as the prefix would move to a path that `is_stale`, since a
    /// restarting neighbor cannot follow the drain.
    pub fn follow_drain(
        &mut self,
        now: Time,
        id: PrefixId,
        current: Option<&NextHopSet>,
        selection: &Selection,
        is_stale: impl Fn(&Path) -> bool,
    ) -> bool {
        if self.staying.contains(id)
            && current.is_some_and(|it| paths_through(it, selection).any(|path| !path.is_drained()))
        {
            self.staying.remove(id);
            self.drained.remove(id);
            return true;
        }
        let must_stay = self.is_on
            && selection.has_drained
            && (!self.drained.contains(id)
                || !selection.uses_drained && selection.used().any(is_stale))
            && current.is_some_and(|current| are_all_drained(current, selection));
        self.drained.set(id, must_stay || selection.uses_drained);
        if must_stay {
            self.staying.insert(id);
            self.timers.restart(id, now + self.settle_time);
        }
        must_stay
    }

    pub fn is_staying(&self, id: PrefixId) -> bool {
        self.staying.contains(id)
    }

    /// Rule 4: whether neighbors have to hear at once that we advertise `new` in place of `old`.
    ///
    /// A leaf that loses one of four equal spines may have to advertise another's path. That
    /// differs only in the spine's ASN, so nobody would choose differently for it. If the rack has
    /// gone, all four are withdrawn within moments, and three such UPDATEs would have been in vain.
    ///
    /// `of_marks` is the change in the communities that export adds to the path.
    pub fn classify(
        &mut self,
        id: PrefixId,
        old: Option<&Interned<Path>>,
        new: Option<&Interned<Path>>,
        of_marks: Change,
    ) -> Change {
        let change = match (old, new) {
            _ if self.timers.has_expired(id) && self.swapped.contains(id) => Change::Real,
            (None, None) => Change::None,
            (Some(old), Some(new)) if old == new => of_marks,
            (Some(old), Some(new)) => change_between(old, new).max(of_marks),
            _ => Change::Real,
        };
        if change == Change::Real {
            self.swapped.remove(id);
        }
        change
    }

    pub fn standpoint(&self, id: PrefixId, selection: &Selection) -> Standpoint {
        let lost = self.lost[id].zip(selection.best.as_ref());
        let is_held_down = lost.is_some_and(|(lost, best)| lost.may_be_echoed_by(best));
        let [has_settled, is_our_wave] =
            [&self.timers, &self.reserve_timers].map(|timers| timers.has_expired(id));
        Standpoint { id, is_held_down, has_settled, is_our_wave }
    }

    /// Rules 2 and 3: why the advertisement has to wait.
    ///
    /// A *detour* is a route that we have from one uplink and pass to another. In a healthy fabric
    /// rule 1 suppresses all that lead to racks. When spine2 withdraws a rack and spine1 does not,
    /// spine2 may have lost its link to that rack, and needs the detour. Or the rack has gone, and
    /// spine1's withdrawal is a moment behind. Waiting tells which.
    pub fn hold(
        &self,
        standpoint: Standpoint,
        selection: &Selection,
        neighbor: NeighborId,
        to: &ExportSettings,
        is_advertised: bool,
    ) -> Option<Hold> {
        let state = &self.neighbors[neighbor.index()];
        // What goes from uplinks to downlinks cannot come round again.
        let falls = selection.from_uplinks && to.role == Role::Downlink;
        let is_detour = is_detour(selection, to);
        if standpoint.is_held_down && !falls {
            Some(Hold::HoldDown)
        } else if is_advertised || !turns(selection, to) {
            None
        } else if is_detour && !state.has_sent_table {
            Some(Hold::EndOfRib)
        } else if is_detour && self.is_reserve(neighbor) {
            (!standpoint.is_our_wave).then_some(Hold::Reserve)
        } else if !standpoint.has_settled && (is_detour || state.held.contains(standpoint.id)) {
            Some(Hold::Detour)
        } else {
            None
        }
    }

    /// The neighbor's advertisement waits. `is_news` says that plain BGP would have sent an UPDATE.
    pub fn record_held(
        &mut self,
        now: Time,
        id: PrefixId,
        neighbor: NeighborId,
        hold: Hold,
        is_news: bool,
    ) {
        if hold == Hold::HoldDown {
            self.counters.held += u64::from(is_news);
            return;
        }
        let is_new_wait =
            self.neighbors[neighbor.index()].held.insert(id) || self.worsened.contains(id);
        self.counters.held += u64::from(is_new_wait);
        if hold == Hold::Detour && (is_new_wait || !self.timers.is_running(id)) {
            self.timers.restart(id, now + self.settle_time);
        }
        if hold == Hold::Reserve && (is_new_wait || !self.reserve_timers.is_running(id)) {
            let waves = self.neighbors[neighbor.index()].peers.our_wave();
            self.reserve_timers
                .restart(id, now + self.settle_time * (1 + waves * WAVE_SETTLE_TIMES));
        }
    }

    pub fn record_suppressed(
        &mut self,
        id: PrefixId,
        neighbor: NeighborId,
        why: Suppression,
        is_news: bool,
    ) {
        use Suppression::{AsnInPath, HasDetours, HasShorterPath, IsNextHop};
        let is_rule_one = matches!(why, IsNextHop | AsnInPath | HasShorterPath | HasDetours);
        self.counters.suppressed += u64::from(is_news && is_rule_one);
        let state = &mut self.neighbors[neighbor.index()];
        state.held.remove(id);
        state.in_reserve.set(id, why == HasDetours);
    }

    pub fn record_advertised(&mut self, id: PrefixId, neighbor: NeighborId) {
        self.neighbors[neighbor.index()].held.remove(id);
    }

    /// A neighbor is left with the path from before a swap.
    pub fn record_swap(&mut self, now: Time, id: PrefixId) {
        self.counters.held += u64::from(self.swapped.insert(id));
        if !self.timers.is_running(id) {
            self.timers.restart(id, now + self.settle_time);
        }
    }

    /// The prefix has been decided for every neighbor.
    pub fn record_decided(&mut self, id: PrefixId) {
        self.timers.acknowledge(id);
        self.reserve_timers.acknowledge(id);
        self.worsened.remove(id);
    }

    /// Returns prefixes whose wait has run out, up to `limit` for each kind of timer.
    pub fn expire(&mut self, now: Time, limit: usize) -> Vec<PrefixId> {
        let mut expired = self.timers.expire(now, limit);
        for &id in &expired {
            self.staying.remove(id);
            self.lost.reset(id);
        }
        expired.extend(self.reserve_timers.expire(now, limit));
        expired
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next_deadline().into_iter().chain(self.reserve_timers.next_deadline()).min()
    }

    pub fn shrink(&mut self, end: PrefixId) {
        self.timers.shrink(end);
        self.reserve_timers.shrink(end);
        self.lost.shrink(end);
        let Hunting { worsened, swapped, drained, staying, neighbors, .. } = self;
        let held = neighbors.iter_mut().flat_map(|it| [&mut it.held, &mut it.in_reserve]);
        held.chain([worsened, swapped, drained, staying]).for_each(PrefixSet::shrink);
    }

    pub fn holds_any_for(&self, neighbor: NeighborId) -> bool {
        !self.neighbors[neighbor.index()].held.is_empty()
    }

    pub fn mentions(&self, id: PrefixId) -> bool {
        self.timers.is_running(id)
            || self.reserve_timers.is_running(id)
            || self.neighbors.iter().any(|it| it.held.contains(id) || it.in_reserve.contains(id))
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
            None | Some(Role::External) => false,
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

fn change_between(old: &Path, new: &Path) -> Change {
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
    let are_alike = old.is_local() == new.is_local()
        && (origin, med, local_pref, rare)
            == (&after.origin, &after.med, &after.local_pref, &after.rare)
        && (communities, large_communities) == (&after.communities, &after.large_communities)
        && extended_communities
            .iter()
            .filter(is_other)
            .eq(after.extended_communities.iter().filter(is_other))
        && (as_path.len(), as_path.origin()) == (after.as_path.len(), after.as_path.origin());
    if !are_alike {
        Change::Real
    } else if (as_path, extended_communities) == (&after.as_path, &after.extended_communities) {
        Change::None
    } else {
        Change::Swap
    }
}
