//! Our copy of our part of the kernel: routes point at groups, and groups at gateways.
//!
//! The methods here keep the three consistent with each other, and with the operations that are on
//! their way to the kernel. They decide nothing.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::backend::{Capabilities, Mode, Op, Place, Replaces, Spread};
use super::gateways::{Gateways, Ids};
use super::groups::{self, Condition, Form, Group, Groups};
use super::pipeline::Pipeline;
use super::routes::{GroupId, Membership, Presence, Priority, RouteId, Routes, State};
use super::tables::{Places, Table};
use super::usage::{Budget, Usage};
use crate::nexthop::{Forwarding, Gateway, Installation, NextHopSet, NextHopSets, weights};
use crate::types::{Family, IfIndex, PerFamily};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// That of the main table. The others' follow from it.
    pub place: Place,
    /// The preferred source addresses that are usable now.
    pub sources: PerFamily<Option<IpAddr>>,
    pub max_groups: usize,
    /// What a chip can hold.
    pub budget: Option<Budget>,
    /// Makes the groups of the main table resilient, with this many buckets.
    pub buckets: Option<u16>,
    /// Bit n does the same for policy table n.
    pub resilient_policy_tables: u64,
    /// And this for [`Table::Override`].
    pub resilient_overrides: bool,
    /// Route writes in a batch.
    pub batch: usize,
}

impl Settings {
    /// A tenant's packets must not leave with an address of the fabric.
    pub(super) fn source(&self, table: Table, prefix: &IpNet) -> Option<IpAddr> {
        self.sources[Family::of(prefix)].filter(|_| !matches!(table, Table::Vrf(_)))
    }

    /// The form that the groups of a table should have.
    pub(super) fn form(&self, table: Table) -> Form {
        match table {
            Table::Policy(index) if self.resilient_policy_tables >> index & 1 == 0 => {
                Form::Weighted
            }
            Table::Override if !self.resilient_overrides => Form::Weighted,
            Table::Vrf(_) => Form::Weighted,
            _ => Form::with_buckets(self.buckets),
        }
    }
}

pub(super) struct Mirror {
    pub settings: Settings,
    pub backend: Capabilities,
    pub places: Places,
    pub sets: NextHopSets,
    pub routes: Routes,
    pub groups: Groups,
    /// Of the groups.
    pub usage: Usage,
    pub gateways: Gateways,
    pub ids: Ids,
    pub pipeline: Pipeline,
    /// Multiplies the weights of the groups whose members are all on these ports.
    pub port_weights: BTreeMap<IfIndex, u16>,
}

impl Mirror {
    pub fn new(settings: Settings, backend: Capabilities, sets: NextHopSets) -> Mirror {
        Mirror {
            settings,
            backend,
            places: Places { present: settings.place, earlier: Default::default() },
            sets,
            routes: Routes::default(),
            groups: Groups::default(),
            usage: Usage::default(),
            gateways: Gateways::default(),
            ids: Ids::default(),
            pipeline: Pipeline::default(),
            port_weights: BTreeMap::new(),
        }
    }

    pub fn protocol(&self) -> u8 {
        self.settings.place.protocol
    }

    /// Whether the back end can give the group this many members, and has room for them.
    pub fn can_replace(&self, group: &Group, width: usize) -> bool {
        let old = group.members.len();
        let is_able = match self.backend.replaces {
            Replaces::All => width > 0,
            Replaces::Multipath => old > 1 && width > 1,
            Replaces::None => false,
        };
        let fits = |budget: Budget| budget.holds(self.usage.without(old).with(width));
        is_able && (width <= old || self.settings.budget.is_none_or(fits))
    }

    pub fn installation(&self, id: RouteId) -> Installation {
        let route = &self.routes[id];
        let forwards_as_selected = match (&route.forwarding, route.group()) {
            (None, _) => return Installation::Installed,
            (Some(Forwarding::Discard), _) => route.presence() == Presence::Current,
            (Some(Forwarding::Via(_)), None) => false,
            (Some(Forwarding::Via(next_hops)), Some(group)) => {
                let group = &self.groups[group];
                (route.is_present() || self.routes.leftovers.contains_key(&id))
                    && self.pipeline.is_answered(group.written)
                    && group.condition != Condition::Refused
                    && !group.is_abandoned
                    && next_hops.contains_all(&group.members)
            }
        };
        match route.state() {
            State::Writing => Installation::Pending,
            _ if forwards_as_selected => Installation::Installed,
            State::Refused => Installation::Refused,
            _ => Installation::Pending,
        }
    }

    /// Whether the route's group sends some packets to a gateway that does not lead to its prefix,
    /// and is not about to be hidden.
    pub fn is_astray(&self, id: RouteId, is_backup: &dyn Fn(&Gateway) -> bool) -> bool {
        let route = &self.routes[id];
        let (Some(next_hops), Some(group)) = (route.next_hops(), route.group()) else {
            return false;
        };
        let group = &self.groups[group];
        let leads_there = |member: &Gateway| next_hops.contains(member) || is_backup(member);
        let mut shown = group.members.iter().filter(|member| !group.hides(member)).peekable();
        shown.peek().is_none() || !shown.all(leads_there)
    }

