//! Pinned paths. Each set of sources has rules that lead to a table of its own, with its own
//! planner. A destination is in that table only while BGP selects the pinned neighbour for it, so
//! when the path fails the look-up falls through to the main table's ECMP.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::Speaker;
use super::kernel::Planner;
use crate::config::{FIRST_PIN_TABLE, MAX_PIN_SETS, Pins};
use crate::fib::kernel::{Gateway, Place, Rule, Snapshot};
use crate::fib::{self, Fib, Rules};
use crate::rib::{SLICE, Source, Standing};
use crate::store::{PrefixQueue, Prefixes};
use crate::types::{Family, Time};

pub(super) struct PinTable {
    pub fib: Fib,
    pub prefixes: Prefixes,
    /// It is waiting for the snapshot that the main table has asked for.
    pub shares_audit: bool,
    /// The destinations whose route may have changed.
    due: PrefixQueue,
}

#[derive(Default)]
pub(super) struct Pinning {
    /// One for each entry of `pins`, and for each that an earlier config had.
    pub tables: Vec<PinTable>,
    pub rules: Rules,
}

impl Pinning {
    pub fn has_work(&self) -> bool {
        self.tables.iter().any(|table| !table.due.is_empty())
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
            self.pinning.tables.push(PinTable {
                fib,
                prefixes: Prefixes::default(),
                shares_audit: false,
                due: PrefixQueue::default(),
            });
        }
    }

    pub(super) fn adopt_pins(&mut self, now: Time, snapshot: &Snapshot) {
        let protocol = self.config.kernel.protocol;
        let ours = snapshot.nexthops.iter().filter(|found| found.protocol == protocol);
        let used = ours.filter_map(|found| Fib::number_of(found.id)).max().unwrap_or(0);
        self.add_pin_tables(used.min(MAX_PIN_SETS));
        for table in &mut self.pinning.tables {
            table.fib.adopt(&mut table.prefixes, snapshot);
        }
        self.rules_found(now, snapshot);
    }

    pub(super) fn rules_found(&mut self, now: Time, snapshot: &Snapshot) {
        let tables = table_number(0)..table_number(MAX_PIN_SETS);
        let ours = snapshot.rules.iter().copied().filter(|rule| tables.contains(&rule.table));
        if snapshot.routes.is_some() {
            self.pinning.rules.found(now, ours.collect());
        }
    }

    /// Brings the rules and every pin into line with the config.
    pub(super) fn configure_pins(&mut self, now: Time) {
        let config = self.config.clone();
        let all = if self.phase.is_exiting() { &[] } else { &config.steering.pins[..] };
        self.add_pin_tables(all.len());
        self.rib.log_changes(!all.is_empty());
        let rules = all
            .iter()
            .enumerate()
            .flat_map(|(index, it)| rules_of(index, it, config.kernel.protocol));
        self.pinning.rules.want(now, rules.collect::<BTreeSet<_>>());
        for (index, table) in self.pinning.tables.iter_mut().enumerate() {
            let pinned = all.get(index).map(|pins| &pins.via);
            for &to in pinned.iter().flat_map(|via| via.keys()) {
                table.prefixes.intern(to);
            }
            for (id, to) in table.prefixes.iter().collect::<Vec<_>>() {
                if pinned.is_some_and(|via| via.contains_key(&to)) {
                    table.due.push(id);
                } else if table.fib.holds(id) || table.due.contains(id) {
                    table.fib.set(now, id, None);
                } else {
                    table.prefixes.release(id);
                }
            }
        }
    }

    /// Follows the RIB's changes.
    pub(super) fn update_pins(&mut self, now: Time) {
        let config = self.config.clone();
        for changed in self.rib.take_changes() {
            for (pins, table) in config.steering.pins.iter().zip(&mut self.pinning.tables) {
                let covered = pins.via.range(changed..).take_while(|(to, _)| changed.contains(*to));
                for id in covered.filter_map(|(to, _)| table.prefixes.find(to)) {
                    table.due.push(id);
                }
            }
        }
        for index in 0..self.pinning.tables.len() {
            for _ in 0..SLICE / self.pinning.tables.len() {
                let table = &mut self.pinning.tables[index];
                let Some(id) = table.due.pop() else { break };
                let to = table.prefixes[id];
                let gateways = self.pinned_gateways(index, to);
                let fib = &mut self.pinning.tables[index].fib;
                // Like any adopted route, a pin outlasts a restart only until a path is known.
                if gateways.is_some() || !self.phase.is_resuming() {
                    let want = gateways.filter(|it| !it.is_empty()).map(|it| fib.want(it, None));
                    fib.set(now, id, want.as_ref());
                }
            }
        }
    }

    /// The pinned neighbours among the next hops of the route that covers the destination, if one does.
    fn pinned_gateways(&self, index: usize, to: IpNet) -> Option<Vec<Gateway>> {
        let names = self.config.steering.pins.get(index)?.via.get(&to)?;
        let mut covering = std::iter::successors(Some(to), IpNet::supernet)
            .filter_map(|it| self.rib.prefixes.find(&it));
        let route = covering.find(|&id| self.rib.is_reachable(id))?;
        let selection = self.rib.selection(route, &self.fib);
        let pinned = selection.paths().filter(|(path, standing)| {
            !matches!(standing, Standing::Lost(_))
                && matches!(path.source, Source::Neighbor(it) if names.contains(&self.neighbors[it].name))
        });
        Some(pinned.filter_map(|(path, _)| path.verdict.ok()?).collect())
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

    pub(super) fn planners(&self) -> impl Iterator<Item = Planner> + use<> {
        std::iter::once(Planner::Main).chain((0..self.pinning.tables.len()).map(Planner::Pins))
    }
}
