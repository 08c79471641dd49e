//! A node's configuration, checked and fully resolved.
//!
//! Ranges are expanded, groups and defaults folded in, policies compiled and lists sorted, so two
//! files that mean the same give equal values.

mod chip;
mod dragonfly;
mod neighbor;
mod secret;
mod steering;
mod vrf;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::chip::{Budget, Chip, Driver};
pub use self::dragonfly::{Dragonfly, GlobalRouting, MINIMAL_TABLE};
pub use self::neighbor::{Bfd, DefaultRoute, Neighbor, Peer, Timers};
pub use self::secret::Secret;
pub use self::steering::{
    CapacityFloor, FIRST_PIN_TABLE, MAX_PIN_SETS, MAX_PIN_SOURCES, Pins, Steering,
};
pub use self::vrf::{Evpn, MAX_VNI, MAX_VRFS, Vrf};
use crate::fib::Table;
use crate::fib::backend::Place;
use crate::policy::Policy;
pub use crate::quarantine::Settings as Quarantine;
use crate::rib::is_routable;
pub use crate::rib::{Aggregate, LocalAs};
use crate::types::{Asn, PerFamily, Role, RouterId};
use crate::wire::Attributes;
use crate::wire::bmp::View;

/// Once ranges are expanded. Also the largest `max_neighbors` of a dynamic prefix.
pub const MAX_NEIGHBORS: usize = 4096;
pub const MAIN_TABLE: u32 = 254;
pub const BGP_PORT: u16 = 179;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub name: String,
    pub asn: Asn,
    pub router_id: RouterId,
    /// Sorted.
    pub networks: Vec<IpNet>,
    pub max_paths: usize,
    /// `None` is like true, but with no warning if the router id is not announced.
    pub anchor: Option<bool>,
    /// Whether a default route may resolve a recursive next hop.
    pub resolve_via_default: bool,
    pub offer_rules: bool,
    pub detours: bool,
    pub settle_time: Duration,
    pub drained: bool,
    /// For how long a cold start is drained, from its first session on.
    pub drained_start: Option<Duration>,
    /// Each neighbor has its own switch for it.
    pub quarantine: Quarantine,
    pub listen: Listen,
    pub graceful_restart: Option<GracefulRestart>,
    pub keep_unknown_attributes: bool,
    pub kernel: Kernel,
    pub chip: Option<Chip>,
    /// Sorted by prefix, each prefix once.
    pub static_routes: Vec<StaticRoute>,
    pub steering: Steering,
    /// `None` unless a neighbor is global.
    pub dragonfly: Option<Dragonfly>,
    pub announce: Announce,
    /// Sorted by prefix.
    pub aggregates: Vec<Aggregate>,
    /// Sorted by name. Their neighbors are among `neighbors`.
    pub vrfs: Vec<Vrf>,
    /// The VRF in which metrics are served and collectors are dialed.
    pub management_vrf: Option<String>,
    /// Whether the neighbors' notices of dead links are passed on to the others.
    pub relay: bool,
    /// For a spine's router id, our ports that no longer lead to a leaf which has lost that spine.
    pub far_links: BTreeMap<RouterId, Vec<String>>,
    /// Where to serve Prometheus metrics.
    pub metrics: Option<SocketAddr>,
    /// Sorted by address, each address once.
    pub bmp: Vec<Collector>,
    pub log: Log,
    /// Sorted by peer, each peer once.
    pub neighbors: Vec<Neighbor>,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GracefulRestart {
    /// How long neighbors are asked to wait for us. Whole seconds, at most 4095.
    pub restart_time: Duration,
    /// How long a returned neighbor has to send End-of-RIB.
    pub stale_time: Duration,
    /// How long we wait for neighbors' End-of-RIB after our own restart.
    pub selection_deferral: Duration,
}

impl GracefulRestart {
    /// The deferral that applies. It has to end well before the helpers give up on us.
    pub fn deferral(&self) -> Duration {
        self.selection_deferral.min(self.restart_time / 2)
    }
}

