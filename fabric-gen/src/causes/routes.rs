//! Parts the findings on routes that follow from the known causes from those that do not.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use ipnet::IpNet;

use super::{Cause, Effect, Kind};
use crate::live::{self, Expected, Finding};
use crate::model::{End, Fabric, NodeId, State};
use crate::wording::{count, some_of};

/// The intent, with each cause in force.
fn as_it_stands(fabric: &Fabric, causes: &[Cause]) -> Fabric {
    let (mut actual, mut cut_ends, mut dead) =
        (fabric.clone(), HashSet::<End>::new(), HashSet::<NodeId>::new());
    for cause in causes {
        match cause.effect {
            Effect::Cut => {
                cut_ends.extend(&cause.ends);
                dead.extend(&cause.node_ids);
            }
            Effect::Avoided => {
                cause.node_ids.iter().for_each(|&id| actual.nodes[id].state = State::Drained);
                for &end in &cause.ends {
                    let far = fabric.port(end).far.end().unwrap_or(end);
                    for End { node, port } in [end, far] {
                        actual.nodes[node].ports[port].is_drained = true;
                    }
                }
            }
            Effect::None => {}
        }
    }
    let is_gone = |end: End| cut_ends.contains(&end) || dead.contains(&end.node);
    actual.links.retain(|link| !is_gone(link.a) && !is_gone(link.b));
    actual
}

/// What unexplained findings have in common: their kind, and the node that is wrongly used or not.
type Theme = (live::Kind, Option<NodeId>);

#[derive(Default)]
struct Group {
    nodes: BTreeSet<NodeId>,
    prefixes: BTreeSet<IpNet>,
    findings: Vec<Finding>,
}

/// Returns the causes for those that nothing explains, and then the others.
pub(super) fn find(
    fabric: &Fabric,
    causes: &[Cause],
    findings: &[&Finding],
) -> (Vec<Cause>, Vec<Finding>) {
    if findings.is_empty() {
        return Default::default();
    }
    let actual = as_it_stands(fabric, causes);
    let expected = Expected::new(&actual);
    let external = expected.external_prefixes();
    let mut by_node: BTreeMap<NodeId, Vec<&Finding>> = BTreeMap::new();
    for &finding in findings {
        by_node
            .entry(fabric.find(&finding.node).expect("only nodes have routes"))
            .or_default()
            .push(finding);
    }
    let (mut groups, mut effects) = (BTreeMap::<Theme, Group>::new(), Vec::new());
    for (id, findings) in by_node {
        let (routes, reachable, ports) =
            (expected.routes(id), expected.reachable(id), &fabric.nodes[id].ports);
        for finding in findings {
            let port = ports.iter().position(|port| Some(&port.name) == finding.port.as_ref());
            let still_stands = |prefix: &&IpNet| match (finding.kind, routes.get(prefix)) {
                (live::Kind::NarrowEcmp, Some(wanted)) => {
                    port.is_some_and(|it| wanted.contains(&it))
                }
                (live::Kind::UsesDrained, Some(wanted)) => !wanted.is_empty(),
                (_, Some(_)) => true,
                (_, None) => {
                    external.iter().any(|(border, it)| it == *prefix && reachable[*border])
                }
            };
            let prefixes = Vec::from_iter(finding.prefixes.iter().filter(still_stands));
            if prefixes.is_empty() {
                effects.push(finding.clone());
                continue;
            }
            let far = port.and_then(|it| ports[it].far.end().map(|far| far.node));
            let group = groups.entry((finding.kind, far)).or_default();
            group.nodes.insert(id);
            group.prefixes.extend(prefixes);
            group.findings.push(finding.clone());
        }
    }
    (groups.into_iter().map(|(theme, group)| cause(fabric, theme, group)).collect(), effects)
}

/// The leaves that have lost their routes to each other's racks, although each has an uplink left.
pub(super) fn parted(
    fabric: &Fabric,
    effects: &[Finding],
    with_uplink: &BTreeSet<NodeId>,
) -> Option<String> {
    let mut missing = effects.iter().filter(|it| it.kind == live::Kind::MissingPrefix).peekable();
    missing.peek()?;
    let leaves = fabric
        .nodes
        .iter()
        .zip(0..)
        .filter(|&(node, id)| !node.racks.is_empty() && with_uplink.contains(&id));
    let racks: BTreeMap<IpNet, &String> =
        leaves.flat_map(|(node, _)| node.racks.iter().map(|&it| (it, &node.name))).collect();
    let names: BTreeSet<&String> = racks.values().copied().collect();
    let mut pairs = BTreeSet::new();
    for finding in missing.filter(|it| names.contains(&it.node)) {
        let owners = finding.prefixes.iter().filter_map(|it| racks.get(it).copied());
        pairs.extend(owners.map(|owner| (owner.min(&finding.node), owner.max(&finding.node))));
    }
    let (a, b) = pairs.pop_first()?;
    let more = (!pairs.is_empty())
        .then(|| format!(", nor between {} of racks", count(pairs.len(), "other pair")));
    Some(format!("no path is left between {a} and {b}{}", more.unwrap_or_default()))
}

fn cause(fabric: &Fabric, (kind, far): Theme, Group { nodes, prefixes, findings }: Group) -> Cause {
    let names = some_of(&Vec::from_iter(nodes.iter().map(|&id| &fabric.nodes[id].name)), 3);
    let listed = some_of(&Vec::from_iter(&prefixes), 3);
    let prefixes = format!("{} ({listed})", count(prefixes.len(), "prefix"));
    let far_name = far.map_or("a link", |id| &fabric.nodes[id].name);
    let text = match kind {
        live::Kind::NarrowEcmp => {
            format!("{far_name} is left out of ECMP on {names}, for {prefixes}")
        }
        live::Kind::UsesDrained => {
            format!("the drain of {far_name} is ignored on {names}, for {prefixes}")
        }
        _ => format!("routes are missing on {names}, to {prefixes}"),
    };
    let node_ids = far.map_or(nodes.into_iter().collect(), |far| vec![far]);
    Cause { node_ids, findings, ..Cause::new(Kind::Routes, text, Effect::None) }
}
