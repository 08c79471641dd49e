//! What every kernel should hold, worked out by a graph search that knows nothing of BGP messages.

use std::collections::{BTreeMap, BTreeSet};

use fabricbgpd::control::api::Lookup;
use fabricbgpd::fib::kernel::{Audit, NexthopKind, Target};

use super::design::Side;
use super::*;

/// Lower is better, field by field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    drained: bool,
    not_favourite: bool,
    length: usize,
}

/// The cables that each switch should use for a prefix: none for an origin, or if it has no path.
fn next_hops(design: &Design, network: &Network, prefix: IpNet) -> Vec<BTreeSet<CableId>> {
    let is_origin = |switch: SwitchId| design.nodes[switch].networks.contains(&prefix);
    let is_running = |switch: &SwitchId| network.speaker(*switch).is_some();
    let across = |costs: &[Option<Cost>], near: SwitchId, side: &Side| {
        let (cost, back) = (costs[side.far]?, design.opposite(side));
        let passes = ![side.import, back.export].iter().any(|it| it.reject == Some(prefix));
        let drained =
            cost.drained || design.nodes[side.far].drained || side.drained || back.drained;
        let length = cost.length + 1 + usize::from(side.import.prepend + back.export.prepend);
        let is_usable = passes && network.carries(side.cable) && !is_origin(near);
        is_usable.then_some(Cost { drained, length, ..cost })
    };

    // Dijkstra's search from all the origins at once.
    let mut costs = vec![None; design.nodes.len()];
    let own = |switch| Cost {
        drained: false,
        not_favourite: design.favourite != Some(switch),
        length: 0,
    };
    let origins = (0..costs.len()).filter(|&switch| is_origin(switch));
    let mut frontier: BTreeSet<_> = origins.map(|switch| (own(switch), switch)).collect();
    while let Some((cost, switch)) = frontier.pop_first() {
        if costs[switch].is_none() && is_running(&switch) {
            costs[switch] = Some(cost);
            for side in &design.nodes[switch].sides {
                frontier.extend(
                    across(&costs, side.far, design.opposite(side)).map(|it| (it, side.far)),
                );
            }
        }
    }
    let cables = |(switch, node): (SwitchId, &design::Node)| {
        let is_best =
            |side: &&Side| costs[switch].is_some() && across(&costs, switch, side) == costs[switch];
        node.sides.iter().filter(is_best).map(|side| side.cable).collect()
    };
    design.nodes.iter().enumerate().map(cables).collect()
}

/// Each running switch has exactly its best next hops, and no nexthop object beyond them.
pub fn check(design: &Design, network: &Network) {
    let prefixes: BTreeSet<_> = design.nodes.iter().flat_map(|node| &node.networks).collect();
    let mut expected = vec![BTreeMap::new(); design.nodes.len()];
    for &prefix in prefixes {
        for (routes, cables) in expected.iter_mut().zip(next_hops(design, network, prefix)) {
            routes.extend((!cables.is_empty()).then_some((prefix, cables)));
        }
    }
    for (switch, expected) in expected.iter().enumerate() {
        if let Some(speaker) = network.speaker(switch) {
            let why = |&prefix| speaker.explain(network.now(), Lookup::Prefix(prefix));
            let found = routes(network, switch);
            for prefix in found.keys().chain(expected.keys()) {
                let (found, expected) = (found.get(prefix), expected.get(prefix));
                assert_eq!(found, expected, "n{switch}'s cables to {prefix}: {:?}", why(prefix));
            }
            check_for_leaks(network, switch);
        }
    }
}

/// The cables that each of the kernel's routes uses.
pub fn routes(network: &Network, switch: SwitchId) -> BTreeMap<IpNet, BTreeSet<CableId>> {
    let kernel = network.kernel(switch);
    let cable = |gateway| match network.follow(switch, gateway) {
        Some((cable, _)) => cable,
        None => panic!("n{switch} forwards to {gateway:?}, where nobody is"),
    };
    let routes = kernel.snapshot(Audit::Everything).routes.unwrap();
    let cables = |prefix| kernel.lookup(prefix).into_iter().map(cable).collect();
    let by_prefix: BTreeMap<_, _> =
        routes.iter().map(|it| (it.prefix, cables(it.prefix))).collect();
    assert_eq!(by_prefix.len(), routes.len(), "n{switch} has a prefix twice");
    by_prefix
}

fn check_for_leaks(network: &Network, switch: SwitchId) {
    let snapshot = network.kernel(switch).snapshot(Audit::Everything);
    let mut unused: BTreeSet<_> = snapshot.nexthops.iter().map(|nexthop| nexthop.id).collect();
    for route in snapshot.routes.iter().flatten() {
        if let Target::Nexthop(id) = route.target {
            unused.remove(&id);
        }
    }
    for nexthop in &snapshot.nexthops {
        if let NexthopKind::Group(members, _) = &nexthop.kind {
            unused.retain(|id| !members.contains(id));
        }
    }
    assert!(unused.is_empty(), "n{switch} has left {unused:?} in {:?}", snapshot.nexthops);
}
