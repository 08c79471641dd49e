//! Resolves `static_routes`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use fabric_core::fib::backend::Place;
use fabric_core::rib::is_routable;
use fabric_core::settings::{StaticRoute, Via};
use fabric_core::types::is_link_local;

use super::checks::{Checked, sorted};
use super::file::{self, File};
use super::neighbors::is_unicast;
use crate::ports::Ports;
use crate::yaml::{At, Text};

const MAX_ROUTES: usize = 16_384;
const MAX_GATEWAYS: usize = 64;

pub(super) fn resolve(file: &File) -> Checked<Vec<StaticRoute>> {
    if let Some(at) = file.static_routes.get(MAX_ROUTES) {
        return Err(at.problem(format!("there are more than {MAX_ROUTES} static routes")));
    }
    if let Some(at) = file.kernel.metric.filter(|at| at.value == Place::OVERRIDE_METRIC)
        && !file.static_routes.is_empty()
    {
        return Err(at.problem("static routes have metric 1, so BGP's need a higher one"));
    }
    let mut routes = BTreeMap::new();
    for at in &file.static_routes {
        if routes.insert(at.prefix.0, route(at)?).is_some() {
            let cause =
                format!("{} appears twice: list all its gateways under one `via`", at.prefix.0);
            return Err(at.problem(cause));
        }
    }
    for at in file.pins.iter().flat_map(|pins| pins.via.values()) {
        if let Some(prefix) = at.0.iter().find(|prefix| routes.contains_key(&prefix.0)) {
            return Err(
                at.problem(format!("{} has a static route, so it cannot be pinned", prefix.0))
            );
        }
    }
    Ok(routes.into_values().collect())
}

fn route(at: &At<file::StaticRoute>) -> Checked<StaticRoute> {
    let (prefix, gateways) = (at.prefix.0, &at.via.0);
    if !is_routable(&prefix) {
        return Err(at.problem(format!("no unicast packet is routed to {prefix}")));
    }
    if gateways.is_empty() != at.discard || gateways.len() > MAX_GATEWAYS {
        let cause = format!(
            "a static route needs either `via`, with up to {MAX_GATEWAYS} gateways, or `discard: true`"
        );
        return Err(at.problem(cause));
    }
    let via = gateways.iter().map(|Text(text)| gateway(text)).collect::<Result<Vec<_>, _>>();
    let via = sorted(via.map_err(|cause| at.problem(cause))?);
    if prefix.addr().is_ipv6() && via.iter().any(|via| via.address.is_ipv4()) {
        return Err(at.problem("an IPv6 route cannot have an IPv4 gateway"));
    }
    Ok(StaticRoute { prefix, via, last_resort: at.last_resort })
}

fn gateway(text: &str) -> Result<Via, String> {
    let (address, port) = text.split_once('%').map_or((text, None), |(it, port)| (it, Some(port)));
    let address = address.trim().parse::<IpAddr>().ok().filter(|&address| is_unicast(address));
    let address = address
        .ok_or_else(|| format!("{text:?} is not a gateway: write ADDRESS or ADDRESS%PORT"))?;
    match port.map(str::parse::<Ports>).transpose()?.as_ref().map(Ports::names) {
        None if is_link_local(address) => {
            Err(format!("{address} is link-local: write {address}%PORT"))
        }
        None => Ok(Via { address, port: None }),
        Some([port]) => Ok(Via { address, port: Some(port.clone()) }),
        Some(_) => Err(format!("{text:?} names several ports")),
    }
}
