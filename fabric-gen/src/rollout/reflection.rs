//! Refuses a change that would leave a switch with neither its reflectors nor its links' prefixes.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use fabric_core::settings::{Config, Neighbor};
use fabric_core::types::Role;

use super::Standing;
use crate::model::{Fabric, LOOPBACKS_POLICY, Machine};

pub(super) fn check(fabric: &Fabric, standings: &BTreeMap<Machine, Standing>) -> Result<()> {
    let changing = || {
        standings.iter().filter_map(|(&machine, standing)| {
            Some((machine, standing.present()?.routing.as_ref()?.config.both()?))
        })
    };

    let needs_reflectors = !fabric.reflection.loopback_ranges.is_empty()
        || changing().any(|(_, (running, _))| running.neighbors.iter().any(sends_only_loopbacks));
    match changing()
        .find(|&(_, (running, wanted))| needs_reflectors && loses_all_reflectors(running, wanted))
    {
        Some((machine, _)) => bail!(
            "{} would be without a reflector while its links carry only loopbacks. Set \
             `links_carry_all: true` for this change: in an apply of its own if the fabric has \
             reflectors already. Take it out afterwards",
            fabric.name_of(machine)
        ),
        None => Ok(()),
    }
}

/// Whether it needs a reflector before or after, and no session with one lasts through the change.
fn loses_all_reflectors(running: &Config, wanted: &Config) -> bool {
    let is_reflector = |it: &&Neighbor| it.role == Role::Reflector && it.carries_routes();
    let lasts =
        |old: &Neighbor| wanted.neighbor(&old.peer).is_some_and(|new| !old.needs_reset(new));
    let all = || running.neighbors.iter().chain(&wanted.neighbors);
    all().any(|it| it.role == Role::Uplink)
        && all().any(|it| is_reflector(&it))
        && !running.neighbors.iter().filter(is_reflector).any(lasts)
}

pub(super) fn sends_only_loopbacks(neighbor: &Neighbor) -> bool {
    neighbor.export.as_ref().is_some_and(|policy| policy.name() == LOOPBACKS_POLICY)
}
