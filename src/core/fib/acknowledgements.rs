//! Follows the routes that have been written until a chip says that it has them.
//!
//! A chip is programmed some time after the kernel or fpmsyncd has taken a route, and may have no
//! room for it. fpmsyncd then says nothing at all, so silence counts as a refusal.

use std::collections::VecDeque;
use std::time::Duration;

use hashbrown::HashMap;

use super::Destination;
use crate::nexthop::Installation;
use crate::types::Time;

struct Awaited {
    /// Of its latest write.
    written: Time,
    /// That followed a write which was still awaited, and the next answer may be for either.
    is_ambiguous: bool,
    is_missing: bool,
}

pub struct Acknowledgements {
    pub timeout: Duration,
    awaited: HashMap<Destination, Awaited>,
    /// The writes, oldest first. Some have been answered or repeated since.
    writes: VecDeque<(Time, Destination)>,
    /// No wait runs out before this time, or with `None` at all.
    counts_from: Option<Time>,
    missing: usize,
    changed: VecDeque<Destination>,
}

impl Acknowledgements {
    pub fn new(timeout: Duration) -> Acknowledgements {
        let (awaited, writes, missing, changed) = Default::default();
        Acknowledgements {
            timeout,
            awaited,
            writes,
            counts_from: Some(Time::START),
            missing,
            changed,
        }
    }

    /// No answers are to be expected before this time, or with `None` until further notice.
    pub fn expect_from(&mut self, time: Option<Time>) {
        self.counts_from = time;
    }

    pub fn written(&mut self, now: Time, destination: Destination) {
        let earlier = self.awaited.get(&destination);
        let is_missing = earlier.is_some_and(|it| it.is_missing);
        self.awaited.insert(
            destination,
            Awaited { written: now, is_ambiguous: earlier.is_some(), is_missing },
        );
        self.writes.push_back((now, destination));
    }

    /// The route has been written again just as it was.
    pub fn repeated(&mut self, now: Time, destination: Destination) {
        if let Some(awaited) = self.awaited.get_mut(&destination) {
            (awaited.written, awaited.is_ambiguous) = (now, false);
            self.writes.push_back((now, destination));
        }
    }

    /// Whether an answer for the prefix could be for an earlier write than the latest.
    pub fn is_ambiguous(&self, destination: &Destination) -> bool {
        self.awaited.get(destination).is_some_and(|it| it.is_ambiguous)
    }

    /// The chip has the route, or it has been deleted.
    pub fn settle(&mut self, destination: Destination) {
        if let Some(awaited) = self.awaited.remove(&destination) {
            self.missing -= usize::from(awaited.is_missing);
            self.changed.push_back(destination);
        }
    }

    /// The chip does not have the route.
    pub fn refuse(&mut self, now: Time, destination: Destination) {
        let fresh = Awaited { written: now, is_ambiguous: false, is_missing: false };
        if !std::mem::replace(
            &mut self.awaited.entry(destination).or_insert(fresh).is_missing,
            true,
        ) {
            self.missing += 1;
            self.changed.push_back(destination);
        }
    }

    pub fn expire(&mut self, now: Time) {
        while let Some(&(written, destination)) = self.writes.front() {
            if self.awaited.get(&destination).is_some_and(|it| it.written == written) {
                if self.next_deadline().is_none_or(|at| at > now) {
                    return;
                }
                self.refuse(now, destination);
            }
            self.writes.pop_front();
        }
        self.writes.shrink_to_fit();
        self.awaited.shrink_to_fit();
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Some(self.writes.front()?.0.max(self.counts_from?) + self.timeout)
    }

    pub fn installation(&self, destination: &Destination) -> Installation {
        match self.awaited.get(destination) {
            None => Installation::Installed,
            Some(awaited) if awaited.is_missing => Installation::Refused,
            Some(_) => Installation::Pending,
        }
    }

    /// A route whose [`installation`](Self::installation) has changed other than by a write.
    pub fn poll_changed(&mut self) -> Option<Destination> {
        self.changed.pop_front()
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// How many routes the chip has yet to confirm, the missing among them.
    pub fn awaited_count(&self) -> usize {
        self.awaited.len()
    }

    pub fn missing_count(&self) -> usize {
        self.missing
    }

    /// What to tell an operator, if any route is missing.
    pub fn fault(&self) -> Option<String> {
        let missing = self.awaited.iter().filter(|(_, it)| it.is_missing);
        let example = missing.take(self.missing).map(|(destination, _)| destination).min()?;
        Some(format!(
            "the chip has not taken {} routes, such as {example}, so they are not advertised; \
             check whether its tables are full",
            self.missing
        ))
    }
}
