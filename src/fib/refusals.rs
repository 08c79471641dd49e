//! What to do when the kernel turns an operation down: keep what forwards, and try the next best.
//!
//! - A refused route stays on the group that it was on.
//! - A refused group is made again in a simpler [`Form`].
//! - A refused gateway is reported, so that the caller can choose other paths.
//!
//! What was really wanted is tried again, ever more slowly, until the kernel takes it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::Fib;
use super::groups::{Form, GroupId};
use super::kernel::{
    Audit, Gateway, Mode, NexthopId, Op, Place, Refusal, Snapshot, Spread, Target,
};
use crate::store::{PrefixId, Prefixes};
use crate::types::Time;

const FIRST_RETRY: Duration = Duration::from_millis(10);
const SLOWEST_RETRY: Duration = Duration::from_millis(800);

/// What a route was before a write that the kernel has yet to answer.
pub(super) struct Undo {
    pub batch: u64,
    pub route: PrefixId,
    /// The nexthop id tells the group from a later one in the same slot.
    pub group: Option<(GroupId, NexthopId)>,
    pub outdated: bool,
    pub protocol: u8,
}

#[derive(Default)]
pub(super) struct Refusals {
    /// In the order of their batches.
    pub undo: VecDeque<Undo>,
    /// Refused writes of groups, which wait for an audit to show why.
    groups: Vec<Op>,
    /// No new group is more elaborate than this until the next retry.
    pub form_limit: Option<Form>,
    gateways: BTreeSet<Gateway>,
    /// Those of `gateways` to try at the next retry. The others are then forgotten.
    needed: BTreeSet<Gateway>,
    gateway_news: GatewayNews,
    /// How much of the mirror to read back at the next retry.
    audit: Option<Audit>,
    retry_at: Option<Time>,
    retries: u32,
    last: Option<Refusal>,
}

/// How the set of refused gateways has changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GatewayNews {
    pub gained: bool,
    pub lost: bool,
}

impl Refusals {
    pub fn deadline(&self) -> Option<Time> {
        self.retry_at.filter(|_| !self.awaits_diagnosis())
    }

    /// Whether a group was refused. Its gateways must stay until an audit has shown why.
    pub fn awaits_diagnosis(&self) -> bool {
        !self.groups.is_empty()
    }

    fn schedule_retry(&mut self, now: Time) {
        let wait = FIRST_RETRY.saturating_mul(2u32.saturating_pow(self.retries));
        self.retry_at.get_or_insert(now + wait.min(SLOWEST_RETRY));
    }

    fn audit_at_retry(&mut self, scope: Audit) {
        self.audit = self.audit.max(Some(scope));
    }

