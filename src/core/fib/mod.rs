//! The FIB: turns the routes of all tables into operations for a back end. It knows nothing of BGP.
//!
//! [`Fib::set`] only records what a route should be. [`Fib::plan`] closes the gap to the kernel, a
//! batch at a time and no faster than the kernel answers, so a route that changes ten times
//! meanwhile is written once.
//!
//! `mirror` is the state: `routes` in `tables`, `groups` and `gateways`. The other parts each
//! decide one thing about it: `repair` whether a group changes or its routes move, `anchors` when
//! a group goes ahead of its routes, `writer` which group a route goes on, `refusals` what to try
//! when the kernel says no, `budget` what to give up when a chip is full, and `audit` and
//! `route_audit` what has to be mended.

mod acknowledgements;
mod adoption;
mod anchors;
mod audit;
pub mod backend;
mod budget;
mod destination;
mod gateways;
mod groups;
mod mirror;
mod pipeline;
mod refusals;
mod repair;
mod reports;
mod route_audit;
mod routes;
mod rules;
mod tables;
#[cfg(test)]
mod tests;
mod tunnels;
mod usage;
mod writer;

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

pub use self::acknowledgements::Acknowledgements;
use self::audit::Auditor;
use self::backend::{
    Audit, Capabilities, KernelNexthop, Mode, NexthopId, Op, Place, Refusal, Rule, Snapshot, Tunnel,
};
pub use self::destination::Destination;
use self::groups::Form;
use self::mirror::Mirror;
pub use self::mirror::Settings;
pub use self::pipeline::Counters;
use self::refusals::Refusals;
use self::repair::Repair;
use self::reports::Reports;
pub use self::routes::Priority;
use self::routes::{Presence, Route, RouteId};
use self::rules::PolicyRules;
pub use self::tables::{FIRST_POLICY_TABLE, MAX_POLICY_TABLES, MINIMAL_TABLE, Table, VrfTable};
pub use self::usage::{Budget, Usage};
use self::writer::Writer;
use crate::nexthop::{Forwarding, Gateway, Installation, NextHopSet, NextHopSets, Tag};
use crate::types::{Family, IfIndex, RouterId, Time};

/// Batches of routine work outstanding: enough to keep the kernel busy, while a repair waits
/// behind only a millisecond or two of it.
const ROUTINE_WINDOW: u64 = 4;
const REPAIR_WINDOW: u64 = 16;

/// A dump of the routes begins, and is compared, only when the last writes have been answered.
fn routine_window(is_dump_wanted: bool, auditor: &Auditor) -> u64 {
    if is_dump_wanted || auditor.is_comparing() { 1 } else { ROUTINE_WINDOW }
}

#[derive(Debug)]
pub enum Request {
    Apply(Vec<Op>),
    ReadNexthops,
    /// And the rules and tunnels. This is not in order with the others.
    ReadRoutes,
}

/// What the kernel holds for a route.
pub enum KernelEntry<'a> {
    Discard,
    /// There is a weight for each member, or none if they are equal.
    Group {
        id: NexthopId,
        members: &'a [Gateway],
        weights: &'a [u16],
    },
}

pub struct Fib {
    mirror: Mirror,
    repair: Repair,
    writer: Writer,
    refusals: Refusals,
    auditor: Auditor,
    rules: PolicyRules,
    reports: Reports,
    counters: Counters,
    /// What has changed other than by a selection of BGP's. `Some` has it recorded.
    pub side_changes: Option<BTreeSet<Destination>>,
}

impl Fib {
    /// Adopts our entries in `snapshot`. `earlier` are places that earlier runs are known to have
    /// used for the main table.
    pub fn new(
        settings: Settings,
        backend: Capabilities,
        sets: NextHopSets,
        snapshot: &Snapshot,
        earlier: &[Place],
    ) -> Fib {
        let mut mirror = Mirror::new(settings, backend, sets);
        mirror.places.earlier.extend(earlier);
        adoption::adopt(&mut mirror, snapshot);
        let mut rules = PolicyRules::default();
        rules.audited(snapshot, &mirror.places);
        Fib {
            mirror,
            repair: Repair::default(),
            writer: Writer::default(),
            refusals: Refusals::default(),
            auditor: Auditor::default(),
            rules,
            reports: Reports::default(),
            counters: Counters::default(),
            side_changes: None,
        }
    }

