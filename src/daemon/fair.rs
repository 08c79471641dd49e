//! The order in which connections are served.

use std::collections::VecDeque;

/// What a connection had to do when it joined the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Load {
    /// It was idle, and has just woken.
    Fresh,
    /// It was served, and has more.
    Busy,
}

/// Serves fresh entries before busy ones, so that one withdrawal never waits for hundreds of table
/// transfers to have their turn. Busy ones take turns, and get one at least in every round.
pub struct FairQueue<T> {
    fresh: VecDeque<T>,
    busy: VecDeque<T>,
    busy_served: bool,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        FairQueue { fresh: VecDeque::new(), busy: VecDeque::new(), busy_served: false }
    }
}

impl<T> FairQueue<T> {
    pub fn push(&mut self, entry: T, load: Load) {
        match load {
            Load::Fresh => self.fresh.push_back(entry),
            Load::Busy => self.busy.push_back(entry),
        }
    }

    /// The next to serve. `None` ends the round.
    pub fn pop(&mut self, time_left: bool) -> Option<(T, Load)> {
        if time_left && let Some(entry) = self.fresh.pop_front() {
            return Some((entry, Load::Fresh));
        }
        let entry = (time_left || !self.busy_served).then(|| self.busy.pop_front()).flatten();
        self.busy_served = entry.is_some();
        entry.map(|entry| (entry, Load::Busy))
    }

    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.busy.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fresh_entry_overtakes_all_busy_ones() {
        let mut queue = FairQueue::default();
        (0..500).for_each(|entry| queue.push(entry, Load::Busy));
        queue.push(500, Load::Fresh);
        assert_eq!(queue.pop(true), Some((500, Load::Fresh)));
        assert_eq!(queue.pop(true), Some((0, Load::Busy)));
    }

    #[test]
    fn endless_fresh_entries_leave_one_busy_turn_a_round() {
        let mut queue = FairQueue::default();
        (0..10).for_each(|entry| queue.push(entry, Load::Fresh));
        ['a', 'b'].into_iter().for_each(|entry| queue.push(entry as u32, Load::Busy));
        for (fresh, busy) in [(0, 'a'), (1, 'b')] {
            assert_eq!(queue.pop(true), Some((fresh, Load::Fresh)));
            assert_eq!(queue.pop(false), Some((busy as u32, Load::Busy)));
            assert_eq!(queue.pop(false), None);
        }
    }
}
