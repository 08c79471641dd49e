//! Aggregates, each originated while some more specific prefix has a usable path.

use ipnet::IpNet;

use super::settings::{Aggregate, Settings};
use super::table::Table;
use crate::types::Family;
use crate::wire::{Aggregator, Attributes};

/// An aggregate's prefix, and whether it is now to be originated.
pub(super) type Change = (IpNet, bool);

#[derive(Default)]
pub(super) struct Aggregates {
    /// Each aggregate, with the number of its contributors.
    counts: Vec<(Aggregate, usize)>,
    /// At a cold start none is originated, since one that came with its first contributor would
    /// draw traffic for all the others.
    pub have_started: bool,
}

impl Aggregates {
    /// Takes new settings.
    pub fn recount(&mut self, settings: &Settings, table: &Table) -> Vec<Change> {
        let mut changes: Vec<_> =
            self.counts.drain(..).map(|(old, _)| (old.prefix, false)).collect();
        for &aggregate in settings.aggregates.iter().filter(|_| self.have_started) {
            let reachable = table.reachable(Family::of(&aggregate.prefix)).iter();
            let count = reachable.filter(|&id| aggregate.covers(&table.prefixes()[id])).count();
            self.counts.push((aggregate, count));
            changes.push((aggregate.prefix, count > 0));
        }
        changes
    }

    /// A prefix has gained its first usable path, or lost its last.
    pub fn count(&mut self, prefix: &IpNet, is_reachable: bool) -> Vec<Change> {
        let mut changes = Vec::new();
        for (aggregate, count) in self.counts.iter_mut().filter(|(it, _)| it.covers(prefix)) {
            let was_originated = *count > 0;
            *count = if is_reachable { *count + 1 } else { *count - 1 };
            if was_originated != (*count > 0) {
                changes.push((aggregate.prefix, is_reachable));
            }
        }
        changes
    }
}

/// It drops its contributors' AS paths, and says so (RFC 4271 9.2.2.2).
pub(super) fn attributes(settings: &Settings) -> Attributes {
    let mut attributes = Attributes::default();
    attributes.edit_rare(|rare| {
        rare.atomic_aggregate = true;
        rare.aggregator = Some(Aggregator { asn: settings.asn, address: settings.router_id.0 });
    });
    attributes
}
