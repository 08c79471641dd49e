//! Joins the next hops, the RIB and the FIB, none of which knows the others' state.
//!
//! ```text
//!  ports ─► next hops ─► RIB ── each selection ──► FIB ─► kernel, chip
//!               ▲         ▲      └► pins, discards ─┘│
//!               │         └──── "installed" ─────────┤
//!               └────────────── "gateway refused" ───┘
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use ipnet::IpNet;

use super::actions::{Actions, WarningLimit};
use super::chip::Chip;
use super::default_conditions::DefaultConditions;
use super::discards::Discards;
use super::event::{Action, Offload, Start, Topic};
use super::static_routes::StaticRoutes;
use super::tenants::{Attachment, Owner, Tenants, VrfId};
use crate::fib::backend::{Audit, KernelNexthop, Refusal};
use crate::fib::{self, Fib, Request, Table};
use crate::fpm::{self, Sources};
use crate::nexthop::{
    Address, Forwarding, Gateway, Installation, Link, NextHop, NextHopSet, NextHopSets, NextHops,
    Port, Ports,
};
use crate::rib::{self, Awaited, Local, Rib, Selection, Sender};
use crate::settings::{Config, Driver};
use crate::steer::pins::{self, PinnedPaths};
use crate::types::{IfIndex, NeighborId, Pace, PerFamily, Time};
use crate::wire::{NextHopField, Update};

/// Fewer prefixes and paths than this hold too little memory to be worth giving back.
const LEAST_RELEASE: usize = 8192;

/// A port as it was and as it is, and the addresses that it had.
pub(super) struct PortChange {
    pub old: Option<Port>,
    pub new: Option<Port>,
    pub addresses: Vec<Address>,
}

pub(super) struct Routing {
    config: Arc<Config>,
    pub pace: Pace,
    /// The process is ending, and nothing more is selected.
    is_frozen: bool,
    ports: Ports,
    next_hops: NextHops,
    pub rib: Rib,
    pub fib: Fib,
    pub pins: PinnedPaths,
    pub discards: Discards,
    pub static_routes: StaticRoutes,
    pub default_conditions: DefaultConditions,
    pub chip: Chip,
    pub tenants: Tenants,
    sets: NextHopSets,
    seed: u64,
    /// The gateways that have failed with each lost neighbor, until no route names them any more.
    invalidated: BTreeMap<Attachment, Vec<Gateway>>,
    refusal_warnings: WarningLimit,
    /// Of the table, since memory was last given back.
    largest_size: usize,
    /// And at that time.
    size_at_release: usize,
}

/// The parts that the RIB's selections go to, and that its paths are resolved by.
struct AroundRib<'a> {
    now: Time,
    ports: &'a Ports,
    next_hops: &'a mut NextHops,
    fib: &'a mut Fib,
    pins: &'a mut PinnedPaths,
    discards: &'a mut Discards,
    default_conditions: &'a mut DefaultConditions,
    chip: &'a mut Chip,
}

impl rib::Surroundings for AroundRib<'_> {
    fn install(
        &mut self,
        prefix: IpNet,
        forwarding: Option<&Forwarding>,
        selection: &Selection,
    ) -> Installation {
        self.pins.route_changed(prefix);
        self.discards.route_changed(prefix);
        self.default_conditions.route_changed(prefix, selection);
        if selection.has_drained
            && let Some(anchor) = forwarding.and_then(|it| it.next_hops()?.anchor())
        {
            self.fib.expect_changes_behind(self.now, anchor);
            self.chip.fpm.iter_mut().for_each(|fpm| fpm.expect_changes_behind(self.now, anchor));
        }
        let is_backup = |gateway: &Gateway| selection.has_path_through(gateway);
        let in_kernel =
            self.fib.set_with_backups(self.now, Table::Main, prefix, forwarding, &is_backup);
        if !self.chip.exists() {
            return in_kernel;
        }
        let sources = Sources { kernel: self.fib, ports: self.ports, next_hops: self.next_hops };
        self.chip.update(self.now, prefix, sources, &is_backup);
        self.chip.installation(&prefix, self.fib)
    }

    fn resolve(&mut self, from: NeighborId, field: NextHopField) -> Option<NextHop> {
        self.next_hops.track(from, field, self.ports)
    }
}

