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
const DEAD_AFTER: Duration = Duration::from_secs(10);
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
    /// How often its probation is doubled.
    relapses: u32,
    latest_sign: Time,
}

#[derive(Debug, Default)]
pub struct LinkHealth {
    /// Without them it is never bad.
    settings: Option<Settings>,
    recent_flaps: Recent,
    /// Each with the totals from just before it.
    recent_losses: Recent<Polls>,
    recent_errors: Recent,
    flaps: u64,
    polls: Polls,
    received: Option<Received>,
    /// Whether routes pass, and since when that is so or not.
    is_in_service: bool,
    since: Time,
    /// It has been in service since its last flap. So one failure is one flap, however many of
    /// carrier, BFD and the hold timer notice it.
    can_flap: bool,
    verdict: Option<Verdict>,
    /// The relapses of the last probation that it has served, and when that ended.
    served: Option<(u32, Time)>,
}

impl LinkHealth {
    pub fn configure(&mut self, settings: Option<Settings>) {
        self.settings = settings;
        if settings.is_none() {
            self.clear();
        }
    }

    pub fn set_in_service(&mut self, now: Time, is_in_service: bool) {
        if self.is_in_service != is_in_service {
            (self.is_in_service, self.since) = (is_in_service, now);
        }
        self.can_flap |= is_in_service;
    }

    /// The link is not to blame for the end of its service, but the neighbor's daemon.
    pub fn excuse_failure(&mut self) {
        self.can_flap = false;
    }

    /// The link itself has failed.
    pub fn failed(&mut self, now: Time) {
        if std::mem::take(&mut self.can_flap) {
            self.flaps += 1;
            self.set_in_service(now, false);
            let count = self.recent_flaps.push(now, ());
            if self.settings.is_some_and(|it| count >= it.flaps) || self.verdict.is_some() {
                self.condemn(now, Sign::Flaps);
            }
        }
    }

    /// The last `lost` of so many Polls had no answer. A burst is one sign.
    pub fn polled(&mut self, now: Time, sent: u32, lost: u32) {
        self.polls.sent += u64::from(sent.saturating_sub(lost));
        let before = self.polls;
        self.polls =
            Polls { sent: before.sent + u64::from(lost), lost: before.lost + u64::from(lost) };
        // A stray loss does not spoil a probation, or a long one would never end.
        let enough = if self.verdict.is_some() { 2 } else { LOSSES };
        if lost > 0 && self.recent_losses.push(now, before) >= enough {
            self.condemn(now, Sign::Loss);
        }
    }

    pub fn counters_read(&mut self, now: Time, received: Received) {
        let Some(before) = self.received.replace(received) else { return };
        let errors = received.errors.saturating_sub(before.errors);
        let packets = received.packets.saturating_sub(before.packets);
        if errors > 0 && errors.saturating_mul(PACKETS_AN_ERROR) >= packets {
            let count = self.recent_errors.push(now, ());
            if count >= READINGS_WITH_ERRORS || self.verdict.is_some() {
                self.condemn(now, Sign::Errors);
            }
        }
    }

    /// Makes the link bad, or starts its probation over.
    fn condemn(&mut self, now: Time, sign: Sign) {
        let served = self.served.filter(|&(_, end)| now - end < LONGEST_PROBATION);
        let relapses = served.map_or(0, |(relapses, _)| relapses + 1);
        if self.settings.is_some() {
            self.verdict.get_or_insert(Verdict { sign, relapses, latest_sign: now }).latest_sign =
                now;
        }
    }

    /// Why it is bad, if it is.
    pub fn sign(&self) -> Option<Sign> {
        self.verdict.map(|verdict| verdict.sign)
    }

    pub fn probation(&self) -> Option<Duration> {
        let factor = 2_u32.saturating_pow(self.verdict?.relapses);
        Some(self.settings?.probation.saturating_mul(factor).min(LONGEST_PROBATION))
    }

    /// A probation runs only while the link is in service, since a dead link shows no signs.
    pub fn probation_end(&self) -> Option<Time> {
        let start = self.since.max(self.verdict?.latest_sign);
        self.probation().filter(|_| self.is_in_service).map(|probation| start + probation)
    }

    /// After a probation only its flaps are remembered, or one stray loss would make it bad again.
    pub fn tick(&mut self, now: Time) {
        if self.probation_end().is_some_and(|end| end <= now) {
            self.served = self.verdict.take().map(|verdict| (verdict.relapses, now));
            (self.recent_losses, self.recent_errors) = Default::default();
        }
    }

    /// Holds nothing against the link any more, as after a repair. The totals stay.
    pub fn clear(&mut self) {
        (self.recent_flaps, self.recent_losses, self.recent_errors) = Default::default();
        (self.verdict, self.served) = (None, None);
    }

    pub fn is_in_service(&self) -> bool {
        self.is_in_service
    }

    /// It has been out of service for longer than between two flaps.
    pub fn is_dead(&self, now: Time) -> bool {
        !self.is_in_service && now - self.since > DEAD_AFTER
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
