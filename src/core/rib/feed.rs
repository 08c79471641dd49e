//! The changes of the Adj-RIBs-In, in order, for whoever keeps a copy of them.

use ipnet::IpNet;

use crate::store::PrefixId;
use crate::types::NeighborId;

#[derive(Clone, Copy, Debug)]
pub struct PathChange {
    pub neighbor: NeighborId,
    /// After a removal, the id may come to stand for another prefix.
    pub id: PrefixId,
    pub prefix: IpNet,
    pub kind: PathChangeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathChangeKind {
    Announced,
    /// What was received is the same, and what import makes of it may not be.
    Reimported,
    Removed,
}

/// It records nothing until it is turned on.
#[derive(Default)]
pub struct Feed(Option<Vec<PathChange>>);

impl Feed {
    pub fn set_on(&mut self, is_on: bool) {
        self.0 = is_on.then(|| self.take());
    }

    #[inline]
    pub(super) fn push(&mut self, change: impl FnOnce() -> PathChange) {
        if let Some(changes) = &mut self.0 {
            changes.push(change());
        }
    }

    pub fn take(&mut self) -> Vec<PathChange> {
        self.0.as_mut().map(std::mem::take).unwrap_or_default()
    }
}
