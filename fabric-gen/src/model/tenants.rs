//! Tenants: which ports are theirs, and the devices and prefixes that follow from that.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use serde::Serialize;

use super::{DEFAULT_MTU, Fabric, Far, Node, NodeId, Port, TenantId};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Tenant {
    /// Also that of its VRF device.
    pub name: String,
    pub vni: u32,
    pub table: u32,
}

impl Tenant {
    /// The device that its routes to other switches name. FRR needs a bridge there.
    pub fn bridge(&self) -> String {
        format!("br{}", self.vni)
    }

    pub fn vxlan(&self) -> String {
        format!("vni{}", self.vni)
    }

    pub fn devices(&self) -> [String; 3] {
        [self.name.clone(), self.bridge(), self.vxlan()]
    }
}

impl Node {
    /// The tenants that it has a VRF for.
    pub fn tenants(&self) -> BTreeSet<TenantId> {
        let of_cables =
            self.ports.iter().filter_map(|port| port.tenant).filter(|_| self.is_switch());
        of_cables.chain(self.tenant_ports.iter().map(|port| port.tenant)).collect()
    }

    /// The largest packet of a tenant that fits its links, once VXLAN has added 50 bytes.
    pub fn tunnel_mtu(&self) -> u16 {
        self.settings.mtu.unwrap_or(DEFAULT_MTU) - 50
    }

    /// The VRF that one of its ports is in.
    pub fn tenant_at(&self, port: &Port) -> Option<TenantId> {
        port.tenant.filter(|_| self.is_switch())
    }
}

impl Fabric {
    pub fn has_tenants(&self) -> bool {
        !self.tenants.is_empty()
    }

    /// The tenant of a host, or of the stand-in for an external router.
    pub fn tenant_of_guest(&self, id: NodeId) -> Option<TenantId> {
        let far = |port: &Port| self.port(port.far.end()?).tenant;
        self.nodes[id].ports.iter().find_map(far).filter(|_| !self.nodes[id].is_switch())
    }

    /// Whether the sessions on the links between switches carry EVPN. Those with reflectors always
    /// do, so that the first tenant resets none of them.
    pub fn links_carry_evpn(&self) -> bool {
        self.has_tenants() && !self.has_reflectors()
    }

    /// The prefixes that enter each tenant at this switch, as far as the intent knows them.
    pub fn tenant_prefixes(&self, id: NodeId) -> BTreeMap<TenantId, BTreeSet<IpNet>> {
        let (node, mut all) = (&self.nodes[id], BTreeMap::<_, BTreeSet<_>>::new());
        for port in &node.ports {
            let Some(tenant) = node.tenant_at(port) else { continue };
            let prefixes = all.entry(tenant).or_default();
            match port.far {
                Far::Node(host) => prefixes.extend(self.nodes[host.node].announced()),
                Far::Server(_) => prefixes.extend(port.addresses.iter().map(IpNet::trunc)),
                Far::External(index) => prefixes.extend(&self.externals[index].accept),
            }
        }
        for port in &node.tenant_ports {
            all.entry(port.tenant).or_default().extend(port.addresses.iter().map(IpNet::trunc));
        }
        all
    }
}
