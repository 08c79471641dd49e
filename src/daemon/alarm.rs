//! Wakes the daemon at its next deadline.
//!
//! Tokio's timers wake the thread once for each level of their wheel, which is three times for a
//! keepalive and most of what an idle daemon would spend. A timerfd wakes it once.

use std::io;
use std::os::fd::AsFd;
use std::task::{Context, Poll};

use fabric_core::types::Time;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::linux::readiness::{self, Readable};

pub struct Alarm {
    timer: TimerFd,
    rung: Readable,
    set_for: Time,
}

impl Alarm {
    pub fn new() -> io::Result<Alarm> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        let rung = readiness::watch(timer.as_fd().try_clone_to_owned()?)?;
        Ok(Alarm { timer, rung, set_for: Time::START })
    }

    /// Returns whether the deadline has come. If not, the task is woken when it does.
    pub fn is_due(&mut self, context: &mut Context, now: Time, deadline: Time) -> io::Result<bool> {
        if deadline <= now {
            return Ok(true);
        }
        if std::mem::replace(&mut self.set_for, deadline) != deadline {
            let wait = Expiration::OneShot((deadline - now).into());
            self.timer.set(wait, TimerSetTimeFlags::empty())?;
        }
        // Setting the timer has cleared any earlier ring, so there is nothing to read. The runtime
        // has this thread alone, so it has heard no ring that is later than `now`.
        while let Poll::Ready(rung) = self.rung.poll_read_ready(context) {
            rung?.clear_ready();
        }
        Ok(false)
    }
}
