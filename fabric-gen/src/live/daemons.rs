//! Each daemon's own account of its sessions, and of how its config differs from the intent's.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use fabric_core::api;
use fabric_core::settings::Config;
use fabric_core::types::{Asn, Role};
use fabricbgpd::config;
use serde::Deserialize;

use super::answers::Answers;
use crate::model::{Daemon, Fabric, Node, NodeId, session_name};
use crate::wording::some_of;

pub struct Speaker {
    /// By the name that [`session_name`] gives. Those that have dialed in are left out.
    pub sessions: BTreeMap<String, Session>,
    pub drift: Vec<String>,
    /// As a whole, by whatever means.
    pub is_drained: bool,
    /// Only of fabricbgpd.
    pub running: Option<Running>,
}

pub struct Running {
    pub status: api::Status,
    pub config: RunningConfig,
    /// The neighbors whose key file holds another key than their session has.
    pub new_keys: BTreeSet<String>,
    /// An earlier release cannot.
    pub can_defer_resets: bool,
}

#[derive(Clone)]
pub enum RunningConfig {
    AsWanted,
    /// The running one, and the wanted one.
    Other(Box<[Config; 2]>),
    /// An earlier release does not tell, and its file has changed since.
    Unknown,
}

impl RunningConfig {
    pub fn both(&self) -> Option<(&Config, &Config)> {
        match self {
            RunningConfig::Other(both) => Some((&both[0], &both[1])),
            RunningConfig::AsWanted | RunningConfig::Unknown => None,
        }
    }
}

/// The ports of a node's planned sessions that are among these.
pub fn configured_ports(
    fabric: &Fabric,
    id: NodeId,
    sessions: &BTreeMap<String, Session>,
) -> BTreeSet<String> {
    let planned = fabric.sessions(id).into_iter();
    let known =
        planned.filter(|it| sessions.contains_key(&session_name(fabric.nodes[id].daemon, it)));
    let up = sessions.values().filter_map(|session| session.port.clone());
    known.map(|session| session.port.name.clone()).chain(up).collect()
}

#[derive(Clone, Default)]
pub struct Session {
    /// Why it is not established.
    pub down: Option<String>,
    pub asn: Option<Asn>,
    pub hostname: Option<String>,
    /// The rest is known only of fabricbgpd.
    pub port: Option<String>,
    pub is_uplink_or_global: bool,
    /// It is down, and its routes are kept for a graceful restart.
    pub is_restarting: bool,
    /// By itself, and neither with its whole node nor by its config.
    pub is_drained_by_command: bool,
    pub is_shut_down: bool,
    /// By itself, and not with its whole node.
    pub is_drained: bool,
    pub link: api::Link,
    /// Since it last came up or went down.
    pub seconds: u64,
}

type Parse<'a> = &'a dyn Fn(&str) -> Result<Config>;

/// `wanted` is the config that the intent gives, here and below.
/// A daemon that hangs is given up after `patience`, so that its machine still answers.
pub fn questions(daemon: Daemon, wanted: &str, patience: Duration) -> Vec<(&'static str, String)> {
    let within =
        format!("$(command -v timeout > /dev/null && echo timeout {})", patience.as_secs().max(1));
    let unless_silent = "[ -z \"$status\" ] ||";
    let unless_status_has =
        |text: &str| format!("case $status in *{text}*) ;; *) false ;; esac ||");
    let unless_wanted = format!("{unless_silent} {}", unless_status_has(&config::digest(wanted)));
    let unless_deferred = unless_status_has("deferred_resets");
    let questions: &[(_, &str)] = match daemon {
        Daemon::Fabricbgpd => &[
            ("status", &format!("status=$({within} fabricctl --json status); echo \"$status\"")),
            ("sessions", &format!("{unless_silent} fabricctl --json neighbors")),
            ("file", &format!("{unless_silent} fabricctl --json reload --dry-run 2>&1")),
            ("config", &format!("{unless_wanted} fabricctl --json config 2> /dev/null")),
            (
                "file text",
                &format!(
                    r#"{unless_wanted} {unless_deferred}
                    cat "$(echo "$status" | sed -n 's/.*"config_file": "\(.*\)".*/\1/p')" 2> /dev/null"#
                ),
            ),
        ],
        Daemon::Frr => &[
            ("sessions", "vtysh -c 'show bgp neighbors json'"),
            ("config", "vtysh -c 'show running-config'"),
            (
                "vrf sessions",
                if wanted.contains("\nvrf ") {
                    "vtysh -c 'show bgp vrf all neighbors json'"
                } else {
                    "echo {}"
                },
            ),
        ],
        Daemon::Bird => &[
            ("sessions", "birdc show protocols"),
            // BIRD cannot print the config that it runs, only name the file.
            (
                "config",
                r#"cat "$(birdc configure check | sed -n 's/^Reading configuration from //p')""#,
            ),
        ],
    };
    questions.iter().map(|&(name, command)| (name, command.to_owned())).collect()
}

