//! Carries a plan out, stage by stage with a check after each, and back again if one fails.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fabric_core::types::printable;
use humantime::format_duration;

use super::remote::Remote;
use super::safety::Actual;
use super::turn::{Direction, Turn};
use crate::live::{Finding, Kind, Live, Survey, settle};
use crate::model::{End, Machine};
use crate::parallel;
use crate::rollout::{Batch, MachinePlan, Plan, Stage};
use crate::wording::{complain, count, listed, say, some_of};

#[derive(Clone, Copy)]
pub struct Patience {
    pub wait: Duration,
    pub confirm_within: Duration,
    /// Reset a link even if its traffic does not leave.
    pub force: bool,
}

pub struct Execution<'a> {
    live: &'a Live<'a>,
    plan: &'a Plan,
    before: &'a Survey,
    actual: &'a Actual,
    patience: Patience,
    /// Of every machine that has answered, since an unchanged one can be the other end of a link.
    remotes: BTreeMap<Machine, Remote<'a>>,
    stages_begun: usize,
}

/// A stage's title, and what changes on its first machines.
pub fn announce(live: &Live, plan: &Plan, index: usize) {
    say(plan.title(live.fabric, index));
    if let Stage::Machines(machines) = &plan.stages[index] {
        let line = |machine| {
            format!(
                "{}: {}",
                live.fabric.name_of(machine),
                some_of(&plan.machines[&machine].words(), 6)
            )
        };
        say(listed(&Vec::from_iter(machines.iter().copied().map(line)), 8).trim_end());
    }
}

impl<'a> Execution<'a> {
    pub fn new(
        live: &'a Live<'a>,
        (plan, no_change): (&'a Plan, &'a MachinePlan),
        before: &'a Survey,
        actual: &'a Actual,
        patience: Patience,
    ) -> Self {
        let remote = |&machine: &Machine| {
            let speaker = before.observation(machine)?.speaker.iter().flatten().next();
            let status = speaker.and_then(|it| it.running.as_ref()).map(|it| &it.status);
            Some((
                machine,
                Remote::new(
                    live,
                    machine,
                    plan.machines.get(&machine).unwrap_or(no_change),
                    status,
                ),
            ))
        };
        let remotes = live.wanted.keys().filter_map(remote).collect();
        Execution { live, plan, before, actual, patience, remotes, stages_begun: 0 }
    }

    pub fn run(&mut self) -> Result<()> {
        for (index, stage) in self.plan.stages.iter().enumerate() {
            announce(self.live, self.plan, index);
            self.stages_begun = index + 1;
            match stage {
                Stage::Machines(machines) => {
                    self.on_each(
                        &self.remotes_of(machines)?,
                        |it| it.name(),
                        |it| it.prepare(self.patience.confirm_within),
                    )?;
                    self.keep_unconfirmed(Direction::Forward)?;
                }
                Stage::Batch(batch) => self.take_turns(batch, Direction::Forward)?,
            }
            if self.plan.is_only_pins {
                continue;
            }
            let findings = self.check(index + 1 == self.plan.stages.len());
            let findings = Vec::from_iter(findings.iter().map(Finding::to_string));
            ensure!(
                findings.is_empty(),
                "the check after stage {} failed:\n{}",
                index + 1,
                listed(&findings, 10).trim_end()
            );
        }
        self.check_resets_are_done()
    }

