//! Timers that judge a neighbor, and jitter for those that pace us.

use std::time::Duration;

use crate::types::Time;

/// A timer that does not blame the neighbor for time in which we were stalled.
///
/// It rings once shortly before its time is up, and counts the rest from when that ring was
/// heard. On time this adds nothing. After a stall it lets the caller look at its socket first.
#[derive(Clone, Copy, Debug, Default)]
pub enum Watchdog {
    #[default]
    Off,
    Running {
        ring: Time,
        rest: Duration,
    },
    LastChance(Time),
}

impl Watchdog {
    /// A time of zero turns it off.
    pub fn set(&mut self, now: Time, time: Duration) {
        let rest = (time / 3).min(Duration::from_secs(1));
        *self = match time {
            Duration::ZERO => Watchdog::Off,
            _ => Watchdog::Running { ring: now + (time - rest), rest },
        };
    }

    pub fn deadline(self) -> Option<Time> {
        match self {
            Watchdog::Off => None,
            Watchdog::Running { ring: at, .. } | Watchdog::LastChance(at) => Some(at),
        }
    }

    pub fn has_expired(&mut self, now: Time) -> bool {
        if let Watchdog::Running { ring, rest } = *self
            && ring <= now
        {
            *self = Watchdog::LastChance(now + rest);
        }
        matches!(*self, Watchdog::LastChance(at) if at <= now)
    }
}

/// Between three quarters and all of `time` (RFC 4271 10).
pub fn jitter(random: &mut fastrand::Rng, time: Duration) -> Duration {
    time - (time / 4).mul_f64(random.f64())
}

/// When to send the next KEEPALIVE: after 75 to 100% of the interval (RFC 4271 10).
///
/// Within three of them a session falls in with the multiples of its interval, so that all of a
/// router's share one wake-up. Routers differ by when their clocks started.
pub fn next_keepalive(last: Time, interval: Duration) -> Time {
    let micros = |time: Time| (time - Time::START).as_micros() as u64;
    let (earliest, step) = (last + interval * 3 / 4, (interval.as_micros() as u64).max(1));
    let shared = Time::START + Duration::from_micros(micros(earliest).next_multiple_of(step));
    if shared <= last + interval { shared } else { earliest }
}

/// When to send the next BFD packet: after 75 to `most_percent` of the interval, as `draw` has it
/// (RFC 5880 6.8.7).
///
/// The times lie on a grid, so that hundreds of sessions share twenty wake-ups an interval.
pub fn next_beat(last: Time, interval: Duration, most_percent: u32, draw: u32) -> Time {
    let micros = |percent| (last + interval * percent / 100 - Time::START).as_micros() as u64;
    let step = (interval.as_micros() as u64 / 20).max(1);
    let first = micros(75).div_ceil(step);
    let choices = (micros(most_percent) / step + 1).saturating_sub(first).max(1);
    Time::START + Duration::from_micros((first + u64::from(draw) % choices) * step)
}
