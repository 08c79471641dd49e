//! Keeps the kernel's policy rules that are ours equal to those that are wanted.

use std::collections::BTreeSet;

use super::backend::{Op, Rule, Snapshot};
use super::pipeline::{Batch, Pipeline};
use super::tables::{MINIMAL_TABLE, Places, Table};

#[derive(Default)]
pub(super) struct PolicyRules {
    wanted: BTreeSet<Rule>,
    /// What the kernel has, or will have once it has answered.
    present: BTreeSet<Rule>,
    /// The two are to be compared.
    pub are_due: bool,
    /// The latest batch that has any.
    written_in: Batch,
    /// When the kernel last answered for all of them, it had refused one.
    pub are_refused: bool,
}

impl PolicyRules {
    pub fn set(&mut self, wanted: BTreeSet<Rule>) {
        (self.wanted, self.are_due) = (wanted, true);
    }

    pub fn audited(&mut self, snapshot: &Snapshot, places: &Places) {
        let is_ours = |rule: &Rule| {
            (Table::with_number(rule.table).is_some() || rule.table == MINIMAL_TABLE)
                && places.have_used_protocol(rule.protocol)
        };
        if snapshot.routes.is_some() {
            self.present = snapshot.rules.iter().copied().filter(is_ours).collect();
            self.are_due = true;
        }
    }

    pub fn write(&mut self, pipeline: &mut Pipeline) {
        if !self.are_due {
            return;
        }
        let added = self.wanted.difference(&self.present).copied().map(Op::Rule);
        let deleted = self.present.difference(&self.wanted).copied().map(Op::DeleteRule);
        // Linux takes a new rule for any source to be a duplicate of one for some sources.
        for op in deleted.chain(added) {
            self.written_in = pipeline.push(op);
        }
        (self.present, self.are_due) = (self.wanted.clone(), false);
    }

    /// Call it after [`Self::refused`].
    pub fn answered(&mut self, pipeline: &Pipeline) {
        if !self.are_due && pipeline.is_answered(self.written_in) {
            self.are_refused = !self.wanted.is_subset(&self.present);
        }
    }

    pub fn refused(&mut self, op: &Op) {
        match *op {
            Op::Rule(rule) => _ = self.present.remove(&rule),
            Op::DeleteRule(rule) => _ = self.present.insert(rule),
            _ => {}
        }
    }
}
