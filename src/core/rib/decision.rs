//! The words in which an Adj-RIB-Out is told what to do about a prefix.

use std::ops::Range;

use super::export::Suppression;
use super::hunting::Hold;
use crate::nexthop::Installation;
use crate::types::NeighborId;

/// What becomes of one prefix for one neighbor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Advertise,
    Held(Hold),
    Suppressed(Suppression),
}

impl Decision {
    /// Whether a route that the neighbor has from before our restart must go as well.
    pub(super) fn forbids_stale_route(self) -> bool {
        match self {
            Decision::Advertise => false,
            Decision::Held(hold) => matches!(hold, Hold::HoldDown | Hold::Transit),
            Decision::Suppressed(why) => why != Suppression::Family,
        }
    }
}

/// What bears on how a decision is carried out.
#[derive(Clone, Copy)]
pub(super) struct Circumstances {
    pub scope: Scope,
    /// An advertisement that the neighbor already has is to be replaced.
    pub has_changed: bool,
    /// The neighbor may hold a wrong route from before our restart.
    pub may_be_stale: bool,
    pub is_anchor: bool,
}

/// Which Adj-RIBs-Out to bring up to date, and how far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// The kernel does not forward on the new selection yet.
    WithdrawalsOnly,
    /// The kernel has installed or refused the route.
    Everyone,
    /// The selection is as before, but this neighbor's session or settings are new.
    Only(NeighborId),
}

impl Scope {
    /// For a route that has just been handed to the data plane.
    pub fn after(installation: Installation) -> Scope {
        match installation {
            Installation::Pending => Scope::WithdrawalsOnly,
            Installation::Installed | Installation::Refused => Scope::Everyone,
        }
    }

    pub fn neighbors(self, count: usize) -> Range<usize> {
        match self {
            Scope::WithdrawalsOnly | Scope::Everyone => 0..count,
            Scope::Only(neighbor) => neighbor.index()..neighbor.index() + 1,
        }
    }
}
