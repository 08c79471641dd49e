//! The one settle deadline of each prefix.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::rules::Reach;
use crate::store::PrefixId;
use crate::types::Time;

/// Steady churn cannot hold an offer back for more than about this many settle times.
const MAX_POSTPONEMENTS: u8 = 8;

#[derive(Default)]
pub(super) struct Settling {
    deadline: Time,
    postponements: u8,
    pub running: bool,
    /// The deadline has passed, and the offers have yet to be made.
    pub over: bool,
    /// The prefix is in doubt while it is farther from this origin than it was.
    pub doubt: Option<Reach>,
    /// Neighbours hold an offer that has since been swapped like for like.
    pub swapped: bool,
    /// A neighbour has withdrawn or lengthened its path since the offers were last made.
    pub retreat: bool,
    /// The paths in use have just been drained, and no undrained one may replace them yet.
    pub staying: bool,
}

/// Has one entry for each running deadline, at or before it.
#[derive(Default)]
pub(super) struct Deadlines(BinaryHeap<Reverse<(Time, PrefixId)>>);

impl Deadlines {
    pub fn restart(&mut self, id: PrefixId, settling: &mut Settling, deadline: Time) {
        (settling.deadline, settling.over) = (deadline, false);
        if !std::mem::replace(&mut settling.running, true) {
            settling.postponements = 0;
            self.0.push(Reverse((deadline, id)));
        }
    }

    pub fn next(&self) -> Option<Time> {
        self.0.peek().map(|&Reverse((at, _))| at)
    }

    /// Give the prefix to [`Deadlines::expire`].
    pub fn pop_due(&mut self, now: Time) -> Option<PrefixId> {
        self.next().filter(|&at| at <= now)?;
        self.0.pop().map(|Reverse((_, id))| id)
    }

    /// Returns false if the deadline has moved on meanwhile.
    pub fn expire(&mut self, now: Time, id: PrefixId, settling: &mut Settling) -> bool {
        if settling.deadline > now && settling.postponements < MAX_POSTPONEMENTS {
            settling.postponements += 1;
            self.0.push(Reverse((settling.deadline, id)));
            return false;
        }
        (settling.running, settling.over, settling.doubt) = (false, true, None);
        settling.staying = false;
        true
    }
}
