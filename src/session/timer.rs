//! Timers that judge the neighbour, and jitter for those that pace us.

use std::time::Duration;

use crate::types::Time;

/// The part of a watchdog's time that must pass while we are known to be running.
const LAST_CHANCE: Duration = Duration::from_millis(250);

/// A timer that does not blame the neighbour for time in which we were stalled.
///
/// It rings once shortly before its time is up, and expires only [`LAST_CHANCE`] after that ring
/// was heard. On time this adds nothing. After a stall it lets the caller look at its socket.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Watchdog {
    #[default]
    Off,
    Running(Time),
    LastChance(Time),
}

impl Watchdog {
    /// A time of zero turns it off.
    pub fn set(&mut self, now: Time, time: Duration) {
        *self = match time {
            Duration::ZERO => Watchdog::Off,
            _ => Watchdog::Running(now + time.saturating_sub(LAST_CHANCE)),
        };
    }

    pub fn deadline(self) -> Option<Time> {
        match self {
            Watchdog::Off => None,
            Watchdog::Running(at) | Watchdog::LastChance(at) => Some(at),
        }
    }

    pub fn has_expired(&mut self, now: Time) -> bool {
        if matches!(*self, Watchdog::Running(at) if at <= now) {
            *self = Watchdog::LastChance(now + LAST_CHANCE);
        }
        matches!(*self, Watchdog::LastChance(at) if at <= now)
    }
}

/// Between three quarters and all of `time` (RFC 4271 10).
pub(super) fn jitter(random: &mut fastrand::Rng, time: Duration) -> Duration {
    time - (time / 4).mul_f64(random.f64())
}
