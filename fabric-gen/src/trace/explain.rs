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

impl Ways<'_> {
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
    let destination = to.address;
    let mut whole = live.fabric.clone();
    for node in &mut whole.nodes {
        node.state = State::Live;
        node.ports.iter_mut().for_each(|port| port.is_drained = false);
    }
    let ways = Ways {
        fabric: &whole,
        expected: Expected::new(&whole),
        destination,
        known: RefCell::default(),
    };
    let at_nodes = || {
        steps.iter().filter_map(|step| {
            if let Machine::Node(id) = step.machine { Some((id, step)) } else { None }
        })
    };
    let intended = ways.beyond(at_nodes().flat_map(|(id, _)| ways.from(id)).collect());
    let borders = ways
        .expected
        .external_prefixes()
        .into_iter()
        .filter(|(_, it)| it.contains(&destination) && to.place == Place::Elsewhere);
    let borders = BTreeSet::from_iter(borders.map(|(border, _)| border));
    let asked =
        &borders | &intended.iter().map(|end| end.node).chain(at_nodes().map(|it| it.0)).collect();
    let survey =
        live.survey_some(live.fabric, |it| matches!(it, Machine::Node(id) if asked.contains(&id)));
    let causes = causes::find(live.fabric, &survey, |id| asked.contains(&id)).causes;

    let mut narrowings: Vec<(Narrowing, Vec<&String>)> = Vec::new();
    for (narrowing, name) in
        at_nodes().filter_map(|(id, step)| Some((narrowing(&ways, id, step, &causes)?, &step.node)))
    {
        match narrowings.iter_mut().find(|(known, _)| *known == narrowing) {
            Some((_, names)) => names.push(name),
            None => narrowings.push((narrowing, vec![name])),
        }
    }
    let note = |(Narrowing { verb, rest }, names): (Narrowing, Vec<_>)| {
        format!("It {verb} at {}{rest}", some_of(&names, 4))
    };
    let mut notes = Vec::from_iter(narrowings.into_iter().map(note));
    let is_way_out =
        |end: &End| borders.contains(&end.node) && matches!(whole.port(*end).far, Far::External(_));
    let at_borders = causes.iter().filter(|it| {
        it.ends.iter().any(is_way_out)
            || it.effect != Effect::None && it.node_ids.iter().any(|id| borders.contains(id))
    });
    notes.extend(at_borders.map(|cause| format!("At the way out, {}", cause.text)));
    if matches!(to.place, Place::Rack(_)) {
        notes.push(format!(
            "No host of the intent has {destination}, so it is followed only to its rack"
        ));
    }
    for (id, step) in at_nodes() {
        notes.extend(faults_in_use(&whole, id, step, &causes));
        let is_undecided = step.forwarding.as_ref().is_some_and(|it| it.chosen.is_none());
        if has_flow && is_undecided {
            notes.push(format!(
                "{}'s kernel does not reveal its choice for this flow, so all its paths are shown",
                step.node
            ));
        } else if has_flow && whole.nodes[id].platform == Platform::Sonic {
            notes.push(format!(
                "{} forwards in its chip, which may choose otherwise than its kernel",
                step.node
            ));
        }
    }
    let mut seen = BTreeSet::new();
    notes.retain(|note| seen.insert(note.clone()));
    notes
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
    let ends = ways.beyond(lacking.clone());
    let is_on_the_way = |cause: &&Cause| {
        cause.ends.iter().any(|end| ends.contains(end))
            || ends.iter().any(|end| cause.node_ids.contains(&end.node))
    };
    let texts = |is_meant: &dyn Fn(&Cause) -> bool| {
        Vec::from_iter(
            causes
                .iter()
                .filter(is_on_the_way)
                .filter(|it| is_meant(it))
                .map(|it| it.text.as_str()),
        )
    };
    let certain = texts(&|it| it.effect != Effect::None);
    let possible = texts(&|it| matches!(it.kind, Kind::Setup | Kind::Unreachable));
    // A pin with no source is a host route in the main table.
    let is_pinned = |it: &Forwarding| {
        it.is_by_rule
            || ways.fabric.steering.pinned_paths.is_some()
                && it.prefix == ways.destination.to_string()
                && !ways
                    .fabric
                    .nodes
                    .iter()
                    .flat_map(|node| node.announced())
                    .any(|own| own == ways.destination.into())
    };
    let why = match (&certain[..], &possible[..]) {
        _ if step.forwarding.as_ref().is_some_and(is_pinned) => "the path is pinned".into(),
        ([], []) => format!(
            "no fault is in sight; ask its daemon, as with `fabricctl explain {}`",
            ways.destination
        ),
        ([], _) => format!("all that is in sight is {}", possible.join("; ")),
        _ => certain.join("; "),
    };
    let (all, left) = (wanted.len(), wanted.len() - lacking.len());
    let ports = some_of(&Vec::from_iter(lacking.iter().map(port_name)), 4);
    let (verb, rest) = match (&step.fate, left) {
        (Some(_), _) => ("ends", format!(": {why}")),
        (None, 0) => ("takes a detour", format!(", in place of {ports}: {why}")),
        (None, _) => ("narrows", format!(" from {all} ports to {left}, without {ports}: {why}")),
    };
    Some(Narrowing { verb, rest })
}

/// What is wrong with the links that packets do take.
fn faults_in_use(fabric: &Fabric, node: NodeId, step: &Step, causes: &[Cause]) -> Vec<String> {
    let ports = fabric.nodes[node]
        .ports
        .iter()
        .zip(0..)
        .filter(|(it, _)| step.out.iter().any(|exit| exit.port == it.name));
    let ends = ports.flat_map(|(it, port)| {
        [Some(End { node, port }), if let Far::Node(far) = it.far { Some(far) } else { None }]
    });
    let ends = BTreeSet::from_iter(ends.flatten());
    let on_path = causes.iter().filter(|cause| cause.ends.iter().any(|end| ends.contains(end)));
    on_path.map(|cause| format!("On its way, {}", cause.text)).collect()
}
