//! What a node's kernel forwards on, read with `ip` and so independent of any daemon.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Node;

/// Of several routes to one prefix, this holds the one in use.
pub type Routes = BTreeMap<IpNet, Route>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// As `ip` names it: `unicast`, `blackhole`...
    pub kind: String,
    /// As `ip` names it: `bgp`, `bird`, `kernel`...
    pub protocol: String,
    pub metric: u32,
    pub source: Option<IpAddr>,
    /// The nexthop object that it points at.
    pub nexthop: Option<u32>,
    /// Sorted, with groups resolved and without the hops whose link is down.
    pub hops: Vec<Hop>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hop {
    pub port: String,
    pub gateway: Option<IpAddr>,
}

/// A nexthop object: a group, or a single hop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nexthop {
    pub members: Vec<u32>,
    pub hop: Option<Hop>,
}

impl Route {
    pub fn ports(&self) -> Vec<&str> {
        self.hops.iter().map(|hop| hop.port.as_str()).collect()
    }
}

impl fmt::Display for Hop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.gateway {
            Some(gateway) => write!(f, "via {gateway} dev {}", self.port),
            None => write!(f, "dev {}", self.port),
        }
    }
}

/// The fields of `ip -json`, which are alike for routes, their hops and nexthop objects.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub id: u32,
    pub dst: String,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    protocol: String,
    metric: u32,
    /// None for the main one.
    pub table: Option<String>,
    prefsrc: Option<IpAddr>,
    pub nhid: Option<u32>,
    pub dev: Option<String>,
    gateway: Option<IpAddr>,
    via: Option<Via>,
    flags: Vec<String>,
    pub weight: Option<u32>,
    pub nexthops: Vec<Entry>,
    pub group: Vec<Entry>,
}

#[derive(Deserialize)]
struct Via {
    host: IpAddr,
}

impl Entry {
    /// None if its link is down.
    pub fn hop(&self) -> Option<Hop> {
        let down = self.flags.iter().any(|flag| flag == "dead" || flag == "linkdown");
        let port = self.dev.clone().filter(|port| !down && port != "lo")?;
        Some(Hop { port, gateway: self.gateway.or(self.via.as_ref().map(|via| via.host)) })
    }
}

/// Every route, from what `ip -json` prints for each family and for the nexthop objects.
pub fn list_routes([ipv4, ipv6]: [&str; 2], nexthops: &str) -> Result<Vec<(IpNet, Route)>> {
    let read = |text| serde_json::from_str::<Vec<Entry>>(text).context("cannot read `ip -json`");
    resolve_routes([read(ipv4)?, read(ipv6)?], &nexthops_by_id(read(nexthops)?))
}

pub fn resolve_routes(
    [ipv4, ipv6]: [Vec<Entry>; 2],
    nexthops: &BTreeMap<u32, Nexthop>,
) -> Result<Vec<(IpNet, Route)>> {
    let resolve = |id: u32| -> Vec<Hop> {
        let members = nexthops.get(&id).into_iter().flat_map(|nexthop| &nexthop.members);
        members.chain([&id]).filter_map(|id| nexthops.get(id)?.hop.clone()).collect()
    };
    let mut routes = Vec::new();
    for (table, default) in [(ipv4, "0.0.0.0/0"), (ipv6, "::/0")] {
        for entry in table {
            let text = if entry.dst == "default" { default } else { &entry.dst };
            let prefix = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from))?;
            let listed = || entry.nexthops.iter().chain([&entry]).filter_map(Entry::hop).collect();
            let mut hops = entry.nhid.map_or_else(listed, resolve);
            hops.sort();
            let Entry { kind, protocol, metric, prefsrc: source, nhid: nexthop, .. } = entry;
            let kind = kind.unwrap_or_else(|| "unicast".to_owned());
            routes.push((prefix, Route { kind, protocol, metric, source, nexthop, hops }));
        }
    }
    Ok(routes)
}

pub fn routes_in_use(listed: Vec<(IpNet, Route)>) -> Routes {
    let mut routes = Routes::new();
    for (prefix, route) in listed {
        // The kernel lists the routes to a prefix best first.
        routes.entry(prefix).or_insert(route);
    }
    routes
}

pub fn nexthops_by_id(entries: Vec<Entry>) -> BTreeMap<u32, Nexthop> {
    let nexthops = entries.into_iter().map(|entry| {
        let members = entry.group.iter().map(|member| member.id).collect();
        (entry.id, Nexthop { members, hop: entry.hop() })
    });
    nexthops.collect()
}

impl Node {
    /// The main table, in both families.
    pub fn routes(&self) -> Result<Routes> {
        let ask = |args: &[&str]| self.network_tool("ip", &[&["-json"], args].concat(), "");
        list_routes([&ask(&["-4", "route"])?, &ask(&["-6", "route"])?], &ask(&["nexthop"])?)
            .map(routes_in_use)
    }

    pub fn nexthops(&self) -> Result<BTreeMap<u32, Nexthop>> {
        self.ip_json(&["nexthop"]).map(nexthops_by_id)
    }

    /// The objects that `ip -json ARGS` lists.
    pub fn ip_json<T: DeserializeOwned>(&self, args: &[&str]) -> Result<Vec<T>> {
        let text = self.network_tool("ip", &[&["-json"], args].concat(), "")?;
        serde_json::from_str(&text).with_context(|| format!("cannot read `ip {}`", args.join(" ")))
    }
}
