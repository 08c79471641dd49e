//! Compares the mirror with what the kernel really holds, and mends what a link or another program
//! has disturbed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::backend::{
    Audit, KernelNexthop, KernelRoute, Mode, NexthopId, NexthopKind, Op, Snapshot, Target,
};
use super::gateways::Ids;
use super::groups::{Condition, Form};
use super::mirror::Mirror;
use super::routes::{GroupId, Presence, Priority, RouteId};
use crate::nexthop::{Forwarding, Gateway};
use crate::store::IdSet;
use crate::types::{Family, Time};

const AUDIT_GAP: Duration = Duration::from_millis(20);

/// Says when to audit. A snapshot can be compared only with a mirror that has stood still since it
/// was taken, so other writes wait while one is under way.
#[derive(Default)]
pub(super) struct Auditor {
    wanted: Option<Audit>,
    running_since: Option<Time>,
    not_before: Time,
}

impl Auditor {
    pub fn request(&mut self, scope: Audit) {
        self.wanted = self.wanted.max(Some(scope));
    }

    pub fn deadline(&self) -> Option<Time> {
        (self.wanted.is_some() && !self.is_running()).then_some(self.not_before)
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.deadline().is_some_and(|at| at <= now)
    }

    pub fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.wanted.is_none() && !self.is_running()
    }

    pub fn begin(&mut self, now: Time) -> Option<Audit> {
        self.running_since = Some(now);
        self.wanted.take()
    }

    /// Audits take at most half the time, however restless another program is.
    pub fn end(&mut self, now: Time) {
        let began = self.running_since.take().unwrap_or(now);
        self.not_before = now + (now - began).max(AUDIT_GAP);
    }
}

/// Whether this or an earlier run has made the nexthop object.
pub(super) fn is_ours(mirror: &Mirror, found: &KernelNexthop) -> bool {
    mirror.places.have_used_protocol(found.protocol) && Ids::could_be_ours(found.id)
}

/// Corrects the mirror, and queues what has to be written. Returns how many of our entries were
/// missing or altered.
pub(super) fn reconcile(mirror: &mut Mirror, snapshot: &Snapshot) -> u64 {
    let found: BTreeMap<_, _> = snapshot.nexthops.iter().map(|found| (found.id, found)).collect();
    mirror.ids.taken = found.keys().copied().filter(|&id| Ids::could_be_ours(id)).collect();
    let mut comparison =
        Comparison { mirror, unmatched: found, gateways: BTreeMap::new(), faults: 0 };
    comparison.check_gateways();
    for id in comparison.mirror.groups.ids(|group| group.form != Form::Single) {
        comparison.check_group(id);
    }
    comparison.delete_orphans();
    if let Some(routes) = &snapshot.routes {
        comparison.check_routes(routes);
    }
    comparison.mirror.groups.touch_incomplete();
    comparison.faults
}

struct Comparison<'a> {
    mirror: &'a mut Mirror,
    /// The kernel's nexthop objects that have not been matched with one in the mirror.
    unmatched: BTreeMap<NexthopId, &'a KernelNexthop>,
    /// Our gateways that are still there.
    gateways: BTreeMap<NexthopId, Gateway>,
    faults: u64,
}

