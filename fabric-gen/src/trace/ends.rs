//! Finds the two ends of a trace, from the names or addresses that were typed.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use fabric_core::rib::is_routable;
use fabric_core::types::Family;
use fabricbgpd::text::closest;
use ipnet::IpNet;

use crate::model::{End, Fabric, HostChoice, Machine, Nic, Node, TenantId};

#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    pub address: IpAddr,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Node(usize),
    /// A server, and the leaf's port that its NIC is on.
    Server(usize, End),
    /// Somewhere on this leaf's bridge.
    Rack(usize),
    /// Somewhere on a subnet of this switch and of this of its `tenant_ports`.
    TenantPort(usize, usize),
    Elsewhere,
}

impl Endpoint {
    pub fn tenant(&self, fabric: &Fabric) -> Option<TenantId> {
        match self.place {
            Place::Node(id) => fabric.tenant_of_guest(id),
            Place::Server(_, leaf) => fabric.port(leaf).tenant,
            Place::TenantPort(node, port) => Some(fabric.nodes[node].tenant_ports[port].tenant),
            Place::Rack(_) | Place::Elsewhere => None,
        }
    }

    pub fn describe(&self, fabric: &Fabric) -> String {
        match self.place {
            Place::Node(id) => format!("{} ({})", fabric.nodes[id].name, self.address),
            Place::Server(index, leaf) => {
                let nic = fabric.nic_at(leaf).map(|(_, nic)| nic.name.as_str()).unwrap_or_default();
                format!("{}:{nic} ({})", fabric.servers[index].name, self.address)
            }
            Place::Rack(_) | Place::TenantPort(..) | Place::Elsewhere => self.address.to_string(),
        }
    }
}

/// A server that is named without a NIC takes the one on the other end's rail.
/// An address is looked for first among the subnets of `tenant`.
pub fn resolve(
    fabric: &Fabric,
    typed: [&str; 2],
    prefers_ipv6: bool,
    tenant: Option<&str>,
) -> Result<[Endpoint; 2]> {
    let find_tenant = |name| {
        fabric
            .tenants
            .iter()
            .position(|it| it.name == name)
            .with_context(|| format!("{} has no tenant {name}", fabric.name))
    };
    let tenant = tenant.map(find_tenant).transpose()?;
    let addresses = typed.map(|text| text.parse::<IpAddr>().ok());
    if let Some(address) = addresses.into_iter().flatten().find(|&it| !is_routable(&it.into())) {
        bail!("{address} is not routed: it is link-local, multicast or of the loopback");
    }
    ensure!(
        !prefers_ipv6 || addresses.iter().flatten().all(IpAddr::is_ipv6),
        "--ipv6 does not go with an IPv4 address"
    );
    let usual = if prefers_ipv6 { Family::Ipv6 } else { fabric.families[0] };
    let family = addresses.into_iter().flatten().next().map_or(usual, Family::of_address);
    let find = |side: usize, position| match addresses[side] {
        Some(address) => Ok(Endpoint {
            address,
            place: tenant
                .and_then(|it| place_in_tenant(fabric, it, address))
                .unwrap_or_else(|| place_of(fabric, address)),
        }),
        None => named(fabric, typed[side], family, position),
    };
    let position = |end: Endpoint| match end.place {
        Place::Server(_, leaf) => fabric.nic_at(leaf).map(|(_, nic)| nic.position),
        _ => None,
    };
    let from = find(0, position(find(1, None)?))?;
    let to = find(1, position(from))?;
    ensure!(
        from.address.is_ipv4() == to.address.is_ipv4(),
        "{} and {} are not of one address family",
        from.address,
        to.address
    );
    ensure!(
        from.place != Place::Elsewhere,
        "no node or host of {} has the address {}: start at one of them, such as a border{}",
        fabric.name,
        from.address,
        if fabric.has_tenants() && tenant.is_none() { ", or name its --tenant" } else { "" }
    );
    if let Place::TenantPort(id, port) = from.place {
        let (node, port) = (&fabric.nodes[id], &fabric.nodes[id].tenant_ports[port]);
        ensure!(
            port.addresses.iter().all(|own| own.addr() != from.address),
            "{} is {}'s own: start at an address that a server on {} would have",
            from.address,
            node.name,
            port.name
        );
    }
    Ok([from, to])
}

fn nics(fabric: &Fabric) -> impl Iterator<Item = (usize, &Nic)> {
    (0..).zip(&fabric.servers).flat_map(|(index, it)| it.nics.iter().map(move |nic| (index, nic)))
}

fn place_in_tenant(fabric: &Fabric, tenant: TenantId, address: IpAddr) -> Option<Place> {
    fabric.nodes.iter().enumerate().find_map(|(id, node)| {
        let has_it = |port: &crate::model::TenantPort| {
            port.tenant == tenant && port.addresses.iter().any(|it| it.contains(&address))
        };
        Some(Place::TenantPort(id, node.tenant_ports.iter().position(has_it)?))
    })
}

fn place_of(fabric: &Fabric, address: IpAddr) -> Place {
    let is_it = |own: &IpNet| own.addr() == address;
    let node = fabric.nodes.iter().position(|node| {
        let on_ports = node.ports.iter().flat_map(|port| &port.addresses);
        node.own_addresses().iter().chain(on_ports).any(is_it)
            || node.gateways().any(|it| is_it(&it))
    });
    let server = || nics(fabric).find(|(_, nic)| nic.addresses.iter().any(is_it));
    let in_rack =
        |node: &Node| node.has_bridge() && node.racks.iter().any(|it| it.contains(&address));
    node.map(Place::Node)
        .or_else(|| server().map(|(index, nic)| Place::Server(index, nic.leaf)))
        .or_else(|| fabric.nodes.iter().position(in_rack).map(Place::Rack))
        .unwrap_or(Place::Elsewhere)
}

fn named(fabric: &Fabric, typed: &str, family: Family, position: Option<u32>) -> Result<Endpoint> {
    let (name, nic_name) =
        typed.split_once(':').map_or((typed, None), |(name, nic)| (name, Some(nic)));
    ensure!(
        fabric.externals.iter().all(|it| it.name != name),
        "{name} is an external router: give an address behind it"
    );
    let machines = fabric.machines(HostChoice::All);
    let Some(&machine) = machines.iter().find(|&&it| fabric.name_of(it).eq_ignore_ascii_case(name))
    else {
        let meant = closest(name, machines.iter().map(|&it| fabric.name_of(it)));
        let hint = meant.map(|it| format!(": did you mean {it}?")).unwrap_or_default();
        bail!("{typed:?} is no address, and no node or host of {}{hint}", fabric.name);
    };
    let (addresses, place) = match machine {
        Machine::Node(id) => {
            ensure!(nic_name.is_none(), "{name} is traced by its loopback, so leave the port out");
            (&fabric.nodes[id].loopbacks, Place::Node(id))
        }
        Machine::Server(index) => {
            let nics = &fabric.servers[index].nics;
            let nic = match nic_name {
                Some(wanted) => nics.iter().find(|nic| nic.name == wanted),
                None => nics.iter().find(|nic| Some(nic.position) == position).or(nics.first()),
            };
            let names = || Vec::from_iter(nics.iter().map(|nic| nic.name.as_str())).join(", ");
            let nic = nic.with_context(|| format!("{name} has no such NIC; it has {}", names()))?;
            (&nic.addresses, Place::Server(index, nic.leaf))
        }
    };
    let own = addresses.iter().find(|it| Family::of(it) == family);
    Ok(Endpoint {
        address: own.with_context(|| format!("{name} has no {family} address"))?.addr(),
        place,
    })
}
