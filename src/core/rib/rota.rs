//! Neighbors that take turns at a long job, so that one with a large table holds up no other.

use crate::store::IdQueue;
use crate::types::NeighborId;

/// Steps of one neighbor's job before the next neighbor has its turn.
const TURN: usize = 128;

#[derive(Default)]
pub(super) struct Rota {
    neighbors: IdQueue<NeighborId>,
    /// That the first of them has taken in this turn.
    steps: usize,
}

impl Rota {
    pub fn push(&mut self, neighbor: NeighborId) {
        self.neighbors.push(neighbor);
    }

    pub fn is_empty(&self) -> bool {
        self.neighbors.is_empty()
    }

    /// The neighbor that takes the next step.
    pub fn step(&mut self) -> Option<NeighborId> {
        if self.steps == TURN {
            self.end_turn();
        }
        self.steps += 1;
        self.neighbors.front()
    }

    pub fn end_turn(&mut self) {
        self.neighbors.rotate();
        self.steps = 0;
    }

    /// The neighbor whose turn it is has nothing left to do.
    pub fn leave(&mut self) {
        self.neighbors.pop();
        self.steps = 0;
    }
}
