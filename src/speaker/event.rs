//! The speaker's whole contact with the world: [`Event`]s in, [`Action`]s out.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ipnet::IpNet;

use crate::fib::kernel::{Audit, Op, Place, Refusal, Snapshot};
use crate::steer::Speed;
use crate::types::{IfIndex, NeighborId, Pace, Time};

/// Names one TCP connection, and is never used for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId {
    pub(super) neighbor: NeighborId,
    pub(super) serial: u64,
}

/// A network interface as it is now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub index: IfIndex,
    pub name: String,
    /// Administratively up, with carrier.
    pub up: bool,
    pub loopback: bool,
    /// As its driver reports it.
    pub speed: Option<Speed>,
    /// The routing table of its connected routes: the main one, or that of its VRF.
    pub table: u32,
}

/// One of a port's addresses that is usable, so not tentative and not failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub port: IfIndex,
    pub local: IpAddr,
    /// What it makes reachable on the port. With `ip address add A peer B/32`, that is B alone.
    pub subnet: IpNet,
    /// That of the connected route to `subnet`.
    pub metric: u32,
    /// Linux sends from it only if there is no other: it is secondary, temporary or deprecated.
    pub avoided: bool,
    /// When it was added, on any clock that only goes forward.
    pub added: u32,
}

impl Address {
    /// As `ip address add ADDRESS/LENGTH` makes it.
    pub fn plain(port: IfIndex, address: IpNet) -> Address {
        let (local, subnet) = (address.addr(), address.trunc());
        Address { port, local, subnet, metric: 0, avoided: false, added: 0 }
    }
}

/// How a port tells routers that we are there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advertising {
    pub source: Ipv6Addr,
    pub audience: Audience,
    /// For how long hosts may use us as their default router.
    pub lifetime: Duration,
}

/// Who gets a port's router advertisements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Audience {
    Everyone,
    /// Each of these, once it has sent an advertisement itself and so shown that it is a router.
    Routers(BTreeSet<Ipv6Addr>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortCounters {
    pub sent_bytes: u64,
    pub drops: u64,
    pub queued_bytes: u64,
}

/// The two ends of a TCP connection or BFD session. IPv4 is never in IPv6-mapped form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoints {
    /// The scope of link-local addresses. Always known when dialling and for BFD; for an accepted
    /// connection, `None` unless it is link-local.
    pub port: Option<IfIndex>,
    pub local: IpAddr,
    pub remote: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BfdTimers {
    pub interval: Duration,
    pub multiplier: u8,
}

/// A change of a BFD session that matters to BGP (RFC 5882).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BfdChange {
    Up,
    /// It was up, and the path has failed.
    Failed,
    /// The neighbour has said AdminDown, which tells nothing about the path.
    AdminDown,
}

/// Something that another part of this machine holds and that the config may ask us to announce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sighting {
    /// At least one route to this prefix, not ours and not a connected one, in the watched table.
    KernelRoute(IpNet),
    /// Likewise in our own table or the local one, to a prefix that has one of `networks` inside.
    /// A default route does not count, as it is no sign that the network is anywhere.
    CoveringRoute(IpNet),
    /// A resolved ARP or ND entry.
    Host(IfIndex, IpAddr),
}

/// Which [`Sighting`]s a config needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watch {
    /// The table whose routes are announced.
    pub table: Option<u32>,
    pub hosts: bool,
    /// Sorted.
    pub networks: Arc<[IpNet]>,
    /// Where our own routes are, and have been. The present place is the last.
    pub ours: Vec<Place>,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// A port has appeared, or anything about it has changed. Report every link notification, even
    /// one that changes nothing here: the kernel may have dropped the port's nexthops in between.
    Port(Port),
    /// Its addresses go with it.
    PortGone(IfIndex),
    /// It is new, or has changed in anything but its port, `local` and `subnet`.
    Address(Address),
    AddressGone(Address),
    /// A valid router advertisement has come from this link-local address.
    RouterAdvertised(IfIndex, Ipv6Addr),
    /// An [`Action::Dial`] has succeeded.
    Connected(ConnectionId),
    /// A dial has failed, or a connection has ended other than by [`Action::Close`].
    Closed {
        connection: ConnectionId,
        reason: String,
    },
    Bfd(Endpoints, BfdChange),
    Seen {
        what: Sighting,
        present: bool,
    },
    /// All that a reload has made us look for anew has been reported.
    Rescanned(Watch),
    /// The answer to the oldest unanswered [`Action::Kernel`].
    KernelDone(Vec<Refusal>),
    /// The answer to [`Action::Audit`].
    KernelSnapshot(Snapshot),
    /// Another program has changed a nexthop object ([`Audit::Nexthops`]), or a route with our
    /// protocol number or at our table and metric, or notifications were lost
    /// ([`Audit::Everything`]).
    KernelDisturbed(Audit),
    /// The answer to [`Action::MeasurePorts`], and when it was read.
    PortsMeasured(Time, BTreeMap<IfIndex, PortCounters>),
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Connect to port 179. `Speaker::settings` gives the neighbour's TTL and MD5 settings.
    Dial(ConnectionId, Endpoints),
    /// `Speaker::transmit` has something for this connection. Not repeated until it has run dry.
    Writable(ConnectionId),
    /// Try to send these last bytes, then close. No event follows.
    Close(ConnectionId, Bytes),
    /// Advertise on this port, solicit at once, and answer solicitations. It is
    /// repeated whenever the neighbour has to be found anew.
    Discover(IfIndex, Advertising),
    StopDiscovery(IfIndex),
    /// Start a BFD session, or give a running one new timers.
    StartBfd(Endpoints, BfdTimers),
    /// Say AdminDown, and forget the session.
    StopBfd(Endpoints),
    /// Apply in order. Batches and audits form one queue, and only a few are ever outstanding.
    Kernel(Vec<Op>),
    Audit(Audit),
    /// Read the ports' counters, for adaptive weights.
    MeasurePorts,
    /// For the log and the event history.
    Note(Note),
}

/// Something that an operator may want to know later.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub topic: Topic,
    pub warning: bool,
    /// The neighbour or port concerned.
    pub subject: Option<String>,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Session,
    Link,
    Bfd,
    Kernel,
    Restart,
    Drain,
    Steering,
}

/// What the speaker starts from.
#[derive(Clone, Debug, Default)]
pub struct Start {
    pub ports: Vec<Port>,
    pub addresses: Vec<Address>,
    pub seen: Vec<Sighting>,
    /// An [`Audit::Everything`]. Our entries in it are adopted.
    pub kernel: Snapshot,
    /// Where earlier runs in this boot have kept their routes.
    pub earlier_places: Vec<Place>,
    /// An earlier run in this boot ended without stopping for good, so neighbours may still be
    /// forwarding through us. Adopted routes imply it.
    pub warm: bool,
    pub drains: Drains,
    /// Group replacement walks the whole table (`net.ipv4.nexthop_compat_mode=1`).
    pub slow_replace: bool,
    pub pace: Pace,
    /// For timer jitter.
    pub seed: u64,
}

/// The drains ordered by command, which outlive the process.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Drains {
    pub node: bool,
    /// By the name that `fabricctl neighbors` shows.
    pub neighbors: BTreeSet<String>,
}

/// How the process is about to end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// For good: neighbours are told why (RFC 9003), and our kernel entries are removed.
    Stop { reason: String },
    /// To come back: connections just close, and the kernel keeps forwarding.
    Restart,
}
