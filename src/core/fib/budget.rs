//! Keeps the groups within what a chip can hold.
//!
//! A chip that is out of groups gives a route one next hop, and says nothing. So the FIB counts for
//! itself, and gives up what matters least first:
//!
//! 1. Past three quarters of the budget, anchors get no more groups of their own. Routes with the
//!    same next hops share one.
//! 2. Past seven eighths, a route is *narrowed*: it shares a group that has only some of its next
//!    hops. If no group has only those, the nearest gives up the others.
//!
//! The last eighth is for routes that are moving, which hold two groups for a while. A narrowed
//! route gets all its next hops back when there is room. It is left with one, which takes no group,
//! only if the budget is spent on groups of which no two, and not the route, share two next hops.

use std::collections::BTreeMap;

use hashbrown::HashMap;

use super::groups::{Condition, Group};
use super::mirror::Mirror;
use super::routes::{GroupId, Priority, RouteId};
use super::usage::Usage;
use crate::nexthop::{Forwarding, NextHopSet};

/// What there is room for, if a set has no group yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    /// A group for the set as it is.
    Whole,
    /// One that serves every tag.
    Shared,
    None,
}

pub(super) fn fit(mirror: &Mirror, set: &NextHopSet) -> Fit {
    let width = set.gateways.len();
    if !fits(mirror, mirror.usage, width, 7) {
        Fit::None
    } else if mirror.groups.count() >= mirror.settings.max_groups
        || !fits(mirror, mirror.usage, width, 6)
    {
        Fit::Shared
    } else {
        Fit::Whole
    }
}

/// Whether one more group of this width stays within so many eighths of the budget.
fn fits(mirror: &Mirror, usage: Usage, width: usize, eighths: usize) -> bool {
    width < 2
        || mirror.settings.budget.is_none_or(|it| it.eighths(eighths).holds(usage.with(width)))
}

/// The routes that have fewer next hops than were selected for them.
#[derive(Default)]
pub(super) struct Narrowed {
    selected: BTreeMap<RouteId, NextHopSet>,
    /// The latest set that was narrowed, and to what. It mostly serves the next route too.
    latest: Option<(NextHopSet, NextHopSet)>,
    /// The groups when they last had no room for any of these routes.
    full_at: Option<Usage>,
    /// How many of them had one next hop when a group was last dissolved for their sake. That is
    /// done again only if it has helped.
    singles_before: Option<usize>,
}

impl Narrowed {
    pub fn count(&self) -> usize {
        self.selected.len()
    }

    pub fn selected(&self, id: RouteId) -> Option<&NextHopSet> {
        self.selected.get(&id)
    }

    /// Some route has been given other next hops, so it may no longer need a group of its own.
    pub fn forget(&mut self, id: RouteId) {
        self.selected.remove(&id);
        self.try_again();
    }

    /// Chooses the next hops that a route gets in place of `set`.
    pub fn narrow(&mut self, mirror: &mut Mirror, id: RouteId, set: NextHopSet) -> NextHopSet {
        let form = mirror.settings.form(mirror.routes[id].table);
        let narrower = match self.latest.take() {
            Some((wide, narrow))
                if wide == set && mirror.groups.listed_for(&narrow, form).next().is_some() =>
            {
                narrow
            }
            _ => self.find_or_make_room(mirror, &set),
        };
        self.latest = Some((set.clone(), narrower.clone()));
        self.record(id, set);
        narrower
    }

    fn record(&mut self, id: RouteId, selected: NextHopSet) {
        self.selected.entry(id).or_insert(selected);
        self.full_at = None;
    }

    fn find_or_make_room(&mut self, mirror: &mut Mirror, set: &NextHopSet) -> NextHopSet {
        let width = match makeshift(mirror, set) {
            Makeshift::Join(id) => return mirror.groups[id].intended.clone(),
            Makeshift::Narrow(id) => {
                let group = &mirror.groups[id];
                let shared = mirror
                    .sets
                    .even(group.members.iter().copied().filter(|it| set.contains(it)), None);
                group.routes.iter().for_each(|&route| self.record(route, group.intended.clone()));
                reassign(mirror, id, shared.clone());
                return shared;
            }
            Makeshift::Pair => 2,
            Makeshift::Single => 1,
        };
        let mut gateways = set.gateways.to_vec();
        gateways.sort_by_key(|gateway| mirror.gateways.is_invalid(gateway));
        mirror.sets.even(gateways.into_iter().take(width), None)
    }

    /// The routes that there is now room for, each with the next hops that were selected for it.
    /// If there are none, this makes what room it can.
    pub fn take_widened(&mut self, mirror: &mut Mirror) -> Vec<(RouteId, NextHopSet)> {
        if is_overdrawn(mirror) {
            if !share_twins(mirror) && !dissolve_smallest(mirror) {
                self.full_at = Some(mirror.usage);
            }
            return Vec::new();
        }
        self.latest = None;
        let is_single =
            |&id: &RouteId| mirror.routes[id].next_hops().is_some_and(|it| it.gateways.len() == 1);
        let singles = self.selected.keys().filter(|id| is_single(id)).count();
        let (mut usage, mut verdicts) = (mirror.usage, HashMap::new());
        let has_room = |&id: &RouteId, set: &mut NextHopSet| {
            // Those with one next hop come first.
            if singles > 0 && !is_single(&id) {
                return false;
            }
            *verdicts.entry(mirror.sets.with_tag(set, None)).or_insert_with_key(|shared| {
                let form = mirror.settings.form(mirror.routes[id].table);
                let exists = mirror.groups.listed_for(shared, form).next().is_some();
                let is_made = !exists && fits(mirror, usage, set.gateways.len(), 7);
                usage = if is_made { usage.with(set.gateways.len()) } else { usage };
                exists || is_made || singles > 0 && makeshift(mirror, set) != Makeshift::Single
            })
        };
        let widened: Vec<_> = self.selected.extract_if(.., has_room).collect();
        if widened.is_empty() && !share_twins(mirror) {
            let has_helped = self.singles_before.is_none_or(|before| singles < before);
            match singles > 0 && has_helped && dissolve_overlapping(mirror) {
                true => self.singles_before = Some(singles),
                false => self.full_at = Some(mirror.usage),
            }
        }
        widened
    }

