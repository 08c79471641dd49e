//! The links that a change disturbs, and the batches in which they take it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, ensure};

use super::machine::MachinePlan;
use super::notes::Notes;
use super::order::PARTS;
use super::present::Standing;
use super::redundancy::Redundancy;
use crate::model::{Daemon, End, Fabric, Far, Machine, NodeId, Port, State, Tier};
use crate::setup::Step;

/// One link's turn: it is drained, changed at both ends together, and undrained.
#[derive(Clone)]
pub struct LinkChange {
    /// Those that are ours to change, each with its port.
    pub ends: Vec<(Machine, String)>,
    pub resets: bool,
    /// Whether its traffic has another way, so that it is worth waiting for it to leave.
    pub can_empty: bool,
}

pub enum Batch {
    Links(Vec<LinkChange>),
    /// The sessions of the servers that dial in to these leaves.
    DialIn(Vec<NodeId>),
}

pub struct Planner<'a> {
    pub fabric: &'a Fabric,
    pub standings: &'a BTreeMap<Machine, Standing>,
    pub machines: &'a BTreeMap<Machine, MachinePlan>,
    pub broken: &'a HashSet<End>,
    pub least_capacity: Option<f64>,
    /// In the lab, the other end of an external link changes too.
    pub has_stand_ins: bool,
}

/// A link of the new fabric that has sessions, by its first end.
type Cabled = (End, LinkChange);

