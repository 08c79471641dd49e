//! Quarantine: which links are bad, and which of those are taken out.
//!
//! Each link has a [`LinkHealth`], which judges it alone. [`choose`] then looks at all of a
//! switch's links together. A link that is out is drained (RFC 8326), so it still carries what has
//! no other way, and its session and BFD go on showing whether it has recovered.

mod health;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::health::{LinkHealth, Received};
use crate::types::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// So many within two minutes make a link bad.
    pub flaps: usize,
    /// The first. Each later one is twice as long.
    pub probation: Duration,
    /// The most of the links of one role that are out.
    pub percent: u8,
}

impl Default for Settings {
    fn default() -> Self {
        Settings { flaps: 3, probation: Duration::from_secs(30), percent: 50 }
    }
}

/// What has shown a link to be bad.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sign {
    Flaps,
    Loss,
    Errors,
}

/// In the order in which bad links have a claim to be taken out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    /// Bad, and out already.
    Out,
    Bad,
    /// Bad, but to be left in use.
    Exempt,
    /// It could take another link's traffic.
    Good,
}

/// The links to have out, from those that are bad or in use. A link with several sessions comes
/// once for each, and is as bad as the worst.
///
/// When all the links of a role look bad, the fault is more likely our own, and no traffic would
/// have a better way. The only link of its role can still be taken out, if another link is good:
/// that marks all that lies behind it as drained, and neighbors go round this switch.
pub fn choose<L: Copy + Ord>(
    sessions: impl IntoIterator<Item = (Role, L, Condition)>,
    percent: u8,
) -> BTreeSet<L> {
    let mut roles: BTreeMap<u8, BTreeMap<L, Condition>> = BTreeMap::new();
    for (role, link, condition) in sessions {
        let worst = roles.entry(role as u8).or_default().entry(link).or_insert(condition);
        *worst = condition.min(*worst);
    }
    let has_good = |links: &BTreeMap<L, Condition>| links.values().any(|&it| it == Condition::Good);
    let is_any_good = roles.values().any(has_good);
    let mut out = BTreeSet::new();
    for links in roles.values().filter(|links| has_good(links) || links.len() == 1 && is_any_good) {
        let mut bad = Vec::from_iter(links.iter().filter(|(_, it)| **it <= Condition::Bad));
        bad.sort_by_key(|(_, condition)| **condition);
        let most = (links.len() * usize::from(percent) / 100).max(1);
        out.extend(bad.into_iter().take(most).map(|(&link, _)| link));
    }
    out
}
