//! Decides, for a group whose routes have changed their wants, whether to change the group or to
//! move the routes.
//!
//! A far failure arrives as a burst of changes to the routes of one group. Rather than wait for the
//! last of them, the group shrinks to the members that all its routes still want, which never costs
//! reachability. Once the burst is over, the majority keeps the group and the others move.

use std::time::Duration;

use super::groups::{Group, GroupId};
use super::kernel::Gateway;
use super::{Fib, Want};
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
pub(super) struct Bursts {
    window_end: Time,
    changes: usize,
    until: Time,
}

impl Bursts {
    pub fn record(&mut self, now: Time) {
        if now >= self.window_end {
            (self.window_end, self.changes) = (now + BURST_WINDOW, 0);
        }
        self.changes += 1;
        if self.changes == BURST {
            self.until = now + QUIET;
        }
    }
}

/// When the groups that have no routes are deleted. The kernel holds its routing lock through an
/// RCU grace period for each, so they wait for the repair that has emptied them to pass.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sweep {
    NotNeeded,
    At(Time),
    Due,
}

impl Sweep {
    pub fn deadline(self) -> Option<Time> {
        if let Sweep::At(time) = self { Some(time) } else { None }
    }
}

pub(super) fn is_subset(part: &[Gateway], whole: &[Gateway]) -> bool {
    let mut rest = whole.iter();
    part.iter().all(|member| rest.any(|other| other == member))
}

pub(super) fn overlap(members: &[Gateway], want: &Want) -> bool {
    members.iter().any(|member| want.gateways.binary_search(member).is_ok())
}

impl Group {
    /// Whether its routes could not make a burst, even if all changed at once.
    fn has_few_routes(&self) -> bool {
        self.routes.len() < BURST
    }
}

impl Fib {
    pub(super) fn review_groups(&mut self, now: Time, busy: bool) {
        while let Some((_, id)) = self.lingering.pop_front_if(|(at, _)| *at <= now) {
            if let Some(group) = self.groups.get_mut(id) {
                group.lingering = false;
                self.groups.touched.insert(id);
            }
        }
        while let Some(id) = self.groups.touched.pop_first() {
            self.review(now, id, busy);
        }
    }

    fn review(&mut self, now: Time, id: GroupId, busy: bool) {
        let group = &self.groups[id];
        if group.routes.is_empty() {
            // The routes that left it may not have been rewritten yet.
            self.groups.mark_settled(id);
            self.groups.empty.insert(id);
            return;
        }
        if group.refused {
            return;
        }
        if group.frozen {
            for route in std::mem::take(&mut self.groups[id].dissenters) {
                self.express.push(route);
            }
            return self.groups.mark_settled(id);
        }
        let (began, latest) = group.changing.unwrap_or((now, now));
        let overdue = now >= began + PATIENCE;
        let over = overdue || !busy && now >= latest + QUIET;
        if let Some((want, routes)) = group.challenger()
            && (over || routes == group.routes.len())
            && !self.moving_is_better(id, want)
        {
            self.rehome(id, want.clone());
        }

        self.groups.growing.remove(&id);
        let group = &self.groups[id];
        if !group.dissent.is_empty() {
            self.handle_dissent(now, id, over);
        } else if group.would_widen(&group.home) && !overdue {
            // The group forwards correctly as it is, so it yields to routes that do not.
            self.groups.growing.insert(id);
        } else {
            return self.complete(id);
        }
        self.groups.unsettled.insert(id);
        let group = &mut self.groups[id];
        group.changing.get_or_insert((now, now));
        if !std::mem::replace(&mut group.lingering, true) {
            self.lingering.push_back((now + QUIET, id));
        }
    }

    /// Whether routes that all want `want` had better move than take their group with them.
    fn moving_is_better(&self, id: GroupId, want: &Want) -> bool {
        let group = &self.groups[id];
        if self.refused.contains(group.routes[0]) {
            return false;
        }
        let joins_twin = self.groups.for_want(want, group.form).is_some_and(|twin| {
            let is_smaller = group.routes.len() <= self.groups[twin].routes.len();
            !self.groups[twin].routes.is_empty()
                && (group.has_few_routes() || is_smaller && group.would_widen(want))
        });
        // A group that only gains members forwards correctly meanwhile, so nothing waits for it.
        let is_quicker = self.is_small(id) && !group.would_widen(want);
        want.gateways != group.members && (joins_twin || is_quicker || self.replacing_is_slow(id))
    }

    /// Whether all its routes are written in less time than a replacement's RCU grace period.
    fn is_small(&self, id: GroupId) -> bool {
        self.groups[id].has_few_routes() && self.settings.buckets.is_none() && self.has_room()
    }

