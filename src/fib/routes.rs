//! Records what each route should be, and writes the routes that a group change cannot serve.

use ipnet::IpNet;

use super::groups::{Form, GroupId};
use super::kernel::{Gateway, Mode, NexthopId, Op, Place, Target};
use super::refusals::Undo;
use super::repair::{is_subset, overlap};
use super::{Fib, Progress, Settings, Want};
use crate::store::{PrefixId, Prefixes};
use crate::types::{Family, Time};

/// Queue entries to look at for each write of a batch, since most may turn out to need none.
const LOOKS_PER_WRITE: usize = 32;

/// A route's group, and its index among that group's routes.
#[derive(Clone, Copy)]
pub(super) struct Seat {
    pub group: GroupId,
    index: u32,
}

#[derive(Default)]
pub(super) struct Route {
    pub want: Option<Want>,
    /// Only a route that wants gateways has one.
    pub seat: Option<Seat>,
    /// The kernel has a route of ours under this key, or will once it has answered.
    pub installed: bool,
    /// It has to be written even if it is on the right group.
    pub outdated: bool,
    /// The protocol number that it was written with, which its deletion has to name.
    pub protocol: u8,
    /// The batch that last wrote it.
    written: u64,
}

impl Place {
    /// The kernel tells routes to one prefix apart by table and metric alone.
    pub(super) fn has_key_of(self, other: Place) -> bool {
        (self.table, self.metric) == (other.table, other.metric)
    }
}

impl Fib {
    pub fn set(&mut self, now: Time, id: PrefixId, want: Option<&Want>) {
        let seat = self.routes[id].seat;
        let is_shared = seat.is_some_and(|seat| self.groups[seat.group].shared);
        // With a group of its own, a route never has to move, which would rehash all its flows.
        let own_tag = self.settings.buckets.map(|_| id.0);
        let tag = if is_shared { Some(None) } else { own_tag.map(Some) };
        let retagged = want.zip(tag).map(|(want, tag)| self.retag(want, tag));
        let want = retagged.as_ref().or(want);
        if self.routes[id].want.as_ref() == want {
            return;
        }
        // The kernel may take the new want.
        if self.refused.remove(id) {
            self.queue.push(id);
        }
        if let (Some(seat), Some(_)) = (seat, want.filter(|want| want.gateways.is_empty())) {
            // The route points at its group until the discard route has been written.
            self.groups[seat.group].vacated = self.pipeline.sent + 1;
        }
        let (Some(seat), Some(want)) = (seat, want.filter(|want| !want.gateways.is_empty())) else {
            self.unseat(id);
            self.routes[id].want = want.cloned();
            self.routes[id].outdated = true;
            self.queue.push(id);
            return;
        };
        let group = &mut self.groups[seat.group];
        if let Some(old) = self.routes[id].want.replace(want.clone()) {
            group.uncount(&old);
        }
        group.count(id, want);
        group.changing = Some((group.changing.map_or(now, |(began, _)| began), now));
        if !overlap(&group.members, want) {
            self.express.push(id);
        }
        self.groups.touched.insert(seat.group);
        self.bursts.record(now);
    }

    pub fn configure(&mut self, prefixes: &Prefixes, settings: Settings) {
        let old = std::mem::replace(&mut self.settings, settings);
        if old.place.protocol != settings.place.protocol {
            self.retag_nexthops();
        }
        if (old.place, old.sources, old.buckets)
            == (settings.place, settings.sources, settings.buckets)
        {
            return;
        }
        self.earlier_places.insert(old.place);
        self.try_again();
        for (id, prefix) in prefixes.iter() {
            let family = Family::of(&prefix);
            if self.routes[id].installed && !old.place.has_key_of(settings.place) {
                let place = Place { protocol: self.routes[id].protocol, ..old.place };
                self.leftovers.entry(id).or_default().push(place);
                self.leftovers_due = true;
                self.record_installed(id, false);
            }
            if (old.place, old.buckets) != (settings.place, settings.buckets)
                || old.sources[family] != settings.sources[family]
            {
                self.routes[id].outdated = true;
                self.queue.push(id);
            }
        }
    }

    fn retag_nexthops(&mut self) {
        let protocol = self.settings.place.protocol;
        for (gateway, id) in self.gateways.ready() {
            self.pipeline.push(Op::Gateway { id, gateway, protocol, mode: Mode::Replace });
        }
        for id in self.groups.ids(|group| group.form != Form::Single) {
            self.write_group(id, Mode::Replace);
        }
    }

