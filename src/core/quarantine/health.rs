//! One link's record: its flaps, loss and errors, whether those make it bad, and its probation.
//!
//! A link that flaps at 0, 10 and 20 s is bad from 20 s on. If it is up at 21 s and stays clean, it
//! is good again at 51 s. If it turns bad once more within the hour, the probation is 60 s.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Settings, Sign};
use crate::types::Time;

/// Signs that are older are forgotten.
const WINDOW: Duration = Duration::from_secs(120);
/// With BFD's default interval a window has 700 Polls, so this is a loss of about 0.7%.
const LOSSES: usize = 5;
/// Readings of the port's counters. Plugging a cable in can spoil two.
const READINGS_WITH_ERRORS: usize = 3;
/// A reading counts only if it has at least one error in so many packets.
const PACKETS_AN_ERROR: u64 = 1_000_000;
/// A link that has been good for as long starts with the shortest probation again.
const LONGEST_PROBATION: Duration = Duration::from_secs(3600);
/// Fewer Polls than this say too little about the rate of loss.
const FEWEST_POLLS: u64 = 25;

/// A port's counters, as the kernel has them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Received {
    pub packets: u64,
    pub errors: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Polls {
    pub sent: u64,
    pub lost: u64,
}

/// The latest signs of one kind.
#[derive(Debug, Default)]
struct Recent<T = ()>(VecDeque<(Time, T)>);

impl<T> Recent<T> {
    const KEPT: usize = 128;

    fn within_window(&self, now: Time) -> impl Iterator<Item = &T> {
        self.0.iter().filter(move |(at, _)| now - *at < WINDOW).map(|(_, value)| value)
    }

    /// Returns how many the window then has.
    fn push(&mut self, now: Time, value: T) -> usize {
        if self.0.len() == Self::KEPT {
            self.0.pop_front();
        }
        self.0.push_back((now, value));
        self.within_window(now).count()
    }
}

#[derive(Clone, Copy, Debug)]
struct Verdict {
    sign: Sign,
    probation: Duration,
    latest_sign: Time,
}

#[derive(Debug, Default)]
pub struct LinkHealth {
    recent_flaps: Recent,
    /// Each with the totals from just before it.
    recent_losses: Recent<Polls>,
    recent_errors: Recent,
    flaps: u64,
    polls: Polls,
    received: Option<Received>,
    /// `None` while no routes pass.
    in_service_since: Option<Time>,
    /// It has been in service since its last flap. So one failure is one flap, however many of
    /// carrier, BFD and the hold timer notice it.
    can_flap: bool,
    verdict: Option<Verdict>,
    /// The last probation that it has served, and when that ended.
    served: Option<(Duration, Time)>,
}

impl LinkHealth {
    pub fn set_in_service(&mut self, now: Time, is_in_service: bool) {
        self.in_service_since = is_in_service.then(|| self.in_service_since.unwrap_or(now));
        self.can_flap |= is_in_service;
    }

    /// The neighbor's daemon has gone. The link is not to blame for the silence that follows.
    pub fn excuse_failure(&mut self) {
        self.can_flap &= self.in_service_since.is_none();
    }

    /// The link itself has failed. Here and below, a link with no `settings` is never bad.
    pub fn failed(&mut self, now: Time, settings: Option<&Settings>) {
        if std::mem::take(&mut self.can_flap) {
            (self.flaps, self.in_service_since) = (self.flaps + 1, None);
            let count = self.recent_flaps.push(now, ());
            if settings.is_some_and(|it| count >= it.flaps) || self.verdict.is_some() {
                self.condemn(now, Sign::Flaps, settings);
            }
        }
    }

    /// The last `lost` of so many Polls had no answer. A burst is one sign.
    pub fn polled(&mut self, now: Time, sent: u32, lost: u32, settings: Option<&Settings>) {
        self.polls.sent += u64::from(sent.saturating_sub(lost));
        let before = self.polls;
        self.polls =
            Polls { sent: before.sent + u64::from(lost), lost: before.lost + u64::from(lost) };
        // A stray loss does not spoil a probation, or a long one would never end.
        let enough = if self.verdict.is_some() { 2 } else { LOSSES };
        if lost > 0 && self.recent_losses.push(now, before) >= enough {
            self.condemn(now, Sign::Loss, settings);
        }
    }

    pub fn counters_read(&mut self, now: Time, received: Received, settings: Option<&Settings>) {
        let Some(before) = self.received.replace(received) else { return };
        let errors = received.errors.saturating_sub(before.errors);
        let packets = received.packets.saturating_sub(before.packets);
        if errors > 0 && errors.saturating_mul(PACKETS_AN_ERROR) >= packets {
            let count = self.recent_errors.push(now, ());
            if count >= READINGS_WITH_ERRORS || self.verdict.is_some() {
                self.condemn(now, Sign::Errors, settings);
            }
        }
    }

    /// Makes the link bad, or starts its probation over.
    fn condemn(&mut self, now: Time, sign: Sign, settings: Option<&Settings>) {
        let Some(settings) = settings else { return };
        let served = self.served.filter(|&(_, end)| now - end < LONGEST_PROBATION);
        let doubled = served.map(|(last, _)| (last * 2).min(LONGEST_PROBATION));
        let probation = doubled.unwrap_or_default().max(settings.probation);
        self.verdict.get_or_insert(Verdict { sign, probation, latest_sign: now }).latest_sign = now;
    }

    /// Why it is bad, if it is.
    pub fn sign(&self) -> Option<Sign> {
        self.verdict.map(|verdict| verdict.sign)
    }

    pub fn probation(&self) -> Option<Duration> {
        self.verdict.map(|verdict| verdict.probation)
    }

    /// A probation runs only while the link is in service, since a dead link shows no signs.
    pub fn probation_end(&self) -> Option<Time> {
        let Verdict { probation, latest_sign, .. } = self.verdict?;
        Some(self.in_service_since?.max(latest_sign) + probation)
    }

    pub fn tick(&mut self, now: Time) {
        if self.probation_end().is_some_and(|end| end <= now) {
            self.served = self.verdict.take().map(|verdict| (verdict.probation, now));
        }
    }

    /// Holds nothing against the link any more, as after a repair. The totals stay.
    pub fn clear(&mut self) {
        (self.recent_flaps, self.recent_losses, self.recent_errors) = Default::default();
        (self.verdict, self.served) = (None, None);
    }

    pub fn flaps(&self) -> u64 {
        self.flaps
    }

    pub fn polls(&self) -> Polls {
        self.polls
    }

    pub fn errors(&self) -> Option<u64> {
        self.received.map(|received| received.errors)
    }

    /// Of the Polls since the first loss in the window, so that it is right soon after loss begins.
    pub fn loss_percent(&self, now: Time) -> f64 {
        let Some(before) = self.recent_losses.within_window(now).next() else { return 0.0 };
        let sent = (self.polls.sent - before.sent).max(FEWEST_POLLS);
        (1000.0 * (self.polls.lost - before.lost) as f64 / sent as f64).round() / 10.0
    }
}
