//! Routes that begin here while something exists: subnets, kernel routes, hosts and aggregates.

use std::net::{IpAddr, SocketAddr};

use fabric_core::types::PerFamily;
use fabric_core::wire::GracefulRestart;
use socket2::{Domain, Socket, Type};
use support::{
    Hub, Net, Node, PATIENCE, Peer, Result, ensure, eventually, expect_eq, must, open, parse,
};

const NOTHING: [&str; 0] = [];

#[test]
fn a_connected_subnet_is_announced_while_its_port_is_up() {
    let (mut hub, [peer]) = Hub::running(
        "announce: {connected: {interfaces: rack1-2, policy: racks}}
policies: {racks: [{match: {prefix: 10.0.0.0/8 le 32}, action: accept}]}",
        ["role: uplink"],
    );
    let server = hub.net.add("server");
    hub.net.cable("hub:rack1", "server:eth0");
    hub.node.add_address("rack1", "192.168.0.1/24");
    hub.node.add_address("rack1", "10.64.0.1/24");
    peer.expect_only(&["10.64.0.0/24"]);

    server.cut("eth0");
    peer.expect_only(&NOTHING);
    server.restore("eth0");
    peer.expect_only(&["10.64.0.0/24"]);
    hub.node.ip("address del 10.64.0.1/24 dev rack1");
    peer.expect_only(&NOTHING);
    assert!(!peer.ever_heard("192.168.0.0/24"));
}

