//! What the FIB asks of its back end, such as the Linux kernel, and what it is told in return.

use std::ffi::CStr;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use crate::nexthop::Gateway;
use crate::types::{Family, IfIndex, Mac};

/// What a back end can do. The FIB makes up for what it cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// Deleting a gateway takes it out of every group, and deleting a group deletes its routes.
    pub shrinks_groups: bool,
    /// It answers each batch, and names the operations that it refused.
    pub acknowledges: bool,
    /// It answers an [`Audit`].
    pub can_be_read_back: bool,
    /// Replacing a group takes time in proportion to the whole table.
    pub replaces_groups_slowly: bool,
    pub replaces: Replaces,
}

/// Which groups can be given other members. The routes of any other have to move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replaces {
    All,
    /// Those that have several members both before and after.
    Multipath,
    None,
}

impl Capabilities {
    /// With `net.ipv4.nexthop_compat_mode=0`. Otherwise Linux replaces groups slowly.
    pub const LINUX: Capabilities = Capabilities {
        shrinks_groups: true,
        acknowledges: true,
        can_be_read_back: true,
        replaces_groups_slowly: false,
        replaces: Replaces::All,
    };
}

impl Default for Capabilities {
    fn default() -> Capabilities {
        Capabilities::LINUX
    }
}

/// The id of a kernel nexthop object: a gateway or a group.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct NexthopId(pub u32);

/// Where our routes live, and the protocol number that marks them as ours.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Place {
    pub table: u32,
    pub metric: u32,
    pub protocol: u8,
}

impl Place {
    /// The best that both families have: IPv6 would store a metric of 0 as 1024.
    pub const OVERRIDE_METRIC: u32 = 1;

    /// That of our routes in the table of a VRF. It tells them from those of an earlier main table.
    pub const VRF_METRIC: u32 = 186;

    /// Where static routes and pins go, which win over BGP's route to the same prefix.
    pub fn for_overrides(self) -> Place {
        Place { metric: Place::OVERRIDE_METRIC, ..self }
    }

    /// Where the discard routes of last resort go: at the worst metric, so that any other wins.
    pub fn for_discards(self) -> Place {
        Place { metric: u32::MAX - u32::from(self.metric == u32::MAX), ..self }
    }

    /// Every place that our routes can have in this one's table.
    pub fn all_in_table(self) -> [Place; 3] {
        [self, self.for_overrides(), self.for_discards()]
    }

    /// The kernel tells routes to one prefix apart by table and metric alone.
    pub fn has_key_of(self, other: Place) -> bool {
        (self.table, self.metric) == (other.table, other.metric)
    }
}

/// Where a route sends packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Nexthop(NexthopId),
    /// A blackhole route.
    Discard,
}

/// How a write treats an entry that already has its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// `NLM_F_CREATE | NLM_F_EXCL`: the key may be another program's, so fail if it is taken.
    Create,
    /// `NLM_F_REPLACE`: the key is known to be ours. A route that has gone is made again. A nexthop
    /// is not, since it would come back without the routes that went with it, and hide their loss.
    Replace,
}

/// How a group divides flows among its members.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spread {
    /// One for each member, from 1 to 255, or none if they are equal.
    pub weights: Box<[u16]>,
    /// The size of a resilient group, which is fixed when it is made.
    pub buckets: Option<u16>,
}

/// A policy rule that sends packets from a prefix to a table. Its priority is that table's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    pub from: IpNet,
    /// Only for packets that arrive on this port.
    pub port: Option<PortName>,
    pub table: u32,
    pub protocol: u8,
}

/// A name in the form that Linux keeps it in, padded with zeros. A rule may name a port that is not there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortName([u8; 16]);

impl PortName {
    /// `None` if no port can have so long a name.
    pub fn new(name: &str) -> Option<PortName> {
        let mut bytes = [0; 16];
        bytes[..15].get_mut(..name.len())?.copy_from_slice(name.as_bytes());
        Some(PortName(bytes))
    }

    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).expect("the last byte is zero")
    }
}

impl fmt::Debug for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_c_str().fmt(f)
    }
}

