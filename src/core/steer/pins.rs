//! Pinned paths.
//!
//! Each set of sources has policy rules that lead to a table of its own. A destination is in that
//! table only while BGP selects the pinned neighbor for it. So when the path fails, the kernel's
//! look-up falls through to the main table and its ECMP.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use crate::fib::backend::Rule;
use crate::fib::{FIRST_POLICY_TABLE, Fib, Table};
use crate::nexthop::{Forwarding, Gateway, NextHopSets};
use crate::rib::{Rib, Source};
use crate::types::{Family, NeighborId, Time};

/// The pinned paths of one set of sources, as configured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pins {
    /// Sorted. Empty for any source.
    pub from: Vec<IpNet>,
    /// For each destination, the names of the neighbors to send it to.
    pub via: BTreeMap<IpNet, BTreeSet<String>>,
}

impl Pins {
    fn rules(&self, index: u8, protocol: u8) -> impl Iterator<Item = Rule> {
        let any = Family::ALL.map(Family::default_route);
        // Merged, since Linux cannot tell a rule for any source from the others of its table.
        let sources =
            if self.from.is_empty() { any.to_vec() } else { IpNet::aggregate(&self.from) };
        sources
            .into_iter()
            .filter(|from| self.via.keys().any(|to| Family::of(to) == Family::of(from)))
            .map(move |from| Rule { from, table: FIRST_POLICY_TABLE + u32::from(index), protocol })
    }
}

/// A bit for each table that pins some destination to several neighbors. The others have no use for
/// resilient hashing, which takes a group for each route.
pub fn multipath_tables(sets: &[Pins]) -> u64 {
    let is_multipath = |pins: &Pins| pins.via.values().any(|names| names.len() > 1);
    sets.iter().enumerate().map(|(index, pins)| u64::from(is_multipath(pins)) << index).sum()
}

/// One destination in one table.
type Pin = (u8, IpNet);

pub struct PinnedPaths {
    tables: Vec<Pins>,
    sets: NextHopSets,
    /// The pins to decide again.
    due: BTreeSet<Pin>,
}

impl PinnedPaths {
    pub fn new(sets: NextHopSets) -> PinnedPaths {
        PinnedPaths { tables: Vec::new(), sets, due: BTreeSet::new() }
    }

    pub fn configure(&mut self, now: Time, tables: &[Pins], protocol: u8, fib: &mut Fib) {
        fib.retain(now, |table, to| match table {
            Table::Policy(index) => {
                tables.get(usize::from(index)).is_some_and(|it| it.via.contains_key(to))
            }
            Table::Main | Table::LastResort => true,
        });
        let numbered = || tables.iter().zip(0..);
        fib.set_policy_rules(
            numbered().flat_map(|(pins, index)| pins.rules(index, protocol)).collect(),
        );
        self.due = numbered()
            .flat_map(|(pins, index)| pins.via.keys().map(move |&to| (index, to)))
            .collect();
        self.tables = tables.to_vec();
    }

    /// The main table's route to this prefix has changed, and so may the pins inside it.
    pub fn route_changed(&mut self, prefix: IpNet) {
        for (pins, index) in self.tables.iter().zip(0..) {
            let inside = pins.via.range(prefix..).take_while(|(to, _)| prefix.contains(*to));
            self.due.extend(inside.map(|(&to, _)| (index, to)));
        }
    }

    pub fn has_work(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn work<'a>(
        &mut self,
        now: Time,
        slice: usize,
        rib: &Rib,
        fib: &mut Fib,
        name_of: impl Fn(NeighborId) -> &'a str,
    ) {
        let mut half_moved = Vec::new();
        for _ in 0..slice {
            let Some(pin @ (index, to)) = self.due.pop_first() else { break };
            let current = fib.forwarding(Table::Policy(index), &to).and_then(Forwarding::next_hops);
            let current = current.map_or(&[][..], |set| &set.gateways);
            let mut gateways = self.gateways(pin, current, rib, &name_of).unwrap_or_default();
            // A neighbor that is no longer a next hop is about to be sent the route, and may then
            // forward to us. So the pin leaves it at once, and takes on a new neighbor only in a
            // second step, which may have to wait for the kernel to make a gateway.
            let loses_one = current.iter().any(|gateway| !gateways.contains(gateway));
            if loses_one && gateways.iter().any(|gateway| !current.contains(gateway)) {
                gateways.retain(|gateway| current.contains(gateway));
                half_moved.push(pin);
            }
            let forwarding =
                (!gateways.is_empty()).then(|| Forwarding::Via(self.sets.even(gateways, None)));
            fib.set(now, Table::Policy(index), to, forwarding.as_ref());
        }
        self.due.extend(half_moved);
    }

    /// The pinned neighbors among the next hops of the route that covers the destination.
    fn gateways<'a>(
        &self,
        (index, to): Pin,
        current: &[Gateway],
        rib: &Rib,
        name_of: impl Fn(NeighborId) -> &'a str,
    ) -> Option<Vec<Gateway>> {
        let (table, names) = (rib.table(), &self.tables[usize::from(index)].via[&to]);
        let mut covering =
            std::iter::successors(Some(to), IpNet::supernet).filter_map(|it| table.find(&it));
        let route = covering.find(|&id| table.is_reachable(id) || rib.adoption().is_waiting(id))?;
        let next_hops = table.next_hops(route)?;
        if rib.adoption().is_waiting(route) {
            // The pin was adopted too, and like the route it can only lose next hops for now.
            return Some(current.iter().copied().filter(|it| next_hops.contains(it)).collect());
        }
        let selection = rib.selection(route);
        let pinned = selection.used().filter(
            |path| matches!(path.source, Source::Neighbor(it) if names.contains(name_of(it))),
        );
        Some(pinned.filter_map(|path| path.gateway()).collect())
    }

    /// The pins whose destinations are inside a prefix, in words.
    pub fn describe(&self, within: IpNet, fib: &Fib) -> Vec<String> {
        let mut lines = Vec::new();
        for (pins, index) in self.tables.iter().zip(0..) {
            let from: Vec<_> = pins.from.iter().map(IpNet::to_string).collect();
            let from = if from.is_empty() { "anywhere".into() } else { from.join(", ") };
            for (to, names) in pins.via.iter().filter(|(to, _)| within.contains(*to)) {
                let names = Vec::from_iter(names.iter().map(String::as_str)).join(", ");
                let state = match fib.kernel_entry(Table::Policy(index), to) {
                    Some(_) => "in use",
                    None => "fallen back to ECMP",
                };
                lines.push(format!("pinned from {from} to {to} via {names}: {state}"));
            }
        }
        lines
    }
}
