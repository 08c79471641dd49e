//! Compares the mirror with what the kernel really holds: at start, to adopt what an earlier run
//! left, and later, to repair what a link or another program has disturbed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Fib;
use super::groups::{Form, Group, GroupId};
use super::kernel::{
    Audit, Gateway, KernelNexthop, KernelRoute, Mode, NexthopId, NexthopKind, Op, Place, Snapshot,
    Target,
};
use crate::store::{PrefixSet, Prefixes};
use crate::types::{Family, Time};

const AUDIT_GAP: Duration = Duration::from_millis(20);

type Found<'a> = BTreeMap<NexthopId, &'a KernelNexthop>;

impl Fib {
    /// Asks for an audit.
    pub fn disturbed(&mut self, scope: Audit) {
        self.audit_wanted = self.audit_wanted.max(Some(scope));
    }

    /// Waits for another planner's snapshot, if that can serve. Otherwise it asks for its own.
    pub fn join_audit(&mut self, now: Time) -> bool {
        let joins = !self.auditing && self.pipeline.ops.is_empty();
        match joins {
            true => (self.auditing, self.audit_time) = (true, now),
            false => self.disturbed(Audit::Everything),
        }
        joins
    }

    /// Takes over our entries. Each route stays as it is until [`Fib::set`] is called for it.
    ///
    /// `earlier` are the places that earlier runs are known to have used. Any other shows by a
    /// route there that points at one of our nexthops.
    pub fn adopt(&mut self, prefixes: &mut Prefixes, snapshot: &Snapshot, earlier: &[Place]) {
        self.earlier_places.extend(earlier);
        let ours: Vec<_> = snapshot.nexthops.iter().filter(|found| self.made(found)).collect();
        let mut gateways = BTreeMap::new();
        for found in &ours {
            if let NexthopKind::Gateway(gateway) = found.kind
                && self.gateways.adopt(gateway, found.id)
            {
                gateways.insert(found.id, gateway);
            }
        }
        let mut groups = BTreeMap::new();
        for found in &ours {
            if let NexthopKind::Group(listed, spread) = &found.kind
                && let Some(members) =
                    listed.iter().map(|id| gateways.get(id).copied()).collect::<Option<Vec<_>>>()
            {
                let weights =
                    spread.weights.iter().copied().map(u64::from).chain(std::iter::repeat(1));
                let home = self.weighted_want(members.into_iter().zip(weights).collect(), None);
                let members = home.gateways.clone();
                self.gateways.exchange(&[], &members);
                let group = self.groups.insert(Group::new(found.id, home, members, spread.clone()));
                self.groups.touched.insert(group);
                groups.insert(found.id, group);
            }
        }
        let routes = || snapshot.routes.iter().flatten();
        for route in routes() {
            let Target::Nexthop(nexthop) = route.target else { continue };
            if let Some(&gateway) = gateways.get(&nexthop) {
                groups.entry(nexthop).or_insert_with(|| {
                    self.gateways.exchange(&[], &[gateway]);
                    let home = self.want(vec![gateway], None);
                    self.groups.insert(Group::single(nexthop, home, gateway))
                });
            }
            if groups.contains_key(&nexthop) {
                self.earlier_places.insert(route.place);
            }
        }
        for route in routes() {
            let group = match route.target {
                Target::Nexthop(nexthop) if !groups.contains_key(&nexthop) => continue,
                Target::Discard if !self.has_used(route.place) => continue,
                Target::Nexthop(nexthop) => Some(groups[&nexthop]),
                Target::Discard => None,
            };
            let id = prefixes.intern(route.prefix);
            if self.routes[id].want.is_none() {
                match group {
                    Some(group) => self.take_seat(id, group),
                    None => self.routes[id].want = Some(self.want(Vec::new(), None)),
                }
                self.record_installed(id, true);
            }
        }
        self.compare(prefixes, snapshot);
        self.counters.repairs = 0;
    }

    /// Returns how many of our entries were missing or altered.
    pub fn audited(&mut self, now: Time, prefixes: &mut Prefixes, snapshot: &Snapshot) -> u64 {
        // Audits take at most half the time, however restless another program is.
        self.audit_time = now + (now - self.audit_time).max(AUDIT_GAP);
        self.auditing = false;
        let before = self.counters.repairs;
        self.compare(prefixes, snapshot);
        self.diagnose_refused_groups(now, snapshot);
        self.counters.repairs - before
    }

    fn compare(&mut self, prefixes: &mut Prefixes, snapshot: &Snapshot) {
        let mut found: Found = snapshot.nexthops.iter().map(|found| (found.id, found)).collect();
        self.ids.taken = found.keys().copied().filter(|&id| self.ids.could_be_ours(id)).collect();
        let gateways = self.check_gateways(&mut found);
        for id in self.groups.ids(|group| group.form != Form::Single) {
            self.check_group(id, found.remove(&self.groups[id].nexthop), &gateways);
        }
        for orphan in found.into_values() {
            if self.made(orphan) {
                self.pipeline.push(Op::DeleteNexthop(orphan.id));
            }
        }
        if let Some(routes) = &snapshot.routes {
            self.check_routes(prefixes, routes);
        }
        self.groups.touch_incomplete();
    }

