//! What to do when the kernel turns an operation down: keep what forwards, and try the next best.
//!
//! - A refused route stays on the group that it was on.
//! - A refused group is made again in a simpler [`Form`].
//! - A refused gateway is reported, so that the RIB can select other paths.
//!
//! What was really wanted is tried again, ever more slowly, until the kernel takes it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::audit::Auditor;
use super::backend::{Audit, Mode, NexthopId, Op, Place, Refusal, Spread, Target};
use super::groups::{Condition, Form};
use super::mirror::Mirror;
use super::routes::{Presence, Priority, RouteId};
use super::tables::Table;
use super::writer::Undo;
use crate::nexthop::Gateway;
use crate::types::Time;

const FIRST_RETRY: Duration = Duration::from_millis(10);
const SLOWEST_RETRY: Duration = Duration::from_millis(800);

#[derive(Default)]
pub(super) struct Refusals {
    /// Refused writes of groups, which wait for an audit to show why.
    groups: Vec<Op>,
    /// No new group is more elaborate than this until the next retry.
    pub form_limit: Option<Form>,
    pub gateways: BTreeSet<Gateway>,
    /// Those of `gateways` to try at the next retry. The others are then forgotten.
    pub needed_gateways: BTreeSet<Gateway>,
    /// Those that are to be tried now.
    pub probes: Vec<Gateway>,
    /// How much of the kernel to read back at the next retry.
    audit: Option<Audit>,
    retry_at: Option<Time>,
    retries: u32,
    pub latest: Option<Refusal>,
}

impl Refusals {
    pub fn deadline(&self) -> Option<Time> {
        self.retry_at.filter(|_| !self.awaits_diagnosis())
    }

    pub fn will_retry(&self) -> bool {
        self.retry_at.is_some()
    }

    /// Whether a group was refused. Its gateways must stay until an audit has shown why.
    pub fn awaits_diagnosis(&self) -> bool {
        !self.groups.is_empty()
    }

    /// The kernel holds all that it should again.
    pub fn clear(&mut self) {
        (self.retries, self.latest) = (0, None);
    }

    /// `undos` are those of the route writes in the refusal's batch.
    pub fn record(
        &mut self,
        now: Time,
        mirror: &mut Mirror,
        refusal: Refusal,
        undos: &BTreeMap<RouteId, Undo>,
    ) {
        match refusal.op {
            Op::Route { prefix, place, mode, target, .. } => {
                let id = mirror.routes.find(mirror.places.table_at(place), &prefix);
                if let Some((&id, undo)) = id.and_then(|id| undos.get_key_value(&id)) {
                    self.take_back_write(mirror, id, place, mode, undo);
                    self.hold_back(mirror, id, target);
                }
            }
            Op::Tunnel { .. } | Op::DeleteTunnel(_) => self.audit_at_retry(Audit::Everything),
            Op::Gateway { id, gateway, mode, .. } | Op::TunnelGateway { id, gateway, mode, .. } => {
                if mode == Mode::Create && mirror.gateways.refuse(gateway, id) {
                    self.gateways.insert(gateway);
                }
                self.audit_at_retry(Audit::Nexthops);
            }
            Op::Group { id, mode, .. } => {
                take_back_group(mirror, id, mode);
                self.groups.push(refusal.op.clone());
            }
            Op::DeleteNexthop(_) => self.audit_at_retry(Audit::Nexthops),
            Op::DeleteRoute { place, .. } => {
                // An audit finds the route again, if it knows the place.
                if mirror.places.table_at(place) == Table::Main {
                    mirror.places.earlier.insert(place);
                }
                self.audit_at_retry(Audit::Everything);
            }
            Op::Rule(_) | Op::DeleteRule(_) => {}
        }
        self.latest = Some(refusal);
        self.schedule_retry(now);
    }

    fn take_back_write(
        &mut self,
        mirror: &mut Mirror,
        id: RouteId,
        place: Place,
        mode: Mode,
        undo: &Undo,
    ) {
        if mode == Mode::Create {
            return mirror.routes.set_presence(id, Presence::Absent);
        }
        match undo.apply(mirror, id) {
            Some(presence) if place == mirror.places.of(mirror.routes[id].table) => {
                mirror.routes.set_presence(id, presence);
            }
            // The mirror has no way to say what the kernel now holds.
            _ => {
                mirror.routes.mark_outdated(id);
                self.audit_at_retry(Audit::Everything);
            }
        }
    }

