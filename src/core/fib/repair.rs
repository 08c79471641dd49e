//! Decides, for a group whose routes diverge, whether to change the group or to move the routes.
//!
//! A far failure arrives as a burst of changes to the routes of one group. Say that 10,000 routes
//! share the group {spine1, spine2}, and spine2 begins to withdraw them. Rather than wait for the
//! last withdrawal, the group shrinks to the members that all its routes still ask for, {spine1},
//! which never costs reachability. Once the burst is over, the majority keeps the group, and the
//! other routes move to a group of their own.

use std::collections::VecDeque;
use std::time::Duration;

use super::groups::{Changes, Condition, Group, State};
use super::mirror::Mirror;
use super::routes::{self, GroupId, Priority};
use crate::nexthop::{Gateway, NextHopSet};
use crate::types::Time;

/// This many changes within `BURST_WINDOW` make a burst.
const BURST: usize = 16;
const BURST_WINDOW: Duration = Duration::from_millis(10);
/// A burst is over after this much quiet.
const QUIET: Duration = Duration::from_millis(100);
/// Steady churn cannot keep a group narrow for longer than this.
const PATIENCE: Duration = Duration::from_secs(3);
/// About how many routes the kernel walks past in the time that it takes to write one.
const WALKS_PER_WRITE: usize = 128;
/// Group replacements or deletions in a routine batch. Each takes about as long as 20 route writes.
const SLOW_BATCH: usize = 8;

#[derive(Default)]
struct Bursts {
    window_end: Time,
    changes: usize,
    until: Time,
}

/// When the groups that have no routes are deleted. The kernel holds its routing lock through an
/// RCU grace period for each, so they wait for the repair that has emptied them to pass.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Sweep {
    #[default]
    NotNeeded,
    At(Time),
    Due,
}

/// What to do about a group's diverging routes.
enum Remedy {
    /// They forward correctly, and more changes are likely.
    Wait,
    Shrink(Box<[Gateway]>),
    MoveRoutes(Priority),
}

#[derive(Default)]
pub(super) struct Repair {
    bursts: Bursts,
    /// Groups to look at again, in order of time.
    timers: VecDeque<(Time, GroupId)>,
    sweep: Sweep,
}

impl Repair {
    /// One of the group's routes has been given other next hops.
    pub fn record_change(&mut self, now: Time, group: &mut Group) {
        let first = group.changes.map_or(now, |changes| changes.first);
        group.changes = Some(Changes { first, latest: now });
        let bursts = &mut self.bursts;
        if now >= bursts.window_end {
            (bursts.window_end, bursts.changes) = (now + BURST_WINDOW, 0);
        }
        bursts.changes += 1;
        if bursts.changes == BURST {
            bursts.until = now + QUIET;
        }
    }

    pub fn review_deadline(&self) -> Option<Time> {
        self.timers.front().map(|&(at, _)| at)
    }

    pub fn sweep_deadline(&self) -> Option<Time> {
        if let Sweep::At(time) = self.sweep { Some(time) } else { None }
    }

    pub fn tick(&mut self, now: Time) {
        if self.sweep_deadline().is_some_and(|at| at <= now) {
            self.sweep = Sweep::Due;
        }
    }

    /// `busy` says that more changes are about to come.
    pub fn review_groups(&mut self, now: Time, mirror: &mut Mirror, busy: bool) {
        while let Some((_, id)) = self.timers.pop_front_if(|(at, _)| *at <= now) {
            if let Some(group) = mirror.groups.get_mut(id) {
                group.has_timer = false;
                mirror.groups.touched.insert(id);
            }
        }
        while let Some(id) = mirror.groups.touched.pop_first() {
            match mirror.groups[id].condition {
                // It is not deleted yet: the routes that left it may not have been rewritten.
                _ if mirror.groups[id].routes.is_empty() => {
                    mirror.groups.set_state(id, State::Empty)
                }
                Condition::Refused => {}
                Condition::Frozen => {
                    move_divergent_routes(mirror, id, Priority::Repair);
                    mirror.groups.set_state(id, State::Settled);
                }
                Condition::InSync | Condition::Altered => self.review(now, mirror, id, busy),
            }
        }
    }

