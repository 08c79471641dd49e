//! Compares what the nodes said with the intent.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use fabric_core::api::same_host;
use ipnet::IpNet;

use super::daemons::{Session, Speaker};
use super::expected::Expected;
use super::port_state::PortState;
use super::survey::Observation;
use super::{Finding, Kind};
use crate::lab::Routes;
use crate::model::session_name;
use crate::model::{self, End, Fabric, Far, Machine, NodeId, State};

pub fn routes(fabric: &Fabric, expected: &Expected, id: NodeId, found: &Routes) -> Vec<Finding> {
    let node = &fabric.nodes[id];
    let leads_to_drained = |port: &model::Port| matches!(port.far, Far::Node(end) if fabric.nodes[end.node].state == State::Drained);
    let to_drained: Vec<_> =
        node.ports.iter().filter(|port| port.is_drained || leads_to_drained(port)).collect();
    let mut faults: BTreeMap<(Kind, Option<&str>), Vec<IpNet>> = BTreeMap::new();
    for (prefix, wanted) in expected.routes(id) {
        let used = found.get(&prefix).map(|route| route.ports()).unwrap_or_default();
        let mut fault = |kind, port| faults.entry((kind, port)).or_default().push(prefix);
        if used.is_empty() {
            fault(Kind::MissingPrefix, None);
            continue;
        }
        let names = wanted.iter().map(|&port| node.ports[port].name.as_str());
        names
            .filter(|name| !used.contains(name))
            .for_each(|name| fault(Kind::NarrowEcmp, Some(name)));
        if !wanted.is_empty() && node.state == State::Live {
            let names = to_drained.iter().map(|port| port.name.as_str());
            names
                .filter(|name| used.contains(name))
                .for_each(|name| fault(Kind::UsesDrained, Some(name)));
        }
    }
    let finding = |((kind, port), prefixes)| {
        let message = match kind {
            Kind::MissingPrefix => "no route to",
            Kind::NarrowEcmp => "not in use for",
            _ => "is drained or leads to a drained node, and is in use for",
        };
        Finding::new(kind, &node.name, port, message).about(prefixes)
    };
    faults.into_iter().map(finding).collect()
}

pub type Seen = BTreeMap<Machine, Result<Observation>>;

/// Judges cables and sessions, which takes both ends' answers.
pub struct Judge<'a> {
    fabric: &'a Fabric,
    seen: &'a Seen,
    /// Some switches have one MAC address on all their ports.
    owners: HashMap<&'a str, Vec<(Machine, &'a str)>>,
}

impl<'a> Judge<'a> {
    pub fn new(fabric: &'a Fabric, seen: &'a Seen) -> Self {
        let mut owners: HashMap<_, Vec<_>> = HashMap::new();
        for (&machine, observation) in seen {
            for (name, port) in observation.iter().flat_map(|it| &it.ports) {
                if let Some(mac) = &port.mac {
                    owners.entry(mac.as_str()).or_default().push((machine, name.as_str()));
                }
            }
        }
        Judge { fabric, seen, owners }
    }

