//! The node, its neighbors, events and config changes as text.

use std::fmt::Display;

use fabric_core::api::{
    Bfd, Chip, Collector, Drain, Event, Link, Mtus, Neighbor, Quarantine, Reload, State, Status,
};
use fabric_core::types::printable;
use fabricbgpd::text::table;
use serde::Serialize;

pub fn status(status: &Status, drained_links: Option<&str>) -> String {
    let Status { kernel, offers, .. } = status;
    let mut state = vec![if status.converged { "converged" } else { "converging" }.to_owned()];
    state.extend(status.restarting.then(|| "in graceful restart".into()));
    state.extend((status.drain != Drain::Off).then(|| word(status.drain)));
    let digest: String = status.config_digest.chars().take(12).collect();
    let mut rows = vec![
        ("Node", format!("{}, AS {}, router id {}", status.name, status.asn, status.router_id)),
        ("Daemon", format!("version {}, up {}", status.version, age(status.uptime_seconds))),
        ("Config", format!("{} (sha256 {digest})", status.config_file)),
        ("State", state.join(", ")),
        ("Sessions", format!("{} of {} established", status.established, status.neighbors)),
        ("Routes", format!("{} IPv4, {} IPv6", status.ipv4_routes, status.ipv6_routes)),
        (
            "Kernel",
            format!(
                "{} routes, {} groups, {} nexthops; {} operations, {} repairs, {} refusals",
                kernel.routes,
                kernel.groups,
                kernel.nexthops,
                kernel.operations,
                kernel.repairs,
                kernel.refusals
            ),
        ),
        (
            "Hunting",
            format!("{} advertisements held, {} suppressed", offers.held, offers.suppressed),
        ),
    ];
    rows.extend(status.chip.iter().flat_map(chip));
    rows.extend(status.relay.iter().map(|it| ("Relay", relay(it))));
    rows.extend(status.dragonfly.iter().map(|it| ("Global links", global_links(it))));
    rows.extend(status.bmp.iter().map(|it| ("BMP", collector(it))));
    rows.extend(drained_links.map(|names| ("Drained", names.to_owned())));
    if status.routes_below_floor > 0 {
        let (below, all) = (status.routes_below_floor, status.ipv4_routes + status.ipv6_routes);
        rows.push((
            "Floor",
            format!("{below} of {all} routes below it, and advertised as drained"),
        ));
    }
    if status.connections_refused > 0 {
        rows.push(("Refused", format!("{} connections", status.connections_refused)));
    }
    if let Some(seconds) = status.rollback_in_seconds {
        rows.push(("Rollback", format!("in {}, unless `fabricctl confirm` comes", age(seconds))));
    }
    rows.extend(status.warnings.iter().map(|warning| ("Warning", warning.clone())));
    fields(rows)
}

fn chip(chip: &Chip) -> Vec<(&'static str, String)> {
    let Chip { routes, groups, max_groups, members, max_members, pending_routes, .. } = chip;
    let pending = match chip.acknowledgements {
        true => format!("{pending_routes} unacknowledged"),
        false => "no acknowledgements".into(),
    };
    let held = format!(
        "{routes} routes, {pending}; {groups} of {max_groups} groups, {members} of {max_members} members"
    );
    let fpm = chip.fpm.iter().map(|fpm| {
        let state = if fpm.connected { "connected to" } else { "dialing" };
        let form = if fpm.groups { "groups" } else { "inline next hops" };
        ("FPM", format!("{state} {}, with {form}; {} messages", fpm.address, fpm.messages))
    });
    [("Chip", held)].into_iter().chain(fpm).collect()
}

fn collector(collector: &Collector) -> String {
    let Collector { address, bytes, .. } = collector;
    match (collector.connected, &collector.error) {
        (true, _) if collector.behind => {
            format!("connected to {address}, which is behind; {bytes} bytes")
        }
        (true, _) => format!("connected to {address}; {bytes} bytes"),
        (false, Some(error)) => format!("dialing {address}: {error}"),
        (false, None) => format!("dialing {address}"),
    }
}

pub fn ready(status: &Status) -> String {
    let routes = status.ipv4_routes + status.ipv6_routes;
    format!("Ready: {} of {} sessions, {routes} routes.\n", status.established, status.neighbors)
}

