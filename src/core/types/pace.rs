//! How much of a long job is done before waiting input is looked at.

use std::time::Duration;

use super::Time;

/// The longest that one slice of a job runs, but for the step that is under way.
const SLICE_TIME: Duration = Duration::from_micros(500);

/// The clock is read after the first step, and then ever less often, down to once in this many.
const MOST_UNTIMED_STEPS: usize = 16;

/// No result depends on it, which the simulator proves by drawing sizes down to 1.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The most prefixes in one slice of a job.
    pub slice: usize,
    /// Routes that are sent to the kernel together.
    pub batch: usize,
    /// Ends a slice early if its prefixes are slow, as under a long policy. Without it the same
    /// input always gives the same slices.
    pub clock: Option<fn() -> Time>,
}

impl Default for Pace {
    fn default() -> Pace {
        Pace { slice: 1024, batch: 128, clock: None }
    }
}

impl Pace {
    pub fn slice(&self) -> Slice {
        self.slices(1)
    }

    /// For steps that are `count` times as cheap as selecting a prefix.
    pub fn slices(&self, count: usize) -> Slice {
        Slice { most: count * self.slice, taken: 0, clock: self.clock, ends: None }
    }
}

/// Yields once for each step that a job may take now, and always for the first.
pub struct Slice {
    most: usize,
    taken: usize,
    clock: Option<fn() -> Time>,
    ends: Option<Time>,
}

impl Iterator for Slice {
    type Item = ();

    #[inline]
    fn next(&mut self) -> Option<()> {
        let is_timed =
            self.taken.is_power_of_two() || self.taken.is_multiple_of(MOST_UNTIMED_STEPS);
        // Most slices find nothing to do, so the time starts with the second step.
        if let Some(clock) = self.clock.filter(|_| is_timed && self.taken > 0) {
            let now = clock();
            if now >= *self.ends.get_or_insert(now + SLICE_TIME) {
                self.most = 0;
            }
        }
        self.taken += 1;
        (self.taken <= self.most).then_some(())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    thread_local! {
        static NOW: Cell<Time> = const { Cell::new(Time::START) };
    }

    fn steps_that_take(each: Duration) -> usize {
        let pace = Pace { clock: Some(|| NOW.get()), ..Pace::default() };
        pace.slice().map(|()| NOW.set(NOW.get() + each)).count()
    }

    #[test]
    fn a_slice_ends_with_its_count_or_its_time_whichever_comes_first() {
        let steps = [0, 10, 10_000].map(|micros| steps_that_take(Duration::from_micros(micros)));
        assert_eq!(steps, [1024, 64, 2]);
    }
}
