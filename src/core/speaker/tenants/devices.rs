//! Finds the Linux devices of a VRF among the ports.

use std::collections::BTreeMap;

use super::overlay::TunnelEnd;
use crate::fib::VrfTable;
use crate::nexthop::{DeviceKind, Port};
use crate::settings::Config;
use crate::types::IfIndex;

/// All VRF and VXLAN devices, whether or not they are configured.
#[derive(Default)]
pub struct Devices(BTreeMap<IfIndex, Port>);

impl Devices {
    /// Returns whether the port is or was one of them.
    pub fn port_changed(&mut self, index: IfIndex, port: Option<&Port>) -> bool {
        match port.filter(|port| port.device.kind != DeviceKind::Other) {
            Some(port) => self.0.insert(index, port.clone()).as_ref() != Some(port),
            None => self.0.remove(&index).is_some(),
        }
    }

    pub fn vrfs(&self) -> impl Iterator<Item = &Port> {
        self.0.values().filter(|it| it.device.kind == DeviceKind::Vrf)
    }

    pub fn table(&self, name: &str, config: &Config) -> Result<VrfTable, String> {
        let device = self.vrfs().find(|it| it.name == name);
        let number = device.ok_or_else(|| format!("there is no VRF device {name}"))?.table;
        let shares_it = |it: &&Port| it.table == number && it.name != name;
        match VrfTable::new(number) {
            _ if number == config.kernel.table => {
                Err(format!("its table, {number}, is `kernel.table`"))
            }
            _ if let Some(other) = self.vrfs().find(shares_it) => {
                Err(format!("{} has its table, {number}, too", other.name))
            }
            None => Err(format!("its table is {number}, and has to be at most 65535")),
            Some(table) => Ok(table),
        }
    }

    /// `in_vrf` finds a port among those of the VRF.
    pub fn tunnel_end<'a>(
        &self,
        vni: u32,
        config: &Config,
        in_vrf: impl Fn(IfIndex) -> Option<&'a Port>,
    ) -> Result<TunnelEnd, String> {
        let with_vni = self.0.values().filter_map(|port| match port.device.kind {
            DeviceKind::Vxlan { vni: own, local } if own == vni => Some((port, local)),
            _ => None,
        });
        let routed = |vxlan: &Port| in_vrf(vxlan.index).or_else(|| in_vrf(vxlan.device.master?));
        // On another UDP port, a second device can have the same VNI.
        let ours = with_vni.max_by_key(|(vxlan, _)| routed(vxlan).is_some());
        let (vxlan, local) = ours.ok_or_else(|| format!("no VXLAN device has the VNI {vni}"))?;
        let routed = routed(vxlan)
            .ok_or_else(|| format!("neither {} nor a bridge of it is in the VRF", vxlan.name))?;
        match ([vxlan, routed].into_iter().find(|port| !port.up), routed.device.mac) {
            (Some(down), _) => Err(format!("{} is down", down.name)),
            (None, None) => Err(format!("{} has no MAC address", routed.name)),
            (None, Some(mac)) => Ok(TunnelEnd {
                port: routed.index,
                vxlan: vxlan.index,
                vtep: local.unwrap_or(config.router_id.0),
                mac,
            }),
        }
    }
}
