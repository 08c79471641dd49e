//! Each daemon's own account of its sessions, and of how its config differs from the intent's.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use fabric_core::api;
use fabric_core::types::{Asn, Role};
use fabricbgpd::config;
use serde::Deserialize;

use super::answers::Answers;
use crate::model::Daemon;
use crate::wording::some_of;

pub struct Speaker {
    /// By the name that [`model::session_name`] gives.
    pub sessions: BTreeMap<String, Session>,
    pub drift: Vec<String>,
    /// Only fabricbgpd has one.
    pub status: Option<api::Status>,
}

#[derive(Default)]
pub struct Session {
    /// Why it is not established.
    pub down: Option<String>,
    pub asn: Option<Asn>,
    pub hostname: Option<String>,
    /// These two are known only of fabricbgpd.
    pub is_uplink: bool,
    /// Drained by itself, and not with its whole node.
    pub is_drained: bool,
}

pub fn questions(daemon: Daemon) -> Vec<(&'static str, &'static str)> {
    match daemon {
        Daemon::Fabricbgpd => vec![
            ("status", "fabricctl --json status"),
            ("sessions", "fabricctl --json neighbors"),
            ("file", "fabricctl --json reload --dry-run 2>&1"),
        ],
        Daemon::Frr => vec![
            ("sessions", "vtysh -c 'show bgp neighbors json'"),
            ("config", "vtysh -c 'show running-config'"),
        ],
        Daemon::Bird => vec![
            ("sessions", "birdc show protocols"),
            // BIRD cannot print the config that it runs, only name the file.
            (
                "config",
                r#"cat "$(birdc configure check | sed -n 's/^Reading configuration from //p')""#,
            ),
        ],
    }
}

/// `wanted` is the config that the intent gives.
pub fn read(daemon: Daemon, answers: &Answers, wanted: &str) -> Result<Speaker> {
    match daemon {
        Daemon::Fabricbgpd => fabricbgpd(answers, wanted),
        Daemon::Frr => frr(answers, wanted),
        Daemon::Bird => bird(answers, wanted),
    }
}

fn fabricbgpd(answers: &Answers, wanted: &str) -> Result<Speaker> {
    let status: api::Status = answers.json("status")?;
    let session = |neighbor: api::Neighbor| {
        let down = (neighbor.state != api::State::Established)
            .then(|| neighbor.reason.unwrap_or_default());
        let (asn, hostname, is_uplink) =
            (neighbor.asn, neighbor.hostname, neighbor.role == Role::Uplink);
        let is_drained = neighbor.drain != api::Drain::Off && status.drain == api::Drain::Off;
        (neighbor.name, Session { down, asn, hostname, is_uplink, is_drained })
    };
    let neighbors: Vec<api::Neighbor> = answers.json("sessions")?;
    let mut drift = Vec::new();
    if status.config_digest != config::digest(wanted) {
        drift.push("its running config is not the one that the intent gives".to_owned());
    }
    let file = &status.config_file;
    match answers.json::<api::Reload>("file") {
        Ok(reload) if reload.changes.is_empty() => {}
        Ok(reload) => {
            let changes = reload.changes.iter().map(|it| format!("{} {}", it.subject, it.change));
            let changes = some_of(&changes.collect::<Vec<_>>(), 3);
            drift.push(format!("{file} has changes that are not loaded: {changes}"));
        }
        Err(_) => drift.push(format!("{file} would not load: {}", answers.text("file")?.trim())),
    }
    if let Some(seconds) = status.rollback_in_seconds {
        drift.push(format!("its last reload is not confirmed, and is undone in {seconds} s"));
    }
    let sessions = neighbors.into_iter().filter(|it| !it.dynamic).map(session).collect();
    Ok(Speaker { sessions, drift, status: Some(status) })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FrrNeighbor {
    bgp_state: String,
    remote_as: Option<Asn>,
    hostname: Option<String>,
}

fn frr(answers: &Answers, wanted: &str) -> Result<Speaker> {
    let neighbors: BTreeMap<String, FrrNeighbor> = answers.json("sessions")?;
    let session = |(name, FrrNeighbor { bgp_state, remote_as: asn, hostname })| {
        let down = Some(bgp_state).filter(|state| state != "Established");
        (name, Session { down, asn, hostname, ..Session::default() })
    };
    let drift =
        lines_that_differ(&frr_routing_lines(wanted), &frr_routing_lines(answers.text("config")?));
    Ok(Speaker { sessions: neighbors.into_iter().map(session).collect(), drift, status: None })
}

/// FRR prints its config in its own order and without its defaults, so only the lines that decide
/// routing are compared, each with the block that it stands in.
fn frr_routing_lines(config: &str) -> BTreeSet<String> {
    const BLOCKS: [&str; 3] = ["router bgp ", "address-family ", "route-map "];
    const COMPARED: [&str; 14] = [
        "router bgp ",
        "route-map ",
        "bgp router-id ",
        "bgp graceful-shutdown",
        "bgp bestpath ",
        "bgp as-path ",
        "neighbor ",
        "network ",
        "aggregate-address ",
        "redistribute ",
        "match ",
        "set ",
        "ip prefix-list ",
        "ipv6 prefix-list ",
    ];
    let (mut lines, mut block) = (BTreeSet::new(), "");
    for line in config.lines() {
        let text = line.trim();
        let opens = BLOCKS.iter().any(|start| text.starts_with(start));
        if COMPARED.iter().any(|start| text.starts_with(start)) {
            let inside = line.starts_with(' ') && !block.starts_with("router");
            lines.insert(if inside { format!("{text} ({block})") } else { text.to_owned() });
        }
        if opens {
            block = text;
        }
    }
    lines
}

fn bird(answers: &Answers, wanted: &str) -> Result<Speaker> {
    let listing = answers.text("sessions")?;
    listing.find("Proto").context(listing.trim().to_owned())?;
    let session = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        let [name, "BGP", _table, state, _since, ref info @ ..] = words[..] else { return None };
        let why = || if info.is_empty() { state.to_owned() } else { info.join(" ") };
        let down = (!info.contains(&"Established")).then(why);
        Some((name.to_owned(), Session { down, ..Session::default() }))
    };
    let lines = |text: &str| text.lines().map(|line| line.trim().to_owned()).collect();
    let found = answers.text("config")?;
    let mut drift = lines_that_differ(&lines(wanted), &lines(found));
    if drift.is_empty() && found != wanted {
        drift.push("its config is not the one that the intent gives".to_owned());
    }
    Ok(Speaker { sessions: listing.lines().filter_map(session).collect(), drift, status: None })
}

fn lines_that_differ(wanted: &BTreeSet<String>, found: &BTreeSet<String>) -> Vec<String> {
    let sides = [("lacks", wanted.difference(found)), ("also has", found.difference(wanted))];
    let describe = |(verb, lines): (&str, _)| {
        let lines: Vec<String> = Iterator::map(lines, |line| format!("`{line}`")).collect();
        (!lines.is_empty()).then(|| format!("its config {verb} {}", some_of(&lines, 3)))
    };
    sides.into_iter().filter_map(describe).collect()
}
