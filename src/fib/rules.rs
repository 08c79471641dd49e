//! Keeps the kernel's policy rules that are ours equal to those that are wanted.

use std::collections::BTreeSet;
use std::time::Duration;

use super::kernel::{Op, Refusal, Rule};
use crate::types::Time;

const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Rules {
    wanted: BTreeSet<Rule>,
    present: BTreeSet<Rule>,
    /// When to compare the two next.
    due: Option<Time>,
    unanswered: usize,
    pub refusals: u64,
    /// Of the latest batch.
    pub refusal: Option<Refusal>,
}

impl Rules {
    pub fn want(&mut self, now: Time, wanted: BTreeSet<Rule>) {
        (self.wanted, self.due) = (wanted, Some(now));
    }

    /// Takes what an audit has found of ours.
    pub fn found(&mut self, now: Time, present: impl Iterator<Item = Rule>) {
        (self.present, self.due) = (present.collect(), Some(now));
    }

    pub fn plan(&mut self, now: Time) -> Option<Vec<Op>> {
        self.due.take_if(|due| *due <= now)?;
        let added = self.wanted.difference(&self.present).copied().map(Op::Rule);
        let deleted = self.present.difference(&self.wanted).copied().map(Op::DeleteRule);
        // Linux takes a new rule for any source to be a duplicate of one for some sources.
        let ops: Vec<_> = deleted.chain(added).collect();
        self.present = self.wanted.clone();
        self.refusal.take_if(|_| ops.is_empty());
        self.unanswered += usize::from(!ops.is_empty());
        (!ops.is_empty()).then_some(ops)
    }

    pub fn answered(&mut self, now: Time, refusals: &[Refusal]) {
        self.unanswered -= 1;
        self.refusals += refusals.len() as u64;
        self.refusal = refusals.last().cloned();
        for refusal in refusals {
            match refusal.op {
                Op::Rule(rule) => self.present.remove(&rule),
                Op::DeleteRule(rule) => self.present.insert(rule),
                _ => continue,
            };
            self.due.get_or_insert(now + RETRY);
        }
    }

    /// Whether the kernel holds exactly the rules that are wanted.
    pub fn is_right(&self) -> bool {
        self.present == self.wanted && self.unanswered == 0
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.due
    }
}
