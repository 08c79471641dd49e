//! Writes the routes that a change of their group cannot serve, and takes back a refused write.

use std::collections::{BTreeMap, VecDeque};

use super::backend::{Mode, NexthopId, Op, Target};
use super::budget::{self, Fit, Narrowed};
use super::groups::{Condition, Form};
use super::mirror::Mirror;
use super::pipeline::Batch;
use super::routes::{GroupId, Presence, RouteId, State};
use crate::nexthop::{Forwarding, NextHopSet, Tag};

/// Queue entries to look at for each write of a batch, since most may turn out to need none.
const LOOKS_PER_WRITE: usize = 32;

/// What a route was before a write.
pub(super) struct Undo {
    /// The nexthop id tells the group from a later one in the same slot.
    group: Option<(GroupId, NexthopId)>,
    presence: Presence,
    protocol: u8,
}

impl Undo {
    /// The kernel has refused to replace the route, which is therefore still on its old group.
    /// Returns how it is present, or `None` if the mirror no longer has that group.
    pub fn apply(&self, mirror: &mut Mirror, id: RouteId) -> Option<Presence> {
        mirror.leave(id);
        mirror.routes[id].protocol = self.protocol;
        let (group, nexthop) = self.group?;
        let next_hops = mirror.routes[id].next_hops()?.clone();
        if mirror.groups.get_mut(group)?.nexthop != nexthop {
            return None;
        }
        mirror.join(id, group, next_hops);
        mirror.groups.touched.insert(group);
        Some(if self.presence == Presence::Current {
            Presence::Current
        } else {
            Presence::Outdated
        })
    }
}

#[derive(Default)]
pub(super) struct Writer {
    /// The writes that the kernel has yet to answer, oldest first.
    in_flight: VecDeque<(Batch, RouteId, Undo)>,
    pub narrowed: Narrowed,
}

impl Writer {
    /// Fills the open batch. No new group is more elaborate than `form_limit`.
    pub fn write_routes(&mut self, mirror: &mut Mirror, form_limit: Option<Form>) {
        for _ in 0..LOOKS_PER_WRITE * mirror.settings.batch {
            let Some(id) = mirror.routes.next_queued() else { return };
            self.write_route(mirror, id, form_limit);
            if mirror.pipeline.unsent() >= mirror.settings.batch {
                return;
            }
        }
    }

    fn write_route(&mut self, mirror: &mut Mirror, id: RouteId, form_limit: Option<Form>) {
        let route = &mirror.routes[id];
        let (prefix, place) = (route.prefix, mirror.places.of(route.table));
        let undo = Undo {
            group: route.group().map(|group| (group, mirror.groups[group].nexthop)),
            presence: route.presence(),
            protocol: route.protocol,
        };
        let target = match route.forwarding.clone() {
            None => {
                mirror.delete_route(id);
                mirror.routes.leftovers_are_due |= mirror.routes.leftovers.contains_key(&id);
                return mirror.routes.remove_if_gone(id);
            }
            Some(Forwarding::Discard) => Target::Discard,
            Some(Forwarding::Via(next_hops)) => {
                let group = assign_group(mirror, &mut self.narrowed, id, next_hops, form_limit);
                let Some(group) = group else { return };
                if undo.presence == Presence::Current && undo.group.is_some_and(|it| it.0 == group)
                {
                    return;
                }
                Target::Nexthop(mirror.groups[group].nexthop)
            }
        };
        let owns_key = mirror.routes.reclaim_leftover(id, place) || mirror.routes[id].is_present();
        let mode = if owns_key { Mode::Replace } else { Mode::Create };
        let source = match target {
            Target::Nexthop(_) => mirror.settings.source(mirror.routes[id].table, &prefix),
            Target::Discard => None,
        };
        let batch = mirror.pipeline.push(Op::Route { prefix, place, target, source, mode });

        // A route at an earlier metric may be the one that forwards, so it has to follow.
        let leftovers = mirror.routes.leftovers.get(&id).map_or(&[][..], Vec::as_slice);
        if undo.group.is_none_or(|(_, nexthop)| target != Target::Nexthop(nexthop)) {
            for &place in leftovers {
                mirror.pipeline.push(Op::Route {
                    prefix,
                    place,
                    target,
                    source,
                    mode: Mode::Replace,
                });
            }
        }
        if let Some((group, _)) = undo.group
            && (owns_key || !leftovers.is_empty())
        {
            mirror.groups[group].vacated = batch;
        }
        mirror.routes.leftovers_are_due |= !leftovers.is_empty();
        mirror.routes.begin_write(id, place.protocol);
        self.in_flight.push_back((batch, id, undo));
    }

