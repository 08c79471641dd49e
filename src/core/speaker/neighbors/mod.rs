//! All the neighbors: finding the one that an event concerns, and running it.
//!
//! A neighbor is changed only inside [`Neighbors::change`] or [`Neighbors::run`]. These handle its
//! session's events, reconcile it, and set its timer, so no caller has to.

mod bfd;
mod context;
mod derive;
mod diagnosis;
mod established;
mod helper;
mod location;
mod neighbor;

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};
use std::ops::Index;

use slab::Slab;

pub use self::context::{Context, NodeState};
pub use self::established::Markers;
use self::location::Location;
pub use self::neighbor::Neighbor;
use super::event::{ConnectionId, Topic};
use super::routing::{PortChange, Routing};
use super::tenants::Owner;
use crate::bfd::BfdChange;
use crate::nexthop::{Address, Gateway, Port};
use crate::rib::Links;
use crate::session::{Cause, ConnectionKey, Event, Session};
use crate::settings::{self, Config, Peer};
use crate::types::{Endpoints, Family, IfIndex, NeighborId, Role, Speed, Time, is_link_local};
use crate::wire::Update;

struct Slot {
    neighbor: Neighbor,
    /// Its entry in `Neighbors::timers`.
    timer: Option<Time>,
}

pub struct Neighbors {
    slots: Slab<Slot>,
    timers: BTreeSet<(Time, NeighborId)>,
    /// What they were last reconciled with.
    node: NodeState,
    /// Some neighbor has been reconciled since [`Neighbors::take_changed`].
    has_changed: bool,
    retired: BTreeSet<NeighborId>,
    owed_end_of_rib: BTreeSet<NeighborId>,
    /// When an UPDATE was last sent or received.
    last_update: Time,
    connections_refused: u64,
    /// How many there have been. It keeps the connections of a slot's successive neighbors apart.
    made: u32,
    seed: u64,
}

impl Index<NeighborId> for Neighbors {
    type Output = Neighbor;

    fn index(&self, id: NeighborId) -> &Neighbor {
        &self.slots[id.index()].neighbor
    }
}

impl Neighbors {
    pub fn new(now: Time, seed: u64) -> Neighbors {
        Neighbors {
            slots: Slab::new(),
            timers: BTreeSet::new(),
            node: NodeState::default(),
            has_changed: false,
            retired: BTreeSet::new(),
            owed_end_of_rib: BTreeSet::new(),
            last_update: now,
            connections_refused: 0,
            made: 0,
            seed,
        }
    }

    // Running a neighbor.

    /// Changes a neighbor in any way.
    pub fn change<T>(
        &mut self,
        id: NeighborId,
        context: &mut Context,
        act: impl FnOnce(&mut Neighbor, &mut Context) -> T,
    ) -> T {
        self.has_changed = true;
        self.run(id, context, |neighbor, context| {
            let result = act(neighbor, context);
            neighbor.reconcile(context);
            result
        })
    }

    /// Gives a neighbor input that needs no reconciling, such as bytes or a measurement.
    pub fn run<T>(
        &mut self,
        id: NeighborId,
        context: &mut Context,
        act: impl FnOnce(&mut Neighbor, &mut Context) -> T,
    ) -> T {
        let sign = self[id].health.sign();
        let result = act(&mut self.slots[id.index()].neighbor, context);
        loop {
            let neighbor = &mut self.slots[id.index()].neighbor;
            match neighbor.session.poll(context.now) {
                Some(event) => self.handle(id, &event, context),
                None if !context.node.is_exiting
                    && neighbor.forget_at().is_some_and(|at| at <= context.now) =>
                {
                    self.retire(id, context);
                }
                None => break,
            }
        }
        self.has_changed |= self[id].health.sign() != sign;
        self.set_timer(id, context);
        match self[id].established().is_some_and(|it| it.owed.any()) {
            true => self.owed_end_of_rib.insert(id),
            false => self.owed_end_of_rib.remove(&id),
        };
        result
    }

    fn handle(&mut self, id: NeighborId, event: &Event, context: &mut Context) {
        let neighbor = &mut self.slots[id.index()].neighbor;
        neighbor.handle(event, context);
        let changes_state = match event {
            Event::Update(update) => update.end_of_rib.is_some(),
            event => matches!(event, Event::Established(..) | Event::Down { .. }),
        };
        if changes_state {
            neighbor.reconcile(context);
            self.has_changed = true;
        }
        if let Event::Update(update) = event {
            self.last_update = context.now;
            if context.routing.fabric.rib.is_adopting() && self[id].attachment.vrf.is_none() {
                self.confirm_adopted(id, update, context.routing);
            }
        }
    }

