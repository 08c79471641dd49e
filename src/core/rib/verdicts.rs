//! What the export policies say of each prefix, so that a policy runs once however many neighbors
//! share it.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use hashbrown::HashMap;
use ipnet::IpNet;

use super::path::Path;
use crate::policy::{Acceptance, Policy};
use crate::store::{Interned, PerPrefix, PrefixId};

/// A policy that costs no more than this is as quick to run as to look up.
const TRIVIAL_COST: usize = 2;

/// Of one policy. It has few distinct verdicts, so each prefix holds only the number of its own.
struct OfPolicy {
    policy: Weak<Policy>,
    distinct: Vec<Option<Acceptance>>,
    numbers: HashMap<Option<Acceptance>, u16>,
    by_prefix: PerPrefix<Option<u16>>,
}

impl OfPolicy {
    fn record(&mut self, id: PrefixId, verdict: Option<Acceptance>) {
        if let Ok(next) = u16::try_from(self.distinct.len()) {
            self.by_prefix[id] = Some(*self.numbers.entry(verdict).or_insert_with(|| {
                self.distinct.push(verdict);
                next
            }));
        }
    }
}

#[derive(Default)]
struct Known {
    /// The path that each prefix's verdicts are about.
    paths: PerPrefix<Option<Interned<Path>>>,
    policies: HashMap<*const Policy, OfPolicy>,
}

#[derive(Default)]
pub(super) struct Verdicts(RefCell<Known>);

impl Verdicts {
    /// `None` rejects the route.
    pub fn of(
        &self,
        policy: &Arc<Policy>,
        id: PrefixId,
        prefix: &IpNet,
        path: &Interned<Path>,
    ) -> Option<Acceptance> {
        if policy.cost() <= TRIVIAL_COST {
            return policy.decide(prefix, path.attributes());
        }
        let known = &mut *self.0.borrow_mut();
        if known.paths[id].as_ref() != Some(path) {
            known.paths[id] = Some(path.clone());
            known.policies.values_mut().for_each(|it| it.by_prefix.reset(id));
        }
        let verdicts = known.policies.entry(Arc::as_ptr(policy)).or_insert_with(|| {
            let (distinct, numbers, by_prefix) = Default::default();
            OfPolicy { policy: Arc::downgrade(policy), distinct, numbers, by_prefix }
        });
        if let Some(number) = verdicts.by_prefix[id] {
            return verdicts.distinct[usize::from(number)];
        }
        let verdict = policy.decide(prefix, path.attributes());
        verdicts.record(id, verdict);
        verdict
    }

    /// The prefix has no path, and its id may go to another.
    pub fn forget(&mut self, id: PrefixId) {
        self.0.get_mut().paths.reset(id);
    }

    pub fn shrink(&mut self, end: PrefixId) {
        let known = self.0.get_mut();
        known.paths.shrink(end);
        known.policies.values_mut().for_each(|it| it.by_prefix.shrink(end));
    }

    /// Drops those of the policies that a reload has replaced.
    pub fn forget_old_policies(&mut self) {
        let known = self.0.get_mut();
        known.policies.retain(|_, it| it.policy.strong_count() > 0);
        if known.policies.is_empty() {
            *known = Known::default();
        }
    }
}