impl Planner<'_> {
    /// Links that go come first, so that no later check counts on them.
    pub fn batches(&self, notes: &mut Notes) -> Result<Vec<Batch>> {
        let (mut removed, mut cabled, mut to_servers) = (Vec::new(), Vec::new(), Vec::new());
        let mut done = HashSet::new();
        for (&machine, plan) in self.machines {
            let with_link = plan.with_link.iter().filter_map(|it| it.port.as_ref());
            for port in with_link.chain(plan.resets.keys()).collect::<BTreeSet<_>>() {
                match self.end_of(machine, port) {
                    None => removed.push(self.removal(machine, port, notes)),
                    Some(end) if !done.insert(end) => {}
                    Some(end) if matches!(self.fabric.port(end).far, Far::Server(_)) => {
                        to_servers.push(self.to_server(end, notes))
                    }
                    Some(end) => cabled.extend(self.change(end, notes).map(|change| (end, change))),
                }
            }
        }
        // No server may send larger packets than the fabric carries.
        let shrinks = |plan: &MachinePlan| {
            plan.with_link
                .iter()
                .any(|it| matches!(it.step, Step::Mtu { from: Some(from), to } if to < from))
        };
        let mut batches = vec![removed];
        if self.machines.values().any(shrinks) {
            batches.push(std::mem::take(&mut to_servers));
        }
        batches.extend(self.in_safe_batches(cabled, notes)?);
        batches.push(to_servers);
        let batches = batches.into_iter().filter(|batch| !batch.is_empty()).map(Batch::Links);
        Ok(batches.chain(self.dial_in_batches(notes)).collect())
    }

    /// The first end of the link in this port, or a server's link by the leaf's end.
    fn end_of(&self, machine: Machine, port: &str) -> Option<End> {
        let node = match machine {
            Machine::Node(id) => id,
            Machine::Server(index) => {
                return self.fabric.servers[index]
                    .nics
                    .iter()
                    .find(|nic| nic.name == port)
                    .map(|nic| nic.leaf);
            }
        };
        let end = End {
            node,
            port: self.fabric.nodes[node].ports.iter().position(|it| it.name == port)?,
        };
        let tier = |end: End| self.fabric.nodes[end.node].tier;
        Some(match self.fabric.port(end).far {
            Far::Node(far) if (tier(far), far) < (tier(end), end) => far,
            _ => end,
        })
    }

    fn is_present(&self, machine: Machine) -> bool {
        self.standings.get(&machine).is_some_and(|it| it.present().is_some())
    }

    fn ends(&self, end: End) -> Vec<(Machine, String)> {
        let own = (Machine::Node(end.node), self.fabric.port(end).name.as_str());
        let ends = [own].into_iter().chain(self.fabric.far_end(end));
        ends.filter(|&(machine, _)| self.is_present(machine))
            .map(|(machine, port)| (machine, port.to_owned()))
            .collect()
    }

    fn is_changeable(&self, machine: Machine) -> bool {
        self.is_present(machine)
            && matches!(machine, Machine::Node(id) if self.fabric.nodes[id].daemon == Daemon::Fabricbgpd)
    }

    fn restarts(&self, (machine, port): &(Machine, String)) -> bool {
        self.machines
            .get(machine)
            .is_some_and(|plan| plan.with_link.iter().any(|it| it.port.as_ref() == Some(port)))
    }

    /// A session that the new intent does not have, or a port of the bridge that it has no cable in.
    fn removal(&self, machine: Machine, port: &str, notes: &mut Notes) -> LinkChange {
        let sessions = self.standings[&machine]
            .present()
            .into_iter()
            .flat_map(|it| &it.routing)
            .flat_map(|it| it.sessions.values());
        let is_uplink_or_global =
            sessions.filter(|it| it.port.as_deref() == Some(port)).any(|it| it.is_uplink_or_global);
        let leads_to_spine =
            matches!(machine, Machine::Node(id) if self.fabric.nodes[id].tier == Tier::Superspine);
        let (resets, can_empty) = (
            self.machines[&machine].resets.contains_key(port),
            is_uplink_or_global || leads_to_spine,
        );
        if !can_empty {
            let why = if resets {
                "those to and from what is behind it, which goes"
            } else {
                PORT_MAY_RESTART
            };
            notes.about(&format!("{}:{port}", self.fabric.name_of(machine))).may_lose(why);
        }
        LinkChange { ends: vec![(machine, port.to_owned())], resets, can_empty }
    }

    fn to_server(&self, end: End, notes: &mut Notes) -> LinkChange {
        let ends = self.ends(end);
        notes.about(&self.fabric.nodes[end.node].name).may_lose(PORT_MAY_RESTART);
        if ends.iter().all(|(machine, _)| matches!(machine, Machine::Node(_))) {
            notes
                .about(&self.fabric.nodes[end.node].name)
                .leaves("set the same MTU on its servers");
        }
        LinkChange { ends, resets: false, can_empty: false }
    }

    /// None if all that it needs has to wait for the other end.
    fn change(&self, end: End, notes: &mut Notes) -> Option<LinkChange> {
        let ends = self.ends(end);
        let resets: Vec<bool> = ends
            .iter()
            .filter_map(|(machine, port)| self.machines.get(machine)?.resets.get(port).copied())
            .collect();
        let is_stand_in =
            self.has_stand_ins && matches!(self.fabric.port(end).far, Far::External(_));
        let changeable = ends.iter().filter(|(machine, _)| self.is_changeable(*machine)).count();
        let (machine, port) =
            ends.iter().find(|(machine, _)| self.is_changeable(*machine)).or(ends.first())?;
        let label = format!("{}:{port}", self.fabric.name_of(*machine));
        let waits_for_key = resets.contains(&true) && changeable < 2 && !is_stand_in;
        if waits_for_key {
            notes.about(&label).leaves("its session keeps the old MD5 key: give the other end the new one, and `fabricctl reset` it");
        }
        let restarts = ends.iter().any(|end| self.restarts(end));
        let mtu = |end: End| self.fabric.nodes[end.node].settings.mtu;
        let is_one_sided =
            matches!(self.fabric.port(end).far, Far::Node(far) if mtu(far) != mtu(end));
        if restarts && is_one_sided {
            notes.about(&label).may_lose("large ones, since the intent gives only one end an MTU");
        }
        if restarts && (is_one_sided || ends.len() < 2 && !is_stand_in) {
            notes.about(&label).leaves("set the same MTU at the other end");
        }
        if restarts && changeable == 0 {
            notes.about(&label).may_lose(PORT_MAY_RESTART);
        }
        let resets = !resets.is_empty() && !waits_for_key;
        (resets || restarts).then_some(LinkChange { ends, resets, can_empty: changeable > 0 })
    }

    /// Links that stand in for each other differ in this number.
    fn part(&self, end: End) -> u32 {
        let (node, port) = (&self.fabric.nodes[end.node], self.fabric.port(end));
        let Far::Node(far) = port.far else { return node.place.index % PARTS };
        let is_parallel = |other: &&Port| matches!(other.far, Far::Node(it) if it.node == far.node);
        let parallel = node.ports[..end.port].iter().filter(is_parallel).count() as u32;
        // A spine's uplinks go with its downlinks, since its traffic needs both.
        let column = if node.tier == Tier::Spine { node } else { &self.fabric.nodes[far.node] };
        (column.place.index - 1 + parallel) % PARTS
    }

    fn both_ends(&self, links: &[Cabled]) -> HashSet<End> {
        let far = |end: End| self.fabric.port(end).far.end().unwrap_or(end);
        links.iter().flat_map(|&(end, _)| [end, far(end)]).collect()
    }

    /// One link goes alone first, so that a fault in the change shows there.
    fn in_safe_batches(
        &self,
        links: Vec<Cabled>,
        notes: &mut Notes,
    ) -> Result<Vec<Vec<LinkChange>>> {
        if links.is_empty() {
            return Ok(Vec::new());
        }
        let redundancy = Redundancy::new(self.fabric, self.broken, self.least_capacity);
        let is_safe = |links: &[Cabled]| {
            let ends = self.both_ends(links);
            redundancy.keeps_capacity(&ends) && redundancy.keeps_all_paths(&ends)
        };
        let mut parts: BTreeMap<u32, Vec<Cabled>> = BTreeMap::new();
        for (end, mut change) in links {
            // All its paths are drained already, so draining one of them moves nothing.
            let ends = self.both_ends(&[(end, change.clone())]);
            let is_drained_endpoint = |end: &End| {
                let node = &self.fabric.nodes[end.node];
                node.state == State::Drained && node.tier <= Tier::Leaf
            };
            if let Some(drained) = ends.into_iter().filter(is_drained_endpoint).min() {
                change.can_empty = false;
                notes
                    .about(&self.fabric.nodes[drained.node].name)
                    .may_lose("any that it still gets, since it is drained as a whole");
            }
            parts.entry(self.part(end)).or_default().push((end, change));
        }
        let mut batches: Vec<Vec<Cabled>> = Vec::new();
        for part in parts.values() {
            let (mut safe, mut unsafe_links) = (Vec::new(), Vec::new());
            split(part, &is_safe, &mut safe, &mut unsafe_links);
            for (end, change) in &mut unsafe_links {
                let label = self.fabric.label(*end);
                let ends = self.both_ends(&[(*end, change.clone())]);
                ensure!(
                    redundancy.keeps_capacity(&ends),
                    "draining {label} to change it would leave less than --min-capacity"
                );
                change.can_empty = false;
                notes
                    .about(&label)
                    .may_lose("it is the only way for some traffic, and has to be reset");
            }
            batches
                .extend(safe.into_iter().chain([unsafe_links]).filter(|batch| !batch.is_empty()));
        }
        if batches[0].len() > 1 {
            let rest = batches[0].split_off(1);
            batches.insert(1, rest);
        }
        Ok(batches
            .into_iter()
            .map(|batch| batch.into_iter().map(|(_, change)| change).collect())
            .collect())
    }

    /// The two leaves of a dual-homed server take turns.
    fn dial_in_batches(&self, notes: &mut Notes) -> Vec<Batch> {
        let mut by_side: BTreeMap<u32, Vec<NodeId>> = BTreeMap::new();
        for (&machine, _) in self.machines.iter().filter(|(_, plan)| plan.resets_dial_in) {
            let Machine::Node(id) = machine else { continue };
            let node = &self.fabric.nodes[id];
            notes
                .about(&node.name)
                .may_lose("packets to what its servers announce, until they have dialed in again");
            by_side.entry((node.place.index - 1) % 2).or_default().push(id);
        }
        by_side.into_values().map(Batch::DialIn).collect()
    }
}

const PORT_MAY_RESTART: &str =
    "a port that cannot be drained gets a new MTU, and some NICs restart for that";

/// Halves the links until each lot is safe, and joins the lots again where that stays safe. What is
/// not safe even by itself goes into `unsafe_links`.
fn split(
    links: &[Cabled],
    is_safe: &impl Fn(&[Cabled]) -> bool,
    safe: &mut Vec<Vec<Cabled>>,
    unsafe_links: &mut Vec<Cabled>,
) {
    if is_safe(links) {
        match safe.iter_mut().find(|lot| is_safe(&[lot, links].concat())) {
            Some(lot) => lot.extend_from_slice(links),
            None => safe.push(links.to_vec()),
        }
    } else if let [link] = links {
        unsafe_links.push(link.clone());
    } else {
        let (first, second) = links.split_at(links.len() / 2);
        split(first, is_safe, safe, unsafe_links);
        split(second, is_safe, safe, unsafe_links);
    }
}
