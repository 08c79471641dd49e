//! Checks the settings of a spine that has global links.

use std::time::Duration;

use fabric_core::settings::{Config, Dragonfly, MINIMAL_TABLE, Steering};
use fabric_core::types::Role;

use super::checks::{Checked, SECOND, span};
use super::file::File;
use crate::yaml::Problem;

/// Whether a node with global links, or one without, can have a neighbor of this role.
pub fn allows(role: Role, has_global_links: bool) -> bool {
    match role {
        Role::Downlink | Role::External => true,
        Role::Global => has_global_links,
        _ => !has_global_links,
    }
}

/// `config` has all other settings.
pub fn resolve(file: &File, config: &Config) -> Checked<Option<Dragonfly>> {
    let mut settings = Dragonfly::default();
    if let Some(written) = &file.dragonfly {
        let interval = span("interval", written.interval, Duration::from_millis(5)..=10 * SECOND)?;
        settings.interval = interval.unwrap_or(settings.interval);
        settings.routing = written.routing.map_or(settings.routing, |word| word.0);
    }
    let Some(global) = config.neighbors.iter().find(|it| it.role == Role::Global) else {
        // Without uplinks it can be a spine of a first group, which has no other yet.
        let uplink = config.neighbors.iter().find(|it| it.role == Role::Uplink);
        return match file.dragonfly.as_ref().zip(uplink) {
            Some((written, uplink)) => Err(written.problem(format!(
                "`dragonfly` is for a spine, whose links to other groups have the role `global`, but {} is an `uplink`",
                uplink.peer
            ))),
            None => Ok(None),
        };
    };
    let obstacles = [
        (
            config.neighbors.iter().any(|it| !allows(it.role, true)),
            "neighbors other than `global`, `downlink` and `external` ones",
        ),
        (config.chip.is_some(), "`fpm` or `switchdev`, since a chip follows no policy rule"),
        (
            config.steering != Steering::default(),
            "`pins`, `weighted_ecmp`, `adaptive_weights`, `resilient_hashing` or a `capacity_floor`",
        ),
        (!config.vrfs.is_empty() || config.neighbors.iter().any(|it| it.evpn), "`vrfs` or EVPN"),
        (!config.aggregates.is_empty(), "`aggregates`"),
        (
            config.kernel.table == MINIMAL_TABLE,
            "its routes in that `kernel.table`, which holds the minimal paths",
        ),
    ];
    match obstacles.into_iter().find(|(applies, _)| *applies) {
        Some((_, what)) => Err(Problem {
            line: file.dragonfly.as_ref().and_then(|written| written.line),
            cause: format!(
                "{} is global, and a spine with global links cannot have {what}",
                global.peer
            ),
        }),
        None => Ok(Some(settings)),
    }
}
