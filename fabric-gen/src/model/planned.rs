//! Planned paths: the flows that are known beforehand, and the way that each is given.

use std::collections::BTreeMap;
use std::fmt;

use super::{End, NodeId};
use crate::wording::count;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlannedFlow {
    pub from_leaf: NodeId,
    /// The leaf's port that the receiver is on.
    pub to: End,
    /// What it would send in a fabric that never blocks.
    pub megabits: u64,
    /// A job is as slow as its slowest flow.
    pub job: usize,
}

/// For a switch and a receiver, the position of the port to send on.
pub type Exits = BTreeMap<(NodeId, End), usize>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlannedPaths {
    pub flows: Vec<PlannedFlow>,
    pub exits: Exits,
    /// The part of its rate that a flow on the fullest link gets, and the most that any plan could give.
    pub slowest: f64,
    pub bound: f64,
    /// The flows that have another path than in the plan before.
    pub moved: usize,
    /// Those that have no shortest path left, and so are left to BGP.
    pub unplanned: usize,
}

impl PlannedPaths {
    pub fn exits_of(&self, switch: NodeId) -> impl Iterator<Item = (End, usize)> {
        let onward = self.exits.range((switch, End { node: 0, port: 0 })..);
        onward.take_while(move |((at, _), _)| *at == switch).map(|(&(_, to), &port)| (to, port))
    }
}

impl fmt::Display for PlannedPaths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Planned {}", count(self.flows.len() - self.unplanned, "flow"))?;
        if self.moved > 0 {
            write!(f, ", of which {} moved", self.moved)?;
        }
        let [slowest, bound] = [self.slowest, self.bound].map(|it| (it * 100.0).round());
        match slowest < bound {
            _ if self.flows.len() == self.unplanned => f.write_str("."),
            true => {
                write!(f, ". The slowest gets {slowest}% of its rate, and the bound is {bound}%.")
            }
            false if slowest < 100.0 => {
                write!(f, ". The slowest gets {slowest}% of its rate, which is the bound.")
            }
            false => f.write_str(". Each gets its full rate."),
        }?;
        if self.unplanned > 0 {
            write!(f, " No shortest path is left for {}.", count(self.unplanned, "flow"))?;
        }
        Ok(())
    }
}
