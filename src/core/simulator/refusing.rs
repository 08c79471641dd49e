//! What a model kernel can be made to refuse, as an old, full or contested Linux does.

use ipnet::IpNet;

use crate::fib::backend::{Mode, Op, Target};
use crate::types::IfIndex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusing {
    /// Gateways on this port.
    Gateways(IfIndex),
    Groups,
    WeightedGroups,
    ResilientGroups,
    /// New members or weights for a group that exists.
    GroupChanges,
    /// Routes to this prefix that forward.
    Route(IpNet),
    Rules,
    /// All but deletions, as when memory has run out.
    Everything,
}

impl Refusing {
    pub(super) fn forbids(self, op: &Op) -> bool {
        match (self, op) {
            (Refusing::Gateways(port), Op::Gateway { gateway, .. }) => gateway.port == port,
            (Refusing::WeightedGroups, Op::Group { spread, .. }) => !spread.weights.is_empty(),
            (Refusing::ResilientGroups, Op::Group { spread, .. }) => spread.buckets.is_some(),
            (Refusing::GroupChanges, Op::Group { mode, .. }) => *mode == Mode::Replace,
            (Refusing::Route(refused), Op::Route { prefix, target, .. }) => {
                *prefix == refused && *target != Target::Discard
            }
            (Refusing::Groups, Op::Group { .. }) | (Refusing::Rules, Op::Rule(_)) => true,
            (_, Op::DeleteNexthop(_) | Op::DeleteRoute { .. } | Op::DeleteRule(_)) => false,
            _ => self == Refusing::Everything,
        }
    }
}
