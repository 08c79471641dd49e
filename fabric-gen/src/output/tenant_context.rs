//! What a switch's templates see as `tenants`. Users write against these names: only add to them.

use std::collections::BTreeSet;

use fabricbgpd::ports::Ports;
use ipnet::IpNet;
use serde::Serialize;

use crate::model::{Fabric, Far, NodeId, Tenant, TenantId};

#[derive(Serialize)]
pub struct TenantContext<'a> {
    #[serde(flatten)]
    tenant: &'a Tenant,
    bridge: String,
    vxlan: String,
    /// The router's MAC address, which is the same for all tenants of a switch.
    mac: String,
    /// That of the two devices, which leaves room for the tunnel's headers.
    mtu: u16,
    ports: Vec<Port<'a>>,
    /// What is announced to its external routers, and is no route of the tenant by itself.
    aggregates: BTreeSet<IpNet>,
}

#[derive(Serialize)]
struct Port<'a> {
    name: &'a str,
    /// The name as fabricbgpd reads it, where `1-2` would be a range.
    pattern: String,
    addresses: &'a [IpNet],
    /// Whether its subnets are announced. Those of a link to a BGP neighbor are not.
    announced: bool,
}

impl<'a> Port<'a> {
    fn new(name: &'a str, addresses: &'a [IpNet], announced: bool) -> Self {
        Port { name, pattern: Ports::escape(name), addresses, announced }
    }
}

/// Sorted by name.
pub fn tenants(fabric: &Fabric, id: NodeId) -> Vec<TenantContext<'_>> {
    let mut all =
        Vec::from_iter(fabric.nodes[id].tenants().into_iter().map(|it| tenant(fabric, id, it)));
    all.sort_by_key(|it| &it.tenant.name);
    all
}

fn tenant(fabric: &Fabric, id: NodeId, tenant_id: TenantId) -> TenantContext<'_> {
    let (node, tenant) = (&fabric.nodes[id], &fabric.tenants[tenant_id]);
    let cabled = || node.ports.iter().filter(|port| port.tenant == Some(tenant_id));
    let planned = cabled().map(|it| {
        let addresses = it.routable_addresses();
        Port::new(&it.name, addresses, matches!(it.far, Far::Server(_)))
    });
    let own = node.tenant_ports.iter().filter(|port| port.tenant == tenant_id);
    let announced = cabled()
        .filter_map(|port| if let Far::External(index) = port.far { Some(index) } else { None });
    let mut aggregates =
        BTreeSet::from_iter(announced.flat_map(|index| &fabric.externals[index].announce).copied());
    if !aggregates.is_empty() {
        for switch in 0..fabric.nodes.len() {
            let carried = fabric.tenant_prefixes(switch).remove(&tenant_id).unwrap_or_default();
            aggregates.retain(|it| !carried.contains(it));
        }
    }
    let [a, b, c, d] = node.router_id.0.octets();
    TenantContext {
        tenant,
        bridge: tenant.bridge(),
        vxlan: tenant.vxlan(),
        mac: format!("02:fa:{a:02x}:{b:02x}:{c:02x}:{d:02x}"),
        mtu: node.tunnel_mtu(),
        ports: planned.chain(own.map(|it| Port::new(&it.name, &it.addresses, true))).collect(),
        aggregates,
    }
}
