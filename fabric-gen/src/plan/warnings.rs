//! What an intent may ask for, but its author probably did not mean.

use std::collections::{BTreeMap, HashSet};

use ipnet::IpNet;

use crate::model::{Fabric, Far, Node, Port, Role, Tier};

pub(super) fn of(fabric: &Fabric) -> Vec<String> {
    let far_ends = |node: &Node| -> Vec<&Node> {
        let far = |port: &Port| match port.far {
            Far::Node(end) => Some(&fabric.nodes[end.node]),
            _ => None,
        };
        node.ports.iter().filter_map(far).collect()
    };
    let mut warnings = Vec::new();
    let mut warn = |fault: &str, has_fault: &dyn Fn(&Node) -> bool| {
        let mut nodes = fabric.nodes.iter().filter(|node| has_fault(node));
        if let Some(first) = nodes.next() {
            warnings.push(match nodes.count() {
                0 => format!("{}: {fault}", first.name),
                more => format!("{} and {more} more: {fault}", first.name),
            });
        }
    };
    warn("no cable leads to another node", &|node| far_ends(node).is_empty());
    type Setting = fn(&Node) -> bool;
    let two_ended: [(_, Setting); 2] = [
        ("bfd", |node| node.settings.bfd.is_some()),
        ("md5_key_file", |node| node.settings.md5_key_file.is_some()),
    ];
    for (key, has) in two_ended {
        let fault = format!("`{key}` has no effect, since no neighbor has it too");
        warn(&fault, &|node| has(node) && !far_ends(node).into_iter().any(has));
    }
    warn(
        "it has an `mtu`, and a neighbor has none, so the ends of their cable may differ",
        &|node| {
            node.settings.mtu.is_some()
                && far_ends(node).iter().any(|far| far.settings.mtu.is_none())
        },
    );
    let loopbacks: HashSet<IpNet> =
        fabric.nodes.iter().flat_map(|node| node.loopbacks.clone()).collect();
    warn("its `management` address is another node's loopback, or in the racks' pool", &|node| {
        let address = node.management.map(IpNet::from).filter(|it| !node.loopbacks.contains(it));
        address.is_some_and(|it| {
            loopbacks.contains(&it) || fabric.rack_pools.iter().any(|pool| pool.contains(&it))
        })
    });
    if let Some(floor) = fabric.steering.capacity_floor.and_then(|floor| floor.next_hops) {
        let fault = "is below `capacity_floor` with every cable up, so it is always drained";
        warn(fault, &|node| fewest_next_hops(node).is_some_and(|it| it < usize::from(floor)));
    }
    warn(
        "a rail's leaf sends detours, which go down and up again and so can deadlock PFC: set \
         `detours: false` for lossless RoCE, or `detours: true` to keep them",
        &|node| {
            let is_rail = fabric.has_rails && node.tier == Tier::Leaf;
            is_rail && node.sends_detours() && node.settings.detours.is_none()
        },
    );
    warn("hosts may announce others' addresses, since their `ranges` overlap the racks", &|node| {
        let mut ranges = node.dial_in.iter().flat_map(|it| &it.ranges).chain(&node.ranges);
        ranges.any(|range| {
            fabric.rack_pools.iter().any(|pool| pool.contains(range) || range.contains(pool))
        })
    });
    warnings
}

/// Of a switch that others route through: its uplinks, or its cables to any one switch below.
fn fewest_next_hops(node: &Node) -> Option<usize> {
    let mut cables = BTreeMap::new();
    for port in node.ports.iter().filter(|_| matches!(node.tier, Tier::Spine | Tier::Superspine)) {
        match (port.role, port.far) {
            (Role::Uplink, Far::Node(_)) => *cables.entry(None).or_default() += 1,
            (Role::Downlink, Far::Node(far)) => *cables.entry(Some(far.node)).or_default() += 1,
            _ => {}
        }
    }
    cables.into_values().min()
}
