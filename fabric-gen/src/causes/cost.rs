//! What a cause costs: whose uplinks it takes, and whose hosts.

use std::collections::{BTreeMap, BTreeSet};

use super::{Cause, Effect};
use crate::model::{End, Fabric, Far, NodeId, Role, Tier};
use crate::report::Meter;
use crate::wording::{count, some_of};

pub(super) struct Costs<'a> {
    fabric: &'a Fabric,
    meter: Meter<'a>,
}

/// The ports that lead up or across and are out of use, by their node.
type Losses = BTreeMap<NodeId, BTreeMap<usize, Effect>>;

/// What some nodes have left of the links that lead up or across.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Share {
    percent: u64,
    /// None is left but drained ones, which are then used.
    has_last_resort: bool,
    tier: Tier,
    kind: LinkKind,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum LinkKind {
    Global,
    Other,
    Uplink,
}

impl Share {
    fn phrase(&self, names: &[&str]) -> String {
        let (who, have, their) = match names {
            [name] => (name.to_string(), "has", "its"),
            [first, second] => (format!("{first} and {second}"), "have", "their"),
            _ => (count(names.len(), &self.tier.to_string()), "have", "their"),
        };
        let (link, bandwidth) = match self.kind {
            LinkKind::Uplink => ("uplink", "uplink bandwidth"),
            LinkKind::Global => ("global link", "global link bandwidth"),
            LinkKind::Other => ("link", "bandwidth"),
        };
        match self.percent {
            0 if self.has_last_resort => {
                format!("{who} {have} only drained {link}s left, which carry the traffic")
            }
            0 => format!("{who} {have} no {link} left"),
            percent => format!("{who} {have} {percent}% of {their} {bandwidth}"),
        }
    }
}

impl<'a> Costs<'a> {
    pub fn new(fabric: &'a Fabric) -> Self {
        Costs { fabric, meter: Meter::new(fabric) }
    }

    pub fn of(&self, cause: &Cause) -> Option<String> {
        if cause.effect == Effect::None {
            return None;
        }
        let of_hosts = cause.node_ids.iter().filter_map(|&id| self.of_rack(id, cause.effect));
        let external =
            (0..self.fabric.externals.len()).filter_map(|index| self.of_external(index, cause));
        let parts =
            Vec::from_iter(of_hosts.chain(self.shares(&self.losses(cause))).chain(external));
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    pub fn together(&self, causes: &[Cause]) -> Option<String> {
        let (mut all, mut worst_alone) = (Losses::new(), BTreeMap::new());
        for (id, ports) in causes.iter().flat_map(|cause| self.losses(cause)) {
            let most: &mut usize = worst_alone.entry(id).or_default();
            *most = ports.len().max(*most);
            for (port, effect) in ports {
                let known = all.entry(id).or_default().entry(port).or_insert(effect);
                *known = if effect == Effect::Cut { effect } else { *known };
            }
        }
        all.retain(|id, ports| ports.len() > worst_alone[id]);
        (!all.is_empty()).then(|| self.shares(&all).join("; "))
    }

    /// Those of its links, and those of its nodes.
    fn ends(&self, cause: &Cause) -> impl Iterator<Item = End> {
        let of_node = |&node: &NodeId| {
            (0..self.fabric.nodes[node].ports.len()).map(move |port| End { node, port })
        };
        cause.ends.iter().copied().chain(cause.node_ids.iter().flat_map(of_node))
    }

    fn losses(&self, cause: &Cause) -> Losses {
        let mut losses = Losses::new();
        for near in self.ends(cause).filter(|_| cause.effect != Effect::None) {
            let Far::Node(far) = self.fabric.port(near).far else { continue };
            for end in [near, far].into_iter().filter(|end| !cause.node_ids.contains(&end.node)) {
                if self.fabric.port(end).role != Role::Downlink {
                    losses.entry(end.node).or_default().insert(end.port, cause.effect);
                }
            }
        }
        losses
    }

    /// One phrase for each share that is left, the smallest first.
    fn shares(&self, losses: &Losses) -> Vec<String> {
        let mut by_share: BTreeMap<Share, Vec<&str>> = BTreeMap::new();
        for (&id, lost) in losses {
            let node = &self.fabric.nodes[id];
            let ports = || {
                node.ports.iter().zip(0..).filter(|(it, _)| {
                    matches!(it.role, Role::Uplink | Role::Lateral | Role::Global)
                })
            };
            let all: u64 = ports().map(|(port, _)| self.meter.of(port)).sum();
            let left: u64 = ports()
                .filter(|(_, index)| !lost.contains_key(index))
                .map(|(port, _)| self.meter.of(port))
                .sum();
            let has_last_resort = left == 0 && lost.values().any(|&it| it == Effect::Avoided);
            let all_are = |role| ports().all(|(port, _)| port.role == role);
            let kind = match (all_are(Role::Uplink), all_are(Role::Global)) {
                (true, _) => LinkKind::Uplink,
                (_, true) => LinkKind::Global,
                _ => LinkKind::Other,
            };
            let percent = 100 * left / all.max(1);
            by_share
                .entry(Share { percent, has_last_resort, tier: node.tier, kind })
                .or_default()
                .push(&node.name);
        }
        by_share.into_iter().map(|(share, names)| share.phrase(&names)).collect()
    }

    fn of_rack(&self, id: NodeId, effect: Effect) -> Option<String> {
        let node = &self.fabric.nodes[id];
        let servers = BTreeSet::from_iter(node.ports.iter().filter_map(|port| match port.far {
            Far::Server(index) => Some(index),
            _ => None,
        }));
        let rack = some_of(&node.racks, 2);
        match (effect, servers.len()) {
            _ if node.racks.is_empty() => None,
            (Effect::Cut, 0) => Some(format!("its rack {rack} is cut off")),
            (Effect::Cut, hosts) => {
                Some(format!("its rack {rack} is cut off, with a NIC of {}", count(hosts, "host")))
            }
            _ => Some("its own rack stays in reach".into()),
        }
    }

    fn of_external(&self, index: usize, cause: &Cause) -> Option<String> {
        let leads_there = |&end: &End| self.fabric.port(end).far == Far::External(index);
        let lost = Some(self.ends(cause).filter(leads_there).count()).filter(|&lost| lost > 0)?;
        let (name, all) =
            (&self.fabric.externals[index].name, self.fabric.ends().filter(leads_there).count());
        Some(match all - lost {
            0 => format!("no other link leads to {name}"),
            left => format!("{name} has {left} of its {all} links left"),
        })
    }
}
