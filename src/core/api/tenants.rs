//! VRFs and EVPN.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Attributes;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vrf {
    pub name: String,
    /// None while its device is missing.
    pub table: Option<u32>,
    pub vni: Option<u32>,
    pub route_distinguisher: Option<String>,
    /// Our end of its tunnels, while its VXLAN device is ready.
    pub vtep: Option<Ipv4Addr>,
    pub ipv4_routes: usize,
    pub ipv6_routes: usize,
    /// The prefixes that it has from the other switches, and those that it offers them.
    pub imported: usize,
    pub exported: usize,
    pub kernel_routes: usize,
    /// What keeps it from working.
    pub fault: Option<String>,
}

/// Of one neighbor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EvpnCounts {
    /// Whether the present session carries EVPN.
    pub negotiated: bool,
    pub received: usize,
    pub advertised: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EvpnPage {
    pub routes: Vec<EvpnRoute>,
    pub next: Option<u32>,
}

/// With its best path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EvpnRoute {
    pub route_type: u8,
    pub route_distinguisher: Option<String>,
    /// This and the next are known only of type 5.
    pub prefix: Option<IpNet>,
    pub vni: Option<u32>,
    pub next_hop: IpAddr,
    /// The neighbors that have sent it, the best first, or `local`.
    pub from: Vec<String>,
    /// The VRF that has it, or else why none has.
    pub vrf: Option<String>,
    pub reason: Option<String>,
    #[serde(flatten)]
    pub attributes: Attributes,
}
