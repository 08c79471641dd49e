//! The speaker's side of the one queue to the kernel, which all its planners share.

use super::event::{Action, Topic};
use super::{NOTE_INTERVAL, Speaker};
use crate::config;
use crate::fib::kernel::{Audit, Place, Refusal, Snapshot};
use crate::fib::{self, Fib, Request};
use crate::store::Prefixes;
use crate::types::{PerFamily, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Planner {
    Main,
    Pins(usize),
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
) -> fib::Settings {
    let config::Kernel { table, metric, protocol, preferred_source, max_groups } = config.kernel;
    fib::Settings {
        place: Place { table, metric, protocol },
        sources: PerFamily::from_fn(|family| preferred_source[family].filter(|&it| ports.has(it))),
        max_groups,
        slow_replace,
        buckets: config.steering.resilient_buckets,
    }
}

impl Speaker {
    pub(super) fn fib_settings(&self) -> fib::Settings {
        settings(&self.config, &self.ports, self.slow_replace)
    }

    fn planner(&mut self, planner: Planner) -> (&mut Fib, &mut Prefixes) {
        match planner {
            Planner::Main => (&mut self.fib, &mut self.rib.prefixes),
            Planner::Pins(index) => {
                let table = &mut self.pinning.tables[index];
                (&mut table.fib, &mut table.prefixes)
            }
        }
    }

    pub(super) fn fibs(&self) -> impl Iterator<Item = &Fib> {
        std::iter::once(&self.fib).chain(self.pinning.tables.iter().map(|table| &table.fib))
    }

    pub(super) fn fibs_mut(&mut self) -> impl Iterator<Item = &mut Fib> {
        std::iter::once(&mut self.fib).chain(self.pinning.tables.iter_mut().map(|it| &mut it.fib))
    }

    pub(super) fn configure_fibs(&mut self) {
        for planner in self.planners() {
            let settings = match planner {
                Planner::Main => self.fib_settings(),
                Planner::Pins(index) => self.pin_settings(index),
            };
            let (fib, prefixes) = self.planner(planner);
            fib.configure(prefixes, settings);
        }
    }

    pub(super) fn kernel_disturbed(&mut self, scope: Audit) {
        match scope {
            Audit::Nexthops => self.fibs_mut().for_each(|fib| fib.disturbed(scope)),
            // The pin tables share the main one's dump of the routes.
            Audit::Everything => self.fib.disturbed(scope),
        }
    }

    pub(super) fn plan_kernel(&mut self, now: Time) {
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
            for table in &mut self.pinning.tables {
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
            for table in &mut self.pinning.tables {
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