    pub fn machine(&self, machine: Machine) -> Vec<Finding> {
        let finding =
            |kind, message: String| Finding::new(kind, self.fabric.name_of(machine), None, message);
        let observation = match &self.seen[&machine] {
            Ok(observation) => observation,
            Err(error) => return vec![finding(Kind::Unreachable, format!("{error:#}"))],
        };
        let mut findings = observation.setup_findings.clone();
        let (Machine::Node(id), Some(speaker)) = (machine, &observation.speaker) else {
            return findings;
        };
        let node = &self.fabric.nodes[id];
        let speaker = match speaker {
            Ok(speaker) => speaker,
            Err(error) => {
                let message = format!("{} does not answer: {error:#}", node.daemon);
                return vec![finding(Kind::Unreachable, message)];
            }
        };
        findings.extend(self.sessions(id, observation, speaker));
        for end in (0..node.ports.len()).map(|port| End { node: id, port }) {
            findings.extend(self.server_link(end).into_iter().chain(self.unequal_mtus(end)));
        }
        findings
            .extend(speaker.drift.iter().map(|drift| finding(Kind::ConfigDrift, drift.clone())));
        for port in node.tenant_ports.iter().filter(|it| !observation.ports.contains_key(&it.name))
        {
            findings.push(Finding::new(
                Kind::PortSetup,
                &node.name,
                Some(&port.name),
                "the port does not exist",
            ));
        }
        for vrf in speaker.running.iter().flat_map(|it| &it.status.vrfs) {
            findings.extend(
                vrf.fault
                    .iter()
                    .map(|it| Finding::new(Kind::TenantFault, &node.name, Some(&vrf.name), it)),
            );
        }
        let is_drained = speaker.running.as_ref().is_some_and(|it| it.status.drained_by_command);
        if node.state == State::Live && is_drained {
            findings.push(finding(Kind::DrainedByCommand, "the intent has it live".into()));
        }
        // A numbered neighbor does not tell its port while that is down.
        let planned = self.fabric.sessions(id).into_iter();
        let ports: HashMap<_, _> =
            planned.map(|it| (session_name(node.daemon, &it), &it.port.name)).collect();
        for (name, session) in &speaker.sessions {
            let port = session.port.as_ref().or(ports.get(name).copied()).map(String::as_str);
            let finding = |kind, text| Finding::new(kind, &node.name, port, text);
            if session.is_drained_by_command {
                let message = format!("the intent has it live: `fabricctl undrain {name}`");
                findings.push(finding(Kind::DrainedByCommand, message));
            }
            let bad = session.link.sign.and(session.link.quarantine_text());
            findings.extend(bad.map(|text| finding(Kind::BadLink, text)));
        }
        findings
    }

    fn state(&self, machine: Machine, port: &str) -> Option<&PortState> {
        self.seen.get(&machine)?.as_ref().ok()?.ports.get(port)
    }

    fn finding_at(&self, end: End, kind: Kind, message: String) -> Finding {
        Finding::new(
            kind,
            &self.fabric.nodes[end.node].name,
            Some(&self.fabric.port(end).name),
            message,
        )
    }

    /// Where the intent sets an MTU, each end is held against that instead.
    fn unequal_mtus(&self, end: End) -> Option<Finding> {
        let (node, (far, far_port)) = (Machine::Node(end.node), self.fabric.far_end(end)?);
        let ours = self.state(node, &self.fabric.port(end).name)?.mtu?;
        let theirs = self.state(far, far_port)?.mtu?;
        let has_mtu = |machine| matches!(machine, Machine::Node(id) if self.fabric.nodes[id].settings.mtu.is_some());
        let is_judged = has_mtu(node) && (has_mtu(far) || matches!(far, Machine::Server(_)));
        let message =
            format!("it is {ours}, and {theirs} at {}:{far_port}", self.fabric.name_of(far));
        (ours != theirs && node < far && !is_judged)
            .then(|| self.finding_at(end, Kind::Mtu, message))
    }

    /// A server that was not asked is known only by whether its address answers on its port.
    fn server_link(&self, end: End) -> Option<Finding> {
        let (fabric, port) = (self.fabric, self.fabric.port(end));
        let (server, nic) = fabric.nic_at(end)?;
        let expected = format!("{}:{}", fabric.servers[server].name, nic.name);
        if let Some((machine, found)) = self.other_end(end) {
            let mut message =
                format!("expected {expected}, found {}:{found}", fabric.name_of(machine));
            if let Machine::Server(other) = machine
                && let Some(nic) = fabric.servers[other].nics.iter().find(|nic| nic.name == found)
            {
                let rail = fabric
                    .has_rails
                    .then(|| format!("rail {}, at ", fabric.nodes[nic.leaf.node].place.index));
                message += &format!(
                    ", which belongs on {}{}",
                    rail.unwrap_or_default(),
                    fabric.label(nic.leaf)
                );
            }
            return Some(self.finding_at(end, Kind::WrongCable, message));
        }
        let was_asked = self.seen.contains_key(&Machine::Server(server));
        let fault = match self.state(Machine::Node(end.node), &port.name) {
            None if was_asked => "the port does not exist".to_owned(),
            Some(state) if was_asked || port.is_routed() => match state.fault() {
                Some(fault) => fault.to_owned(),
                None => {
                    let silent =
                        port.peer_addresses.last().filter(|it| !state.answering.contains(it))?;
                    format!(
                        "{silent} does not answer: the NIC is on another rail or port, or is not set up"
                    )
                }
            },
            _ => return None,
        };
        Some(self.finding_at(end, Kind::ServerLink, format!("to {expected}: {fault}")))
    }

