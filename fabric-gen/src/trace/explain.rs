//! Says where a trace is narrower than the intent allows, or ends, and why.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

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
            let is_own =
                self.fabric.nodes[node].announced().any(|it| it.contains(&self.destination));
            let longest = routes.max_by_key(|(prefix, _)| prefix.prefix_len()).filter(|_| !is_own);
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

pub fn notes(live: &Live, steps: &[Step], destination: IpAddr, has_flow: bool) -> Vec<String> {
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
    let asked =
        BTreeSet::from_iter(intended.iter().map(|end| end.node).chain(at_nodes().map(|it| it.0)));
    let survey =
        live.survey_some(live.fabric, |it| matches!(it, Machine::Node(id) if asked.contains(&id)));
    let causes = causes::find(live.fabric, &survey, |id| asked.contains(&id)).causes;

    let mut notes = Vec::new();
    for (id, step) in at_nodes() {
        notes.extend(narrowing(&ways, id, step, &causes));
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

fn narrowing(ways: &Ways, id: NodeId, step: &Step, causes: &[Cause]) -> Option<String> {
    let (name, wanted) = (&step.node, ways.from(id));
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
    let why = match (&certain[..], &possible[..]) {
        _ if step.forwarding.as_ref().is_some_and(|it| it.is_by_rule) => {
            "the path is pinned".into()
        }
        ([], []) => format!(
            "no fault is in sight; ask its daemon, as with `fabricctl explain {}`",
            ways.destination
        ),
        ([], _) => format!("perhaps since {}", possible.join("; ")),
        _ => certain.join("; "),
    };
    let (all, left) = (wanted.len(), wanted.len() - lacking.len());
    let ports = some_of(&Vec::from_iter(lacking.iter().map(port_name)), 4);
    Some(match (&step.fate, left) {
        (Some(_), _) => format!("It ends at {name}: {why}"),
        (None, 0) => format!("It takes a detour at {name}, in place of {ports}: {why}"),
        (None, _) => {
            format!("It narrows at {name} from {all} ports to {left}, without {ports}: {why}")
        }
    })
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