    pub fn configure(&mut self, settings: Settings) {
        let mirror = &mut self.mirror;
        let old = std::mem::replace(&mut mirror.settings, settings);
        if old == settings {
            return;
        }
        self.auditor.settings_changed();
        self.writer.narrowed.try_again();
        mirror.places.present = settings.place;
        mirror.places.earlier.insert(old.place);
        if old.place.protocol != settings.place.protocol {
            let protocol = settings.place.protocol;
            for (gateway, id) in Vec::from_iter(mirror.gateways.objects()) {
                mirror.gateways.rewrite(id, gateway, protocol, &mut mirror.pipeline);
            }
            mirror.gateways.tunnels.rewrite_all();
            for id in mirror.groups.ids(|group| group.form != Form::Single) {
                mirror.write_group(id, Mode::Replace);
            }
        }
        mirror.try_again();
        let is_affected = |route: &Route| {
            let family = Family::of(&route.prefix);
            old.place != settings.place
                || old.form(route.table) != settings.form(route.table)
                || old.sources[family] != settings.sources[family]
        };
        for id in mirror.routes.ids(is_affected) {
            let route = &mirror.routes[id];
            let was_at = Place { protocol: route.protocol, ..route.table.place(old.place) };
            if route.is_present() && !was_at.has_key_of(mirror.places.of(route.table)) {
                mirror.routes.add_leftover(id, was_at);
                mirror.routes.set_presence(id, Presence::Absent);
            }
            mirror.routes.mark_outdated(id);
            mirror.routes.schedule(id, Priority::Routine);
        }
    }

    /// Records what a route should be, or with `None` that there should be none.
    ///
    /// Returns how far the kernel is with it. [`Fib::poll_report`] tells when that changes.
    pub fn set(
        &mut self,
        now: Time,
        table: Table,
        prefix: IpNet,
        forwarding: Option<&Forwarding>,
    ) -> Installation {
        self.set_with_backups(now, table, prefix, forwarding, &|_| false)
    }

    /// Like [`Fib::set`]. `is_backup` picks the gateways that are not wanted but still lead to the
    /// prefix, as drained ones do. On those the route can wait for the rest of its group.
    pub fn set_with_backups(
        &mut self,
        now: Time,
        table: Table,
        prefix: IpNet,
        forwarding: Option<&Forwarding>,
        is_backup: &dyn Fn(&Gateway) -> bool,
    ) -> Installation {
        let id = match self.mirror.routes.find(table, &prefix) {
            Some(id) => id,
            None if forwarding.is_none() => return Installation::Installed,
            None => self.mirror.routes.add(table, prefix),
        };
        let next_hops = forwarding.and_then(Forwarding::next_hops);
        let retagged = next_hops.and_then(|it| self.retag(id, it));
        let forwarding = retagged.as_ref().or(forwarding);
        let stays_narrowed = next_hops.is_some() && self.writer.narrowed.selected(id) == next_hops;
        if !stays_narrowed {
            self.writer.narrowed.forget(id);
            if self.mirror.routes[id].forwarding.as_ref() != forwarding {
                self.change(now, id, forwarding.cloned());
            }
        }
        let installation = self.mirror.installation(id);
        if installation == Installation::Pending {
            self.reports.add_pending(id);
            if self.mirror.is_astray(id, is_backup) {
                self.mirror.routes.schedule(id, Priority::Repair);
            }
        }
        installation
    }

    /// A drain is reaching the routes behind this anchor, so those that can wait for the others do.
    /// The anchor itself need not show it: the drain of its whole switch changes none of its next
    /// hops, and IPv6 may come first on a session of its own.
    pub fn expect_changes_behind(&mut self, now: Time, anchor: RouterId) {
        self.repair.anchors.begin_leads(now, anchor, &mut self.mirror.groups);
    }

