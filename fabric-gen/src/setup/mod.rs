//! A machine's set-up: its ports, its sysctls, and the files that bring both back after a reboot.
//!
//! The intent gives one [`Setup`], and a live machine or an older intent gives another. What
//! differs between them is what `verify` reports, and what `diff` and `apply` plan with.

mod adjustment;
mod compare;
mod wanted;

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

pub use adjustment::{Adjustment, Step};
pub use compare::{Earlier, adjustments};

pub const LOOPBACK: &str = "lo";
pub const BRIDGE: &str = "rack";

#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// With the loopback port and the bridge.
    pub ports: BTreeMap<String, PortSetup>,
    /// By their paths below /proc/sys.
    pub sysctls: BTreeMap<String, String>,
    /// By their paths in the folder that `build` writes for the machine.
    pub files: BTreeMap<String, File>,
    /// Whether those files set an MTU.
    pub sets_mtu: bool,
}

#[derive(Clone, Debug, Default)]
pub struct PortSetup {
    pub is_up: bool,
    /// None where it is left alone, as is the MAC address.
    pub mtu: Option<u16>,
    pub mac: Option<String>,
    pub addresses: BTreeSet<IpNet>,
    pub is_bridged: bool,
    /// The VRF that it is in. Of a live port, any master but the bridge.
    pub vrf: Option<String>,
    /// Whether the set-up makes it, as it does the bridge and a tenant's devices.
    pub is_made: bool,
    /// A server's routes through this NIC. On the loopback port, a node's discard routes.
    pub routes: BTreeSet<IpNet>,
    /// Of a server's NIC: the metric of those routes.
    pub metric: Option<u32>,
    /// Of a server's NIC: whether rules keep the packets from each of its addresses on it.
    pub has_rules: bool,
}

#[derive(Clone, Debug)]
pub struct File {
    /// Where it is installed.
    pub path: String,
    /// As `sha256sum` prints it.
    pub digest: String,
}