    fn review(&mut self, now: Time, mirror: &mut Mirror, id: GroupId, busy: bool) {
        let group = &mirror.groups[id];
        let changes = group.changes.unwrap_or(Changes { first: now, latest: now });
        let is_overdue = now >= changes.first + PATIENCE;
        let has_ended = is_overdue || !busy && now >= changes.latest + QUIET;
        if let Some((set, routes)) = group.most_requested()
            && (has_ended || routes == group.routes.len())
            && !moving_is_better(mirror, id, set)
        {
            repurpose(mirror, id, set.clone());
        }

        let group = &mirror.groups[id];
        let state = if !group.divergent_sets.is_empty() {
            match remedy(mirror, group, has_ended, now < self.bursts.until) {
                Remedy::Wait => {}
                Remedy::Shrink(members) => mirror.replace_members(id, members),
                Remedy::MoveRoutes(priority) => move_divergent_routes(mirror, id, priority),
            }
            State::Changing
        } else if group.would_widen(&group.intended) && !is_overdue {
            State::Growing
        } else {
            return complete(mirror, id);
        };
        mirror.groups.set_state(id, state);
        let group = &mut mirror.groups[id];
        group.changes = Some(changes);
        if !group.has_timer {
            group.has_timer = true;
            self.timers.push_back((now + QUIET, id));
        }
    }

    pub fn delete_empty_groups(&mut self, now: Time, mirror: &mut Mirror) {
        if self.sweep == Sweep::NotNeeded && mirror.groups.first_in(State::Empty).is_some() {
            self.sweep = Sweep::At(now + QUIET);
        }
        let batch = match self.sweep {
            _ if mirror.routes.count(|_| true) == 0 || !has_room(mirror) => mirror.settings.batch,
            Sweep::Due if mirror.pipeline.outstanding() == 0 => SLOW_BATCH,
            _ => 0,
        };
        while mirror.pipeline.unsent() < batch
            && let Some(id) = mirror.groups.first_in(State::Empty)
            && mirror.pipeline.is_answered(mirror.groups[id].vacated)
        {
            mirror.delete_group(id);
        }
        if mirror.groups.first_in(State::Empty).is_none() {
            self.sweep = Sweep::NotNeeded;
        }
    }
}

/// `has_ended` says that the group's routes have stopped changing.
fn remedy(mirror: &Mirror, group: &Group, has_ended: bool, in_burst: bool) -> Remedy {
    // Routes that share no member with the group are already queued to move.
    let staying = || group.divergent_sets.keys().filter(|set| set.contains_any(&group.members));
    let is_common = |member: &Gateway| staying().all(|set| set.contains(member));
    let common: Box<[Gateway]> = group.members.iter().copied().filter(is_common).collect();

    if common.len() == group.members.len() {
        let differ_only_in_weights_or_tag =
            group.divergent_sets.keys().all(|set| set.gateways == group.members);
        if !has_ended && (differ_only_in_weights_or_tag || in_burst) {
            return Remedy::Wait;
        }
        return Remedy::MoveRoutes(Priority::Routine);
    }
    let is_refused =
        |id: &_| mirror.routes.get(*id).is_some_and(|it| it.state() == routes::State::Refused);
    let cannot_move =
        mirror.routes.may_have_refused() && group.divergent_routes.iter().any(is_refused);
    let all_diverge = group.divergent_count() == group.routes.len();
    let moving_is_quick = is_small(mirror, group)
        || all_diverge && has_few_routes(group)
        || replacing_is_slow(mirror, group);
    if !common.is_empty() && (cannot_move || in_burst && !has_ended && !moving_is_quick) {
        Remedy::Shrink(common)
    } else {
        Remedy::MoveRoutes(Priority::Repair)
    }
}

