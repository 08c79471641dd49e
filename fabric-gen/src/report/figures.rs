//! The report's arithmetic: bandwidth per tier, bisection, and the price of a lost switch.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::{Fabric, Far, Node, NodeId, Port, Role, Speed, State, Tier};
use crate::wording::{count, ratio};

/// Adds up ports: by speed when every link has one, and otherwise by number.
#[derive(Clone, Copy)]
pub struct Meter<'a> {
    fabric: &'a Fabric,
    pub by_speed: bool,
}

impl<'a> Meter<'a> {
    pub fn new(fabric: &'a Fabric) -> Self {
        let mut ports = fabric.nodes.iter().flat_map(|node| &node.ports);
        Meter {
            fabric,
            by_speed: ports.all(|port| port.speed.is_some() || port.role == Role::External),
        }
    }

    pub fn of(self, port: &Port) -> u64 {
        port.speed.filter(|_| self.by_speed).map_or(1, |speed| speed.megabits)
    }

    fn show(self, amount: u64) -> String {
        match self.by_speed {
            true => Speed { megabits: amount }.to_string(),
            false => count(amount as usize, "link"),
        }
    }

    /// The bandwidth of a node's uplinks, by the node that they lead to.
    pub fn uplinks(self, node: &Node) -> BTreeMap<NodeId, u64> {
        let mut by_neighbor = BTreeMap::new();
        for port in node.ports.iter().filter(|port| port.role == Role::Uplink) {
            if let Far::Node(end) = port.far {
                *by_neighbor.entry(end.node).or_default() += self.of(port);
            }
        }
        by_neighbor
    }

    fn up(self, node: &Node) -> u64 {
        self.uplinks(node).values().sum::<u64>() + self.global(node, |_| true)
    }

    /// The bandwidth of a spine's global links to the spines that `counts` picks.
    fn global(self, node: &Node, counts: impl Fn(&Node) -> bool) -> u64 {
        let is_counted = |port: &&Port| matches!((port.role, port.far), (Role::Global, Far::Node(far)) if counts(&self.fabric.nodes[far.node]));
        node.ports.iter().filter(is_counted).map(|port| self.of(port)).sum()
    }

    /// A leaf with no hosts listed is taken to be full, at the speed of its uplinks.
    fn down(self, node: &Node) -> u64 {
        let ports = || node.ports.iter();
        match ports().filter(|port| port.role == Role::Downlink).map(|port| self.of(port)).sum() {
            0 => node.rack_ports.len() as u64 * ports().next().map_or(0, |port| self.of(port)),
            cabled => cabled,
        }
    }

    fn tier(self, tier: Tier) -> impl Iterator<Item = &'a Node> + Clone {
        self.fabric.nodes.iter().filter(move |node| node.tier == tier)
    }

    pub fn tier_figures(self, tier: Tier) -> Option<TierFigures> {
        let nodes = self.tier(tier);
        nodes.clone().next()?;
        let range = |amounts: Vec<u64>| match (amounts.iter().min(), amounts.iter().max()) {
            (Some(&low), Some(&high)) if low < high => {
                Some(format!("{} to {}", self.show(low), self.show(high)))
            }
            (_, high) => high.filter(|&&high| high > 0).map(|&high| self.show(high)),
        };
        let spare = |side: usize| nodes.clone().map(|node| node.spare_ports[side]).sum();
        Some(TierFigures {
            tier,
            switches: nodes.clone().count(),
            // A border has nothing below it.
            down: range(
                nodes.clone().map(|node| self.down(node)).filter(|&down| down > 0).collect(),
            ),
            up: range(nodes.clone().map(|node| self.up(node)).collect()),
            oversubscription: worst_ratio(
                nodes.clone().map(|node| (self.down(node), self.up(node))),
            ),
            spare_down: spare(0),
            spare_up: spare(1),
        })
    }

    /// Half of the narrowest layer of uplinks, added up over the planes. None unless it is a Clos.
    pub fn bisection(self) -> Option<String> {
        if !self.fabric.is_clos() {
            return None;
        }
        let mut planes: BTreeMap<Option<u32>, BTreeMap<Tier, u64>> = BTreeMap::new();
        let last_pod = self.fabric.switches().filter_map(|node| node.place.pod).max();
        let half = |node: &Node| node.place.pod <= last_pod.map(|last| last / 2);
        for node in self.fabric.switches().filter(|node| self.up(node) > 0) {
            // Of global links, only those between the two halves count.
            let across = self.global(node, |far| half(far) != half(node));
            *planes.entry(node.place.plane).or_default().entry(node.tier).or_default() +=
                self.uplinks(node).values().sum::<u64>() + across;
        }
        let one_pod = self.tier(Tier::Leaf).all(|leaf| leaf.place.pod.is_none_or(|pod| pod == 1));
        let layers = if one_pod { 1 } else { 2 };
        let narrowest = planes.values().filter_map(|tiers| tiers.values().take(layers).min());
        Some(self.show(narrowest.sum::<u64>() / 2))
    }

    /// The worst that losing one switch above `tier` does to a switch of that tier.
    pub fn loss_above(self, tier: Tier, drained_are_gone: bool) -> Option<Loss> {
        let gone = |id: &NodeId| drained_are_gone && self.fabric.nodes[*id].state == State::Drained;
        let left = |node: &'a Node| {
            let uplinks = self.uplinks(node);
            let live = uplinks.iter().filter(|(id, _)| !gone(id)).map(|(_, &amount)| amount);
            let left = live.clone().sum::<u64>() - live.max().unwrap_or(0);
            (!uplinks.is_empty()).then(|| (node, left, uplinks.values().sum::<u64>()))
        };
        let nodes: Vec<_> = self.tier(tier).filter_map(left).collect();
        let share = |&(_, left, all): &(&Node, u64, u64)| (1000 * (all - left)).div_ceil(all);
        let worst = nodes.iter().rev().max_by_key(|it| share(it))?;
        Some(Loss {
            node: worst.0.name.clone(),
            percent: ((100 * (worst.2 - worst.1)) as f64 / worst.2 as f64 * 10.0).round() / 10.0,
            left: self.show(worst.1),
            cut_off: worst.1 == 0,
            oversubscription: worst_ratio(
                nodes.iter().map(|&(node, left, _)| (self.down(node), left)),
            ),
        })
    }
}

fn worst_ratio(pairs: impl Iterator<Item = (u64, u64)>) -> Option<String> {
    let known =
        pairs.filter(|&(down, up)| down > 0 && up > 0).map(|(down, up)| down as f64 / up as f64);
    known.max_by(f64::total_cmp).map(|worst| ratio(worst, 1.0))
}

/// Bandwidths are per switch, and spare ports for the whole tier.
#[derive(Serialize)]
pub struct TierFigures {
    tier: Tier,
    switches: usize,
    down: Option<String>,
    up: Option<String>,
    oversubscription: Option<String>,
    spare_down: Option<usize>,
    spare_up: Option<usize>,
}

#[derive(Serialize)]
pub struct Loss {
    node: String,
    percent: f64,
    left: String,
    cut_off: bool,
    oversubscription: Option<String>,
}