    /// Ends the writes that the kernel has answered. Returns how to undo them, if that is `wanted`.
    pub fn answered(&mut self, mirror: &mut Mirror, wanted: bool) -> BTreeMap<RouteId, Undo> {
        let mut undos = BTreeMap::new();
        while let Some((_, id, undo)) =
            self.in_flight.pop_front_if(|(batch, ..)| mirror.pipeline.is_answered(*batch))
        {
            mirror.routes.end_write(id);
            if wanted {
                undos.insert(id, undo);
            }
        }
        undos
    }
}

/// Puts the route on a group for its next hops, and makes one if there is none. `None` if the
/// route has to wait, which its state then says.
fn assign_group(
    mirror: &mut Mirror,
    narrowed: &mut Narrowed,
    id: RouteId,
    mut next_hops: NextHopSet,
    form_limit: Option<Form>,
) -> Option<GroupId> {
    let current = mirror.routes[id].group();
    let best = mirror.settings.form(mirror.routes[id].table);
    let form = form_limit.map_or(best, |limit| limit.min(best));
    let find = |mirror: &Mirror, set: &NextHopSet| {
        // A group that waits for its new gateways still has its old ones, which are only its own
        // routes' to use.
        let is_usable =
            |&it: &GroupId| Some(it) == current || set.contains_all(&mirror.groups[it].members);
        let listed = |form| mirror.groups.listed_for(set, form).find(is_usable);
        listed(best).or_else(|| if form == best { None } else { listed(form) })
    };
    let mut listed = find(mirror, &next_hops);
    if let Some(group) = current.map(|group| &mirror.groups[group])
        && group.intended == next_hops
        && [best, form].contains(&group.form)
        && (group.condition != Condition::Frozen || group.form == Form::Single)
        && (listed.is_none() || listed == current)
    {
        return current;
    }
    let fit = if listed.is_some() || next_hops.tag == Some(Tag::Minimal) {
        Fit::Whole
    } else {
        budget::fit(mirror, &next_hops)
    };
    let must_share = fit != Fit::Whole;
    if must_share {
        let selected = next_hops;
        next_hops = mirror.sets.with_tag(&selected, None);
        listed = find(mirror, &next_hops);
        if listed.is_none() && fit == Fit::None {
            next_hops = narrowed.narrow(mirror, id, selected);
            listed = find(mirror, &next_hops);
        }
    }
    let group = match listed {
        Some(group) => group,
        None => create_group(mirror, id, &next_hops, form)?,
    };
    mirror.groups[group].is_shared |= must_share;
    mirror.join(id, group, next_hops);
    Some(group)
}

fn create_group(mirror: &mut Mirror, id: RouteId, set: &NextHopSet, form: Form) -> Option<GroupId> {
    match mirror.usable_gateways(&set.gateways) {
        None => mirror.routes.await_gateway(id),
        Some(_) if mirror.have_all_failed(set) => {
            mirror.delete_route(id);
            mirror.routes.strand(id);
        }
        Some(members) if members.is_empty() => mirror.routes.refuse(id),
        Some(members) => return Some(mirror.create_group(set.clone(), members, form)),
    }
    None
}

/// Deletes a batch of the routes at an earlier table or metric. A refused route keeps its own.
pub(super) fn delete_leftovers(mirror: &mut Mirror) {
    let routes = &mut mirror.routes;
    if !routes.leftovers_are_due {
        return;
    }
    let superseded = routes.leftovers.keys().filter(|&&id| routes[id].state() != State::Refused);
    let superseded: Vec<_> = superseded.copied().take(mirror.settings.batch).collect();
    routes.leftovers_are_due = !superseded.is_empty();
    for id in superseded {
        for place in routes.leftovers.remove(&id).into_iter().flatten() {
            mirror.pipeline.push(Op::DeleteRoute { prefix: routes[id].prefix, place });
        }
        routes.remove_if_gone(id);
    }
}
