//! One message changes the group of all that lies behind a far switch, and of nothing else.

use std::collections::BTreeSet;

use fabric_core::api;
use fabric_core::types::RouterId;
use fabric_core::wire::ExtendedCommunity;

use super::*;

#[test]
fn a_far_failure_of_20_000_prefixes_from_200_origins_is_one_group_replacement() {
    let star = Star::new(3);
    let uplinks = star.start("");
    let prefixes = [many(0..19_000), many_in_ipv6(999)].concat();
    let cut_off = load_leaf(&star, &uplinks, "10.0.0.8", &prefixes);
    let bystanders = load_leaf(&star, &uplinks, "10.0.0.9", &many(20_000..20_999));
    let routes = star.leaf.routes();
    let groups: BTreeSet<_> = cut_off.iter().filter_map(|prefix| routes[prefix].nexthop).collect();
    assert_eq!(groups.len(), 1, "one leaf has the groups {groups:?}");
    let operations = star.leaf.status().kernel.operations;
    let mut watch = Watch::start(&star.leaf);

    // A sender that stalled would outlast the anchor's lead, so it all waits in the socket.
    must(star.leaf.signal(Signal::SIGSTOP));
    uplinks[0].withdraw(&cut_off);
    must(star.leaf.signal(Signal::SIGCONT));
    expect_eq(|| star.leaf.neighbor("fe80::2%up1").prefixes.received, bystanders.len());
    star.expect_quiet();

    watch.expect_only(&Vec::from_iter(groups.iter().map(|&id| Change::Nexthop(NexthopId(id)))));
    assert_eq!(star.leaf.status().kernel.operations - operations, 1);
    let wanted = [("up1 up2 up3".to_owned(), 1000), ("up2 up3".to_owned(), 20_000)];
    assert_eq!(census(&star.leaf), wanted);
}

#[test]
fn prefixes_that_do_not_follow_their_anchor_keep_their_next_hops() {
    let star = Star::new(3);
    let uplinks = star.start("");
    load_leaf(&star, &uplinks, "10.0.0.8", &many(0..100));
    assert_has(star.leaf.ctl("explain 32.0.0.1"), "Anchor: 10.0.0.8");

    uplinks[0].withdraw(&["10.0.0.8/32"]);
    let wanted = [("up1 up2 up3".to_owned(), 100), ("up2 up3".to_owned(), 1)];
    expect_eq(|| census(&star.leaf), wanted);

    uplinks.iter().for_each(|peer| peer.withdraw(&["10.0.0.8/32"]));
    expect_eq(|| census(&star.leaf), [("up1 up2 up3".to_owned(), 100)]);
    assert_has(star.leaf.ctl("explain 32.0.0.1"), "Anchor: 10.0.0.8/32 (not in use");
}

#[test]
fn a_mark_is_kept_from_a_switch_replaced_from_a_host_or_an_external_and_never_leaves_the_fabric() {
    let (hub, [uplink, switch, host, external]) = Hub::running(
        "networks: [10.0.0.1/32]\npolicies: {all: [{action: accept}]}",
        [
            "role: uplink",
            "role: downlink",
            "role: downlink, transit: false",
            "role: external, import: all, export: all",
        ],
    );
    for (peer, prefix, anchor) in [
        (&switch, "192.0.2.2/32", Some("10.0.0.8")),
        (&host, "192.0.2.3/32", None),
        (&external, "192.0.2.4/32", None),
    ] {
        peer.announce_with(&marked(peer.attributes.clone(), "10.0.0.8"), &[prefix]);
        let mark = ExtendedCommunity::origin_router(parse(anchor.unwrap_or("10.0.0.1")));
        assert_eq!(uplink.expect_route(prefix).1.extended_communities[..], [mark], "{prefix}");
        let explanation: api::Explanation = hub.node.json(&format!("explain {prefix}"));
        assert_eq!(explanation.anchor, anchor.map(parse).map(RouterId), "{prefix}");
    }
    for prefix in ["10.0.0.1/32", "192.0.2.2/32", "192.0.2.3/32"] {
        assert_eq!(external.expect_route(prefix).1.extended_communities[..], [], "{prefix}");
    }
}

#[test]
fn drains_and_undrains_with_20_000_prefixes_rewrite_no_route() {
    for numbered in [false, true] {
        let features = Features { numbered, ..Features::NONE };
        let mut clos = Clos::plan(Net::default(), &[Daemon::OURS; 3], &[Daemon::OURS; 2], features);
        let prefixes = [many(0..19_000), many_in_ipv6(1000)].concat();
        clos.router("leaf2").networks = prefixes.iter().map(IpNet::to_string).collect();
        let clos = clos.run();
        let leaf1 = clos.node("leaf1");
        let expect_ports = |ports: &str| {
            let has_all = |(found, routes): &(String, usize)| found == ports && *routes > 20_000;
            expect_eq(|| census(&leaf1).iter().any(has_all), true);
            clos.expect_quiet();
        };
        let count_rewrites = |watch: &mut Watch| {
            let prefix = |change| match change {
                Change::Route(prefix, _) | Change::RouteGone(prefix, _) => Some(prefix),
                Change::Nexthop(_) | Change::NexthopGone(_) => None,
            };
            watch
                .changes()
                .into_iter()
                .filter_map(prefix)
                .filter(|it| prefixes.contains(it))
                .count()
        };
        expect_ports("spine1 spine2 spine3");
        let routes = leaf1.routes();
        let groups: BTreeSet<_> = prefixes.iter().map(|prefix| routes[prefix].nexthop).collect();
        assert_eq!(groups.len(), if numbered { 2 } else { 1 }, "the table is on {groups:?}");

        for (node, port) in [("spine1", ""), ("leaf2", "spine1"), ("leaf1", "spine1")] {
            let node = clos.node(node);
            let neighbors = node.neighbors().into_iter();
            let on_port = neighbors.filter(|it| it.interface.as_deref() == Some(port));
            let mut targets: Vec<_> = on_port.map(|it| format!(" {}", it.name)).collect();
            if targets.is_empty() {
                targets.push(String::new());
            }
            let mut watch = Watch::start(&leaf1);
            for (order, ports) in [("drain", "spine2 spine3"), ("undrain", "spine1 spine2 spine3")]
            {
                targets.iter().for_each(|target| _ = node.ctl(&format!("{order}{target}")));
                expect_ports(ports);
                let rewritten = count_rewrites(&mut watch);
                assert_eq!(rewritten, 0, "{order} on {}, numbered: {numbered}", node.name());
            }
        }

        // This changes all paths and no next hop, and the spines do not tell of it in step.
        let mut watch = Watch::start(&leaf1);
        for (order, drained_paths) in [("drain", 3), ("undrain", 0)].repeat(3) {
            clos.node("leaf2").ctl(order);
            let paths = || leaf1.ctl(&format!("routes {}", prefixes[0]));
            expect_eq(|| paths().matches("graceful-shutdown").count(), drained_paths);
            clos.expect_quiet();
            expect_ports("spine1 spine2 spine3");
            assert_eq!(count_rewrites(&mut watch), 0, "{order} of leaf2, numbered: {numbered}");
        }
    }
}
