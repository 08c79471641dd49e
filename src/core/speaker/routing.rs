//! Joins the next hops, the RIB and the FIB, none of which knows the others' state.
//!
//! ```text
//!  ports ─► next hops ─► RIB ── each selection ──► FIB ─► kernel, chip
//!               ▲         ▲      └► pins, discards ─┘│
//!               │         └──── "installed" ─────────┤
//!               └────────────── "gateway refused" ───┘
//! ```

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use ipnet::IpNet;

use super::actions::{Actions, WarningLimit};
use super::chip::Chip;
use super::default_conditions::DefaultConditions;
use super::discards::Discards;
use super::event::{Action, Offload, Start, Topic};
use super::ingress_rules;
use super::instance::Instance;
use super::static_routes::StaticRoutes;
use super::tenants::{Attachment, Owner, Tenants, VrfId};
use crate::fib::backend::{Audit, KernelNexthop, Refusal};
use crate::fib::{self, Destination, Fib, Request, Table, VrfTable};
use crate::fpm::{self, Sources};
use crate::nexthop::{
    Address, Forwarding, Gateway, Installation, Link, NextHop, NextHopSet, NextHopSets, NextHops,
    Port, Ports,
};
use crate::rib::{self, Awaited, Local, Rib, Selection};
use crate::settings::{Config, Driver};
use crate::steer::pins::{self, PinnedPaths};
use crate::types::{IfIndex, NeighborId, Pace, PerFamily, Time};
use crate::wire::NextHopField;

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
    /// It is taking its routes out, and has yet to do so with its rules.
    is_removing: bool,
    /// All that is in no VRF.
    pub fabric: Instance,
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
        let sources = Sources { kernel: self.fib, ports: self.ports, next_hops: self.next_hops };
        self.chip.follow(self.now, prefix.into(), in_kernel, sources, &is_backup)
    }

    fn install_minimal(&mut self, prefix: IpNet, forwarding: Option<&Forwarding>) -> Installation {
        self.fib.set(self.now, Table::Minimal, prefix, forwarding)
    }

    fn resolve(&mut self, from: NeighborId, field: NextHopField) -> Option<NextHop> {
        self.next_hops.track(from, field, self.ports)
    }
}

