//! Import and export policy: which routes pass, and what is changed on them.
//!
//! [`Policy::decide`] runs for each prefix and allocates nothing. [`Policy::apply`] need run only
//! once for all the prefixes that share their attributes and [`Acceptance`]. That split is possible
//! because every rule matches on the route as it arrived, not as earlier rules changed it.

mod as_path;
mod community;
mod prefix_list;

use std::sync::Arc;

use ipnet::IpNet;

use crate::types::Asn;
use crate::wire::{Attributes, Origin};
pub use as_path::AsPathPattern;
pub use community::{AnyCommunity, CommunityKind, CommunityPattern};
pub use prefix_list::{PrefixList, PrefixRange};

pub const MAX_RULES: usize = 4096;
/// An [`Acceptance`] has one bit for each rule whose action is `next`.
pub const MAX_NEXT_RULES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    name: String,
    rules: Vec<Rule>,
    cost: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// All must hold.
    pub conditions: Vec<Condition>,
    pub changes: Changes,
    pub action: Action,
}

/// Holds when any one of its members matches, so never when it has none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    Prefix(Vec<Arc<PrefixList>>),
    Community(Vec<CommunityPattern>),
    AsPath(Vec<AsPathPattern>),
    /// Sorted. `own` also takes the routes with an empty path, which began in our own AS.
    OriginAsn {
        asns: Vec<Asn>,
        own: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub local_pref: Option<u32>,
    pub med: Option<u32>,
    pub origin: Option<Origin>,
    /// Removed before any are added.
    pub remove_communities: Vec<CommunityPattern>,
    pub add_communities: Vec<AnyCommunity>,
    /// Removed before the path is prepended to.
    pub remove_private_asns: bool,
    pub prepend: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Accept,
    Reject,
    /// Keep this rule's changes, and go on to the next rule.
    Next,
}

/// The rules by which one policy accepted a route. It means nothing to another policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Acceptance {
    /// Bit n stands for the nth of the rules whose action is `next`.
    passed: u64,
    accepted_by: u16,
}

impl Policy {
    pub const ACCEPT_ALL: &str = "accept-all";
    pub const REJECT_ALL: &str = "reject-all";

    pub fn new(name: &str, rules: Vec<Rule>) -> Result<Policy, String> {
        if rules.len() > MAX_RULES {
            return Err(format!("a policy has at most {MAX_RULES} rules: use a prefix list"));
        }
        if rules.iter().filter(|rule| rule.action == Action::Next).count() > MAX_NEXT_RULES {
            return Err(format!("a policy has at most {MAX_NEXT_RULES} rules with `action: next`"));
        }
        let cost = rules.iter().flat_map(|rule| &rule.conditions).map(Condition::cost).sum();
        Ok(Policy { name: name.to_owned(), rules, cost })
    }

    pub fn accept_all() -> Policy {
        let rule = Rule { conditions: vec![], changes: Changes::default(), action: Action::Accept };
        Policy { name: Policy::ACCEPT_ALL.into(), rules: vec![rule], cost: 0 }
    }

    pub fn reject_all() -> Policy {
        Policy { name: Policy::REJECT_ALL.into(), rules: vec![], cost: 0 }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many lists and patterns a route may have to be held against.
    pub fn cost(&self) -> usize {
        self.cost
    }

    /// None rejects the route.
    pub fn decide(&self, prefix: &IpNet, attributes: &Attributes) -> Option<Acceptance> {
        let (index, passed) = self.deciding_rule(prefix, attributes)?;
        (self.rules[index].action == Action::Accept)
            .then_some(Acceptance { passed, accepted_by: index as u16 })
    }

    /// False when [`Policy::apply`] would do nothing, so the attributes need not be copied.
    pub fn changes_anything(&self, acceptance: Acceptance) -> bool {
        self.changes(acceptance).any(|changes| *changes != Changes::default())
    }

    /// `asn_to_prepend` is ours on export, and the neighbor's on import.
    pub fn apply(&self, acceptance: Acceptance, attributes: &mut Attributes, asn_to_prepend: Asn) {
        for changes in self.changes(acceptance) {
            changes.apply(attributes, asn_to_prepend);
        }
    }

    /// The verdict in words, such as `rejected by rule 2 of policy wan-in`.
    pub fn explain(&self, prefix: &IpNet, attributes: &Attributes) -> String {
        let name = &self.name;
        match self.deciding_rule(prefix, attributes) {
            Some((index, _)) if self.rules[index].action == Action::Accept => {
                format!("accepted by rule {} of policy {name}", index + 1)
            }
            Some((index, _)) => format!("rejected by rule {} of policy {name}", index + 1),
            None => format!("rejected by policy {name}: no rule accepts it"),
        }
    }

    /// The first matching rule that accepts or rejects, and the `next` rules matched before it.
    fn deciding_rule(&self, prefix: &IpNet, attributes: &Attributes) -> Option<(usize, u64)> {
        let (mut passed, mut bit) = (0, 1u64);
        for (index, rule) in self.rules.iter().enumerate() {
            let matches = rule.conditions.iter().all(|test| test.holds(prefix, attributes));
            if rule.action == Action::Next {
                passed |= if matches { bit } else { 0 };
                bit <<= 1;
            } else if matches {
                return Some((index, passed));
            }
        }
        None
    }

    fn changes(&self, acceptance: Acceptance) -> impl Iterator<Item = &Changes> {
        let last = usize::from(acceptance.accepted_by);
        let passed = self.rules[..last]
            .iter()
            .filter(|rule| rule.action == Action::Next)
            .enumerate()
            .filter(move |(bit, _)| acceptance.passed >> bit & 1 == 1)
            .map(|(_, rule)| rule);
        passed.chain([&self.rules[last]]).map(|rule| &rule.changes)
    }
}

impl Condition {
    fn cost(&self) -> usize {
        match self {
            Condition::Prefix(lists) => lists.len(),
            Condition::Community(patterns) => patterns.len(),
            Condition::AsPath(patterns) => patterns.len(),
            Condition::OriginAsn { .. } => 1,
        }
    }

    fn holds(&self, prefix: &IpNet, attributes: &Attributes) -> bool {
        let path = &attributes.as_path;
        match self {
            Condition::Prefix(sets) => sets.iter().any(|set| set.contains(prefix)),
            Condition::Community(patterns) => AnyCommunity::all_of(attributes)
                .any(|community| patterns.iter().any(|pattern| pattern.matches(community))),
            Condition::AsPath(patterns) => patterns.iter().any(|pattern| pattern.matches(path)),
            Condition::OriginAsn { asns, own } => match path.origin() {
                Some(origin) => asns.binary_search(&origin).is_ok(),
                None => *own && path.is_empty(),
            },
        }
    }
}

impl Changes {
    fn apply(&self, attributes: &mut Attributes, asn_to_prepend: Asn) {
        attributes.local_pref = self.local_pref.or(attributes.local_pref);
        attributes.med = self.med.or(attributes.med);
        attributes.origin = self.origin.unwrap_or(attributes.origin);
        if !self.remove_communities.is_empty() || !self.add_communities.is_empty() {
            let removed = |found| self.remove_communities.iter().any(|it| it.matches(found));
            let kept = AnyCommunity::all_of(attributes).filter(|&found| !removed(found));
            let communities = kept.chain(self.add_communities.iter().copied()).collect();
            AnyCommunity::replace_all(attributes, communities);
        }
        if self.remove_private_asns {
            attributes.as_path = attributes.as_path.without_private();
        }
        if self.prepend > 0 {
            attributes.as_path = attributes.as_path.prepended(asn_to_prepend, self.prepend.into());
        }
    }
}