fn warn_of_repairs(repairs: u64, actions: &mut Actions) {
    if repairs > 0 {
        let text = format!("repairing {repairs} entries that were changed or removed");
        actions.warn(Topic::Kernel, None, text);
    }
}

fn rib_settings(config: &Config) -> rib::Settings {
    rib::Settings {
        asn: config.asn,
        router_id: config.router_id,
        max_paths: config.max_paths,
        suppresses_hunting: config.offer_rules,
        settle_time: config.settle_time,
        detours: config.detours,
        aggregates: config.aggregates.clone(),
        weighted_ecmp: config.steering.weighted_ecmp,
        capacity_floor: config.steering.capacity_floor,
        anchors: config.anchor != Some(false),
        resolve_via_default: config.resolve_via_default,
    }
}

fn fib_settings(config: &Config, ports: &Ports, pace: Pace) -> fib::Settings {
    let sources = config.kernel.preferred_source;
    let buckets = config.steering.resilient_buckets;
    let (policy_tables, overrides) =
        pins::multipath_tables(&config.steering.pins, config.kernel.place());
    let switchdev = config.chip.as_ref().filter(|chip| chip.driver == Driver::Switchdev);
    fib::Settings {
        place: config.kernel.place(),
        sources: PerFamily::from_fn(|family| sources[family].filter(|&it| ports.has(it))),
        max_groups: config.kernel.max_groups,
        buckets,
        budget: switchdev.map(|chip| chip.budget),
        resilient_policy_tables: policy_tables,
        resilient_overrides: overrides,
        batch: pace.batch,
    }
}

impl Routing {
    /// Adopts what an earlier run has left in the kernel.
    pub fn new(now: Time, config: Arc<Config>, start: &Start) -> Routing {
        let ports = Ports::new(start.ports.clone(), start.addresses.clone());
        let (sets, pace) = (NextHopSets::default(), start.pace);
        let settings = fib_settings(&config, &ports, pace);
        let fib =
            Fib::new(settings, start.backend, sets.clone(), &start.kernel, &start.earlier_places);
        let adopted = fib.routes().filter(|(table, ..)| *table == Table::Main);
        let adopted = adopted.map(|(_, prefix, forwarding)| (prefix, forwarding));
        let mut routing = Routing {
            config: config.clone(),
            pace,
            is_frozen: false,
            tenants: Tenants::new(config.clone(), pace, sets.clone(), &ports, &fib),
            ports,
            next_hops: NextHops::default(),
            rib: Rib::new(rib_settings(&config), pace, sets.clone(), adopted),
            fib,
            pins: PinnedPaths::new(sets.clone()),
            discards: Discards::default(),
            static_routes: StaticRoutes::new(config.clone(), sets.clone()),
            default_conditions: DefaultConditions::default(),
            chip: Chip::default(),
            sets,
            seed: start.seed,
            invalidated: BTreeMap::new(),
            refusal_warnings: WarningLimit::default(),
            largest_size: 0,
            size_at_release: 0,
        };
        routing.configure(now, config);
        routing
    }

    pub fn configure(&mut self, now: Time, config: Arc<Config>) {
        self.rib.configure(rib_settings(&config));
        self.fib.configure(fib_settings(&config, &self.ports, self.pace));
        // Resilient hashing takes a group for each route, and plain ECMP shares them.
        let has_other_groups =
            self.config.steering.resilient_buckets != config.steering.resilient_buckets;
        if self.default_conditions.configure(&config)
            || has_other_groups
            || self.config.chip != config.chip
        {
            self.rib.reselect_all();
        }
        for route in
            self.config.static_routes.iter().filter(|it| config.static_route(&it.prefix).is_none())
        {
            self.rib.originate(route.prefix, Local::Static, None);
            self.rib.set_static_route(route.prefix, None);
        }
        self.static_routes = StaticRoutes::new(config.clone(), self.sets.clone());
        self.pins.configure(now, &config.steering.pins, &mut self.fib);
        self.discards.configure(&config);
        self.tenants.configure(now, config.clone(), &mut self.fib);
        self.fib.retain(now, |table, prefix| {
            matches!(table, Table::Main | Table::Vrf(_))
                || self.static_routes.has(table, prefix)
                || self.pins.has(table, prefix)
                || self.discards.has(table, prefix)
        });
        let sources = Sources { kernel: &self.fib, ports: &self.ports, next_hops: &self.next_hops };
        self.chip.configure(now, &config, &self.sets, self.seed, sources);
        let side_changes = self.fib.side_changes.take().unwrap_or_default();
        self.fib.side_changes = self.chip.fpm.is_some().then_some(side_changes);
        self.config = config;
    }