pub fn read(
    fabric: &Fabric,
    node: &Node,
    answers: &Answers,
    wanted: &str,
    parse: Parse,
) -> Result<Speaker> {
    let mut speaker = match node.daemon {
        Daemon::Fabricbgpd => {
            return fabricbgpd(answers, wanted, parse, fabric.has_planned_paths());
        }
        Daemon::Frr => frr(answers, wanted)?,
        Daemon::Bird => bird(answers, wanted)?,
    };
    let has_dialed_in = |name: &str| {
        let is_in_rack = |address: IpAddr| node.racks.iter().any(|rack| rack.contains(&address));
        node.dial_in.is_some()
            && (name.starts_with("dial_in_") || name.parse().is_ok_and(is_in_rack))
    };
    speaker.sessions.retain(|name, _| !has_dialed_in(name));
    Ok(speaker)
}

#[derive(Deserialize)]
struct ConfigText {
    text: String,
}

fn running_config(
    answers: &Answers,
    digest: &str,
    wanted: &str,
    parse: Parse,
) -> Result<RunningConfig> {
    if digest == config::digest(wanted) {
        return Ok(RunningConfig::AsWanted);
    }
    let told = answers.json::<ConfigText>("config").map(|it| it.text);
    let text = told.or_else(|_| answers.text("file text").map(str::to_owned)).ok();
    Ok(match text.filter(|text| config::digest(text) == digest).map(|text| parse(&text)) {
        Some(Ok(running)) => RunningConfig::Other(Box::new([running, parse(wanted)?])),
        _ => RunningConfig::Unknown,
    })
}

fn describe(changes: &[api::Change]) -> String {
    some_of(&Vec::from_iter(changes.iter().map(|it| format!("{} {}", it.subject, it.change))), 4)
}

pub fn is_of_pins(change: &api::Change) -> bool {
    change.subject.starts_with("pins entry")
}

