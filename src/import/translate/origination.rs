//! What the node announces by itself, and its static routes.

use std::collections::BTreeSet;

use fabric_core::types::PerFamily;
use fabricbgpd::ports::Ports;

use super::policies::{Policies, Use};
use super::rule::{Action, Changes, Rule};
use crate::frr::{Applied, Clause, Frr, Match};
use crate::lines::Lines;
use crate::yaml::{Map, Value};

/// That of eBGP. A static route with more loses to it.
const BGP_DISTANCE: u8 = 20;

pub fn networks(frr: &Frr, lines: &mut Lines) -> Value {
    if let Some(&(line, _)) = frr.networks.first().filter(|_| frr.checks_networks.unwrap_or(true)) {
        lines.note(line, "networks are announced whether or not the node has a route to them");
    }
    Value::texts(frr.networks.iter().map(|(_, prefix)| prefix))
}

pub fn aggregates(frr: &Frr, lines: &mut Lines) -> Value {
    let entry = |(prefix, &(line, is_summary_only))| {
        let mut entry = Map::default().with("prefix", Value::text(prefix));
        if is_summary_only {
            entry.set("summary_only", true);
            lines.note(
                line,
                "the more specific routes are hidden only from `uplink` and `external` neighbors",
            );
        }
        entry.into()
    };
    Value::List(frr.aggregates.iter().map(entry).collect())
}

pub fn static_routes(frr: &Frr, lines: &mut Lines) -> Value {
    if let Some(first) = frr.static_routes.values().flatten().find(|route| route.via.is_some()) {
        lines.note(first.line, "the gateway of a static route has to be on a connected subnet");
    }
    let mut entries = Vec::new();
    for (prefix, routes) in &frr.static_routes {
        let rank = |route: &crate::frr::StaticRoute| (route.distance, route.via.is_some());
        let Some(best @ (distance, has_gateways)) = routes.iter().map(rank).min() else { continue };
        let (kept, others): (Vec<_>, Vec<_>) = routes.iter().partition(|route| rank(route) == best);
        others.iter().for_each(|it| {
            lines.lose(it.line, "a prefix has one static route, and this one loses to another")
        });
        let mut entry = Map::default().with("prefix", Value::text(prefix));
        entry.set_some(
            "via",
            Some(Value::texts(kept.iter().filter_map(|route| route.via.as_ref()))),
        );
        entry.set_some("discard", (!has_gateways).then_some(true));
        if distance > BGP_DISTANCE {
            entry.set("last_resort", true);
            if frr.redistributed.contains_key("static") {
                lines.lose(kept[0].line, "a static route of last resort is installed, but not announced: add it to `networks` if it should be");
            }
        }
        entries.push(entry.into());
    }
    Value::List(entries)
}

pub fn announce(frr: &Frr, policies: &mut Policies, lines: &mut Lines) -> Map {
    let mut announce = Map::default();
    for (&source, applied) in &frr.redistributed {
        let mut settings = Map::default();
        let mut usage = Use::Origination;
        if source == "connected"
            && let Some(ports) = matched_ports(applied, policies, lines)
        {
            settings.set("interfaces", Value::texts(ports));
            usage = Use::Connected;
        }
        let incomplete = Rule::new(
            Action::Next,
            Changes { origin: Some("incomplete".into()), ..Changes::default() },
        );
        let rules = PerFamily(applied.0.each_ref().map(|applied| {
            let rules = applied.as_ref().map(|it| policies.of_map(it.map.as_ref(), usage, lines));
            Some([vec![incomplete.clone()], rules.unwrap_or_default()].concat())
        }));
        let wish = applied
            .0
            .iter()
            .flatten()
            .find_map(|it| it.map.as_ref())
            .map_or(source, |map| &map.name);
        settings.set_some("policy", policies.name(wish, rules).map(Value::text));
        announce.set(source, settings);
    }
    announce
}

/// The ports that the route maps of `redistribute connected` pick, if each entry picks by one.
fn matched_ports(
    applied: &PerFamily<Option<Applied>>,
    policies: &mut Policies,
    lines: &mut Lines,
) -> Option<BTreeSet<String>> {
    let port = |clause: &Clause| {
        clause.matches.iter().find_map(|(_, it)| {
            if let Match::Interface(name) = it { Some(Ports::escape(name)) } else { None }
        })
    };
    let mut ports: Option<BTreeSet<_>> = None;
    for applied in applied.0.iter().flatten() {
        let mut clauses = policies.clauses(applied.map.as_ref()?, lines);
        while clauses.pop_if(|clause| !clause.permits).is_some() {}
        let own = clauses
            .iter()
            .map(|clause| port(clause).filter(|_| clause.permits))
            .collect::<Option<_>>()?;
        if ports.as_ref().is_some_and(|ports| *ports != own) {
            return None;
        }
        for clause in &clauses {
            let sets =
                |clause: &'_ Clause| Vec::from_iter(clause.sets.iter().map(|(_, set)| set.clone()));
            if sets(clause) != sets(clauses[0]) || clause.matches.len() > 1 && clauses.len() > 1 {
                let advice = "one policy serves all the ports, and does as the first entry that fits: match their prefixes instead";
                clause
                    .sets
                    .iter()
                    .map(|it| it.0)
                    .chain(clause.line)
                    .for_each(|line| lines.lose(line, advice));
            }
        }
        ports = Some(own);
    }
    ports.filter(|ports| !ports.is_empty())
}