    /// Those of `wanted` that can be used, or `None` while some are still being made.
    pub fn usable_gateways(&mut self, wanted: &[Gateway]) -> Option<Box<[Gateway]>> {
        let protocol = self.protocol();
        self.gateways.prepare(wanted, protocol, &mut self.ids, &mut self.pipeline)
    }

    pub fn have_all_failed(&self, set: &NextHopSet) -> bool {
        set.gateways.iter().all(|gateway| self.gateways.is_invalid(gateway))
    }

    /// Puts a route on a group, and has it ask for `next_hops` there.
    pub fn join(&mut self, id: RouteId, group_id: GroupId, next_hops: NextHopSet) {
        self.leave(id);
        if self.groups[group_id].state() == groups::State::Empty {
            self.groups.set_state(group_id, groups::State::Settled);
            self.groups.touched.insert(group_id);
        }
        let (route, group) = (&mut self.routes[id], &mut self.groups[group_id]);
        group.add_request(id, &next_hops);
        route.forwarding = Some(Forwarding::Via(next_hops));
        route.membership = Some(Membership::new(group_id, group.routes.len()));
        group.routes.push(id);
    }

    /// Takes a route off its group, if it is on one.
    pub fn leave(&mut self, id: RouteId) {
        let route = &mut self.routes[id];
        let (Some(membership), Some(next_hops)) = (route.membership.take(), route.next_hops())
        else {
            return;
        };
        let group = &mut self.groups[membership.group];
        group.remove_request(next_hops);
        group.routes.swap_remove(membership.index());
        if let Some(&moved) = group.routes.get(membership.index()) {
            self.routes[moved].membership = Some(membership);
        }
        self.groups.touched.insert(membership.group);
    }

    pub fn delete_route(&mut self, id: RouteId) {
        let route = &self.routes[id];
        if route.is_present() {
            let place = Place { protocol: route.protocol, ..self.places.of(route.table) };
            self.pipeline.push(Op::DeleteRoute { prefix: route.prefix, place });
        }
        self.routes.set_presence(id, Presence::Absent);
        self.leave(id);
    }

    pub fn schedule_routes_of(&mut self, group: GroupId, priority: Priority) {
        for &route in &self.groups[group].routes {
            self.routes.schedule(route, priority);
        }
    }

    /// Records a group that the kernel has, or is about to be asked for.
    pub fn add_group(&mut self, group: Group) -> GroupId {
        self.gateways.exchange(&[], &group.members);
        self.usage = self.usage.with(group.members.len());
        self.groups.insert(group)
    }

    pub fn create_group(
        &mut self,
        set: NextHopSet,
        members: Box<[Gateway]>,
        form: Form,
    ) -> GroupId {
        if form == Form::Single
            && let Some(nexthop) = self.gateways.id(&members[0])
        {
            let members = [members[0]].into();
            return self.add_group(Group::new(nexthop, set, members, Spread::default(), form));
        }
        let spread =
            Spread { weights: self.weights(&set, &members, form), buckets: form.buckets() };
        let group = Group::new(self.ids.allocate(), set, members, spread, form);
        let id = self.add_group(group);
        self.write_group(id, Mode::Create);
        id
    }

    /// If the back end cannot do that, the group's routes move.
    pub fn replace_members(&mut self, id: GroupId, members: Box<[Gateway]>) {
        let group = &self.groups[id];
        let weights = self.weights(&group.intended, &members, group.form);
        let is_unchanged = group.members == members && group.spread.weights == weights;
        if is_unchanged && group.condition != Condition::Altered {
            return;
        }
        if !self.can_replace(group, members.len()) {
            return self.freeze(id);
        }
        self.groups[id].spread.weights = weights;
        self.record_members(id, members);
        self.write_group(id, Mode::Replace);
    }

    /// The set's own weights, times those of the members' ports.
    fn weights(&self, set: &NextHopSet, members: &[Gateway], form: Form) -> Box<[u16]> {
        let by_port = members.iter().all(|member| self.port_weights.contains_key(&member.port));
        if form == Form::Even || set.weights.is_empty() && !by_port {
            return Box::default();
        }
        let share = |member: &Gateway| {
            let port_weight = if by_port { self.port_weights[&member.port] } else { 1 };
            u64::from(set.weight_of(member)) * u64::from(port_weight)
        };
        weights::from_shares(&members.iter().map(share).collect::<Vec<_>>())
    }

    /// Changes our copy alone.
    pub fn record_members(&mut self, id: GroupId, members: Box<[Gateway]>) {
        self.gateways.exchange(&self.groups[id].members, &members);
        self.usage = self.usage.without(self.groups[id].members.len()).with(members.len());
        self.groups[id].members = members;
    }

