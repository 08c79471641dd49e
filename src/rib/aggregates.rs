//! Aggregates, each originated while some more specific prefix has a usable path.

use ipnet::IpNet;

use super::Rib;
use super::path::{Local, Path, Source};
use crate::store::PrefixId;
use crate::types::Family;
use crate::wire::{Aggregator, Attributes};

fn is_inside(prefix: &IpNet, aggregate: &IpNet) -> bool {
    aggregate.prefix_len() < prefix.prefix_len() && aggregate.contains(prefix)
}

impl Rib {
    pub(super) fn is_summarised(&self, prefix: &IpNet) -> bool {
        self.config.aggregates.iter().any(|it| it.summary_only && is_inside(prefix, &it.prefix))
    }

    pub(super) fn count_contribution(&mut self, id: PrefixId, contributes: bool) {
        let reachable = &mut self.reachable[Family::of(&self.prefixes[id])];
        let changed = if contributes { reachable.insert(id) } else { reachable.remove(id) };
        if !changed {
            return;
        }
        for index in 0..self.contributors.len() {
            let (aggregate, count) = &mut self.contributors[index];
            if is_inside(&self.prefixes[id], aggregate) {
                *count = if contributes { *count + 1 } else { *count - 1 };
                if *count == usize::from(contributes) {
                    let aggregate = *aggregate;
                    self.set_aggregate(aggregate, contributes);
                }
            }
        }
    }

    /// No aggregate is originated before this, since one that came with its first contributor
    /// would draw traffic for all the others.
    pub fn start_aggregating(&mut self) {
        self.aggregating = true;
        self.recount_aggregates();
    }

    /// Brings the aggregates into line with the config.
    pub(super) fn recount_aggregates(&mut self) {
        if !self.aggregating {
            return;
        }
        for (aggregate, _) in std::mem::take(&mut self.contributors) {
            self.set_aggregate(aggregate, false);
        }
        for aggregate in self.config.clone().aggregates.iter().map(|it| it.prefix) {
            let inside = |id: &PrefixId| is_inside(&self.prefixes[*id], &aggregate);
            let count = self.reachable[Family::of(&aggregate)].iter().filter(inside).count();
            self.contributors.push((aggregate, count));
            self.set_aggregate(aggregate, count > 0);
        }
    }

    fn set_aggregate(&mut self, prefix: IpNet, present: bool) {
        let path = present.then(|| {
            let mut attributes = Attributes::default();
            attributes.edit_rare(|rare| {
                // It drops its contributors' AS paths (RFC 4271 9.2.2.2).
                rare.atomic_aggregate = true;
                rare.aggregator =
                    Some(Aggregator { asn: self.config.asn, address: self.config.router_id.0 });
            });
            self.intern(Path::local(Local::Aggregate, attributes))
        });
        self.set_path(prefix, Source::Local(Local::Aggregate), path.as_ref());
    }
}
