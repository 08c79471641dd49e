//! Lets writes out no faster than fpmsyncd reads them, so that a repair never waits behind many.
//!
//! fpmsyncd passes fewer than 500 writes to Redis at once, and holds 500 or more for up to half a
//! second. So writes leave in *slices*, and only so many are on their way at a time. A slice has
//! arrived when a route in it, or in a later one, is answered. Groups and deletions get no answer,
//! and nor does a route that the chip refuses, so without one a slice arrives after a fixed time.

use std::collections::VecDeque;
use std::time::Duration;

use super::message::Key;
use crate::fib::backend::Op;
use crate::types::Time;

/// Operations in one of the FIB's batches. It has four routine ones outstanding.
pub(super) const BATCH: usize = 48;
/// A slice is added only while fewer messages than this are on their way.
const MOST_ON_THE_WAY: usize = 300;
/// A third of the rate that fpmsyncd is known to keep up.
const TIME_PER_MESSAGE: Duration = Duration::from_micros(200);
/// Nothing counts as being in the chip sooner than this, unless it is answered.
const LEAST_TIME: Duration = Duration::from_millis(10);
/// How long an answer is waited for, while answers are coming.
const PATIENCE: Duration = Duration::from_millis(250);

struct Slice {
    messages: usize,
    routes: Vec<Key>,
    sent: Time,
    ends_batch: bool,
    /// The socket has taken it.
    is_written: bool,
    is_answered: bool,
}

#[derive(Default)]
pub(super) struct Pacer {
    /// Each operation, and whether it is the last of one of the FIB's batches.
    waiting: VecDeque<(Op, bool)>,
    on_the_way: VecDeque<Slice>,
    /// When the slice before those arrived.
    last_arrival: Time,
    is_silent: bool,
}

impl Pacer {
    pub fn push(&mut self, ops: Vec<Op>, is_batch: bool) {
        let count = ops.len();
        self.waiting
            .extend(ops.into_iter().zip(1..).map(|(op, nth)| (op, is_batch && nth == count)));
    }

    /// The operations of the next slice, and whether they end a batch. [`Pacer::sent`] must follow.
    pub fn take_slice(&mut self) -> Option<(Vec<Op>, bool)> {
        if self.on_the_way.iter().map(|slice| slice.messages).sum::<usize>() >= MOST_ON_THE_WAY {
            return None;
        }
        let (mut ops, mut ends_batch) = (Vec::new(), false);
        while !ends_batch
            && ops.len() < BATCH
            && let Some((op, is_last)) = self.waiting.pop_front()
        {
            ops.push(op);
            ends_batch = is_last;
        }
        (!ops.is_empty()).then_some((ops, ends_batch))
    }

    pub fn sent(&mut self, now: Time, messages: usize, routes: Vec<Key>, ends_batch: bool) {
        let is_written = messages == 0;
        let slice =
            Slice { messages, routes, sent: now, ends_batch, is_written, is_answered: false };
        self.on_the_way.push_back(slice);
    }

    /// The socket has taken the oldest slice that it had not.
    pub fn written(&mut self) {
        if let Some(slice) = self.on_the_way.iter_mut().find(|slice| !slice.is_written) {
            slice.is_written = true;
        }
    }

    /// Returns when the slice was sent that this is the first answer for, if it is.
    pub fn answered(&mut self, key: &Key) -> Option<Time> {
        self.is_silent = false;
        let has_it = |slice: &Slice| !slice.is_answered && slice.routes.contains(key);
        let index = self.on_the_way.iter().position(has_it)?;
        self.on_the_way.range_mut(..=index).for_each(|slice| slice.is_answered = true);
        Some(self.on_the_way[index].sent)
    }

    /// When the oldest slice counts as having arrived.
    pub fn next_deadline(&self) -> Option<Time> {
        let slice = self.on_the_way.front().filter(|slice| slice.is_written)?;
        let began = slice.sent.max(self.last_arrival);
        Some(if slice.is_answered || slice.messages == 0 {
            began
        } else if slice.routes.is_empty() || self.is_silent {
            (began + TIME_PER_MESSAGE * slice.messages as u32).max(slice.sent + LEAST_TIME)
        } else {
            began + PATIENCE
        })
    }

    /// Returns how many of the FIB's batches have arrived since the last call.
    pub fn take_arrived(&mut self, now: Time) -> usize {
        let mut batches = 0;
        while self.next_deadline().is_some_and(|at| at <= now)
            && let Some(slice) = self.on_the_way.pop_front()
        {
            self.is_silent |= !slice.is_answered && !slice.routes.is_empty();
            self.last_arrival = now;
            batches += usize::from(slice.ends_batch);
        }
        batches
    }

    /// The connection has ended. Returns how many of the FIB's batches were on their way.
    pub fn give_up(&mut self) -> usize {
        self.is_silent = false;
        self.on_the_way.drain(..).filter(|slice| slice.ends_batch).count()
    }

    /// The FIB has been replaced, and the new one knows nothing of these batches.
    pub fn disown_batches(&mut self) {
        self.waiting.clear();
        self.on_the_way.iter_mut().for_each(|slice| slice.ends_batch = false);
    }

    /// Since when the socket has taken nothing, although there is something to write.
    pub fn blocked_since(&self) -> Option<Time> {
        Some(self.on_the_way.iter().find(|slice| !slice.is_written)?.sent)
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.on_the_way.is_empty()
    }
}
