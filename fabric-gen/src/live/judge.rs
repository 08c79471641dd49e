//! Compares what the nodes said with the intent.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use fabric_core::api::same_host;
use ipnet::IpNet;

use super::daemons::{Session, Speaker};
use super::expected::Expected;
use super::survey::Observation;
use super::{Finding, Kind};
use crate::lab::Routes;
use crate::model::session_name;
use crate::model::{self, End, Fabric, Far, NodeId, State};

pub fn routes(fabric: &Fabric, expected: &Expected, id: NodeId, found: &Routes) -> Vec<Finding> {
    let node = &fabric.nodes[id];
    let leads_to_drained = |port: &model::Port| matches!(port.far, Far::Node(end) if fabric.nodes[end.node].state == State::Drained);
    let to_drained: Vec<_> = node.ports.iter().filter(|port| leads_to_drained(port)).collect();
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
            _ => "leads to a drained node, and is in use for",
        };
        Finding::new(kind, &node.name, port, message).about(prefixes)
    };
    faults.into_iter().map(finding).collect()
}

/// Judges cables and sessions, which takes both ends' answers.
pub struct Judge<'a> {
    fabric: &'a Fabric,
    seen: &'a [Result<Observation>],
    /// Some switches have one MAC address on all their ports.
    owners: HashMap<&'a str, Vec<(NodeId, &'a str)>>,
}

impl<'a> Judge<'a> {
    pub fn new(fabric: &'a Fabric, seen: &'a [Result<Observation>]) -> Self {
        let mut owners: HashMap<_, Vec<_>> = HashMap::new();
        for (id, observation) in seen.iter().enumerate() {
            for (name, port) in observation.iter().flat_map(|it| &it.ports) {
                if let Some(mac) = &port.mac {
                    owners.entry(mac.as_str()).or_default().push((id, name.as_str()));
                }
            }
        }
        Judge { fabric, seen, owners }
    }

    pub fn node(&self, id: NodeId) -> Vec<Finding> {
        let node = &self.fabric.nodes[id];
        let finding = |kind, message: String| Finding::new(kind, &node.name, None, message);
        let observation = match &self.seen[id] {
            Ok(observation) => observation,
            Err(error) => return vec![finding(Kind::Unreachable, format!("{error:#}"))],
        };
        let speaker = match &observation.speaker {
            Ok(speaker) => speaker,
            Err(error) => {
                return vec![finding(
                    Kind::Unreachable,
                    format!("{} does not answer: {error:#}", node.daemon),
                )];
            }
        };
        let mut findings = self.sessions(id, observation, speaker);
        findings
            .extend(speaker.drift.iter().map(|drift| finding(Kind::ConfigDrift, drift.clone())));
        findings.extend(observation.setup_findings.iter().cloned());
        if node.state == State::Live
            && speaker.status.as_ref().is_some_and(|it| it.drained_by_command)
        {
            findings.push(finding(Kind::DrainedByCommand, "the intent has it live".into()));
        }
        findings
    }

    fn sessions(&self, id: NodeId, observation: &Observation, speaker: &Speaker) -> Vec<Finding> {
        let node = &self.fabric.nodes[id];
        let mut unexpected: BTreeMap<_, _> = speaker.sessions.iter().collect();
        let mut findings = Vec::new();
        for wanted in self.fabric.sessions(id) {
            let port = wanted.port.name.as_str();
            let found = unexpected.remove(&session_name(node.daemon, &wanted));
            if let Far::Node(far) = wanted.port.far
                && let Some(other) =
                    self.other_end(id, port, far).or_else(|| stranger(&wanted, found?))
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

    /// The port at the far end of the cable, if it is known to be another than `expected`.
    fn other_end(&self, id: NodeId, port: &str, expected: End) -> Option<String> {
        let state = |id: NodeId, port: &str| self.seen[id].as_ref().ok()?.ports.get(port);
        let ours = state(id, port)?;
        let owners = ours.heard.iter().filter_map(|mac| self.owners.get(mac.as_str())).flatten();
        if owners.clone().any(|&owner| owner == (expected.node, &self.fabric.port(expected).name)) {
            return None;
        }
        let hears_us = |&&(id, port): &&(NodeId, &str)| {
            state(id, port)
                .is_some_and(|theirs| ours.mac.iter().any(|mac| theirs.heard.contains(mac)))
        };
        let &(id, port) = owners.clone().find(hears_us).or(owners.clone().next())?;
        Some(format!("{}:{port}", self.fabric.nodes[id].name))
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
