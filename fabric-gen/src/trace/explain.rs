//! Says where a trace is narrower than the intent allows, or ends, and why.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use super::ends::{Endpoint, Place};
use super::lookup::Forwarding;
use super::walk::{Fate, Step};
use crate::causes::{self, Cause, Effect, Kind};
use crate::live::{Expected, Live};
use crate::model::{End, Fabric, Far, Machine, NodeId, Platform, State};
use crate::wording::some_of;

/// The shortest paths to the destination in the whole fabric, with nothing drained.
struct Ways<'a> {
    fabric: &'a Fabric,
    expected: Expected<'a>,
    destination: IpAddr,
    known: RefCell<HashMap<NodeId, Vec<End>>>,
}

impl<'a> Ways<'a> {
    fn new(fabric: &'a Fabric, destination: IpAddr) -> Self {
        Self { fabric, expected: Expected::new(fabric), destination, known: RefCell::default() }
    }

    /// The nodes whose external routers are meant to announce the destination.
    fn borders(&self) -> BTreeSet<NodeId> {
        let prefixes = self.expected.external_prefixes().into_iter();
        prefixes
            .filter(|(_, it)| it.contains(&self.destination))
            .map(|(border, _)| border)
            .collect()
    }

    /// A pin is a rule or, where it has no source, a host route that no node announces.
    fn is_pinned(&self, forwarding: &Forwarding) -> bool {
        let mut announced = self.fabric.nodes.iter().flat_map(|node| node.announced());
        forwarding.is_by_rule && !self.fabric.is_dragonfly()
            || self.fabric.steering.pinned_paths.is_some()
                && forwarding.prefix == self.destination.to_string()
                && !announced.any(|prefix| prefix == self.destination.into())
    }

    fn from(&self, node: NodeId) -> Vec<End> {
        let find = || {
            let routes = self
                .expected
                .routes(node)
                .into_iter()
                .filter(|(it, _)| it.contains(&self.destination));
            let own =
                self.fabric.nodes[node].announced().filter(|it| it.contains(&self.destination));
            let own_length = own.map(|it| it.prefix_len()).max();
            let longest = routes.max_by_key(|(prefix, _)| prefix.prefix_len());
            let longest = longest.filter(|(prefix, _)| Some(prefix.prefix_len()) > own_length);
            longest
                .into_iter()
                .flat_map(|(_, ports)| ports)
                .map(|port| End { node, port })
                .collect()
        };
        self.known.borrow_mut().entry(node).or_insert_with(find).clone()
    }

    /// Both ends of every link on the paths that begin with these.
    fn beyond(&self, mut first: Vec<End>) -> BTreeSet<End> {
        let mut ends = BTreeSet::new();
        while let Some(end) = first.pop() {
            if let (Far::Node(far), true) = (self.fabric.port(end).far, ends.insert(end)) {
                ends.insert(far);
                first.extend(self.from(far.node));
            }
        }
        ends
    }
}

pub fn notes(live: &Live, steps: &[Step], to: Endpoint, has_flow: bool) -> Vec<String> {
    let whole = undrained(live.fabric);
    let ways = Ways::new(&whole, to.address);
    let steps = Vec::from_iter(steps.iter().filter_map(|step| {
        if let Machine::Node(id) = step.machine { Some((id, step)) } else { None }
    }));
    let borders = if to.place == Place::Elsewhere { ways.borders() } else { BTreeSet::new() };

    // Only the nodes that the packets pass, or are meant to, are asked what is wrong.
    let mut asked = borders.clone();
    asked.extend(steps.iter().map(|&(id, _)| id));
    let first_ports = steps.iter().flat_map(|&(id, _)| ways.from(id)).collect();
    asked.extend(ways.beyond(first_ports).iter().map(|end| end.node));
    let survey =
        live.survey_some(live.fabric, |it| matches!(it, Machine::Node(id) if asked.contains(&id)));
    let causes = causes::find(live.fabric, &survey, |id| asked.contains(&id)).causes;

    let mut notes = narrowings(&ways, &steps, &causes);
    notes.extend(faults_at_borders(&whole, &borders, &causes));
    if matches!(to.place, Place::Rack(_)) {
        let address = to.address;
        notes.push(format!(
            "No host of the intent has {address}, so it is followed only to its rack"
        ));
    }
    for &(id, step) in &steps {
        notes.extend(faults_in_use(&whole, id, step, &causes));
        notes.extend(doubt_of_flow(whole.nodes[id].platform, step).filter(|_| has_flow));
    }
    let mut seen = BTreeSet::new();
    notes.retain(|note| seen.insert(note.clone()));
    notes
}

fn undrained(fabric: &Fabric) -> Fabric {
    let mut whole = fabric.clone();
    for node in &mut whole.nodes {
        node.state = State::Live;
        node.ports.iter_mut().for_each(|port| port.is_drained = false);
    }
    whole
}

