//! The part of a plan that concerns one machine: what changes there, and when.

use std::collections::{BTreeMap, BTreeSet};

use fabric_core::api::Change;
use fabric_core::settings::{Aggregate, Config};
use fabricbgpd::config::{self, deferred};

use super::notes::Notes;
use super::present::{Present, Routing};
use super::reflection;
use crate::live::RunningConfig;
use crate::model::{Daemon, Fabric, Far, Machine};
use crate::output::{NETWORKD_FOLDER, SETUP_SCRIPT};
use crate::setup::{Adjustment, BRIDGE, LOOPBACK, Step};
use crate::wording::{count, some_of};

#[derive(Default)]
pub struct MachinePlan {
    /// To its daemon's config.
    pub changes: Vec<Change>,
    /// It runs fabricbgpd, which takes the config unconfirmed.
    pub reloads: bool,
    pub can_defer_resets: bool,
    /// Those that are made before the config is loaded, each in its link's stage, and after the
    /// confirmation.
    pub first: Vec<Adjustment>,
    pub with_link: Vec<Adjustment>,
    pub last: Vec<Adjustment>,
    /// Ports that an operator has shut. The set-up script would bring them up.
    pub shut_ports: BTreeSet<String>,
    /// The ports whose sessions are up and have to end, each with whether that is for an MD5 key.
    pub resets: BTreeMap<String, bool>,
    pub resets_dial_in: bool,
}

impl MachinePlan {
    pub(super) fn new(
        fabric: &Fabric,
        machine: Machine,
        present: &Present,
        notes: &mut Notes,
    ) -> Self {
        let mut plan = MachinePlan::default();
        let mut notes = notes.about(fabric.name_of(machine));
        let node = match machine {
            Machine::Node(id) => Some(&fabric.nodes[id]),
            Machine::Server(_) => None,
        };
        if let Some((node, routing)) = node.zip(present.routing.as_ref()) {
            plan.reloads = node.daemon == Daemon::Fabricbgpd;
            plan.can_defer_resets = routing.can_defer_resets;
            plan.add_config(routing, node.daemon);
            plan.config_losses(routing).into_iter().for_each(|loss| notes.may_lose(loss));
            if !plan.reloads && !plan.changes.is_empty() {
                notes.leaves(format!(
                    "load its new {} first, since only fabricbgpd is reloaded",
                    node.daemon.config_file()
                ));
            }
        }
        let leads_to_server = |port: &str| {
            node.is_none_or(|node| {
                node.ports.iter().any(|it| it.name == port && matches!(it.far, Far::Server(_)))
            })
        };
        plan.add_adjustments(present, leads_to_server);
        for adjustment in plan.adjustments() {
            let port = adjustment.port.as_deref().unwrap_or_default();
            let has_session = || {
                present
                    .routing
                    .iter()
                    .flat_map(|it| it.sessions.values())
                    .any(|it| it.port.as_deref() == Some(port))
            };
            match adjustment.step {
                Step::Mtu { from: Some(from), to } if to < from => {
                    notes.may_lose(format!("those of more than {to} bytes"))
                }
                Step::RemoveAddress(_) if !has_session() => {
                    notes.may_lose("those to and from its old addresses")
                }
                Step::JoinBridge | Step::LeaveBridge | Step::RemoveBridge => {
                    notes.may_lose("those of its servers, until they have their new addresses")
                }
                Step::ChangeVrf { .. } | Step::ShutPort => {
                    notes.may_lose(format!("those of {port}, which changes its tenant"))
                }
                Step::RemoveRoutes { metric: Some(_), .. } => {
                    notes.may_lose("those to the prefixes that it no longer has routes to")
                }
                _ if plan.shut_ports.contains(port) && adjustment.command().is_none() => {
                    notes.leaves(format!(
                        "{port} is shut, so run `{SETUP_SCRIPT} {port}` to bring it back"
                    ));
                }
                _ => {}
            }
        }
        let files = &present.setup.files;
        let has_networkd_files = files.keys().any(|name| name.starts_with(NETWORKD_FOLDER));
        if !has_networkd_files
            && !files.contains_key(SETUP_SCRIPT)
            && plan.adjustments().next().is_some()
        {
            notes.leaves(format!("install its {SETUP_SCRIPT} or its networkd files, or a reboot undoes its ports and sysctls"));
        }
        if present.runs_networkd && plan.last.iter().any(is_for_networkd) {
            notes.leaves(
                "run `networkctl reload`, or networkd goes by its old files until it restarts",
            );
        }
        plan
    }