/// The pins of planned paths are no drift here, since it takes the whole fabric to judge them.
fn fabricbgpd(
    answers: &Answers,
    wanted: &str,
    parse: Parse,
    has_planned_paths: bool,
) -> Result<Speaker> {
    const DIFFERS: &str = "its running config is not the one that the intent gives";
    let status: api::Status = answers.json("status")?;
    let config = running_config(answers, &status.config_digest, wanted, parse)?;
    let mut drift = Vec::from_iter(match &config {
        RunningConfig::AsWanted => None,
        RunningConfig::Unknown => Some(DIFFERS.to_owned()),
        RunningConfig::Other(both) => match &config::diff(&both[0], &both[1])[..] {
            [] => Some(format!("{DIFFERS}, but only in its text")),
            changes if has_planned_paths && changes.iter().all(is_of_pins) => None,
            changes => Some(format!("{DIFFERS}, which would bring: {}", describe(changes))),
        },
    });
    let (file, mut new_keys) = (&status.config_file, BTreeSet::new());
    match answers.json::<api::Reload>("file") {
        Ok(reload) if reload.changes.is_empty() => {}
        Ok(api::Reload { changes, .. }) => {
            drift.push(format!("{file} has changes that are not loaded: {}", describe(&changes)));
            let of_keys = changes.iter().filter(|it| it.change.contains("md5 key"));
            new_keys.extend(
                of_keys.filter_map(|it| Some(it.subject.strip_prefix("neighbor ")?.to_owned())),
            );
        }
        Err(_) => drift.push(format!("{file} would not load: {}", answers.text("file")?.trim())),
    }
    if let Some(seconds) = status.rollback_in_seconds {
        drift.push(format!("its last reload is not confirmed, and is undone in {seconds} s"));
    }

    let mut neighbors: Vec<api::Neighbor> = answers.json("sessions")?;
    neighbors.retain(|neighbor| !neighbor.dynamic);
    let is_drained =
        |it: &api::Neighbor| it.drain != api::Drain::Off && status.drain == api::Drain::Off;
    let drained_in = |config: &Config| -> BTreeSet<String> {
        let named = || config.neighbors.iter().map(|it| (it.peer.to_string(), it.drained));
        // One that waits for its removal still follows a config that is no longer to be seen.
        let leaving =
            status.deferred_resets.iter().filter(|&it| named().all(|(name, _)| name != *it));
        named()
            .filter(|(_, is_drained)| *is_drained)
            .map(|(name, _)| name)
            .chain(leaving.cloned())
            .collect()
    };
    let drained_by_config = match &config {
        RunningConfig::Other(both) => drained_in(&both[0]),
        RunningConfig::AsWanted if neighbors.iter().any(is_drained) => drained_in(&parse(wanted)?),
        _ => BTreeSet::new(),
    };
    let session = |neighbor: api::Neighbor| {
        let session = Session {
            is_drained: is_drained(&neighbor),
            is_drained_by_command: is_drained(&neighbor)
                && !drained_by_config.contains(&neighbor.name),
            down: (neighbor.state != api::State::Established)
                .then(|| neighbor.reason.unwrap_or_default()),
            is_restarting: neighbor.state != api::State::Established
                && neighbor.prefixes.accepted > 0,
            is_shut_down: neighbor.shut_down,
            link: neighbor.link,
            seconds: neighbor.state_seconds,
            asn: neighbor.asn,
            hostname: neighbor.hostname,
            port: neighbor.interface,
            is_uplink_or_global: matches!(neighbor.role, Role::Uplink | Role::Global),
        };
        (neighbor.name, session)
    };
    let sessions = neighbors.into_iter().map(session).collect();
    let can_defer_resets = answers.text("status")?.contains("deferred_resets");
    Ok(Speaker {
        sessions,
        drift,
        is_drained: status.drain != api::Drain::Off,
        running: Some(Running { status, config, new_keys, can_defer_resets }),
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FrrNeighbor {
    bgp_state: String,
    remote_as: Option<Asn>,
    hostname: Option<String>,
    last_notification_reason: Option<String>,
    #[serde(default)]
    admin_shut_down: bool,
}

fn frr(answers: &Answers, wanted: &str) -> Result<Speaker> {
    let mut neighbors: BTreeMap<String, FrrNeighbor> = answers.json("sessions")?;
    let vrfs: BTreeMap<String, BTreeMap<String, serde_json::Value>> =
        answers.json("vrf sessions")?;
    for (vrf, entries) in vrfs.into_iter().filter(|(name, _)| name != "default") {
        // The VRF's own name and number stand among its neighbors.
        for (name, entry) in entries.into_iter().filter(|(_, entry)| entry.is_object()) {
            let name = if name.parse::<IpAddr>().is_ok() { format!("{name}%{vrf}") } else { name };
            neighbors.insert(name, serde_json::from_value(entry)?);
        }
    }
    let session = |(name, neighbor): (String, FrrNeighbor)| {
        let FrrNeighbor { bgp_state, remote_as: asn, hostname, admin_shut_down, .. } = neighbor;
        let last = neighbor.last_notification_reason.map(|it| format!(", last with {it}"));
        let down = (bgp_state != "Established").then(|| bgp_state + &last.unwrap_or_default());
        (name, Session { down, asn, hostname, is_shut_down: admin_shut_down, ..Session::default() })
    };
    let running = frr_routing_lines(answers.text("config")?);
    Ok(Speaker {
        sessions: neighbors.into_iter().map(session).collect(),
        drift: lines_that_differ(&frr_routing_lines(wanted), &running),
        is_drained: running.contains("bgp graceful-shutdown"),
        running: None,
    })
}

/// FRR prints its config in its own order and without its defaults, so only the lines that decide
/// routing are compared, each with the block that it stands in.
fn frr_routing_lines(config: &str) -> BTreeSet<String> {
    const BLOCKS: [&str; 4] = ["vrf ", "router bgp ", "address-family ", "route-map "];
    const COMPARED: [&str; 17] = [
        "advertise",
        "vni ",
        "router bgp ",
        "route-map ",
        "bgp router-id ",
        "bgp graceful-shutdown",
        "bgp bestpath ",
        "bgp as-path ",
        "bgp listen range ",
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
        // A key is no part of the generated config, and must not be shown.
        if COMPARED.iter().any(|start| text.starts_with(start)) && !text.contains(" password ") {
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
        Some((
            name.to_owned(),
            Session {
                down,
                is_shut_down: state == "down" && info.is_empty(),
                ..Session::default()
            },
        ))
    };
    let lines = |text: &str| text.lines().map(|line| line.trim().to_owned()).collect();
    let found = answers.text("config")?;
    let mut drift = lines_that_differ(&lines(wanted), &lines(found));
    if drift.is_empty() && found != wanted {
        drift.push("its config is not the one that the intent gives".to_owned());
    }
    Ok(Speaker {
        sessions: listing.lines().filter_map(session).collect(),
        drift,
        is_drained: found.contains("bgp_community.add(GRACEFUL_SHUTDOWN)"),
        running: None,
    })
}

fn lines_that_differ(wanted: &BTreeSet<String>, found: &BTreeSet<String>) -> Vec<String> {
    let sides = [("lacks", wanted.difference(found)), ("also has", found.difference(wanted))];
    let describe = |(verb, lines): (&str, _)| {
        let lines: Vec<String> = Iterator::map(lines, |line| format!("`{line}`")).collect();
        (!lines.is_empty()).then(|| format!("its config {verb} {}", some_of(&lines, 3)))
    };
    sides.into_iter().filter_map(describe).collect()
}