/// One sentence for all the nodes where the same thing happens.
fn narrowings(ways: &Ways, steps: &[(NodeId, &Step)], causes: &[Cause]) -> Vec<String> {
    let mut found: Vec<(Narrowing, Vec<&String>)> = Vec::new();
    for &(id, step) in steps {
        let Some(narrowing) = narrowing(ways, id, step, causes) else { continue };
        match found.iter_mut().find(|(known, _)| *known == narrowing) {
            Some((_, names)) => names.push(&step.node),
            None => found.push((narrowing, vec![&step.node])),
        }
    }
    let sentence = |(Narrowing { verb, rest }, names): (Narrowing, Vec<_>)| {
        format!("It {verb} at {}{rest}", some_of(&names, 4))
    };
    found.into_iter().map(sentence).collect()
}

/// A sentence, but for the nodes that it is about.
#[derive(PartialEq)]
struct Narrowing {
    verb: &'static str,
    rest: String,
}

fn narrowing(ways: &Ways, id: NodeId, step: &Step, causes: &[Cause]) -> Option<Narrowing> {
    let wanted = ways.from(id);
    let port_name = |&end: &End| &ways.fabric.port(end).name;
    let members = step.forwarding.iter().flat_map(|it| &it.members);
    let lacking = Vec::from_iter(
        wanted
            .iter()
            .copied()
            .filter(|end| !members.clone().any(|it| it.hop.port == *port_name(end))),
    );
    if lacking.is_empty() || matches!(step.fate, Some(Fate::Arrives | Fate::Unknown(_))) {
        return None;
    }
    let why = if step.forwarding.as_ref().is_some_and(|it| ways.is_pinned(it)) {
        "the path is pinned".into()
    } else {
        why_unused(ways, lacking.clone(), causes)
    };
    let (all, left) = (wanted.len(), wanted.len() - lacking.len());
    let ports = some_of(&Vec::from_iter(lacking.iter().map(port_name)), 4);
    let (verb, rest) = match (&step.fate, left) {
        (Some(_), _) => ("ends", format!(": {why}")),
        (None, 0) if ways.fabric.is_dragonfly() => {
            ("takes a longer path", format!(", in place of {ports}: {why}"))
        }
        (None, 0) => ("takes a detour", format!(", in place of {ports}: {why}")),
        (None, _) => ("narrows", format!(" from {all} ports to {left}, without {ports}: {why}")),
    };
    Some(Narrowing { verb, rest })
}

/// The causes that lie on the paths through these ports.
fn why_unused(ways: &Ways, ports: Vec<End>, causes: &[Cause]) -> String {
    let ends = ways.beyond(ports);
    let on_the_way = causes.iter().filter(|cause| {
        ends.iter().any(|end| cause.ends.contains(end) || cause.node_ids.contains(&end.node))
    });
    let texts = |is_meant: fn(&&Cause) -> bool| {
        Vec::from_iter(on_the_way.clone().filter(is_meant).map(|it| it.text.as_str())).join("; ")
    };
    let certain = texts(|it| it.effect != Effect::None);
    let possible = texts(|it| matches!(it.kind, Kind::Setup | Kind::Unreachable));
    if !certain.is_empty() {
        certain
    } else if !possible.is_empty() {
        format!("all that is in sight is {possible}")
    } else {
        let destination = ways.destination;
        format!("no fault is in sight; ask its daemon, as with `fabricctl explain {destination}`")
    }
}

fn faults_at_borders(fabric: &Fabric, borders: &BTreeSet<NodeId>, causes: &[Cause]) -> Vec<String> {
    let is_way_out = |end: &End| {
        borders.contains(&end.node) && matches!(fabric.port(*end).far, Far::External(_))
    };
    let at_borders = causes.iter().filter(|it| {
        it.ends.iter().any(is_way_out)
            || it.effect != Effect::None && it.node_ids.iter().any(|id| borders.contains(id))
    });
    at_borders.map(|cause| format!("At the way out, {}", cause.text)).collect()
}

/// Why a flow may leave this node by another port than is shown.
fn doubt_of_flow(platform: Platform, step: &Step) -> Option<String> {
    let node = &step.node;
    if step.forwarding.as_ref().is_some_and(|it| it.chosen.is_none()) {
        Some(format!(
            "{node}'s kernel does not reveal its choice for this flow, so all its paths are shown"
        ))
    } else if platform == Platform::Sonic {
        Some(format!("{node} forwards in its chip, which may choose otherwise than its kernel"))
    } else {
        None
    }
}

/// What is wrong with the links that packets do take.
fn faults_in_use(fabric: &Fabric, node: NodeId, step: &Step, causes: &[Cause]) -> Vec<String> {
    let ports = fabric.nodes[node]
        .ports
        .iter()
        .zip(0..)
        .filter(|(it, _)| step.out.iter().any(|exit| exit.port == it.name));
    let ends = ports.flat_map(|(it, port)| [Some(End { node, port }), it.far.end()]);
    let ends = BTreeSet::from_iter(ends.flatten());
    let on_path = causes.iter().filter(|cause| cause.ends.iter().any(|end| ends.contains(end)));
    on_path.map(|cause| format!("On its way, {}", cause.text)).collect()
}
