//! Turns route maps and lists into our policies.
//!
//! What cannot be carried over never lets more routes through: an entry that permits is then left
//! out, and one that denies loses the condition.

use std::collections::{BTreeMap, BTreeSet};

use fabric_core::policy::{MAX_RULES, PrefixRange};
use fabric_core::types::{Asn, Family, PerFamily};

use super::prefix_ranges;
use super::rule::{Action, Changes, Rule, tidy};
use crate::frr::{Clause, Filters, Frr, Match, Named, Set};
use crate::lines::{LineId, Lines};
use crate::yaml::{Map, Value};

/// FRR's own limit on `call`.
const MAX_DEPTH: usize = 10;

/// What a route map is used for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Import,
    Export,
    /// Also for the condition of a default route.
    Origination,
    /// Where `match interface` is the caller's affair.
    Connected,
}

/// A condition as runs of values that permit or deny. The first run that matches counts.
struct Condition {
    key: &'static str,
    runs: Vec<(bool, Vec<String>)>,
}

pub struct Policies<'a> {
    pub frr: &'a Frr,
    own_asn: Asn,
    /// The tag that `detours: false` stands in for.
    valley_tag: Option<u32>,
    compiled: BTreeMap<(String, Use), Vec<Rule>>,
    policies: Vec<(String, Vec<Rule>)>,
    prefix_lists: BTreeMap<String, Vec<String>>,
    /// The lines that open a route map's entries or are a list's, where that is in use.
    used: BTreeSet<LineId>,
    pub weighs_paths: bool,
}

impl<'a> Policies<'a> {
    pub fn new(frr: &'a Frr, own_asn: Asn, valley_tag: Option<u32>) -> Policies<'a> {
        let (compiled, policies, prefix_lists, used, weighs_paths) = Default::default();
        Policies { frr, own_asn, valley_tag, compiled, policies, prefix_lists, used, weighs_paths }
    }

    /// The entries of a route map, which thereby counts as used.
    pub fn clauses(&mut self, map: &Named, lines: &mut Lines) -> Vec<&'a Clause> {
        let clauses = Vec::from_iter(
            self.frr.route_maps.get(&map.name).into_iter().flat_map(|it| it.values()),
        );
        if clauses.is_empty() {
            lines.note(map.line, "there is no such route map, so nothing passes, as in FRR");
        }
        self.used.extend(clauses.iter().filter_map(|clause| clause.line));
        clauses
    }

    pub fn of_map(&mut self, map: Option<&Named>, usage: Use, lines: &mut Lines) -> Vec<Rule> {
        map.map_or_else(|| vec![Rule::accept()], |map| self.compile(map, usage, 0, lines))
    }

    /// A route has to pass a neighbor's prefix list, its filter list and its route map.
    pub fn of_filters(
        &mut self,
        filters: &Filters,
        family: Family,
        usage: Use,
        lines: &mut Lines,
    ) -> Vec<Rule> {
        let mut rules = self.of_map(filters.route_map.as_ref(), usage, lines);
        if let Some(list) = &filters.filter_list {
            let condition = self.list("as_path", list, lines);
            rules = condition.and_then(|it| guard(&it, &rules, &[])).unwrap_or_else(|| {
                lines.lose(list.line, "nothing passes until the list's `as_path` patterns are put in each rule of the policy");
                Vec::new()
            });
        }
        if let Some(list) = &filters.prefix_list {
            let denied = self.prefix_list(family, list, false, lines);
            rules = match denied.and_then(|name| Rule::reject().only_for("prefix_list", &[name])) {
                Some(rejection) => [vec![rejection], rules].concat(),
                None => Vec::new(),
            };
        }
        rules
    }

    fn compile(&mut self, map: &Named, usage: Use, depth: usize, lines: &mut Lines) -> Vec<Rule> {
        if let Some(rules) = self.compiled.get(&(map.name.clone(), usage)) {
            return rules.clone();
        }
        if depth > MAX_DEPTH {
            lines.lose(map.line, "route maps call each other in a circle, so nothing passes here");
            return Vec::new();
        }
        // What a list denies goes on to the later entries, so those are needed first.
        let (clauses, mut rules) = (self.clauses(map, lines), Vec::new());
        for (index, clause) in clauses.iter().enumerate().rev() {
            let own = self.clause(clause, usage, index + 1 == clauses.len(), &rules, depth, lines);
            rules.splice(..0, own);
            if rules.len() > MAX_RULES {
                lines.lose(map.line, format!("the route map needs over {MAX_RULES} rules, so nothing passes: use prefix lists"));
                rules.clear();
                break;
            }
        }
        let rules = tidy(rules);
        self.compiled.insert((map.name.clone(), usage), rules.clone());
        rules
    }

