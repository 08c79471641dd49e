//! Turns the FIB's operations, which are made for Linux, into what fpmsyncd needs.
//!
//! - A group is sent just before its first route, and deleted just after its last. fpmsyncd never
//!   deletes from APPL_DB a group that no route has used.
//! - Even a single next hop is a group, so that a route does not change its [`Kind`] when it loses
//!   or gains paths.
//! - Each connection defines all ids anew, since fpmsyncd may have restarted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;

use super::message::{BGP, Kind, Member, Message, Target};
use super::record::{Entry, Held, Record};
use super::vrfs::{Found, VrfDevice, Vrfs};
use crate::fib::backend::{self, KernelNexthop, NexthopId, NexthopKind, Op, Spread};
use crate::fib::{Destination, VrfTable};
use crate::nexthop::{Gateway, weights};
use crate::types::Family;

/// Past this many, the older doubts are dropped although nothing has been answered.
const MOST_DOUBTS: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Translator {
    pub uses_groups: bool,
    /// A warm fpmsyncd keeps only the last message for each route, so a deletion before it is lost.
    /// `Some` until it has reconciled, with the kinds whose fields may then be left over.
    left_over: Option<BTreeSet<(Destination, Kind)>>,
    record: Record,
    vrfs: Vrfs,
    /// The FIB's gateways and groups.
    gateways: BTreeMap<NexthopId, Gateway>,
    groups: BTreeMap<NexthopId, Arc<[Member]>>,
    /// The ids that this connection has defined, and the groups that a route on it has used.
    defined: BTreeSet<NexthopId>,
    used: BTreeSet<NexthopId>,
    /// What the chip may hold from before this connection, and it has not written since.
    strays: BTreeSet<(Destination, Option<Kind>)>,
    /// Likewise, the groups whose deletion may have been lost.
    stray_groups: BTreeMap<NexthopId, Vec<Member>>,
    /// These two are for the caller to take.
    pub messages: Vec<Message>,
    pub entries: Vec<Entry>,
}

impl Translator {
    /// Takes what earlier runs have sent.
    pub fn restore(&mut self, record: Record) {
        self.record = record;
    }

    pub fn vrfs(&self) -> &Vrfs {
        &self.vrfs
    }