    pub fn progress(&self, id: PrefixId) -> Progress {
        let route = &self.routes[id];
        let Some(want) = &route.want else { return Progress::Done };
        let on_target = match route.seat.map(|seat| &self.groups[seat.group]) {
            Some(group) => {
                self.pipeline.is_answered(group.written)
                    && !group.refused
                    && is_subset(&group.members, &want.gateways)
            }
            None => want.gateways.is_empty() && !route.outdated,
        };
        let in_kernel = route.installed || self.leftovers.contains_key(&id);
        if on_target && in_kernel && self.pipeline.is_answered(route.written) {
            Progress::Done
        } else if self.refused.contains(id) {
            Progress::Refused
        } else {
            Progress::Pending
        }
    }

    /// A route that the kernel has newly refused, or is being asked for again.
    pub fn poll_revised(&mut self) -> Option<PrefixId> {
        self.revised.pop()
    }

    pub fn has_revised(&self) -> bool {
        !self.revised.is_empty()
    }

    pub fn wanted(&self, id: PrefixId) -> Option<&Want> {
        self.routes[id].want.as_ref()
    }

    /// The weights of the members that [`Fib::installed`] gives, or none if they are equal.
    pub fn weights(&self, id: PrefixId) -> &[u16] {
        self.routes[id].seat.map_or(&[], |seat| &self.groups[seat.group].spread.weights)
    }

    /// The kernel's group for the prefix with its members, or `None` for a discard route.
    pub fn installed(&self, id: PrefixId) -> Option<Option<(NexthopId, &[Gateway])>> {
        let route = &self.routes[id];
        let group = route.seat.map(|seat| &self.groups[seat.group]);
        route.installed.then(|| group.map(|group| (group.nexthop, &*group.members)))
    }

    /// Whether the prefix id is still needed here.
    pub fn holds(&self, id: PrefixId) -> bool {
        let route = &self.routes[id];
        route.want.is_some()
            || route.installed
            || self.queue.contains(id)
            || self.express.contains(id)
            || self.postponed.contains(id)
            || self.stranded.contains(id)
            || self.revised.contains(id)
            || !self.pipeline.is_answered(route.written)
            || self.leftovers.contains_key(&id)
    }

    pub(super) fn write_routes(&mut self, prefixes: &Prefixes) {
        for _ in 0..LOOKS_PER_WRITE * self.settings.batch {
            let Some(id) = self.express.pop().or_else(|| self.queue.pop()) else { return };
            self.write_route(prefixes, id);
            if self.pipeline.ops.len() >= self.settings.batch {
                return;
            }
        }
    }

    fn write_route(&mut self, prefixes: &Prefixes, id: PrefixId) {
        let route = &self.routes[id];
        // What the write has to be depends on whether the kernel took the last one.
        if !self.pipeline.is_answered(route.written) {
            self.postponed.insert(id);
            return;
        }
        if self.refused.contains(id) {
            return;
        }
        let (prefix, place) = (prefixes[id], self.settings.place);
        let up_to_date = route.installed && !route.outdated;
        let old_group = route.seat.map(|seat| seat.group);
        let undo = Undo {
            batch: self.pipeline.sent + 1,
            route: id,
            group: old_group.map(|group| (group, self.groups[group].nexthop)),
            outdated: route.outdated,
            protocol: route.protocol,
        };
        let target = match route.want.clone() {
            None => {
                self.delete_route(id, prefix);
                self.leftovers_due |= self.leftovers.contains_key(&id);
                return;
            }
            Some(want) if want.gateways.is_empty() => Target::Discard,
            Some(want) => match self.seat(id, prefix, want) {
                Some(group) if up_to_date && old_group == Some(group) => return,
                Some(group) => Target::Nexthop(self.groups[group].nexthop),
                None => return,
            },
        };
        let owns_key = self.take_leftover_at(id, place) || self.routes[id].installed;
        let mode = if owns_key { Mode::Replace } else { Mode::Create };
        let source =
            self.settings.sources[Family::of(&prefix)].filter(|_| target != Target::Discard);
        let written = self.pipeline.push(Op::Route { prefix, place, target, source, mode });
        // A route at an earlier metric may be the one that forwards, so it has to follow.
        let leftovers = self.leftovers.get(&id).map_or(&[][..], Vec::as_slice);
        if undo.group.is_none_or(|(_, nexthop)| target != Target::Nexthop(nexthop)) {
            for &place in leftovers {
                self.pipeline.push(Op::Route {
                    prefix,
                    place,
                    target,
                    source,
                    mode: Mode::Replace,
                });
            }
        }
        if owns_key || !leftovers.is_empty() {
            old_group.into_iter().for_each(|group| self.groups[group].vacated = written);
            self.refusals.undo.push_back(undo);
        }
        self.leftovers_due |= !leftovers.is_empty();
        let route = &mut self.routes[id];
        (route.written, route.protocol, route.outdated) = (written, place.protocol, false);
        self.record_installed(id, true);
    }

