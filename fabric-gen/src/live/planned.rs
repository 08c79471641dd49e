//! Planned paths on a running fabric. They follow its faults and their own past, so the intent alone
//! does not say what the pins should be. This does.

use std::collections::{BTreeMap, HashMap, HashSet};

use fabric_core::api::Quarantine;
use fabric_core::settings::Config;
use ipnet::IpNet;

use super::{Finding, Kind, RunningConfig, Session, Survey};
use crate::model::{Daemon, End, Exits, Fabric, NodeId, PlannedPaths, Tier, session_name};
use crate::planned;
use crate::wording::count;

/// The plan that the switches should have now.
pub struct Replanned {
    pub paths: PlannedPaths,
    /// For each switch that has answered, how many of its pins that changes, if any.
    pub changes: BTreeMap<NodeId, usize>,
}

impl Replanned {
    pub fn new(fabric: &Fabric, survey: &Survey) -> Replanned {
        let nics = fabric.servers.iter().flat_map(|server| &server.nics);
        let receivers = nics
            .flat_map(|nic| nic.addresses.iter().map(|it| (it.addr().into(), nic.leaf)))
            .collect();
        let (mut avoided, mut running, mut changes) =
            (HashSet::new(), Exits::new(), BTreeMap::new());
        for id in 0..fabric.switches().count() {
            let Some((speaker, daemon)) =
                survey.speaker(id).and_then(|it| Some((it, it.running.as_ref()?)))
            else {
                continue;
            };
            let ports = ports_by_session(fabric, id);
            let is_drained =
                daemon.status.drained_by_command && fabric.nodes[id].tier != Tier::Leaf;
            let is_out = |name: &String| {
                is_drained
                    || speaker
                        .sessions
                        .get(name)
                        .is_some_and(|it| is_avoided(it, daemon.status.restarting))
            };
            avoided.extend(
                ports
                    .iter()
                    .filter(|(name, _)| is_out(name))
                    .map(|(_, &port)| End { node: id, port }),
            );
            let (exits, strays) = match &daemon.config {
                RunningConfig::AsWanted => (fabric.planned_paths.exits_of(id).collect(), 0),
                RunningConfig::Other(both) => exits_in(&both[0], &receivers, &ports),
                RunningConfig::Unknown => continue,
            };
            running.extend(exits.into_iter().map(|(to, port)| ((id, to), port)));
            changes.insert(id, strays);
        }
        let paths = planned::plan(fabric, fabric.planned_paths.flows.clone(), &avoided, &running);
        let gone = running.keys().filter(|it| !paths.exits.contains_key(it));
        let new = paths
            .exits
            .iter()
            .filter(|(key, port)| running.get(key) != Some(port))
            .map(|(key, _)| key);
        for (switch, _) in gone.chain(new) {
            changes.entry(*switch).and_modify(|count| *count += 1);
        }
        changes.retain(|_, count| *count > 0);
        Replanned { paths, changes }
    }

    pub(super) fn findings(&self, fabric: &Fabric) -> Vec<Finding> {
        let finding = |(&id, &pins): (&NodeId, &usize)| {
            let message = format!(
                "its planned paths are out of date: `apply` would change {}",
                count(pins, "pin")
            );
            Finding::new(Kind::ConfigDrift, &fabric.nodes[id].name, None, message)
        };
        self.changes.iter().map(finding).collect()
    }
}

/// A link goes on forwarding while either end restarts. If this one `is_resuming`, the other tells.
fn is_avoided(session: &Session, is_resuming: bool) -> bool {
    session.down.is_some() && !session.is_restarting && !is_resuming
        || session.is_drained_by_command
        || session.link.quarantine == Quarantine::Quarantined
}

fn ports_by_session(fabric: &Fabric, id: NodeId) -> HashMap<String, usize> {
    let positions: HashMap<_, _> =
        fabric.nodes[id].ports.iter().map(|port| &port.name).zip(0..).collect();
    let sessions = fabric.sessions(id).into_iter();
    sessions.map(|it| (session_name(Daemon::Fabricbgpd, &it), positions[&it.port.name])).collect()
}

/// Also counts the pins that no plan of this fabric would have.
fn exits_in(
    config: &Config,
    receivers: &HashMap<IpNet, End>,
    ports: &HashMap<String, usize>,
) -> (Vec<(End, usize)>, usize) {
    let (mut exits, mut strays) = (Vec::new(), 0);
    for pins in &config.steering.pins {
        for (to, names) in &pins.via {
            let port = names
                .first()
                .filter(|_| pins.from.is_empty() && names.len() == 1)
                .and_then(|it| ports.get(it));
            match receivers.get(to).zip(port) {
                Some((&to, &port)) => exits.push((to, port)),
                None => strays += 1,
            }
        }
    }
    (exits, strays)
}