    /// A relay says that the routes behind this anchor are about to lose their gateways on these
    /// ports. Returns whether that is news to any group.
    pub fn expect_loss(&mut self, now: Time, anchor: RouterId, ports: &[IfIndex]) -> bool {
        self.repair.anchors.noticed(now, anchor, ports, &mut self.mirror.groups)
    }

    /// The set with the tag that the route's group needs, if that is not the caller's to choose.
    fn retag(&self, id: RouteId, set: &NextHopSet) -> Option<Forwarding> {
        let (mirror, route) = (&self.mirror, &self.mirror.routes[id]);
        let tag = if route.group().is_some_and(|group| mirror.groups[group].is_shared) {
            None
        } else if mirror.settings.form(route.table).buckets().is_some() {
            // With a group of its own, a route never has to move, which would rehash all its flows.
            Some(Tag::Route(id.into()))
        } else {
            return None;
        };
        Some(Forwarding::Via(mirror.sets.with_tag(set, tag)))
    }

    fn change(&mut self, now: Time, id: RouteId, forwarding: Option<Forwarding>) {
        let mirror = &mut self.mirror;
        // The kernel may take the route as it is now.
        mirror.routes.lift_refusal(id);
        let route = &mirror.routes[id];
        if !matches!(route.table, Table::Main | Table::Vrf(_))
            && let Some(changes) = &mut self.side_changes
        {
            changes.insert(route.prefix.into());
        }
        if route.table == Table::Main
            && let Some(anchor) = RouterId::of_host_route(&route.prefix)
            && let Some(old) = route.next_hops()
        {
            let new = forwarding.as_ref().and_then(Forwarding::next_hops);
            self.repair.anchors.changed(now, anchor, old, new, &mut mirror.groups);
        }
        match (mirror.routes[id].group(), &forwarding) {
            // The route stays on its group, and `repair` decides which of the two changes.
            (Some(group_id), Some(Forwarding::Via(next_hops))) => {
                let group = &mut mirror.groups[group_id];
                if let Some(old) = mirror.routes[id].next_hops() {
                    group.remove_request(old);
                }
                group.add_request(id, next_hops);
                self.repair.record_change(now, group);
                mirror.groups.touched.insert(group_id);
            }
            (group, _) => {
                if let (Some(group), Some(Forwarding::Discard)) = (group, &forwarding) {
                    // The route points at its group until the discard route has been written.
                    mirror.groups[group].vacated = mirror.pipeline.open_batch();
                }
                mirror.leave(id);
                mirror.routes.mark_outdated(id);
                mirror.routes.schedule(id, Priority::Routine);
            }
        }
        mirror.routes[id].forwarding = forwarding;
    }

    /// Removes the routes that `keep` does not pick.
    pub fn retain(&mut self, now: Time, keep: impl Fn(Table, &IpNet) -> bool) {
        let is_unwanted = |it: &Route| it.forwarding.is_some() && !keep(it.table, &it.prefix);
        for id in self.mirror.routes.ids(is_unwanted) {
            if let Some(changes) = &mut self.side_changes {
                let route = &self.mirror.routes[id];
                changes.insert(Destination::of(route.table, route.prefix));
            }
            self.writer.narrowed.forget(id);
            self.change(now, id, None);
        }
    }

    /// Has the route looked at ahead of others, or forgets it if it has gone before it was written.
    pub fn expedite(&mut self, table: Table, prefix: &IpNet, priority: Priority) {
        if let Some(id) = self.mirror.routes.find(table, prefix) {
            self.mirror.routes.schedule(id, priority);
            self.mirror.routes.remove_if_never_written(id);
        }
    }

    /// Has a route written again, although the back end should have it.
    pub fn rewrite(&mut self, table: Table, prefix: &IpNet) {
        if let Some(id) = self.mirror.routes.find(table, prefix) {
            self.mirror.routes.mark_outdated(id);
            self.mirror.routes.schedule(id, Priority::Routine);
        }
    }

