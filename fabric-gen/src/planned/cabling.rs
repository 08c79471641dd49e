//! The cables between the tiers of a Clos, each direction by itself, and the way of a flow over them.

use std::collections::{HashMap, HashSet};

use super::coloring::{CableId, Color};
use crate::flows::hosts::assumed_speed;
use crate::model::{End, Exits, Fabric, NodeId, State, Tier};

/// A cable's id is even on the way up, and the next is its way down.
pub struct Cabling<'a> {
    fabric: &'a Fabric,
    /// By id: the port that it leaves by, its speed in Mbit/s, and whether it may be planned on.
    starts: Vec<End>,
    pub speeds: Vec<u64>,
    pub is_usable: Vec<bool>,
    by_start: HashMap<End, CableId>,
    /// For a switch, the cables that lead up from it.
    pub uplinks: Vec<Vec<CableId>>,
    /// The parallel cables from a switch down to one below it.
    downlinks: HashMap<(NodeId, NodeId), Vec<CableId>>,
}

impl<'a> Cabling<'a> {
    /// `avoided` has one end, or both, of the links to keep off. What the intent drains is avoided too.
    pub fn new(fabric: &'a Fabric, avoided: &HashSet<End>) -> Self {
        let (starts, speeds, is_usable, by_start, downlinks) = Default::default();
        let uplinks = vec![Vec::new(); fabric.nodes.len()];
        let mut cabling =
            Cabling { fabric, starts, speeds, is_usable, by_start, uplinks, downlinks };
        let assumed = assumed_speed(fabric);
        let is_out = |end: End| {
            let node = &fabric.nodes[end.node];
            // A drained leaf still has its hosts, and no other way to them.
            avoided.contains(&end)
                || fabric.port(end).is_drained
                || node.state == State::Drained && node.tier != Tier::Leaf
        };
        for link in fabric.links[..fabric.listed_links.start]
            .iter()
            .filter(|it| fabric.nodes[it.a.node].is_switch())
        {
            let up = cabling.starts.len();
            cabling.starts.extend([link.a, link.b]);
            cabling.by_start.extend([(link.a, up), (link.b, up + 1)]);
            cabling.speeds.extend([fabric.port(link.a).speed.unwrap_or(assumed).megabits; 2]);
            cabling.is_usable.extend([!is_out(link.a) && !is_out(link.b); 2]);
            cabling.uplinks[link.a.node].push(up);
            cabling.downlinks.entry((link.b.node, link.a.node)).or_default().push(up + 1);
        }
        cabling
    }

    pub fn start(&self, cable: CableId) -> End {
        self.starts[cable]
    }

    pub fn far_switch(&self, cable: CableId) -> NodeId {
        self.starts[cable ^ 1].node
    }

    /// Switches with the same number stand in the same place above every leaf, or every spine of a group.
    pub fn color(&self, switch: NodeId) -> Color {
        self.fabric.nodes[switch].place.index as usize - 1
    }

    pub fn above(&self, switch: NodeId, color: Color) -> Option<NodeId> {
        self.uplinks[switch]
            .iter()
            .map(|&it| self.far_switch(it))
            .find(|&it| self.color(it) == color)
    }

    /// Whether a switch has a choice of cables there, and so needs to be told.
    pub fn needs_exit(&self, cable: CableId) -> bool {
        self.downlinks
            .get(&(self.start(cable).node, self.far_switch(cable)))
            .is_none_or(|it| it.len() > 1)
    }

    /// The cable by which `exits` send packets for `to` upwards.
    pub fn way_up(&self, exits: &Exits, from: NodeId, to: End) -> Option<CableId> {
        let port = *exits.get(&(from, to))?;
        self.by_start.get(&End { node: from, port }).copied().filter(|cable| cable % 2 == 0)
    }

    pub fn way_down(
        &self,
        exits: &Exits,
        upper: NodeId,
        lower: NodeId,
        to: End,
    ) -> Option<CableId> {
        match self.downlinks.get(&(upper, lower))?[..] {
            [only] => Some(only),
            ref all => all
                .iter()
                .copied()
                .find(|&it| Some(&self.start(it).port) == exits.get(&(upper, to))),
        }
    }

    /// A flow's cables as far as `exits` decide them: from and to its leaf, and then from and to its spine.
    pub fn follow(&self, exits: &Exits, from_leaf: NodeId, to: End) -> [Option<CableId>; 4] {
        let Some(up) = self.way_up(exits, from_leaf, to) else { return [None; 4] };
        let near = self.far_switch(up);
        let Some(far) = self.above(to.node, self.color(near)) else { return [None; 4] };
        let higher = self.way_up(exits, near, to).filter(|_| near != far);
        let lower = higher.and_then(|it| self.way_down(exits, self.far_switch(it), far, to));
        [Some(up), self.way_down(exits, far, to.node, to), higher, lower]
    }
}
