//! The prefixes that we originate: configured networks, and connected, kernel and host routes
//! while they exist.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::Speaker;
use super::event::Sighting;
use super::import::is_routable;
use crate::config::FromPorts;
use crate::policy::Policy;
use crate::rib::{Local, Path, Source};
use crate::types::IfIndex;
use crate::wire::Attributes;

#[derive(Default)]
pub(super) struct Origins {
    connected: BTreeSet<IpNet>,
    kernel: BTreeSet<IpNet>,
    hosts: BTreeSet<(IpAddr, IfIndex)>,
}

impl Origins {
    pub fn new(seen: Vec<Sighting>) -> Origins {
        let mut origins = Origins::default();
        seen.into_iter().for_each(|what| origins.record(what, true));
        origins
    }

    fn record(&mut self, what: Sighting, present: bool) {
        match (what, present) {
            (Sighting::KernelRoute(prefix), true) => self.kernel.insert(prefix),
            (Sighting::KernelRoute(prefix), false) => self.kernel.remove(&prefix),
            (Sighting::Host(port, address), true) => self.hosts.insert((address, port)),
            (Sighting::Host(port, address), false) => self.hosts.remove(&(address, port)),
        };
    }
}

impl Speaker {
    pub(super) fn sighted(&mut self, what: Sighting, present: bool) {
        self.origins.record(what, present);
        match what {
            Sighting::KernelRoute(prefix) => self.originate_kernel_route(prefix),
            Sighting::Host(_, address) => self.originate_host(address),
        }
    }

    /// Brings all of them into line with the config.
    pub(super) fn originate_all(&mut self, old_networks: &[IpNet]) {
        let config = self.config.clone();
        for &prefix in old_networks.iter().chain(&config.networks) {
            let wanted = config.networks.binary_search(&prefix).is_ok();
            self.originate(prefix, Local::Network, wanted.then_some(&None));
        }
        for prefix in self.origins.kernel.clone() {
            self.originate_kernel_route(prefix);
        }
        for (address, _) in self.origins.hosts.clone() {
            self.originate_host(address);
        }
        self.originate_connected();
    }

    pub(super) fn originate_from_port(&mut self, port: IfIndex) {
        let hosts = self.origins.hosts.iter().filter(|host| host.1 == port);
        for (address, _) in hosts.copied().collect::<Vec<_>>() {
            self.originate_host(address);
        }
        self.originate_connected();
    }

    fn originate_connected(&mut self) {
        let config = self.config.clone();
        let from = config.announce.connected.as_ref();
        let ports =
            from.iter().flat_map(|from| self.ports.iter().filter(|it| self.serves(from, it.index)));
        let connected: BTreeSet<_> =
            ports.flat_map(|port| &port.addresses).map(IpNet::trunc).collect();
        for &prefix in std::mem::take(&mut self.origins.connected).union(&connected) {
            let from = from.filter(|_| connected.contains(&prefix));
            self.originate(prefix, Local::Connected, from.map(|from| &from.policy));
        }
        self.origins.connected = connected;
    }

    fn originate_kernel_route(&mut self, prefix: IpNet) {
        let config = self.config.clone();
        let from =
            config.announce.kernel.as_ref().filter(|_| self.origins.kernel.contains(&prefix));
        self.originate(prefix, Local::Kernel, from.map(|from| &from.policy));
    }

    fn originate_host(&mut self, address: IpAddr) {
        let config = self.config.clone();
        let mut entries =
            self.origins.hosts.range((address, IfIndex(0))..=(address, IfIndex(u32::MAX)));
        let from = config.announce.hosts.as_ref();
        let from = from.filter(|from| entries.any(|&(_, port)| self.serves(from, port)));
        self.originate(address.into(), Local::Host, from.map(|from| &from.policy));
    }

    fn serves(&self, from: &FromPorts, port: IfIndex) -> bool {
        self.ports.get(port).is_some_and(|port| port.up && from.includes(&port.name))
    }

    /// Announces the prefix through a filter, which may be none, or else withdraws it.
    fn originate(&mut self, prefix: IpNet, kind: Local, filter: Option<&Option<Arc<Policy>>>) {
        let path = filter.filter(|_| is_routable(&prefix)).and_then(|policy| {
            let mut attributes = Attributes::default();
            if let Some(policy) = policy {
                policy.apply(
                    policy.decide(&prefix, &attributes)?,
                    &mut attributes,
                    self.config.asn,
                );
            }
            Some(self.rib.intern(Path::local(kind, attributes)))
        });
        self.rib.set_path(prefix, Source::Local(kind), path.as_ref());
    }
}