pub fn neighbors(neighbors: &[Neighbor]) -> String {
    if neighbors.is_empty() {
        return "No neighbors.\n".into();
    }
    let header = [
        "NEIGHBOR", "HOST", "ASN", "ROLE", "STATE", "FOR", "BFD", "IN", "OUT", "FLAPS", "LOSS",
        "ERRORS", "MTU",
    ];
    let rows = neighbors.iter().map(|it| {
        [
            it.name.clone(),
            or_dash(it.hostname.as_ref()),
            or_dash(it.asn),
            it.role.to_string(),
            state(it),
            age(it.state_seconds),
            or_dash((it.bfd != Bfd::Off).then(|| word(it.bfd))),
            it.prefixes.accepted.to_string(),
            it.prefixes.advertised.to_string(),
            it.counters.flaps.to_string(),
            or_dash(it.link.loss_percent.map(|percent| format!("{percent}%"))),
            or_dash(it.link.errors),
            mtus(it.link.mtu),
        ]
    });
    let troubles: String = neighbors
        .iter()
        .flat_map(|it| {
            let troubles = [it.reason.clone(), it.link.quarantine_text(), it.link.mtu.difference()];
            let named = troubles.into_iter().flatten().map(|text| format!("{}: {text}", it.name));
            named.chain(it.host_mismatch())
        })
        .map(|trouble| format!("{}\n", printable(&trouble)))
        .collect();
    titled(header, rows) + if troubles.is_empty() { "" } else { "\n" } + &troubles
}

fn global_links(it: &fabric_core::api::Dragonfly) -> String {
    let spread =
        Vec::from_iter(it.links.iter().filter_map(|link| {
            Some(format!("{} (weight {})", link.neighbor, link.direct_weight?))
        }));
    format!(
        "{} routing, {} up, {} minimal routes; spread: {}",
        it.routing,
        it.links.len(),
        it.minimal_routes,
        match spread.len() {
            0 => "none".into(),
            all if all == it.links.len() => "all".into(),
            _ => spread.join(", "),
        }
    )
}

fn relay(it: &fabric_core::api::Relay) -> String {
    const SHOWN: usize = 4;
    let mut lost = Vec::from_iter(
        it.lost_links.iter().take(SHOWN).map(|it| format!("{} to {}", it.leaf, it.spine)),
    );
    lost.extend(
        (it.lost_links.len() > SHOWN).then(|| format!("{} more", it.lost_links.len() - SHOWN)),
    );
    format!(
        "{} sessions; notices: {} heard, {} ahead of BGP; down: {}",
        it.sessions,
        it.notices_heard,
        it.notices_followed,
        if lost.is_empty() { "none".into() } else { lost.join(", ") }
    )
}

pub fn neighbor(it: &Neighbor) -> String {
    let Neighbor { prefixes, counters, .. } = it;
    let evpn = it.evpn.filter(|it| it.negotiated).map(|_| "evpn".into());
    let link_state = it.link_state.then(|| "link-state".into());
    let families =
        Vec::from_iter(it.families.iter().map(ToString::to_string).chain(evpn).chain(link_state));
    let negotiated = format!(
        "{}; hold {}s; graceful restart {}",
        families.join(", "),
        it.hold_seconds.unwrap_or(0),
        if it.graceful_restart { "on" } else { "off" }
    );
    let limit = prefixes.limit.map(|limit| format!("; limit {limit}")).unwrap_or_default();
    let prefixes = format!(
        "{} received, {} accepted, {} advertised{limit}",
        prefixes.received, prefixes.accepted, prefixes.advertised
    );
    let updates = format!(
        "{} received ({} malformed), {} sent",
        counters.updates_received, counters.updates_malformed, counters.updates_sent
    );
    let rows = [
        ("Neighbor", Some(it.name.clone() + if it.dynamic { " (dynamic)" } else { "" })),
        ("Description", it.description.clone()),
        ("Role", Some(it.role.to_string())),
        ("VRF", it.vrf.clone()),
        ("Port", it.interface.clone()),
        ("Address", it.address.map(|address| address.to_string())),
        ("Host", it.hostname.clone()),
        ("ASN", it.asn.map(|asn| asn.to_string())),
        ("Router id", it.router_id.map(|id| id.to_string())),
        ("State", Some(format!("{} for {}", word(it.state), age(it.state_seconds)))),
        ("Drain", (it.drain != Drain::Off).then(|| word(it.drain))),
        ("Reason", it.reason.clone()),
        ("Last error", it.last_error.clone().filter(|_| it.last_error != it.reason)),
        ("Warning", it.host_mismatch()),
        ("Warning", it.link.mtu.difference()),
        ("Negotiated", (it.state == State::Established).then_some(negotiated)),
        ("BFD", Some(word(it.bfd))),
        ("Prefixes", Some(prefixes)),
        (
            "EVPN routes",
            it.evpn.map(|it| format!("{} received, {} advertised", it.received, it.advertised)),
        ),
        ("Updates", Some(updates)),
        ("Flaps", Some(counters.flaps.to_string())),
        ("Link", Some(link(&it.link))),
        (
            "MTU",
            it.link.mtu.local.map(|local| {
                format!(
                    "{local} here, {} at the neighbor",
                    it.link.mtu.neighbor.map_or("unknown".into(), |mtu| mtu.to_string())
                )
            }),
        ),
        ("Quarantine", it.link.quarantine_text().or_else(|| Some(word(it.link.quarantine)))),
    ];
    fields(rows.into_iter().filter_map(|(label, value)| Some((label, value?))))
}

