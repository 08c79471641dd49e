//! The permutation that loads one link the most, for given tables and hash seed.

use std::collections::BTreeSet;

use super::paths::Router;
use crate::flows::flow::Flow;
use crate::matching::Candidates;

pub fn permutation(mut router: Router) -> Vec<Flow> {
    let speeds: Vec<_> = router.tables.wires.iter().map(|wire| wire.gigabits).collect();
    let mut flows = Vec::new();
    for plane in router.hosts.planes() {
        let mut crossing = vec![Candidates::default(); speeds.len()];
        let mut path = Vec::new();
        for flow in plane.iter().flat_map(|&from| plane.iter().map(move |&to| Flow::new(from, to)))
        {
            path.clear();
            if router.trace(flow, &mut path) {
                for &link in &path {
                    crossing[link as usize].add(flow.from as usize, flow.to as usize);
                }
            }
        }
        let matchings = crossing.iter().map(|link| link.largest_matching(|_| 1)).zip(&speeds);
        let load = |(pairs, speed): &(Vec<_>, &f64)| pairs.len() as f64 / **speed;
        let worst = matchings.rev().max_by(|a, b| load(a).total_cmp(&load(b)));
        flows.extend(complete(worst.map(|(pairs, _)| pairs).unwrap_or_default(), &plane));
    }
    flows
}

/// Pairs up the hosts that are left, each with one half the fabric away.
fn complete(mut pairs: Vec<(usize, usize)>, plane: &[usize]) -> impl Iterator<Item = Flow> {
    let (senders, receivers): (BTreeSet<_>, BTreeSet<_>) = pairs.iter().copied().unzip();
    let idle =
        |busy: BTreeSet<_>| Vec::from_iter(plane.iter().copied().filter(|it| !busy.contains(it)));
    let (senders, mut receivers) = (idle(senders), idle(receivers));
    receivers.rotate_left(senders.len() / 2);
    pairs.extend(senders.into_iter().zip(receivers).filter(|(from, to)| from != to));
    pairs.into_iter().map(|(from, to)| Flow::new(from, to))
}