    /// Leaves the routes as they are, for the next run.
    pub fn freeze(&mut self) {
        self.is_frozen = true;
    }

    /// Takes everything of ours out of the kernel, for good.
    pub fn remove_all(&mut self, now: Time, actions: &mut Actions) {
        self.is_frozen = true;
        self.fib.retain(now, |_, _| false);
        self.fib.set_policy_rules(BTreeSet::new());
        self.chip.fpm.iter_mut().for_each(|fpm| fpm.stop());
        self.write_to_kernel(now, actions);
    }

    // Ports and next hops.

    pub fn ports(&self) -> &Ports {
        &self.ports
    }

    /// Those of a VRF, or with `None` of the fabric.
    pub fn ports_in(&self, vrf: Option<VrfId>) -> &Ports {
        vrf.map_or(&self.ports, |id| &self.tenants[id].ports)
    }

    pub fn rib_in(&self, vrf: Option<VrfId>) -> &Rib {
        vrf.map_or(&self.rib, |id| &self.tenants[id].rib)
    }

    pub fn rib_in_mut(&mut self, vrf: Option<VrfId>) -> &mut Rib {
        match vrf {
            Some(id) => &mut self.tenants[id].rib,
            None => &mut self.rib,
        }
    }

    pub fn ports_by_owner(&self) -> impl Iterator<Item = (Owner, &Ports)> {
        std::iter::once((Owner::Fabric, &self.ports)).chain(self.tenants.ports())
    }

    /// Whose the port is at present, with all that owner's ports.
    pub fn owner_of(&self, index: IfIndex) -> Option<(Owner, &Ports)> {
        self.ports_by_owner().find(|(_, ports)| ports.get(index).is_some())
    }

    pub fn next_hops(&self) -> &NextHops {
        &self.next_hops
    }

    /// The only way to change a next hop. The prefixes that depend on it are selected again.
    fn with_next_hops(&mut self, change: impl FnOnce(&mut NextHops, &Ports)) {
        change(&mut self.next_hops, &self.ports);
        while let Some(neighbor) = self.next_hops.poll_changed() {
            self.rib.next_hop_changed(neighbor);
        }
    }

    /// The same in a VRF, or with `None` in the fabric.
    fn with_next_hops_in(
        &mut self,
        vrf: Option<VrfId>,
        change: impl FnOnce(&mut NextHops, &Ports),
    ) {
        let Some(vrf) = vrf.map(|id| &mut self.tenants[id]) else {
            return self.with_next_hops(change);
        };
        change(&mut vrf.next_hops, &vrf.ports);
        vrf.follow_next_hops();
    }

    /// Returns the change, if there is one.
    pub fn set_port(
        &mut self,
        owner: Owner,
        index: IfIndex,
        new: Option<Port>,
    ) -> Option<PortChange> {
        let ports = match owner {
            Owner::Fabric => return self.set_fabric_port(index, new),
            Owner::Tenant(id) => &mut self.tenants[id].ports,
            Owner::Nobody => &mut self.tenants.unowned_ports,
        };
        let addresses = Vec::from_iter(ports.addresses_of(index));
        let old = ports.replace(index, new.clone());
        if let Owner::Tenant(id) = owner {
            // A port that goes down also loses the entries of its tunnels.
            let has_tunnels = self.tenants[id].overlay.end().is_some_and(|end| end.port == index);
            if self.fib.has_gateway_on(index) {
                self.fib.request_audit(if has_tunnels {
                    Audit::Everything
                } else {
                    Audit::Nexthops
                });
            }
            self.tenants[id].follow_ports(
                addresses.iter().flat_map(|it| it.prefixes()).collect(),
                &self.config,
            );
        }
        (old != new).then_some(PortChange { old, new, addresses })
    }

