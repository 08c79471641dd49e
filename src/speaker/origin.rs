//! The prefixes that we originate: configured networks, and connected, kernel and host routes
//! while they exist.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::Speaker;
use super::event::{Sighting, Watch};
use super::import::is_routable;
use crate::config::{Config, FromPorts, MAIN_TABLE};
use crate::fib::kernel::Place;
use crate::policy::Policy;
use crate::rib::{Local, Path, Source};
use crate::types::{IfIndex, Time};
use crate::wire::Attributes;

#[derive(Default)]
pub(super) struct Origins {
    kernel: BTreeSet<IpNet>,
    hosts: BTreeSet<(IpAddr, IfIndex)>,
    /// What a reload has made us look for, until the scan for it is done.
    pub awaited_scan: Option<Watch>,
}

impl Origins {
    /// Whether `kernel` may still hold routes of another table. None is announced anew meanwhile.
    pub fn is_rescanning(&self) -> bool {
        self.awaited_scan.is_some()
    }
}

fn set_member<T: Ord>(set: &mut BTreeSet<T>, member: T, present: bool) {
    match present {
        true => set.insert(member),
        false => set.remove(&member),
    };
}

impl Watch {
    /// For a config, if `earlier` runs and configs have kept routes elsewhere.
    pub fn of(config: &Config, earlier: impl IntoIterator<Item = Place>) -> Watch {
        let place = config.kernel.place();
        let earlier: BTreeSet<_> = earlier.into_iter().filter(|&it| it != place).collect();
        Watch {
            table: config.announce.kernel.as_ref().map(|from| from.table),
            hosts: config.announce.hosts.is_some(),
            networks: config.networks.as_slice().into(),
            ours: earlier.into_iter().chain([place]).collect(),
        }
    }

    /// Where our routes go now.
    pub fn place(&self) -> Place {
        *self.ours.last().expect("the present place is always listed")
    }

    /// The protocol numbers that our entries may carry.
    pub fn protocols(&self) -> Vec<u8> {
        Vec::from_iter(self.ours.iter().map(|place| place.protocol).collect::<BTreeSet<_>>())
    }

    /// Whether this prefix has one of `networks` inside, and is not just that network.
    pub fn covers_a_network(&self, prefix: IpNet) -> bool {
        let next = self.networks.get(self.networks.partition_point(|network| *network <= prefix));
        next.is_some_and(|network| prefix.contains(network))
    }
}

impl Speaker {
    /// What the speaker has to be told of. After a change it waits for [`Event::Rescanned`].
    ///
    /// [`Event::Rescanned`]: super::event::Event::Rescanned
    pub fn watch(&self) -> Watch {
        Watch::of(&self.config, self.places())
    }

    pub(super) fn sighted(&mut self, what: Sighting, present: bool) {
        match what {
            Sighting::KernelRoute(prefix) => {
                set_member(&mut self.origins.kernel, prefix, present);
                self.originate_kernel_route(prefix);
            }
            Sighting::CoveringRoute(prefix) => {
                set_member(&mut self.discards.covering, prefix, present);
                self.review_discards(prefix);
            }
            Sighting::Host(port, address) => {
                set_member(&mut self.origins.hosts, (address, port), present);
                self.originate_host(address);
            }
        }
    }

    pub(super) fn rescanned(&mut self, now: Time, watch: &Watch) {
        // A later reload may have overtaken the scan.
        if self.origins.awaited_scan.take_if(|awaited| awaited == watch).is_some() {
            self.configure_discards(now);
            for prefix in self.origins.kernel.clone() {
                self.originate_kernel_route(prefix);
            }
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
        for subnet in self.ports.subnets().collect::<Vec<_>>() {
            self.subnet_changed(subnet);
        }
    }

    pub(super) fn originate_hosts_on(&mut self, port: IfIndex) {
        let hosts = self.origins.hosts.iter().filter(|host| host.1 == port);
        for (address, _) in hosts.copied().collect::<Vec<_>>() {
            self.originate_host(address);
        }
    }

    /// Whether the kernel has a connected route to exactly this prefix, which ours could displace.
    pub(super) fn is_on_subnet(&self, subnet: &IpNet) -> bool {
        let tables = [MAIN_TABLE, self.config.kernel.table];
        self.ports.on_subnet(subnet).any(|port| tables.contains(&port.table))
    }

    /// We may have come to be on this subnet, or ceased to be.
    pub(super) fn subnet_changed(&mut self, subnet: IpNet) {
        if !is_routable(&subnet) {
            return;
        }
        self.rib.set_connected(subnet, self.is_on_subnet(&subnet));
        let config = self.config.clone();
        let from = config.announce.connected.as_ref();
        let from =
            from.filter(|from| self.ports.on_subnet(&subnet).any(|it| from.includes(&it.name)));
        self.originate(subnet, Local::Connected, from.map(|from| &from.policy));
    }

    fn originate_kernel_route(&mut self, prefix: IpNet) {
        let config = self.config.clone();
        let from =
            config.announce.kernel.as_ref().filter(|_| self.origins.kernel.contains(&prefix));
        if from.is_none() || !self.origins.is_rescanning() {
            self.originate(prefix, Local::Kernel, from.map(|from| &from.policy));
        }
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