/// What Linux needs to route to another switch's VTEP: an ARP and an ND entry that give its router's
/// MAC address, and an entry in the VXLAN device's FDB that leads from that back to the VTEP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tunnel {
    /// The port that routes name. It is the VXLAN device, or its bridge, which then has an entry too.
    pub port: IfIndex,
    pub vtep: Ipv4Addr,
    pub vxlan: IfIndex,
    pub mac: Mac,
}

impl Tunnel {
    /// An IPv6 route needs an IPv6 gateway, so for those the VTEP is in IPv4-mapped form.
    pub fn gateway(&self, family: Family) -> Gateway {
        let address = match family {
            Family::Ipv4 => self.vtep.into(),
            Family::Ipv6 => self.vtep.to_ipv6_mapped().into(),
        };
        Gateway { port: self.port, address }
    }
}

/// One netlink request, or a few for a tunnel. Deleting what is already gone counts as success.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    Gateway {
        id: NexthopId,
        gateway: Gateway,
        protocol: u8,
        mode: Mode,
    },
    /// The same for the gateway of a [`Tunnel`], which is on no subnet of its port.
    TunnelGateway {
        id: NexthopId,
        gateway: Gateway,
        protocol: u8,
        mode: Mode,
    },
    Group {
        id: NexthopId,
        members: Box<[NexthopId]>,
        spread: Spread,
        protocol: u8,
        mode: Mode,
    },
    /// The kernel also takes it out of every group, and deletes the groups and routes left empty.
    DeleteNexthop(NexthopId),
    Route {
        prefix: IpNet,
        place: Place,
        target: Target,
        source: Option<IpAddr>,
        mode: Mode,
    },
    /// Must match on all of `place`, so that it cannot hit another program's route.
    DeleteRoute {
        prefix: IpNet,
        place: Place,
    },
    /// Adding one that is there already counts as success too.
    Rule(Rule),
    DeleteRule(Rule),
    /// Makes or replaces its entries.
    Tunnel {
        tunnel: Tunnel,
        protocol: u8,
    },
    DeleteTunnel(Tunnel),
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Op::Tunnel { tunnel, .. } => write!(f, "the entries for the VTEP {}", tunnel.vtep),
            Op::DeleteTunnel(tunnel) => {
                write!(f, "deletion of the entries for the VTEP {}", tunnel.vtep)
            }
            Op::Gateway { gateway, .. } | Op::TunnelGateway { gateway, .. } => {
                write!(f, "the gateway {}", gateway.address)
            }
            Op::Group { id, .. } => write!(f, "group {}", id.0),
            Op::DeleteNexthop(id) => write!(f, "deletion of nexthop {}", id.0),
            Op::Route { prefix, .. } => write!(f, "route {prefix}"),
            Op::DeleteRoute { prefix, .. } => write!(f, "deletion of route {prefix}"),
            Op::Rule(Rule { port: Some(port), .. }) => write!(f, "the rule for {port:?}"),
            Op::Rule(rule) => write!(f, "the rule from {}", rule.from),
            Op::DeleteRule(Rule { port: Some(port), .. }) => {
                write!(f, "deletion of the rule for {port:?}")
            }
            Op::DeleteRule(rule) => write!(f, "deletion of the rule from {}", rule.from),
        }
    }
}

/// An operation that the kernel turned down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub op: Op,
    /// The kernel's own words, or else those of the error number.
    pub reason: String,
}

/// How much of the kernel's state to read back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Audit {
    /// Cheap whatever the table's size.
    Nexthops,
    Everything,
}

/// What the kernel held when it was read.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// Every nexthop object, other programs' too.
    pub nexthops: Vec<KernelNexthop>,
    /// The routes of all tables that carry one of our protocol numbers and have a [`Target`].
    /// `None` for [`Audit::Nexthops`].
    pub routes: Option<Vec<KernelRoute>>,
    /// Those with one of our protocol numbers. Read only together with the routes.
    pub rules: Vec<Rule>,
    /// Likewise, each with whether all its entries are there.
    pub tunnels: Vec<(Tunnel, bool)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelNexthop {
    pub id: NexthopId,
    pub protocol: u8,
    pub kind: NexthopKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NexthopKind {
    Gateway(Gateway),
    Group(Vec<NexthopId>, Spread),
    /// Nothing that we would make, such as a blackhole.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelRoute {
    pub prefix: IpNet,
    pub place: Place,
    pub target: Target,
    pub source: Option<IpAddr>,
}
