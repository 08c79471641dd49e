//! Pinned paths. Each set of sources has rules that lead to a table of its own, with its own
//! planner. A destination is in that table only while BGP selects the pinned neighbour for it, so
//! when the path fails the look-up falls through to the main table's ECMP.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::Speaker;
use super::kernel::SideTable;
use crate::config::{FIRST_PIN_TABLE, MAX_PIN_SETS, Pins};
use crate::fib::kernel::{Gateway, Place, Rule, Snapshot};
use crate::fib::{self, Fib, Rules};
use crate::rib::Source;
use crate::store::PrefixId;
use crate::types::{Family, Time};

#[derive(Default)]
pub(super) struct Pinning {
    /// One for each entry of `pins`, and for each that an earlier config had.
    pub tables: Vec<SideTable>,
    pub rules: Rules,
    /// Pins, by table, that have given up a neighbour and have yet to take on another.
    narrowed: Vec<(usize, PrefixId)>,
}

impl Pinning {
    pub fn is_moving(&self) -> bool {
        !self.narrowed.is_empty()
    }
}

fn table_number(index: usize) -> u32 {
    FIRST_PIN_TABLE + index as u32
}

fn rules_of(index: usize, pins: &Pins, protocol: u8) -> impl Iterator<Item = Rule> {
    let any = Family::ALL.map(Family::default_route);
    // Merged, since Linux cannot tell a rule for any source from the others of its table.
    let sources = if pins.from.is_empty() { any.to_vec() } else { IpNet::aggregate(&pins.from) };
    sources
        .into_iter()
        .filter(|from| pins.via.keys().any(|to| Family::of(to) == Family::of(from)))
        .map(move |from| Rule { from, table: table_number(index), protocol })
}

impl Speaker {
    pub(super) fn pin_settings(&self, index: usize) -> fib::Settings {
        let main = self.fib_settings();
        // Resilient hashing takes a group for each route, and does nothing for a single path.
        let pins = self.config.steering.pins.get(index);
        let spreads = || pins.is_some_and(|pins| pins.via.values().any(|names| names.len() > 1));
        let buckets = main.buckets.filter(|_| spreads());
        fib::Settings { place: Place { table: table_number(index), ..main.place }, buckets, ..main }
    }

    fn add_pin_tables(&mut self, count: usize) {
        for index in self.pinning.tables.len()..count {
            let fib = Fib::numbered(index + 1, self.pin_settings(index));
            self.pinning.tables.push(SideTable::new(fib));
        }
    }

    pub(super) fn adopt_pins(&mut self, now: Time, snapshot: &Snapshot, earlier: &[Place]) {
        let protocols: Vec<_> = self.places().iter().map(|place| place.protocol).collect();
        let ours = snapshot.nexthops.iter().filter(|found| protocols.contains(&found.protocol));
        let used = ours.filter_map(|found| Fib::number_of(found.id)).max().unwrap_or(0);
        self.add_pin_tables(used.min(MAX_PIN_SETS));
        for (index, table) in self.pinning.tables.iter_mut().enumerate() {
            let in_table = |&place| Place { table: table_number(index), ..place };
            let earlier: Vec<_> = earlier.iter().map(in_table).collect();
            table.fib.adopt(&mut table.prefixes, snapshot, &earlier);
        }
        self.rules_found(now, snapshot);
    }

    pub(super) fn rules_found(&mut self, now: Time, snapshot: &Snapshot) {
        let tables = table_number(0)..table_number(MAX_PIN_SETS);
        let protocols: Vec<_> = self.places().iter().map(|place| place.protocol).collect();
        let is_ours =
            |rule: &Rule| tables.contains(&rule.table) && protocols.contains(&rule.protocol);
        if snapshot.routes.is_some() {
            let ours = snapshot.rules.iter().copied().filter(is_ours);
            self.pinning.rules.found(now, ours);
        }
    }

