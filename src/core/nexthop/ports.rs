//! This machine's ports and addresses, and what can be reached on them.
//!
//! Where several ports or addresses could serve, the choice is the one that Linux would make. A
//! machine can have thousands of addresses, so no question here looks at all of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::types::{Endpoints, Family, IfIndex, Mac, PerFamily, Speed, is_link_local, link_local};
use crate::wire::NextHopField;

/// A directly connected router: what a next hop resolves to, and what the kernel forwards to.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Gateway {
    pub port: IfIndex,
    pub address: IpAddr,
}

/// A network interface as it is now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub index: IfIndex,
    pub name: String,
    /// Administratively up, with carrier.
    pub up: bool,
    pub loopback: bool,
    /// As its driver reports it.
    pub speed: Option<Speed>,
    pub mtu: Option<u32>,
    /// The routing table of its connected routes: the main one, or that of its VRF.
    pub table: u32,
    pub device: Device,
}

/// What tenants need to know of a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Device {
    pub kind: DeviceKind,
    /// The bridge or VRF that it belongs to.
    pub master: Option<IfIndex>,
    pub mac: Option<Mac>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceKind {
    #[default]
    Other,
    Vrf,
    Vxlan {
        vni: u32,
        /// The source of its packets, if it has a fixed one.
        local: Option<Ipv4Addr>,
    },
}

/// One of a port's addresses that is usable, so not tentative and not failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub port: IfIndex,
    pub local: IpAddr,
    /// What it makes reachable on the port. With `ip address add A peer B/32`, that is B alone.
    pub subnet: IpNet,
    /// That of the connected route to `subnet`.
    pub metric: u32,
    /// Linux sends from it only if there is no other: it is secondary, temporary or deprecated.
    pub avoided: bool,
    /// When it was added, on any clock that only goes forward.
    pub added: u32,
}

impl Address {
    /// As `ip address add ADDRESS/LENGTH` makes it.
    pub fn plain(port: IfIndex, address: IpNet) -> Address {
        let (local, subnet) = (address.addr(), address.trunc());
        Address { port, local, subnet, metric: 0, avoided: false, added: 0 }
    }
}

/// Among the addresses on a subnet, the least of these is the source: one that is not avoided, and
/// then the newest.
type Rank = (bool, Reverse<u32>, IpAddr, IpNet);

impl Address {
    fn rank(&self) -> Rank {
        (self.avoided, Reverse(self.added), self.local, self.subnet)
    }

    /// Its connected prefixes: the subnet, and for a `peer` address our own address too.
    pub fn prefixes(self) -> impl Iterator<Item = IpNet> {
        let alone = (!self.subnet.contains(&self.local)).then(|| self.local.into());
        std::iter::once(self.subnet).chain(alone)
    }
}

#[derive(Default)]
pub struct Ports {
    by_index: BTreeMap<IfIndex, Port>,
    by_name: BTreeMap<String, IfIndex>,
    addresses: BTreeMap<IfIndex, BTreeMap<(IpAddr, IpNet), Address>>,
    /// The ports that have each address.
    owners: BTreeMap<IpAddr, Vec<IfIndex>>,
    /// The addresses by which each port is on each prefix.
    subnets: BTreeMap<IpNet, BTreeMap<IfIndex, BTreeMap<Rank, Address>>>,
}

impl Ports {
    pub fn new(initial: Vec<Port>, addresses: Vec<Address>) -> Ports {
        let mut ports = Ports::default();
        for port in initial {
            ports.replace(port.index, Some(port));
        }
        addresses.into_iter().for_each(|address| ports.add_address(address));
        ports
    }

    /// Returns the port as it was.
    pub fn replace(&mut self, index: IfIndex, port: Option<Port>) -> Option<Port> {
        let old = self.by_index.remove(&index);
        if let Some(old) = old.as_ref().filter(|old| self.by_name.get(&old.name) == Some(&index)) {
            self.by_name.remove(&old.name);
        }
        match port {
            Some(port) => {
                self.by_name.insert(port.name.clone(), index);
                self.by_index.insert(index, port);
            }
            None => {
                let addresses: Vec<_> = self.addresses_of(index).collect();
                addresses.into_iter().for_each(|address| self.remove_address(address));
                self.addresses.remove(&index);
            }
        }
        old
    }

