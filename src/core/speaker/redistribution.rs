//! The prefixes that we originate: the configured networks, and connected, kernel and host routes
//! for as long as they exist. Aggregates are the RIB's own affair.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::routing::Routing;
use super::watch::Watch;
use crate::nexthop::Address;
use crate::rib::{Local, is_routable};
use crate::settings::{Config, MAIN_TABLE};
use crate::types::IfIndex;
use crate::wire::Attributes;

pub(super) struct Redistribution {
    config: Arc<Config>,
    watch: Watch,
    /// The kernel's tables are being read again for a new `watch`. `kernel_routes` may meanwhile
    /// hold routes of another table, so none is announced anew.
    is_rescanning: bool,
    kernel_routes: BTreeSet<IpNet>,
    hosts: BTreeSet<(IpAddr, IfIndex)>,
}

impl Redistribution {
    pub fn new(config: Arc<Config>, routing: &mut Routing) -> Redistribution {
        let mut redistribution = Redistribution {
            watch: Watch::of(&config, routing.fib.places()),
            config: config.clone(),
            is_rescanning: false,
            kernel_routes: BTreeSet::new(),
            hosts: BTreeSet::new(),
        };
        redistribution.configure(config, routing);
        redistribution
    }

    pub fn configure(&mut self, config: Arc<Config>, routing: &mut Routing) {
        let watch = Watch::of(&config, routing.fib.places());
        if watch != self.watch {
            (self.watch, self.is_rescanning) = (watch, true);
            routing.discards.set_rescanning(true);
        }
        let old = std::mem::replace(&mut self.config, config);
        for &network in old.networks.iter().chain(&self.config.networks) {
            let is_configured =
                self.config.networks.binary_search(&network).is_ok() && is_routable(&network);
            routing.fabric.rib.originate(
                network,
                Local::Network,
                is_configured.then(Attributes::default),
            );
        }
        for &prefix in &self.kernel_routes {
            self.follow_kernel_route(prefix, routing);
        }
        for &(address, _) in &self.hosts {
            self.follow_host(address, routing);
        }
        for subnet in routing.ports().subnets().collect::<Vec<_>>() {
            self.follow_subnet(subnet, routing);
        }
    }

    pub fn is_rescanning(&self) -> bool {
        self.is_rescanning
    }

    pub fn rescanned(&mut self, watch: &Watch, routing: &mut Routing) {
        // A later reload may have overtaken the scan.
        if self.is_rescanning && *watch == self.watch {
            self.is_rescanning = false;
            routing.discards.set_rescanning(false);
            for &prefix in &self.kernel_routes {
                self.follow_kernel_route(prefix, routing);
            }
        }
    }

    pub fn set_kernel_route(&mut self, prefix: IpNet, present: bool, routing: &mut Routing) {
        match present {
            true => self.kernel_routes.insert(prefix),
            false => self.kernel_routes.remove(&prefix),
        };
        self.follow_kernel_route(prefix, routing);
    }

    pub fn set_host(
        &mut self,
        port: IfIndex,
        address: IpAddr,
        present: bool,
        routing: &mut Routing,
    ) {
        match present {
            true => self.hosts.insert((address, port)),
            false => self.hosts.remove(&(address, port)),
        };
        self.follow_host(address, routing);
    }

    pub fn port_changed(&self, port: IfIndex, addresses: &[Address], routing: &mut Routing) {
        for &address in addresses {
            self.address_changed(address, routing);
        }
        for &(address, _) in self.hosts.iter().filter(|host| host.1 == port) {
            self.follow_host(address, routing);
        }
    }

    pub fn address_changed(&self, address: Address, routing: &mut Routing) {
        address.prefixes().for_each(|subnet| self.follow_subnet(subnet, routing));
    }

    fn follow_subnet(&self, subnet: IpNet, routing: &mut Routing) {
        if !is_routable(&subnet) {
            return;
        }
        let ports = || routing.ports().on_subnet(&subnet);
        // A route of ours could displace the connected one only in these tables, and not in a
        // VRF's.
        let is_connected =
            ports().any(|port| [MAIN_TABLE, self.config.kernel.table].contains(&port.table));
        let attributes = match &self.config.announce.connected {
            Some(from) if ports().any(|port| from.includes(&port.name)) => {
                self.config.originated(&subnet, &from.policy)
            }
            _ => None,
        };
        routing.fabric.rib.set_connected(subnet, is_connected);
        routing.fabric.rib.originate(subnet, Local::Connected, attributes);
    }

    fn follow_kernel_route(&self, prefix: IpNet, routing: &mut Routing) {
        let attributes = match &self.config.announce.kernel {
            Some(_) if !self.kernel_routes.contains(&prefix) => None,
            Some(_) if self.is_rescanning => return,
            Some(from) => self.config.originated(&prefix, &from.policy),
            None => None,
        };
        routing.fabric.rib.originate(prefix, Local::Kernel, attributes);
    }

    fn follow_host(&self, address: IpAddr, routing: &mut Routing) {
        let entries = self.hosts.range((address, IfIndex(0))..=(address, IfIndex(u32::MAX)));
        let ports =
            entries.filter_map(|&(_, port)| routing.ports().get(port)).filter(|port| port.up);
        let attributes = match &self.config.announce.hosts {
            Some(from) if ports.clone().any(|port| from.includes(&port.name)) => {
                self.config.originated(&address.into(), &from.policy)
            }
            _ => None,
        };
        routing.fabric.rib.originate(address.into(), Local::Host, attributes);
    }
}
