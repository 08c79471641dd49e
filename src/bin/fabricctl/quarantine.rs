//! `release` and `exempt`.

use anyhow::Result;
use fabric_core::api::{Quarantine, Request};

use crate::{Control, fold};

/// Each end of a link judges it by itself.
const FAR_END: &str = "If the far end runs fabricbgpd, do the same there.";

pub fn release(control: &Control, typed: &str) -> Result<()> {
    let neighbors = control.neighbors(typed)?;
    for neighbor in &neighbors {
        control.client.call(Request::Release { neighbor: neighbor.name.clone() })?;
    }
    let was_out = neighbors.iter().any(|it| it.link.quarantine == Quarantine::Quarantined);
    let names = fold::names(&Vec::from_iter(neighbors.into_iter().map(|it| it.name)));
    control.done(&match was_out {
        true => format!("Released {names}. {FAR_END}"),
        false => {
            format!("Cleared the record of {names}, which was not quarantined here. {FAR_END}")
        }
    })
}

pub fn exempt(control: &Control, typed: &str, exempt: bool) -> Result<()> {
    let names = match control.neighbors(typed) {
        Ok(neighbors) => Vec::from_iter(neighbors.into_iter().map(|it| it.name)),
        // An exemption can outlive its neighbor, which the daemon then knows by that name alone.
        Err(_) if !exempt => vec![typed.to_owned()],
        Err(unknown) => return Err(unknown),
    };
    for neighbor in names.iter().cloned() {
        control.client.call(Request::Exempt { neighbor, exempt })?;
    }
    let names = fold::names(&names);
    control.done(&match exempt {
        true => format!("Exempted {names} from quarantine. {FAR_END}"),
        false => format!("Ended the exemption of {names}."),
    })
}
