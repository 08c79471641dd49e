//! Tenants in the simulator.
//!
//! All tenants' routes take the same sessions, and their packets the same tunnels. So one VRF, in
//! which each switch announces its router id, stands for them all.

use std::collections::BTreeSet;

use anyhow::Result;
use fabric_core::nexthop::{Device, DeviceKind, Port};
use fabric_core::settings::{Config, Vrf};
use fabric_core::simulator::forwarding::{Fate, Forwarding};
use fabric_core::simulator::{Change, Network, SwitchId};
use fabric_core::types::IfIndex;

use crate::model::{Fabric, NodeId, TenantId};

const NAME: &str = "tenants";
const VNI: u32 = 1;
const TABLE: u32 = 1000;

/// Puts that VRF in the place of a config's own, whose neighbors go with them.
pub(super) fn merge(config: &mut Config) {
    config.neighbors.retain(|neighbor| neighbor.vrf.is_none());
    config.vrfs.truncate(1);
    for vrf in &mut config.vrfs {
        let mut evpn = vrf.evpn.take();
        if let Some(evpn) = &mut evpn {
            evpn.vni = VNI;
            evpn.export_targets = vec![fabric_core::wire::ExtendedCommunity::route_target(0, VNI)];
        }
        let networks = vec![config.router_id.host_route()];
        *vrf = Vrf { name: NAME.into(), networks, evpn, ..Vrf::default() };
    }
}

/// The switches that have tenants.
pub(super) struct Tunnels(Vec<(SwitchId, NodeId, BTreeSet<TenantId>)>);

impl Tunnels {
    /// Gives them their devices. `nodes` are those of the network, in its order.
    pub fn set_up(fabric: &Fabric, nodes: &[NodeId], network: &mut Network) -> Result<Tunnels> {
        let all =
            nodes.iter().enumerate().map(|(switch, &id)| (switch, id, fabric.nodes[id].tenants()));
        let tunnels = Tunnels(all.filter(|it| !it.2.is_empty()).collect());
        for &(switch, id, _) in &tunnels.0 {
            let [a, b, c, d] = fabric.nodes[id].router_id.0.octets();
            let kinds =
                [(NAME, DeviceKind::Vrf), ("vxlan", DeviceKind::Vxlan { vni: VNI, local: None })];
            for (index, (name, kind)) in (u32::MAX - 1..=u32::MAX).zip(kinds) {
                let device = Device { kind, master: None, mac: Some([2, 0, a, b, c, d]) };
                let (index, name) = (IfIndex(index), name.into());
                let port = Port {
                    index,
                    name,
                    up: true,
                    loopback: false,
                    speed: None,
                    mtu: None,
                    table: TABLE,
                    device,
                };
                network.change(Change::Device(switch, port))?;
            }
        }
        Ok(tunnels)
    }

    /// The ordered pairs of switches that share a tenant and `are_cabled`, but where its packets
    /// do not arrive. Each comes with such a tenant.
    pub fn broken(
        &self,
        fabric: &Fabric,
        network: &Network,
        are_cabled: impl Fn(SwitchId, SwitchId) -> bool,
    ) -> Vec<(TenantId, [NodeId; 2])> {
        let mut broken = Vec::new();
        for (to_switch, to, to_tenants) in &self.0 {
            let vtep = fabric.nodes[*to].router_id.host_route();
            let mut underlay = Forwarding::towards(network, vtep);
            for (switch, from, tenants) in
                self.0.iter().filter(|it| it.1 != *to && are_cabled(it.0, *to_switch))
            {
                let arrives = network.kernel(*switch).has_route_in(TABLE, vtep)
                    && matches!(underlay.fate(*switch), Fate::Delivered { .. });
                let shared = tenants.intersection(to_tenants).next().filter(|_| !arrives);
                broken.extend(shared.map(|&tenant| (tenant, [*from, *to])));
            }
        }
        broken
    }
}