fn state(neighbor: &Neighbor) -> String {
    let mut words = vec![word(neighbor.state)];
    words.extend((neighbor.drain != Drain::Off).then(|| word(neighbor.drain)));
    let quarantine = neighbor.link.quarantine;
    let is_notable = matches!(quarantine, Quarantine::Quarantined | Quarantine::Exempt);
    words.extend(is_notable.then(|| word(quarantine)));
    words.join(", ")
}

/// Ours, and then the neighbor's.
fn mtus(Mtus { local, neighbor, .. }: Mtus) -> String {
    format!("{}/{}", or_dash(local), or_dash(neighbor))
}

fn link(link: &Link) -> String {
    let loss = match link.loss_percent {
        Some(percent) => {
            format!("loss {percent}% ({} of {} polls in all)", link.polls_lost, link.polls)
        }
        None => "loss not measured".into(),
    };
    let errors = link.errors.map_or("unknown".into(), |count| count.to_string());
    format!(
        "{loss}; failures {}; receive errors {errors}; quarantines {}",
        link.flaps, link.quarantines
    )
}

pub fn events(events: &[Event]) -> String {
    events.iter().map(event).collect()
}

/// With fixed widths, since `--follow` prints them one at a time.
pub fn event(event: &Event) -> String {
    let Event { time, topic, text, .. } = event;
    let level = if event.warning { "warn" } else { "info" };
    let subject = event.subject.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    printable(&format!("{time}  {level}  {topic:7}  {subject}{text}")) + "\n"
}

pub fn changes(reload: &Reload) -> String {
    let changes = reload.changes.iter().map(|it| {
        let resets = match (it.resets, it.subject.starts_with("neighbor ")) {
            (true, true) => " (ends its session)",
            (true, false) => " (ends every session)",
            (false, _) => "",
        };
        (it.subject.as_str(), format!("{}{resets}", it.change))
    });
    let warnings = reload.warnings.iter().map(|it| format!("Warning: {}\n", printable(it)));
    let changes = if reload.changes.is_empty() { "No changes.\n".into() } else { fields(changes) };
    changes + &String::from_iter(warnings)
}

pub fn titled<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    table([header.map(String::from)].into_iter().chain(rows))
}

fn fields<'a>(rows: impl IntoIterator<Item = (&'a str, String)>) -> String {
    table(rows.into_iter().map(|(label, value)| [label.to_owned(), value]))
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map(|it| it.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".into())
}

/// An enum's name as `--json` spells it.
fn word(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

/// The two largest units.
fn age(seconds: u64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86400);
    match (days, hours, minutes) {
        (0, 0, 0) => format!("{seconds}s"),
        (0, 0, _) => format!("{minutes}m{:02}s", seconds % 60),
        (0, _, _) => format!("{hours}h{:02}m", minutes % 60),
        _ => format!("{days}d{:02}h", hours % 24),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ages_keep_two_units() {
        assert_eq!([59, 61, 3660, 90000].map(super::age), ["59s", "1m01s", "1h01m", "1d01h"]);
    }
}
