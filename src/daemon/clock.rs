//! The real clock, read as the [`Time`] that the pure parts take.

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
