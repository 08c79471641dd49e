//! One VRF: its ports, its neighbors' next hops and a RIB of its own, whose routes go to its table.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::overlay::{OVERLAY, Overlay};
use crate::fib::{Destination, Fib, Table, VrfTable};
use crate::fpm::Sources;
use crate::nexthop::{
    Address, Forwarding, Gateway, Installation, NextHop, NextHopSets, NextHops, Ports,
};
use crate::rib::{self, Local, Rib, Selection, is_routable};
use crate::settings::{self, Config};
use crate::speaker::chip::Chip;
use crate::speaker::instance::Instance;
use crate::types::{NeighborId, Pace, Time};
use crate::wire::{Attributes, NextHopField};

pub struct Vrf {
    pub settings: settings::Vrf,
    /// It is no longer configured, and waits only for its neighbors to go.
    pub is_retired: bool,
    /// `None` while its device is missing.
    pub table: Option<VrfTable>,
    pub instance: Instance,
    pub overlay: Overlay,
    /// The speaker's id for each neighbor of the RIB, which numbers them by itself.
    members: Vec<Option<NeighborId>>,
}

/// Where a VRF's selections go.
struct AroundRib<'a> {
    now: Time,
    table: Option<VrfTable>,
    is_holding: bool,
    ports: &'a Ports,
    next_hops: &'a mut NextHops,
    overlay: &'a Overlay,
    fib: &'a mut Fib,
    chip: &'a mut Chip,
}

impl rib::Surroundings for AroundRib<'_> {
    fn install(
        &mut self,
        prefix: IpNet,
        forwarding: Option<&Forwarding>,
        selection: &Selection,
    ) -> Installation {
        let Some(table) = self.table.map(Table::Vrf) else { return Installation::Installed };
        if self.is_holding && self.fib.forwarding(table, &prefix).is_some() {
            return Installation::Installed;
        }
        let is_backup = |gateway: &Gateway| selection.has_path_through(gateway);
        let in_kernel = self.fib.set_with_backups(self.now, table, prefix, forwarding, &is_backup);
        let sources = Sources { kernel: self.fib, ports: self.ports, next_hops: self.next_hops };
        self.chip.follow(self.now, Destination::of(table, prefix), in_kernel, sources, &is_backup)
    }

    fn resolve(&mut self, from: NeighborId, field: NextHopField) -> Option<NextHop> {
        match from {
            OVERLAY => self.overlay.next_hop(field),
            _ => self.next_hops.track(from, field, self.ports),
        }
    }
}

/// A tenant's routers get plain BGP: the rules against path hunting and the anchors are the fabric's.
fn rib_settings(config: &Config, vrf: &settings::Vrf) -> rib::Settings {
    rib::Settings {
        asn: config.asn,
        router_id: config.router_id,
        max_paths: config.max_paths,
        suppresses_hunting: false,
        settle_time: config.settle_time,
        detours: true,
        anchors: false,
        resolve_via_default: false,
        global_routing: None,
        aggregates: vrf.aggregates.clone(),
        weighted_ecmp: false,
        capacity_floor: Default::default(),
    }
}

impl Vrf {
    pub fn new(config: &Config, settings: &settings::Vrf, pace: Pace, sets: NextHopSets) -> Vrf {
        let mut rib = Rib::new(rib_settings(config, settings), pace, sets, []);
        rib.add_neighbor(OVERLAY);
        rib.start_aggregating();
        Vrf {
            settings: settings::Vrf { name: settings.name.clone(), ..Default::default() },
            is_retired: false,
            table: None,
            instance: Instance::new(Ports::default(), rib),
            overlay: Overlay::new(config),
            members: vec![None],
        }
    }

    pub fn configure(&mut self, config: &Config, settings: &settings::Vrf) {
        let old = std::mem::replace(&mut self.settings, settings.clone());
        self.instance.rib.configure(rib_settings(config, settings));
        for &network in old.networks.iter().chain(&settings.networks) {
            let is_configured =
                settings.networks.binary_search(&network).is_ok() && is_routable(&network);
            self.instance.rib.originate(
                network,
                Local::Network,
                is_configured.then(Attributes::default),
            );
        }
        if old.connected != settings.connected {
            self.follow_subnets(self.instance.ports.subnets().collect(), config);
        }
    }

    /// These addresses have come or gone, or their port has changed.
    pub fn follow_ports(&mut self, addresses: &[Address], config: &Config) {
        self.instance.with_next_hops(NextHops::port_changed);
        self.follow_subnets(addresses.iter().flat_map(|it| it.prefixes()).collect(), config);
    }

    fn follow_subnets(&mut self, subnets: BTreeSet<IpNet>, config: &Config) {
        for subnet in subnets.into_iter().filter(is_routable) {
            let attributes = match &self.settings.connected {
                Some(from)
                    if self
                        .instance
                        .ports
                        .on_subnet(&subnet)
                        .any(|port| from.includes(&port.name)) =>
                {
                    config.originated(&subnet, &from.policy)
                }
                _ => None,
            };
            self.instance
                .rib
                .set_connected(subnet, self.instance.ports.on_subnet(&subnet).next().is_some());
            self.instance.rib.originate(subnet, Local::Connected, attributes);
        }
    }

    /// Returns the neighbor's id in the RIB.
    pub fn add_member(&mut self, neighbor: NeighborId) -> NeighborId {
        let index = (1..)
            .find(|&it| self.members.get(it).is_none_or(Option::is_none))
            .expect("the numbers never end");
        self.members.resize(self.members.len().max(index + 1), None);
        self.members[index] = Some(neighbor);
        self.instance.rib.add_neighbor(NeighborId(index as u32));
        NeighborId(index as u32)
    }

    pub fn remove_member(&mut self, id: NeighborId) {
        self.members[id.index()] = None;
    }

    /// `None` for [`OVERLAY`].
    pub fn member(&self, id: NeighborId) -> Option<NeighborId> {
        self.members[id.index()]
    }

    pub fn has_members(&self) -> bool {
        self.members.iter().any(Option::is_some)
    }

    /// While `is_holding`, the routes that the kernel has are left as they are.
    pub fn work(&mut self, now: Time, is_holding: bool, fib: &mut Fib, chip: &mut Chip) {
        let Vrf { table, instance: Instance { ports, next_hops, rib }, overlay, .. } = self;
        rib.work(
            now,
            &mut AroundRib { now, table: *table, is_holding, ports, next_hops, overlay, fib, chip },
        );
    }

    pub fn has_work(&self) -> bool {
        self.instance.rib.has_work() || self.has_routes_to_export()
    }

    pub fn has_routes_to_export(&self) -> bool {
        !self.instance.rib.adj_out(OVERLAY).is_up_to_date()
    }
}
