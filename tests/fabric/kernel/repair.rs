//! Once quiet, the kernel holds what the RIB selected, whatever was done to it.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use fabric_core::api;

use super::*;

#[test]
fn entries_that_another_program_spoils_are_repaired() {
    let star = Star::new(2);
    let _uplinks = star.start_with_routes("");
    let objects = star.leaf.nexthops().len();
    for damage in [
        "nexthop delete id GROUP",
        "nexthop delete id MEMBER",
        "nexthop replace id GROUP group MEMBER protocol bgp",
        "nexthop replace id MEMBER via fe80::9 dev down1 protocol bgp",
        "route delete 10.64.0.0/24",
        "route delete fd00:64::/64",
        "route replace 10.64.0.0/24 nhid MEMBER metric 20 protocol bgp",
        "nexthop flush",
    ] {
        let repairs = star.leaf.status().kernel.repairs;
        let group = star.leaf.route(V4).unwrap().nexthop.unwrap();
        let member = star.leaf.nexthops()[&group].members[0];
        let damage =
            damage.replace("GROUP", &group.to_string()).replace("MEMBER", &member.to_string());
        println!("{damage}");
        star.leaf.ip(&damage);

        star.expect_all_uplinks();
        assert!(star.leaf.status().kernel.repairs > repairs, "{damage} was not counted");
        expect_eq(|| star.leaf.nexthops().len(), objects);
    }
    assert_eq!(star.leaf.flaps(), 0);
}

#[test]
fn a_port_that_bgp_does_not_use_changes_no_route() {
    let star = Star::new(2);
    star.cable("spare");
    let uplinks = star.start_with_routes("");
    let mut watch = Watch::start(&star.leaf);
    for node in [&star.leaf, &star.far, &star.leaf] {
        node.cut("spare");
        node.restore("spare");
    }
    star.leaf.ip("link delete spare");

    // The daemon hears of links in order, so it has seen all that once it reacts to this.
    star.far.cut("down1");
    eventually(|| {
        let reason = star.leaf.neighbor("fe80::2%down1").reason.unwrap_or_default();
        ensure!(reason.contains("down") && !reason.contains("wait"), "{reason}");
        Ok(())
    });
    star.expect_all_uplinks();
    watch.expect_only(&[]);
    assert!(!uplinks.iter().any(Peer::is_closed));
}

#[test]
fn a_killed_daemon_adopts_what_stands_and_sweeps_the_rest() {
    let net = Net::cabled(&["leaf:up1 kept:down1", "leaf:up2 gone:down1"]);
    let [leaf, kept, gone] = net.nodes(["leaf", "kept", "gone"]);
    leaf.add_address("lo", "10.0.0.1/32");
    kept.add_address("lo", "10.64.0.1/32");
    leaf.ip("nexthop add id 1 blackhole\nnexthop add id 2 dev up1 protocol bgp\nnexthop add id 3 group 2");
    let foreign = leaf.nexthops();
    let down = [("down1", "downlink")];
    leaf.start_with(&router(1, &["10.0.0.1/32"], &[("up1-2", "uplink")]));
    kept.start_with(&router(2, &[V4, V6, "10.65.0.0/24"], &down));
    gone.start_with(&router(3, &["10.66.0.0/24"], &down));
    leaf.expect_route("10.65.0.0/24", &["up1"]);
    leaf.expect_route("10.66.0.0/24", &["up2"]);
    leaf.expect_converged();
    let traffic = leaf.send_traffic("10.0.0.1", &kept, "10.64.0.1");
    let mut watch = Watch::start(&leaf);

    leaf.kill();
    kept.reload(&router(2, &[V4, V6], &down));
    gone.reload(&router(3, &[], &down));
    leaf.start();

    leaf.expect_no_route("10.65.0.0/24");
    leaf.expect_no_route("10.66.0.0/24");
    // One gateway and one group are left of ours.
    expect_eq(|| leaf.nexthops().len(), foreign.len() + 2);
    assert!(leaf.nexthops().into_iter().take(foreign.len()).eq(foreign));
    expect_no_loss([traffic]);
    let standing: [IpNet; 2] = [parse(V4), parse(V6)];
    for change in watch.changes() {
        assert!(!matches!(change, Change::RouteGone(prefix, _) if standing.contains(&prefix)));
    }
    leaf.expect_route(V6, &["up1"]);
}

