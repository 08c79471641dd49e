//! Wide groups and large tables, and repairs whose cost does not grow with them.

use fabric_core::api;

use super::*;

#[test]
fn ecmp_is_256_wide_and_the_limit_can_be_lowered() {
    let net = Net::cabled(&["leaf:up1 far:down1"]);
    let [leaf, far] = net.nodes(["leaf", "far"]);
    // A /31 for each neighbor, so that dialling the leaf's half picks the other as source.
    let addresses = |last| (0..256).map(move |number| format!("10.1.{number}.{last}"));
    leaf.ip(&addresses(0).map(|it| format!("address add {it}/31 dev up1\n")).collect::<String>());
    far.ip(&addresses(1).map(|it| format!("address add {it}/31 dev down1\n")).collect::<String>());
    let neighbors =
        addresses(1).map(|it| format!("- {{address: {it}, role: uplink, passive: true}}\n"));
    let config =
        format!("asn: 65000\nrouter_id: 10.0.0.1\nneighbors:\n{}", neighbors.collect::<String>());
    leaf.start_with(&config);

    let dial = |(address, asn): (String, u32)| Peer::dial(&far, &address, &open(asn));
    let peers: Vec<_> = addresses(0).zip(100_000..).map(dial).collect();
    peers.iter().for_each(|peer| announce_from(peer, 65200, &[V4]));
    let gateways = || leaf.route(V4).map_or(0, |route| route.hops.len());
    expect_eq(gateways, 256);

    // An audit has to read a group of this width back.
    leaf.ip("route delete 10.64.0.0/24");
    expect_eq(gateways, 256);

    leaf.reload(&format!("max_paths: 64\n{config}"));
    expect_eq(gateways, 64);
    expect_eq(|| leaf.nexthops().len(), 65);
}

#[test]
fn losing_a_neighbor_with_100_000_prefixes_is_one_kernel_operation() {
    let star = Star::new(3);
    let mut uplinks = star.start("");
    for (origin, prefixes) in (65200..).zip(many(0..100_000).chunks(25_000)) {
        load(&star, &uplinks, origin, prefixes);
    }
    let operations = star.leaf.status().kernel.operations;
    let objects = star.leaf.nexthops();
    let mut watch = Watch::start(&star.leaf);

    drop(uplinks.remove(0));
    expect_eq(|| star.leaf.neighbor("fe80::2%up1").prefixes.received, 0);
    star.expect_quiet();

    assert_eq!(star.leaf.status().kernel.operations - operations, 1);
    // The kernel tells of the deletion, and of the groups that it has shrunk by itself.
    let (&gateway, _) = objects
        .iter()
        .find(|(_, it)| it.hop.as_ref().is_some_and(|hop| hop.port == "up1"))
        .unwrap();
    let groups = objects.iter().filter(|(_, it)| it.members.contains(&gateway));
    let mut wanted: Vec<_> = groups.map(|(&id, _)| Change::Nexthop(NexthopId(id))).collect();
    wanted.push(Change::NexthopGone(NexthopId(gateway)));
    watch.expect_only(&wanted);
    assert_eq!(census(&star.leaf), [("up2 up3".to_owned(), 100_000)]);
}

#[test]
fn churn_on_one_core_leaves_a_quiet_neighbor_with_bfd_up() {
    let mut star = Star::new(1);
    let quiet = star.net.add("quiet");
    star.net.cable("leaf:side1", "quiet:side1");
    star.leaf.add_address("side1", "fe80::1/64");
    // An external neighbor with no policy hears nothing of the churn.
    let neighbor = "- {interface: side1, role: external, bfd: {interval: 100ms, multiplier: 3}}\n";
    quiet.start_with(&format!("asn: 65009\nrouter_id: 10.0.0.9\nneighbors:\n{neighbor}"));
    star.leaf.start_with(&(star.config("") + neighbor));
    let cpu = nix::sched::sched_getcpu().unwrap().to_string();
    let mut taskset = std::process::Command::new("taskset");
    assert!(
        must(taskset.args(["-acp", &cpu, &star.leaf.pids()[0].to_string()]).output())
            .status
            .success()
    );
    let bfd = |node: &Node| node.neighbor("side1").bfd;
    expect_eq(|| [bfd(&star.leaf), bfd(&quiet)], [api::Bfd::Up; 2]);
    quiet.expect_converged();
    let before = quiet.json::<Vec<api::Event>>("events");

    let (busy, prefixes) = (star.peer("up1", 65101), many(0..500_000));
    let count = "awk '/Prefixes:/ { print $2; exit }' /proc/net/fib_triestat";
    let routes = || parse::<usize>(star.leaf.shell(count).trim());
    let connected = routes();
    busy.announce(&prefixes);
    expect_eq(routes, connected + prefixes.len());
    busy.withdraw(&prefixes);
    expect_eq(routes, connected);

    assert_eq!(quiet.json::<Vec<api::Event>>("events"), before);
    assert_eq!(star.leaf.flaps(), 0);
}