    /// The kernel has refused to replace a route, which is therefore still on its old group.
    /// Returns false if the mirror has no such group.
    pub(super) fn put_back(&mut self, undo: &Undo) -> bool {
        let id = undo.route;
        self.unseat(id);
        let route = &mut self.routes[id];
        route.protocol = undo.protocol;
        let want = route.want.clone().filter(|want| !want.gateways.is_empty());
        let old_group = undo.group.filter(|&(group, nexthop)| {
            self.groups.get_mut(group).is_some_and(|group| group.nexthop == nexthop)
        });
        let (Some(want), Some((group, _))) = (want, old_group) else {
            route.outdated = true;
            return false;
        };
        route.outdated = undo.outdated;
        self.take_seat(id, group);
        self.groups[group].count(id, &want);
        self.groups.touched.insert(group);
        self.routes[id].want = Some(want);
        true
    }

    fn delete_route(&mut self, id: PrefixId, prefix: IpNet) {
        if self.routes[id].installed {
            let place = Place { protocol: self.routes[id].protocol, ..self.settings.place };
            self.pipeline.push(Op::DeleteRoute { prefix, place });
        }
        self.record_installed(id, false);
        self.unseat(id);
    }

    /// Puts the route on a group for its want, unless it has to wait or has no usable gateway.
    fn seat(&mut self, id: PrefixId, prefix: IpNet, mut want: Want) -> Option<GroupId> {
        let current = self.routes[id].seat.map(|seat| seat.group);
        let best = self.best_form();
        let form = self.refusals.form_limit.map_or(best, |limit| limit.min(best));
        let listed = |fib: &Fib, want: &Want| {
            let simpler = || fib.groups.for_want(want, form).filter(|_| form != best);
            fib.groups.for_want(want, best).or_else(simpler)
        };
        if let Some(group) = current.map(|group| &self.groups[group])
            && group.home == want
            && [best, form].contains(&group.form)
            && (!group.frozen || group.form == Form::Single)
            && listed(self, &want).is_none_or(|listed| Some(listed) == current)
        {
            return current;
        }
        let shared =
            self.groups.count() >= self.settings.max_groups && listed(self, &want).is_none();
        if shared {
            want = self.retag(&want, None);
        }
        let group = match listed(self, &want) {
            Some(group) => group,
            None => {
                let Some(members) = self.usable_gateways(&want.gateways) else {
                    self.postponed.insert(id);
                    return None;
                };
                if want.gateways.iter().all(|gateway| self.gateways.is_banned(gateway)) {
                    self.delete_route(id, prefix);
                    self.stranded.insert(id);
                    return None;
                }
                if members.is_empty() {
                    self.refuse_route(id);
                    return None;
                }
                self.create_group(want.clone(), members, form)
            }
        };
        self.groups[group].shared |= shared;
        self.unseat(id);
        self.take_seat(id, group);
        Some(group)
    }

    pub(super) fn take_seat(&mut self, id: PrefixId, group_id: GroupId) {
        if self.groups.empty.remove(&group_id) {
            self.groups.touched.insert(group_id);
        }
        let (route, group) = (&mut self.routes[id], &mut self.groups[group_id]);
        route.want = Some(group.home.clone());
        route.seat = Some(Seat { group: group_id, index: group.routes.len() as u32 });
        group.routes.push(id);
    }

    fn unseat(&mut self, id: PrefixId) {
        let route = &mut self.routes[id];
        let (Some(seat), Some(want)) = (route.seat.take(), &route.want) else { return };
        let group = &mut self.groups[seat.group];
        group.uncount(want);
        group.routes.swap_remove(seat.index as usize);
        if let Some(&moved) = group.routes.get(seat.index as usize) {
            self.routes[moved].seat = Some(seat);
        }
        self.groups.touched.insert(seat.group);
    }

    pub(super) fn record_installed(&mut self, id: PrefixId, installed: bool) {
        self.installed -= usize::from(self.routes[id].installed);
        self.installed += usize::from(installed);
        self.routes[id].installed = installed;
    }

    pub(super) fn refuse_route(&mut self, id: PrefixId) {
        if self.refused.insert(id) {
            self.revised.insert(id);
        }
    }

    fn take_leftover_at(&mut self, id: PrefixId, place: Place) -> bool {
        let Some(places) = self.leftovers.get_mut(&id) else { return false };
        self.leftovers_due = true;
        let found = places.extract_if(.., |old| old.has_key_of(place)).count() > 0;
        if places.is_empty() {
            self.leftovers.remove(&id);
        }
        found
    }

    pub(super) fn delete_leftovers(&mut self, prefixes: &Prefixes) {
        if !std::mem::take(&mut self.leftovers_due) {
            return;
        }
        let superseded = self.leftovers.extract_if(.., |&id, _| !self.refused.contains(id));
        for (id, places) in superseded.take(self.settings.batch) {
            self.leftovers_due = true;
            for place in places {
                self.pipeline.push(Op::DeleteRoute { prefix: prefixes[id], place });
            }
        }
    }
}
