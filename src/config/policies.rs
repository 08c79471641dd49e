//! Compiles the named policies and prefix lists.

use std::collections::BTreeMap;
use std::sync::Arc;

use fabric_core::policy::{
    Action, Changes, CommunityKind, Condition, Policy, PrefixList, PrefixRange, Rule,
};

use super::checks::{Checked, look_up, number, sorted};
use super::file::{self, File, Name};
use crate::yaml::{At, List, Text};

const MAX_PREPEND: u8 = 32;

pub struct Policies(BTreeMap<String, Arc<Policy>>);

impl Policies {
    pub fn compile(file: &File) -> Checked<Policies> {
        let lists = file.prefix_lists.iter().map(|(name, list)| (name.clone(), prefix_list(list)));
        let compiler = Compiler { file, lists: lists.collect() };
        let built_in = [Policy::accept_all(), Policy::reject_all()];
        let mut policies = BTreeMap::from(built_in.map(|it| (it.name().to_owned(), Arc::new(it))));
        for (name, written) in &file.policies {
            let rules = written.iter().map(|rule| compiler.rule(rule)).collect::<Checked<_>>()?;
            let policy = Policy::new(name, rules).map_err(|cause| written.problem(cause))?;
            if policies.insert(name.clone(), Arc::new(policy)).is_some() {
                return Err(written.problem(format!("{name} is built in: choose another name")));
            }
        }
        Ok(Policies(policies))
    }

    pub fn find(&self, name: Option<&Name>) -> Checked<Option<Arc<Policy>>> {
        name.map(|at| look_up("policy", &at.0, &self.0).cloned().map_err(|cause| at.problem(cause)))
            .transpose()
    }
}

struct Compiler<'a> {
    file: &'a File,
    lists: BTreeMap<String, Arc<PrefixList>>,
}

impl Compiler<'_> {
    fn rule(&self, written: &At<file::Rule>) -> Checked<Rule> {
        let action = written.action.0;
        let changes = match (&written.set, action) {
            (Some(_), Action::Reject) => {
                return Err(written.problem("this rule rejects, so its `set` would do nothing"));
            }
            (Some(set), _) => changes(set)?,
            (None, _) => Changes::default(),
        };
        Ok(Rule { conditions: self.conditions(&written.conditions)?, changes, action })
    }

    fn conditions(&self, written: &file::Match) -> Checked<Vec<Condition>> {
        let mut conditions = Vec::new();
        if let Some(list) = &written.prefix {
            conditions.push(Condition::Prefix(vec![prefix_list(list)]));
        }
        if let Some(names) = &written.prefix_list {
            let find = |name: String| look_up("prefix list", &name, &self.lists).cloned();
            let sets = values(names).into_iter().map(find).collect::<Result<_, _>>();
            conditions.push(Condition::Prefix(sets.map_err(|cause| names.problem(cause))?));
        }
        for (list, kind) in [
            (&written.community, CommunityKind::Standard),
            (&written.extended_community, CommunityKind::Extended),
            (&written.large_community, CommunityKind::Large),
        ] {
            let Some(list) = list else { continue };
            let patterns = values(list).into_iter().map(|pattern| pattern.narrowed_to(kind));
            conditions.push(Condition::Community(patterns.collect::<Option<_>>().ok_or_else(
                || {
                    list.problem(
                        "this is another kind of community: `community` takes 65000:100, \
                     `extended_community` rt:65000:100, and `large_community` 65000:1:2",
                    )
                },
            )?));
        }
        if let Some(list) = &written.as_path {
            conditions.push(Condition::AsPath(values(list)));
        }
        if let Some(List(list)) = &written.origin_asn {
            let asns = sorted(list.iter().map(|asn| asn.0));
            conditions.push(Condition::OriginAsn { own: asns.contains(&self.file.asn.0), asns });
        }
        Ok(conditions)
    }
}

fn changes(written: &file::Set) -> Checked<Changes> {
    Ok(Changes {
        local_pref: written.local_pref,
        med: written.med,
        origin: written.origin.map(|origin| origin.0),
        remove_communities: values(&written.remove_communities),
        add_communities: values(&written.add_communities),
        remove_private_asns: written.remove_private_asns,
        prepend: number("prepend", written.prepend, 0..=MAX_PREPEND)?.unwrap_or(0),
    })
}

fn prefix_list(List(ranges): &List<Text<PrefixRange>>) -> Arc<PrefixList> {
    Arc::new(ranges.iter().map(|Text(range)| range.clone()).collect())
}

fn values<T: Clone + Ord>(List(list): &List<Text<T>>) -> Vec<T> {
    sorted(list.iter().map(|Text(value)| value.clone()))
}
