//! A rule of one of our policies.

use std::collections::BTreeMap;

use crate::yaml::{Map, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Accept,
    Reject,
    Next,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub local_pref: Option<u32>,
    pub med: Option<u32>,
    pub origin: Option<String>,
    pub removed: Vec<String>,
    pub added: Vec<String>,
    pub prepend: usize,
    pub removes_private_asns: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// By key. All have to hold, each by any one of its values.
    pub conditions: BTreeMap<&'static str, Vec<String>>,
    pub changes: Changes,
    pub action: Action,
}

impl Changes {
    /// These, and then `later`.
    pub fn then(&self, later: &Changes) -> Changes {
        let matches = |pattern: &String, community: &String| {
            // A name such as no-export is a standard community.
            let fields = Vec::from_iter(
                community.split(':').chain((!community.contains(':')).then_some("")),
            );
            let wanted = Vec::from_iter(pattern.split(':'));
            pattern == community
                || wanted.len() == fields.len()
                    && wanted.iter().zip(fields).all(|(it, field)| ["*", field].contains(it))
        };
        let kept = self
            .added
            .iter()
            .filter(|it| !later.removed.iter().any(|pattern| matches(pattern, it)));
        Changes {
            local_pref: later.local_pref.or(self.local_pref),
            med: later.med.or(self.med),
            origin: later.origin.clone().or(self.origin.clone()),
            removed: [&self.removed[..], &later.removed].concat(),
            added: kept.chain(&later.added).cloned().collect(),
            prepend: self.prepend + later.prepend,
            removes_private_asns: self.removes_private_asns || later.removes_private_asns,
        }
    }
}

impl Rule {
    /// For every route.
    pub fn new(action: Action, changes: Changes) -> Rule {
        Rule { conditions: BTreeMap::new(), changes, action }
    }

    pub fn reject() -> Rule {
        Rule::new(Action::Reject, Changes::default())
    }

    pub fn accept() -> Rule {
        Rule::new(Action::Accept, Changes::default())
    }

    /// `None` if it has another condition under this key already.
    pub fn only_for(mut self, key: &'static str, values: &[String]) -> Option<Rule> {
        let is_any_path = key == "as_path" && values.iter().any(|pattern| pattern == "*");
        (is_any_path || *self.conditions.entry(key).or_insert_with(|| values.to_vec()) == values)
            .then_some(self)
    }

    pub fn to_yaml(&self) -> Value {
        let conditions = self.conditions.iter().map(|(&key, values)| {
            let value =
                if let [only] = &values[..] { Value::text(only) } else { Value::texts(values) };
            (key.to_owned(), value)
        });
        let Changes { local_pref, med, origin, removed, added, prepend, removes_private_asns } =
            &self.changes;
        let mut set = Map::default();
        set.set_some("local_pref", local_pref.map(Value::plain));
        set.set_some("med", med.map(Value::plain));
        set.set_some("origin", origin.as_ref().map(Value::text));
        set.set_some("remove_communities", Some(Value::texts(removed)));
        set.set_some("add_communities", Some(Value::texts(added)));
        set.set_some("prepend", (*prepend > 0).then(|| Value::plain(prepend)));
        set.set_some("remove_private_asns", removes_private_asns.then_some(true));
        let mut rule = Map::default();
        rule.set_some("match", Some(Map(conditions.collect())));
        rule.set_some("set", Some(set));
        rule.with("action", Value::text(format!("{:?}", self.action).to_lowercase())).into()
    }
}

/// Leaves out the rules that no route reaches, and those at the end that only reject.
pub fn tidy(mut rules: Vec<Rule>) -> Vec<Rule> {
    let takes_all = |rule: &Rule| rule.conditions.is_empty() && rule.action != Action::Next;
    rules.truncate(rules.iter().position(takes_all).map_or(rules.len(), |index| index + 1));
    rules.retain(|rule| rule.action != Action::Next || rule.changes != Changes::default());
    while rules.pop_if(|rule| rule.action != Action::Accept).is_some() {}
    rules
}
