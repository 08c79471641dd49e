//! Says when to read the kernel back, compares its nexthop objects with the mirror, and mends what
//! a link or another program has disturbed. The routes are compared in `route_audit`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::backend::{Audit, KernelNexthop, KernelRoute, NexthopId, NexthopKind, Op};
use super::gateways::Ids;
use super::groups::{Condition, Form};
use super::mirror::Mirror;
use super::route_audit::RouteAudit;
use super::routes::{GroupId, RouteId};
use crate::nexthop::Gateway;
use crate::store::IdSet;
use crate::types::Time;

const AUDIT_GAP: Duration = Duration::from_millis(20);

/// Routes that are compared in the time that one is written.
const LOOKS_PER_WRITE: usize = 16;

/// When one kind of audit runs.
#[derive(Default)]
pub(super) struct Schedule {
    is_wanted: bool,
    running_since: Option<Time>,
    not_before: Time,
}

impl Schedule {
    pub fn deadline(&self) -> Option<Time> {
        (self.is_wanted && !self.is_running()).then_some(self.not_before)
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.deadline().is_some_and(|at| at <= now)
    }

    pub fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    pub fn is_idle(&self) -> bool {
        !self.is_wanted && !self.is_running()
    }

    pub fn begin(&mut self, now: Time) {
        (self.is_wanted, self.running_since) = (false, Some(now));
    }

    /// Audits take at most half the time, however restless another program is.
    pub fn end(&mut self, now: Time) {
        let began = self.running_since.take().unwrap_or(now);
        self.not_before = now + (now - began).max(AUDIT_GAP);
    }
}

#[derive(Default)]
pub(super) struct Auditor {
    /// These are few. They are read in order with the writes, which stand still meanwhile.
    pub nexthops: Schedule,
    pub routes: Schedule,
    /// The dump that is on its way was asked for under other settings.
    is_dump_outdated: bool,
    comparison: Option<RouteAudit>,
    suspects: IdSet<RouteId>,
}

impl Auditor {
    pub fn request(&mut self, scope: Audit) {
        self.nexthops.is_wanted = true;
        self.routes.is_wanted |= scope == Audit::Everything;
    }

    /// The routes can be compared only once their groups are known to be right.
    pub fn deadline(&self) -> Option<Time> {
        if self.nexthops.is_idle() { self.routes.deadline() } else { self.nexthops.deadline() }
    }

    pub fn are_routes_due(&self, now: Time) -> bool {
        self.nexthops.is_idle() && self.routes.is_due(now)
    }

    pub fn is_idle(&self) -> bool {
        self.nexthops.is_idle() && self.routes.is_idle()
    }

    pub fn is_comparing(&self) -> bool {
        self.comparison.is_some()
    }

    /// Our routes have another place or source from now on.
    pub fn settings_changed(&mut self) {
        self.is_dump_outdated = self.routes.is_running();
    }

    pub fn routes_read(&mut self, dump: Vec<KernelRoute>) {
        self.comparison = Some(RouteAudit::new(dump, std::mem::take(&mut self.suspects)));
    }

    /// Compares a slice of the dump. At its end, returns how many routes were missing or altered.
    pub fn compare_routes(&mut self, now: Time, mirror: &mut Mirror) -> Option<u64> {
        let comparison = self.comparison.as_mut().filter(|_| mirror.pipeline.is_empty())?;
        let written = mirror.pipeline.written.take().unwrap_or_default();
        let limit = LOOKS_PER_WRITE * mirror.settings.batch;
        if !self.is_dump_outdated && !comparison.advance(mirror, &written, limit) {
            mirror.pipeline.written = Some(written);
            return None;
        }
        let RouteAudit { new_suspects, faults, .. } = self.comparison.take()?;
        self.routes.end(now);
        if std::mem::take(&mut self.is_dump_outdated) || !new_suspects.is_empty() {
            self.request(Audit::Everything);
        }
        self.suspects = new_suspects;
        Some(faults)
    }
}

/// Whether this or an earlier run has made the nexthop object.
pub(super) fn is_ours(mirror: &Mirror, found: &KernelNexthop) -> bool {
    mirror.places.have_used_protocol(found.protocol) && Ids::could_be_ours(found.id)
}

/// Corrects the mirror, and queues what has to be written. Returns how many of our entries were
/// missing or altered.
pub(super) fn reconcile(mirror: &mut Mirror, nexthops: &[KernelNexthop]) -> u64 {
    let found: BTreeMap<_, _> = nexthops.iter().map(|found| (found.id, found)).collect();
    mirror.ids.taken = found.keys().copied().filter(|&id| Ids::could_be_ours(id)).collect();
    let mut comparison =
        Comparison { mirror, unmatched: found, gateways: BTreeMap::new(), faults: 0 };
    comparison.check_gateways();
    for id in comparison.mirror.groups.ids(|group| group.form != Form::Single) {
        comparison.check_group(id);
    }
    comparison.delete_orphans();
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
                mirror.gateways.rewrite(id, gateway, protocol, &mut mirror.pipeline);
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
}
