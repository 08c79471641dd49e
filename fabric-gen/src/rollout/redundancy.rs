//! Whether some links can be drained and reset together, with no traffic left on them.
//!
//! A drain moves only the traffic that has another way. So every rack, host and external router
//! must still reach all that it reaches now, by a path that goes up and then down.

use std::collections::HashSet;

use fixedbitset::FixedBitSet;

use crate::model::{End, Fabric, Far, NodeId, Port, Role, State, Tier};

pub struct Redundancy<'a> {
    fabric: &'a Fabric,
    /// Both ends of each link that is down, or that an operator has drained.
    broken: &'a HashSet<End>,
    /// The least share of its uplinks that a leaf has to keep, in percent.
    least_capacity: Option<f64>,
    intact: Vec<FixedBitSet>,
}

impl<'a> Redundancy<'a> {
    pub fn new(fabric: &'a Fabric, broken: &'a HashSet<End>, least_capacity: Option<f64>) -> Self {
        let mut redundancy = Redundancy { fabric, broken, least_capacity, intact: Vec::new() };
        redundancy.intact = redundancy.reach(&HashSet::new());
        redundancy
    }

    fn is_endpoint(&self, id: NodeId) -> bool {
        let node = &self.fabric.nodes[id];
        matches!(node.tier, Tier::Leaf | Tier::Host)
            || !node.racks.is_empty()
            || !node.networks.is_empty()
    }

    fn is_usable(&self, end: End, without: &HashSet<End>) -> bool {
        !self.broken.contains(&end) && !without.contains(&end) && !self.fabric.port(end).is_drained
    }

    fn carries_transit(&self, id: NodeId) -> bool {
        let node = &self.fabric.nodes[id];
        node.is_switch() && node.state == State::Live
    }

    fn usable_ends(&self, node: NodeId, without: &HashSet<End>) -> impl Iterator<Item = End> {
        let ends = (0..self.fabric.nodes[node].ports.len()).map(move |port| End { node, port });
        ends.filter(|&end| self.is_usable(end, without))
    }

    /// For each node, the endpoints that it reaches. The external routers are numbered after the nodes.
    fn reach(&self, without: &HashSet<End>) -> Vec<FixedBitSet> {
        let (fabric, count) = (self.fabric, self.fabric.nodes.len());
        let mut reached = vec![FixedBitSet::with_capacity(count + fabric.externals.len()); count];
        let mut neighbors: Vec<Vec<(Role, NodeId)>> = vec![Vec::new(); count];
        for node in 0..count {
            reached[node].set(node, self.is_endpoint(node));
            for port in self.usable_ends(node, without).map(|end| fabric.port(end)) {
                match port.far {
                    Far::External(index) => reached[node].insert(count + index),
                    Far::Node(far) if self.carries_transit(far.node) => {
                        neighbors[node].push((port.role, far.node))
                    }
                    Far::Node(far) => reached[node].set(far.node, self.is_endpoint(far.node)),
                    Far::Server(_) => {}
                }
            }
            neighbors[node].dedup();
        }
        // First what lies below each node, and then what lies below any node above it.
        for towards in [Role::Downlink, Role::Uplink] {
            if towards == Role::Uplink && fabric.is_dragonfly() {
                (0..2).for_each(|_| take_a_global_hop(&mut reached, &neighbors));
            }
            let mut has_grown = true;
            while std::mem::take(&mut has_grown) {
                for node in 0..count {
                    let mut own = std::mem::take(&mut reached[node]);
                    for &(_, far) in
                        neighbors[node].iter().filter(|it| it.0 == towards || it.0 == Role::Lateral)
                    {
                        has_grown |= !reached[far].is_subset(&own);
                        own.union_with(&reached[far]);
                    }
                    reached[node] = own;
                }
            }
        }
        reached
    }

    /// `without` has both ends of each link.
    pub fn keeps_all_paths(&self, without: &HashSet<End>) -> bool {
        let reached = self.reach(without);
        let mut endpoints = (0..reached.len()).filter(|&id| self.is_endpoint(id));
        endpoints.all(|id| reached[id] == self.intact[id])
            && (0..reached.len()).all(|id| self.summary_stays_true(id, without, &reached))
    }

    /// A spine that still announces its summary draws the traffic of every rack in its pod. So it
    /// needs a link to each leaf, or one to a leaf that offers a detour.
    fn summary_stays_true(
        &self,
        spine: NodeId,
        without: &HashSet<End>,
        reached: &[FixedBitSet],
    ) -> bool {
        let (fabric, node) = (self.fabric, &self.fabric.nodes[spine]);
        let ports = || self.usable_ends(spine, without).map(|end| fabric.port(end));
        if node.summaries.is_empty()
            || !self.carries_transit(spine)
            || ports().all(|port| port.role != Role::Uplink)
        {
            return true;
        }
        let leaf_at = |port: &Port| match (port.role, port.far) {
            (Role::Downlink, Far::Node(far)) => Some(far.node),
            _ => None,
        };
        let linked: HashSet<NodeId> = ports().filter_map(leaf_at).collect();
        let has_detour = |leaf: NodeId| {
            let offers = |&other: &NodeId| {
                fabric.nodes[other].sends_detours() && reached[other].contains(leaf)
            };
            !fabric.shared_asns && linked.iter().any(offers)
        };
        let now = HashSet::new();
        let mut leaves = self.usable_ends(spine, &now).filter_map(|end| leaf_at(fabric.port(end)));
        leaves.all(|leaf| linked.contains(&leaf) || has_detour(leaf))
    }

    pub fn keeps_capacity(&self, without: &HashSet<End>) -> bool {
        let Some(least) = self.least_capacity else { return true };
        let touched: HashSet<NodeId> = without.iter().map(|end| end.node).collect();
        touched
            .into_iter()
            .filter(|&id| self.fabric.nodes[id].tier == Tier::Leaf && self.carries_transit(id))
            .all(|leaf| {
                let leads_up = |end: &End| {
                    let port = self.fabric.port(*end);
                    port.role == Role::Uplink
                        && matches!(port.far, Far::Node(far) if self.carries_transit(far.node))
                };
                let all = self.fabric.nodes[leaf]
                    .ports
                    .iter()
                    .filter(|port| port.role == Role::Uplink)
                    .count();
                100.0 * self.usable_ends(leaf, without).filter(leads_up).count() as f64
                    >= least * all as f64
            })
    }
}

/// Each spine comes to reach what its global neighbors have reached so far.
fn take_a_global_hop(reached: &mut [FixedBitSet], neighbors: &[Vec<(Role, NodeId)>]) {
    let before = reached.to_vec();
    for (own, neighbors) in reached.iter_mut().zip(neighbors) {
        let global = neighbors.iter().filter(|(role, _)| *role == Role::Global);
        global.for_each(|&(_, far)| own.union_with(&before[far]));
    }
}
