//! Sessions with reflectors and relays that are down: one cause for each of those.

use std::collections::BTreeSet;

use super::{Cause, Effect, Kind, Unclaimed};
use crate::live::{self, Finding};
use crate::model::{Fabric, NodeId};
use crate::wording::some_of;

/// Those of a node that is down go to its cause, which is among `causes`.
pub(super) fn add(fabric: &Fabric, causes: &mut Vec<Cause>, unclaimed: &mut Unclaimed) {
    let name = |id: NodeId| fabric.nodes[id].name.as_str();
    let reflectors = fabric.reflection.clients.iter().map(|it| ("reflector", it));
    for (part, (&reflector, clients)) in
        reflectors.chain(fabric.reflection.relays.iter().map(|it| ("relay", it)))
    {
        let (mut unserved, mut findings) = (BTreeSet::new(), Vec::new());
        for &client in clients {
            let mut take = |at, with| {
                let start = format!("with {}: ", name(with));
                unclaimed.take(name(at), |it: &Finding| {
                    it.kind == live::Kind::MissingSession
                        && it.port.is_none()
                        && it.message.starts_with(&start)
                })
            };
            let found = [take(client, reflector), take(reflector, client)].concat();
            let has_died = |cause: &&mut Cause| {
                cause.effect == Effect::Cut
                    && [client, reflector].iter().any(|it| cause.node_ids.contains(it))
            };
            match causes.iter_mut().find(has_died) {
                Some(death) => death.findings.extend(found),
                None if found.is_empty() => {}
                None => {
                    unserved.insert(client);
                    findings.extend(found);
                }
            }
        }
        if let Some(first) = findings.first() {
            let clients = some_of(&Vec::from_iter(unserved.into_iter().map(name)), 3);
            let why = first.message.split_once(": ").map_or("", |(_, why)| why);
            let text =
                format!("the {part} {} has no session with {clients} ({why})", name(reflector));
            causes.push(Cause {
                findings,
                node_ids: vec![reflector],
                ..Cause::new(Kind::SessionDown, text, Effect::None)
            });
        }
    }
}
