//! The virtual clock, the jobs that wait on it, and the seeded delays.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::types::Time;

/// The longest that each thing takes. Each time it takes between a fifth of that and all of it.
#[derive(Clone, Copy, Debug)]
pub struct Delays {
    /// From one daemon's socket to the other's.
    pub link: Duration,
    /// For a batch to reach the kernel, and again for an answer or a notification to come back.
    pub kernel: Duration,
    /// From a daemon's input to its acting on it, and again to its writing.
    pub daemon: Duration,
}

/// About those of a real switch.
impl Default for Delays {
    fn default() -> Delays {
        let micros = Duration::from_micros;
        Delays { link: micros(250), kernel: micros(250), daemon: micros(250) }
    }
}

pub(super) struct Schedule<T> {
    pub delays: Delays,
    pub random: fastrand::Rng,
    now: Time,
    /// By time, and then in the order of their making.
    jobs: BTreeMap<(Time, u64), T>,
    made: u64,
}

impl<T> Schedule<T> {
    pub fn new(delays: Delays, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Schedule { delays, random, now: Time::START, jobs: BTreeMap::new(), made: 0 }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// A time up to `longest` from now.
    pub fn after(&mut self, longest: Duration) -> Time {
        let longest = longest.as_micros() as u64;
        self.now + Duration::from_micros(self.random.u64(longest / 5..=longest))
    }

    /// Like [`Self::after`], for things that keep their order. `last` is the time of the one
    /// before.
    pub fn in_order(&mut self, last: &mut Time, longest: Duration) -> Time {
        *last = self.after(longest).max(*last);
        *last
    }

    pub fn push(&mut self, at: Time, job: T) {
        self.made += 1;
        self.jobs.insert((at.max(self.now), self.made), job);
    }

    /// Moves the clock to the next job, or to `until` if that comes first.
    pub fn pop(&mut self, until: Time) -> Option<T> {
        let next = self.jobs.first_entry().filter(|entry| entry.key().0 <= until);
        self.now = next.as_ref().map_or(until.max(self.now), |entry| entry.key().0);
        next.map(|entry| entry.remove())
    }
}
