//! The chip, as `fabricctl status` and `explain` show it.

use crate::api;
use crate::fib::{Destination, Fib, KernelEntry};
use crate::nexthop::{Gateway, Installation, Ports};
use crate::settings::{Config, Driver};
use crate::speaker::routing::Routing;
use crate::types::Time;

/// The FIB whose entries the chip has.
fn fib(routing: &Routing) -> &Fib {
    routing.chip.fpm.as_ref().map_or(&routing.fib, |fpm| fpm.fib())
}

pub(super) fn status(config: &Config, routing: &Routing) -> Option<api::Chip> {
    let (settings, fib) = (config.chip.as_ref()?, fib(routing));
    let acknowledgements = routing.chip.acknowledgements();
    let fpm = match (&settings.driver, &routing.chip.fpm) {
        (&Driver::Fpm { address, groups, .. }, Some(fpm)) => Some(api::Fpm {
            address,
            connected: fpm.is_connected(),
            groups,
            connections: fpm.connection_count(),
            messages: fpm.message_count(),
        }),
        _ => None,
    };
    Some(api::Chip {
        fpm,
        routes: fib.route_count(|_| true),
        groups: fib.usage().groups,
        max_groups: settings.budget.groups,
        members: fib.usage().members,
        max_members: settings.budget.members,
        narrowed_routes: fib.narrowed_count(),
        acknowledgements: settings.timeout.is_some(),
        pending_routes: acknowledgements.map_or(0, |it| it.awaited_count()),
        missing_routes: acknowledgements.map_or(0, |it| it.missing_count()),
    })
}

pub(super) fn warnings(now: Time, routing: &Routing) -> impl Iterator<Item = String> {
    let of_link = routing.chip.fpm.as_ref().and_then(|fpm| fpm.fault(now));
    let missing = routing.chip.acknowledgements().and_then(|it| it.fault());
    let narrowed = fib(routing).narrowed_count();
    let narrowed = (narrowed > 0).then(|| {
        format!("{narrowed} routes have only some of their next hops: raise `budget`, if the chip has room")
    });
    [of_link, missing, narrowed].into_iter().flatten()
}

pub(super) fn entry(
    routing: &Routing,
    destination: Destination,
    ports: &Ports,
) -> Option<api::KernelEntry> {
    let (chip, fib) = (&routing.chip, fib(routing));
    let (table, prefix) = (destination.table(), &destination.prefix);
    let held = fib.kernel_entry(table, prefix);
    let answer = chip.acknowledgements().map(|it| it.installation(&destination));
    let installation = chip.installation(destination, &routing.fib);
    let note = if chip.fpm.as_ref().is_some_and(|fpm| !fpm.is_connected()) {
        Some("fpmsyncd is not connected")
    } else if answer == Some(Installation::Refused) {
        Some("the chip has not taken it")
    } else if answer == Some(Installation::Pending) {
        Some("not acknowledged yet")
    } else if installation == Installation::Pending {
        Some("being written")
    } else if fib.is_narrowed(table, prefix) {
        Some("only some of its next hops, since the budget is used up")
    } else {
        matches!(held, Some(KernelEntry::Discard)).then_some("a discard route")
    };
    let mut entry = describe(held, note.map(str::to_owned), ports);
    entry.installed &= installation == Installation::Installed;
    chip.exists().then_some(entry)
}

pub(super) fn describe(
    held: Option<KernelEntry>,
    note: Option<String>,
    ports: &Ports,
) -> api::KernelEntry {
    let Some(KernelEntry::Group { id, members, weights }) = held else {
        return api::KernelEntry { installed: held.is_some(), note, ..Default::default() };
    };
    let next_hop = |(index, gateway): (usize, &Gateway)| api::NextHop {
        weight: weights.get(index).copied(),
        address: gateway.address,
        interface: ports.name(gateway.port),
    };
    let next_hops = members.iter().enumerate().map(next_hop).collect();
    api::KernelEntry { installed: true, group: Some(id.0), next_hops, note }
}