    /// Has a route deleted and then added. Linux ignores an IPv4 route that replaces its equal.
    pub fn recreate(&mut self, table: Table, prefix: &IpNet) {
        if let Some(id) = self.mirror.routes.find(table, prefix)
            && self.mirror.routes[id].state() == routes::State::Idle
        {
            self.mirror.delete_route(id);
            self.mirror.routes.schedule(id, Priority::Routine);
        }
    }

    /// Has all routes written again. One of each group goes first.
    pub fn rewrite_all(&mut self) {
        let Mirror { routes, groups, .. } = &mut self.mirror;
        for id in routes.ids(|_| true) {
            routes.mark_outdated(id);
            routes.schedule(id, Priority::Routine);
        }
        for (_, group) in groups.iter() {
            group.routes.iter().take(1).for_each(|&id| routes.schedule(id, Priority::Repair));
        }
    }

    /// For a back end that may still know ids which we have forgotten.
    pub fn number_nexthops_from(&mut self, number: u32) {
        self.mirror.ids.skip_to(number);
    }

    /// Says what a gateway to that VTEP needs. Call it before any route names one.
    pub fn describe_tunnel(&mut self, tunnel: Tunnel) {
        self.mirror.gateways.tunnels.describe(tunnel);
    }

    /// No route will name its gateways again.
    pub fn forget_tunnel(&mut self, tunnel: &Tunnel) {
        self.mirror.gateways.tunnels.forget(tunnel);
    }

    pub fn set_policy_rules(&mut self, rules: BTreeSet<Rule>) {
        self.rules.set(rules);
    }

    pub fn has_refused_rules(&self) -> bool {
        self.rules.are_refused
    }

    /// Weighs the members of each group whose members are all on these ports.
    pub fn set_port_weights(&mut self, weights: BTreeMap<IfIndex, u16>) {
        if self.mirror.port_weights != weights {
            self.mirror.port_weights = weights;
            let multipath = self.mirror.groups.ids(|group| group.members.len() > 1);
            self.mirror.groups.touched.extend(multipath);
        }
    }

    /// Takes a failed gateway out of every group at once, ahead of the routes that still name it.
    /// It stays out until [`Fib::revalidate`].
    pub fn invalidate(&mut self, gateway: Gateway) {
        self.mirror.invalidate(gateway);
    }

    /// A route that names the gateway from now on really means it.
    pub fn revalidate(&mut self, gateway: Gateway) {
        self.mirror.gateways.revalidate(gateway);
        self.mirror.try_again();
    }

    /// A route that is no longer pending, or that was refused and is being tried again.
    pub fn poll_report(&mut self) -> Option<(Table, IpNet, Installation)> {
        let id = self.mirror.routes.revised.pop().or_else(|| self.reports.poll(&self.mirror))?;
        let route = &self.mirror.routes[id];
        Some((route.table, route.prefix, self.mirror.installation(id)))
    }

    /// Has a route reported that is pending although it has not been set anew.
    pub fn report_later(&mut self, table: Table, prefix: &IpNet) {
        let id = self.mirror.routes.find(table, prefix);
        if let Some(id) = id.filter(|&id| self.mirror.installation(id) == Installation::Pending) {
            self.reports.add_pending(id);
        }
    }

    pub fn has_reports(&self) -> bool {
        !self.mirror.routes.revised.is_empty() || self.reports.has_any(&self.mirror)
    }

    /// The next thing to ask of the kernel. `busy` says that more changes are about to come.
    pub fn plan(&mut self, now: Time, busy: bool) -> Option<Request> {
        if self.is_right() {
            self.refusals.clear();
            if self.mirror.routes.leftovers.is_empty() {
                self.mirror.places.leftovers_have_gone();
            }
        }
        if self.may_widen() {
            for (id, selected) in self.writer.narrowed.take_widened(&mut self.mirror) {
                self.change(now, id, Some(Forwarding::Via(selected)));
            }
        }
        if self.is_retry_due(now) {
            self.refusals.retry(now, &mut self.mirror, &mut self.auditor);
            self.rules.are_due = true;
        }
        self.repair.tick(now);
        if let Some(request) = self.begin_audit(now) {
            return Some(request);
        }
        if !self.auditor.nexthops.is_running() && !self.auditor.nexthops.is_due(now) {
            self.fill_batch(now, busy);
        }
        let ops = self.mirror.pipeline.send()?;
        self.counters.operations += ops.len() as u64;
        if !self.mirror.backend.acknowledges {
            self.answered(now, Vec::new());
        }
        Some(Request::Apply(ops))
    }

