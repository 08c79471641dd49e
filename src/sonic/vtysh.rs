//! The few of vtysh's commands that SONiC's own tools depend on, with the JSON that they read.

use std::io::{BufWriter, Write};

use anyhow::{Result, bail};
use fabric_core::api::{Drain, Neighbor, Route, RouteQuery, Select, State, Status};
use fabric_core::types::Family;
use fabricbgpd::control::Client;
use serde_json::{Map, Value, json};

use crate::neighbor_states::state;

pub fn answer(client: &Client, command: &str) -> Result<()> {
    let mut words = Vec::from_iter(command.split_whitespace());
    if let Some(at) = words.windows(2).position(|pair| matches!(pair, ["vrf", "default" | "all"])) {
        words.drain(at..at + 2);
    }
    words.retain(|&word| word != "unicast");
    let families: &[Family] = match words[..] {
        ["show", "ip", "route", "json"] => return routes(client, Family::Ipv4),
        ["show", "ipv6", "route", "json"] => return routes(client, Family::Ipv6),
        ["show", "ip", "bgp", "summary", "json"] | ["show", "bgp", "ipv4", "summary", "json"] => {
            &[Family::Ipv4]
        }
        ["show", "bgp", "ipv6", "summary", "json"] => &[Family::Ipv6],
        ["show", "bgp", "summary", "json"] => &Family::ALL,
        _ => bail!(
            "this switch runs fabricbgpd, which has no {command:?}: try `docker exec bgp fabricctl --help`"
        ),
    };
    let (status, neighbors) = (client.status()?, client.neighbors()?);
    let summaries = families.iter().filter_map(|&family| summary(&status, &neighbors, family));
    Ok(writeln!(std::io::stdout(), "{:#}", Value::Object(summaries.collect()))?)
}

/// `None` if no neighbor has the family.
fn summary(status: &Status, neighbors: &[Neighbor], family: Family) -> Option<(String, Value)> {
    let having = neighbors.iter().filter(|neighbor| neighbor.configured_families.contains(&family));
    let peers = Map::from_iter(
        having.map(|neighbor| (neighbor.name.clone(), peer(status, neighbor, family))),
    );
    let (name, routes) = match family {
        Family::Ipv4 => ("ipv4Unicast", status.ipv4_routes),
        Family::Ipv6 => ("ipv6Unicast", status.ipv6_routes),
    };
    // What fabricbgpd does not count is 0, since SONiC needs every field.
    let summary = json!({
        "routerId": status.router_id, "as": status.asn, "vrfId": 0, "vrfName": "default", "tableVersion": 0,
        "ribCount": routes, "ribMemory": 0, "peerCount": peers.len(), "peerMemory": 0,
        "peerGroupCount": 0, "peerGroupMemory": 0, "peers": peers,
    });
    (summary["peerCount"] != 0).then(|| (name.to_owned(), summary))
}

fn peer(status: &Status, neighbor: &Neighbor, family: Family) -> Value {
    let has_been_up = neighbor.state == State::Established || neighbor.counters.flaps > 0;
    let ipv6 = neighbor.prefixes.accepted_ipv6;
    json!({
        "hostname": neighbor.hostname, "desc": neighbor.description, "version": 4,
        "remoteAs": neighbor.asn.map_or(0, |asn| asn.0), "localAs": status.asn,
        "msgRcvd": neighbor.counters.messages_received, "msgSent": neighbor.counters.messages_sent,
        "tableVersion": 0, "inq": 0, "outq": 0,
        "peerUptime": if has_been_up { uptime(neighbor.state_seconds) } else { "never".into() },
        "peerUptimeMsec": neighbor.state_seconds * 1000,
        "state": state(neighbor),
        "pfxRcd": if family == Family::Ipv6 { ipv6 } else { neighbor.prefixes.accepted - ipv6 },
        "connectionsDropped": neighbor.counters.flaps,
    })
}

fn uptime(seconds: u64) -> String {
    let (minutes, hours, days) = (seconds / 60 % 60, seconds / 3600 % 24, seconds / 86_400);
    match days {
        0 => format!("{hours:02}:{minutes:02}:{:02}", seconds % 60),
        1..7 => format!("{days}d{hours:02}h{minutes:02}m"),
        _ => format!("{:02}w{}d{hours:02}h", days / 7, days % 7),
    }
}

/// BGP's routes, one at a time, so that a large table takes little memory.
fn routes(client: &Client, family: Family) -> Result<()> {
    let (mut out, mut separator) = (BufWriter::new(std::io::stdout()), "");
    let query =
        RouteQuery { select: Select::Within(family.default_route()), ..RouteQuery::default() };
    write!(out, "{{")?;
    client.for_each_route(query, |route: Route| {
        let hops = route.selected().filter_map(|path| Some(json!({"ip": path.next_hop?, "interfaceName": path.interface, "active": true})));
        let hops = Vec::from_iter(hops);
        if !hops.is_empty() {
            let entry = json!([{
                "prefix": route.prefix, "protocol": "bgp", "vrfName": "default", "selected": true, "distance": 20, "metric": 0,
                "installed": route.installed, "offloaded": route.installed, "nexthops": hops,
            }]);
            write!(out, "{}\n\"{}\": {entry}", std::mem::replace(&mut separator, ","), route.prefix)?;
        }
        anyhow::Ok(())
    })?;
    writeln!(out, "\n}}")?;
    Ok(out.flush()?)
}

pub fn traffic_shift(client: &Client) -> Result<()> {
    let mode = if client.status()?.drain == Drain::Off { "Normal" } else { "Maintenance" };
    Ok(writeln!(std::io::stdout(), "System Mode: {mode}")?)
}
