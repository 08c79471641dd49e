//! Where the connection to fpmsyncd stands, and when what the chip holds from before may be swept.
//!
//! Each connection is sent every route again. What is then left over is stale, but only once the
//! neighbors have sent their tables.

use std::time::Duration;

use crate::types::Time;

/// How long routes from before our start stay for neighbors that have not connected. In a warm
/// restart it is as long as fpmsyncd itself waits.
const ABSENCE: Duration = Duration::from_secs(10);
const WARM_ABSENCE: Duration = Duration::from_secs(120);
/// How long fpmsyncd may take to reconcile, once it has been told that the table is complete.
const RECONCILIATION: Duration = Duration::from_secs(10);
/// fpmsyncd answers a route up to half a second before it passes earlier writes on.
const AGE: Duration = Duration::from_secs(1);

/// How much of their tables the neighbors have sent since our start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Heard {
    Part,
    /// All, but for those that have not connected.
    AllButAbsent,
    All,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// No connection has been made yet, so the FIB is empty, and what the chip holds is not known.
    Unknown,
    /// Routes from before our start may still be needed. With a time, absent neighbors count too.
    Partial(Option<Time>),
    Complete,
}

pub(super) enum Link {
    Down(String),
    /// The routes are being written again, and then the strays are deleted.
    Resending {
        is_warm: bool,
    },
    Up,
}

pub(super) struct Resync {
    progress: Progress,
    link: Link,
    /// When a warm fpmsyncd will have reconciled.
    reconciled_at: Option<Time>,
    aged_at: Time,
    connections: u64,
}

impl Resync {
    pub fn new() -> Resync {
        Resync {
            progress: Progress::Unknown,
            link: Link::Down("connecting".into()),
            reconciled_at: None,
            aged_at: Time::START,
            connections: 0,
        }
    }

    /// Returns whether it is the first connection.
    pub fn connected(&mut self, now: Time, is_warm: bool) -> bool {
        (self.connections, self.aged_at) = (self.connections + 1, now);
        let is_first = !self.knows_chip();
        if is_first {
            let absence = if is_warm { WARM_ABSENCE } else { ABSENCE };
            self.progress = Progress::Partial(Some(now + absence));
        }
        is_first
    }

    pub fn disconnected(&mut self, reason: String) {
        (self.link, self.reconciled_at) = (Link::Down(reason), None);
    }

    pub fn begin_resending(&mut self, is_warm: bool) {
        (self.link, self.reconciled_at) = (Link::Resending { is_warm }, None);
    }

    /// Some routes have turned stale since the last sweep.
    pub fn sweep_again(&mut self) {
        self.link = Link::Resending { is_warm: false };
    }

    /// Whether stale routes are to be deleted, once all that is wanted has been written.
    pub fn may_sweep(&self) -> bool {
        matches!(self.link, Link::Resending { .. }) && self.progress == Progress::Complete
    }

    /// Returns when fpmsyncd will have reconciled, if it is in a warm restart.
    pub fn finish_resending(&mut self, now: Time) -> Option<Time> {
        let Link::Resending { is_warm: true } = std::mem::replace(&mut self.link, Link::Up) else {
            return None;
        };
        self.reconciled_at = Some(now + RECONCILIATION);
        self.reconciled_at
    }

    /// Returns true once, when that time has come.
    pub fn take_reconciled(&mut self, now: Time) -> bool {
        self.reconciled_at.take_if(|at| *at <= now).is_some()
    }

    /// A route that was sent at this time has been answered. Returns whether that shows that
    /// fpmsyncd has passed on all that it had when this last returned true.
    pub fn answered(&mut self, now: Time, sent: Time) -> bool {
        let has_aged = matches!(self.link, Link::Up) && sent >= self.aged_at + AGE;
        if has_aged {
            self.aged_at = now;
        }
        has_aged
    }

    pub fn heard(&mut self, now: Time, heard: Heard) {
        let Progress::Partial(absence) = &mut self.progress else { return };
        absence.take_if(|until| *until <= now);
        if heard == Heard::All || heard == Heard::AllButAbsent && absence.is_none() {
            self.progress = Progress::Complete;
        }
    }

    pub fn stop_awaiting_table(&mut self) {
        if self.awaits_table() {
            self.progress = Progress::Complete;
        }
    }

    pub fn awaits_table(&self) -> bool {
        matches!(self.progress, Progress::Partial(_))
    }

    /// The first connection tells what it holds.
    pub fn knows_chip(&self) -> bool {
        self.progress != Progress::Unknown
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn is_warm(&self) -> bool {
        matches!(self.link, Link::Resending { is_warm: true }) || self.reconciled_at.is_some()
    }

    pub fn connection_count(&self) -> u64 {
        self.connections
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let absence = if let Progress::Partial(until) = self.progress { until } else { None };
        absence.into_iter().chain(self.reconciled_at).min()
    }
}