    fn may_widen(&self) -> bool {
        self.writer.narrowed.may_widen(&self.mirror) && self.is_tidy()
    }

    fn begin_audit(&mut self, now: Time) -> Option<Request> {
        let Fib { auditor, mirror, .. } = self;
        if auditor.nexthops.is_due(now) && mirror.pipeline.unsent() == 0 {
            auditor.nexthops.begin(now);
            if mirror.backend.can_be_read_back {
                return Some(Request::ReadNexthops);
            }
            // All that can be assumed is that the mirror is right.
            auditor.nexthops.end(now);
            let gateways: BTreeSet<_> = mirror.gateways.objects().map(|(_, id)| id).collect();
            self.refusals.diagnose(now, mirror, |id| gateways.contains(&id));
        }
        if auditor.are_routes_due(now) && mirror.pipeline.is_empty() {
            auditor.routes.begin(now);
            if mirror.backend.can_be_read_back {
                mirror.pipeline.written = Some(Default::default());
                return Some(Request::ReadRoutes);
            }
            auditor.routes.end(now);
        }
        None
    }

    fn fill_batch(&mut self, now: Time, busy: bool) {
        let mirror = &mut self.mirror;
        if mirror.pipeline.outstanding() < REPAIR_WINDOW {
            mirror.gateways.tunnels.mend(mirror.settings.place.protocol, &mut mirror.pipeline);
            mirror.usable_gateways(&std::mem::take(&mut self.refusals.probes));
            self.repair.review_groups(now, mirror, busy);
        }
        // A repair does not share its batch with routine work.
        let window = routine_window(self.auditor.are_routes_due(now), &self.auditor);
        if mirror.pipeline.unsent() > 0 || mirror.pipeline.outstanding() >= window {
            return;
        }
        if mirror.settings.budget.is_some() {
            // The routes may need their room.
            self.repair.delete_empty_groups(now, mirror);
        }
        self.writer.write_routes(mirror, self.refusals.form_limit);
        self.repair.review_groups(now, mirror, busy);
        if !self.auditor.routes.is_running() {
            self.rules.write(&mut mirror.pipeline);
        }
        if mirror.routes.has_unwritten() {
            return;
        }
        // The rest can wait until no route does.
        self.repair.delete_empty_groups(now, mirror);
        if !busy {
            repair::grow_groups(mirror);
        }
        if mirror.pipeline.is_empty() {
            writer::delete_leftovers(mirror);
            if mirror.groups.are_settled() && !self.refusals.awaits_diagnosis() {
                for id in mirror.gateways.take_unused() {
                    mirror.pipeline.push(Op::DeleteNexthop(id));
                }
                mirror.gateways.delete_unused_tunnels(&mut mirror.pipeline);
            }
        }
    }

    /// Takes the kernel's answer to the oldest batch.
    pub fn answered(&mut self, now: Time, refusals: Vec<Refusal>) {
        let mirror = &mut self.mirror;
        mirror.pipeline.record_answer();
        let undos = self.writer.answered(mirror, !refusals.is_empty());
        self.counters.refusals += refusals.len() as u64;
        for refusal in refusals {
            self.rules.refused(&refusal.op);
            mirror.pipeline.record_refusal(&refusal.op);
            self.refusals.record(now, mirror, refusal, &undos);
        }
        self.rules.answered(&mirror.pipeline);
        if self.refusals.awaits_diagnosis() && !self.auditor.nexthops.is_running() {
            self.auditor.request(Audit::Nexthops);
        }
        self.refusals
            .gateways
            .retain(|gateway| !mirror.gateways.is_made(gateway, &mirror.pipeline));
        mirror.routes.wake_after_answer();
        mirror.groups.wake_after_answer();
        self.reports.kernel_answered();
    }

