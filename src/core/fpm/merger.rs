//! Chooses the one route that the chip gets for a prefix.
//!
//! Linux holds several and uses that with the best metric: a connected route, a static route or a
//! pin, BGP's, another program's, or a discard route of last resort. The chip holds one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use hashbrown::HashMap;
use ipnet::IpNet;

use super::message::{ALIAS, BGP, KERNEL, STATIC};
use super::vrfs::{VRF_PREFIX, Vrfs};
use crate::fib::{Destination, Fib, Table, VrfTable};
use crate::nexthop::{Forwarding, Gateway, NextHopSet, NextHopSets, NextHops, Port, Ports};
use crate::types::{Family, IfIndex, PerFamily, is_link_local};

/// One next hop of another program's route in the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ForeignHop {
    pub prefix: IpNet,
    pub metric: u32,
    /// With its weight. `None` discards, and an unspecified address leads straight onto the port.
    pub via: Option<(Gateway, u16)>,
}

/// What the chip's routes in one VRF, or in the default one, are made from.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub kernel: &'a Fib,
    pub ports: &'a Ports,
    pub next_hops: &'a NextHops,
}

/// Finds them for a VRF that is configured, or with `None` for the default one.
pub type AllSources<'f, 'a> = &'f dyn Fn(Option<VrfTable>) -> Option<Sources<'a>>;

/// Whether SONiC has this port in the chip. orchagent drops a route with a next hop on any other.
pub fn is_on_chip(name: &str) -> bool {
    !["eth0", "docker0", "eth1-midplane", "usb0", "lo"].contains(&name)
        && !name.starts_with("Loopback")
        && !name.starts_with(VRF_PREFIX)
}

#[derive(Default)]
pub(super) struct Merger {
    sets: NextHopSets,
    keeps_tags: bool,
    uses_aliases: bool,
    width: usize,
    foreign: BTreeMap<IpNet, BTreeSet<ForeignHop>>,
    /// Those of the routes that are not BGP's.
    protocols: HashMap<Destination, u8>,
    /// The neighbor that [`ALIAS`] stands for on each port.
    aliases: BTreeMap<IfIndex, IpAddr>,
    pub aliases_have_changed: bool,
    pub withholds_discards: bool,
    /// The discard routes that this keeps off the chip.
    pub withheld: BTreeSet<Destination>,
    /// The latest set to be adapted, and the result. It mostly serves the next route too.
    latest: PerFamily<Option<(NextHopSet, Option<NextHopSet>)>>,
}

impl Merger {
    pub fn configure(&mut self, sets: NextHopSets, settings: &super::Settings) {
        (self.sets, self.keeps_tags, self.width) = (sets, settings.groups, settings.width);
        self.uses_aliases = !settings.ipv6_next_hops;
        self.forget_latest();
    }

    pub fn forget_latest(&mut self) {
        self.latest = PerFamily::default();
    }

    pub fn set_foreign(&mut self, hop: ForeignHop, is_present: bool) {
        let hops = self.foreign.entry(hop.prefix).or_default();
        _ = if is_present { hops.insert(hop) } else { hops.remove(&hop) };
        if hops.is_empty() {
            self.foreign.remove(&hop.prefix);
        }
    }

    /// All that may have a route, in order.
    pub fn destinations(&self, vrfs: &Vrfs, sources: AllSources) -> Vec<Destination> {
        let mut all = BTreeSet::from_iter(self.foreign.keys().map(|&prefix| prefix.into()));
        for vrf in vrfs.configured() {
            let Some(Sources { kernel, ports, .. }) = sources(vrf) else { continue };
            all.extend(ports.subnets().map(|prefix| Destination { vrf, prefix }));
            if vrf.is_none() {
                all.extend(
                    kernel.routes().map(|(table, prefix, _)| Destination::of(table, prefix)),
                );
            }
        }
        Vec::from_iter(all)
    }

    /// `sources` are those of its VRF, if that is configured.
    pub fn route(
        &mut self,
        destination: Destination,
        sources: Option<Sources>,
    ) -> Option<Forwarding> {
        let mut best = sources.and_then(|sources| {
            self.connected(destination, sources).or_else(|| self.routed(destination, sources))
        });
        let withheld =
            best.take_if(|(_, it)| self.withholds_discards && *it == Forwarding::Discard);
        match withheld {
            Some(_) => self.withheld.insert(destination),
            None => self.withheld.remove(&destination),
        };
        match best {
            Some((protocol, _)) if protocol != BGP => {
                _ = self.protocols.insert(destination, protocol)
            }
            _ => _ = self.protocols.remove(&destination),
        }
        Some(best?.1)
    }

    pub fn protocol(&self, destination: &Destination) -> u8 {
        self.protocols.get(destination).copied().unwrap_or(BGP)
    }

