//! The nodes that are down, out of reach or drained.

use super::links::Sessions;
use super::{Cause, Effect, Kind, Unclaimed};
use crate::live::{self, Survey};
use crate::model::{End, Fabric, NodeId, State};

pub(super) fn find(
    fabric: &Fabric,
    survey: &Survey,
    sessions: &Sessions,
    asked: &impl Fn(NodeId) -> bool,
    unclaimed: &mut Unclaimed,
) -> Vec<Cause> {
    let cause = |id: NodeId| {
        let cause = match survey.speaker(id) {
            Some(speaker) => drained(fabric, id, speaker, unclaimed)?,
            None => silent(fabric, survey, id, sessions, unclaimed)?,
        };
        Some(Cause { node_ids: vec![id], ..cause })
    };
    (0..fabric.nodes.len()).filter(|&id| asked(id)).filter_map(cause).collect()
}

fn drained(
    fabric: &Fabric,
    id: NodeId,
    speaker: &live::Speaker,
    unclaimed: &mut Unclaimed,
) -> Option<Cause> {
    let node = &fabric.nodes[id];
    let (kind, text) = match node.state {
        _ if !speaker.is_drained => return None,
        State::Drained => (Kind::PlannedDrain, format!("{} is drained by the intent", node.name)),
        _ => (Kind::Drained, format!("{} is drained", node.name)),
    };
    let findings = unclaimed
        .take(&node.name, |it| it.kind == live::Kind::DrainedByCommand && it.port.is_none());
    Some(Cause { findings, ..Cause::new(kind, text, Effect::Avoided) })
}

/// Only its neighbors can tell a dead node from one that we cannot reach.
fn silent(
    fabric: &Fabric,
    survey: &Survey,
    id: NodeId,
    sessions: &Sessions,
    unclaimed: &mut Unclaimed,
) -> Option<Cause> {
    let (node, name) = (&fabric.nodes[id], &fabric.nodes[id].name);
    let far_ends: Vec<End> = node.ports.iter().filter_map(|it| it.far.end()).collect();
    let seen = Vec::from_iter(far_ends.iter().flat_map(|&far| sessions.at(far)));
    if seen.is_empty() || seen.iter().any(|session| session.down.is_none()) {
        return None;
    }
    let (kind, text) = match survey.has_answered(id) {
        true => (Kind::DaemonDown, format!("{} on {name} is down", node.daemon)),
        false => (Kind::NodeDown, format!("{name} is down")),
    };
    let mut findings = unclaimed.take(name, |it| it.kind == live::Kind::Unreachable);
    for far in far_ends {
        let port = Some(&fabric.port(far).name);
        let is_session = |it: &live::Finding| {
            matches!(it.kind, live::Kind::MissingSession | live::Kind::BadLink)
                && it.port.as_ref() == port
        };
        findings.extend(unclaimed.take(&fabric.nodes[far.node].name, is_session));
    }
    Some(Cause { findings, ..Cause::new(kind, text, Effect::Cut) })
}