    /// The budget or a route has changed.
    pub fn try_again(&mut self) {
        (self.full_at, self.singles_before) = (None, None);
    }

    pub fn may_widen(&self, mirror: &Mirror) -> bool {
        (!self.selected.is_empty() || is_overdrawn(mirror)) && self.full_at != Some(mirror.usage)
    }
}

/// What a route gets if there is no room for a group of its next hops.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Makeshift {
    /// This group has none but next hops of the route.
    Join(GroupId),
    /// This one is to give up those that the route does not have.
    Narrow(GroupId),
    /// No group has two of them. A new one of two is what most other routes could share.
    Pair,
    /// Nor is there room for that.
    Single,
}

fn makeshift(mirror: &Mirror, set: &NextHopSet) -> Makeshift {
    let candidates = mirror.groups.iter().filter_map(|(id, group)| {
        let width = common(group, set);
        let is_inside = width == group.members.len();
        let can_narrow =
            || mirror.can_replace(group, width) || fits(mirror, mirror.usage, width, 8);
        // To narrow a group harms its routes too, so that has to bring twice the width.
        let worth = (width << usize::from(is_inside), is_inside, group.intended.tag.is_none());
        (width > 1 && is_steady(group) && (is_inside || can_narrow())).then_some((worth, id))
    });
    match candidates.max() {
        Some(((_, true, _), id)) => Makeshift::Join(id),
        Some((_, id)) => Makeshift::Narrow(id),
        // One group stays free, for narrowing one that cannot be replaced.
        None if fits(mirror, mirror.usage.with(2), 2, 8) => Makeshift::Pair,
        None => Makeshift::Single,
    }
}

fn common(group: &Group, set: &NextHopSet) -> usize {
    group.members.iter().filter(|member| set.contains(member)).count()
}

/// Frees a group that has two members in common with another. Returns whether there was one.
fn dissolve_overlapping(mirror: &mut Mirror) -> bool {
    let steady = mirror.groups.ids(|group| is_steady(group) && group.members.len() > 1);
    let overlaps = |&id: &GroupId| {
        let set = &mirror.groups[id].intended;
        steady.iter().any(|&other| other != id && common(&mirror.groups[other], set) > 1)
    };
    let found = steady.iter().copied().find(overlaps);
    found.into_iter().for_each(|id| mirror.freeze(id));
    found.is_some()
}

/// As after a reload that lowers the budget.
fn is_overdrawn(mirror: &Mirror) -> bool {
    mirror.settings.budget.is_some_and(|budget| !budget.holds(mirror.usage))
}

/// Has the routes of one group look for another. Returns whether there was one.
fn dissolve_smallest(mirror: &mut Mirror) -> bool {
    let groups = mirror.groups.iter().filter(|(_, it)| is_steady(it) && it.members.len() > 1);
    let smallest = groups.min_by_key(|(_, group)| group.routes.len()).map(|(id, _)| id);
    smallest.into_iter().for_each(|id| mirror.freeze(id));
    smallest.is_some()
}

fn is_steady(group: &Group) -> bool {
    group.condition == Condition::InSync
        && group.is_at_rest()
        && group.members == group.intended.gateways
}

/// Has a group that is at rest, and all its routes, ask for another set, which is within its own.
fn reassign(mirror: &mut Mirror, id: GroupId, set: NextHopSet) {
    for &route in &mirror.groups[id].routes {
        mirror.routes[route].forwarding = Some(Forwarding::Via(set.clone()));
    }
    mirror.groups.set_intended(id, set.clone());
    mirror.groups[id].is_shared = true;
    mirror.groups.touched.insert(id);
    mirror.replace_members(id, set.gateways.clone());
}

/// Frees a group, if there are two that differ only in their anchors. Returns whether there were.
fn share_twins(mirror: &mut Mirror) -> bool {
    let mut groups = mirror.groups.ids(|it| is_steady(it) && it.members.len() > 1);
    groups.sort_by_key(|&id| mirror.groups[id].routes.len());
    let mut smallest = HashMap::new();
    let Some((set, smaller, larger)) = groups.into_iter().find_map(|id| {
        let set = mirror.sets.with_tag(&mirror.groups[id].intended, None);
        Some((set.clone(), smallest.insert((set, mirror.groups[id].form), id)?, id))
    }) else {
        return false;
    };
    for id in [larger, smaller] {
        reassign(mirror, id, set.clone());
    }
    mirror.groups.prefer(larger);
    mirror.schedule_routes_of(smaller, Priority::Routine);
    true
}