    pub fn add_address(&mut self, address: Address) {
        let Address { port, local, subnet, .. } = address;
        self.remove_address(address);
        self.addresses.entry(port).or_default().insert((local, subnet), address);
        self.owners.entry(local).or_default().push(port);
        for prefix in address.prefixes() {
            let ranked = self.subnets.entry(prefix).or_default().entry(port).or_default();
            ranked.insert(address.rank(), address);
        }
    }

    pub fn remove_address(&mut self, Address { port, local, subnet, .. }: Address) {
        let known = self.addresses.get_mut(&port).and_then(|it| it.remove(&(local, subnet)));
        let Some(known) = known else { return };
        if let Some(owners) = self.owners.get_mut(&local) {
            owners.iter().position(|&owner| owner == port).map(|at| owners.swap_remove(at));
            if owners.is_empty() {
                self.owners.remove(&local);
            }
        }
        for prefix in known.prefixes() {
            let Some(ports) = self.subnets.get_mut(&prefix) else { continue };
            if let Some(ranked) = ports.get_mut(&port) {
                ranked.remove(&known.rank());
                if ranked.is_empty() {
                    ports.remove(&port);
                }
            }
            if ports.is_empty() {
                self.subnets.remove(&prefix);
            }
        }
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

    pub fn is_up(&self, index: IfIndex) -> bool {
        self.get(index).is_some_and(|port| port.up)
    }

    pub fn addresses_of(&self, port: IfIndex) -> impl Iterator<Item = Address> {
        self.addresses.get(&port).into_iter().flat_map(|addresses| addresses.values().copied())
    }

    /// The port's addresses from `first` on, in numerical order, where IPv4 comes before IPv6.
    fn addresses_from(&self, port: IfIndex, first: IpAddr) -> impl Iterator<Item = &Address> {
        let first = (first, Family::Ipv4.default_route());
        let addresses = self.addresses.get(&port).into_iter();
        addresses.flat_map(move |addresses| addresses.range(first..).map(|(_, address)| address))
    }

    /// Whether this is one of our addresses, on a port that is up.
    pub fn has(&self, address: IpAddr) -> bool {
        self.owners.get(&address).is_some_and(|ports| ports.iter().any(|&port| self.is_up(port)))
    }

    /// Our address for a multihop session in this family: the oldest on a loopback that is routable.
    pub fn loopback_address(&self, family: Family) -> Option<IpAddr> {
        let loopbacks = self.iter().filter(|port| port.loopback && port.up);
        loopbacks.filter_map(|port| self.oldest_global(port.index, family)).next()
    }

    fn oldest_global(&self, port: IfIndex, family: Family) -> Option<IpAddr> {
        let all = self.addresses_from(port, family.default_route().addr());
        let all = all.take_while(|it| Family::of_address(it.local) == family);
        let routable = all.filter(|it| !is_link_local(it.local) && !it.local.is_loopback());
        Some(routable.min_by_key(|it| (it.avoided, it.added))?.local)
    }

    pub fn has_on(&self, port: IfIndex, address: IpAddr) -> bool {
        self.addresses_from(port, address).next().is_some_and(|first| first.local == address)
    }

    pub fn subnets(&self) -> impl Iterator<Item = IpNet> {
        self.subnets.keys().copied()
    }

    /// The ports that are up and on exactly this prefix.
    pub fn on_subnet(&self, subnet: &IpNet) -> impl Iterator<Item = &Port> {
        let ports = self.subnets.get(subnet).into_iter().flat_map(BTreeMap::keys);
        ports.filter_map(|&port| self.get(port)).filter(|port| port.up)
    }

    /// The port of the connected route that Linux uses for this prefix.
    pub fn connected(&self, subnet: &IpNet) -> Option<&Port> {
        let addresses = self.subnets.get(subnet)?.values().filter_map(|it| it.values().next());
        self.get(addresses.filter(|it| self.is_up(it.port)).min_by_key(|it| it.metric)?.port)
    }

    /// The ports on which some part of this prefix is.
    pub fn overlapping(&self, prefix: IpNet) -> impl Iterator<Item = IfIndex> {
        let around = std::iter::successors(prefix.supernet(), IpNet::supernet);
        let around = around.filter_map(|subnet| self.subnets.get(&subnet));
        let inside = self.subnets.range(prefix..).take_while(move |(it, _)| prefix.contains(*it));
        around.chain(inside.map(|(_, ports)| ports)).flat_map(|ports| ports.keys().copied())
    }

    pub fn link_local(&self, port: IfIndex) -> Option<Ipv6Addr> {
        let first = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0).into();
        let candidates = self.addresses_from(port, first).take_while(|it| is_link_local(it.local));
        link_local(candidates.min_by_key(|address| address.rank())?.local)
    }