    /// A deadline that has moved later, as the hold timer's does with each message, is left to
    /// fire early.
    fn set_timer(&mut self, id: NeighborId, context: &Context) {
        let slot = &mut self.slots[id.index()];
        if let Some(deadline) = slot.neighbor.next_deadline()
            && slot.timer.is_none_or(|timer| deadline < timer)
            && !context.node.is_exiting
        {
            if let Some(old) = slot.timer.replace(deadline) {
                self.timers.remove(&(old, id));
            }
            self.timers.insert((deadline, id));
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.first().map(|&(at, _)| at)
    }

    pub fn run_timers(&mut self, context: &mut Context) {
        while let Some(&(at, id)) = self.timers.first()
            && at <= context.now
        {
            self.timers.pop_first();
            self.slots[id.index()].timer = None;
            self.run(id, context, |neighbor, context| neighbor.session.tick(context.now));
            if self[id].own_deadline().is_some_and(|at| at <= context.now) {
                self.change(id, context, Neighbor::tick);
            }
        }
    }

    pub fn reconcile_all(&mut self, context: &mut Context) {
        self.reconcile_where(context, |_| true);
    }

    fn reconcile_where(&mut self, context: &mut Context, is_concerned: impl Fn(&Neighbor) -> bool) {
        for id in self.ids(is_concerned) {
            self.change(id, context, |_, _| {});
        }
    }

    pub fn follow_node_state(&mut self, context: &mut Context) {
        if self.node != context.node {
            self.node = context.node;
            self.reconcile_all(context);
        }
    }

    /// Whether any neighbor's session, port or settings may have changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    // Adding and removing.

    /// Makes a neighbor, and lets `act` have it before anything else.
    fn add<T>(
        &mut self,
        settings: &settings::Neighbor,
        location: Location,
        context: &mut Context,
        act: impl FnOnce(&mut Neighbor) -> T,
    ) -> T {
        self.made = self.made.wrapping_add(1);
        let id = NeighborId(self.slots.vacant_key() as u32);
        let session = Session::new(
            derive::session(&location.peer, settings, false, context),
            self.made,
            self.seed,
        );
        let attachment = context.routing.add_neighbor(id, settings.vrf.as_deref());
        let neighbor =
            Neighbor::new(context.now, id, attachment, settings.clone(), location, session);
        self.slots.insert(Slot { neighbor, timer: None });

        self.change(id, context, |neighbor, context| {
            neighbor.reconcile(context);
            act(neighbor)
        })
    }

    pub fn add_configured(&mut self, context: &mut Context) {
        let present: BTreeSet<_> = self.iter().map(|it| it.location.peer.clone()).collect();
        for settings in &context.config.neighbors {
            if !matches!(settings.peer, Peer::Range { .. }) && !present.contains(&settings.peer) {
                self.add(settings, Location::new(settings.peer.clone(), None), context, |_| {});
            }
        }
    }

    pub fn reconfigure(&mut self, old: &Config, context: &mut Context) {
        let config = context.config;
        let has_new_identity = (old.asn, old.router_id) != (config.asn, config.router_id);
        for id in self.ids(|_| true) {
            match self.settings_in(config, id).cloned() {
                Some(settings) => self.change(id, context, |it, context| {
                    it.reconfigure(settings, has_new_identity, context)
                }),
                None => self.retire(id, context),
            }
        }
        self.add_configured(context);
        self.has_changed = true;
    }

    fn settings_in<'a>(
        &self,
        config: &'a Config,
        id: NeighborId,
    ) -> Option<&'a settings::Neighbor> {
        let peer = &self[id].location.peer;
        // One that moves to another VRF is another neighbor.
        let own = config.neighbor(peer).filter(|it| it.vrf == self[id].settings.vrf);
        let (None, &Peer::Address(address)) = (own, peer) else { return own };
        // When a range's cap is lowered, those with the lowest ids keep their places.
        let (range, max) = config.range_for(address)?;
        let earlier = self.iter().take_while(|other| other.id != id);
        (earlier.filter(|other| other.settings.peer == range.peer).count() < max).then_some(range)
    }

    fn retire(&mut self, id: NeighborId, context: &mut Context) {
        self.retired.insert(id);
        self.change(id, context, Neighbor::retire);
    }

    /// Frees the slots of the retired neighbors that no route refers to any more.
    pub fn free_retired(&mut self, context: &mut Context) {
        let (slots, routing) = (&self.slots, &*context.routing);
        let is_rid_of = |&id: &NeighborId| {
            routing.is_rid_of(slots[id.index()].neighbor.attachment)
                && routing.tenants.evpn.received_count(id) == 0
        };
        for id in Vec::from_iter(self.retired.extract_if(.., is_rid_of)) {
            let Slot { neighbor, timer } = self.slots.remove(id.index());
            context.routing.remove_neighbor(neighbor.attachment);
            if let Some(at) = timer {
                self.timers.remove(&(at, id));
            }
        }
    }

    pub fn end_all_sessions(&mut self, cause: &Cause, context: &mut Context) {
        self.timers.clear();
        // BFD is stopped before the session's end is handled, so that no neighbor takes the silence
        // that follows for a dead link.
        for id in self.ids(|_| true) {
            self.change(id, context, |it, context| it.session.stop(context.now, cause.clone()));
        }
    }

    // Events.

    pub fn port_changed(&mut self, change: &PortChange, context: &mut Context) {
        let versions = || change.old.iter().chain(&change.new);
        let is_concerned = |it: &Neighbor| {
            versions().any(|port| it.location.is_on(port))
                || change
                    .addresses
                    .iter()
                    .any(|address| it.location.could_use(address, &it.settings))
        };
        let is_up = |port: &Option<Port>| port.as_ref().is_some_and(|port| port.up);
        if is_up(&change.old) != is_up(&change.new) && self.iter().any(is_concerned) {
            let name = versions().last().map(|port| port.name.as_str());
            context.actions.note(Topic::Link, name, if is_up(&change.new) { "up" } else { "down" });
        }
        self.reconcile_where(context, is_concerned);
    }

    pub fn address_changed(&mut self, address: &Address, context: &mut Context) {
        let port = context
            .routing
            .owner_of(address.port)
            .and_then(|(_, it)| it.get(address.port))
            .cloned();
        self.reconcile_where(context, |it| {
            port.as_ref().is_some_and(|port| it.location.is_on(port))
                || it.location.could_use(address, &it.settings)
        });
    }

    pub fn router_advertised(&mut self, port: IfIndex, router: Ipv6Addr, context: &mut Context) {
        let is_sender = |ends: Endpoints| ends.port == Some(port) && ends.remote == router;
        if let Some(id) = self.find(|it| it.location.ends().is_ok_and(is_sender)) {
            self.slots[id.index()].neighbor.diagnosis.heard = Some(context.now);
        }
        let unnumbered = self.find(|it| {
            matches!(it.location.peer, Peer::Interface(_))
                && it.location.cabled_port() == Some(port)
        });
        if let Some(id) = unnumbered
            && self[id].location.router() != Some(router)
            && !context.routing.instance(self[id].attachment.vrf).ports.has_on(port, router.into())
        {
            self.change(id, context, |it, context| it.router_advertised(router, context.actions));
        }
    }

    pub fn bfd_changed(&mut self, ends: Endpoints, change: BfdChange, context: &mut Context) {
        if let Some(id) = self.find(|it| it.bfd.runs_between(ends)) {
            self.change(id, context, |it, context| it.bfd_changed(change, context));
        }
    }

    /// Gives an incoming connection to its neighbor. `None` means that it should just be dropped.
    ///
    /// Its port, if it has one, tells which VRF it has come to.
    pub fn accept(&mut self, ends: Endpoints, context: &mut Context) -> Option<ConnectionId> {
        let owner = ends
            .port
            .and_then(|port| context.routing.owner_of(port))
            .map_or(Owner::Fabric, |it| it.0);
        if let (None, Some(port), IpAddr::V6(router)) =
            (self.caller(ends, owner), ends.port, ends.remote)
            && is_link_local(ends.remote)
        {
            // Its connection shows where it is as well as an advertisement would.
            self.router_advertised(port, router, context);
        }
        let now = context.now;
        let may_call =
            |it: &settings::Neighbor| it.local_address.is_none_or(|local| local == ends.local);
        match (self.caller(ends, owner), self.range_with_room(ends.remote, context.config)) {
            (Some(id), _) if may_call(&self[id].settings) => {
                self.run(id, context, |it, _| it.accept(now, ends.local))
            }
            (None, Some(range)) if may_call(range) && owner == Owner::Fabric => {
                let location = Location::new(Peer::Address(ends.remote), Some(ends.local));
                self.add(range, location, context, |it| it.accept(now, ends.local))
            }
            _ => {
                self.connections_refused += 1;
                None
            }
        }
    }

    fn caller(&self, call: Endpoints, owner: Owner) -> Option<NeighborId> {
        let is_at = |ends: Endpoints| {
            ends.remote == call.remote && (ends.port == call.port || !is_link_local(call.remote))
        };
        self.find(|it| {
            it.location.ends().is_ok_and(is_at)
                && it.attachment.vrf.map_or(Owner::Fabric, Owner::Tenant) == owner
        })
    }

    /// The dynamic range that takes a new neighbor at this address.
    fn range_with_room<'a>(
        &self,
        address: IpAddr,
        config: &'a Config,
    ) -> Option<&'a settings::Neighbor> {
        let (range, max) = config.range_for(address)?;
        let is_known = self.iter().any(|it| it.location.peer == Peer::Address(address));
        let members = self.iter().filter(|it| it.settings.peer == range.peer).count();
        (!is_known && !is_link_local(address) && members < max).then_some(range)
    }

    pub fn with_session(
        &mut self,
        connection: ConnectionId,
        context: &mut Context,
        act: impl FnOnce(&mut Session, ConnectionKey),
    ) {
        if self.get(connection.neighbor).is_some() {
            self.run(connection.neighbor, context, |it, _| act(&mut it.session, connection.key));
        }
    }

    pub fn reset(&mut self, name: &str, soft: bool, context: &mut Context) -> Result<(), String> {
        let id = self.named(name)?;
        if !soft {
            self.change(id, context, Neighbor::hard_reset);
        } else if !self.run(id, context, Neighbor::soft_reset) {
            return Err(format!("{name} is not established, so there is nothing to send again"));
        }
        Ok(())
    }

    // Sending.

    /// Asks the caller to write to these neighbors, and to all whose Adj-RIB-Out has changed.
    pub fn request_writes(&mut self, ids: Vec<NeighborId>, context: &mut Context) {
        for id in ids.into_iter().chain(std::iter::from_fn(|| context.routing.poll_woken())) {
            if let Some(slot) = self.slots.get_mut(id.index()) {
                slot.neighbor.request_write(context.actions);
            }
        }
    }

    pub fn fill_output(
        &mut self,
        connection: ConnectionId,
        may_end: Markers,
        context: &mut Context,
    ) {
        let ConnectionId { neighbor: id, key } = connection;
        if self.get(id).is_some()
            && self.run(id, context, |it, context| it.fill_output(key, may_end, context))
        {
            self.last_update = context.now;
        }
    }

    pub fn output(&self, connection: ConnectionId) -> &[u8] {
        self.get(connection.neighbor).map_or(&[], |it| it.session.output(connection.key))
    }

    pub fn owed_markers(&self, id: NeighborId) -> Markers {
        self.get(id).and_then(Neighbor::established).map(|it| it.owed).unwrap_or_default()
    }

    /// For the fabric's own routes.
    pub fn owe_any_end_of_rib(&self) -> bool {
        self.owed_end_of_rib
            .iter()
            .any(|&id| self.owed_markers(id).unicast && self[id].attachment.vrf.is_none())
    }

    /// Those that have been sent our whole table, but not End-of-RIB.
    pub fn ready_for_end_of_rib(&self, routing: &Routing) -> Vec<NeighborId> {
        let is_ready =
            |&id: &NeighborId| !self[id].bfd.has_failed() && self[id].is_up_to_date(routing);
        self.owed_end_of_rib.iter().copied().filter(is_ready).collect()
    }

    // Our own graceful restart.

    /// Whether an adopted gateway may stand for this neighbor. It does if the neighbor is at that
    /// address, has named it as a next hop, or is the only one that could: the gateway is of the
    /// other family, on a port that the neighbor has to itself.
    pub fn may_be_at(&self, id: NeighborId, gateway: &Gateway, routing: &Routing) -> bool {
        routing.next_hops().has_named(id, gateway)
            || self[id].location.gateway() == Some(*gateway)
            || self[id].location.port() == Some(gateway.port) && self.has_other_family_at(gateway)
    }

    /// Whether the gateway's port has just one neighbor, whose session is of the other family.
    pub fn has_other_family_at(&self, gateway: &Gateway) -> bool {
        let mut on_port =
            self.iter().filter_map(|it| it.location.gateway()).filter(|it| it.port == gateway.port);
        on_port.next().is_some_and(|own| own.address.is_ipv4() != gateway.address.is_ipv4())
            && on_port.next().is_none()
    }

    fn confirm_adopted(&self, from: NeighborId, update: &Update, routing: &mut Routing) {
        let awaited = routing.fabric.rib.awaited_gateways();
        let gateways: Vec<_> =
            awaited.filter(|gateway| self.may_be_at(from, gateway, routing)).collect();
        let announced = update.announced.iter().flat_map(|(_, prefixes)| prefixes);
        for prefix in announced.chain(&update.withdrawn) {
            gateways
                .iter()
                .for_each(|&gateway| routing.fabric.rib.confirm_adopted(gateway, prefix));
        }
    }

    // Questions.

    pub fn get(&self, id: NeighborId) -> Option<&Neighbor> {
        Some(&self.slots.get(id.index())?.neighbor)
    }

    /// All but the retired.
    pub fn iter(&self) -> impl Iterator<Item = &Neighbor> {
        self.slots.iter().map(|(_, slot)| &slot.neighbor).filter(|it| !it.is_retired())
    }

    pub fn ids(&self, keep: impl Fn(&Neighbor) -> bool) -> Vec<NeighborId> {
        self.iter().filter(|it| keep(it)).map(|it| it.id).collect()
    }

    pub fn find(&self, matches: impl Fn(&Neighbor) -> bool) -> Option<NeighborId> {
        self.iter().find(|it| matches(it)).map(|it| it.id)
    }

    /// By the name that commands show, or else by an address or hostname that only one has.
    pub fn named(&self, name: &str) -> Result<NeighborId, String> {
        if let Some(id) = self.find(|neighbor| neighbor.name == name) {
            return Ok(id);
        }
        let address = name.parse().ok();
        let matches = self.ids(|neighbor| {
            neighbor.location.ends().is_ok_and(|ends| Some(ends.remote) == address)
                || neighbor
                    .negotiated
                    .as_ref()
                    .is_some_and(|it| it.hostname.as_deref() == Some(name))
        });
        match matches[..] {
            [id] => Ok(id),
            [] => Err(format!("there is no neighbor {name:?}: `fabricctl neighbors` lists them")),
            _ => {
                let names: Vec<_> = matches.iter().map(|&id| self[id].name.as_str()).collect();
                Err(format!("{name:?} is several neighbors: name one of {}", names.join(", ")))
            }
        }
    }

    /// Whether each established neighbor has sent its table, and has been sent ours.
    pub fn have_exchanged_tables(&self, routing: &Routing) -> bool {
        self.iter().all(|neighbor| {
            neighbor.established().is_none_or(|it| {
                it.has_sent_table() && it.has_sent_evpn_table() && neighbor.is_up_to_date(routing)
            })
        })
    }

    /// What the links could carry, if any setting depends on that.
    ///
    /// A numbered link has a session for each family. So each family is counted by itself, and the
    /// higher figure stands.
    pub fn link_capacity(&self, config: &Config) -> Links {
        if !config.steering.needs_bandwidths() {
            return Links::default();
        }
        let [ipv4, ipv6] = Family::ALL.map(|family| self.link_capacity_in(family));
        ipv4.higher(ipv6)
    }

    fn link_capacity_in(&self, family: Family) -> Links {
        let carries = |it: &&Neighbor| {
            let families = it.negotiated.as_ref().map_or(it.settings.families, |it| it.families);
            families[family] && it.attachment.vrf.is_none()
        };
        let mut links = Links::default();
        for neighbor in self.iter().filter(carries) {
            let bits = neighbor.bandwidth().map_or(0, Speed::bits);
            links.in_use += if neighbor.has_routes() { bits } else { 0 };
            if let Some(session) = &neighbor.negotiated {
                *links.by_router.entry(session.router_id).or_default() += bits;
            }
        }
        // A port that has been down since our start has told no speed, but is lost capacity too.
        let uplinks = || {
            let all = self.iter().filter(carries);
            all.filter(|it| it.settings.role == Role::Uplink).map(Neighbor::bandwidth)
        };
        let slowest = uplinks().flatten().min();
        links.uplinks = uplinks().filter_map(|speed| speed.or(slowest)).map(Speed::bits).sum();
        links
    }

    pub fn last_update(&self) -> Time {
        self.last_update
    }

    pub fn connections_refused(&self) -> u64 {
        self.connections_refused
    }
}