    fn sessions(&self, id: NodeId, observation: &Observation, speaker: &Speaker) -> Vec<Finding> {
        let node = &self.fabric.nodes[id];
        let mut unexpected: BTreeMap<_, _> = speaker.sessions.iter().collect();
        let mut findings = Vec::new();
        for wanted in self.fabric.sessions(id) {
            let port = wanted.port.name.as_str();
            let found = unexpected.remove(&session_name(node.daemon, &wanted));
            let label = |(machine, port)| format!("{}:{port}", self.fabric.name_of(machine));
            if let Far::Node(far) = wanted.port.far
                && let Far::Node(end) = self.fabric.port(far).far
                && let Some(other) =
                    self.other_end(end).map(label).or_else(|| stranger(&wanted, found?))
            {
                let message = format!("expected {}, found {other}", self.fabric.label(far));
                findings.push(Finding::new(Kind::WrongCable, &node.name, Some(port), message));
                continue;
            }
            let why = match (found, observation.ports.get(port)) {
                (Some(Session { down: None, .. }), _) => continue,
                (None, _) => "it is not configured",
                (_, None) => "the port does not exist",
                (Some(Session { down: Some(why), .. }), Some(port)) => port.fault().unwrap_or(why),
            };
            let message = format!("with {}: {why}", wanted.peer_name);
            findings.push(Finding::new(Kind::MissingSession, &node.name, Some(port), message));
        }
        // A numbered link has a session for each family.
        findings.dedup();
        for wanted in self.fabric.overlay_sessions(id) {
            let why = match unexpected.remove(&self.fabric.overlay_session_name(&wanted)) {
                Some(Session { down: None, .. }) => continue,
                Some(Session { down: Some(why), .. }) => why,
                None => "it is not configured",
            };
            let message = format!("with {}: {why}", self.fabric.nodes[wanted.peer].name);
            findings.push(Finding::new(Kind::MissingSession, &node.name, None, message));
        }
        let finding = |name| {
            Finding::new(
                Kind::UnexpectedSession,
                &node.name,
                None,
                format!("{name} is not in the intent"),
            )
        };
        findings.extend(unexpected.into_keys().map(finding));
        findings
    }

    /// The port at the far end of the cable, if it is known to be another than the planned one.
    fn other_end(&self, end: End) -> Option<(Machine, &'a str)> {
        let expected = self.fabric.far_end(end)?;
        let ours = self.state(Machine::Node(end.node), &self.fabric.port(end).name)?;
        let owners = ours.heard.iter().filter_map(|mac| self.owners.get(mac.as_str())).flatten();
        if owners.clone().any(|&owner| owner == expected) {
            return None;
        }
        let hears_us = |&&(machine, port): &&(Machine, &str)| {
            self.state(machine, port)
                .is_some_and(|theirs| ours.mac.iter().any(|mac| theirs.heard.contains(mac)))
        };
        owners.clone().find(hears_us).or(owners.clone().next()).copied()
    }
}

/// Who a session is really with, if neither its ASN nor its name is the expected one.
fn stranger(wanted: &model::Session, found: &Session) -> Option<String> {
    let asn = found.asn.filter(|&asn| found.down.is_none() && asn != wanted.peer_asn)?;
    match &found.hostname {
        Some(name) if same_host(name, wanted.peer_name) => None,
        Some(name) => Some(format!("{name} (AS {asn})")),
        None => Some(format!("AS {asn}")),
    }
}
