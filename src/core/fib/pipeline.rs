//! The batches of operations on their way to the back end, which answers them in order.

use hashbrown::HashMap;
use ipnet::IpNet;

use super::backend::{Op, Place};

/// The number of a batch. The first is 1, so the default counts as answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Batch(u64);

/// Totals since the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub operations: u64,
    pub refusals: u64,
    /// Entries that an audit found missing or altered.
    pub repairs: u64,
}

/// What has been written while the kernel's routes are being read and compared.
#[derive(Default)]
pub(super) struct Written {
    /// How often, by prefix, table and metric.
    routes: HashMap<(IpNet, u32, u32), usize>,
    pub has_deleted: bool,
}

impl Written {
    pub fn contains(&self, prefix: IpNet, place: Place) -> bool {
        self.routes.get(&(prefix, place.table, place.metric)).is_some_and(|&writes| writes > 0)
    }

    fn writes_of(&mut self, op: &Op) -> Option<&mut usize> {
        let (Op::Route { prefix, place, .. } | Op::DeleteRoute { prefix, place }) = *op else {
            return None;
        };
        Some(self.routes.entry((prefix, place.table, place.metric)).or_default())
    }
}

#[derive(Default)]
pub(super) struct Pipeline {
    /// The batch that is being filled.
    ops: Vec<Op>,
    sent: u64,
    answered: u64,
    /// `Some` has it recorded.
    pub written: Option<Written>,
}

impl Pipeline {
    /// Returns the batch that will carry the operation.
    pub fn push(&mut self, op: Op) -> Batch {
        if let Some(written) = &mut self.written {
            written.writes_of(&op).into_iter().for_each(|writes| *writes += 1);
            written.has_deleted |= matches!(op, Op::DeleteRoute { .. } | Op::DeleteNexthop(_));
        }
        self.ops.push(op);
        self.open_batch()
    }

    /// A refused operation has written nothing.
    pub fn record_refusal(&mut self, op: &Op) {
        if let Some(writes) = self.written.as_mut().and_then(|written| written.writes_of(op)) {
            *writes -= 1;
        }
    }

    pub fn open_batch(&self) -> Batch {
        Batch(self.sent + 1)
    }

    /// How many operations the open batch has.
    pub fn unsent(&self) -> usize {
        self.ops.len()
    }

    /// Closes the open batch, unless it is empty.
    pub fn send(&mut self) -> Option<Vec<Op>> {
        if self.ops.is_empty() {
            return None;
        }
        self.sent += 1;
        Some(std::mem::take(&mut self.ops))
    }

    pub fn record_answer(&mut self) {
        self.answered += 1;
    }

    /// How many batches the back end has yet to answer.
    pub fn outstanding(&self) -> u64 {
        self.sent - self.answered
    }

    pub fn is_answered(&self, batch: Batch) -> bool {
        batch.0 <= self.answered
    }

    pub fn is_empty(&self) -> bool {
        self.ops.is_empty() && self.outstanding() == 0
    }
}