    fn batches_begun(&self) -> impl DoubleEndedIterator<Item = &'a Batch> {
        self.plan.stages[..self.stages_begun].iter().filter_map(|stage| match stage {
            Stage::Batch(batch) => Some(batch),
            Stage::Machines(_) => None,
        })
    }

    /// A reload by somebody else, as by SIGHUP, gives sessions the old file's settings again.
    fn check_resets_are_done(&self) -> Result<()> {
        let turns =
            Vec::from_iter(self.batches_begun().flat_map(|it| self.turns(it, Direction::Forward)));
        self.on_each(
            &turns,
            |it| it.remote.name(),
            |turn| {
                let due = turn.due()?;
                ensure!(
                    due.is_empty(),
                    "{} went back to the old settings: has it been reloaded?",
                    some_of(&due, 4)
                );
                Ok(())
            },
        )
    }

    fn remotes_of(&self, machines: &[Machine]) -> Result<Vec<&Remote<'a>>> {
        let remote = |it: &Machine| {
            self.remotes
                .get(it)
                .with_context(|| format!("{} no longer answers", self.live.fabric.name_of(*it)))
        };
        machines.iter().map(remote).collect()
    }

    /// The machines of the stages so far, stage by stage.
    fn touched(&self) -> Vec<Vec<&Remote<'a>>> {
        let stages = self.plan.stages[..self.stages_begun].iter().filter_map(|stage| match stage {
            Stage::Machines(machines) => Some(
                machines
                    .iter()
                    .filter_map(|it| self.remotes.get(it))
                    .filter(|it| it.is_claimed())
                    .collect(),
            ),
            Stage::Batch(_) => None,
        });
        stages.collect()
    }

    /// Loads the new configs, and winds the clocks of those that have them already. On the way back,
    /// that is only to keep the links drained.
    fn keep_unconfirmed(&self, direction: Direction) -> Result<()> {
        let (remotes, time) = (self.touched().concat(), self.patience.confirm_within);
        match direction {
            Direction::Forward => self.on_each(&remotes, |it| it.name(), |it| it.activate(time)),
            Direction::Back => {
                _ = self.on_each(&remotes, |it| it.name(), |it| it.begin_rollback(time));
                Ok(())
            }
        }
    }

    fn turns<'b>(&'b self, batch: &'b Batch, direction: Direction) -> Vec<Turn<'b>> {
        let mut turns = BTreeMap::new();
        let new_turn =
            |machine| self.remotes.get(&machine).map(|remote| Turn::new(remote, direction));
        match batch {
            Batch::DialIn(leaves) => {
                for (machine, mut turn) in leaves
                    .iter()
                    .map(|&id| Machine::Node(id))
                    .filter_map(|it| Some((it, new_turn(it)?)))
                {
                    turn.is_of_dial_in = true;
                    turns.insert(machine, Some(turn));
                }
            }
            Batch::Links(links) => {
                for (link, (machine, port)) in
                    links.iter().flat_map(|link| link.ends.iter().map(move |end| (link, end)))
                {
                    let Some(turn) = turns.entry(*machine).or_insert_with(|| new_turn(*machine))
                    else {
                        continue;
                    };
                    turn.ports.insert(port);
                    turn.resetting.extend(link.resets.then_some(port.as_str()));
                    turn.emptying.extend(link.can_empty.then_some(port.as_str()));
                }
            }
        }
        turns.into_values().flatten().collect()
    }

    /// Whatever happens, no link stays drained for it.
    fn take_turns(&self, batch: &Batch, direction: Direction) -> Result<()> {
        let turns = self.turns(batch, direction);
        let step =
            |step: fn(&Turn) -> Result<()>| self.on_each(&turns, |it| it.remote.name(), step);
        let wait_for = |check: fn(&Turn) -> Result<()>| {
            self.keep_unconfirmed(direction)?;
            settle(self.patience.wait, || Vec::from_iter(step(check).err()))
                .pop()
                .map_or(Ok(()), Err)
        };
        // Servers come and go, and a rollback has to go on.
        let is_lenient = matches!(batch, Batch::DialIn(_)) || direction == Direction::Back;
        let unless = |is_excused: bool, outcome: Result<()>| match outcome {
            Err(error) if is_excused => {
                complain(format_args!("warning: {error:#}"));
                Ok(())
            }
            outcome => outcome,
        };
        let outcome = (|| {
            step(|it| it.drain())?;
            let emptied = wait_for(|it| it.check_empty());
            unless(is_lenient || self.patience.force, emptied).context(
                "a drained link was not seen to be empty, so it was not reset (--force goes ahead)",
            )?;
            step(|it| it.change())?;
            unless(is_lenient, wait_for(|it| it.check_back()))
                .context("a session did not come back")
        })();
        outcome.and(step(|it| it.undrain()))?;
        self.keep_unconfirmed(direction)
    }

    /// Half way, the fabric matches neither intent. But nothing that was right may go wrong.
    fn check(&self, is_last: bool) -> Vec<Finding> {
        let known: HashSet<_> = self.before.findings.iter().flat_map(Finding::parts).collect();
        let is_new = |finding: &Finding| {
            let mut parts = finding.parts().filter(|part| !known.contains(part));
            match finding.kind {
                Kind::ConfigDrift
                | Kind::UsesDrained
                | Kind::BadLink
                | Kind::Mtu
                | Kind::PortSetup
                | Kind::BootFile => false,
                // A tenant that gains or loses ports is whole only at the end.
                Kind::TenantRoute | Kind::TenantLeak
                    if finding.port.as_deref().is_some_and(|it| self.plan.changes_tenant(it)) =>
                {
                    false
                }
                // A narrow route is better than none.
                Kind::NarrowEcmp => parts.any(|(_, node, _, prefix)| {
                    !known.contains(&(Kind::MissingPrefix, node, None, prefix))
                }),
                _ => parts.next().is_some(),
            }
        };
        let fabric = self.live.fabric;
        // Servers reboot all the time, and only those that change are any of our business.
        let is_asked = |machine: Machine| {
            self.remotes.contains_key(&machine)
                && (matches!(machine, Machine::Node(_))
                    || self.plan.machines.contains_key(&machine))
        };
        let unasked: HashSet<&str> = self
            .live
            .wanted
            .keys()
            .filter(|&&it| !is_asked(it))
            .map(|&it| fabric.name_of(it))
            .collect();
        let concerns_us = |finding: &Finding| match finding.kind {
            Kind::ServerLink => {
                let far = self.end_of(finding).and_then(|end| fabric.far_end(end));
                is_last && far.is_some_and(|(server, _)| is_asked(server))
            }
            _ => !unasked.contains(&*finding.node),
        };
        settle(self.patience.wait, || {
            let routed_as = if is_last { &self.actual.fabric } else { fabric };
            let mut findings = self.live.survey_some(routed_as, is_asked).findings;
            findings.retain(|it| concerns_us(it) && (is_new(it) || is_last && self.is_owed(it)));
            findings
        })
    }

    fn end_of(&self, finding: &Finding) -> Option<End> {
        self.live.fabric.find_end(&format!("{}:{}", finding.node, finding.port.as_ref()?))
    }

    /// Whether a finding has to be gone at the end, even if it was there at the start.
    fn is_owed(&self, finding: &Finding) -> bool {
        match finding.kind {
            Kind::MissingSession | Kind::WrongCable => {
                self.end_of(finding).is_none_or(|end| self.actual.must_come_up(end))
            }
            Kind::Unreachable
            | Kind::UnexpectedSession
            | Kind::TenantFault
            | Kind::TenantLeak
            | Kind::TenantRoute
            | Kind::MissingPrefix
            | Kind::NarrowEcmp
            | Kind::UsesDrained => true,
            _ => false,
        }
    }

    pub fn confirm(&self) -> Result<()> {
        self.on_each(&self.touched().concat(), |it| it.name(), |it| it.confirm())
    }

    pub fn finish(&self) -> Result<()> {
        self.on_each(&self.touched().concat(), |it| it.name(), |it| it.finish())
    }

    /// In the reverse order. Says how it went.
    pub fn roll_back(&self) -> String {
        let touched = self.touched();
        let on_all = |step: fn(&Remote, Duration) -> Result<()>| {
            let time = self.patience.confirm_within;
            touched
                .iter()
                .rev()
                .map(move |stage| self.on_each(stage, |it| it.name(), |it| step(it, time)))
        };
        let errors = on_all(|it, time| it.begin_rollback(time))
            .chain(self.batches_begun().rev().map(|batch| self.take_turns(batch, Direction::Back)))
            .chain(on_all(|it, _| it.finish_rollback()))
            .chain(on_all(|it, _| it.restore()))
            .filter_map(Result::err);
        match errors.map(|error| format!("{error:#}\n")).collect::<String>() {
            errors if errors.is_empty() => {
                format!("Rolled back {}.", count(touched.concat().len(), "node"))
            }
            errors => format!(
                "{errors}Their configs roll back by themselves within {}, and `verify` shows what else is left there. The rest are rolled back.",
                format_duration(self.patience.confirm_within)
            ),
        }
    }

    fn on_each<T: Sync>(
        &self,
        items: &[T],
        name: impl Fn(&T) -> &str + Sync,
        step: impl Fn(&T) -> Result<()> + Sync,
    ) -> Result<()> {
        let errors = parallel::map(items.len(), self.live.jobs, |index| {
            step(&items[index])
                .err()
                .map(|error| printable(&format!("{}: {error:#}", name(&items[index]))))
        });
        let errors: Vec<String> = errors.into_iter().flatten().collect();
        ensure!(
            errors.is_empty(),
            "{} failed:\n{}",
            count(errors.len(), "node"),
            listed(&errors, 10).trim_end()
        );
        Ok(())
    }
}
