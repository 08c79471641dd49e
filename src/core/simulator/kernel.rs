//! A model of Linux's nexthop objects and routes. It refuses what Linux refuses, in its words, and
//! deletes silently what Linux deletes silently.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::Refusing;
use crate::fib::backend::{
    Audit, KernelNexthop, KernelRoute, Mode, NexthopId, NexthopKind, Op, Place, PortName, Refusal,
    Rule, Snapshot, Target, Tunnel,
};
use crate::nexthop::{Address, Gateway, Port, weights};
use crate::settings::{FIRST_PIN_TABLE, MAX_PIN_SETS, MINIMAL_TABLE};
use crate::types::{Family, IfIndex, PerFamily, is_link_local};

type Answer = Result<(), &'static str>;

const EXISTS: &str = "File exists";
const NO_IPV4: &str = "IPv6 routes can not use an IPv4 nexthop";

/// Whether a route there is no pin: it needs no rule of ours, and does not override BGP's.
pub(super) fn is_ordinary(place: Place) -> bool {
    !needs_rule(place.table) && ![Place::OVERRIDE_METRIC, Place::VRF_METRIC].contains(&place.metric)
}

fn needs_rule(table: u32) -> bool {
    (FIRST_PIN_TABLE..FIRST_PIN_TABLE + MAX_PIN_SETS as u32).contains(&table)
        || table == MINIMAL_TABLE
}

#[derive(Clone, Debug, PartialEq)]
struct Nexthop {
    protocol: u8,
    kind: NexthopKind,
    /// How many routes point at it.
    routes: PerFamily<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kernel {
    ports: BTreeMap<IfIndex, Port>,
    addresses: Vec<Address>,
    nexthops: BTreeMap<NexthopId, Nexthop>,
    /// By prefix, table and metric.
    routes: BTreeMap<(IpNet, u32, u32), KernelRoute>,
    rules: BTreeSet<Rule>,
    tunnels: BTreeSet<Tunnel>,
    refusing: Option<Refusing>,
}

impl Kernel {
    /// A port without carrier loses its nexthops.
    pub fn set_port(&mut self, port: Port) {
        if !port.up {
            self.delete_gateways_on(port.index);
            self.tunnels.retain(|tunnel| tunnel.port != port.index);
        }
        self.ports.insert(port.index, port);
    }

    fn delete_gateways_on(&mut self, port: IfIndex) {
        let on_port = |(&id, nexthop): (&NexthopId, &Nexthop)| {
            matches!(nexthop.kind, NexthopKind::Gateway(it) if it.port == port).then_some(id)
        };
        let on_the_port: Vec<_> = self.nexthops.iter().filter_map(on_port).collect();
        on_the_port.into_iter().for_each(|id| self.delete_nexthop(id));
    }

    /// Begins or ends a refusal. The gateways or routes that it names are deleted as it begins.
    pub fn refuse(&mut self, refusing: Option<Refusing>) {
        self.refusing = refusing;
        match refusing {
            Some(Refusing::Gateways(port)) => self.delete_gateways_on(port),
            Some(Refusing::Route(prefix)) => {
                let to_prefix = self.routes.extract_if(.., |_, route| route.prefix == prefix);
                for (_, route) in to_prefix.collect::<Vec<_>>() {
                    self.count_use(Some(route), -1);
                }
            }
            _ => {}
        }
    }

    pub fn refusing(&self) -> Option<Refusing> {
        self.refusing
    }

    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.values()
    }

    pub fn add_address(&mut self, address: Address) {
        self.addresses.push(address);
    }

    pub fn addresses(&self) -> &[Address] {
        &self.addresses
    }

    pub fn addresses_on(&self, port: IfIndex) -> impl Iterator<Item = &Address> {
        self.addresses.iter().filter(move |address| address.port == port)
    }

    /// Loses every route and nexthop.
    pub fn flush(&mut self) {
        self.nexthops.clear();
        self.routes.clear();
        self.rules.clear();
        self.tunnels.clear();
    }

    pub fn apply(&mut self, ops: Vec<Op>) -> Vec<Refusal> {
        ops.into_iter().filter_map(|op| self.try_one(op)).collect()
    }

    pub(super) fn try_one(&mut self, op: Op) -> Option<Refusal> {
        let outcome = match self.refusing.is_some_and(|refusing| refusing.forbids(&op)) {
            true => Err("Operation not supported"),
            false => self.apply_one(&op),
        };
        outcome.err().map(|reason| Refusal { op, reason: reason.into() })
    }

    pub fn snapshot(&self, audit: Audit) -> Snapshot {
        let nexthop = |(&id, it): (&NexthopId, &Nexthop)| KernelNexthop {
            id,
            protocol: it.protocol,
            kind: it.kind.clone(),
        };
        Snapshot {
            nexthops: self.nexthops.iter().map(nexthop).collect(),
            routes: (audit == Audit::Everything).then(|| self.routes.values().copied().collect()),
            rules: self.rules.iter().copied().collect(),
            tunnels: self.tunnels.iter().map(|&tunnel| (tunnel, true)).collect(),
        }
    }

