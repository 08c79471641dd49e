//! The four rules against path hunting, with all their state.
//!
//! When a prefix is withdrawn, plain BGP falls back on each longer path in turn, and advertises
//! each, although all of them lead to the same dead origin. In a Clos there are very many. An MRAI
//! would damp that, but would delay every real repair too. These rules delay only what is suspect:
//!
//! 1. **Advertise only what can be of use** ([`useless`]). Then no useless backup is stored anywhere.
//! 2. **Detours go on demand** ([`Hunting::hold`]). A route that would go up after it has come down
//!    waits for the settle time, and longer if it is other switches' turn to offer one (`siblings`).
//! 3. **Withdraw first** ([`Hunting::follow_selection`]). When the advertised path is lost, a
//!    longer one to the same origin is held down for the settle time.
//! 4. **A like-for-like swap waits** ([`Hunting::classify`]). Neighbors are told of it after the
//!    settle time.
//!
//! One more use of the settle time is here as well: [`Hunting::follow_drain`].
//!
//! None of them delays a withdrawal, and only `follow_drain` delays our own forwarding. They apply
//! to eBGP neighbors inside the fabric. `docs/convergence.md` has pictures.

mod change;
mod hold_down;
mod siblings;
mod stay;
mod timers;

use std::fmt;
use std::time::Duration;

pub(super) use self::change::Change;
use self::change::change_between;
use self::hold_down::HoldDowns;
use self::siblings::Siblings;
use self::stay::Stays;
pub(super) use self::timers::Timers;
use super::best_path::{Standing, Step};
use super::export::{ExportSettings, Suppression};
use super::path::{Path, Source};
use super::selection::Selection;
use super::settings::Settings;
use crate::nexthop::NextHopSet;
use crate::store::{Interned, PrefixId, PrefixSet};
use crate::types::{Asn, NeighborId, Role, Time};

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
    /// None of the rules. See `dragonfly`.
    Transit,
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Hold::Detour => "a detour waits for the settle time",
            Hold::EndOfRib => "a detour waits for the neighbor's End-of-RIB",
            Hold::Reserve => "other switches are to offer a detour first",
            Hold::Transit => "no transit is offered while the kernel refuses our rules, or until other groups know that the prefix is not local here. That takes the settle time, after any restart of ours or a global neighbor's",
Hold::HoldDown => "the path got longer, and is held down for the settle time",
        })
    }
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
    siblings: Siblings,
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
    hold_downs: HoldDowns,
    /// Rule 4: neighbors hold a path that has since been swapped.
    swapped: PrefixSet,
    stays: Stays,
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
        // A new ASN ends every session, and the siblings that were counted under the old one.
        if self.own_asn.replace(settings.asn) != Some(settings.asn) {
            self.neighbors.iter_mut().for_each(|state| state.siblings.forget());
        }
    }

    /// External and iBGP neighbors, reflectors and clients get plain BGP.
    pub fn applies_to(&self, to: &ExportSettings) -> bool {
        self.is_on && !to.internal && to.role != Role::External && !to.role.is_reflection()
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
    /// or ends the neighbor's drain, returns the detours that we have kept in reserve.
    pub fn count_siblings(
        &mut self,
        neighbor: NeighborId,
        old: Option<&Path>,
        new: Option<&Path>,
    ) -> Option<PrefixSet> {
        let state = &mut self.neighbors[neighbor.index()];
        let was_in_service = state.siblings.is_uplink_in_service();
        state.siblings.count(self.own_asn?, old, new);
        let is_back = !was_in_service && state.siblings.is_uplink_in_service();
        let are_needed =
            !state.in_reserve.is_empty() && (is_back || state.siblings.our_wave() == 0);
        are_needed.then(|| std::mem::take(&mut state.in_reserve))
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
        // An uplink that is drained as a whole needs no way round a drain.
        let is_in_service = self.neighbors[neighbor.index()].siblings.is_uplink_in_service();
        if theirs.is_drained() && !best.is_drained() && is_in_service {
            return None;
        }
        let (theirs, ours) = (&theirs.received.as_path, &best.attributes().as_path);
        // Ours would gain our ASN and the uplink's.
        (theirs.origin() == ours.origin() && theirs.len() <= ours.len() + 2)
            .then_some(Suppression::HasDetours)
    }

    fn is_reserve(&self, neighbor: NeighborId) -> bool {
        self.neighbors[neighbor.index()].siblings.our_wave() > 0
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
    pub fn follow_selection(
        &mut self,
        now: Time,
        id: PrefixId,
        advertised: Option<&Interned<Path>>,
        selection: &Selection,
    ) {
        if self.is_on && self.hold_downs.follow(id, advertised, selection) {
            self.timers.restart(id, now + self.settle_time);
        }
    }

    /// Begins or ends the prefix's stay on drained paths. Returns whether it has to be selected
    /// again.
    pub fn follow_drain(
        &mut self,
        now: Time,
        id: PrefixId,
        current: Option<&NextHopSet>,
        selection: &Selection,
        is_stale: impl Fn(&Path) -> bool,
    ) -> bool {
        if self.stays.end_if_undrained(id, current, selection) {
            return true;
        }
        let must_stay = self.is_on && self.stays.begin_if_drained(id, current, selection, is_stale);
        if must_stay {
            self.timers.restart(id, now + self.settle_time);
        }
        must_stay
    }

    pub fn is_staying(&self, id: PrefixId) -> bool {
        self.stays.contains(id)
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
        let is_held_down = self.hold_downs.holds(id, selection);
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
            let waves = self.neighbors[neighbor.index()].siblings.our_wave();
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
            self.stays.end(id);
            self.hold_downs.end(id);
        }
        expired.extend(self.reserve_timers.expire(now, limit));
        expired
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next_deadline().into_iter().chain(self.reserve_timers.next_deadline()).min()
    }

    pub fn shrink(&mut self, end: PrefixId) {
        self.timers.shrink();
        self.reserve_timers.shrink();
        self.hold_downs.shrink(end);
        self.stays.shrink();
        let Hunting { worsened, swapped, neighbors, .. } = self;
        let held = neighbors.iter_mut().flat_map(|it| [&mut it.held, &mut it.in_reserve]);
        held.chain([worsened, swapped]).for_each(PrefixSet::shrink);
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
