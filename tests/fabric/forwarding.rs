//! Fabrics made from an intent forward, whichever daemon plays which part.

use support::{Daemon, Kind, Net, Node, ensure, eventually, expect_eq, must};

/// Sends flows between all racks in each family, and sees them come down from every spine.
fn expect_flows_on_every_uplink(intent: &str) {
    let net = Net::running(intent);
    let leaves: Vec<_> = net.fabric().nodes.iter().filter(|node| !node.racks.is_empty()).collect();
    for (from, to) in leaves.iter().zip(leaves.iter().cycle().skip(1)) {
        assert_eq!(from.gateways().count(), 2);
        for (source, destination) in from.gateways().zip(to.gateways()) {
            let traffic =
                net.node(&from.name).send_traffic(source, &net.node(&to.name), destination);
            let report = must(traffic.stop());
            assert_eq!(report.lost, 0);
            assert_eq!(report.flows_by_port.len(), to.ports.len(), "{} {report:?}", from.name);
        }
    }
}

const MIXED: &str = "
name: mixed
spines: 3
leaves: 4
nodes:
  spine2: {daemon: frr}
  spine3: {daemon: bird}
  leaf2: {daemon: frr}
  leaf3: {daemon: bird}
";

#[test]
fn frr_and_bird_as_spine_and_as_leaf_on_unnumbered_links() {
    expect_flows_on_every_uplink(MIXED);
}

#[test]
fn frr_and_bird_as_spine_and_as_leaf_on_numbered_links() {
    expect_flows_on_every_uplink(&format!("{MIXED}addressing: numbered"));
}

/// Whether the node's kernel would send a packet to `address` out of `port`, or with None, drop it.
#[track_caller]
fn expect_way(node: &Node, address: &str, port: Option<&str>) {
    eventually(|| {
        let way = node.0.ip(&format!("route get {address}")).ok();
        let fits = match (&way, port) {
            (Some(way), Some(port)) => way.contains(&format!(" dev {port} ")),
            (way, port) => way.is_none() && port.is_none(),
        };
        ensure!(fits, "{} ({}) has {way:?} to {address}", node.name(), node.daemon());
        Ok(())
    });
}

#[test]
fn frr_and_bird_drop_what_they_announce_and_cannot_deliver_in_spite_of_a_default_route() {
    for daemon in [Daemon::FRR8, Daemon::FRR10, Daemon::BIRD2, Daemon::BIRD3] {
        let name = if daemon.kind == Kind::Frr { "frr" } else { "bird" };
        let mut net = Net::planned(&format!(
            "name: t\nspines: 1\nleaves: 2
nodes: {{leaf2: {{daemon: {name}, networks: [203.0.113.53/32, '2001:db8::53/128']}}}}
external: {{wan: {{asn: 64999, accept: [0.0.0.0/0, '::/0'], links: [{{at: 'leaf1:wan'}}]}}}}"
        ));
        let [other, leaf] = net.nodes(["leaf1", "leaf2"]);
        must(leaf.configure(daemon, &leaf.config()));
        let server = net.add("server");
        net.cable("server:eth0", "leaf2:down1");
        leaf.ip("link set dev down1 master rack");
        let pairs = [("10.64.0.1", "10.64.1.9"), ("fd00:64::1", "fd00:64:0:1::9")];
        let connect_server = || {
            server.restore("eth0");
            server.ip("address replace 10.64.1.9/24 dev eth0
                address replace fd00:64:0:1::9/64 dev eth0
                route replace default via 10.64.1.1
                route replace default via fd00:64:0:1::1");
            pairs.iter().for_each(|(source, address)| other.expect_ping(source, address));
        };
        net.start();
        connect_server();
        for by_default in ["198.51.100.1", "2001:db8:1::1"] {
            expect_way(&leaf, by_default, Some("up1"));
        }

        server.cut("eth0");
        expect_eq(|| leaf.ip("link show dev rack").contains("NO-CARRIER"), true);
        pairs.iter().for_each(|(_, address)| expect_way(&leaf, address, Some("rack")));
        leaf.cut("rack");
        for address in [pairs[0].1, pairs[1].1, "203.0.113.53", "2001:db8::53"] {
            expect_way(&leaf, address, None);
        }
        leaf.restore("rack");
        // The rack is still announced, and its gateway still answers.
        other.expect_ping("10.64.0.1", "10.64.1.1");

        // The discard routes give way to the rack and to an operator's own routes, and need no
        // daemon for that.
        connect_server();
        leaf.kill();
        leaf.ip("route add 203.0.113.53 via 10.64.1.9 metric 100
            route add 2001:db8::53 via fd00:64:0:1::9");
        for address in [pairs[0].1, pairs[1].1, "203.0.113.53", "2001:db8::53"] {
            expect_way(&leaf, address, Some("rack"));
        }
    }
}
