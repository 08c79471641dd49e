//! Records what each route should be, and writes the routes that a group change cannot serve.

use ipnet::IpNet;

use super::groups::{Group, GroupId};
use super::kernel::{Gateway, Mode, NexthopId, Op, Place, Target};
use super::repair::{is_subset, overlap};
use super::{BATCH, Fib, Progress, Settings, Want};
use crate::store::{PrefixId, Prefixes};
use crate::types::{Family, Time};

/// Queue entries to look at in one go, since most may turn out to need no write.
const SLICE: usize = 32 * BATCH;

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
    /// The batch that last wrote it, and whether that write claimed the key.
    written: u64,
    claiming: bool,
}

impl Place {
    /// The kernel tells routes to one prefix apart by table and metric alone.
    pub(super) fn has_key_of(self, other: Place) -> bool {
        (self.table, self.metric) == (other.table, other.metric)
    }
}

impl Fib {
    pub fn set(&mut self, now: Time, id: PrefixId, want: Option<&Want>) {
        // With a group of its own, a route never has to move, which would rehash all its flows.
        let own =
            want.filter(|_| self.settings.buckets.is_some()).map(|it| self.retag(it, Some(id.0)));
        let want = own.as_ref().or(want);
        let route = &mut self.routes[id];
        if route.want.as_ref() == want {
            return;
        }
        let (Some(seat), Some(want)) = (route.seat, want.filter(|want| !want.gateways.is_empty()))
        else {
            self.unseat(id);
            self.routes[id].want = want.cloned();
            self.routes[id].outdated = true;
            self.refused.remove(id);
            self.queue.push(id);
            return;
        };
        let want = match self.groups[seat.group].shared {
            true => self.retag(want, None),
            false => want.clone(),
        };
        let group = &mut self.groups[seat.group];
        if let Some(old) = self.routes[id].want.replace(want.clone()) {
            group.uncount(&old);
        }
        group.count(id, &want);
        group.changing = Some((group.changing.map_or(now, |(began, _)| began), now));
        if !overlap(&group.members, &want) {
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
        for (id, prefix) in prefixes.iter() {
            let family = Family::of(&prefix);
            if self.routes[id].installed && !old.place.has_key_of(settings.place) {
                self.leftovers.entry(id).or_default().push(old.place);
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
        for id in self.groups.ids(|_| true) {
            self.write_group(id, Mode::Replace);
        }
    }

    pub fn progress(&self, id: PrefixId) -> Progress {
        let route = &self.routes[id];
        let Some(want) = &route.want else { return Progress::Done };
        if self.refused.contains(id) {
            return Progress::Refused;
        }
        let on_target = match route.seat.map(|seat| &self.groups[seat.group]) {
            Some(group) => {
                self.pipeline.is_answered(group.written)
                    && is_subset(&group.members, &want.gateways)
            }
            None => want.gateways.is_empty() && !route.outdated,
        };
        match on_target && route.installed && self.pipeline.is_answered(route.written) {
            true => Progress::Done,
            false => Progress::Pending,
        }
    }

    /// A route that the kernel has newly refused, or is being asked for again.
    pub fn poll_revised(&mut self) -> Option<PrefixId> {
        self.revised.pop()
    }

    pub fn has_revised(&self) -> bool {
        !self.revised.is_empty()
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
            || self.leftovers.contains_key(&id)
    }

    pub(super) fn write_routes(&mut self, prefixes: &Prefixes) {
        for _ in 0..SLICE {
            let Some(id) = self.express.pop().or_else(|| self.queue.pop()) else { return };
            self.write_route(prefixes, id);
            if self.pipeline.ops.len() >= BATCH {
                return;
            }
        }
    }

    fn write_route(&mut self, prefixes: &Prefixes, id: PrefixId) {
        let route = &self.routes[id];
        // Until the kernel has granted the key, it may be another program's.
        if route.claiming && !self.pipeline.is_answered(route.written) {
            self.postponed.insert(id);
            return;
        }
        let (prefix, place) = (prefixes[id], self.settings.place);
        let up_to_date = route.installed && !route.outdated;
        let old_group = route.seat.map(|seat| seat.group);
        let target = match route.want.clone() {
            None => {
                self.delete_route(id, prefix);
                self.refused.remove(id);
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
        let route = &mut self.routes[id];
        (route.written, route.claiming, route.outdated) = (written, !owns_key, false);
        self.record_installed(id, true);
        if self.refused.remove(id) {
            self.revised.insert(id);
        }
    }

    fn delete_route(&mut self, id: PrefixId, prefix: IpNet) {
        if self.routes[id].installed {
            self.pipeline.push(Op::DeleteRoute { prefix, place: self.settings.place });
        }
        self.record_installed(id, false);
        self.unseat(id);
    }

    /// Puts the route on a group for its want, unless it has to wait or has no usable gateway.
    fn seat(&mut self, id: PrefixId, prefix: IpNet, mut want: Want) -> Option<GroupId> {
        let current = self.routes[id].seat.map(|seat| seat.group);
        let buckets = self.settings.buckets;
        let fits = |group: &Group| group.home == want && group.spread.buckets == buckets;
        if current.is_some_and(|group| fits(&self.groups[group]))
            && self.groups.for_want(&want, buckets).is_none_or(|listed| Some(listed) == current)
        {
            return current;
        }
        let shared = self.groups.count() >= self.settings.max_groups
            && self.groups.for_want(&want, buckets).is_none();
        if shared {
            want = self.retag(&want, None);
        }
        let group = match self.groups.for_want(&want, buckets) {
            Some(group) => group,
            None => {
                let Some(members) = self.usable_gateways(&want) else {
                    self.postponed.insert(id);
                    return None;
                };
                if members.is_empty() {
                    self.delete_route(id, prefix);
                    if want.gateways.iter().all(|gateway| self.gateways.is_banned(gateway)) {
                        self.stranded.insert(id);
                    } else {
                        self.refuse_route(id);
                    }
                    return None;
                }
                self.create_group(want.clone(), members)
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

    pub(super) fn route_refused(&mut self, id: PrefixId, mode: Mode) {
        if mode == Mode::Create {
            self.record_installed(id, false);
        }
        if self.routes[id].want.is_some() {
            self.refuse_route(id);
        }
    }

    pub(super) fn refuse_route(&mut self, id: PrefixId) {
        self.routes[id].outdated = true;
        if self.refused.insert(id) {
            self.revised.insert(id);
        }
    }

    fn take_leftover_at(&mut self, id: PrefixId, place: Place) -> bool {
        let Some(places) = self.leftovers.get_mut(&id) else { return false };
        self.leftovers_due = true;
        places.extract_if(.., |old| old.has_key_of(place)).count() > 0
    }

    pub(super) fn delete_leftovers(&mut self, prefixes: &Prefixes) {
        if !std::mem::take(&mut self.leftovers_due) {
            return;
        }
        let superseded = self.leftovers.extract_if(.., |&id, _| !self.refused.contains(id));
        for (id, places) in superseded.take(BATCH) {
            self.leftovers_due = true;
            for place in places {
                self.pipeline.push(Op::DeleteRoute { prefix: prefixes[id], place });
            }
        }
    }
}
