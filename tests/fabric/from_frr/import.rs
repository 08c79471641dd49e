//! An imported config does what its original did.

use std::collections::BTreeMap;

use fabric_core::wire::Attributes;

use super::*;

const ORIGINAL: &str = include_str!("leaf.frr.conf");

/// Each neighbor's table, and then the kernel's, in words.
type Outcome = Vec<BTreeMap<String, String>>;

/// The hub has two spines, and then a host.
fn play(hub: &Hub) -> [Peer; 3] {
    let peers = [1, 2, 3].map(|number| hub.dial(number));
    let route = |asns: &[u32], communities: &[&str]| Attributes {
        communities: communities.iter().map(|it| parse(it)).collect(),
        ..path(asns)
    };
    for (spine, asn) in peers[..2].iter().zip(65001..) {
        spine.announce_with(
            &route(&[asn, 64999], &[]),
            &["0.0.0.0/0", "10.70.0.0/24", "192.168.1.0/24"],
        );
        spine.announce_with(&route(&[asn, 65003], &["65000:7"]), &["10.71.0.0/24"]);
    }
    peers[0].announce_with(&route(&[65001, 64998], &["65000:666"]), &["10.72.0.0/24"]);
    peers[1].announce_with(&route(&[65002, 64997, 64998], &[]), &["10.72.0.0/24"]);
    let prefixes =
        ["203.0.113.7/32", "203.0.113.0/25", "10.244.1.0/24", "10.244.255.0/24", "10.244.2.0/27"];
    peers[2].announce_with(&route(&[65003], &["65003:1"]), &prefixes);
    peers[2].announce_with(&route(&[65003, 64000], &[]), &["10.244.3.0/25"]);
    peers
}

fn outcome(hub: &Hub, peers: &[Peer]) -> Outcome {
    let heard = |(peer, own): (&Peer, u32)| {
        // FRR also sends a neighbor the paths that it will drop for a loop.
        let routes = peer
            .routes()
            .into_iter()
            .filter(|(_, (_, it))| it.as_path.asns().all(|asn| asn.0 != own));
        let describe = |it: Attributes| {
            format!(
                "[{}] {:?} {:?}",
                it.as_path,
                it.origin,
                Vec::from_iter(it.communities.iter().map(ToString::to_string))
            )
        };
        routes.map(|(prefix, (_, it))| (prefix.to_string(), describe(it))).collect()
    };
    let kernel = hub.node.routes().into_iter().filter(|(prefix, _)| prefix.addr().is_ipv4());
    let kernel = kernel
        .map(|(prefix, route)| (prefix.to_string(), format!("{} {:?}", route.kind, route.hops)));
    peers.iter().zip(65001..).map(heard).chain([kernel.collect()]).collect()
}

#[test]
fn an_imported_config_gives_the_routes_and_advertisements_of_its_original() {
    let [theirs, ours] = [(); 2].map(|()| Hub::new(3));
    for hub in [&theirs, &ours] {
        hub.node.add_address("lo", "10.0.0.1/32");
    }
    must(theirs.node.configure(Daemon::FRR10, ORIGINAL));
    theirs.node.start();
    ours.node.write("frr.conf", ORIGINAL);
    ours.node.start_with(&ours.node.shell("fabric-gen import /run/frr.conf"));
    let peers = [&theirs, &ours].map(play);
    let expect_alike = |counts: [usize; 4]| {
        eventually(|| {
            let (original, imported) = (outcome(&theirs, &peers[0]), outcome(&ours, &peers[1]));
            ensure!(original == imported, "FRR has {original:#?}\nand we have {imported:#?}");
            ensure!(original.iter().map(BTreeMap::len).eq(counts), "both have {original:#?}");
            Ok(())
        })
    };
    expect_alike([6, 6, 3, 12]);

    for spine in peers.iter().flat_map(|peers| &peers[..2]) {
        spine.withdraw(&["0.0.0.0/0", "10.71.0.0/24"]);
    }
    expect_alike([6, 6, 1, 10]);
}

#[test]
fn a_fabric_of_imported_configs_forwards_as_frr_did() {
    let net = Net::running(
        "{name: t, daemon: frr, pods: 2, leaves: {count: 2, links: 2}, spines: 2, superspines: 1, summaries: true, nodes: {p1-leaf2: {networks: [203.0.113.0/24]}}}",
    );
    let forwarding = || {
        let of = |node: &Node| {
            let routes = node
                .routes()
                .into_iter()
                .filter(|(_, route)| route.protocol == "bgp" && route.kind == "unicast");
            Vec::from_iter(
                routes
                    .map(|(prefix, route)| format!("{} {prefix} {:?}", node.name(), route.ports())),
            )
        };
        Vec::from_iter(net.all().iter().flat_map(of))
    };
    // FRR has no sign of having converged but that it stands still.
    let mut original = Vec::new();
    eventually(|| {
        let before = std::mem::replace(&mut original, forwarding());
        net.lab.ping_racks(net.fabric())?;
        ensure!(before == original, "FRR is still converging");
        Ok(())
    });
    for node in net.all() {
        let imported = node.shell("fabric-gen import /run/frr.conf");
        node.stop();
        node.start_with(&imported);
    }
    expect_eq(forwarding, original);
    net.expect_pings();
}
