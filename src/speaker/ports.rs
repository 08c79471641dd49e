//! This machine's ports, and what can be reached on them.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use super::event::{Endpoints, Port};
use crate::fib::kernel::Gateway;
use crate::types::{Family, IfIndex, PerFamily, is_link_local, link_local};
use crate::wire::NextHop;

impl Port {
    fn own_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().map(|net| net.addr())
    }

    pub(super) fn has(&self, address: IpAddr) -> bool {
        self.own_addresses().any(|own| own == address)
    }

    pub(super) fn link_local(&self) -> Option<Ipv6Addr> {
        self.own_addresses().find_map(link_local)
    }

    /// The length of the narrowest network that has this other address, and ours on it.
    pub(super) fn network_of(&self, address: IpAddr) -> Option<(u8, IpAddr)> {
        let networks = self.addresses.iter().rev().filter(|net| net.contains(&address));
        let narrowest = networks.max_by_key(|net| net.prefix_len())?;
        (!self.has(address)).then_some((narrowest.prefix_len(), narrowest.addr()))
    }
}

#[derive(Default)]
pub(super) struct Ports {
    by_index: BTreeMap<IfIndex, Port>,
    by_name: BTreeMap<String, IfIndex>,
}

impl Ports {
    pub fn new(initial: Vec<Port>) -> Ports {
        let mut ports = Ports::default();
        for port in initial {
            ports.replace(port.index, Some(port));
        }
        ports
    }

    /// Returns the port as it was.
    pub fn replace(&mut self, index: IfIndex, port: Option<Port>) -> Option<Port> {
        let old = self.by_index.remove(&index);
        if let Some(old) = old.as_ref().filter(|old| self.by_name.get(&old.name) == Some(&index)) {
            self.by_name.remove(&old.name);
        }
        if let Some(port) = port {
            self.by_name.insert(port.name.clone(), index);
            self.by_index.insert(index, port);
        }
        old
    }

    pub fn get(&self, index: IfIndex) -> Option<&Port> {
        self.by_index.get(&index)
    }

    pub fn named(&self, name: &str) -> Option<&Port> {
        self.get(*self.by_name.get(name)?)
    }

    pub fn name(&self, index: IfIndex) -> String {
        self.get(index).map_or_else(|| format!("if{}", index.0), |port| port.name.clone())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Port> {
        self.by_index.values()
    }

    /// Whether this is one of our usable addresses.
    pub fn has(&self, address: IpAddr) -> bool {
        self.iter().any(|port| port.up && port.has(address))
    }

    /// The port whose network has this address, preferring one that is up.
    pub fn towards(&self, address: IpAddr) -> Option<&Port> {
        let candidates = self.iter().filter_map(|port| Some((port.network_of(address)?.0, port)));
        Some(candidates.max_by_key(|&(length, port)| (port.up, length))?.1)
    }

    /// Where a received next hop is. Only an iBGP neighbour may name one beyond its own link.
    pub fn gateway(&self, link: IfIndex, next_hop: NextHop, internal: bool) -> Option<Gateway> {
        let own = self.get(link)?;
        let (port, address) = match (next_hop.link_local.map(IpAddr::V6), next_hop.global) {
            (Some(link_local), _) if !own.has(link_local) => (own, link_local),
            (_, Some(global)) if own.network_of(global).is_some() => (own, global),
            (_, Some(global)) if internal => (self.towards(global)?, global),
            _ => return None,
        };
        port.up.then_some(Gateway { port: port.index, address })
    }

    /// The next hops that we name to a neighbour: always ourselves.
    pub fn own_next_hops(&self, link: Endpoints, extended: bool) -> PerFamily<Option<NextHop>> {
        let Some(port) = link.port.and_then(|index| self.get(index)) else {
            return PerFamily::default();
        };
        let global = |family| {
            let mut candidates = std::iter::once(link.local).chain(port.own_addresses());
            candidates.find(|&it| Family::of_address(it) == family && !is_link_local(it))
        };
        let ipv6 = match is_link_local(link.local) {
            true => NextHop::from(link.local),
            false => NextHop { global: global(Family::Ipv6), link_local: port.link_local() },
        };
        let ipv6 = Some(ipv6).filter(|ipv6| *ipv6 != NextHop::default());
        let ipv4 = match extended && link.local.is_ipv6() {
            true => ipv6,
            false => global(Family::Ipv4).map(NextHop::from),
        };
        PerFamily([ipv4, ipv6])
    }
}
