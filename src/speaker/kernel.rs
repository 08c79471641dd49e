//! The speaker's side of the one queue to the kernel, which all its planners share.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::event::{Action, Topic};
use super::{NOTE_INTERVAL, Speaker};
use crate::config;
use crate::fib::kernel::{Audit, Place, Refusal, Snapshot};
use crate::fib::{self, Fib, Request};
use crate::store::{PrefixQueue, Prefixes};
use crate::types::{Pace, PerFamily, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Planner {
    Main,
    Discards,
    Pins(usize),
}

/// Routes that follow from the RIB's, and have a planner of their own.
pub(super) struct SideTable {
    pub fib: Fib,
    pub prefixes: Prefixes,
    /// The prefixes whose route may have changed.
    pub due: PrefixQueue,
    /// It is waiting for the snapshot that the main table has asked for.
    shares_audit: bool,
}

impl SideTable {
    pub fn new(fib: Fib) -> SideTable {
        let (prefixes, due) = Default::default();
        SideTable { fib, prefixes, due, shares_audit: false }
    }

    /// Makes these prefixes due, and removes the routes to all others.
    pub fn serve(&mut self, now: Time, prefixes: impl Iterator<Item = IpNet>) {
        let served: BTreeSet<_> = prefixes.map(|prefix| self.prefixes.intern(prefix)).collect();
        for (id, _) in self.prefixes.iter().collect::<Vec<_>>() {
            if served.contains(&id) {
                self.due.push(id);
            } else if self.fib.holds(id) || self.due.contains(id) {
                self.fib.set(now, id, None);
            } else {
                self.prefixes.release(id);
            }
        }
    }

    pub fn review(&mut self, prefix: &IpNet) {
        self.prefixes.find(prefix).into_iter().for_each(|id| self.due.push(id));
    }
}

/// Who has made a request that the kernel has yet to answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Asker {
    Planner(Planner),
    Rules,
}

pub(super) fn settings(
    config: &config::Config,
    ports: &super::Ports,
    slow_replace: bool,
    pace: Pace,
) -> fib::Settings {
    let config::Kernel { preferred_source, max_groups, .. } = config.kernel;
    fib::Settings {
        place: config.kernel.place(),
        sources: PerFamily::from_fn(|family| preferred_source[family].filter(|&it| ports.has(it))),
        max_groups,
        slow_replace,
        buckets: config.steering.resilient_buckets,
        batch: pace.batch,
    }
}

impl Speaker {
    pub(super) fn fib_settings(&self) -> fib::Settings {
        settings(&self.config, &self.ports, self.slow_replace, self.pace)
    }

    fn planner(&mut self, planner: Planner) -> (&mut Fib, &mut Prefixes) {
        match planner {
            Planner::Main => (&mut self.fib, &mut self.rib.prefixes),
            Planner::Discards => (&mut self.discards.table.fib, &mut self.discards.table.prefixes),
            Planner::Pins(index) => {
                let table = &mut self.pinning.tables[index];
                (&mut table.fib, &mut table.prefixes)
            }
        }
    }

    fn planners(&self) -> impl Iterator<Item = Planner> + use<> {
        let pins = (0..self.pinning.tables.len()).map(Planner::Pins);
        [Planner::Main, Planner::Discards].into_iter().chain(pins)
    }

    pub(super) fn side_tables(&self) -> impl Iterator<Item = &SideTable> {
        self.pinning.tables.iter().chain([&self.discards.table])
    }

    fn side_tables_mut(&mut self) -> impl Iterator<Item = &mut SideTable> {
        self.pinning.tables.iter_mut().chain([&mut self.discards.table])
    }

    pub(super) fn fibs(&self) -> impl Iterator<Item = &Fib> {
        std::iter::once(&self.fib).chain(self.side_tables().map(|table| &table.fib))
    }

    pub(super) fn fibs_mut(&mut self) -> impl Iterator<Item = &mut Fib> {
        let pins = self.pinning.tables.iter_mut().map(|table| &mut table.fib);
        [&mut self.fib, &mut self.discards.table.fib].into_iter().chain(pins)
    }

    /// Brings the side tables up to date with the RIB, a slice at a time.
    pub(super) fn update_side_tables(&mut self, now: Time) {
        for changed in self.rib.take_changes() {
            self.review_pins(changed);
            self.review_discards(changed);
        }
        self.update_pins(now);
        self.update_discards(now);
    }

