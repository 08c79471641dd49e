//! What fpmsyncd is told, before it is put into bytes.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::fib::backend::NexthopId;
use crate::nexthop::Gateway;
use crate::types::IfIndex;

/// The protocol numbers that routes are sent with.
pub const KERNEL: u8 = 2;
pub const STATIC: u8 = 4;
pub const BGP: u8 = 186;

/// Stands for a link-local IPv6 neighbor in IPv4 routes, as it does with FRR. A permanent ARP entry
/// on the port gives it that neighbor's MAC address.
pub const ALIAS: IpAddr = IpAddr::V4(Ipv4Addr::new(169, 254, 0, 1));

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Nexthop(NexthopId, Gateway),
    Group(NexthopId, Arc<[Member]>),
    /// Of a single next hop or a group.
    DeleteNexthop(NexthopId),
    Route {
        key: Key,
        protocol: u8,
        target: Target,
    },
    DeleteRoute(Key),
}

/// How fpmsyncd is told which route is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// The device of its VRF. `None` for the default one.
    pub vrf: Option<IfIndex>,
    pub prefix: IpNet,
}

impl From<IpNet> for Key {
    fn from(prefix: IpNet) -> Key {
        Key { vrf: None, prefix }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: NexthopId,
    /// In a connected route its address is unspecified.
    pub gateway: Gateway,
    /// From 1 to 255.
    pub weight: u8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Group(NexthopId),
    Inline(Arc<[Member]>),
    Discard,
}

/// fpmsyncd merges the fields of a route's successive writes, and orchagent misreads a mix of two
/// kinds. So a route has to be deleted before it changes its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Group,
    Inline,
    Discard,
}

impl Target {
    pub fn kind(&self) -> Kind {
        match self {
            Target::Group(_) => Kind::Group,
            Target::Inline(_) => Kind::Inline,
            Target::Discard => Kind::Discard,
        }
    }
}
