//! Follows the conditions of `default_originate`: whether a policy accepts any route that we have.

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::IpNet;

use crate::policy::Policy;
use crate::rib::Selection;
use crate::settings::Config;
use crate::types::{Family, PerFamily};

/// How many of the matching routes are looked at for one that is installed.
const LOOKS: usize = 16;

struct Condition {
    policy: Arc<Policy>,
    matching: PerFamily<BTreeSet<IpNet>>,
    holds: PerFamily<bool>,
}

#[derive(Default)]
pub(super) struct DefaultConditions {
    conditions: Vec<Condition>,
    /// The table is being gone through for a new policy, and what held before still holds.
    is_recounting: bool,
}

impl DefaultConditions {
    /// Returns whether every prefix has to be selected again.
    pub fn configure(&mut self, config: &Config) -> bool {
        let mut old = std::mem::take(&mut self.conditions);
        let defaults = config.neighbors.iter().filter_map(|it| it.default_originate.as_ref());
        let mut is_new = false;
        for policy in defaults.filter_map(|default| default.condition.as_ref()) {
            if self.find(policy).is_some() {
                continue;
            }
            let earlier = old.extract_if(.., |it| it.policy.name() == policy.name()).next();
            is_new |= earlier.as_ref().is_none_or(|earlier| earlier.policy != *policy);
            let (matching, holds) = earlier.map(|it| (it.matching, it.holds)).unwrap_or_default();
            self.conditions.push(Condition { policy: policy.clone(), matching, holds });
        }
        self.is_recounting |= is_new;
        is_new
    }

    fn find(&self, policy: &Policy) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.policy.name() == policy.name())
    }

    pub fn route_changed(&mut self, prefix: IpNet, selection: &Selection) {
        for Condition { policy, matching, .. } in &mut self.conditions {
            let matching = &mut matching[Family::of(&prefix)];
            match selection.best.as_ref().and_then(|best| policy.decide(&prefix, best.attributes()))
            {
                Some(_) => matching.insert(prefix),
                None => matching.remove(&prefix),
            };
        }
    }

    /// Returns whether any condition has begun or ceased to hold.
    pub fn review(&mut self, is_busy: bool, is_installed: impl Fn(&IpNet) -> bool) -> bool {
        self.is_recounting &= is_busy;
        let mut has_changed = false;
        for Condition { matching, holds, .. } in &mut self.conditions {
            let now = PerFamily::from_fn(|family| match holds[family] {
                true => self.is_recounting || !matching[family].is_empty(),
                false => matching[family].iter().take(LOOKS).any(&is_installed),
            });
            has_changed |= std::mem::replace(holds, now) != now;
        }
        has_changed
    }

    pub fn holds(&self, policy: &Policy, family: Family) -> bool {
        self.find(policy).is_some_and(|condition| condition.holds[family])
    }
}
