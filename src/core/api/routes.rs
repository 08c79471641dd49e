//! The questions about routes, and their answers.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::types::{RouterId, parse_prefix};
use crate::wire;

/// A [`RoutePage`] ends once it has this many paths, which keeps a reply to a short slice of work.
pub const PAGE_PATHS: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct RouteQuery {
    pub view: View,
    pub select: Select,
    /// The last page's `next`.
    pub cursor: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrefixPage {
    pub prefixes: Vec<IpNet>,
    pub next: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum View {
    /// The accepted paths of each prefix.
    #[default]
    Table,
    /// One neighbor's path, accepted or not.
    Received(String),
    /// The path as it was sent to one neighbor.
    Advertised(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Select {
    #[default]
    All,
    /// This prefix and all that are more specific.
    Within(IpNet),
    One(Lookup),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lookup {
    Prefix(IpNet),
    /// The longest match.
    Address(IpAddr),
}

impl FromStr for Lookup {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(address) => Ok(Lookup::Address(address)),
            Err(_) => parse_prefix(text).map(Lookup::Prefix),
        }
    }
}

impl fmt::Display for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Lookup::Prefix(prefix) => prefix.fmt(f),
            Lookup::Address(address) => address.fmt(f),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RoutePage {
    /// In any order, and possibly none although more pages follow.
    pub routes: Vec<Route>,
    pub next: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub prefix: IpNet,
    /// The kernel, and the chip if there is one, has confirmed a route of ours to this prefix.
    pub installed: bool,
    /// The best first.
    pub paths: Vec<Path>,
}

impl Route {
    /// The members of its ECMP set.
    pub fn selected(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter().filter(|path| path.selected)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Path {
    /// A neighbor's name, or for our own routes `network`, `connected`, `static`, `kernel`, `host`
    /// or `aggregate`.
    pub from: String,
    pub next_hop: Option<IpAddr>,
    pub interface: Option<String>,
    /// For a next hop that is on none of our links, the route that leads to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved_by: Option<IpNet>,
    /// The best path, or one as good that shares its traffic.
    pub selected: bool,
    /// Kept from before the neighbor's restart.
    pub stale: bool,
    /// Why it won, lost or was rejected. Given by `explain` and for received routes.
    pub reason: Option<String>,
    #[serde(flatten)]
    pub attributes: Attributes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    /// `65001 65002 {65003,65004}`.
    pub as_path: String,
    pub origin: String,
    pub local_pref: Option<u32>,
    pub med: Option<u32>,
    pub communities: Vec<String>,
    pub extended_communities: Vec<String>,
    pub large_communities: Vec<String>,
    /// This and the next are what iBGP reflectors add.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub originator_id: Option<RouterId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_list: Vec<RouterId>,
}

impl From<&wire::Attributes> for Attributes {
    fn from(attributes: &wire::Attributes) -> Self {
        fn texts(values: &[impl ToString]) -> Vec<String> {
            values.iter().map(ToString::to_string).collect()
        }
        Attributes {
            as_path: attributes.as_path.to_string(),
            origin: attributes.origin.to_string(),
            local_pref: attributes.local_pref,
            med: attributes.med,
            communities: texts(&attributes.communities),
            extended_communities: texts(&attributes.extended_communities),
            large_communities: texts(&attributes.large_communities),
            originator_id: attributes.originator_id(),
            cluster_list: attributes.cluster_list().to_vec(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    pub prefix: IpNet,
    /// Every path, rejected ones too, the best first.
    pub paths: Vec<Path>,
    pub kernel: KernelEntry,
    /// None without `fpm` or `switchdev`.
    #[serde(default)]
    pub chip: Option<KernelEntry>,
    /// The router that all the paths in use lead through. The route shares its kernel group.
    #[serde(default)]
    pub anchor: Option<RouterId>,
    /// Why its marks bring it no repair by an anchor.
    #[serde(default)]
    pub anchor_note: Option<String>,
    /// What pins, the capacity floor and adaptive weights do to it, in words.
    pub steering: Vec<String>,
    /// One for each neighbor.
    pub offers: Vec<Advertisement>,
}

/// What the kernel or the chip holds for a prefix.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelEntry {
    pub installed: bool,
    /// The id that `ip nexthop` shows.
    pub group: Option<u32>,
    pub next_hops: Vec<NextHop>,
    /// Why nothing is installed, or what else there is to know, such as that it is a discard route.
    pub note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NextHop {
    pub address: IpAddr,
    pub interface: String,
    /// None where all are equal.
    pub weight: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Advertisement {
    pub neighbor: String,
    /// What it has been sent.
    pub advertised: Option<Attributes>,
    /// Why it has been sent nothing, or why what it has is not simply the best path.
    pub reason: Option<String>,
}
