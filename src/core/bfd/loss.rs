//! Measures a link's loss by BFD's Poll Sequences (RFC 5880 6.5).
//!
//! Every second periodic packet is a Poll, and any implementation answers each Poll with one Final.
//! So the Finals that never come count the packets lost, in either direction. Gaps between arrivals
//! would show one direction only, and could not tell a lost packet from a busy neighbor. A busy
//! neighbor's Finals are merely late.

/// A link that loses nothing is reported once for so many Polls.
const POLLS_A_REPORT: u32 = 32;
/// While Finals are missing, the next sequence waits for so many of the neighbor's packets. They may
/// just have a long way, or be held up with all that it sends.
const PATIENCE: u8 = 3;

/// What BFD has learned of a link since its last report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BfdReport {
    pub polls: u32,
    pub lost: u32,
    /// The session is back after a failure in which packets were lost. A neighbor that only
    /// stalled answers every Poll in the end.
    pub had_outage: bool,
    /// The neighbor's packets arrive, but it has not heard ours.
    pub is_unheard: bool,
}

impl BfdReport {
    pub fn add(&mut self, later: BfdReport) {
        self.polls = self.polls.saturating_add(later.polls);
        self.lost = self.lost.saturating_add(later.lost);
        self.had_outage |= later.had_outage;
        self.is_unheard |= later.is_unheard;
    }
}

#[derive(Debug, Default)]
pub(super) struct LossMeter {
    /// A Poll Sequence is under way: no Final has come since the last Poll.
    is_polling: bool,
    was_last_a_poll: bool,
    /// The other packets that have come since the last Final.
    heard_since_final: u8,
    /// The Polls that are neither answered nor reported as lost. It is below zero once one that
    /// was reported has been answered after all, which makes up for the next.
    unanswered: i32,
    unreported_polls: u32,
}

impl LossMeter {
    pub fn is_polling(&self) -> bool {
        self.is_polling
    }

    pub fn wants_poll(&self) -> bool {
        self.is_polling
            || !self.was_last_a_poll && (self.unanswered <= 0 || self.heard_since_final >= PATIENCE)
    }

    /// What is still unanswered as a new sequence begins counts as lost.
    pub fn sent(&mut self, is_poll: bool) -> Option<BfdReport> {
        self.was_last_a_poll = is_poll;
        if !is_poll {
            return None;
        }
        let is_due = self.unanswered > 0 || self.unreported_polls >= POLLS_A_REPORT;
        let report = (!self.is_polling && is_due).then(|| {
            let lost = self.unanswered.max(0);
            self.unanswered -= lost;
            let polls = std::mem::take(&mut self.unreported_polls);
            BfdReport { polls, lost: lost.unsigned_abs(), ..BfdReport::default() }
        });
        self.is_polling = true;
        self.unanswered = self.unanswered.saturating_add(1);
        self.unreported_polls = self.unreported_polls.saturating_add(1);
        report
    }

    pub fn received(&mut self, is_final: bool) {
        // A neighbor that sends Finals unasked must not hide later loss.
        const MOST_CREDIT: i32 = 4;
        if is_final {
            (self.is_polling, self.heard_since_final) = (false, 0);
            self.unanswered = (self.unanswered - 1).max(-MOST_CREDIT);
        } else {
            self.heard_since_final = self.heard_since_final.saturating_add(1);
        }
    }

    /// Starts afresh as the session comes up, and says whether the link was to blame for its failure.
    pub fn restart(&mut self) -> Option<BfdReport> {
        let had_outage = std::mem::take(self).unanswered > 0;
        had_outage.then_some(BfdReport { had_outage, ..BfdReport::default() })
    }
}
