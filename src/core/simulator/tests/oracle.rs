//! Holds the kernels of a fabric that has fallen silent against what is [`Expected`] of them.

use std::collections::{BTreeMap, BTreeSet};

use super::expected::{Expected, Route};
use super::*;
use crate::api::Lookup;
use crate::fib::backend::{Audit, KernelRoute, NexthopKind, Target};
use crate::fpm::message::Key;
use crate::nexthop::Gateway;
use crate::settings::MAIN_TABLE;
use crate::simulator::kernel::is_ordinary;
use crate::types::is_link_local;

/// Each running switch has exactly its best next hops, and no kernel entry beyond them.
pub fn check(design: &Design, network: &Network) {
    let expected = Expected::of(design, network);
    for switch in (0..design.nodes.len()).filter(|&switch| design.nodes[switch].running) {
        check_routes(&expected, network, switch);
        check_own_networks(design, network, switch);
        if network.kernel(switch).refusing().is_none() {
            check_pins(design, &expected, network, switch);
            check_for_leaks(network, switch);
            check_chip(network, switch);
        }
    }
}

/// A chip has just the routes that the kernel would use, as wide as its budget allows.
pub fn check_chip(network: &Network, switch: SwitchId) {
    let (Some(chip), kernel) = (network.chip(switch), network.kernel(switch)) else { return };
    assert_eq!(chip.faults, [""; 0], "n{switch}'s chip");
    assert!(chip.limits.holds(chip.usage()), "n{switch}'s chip has {:?}", chip.usage());
    // The groups that a restart does not adopt are not counted while their routes leave them.
    assert!(chip.overflows == 0 || network.exits(switch) > 0, "n{switch}'s chip has overflowed");
    assert_eq!(chip.stray_groups(), [], "n{switch}'s chip");

    let status = network.speaker(switch).unwrap().report(network.now()).status();
    // A VRF that is not configured has no key.
    let key =
        |table: u32, prefix: IpNet| match status.vrfs.iter().find(|it| it.table == Some(table)) {
            Some(vrf) => Some(Key {
                vrf: Some(kernel.ports().find(|it| it.name == vrf.name)?.index),
                prefix,
            }),
            None => (table == MAIN_TABLE).then(|| prefix.into()),
        };
    let mut routes = all_routes(network, switch);
    routes.sort_by_key(|route| std::cmp::Reverse(route.place.metric));
    let mut wanted = BTreeMap::from_iter(routes.iter().map(|route| {
        let hops = match route.target {
            Target::Nexthop(id) => kernel.members(id),
            Target::Discard => Vec::new(),
        };
        (key(route.place.table, route.prefix).unwrap(), hops)
    }));
    for address in kernel.addresses().iter().filter(|it| !is_link_local(it.local)) {
        let port =
            kernel.ports().find(|port| port.index == address.port && port.up && !port.loopback);
        if let Some(key) = port.and_then(|port| key(port.table, address.subnet)) {
            let onto_port = Gateway { port: address.port, address: [0; 4].into() };
            wanted.insert(key, vec![(onto_port, 1)]);
        }
    }
    assert!(chip.routes().keys().eq(wanted.keys()), "n{switch}: {chip:?} is not {wanted:?}");
    let mut narrowed = 0;
    for (key, route) in chip.routes() {
        let hops = chip.hops(route);
        let is_wanted =
            |(gateway, _): &(Gateway, u8)| wanted[key].iter().any(|it| it.0 == *gateway);
        assert!(hops.iter().all(is_wanted), "n{switch}'s chip has {hops:?} for {key:?}");
        let is_squeezed = hops.len() < wanted[key].len().min(2);
        assert!(
            !is_squeezed || is_full_of_strangers(chip),
            "n{switch} has squeezed {key:?}: {chip:?}"
        );
        let ratio = |(ours, theirs): (&(Gateway, u8), &(Gateway, u16))| {
            f64::from(ours.1) / f64::from(theirs.1)
        };
        let ratios = Vec::from_iter(hops.iter().zip(&wanted[key]).map(ratio));
        let is_equal = hops.len() == wanted[key].len()
            && ratios.iter().all(|it| (it / ratios[0] - 1.0).abs() < 0.02);
        narrowed += usize::from(!is_equal);
    }
    assert!(
        narrowed <= status.chip.unwrap().narrowed_routes,
        "n{switch}: {chip:?} is not {wanted:?}"
    );
}

/// Whether all groups but the spare one are in use, and no two could be made one.
fn is_full_of_strangers(chip: &chip::Chip) -> bool {
    let groups = Vec::from_iter(chip.all_groups().filter(|hops| hops.len() > 1));
    let common =
        |a: &chip::Hops, b: &chip::Hops| a.iter().filter(|x| b.iter().any(|y| x.0 == y.0)).count();
    groups.len() + 1 >= chip.limits.groups
        && (0..groups.len())
            .all(|index| groups[..index].iter().all(|other| common(groups[index], other) < 2))
}

