//! `dragonfly`: the global links between its groups, which are otherwise pods, and what it rules out.

use fabricbgpd::yaml::{At, ShortOr};

use super::level::Level;
use super::{Checked, Planner};
use crate::intent::Intent;
use crate::model::{Daemon, NodeId, Platform, Role, Tier};

pub(super) fn check_keys(intent: &Intent) -> Checked<()> {
    let Some(written) = &intent.dragonfly else { return Ok(()) };
    if let Some(pods) = intent.pods {
        return Err(pods.problem("the groups of a Dragonfly+ are its pods: leave out `pods`"));
    }
    let is_on = |key: Option<At<bool>>| key.is_some_and(|on| *on);
    let keys = [
        ("superspines", intent.superspines.is_some()),
        ("summaries", is_on(intent.summaries)),
        ("cables", !intent.cables.is_empty()),
        ("reflectors", intent.reflectors.as_ref().is_some_and(|it| !it.0.is_empty())),
        ("relays", intent.relays.as_ref().is_some_and(|it| !it.0.is_empty())),
        ("tenants", !intent.tenants.0.is_empty()),
        ("weighted_ecmp", is_on(intent.weighted_ecmp)),
        ("resilient_hashing", is_on(intent.resilient_hashing)),
        ("adaptive_weights", is_on(intent.adaptive_weights)),
        (
            "capacity_floor",
            intent
                .capacity_floor
                .as_ref()
                .is_some_and(|it| !matches!(it.value, ShortOr::Short(false))),
        ),
        ("pinned_paths", intent.pinned_paths.is_some()),
    ];
    match keys.into_iter().find(|(_, is_set)| *is_set) {
        Some((key, _)) => Err(written.problem(format!("a Dragonfly+ cannot have `{key}`"))),
        None => Ok(()),
    }
}

/// A spine's `up` ports go to the other groups in their order, so a new group takes the next free ones.
/// The links are unnumbered, since the daemon knows their packets by the port.
pub(super) fn cable_groups(planner: &mut Planner, level: Level, spines: &[Vec<Option<NodeId>>]) {
    for (later, far_spines) in (0..).zip(spines) {
        for (earlier, near_spines) in (0..later).zip(spines) {
            let pairs = near_spines.iter().zip(far_spines).filter_map(|(near, far)| near.zip(*far));
            for (near, far) in pairs {
                for cable in 0..level.links {
                    let [ours, theirs] =
                        [later - 1, earlier].map(|it| level.up.name(it * level.links + cable));
                    let link = planner.add_link((near, &ours), (far, &theirs), level.speed);
                    [link.a, link.b]
                        .into_iter()
                        .for_each(|end| planner.port_mut(end).role = Role::Global);
                }
            }
        }
    }
}

/// Turns detours off, which would put a third turn into paths that PFC has two classes for.
pub(super) fn settle_switches(planner: &mut Planner) -> Checked<()> {
    let Some(written) = &planner.intent.dragonfly else { return Ok(()) };
    for node in planner.fabric.nodes.iter_mut().filter(|node| node.is_switch()) {
        let is_spine = node.tier == Tier::Spine;
        let obstacles = [
            (
                node.settings.detours == Some(true),
                "has `detours: true`, and a Dragonfly+ takes none",
            ),
            (
                is_spine && node.daemon != Daemon::Fabricbgpd,
                "has global links, and those need fabricbgpd",
            ),
            (
                is_spine && node.platform != Platform::Linux,
                "runs SONiC, whose chip has no table for packets from global links",
            ),
            (
                is_spine
                    && (!node.networks.is_empty()
                        || !node.racks.is_empty()
                        || node.ports.iter().any(|it| it.role == Role::External)),
                "has global links, so its `networks`, `rack` and external routers belong on a leaf",
            ),
        ];
        if let Some((_, cause)) = obstacles.into_iter().find(|(applies, _)| *applies) {
            return Err(written.problem(format!("{} {cause}", node.name)));
        }
        node.settings.detours = Some(false);
    }
    Ok(())
}