    /// The routes that are kept through our restart would be put back on a port that is now in another VRF.
    pub fn drop_adopted_routes_on(&mut self, now: Time, port: IfIndex) {
        if self.tenants.is_holding() || self.rib.adoption().waiting_count() > 0 {
            let is_on_port = |set: &NextHopSet| set.gateways.iter().any(|it| it.port == port);
            let routes =
                self.fib.routes().filter(|(.., it)| it.next_hops().is_some_and(is_on_port));
            for (table, prefix) in Vec::from_iter(routes.map(|(table, prefix, _)| (table, prefix)))
            {
                self.fib.set(now, table, prefix, None);
            }
        }
    }

    fn set_fabric_port(&mut self, index: IfIndex, new: Option<Port>) -> Option<PortChange> {
        // Linux drops nexthops with a carrier, and IPv6 discard routes with the loopback, and tells
        // nobody. Either may have gone and come back since the last notification.
        let has_discards = !self.config.aggregates.is_empty()
            || self.config.static_routes.iter().any(|route| route.via.is_empty())
            || self.fib.route_count(|table| table == Table::LastResort) > 0;
        if has_discards && self.ports.get(index).is_some_and(|port| port.loopback) {
            self.fib.request_audit(Audit::Everything);
        } else if self.fib.has_gateway_on(index) {
            self.fib.request_audit(Audit::Nexthops);
        }
        if self.ports.get(index) == new.as_ref() {
            return None;
        }
        let addresses = Vec::from_iter(self.ports.addresses_of(index));
        self.ports_changed(&addresses);
        let old = self.ports.replace(index, new.clone());
        self.with_next_hops(NextHops::port_changed);
        self.tenants.follow_vteps(&self.ports, &mut self.fib);
        self.fib.configure(fib_settings(&self.config, &self.ports, self.pace));
        Some(PortChange { old, new, addresses })
    }

    pub fn set_address(&mut self, owner: Owner, address: Address, present: bool) {
        let ports = match owner {
            Owner::Fabric => &mut self.ports,
            Owner::Tenant(id) => &mut self.tenants[id].ports,
            Owner::Nobody => &mut self.tenants.unowned_ports,
        };
        match present {
            true => ports.add_address(address),
            false => ports.remove_address(address),
        }
        match owner {
            Owner::Fabric => self.fabric_address_changed(address),
            Owner::Tenant(id) => {
                self.tenants[id].follow_ports(address.prefixes().collect(), &self.config)
            }
            Owner::Nobody => {}
        }
    }

    fn fabric_address_changed(&mut self, address: Address) {
        self.tenants.follow_vteps(&self.ports, &mut self.fib);
        self.with_next_hops(|next_hops, ports| next_hops.address_changed(ports, &address));
        self.ports_changed(&[address]);
        if self.config.kernel.preferred_source.0.contains(&Some(address.local)) {
            self.fib.configure(fib_settings(&self.config, &self.ports, self.pace));
        }
    }

    /// These addresses have come or gone, or their port has changed.
    fn ports_changed(&mut self, addresses: &[Address]) {
        self.static_routes.ports_changed();
        if let Some(fpm) = &mut self.chip.fpm {
            fpm.ports_changed();
            addresses.iter().flat_map(|it| it.prefixes()).for_each(|subnet| fpm.review(subnet));
        }
    }

    // Neighbors.

    /// Makes room for a neighbor. One in a VRF has empty Adj-RIBs in the main RIB too.
    pub fn add_neighbor(&mut self, neighbor: NeighborId, vrf: Option<&str>) -> Attachment {
        self.rib.add_neighbor(neighbor);
        let vrf = vrf.map(|name| self.tenants.named(name).expect("a neighbor's VRF is configured"));
        Attachment { vrf, id: vrf.map_or(neighbor, |id| self.tenants[id].add_member(neighbor)) }
    }