    fn connected(&self, destination: Destination, sources: Sources) -> Option<(u8, Forwarding)> {
        let prefix = destination.prefix;
        let table = destination.table().place(sources.kernel.place()).table;
        let is_routed = |port: &&Port| port.table == table && is_on_chip(&port.name);
        let port = sources.ports.connected(&prefix).filter(is_routed)?.index;
        // orchagent makes the routes to the switch's own addresses by itself.
        let is_own = prefix == prefix.addr().into() && sources.ports.has(prefix.addr());
        let gateway = Gateway { port, address: Family::of(&prefix).default_route().addr() };
        (!is_own && !is_link_local(prefix.addr()))
            .then(|| (KERNEL, Forwarding::Via(self.sets.even([gateway], None))))
    }

    fn routed(&mut self, destination: Destination, sources: Sources) -> Option<(u8, Forwarding)> {
        let prefix = destination.prefix;
        if destination.vrf.is_some() {
            let ours = sources.kernel.forwarding(destination.table(), &prefix)?;
            return Some((BGP, self.adapt(Family::of(&prefix), ours, sources)?));
        }
        let mut foreign = self.foreign_route(prefix, sources);
        for (table, protocol) in
            [(Table::Override, STATIC), (Table::Main, BGP), (Table::LastResort, STATIC)]
        {
            let Some(ours) = sources.kernel.forwarding(table, &prefix) else { continue };
            let metric = table.place(sources.kernel.place()).metric;
            if let Some((_, theirs)) = foreign.take_if(|(theirs, _)| *theirs < metric) {
                return Some((KERNEL, theirs));
            }
            if let Some(adapted) = self.adapt(Family::of(&prefix), ours, sources) {
                return Some((protocol, adapted));
            }
        }
        Some((KERNEL, foreign?.1))
    }

    /// The best of other programs' routes that the chip can follow, with its metric.
    fn foreign_route(&mut self, prefix: IpNet, sources: Sources) -> Option<(u32, Forwarding)> {
        let hops = Vec::from_iter(self.foreign.get(&prefix)?.iter().copied());
        hops.chunk_by(|a, b| a.metric == b.metric).find_map(|hops| {
            let Some(mut via) = hops.iter().map(|hop| hop.via).collect::<Option<Vec<_>>>() else {
                return Some((hops[0].metric, Forwarding::Discard));
            };
            if via.len() > 1 {
                via.retain(|(gateway, _)| !gateway.address.is_unspecified());
            }
            let shares = Vec::from_iter(via.iter().map(|&(it, weight)| (it, weight.into())));
            let set = (!shares.is_empty()).then(|| self.sets.weighted(shares, None))?;
            Some((hops[0].metric, self.adapt(Family::of(&prefix), &Forwarding::Via(set), sources)?))
        })
    }

    /// The route as the chip can have it, if any of its next hops is on the chip.
    fn adapt(
        &mut self,
        family: Family,
        route: &Forwarding,
        sources: Sources,
    ) -> Option<Forwarding> {
        let Forwarding::Via(set) = route else { return Some(Forwarding::Discard) };
        if let Some((_, adapted)) = self.latest[family].as_ref().filter(|(known, _)| known == set) {
            return adapted.clone().map(Forwarding::Via);
        }
        let is_usable =
            |it: &&Gateway| sources.ports.get(it.port).is_some_and(|it| is_on_chip(&it.name));
        let mut shares = Vec::new();
        for gateway in set.gateways.iter().filter(is_usable).take(self.width) {
            let named =
                if family == Family::Ipv4 { self.alias(*gateway, sources) } else { *gateway };
            shares.push((named, set.weight_of(gateway).into()));
        }
        let tag = set.tag.filter(|_| self.keeps_tags);
        let adapted = (!shares.is_empty()).then(|| self.sets.weighted(shares, tag));
        self.latest[family] = Some((set.clone(), adapted.clone()));
        adapted.map(Forwarding::Via)
    }

    /// A port has only one alias. Any further link-local neighbor there goes by its own address.
    fn alias(&mut self, gateway: Gateway, sources: Sources) -> Gateway {
        if !self.uses_aliases || !gateway.address.is_ipv6() || !is_link_local(gateway.address) {
            return gateway;
        }
        match self.aliases.get(&gateway.port).map(|&address| Gateway { address, ..gateway }) {
            Some(holder) if holder == gateway => {}
            Some(holder)
                if sources.kernel.has_gateway(&holder) || sources.next_hops.is_named(&holder) =>
            {
                return gateway;
            }
            _ => {
                self.aliases.insert(gateway.port, gateway.address);
                self.aliases_have_changed = true;
                self.forget_latest();
            }
        }
        Gateway { address: ALIAS, ..gateway }
    }

    /// The gateway that one of the chip's stands for.
    pub fn original(&self, gateway: Gateway) -> Gateway {
        match self.aliases.get(&gateway.port) {
            Some(&address) if gateway.address == ALIAS => Gateway { address, ..gateway },
            _ => gateway,
        }
    }

    pub fn aliases(&self) -> Vec<Gateway> {
        self.aliases.iter().map(|(&port, &address)| Gateway { port, address }).collect()
    }

    pub fn remove_aliases(&mut self) {
        self.aliases_have_changed |= !std::mem::take(&mut self.aliases).is_empty();
    }
}
