//! The speaker's whole contact with the world: [`Event`]s in, [`Action`]s out.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use ipnet::IpNet;

use super::watch::{LocalEntry, Watch};
use crate::bfd::{BfdChange, BfdReport, BfdTimers};
use crate::fib::backend::{Audit, Capabilities, KernelNexthop, Op, Place, Refusal, Snapshot};
use crate::fpm;
use crate::nexthop::{Address, Port};
use crate::quarantine::Received;
use crate::session::{ConnectionKey, Transport};
use crate::types::{Endpoints, IfIndex, NeighborId, Pace, PortCounters, Time};

/// Names one TCP connection, and is never used for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId {
    pub(super) neighbor: NeighborId,
    pub(super) key: ConnectionKey,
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
    /// Told once TCP has connected, in either direction, and before any bytes.
    Transport(ConnectionId, Transport),
    /// A dial has failed, or a connection has ended other than by [`Action::Close`].
    Closed {
        connection: ConnectionId,
        reason: String,
    },
    Bfd(Endpoints, BfdChange),
    BfdReport(Endpoints, BfdReport),
    /// Told unasked, every few seconds.
    ErrorsCounted(ErrorCounters),
    /// The answer to [`Action::Echo`].
    Echoed {
        ends: Endpoints,
        is_answered: bool,
    },
    LocalEntry {
        entry: LocalEntry,
        present: bool,
    },
    /// All that a reload has made us look for anew has been reported.
    Rescanned(Watch),
    /// The answer to the oldest unanswered [`Action::Kernel`].
    KernelDone(Vec<Refusal>),
    /// The answer to [`Action::ReadNexthops`]: all of them, other programs' too.
    KernelNexthops(Vec<KernelNexthop>),
    /// The answer to [`Action::ReadRoutes`]. Only its routes and rules count.
    KernelRoutes(Snapshot),
    /// Another program has changed a nexthop object ([`Audit::Nexthops`]), or a route with our
    /// protocol number or at our table and metric, or notifications were lost
    /// ([`Audit::Everything`]).
    KernelDisturbed(Audit),
    /// The answer to [`Action::MeasurePorts`], and when it was read.
    PortsMeasured(Time, BTreeMap<IfIndex, PortCounters>),
    Fpm(fpm::Event),
    Bmp(SocketAddr, BmpEvent),
    /// The kernel's flags on some routes of our main table, or on all after [`Action::ReadOffloads`].
    Offloads {
        routes: Vec<(IpNet, Offload)>,
        is_reading: bool,
    },
}

/// News of the connection to a collector. The caller dials each one of the config, again and again.
#[derive(Clone, Debug)]
pub enum BmpEvent {
    Connected { unix_time: Duration },
    Written,
    Failed(String),
}

/// The kernel's counts of what has arrived damaged.
#[derive(Clone, Debug, Default)]
pub struct ErrorCounters {
    /// By the port's name.
    pub ports: BTreeMap<String, Received>,
    /// Since the last count, a TCP segment from anybody was dropped because its MD5 signature was
    /// wrong, missing or unexpected.
    pub has_bad_signatures: bool,
}

/// What a switchdev driver has done with a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offload {
    NotYet,
    Done,
    Failed,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Connect. `Speaker::settings` gives the neighbor's TCP port, TTL and MD5 settings.
    Dial(ConnectionId, Endpoints),
    /// `Speaker::transmit` has something for this connection. Not repeated until it has run dry.
    Writable(ConnectionId),
    /// Try to send these last bytes, then close. No event follows.
    Close(ConnectionId, Bytes),
    /// Advertise on this port, solicit at once, and answer solicitations. It is
    /// repeated whenever the neighbor has to be found anew.
    Discover(IfIndex, Advertising),
    StopDiscovery(IfIndex),
    /// Start a BFD session, or give a running one new timers.
    StartBfd(Endpoints, BfdTimers),
    /// Say AdminDown, and forget the session.
    StopBfd(Endpoints),
    /// Find out whether the neighbor's kernel answers at all, without TCP.
    Echo(Endpoints),
    /// Apply in order. These and the next form one queue, and only a few are ever outstanding.
    Kernel(Vec<Op>),
    ReadNexthops,
    /// Read our routes and rules, while that queue goes on.
    ReadRoutes,
    /// The table has shrunk or grown by much. The allocator may hold what the system could have back.
    ReleaseMemory,
    /// Read the ports' counters, for adaptive weights or adaptive routing.
    MeasurePorts,
    Fpm(fpm::Action),
    /// Write this to a collector. No more comes before [`BmpEvent::Written`].
    Bmp(SocketAddr, Bytes),
    ReadOffloads,
    /// For the log and the event history.
    Note(Note),
}

/// Something that an operator may want to know later.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub topic: Topic,
    pub warning: bool,
    /// The neighbor or port concerned.
    pub subject: Option<String>,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Session,
    Link,
    Bfd,
    Kernel,
    Chip,
    Restart,
    Drain,
    Quarantine,
    Steering,
    Bmp,
    Relay,
}

/// What the speaker starts from.
#[derive(Clone, Debug, Default)]
pub struct Start {
    pub ports: Vec<Port>,
    pub addresses: Vec<Address>,
    pub local_entries: Vec<LocalEntry>,
    /// An [`Audit::Everything`]. Our entries in it are adopted.
    pub kernel: Snapshot,
    /// Where earlier runs in this boot have kept their routes.
    pub earlier_places: Vec<Place>,
    /// An earlier run in this boot ended without stopping for good, so neighbors may still be
    /// forwarding through us. Adopted routes imply it.
    pub warm: bool,
    pub drains: Drains,
    pub backend: Capabilities,
    pub pace: Pace,
    /// For timer jitter.
    pub seed: u64,
}

/// The drains, shutdowns and exemptions ordered by command, which outlive the process.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Drains {
    pub node: bool,
    /// By the name that `fabricctl neighbors` shows.
    pub neighbors: BTreeSet<String>,
    /// The neighbors that are to have no session, each with the reason that it is given.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shut_down: BTreeMap<String, String>,
    /// The neighbors whose link is never quarantined.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub exempt: BTreeSet<String>,
}

/// How the process is about to end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// For good: neighbors are told why (RFC 9003), and our kernel entries are removed.
    Stop { reason: String },
    /// To come back: connections just close, and the kernel keeps forwarding.
    Restart,
}