    pub fn remove_neighbor(&mut self, neighbor: Attachment) {
        if let Some(vrf) = neighbor.vrf {
            self.tenants[vrf].remove_member(neighbor.id);
        }
    }

    pub fn set_link(&mut self, neighbor: Attachment, link: Link) {
        self.with_next_hops_in(neighbor.vrf, |next_hops, ports| {
            next_hops.set_link(neighbor.id, link, ports)
        });
    }

    pub fn receive(
        &mut self,
        from: Attachment,
        sender: &Rc<Sender>,
        families: PerFamily<bool>,
        update: &Update,
    ) {
        let (rib, next_hops, ports) = match from.vrf.map(|id| &mut self.tenants[id]) {
            Some(vrf) => (&mut vrf.rib, &mut vrf.next_hops, &vrf.ports),
            None => (&mut self.rib, &mut self.next_hops, &self.ports),
        };
        rib.receive(from.id, sender, families, update, &mut |from, field| {
            next_hops.track(from, field, ports)
        });
    }

    /// Stops forwarding to the neighbor at once, and removes its paths a slice at a time.
    ///
    /// This is the local repair: one request to the kernel takes the neighbor's gateway out of
    /// every group, however many routes there are.
    pub fn lose_neighbor(&mut self, now: Time, neighbor: Attachment, actions: &mut Actions) {
        let mut failed = Vec::new();
        self.with_next_hops_in(neighbor.vrf, |next_hops, _| {
            next_hops.remove_link(neighbor.id);
            failed = next_hops.take_failed();
        });
        let kept = self.static_routes.gateways(&self.ports);
        for (_, gateway) in failed {
            if kept.contains(&gateway) {
                continue;
            }
            self.fib.invalidate(gateway);
            self.chip.fpm.iter_mut().for_each(|fpm| fpm.invalidate(gateway));
            self.invalidated.entry(neighbor).or_default().push(gateway);
        }
        let rib = self.rib_in_mut(neighbor.vrf);
        rib.stop_advertising(neighbor.id);
        let families_to_keep = PerFamily([false; 2]);
        rib.mark_stale(neighbor.id, families_to_keep);
        self.write_to_kernel(now, actions);
    }

    /// Whether no route refers to a lost neighbor any more.
    pub fn is_rid_of(&self, neighbor: Attachment) -> bool {
        !self.is_flushing(neighbor) && !self.invalidated.contains_key(&neighbor)
    }

    fn is_flushing(&self, neighbor: Attachment) -> bool {
        self.rib_in(neighbor.vrf).adj_in(neighbor.id).is_flushing()
    }

    // The work.

