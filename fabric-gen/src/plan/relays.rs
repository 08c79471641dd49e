//! `relays`: checks that the fabric can have them, and finds the leaves that each serves.

use fabric_core::types::Family;
use fabricbgpd::yaml::Text;

use super::{Checked, reflection};
use crate::intent::{Intent, Name};
use crate::model::{Daemon, Fabric, Node, Tier};
use crate::wording::some_of;

/// Of one leaf. Each sends it every notice.
const MOST_RELAYS: usize = 8;

pub(super) fn plan(fabric: &mut Fabric, intent: &Intent) -> Checked<()> {
    let Some(written) = intent.relays.as_ref().filter(|it| !it.0.is_empty()) else { return Ok(()) };
    if !fabric.is_clos() {
        return Err(written.problem("relays need a fabric of leaves and spines"));
    } else if !fabric.families.contains(&Family::Ipv4) {
        return Err(
            written.problem("relays need the family ipv4, for the loopbacks of their sessions")
        );
    }
    let takes_part = |node: &Node| {
        node.tier == Tier::Leaf
            && node.daemon == Daemon::Fabricbgpd
            && node.has_router_id_as_loopback()
    };
    for Text(Name(name)) in &written.0 {
        let found =
            reflection::find(fabric, name, "relay").map_err(|cause| written.problem(cause))?;
        let Some(relay) = found else { continue };
        if !fabric.nodes[relay].has_router_id_as_loopback() {
            return Err(written.problem(format!("{name} has a router id that is not its loopback")));
        }
        let mut leaves = reflection::clients_of(fabric, relay);

        leaves.retain(|&id| takes_part(&fabric.nodes[id]));
        fabric.reflection.relays.insert(relay, leaves);
    }
    let mut unserved = Vec::new();
    for (id, leaf) in fabric.nodes.iter().enumerate().filter(|(_, it)| takes_part(it)) {
        let relays = fabric.reflection.relays.iter();
        match relays
            .filter(|&(&relay, leaves)| relay == id || leaves.binary_search(&id).is_ok())
            .count()
        {
            0 => unserved.push(&leaf.name),
            1..=MOST_RELAYS => {}
            count => {
                return Err(written.problem(format!(
                    "{} would have {count} relays, and the limit is {MOST_RELAYS}",
                    leaf.name
                )));
            }
        }
    }
    if !unserved.is_empty() {
        fabric.warnings.push(format!(
            "no relay is within reach of {}: name a leaf of each plane",
            some_of(&unserved, 3)
        ));
    }
    if fabric.steering.resilient_hashing {
        fabric.warnings.push(
            "with `resilient_hashing` there are no groups by anchor, so notices speed nothing up"
                .into(),
        );
    }
    Ok(())
}