    /// For each port and each subnet that has this other address, our source there. The narrowest
    /// subnets come first.
    fn sources(&self, remote: IpAddr) -> impl Iterator<Item = &Address> {
        let subnets = std::iter::successors(Some(IpNet::from(remote)), IpNet::supernet);
        let ports = subnets.filter_map(|subnet| self.subnets.get(&subnet)).flatten();
        let ports = ports.filter(move |&(&port, _)| !self.has_on(port, remote));
        ports
            .filter_map(|(_, ranked)| ranked.values().next())
            .filter(move |it| it.subnet.contains(&remote))
    }

    /// Our address for a neighbor on this port, if it is on one of the port's subnets.
    pub fn source_on(&self, port: IfIndex, remote: IpAddr) -> Option<IpAddr> {
        Some(self.sources(remote).find(|source| source.port == port)?.local)
    }

    /// The port and address that Linux would reach a neighbor from: by the narrowest subnet, and
    /// then by its route's metric. A port that is down is the last resort.
    pub fn towards(&self, remote: IpAddr) -> Option<(&Port, IpAddr)> {
        let best = self.sources(remote).min_by_key(|source| {
            (!self.is_up(source.port), Reverse(source.subnet.prefix_len()), source.metric)
        })?;
        Some((self.get(best.port)?, best.local))
    }

    /// The gateway that a next hop stands for, if it was received on the port `link`.
    ///
    /// A link-local address is on that port. Any other must be on one of our subnets, and must not
    /// be our own (RFC 4271 6.3). Where several ports have that subnet, `link` is preferred.
    pub fn gateway(&self, link: IfIndex, next_hop: NextHopField) -> Option<Gateway> {
        let (port, address) = match (next_hop.link_local.map(IpAddr::V6), next_hop.global) {
            (Some(link_local), _) if !self.has_on(link, link_local) => (link, link_local),
            (_, Some(global)) if self.has(global) => return None,
            (_, Some(global)) if self.source_on(link, global).is_some() => (link, global),
            (_, Some(global)) => (self.towards(global)?.0.index, global),
            _ => return None,
        };
        self.is_up(port).then_some(Gateway { port, address })
    }

    /// The next hops that we name to a neighbor: our end of the session, and for the other family
    /// an address of the same port. Those that were named `before` are kept while they exist.
    pub fn own_next_hops(
        &self,
        link: Endpoints,
        extended: bool,
        before: PerFamily<Option<NextHopField>>,
    ) -> PerFamily<Option<NextHopField>> {
        let owner = || self.owners.get(&link.local)?.first().copied();
        let Some(port) = link.port.or_else(owner) else { return PerFamily::default() };
        let exists = |address: &IpAddr| self.has_on(port, *address);
        let global = |family: Family| {
            let fits = |it: &IpAddr| Family::of_address(*it) == family && !is_link_local(*it);
            let kept = || before[family]?.global.filter(|it| fits(it) && exists(it));
            Some(link.local).filter(fits).or_else(kept).or_else(|| self.oldest_global(port, family))
        };
        let ipv6 = if is_link_local(link.local) {
            NextHopField::from(link.local)
        } else if link.port.is_none() {
            NextHopField { global: global(Family::Ipv6), link_local: None }
        } else {
            let kept = before.0.iter().find_map(|it| it.as_ref()?.link_local);
            let link_local =
                kept.filter(|&it| exists(&it.into())).or_else(|| self.link_local(port));
            NextHopField { global: global(Family::Ipv6), link_local }
        };
        let ipv6 = Some(ipv6).filter(|ipv6| *ipv6 != NextHopField::default());
        let ipv4 = match extended && link.local.is_ipv6() {
            true => ipv6,
            false => global(Family::Ipv4).map(NextHopField::from),
        };
        PerFamily([ipv4, ipv6])
    }
}