impl Comparison<'_> {
    fn check_gateways(&mut self) {
        let mirror = &mut *self.mirror;
        let protocol = mirror.protocol();
        for (gateway, id) in mirror.gateways.objects().collect::<Vec<_>>() {
            let Some(actual) = self.unmatched.remove(&id) else {
                self.faults += 1;
                mirror.gateways.forget(gateway);
                mirror.gateway_vanished(gateway);
                continue;
            };
            if actual.kind != NexthopKind::Gateway(gateway) || actual.protocol != protocol {
                self.faults += 1;
                mirror.pipeline.push(Op::Gateway { id, gateway, protocol, mode: Mode::Replace });
            }
            self.gateways.insert(id, gateway);
        }
    }

    fn check_group(&mut self, id: GroupId) {
        let mirror = &mut *self.mirror;
        let Some(actual) = self.unmatched.remove(&mirror.groups[id].nexthop) else {
            self.faults += 1;
            return mirror.group_vanished(id);
        };
        let (listed, weights): (&[NexthopId], &[u16]) = match &actual.kind {
            NexthopKind::Group(members, spread) => (members, &spread.weights),
            NexthopKind::Gateway(_) | NexthopKind::Other => (&[], &[]),
        };
        let mut members: Vec<_> =
            listed.iter().filter_map(|id| self.gateways.get(id).copied()).collect();
        members.sort_unstable();
        let is_altered = members.len() != listed.len()
            || members.is_empty()
            || actual.protocol != mirror.protocol()
            || *weights != *mirror.groups[id].spread.weights;
        if !is_altered && *members == *mirror.groups[id].members {
            return;
        }
        self.faults += 1;
        if !members.is_empty() {
            mirror.groups[id].spread.weights = Box::default();
            mirror.record_members(id, members.into());
        }
        let group = &mut mirror.groups[id];
        group.condition = match group.condition {
            Condition::Frozen => Condition::Frozen,
            _ if is_altered || !weights.is_empty() => Condition::Altered,
            _ => Condition::InSync,
        };
        mirror.groups.touched.insert(id);
    }

    fn delete_orphans(&mut self) {
        for orphan in self.unmatched.values() {
            if is_ours(self.mirror, orphan) {
                self.mirror.pipeline.push(Op::DeleteNexthop(orphan.id));
            }
        }
    }

    fn check_routes(&mut self, routes: &[KernelRoute]) {
        let mut ours: Vec<_> = self.mirror.groups.iter().map(|(_, group)| group.nexthop).collect();
        ours.extend(self.mirror.gateways.objects().map(|(_, id)| id));
        ours.sort_unstable();
        let had_leftovers = std::mem::take(&mut self.mirror.routes.leftovers);
        let mut seen = IdSet::default();
        for actual in routes {
            // Another daemon may use our protocol number, so that alone proves nothing.
            let is_ours = match actual.target {
                Target::Nexthop(nexthop) => ours.binary_search(&nexthop).is_ok(),
                Target::Discard => self.mirror.places.have_used(actual.place),
            };
            if !is_ours {
                continue;
            }
            let table = self.mirror.places.table_at(actual.place);
            let id = self.mirror.routes.find_or_add(table, actual.prefix);
            if actual.place.has_key_of(self.mirror.places.of(table)) {
                seen.insert(id);
                self.check_route(id, actual);
            } else {
                self.mirror.routes.add_leftover(id, actual.place);
            }
        }
        let routes = &mut self.mirror.routes;
        let missing = routes.iter().filter(|&(id, route)| route.is_present() && !seen.contains(id));
        for id in missing.map(|(id, _)| id).collect::<Vec<_>>() {
            self.faults += 1;
            routes.set_presence(id, Presence::Absent);
            routes.schedule(id, Priority::Repair);
        }
        had_leftovers.into_keys().for_each(|id| routes.remove_if_gone(id));
    }

    fn check_route(&mut self, id: RouteId, actual: &KernelRoute) {
        let mirror = &mut *self.mirror;
        let route = &mirror.routes[id];
        let expected = match (&route.forwarding, route.group()) {
            (Some(Forwarding::Discard), _) => Some((Target::Discard, None)),
            (Some(Forwarding::Via(_)), Some(group)) => Some((
                Target::Nexthop(mirror.groups[group].nexthop),
                mirror.settings.sources[Family::of(&actual.prefix)],
            )),
            _ => None,
        };
        let is_right = expected == Some((actual.target, actual.source))
            && actual.place == mirror.places.of(route.table);
        if !is_right {
            self.faults += u64::from(route.presence() != Presence::Outdated);
            mirror.routes.set_presence(id, Presence::Outdated);
            mirror.routes.schedule(id, Priority::Routine);
        } else if !route.is_present() {
            mirror.routes.set_presence(id, Presence::Current);
        }
        mirror.routes[id].protocol = actual.place.protocol;
    }
}