    pub fn write_group(&mut self, id: GroupId, mode: Mode) {
        let protocol = self.protocol();
        let group = &mut self.groups[id];
        let members = group.members.iter().filter_map(|member| self.gateways.id(member)).collect();
        let spread = group.spread.clone();
        group.written =
            self.pipeline.push(Op::Group { id: group.nexthop, members, spread, protocol, mode });
        if group.condition == Condition::Altered {
            group.condition = Condition::InSync;
        }
    }

    /// Gives up changing a group. Its routes move to new ones.
    pub fn freeze(&mut self, id: GroupId) {
        self.groups.unlist(id);
        self.groups[id].condition = Condition::Frozen;
        self.schedule_routes_of(id, Priority::Repair);
    }

    /// Leaves a group with a member that has failed. Its routes are rewritten or deleted in turn.
    fn abandon(&mut self, id: GroupId) {
        if !std::mem::replace(&mut self.groups[id].is_abandoned, true) {
            self.gateways.exchange(&self.groups[id].members, &[]);
            self.freeze(id);
            self.groups.touched.insert(id);
        }
    }

    /// Deletes a group from the kernel, and with it its routes.
    pub fn delete_group(&mut self, id: GroupId) {
        if !self.backend.shrinks_groups && !self.groups[id].routes.is_empty() {
            return self.abandon(id);
        }
        if self.groups[id].form != Form::Single {
            self.pipeline.push(Op::DeleteNexthop(self.groups[id].nexthop));
        }
        self.group_vanished(id);
    }

    /// Forgets a group, and returns the routes that were on it.
    pub fn dissolve(&mut self, id: GroupId) -> Vec<RouteId> {
        let group = self.groups.remove(id);
        if !group.is_abandoned {
            self.gateways.exchange(&group.members, &[]);
        }
        self.usage = self.usage.without(group.members.len());
        for &route in &group.routes {
            self.routes[route].membership = None;
        }
        group.routes
    }

    /// The kernel has deleted a group, and silently its routes too.
    pub fn group_vanished(&mut self, id: GroupId) {
        for route in self.dissolve(id) {
            self.routes.set_presence(route, Presence::Absent);
            self.routes.lift_refusal(route);
            self.routes.schedule(route, Priority::Routine);
        }
    }

    /// Takes a failed gateway out of every group. Linux needs just one operation for that.
    pub fn invalidate(&mut self, gateway: Gateway) {
        let Some(nexthop) = self.gateways.invalidate(gateway) else { return };
        for id in self.groups.ids(|group| group.lead.is_some() && *group.members == [gateway]) {
            self.restore_hidden_members(id);
        }
        if self.backend.shrinks_groups {
            self.gateway_vanished(gateway);
        } else {
            for id in self.groups_with(&gateway) {
                let others = self.groups[id].members.iter().filter(|&&member| member != gateway);
                match others.copied().collect::<Box<[_]>>() {
                    others if self.can_replace(&self.groups[id], others.len()) => {
                        self.replace_members(id, others)
                    }
                    _ => self.abandon(id),
                }
            }
        }
        self.pipeline.push(Op::DeleteNexthop(nexthop));
    }

    /// The group's last member is about to go. Its routes would go with it, although those that
    /// have not followed their anchor still have the members that it hides.
    fn restore_hidden_members(&mut self, id: GroupId) {
        let group = &mut self.groups[id];
        let hidden = group.lead.take().into_iter().flat_map(|lead| lead.hidden);
        let is_wanted =
            |it: &Gateway| group.intended.contains(it) && self.gateways.id(it).is_some();
        let members: Box<[_]> = hidden.filter(is_wanted).collect();
        if self.can_replace(&self.groups[id], members.len()) {
            self.replace_members(id, members);
            self.groups.touched.insert(id);
        }
    }

    /// The kernel has deleted a gateway, and silently taken it out of its groups.
    pub fn gateway_vanished(&mut self, gateway: Gateway) {
        for id in self.groups_with(&gateway) {
            let Group { members, spread, .. } = &mut self.groups[id];
            if members.len() == 1 {
                self.group_vanished(id);
                continue;
            }
            self.usage = self.usage.without(members.len()).with(members.len() - 1);
            let index = members.partition_point(|&member| member < gateway);
            spread.weights = weights::without(&spread.weights, index);
            *members = members.iter().copied().filter(|&member| member != gateway).collect();
        }
    }

    fn groups_with(&self, gateway: &Gateway) -> Vec<GroupId> {
        self.groups.ids(|group| !group.is_abandoned && group.members.binary_search(gateway).is_ok())
    }

    /// Queues all that had to wait for a refused or failed entry.
    pub fn try_again(&mut self) {
        self.routes.wake_after_retry();
        self.groups.touch_incomplete();
    }
}