    fn has_room(&self) -> bool {
        self.groups.count() < self.settings.max_groups / 2
    }

    fn replacing_is_slow(&self, id: GroupId) -> bool {
        // A flow keeps its place in a resilient group only while its route stays on that group.
        self.settings.slow_replace
            && self.settings.buckets.is_none()
            && self.groups[id].routes.len() * WALKS_PER_WRITE < self.installed
    }

    fn rehome(&mut self, id: GroupId, home: Want) {
        // Neighbours that send a table side by side would leave a group for each stretch of it, and
        // a repair has to replace them all. So twins merge, though only when nothing is broken.
        if let Some(twin) = self.groups.for_want(&home, self.groups[id].form)
            && (self.groups[id].would_widen(&home) || self.groups[twin].routes.is_empty())
        {
            self.groups.unlist(twin);
            self.groups[twin].routes.iter().for_each(|&route| self.queue.push(route));
        }
        self.groups.set_home(id, home.clone());
        let group = &mut self.groups[id];
        let unanimous = group.dissent.get(&home) == Some(&group.routes.len());
        (group.dissent, group.dissenters) = Default::default();
        if !unanimous {
            for route in group.routes.clone() {
                if let Some(want) = &self.routes[route].want {
                    group.count(route, want);
                }
            }
        }
    }

    fn handle_dissent(&mut self, now: Time, id: GroupId, over: bool) {
        let group = &self.groups[id];
        let in_burst = now < self.bursts.until;
        // Routes that share no member with the group are already queued to move.
        let staying = || group.dissent.keys().filter(|want| overlap(&group.members, want));
        let common: Box<[Gateway]> = (group.members.iter().copied())
            .filter(|member| staying().all(|want| want.gateways.binary_search(member).is_ok()))
            .collect();
        let must_shrink = common.len() < group.members.len();
        let already_right = group.dissent.keys().all(|want| want.gateways == group.members);
        let all_dissent = group.dissent.values().sum::<usize>() == group.routes.len();
        let cannot_move = !self.refused.is_empty()
            && group.dissenters.iter().any(|&route| self.refused.contains(route));

        if cannot_move && must_shrink && !common.is_empty() {
            return self.replace_members(id, common);
        }
        if !over && (already_right || in_burst && !must_shrink) {
            return;
        }
        let lone = !in_burst || self.is_small(id) || all_dissent && group.has_few_routes();
        if !over && !lone && !common.is_empty() && !self.replacing_is_slow(id) {
            return self.replace_members(id, common);
        }
        let queue = if must_shrink { &mut self.express } else { &mut self.queue };
        for route in std::mem::take(&mut self.groups[id].dissenters) {
            if self.routes[route].seat.is_some_and(|seat| seat.group == id) {
                queue.push(route);
            }
        }
    }

    pub(super) fn delete_empty_groups(&mut self, now: Time) {
        if self.sweep == Sweep::NotNeeded && !self.groups.empty.is_empty() {
            self.sweep = Sweep::At(now + QUIET);
        }
        let batch = match self.sweep {
            _ if self.installed == 0 || !self.has_room() => self.settings.batch,
            Sweep::Due if self.pipeline.outstanding() == 0 => SLOW_BATCH,
            _ => 0,
        };
        while self.pipeline.ops.len() < batch
            && let Some(&id) = self.groups.empty.first()
            && self.pipeline.is_answered(self.groups[id].vacated)
        {
            self.delete_group(id);
        }
        if self.groups.empty.is_empty() {
            self.sweep = Sweep::NotNeeded;
        }
    }

    pub(super) fn grow_groups(&mut self) {
        while self.pipeline.ops.len() < SLOW_BATCH
            && let Some(id) = self.groups.growing.pop_first()
        {
            self.complete(id);
        }
    }

    /// Gives a group without dissent all the members that it should have.
    fn complete(&mut self, id: GroupId) {
        let home = self.groups[id].home.clone();
        match self.usable_gateways(&home.gateways) {
            None => {
                self.groups.unsettled.insert(id);
                self.groups.postponed.insert(id);
            }
            Some(members) if members.is_empty() => {
                if home.gateways.iter().all(|gateway| self.gateways.is_banned(gateway)) {
                    return self.delete_group(id);
                }
                // The old members forward until the caller has chosen round the refused gateways.
                self.groups.mark_settled(id);
            }
            Some(members) => {
                self.replace_members(id, members);
                self.groups.mark_settled(id);
            }
        }
    }
}
