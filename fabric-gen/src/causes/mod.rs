//! Turns a survey's findings into their causes, each once, with what it costs. There is no I/O.
//!
//! One drained spine narrows a route on every leaf, and one cut cable is a missing session at both
//! its ends. So nodes are looked at first, and then the links of the nodes that are well. Each cause
//! takes the findings that it accounts for. A finding on a route is a cause of its own only if the
//! route should be there in spite of all the others.

mod cost;
mod links;
mod nodes;
mod reflection;
mod routes;

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use serde::Serialize;

use crate::live::{Finding, Survey};
use crate::model::{End, Fabric, NodeId, Role};
use crate::wording::some_of;

/// The most urgent come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    NodeDown,
    DaemonDown,
    Unreachable,
    WrongCable,
    OneWayLink,
    SilentLink,
    WrongKey,
    WrongAsn,
    LinkDown,
    SessionDown,
    BadLink,
    Quarantined,
    UnequalMtus,
    ShutDown,
    Drained,
    /// Any other finding on a machine, such as a sysctl or its config.
    Setup,
    Routes,
    /// By the intent, and so no fault.
    PlannedDrain,
}

/// What a cause does to the traffic of its links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Cut,
    /// They are used only where there is no other way.
    Avoided,
    None,
}

#[derive(Clone, Debug, Serialize)]
pub struct Cause {
    pub kind: Kind,
    pub text: String,
    pub cost: Option<String>,
    /// The machines and the cables, as `leaf1:up1`, that are at fault.
    pub nodes: Vec<String>,
    pub links: Vec<String>,
    /// Those that show it directly.
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub effect: Effect,
    #[serde(skip)]
    pub node_ids: Vec<NodeId>,
    /// One end of each of its links.
    #[serde(skip)]
    pub ends: Vec<End>,
}

impl Cause {
    fn new(kind: Kind, text: String, effect: Effect) -> Cause {
        let (nodes, links, findings, node_ids, ends) = Default::default();
        Cause { kind, text, cost: None, nodes, links, findings, effect, node_ids, ends }
    }

    pub fn is_fault(&self) -> bool {
        self.kind != Kind::PlannedDrain
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        self.cost.iter().try_for_each(|cost| write!(f, ": {cost}"))
    }
}

#[derive(Serialize)]
pub struct Causes {
    /// Sorted.
    pub causes: Vec<Cause>,
    /// What several of them come to, where that is more than any one does.
    pub together: Option<String>,
    /// The links between nodes whose sessions are up, as far as either end tells.
    pub links_up: usize,
    /// The findings on routes that follow from them.
    #[serde(skip)]
    pub effects: Vec<Finding>,
}

/// The findings that no cause has taken yet, by their machine.
struct Unclaimed<'a>(HashMap<&'a str, Vec<&'a Finding>>);

impl Unclaimed<'_> {
    fn take(&mut self, machine: &str, is_meant: impl Fn(&Finding) -> bool) -> Vec<Finding> {
        let findings = self.0.get_mut(machine).into_iter();
        findings.flat_map(|it| it.extract_if(.., |it| is_meant(it))).cloned().collect()
    }
}

/// `asked` says which nodes the survey has asked. Nothing is said of the others.
pub fn find(fabric: &Fabric, survey: &Survey, asked: impl Fn(NodeId) -> bool) -> Causes {
    let (of_routes, others): (Vec<_>, Vec<_>) =
        survey.findings.iter().partition(|it| it.kind.is_about_routes());
    let mut unclaimed = Unclaimed(HashMap::new());
    others.into_iter().for_each(|it| unclaimed.0.entry(&it.node).or_default().push(it));

    let sessions = links::Sessions::new(fabric, survey);
    let mut causes = nodes::find(fabric, survey, &sessions, &asked, &mut unclaimed);
    let is_cut = |cause: &&Cause| cause.effect == Effect::Cut;
    let dead = causes.iter().filter(is_cut).flat_map(|it| it.node_ids.iter().copied()).collect();
    causes.extend(links::find(fabric, survey, &sessions, &dead, &mut unclaimed));
    reflection::add(fabric, &mut causes, &mut unclaimed);
    let left = survey.findings.iter().filter(|it| {
        let is_asked = fabric.find(&it.node).is_none_or(&asked);
        is_asked && unclaimed.0.get(&*it.node).is_some_and(|left| left.contains(it))
    });
    causes.extend(alike(fabric, left));

    let (unexplained, effects) = routes::find(fabric, &causes, &of_routes);
    causes.extend(unexplained);
    causes.sort_by_key(|cause| cause.kind);
    let costs = cost::Costs::new(fabric);
    for cause in &mut causes {
        cause.cost = cause.cost.take().or_else(|| costs.of(cause));
        cause.links = cause.ends.iter().map(|&end| fabric.label(end)).collect();
        cause.nodes.extend(cause.node_ids.iter().map(|&id| fabric.nodes[id].name.clone()));
    }
    let up = Vec::from_iter(fabric.links.iter().filter(|link| sessions.are_up(link)));
    let ends = up.iter().flat_map(|link| [link.a, link.b]);
    let with_uplink = BTreeSet::from_iter(
        ends.filter(|&end| fabric.port(end).role != Role::Downlink).map(|end| end.node),
    );
    let together = Vec::from_iter(
        routes::parted(fabric, &effects, &with_uplink).into_iter().chain(costs.together(&causes)),
    );
    Causes {
        together: Some(together.join("; ")).filter(|it| !it.is_empty()),
        causes,
        effects,
        links_up: up.len(),
    }
}

/// One cause for the findings that say the same of several machines or ports.
fn alike<'a>(fabric: &Fabric, findings: impl Iterator<Item = &'a Finding>) -> Vec<Cause> {
    let (mut groups, mut places) = (Vec::<Vec<Finding>>::new(), HashMap::new());
    for finding in findings {
        let message = finding
            .port
            .as_ref()
            .map_or(finding.message.clone(), |port| finding.message.replace(port, "*"));
        let place = *places.entry((finding.kind, message)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(finding.clone());
    }
    let cause = |findings: Vec<Finding>| {
        let others = Vec::from_iter(findings[1..].iter().map(Finding::place));
        let text = match &others[..] {
            [] => findings[0].to_string(),
            _ => format!("{} (also at {})", findings[0], some_of(&others, 3)),
        };
        let kind = match findings[0].kind {
            crate::live::Kind::Unreachable => Kind::Unreachable,
            crate::live::Kind::WrongCable => Kind::WrongCable,
            crate::live::Kind::ServerLink => Kind::LinkDown,
            _ => Kind::Setup,
        };
        let mut cause = Cause::new(kind, text, Effect::None);
        for name in BTreeSet::from_iter(findings.iter().map(|it| &it.node)) {
            match fabric.find(name) {
                Some(id) => cause.node_ids.push(id),
                None => cause.nodes.push(name.clone()),
            }
        }
        Cause { findings, ..cause }
    };
    groups.into_iter().map(cause).collect()
}