    /// Takes a slice of the changed prefixes through import and selection, as far as the FIB.
    pub fn work<'a>(&mut self, now: Time, name_of: impl Fn(NeighborId) -> &'a str) {
        if self.is_frozen {
            return;
        }
        self.follow_static_routes(now);
        let Routing { ports, next_hops, fib, pins, discards, default_conditions, chip, .. } = self;
        let mut around =
            AroundRib { now, ports, next_hops, fib, pins, discards, default_conditions, chip };
        self.rib.work(now, &mut around);
        self.tenants.work(now, &mut self.rib, &self.ports, &mut self.fib);
        self.report_installations(now);
        self.pins.work(now, self.pace.slice, &self.rib, &mut self.fib, name_of);
        self.discards.work(now, self.pace.slice, &self.rib, &mut self.fib);

        // Until the pins and the recursive paths have followed, they may name a gateway that has failed.
        if !self.pins.has_work() && !self.rib.is_following_underlay() {
            let flushed = Vec::from_iter(
                self.invalidated.keys().copied().filter(|&it| !self.is_flushing(it)),
            );
            for gateway in flushed.iter().filter_map(|it| self.invalidated.remove(it)).flatten() {
                self.fib.revalidate(gateway);
                self.chip.fpm.iter_mut().for_each(|fpm| fpm.revalidate(gateway));
            }
        }
    }

    fn follow_static_routes(&mut self, now: Time) {
        for _ in 0..self.pace.slice {
            let Some((route, forwarding)) = self.static_routes.poll(&self.ports) else { return };
            self.fib.set(now, route.table(), route.prefix, forwarding.as_ref());
            self.discards.route_changed(route.prefix);
            // A path of our own would win over the neighbors', which one of last resort must not.
            let is_offered = forwarding.is_some() && !route.last_resort;
            let attributes = match &self.config.announce.static_routes {
                Some(policy) if is_offered => self.config.originated(&route.prefix, policy),
                _ => None,
            };
            self.rib.originate(route.prefix, Local::Static, attributes);
            self.rib.set_static_route(route.prefix, forwarding.map(|it| (it, route.last_resort)));
        }
    }

    fn report_installations(&mut self, now: Time) {
        for () in self.pace.slice() {
            let (prefix, installation) = match self.fib.poll_report() {
                Some((Table::Main, prefix, installation)) if !self.chip.exists() => {
                    (prefix, installation)
                }
                Some((Table::Main, prefix, _)) => {
                    (prefix, self.chip.installation(&prefix, &self.fib))
                }
                Some((Table::Vrf(table), prefix, installation)) => {
                    self.tenants.set_installation(now, table, &prefix, installation);
                    continue;
                }
                Some(_) => continue,
                None => match self.chip.poll_report() {
                    Some(prefix) => (prefix, self.chip.installation(&prefix, &self.fib)),
                    None => return,
                },
            };
            if installation == Installation::Pending && self.chip.exists() {
                // One data plane has the route, and the other may be writing it once more.
                self.fib.report_later(Table::Main, &prefix);
                self.chip.fpm.iter_mut().for_each(|fpm| fpm.report_later(&prefix));
            }
            self.rib.set_installation(now, &prefix, installation);
        }
    }

    /// Advertises the far switches' loopbacks that were held until all behind them was installed.
    pub fn release_loopbacks(&mut self, now: Time, awaited: Option<Awaited>) {
        if !self.is_frozen {
            let is_installed = self.fib.forwards_as_wanted() && !self.chip.has_routes_to_write();
            self.rib.release_loopbacks(now, awaited, is_installed);
        }
    }

    /// Returns whether any condition of a default route has begun or ceased to hold.
    pub fn review_default_conditions(&mut self) -> bool {
        let is_installed =
            |prefix: &IpNet| self.chip.installation(prefix, &self.fib) == Installation::Installed;
        self.default_conditions.review(self.rib.is_busy(), is_installed)
    }

    /// After a turn or an answer, the FIB may refuse other gateways.
    fn follow_refusals(&mut self) {
        let refused = self.fib.refused_gateways().clone();
        self.with_next_hops(|next_hops, ports| next_hops.set_refused(ports, &refused));
    }

    pub fn write_to_kernel(&mut self, now: Time, actions: &mut Actions) {
        if self.fib.is_retry_due(now) {
            let mut needed = self.rib.missed_gateways();
            if self.rib.is_busy() {
                // Selection has yet to show which of them it misses.
                needed.extend(self.fib.refused_gateways());
            }
            self.fib.set_needed_gateways(needed);
        }
        let busy = !self.is_frozen && (self.rib.is_busy() || self.tenants.is_busy());
        while let Some(request) = self.fib.plan(now, busy) {
            actions.push(match request {
                Request::Apply(ops) => {
                    self.chip.sent_to_kernel(now, &ops, self.config.kernel.place());
                    Action::Kernel(ops)
                }
                Request::ReadNexthops => Action::ReadNexthops,
                Request::ReadRoutes => Action::ReadRoutes,
            });
        }
        self.follow_refusals();
        if self.chip.exists() {
            self.write_to_chip(now, busy, actions);
        }
    }

    fn write_to_chip(&mut self, now: Time, busy: bool, actions: &mut Actions) {
        if let (Some(fpm), Some(changes)) = (&mut self.chip.fpm, &mut self.fib.side_changes) {
            std::mem::take(changes).into_iter().for_each(|prefix| fpm.review(prefix));
        }
        let sources = Sources { kernel: &self.fib, ports: &self.ports, next_hops: &self.next_hops };
        self.chip.work(now, self.pace.slice, busy, sources, actions);
    }

    pub fn fpm_event(&mut self, now: Time, event: fpm::Event, actions: &mut Actions) {
        let Some(fpm) = &mut self.chip.fpm else { return };
        match &event {
            fpm::Event::Connected(_) => actions.note(Topic::Chip, None, "connected to fpmsyncd"),
            fpm::Event::Disconnected(reason) if fpm.is_connected() => {
                actions.warn(Topic::Chip, None, format!("lost fpmsyncd: {reason}"));
            }
            _ => {}
        }
        let sources = Sources { kernel: &self.fib, ports: &self.ports, next_hops: &self.next_hops };
        fpm.handle(now, event, sources);
    }

    pub fn offloads_changed(&mut self, now: Time, routes: Vec<(IpNet, Offload)>, is_reading: bool) {
        self.chip.offloads_changed(now, routes, is_reading, &mut self.fib);
    }

    pub fn kernel_answered(&mut self, now: Time, refusals: Vec<Refusal>, actions: &mut Actions) {
        if let Some(Refusal { op, reason }) = refusals.first()
            && self.refusal_warnings.allows(now)
        {
            actions.warn(
                Topic::Kernel,
                None,
                format!("the kernel refused {op}: {reason}; retrying"),
            );
        }
        self.fib.answered(now, refusals);
        self.follow_refusals();
    }

    pub fn nexthops_read(&mut self, now: Time, nexthops: &[KernelNexthop], actions: &mut Actions) {
        warn_of_repairs(self.fib.nexthops_read(now, nexthops), actions);
        self.follow_refusals();
    }

    pub fn compare_routes(&mut self, now: Time, actions: &mut Actions) {
        warn_of_repairs(self.fib.compare_routes(now), actions);
    }

    /// Gives memory back once the table has shrunk or grown by a quarter, and nothing else is to be
    /// done. Growth leaves long queues behind.
    pub fn release_memory(&mut self, actions: &mut Actions) {
        let size = self.rib.table().size();
        self.largest_size = self.largest_size.max(size);
        let much = LEAST_RELEASE.max(self.largest_size / 4);
        let has_shrunk = self.largest_size - size >= much;
        let has_grown = size >= self.size_at_release + much && self.rib.is_settled();
        if (has_shrunk || has_grown) && !self.rib.has_work() && self.fib.forwards_as_wanted() {
            (self.largest_size, self.size_at_release) = (size, size);
            self.rib.shrink();
            self.fib.shrink();
            self.chip.fpm.iter_mut().for_each(|fpm| fpm.shrink());
            actions.push(Action::ReleaseMemory);
        }
    }

    /// A neighbor that has come to have something to be sent.
    pub fn poll_woken(&mut self) -> Option<NeighborId> {
        self.rib.poll_woken().or_else(|| self.tenants.poll_woken())
    }

    /// Whether routes are being selected, and by the present policies.
    pub fn is_selecting(&self) -> bool {
        !self.is_frozen && !self.rib.is_reimporting()
    }

    fn has_routes_to_derive(&self) -> bool {
        self.pins.has_work() || self.discards.has_work() || self.static_routes.has_work()
    }

    /// Whether another turn would get further at once.
    pub fn has_work(&self) -> bool {
        let can_select = self.rib.has_work()
            || self.tenants.has_work()
            || self.fib.has_reports()
            || self.chip.has_reports()
            || self.has_routes_to_derive();
        self.fib.has_work() || self.chip.has_work() || !self.is_frozen && can_select
    }

    /// Whether the data planes and the Adj-RIBs-Out hold all that follows from the paths.
    pub fn is_settled(&self) -> bool {
        self.rib.is_settled()
            && self.tenants.is_settled()
            && !self.tenants.is_holding()
            && !self.has_routes_to_derive()
            && self.fib.is_right()
            && self.chip.is_right()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let [rib, tenants] = [self.rib.next_deadline(), self.tenants.next_deadline()]
            .map(|it| it.filter(|_| !self.is_frozen));
        [rib, tenants, self.fib.next_deadline(), self.chip.next_deadline(self.is_frozen)]
            .into_iter()
            .flatten()
            .min()
    }
}