    fn clause(
        &mut self,
        clause: &Clause,
        usage: Use,
        is_last: bool,
        later: &[Rule],
        depth: usize,
        lines: &mut Lines,
    ) -> Vec<Rule> {
        let is_replaced = |(_, condition): &(LineId, Match)| match condition {
            Match::List("extended_community", name) => self.frr.lists_of_marks.contains(name),
            Match::Tag(tag) => Some(*tag) == self.valley_tag,
            _ => false,
        };
        if clause.matches.iter().any(is_replaced) {
            return Vec::new();
        }
        let mut rules = self.body(clause, usage, is_last, later, depth, lines);
        for (line, condition) in &clause.matches {
            let named = |name| Named::new(*line, name);
            let condition = match condition {
                Match::Interface(_) if usage == Use::Connected => continue,
                Match::PrefixList(family, name) => {
                    let list = self.prefix_list(*family, &named(name), true, lines);
                    list.map(|name| Condition {
                        key: "prefix_list",
                        runs: vec![(true, vec![name])],
                    })
                }
                Match::List(key, name) => self.list(key, &named(name), lines),
                Match::Interface(_) | Match::Tag(_) | Match::Unknown => None,
            };
            match condition.and_then(|condition| guard(&condition, &rules, later)) {
                Some(guarded) => rules = guarded,
                None if clause.permits => {
                    lines.lose(*line, "a policy cannot match so, and the entry is left out: rewrite it with prefixes, communities or AS paths");
                    rules.clear();
                }
                None => lines.lose(*line, "a policy cannot match so, and the entry rejects without it: rewrite it with prefixes, communities or AS paths"),
            }
        }
        rules
    }

    /// What becomes of a route that the entry matches.
    fn body(
        &mut self,
        clause: &Clause,
        usage: Use,
        is_last: bool,
        later: &[Rule],
        depth: usize,
        lines: &mut Lines,
    ) -> Vec<Rule> {
        if !clause.permits {
            return vec![Rule::reject()];
        }
        let changes = clause.sets.iter().fold(Changes::default(), |all, (line, set)| {
            all.then(&self.change(*line, set, usage, lines))
        });
        let mut rules = match &clause.call {
            Some(called) => self.compile(called, usage, depth + 1, lines),
            None => vec![Rule::accept()],
        };
        if changes != Changes::default() {
            match &mut rules[..] {
                [only] if only.conditions.is_empty() => only.changes = changes.then(&only.changes),
                _ => rules.insert(0, Rule::new(Action::Next, changes)),
            }
        }
        let Some(line) = clause.goes_on.filter(|_| !is_last) else {
            let decides_all = rules.last().is_some_and(|rule| rule.conditions.is_empty());
            return rules.into_iter().chain((!decides_all).then(Rule::reject)).collect();
        };
        let [Rule { conditions, changes, action }] = &mut rules[..] else {
            lines.lose(
                line,
                "after a `call` of several entries the policy cannot go on: write out its rules",
            );
            return rules.into_iter().chain([Rule::reject()]).collect();
        };
        *action = Action::Next;
        let looks_at =
            |key: &str| later.iter().any(|rule| rule.conditions.keys().any(|it| it.ends_with(key)));
        let changes_communities = !changes.added.is_empty() || !changes.removed.is_empty();
        if !conditions.is_empty()
            || changes_communities && looks_at("community")
            || changes.prepend > 0 && looks_at("as_path")
        {
            lines.lose(line, "later rules match the route as it arrived, and not as this entry leaves it: check the policy");
        }
        rules
    }