    /// Brings the rules and every pin into line with the config.
    pub(super) fn configure_pins(&mut self, now: Time) {
        let config = self.config.clone();
        self.pinning.narrowed.clear();
        let all = if self.phase.is_exiting() { &[] } else { &config.steering.pins[..] };
        self.add_pin_tables(all.len());
        let rules = all
            .iter()
            .enumerate()
            .flat_map(|(index, it)| rules_of(index, it, config.kernel.protocol));
        self.pinning.rules.want(now, rules.collect::<BTreeSet<_>>());
        for (index, table) in self.pinning.tables.iter_mut().enumerate() {
            table.serve(now, all.get(index).into_iter().flat_map(|pins| pins.via.keys().copied()));
        }
    }

    /// The route to this prefix has changed, and so may the pins inside it.
    pub(super) fn review_pins(&mut self, changed: IpNet) {
        for (pins, table) in self.config.steering.pins.iter().zip(&mut self.pinning.tables) {
            let inside = pins.via.range(changed..).take_while(|(to, _)| changed.contains(*to));
            inside.for_each(|(to, _)| table.review(to));
        }
    }

    pub(super) fn update_pins(&mut self, now: Time) {
        for (index, id) in std::mem::take(&mut self.pinning.narrowed) {
            self.pinning.tables[index].due.push(id);
        }
        for index in 0..self.pinning.tables.len() {
            for _ in 0..self.pace.slice.div_ceil(self.pinning.tables.len()) {
                let table = &mut self.pinning.tables[index];
                let Some(id) = table.due.pop() else { break };
                let mut gateways = self.pinned_gateways(index, id).unwrap_or_default();
                let fib = &mut self.pinning.tables[index].fib;
                // A neighbour that is no longer a next hop is about to be offered the route, so the
                // pin leaves it at once, and does not wait for the kernel to make a new gateway.
                let old = fib.wanted(id).map_or(&[][..], |want| &want.gateways);
                if old.iter().any(|gateway| !gateways.contains(gateway))
                    && gateways.extract_if(.., |gateway| !old.contains(gateway)).count() > 0
                {
                    self.pinning.narrowed.push((index, id));
                }
                let want = (!gateways.is_empty()).then(|| fib.want(gateways, None));
                fib.set(now, id, want.as_ref());
            }
        }
    }

    /// The pinned neighbours among the next hops of the route that covers the destination, if one does.
    fn pinned_gateways(&self, index: usize, pin: PrefixId) -> Option<Vec<Gateway>> {
        let table = &self.pinning.tables[index];
        let to = table.prefixes[pin];
        let names = self.config.steering.pins.get(index)?.via.get(&to)?;
        let is_adopted = |id| self.rib.adoption().is_waiting(id);
        let mut covering = std::iter::successors(Some(to), IpNet::supernet)
            .filter_map(|it| self.rib.prefixes.find(&it));
        let route = covering.find(|&id| self.rib.is_reachable(id) || is_adopted(id))?;
        let next_hops = &self.fib.wanted(route)?.gateways;
        if is_adopted(route) {
            // The pin was adopted too, and like the route it can only lose next hops for now.
            let pinned = table.fib.wanted(pin)?.gateways.iter().copied();
            return Some(pinned.filter(|gateway| next_hops.contains(gateway)).collect());
        }
        let selection = self.rib.selection(route, &self.fib);
        let pinned = selection.used().filter(|path| {
            matches!(path.source, Source::Neighbor(it) if names.contains(&self.neighbors[it].name))
        });
        Some(pinned.filter_map(|path| path.gateway()).collect())
    }

    /// The pins whose destinations are inside a prefix, in words.
    pub(super) fn describe_pins(&self, within: IpNet) -> Vec<String> {
        let join = |words: Vec<String>| words.join(", ");
        let sets = self.config.steering.pins.iter().zip(&self.pinning.tables);
        let lines = sets.flat_map(|(pins, table)| {
            let from = join(pins.from.iter().map(IpNet::to_string).collect());
            let from = if from.is_empty() { "anywhere".into() } else { from };
            let matching = pins.via.iter().filter(move |(to, _)| within.contains(*to));
            matching.map(move |(to, names)| {
                let in_use =
                    table.prefixes.find(to).and_then(|id| table.fib.installed(id)).is_some();
                let state = if in_use { "in use" } else { "fallen back to ECMP" };
                format!(
                    "pinned from {from} to {to} via {}: {state}",
                    join(names.iter().cloned().collect())
                )
            })
        });
        lines.collect()
    }
}