#[test]
fn after_200_flaps_the_kernel_equals_the_rib() {
    let cables = ["a:up1 s1:down1", "a:up2 s2:down1", "b:up1 s1:down2", "b:up2 s2:down2"];
    let net = Net::cabled(&cables);
    let [a, b, s1, s2] = net.nodes(["a", "b", "s1", "s2"]);
    a.start_with(&router(1, &["10.1.0.0/24", "fd00:1::/64"], &[("up1-2", "uplink")]));
    b.start_with(&router(2, &[V4, V6], &[("up1-2", "uplink")]));
    s1.start_with(&router(3, &[], &[("down1-2", "downlink")]));
    s2.start_with(&router(4, &[], &[("down1-2", "downlink")]));
    let expect_whole = || {
        net.all().iter().for_each(Node::expect_converged);
        for (node, prefix) in [(&a, V4), (&a, V6), (&b, "10.1.0.0/24"), (&b, "fd00:1::/64")] {
            node.expect_route(prefix, &["up1", "up2"]);
        }
        // A leaf has two gateways and a group, and a spine two of each.
        expect_eq(|| [&a, &b, &s1, &s2].map(|node| node.nexthops().len()), [3, 3, 4, 4]);
    };
    expect_whole();

    let ends: Vec<_> = cables.iter().flat_map(|cable| cable.split(' ')).collect();
    let mut random = fastrand::Rng::with_seed(10);
    for _ in 0..200 {
        let (node, port) = must(net.lab.end(ends[random.usize(..ends.len())]));
        let (gap, down) = (random.u64(0..=200), random.f64());
        must(node.cut(port));
        sleep(Duration::from_millis(gap).mul_f64(down));
        must(node.restore(port));
        sleep(Duration::from_millis(gap).mul_f64(1.0 - down));
    }

    expect_whole();
    for node in net.all() {
        expect_eq(|| differences(&node), Vec::<String>::new());
    }
}

/// Where the kernel's ports for a prefix are not those of the selected paths.
fn differences(node: &Node) -> Vec<String> {
    let selected = node.json::<Vec<api::Route>>("routes").into_iter().filter_map(|route| {
        let mut ports: Vec<_> =
            route.selected().filter_map(|path| path.interface.clone()).collect();
        ports.sort();
        (!ports.is_empty()).then_some((route.prefix, ports))
    });
    let installed = node.routes().into_iter().filter(|(_, route)| route.protocol == "bgp");
    let installed = installed.map(|(prefix, route)| {
        (prefix, route.hops.into_iter().map(|hop| hop.port).collect::<Vec<_>>())
    });
    let (selected, installed): (BTreeMap<_, _>, BTreeMap<_, _>) =
        (selected.collect(), installed.collect());
    let prefixes = selected.keys().chain(installed.keys());
    let wrong = prefixes.filter(|prefix| selected.get(prefix) != installed.get(prefix));
    wrong.map(|it| format!("{it}: {:?}, not {:?}", installed.get(it), selected.get(it))).collect()
}

#[test]
fn a_discard_route_outlasts_a_flap_of_lo() {
    let star = Star::new(1);
    let _uplinks =
        star.start_with_routes("aggregates: [{prefix: 10.64.0.0/16}, {prefix: 'fd00:64::/32'}]");
    let downlink = star.downlink();
    downlink.announce(&["10.64.1.0/24", "fd00:64:1::/64"]);
    let kinds =
        || ["10.64.0.0/16", "fd00:64::/32"].map(|it| star.leaf.route(it).map(|route| route.kind));
    let discard = [Some("blackhole".to_owned()), Some("blackhole".to_owned())];
    expect_eq(kinds, discard.clone());

    // With this setting the kernel says nothing of the IPv6 routes that go with `lo`.
    for silent in ["0", "1"] {
        must(star.leaf.sysctl("net.ipv6.route.skip_notify_on_dev_down", silent));
        star.leaf.cut("lo");
        star.leaf.restore("lo");
        expect_eq(kinds, discard.clone());
    }
}

#[test]
fn lost_notifications_are_made_up_for() {
    let star = Star::new(2);
    let uplinks = star.start_with_routes("");
    let flood =
        many(0..40_000).into_iter().map(|prefix| format!("route add blackhole {prefix} table 9\n"));
    star.leaf.write("flood", &flood.collect::<String>());

    must(star.leaf.signal(Signal::SIGSTOP));
    star.leaf.shell("ip -batch /run/flood");
    star.leaf.ip("route delete 10.64.0.0/24\nlink delete up2");
    let sockets = star.leaf.shell("cat /proc/net/netlink");
    must(star.leaf.signal(Signal::SIGCONT));

    let drops = sockets.lines().skip(1).filter_map(|line| line.split_whitespace().nth(8));
    assert!(drops.map(parse::<u64>).sum::<u64>() > 0, "nothing was lost:\n{sockets}");
    star.leaf.expect_route(V4, &["up1"]);
    expect_eq(|| star.leaf.status().established, 1);
    assert!(!uplinks[0].is_closed());
}
