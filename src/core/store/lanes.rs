//! A queue of prefixes in which those who add to it take turns.

use std::collections::{BTreeMap, VecDeque};

use super::prefixes::{PrefixId, PrefixSet};

/// Prefixes taken from a lane in one turn. Those that came together are cheaper to handle together.
const RUN: usize = 128;

/// Holds each prefix once. However long one lane grows, the others wait for a run of it at most.
pub struct Lanes<Key> {
    lanes: BTreeMap<Key, VecDeque<PrefixId>>,
    /// The keys of `lanes`, starting with the one whose turn it is.
    turns: VecDeque<Key>,
    taken: usize,
    members: PrefixSet,
}

impl<Key> Default for Lanes<Key> {
    fn default() -> Self {
        Lanes {
            lanes: BTreeMap::new(),
            turns: VecDeque::new(),
            taken: 0,
            members: PrefixSet::default(),
        }
    }
}

impl<Key: Copy + Ord> Lanes<Key> {
    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub fn contains(&self, id: PrefixId) -> bool {
        self.members.contains(id)
    }

    pub fn shrink(&mut self) {
        self.members.shrink();
    }

    pub fn push(&mut self, key: Key, id: PrefixId) {
        if self.members.insert(id) {
            let lane = self.lanes.entry(key).or_insert_with(|| {
                self.turns.push_back(key);
                VecDeque::new()
            });
            lane.push_back(id);
        }
    }

    pub fn pop(&mut self) -> Option<PrefixId> {
        let key = *self.turns.front()?;
        let lane = self.lanes.get_mut(&key)?;
        let id = lane.pop_front()?;
        self.members.remove(id);
        self.taken += 1;
        if lane.is_empty() {
            self.lanes.remove(&key);
            self.turns.pop_front();
            self.taken = 0;
        } else if self.taken == RUN {
            self.turns.rotate_left(1);
            self.taken = 0;
        }
        Some(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_lane_waits_for_one_run_of_a_long_one_and_each_prefix_comes_once() {
        let mut lanes = Lanes::default();
        (0..10_000).for_each(|id| lanes.push("churn", PrefixId(id)));
        [7, 10_000].into_iter().for_each(|id| lanes.push("repair", PrefixId(id)));
        let order: Vec<_> = std::iter::from_fn(|| lanes.pop()).collect();
        assert_eq!((order[RUN], order.len()), (PrefixId(10_000), 10_001));
    }
}