#[test]
fn a_kernel_route_is_announced_while_it_exists() {
    let (hub, [peer, other]) = Hub::running(
        "announce: {kernel: {policy: pods}}
policies: {pods: [{match: {prefix: 10.244.0.0/16 le 32}, set: {med: 5}, action: accept}]}",
        ["role: uplink", "role: downlink"],
    );
    hub.node.ip("route add 192.168.0.0/24 via 10.255.2.1
         route add 10.244.9.0/24 via 10.255.2.1 table 9
         route add 10.244.1.0/24 via 10.255.2.1
         route add 10.244.2.0/24 via 10.255.2.1");
    peer.expect_only(&["10.244.1.0/24", "10.244.2.0/24"]);
    assert_eq!(peer.expect_route("10.244.1.0/24").1.med, Some(5));

    // A route that we installed must not keep itself alive as a kernel route.
    other.announce(&["10.244.3.0/24"]);
    peer.expect_route("10.244.3.0/24");
    other.withdraw(&["10.244.3.0/24"]);
    hub.node.ip("route del 10.244.1.0/24");
    peer.expect_only(&["10.244.2.0/24"]);

    // The kernel drops the port's IPv4 routes without a notification.
    hub.node.cut("e2");
    peer.expect_only(&NOTHING);
}

/// Starts a switch whose loopback is 10.0.0.N, with unnumbered `up` and `down` ranges.
fn start_switch(node: &Node, number: u32, ports: &[(&str, &str)], settings: &str) {
    node.add_address("lo", format!("10.0.0.{number}/32"));
    let entry = |(ports, role): &(&str, &str)| format!("{{interface: {ports}, role: {role}}}");
    let neighbors = Vec::from_iter(ports.iter().map(entry)).join(", ");
    node.start_with(&format!(
        "asn: {}\nrouter_id: 10.0.0.{number}\nneighbors: [{neighbors}]\n{settings}",
        65000 + number
    ));
}

#[test]
fn a_dual_homed_server_survives_the_loss_of_either_cable() {
    cut_each_cable_of_a_server("host", "");
}

#[test]
fn a_dual_homed_server_behind_bridges_survives_the_loss_of_either_cable() {
    // Another port keeps the bridge up.
    let bridge = "link add name rack up type bridge
        link add name other up master rack type veth peer name far
        link set dev far up
        link set dev host master rack";
    cut_each_cable_of_a_server("rack", bridge);
}

#[test]
fn a_server_that_left_its_bridge_before_the_start_is_not_announced() {
    let hub = Hub::new(1);
    hub.node.ip("link add name rack address 02:00:00:00:00:01 up type bridge
        link add name other up master rack type veth peer name far
        link set dev far up
        link add link rack name above up type macvlan
        address add 10.64.0.1/24 dev rack
        address add 10.64.1.1/24 dev above
        neighbor add 10.64.0.5 lladdr 02:00:00:00:00:05 dev rack nud stale
        neighbor add 10.64.1.6 lladdr 02:00:00:00:00:06 dev above nud stale
        neighbor add 10.64.0.7 lladdr 02:00:00:00:00:07 dev rack nud stale");
    // A bridge's table has the addresses of its own ports.
    let learn = |n: u8| {
        hub.node
            .ip(&format!("link add name p{n} address 02:00:00:00:00:0{n} master rack type veth"))
    };
    learn(7);
    let announce = "announce: {hosts: {interfaces: 'rack,above'}}";
    hub.node.start_with(&Hub::config(announce, &["role: uplink"]));
    let peer = hub.dial(1);
    peer.expect_only(&["10.64.0.7/32"]);
    learn(6);
    peer.expect_only(&["10.64.0.7/32", "10.64.1.6/32"]);
}

/// `gateway_port` has the rack's subnet on each leaf, once the `ip` commands in `set_up` have run.
fn cut_each_cable_of_a_server(gateway_port: &str, set_up: &str) {
    let net = Net::cabled(&[
        "leaf1:up spine:down1",
        "leaf2:up spine:down2",
        "leaf1:host server:eth1",
        "leaf2:host server:eth2",
    ]);
    let [spine, leaf1, leaf2, server] = net.nodes(["spine", "leaf1", "leaf2", "server"]);
    let own = "networks: [10.0.0.9/32, 'fd00::9/128']";
    spine.add_address("lo", "fd00::9/128");
    start_switch(&spine, 9, &[("down1-2", "downlink")], own);
    let ports = format!("{{interfaces: {gateway_port}}}");
    let rack = format!("networks: [10.64.0.0/24, 'fd00:64::/64']\nannounce: {{hosts: {ports}}}");
    for (number, leaf) in [(1, &leaf1), (2, &leaf2)] {
        leaf.ip(set_up);
        leaf.add_address(gateway_port, "10.64.0.1/24");
        leaf.add_address(gateway_port, "fd00:64::1/64");
        // Only the loss of carrier is to withdraw the server, not an unanswered probe.
        for family in ["ipv4", "ipv6"] {
            must(leaf.sysctl(
                &format!("net.{family}.neigh.{gateway_port}.delay_first_probe_time"),
                "600",
            ));
        }
        start_switch(leaf, number, &[("up", "uplink")], &rack);
    }
    // As a bond would, the server has one address on both cables, and uses those that have carrier.
    for port in ["eth1", "eth2"] {
        let metric = &port[3..];
        server.ip(&format!(
            "address add 10.64.0.5/24 dev {port}\naddress add fd00:64::5/64 dev {port}
             route add 0.0.0.0/0 via 10.64.0.1 dev {port} metric {metric}
             route add ::/0 via fd00:64::1 dev {port} metric {metric}"
        ));
    }
    let ends =
        [("10.0.0.9", "10.64.0.5", "10.64.0.5/32"), ("fd00::9", "fd00:64::5", "fd00:64::5/128")];
    // Until its IPv6 address is usable, the server asks from its link-local one.
    eventually(|| {
        server.ip("neighbor flush all");
        for port in ["eth1", "eth2"] {
            ["10.64.0.1", "fd00:64::1"]
                .iter()
                .try_for_each(|it| greet(&server, port, parse(it)))?;
        }
        for (.., prefix) in ends {
            ensure!(spine.ports_to(prefix) == ["down1", "down2"], "{prefix} is not on both leaves");
        }
        Ok(())
    });

    // The server says nothing when its first cable returns, so at the second cut the remaining
    // leaf has to find it anew.
    for (leaf, remaining) in [(&leaf1, "down2"), (&leaf2, "down1")] {
        let traffic = ends.map(|(source, address, _)| spine.send_traffic(source, &server, address));
        leaf.cut("host");
        for ((.., prefix), traffic) in ends.iter().zip(traffic) {
            spine.expect_route(prefix, &[remaining]);
            must(traffic.wait_until_clean(PATIENCE));
            println!("{gateway_port} of {}, to {prefix}: {}", leaf.name(), must(traffic.stop()));
        }
        leaf.restore("host");
    }
}

/// Makes the server resolve its gateway on one port, which tells that leaf where the server is.
fn greet(server: &Node, port: &str, gateway: IpAddr) -> Result<()> {
    let discard = SocketAddr::new(gateway, 9);
    server.enter(|| {
        let socket = Socket::new(Domain::for_address(discard), Type::DGRAM, None)?;
        socket.bind_device(Some(port.as_bytes()))?;
        socket.send_to(&[], &discard.into())?;
        Ok(())
    })
}

fn discards(node: &Node, prefix: &str) -> bool {
    node.ip("route show type blackhole").contains(prefix)
}

#[test]
fn a_summary_hides_its_specifics_from_uplinks_only() {
    let (hub, [rack, sibling, above]) = Hub::running(
        "aggregates: [{prefix: 10.64.0.0/16, summary_only: true}, {prefix: 10.65.0.0/16}]",
        ["role: downlink", "role: downlink", "role: uplink"],
    );
    rack.announce(&["10.64.1.0/24", "10.65.1.0/24"]);
    above.expect_only(&["10.64.0.0/16", "10.65.0.0/16", "10.65.1.0/24"]);
    sibling.expect_only(&["10.64.0.0/16", "10.64.1.0/24", "10.65.0.0/16", "10.65.1.0/24"]);
    assert!(!above.ever_heard("10.64.1.0/24"));
    assert!(discards(&hub.node, "10.64.0.0/16") && discards(&hub.node, "10.65.0.0/16"));
}

#[test]
fn a_cut_behind_a_summary_causes_no_lasting_loss() {
    let net = Net::cabled(&[
        "top:down1 spine1:up",
        "top:down2 spine2:up",
        "spine1:down1 leaf1:up1",
        "spine1:down2 leaf2:up1",
        "spine2:down1 leaf1:up2",
        "spine2:down2 leaf2:up2",
    ]);
    let [top, spine1, spine2, leaf1, leaf2] =
        net.nodes(["top", "spine1", "spine2", "leaf1", "leaf2"]);
    let summary = "aggregates: [{prefix: 10.64.0.0/16, summary_only: true}]";
    start_switch(&top, 9, &[("down1-2", "downlink")], "networks: [10.0.0.9/32]");
    for (number, spine, leaf) in [(1, &spine1, &leaf1), (2, &spine2, &leaf2)] {
        start_switch(spine, 10 + number, &[("up", "uplink"), ("down1-2", "downlink")], summary);
        leaf.add_address("lo", format!("10.64.{number}.1/24"));
        start_switch(
            leaf,
            number,
            &[("up1-2", "uplink")],
            &format!("networks: [10.64.{number}.0/24]"),
        );
    }
    top.expect_route("10.64.0.0/16", &["down1", "down2"]);
    let traffic = top.send_traffic("10.0.0.9", &leaf1, "10.64.1.1");

    leaf1.cut("up1");
    spine1.expect_route("10.64.1.0/24", &["down2"]);
    must(traffic.wait_until_clean(PATIENCE));
    assert_eq!(top.ports_to("10.64.0.0/16"), ["down1", "down2"]);
    assert_eq!(top.route("10.64.1.0/24"), None);
}

#[test]
fn an_aggregate_goes_with_its_last_contributor() {
    let (hub, [above, rack]) =
        Hub::running("aggregates: [{prefix: 10.64.0.0/16}]", ["role: uplink", "role: downlink"]);
    let contribute = |rack: &Peer| {
        rack.announce(&["10.64.1.0/24"]);
        above.expect_route("10.64.0.0/16");
        assert!(discards(&hub.node, "10.64.0.0/16"));
    };
    let expect_gone = || {
        above.expect_only(&NOTHING);
        expect_eq(|| discards(&hub.node, "10.64.0.0/16"), false);
    };

    contribute(&rack);
    rack.withdraw(&["10.64.1.0/24"]);
    expect_gone();

    contribute(&rack);
    let accepting = hub.node.config();
    hub.node.reload(&accepting.replace("role: downlink", "role: downlink, import: reject-all"));
    expect_gone();
    hub.node.reload(&accepting);

    contribute(&rack);
    drop(rack);
    expect_gone();

    // This one asks to be waited for, and never returns.
    let mut restartable = open(65002);
    let families = PerFamily([true; 2]);
    restartable.capabilities.graceful_restart =
        Some(GracefulRestart { restart_time: 1, families, ..GracefulRestart::default() });
    let rack = Peer::dial(&hub.far(2), "10.255.2.0", &restartable);
    contribute(&rack);
    drop(rack);
    expect_gone();
}