fn move_divergent_routes(mirror: &mut Mirror, id: GroupId, priority: Priority) {
    for route in std::mem::take(&mut mirror.groups[id].divergent_routes) {
        if mirror.routes.get(route).is_some_and(|route| route.group() == Some(id)) {
            mirror.routes.schedule(route, priority);
        }
    }
}

/// Whether routes that all ask for `set` had better move than take their group with them.
fn moving_is_better(mirror: &Mirror, id: GroupId, set: &NextHopSet) -> bool {
    let group = &mirror.groups[id];
    if mirror.routes[group.routes[0]].state() == routes::State::Refused {
        return false;
    }
    let joins_twin = mirror.groups.listed_for(set, group.form).is_some_and(|twin| {
        let twin = &mirror.groups[twin];
        let is_smaller = group.routes.len() <= twin.routes.len();
        !twin.routes.is_empty() && (has_few_routes(group) || is_smaller && group.would_widen(set))
    });
    // A group that only gains members forwards correctly meanwhile, so nothing waits for it.
    let is_quicker = is_small(mirror, group) && !group.would_widen(set);
    set.gateways != group.members && (joins_twin || is_quicker || replacing_is_slow(mirror, group))
}

/// Whether its routes could not make a burst, even if all changed at once.
fn has_few_routes(group: &Group) -> bool {
    group.routes.len() < BURST
}

/// Whether all its routes are written in less time than a replacement's RCU grace period.
///
/// That is no reason to move off a resilient group: a flow keeps its place only while its route
/// stays on the group.
fn is_small(mirror: &Mirror, group: &Group) -> bool {
    has_few_routes(group) && group.form.buckets().is_none() && has_room(mirror)
}

fn has_room(mirror: &Mirror) -> bool {
    mirror.groups.count() < mirror.max_groups() / 2
}

fn replacing_is_slow(mirror: &Mirror, group: &Group) -> bool {
    mirror.backend.replaces_groups_slowly
        && group.form.buckets().is_none()
        && group.routes.len() * WALKS_PER_WRITE < mirror.routes.count(|_| true)
}

/// Makes `set` the group's intended set.
fn repurpose(mirror: &mut Mirror, id: GroupId, set: NextHopSet) {
    // Neighbors that send a table side by side would leave a group for each stretch of it, and a
    // repair has to replace them all. So twins merge, though only when nothing is broken.
    if let Some(twin) = mirror.groups.listed_for(&set, mirror.groups[id].form)
        && (mirror.groups[id].would_widen(&set) || mirror.groups[twin].routes.is_empty())
    {
        mirror.groups.unlist(twin);
        mirror.schedule_routes_of(twin, Priority::Routine);
    }
    mirror.groups.set_intended(id, set.clone());
    let group = &mut mirror.groups[id];
    let is_unanimous = group.divergent_sets.get(&set) == Some(&group.routes.len());
    (group.divergent_sets, group.divergent_routes) = Default::default();
    if !is_unanimous {
        for route in group.routes.clone() {
            if let Some(next_hops) = mirror.routes[route].next_hops() {
                group.add_request(route, next_hops);
            }
        }
    }
}

pub(super) fn grow_groups(mirror: &mut Mirror) {
    while mirror.pipeline.unsent() < SLOW_BATCH
        && let Some(id) = mirror.groups.first_in(State::Growing)
    {
        complete(mirror, id);
    }
}

/// Gives a group on which no route diverges all the members that it should have.
fn complete(mirror: &mut Mirror, id: GroupId) {
    let intended = mirror.groups[id].intended.clone();
    match mirror.usable_gateways(&intended.gateways) {
        None => return mirror.groups.set_state(id, State::AwaitingGateway),
        Some(_) if mirror.have_all_failed(&intended) => return mirror.delete_group(id),
        // The old members forward until the RIB has selected round the refused gateways.
        Some(members) if members.is_empty() => {}
        Some(members) => mirror.replace_members(id, members),
    }
    mirror.groups.set_state(id, State::Settled);
}