    fn keep_gateways(&mut self, keep: impl Fn(&Gateway) -> bool) {
        self.gateway_news.lost |= self.gateways.extract_if(.., |it| !keep(it)).count() > 0;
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

impl Fib {
    /// Takes the kernel's answer to the oldest batch.
    pub fn answered(&mut self, now: Time, prefixes: &Prefixes, refusals: Vec<Refusal>) {
        self.pipeline.answered += 1;
        let mut undo = BTreeMap::new();
        while let Some(write) =
            self.refusals.undo.pop_front_if(|it| self.pipeline.is_answered(it.batch))
        {
            if !refusals.is_empty() {
                undo.insert(write.route, write);
            }
        }
        for refusal in refusals {
            match refusal.op {
                Op::Route { prefix, place, mode, target, .. } => {
                    if let Some(id) = prefixes.find(&prefix) {
                        self.route_refused(id, place, mode, undo.get(&id));
                        self.hold_back(id, target);
                    }
                }
                Op::Gateway { id, gateway, mode: Mode::Create, .. } => {
                    self.gateway_refused(gateway, id);
                }
                Op::Group { id, mode, .. } => {
                    self.group_refused(id, mode);
                    self.refusals.groups.push(refusal.op.clone());
                    self.disturbed(Audit::Nexthops);
                }
                Op::DeleteRoute { place, .. } => {
                    // An audit finds the route again, if it knows the place.
                    self.earlier_places.insert(place);
                    self.refusals.audit_at_retry(Audit::Everything);
                }
                _ => {}
            }
            if matches!(refusal.op, Op::Gateway { .. } | Op::DeleteNexthop(_)) {
                self.refusals.audit_at_retry(Audit::Nexthops);
            }
            self.counters.refusals += 1;
            self.refusals.last = Some(refusal);
            self.refusals.schedule_retry(now);
        }
        self.refusals.keep_gateways(|gateway| !self.gateways.is_made(gateway, &self.pipeline));
        while let Some(id) = self.postponed.pop() {
            self.express.push(id);
        }
        self.groups.wake_postponed();
    }

    fn route_refused(&mut self, id: PrefixId, place: Place, mode: Mode, undo: Option<&Undo>) {
        if mode == Mode::Create {
            return self.record_installed(id, false);
        }
        if undo.is_some_and(|undo| self.put_back(undo)) && place == self.settings.place {
            // The mirror may have lost the route since, with the group that it never reached.
            self.record_installed(id, true);
        } else {
            // The mirror has no way to say what the kernel now holds.
            self.refusals.audit_at_retry(Audit::Everything);
        }
    }

    /// Keeps a refused route from being written again at once. If it was only its group that the
    /// kernel did not take, a simpler one is tried first, and the route stays advertised meanwhile.
    fn hold_back(&mut self, id: PrefixId, target: Target) {
        let is_target =
            |op: &Op| matches!(*op, Op::Group { id, .. } if target == Target::Nexthop(id));
        if self.refusals.groups.iter().any(is_target) {
            self.stranded.insert(id);
        } else if self.routes[id].want.is_some() {
            self.refuse_route(id);
        }
    }

    fn gateway_refused(&mut self, gateway: Gateway, id: NexthopId) {
        if self.gateways.refuse(gateway, id) {
            self.refusals.gateway_news.gained |= self.refusals.gateways.insert(gateway);
        }
    }

    fn group_refused(&mut self, nexthop: NexthopId, mode: Mode) {
        let Some(id) = self.groups.find(nexthop) else { return };
        match mode {
            Mode::Replace => self.groups[id].refused = true,
            // The kernel's answers to its routes follow.
            Mode::Create => {
                for route in self.dissolve(id) {
                    self.routes[route].outdated = true;
                    self.stranded.insert(route);
                }
            }
        }
    }

    /// Most groups are refused because a member, or the group itself, had just gone with a port's
    /// carrier, which the audit has now mended. If the snapshot shows no such cause, the kernel
    /// does not take this kind of group.
    pub(super) fn diagnose_refused_groups(&mut self, now: Time, snapshot: &Snapshot) {
        if self.refusals.groups.is_empty() {
            return;
        }
        let present: BTreeSet<_> = snapshot.nexthops.iter().map(|found| found.id).collect();
        for op in std::mem::take(&mut self.refusals.groups) {
            let Op::Group { id, members, spread, mode, .. } = op else { continue };
            let group = self.groups.find(id);
            if let Some(group) = group {
                self.groups[group].refused = false;
                self.groups.touched.insert(group);
            }
            if !members.iter().all(|member| present.contains(member)) {
                continue;
            }
            match (mode, group) {
                (Mode::Replace, Some(group)) => self.freeze(group),
                (Mode::Create, _) if !present.contains(&id) => {
                    let simpler = simpler_than(&spread);
                    let limit = self.refusals.form_limit.map_or(simpler, |it| it.min(simpler));
                    self.refusals.form_limit = Some(limit);
                    self.refusals.retry_at = Some(now + SLOWEST_RETRY);
                }
                _ => {}
            }
        }
        self.try_again();
    }

    pub(super) fn retry_if_due(&mut self, now: Time) {
        if self.is_right() {
            (self.refusals.retries, self.refusals.last) = (0, None);
        }
        if !self.is_retry_due(now) {
            return;
        }
        self.refusals.retry_at = None;
        self.refusals.retries += 1;
        if let Some(scope) = self.refusals.audit.take() {
            self.disturbed(scope);
        }
        if self.refusals.form_limit.take().is_some() {
            let best = self.best_form();
            for (_, group) in self.groups.iter().filter(|(_, group)| group.form != best) {
                group.routes.iter().for_each(|&route| self.queue.push(route));
            }
        }
        self.gateways.forget_refusals();
        let needed = std::mem::take(&mut self.refusals.needed);
        self.refusals.keep_gateways(|it| needed.contains(it) && !self.gateways.is_banned(it));
        self.probes.extend(&self.refusals.gateways);
        if !self.probes.is_empty() {
            // A probe can come to nothing, if its neighbour goes down and returns meanwhile.
            self.refusals.schedule_retry(now);
        }
        self.try_again();
    }

    pub(super) fn try_again(&mut self) {
        for id in std::mem::take(&mut self.refused).iter() {
            self.queue.push(id);
            self.revised.insert(id);
        }
        for id in std::mem::take(&mut self.stranded).iter() {
            self.queue.push(id);
        }
        self.groups.touch_incomplete();
    }

    pub fn is_retry_due(&self, now: Time) -> bool {
        self.refusals.deadline().is_some_and(|at| at <= now)
    }

    /// The gateways that the kernel does not take at present.
    pub fn refused_gateways(&self) -> &BTreeSet<Gateway> {
        &self.refusals.gateways
    }

    /// Names the refused gateways that the next retry is to try, although no route wants them.
    pub fn need_gateways(&mut self, gateways: BTreeSet<Gateway>) {
        self.refusals.needed = gateways;
    }

    pub fn take_gateway_news(&mut self) -> GatewayNews {
        std::mem::take(&mut self.refusals.gateway_news)
    }

    pub fn has_gateway_news(&self) -> bool {
        self.refusals.gateway_news != GatewayNews::default()
    }

    /// Whether the kernel holds exactly what is wanted.
    pub fn is_right(&self) -> bool {
        self.is_idle() && self.refusals.retry_at.is_none()
    }

    /// The latest refusal, until the kernel is right again.
    pub fn last_refusal(&self) -> Option<&Refusal> {
        self.refusals.last.as_ref()
    }
}