    /// Keeps a refused route from being written again at once. If it was only its group that the
    /// kernel did not take, a simpler one is tried first, and the route stays advertised meanwhile.
    fn hold_back(&self, mirror: &mut Mirror, id: RouteId, target: Target) {
        let is_target =
            |op: &Op| matches!(*op, Op::Group { id, .. } if target == Target::Nexthop(id));
        if self.groups.iter().any(is_target) {
            mirror.routes.strand(id);
        } else if mirror.routes[id].forwarding.is_some() {
            mirror.routes.refuse(id);
        }
    }

    fn schedule_retry(&mut self, now: Time) {
        let wait = FIRST_RETRY.saturating_mul(2u32.saturating_pow(self.retries));
        self.retry_at.get_or_insert(now + wait.min(SLOWEST_RETRY));
    }

    fn audit_at_retry(&mut self, scope: Audit) {
        self.audit = self.audit.max(Some(scope));
    }

    /// Finds out why groups were refused, now that an audit has shown which nexthops exist.
    ///
    /// Mostly a member, or the group itself, had just gone with a port's carrier, and the audit has
    /// mended that. If there is no such cause, the kernel does not take this kind of group.
    pub fn diagnose(&mut self, now: Time, mirror: &mut Mirror, exists: impl Fn(NexthopId) -> bool) {
        for op in std::mem::take(&mut self.groups) {
            let Op::Group { id, members, spread, mode, .. } = op else { continue };
            let group = mirror.groups.find(id);
            if let Some(group) = group {
                if mirror.groups[group].condition == Condition::Refused {
                    mirror.groups[group].condition = Condition::InSync;
                }
                mirror.groups.touched.insert(group);
            }
            if !members.iter().all(|&member| exists(member)) {
                continue;
            }
            match (mode, group) {
                (Mode::Replace, Some(group)) => mirror.freeze(group),
                (Mode::Create, _) if !exists(id) => {
                    let simpler = simpler_than(&spread);
                    self.form_limit = Some(self.form_limit.map_or(simpler, |it| it.min(simpler)));
                    self.retry_at = Some(now + SLOWEST_RETRY);
                }
                _ => {}
            }
        }
        mirror.try_again();
    }

    /// Tries all that was refused again.
    pub fn retry(&mut self, now: Time, mirror: &mut Mirror, auditor: &mut Auditor) {
        self.retry_at = None;
        self.retries += 1;
        if let Some(scope) = self.audit.take() {
            auditor.request(scope);
        }
        if self.form_limit.take().is_some() {
            let has_simpler_group = mirror.routes.ids(|route| {
                route
                    .group()
                    .is_some_and(|it| mirror.groups[it].form != mirror.settings.form(route.table))
            });
            for id in has_simpler_group {
                mirror.routes.schedule(id, Priority::Routine);
            }
        }
        mirror.gateways.forget_refusals();
        let needed = std::mem::take(&mut self.needed_gateways);
        self.gateways.retain(|it| needed.contains(it) && !mirror.gateways.is_invalid(it));
        self.probes.extend(&self.gateways);
        if !self.probes.is_empty() {
            // A probe can come to nothing, if its neighbor goes down and returns meanwhile.
            self.schedule_retry(now);
        }
        mirror.try_again();
    }
}

fn take_back_group(mirror: &mut Mirror, nexthop: NexthopId, mode: Mode) {
    let Some(id) = mirror.groups.find(nexthop) else { return };
    match mode {
        Mode::Replace => mirror.groups[id].condition = Condition::Refused,
        // The kernel's refusals of its routes follow.
        Mode::Create => {
            for route in mirror.dissolve(id) {
                mirror.routes.mark_outdated(route);
                mirror.routes.strand(route);
            }
        }
    }
}

/// The form to try after a group with this spread was refused.
fn simpler_than(spread: &Spread) -> Form {
    match spread {
        Spread { buckets: Some(_), .. } => Form::Weighted,
        Spread { weights, .. } if !weights.is_empty() => Form::Even,
        Spread { .. } => Form::Single,
    }
}
