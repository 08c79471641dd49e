//! Decides, for a group whose routes diverge, whether to change the group or to move the routes.
//!
//! - A group takes the next hops that all its routes ask for.
//! - A group that its anchor leads hides what the anchor has lost, and waits for its routes.
//! - Any other route that has lost a member moves at once, so the rest keep theirs.
//! - Routes that only gain members forward correctly meanwhile, so many of them wait for the rest.
//!   When they have stopped changing, the majority keeps the group, and the others move.
//! - Groups that come to have the same next hops merge, unless that makes a repair much more work.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use super::anchors::Anchors;
use super::groups::{Changes, Condition, Group, Merge, State};
use super::mirror::Mirror;
use super::routes::{self, GroupId, Priority};
use crate::nexthop::{Gateway, NextHopSet};
use crate::types::Time;

/// Fewer routes than this are written in less time than a group's replacement, which waits for an
/// RCU grace period.
const FEW_ROUTES: usize = 16;
/// A group's routes have stopped changing after this much quiet.
const QUIET: Duration = Duration::from_millis(100);
/// Steady churn cannot keep routes from their new members for longer than this.
const PATIENCE: Duration = Duration::from_secs(3);
/// About how many routes the kernel walks past in the time that it takes to write one.
const WALKS_PER_WRITE: usize = 128;
/// Group replacements or deletions in a routine batch. Each takes about as long as 20 route writes.
const SLOW_BATCH: usize = 8;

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
    pub anchors: Anchors,
    /// Groups to look at again.
    timers: BTreeSet<(Time, GroupId)>,
    sweep: Sweep,
}

impl Repair {
    /// One of the group's routes has been given other next hops.
    pub fn record_change(&mut self, now: Time, group: &mut Group) {
        let due = group.changes.map_or(now + PATIENCE, |changes| changes.due);
        group.changes = Some(Changes { due, latest: now });
        self.anchors.route_changed(now, group);
    }

    pub fn review_deadline(&self) -> Option<Time> {
        self.timers.first().map(|&(at, _)| at)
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
        for (at, id) in self.timers.extract_if(..=(now, GroupId(u32::MAX)), |_| true) {
            if let Some(group) = mirror.groups.get_mut(id).filter(|it| it.review_at == Some(at)) {
                group.review_at = None;
                mirror.groups.touched.insert(id);
            }
        }
        while !mirror.groups.touched.is_empty() {
            // The kernel replaces groups one by one, so those with the most routes go first.
            let mut ids = Vec::from_iter(mirror.groups.touched.iter().copied());
            ids.sort_by_key(|&id| Reverse(mirror.groups[id].routes.len()));
            for id in ids {
                if mirror.groups.touched.remove(&id) {
                    self.review_touched(now, mirror, id, busy);
                }
            }
        }
    }

    fn review_touched(&mut self, now: Time, mirror: &mut Mirror, id: GroupId, busy: bool) {
        match mirror.groups[id].condition {
            // It is not deleted yet: the routes that left it may not have been rewritten.
            _ if mirror.groups[id].routes.is_empty() => mirror.groups.set_state(id, State::Empty),
            Condition::Refused => {}
            Condition::Frozen => {
                // Nothing can be hidden, so a route that has followed its anchor cannot wait.
                mirror.groups[id].lead = None;
                move_divergent_routes(mirror, id, Priority::Repair);
                mirror.groups.set_state(id, State::Settled);
            }
            Condition::InSync | Condition::Altered => self.review(now, mirror, id, busy),
        }
    }

