//! Pinned paths.
//!
//! Each set of sources has policy rules that lead to a table of its own. Pins for any source are
//! plain host routes, since no chip follows a rule. A pin has its route only while BGP selects the
//! pinned neighbor for it. So when the path fails, the look-up falls through to BGP's ECMP.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use crate::fib::backend::{Place, Rule};
use crate::fib::{FIRST_POLICY_TABLE, Fib, Table};
use crate::nexthop::{Forwarding, Gateway, NextHopSets};
use crate::rib::Rib;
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
            .map(move |from| Rule {
                from,
                port: None,
                table: FIRST_POLICY_TABLE + u32::from(index),
                protocol,
            })
    }
}

/// The table of each entry. One for any source needs rules too if an entry with sources follows,
/// which it has to win over, or if BGP's own routes have the best metric.
fn tables(entries: &[Pins], main: Place) -> Vec<Table> {
    let first_plain = match main.metric {
        Place::OVERRIDE_METRIC => entries.len(),
        _ => entries.iter().rposition(|pins| !pins.from.is_empty()).map_or(0, |index| index + 1),
    };
    let table =
        |index| if index < first_plain { Table::Policy(index as u8) } else { Table::Override };
    (0..entries.len()).map(table).collect()
}

/// A bit for each policy table that pins some destination to several neighbors, and the same for
/// the plain pins. The others have no use for resilient hashing, which takes a group for each route.
pub fn multipath_tables(entries: &[Pins], main: Place) -> (u64, bool) {
    let is_multipath = |pins: &Pins| pins.via.values().any(|names| names.len() > 1);
    let multipath = entries.iter().zip(tables(entries, main)).filter(|(it, _)| is_multipath(it));
    multipath.fold((0, false), |(bits, plain), (_, table)| match table {
        Table::Policy(index) => (bits | 1 << index, plain),
        _ => (bits, true),
    })
}

/// One destination in one table.
type Pin = (Table, IpNet);

pub struct PinnedPaths {
    entries: Vec<(Pins, Table)>,
    sets: NextHopSets,
    /// The pins to decide again.
    due: BTreeSet<Pin>,
}

impl PinnedPaths {
    pub fn new(sets: NextHopSets) -> PinnedPaths {
        PinnedPaths { entries: Vec::new(), sets, due: BTreeSet::new() }
    }

    pub fn configure(&mut self, now: Time, entries: &[Pins], fib: &mut Fib) {
        let main = fib.place();
        self.entries = entries.iter().cloned().zip(tables(entries, main)).collect();
        let mut rules = BTreeSet::new();
        self.due.clear();
        for ((pins, table), index) in self.entries.iter().zip(0..) {
            self.due.extend(pins.via.keys().map(|&to| (*table, to)));
            if *table == Table::Policy(index) {
                rules.extend(pins.rules(index, main.protocol));
                continue;
            }
            // Version 0.1.0 leaves these pins in a policy table too.
            for to in pins.via.keys() {
                if let Some(kept) = fib.forwarding(Table::Policy(index), to).cloned() {
                    fib.set(now, *table, *to, Some(&kept));
                }
            }
        }
        fib.set_policy_rules(rules);
    }

    pub fn has(&self, table: Table, to: &IpNet) -> bool {
        self.neighbors((table, *to)).next().is_some()
    }

    /// Those that each entry names for the pin, in order.
    fn neighbors(&self, (table, to): Pin) -> impl Iterator<Item = &BTreeSet<String>> {
        self.entries.iter().filter(move |it| it.1 == table).filter_map(move |it| it.0.via.get(&to))
    }

    /// The main table's route to this prefix has changed, and so may the pins inside it.
    pub fn route_changed(&mut self, prefix: IpNet) {
        for (pins, table) in &self.entries {
            let inside = pins.via.range(prefix..).take_while(|(to, _)| prefix.contains(*to));
            self.due.extend(inside.map(|(&to, _)| (*table, to)));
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
            let Some(pin @ (table, to)) = self.due.pop_first() else { break };
            let current = fib.forwarding(table, &to).and_then(Forwarding::next_hops);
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
            fib.set(now, table, to, forwarding.as_ref());
        }
        self.due.extend(half_moved);
    }

    /// The pinned neighbors among the next hops of the route that covers the destination.
    fn gateways<'a>(
        &self,
        pin @ (_, to): Pin,
        current: &[Gateway],
        rib: &Rib,
        name_of: impl Fn(NeighborId) -> &'a str,
    ) -> Option<Vec<Gateway>> {
        let table = rib.table();
        let mut covering =
            std::iter::successors(Some(to), IpNet::supernet).filter_map(|it| table.find(&it));
        let route = covering.find(|&id| table.is_reachable(id) || rib.adoption().is_waiting(id))?;
        let next_hops = table.next_hops(route)?;
        if rib.adoption().is_waiting(route) {
            // The pin was adopted too, and like the route it can only lose next hops for now.
            return Some(current.iter().copied().filter(|it| next_hops.contains(it)).collect());
        }
        let used = rib.selection(route).used_gateways();
        let among = |names: &BTreeSet<String>| {
            let pinned = used.iter().filter(|(neighbor, _)| names.contains(name_of(*neighbor)));
            Vec::from_iter(pinned.map(|&(_, gateway)| gateway))
        };
        self.neighbors(pin).map(among).find(|gateways| !gateways.is_empty())
    }

    /// How many are in use.
    pub fn count(&self, fib: &Fib) -> usize {
        let plain = self.entries.iter().filter(|(_, table)| *table == Table::Override);
        let plain = BTreeSet::from_iter(plain.flat_map(|(pins, _)| pins.via.keys()));
        plain.iter().filter(|to| fib.kernel_entry(Table::Override, to).is_some()).count()
            + fib.route_count(|table| matches!(table, Table::Policy(_)))
    }

    /// The pins whose destinations are inside a prefix, in words.
    pub fn describe(&self, within: IpNet, fib: &Fib) -> Vec<String> {
        let mut lines = Vec::new();
        for (pins, table) in &self.entries {
            let from: Vec<_> = pins.from.iter().map(IpNet::to_string).collect();
            let from = if from.is_empty() { "anywhere".into() } else { from.join(", ") };
            for (to, names) in pins.via.iter().filter(|(to, _)| within.contains(*to)) {
                let names = Vec::from_iter(names.iter().map(String::as_str)).join(", ");
                let state = match fib.kernel_entry(*table, to) {
                    Some(_) => "in use",
                    None => "fallen back to ECMP",
                };
                lines.push(format!("pinned from {from} to {to} via {names}: {state}"));
            }
        }
        lines
    }
}
