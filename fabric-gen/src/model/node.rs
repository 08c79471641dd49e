//! One node of the fabric: where it stands, what it announces, and its ports.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use fabric_core::types::{Asn, RouterId};
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bfd, End, Speed, TenantId};

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: String,
    pub tier: Tier,
    pub place: Place,
    pub daemon: Daemon,
    pub platform: Platform,
    /// Live or drained, never absent.
    pub state: State,
    pub asn: Asn,
    pub router_id: RouterId,
    /// One host prefix for each family.
    pub loopbacks: Vec<IpNet>,
    pub management: Option<IpAddr>,
    /// One prefix for each family on a leaf that is meant for hosts, and none elsewhere.
    pub racks: Vec<IpNet>,
    /// Whether the rack is cut into a subnet for each port, in place of the bridge `rack`.
    pub has_routed_hosts: bool,
    pub dial_in: Option<DialIn>,
    /// Of a host: its kind, and what its leaves take from it besides what it always announces.
    pub kind: Option<String>,
    pub ranges: Vec<IpNet>,
    /// It plays a router that somebody else configures. See [`super::Fabric::with_stand_ins`].
    pub is_stand_in: bool,
    /// Addresses that it has and announces, as others do too.
    pub anycast: Vec<IpNet>,
    /// Whatever else the intent has this node announce.
    pub networks: Vec<IpNet>,
    /// Aggregates that are made for the external neighbors, and kept out of the fabric.
    pub border_aggregates: Vec<IpNet>,
    /// Aggregates that stand in for their specifics towards the uplinks.
    pub summaries: Vec<IpNet>,
    /// The ports that have a cable.
    pub ports: Vec<Port>,
    /// The members of the bridge `rack`: the ports that have a server, or are kept for one.
    pub rack_ports: Vec<String>,
    pub tenant_ports: Vec<TenantPort>,
    /// How many ports the intent names and leaves without a cable, down and up. None where the
    /// ports have their default names, which never run out.
    pub spare_ports: [Option<usize>; 2],
    /// How many ports share a cage, down and up, where the intent says so.
    pub breakout: [Option<u32>; 2],
    pub settings: Settings,
}

impl Node {
    /// Loses to any other route. FRR reads the top byte as the distance, where 255 is the worst.
    pub const DISCARD_METRIC: u32 = 0xff00_1000;

    /// A node with no prefixes and no ports yet.
    pub fn new(name: String, tier: Tier, place: Place, asn: Asn, router_id: RouterId) -> Node {
        Node {
            name,
            tier,
            place,
            daemon: Daemon::default(),
            platform: Platform::default(),
            state: State::default(),
            asn,
            router_id,
            loopbacks: Vec::new(),
            management: None,
            racks: Vec::new(),
            has_routed_hosts: false,
            dial_in: None,
            kind: None,
            ranges: Vec::new(),
            is_stand_in: false,
            anycast: Vec::new(),
            networks: Vec::new(),
            border_aggregates: Vec::new(),
            summaries: Vec::new(),
            ports: Vec::new(),
            rack_ports: Vec::new(),
            tenant_ports: Vec::new(),
            spare_ports: [None; 2],
            breakout: [None; 2],
            settings: Settings::default(),
        }
    }

    pub fn has_router_id_as_loopback(&self) -> bool {
        self.loopbacks.contains(&self.router_id.host_route())
    }

    pub fn is_switch(&self) -> bool {
        !matches!(self.tier, Tier::Host | Tier::External)
    }

    /// Whether it passes a route from one uplink to another that has no better one.
    pub fn sends_detours(&self) -> bool {
        self.daemon == Daemon::Fabricbgpd && self.settings.detours != Some(false)
    }

    /// Every prefix that the node always announces.
    pub fn announced(&self) -> impl Iterator<Item = IpNet> {
        self.loopbacks.iter().chain(&self.racks).chain(&self.networks).chain(&self.anycast).copied()
    }

    /// The prefixes that the node's set-up gives a discard route of last resort. What a node
    /// announces and cannot deliver, such as a rack with no carrier, would otherwise leave by a
    /// default route or a summary, and come straight back.
    ///
    /// fabricbgpd makes these routes itself. The static routes of FRR and BIRD will not do: they
    /// go in at the daemon's one metric, which is better than that of a connected IPv6 route.
    pub fn discarded(&self) -> impl Iterator<Item = IpNet> {
        let needs_them = self.daemon != Daemon::Fabricbgpd;
        self.racks.iter().chain(&self.networks).copied().filter(move |_| needs_them)
    }

    /// The first address of each rack prefix, on which the leaf answers pings. It is on the bridge
    /// `rack` with the rack's length, or with routed hosts on the loopback port.
    pub fn gateways(&self) -> impl Iterator<Item = IpNet> {
        self.racks.iter().filter_map(|rack| {
            let first = rack.hosts().find(|&address| address != rack.network())?;
            let length =
                if self.has_routed_hosts { rack.max_prefix_len() } else { rack.prefix_len() };
            IpNet::new(first, length).ok()
        })
    }

    pub fn has_bridge(&self) -> bool {
        !self.racks.is_empty() && !self.has_routed_hosts
    }

    /// The addresses of the loopback port.
    pub fn own_addresses(&self) -> Vec<IpNet> {
        let in_rack = self.gateways().filter(|_| self.has_routed_hosts);
        self.loopbacks.iter().chain(&self.anycast).copied().chain(in_rack).collect()
    }