    /// Where the longest match sends packets for `prefix`: nowhere, if that is a discard route.
    pub fn lookup(&self, prefix: IpNet) -> Vec<Gateway> {
        match self.longest_match(prefix, is_ordinary) {
            Some(Target::Nexthop(id)) => self.gateways(id),
            Some(Target::Discard) | None => Vec::new(),
        }
    }

    /// The table that a rule names for all packets of this family from a port.
    pub fn table_for_port(&self, port: IfIndex, family: Family) -> Option<u32> {
        self.rules.first()?;
        let (from, port) = (family.default_route(), PortName::new(&self.ports.get(&port)?.name));
        let first = Rule { from, port, table: 0, protocol: 0 };
        let rule = self.rules.range(first..).next()?;
        ((rule.from, rule.port) == (from, port)).then_some(rule.table)
    }

    /// Like [`Self::lookup`], for packets that a rule sends to `table` first.
    pub fn lookup_from(&self, table: u32, prefix: IpNet) -> Vec<Gateway> {
        match self.longest_match(prefix, |place| place.table == table) {
            Some(Target::Nexthop(id)) => self.gateways(id),
            Some(Target::Discard) => Vec::new(),
            None => self.lookup(prefix),
        }
    }

    pub fn has_route_in(&self, table: u32, prefix: IpNet) -> bool {
        self.longest_match(prefix, |place| place.table == table).is_some()
    }

    /// Where a packet goes once the rules have had their say, with each gateway's weight.
    pub fn forward(&self, from: IpAddr, to: IpAddr) -> Vec<(Gateway, u16)> {
        self.group_for(&self.tables_for(from), to).map(|id| self.members(id)).unwrap_or_default()
    }

    /// The tables that the rules try for a source, in order, before the ordinary ones.
    pub fn tables_for(&self, from: IpAddr) -> Vec<u32> {
        let rules =
            self.rules.iter().filter(|rule| rule.port.is_none() && rule.from.contains(&from));
        Vec::from_iter(rules.map(|rule| rule.table).collect::<BTreeSet<_>>())
    }

    pub fn group_for(&self, tables: &[u32], to: IpAddr) -> Option<NexthopId> {
        let pinned =
            tables.iter().find_map(|&table| self.longest_match(to.into(), |it| it.table == table));
        match pinned.or_else(|| {
            self.longest_match(to.into(), |it| {
                !needs_rule(it.table) && it.metric != Place::VRF_METRIC
            })
        })? {
            Target::Nexthop(id) => Some(id),
            Target::Discard => None,
        }
    }

    pub fn members(&self, id: NexthopId) -> Vec<(Gateway, u16)> {
        let weights = match &self.nexthops[&id].kind {
            NexthopKind::Group(_, spread) => &spread.weights[..],
            _ => &[],
        };
        let weights = weights.iter().copied().chain(std::iter::repeat(1));
        self.gateways(id).into_iter().zip(weights).collect()
    }

    fn longest_match(&self, prefix: IpNet, counts: impl Fn(Place) -> bool) -> Option<Target> {
        std::iter::successors(Some(prefix), IpNet::supernet).find_map(|prefix| {
            let mut routes = self.routes.range((prefix, 0, 0)..=(prefix, u32::MAX, u32::MAX));
            Some(routes.find(|(_, route)| counts(route.place))?.1.target)
        })
    }

    fn gateways(&self, id: NexthopId) -> Vec<Gateway> {
        match self.nexthops.get(&id).map(|nexthop| &nexthop.kind) {
            Some(NexthopKind::Gateway(gateway)) => vec![*gateway],
            Some(NexthopKind::Group(members, _)) => {
                members.iter().filter_map(|&member| self.gateway(member)).collect()
            }
            Some(NexthopKind::Other) | None => Vec::new(),
        }
    }

    fn gateway(&self, id: NexthopId) -> Option<Gateway> {
        match self.nexthops.get(&id)?.kind {
            NexthopKind::Gateway(gateway) => Some(gateway),
            _ => None,
        }
    }

    fn apply_one(&mut self, op: &Op) -> Answer {
        match *op {
            Op::Gateway { id, gateway, protocol, mode } => {
                self.check_gateway(gateway)?;
                self.put_nexthop(id, protocol, NexthopKind::Gateway(gateway), mode)
            }
            Op::Group { id, ref members, ref spread, protocol, mode } => {
                self.check_group(id, members)?;
                self.put_nexthop(
                    id,
                    protocol,
                    NexthopKind::Group(members.to_vec(), spread.clone()),
                    mode,
                )
            }
            Op::TunnelGateway { id, gateway, protocol, mode } => {
                self.ports
                    .get(&gateway.port)
                    .filter(|port| port.up)
                    .ok_or("Carrier for nexthop device is down")?;
                self.put_nexthop(id, protocol, NexthopKind::Gateway(gateway), mode)
            }
            Op::Tunnel { tunnel, .. } | Op::DeleteTunnel(tunnel) => {
                self.tunnels.retain(|it| (it.port, it.vtep) != (tunnel.port, tunnel.vtep));
                self.tunnels.extend(matches!(op, Op::Tunnel { .. }).then_some(tunnel));
                Ok(())
            }
            Op::Rule(rule) => {
                self.rules.insert(rule);
                Ok(())
            }
            Op::DeleteRule(rule) => {
                self.rules.remove(&rule);
                Ok(())
            }
            Op::DeleteNexthop(id) => {
                self.delete_nexthop(id);
                Ok(())
            }
            Op::Route { prefix, place, target, source, mode } => {
                self.put_route(KernelRoute { prefix, place, target, source }, mode)
            }
            Op::DeleteRoute { prefix, place } => {
                let key = (prefix, place.table, place.metric);
                if self.routes.get(&key).is_some_and(|route| route.place == place) {
                    let old = self.routes.remove(&key);
                    self.count_use(old, -1);
                }
                Ok(())
            }
        }
    }