    pub(super) fn configure_side_tables(&mut self, now: Time) {
        self.rib.log_changes(
            !(self.config.steering.pins.is_empty() && self.config.networks.is_empty()),
        );
        self.configure_pins(now);
        self.configure_discards(now);
    }

    pub(super) fn has_side_work(&self) -> bool {
        self.pinning.is_moving() || self.side_tables().any(|table| !table.due.is_empty())
    }

    /// Where this run and those before it have kept routes, for the next run to look.
    pub fn places(&self) -> Vec<Place> {
        self.fib.earlier_places().chain([self.fib_settings().place]).collect()
    }

    pub(super) fn configure_fibs(&mut self) {
        for planner in self.planners() {
            let settings = match planner {
                Planner::Main => self.fib_settings(),
                Planner::Discards => {
                    let main = self.fib_settings();
                    fib::Settings { place: main.place.for_discards(), ..main }
                }
                Planner::Pins(index) => self.pin_settings(index),
            };
            let (fib, prefixes) = self.planner(planner);
            fib.configure(prefixes, settings);
        }
    }

    pub(super) fn kernel_disturbed(&mut self, scope: Audit) {
        match scope {
            Audit::Nexthops => self.fibs_mut().for_each(|fib| fib.disturbed(scope)),
            // The side tables share the main one's dump of the routes.
            Audit::Everything => self.fib.disturbed(scope),
        }
    }

    pub(super) fn plan_kernel(&mut self, now: Time) {
        self.rib.follow_refusals(now, &mut self.fib);
        let busy = self.is_selecting() && self.rib.is_busy();
        for planner in self.planners() {
            while let (fib, prefixes) = self.planner(planner)
                && let Some(request) = fib.plan(now, prefixes, busy)
            {
                self.ask_kernel(now, Asker::Planner(planner), request);
            }
        }
        // An audit that is under way would not show what is written now.
        if !self.fib.is_auditing()
            && let Some(ops) = self.pinning.rules.plan(now)
        {
            self.ask_kernel(now, Asker::Rules, Request::Apply(ops));
        }
    }

    fn ask_kernel(&mut self, now: Time, asker: Asker, request: Request) {
        if let (Asker::Planner(Planner::Main), Request::Audit(Audit::Everything)) =
            (asker, &request)
        {
            for table in self.side_tables_mut() {
                table.shares_audit = table.fib.join_audit(now);
            }
        }
        self.askers.push_back(asker);
        self.actions.push_back(match request {
            Request::Apply(ops) => Action::Kernel(ops),
            Request::Audit(scope) => Action::Audit(scope),
        });
    }

    pub(super) fn kernel_deadline(&self) -> Option<Time> {
        let rules = self.pinning.rules.next_deadline().filter(|_| !self.fib.is_auditing());
        self.fibs().filter_map(Fib::next_deadline).chain(rules).min()
    }

    pub(super) fn kernel_answered(&mut self, now: Time, refusals: Vec<Refusal>) {
        if let Some(Refusal { op, reason }) = refusals.first()
            && now >= self.next_refusal_note
        {
            self.next_refusal_note = now + NOTE_INTERVAL;
            self.warn(Topic::Kernel, None, format!("the kernel refused {op}: {reason}; retrying"));
        }
        match self.askers.pop_front() {
            Some(Asker::Planner(planner)) => {
                let (fib, prefixes) = self.planner(planner);
                fib.answered(now, prefixes, refusals);
                self.rib.follow_refusals(now, &mut self.fib);
            }
            Some(Asker::Rules) => self.pinning.rules.answered(now, &refusals),
            None => {}
        }
    }

    pub(super) fn kernel_audited(&mut self, now: Time, snapshot: &Snapshot) {
        let Some(Asker::Planner(planner)) = self.askers.pop_front() else { return };
        let (fib, prefixes) = self.planner(planner);
        let mut repairs = fib.audited(now, prefixes, snapshot);
        if planner == Planner::Main {
            self.rules_found(now, snapshot);
            for table in self.side_tables_mut() {
                if std::mem::take(&mut table.shares_audit) {
                    repairs += table.fib.audited(now, &mut table.prefixes, snapshot);
                }
            }
        }
        if repairs > 0 {
            let text = format!("repairing {repairs} entries that were changed or removed");
            self.warn(Topic::Kernel, None, text);
        }
    }
}
