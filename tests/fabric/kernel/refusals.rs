//! Whatever the kernel refuses, the best path that it will take forwards, and `wait` says so.

use std::net::IpAddr;

use super::*;
use crate::steering::weights;

#[test]
fn a_refused_gateway_leaves_the_next_best_path_in_use_until_it_is_taken() {
    let (hub, [mut best, backup, below]) =
        Hub::running("", ["role: uplink", "role: uplink", "role: downlink"]);
    // The subnet is ours, but the kernel has no route to it.
    hub.node.ip("address add 10.9.0.1/24 dev e1 noprefixroute");
    backup.announce_with(&path(&[65002, 65100, 65200]), &[V4]);
    below.expect_route(V4);
    best.next_hop = parse::<IpAddr>("10.9.0.2").into();
    best.announce_with(&path(&[65001, 65200]), &[V4]);

    expect_eq(|| hub.node.status().kernel.refusals >= 3, true);
    assert_eq!(hub.node.ports_to(V4), ["e2"]);
    assert_eq!(below.expect_route(V4).1.as_path, path(&[65000, 65002, 65100, 65200]).as_path);
    assert_has(hub.node.ctl(&format!("explain {V4}")), "the kernel refuses its next hop");
    assert_has(hub.node.ctl_fails("wait --timeout 1s"), "10.9.0.2");
    assert!(!hub.node.status().converged);

    hub.node.ip("route add 10.9.0.0/24 dev e1");
    hub.node.expect_converged();
    assert_eq!(hub.node.ports_to(V4), ["e1"]);
}

#[test]
fn a_refused_member_leaves_the_rest_of_its_group_in_use() {
    let (hub, [mut refused, second, third]) = Hub::running("", ["role: uplink"; 3]);
    hub.node.ip("address add 10.9.0.1/24 dev e1 noprefixroute");
    refused.next_hop = parse::<IpAddr>("10.9.0.2").into();
    [&refused, &second, &third].iter().for_each(|peer| peer.announce(&[V4]));
    hub.node.expect_route(V4, &["e2", "e3"]);
    expect_eq(|| hub.node.status().kernel.refusals > 0, true);
    assert!(!hub.node.status().converged);

    // Once nothing needs the gateway, the kernel is right.
    refused.withdraw(&[V4]);
    hub.node.expect_converged();
}

#[test]
fn wait_fails_while_the_kernel_refuses_a_route() {
    let (hub, [peer]) = Hub::running("", ["role: uplink"]);
    hub.node.ip(&format!("route add blackhole {V4} metric 20 protocol static"));
    peer.announce(&[V4]);
    expect_eq(|| hub.node.status().kernel.refusals > 0, true);
    assert_has(hub.node.ctl_fails("wait --timeout 1s"), V4);

    hub.node.ip(&format!("route delete {V4}"));
    hub.node.expect_converged();
    assert_eq!(hub.node.ports_to(V4), ["e1"]);
}

#[test]
fn resilient_hashing_is_refused_at_load_exactly_where_the_kernel_lacks_it() {
    let star = Star::new(2);
    let trial = "nexthop add id 1 via fe80::2 dev up1
        nexthop add id 2 group 1 type resilient buckets 8";
    let kernel_has_it = star.leaf.0.ip(trial).is_ok();
    star.leaf.ip("nexthop delete id 1");
    let _uplinks = star.start_with_routes("");

    must(star.leaf.configure(Daemon::OURS, &star.config("resilient_hashing: true")));
    for command in ["reload --dry-run", "reload"] {
        match kernel_has_it {
            true => drop(star.leaf.ctl(command)),
            false => assert_has(star.leaf.ctl_fails(command), "resilient_hashing"),
        }
    }
    star.expect_all_uplinks();
    assert_eq!(star.leaf.ip("nexthop").contains("resilient"), kernel_has_it);
    assert_eq!(star.leaf.status().kernel.refusals, 0);
}

#[test]
fn the_widest_ratio_of_bandwidths_gives_weights_that_every_kernel_takes() {
    let (hub, peers) = Hub::running(
        "weighted_ecmp: true",
        ["role: uplink, bandwidth: 400G", "role: uplink, bandwidth: 1G"],
    );
    for peer in &peers {
        let mut attributes = peer.attributes.clone();
        fabric_core::wire::bandwidth::advertise(&mut attributes, Asn(1), Some(400_000_000_000));
        peer.announce_with(&attributes, &[V4]);
    }
    expect_eq(|| weights(&hub.node, V4), [255, 1]);
    assert_eq!(hub.node.status().kernel.refusals, 0);
}