    /// Returns the tables that have got another device.
    pub fn set_vrfs(&mut self, devices: Vec<VrfDevice>) -> Vec<VrfTable> {
        let renewed = self.vrfs.replace(devices);
        let found = self.vrfs.claim(Vec::new());
        self.strays.extend(found.into_iter().map(|(destination, kind)| (destination, Some(kind))));
        renewed
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn shrink(&mut self) {
        self.record.routes.shrink_to_fit();
    }

    pub fn enter(&mut self, entry: Entry) {
        self.record.apply(&entry);
        self.entries.push(entry);
        if self.record.doubts[1].routes.len() > MOST_DOUBTS {
            self.enter(Entry::Age);
        }
    }

    /// Starts over for a new FIB, which is to adopt these groups. Returns them as it takes them.
    pub fn hand_over(&mut self, groups: &BTreeSet<NexthopId>, protocol: u8) -> Vec<KernelNexthop> {
        let members = |id| Arc::from(self.record.groups[id].members.as_slice());
        self.groups = groups.iter().map(|id| (*id, members(id))).collect();
        let members = self.groups.values().flat_map(|members| members.iter());
        self.gateways = members.map(|member| (member.id, member.gateway)).collect();

        let gateways = self.gateways.iter().map(|(&id, &it)| (id, NexthopKind::Gateway(it)));
        let groups = self.groups.iter().map(|(&id, members)| {
            let weights =
                weights::unless_equal(members.iter().map(|it| it.weight.into()).collect());
            let members = members.iter().map(|member| member.id).collect();
            (id, NexthopKind::Group(members, Spread { weights, buckets: None }))
        });
        gateways.chain(groups).map(|(id, kind)| KernelNexthop { id, protocol, kind }).collect()
    }

    /// `found` are routes that the chip is known to have, whoever has written them.
    pub fn begin_connection(&mut self, found: Vec<Found>, is_warm: bool) {
        let mut found = self.vrfs.claim(found);
        found.extend(
            std::mem::replace(&mut self.left_over, is_warm.then(BTreeSet::new))
                .into_iter()
                .flatten(),
        );
        (self.defined, self.used) = Default::default();
        let Record { routes, doubts, .. } = &self.record;
        let held = routes.iter().map(|(&destination, held)| (destination, held.kind()));
        self.strays.extend(held.chain(found).map(|(destination, kind)| (destination, Some(kind))));
        self.strays.extend(doubts.iter().flat_map(|doubts| &doubts.routes));
        self.stray_groups.extend(doubts.iter().flat_map(|doubts| doubts.groups.clone()));
    }

    /// Returns the routes that have to be written again, since they have the fields of two kinds.
    pub fn reconciled(&mut self) -> Vec<Destination> {
        let mut mixed = self.left_over.take().unwrap_or_default();
        mixed.retain(|(destination, kind)| {
            self.record.routes.get(destination).is_some_and(|it| it.kind() != *kind)
        });
        self.strays.extend(mixed.iter().map(|&(destination, kind)| (destination, Some(kind))));
        mixed.into_iter().map(|(destination, _)| destination).collect()
    }

    /// Once no stray route is left. Returns whether there were any.
    pub fn delete_stray_groups(&mut self, most: usize) -> bool {
        let groups =
            Vec::from_iter(std::iter::from_fn(|| self.stray_groups.pop_first()).take(most));
        for (id, members) in &groups {
            if !self.record.groups.contains_key(id) {
                self.delete_group(*id, members);
            }
        }
        !groups.is_empty()
    }

    pub fn has_strays(&self) -> bool {
        !self.strays.is_empty() || !self.stray_groups.is_empty()
    }

    pub fn strays(&self) -> impl Iterator<Item = Destination> {
        self.strays.iter().map(|&(destination, _)| destination)
    }

    /// Returns whether the operation writes a route otherwise than it was.
    pub fn translate(&mut self, op: &Op, protocol_of: impl Fn(&Destination) -> u8) -> bool {
        match *op {
            Op::Gateway { id, gateway, .. } => _ = self.gateways.insert(id, gateway),
            Op::Group { id, ref members, ref spread, .. } => self.set_group(id, members, spread),
            Op::DeleteNexthop(id) => {
                self.groups.remove(&id);
                if self.gateways.remove(&id).is_some() && self.defined.remove(&id) {
                    self.messages.push(Message::DeleteNexthop(id));
                }
            }
            Op::Route { prefix, place, target, .. } => {
                let destination = super::destination(prefix, place);
                return self.write_route(destination, protocol_of(&destination), target);
            }
            Op::DeleteRoute { prefix, place } => {
                let destination = super::destination(prefix, place);
                self.take_kinds(destination);
                let old = self.record.routes.get(&destination).copied();
                self.delete_route(destination);
                self.delete_if_unused(old);
            }
            // A config that needs rules or tunnels is refused.
            Op::Rule(_)
            | Op::DeleteRule(_)
            | Op::TunnelGateway { .. }
            | Op::Tunnel { .. }
            | Op::DeleteTunnel(_) => {}
        }
        false
    }

    fn set_group(&mut self, id: NexthopId, members: &[NexthopId], spread: &Spread) {
        let weights = spread.weights.iter().map(|&it| it as u8).chain(std::iter::repeat(1));
        let member = |(&id, weight)| Some(Member { id, gateway: *self.gateways.get(&id)?, weight });
        let members: Arc<[_]> = members.iter().zip(weights).filter_map(member).collect();
        self.groups.insert(id, members.clone());
        if self.record.groups.contains_key(&id) {
            self.define_group(id, members);
        }
    }

    fn define_group(&mut self, id: NexthopId, members: Arc<[Member]>) {
        for member in members.iter().filter(|member| self.defined.insert(member.id)) {
            self.messages.push(Message::Nexthop(member.id, member.gateway));
        }
        self.defined.insert(id);
        self.enter(Entry::Group(id, members.to_vec()));
        self.messages.push(Message::Group(id, members));
    }

    fn write_route(
        &mut self,
        destination: Destination,
        protocol: u8,
        target: backend::Target,
    ) -> bool {
        let (target, held) = match target {
            backend::Target::Discard => (Target::Discard, Held::Discard),
            backend::Target::Nexthop(id) => {
                let members = self.groups[&id].clone();
                if self.uses_groups && !members[0].gateway.address.is_unspecified() {
                    if !self.defined.contains(&id) {
                        self.define_group(id, members);
                    }
                    if self.vrfs.key(destination).is_some() {
                        self.used.insert(id);
                    }
                    (Target::Group(id), Held::Group(id))
                } else {
                    (Target::Inline(members), Held::Inline(id))
                }
            }
        };
        let before = self.record.routes.get(&destination).copied();
        if self.take_kinds(destination).iter().any(|&kind| kind != held.kind()) {
            self.delete_route(destination);
        }
        if self.record.routes.get(&destination) != Some(&held) {
            self.enter(Entry::Route(destination, held));
        }
        self.messages.extend(self.vrfs.key(destination).map(|key| Message::Route {
            key,
            protocol,
            target,
        }));
        self.delete_if_unused(before);
        before != Some(held)
    }

    /// The kinds that the chip may have of a route, which then is no stray any more.
    fn take_kinds(&mut self, destination: Destination) -> Vec<Kind> {
        let range = (destination, None)..=(destination, Some(Kind::Discard));
        let strays = self.strays.extract_if(range, |_| true).filter_map(|(_, kind)| kind);
        let kinds =
            Vec::from_iter(strays.chain(self.record.routes.get(&destination).map(|it| it.kind())));
        if let Some(left_over) = &mut self.left_over {
            left_over.extend(kinds.iter().map(|&kind| (destination, kind)));
        }
        kinds
    }

    fn delete_route(&mut self, destination: Destination) {
        self.enter(Entry::DeleteRoute(destination));
        self.messages.extend(self.vrfs.key(destination).map(Message::DeleteRoute));
    }

    fn delete_if_unused(&mut self, left: Option<Held>) {
        if let Some(Held::Group(id)) = left
            && let Some(group) = self.record.groups.get(&id).filter(|group| group.routes == 0)
        {
            self.delete_group(id, &group.members.clone());
        }
    }

    /// An fpmsyncd that has restarted deletes a group only after it has seen a route on it. So one
    /// is made and deleted, to the unspecified address, which no packet has.
    fn delete_group(&mut self, id: NexthopId, members: &[Member]) {
        if !self.used.remove(&id) {
            let prefix =
                IpNet::from(Family::of_address(members[0].gateway.address).default_route().addr());
            self.define_group(id, members.into());
            self.messages.push(Message::Route {
                key: prefix.into(),
                protocol: BGP,
                target: Target::Group(id),
            });
            self.delete_route(prefix.into());
        }
        self.defined.remove(&id);
        self.enter(Entry::DeleteGroup(id));
        self.messages.push(Message::DeleteNexthop(id));
    }
}