    /// Something may have changed our entries.
    pub fn request_audit(&mut self, scope: Audit) {
        self.auditor.request(scope);
    }

    /// Takes the answer to [`Request::ReadNexthops`]. Returns how many of ours were missing or
    /// altered.
    pub fn nexthops_read(&mut self, now: Time, nexthops: &[KernelNexthop]) -> u64 {
        self.auditor.nexthops.end(now);
        let faults = audit::reconcile(&mut self.mirror, nexthops);
        self.counters.repairs += faults;
        if self.refusals.awaits_diagnosis() {
            let existing: BTreeSet<_> = nexthops.iter().map(|found| found.id).collect();
            self.refusals.diagnose(now, &mut self.mirror, |id| existing.contains(&id));
        }
        faults
    }

    /// Takes the answer to [`Request::ReadRoutes`], which has no routes if the read has failed.
    pub fn routes_read(&mut self, now: Time, snapshot: Snapshot) {
        self.rules.audited(&snapshot, &self.mirror.places);
        match snapshot.routes {
            Some(routes) => {
                self.counters.repairs += self.mirror.gateways.tunnels_read(&snapshot.tunnels);
                self.auditor.routes_read(routes);
            }
            None => {
                self.auditor.routes.end(now);
                self.mirror.pipeline.written = None;
            }
        }
    }

    /// Compares a slice of the routes that were read. After the last, returns how many of ours were
    /// missing or altered.
    pub fn compare_routes(&mut self, now: Time) -> u64 {
        let faults = self.auditor.compare_routes(now, &mut self.mirror).unwrap_or(0);
        self.counters.repairs += faults;
        faults
    }

