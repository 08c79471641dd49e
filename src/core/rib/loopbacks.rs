//! Holds back a far switch's loopback until we can forward all that lies behind it.
//!
//! With reflection, the route to leaf3's loopback draws the traffic for all of leaf3's prefixes.
//! A spine whose link to leaf3 has just returned hears of that loopback first. If it passed that on
//! at once, the other leaves would send it packets for prefixes that it has yet to install.
//!
//! So a new or shorter path to a loopback is advertised only when the neighbors have sent their
//! tables and the kernel has caught up. A withdrawal or a longer path never waits.

use std::time::Duration;

use ipnet::IpNet;

use super::anchor::Marking;
use super::path::Path;
use super::selection::Selection;
use crate::store::{PrefixId, PrefixSet};
use crate::types::Time;

/// A table that never comes to rest must not keep a link out of use.
const LONGEST_HOLD: Duration = Duration::from_secs(3);

/// Which neighbors are still to send their tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Awaited {
    /// Some downlink, on which the loopbacks below us depend.
    pub downlink: bool,
    /// Every reflector. What lies behind the other loopbacks comes from those.
    pub reflectors: bool,
}

#[derive(Default)]
pub(super) struct HeldLoopbacks {
    /// Only a switch that is between others, in a fabric with reflectors, holds any.
    pub is_on: bool,
    rising: PrefixSet,
    others: PrefixSet,
    until: Option<Time>,
}

impl HeldLoopbacks {
    /// Whether the selection has to wait, if `advertised` is what the neighbors have.
    #[inline]
    pub fn holds(
        &mut self,
        now: Time,
        id: PrefixId,
        prefix: &IpNet,
        advertised: Option<&Path>,
        selection: &Selection,
    ) -> bool {
        let is_loopback =
            prefix.prefix_len() == prefix.max_prefix_len() && selection.marking == Marking::Kept;
        let is_better = |best: &Path| {
            !best.is_recursive() && advertised.is_none_or(|old| best.distance() < old.distance())
        };
        let is_held = is_loopback && selection.best.as_deref().is_some_and(is_better);
        self.rising.set(id, is_held && selection.rising);
        self.others.set(id, is_held && !selection.rising);
        if is_held {
            self.until.get_or_insert(now + LONGEST_HOLD);
        }
        is_held
    }

    pub fn count(&self) -> usize {
        self.rising.len() + self.others.len()
    }

    /// Returns those that may be advertised now. `is_installed` says that all else has been.
    pub fn release(&mut self, now: Time, awaited: Awaited, is_installed: bool) -> PrefixSet {
        let is_overdue = self.until.is_some_and(|until| until <= now) || !self.is_on;
        let mut released = PrefixSet::default();
        for (held, is_awaited) in
            [(&mut self.rising, awaited.downlink), (&mut self.others, awaited.reflectors)]
        {
            if is_overdue || is_installed && !is_awaited {
                released.add_all(&std::mem::take(held));
            }
        }
        if self.count() == 0 {
            self.until = None;
        }
        released
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.until
    }
}
