//! A timer for each prefix.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::store::{PerPrefix, PrefixId};
use crate::types::Time;

/// Steady churn cannot hold an advertisement back for more than about this many settle times.
const MAX_POSTPONEMENTS: u8 = 8;

#[derive(Clone, Copy, Default)]
enum Timer {
    #[default]
    Stopped,
    Running {
        deadline: Time,
        postponements: u8,
    },
    /// It has run out, and the prefix has yet to be advertised accordingly.
    Expired,
}

#[derive(Default)]
pub struct Timers {
    timers: PerPrefix<Timer>,
    /// One entry for each running timer, at or before its deadline.
    agenda: BinaryHeap<Reverse<(Time, PrefixId)>>,
}

impl Timers {
    pub fn is_running(&self, id: PrefixId) -> bool {
        matches!(self.timers[id], Timer::Running { .. })
    }

    pub fn has_expired(&self, id: PrefixId) -> bool {
        matches!(self.timers[id], Timer::Expired)
    }

    /// Starts the timer, or moves the deadline of one that is running.
    pub fn restart(&mut self, id: PrefixId, at: Time) {
        if let Timer::Running { deadline, .. } = &mut self.timers[id] {
            *deadline = at;
        } else {
            self.timers[id] = Timer::Running { deadline: at, postponements: 0 };
            self.agenda.push(Reverse((at, id)));
        }
    }

    /// The expiry has been acted on.
    pub fn acknowledge(&mut self, id: PrefixId) {
        if self.has_expired(id) {
            self.timers[id] = Timer::Stopped;
        }
    }

    pub fn shrink(&mut self) {
        // A table that has just been loaded has had a timer for most prefixes, and needs none now.
        let last = self.timers.last_id(|timer| !matches!(timer, Timer::Stopped));
        self.timers.shrink(last.map_or(PrefixId(0), |last| PrefixId(last.0 + 1)));
        self.agenda.shrink_to_fit();
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.agenda.peek().map(|&Reverse((at, _))| at)
    }

    /// Looks at up to `limit` entries that are due, and returns the prefixes whose timer has
    /// expired.
    pub fn expire(&mut self, now: Time, limit: usize) -> Vec<PrefixId> {
        let mut expired = Vec::new();
        for _ in 0..limit {
            let Some(&Reverse((_, id))) = self.agenda.peek().filter(|entry| entry.0.0 <= now)
            else {
                break;
            };
            self.agenda.pop();
            match &mut self.timers[id] {
                Timer::Running { deadline, postponements }
                    if *deadline > now && *postponements < MAX_POSTPONEMENTS =>
                {
                    *postponements += 1;
                    self.agenda.push(Reverse((*deadline, id)));
                }
                timer => {
                    *timer = Timer::Expired;
                    expired.push(id);
                }
            }
        }
        expired
    }
}