    fn made(&self, found: &KernelNexthop) -> bool {
        let mut places = self.earlier_places.iter().chain([&self.settings.place]);
        places.any(|place| place.protocol == found.protocol) && self.ids.could_be_ours(found.id)
    }

    fn has_used(&self, place: Place) -> bool {
        place == self.settings.place || self.earlier_places.contains(&place)
    }

    /// The places other than the present one where routes of ours may be.
    pub fn earlier_places(&self) -> impl Iterator<Item = Place> {
        self.earlier_places.iter().copied().filter(|&place| place != self.settings.place)
    }

    /// Returns the gateways that are still there.
    fn check_gateways(&mut self, found: &mut Found) -> BTreeMap<NexthopId, Gateway> {
        let protocol = self.settings.place.protocol;
        let mut present = BTreeMap::new();
        for (gateway, id) in self.gateways.ready().collect::<Vec<_>>() {
            let Some(actual) = found.remove(&id) else {
                self.counters.repairs += 1;
                self.gateways.forget(gateway);
                self.gateway_vanished(gateway);
                continue;
            };
            if actual.kind != NexthopKind::Gateway(gateway) || actual.protocol != protocol {
                self.counters.repairs += 1;
                self.pipeline.push(Op::Gateway { id, gateway, protocol, mode: Mode::Replace });
            }
            present.insert(id, gateway);
        }
        present
    }

    fn check_group(
        &mut self,
        id: GroupId,
        actual: Option<&KernelNexthop>,
        gateways: &BTreeMap<NexthopId, Gateway>,
    ) {
        let Some(actual) = actual else {
            self.counters.repairs += 1;
            return self.group_vanished(id);
        };
        let (listed, weights): (&[NexthopId], &[u16]) = match &actual.kind {
            NexthopKind::Group(members, spread) => (members, &spread.weights),
            NexthopKind::Gateway(_) | NexthopKind::Other => (&[], &[]),
        };
        let mut members: Vec<_> =
            listed.iter().filter_map(|id| gateways.get(id).copied()).collect();
        members.sort_unstable();
        let altered = members.len() != listed.len()
            || members.is_empty()
            || actual.protocol != self.settings.place.protocol
            || *weights != *self.groups[id].spread.weights;
        if altered || *members != *self.groups[id].members {
            self.counters.repairs += 1;
            if !members.is_empty() {
                self.groups[id].spread.weights = Box::default();
                self.record_members(id, members.into());
            }
            self.groups[id].altered = altered || !weights.is_empty();
            self.groups.touched.insert(id);
        }
    }

    fn check_routes(&mut self, prefixes: &mut Prefixes, routes: &[KernelRoute]) {
        let place = self.settings.place;
        let mut ours: Vec<_> = self.groups.iter().map(|(_, group)| group.nexthop).collect();
        ours.extend(self.gateways.ready().map(|(_, id)| id));
        ours.sort_unstable();
        self.leftovers.clear();
        let mut seen = PrefixSet::default();
        for actual in routes {
            // Another daemon may use our protocol number, so that alone proves nothing.
            let made_by_us = match actual.target {
                Target::Nexthop(nexthop) => ours.binary_search(&nexthop).is_ok(),
                Target::Discard => self.has_used(actual.place),
            };
            if !made_by_us {
                continue;
            }
            let id = prefixes.intern(actual.prefix);
            if !actual.place.has_key_of(place) {
                self.leftovers.entry(id).or_default().push(actual.place);
                self.leftovers_due = true;
                continue;
            }
            seen.insert(id);
            let route = &self.routes[id];
            let expected = match route.seat {
                Some(seat) => (
                    Target::Nexthop(self.groups[seat.group].nexthop),
                    self.settings.sources[Family::of(&actual.prefix)],
                ),
                None => (Target::Discard, None),
            };
            let wrong_form = self.refusals.form_limit.is_none()
                && route.seat.is_some_and(|it| self.groups[it.group].form != self.best_form());
            if route.want.is_none()
                || wrong_form
                || actual.place != place
                || (actual.target, actual.source) != expected
            {
                self.counters.repairs += u64::from(!route.outdated);
                self.routes[id].outdated = true;
                self.queue.push(id);
            }
            self.routes[id].protocol = actual.place.protocol;
            self.record_installed(id, true);
        }
        for (id, _) in prefixes.iter() {
            if self.routes[id].installed && !seen.contains(id) {
                self.counters.repairs += 1;
                self.record_installed(id, false);
                self.express.push(id);
            }
        }
    }
}
