//! The prefixes that have to be selected again.

use super::path::Source;
use crate::store::{Lanes, PrefixId, PrefixQueue, PrefixSet};

/// One turn in this many goes to the other changes, so that endless withdrawals cannot starve them.
const WITHDRAWAL_TURNS: usize = 8;

#[derive(Default)]
pub(super) struct Queue {
    /// The prefixes that some mark names, queued or not.
    pub anchors: PrefixSet,
    /// The anchors that have changed. They go before all else.
    urgent: PrefixQueue,
    /// Those that have lost a path. They go next, and their neighbors are served in turn.
    withdrawn: Lanes<Source>,
    changed: PrefixQueue,
    /// Those with a path that has expired, or whose next hop has changed. The job of the path's
    /// neighbor gets to them.
    pub invalidated: PrefixSet,
    /// Those with a path that has yet to go through its present import policy.
    pub unimported: PrefixSet,
    turn: usize,
}

impl Queue {
    pub fn push(&mut self, id: PrefixId) {
        if self.anchors.contains(id) { self.urgent.push(id) } else { self.changed.push(id) }
    }

    pub fn push_all(&mut self, ids: &PrefixSet) {
        ids.iter().for_each(|id| self.push(id));
    }

    pub fn push_withdrawn(&mut self, source: Source, id: PrefixId) {
        if self.anchors.contains(id) {
            self.urgent.push(id)
        } else {
            self.withdrawn.push(source, id)
        }
    }

    pub fn push_anchors_among(&mut self, ids: &PrefixSet) {
        self.anchors.intersection(ids).into_iter().for_each(|id| self.urgent.push(id));
    }

    pub fn add_anchor(&mut self, id: PrefixId) {
        if self.anchors.insert(id) && self.contains(id) {
            self.urgent.push(id);
        }
    }

    pub fn pop_anchor(&mut self) -> Option<PrefixId> {
        self.urgent.pop()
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
        self.urgent.contains(id)
            || self.withdrawn.contains(id)
            || self.changed.contains(id)
            || self.invalidated.contains(id)
            || self.unimported.contains(id)
    }

    pub fn shrink(&mut self) {
        [&mut self.urgent, &mut self.changed].into_iter().for_each(PrefixQueue::shrink);
        [&mut self.anchors, &mut self.invalidated, &mut self.unimported]
            .into_iter()
            .for_each(PrefixSet::shrink);
        self.withdrawn.shrink();
    }

    pub fn is_empty(&self) -> bool {
        self.urgent.is_empty()
            && self.withdrawn.is_empty()
            && self.changed.is_empty()
            && self.unimported.is_empty()
    }
}