    fn is_local(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.local == address)
    }

    fn check_gateway(&self, Gateway { port, address }: Gateway) -> Answer {
        if !self.ports.get(&port).ok_or("Invalid device index")?.up {
            Err("Carrier for nexthop device is down")
        } else if address.is_ipv6() && self.addresses_on(port).any(|own| own.local == address) {
            Err("Gateway can not be a local address")
        } else if !is_link_local(address)
            && !self.addresses_on(port).any(|own| own.subnet.contains(&address))
        {
            Err("Nexthop has invalid gateway")
        } else {
            Ok(())
        }
    }

    fn check_group(&self, id: NexthopId, members: &[NexthopId]) -> Answer {
        if members.is_empty() {
            return Err("Invalid length for nexthop group attribute");
        }
        let serves_ipv6 = self.nexthops.get(&id).is_some_and(|it| it.routes[Family::Ipv6] > 0);
        for (index, member) in members.iter().enumerate() {
            if members[..index].contains(member) {
                return Err("Nexthop id can not be used twice in a group");
            }
            if self.gateway(*member).ok_or("Invalid nexthop id")?.address.is_ipv4() && serves_ipv6 {
                return Err(NO_IPV4);
            }
        }
        Ok(())
    }

    fn put_nexthop(
        &mut self,
        id: NexthopId,
        protocol: u8,
        kind: NexthopKind,
        mode: Mode,
    ) -> Answer {
        let routes = match (self.nexthops.get(&id), &kind) {
            (None, _) if mode == Mode::Create => PerFamily::default(),
            (None, _) => return Err("Replace specified without create and no entry exists"),
            (Some(_), _) if mode == Mode::Create => return Err(EXISTS),
            (Some(Nexthop { kind: NexthopKind::Group(..), .. }), NexthopKind::Gateway(_)) => {
                return Err("Can not replace a nexthop group with a nexthop.");
            }
            (Some(Nexthop { kind: NexthopKind::Gateway(_), .. }), NexthopKind::Group(..)) => {
                return Err("Can not replace a nexthop with a nexthop group.");
            }
            (Some(old), _) => old.routes,
        };
        self.nexthops.insert(id, Nexthop { protocol, kind, routes });
        Ok(())
    }

    fn delete_nexthop(&mut self, id: NexthopId) {
        let Some(nexthop) = self.nexthops.remove(&id) else { return };
        if nexthop.routes != PerFamily::default() {
            self.routes.retain(|_, route| route.target != Target::Nexthop(id));
        }
        if let NexthopKind::Gateway(_) = nexthop.kind {
            let mut emptied = Vec::new();
            for (&group, nexthop) in &mut self.nexthops {
                if let NexthopKind::Group(members, spread) = &mut nexthop.kind
                    && let Some(index) = members.iter().position(|&member| member == id)
                {
                    spread.weights = weights::without(&spread.weights, index);
                    members.remove(index);
                    emptied.extend(members.is_empty().then_some(group));
                }
            }
            emptied.into_iter().for_each(|group| self.delete_nexthop(group));
        }
    }

    fn put_route(&mut self, route: KernelRoute, mode: Mode) -> Answer {
        if let Target::Nexthop(id) = route.target {
            self.nexthops.get(&id).ok_or("Nexthop id does not exist")?;
            let is_ipv4 = |gateway: &Gateway| gateway.address.is_ipv4();
            if Family::of(&route.prefix) == Family::Ipv6 && self.gateways(id).iter().any(is_ipv4) {
                return Err(NO_IPV4);
            }
        }
        if route.source.is_some_and(|source| !self.is_local(source)) {
            return Err("Invalid prefsrc address");
        }
        let key = (route.prefix, route.place.table, route.place.metric);
        if mode == Mode::Create && self.routes.contains_key(&key) {
            return Err(EXISTS);
        }
        let old = self.routes.insert(key, route);
        self.count_use(old, -1);
        self.count_use(Some(route), 1);
        Ok(())
    }

    fn count_use(&mut self, route: Option<KernelRoute>, change: isize) {
        if let Some(KernelRoute { prefix, target: Target::Nexthop(id), .. }) = route
            && let Some(nexthop) = self.nexthops.get_mut(&id)
        {
            let routes = &mut nexthop.routes[Family::of(&prefix)];
            *routes = routes.saturating_add_signed(change);
        }
    }
}