fn chip_sources<'a>(
    kernel: &'a Fib,
    fabric: &'a Instance,
    tenants: &'a Tenants,
) -> impl Fn(Option<VrfTable>) -> Option<Sources<'a>> {
    move |vrf| match vrf {
        Some(table) => Some(tenants.with_table(table)?.instance.sources(kernel)),
        None => Some(fabric.sources(kernel)),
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
        global_routing: config.dragonfly.map(|it| it.routing),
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
            is_removing: false,
            tenants: Tenants::new(config.clone(), pace, sets.clone(), &ports, &fib),
            fabric: Instance::new(
                ports,
                Rib::new(rib_settings(&config), pace, sets.clone(), adopted),
            ),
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
        if config.dragonfly.is_some() && routing.fib.has_entries() {
            let minimal = routing.fib.routes().filter(|(table, ..)| *table == Table::Minimal);
            routing
                .fabric
                .rib
                .adopt_minimal(minimal.map(|(_, prefix, forwarding)| (prefix, forwarding)));
        }
        routing.configure(now, config);
        routing
    }

    pub fn configure(&mut self, now: Time, config: Arc<Config>) {
        self.fabric.rib.configure(rib_settings(&config));
        self.fib.configure(fib_settings(&config, &self.fabric.ports, self.pace));
        // Resilient hashing takes a group for each route, and plain ECMP shares them.
        let has_other_groups =
            self.config.steering.resilient_buckets != config.steering.resilient_buckets;
        if self.default_conditions.configure(&config)
            || has_other_groups
            || self.config.chip != config.chip
        {
            self.fabric.rib.reselect_all();
        }
        for route in
            self.config.static_routes.iter().filter(|it| config.static_route(&it.prefix).is_none())
        {
            self.fabric.rib.originate(route.prefix, Local::Static, None);
            self.fabric.rib.set_static_route(route.prefix, None);
        }
        self.static_routes = StaticRoutes::new(config.clone(), self.sets.clone());
        self.pins.configure(now, &config.steering.pins, &mut self.fib);
        if config.dragonfly.is_some() {
            ingress_rules::install(now, &config, &mut self.fib);
        }
        self.discards.configure(&config);
        self.tenants.configure(now, config.clone(), &mut self.fib);
        self.fib.retain(now, |table, prefix| {
            matches!(table, Table::Main | Table::Vrf(_))
                || config.dragonfly.is_some()
                    && matches!(table, Table::Minimal | Table::MinimalLastResort)
                || self.static_routes.has(table, prefix)
                || self.pins.has(table, prefix)
                || self.discards.has(table, prefix)
        });
        self.chip.configure(
            now,
            &config,
            &self.sets,
            self.seed,
            &chip_sources(&self.fib, &self.fabric, &self.tenants),
        );
        self.chip.fpm.iter_mut().for_each(|fpm| fpm.set_vrfs(self.tenants.vrf_devices()));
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
        self.is_removing = true;
        self.fib.retain(now, |table, _| table == Table::MinimalLastResort);
        self.chip.fpm.iter_mut().for_each(|fpm| fpm.stop());
        self.write_to_kernel(now, actions);
    }

    // Ports and next hops.

    pub fn ports(&self) -> &Ports {
        &self.fabric.ports
    }

    /// That of a VRF, or with `None` the fabric's.
    pub fn instance(&self, vrf: Option<VrfId>) -> &Instance {
        vrf.map_or(&self.fabric, |id| &self.tenants[id].instance)
    }

    pub fn instance_mut(&mut self, vrf: Option<VrfId>) -> &mut Instance {
        vrf.map_or(&mut self.fabric, |id| &mut self.tenants[id].instance)
    }

    pub fn ports_by_owner(&self) -> impl Iterator<Item = (Owner, &Ports)> {
        std::iter::once((Owner::Fabric, &self.fabric.ports)).chain(self.tenants.ports())
    }

    /// Whose the port is at present, with all that owner's ports.
    pub fn owner_of(&self, index: IfIndex) -> Option<(Owner, &Ports)> {
        self.ports_by_owner().find(|(_, ports)| ports.get(index).is_some())
    }

    pub fn next_hops(&self) -> &NextHops {
        &self.fabric.next_hops
    }

    /// Returns whether some ports may have to be given to another owner.
    pub fn note_port(&mut self, now: Time, index: IfIndex, port: Option<&Port>) -> bool {
        let has_other_vrfs = self.tenants.note_port(now, index, port, &mut self.fib);
        if has_other_vrfs && let Some(fpm) = &mut self.chip.fpm {
            fpm.set_vrfs(self.tenants.vrf_devices());
        }
        has_other_vrfs
    }

    fn ports_of(&mut self, owner: Owner) -> &mut Ports {
        match owner {
            Owner::Fabric => &mut self.fabric.ports,
            Owner::Tenant(id) => &mut self.tenants[id].instance.ports,
            Owner::Nobody => &mut self.tenants.unowned_ports,
        }
    }

    /// Returns the change, if there is one.
    pub fn set_port(
        &mut self,
        owner: Owner,
        index: IfIndex,
        new: Option<Port>,
    ) -> Option<PortChange> {
        self.audit_port(owner, index);
        let ports = self.ports_of(owner);
        if ports.get(index) == new.as_ref() {
            return None;
        }
        let addresses = Vec::from_iter(ports.addresses_of(index));
        let old = ports.replace(index, new.clone());
        for port in old.iter().chain(&new) {
            self.review_connected_routes(owner, port.table, &addresses);
        }
        match owner {
            Owner::Fabric => {
                self.fabric.with_next_hops(NextHops::port_changed);
                self.follow_fabric_ports(true);
            }
            Owner::Tenant(id) => self.tenants[id].follow_ports(&addresses, &self.config),
            Owner::Nobody => {}
        }
        Some(PortChange { old, new, addresses })
    }

    /// With a carrier, Linux drops a port's nexthops and the entries of its tunnels. With the
    /// loopback it drops IPv6 discard routes. It tells nobody, and the port may have gone and come
    /// back since the last notification.
    fn audit_port(&mut self, owner: Owner, index: IfIndex) {
        let has_gateways = self.fib.has_gateway_on(index);
        let loses_more = match owner {
            Owner::Fabric => {
                self.ports().get(index).is_some_and(|it| it.loopback) && self.has_discards()
            }
            Owner::Tenant(id) => {
                has_gateways && self.tenants[id].overlay.end().is_some_and(|end| end.port == index)
            }
            Owner::Nobody => return,
        };
        if loses_more {
            self.fib.request_audit(Audit::Everything);
        } else if has_gateways {
            self.fib.request_audit(Audit::Nexthops);
        }
    }

    fn has_discards(&self) -> bool {
        !self.config.aggregates.is_empty()
            || self.config.dragonfly.is_some()
            || self.config.static_routes.iter().any(|route| route.via.is_empty())
            || self.fib.route_count(|table| table == Table::LastResort) > 0
    }

    /// The routes that are kept through our restart would be put back on a port that is now in another VRF.
    pub fn drop_adopted_routes_on(&mut self, now: Time, port: IfIndex) {
        if self.tenants.is_holding() || self.fabric.rib.is_adopting() {
            let is_on_port = |set: &NextHopSet| set.gateways.iter().any(|it| it.port == port);
            let routes =
                self.fib.routes().filter(|(.., it)| it.next_hops().is_some_and(is_on_port));
            let stale = BTreeSet::from_iter(routes.map(|(table, prefix, _)| (table, prefix)));
            self.fib.retain(now, |table, prefix| !stale.contains(&(table, *prefix)));
        }
    }

    pub fn set_address(&mut self, owner: Owner, address: Address, present: bool) {
        let ports = self.ports_of(owner);
        match present {
            true => ports.add_address(address),
            false => ports.remove_address(address),
        }
        if let Some(table) = ports.get(address.port).map(|port| port.table) {
            self.review_connected_routes(owner, table, &[address]);
        }
        match owner {
            Owner::Fabric => {
                self.fabric
                    .with_next_hops(|next_hops, ports| next_hops.address_changed(ports, &address));
                let sources = self.config.kernel.preferred_source;
                self.follow_fabric_ports(sources.0.contains(&Some(address.local)));
            }
            Owner::Tenant(id) => self.tenants[id].follow_ports(&[address], &self.config),
            Owner::Nobody => {}
        }
    }

    fn follow_fabric_ports(&mut self, may_change_sources: bool) {
        self.static_routes.ports_changed();
        self.tenants.follow_vteps(&self.fabric.ports, &mut self.fib);
        if may_change_sources {
            self.fib.configure(fib_settings(&self.config, &self.fabric.ports, self.pace));
        }
    }

    /// These addresses have come or gone, or their port has changed. `table` is that port's.
    fn review_connected_routes(&mut self, owner: Owner, table: u32, addresses: &[Address]) {
        let Some(fpm) = &mut self.chip.fpm else { return };
        let vrf = match owner {
            Owner::Fabric => None,
            Owner::Tenant(_) => VrfTable::new(table),
            Owner::Nobody => return,
        };
        fpm.ports_changed();
        for prefix in addresses.iter().flat_map(|it| it.prefixes()) {
            fpm.review(Destination { vrf, prefix });
        }
    }

    // Neighbors.

    /// Makes room for a neighbor. One in a VRF has empty Adj-RIBs in the main RIB too.
    pub fn add_neighbor(&mut self, neighbor: NeighborId, vrf: Option<&str>) -> Attachment {
        self.fabric.rib.add_neighbor(neighbor);
        let vrf = vrf.map(|name| self.tenants.named(name).expect("a neighbor's VRF is configured"));
        Attachment { vrf, id: vrf.map_or(neighbor, |id| self.tenants[id].add_member(neighbor)) }
    }

    pub fn remove_neighbor(&mut self, neighbor: Attachment) {
        if let Some(vrf) = neighbor.vrf {
            self.tenants[vrf].remove_member(neighbor.id);
        }
    }

    pub fn set_link(&mut self, neighbor: Attachment, link: Link) {
        self.instance_mut(neighbor.vrf)
            .with_next_hops(|next_hops, ports| next_hops.set_link(neighbor.id, link, ports));
    }

    /// Stops forwarding to the neighbor at once, and removes its paths a slice at a time.
    ///
    /// This is the local repair: one request to the kernel takes the neighbor's gateway out of
    /// every group, however many routes there are.
    pub fn lose_neighbor(&mut self, now: Time, neighbor: Attachment, actions: &mut Actions) {
        let failed = self.instance_mut(neighbor.vrf).with_next_hops(|next_hops, _| {
            next_hops.remove_link(neighbor.id);
            next_hops.take_failed()
        });
        let kept = self.static_routes.gateways(&self.fabric.ports);
        for (_, gateway) in failed {
            if kept.contains(&gateway) {
                continue;
            }
            self.fib.invalidate(gateway);
            self.chip.fpm.iter_mut().for_each(|fpm| fpm.invalidate(gateway));
            self.invalidated.entry(neighbor).or_default().push(gateway);
        }
        let rib = &mut self.instance_mut(neighbor.vrf).rib;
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
        self.instance(neighbor.vrf).rib.adj_in(neighbor.id).is_flushing()
    }

    // The work.

    /// Takes a slice of the changed prefixes through import and selection, as far as the FIB.
    pub fn work<'a>(&mut self, now: Time, name_of: impl Fn(NeighborId) -> &'a str) {
        if self.is_frozen {
            return;
        }
        self.follow_static_routes(now);
        let Routing { fabric, fib, pins, discards, default_conditions, chip, .. } = self;
        let Instance { ports, next_hops, rib } = fabric;
        let mut around =
            AroundRib { now, ports, next_hops, fib, pins, discards, default_conditions, chip };
        rib.work(now, &mut around);
        self.tenants.work(now, &mut self.fabric, &mut self.fib, &mut self.chip);
        self.report_installations(now);
        self.pins.work(now, self.pace.slice, &self.fabric.rib, &mut self.fib, name_of);
        self.discards.work(now, self.pace.slice, &self.fabric.rib, &mut self.fib);

        // Until the pins and the recursive paths have followed, they may name a gateway that has failed.
        if !self.pins.has_work() && !self.fabric.rib.is_following_underlay() {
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
            let Some((route, forwarding)) = self.static_routes.poll(&self.fabric.ports) else {
                return;
            };
            self.fib.set(now, route.table(), route.prefix, forwarding.as_ref());
            self.discards.route_changed(route.prefix);
            // A path of our own would win over the neighbors', which one of last resort must not.
            let is_offered = forwarding.is_some() && !route.last_resort;
            let attributes = match &self.config.announce.static_routes {
                Some(policy) if is_offered => self.config.originated(&route.prefix, policy),
                _ => None,
            };
            self.fabric.rib.originate(route.prefix, Local::Static, attributes);
            self.fabric
                .rib
                .set_static_route(route.prefix, forwarding.map(|it| (it, route.last_resort)));
        }
    }

    fn report_installations(&mut self, now: Time) {
        for () in self.pace.slice() {
            let (destination, in_kernel) = match self.fib.poll_report() {
                Some((table @ (Table::Main | Table::Vrf(_)), prefix, installation)) => {
                    (Destination::of(table, prefix), Some(installation))
                }
                Some((Table::Minimal, prefix, installation)) => {
                    self.fabric.rib.set_minimal_installation(&prefix, installation);
                    continue;
                }
                Some(_) => continue,
                None => match self.chip.poll_report() {
                    Some(destination) => (destination, None),
                    None => return,
                },
            };
            let installation = match in_kernel {
                Some(installation) if !self.chip.exists() => installation,
                _ => self.chip.installation(destination, &self.fib),
            };
            let Destination { vrf, prefix } = destination;
            if installation == Installation::Pending && self.chip.exists() {
                // One data plane has the route, and the other may be writing it once more.
                self.fib.report_later(destination.table(), &prefix);
                self.chip.fpm.iter_mut().for_each(|fpm| fpm.report_later(&destination));
            }
            match vrf {
                Some(table) => self.tenants.set_installation(now, table, &prefix, installation),
                None => self.fabric.rib.set_installation(now, &prefix, installation),
            }
        }
    }

    /// Advertises the far switches' loopbacks that were held until all behind them was installed.
    pub fn release_loopbacks(&mut self, now: Time, awaited: Option<Awaited>) {
        if !self.is_frozen {
            let is_installed = self.fib.forwards_as_wanted() && !self.chip.has_routes_to_write();
            self.fabric.rib.release_loopbacks(now, awaited, is_installed);
        }
    }

    /// Returns whether any condition of a default route has begun or ceased to hold.
    pub fn review_default_conditions(&mut self) -> bool {
        let is_installed = |&prefix: &IpNet| {
            self.chip.installation(prefix.into(), &self.fib) == Installation::Installed
        };
        self.default_conditions.review(self.fabric.rib.is_busy(), is_installed)
    }

    /// After a turn or an answer, the FIB may refuse other gateways.
    fn follow_refusals(&mut self) {
        let refused = self.fib.refused_gateways().clone();
        self.fabric.with_next_hops(|next_hops, ports| next_hops.set_refused(ports, &refused));
    }

    pub fn write_to_kernel(&mut self, now: Time, actions: &mut Actions) {
        // Packets from global links must not meet what is left of the main table.
        if self.is_removing
            && (self.config.dragonfly.is_none()
                || self.fib.route_count(|table| table == Table::Main) == 0)
        {
            self.is_removing = false;
            self.fib.retain(now, |_, _| false);
            self.fib.set_policy_rules(BTreeSet::new());
        }
        if self.fib.is_retry_due(now) {
            let mut needed = self.fabric.rib.missed_gateways();
            if self.fabric.rib.is_busy() {
                // Selection has yet to show which of them it misses.
                needed.extend(self.fib.refused_gateways());
            }
            self.fib.set_needed_gateways(needed);
        }
        let busy = !self.is_frozen && (self.fabric.rib.is_busy() || self.tenants.is_busy());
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
            std::mem::take(changes).into_iter().for_each(|it| fpm.review(it));
        }
        let sources = &chip_sources(&self.fib, &self.fabric, &self.tenants);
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
        let sources = &chip_sources(&self.fib, &self.fabric, &self.tenants);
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
        if self.config.dragonfly.is_some() {
            self.fabric.rib.set_minimal_table_bypassed(self.fib.has_refused_rules());
        }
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
        let size = self.fabric.rib.table().size();
        self.largest_size = self.largest_size.max(size);
        let much = LEAST_RELEASE.max(self.largest_size / 4);
        let has_shrunk = self.largest_size - size >= much;
        let has_grown = size >= self.size_at_release + much && self.fabric.rib.is_settled();
        if (has_shrunk || has_grown) && !self.fabric.rib.has_work() && self.fib.forwards_as_wanted()
        {
            (self.largest_size, self.size_at_release) = (size, size);
            self.fabric.rib.shrink();
            self.fib.shrink();
            self.chip.fpm.iter_mut().for_each(|fpm| fpm.shrink());
            actions.push(Action::ReleaseMemory);
        }
    }

    /// A neighbor that has come to have something to be sent.
    pub fn poll_woken(&mut self) -> Option<NeighborId> {
        self.fabric.rib.poll_woken().or_else(|| self.tenants.poll_woken())
    }

    /// Whether routes are being selected, and by the present policies.
    pub fn is_selecting(&self) -> bool {
        !self.is_frozen && !self.fabric.rib.is_reimporting()
    }

    fn has_routes_to_derive(&self) -> bool {
        self.pins.has_work() || self.discards.has_work() || self.static_routes.has_work()
    }

    /// Whether another turn would get further at once.
    pub fn has_work(&self) -> bool {
        let can_select = self.fabric.rib.has_work()
            || self.tenants.has_work()
            || self.fib.has_reports()
            || self.chip.has_reports()
            || self.has_routes_to_derive();
        self.fib.has_work() || self.chip.has_work() || !self.is_frozen && can_select
    }

    /// Whether the data planes and the Adj-RIBs-Out hold all that follows from the paths.
    pub fn is_settled(&self) -> bool {
        self.fabric.rib.is_settled()
            && self.tenants.is_settled()
            && !self.tenants.is_holding()
            && !self.has_routes_to_derive()
            && self.fib.is_right()
            && self.chip.is_right()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let [rib, tenants] = [self.fabric.rib.next_deadline(), self.tenants.next_deadline()]
            .map(|it| it.filter(|_| !self.is_frozen));
        [rib, tenants, self.fib.next_deadline(), self.chip.next_deadline(self.is_frozen)]
            .into_iter()
            .flatten()
            .min()
    }
}
