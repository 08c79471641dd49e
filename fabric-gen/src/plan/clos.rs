//! The switches of a Clos and the cables between its tiers.

use std::collections::HashSet;

use ipnet::IpNet;

use super::host_kind::Attachment;
use super::level::Level;
use super::naming::Member;
use super::shape::{Position, Shape};
use super::{Checked, Planner, dragonfly};
use crate::model::{Node, NodeId, Tier};

const SUMMARIES_WAIT: &str = "with `summaries` and one cable from a leaf to each spine, a single \
    cut loses packets from other pods for about 100 ms, until a detour comes: `links: 2` avoids that";

/// The switches of one tier and plane, by row and column. None where one is absent.
pub type Grid = Vec<Vec<Option<NodeId>>>;

impl<'a> Planner<'a> {
    pub(super) fn add_clos(&mut self, shape: &Shape<'a>) -> Checked<()> {
        self.pools.check_apart(self.numbered)?;
        shape.check_pools(&self.pools, self.numbered)?;
        let pods = shape.pods.unwrap_or(1);
        let spine_rows = if shape.has_spines_per_pod() { pods } else { 1 };
        let (spine_count, per_group) = (*shape.spine.count, *shape.superspine.count);
        let mut all_leaves = Vec::new();
        for plane in 0..shape.planes.unwrap_or(1) {
            let mut grid = |tier, level: Level<'a>, rows, columns| -> Checked<Grid> {
                let mut add = |row, column| {
                    self.add_switch(shape, Position { tier, plane, row, column }, level)
                };
                (0..rows).map(|row| (0..columns).map(|column| add(row, column)).collect()).collect()
            };
            let leaves = grid(Tier::Leaf, shape.leaf, pods, *shape.leaf.count)?;
            let spines = grid(Tier::Spine, shape.spine, spine_rows, spine_count)?;
            let superspines = grid(Tier::Superspine, shape.superspine, per_group, spine_count)?;
            self.cable_leaves(shape, plane, &leaves, &spines)?;
            self.cable_spines(shape, plane, &spines, &superspines)?;
            if shape.is_dragonfly {
                dragonfly::cable_groups(self, shape.spine, &spines);
            }
            self.summarize(shape, plane, &leaves, &spines)?;
            all_leaves.push(leaves);
        }
        self.fabric.has_rails = shape.rails;
        shape.hosts.iter().try_for_each(|kind| self.add_hosts(shape, kind, &all_leaves))
    }

    fn add_switch(
        &mut self,
        shape: &Shape,
        at: Position,
        level: Level<'a>,
    ) -> Checked<Option<NodeId>> {
        let slot = shape.slot(at);
        // RFC 7938 5.2.1: one ASN for the top tier, one for each pod's spines, one for each leaf.
        let asn_slot = match (self.fabric.shared_asns, at.tier) {
            (true, Tier::Spine) => shape.slot(Position { column: 0, ..at }),
            (true, Tier::Superspine) => shape.slot(Position { row: 0, column: 0, ..at }),
            _ => slot,
        };
        let place = shape.place(at);
        let (asn, router_id) = (self.pools.asn.get(asn_slot)?, self.pools.router_id(slot)?);
        let rail = (shape.rails && at.tier == Tier::Leaf).then_some(place.index);
        let (fabric, number) = (&self.intent.name.0.0, shape.number(at));
        let member = Member { fabric, place, rack: None, rail, number };
        let name = self.claim_name(level.naming, &member, at.tier)?;
        let mut node = Node::new(name, at.tier, place, asn, router_id);
        node.loopbacks = self.pools.loopbacks(slot)?;
        node.breakout = level.breakout.map(|count| count.map(|count| count.0));
        node.management = level.naming.management(&member)?;
        // A leaf that no kind of host is on, such as a border, has no rack. So once it is cut off
        // from the others it has nothing inside its aggregates, and withdraws them.
        let hosts = shape.hosts_on(at.row, at.column);
        if at.tier == Tier::Leaf && (hosts.is_some() || shape.hosts.is_empty()) {
            node.racks = self.pools.racks(shape.rack(at))?;
            node.has_routed_hosts = hosts.is_some_and(|it| it.attachment == Attachment::Routed);
        }
        self.add_node(node, level.layer)
    }

    fn cable_leaves(
        &mut self,
        shape: &Shape,
        plane: u32,
        leaves: &Grid,
        spines: &Grid,
    ) -> Checked<()> {
        for (row, column, leaf) in present(leaves) {
            let at = Position { tier: Tier::Leaf, plane, row, column };
            let (above, position) = match shape.has_spines_per_pod() {
                true => (&spines[row as usize], column),
                false => (&spines[0], row * shape.capacity.leaves + column),
            };
            self.cable_upwards(shape, (leaf, at), above.iter().copied(), position)?;
        }
        Ok(())
    }

    fn cable_spines(
        &mut self,
        shape: &Shape,
        plane: u32,
        spines: &Grid,
        top: &Grid,
    ) -> Checked<()> {
        for (row, column, spine) in present(spines) {
            let at = Position { tier: Tier::Spine, plane, row, column };
            let group = top.iter().map(|members| members[column as usize]);
            self.cable_upwards(shape, (spine, at), group, row)?;
        }
        Ok(())
    }

    /// Joins a switch to each one `above`, among whose lower neighbors it has `position`.
    fn cable_upwards(
        &mut self,
        shape: &Shape,
        (lower, at): (NodeId, Position),
        above: impl Iterator<Item = Option<NodeId>>,
        position: u32,
    ) -> Checked<()> {
        let (level, next) = match at.tier {
            Tier::Leaf => (shape.leaf, shape.spine),
            _ => (shape.spine, shape.superspine),
        };
        for (upper, index) in above.zip(0..) {
            let Some(upper) = upper else { continue };
            for cable in 0..level.links {
                let uplink = index * level.links + cable;
                let (up, down) =
                    (level.up.name(uplink), next.down.name(position * level.links + cable));
                let link = self.add_link((lower, &up), (upper, &down), level.speed);
                if self.numbered {
                    let subnets = self.pools.links(shape.link(at, uplink))?;
                    self.number_link(link, &subnets);
                }
            }
        }
        Ok(())
    }

    /// Gives each spine its pod's summaries, if no single failed link can then strand a rack.
    ///
    /// A spine that has lost a leaf goes on attracting that leaf's traffic, so it needs a second
    /// cable or a detour through another leaf.
    fn summarize(
        &mut self,
        shape: &Shape,
        plane: u32,
        leaves: &Grid,
        spines: &Grid,
    ) -> Checked<()> {
        let Some(wanted) = self.intent.summaries.filter(|on| **on) else { return Ok(()) };
        if !shape.three_tiers() {
            return Err(
                wanted.problem("summaries go from spines to super-spines, and there are none")
            );
        }
        for (row, _, spine) in present(spines) {
            let pod_leaves =
                || leaves[row as usize].iter().flatten().map(|&id| &self.fabric.nodes[id]);
            let detouring = pod_leaves().filter(|leaf| leaf.sends_detours()).count();
            let others = present_in(&spines[row as usize]).filter(|&(_, other)| other != spine);
            let asns: HashSet<_> = others.map(|(_, other)| self.fabric.nodes[other].asn).collect();
            let node = &self.fabric.nodes[spine];
            let at_risk = shape.leaf.links == 1 && pod_leaves().count() > 1 && !asns.is_empty();
            let lacking = if asns.iter().all(|&asn| asn == node.asn) {
                Some("spines with unique ASNs")
            } else {
                (detouring < 2)
                    .then_some("two leaves in the pod that run fabricbgpd with detours on")
            };
            if let Some(lacking) = lacking.filter(|_| at_risk) {
                return Err(wanted.problem(format!(
                    "if {} lost one link to a leaf, its summary would still draw that rack's \
                     traffic and drop it. Summaries need `links: 2` on the leaves, or {lacking}",
                    node.name
                )));
            }
            if at_risk && !self.fabric.warnings.iter().any(|it| it == SUMMARIES_WAIT) {
                self.fabric.warnings.push(SUMMARIES_WAIT.to_owned());
            }
            let first_rack = shape.rack(Position { tier: Tier::Leaf, plane, row, column: 0 });
            let racks = self.pools.racks(first_rack + u64::from(shape.capacity.leaves) - 1)?;
            let bits = shape.capacity.leaves.ilog2() as u8;
            let widen =
                |rack: &IpNet| IpNet::new_assert(rack.addr(), rack.prefix_len() - bits).trunc();
            if bits > 0 {
                self.fabric.nodes[spine].summaries = racks.iter().map(widen).collect();
            }
        }
        Ok(())
    }

    /// Counts the spare ports, and puts the leaves' server ports into their racks.
    pub(super) fn keep_rack_ports(&mut self, shape: &Shape) {
        for node in self.fabric.nodes.iter_mut().filter(|node| node.is_switch()) {
            let level = match node.tier {
                Tier::Leaf => shape.leaf,
                Tier::Spine => shape.spine,
                _ => shape.superspine,
            };
            let cabled: HashSet<&str> = node.ports.iter().map(|port| port.name.as_str()).collect();
            let spare = |names: &'_ [String]| -> Vec<String> {
                names.iter().filter(|name| !cabled.contains(name.as_str())).cloned().collect()
            };
            let [down, up] = [level.down, level.up].map(|ports| ports.names().map(spare));
            node.spare_ports = [&down, &up].map(|names| names.as_ref().map(Vec::len));
            let hosts = shape.hosts_on(node.place.pod.unwrap_or(1) - 1, node.place.index - 1);
            let is_bridged = hosts.is_none_or(|kind| kind.attachment == Attachment::Bridged);
            if node.tier == Tier::Leaf && node.has_bridge() && is_bridged {
                node.rack_ports.extend(down.unwrap_or_default());
            }
        }
    }
}

fn present_in(row: &[Option<NodeId>]) -> impl Iterator<Item = (u32, NodeId)> {
    row.iter().zip(0..).filter_map(|(&id, column)| Some((column, id?)))
}

fn present(grid: &Grid) -> impl Iterator<Item = (u32, u32, NodeId)> {
    let rows = grid.iter().zip(0..);
    rows.flat_map(|(nodes, row)| present_in(nodes).map(move |(column, id)| (row, column, id)))
}