    /// Gives back the room of routes that have gone.
    pub fn shrink(&mut self) {
        self.mirror.routes.shrink();
        self.mirror.groups.shrink();
        self.reports.shrink();
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let pipeline = &self.mirror.pipeline;
        let can_review =
            !self.auditor.nexthops.is_running() && pipeline.outstanding() < REPAIR_WINDOW;
        let review = if can_review { self.repair.review_deadline() } else { None };
        let awaits_answer = self.auditor.nexthops.is_idle() && !pipeline.is_empty();
        let audit = if awaits_answer { None } else { self.auditor.deadline() };
        [self.refusals.deadline(), self.repair.sweep_deadline(), audit, review]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn is_retry_due(&self, now: Time) -> bool {
        self.refusals.deadline().is_some_and(|at| at <= now)
    }

    /// The gateways that the kernel does not take at present.
    pub fn refused_gateways(&self) -> &BTreeSet<Gateway> {
        &self.refusals.gateways
    }

    /// Names the refused gateways that the next retry is to try, although no route has them.
    pub fn set_needed_gateways(&mut self, gateways: BTreeSet<Gateway>) {
        self.refusals.needed_gateways = gateways;
    }

    /// The latest refusal, until the kernel is right again.
    pub fn latest_refusal(&self) -> Option<&Refusal> {
        self.refusals.latest.as_ref()
    }

    pub fn has_routes_to_write(&self) -> bool {
        self.mirror.routes.has_unwritten()
    }

    /// Whether [`Fib::plan`] could get further right now, although it has just returned nothing.
    pub fn has_work(&self) -> bool {
        let window = routine_window(self.auditor.routes.deadline().is_some(), &self.auditor);
        let can_write =
            !self.auditor.nexthops.is_running() && self.mirror.pipeline.outstanding() < window;
        can_write && self.mirror.routes.has_queued()
            || self.auditor.is_comparing() && self.mirror.pipeline.is_empty()
            || self.may_widen()
    }

    /// Whether the kernel has answered all that it was asked.
    pub fn is_answered(&self) -> bool {
        self.mirror.pipeline.outstanding() == 0 && !self.auditor.nexthops.is_running()
    }

    /// Whether packets go where they should, as far as the kernel allows.
    pub fn forwards_as_wanted(&self) -> bool {
        !self.has_routes_to_write()
            && self.refusals.probes.is_empty()
            && self.mirror.groups.are_settled()
            && self.mirror.pipeline.is_empty()
            && self.auditor.is_idle()
            && !self.rules.are_due
    }

    /// Whether, beyond that, all that is no longer needed has been deleted.
    pub fn is_idle(&self) -> bool {
        self.is_tidy() && !self.writer.narrowed.may_widen(&self.mirror)
    }

    fn is_tidy(&self) -> bool {
        self.forwards_as_wanted()
            && self.mirror.groups.first_in(groups::State::Empty).is_none()
            && !self.mirror.routes.leftovers_are_due
            && !self.mirror.gateways.tunnels.has_work()
    }

    /// Whether, beyond that, the kernel refuses nothing.
    pub fn is_right(&self) -> bool {
        self.is_idle() && !self.refusals.will_retry()
    }

    /// Each route, with what it should be.
    pub fn routes(&self) -> impl Iterator<Item = (Table, IpNet, &Forwarding)> {
        let routes = self.mirror.routes.iter();
        routes
            .filter_map(|(_, route)| Some((route.table, route.prefix, route.forwarding.as_ref()?)))
    }

    /// What the route should be.
    pub fn forwarding(&self, table: Table, prefix: &IpNet) -> Option<&Forwarding> {
        self.mirror.routes[self.mirror.routes.find(table, prefix)?].forwarding.as_ref()
    }

    /// Whether the budget leaves the route fewer next hops than it was given.
    pub fn is_narrowed(&self, table: Table, prefix: &IpNet) -> bool {
        let id = self.mirror.routes.find(table, prefix);
        id.is_some_and(|id| self.writer.narrowed.selected(id).is_some())
    }

    pub fn narrowed_count(&self) -> usize {
        self.writer.narrowed.count()
    }

    pub fn usage(&self) -> Usage {
        self.mirror.usage
    }

    pub fn installation(&self, table: Table, prefix: &IpNet) -> Installation {
        let id = self.mirror.routes.find(table, prefix);
        id.map_or(Installation::Installed, |id| self.mirror.installation(id))
    }

    pub fn kernel_entry(&self, table: Table, prefix: &IpNet) -> Option<KernelEntry<'_>> {
        let route = &self.mirror.routes[self.mirror.routes.find(table, prefix)?];
        route.is_present().then(|| match route.group().map(|id| &self.mirror.groups[id]) {
            Some(it) => KernelEntry::Group {
                id: it.nexthop,
                members: &it.members,
                weights: &it.spread.weights,
            },
            None => KernelEntry::Discard,
        })
    }

    /// Where the main table is.
    pub fn place(&self) -> Place {
        self.mirror.places.present
    }

    /// The same, after the other places where routes of ours may be.
    pub fn places(&self) -> Vec<Place> {
        let places = &self.mirror.places;
        let earlier = places.earlier.iter().copied().filter(|&place| place != places.present);
        earlier.chain([places.present]).collect()
    }

    pub fn has_gateway(&self, gateway: &Gateway) -> bool {
        self.mirror.gateways.id(gateway).is_some()
    }

    pub fn has_gateway_on(&self, port: IfIndex) -> bool {
        self.mirror.gateways.objects().any(|(gateway, _)| gateway.port == port)
    }

    pub fn has_entries(&self) -> bool {
        self.route_count(|_| true)
            + self.group_count()
            + self.gateway_count()
            + self.mirror.gateways.tunnels.count()
            > 0
            || !self.mirror.routes.leftovers.is_empty()
    }

    /// How many routes the kernel has in the tables that `counts` picks.
    pub fn route_count(&self, counts: impl Fn(Table) -> bool) -> usize {
        self.mirror.routes.count(counts)
    }

    pub fn group_count(&self) -> usize {
        self.mirror.groups.count()
    }

    pub fn gateway_count(&self) -> usize {
        self.mirror.gateways.objects().count()
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }
}