    fn change(&mut self, line: LineId, set: &Set, usage: Use, lines: &mut Lines) -> Changes {
        let mut changes = Changes::default();
        match set {
            Set::LocalPref(value) => changes.local_pref = Some(*value),
            Set::Med(value) => changes.med = Some(*value),
            Set::Origin(origin) => changes.origin = Some(origin.clone()),
            Set::Prepend(asns) => {
                changes.prepend = asns.len();
                if usage == Use::Import || asns.iter().any(|&asn| asn != self.own_asn) {
                    lines.note(
                        line,
                        "the path gets as much longer, but by our ASN, or on import the neighbor's",
                    );
                }
            }
            Set::PrependLast(count) if usage == Use::Import => changes.prepend = *count as usize,
            Set::Add(added)
                if added.iter().all(|it| it.starts_with("soo:65535:")) && !added.is_empty() =>
            {
                lines.pass_over(line)
            }
            Set::Add(added) => changes.added.clone_from(added),
            Set::Remove("extended") => {
                lines.lose(line, "name each extended community in `remove_communities`")
            }
            Set::Remove(pattern) => changes.removed.push((*pattern).to_owned()),
            Set::RemoveListed(key, name) => match self.list(key, &Named::new(line, name), lines) {
                Some(Condition { runs, .. }) if runs.len() <= 1 => {
                    changes.removed.extend(runs.into_iter().flat_map(|it| it.1))
                }
                _ => lines.lose(line, "name the communities in `remove_communities`"),
            },
            Set::Bandwidth(Some(_)) if usage == Use::Import => {
                self.weighs_paths = true;
                lines.note(line, "the neighbor's first such value becomes the `bandwidth` of its link, for all routes");
            }
            Set::Bandwidth(_) => {
                self.weighs_paths = true;
                lines.note(
                    line,
                    "`weighted_ecmp` advertises the sum of the links' speeds, to every neighbor",
                );
            }
            Set::PreferGlobal if usage == Use::Import => {}
            Set::Tag(tag) if Some(*tag) == self.valley_tag => {}
            Set::Tag(_) => {
                lines.lose(line, "there are no tags: add a community, and remove it on export")
            }
            Set::PrependLast(_) | Set::PreferGlobal | Set::Source(_) => {
                lines.lose(
                    line,
                    "a policy cannot set this here, so the entry is carried over without it",
                );
            }
        }
        changes
    }

    /// `None` if some entry has no patterns.
    fn list(&mut self, key: &'static str, list: &Named, lines: &mut Lines) -> Option<Condition> {
        let entries = Vec::from_iter(
            self.frr.lists.get(&(key, list.name.clone())).into_iter().flat_map(|it| it.values()),
        );
        if entries.is_empty() {
            lines.note(list.line, "there is no such list, so it matches nothing, as in FRR");
        }
        self.used.extend(entries.iter().map(|entry| entry.line));
        let run = |run: &[&crate::frr::Entry<Option<Vec<String>>>]| {
            let values: Option<Vec<_>> = run.iter().map(|entry| entry.value.clone()).collect();
            Some((run[0].permits, values?.concat()))
        };
        let mut runs: Vec<_> =
            entries.chunk_by(|a, b| a.permits == b.permits).map(run).collect::<Option<_>>()?;
        runs.pop_if(|(permits, _)| !*permits);
        Some(Condition { key, runs })
    }

    /// Makes a list of what FRR's permits, or else of what it denies, and returns its name.
    fn prefix_list(
        &mut self,
        family: Family,
        list: &Named,
        permitted: bool,
        lines: &mut Lines,
    ) -> Option<String> {
        let has_twin = family == Family::Ipv6
            && self.frr.prefix_lists.contains_key(&(Family::Ipv4, list.name.clone()));
        let entries = self.frr.prefix_lists.get(&(family, list.name.clone()));
        if entries.is_none() {
            lines.note(list.line, "there is no such list, so it matches nothing, as in FRR");
        }
        let suffix = if entries.is_none() {
            " (undefined)"
        } else if has_twin {
            " (ipv6)"
        } else {
            ""
        };
        let name = format!("{}{suffix}{}", list.name, if permitted { "" } else { " (denied)" });
        if self.prefix_lists.contains_key(&name) && entries.is_some() {
            return Some(name);
        }
        let entries = entries.into_iter().flat_map(|entries| entries.values());
        self.used.extend(entries.clone().map(|entry| entry.line));
        let rest = PrefixRange {
            within: family.default_route(),
            lengths: 0..=family.default_route().max_prefix_len(),
        };
        let entries =
            entries.map(|it| (it.permits == permitted, &it.value)).chain([(!permitted, &rest)]);
        let Some(ranges) = prefix_ranges::permitted(entries) else {
            lines.lose(list.line, "the list is too intricate: write it with `permit` alone");
            return None;
        };
        self.prefix_lists
            .entry(name.clone())
            .or_default()
            .extend(ranges.iter().map(prefix_ranges::text));
        Some(name)
    }

