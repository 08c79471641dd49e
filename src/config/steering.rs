//! Resolves the settings that steer traffic other than by even ECMP.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fabric_core::settings::{
    CapacityFloor, FIRST_PIN_TABLE, MAX_PIN_SETS, MAX_PIN_SOURCES, Neighbor, Peer, Pins, Steering,
};

use super::checks::{Checked, SECOND, look_up, number, sorted, span, switched};
use super::file::{self, File};
use crate::yaml::{At, Prefix};

pub(super) fn resolve(file: &File, neighbors: &[Neighbor]) -> Checked<Steering> {
    let buckets =
        |it: &file::Resilient| Ok(number("buckets", it.buckets, 2..=32768)?.unwrap_or(512));
    let interval = |it: &file::Adaptive| {
        let written = span("interval", it.interval, Duration::from_millis(5)..=10 * SECOND)?;
        Ok(written.unwrap_or(Duration::from_millis(25)))
    };
    let fixed = neighbors.iter().filter(|neighbor| !matches!(neighbor.peer, Peer::Range { .. }));
    let names = fixed.map(|neighbor| (neighbor.peer.to_string(), ())).collect();
    let steering = Steering {
        weighted_ecmp: file.weighted_ecmp.unwrap_or(false),
        resilient_buckets: file
            .resilient_hashing
            .as_ref()
            .map_or(Ok(None), |it| switched(it, buckets))?,
        capacity_floor: (file.capacity_floor.as_ref())
            .map_or(Ok(None), |it| switched(it, capacity_floor))?
            .unwrap_or_default(),
        adaptive_interval: file
            .adaptive_weights
            .as_ref()
            .map_or(Ok(None), |it| switched(it, interval))?,
        pins: file.pins.iter().map(|written| pins(written, &names)).collect::<Checked<_>>()?,
    };
    if let Some(at) = file.pins.get(MAX_PIN_SETS) {
        return Err(at.problem(format!("pins has more than {MAX_PIN_SETS} entries")));
    }
    let pin_tables = FIRST_PIN_TABLE..FIRST_PIN_TABLE + MAX_PIN_SETS as u32;
    if let Some(at) = file.kernel.table.filter(|at| pin_tables.contains(&at.value)) {
        return Err(at.problem(format!("table {} is kept for pinned paths", at.value)));
    }
    match &file.adaptive_weights {
        Some(at) if steering.adaptive_interval.and(steering.resilient_buckets).is_some() => {
            Err(at.problem("adaptive_weights moves busy flows, and resilient_hashing keeps them in place: choose one"))
        }
        _ => Ok(steering),
    }
}

fn capacity_floor(written: &file::CapacityFloor) -> Checked<CapacityFloor> {
    let next_hops = number("next_hops", written.next_hops, 1..=1024)?;
    let percent = written.percent.map(|percent| percent.0);
    Ok(CapacityFloor { next_hops, percent: percent.or(next_hops.is_none().then_some(50)) })
}

fn pins(written: &At<file::Pins>, neighbors: &BTreeMap<String, ()>) -> Checked<Pins> {
    let from = sorted(written.from.iter().flat_map(|from| &from.0).map(|prefix| prefix.0));
    if written.from.is_some() && !(1..=MAX_PIN_SOURCES).contains(&from.len()) {
        return Err(written.problem(format!(
            "`from` takes 1 to {MAX_PIN_SOURCES} prefixes; leave it out for any source"
        )));
    }
    let mut via: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (name, destinations) in &written.via {
        look_up("neighbor", name, neighbors).map_err(|cause| destinations.problem(cause))?;
        for &Prefix(to) in &destinations.0 {
            // A pin's table is asked first, so it would hide any longer prefix in the main one.
            if to.prefix_len() < to.max_prefix_len() {
                let cause = format!("a pin leads to one host, a /32 or /128, and {to} is wider");
                return Err(destinations.problem(cause));
            }
            via.entry(to).or_default().insert(name.clone());
        }
    }
    Ok(Pins { from, via })
}