    /// Where it serves its metrics.
    pub fn metrics(&self) -> Option<SocketAddr> {
        let port = self.settings.metrics_port.filter(|_| self.daemon == Daemon::Fabricbgpd)?;
        Some(SocketAddr::new(self.management?, port))
    }
}

/// Tiers order from the bottom up.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    Host,
    Leaf,
    Spine,
    Superspine,
    /// Stands in for an external router. See [`super::Fabric::with_stand_ins`].
    #[serde(skip_deserializing)]
    External,
}

/// Where a node stands. Every number starts at 1, as in its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Place {
    /// No cable between switches joins two planes.
    pub plane: Option<u32>,
    pub pod: Option<u32>,
    /// The super-spine group.
    pub group: Option<u32>,
    /// For a leaf of a fabric with rails, this is its rail.
    pub index: u32,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Daemon {
    #[default]
    Fabricbgpd,
    Frr,
    Bird,
}

impl Daemon {
    /// The widest ECMP that it can install. FRR's is fixed when it is compiled; this is Debian's.
    pub fn max_paths(self) -> usize {
        match self {
            Daemon::Fabricbgpd => 1024,
            Daemon::Frr => 256,
            Daemon::Bird => 255,
        }
    }

    /// The name of its config in the node's folder.
    pub fn config_file(self) -> &'static str {
        match self {
            Daemon::Fabricbgpd => "fabricbgpd.yaml",
            Daemon::Frr => "frr.conf",
            Daemon::Bird => "bird.conf",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    #[default]
    Linux,
    Sonic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Live,
    /// Cabled and speaking BGP, but asking its neighbors to send traffic another way.
    Drained,
    /// Not there. Its numbers and its neighbors' ports stay reserved.
    Absent,
}

/// What lies at the far end of a port, as the rules against path hunting see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Uplink,
    Downlink,
    Lateral,
    /// A spine of another group of a Dragonfly+.
    Global,
    External,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: String,
    pub role: Role,
    pub far: Far,
    pub speed: Option<Speed>,
    /// None on an unnumbered link, or one for each family on a numbered one. An unnumbered link
    /// to or from BIRD, which cannot discover neighbors, has one fixed link-local address.
    pub addresses: Vec<IpNet>,
    /// The far end's counterpart of each of `addresses`.
    pub peer_addresses: Vec<IpAddr>,
    /// Set at both ends of a drained link.
    pub is_drained: bool,
    /// Set at a switch's port that is in a VRF, and at the far end if that is a node.
    pub tenant: Option<TenantId>,
}

impl Port {
    pub fn new(name: String, role: Role, far: Far, speed: Option<Speed>) -> Port {
        let (addresses, peer_addresses) = Default::default();
        Port { name, role, far, speed, addresses, peer_addresses, is_drained: false, tenant: None }
    }

    /// Its addresses, but for a fixed link-local one, which follows from its MAC address.
    pub fn routable_addresses(&self) -> &[IpNet] {
        if self.has_fixed_link_local() { &[] } else { &self.addresses }
    }

    /// Whether it is routed, and not a member of the bridge `rack`.
    pub fn is_routed(&self) -> bool {
        !matches!(self.far, Far::Server(_)) || !self.addresses.is_empty()
    }

    /// The MAC address from which the kernel derives the fixed link-local address (RFC 4291,
    /// appendix A). An address added by hand would be lost whenever the port is set down.
    pub fn fixed_mac(&self) -> Option<String> {
        let IpAddr::V6(address) = self.addresses.first()?.addr() else { return None };
        let [.., a, b, c, _, _, d, e, f] = address.octets();
        let bytes = [a ^ 2, b, c, d, e, f].map(|byte| format!("{byte:02x}"));
        self.has_fixed_link_local().then(|| bytes.join(":"))
    }

    pub fn has_fixed_link_local(&self) -> bool {
        matches!(self.addresses[..], [IpNet::V6(only)] if only.addr().is_unicast_link_local())
    }
}

/// A port to which the intent cables nothing, so that its subnets are the tenant's own affair.
#[derive(Clone, Debug, PartialEq)]
pub struct TenantPort {
    pub name: String,
    pub tenant: TenantId,
    pub addresses: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Far {
    Node(End),
    /// A position in [`super::Fabric::servers`].
    Server(usize),
    /// A position in [`super::Fabric::externals`].
    External(usize),
}

impl Far {
    /// The far end, if that is on a node.
    pub fn end(self) -> Option<End> {
        match self {
            Far::Node(end) => Some(end),
            Far::Server(_) | Far::External(_) => None,
        }
    }
}

/// What the intent may set for the whole fabric, a tier or a node. None leaves the default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub bfd: Option<Bfd>,
    pub timers: Option<Timers>,
    pub md5_key_file: Option<String>,
    pub detours: Option<bool>,
    pub quarantine: Option<bool>,
    pub bmp: Vec<SocketAddr>,
    pub mtu: Option<u16>,
    pub metrics_port: Option<u16>,
}

/// How a leaf takes the calls of servers that have a BGP speaker of their own.
#[derive(Clone, Debug, PartialEq)]
pub struct DialIn {
    pub asn: Asn,
    /// They may announce anything inside these.
    pub ranges: Vec<IpNet>,
    pub most_neighbors: u32,
    pub bfd: Option<Bfd>,
    pub md5_key_file: Option<String>,
}

/// In seconds, as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Timers {
    pub keepalive: u16,
    pub hold: u16,
}

macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

display_as_serialized!(Tier, Daemon, State, Role);