    fn review(&mut self, now: Time, mirror: &mut Mirror, id: GroupId, busy: bool) {
        let group = &mirror.groups[id];
        let lead_ends = self.anchors.lead_ends(now, group).filter(|_| can_follow(mirror, group));
        if lead_ends.is_none() {
            end_lead(now, &mut mirror.groups[id]);
        }

        let group = &mirror.groups[id];
        let changes = group.changes.unwrap_or(Changes { due: now + PATIENCE, latest: now });
        let is_overdue = now >= changes.due;
        let is_quiet = !busy && now >= changes.latest + QUIET;
        let has_ended = lead_ends.is_none() && (is_overdue || is_quiet);
        if let Some((set, routes)) = group.most_requested()
            && (routes == group.routes.len() || has_ended && set.contains_all(&group.members))
            && !moving_is_better(mirror, id, set)
        {
            repurpose(mirror, id, set.clone());
        }

        let group = &mirror.groups[id];
        let state = if lead_ends.is_some() && !group.is_at_rest() {
            hide_members(mirror, id);
            State::Changing
        } else if !group.divergent_sets.is_empty() {
            match remedy(mirror, group, has_ended, busy) {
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
        let at = lead_ends.map_or(now + QUIET, |end| end.min(now + QUIET));
        if group.review_at.is_none_or(|planned| at < planned) {
            group.review_at = Some(at);
            self.timers.insert((at, id));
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

/// Whether the group can hide what its anchor has lost, and that is worth doing.
fn can_follow(mirror: &Mirror, group: &Group) -> bool {
    let shown = group.members.iter().filter(|member| !group.hides(member)).count();
    !replacing_is_slow(mirror, group)
        && (shown == 0 || shown == group.members.len() || mirror.can_replace(group, shown))
}

/// The routes that have not followed the anchor are to have their members back at once.
fn end_lead(now: Time, group: &mut Group) {
    if group.is_hiding() {
        group.changes = Some(Changes { due: now, latest: now });
    }
    group.lead = None;
}

/// Takes out the members that the group's anchor has lost, unless no other is left.
fn hide_members(mirror: &mut Mirror, id: GroupId) {
    let group = &mirror.groups[id];
    let shown_of =
        |all: &[Gateway]| Box::from_iter(all.iter().copied().filter(|it| !group.hides(it)));
    let mut shown = shown_of(&group.members);
    if shown.is_empty() {
        // A wrong notice has taken out the members that are now the only good ones.
        shown = mirror.usable_gateways(&shown_of(&group.intended.gateways)).unwrap_or_default();
    }
    let group = &mirror.groups[id];
    if !shown.is_empty()
        && mirror.can_replace(group, shown.len())
        && (shown != group.members || group.condition == Condition::Altered)
    {
        mirror.replace_members(id, shown);
    }
}

/// `has_ended` says that the group's routes have stopped changing.
fn remedy(mirror: &Mirror, group: &Group, has_ended: bool, busy: bool) -> Remedy {
    let sets = || group.divergent_sets.keys();
    if sets().all(|set| set.contains_all(&group.members)) {
        let differ_only_in_weights_or_tag = sets().all(|set| set.gateways == group.members);
        let more_are_likely = busy || group.divergent_count() >= FEW_ROUTES;
        if !has_ended && (differ_only_in_weights_or_tag || more_are_likely) {
            return Remedy::Wait;
        }
        return Remedy::MoveRoutes(Priority::Routine);
    }
    let is_refused =
        |id: &_| mirror.routes.get(*id).is_some_and(|it| it.state() == routes::State::Refused);
    if mirror.routes.may_have_refused() && group.divergent_routes.iter().any(is_refused) {
        // The kernel does not let a route move, so the group gives up what that route has lost.
        let staying = || sets().filter(|set| set.contains_any(&group.members));
        let is_common = |member: &Gateway| staying().all(|set| set.contains(member));
        let common: Box<[Gateway]> = group.members.iter().copied().filter(is_common).collect();
        if !common.is_empty() && common != group.members {
            return Remedy::Shrink(common);
        }
    }
    Remedy::MoveRoutes(Priority::Repair)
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
    // Routes that lose nothing by waiting can merge with others, which saves a group.
    let can_wait = set.contains_all(&group.members);
    let is_few = group.routes.len() < FEW_ROUTES;
    let joins_twin = mirror.groups.listed_for(set, group.form).any(|twin| {
        let theirs = mirror.groups[twin].routes.len();
        theirs > 0 && (is_few || can_wait && group.routes.len() <= theirs)
    });
    // A flow keeps its place in a resilient group only while its route stays on that group. And
    // an anchor leads only the routes that stay on its group.
    let may_move = group.form.buckets().is_none() && group.lead.is_none();
    let is_quicker = is_few && !can_wait && may_move && has_room(mirror);
    let needs_replacing = set.gateways != group.members;
    joins_twin && (needs_replacing || set.tag != group.intended.tag)
        || is_quicker
        || needs_replacing && replacing_is_slow(mirror, group)
        || (needs_replacing || set.weights != group.intended.weights)
            && !mirror.can_replace(group, set.gateways.len())
}

fn has_room(mirror: &Mirror) -> bool {
    mirror.groups.count() < mirror.settings.max_groups / 2
        && mirror.settings.budget.is_none_or(|budget| budget.eighths(4).holds(mirror.usage))
}

fn replacing_is_slow(mirror: &Mirror, group: &Group) -> bool {
    mirror.backend.replaces_groups_slowly
        && group.form.buckets().is_none()
        && group.routes.len() * WALKS_PER_WRITE < mirror.routes.count(|_| true)
}

/// Makes `set` the group's intended set.
fn repurpose(mirror: &mut Mirror, id: GroupId, set: NextHopSet) {
    let group = &mirror.groups[id];
    let is_unanimous = group.divergent_sets.get(&set) == Some(&group.routes.len());
    // Neighbors that send a table side by side would leave a group for each stretch of it, and a
    // repair has to replace them all. But the twins that a failure makes will part when it is over.
    let has_lost_nothing = group.would_widen(&set) || set.tag != group.intended.tag;
    mirror.groups.set_intended(id, set);
    // So that those of its routes that are queued stay on it.
    mirror.groups.prefer(id);
    let group = &mut mirror.groups[id];
    group.merge = group.merge.max(Some(if has_lost_nothing { Merge::Any } else { Merge::Small }));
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
    if mirror.groups[id].condition == Condition::Frozen {
        return mirror.groups.set_state(id, State::Settled);
    }
    let intended = mirror.groups[id].intended.clone();
    match mirror.usable_gateways(&intended.gateways) {
        None => return mirror.groups.set_state(id, State::AwaitingGateway),
        Some(_) if mirror.have_all_failed(&intended) => {
            mirror.groups.set_state(id, State::Settled);
            return mirror.delete_group(id);
        }
        // The old members forward until the RIB has selected round the refused gateways.
        Some(members) if members.is_empty() => {}
        Some(members) => mirror.replace_members(id, members),
    }
    if let Some(merge) = mirror.groups[id].merge.take() {
        merge_twins(mirror, id, merge);
    }
    mirror.groups.set_state(id, State::Settled);
}

/// Has the routes of the group and its twins join the largest of them.
fn merge_twins(mirror: &mut Mirror, id: GroupId, merge: Merge) {
    let groups = &mirror.groups;
    let twins = || groups.listed_for(&groups[id].intended, groups[id].form);
    let Some(largest) = twins().max_by_key(|&twin| groups[twin].routes.len()) else { return };
    let may_move =
        |twin: &Group| !twin.is_adopted && (merge == Merge::Any || twin.routes.len() < FEW_ROUTES);
    let others: Vec<_> = twins().filter(|&it| it != largest && may_move(&groups[it])).collect();
    for twin in others {
        mirror.groups.prefer(largest);
        mirror.schedule_routes_of(twin, Priority::Routine);
    }
}
