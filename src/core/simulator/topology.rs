//! What is simulated: each switch's config, and the cables between their ports.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::settings::Config;
use crate::types::Pace;

/// A position in [`Topology::configs`].
pub type SwitchId = usize;
/// A position in [`Topology::cables`].
pub type CableId = usize;

#[derive(Clone, Debug, Default)]
pub struct Topology {
    pub configs: Vec<Config>,
    pub cables: Vec<Cable>,
    /// The addresses on the loopback port of each switch that needs one, for multihop sessions.
    pub loopbacks: Vec<(SwitchId, Vec<IpAddr>)>,
    /// How long their segments take, if not as long as two links.
    pub multihop_delay: Option<std::time::Duration>,
    /// The kernels have `net.ipv4.nexthop_compat_mode=1`, which the speakers plan around.
    pub slow_replace: bool,
    pub pace: Pace,
    /// The most bytes that a socket takes at once, if not all.
    pub largest_write: Option<usize>,
}

pub type Cable = [Plug; 2];

/// One end of a cable.
#[derive(Clone, Debug)]
pub struct Plug {
    pub switch: SwitchId,
    pub port: String,
    /// A port is given a link-local address if there is none among these.
    pub addresses: Vec<IpNet>,
}
