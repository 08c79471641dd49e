//! One tenant's resolved settings.

use std::sync::Arc;

use ipnet::IpNet;

use super::{Aggregate, FromPorts};
use crate::policy::Policy;
use crate::wire::{ExtendedCommunity, RouteDistinguisher};

pub const MAX_VRFS: usize = 4096;
pub const MAX_VNI: u32 = (1 << 24) - 1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vrf {
    /// That of its Linux device.
    pub name: String,
    /// This and the next are sorted.
    pub networks: Vec<IpNet>,
    pub aggregates: Vec<Aggregate>,
    pub connected: Option<FromPorts>,
    /// `None` for a VRF that stays on this switch.
    pub evpn: Option<Evpn>,
}

/// How a VRF is joined to its like on the other switches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Evpn {
    pub vni: u32,
    pub distinguisher: RouteDistinguisher,
    /// `None` takes any target whose number is the VNI, as FRR does by default.
    pub import_targets: Option<Vec<ExtendedCommunity>>,
    pub export_targets: Vec<ExtendedCommunity>,
    /// For the routes from and to the other switches.
    pub import: Option<Arc<Policy>>,
    pub export: Option<Arc<Policy>>,
}

impl Evpn {
    pub fn imports(&self, community: &ExtendedCommunity) -> bool {
        match &self.import_targets {
            Some(targets) => targets.contains(community),
            None => community.route_target_number() == Some(self.vni),
        }
    }
}
