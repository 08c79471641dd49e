//! What the planner asks of the kernel, and what it is told in return.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::types::IfIndex;

/// The id of a kernel nexthop object: a gateway or a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NexthopId(pub u32);

/// A directly connected router.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gateway {
    pub port: IfIndex,
    pub address: IpAddr,
}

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
    /// Where the discard routes of last resort go: at the worst metric, so that any other wins.
    pub fn for_discards(self) -> Place {
        Place { metric: u32::MAX - u32::from(self.metric == u32::MAX), ..self }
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
    pub table: u32,
    pub protocol: u8,
}

/// One netlink request. Deleting what is already gone counts as success.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    Gateway {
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
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Op::Gateway { id, gateway, .. } => {
                write!(f, "nexthop {} via {}", id.0, gateway.address)
            }
            Op::Group { id, .. } => write!(f, "group {}", id.0),
            Op::DeleteNexthop(id) => write!(f, "deletion of nexthop {}", id.0),
            Op::Route { prefix, .. } => write!(f, "route {prefix}"),
            Op::DeleteRoute { prefix, .. } => write!(f, "deletion of route {prefix}"),
            Op::Rule(rule) => write!(f, "the rule from {}", rule.from),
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

/// The answer to an [`Audit`].
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// Every nexthop object, other programs' too.
    pub nexthops: Vec<KernelNexthop>,
    /// The routes of all tables that carry one of our protocol numbers and have a [`Target`].
    /// `None` for [`Audit::Nexthops`].
    pub routes: Option<Vec<KernelRoute>>,
    /// Those with one of our protocol numbers. Read only together with the routes.
    pub rules: Vec<Rule>,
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
