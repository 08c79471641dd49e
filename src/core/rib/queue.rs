//! The prefixes that have to be selected again.

use super::path::Source;
use crate::store::{Lanes, PrefixId, PrefixQueue, PrefixSet};

/// One turn in this many goes to the other changes, so that endless withdrawals cannot starve them.
const WITHDRAWAL_TURNS: usize = 8;

#[derive(Default)]
pub(super) struct Queue {
    /// Those that have lost a path. They go first, and their neighbors are served in turn.
    withdrawn: Lanes<Source>,
    changed: PrefixQueue,
    /// Those with a next hop that has changed. The job of the next hop's neighbor gets to them.
    pub invalidated: PrefixSet,
    turn: usize,
}

impl Queue {
    pub fn push(&mut self, id: PrefixId) {
        self.changed.push(id);
    }

    pub fn push_all(&mut self, ids: &PrefixSet) {
        ids.iter().for_each(|id| self.push(id));
    }

    pub fn push_withdrawn(&mut self, source: Source, id: PrefixId) {
        self.withdrawn.push(source, id);
    }

    pub fn pop(&mut self) -> Option<PrefixId> {
        self.turn = (self.turn + 1) % WITHDRAWAL_TURNS;
        match self.turn {
            0 => self.changed.pop().or_else(|| self.withdrawn.pop()),
            _ => self.withdrawn.pop().or_else(|| self.changed.pop()),
        }
    }

    /// Whether the data plane may have another selection for the prefix than its paths give now.
    pub fn contains(&self, id: PrefixId) -> bool {
        self.withdrawn.contains(id) || self.changed.contains(id) || self.invalidated.contains(id)
    }

    pub fn is_empty(&self) -> bool {
        self.withdrawn.is_empty() && self.changed.is_empty()
    }
}
