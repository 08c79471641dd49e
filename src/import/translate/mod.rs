//! Makes our config from what an FRR config says.

mod neighbors;
mod origination;
mod policies;
mod prefix_ranges;
pub mod roles;
mod rule;
mod tenants;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use fabric_core::settings::Secret;
use fabric_core::types::Role;

use self::neighbors::Neighbors;
use self::policies::Policies;
use crate::frr::{self, Frr, Set};
use crate::lines::Lines;
use crate::yaml::{Map, Value};

/// What SONiC's tables say that an FRR config cannot.
#[derive(Default)]
pub struct Extras {
    /// Of the node, under our keys.
    pub settings: Map,
    /// By the names of neighbors.
    pub roles: BTreeMap<String, Role>,
    pub bandwidths: BTreeMap<String, String>,
}

/// Returns the config, and the keys by the names of their files.
pub fn config(
    frr: &Frr,
    extras: Extras,
    key_folder: Option<&Path>,
    lines: &mut Lines,
) -> Result<(Map, BTreeMap<String, Secret>), String> {
    let (line, own_asn) =
        frr.asn.ok_or("it has no `router bgp` outside a VRF, so there is nothing to import")?;
    let router_id = frr.router_id.or_else(|| highest_loopback(frr)).unwrap_or_else(|| {
        lines.lose(line, "FRR picks its router id from the node's addresses: set `router_id`");
        Ipv4Addr::UNSPECIFIED
    });
    if !frr.relaxes_multipath {
        lines.note(
            line,
            "paths of equal length share the traffic whatever their ASNs, as with multipath-relax",
        );
    }
    for (line, _) in frr.advertising_ports.iter().filter(|(_, port)| !frr.peers.contains_key(port))
    {
        lines.lose(
            *line,
            "only the ports of unnumbered neighbors get router advertisements: use radvd for hosts",
        );
    }
    let members = neighbors::members(frr, lines);
    let valley_tag = roles::sole_valley_tag(frr, members.iter().map(|member| &member.peer));
    let mut policies = Policies::new(frr, own_asn, valley_tag);

    let mut config = Map::default();
    config.set_some("name", frr.hostname.as_ref().map(Value::text));
    config.set("asn", Value::plain(own_asn));
    config.set("router_id", Value::text(router_id));
    config.set_some("networks", Some(origination::networks(frr, lines)));
    config.set_some("announce", Some(origination::announce(frr, &mut policies, lines)));
    config.set_some("aggregates", Some(origination::aggregates(frr, lines)));
    config.set_some("static_routes", Some(origination::static_routes(frr, lines)));
    config.set_some("kernel", Some(kernel(frr, &mut policies, lines)));
    config.set_some("max_paths", max_paths(frr, lines));
    let timers =
        frr.timers.or((!frr.is_datacenter).then_some((60, 180))).filter(|&it| it != (3, 9));
    config.set_some("timers", timers.map(|(keepalive, hold)| frr::timers(keepalive, hold)));
    config.set_some("graceful_restart", Some(frr.graceful_restart.clone()));
    config.set_some("detours", valley_tag.map(|_| false));
    for (key, value) in frr.settings.0.iter().chain(&extras.settings.0) {
        config.set(key, value.clone());
    }

    let has_valley_tag = valley_tag.is_some();
    let (extras, keys) = (&extras, BTreeMap::new());
    let mut translator = Neighbors {
        frr,
        own_asn,
        extras,
        has_valley_tag,
        key_folder,
        policies: &mut policies,
        lines,
        keys,
    };
    let (groups, neighbors) = translator.translate(&members);
    let vrfs = tenants::vrfs(&frr.vrfs, &mut translator);
    let keys = translator.keys;
    config.set_some("weighted_ecmp", policies.weighs_paths.then_some(true));
    policies.finish(&mut config, lines);
    config.set_some("groups", Some(groups));
    config.set("neighbors", Value::List(neighbors.into_iter().map(Value::from).collect()));
    config.set_some("vrfs", Some(vrfs));
    Ok((config, keys))
}

fn highest_loopback(frr: &Frr) -> Option<Ipv4Addr> {
    let addresses = frr.addresses.iter().filter(|(port, _)| port == "lo");
    addresses
        .filter_map(
            |(_, it)| if let IpAddr::V4(address) = it.addr() { Some(address) } else { None },
        )
        .max()
}

fn max_paths(frr: &Frr, lines: &mut Lines) -> Option<Value> {
    let most = frr.max_paths.iter().map(|&(_, count)| count).max()?;
    for &(line, _) in frr.max_paths.iter().filter(|(_, count)| *count != most) {
        lines.note(line, format!("both families have the same limit, of {most}"));
    }
    Some(Value::plain(most))
}

fn kernel(frr: &Frr, policies: &mut Policies, lines: &mut Lines) -> Map {
    let mut sources = Vec::new();
    for map in frr.kernel_maps.0.iter().flatten() {
        match policies.clauses(map, lines)[..] {
            [clause] if clause.permits && clause.matches.is_empty() && let [(_, Set::Source(address))] = clause.sets[..] => {
                sources.push(address);
            }
            _ => lines.lose(map.line, "every selected route is installed, with one source address: set `kernel: {preferred_source}`"),
        }
    }
    let mut kernel = Map::default();
    kernel.set_some("preferred_source", Some(Value::texts(sources)));
    kernel
}
