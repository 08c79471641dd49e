//! What a control connection carries: one [`Request`] and its [`Response`], each a line of JSON.
//!
//! The daemon answers at once and keeps nothing for a client. Whatever takes time (`wait`,
//! `drain --wait`, `events --follow`, a large table) is the client asking again. The replies are
//! also what `fabricctl --json` prints, so their fields may be added to but never changed.

mod dragonfly;
mod link;
mod relay;
mod routes;
mod tenants;

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub use self::dragonfly::{Dragonfly, GlobalLink};
pub use self::link::{Fault, Link, Mtus, Quarantine, Sign};
pub use self::relay::{LostLink, Relay};
pub use self::routes::{
    Advertisement, Attributes, Explanation, KernelEntry, Lookup, NextHop, PAGE_PATHS, Path,
    PrefixPage, Route, RoutePage, RouteQuery, Select, View,
};
pub use self::tenants::{EvpnCounts, EvpnPage, EvpnRoute, Vrf};
use crate::types::{Asn, Family, Role, RouterId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    Status,
    Neighbors,
    /// In no order.
    Routes(RouteQuery),
    /// Only the prefixes of those routes, which a client can sort in little memory.
    Prefixes(RouteQuery),
    /// The routes to some of these prefixes, in their order. The page's `next` is the index of the
    /// first that it has no room for.
    RoutesTo {
        view: View,
        prefixes: Vec<IpNet>,
    },
    Explain(Lookup),
    /// Asks one of the four above about the routes of a VRF.
    InVrf {
        vrf: String,
        request: Box<Request>,
    },
    /// The EVPN table, from 0 or from the last page's `next`.
    Evpn {
        cursor: u32,
    },
    /// The events that are still kept and whose sequence number is above `after`.
    Events {
        after: u64,
    },
    /// Reads the config file again. With `confirm_within_ms`, the config that runs now returns
    /// after that time unless [`Request::Confirm`] comes first.
    Reload {
        dry_run: bool,
        confirm_within_ms: Option<u64>,
        /// Sessions that are up stay as they are, each until its [`Request::Reset`].
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        defer_resets: bool,
    },
    /// The text that the running config was read from.
    Config,
    Confirm,
    /// Undoes an unconfirmed reload now, and is answered like a reload.
    Rollback,
    /// Goes back to the old config with every reset deferred, and leaves the rest of the rollback for
    /// later.
    BeginRollback {
        finish_within_ms: u64,
    },
    /// Of the whole node, if no neighbor is named.
    Drain {
        neighbor: Option<String>,
        drained: bool,
    },
    /// Drains a link for an unconfirmed reload, whose rollback ends the drain too.
    DrainForReload {
        neighbor: String,
    },
    /// With a reason, which may be empty, ends the neighbor's session until this comes with none.
    Shutdown {
        neighbor: String,
        reason: Option<String>,
    },
    /// Ends the quarantine of its link, and forgets what led to it.
    Release {
        neighbor: String,
    },
    /// From quarantine.
    Exempt {
        neighbor: String,
        exempt: bool,
    },
    /// What the node has forwarded, or what has crossed one port.
    Traffic {
        port: Option<String>,
    },
    Reset {
        neighbor: String,
        soft: bool,
    },
    /// Exit, and leave the kernel forwarding for the next run.
    Restart,
    /// Exit for good. Neighbors are told the reason.
    Stop {
        reason: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Status(Box<Status>),
    Neighbors(Vec<Neighbor>),
    Routes(RoutePage),
    Prefixes(PrefixPage),
    Explain(Box<Explanation>),
    Evpn(EvpnPage),
    Events(Vec<Event>),
    Reload(Reload),
    Config(String),
    Traffic(Traffic),
    Done,
    Error(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub name: String,
    pub asn: Asn,
    pub router_id: RouterId,
    pub version: String,
    pub pid: u32,
    pub uptime_seconds: u64,
    pub config_file: String,
    /// The SHA-256 of the text that the running config was read from.
    pub config_digest: String,
    /// The time left to confirm the last reload.
    pub rollback_in_seconds: Option<u64>,
    /// The neighbors whose new settings, or whose removal, wait for a reset.
    #[serde(default)]
    pub deferred_resets: Vec<String>,
    /// Every established neighbor has sent its table, nothing is held or queued, and the kernel
    /// has been told everything.
    pub converged: bool,
    /// Forwarding on the last run's kernel entries, while neighbors send their tables again.
    pub restarting: bool,
    pub drain: Drain,
    /// Whether `fabricctl drain` holds the whole node, whatever its config says.
    pub drained_by_command: bool,
    /// As many as [`Request::Neighbors`] lists.
    pub neighbors: usize,
    pub established: usize,
    /// Those that are to have no session.
    #[serde(default)]
    pub shut_down: usize,
    /// The prefixes that have a best path.
    pub ipv4_routes: usize,
    pub ipv6_routes: usize,
    pub offers: HuntingCounts,
    pub kernel: KernelCounts,
    /// None without `fpm` or `switchdev`.
    #[serde(default)]
    pub chip: Option<Chip>,
    /// None without `adaptive_weights`.
    pub adaptive: Option<Adaptive>,
    #[serde(default)]
    pub bmp: Vec<Collector>,
    /// None unless a neighbor has `link-state` among its `families`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relay: Option<Relay>,
    /// None unless a neighbor is global.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dragonfly: Option<Dragonfly>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vrfs: Vec<Vrf>,
    /// The pinned destinations whose path is in use.
    pub pinned_routes: usize,
    /// The prefixes that are advertised as drained because of `capacity_floor`.
    pub routes_below_floor: usize,
    /// TCP connections turned away, because no neighbor has that address or a limit was met.
    pub connections_refused: u64,
    /// What needs an operator now, such as a wrong sysctl or a route that the kernel refuses.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Drain {
    #[default]
    Off,
    /// Ordered, but neighbors may not have moved their traffic yet.
    Draining,
    Drained,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adaptive {
    pub state: AdaptiveState,
    pub weight_changes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdaptiveState {
    Watching,
    Moving,
    /// Moving did not relieve the congestion.
    Holding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AdaptiveUplink {
    pub weight: u16,
    pub load_percent: u64,
}

/// A reading of one of the kernel's packet counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub packets: u64,
    /// The most that BGP, BFD and neighbor discovery add to it themselves.
    pub own_per_second: u64,
}

/// What the rules against path hunting have done since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HuntingCounts {
    /// Advertisements that were made to wait for the settle time.
    pub held: u64,
    /// Advertisements that plain BGP would have sent, and that never were.
    pub suppressed: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelCounts {
    /// Our entries now.
    pub routes: usize,
    pub groups: usize,
    pub nexthops: usize,
    /// Netlink requests since the start.
    pub operations: u64,
    /// Entries put back after another program changed them.
    pub repairs: u64,
    pub refusals: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chip {
    /// None for switchdev.
    pub fpm: Option<Fpm>,
    pub routes: usize,
    /// Those with several members, and the budget for them.
    pub groups: usize,
    pub max_groups: usize,
    pub members: usize,
    pub max_members: usize,
    /// Routes that have only some of their next hops, because the budget is used up.
    pub narrowed_routes: usize,
    pub acknowledgements: bool,
    /// Routes that it has yet to acknowledge, and those of them that it has refused or is late with.
    pub pending_routes: usize,
    pub missing_routes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fpm {
    pub address: SocketAddr,
    pub connected: bool,
    /// False if next hops are sent with each route.
    pub groups: bool,
    /// Since the start.
    pub connections: u64,
    pub messages: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collector {
    pub address: SocketAddr,
    pub connected: bool,
    /// There are changes that it has yet to be sent.
    pub behind: bool,
    /// Why it is not connected.
    pub error: Option<String>,
    /// Since it was configured.
    pub connections: u64,
    pub bytes: u64,
}

/// A configured neighbor, or a dynamic one while it is connected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Neighbor {
    /// The port, the address, `address%port` or `address%vrf`. Commands take this name.
    pub name: String,
    pub role: Role,
    pub description: Option<String>,
    pub interface: Option<String>,
    pub address: Option<IpAddr>,
    pub dynamic: bool,
    /// By its config or by command.
    #[serde(default)]
    pub shut_down: bool,
    pub state: State,
    /// Since the session last came up or went down.
    pub state_seconds: u64,
    /// Why no routes pass, and what to check. None while they do.
    pub reason: Option<String>,
    /// Why it last failed, also once it is up again.
    pub last_error: Option<String>,
    pub asn: Option<Asn>,
    pub router_id: Option<RouterId>,
    pub hostname: Option<String>,
    /// That of its latest session, also while it has none.
    #[serde(default)]
    pub last_hostname: Option<String>,
    pub expect_host: Option<String>,
    #[serde(default)]
    pub configured_families: Vec<Family>,
    /// The following three are as negotiated.
    pub families: Vec<Family>,
    pub hold_seconds: Option<u64>,
    pub graceful_restart: bool,
    pub bfd: Bfd,
    /// By an operator. A quarantine shows in `link`.
    pub drain: Drain,
    #[serde(default)]
    pub link: Link,
    /// Only for an uplink under `adaptive_weights`.
    pub adaptive: Option<AdaptiveUplink>,
    pub prefixes: PrefixCounts,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vrf: Option<String>,
    /// `None` unless its `families` have EVPN.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evpn: Option<EvpnCounts>,
    /// Whether its session carries notices of dead links.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub link_state: bool,
    pub counters: SessionCounts,
}

impl Neighbor {
    /// Says so when the neighbor has given another hostname than the expected one. A domain
    /// counts only if both names have one.
    pub fn host_mismatch(&self) -> Option<String> {
        let (expected, found) = (self.expect_host.as_ref()?, self.hostname.as_ref()?);
        (!same_host(expected, found))
            .then(|| format!("{}: expected {expected}, found {found}", self.name))
    }
}

pub fn same_host(a: &str, b: &str) -> bool {
    let is_short_for = |short: &str, long: &str| {
        long.split('.').next().is_some_and(|host| host.eq_ignore_ascii_case(short))
    };
    a.eq_ignore_ascii_case(b) || is_short_for(a, b) || is_short_for(b, a)
}

/// RFC 4271 8.2.2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Idle,
    Connect,
    Active,
    OpenSent,
    OpenConfirm,
    Established,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bfd {
    #[default]
    Off,
    Down,
    Up,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrefixCounts {
    /// Before the import policy.
    pub received: usize,
    pub accepted: usize,
    #[serde(default)]
    pub accepted_ipv6: usize,
    pub advertised: usize,
    /// Its `max_prefixes`.
    pub limit: Option<usize>,
}

/// Over all of a neighbor's sessions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionCounts {
    /// How often an established session has ended.
    pub flaps: u64,
    pub updates_received: u64,
    pub updates_sent: u64,
    /// UPDATEs with a fault that did not end the session (RFC 7606).
    pub updates_malformed: u64,
    /// Of every type.
    #[serde(default)]
    pub messages_received: u64,
    #[serde(default)]
    pub messages_sent: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// Counts from 1 in each run.
    pub sequence: u64,
    /// RFC 3339, in UTC.
    pub time: String,
    /// `session`, `link`, `bfd`, `kernel`, `chip`, `restart`, `drain`, `quarantine`, `steering`,
    /// `bmp`, `relay`, `config` or `system`.
    pub topic: String,
    pub warning: bool,
    /// The neighbor or port concerned.
    pub subject: Option<String>,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reload {
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
}

/// One difference between two configs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Such as `max_paths`, `neighbor swp1` or `policy wan-in`.
    pub subject: String,
    /// Such as `added`, or `256 -> 64`.
    pub change: String,
    /// It ends at least one session.
    pub resets: bool,
}
