//! The real clock, read as the [`Time`] that the pure parts take.

use std::sync::LazyLock;
use std::time::Instant;

use fabric_core::types::Time;

#[derive(Clone, Copy)]
pub struct Clock {
    start: Instant,
}

impl Clock {
    pub fn start() -> Clock {
        Clock { start: Instant::now() }
    }

    pub fn now(self) -> Time {
        Time::START + self.start.elapsed()
    }
}

/// For measuring how long something takes. It has a start of its own.
pub fn monotonic() -> Time {
    static CLOCK: LazyLock<Clock> = LazyLock::new(Clock::start);
    CLOCK.now()
}