fn check_routes(expected: &Expected, network: &Network, switch: SwitchId) {
    let speaker = network.speaker(switch).expect("it is running");
    let found = routes(network, switch);
    let why = |&prefix| speaker.report(network.now()).explain(Lookup::Prefix(prefix));
    for prefix in found.keys().chain(expected.0.keys()) {
        let route = expected.0.get(prefix).and_then(|routes| routes[switch].as_ref());
        let cables = match route {
            Some(Route::Via(cables)) => Some(cables.keys().copied().collect::<BTreeSet<_>>()),
            Some(Route::Discard) => Some(BTreeSet::new()),
            Some(Route::Own | Route::Refused) | None => None,
        };
        let found = found.get(prefix);
        // The best that a kernel without groups can do is one of the cables.
        let is_narrowed = network.kernel(switch).refusing() == Some(Refusing::Groups)
            && found.zip(cables.as_ref()).is_some_and(|(found, cables)| {
                !found.is_empty() && found.len() < cables.len() && found.is_subset(cables)
            });
        if is_narrowed || route == Some(&Route::Refused) {
            assert!(!speaker.is_converged(), "n{switch} hides that its route to {prefix} is wrong");
        }
        if !is_narrowed {
            assert_eq!(found, cables.as_ref(), "n{switch}'s cables to {prefix}: {:?}", why(prefix));
        }
    }
}

fn cables(network: &Network, switch: SwitchId, gateways: Vec<Gateway>) -> BTreeSet<CableId> {
    let cable = |gateway| match network.follow(switch, gateway) {
        Some((cable, _)) => cable,
        None => panic!("n{switch} forwards to {gateway:?}, where nobody is"),
    };
    gateways.into_iter().map(cable).collect()
}

fn is_last_resort(route: &KernelRoute) -> bool {
    route.place.metric == u32::MAX
}

fn all_routes(network: &Network, switch: SwitchId) -> Vec<KernelRoute> {
    network.kernel(switch).snapshot(Audit::Everything).routes.unwrap()
}

/// The cables that each of the kernel's ordinary routes uses.
pub fn routes(network: &Network, switch: SwitchId) -> BTreeMap<IpNet, BTreeSet<CableId>> {
    let mut routes = all_routes(network, switch);
    routes.retain(|route| is_ordinary(route.place) && !is_last_resort(route));
    let cables = |prefix| cables(network, switch, network.kernel(switch).lookup(prefix));
    let by_prefix: BTreeMap<_, _> =
        routes.iter().map(|it| (it.prefix, cables(it.prefix))).collect();
    assert_eq!(by_prefix.len(), routes.len(), "n{switch} has a prefix twice");
    by_prefix
}

/// The model has no connected routes, so each of `networks` is like a rack whose port is down.
/// Its packets must not go to a neighbor that would send them back.
fn check_own_networks(design: &Design, network: &Network, switch: SwitchId) {
    let node = &design.nodes[switch];
    for &prefix in &node.networks {
        let onward = cables(network, switch, network.kernel(switch).lookup(prefix));
        let mut sides = node.sides.iter().filter(|side| onward.contains(&side.cable));
        let is_refused = matches!(network.kernel(switch).refusing(), Some(Refusing::Route(_)));
        assert!(
            is_refused || !sides.any(|it| it.export.passes(prefix)),
            "n{switch} loops {prefix}"
        );
    }
    for route in all_routes(network, switch).iter().filter(|route| is_last_resort(route)) {
        assert!(node.networks.contains(&route.prefix), "n{switch} has left {route:?}");
    }
}

/// A pinned destination goes to the pinned neighbors among its next hops, or else to them all.
fn check_pins(design: &Design, expected: &Expected, network: &Network, switch: SwitchId) {
    let node = &design.nodes[switch];
    for (to, names) in node.settings.steering.pins.iter().flat_map(|pins| &pins.via) {
        let Some((_, Route::Via(all))) = expected.longest_match(switch, to.addr()) else {
            let has_pin = all_routes(network, switch)
                .iter()
                .any(|route| route.prefix == *to && !is_ordinary(route.place));
            assert!(!has_pin, "n{switch} pins {to}, to which it has no next hop");
            continue;
        };
        let pinned = node.sides.iter().filter(|side| names.contains(&side.name()));
        let mut wanted: BTreeSet<_> =
            pinned.map(|side| side.cable).filter(|cable| all.contains_key(cable)).collect();
        if wanted.is_empty() {
            wanted.extend(all.keys());
        }
        let members = network.kernel(switch).forward(packets::source(to.addr()), to.addr());
        let gateways = members.into_iter().map(|(gateway, _)| gateway).collect();
        assert_eq!(cables(network, switch, gateways), wanted, "n{switch}'s pin to {to}");
    }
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
