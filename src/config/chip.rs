//! Resolves `fpm`, `switchdev` and `budget`, and refuses what such a chip cannot do.

use std::time::Duration;

use fabric_core::fib::backend::Place;
use fabric_core::fpm::is_on_chip;
use fabric_core::settings::{Budget, Chip, Driver, MAIN_TABLE};

use super::checks::{Checked, HOUR, number, span, switched};
use super::file::{self, File};
use crate::dataplane::sonic;
use crate::ports::Ports;
use crate::yaml::{AddressAndPort, Problem, ShortOr, Text};

/// fpmsyncd cuts a wider group. Without groups it may be a release whose frames end at 4,096 bytes.
const WIDEST_GROUP: usize = 512;
const WIDEST_INLINE: usize = 120;
/// An eighth of the budget is kept for routes that are moving.
const FEWEST_GROUPS: usize = 8;

pub(super) fn resolve(file: &File) -> Checked<Option<Chip>> {
    let fpm = file.fpm.as_ref().map_or(Ok(None), |it| switched(it, fpm))?;
    let switchdev = |it: &file::Switchdev| Ok((Driver::Switchdev, timeout(&it.acknowledgements)?));
    let switchdev = file.switchdev.as_ref().map_or(Ok(None), |it| switched(it, switchdev))?;
    let (driver, timeout) = match (fpm, switchdev, &file.fpm, &file.budget) {
        (Some(_), Some(_), Some(at), _) => {
            return Err(at.problem("a chip is fed by `fpm` or by `switchdev`: choose one"));
        }
        (Some(chosen), ..) | (_, Some(chosen), ..) => chosen,
        (.., Some(at)) => return Err(at.problem("`budget` goes with `fpm` or `switchdev`")),
        (.., None) => return Ok(None),
    };
    let none = file::Budget::default();
    let written = file.budget.as_deref().unwrap_or(&none);
    let widest = if matches!(driver, Driver::Fpm { groups: false, .. }) {
        WIDEST_INLINE
    } else {
        WIDEST_GROUP
    };
    let width = number("width", written.width, 2..=widest)?.unwrap_or(Chip::WIDTH);
    let budget = Budget {
        groups: number("groups", written.groups, FEWEST_GROUPS..=1 << 20)?
            .unwrap_or(Chip::BUDGET.groups),
        members: number("members", written.members, FEWEST_GROUPS * width..=1 << 24)?
            .unwrap_or(Chip::BUDGET.members),
    };
    if let Some(at) = file.max_paths.filter(|at| at.value > width) {
        let cause = format!(
            "the chip's groups are {width} wide: lower max_paths, or raise `budget: {{width}}`"
        );
        return Err(at.problem(cause));
    }
    if let Some(at) = file.pins.iter().find(|pins| pins.from.is_some()) {
        return Err(at.problem("a chip follows no `ip rule`, so a pin cannot have `from`"));
    }
    if let Some(at) =
        file.kernel.metric.filter(|at| at.value == Place::OVERRIDE_METRIC && !file.pins.is_empty())
    {
        return Err(
            at.problem("pins reach a chip as routes of metric 1, so BGP's need a higher one")
        );
    }
    if driver != Driver::Switchdev {
        check_for_fpm(file)?;
    }
    Ok(Some(Chip { driver, budget, width, timeout }))
}

fn fpm(written: &file::Fpm) -> Checked<(Driver, Option<Duration>)> {
    let release = sonic::Release::here();
    let database = written.database.as_ref().map(|Text(path)| path.clone());
    let driver = Driver::Fpm {
        address: written.address.map_or(sonic::FPMSYNCD, |AddressAndPort(address)| address),
        database: database.or_else(|| release.map(|_| sonic::REDIS.into())),
        groups: written.groups.unwrap_or_else(|| release.is_none_or(sonic::Release::knows_groups)),
        ipv6_next_hops: written.ipv6_next_hops.unwrap_or(false),
    };
    Ok((driver, timeout(&written.acknowledgements)?))
}

fn timeout(written: &Option<ShortOr<bool, file::Acknowledgements>>) -> Checked<Option<Duration>> {
    switched(written.as_ref().unwrap_or(&ShortOr::Short(true)), |it| {
        Ok(span("timeout", it.timeout, Duration::from_millis(100)..=HOUR)?.unwrap_or(Chip::TIMEOUT))
    })
}

fn check_for_fpm(file: &File) -> Checked<()> {
    fn is_on<T>(written: &ShortOr<bool, T>) -> bool {
        !matches!(written, ShortOr::Short(false))
    }
    if file.resilient_hashing.as_ref().is_some_and(is_on) {
        let cause =
            "resilient_hashing cannot go with `fpm`: fpmsyncd makes such a group a plain one";
        return Err(Problem {
            line: file.fpm.as_ref().and_then(|at| at.line),
            cause: cause.into(),
        });
    }
    if let Some(at) = file.adaptive_weights.as_ref().filter(|at| is_on(at)) {
        return Err(at.problem(
            "adaptive_weights cannot go with `fpm`: the kernel does not count the chip's packets",
        ));
    }
    if let Some(at) = file.kernel.table.filter(|at| at.value != MAIN_TABLE) {
        return Err(at.problem("`fpm` sends only the main table"));
    }
    let in_vrfs = file.vrfs.values().flat_map(|vrf| vrf.neighbors.iter());
    for at in
        file.neighbors.iter().chain(in_vrfs).filter_map(|neighbor| neighbor.interface.as_ref())
    {
        let ports: Ports = at.0.parse().map_err(|cause: String| at.problem(cause))?;
        if let Some(name) = ports.names().iter().find(|name| !is_on_chip(name)) {
            return Err(
                at.problem(format!("SONiC keeps {name} off the chip, so no route can lead there"))
            );
        }
    }
    Ok(())
}