    /// Makes one policy of each family's rules, and returns its name. It is `None` if all passes
    /// unchanged. A family without rules does not matter.
    pub fn name(&mut self, wish: &str, rules: PerFamily<Option<Vec<Rule>>>) -> Option<String> {
        let rules = match rules.0.map(|rules| rules.map(tidy)) {
            [Some(ipv4), Some(ipv6)] if ipv4 != ipv6 => {
                let ipv4 = ipv4.into_iter().chain([Rule::reject()]);
                let ipv4 =
                    ipv4.filter_map(|rule| rule.only_for("prefix", &["0.0.0.0/0 le 32".into()]));
                let mut ipv4 = Vec::from_iter(ipv4);
                if let [.., last, _] = &ipv4[..]
                    && last.conditions.len() == 1
                {
                    ipv4.pop();
                }
                tidy([ipv4, ipv6].concat())
            }
            [ipv4, ipv6] => ipv4.or(ipv6)?,
        };
        if rules.is_empty() || rules == [Rule::accept()] {
            return rules.is_empty().then(|| "reject-all".into());
        }
        if let Some((name, _)) = self.policies.iter().find(|(_, known)| *known == rules) {
            return Some(name.clone());
        }
        let is_free = |name: &String| {
            !["accept-all", "reject-all"].contains(&name.as_str())
                && self.policies.iter().all(|known| known.0 != *name)
        };
        let name = std::iter::once(wish.to_owned())
            .chain((2..).map(|number| format!("{wish}-{number}")))
            .find(is_free)?;
        self.policies.push((name.clone(), rules));
        Some(name)
    }

    /// Adds the policies and their lists to the config, and remarks on those that nothing uses.
    pub fn finish(self, config: &mut Map, lines: &mut Lines) {
        let rules = self.policies.iter().flat_map(|(_, rules)| rules);
        let named = BTreeSet::from_iter(
            rules.filter_map(|rule| rule.conditions.get("prefix_list")).flatten(),
        );
        let lists = self.prefix_lists.iter().filter(|(name, _)| named.contains(name));
        config.set_some(
            "prefix_lists",
            Some(Map(lists.map(|(name, it)| (name.clone(), Value::texts(it))).collect())),
        );
        let policy = |(name, rules): &(String, Vec<Rule>)| {
            (name.clone(), Value::List(rules.iter().map(Rule::to_yaml).collect()))
        };
        config.set_some("policies", Some(Map(self.policies.iter().map(policy).collect())));

        let Frr { route_maps, prefix_lists, lists, .. } = self.frr;
        let of_maps =
            route_maps.values().flat_map(|map| map.values().filter_map(|clause| clause.line));
        let of_prefixes =
            prefix_lists.values().flat_map(|list| list.values().map(|entry| entry.line));
        let of_others = lists.values().flat_map(|list| list.values().map(|entry| entry.line));
        for line in
            of_maps.chain(of_prefixes).chain(of_others).filter(|line| !self.used.contains(line))
        {
            lines.note(line, "nothing that is carried over uses it, so it is left out");
        }
    }
}

/// Has `rules` apply only where the condition holds. What it denies goes straight on to `later`.
fn guard(condition: &Condition, rules: &[Rule], later: &[Rule]) -> Option<Vec<Rule>> {
    let (mut guarded, end) = (Vec::new(), [Rule::reject()]);
    for (permits, values) in &condition.runs {
        let (rules, end) = if *permits { (rules, &[][..]) } else { (later, &end[..]) };
        for rule in rules.iter().chain(end) {
            guarded.push(rule.clone().only_for(condition.key, values)?);
        }
    }
    (guarded.len() <= MAX_RULES).then_some(guarded)
}