    /// Loads a config, and leaves all else on the machine as it is.
    pub fn of_reload(running: &Config, wanted: &Config) -> Self {
        let changes = config::diff(running, wanted);
        MachinePlan { changes, reloads: true, can_defer_resets: true, ..Default::default() }
    }

    fn add_config(&mut self, routing: &Routing, daemon: Daemon) {
        let mut resetting: BTreeMap<String, bool> = routing
            .waiting
            .iter()
            .map(|name| (name.clone(), routing.new_keys.contains(name)))
            .collect();
        if let Some((running, wanted)) = routing.config.both() {
            self.changes = config::diff(running, wanted);
            for peer in deferred::resets(running, wanted) {
                let [old, new] =
                    [running, wanted].map(|config| config.neighbor(peer).map(|it| &it.md5_key));
                *resetting.entry(peer.to_string()).or_default() |= new.is_some() && old != new;
            }
        }
        for name in &routing.waiting {
            let subject = format!("neighbor {name}");
            let change = if routing.new_keys.contains(name) {
                "md5 key: changed"
            } else {
                "has a deferred reset"
            };
            if !self.changes.iter().any(|it| it.subject == subject && it.resets) {
                self.changes.push(Change { subject, change: change.into(), resets: true });
            }
        }
        if self.changes.is_empty() && !matches!(routing.config, RunningConfig::AsWanted) {
            self.changes.push(Change {
                subject: "new".into(),
                change: daemon.config_file().into(),
                resets: false,
            });
        }
        for (name, is_for_key) in
            resetting.into_iter().filter(|_| self.reloads && self.can_defer_resets)
        {
            match routing.sessions.get(&name) {
                Some(session) if session.down.is_none() => {
                    session.port.iter().for_each(|port| {
                        *self.resets.entry(port.clone()).or_default() |= is_for_key
                    });
                }
                Some(_) => {}
                None => self.resets_dial_in |= name.contains('/'),
            }
        }
    }

    fn config_losses(&self, routing: &Routing) -> Vec<String> {
        let mut losses =
            routing.config.both().map(|(old, new)| losses_between(old, new)).unwrap_or_default();
        let may_reset = self.changes.iter().any(|it| it.resets)
            || matches!(routing.config, RunningConfig::Unknown);
        if may_reset && !(self.reloads && self.can_defer_resets) {
            losses
                .push("its daemon cannot defer resets, and ends all such sessions at once".into());
        } else if matches!(routing.config, RunningConfig::Unknown) {
            losses.push("its running config cannot be read, so what changes is not known".into());
        }
        losses
    }

    fn add_adjustments(&mut self, present: &Present, leads_to_server: impl Fn(&str) -> bool) {
        let ports = &present.setup.ports;
        let sessions = present.routing.iter().flat_map(|routing| routing.sessions.iter());
        // FRR names an unnumbered session by its port.
        let session_ports: BTreeSet<&str> =
            sessions.map(|(name, it)| it.port.as_deref().unwrap_or(name)).collect();
        let is_in_use = |port: &str| {
            let is_cable = port != LOOPBACK && port != BRIDGE;
            is_cable
                && ports.get(port).is_some_and(|it| it.is_up)
                && (!self.reloads || session_ports.contains(port) || leads_to_server(port))
        };
        let restarting = present.adjustments.iter().filter(|it| it.restarts_port());
        let restarting: BTreeSet<&str> =
            restarting.filter_map(|it| it.port.as_deref()).filter(|it| is_in_use(it)).collect();
        for adjustment in &present.adjustments {
            let port = adjustment.port.as_deref().unwrap_or_default();
            if adjustment.step != Step::SetUp && ports.get(port).is_some_and(|it| !it.is_up) {
                self.shut_ports.insert(port.to_owned());
            }
            // The set-up script does all of a port's work at once.
            let list = match (adjustment.comes_last(), restarting.contains(port)) {
                (true, _) => &mut self.last,
                (false, true) => &mut self.with_link,
                (false, false) => &mut self.first,
            };
            list.push(adjustment.clone());
        }
    }