impl Default for GracefulRestart {
    fn default() -> Self {
        GracefulRestart {
            restart_time: Duration::from_secs(120),
            stale_time: Duration::from_secs(120),
            selection_deferral: Duration::from_secs(30),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel {
    pub table: u32,
    pub metric: u32,
    pub protocol: u8,
    pub preferred_source: PerFamily<Option<IpAddr>>,
    pub max_groups: usize,
}

impl Default for Kernel {
    fn default() -> Self {
        Kernel {
            table: MAIN_TABLE,
            metric: 20,
            protocol: 186,
            preferred_source: PerFamily::default(),
            max_groups: 16384,
        }
    }
}

impl Kernel {
    pub fn place(&self) -> Place {
        Place { table: self.table, metric: self.metric, protocol: self.protocol }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listen {
    /// `None` for all. With none, sessions are only ever dialed.
    pub addresses: Option<BTreeSet<IpAddr>>,
    pub port: u16,
}

/// A BMP station.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Collector {
    pub address: SocketAddr,
    pub local_address: Option<IpAddr>,
    pub pre_policy: bool,
    pub post_policy: bool,
}

impl Collector {
    pub fn views(&self) -> impl Iterator<Item = View> {
        let views = [(self.pre_policy, View::PrePolicy), (self.post_policy, View::PostPolicy)];
        views.into_iter().filter_map(|(is_on, view)| is_on.then_some(view))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StaticRoute {
    pub prefix: IpNet,
    /// Sorted. With none, it discards.
    pub via: Vec<Via>,
    /// It loses to any other route to the prefix. Otherwise it wins over BGP's.
    pub last_resort: bool,
}

impl StaticRoute {
    pub fn table(&self) -> Table {
        if self.last_resort { Table::LastResort } else { Table::Override }
    }
}

/// A static route's gateway, which is written `ADDRESS` or `ADDRESS%PORT`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Via {
    pub address: IpAddr,
    pub port: Option<String>,
}

impl std::fmt::Display for Via {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.address.fmt(f)?;
        self.port.iter().try_for_each(|port| write!(f, "%{port}"))
    }
}

/// What is announced only while it exists on this machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Announce {
    pub connected: Option<FromPorts>,
    /// With the policy that they have to pass, if any.
    pub static_routes: Option<Option<Arc<Policy>>>,
    pub kernel: Option<FromTable>,
    pub hosts: Option<FromPorts>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FromPorts {
    /// None takes every port.
    pub interfaces: Option<BTreeSet<String>>,
    pub policy: Option<Arc<Policy>>,
}

impl FromPorts {
    pub fn includes(&self, port: &str) -> bool {
        self.interfaces.as_ref().is_none_or(|names| names.contains(port))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FromTable {
    pub table: u32,
    pub policy: Option<Arc<Policy>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Log {
    pub format: LogFormat,
    pub level: LogLevel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

/// The text that a config came from. It is no part of the meaning, so any two compare equal.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub file: PathBuf,
    /// Its SHA-256, as `sha256sum` prints it.
    pub digest: String,
    pub text: Arc<str>,
}

impl PartialEq for Source {
    fn eq(&self, _: &Source) -> bool {
        true
    }
}

impl Config {
    /// A node with every default and no neighbors.
    pub fn new(name: impl Into<String>, asn: Asn, router_id: RouterId) -> Config {
        Config {
            name: name.into(),
            asn,
            router_id,
            networks: Vec::new(),
            max_paths: 256,
            anchor: None,
            resolve_via_default: false,
            vrfs: Vec::new(),
            management_vrf: None,
            relay: false,
            far_links: BTreeMap::new(),
            offer_rules: true,
            detours: true,
            settle_time: Duration::from_millis(100),
            drained: false,
            drained_start: None,
            quarantine: Quarantine::default(),
            listen: Listen { addresses: None, port: BGP_PORT },
            graceful_restart: Some(GracefulRestart::default()),
            keep_unknown_attributes: true,
            kernel: Kernel::default(),
            chip: None,
            static_routes: Vec::new(),
            steering: Steering::default(),
            dragonfly: None,
            announce: Announce::default(),
            aggregates: Vec::new(),
            metrics: None,
            bmp: Vec::new(),
            log: Log::default(),
            neighbors: Vec::new(),
            source: Source::default(),
        }
    }

    pub fn neighbor(&self, peer: &Peer) -> Option<&Neighbor> {
        self.neighbors.iter().find(|neighbor| neighbor.peer == *peer)
    }

    /// By what stays the same of each over a reload.
    pub fn neighbors_by_identity(&self) -> BTreeMap<Peer, &Neighbor> {
        self.neighbors.iter().map(|neighbor| (neighbor.peer.identity(), neighbor)).collect()
    }

    pub fn static_route(&self, prefix: &IpNet) -> Option<&StaticRoute> {
        let index = self.static_routes.binary_search_by_key(prefix, |route| route.prefix).ok()?;
        Some(&self.static_routes[index])
    }

    /// The attributes to originate the prefix with, unless it is rejected.
    pub fn originated(&self, prefix: &IpNet, policy: &Option<Arc<Policy>>) -> Option<Attributes> {
        let mut attributes = Attributes::default();
        if let Some(policy) = policy {
            policy.apply(policy.decide(prefix, &attributes)?, &mut attributes, self.asn);
        }
        is_routable(prefix).then_some(attributes)
    }

    /// The narrowest dynamic range that has this address, and how many neighbors it may have.
    pub fn range_for(&self, address: IpAddr) -> Option<(&Neighbor, usize)> {
        let ranges = self.neighbors.iter().filter_map(|range| match range.peer {
            Peer::Range { prefix, max } if prefix.contains(&address) => Some((prefix, range, max)),
            _ => None,
        });
        ranges.max_by_key(|(prefix, ..)| prefix.prefix_len()).map(|(_, range, max)| (range, max))
    }

    /// Whether the fabric has reflectors, and other switches below this one.
    pub fn is_between_clients(&self) -> bool {
        self.neighbors.iter().any(|it| it.role.is_reflection() && it.carries_routes())
            && self.neighbors.iter().any(|it| it.role == Role::Downlink && it.transit)
    }

    /// What is allowed but is probably not what was meant.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for neighbor in self.neighbors.iter().filter(|it| it.role == Role::External) {
            for (key, policy, effect) in [
                ("import", &neighbor.import, "accepted from"),
                ("export", &neighbor.export, "sent to"),
            ] {
                if policy.is_none() {
                    warnings.push(format!(
                        "{} is external and has no {key} policy, so nothing is {effect} it \
                         (write `{key}: reject-all` if that is meant)",
                        neighbor.peer
                    ));
                }
            }
        }
        for neighbor in self.neighbors.iter().filter(|it| it.peer.port_name().is_none()) {
            if neighbor.router_lifetime.is_some_and(|lifetime| !lifetime.is_zero()) {
                warnings.push(format!(
                    "{} has no `interface`, so its router_advertisements are not sent",
                    neighbor.peer
                ));
            }
        }
        if let Some(vrf) = self.vrfs.iter().find(|it| it.evpn.is_some())
            && !self.neighbors.iter().any(|it| it.evpn)
        {
            warnings.push(format!(
                "the VRF {} has a `vni`, but no neighbor has `evpn` among its `families`",
                vrf.name
            ));
        }
        if (self.relay || !self.far_links.is_empty())
            && !self.neighbors.iter().any(|it| it.link_state)
        {
            warnings.push("`relay` and `far_links` do nothing until a neighbor has `link-state` among its `families`".into());
        }
        if let Some(port) = self.unknown_port_of_far_links() {
            warnings.push(format!("`far_links` names the port {port}, which no neighbor has"));
        }
        warnings
    }

    fn unknown_port_of_far_links(&self) -> Option<&str> {
        // A numbered neighbor's port is known only once the daemon runs.
        let is_numbered_uplink =
            |it: &Neighbor| it.role == Role::Uplink && it.peer.port_name().is_none();
        if self.far_links.is_empty() || self.neighbors.iter().any(is_numbered_uplink) {
            return None;
        }
        let ports = BTreeSet::from_iter(self.neighbors.iter().filter_map(|it| it.peer.port_name()));
        self.far_links.values().flatten().map(|it| it.as_str()).find(|it| !ports.contains(it))
    }
}