    pub fn adjustments(&self) -> impl Iterator<Item = &Adjustment> + Clone {
        self.first.iter().chain(&self.with_link).chain(&self.last)
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.adjustments().next().is_none()
    }

    /// Every change, in words.
    pub fn all_words(&self) -> Vec<String> {
        let of_config = self.changes.iter().map(|it| format!("{} {}", it.subject, it.change));
        let of_setup = self.adjustments().filter(|it| !it.is_of_a_file()).map(ToString::to_string);
        of_config.chain(of_setup).chain(self.file_words()).collect()
    }

    /// The same, with one entry for a change that many neighbors or ports have.
    pub fn words(&self) -> Vec<String> {
        let of_config = self.changes.iter().map(|it| match it.subject.strip_prefix("neighbor ") {
            Some(name) => ("neighbor", name.to_owned(), it.change.clone()),
            None => ("", it.subject.clone(), it.change.clone()),
        });
        let of_setup = self.adjustments().filter(|it| !it.is_of_a_file()).map(|it| {
            let (text, port) = (it.to_string(), it.port.clone().unwrap_or_default());
            match text.strip_prefix(&format!("{port} ")) {
                Some(rest) => ("port", port, rest.to_owned()),
                None => ("", text, String::new()),
            }
        });
        let mut groups: Vec<(&str, Vec<String>, String)> = Vec::new();
        for (noun, name, change) in of_config.chain(of_setup) {
            match groups.iter_mut().find(|it| !noun.is_empty() && it.0 == noun && it.2 == change) {
                Some(group) => group.1.push(name),
                None => groups.push((noun, vec![name], change)),
            }
        }
        let words = groups.into_iter().map(|(noun, names, change)| match (noun, &names[..]) {
            ("neighbor", [name]) => format!("neighbor {name} {change}"),
            (_, [name]) => format!("{name} {change}").trim_end().to_owned(),
            _ => format!("{} ({}) {change}", count(names.len(), noun), some_of(&names, 2)),
        });
        words.chain(self.file_words()).collect()
    }

    fn file_words(&self) -> Vec<String> {
        let others =
            self.last.iter().filter(|it| !is_for_networkd(it)).filter_map(|it| match &it.step {
                Step::WriteFile { name, .. } => Some(format!("new {name}")),
                _ => None,
            });
        others
            .chain(self.last.iter().any(is_for_networkd).then(|| "new networkd files".into()))
            .collect()
    }
}

fn is_for_networkd(adjustment: &Adjustment) -> bool {
    match &adjustment.step {
        Step::WriteFile { name, .. } => name.starts_with(NETWORKD_FOLDER),
        Step::RemoveFile { .. } => true,
        _ => false,
    }
}

/// What a new config takes away for good or for a moment, however its sessions are reset.
fn losses_between(old: &Config, new: &Config) -> Vec<String> {
    let mut losses = Vec::new();
    if (old.asn, old.router_id) != (new.asn, new.router_id) {
        losses.push("a new ASN or router id ends all its sessions at once".into());
    }
    let dropped = Vec::from_iter(old.networks.iter().filter(|it| !new.networks.contains(it)));
    if !dropped.is_empty() {
        losses.push(format!("it no longer announces {}", some_of(&dropped, 4)));
    }
    let is_new_summary = |it: &Aggregate| it.summary_only && !old.aggregates.contains(it);
    if old.aggregates.iter().any(|it| !new.aggregates.contains(it))
        || new.aggregates.iter().any(is_new_summary)
    {
        losses.push("an aggregate goes, or takes the place of other routes".into());
    }
    let new_neighbors = new.neighbors_by_identity();
    let refiltered = old.neighbors.iter().any(|old| {
        new_neighbors.get(&old.peer.identity()).is_some_and(|new| {
            // What the links cease to carry comes from the reflectors.
            let thins = reflection::sends_only_loopbacks;
            old.import != new.import
                || old.export != new.export && !thins(old) && !thins(new)
                || (old.max_prefixes, old.max_accepted_prefixes)
                    != (new.max_prefixes, new.max_accepted_prefixes)
        })
    });
    if refiltered {
        losses.push("those to any prefix that its new filters or limits refuse".into());
    }
    losses
}
