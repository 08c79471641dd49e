//! Small versions of the back end and the front end in `examples/`, and what their hosts may do.

use std::io::{Read, Write};
use std::net::TcpStream;

use support::*;

use support::site::{SMALL, Site};

/// An example with its counts cut down, and with BFD that a busy machine can keep up.
fn small(example: &str, counts: &[(&str, &str)]) -> String {
    let name = example.lines().find(|line| line.starts_with("name: ")).unwrap();
    let changes = [(name, "name: t"), ("bfd: true", "bfd: {interval: 1s, multiplier: 9}")];
    counts.iter().chain(&changes).fold(example.to_owned(), |intent, (from, to)| {
        assert_has(&intent, from);
        intent.replace(from, to)
    })
}

fn back_end() -> String {
    let counts = [
        ("rails: 8", "rails: 2"),
        ("count: 64", "count: 2"),
        ("links: 8", "links: 2"),
        ("count: 8", "count: 2"),
    ];
    small(include_str!("../../examples/back-end.yaml"), &counts)
}

fn front_end(daemon: &str) -> String {
    let counts = [
        ("count: 4", "count: 2"),
        ("count: 8", "count: 6"),
        ("5-8", "5-6"),
        ("count: 16", "count: 2"),
        ("count: 64", "count: 2"),
        ("links: 2", "links: 1"),
    ];
    let intent = small(include_str!("../../examples/front-end.yaml"), &counts);
    format!(
        "{intent}nodes: {{'fe-leaf0?': {{daemon: {daemon}}}, fe-leaf01: {{daemon: fabricbgpd}}, fe-leaf02: {{daemon: fabricbgpd}}}}\n"
    )
}

#[test]
fn traffic_runs_from_nic_to_nic_and_keeps_to_its_rail() {
    let site = Site::up(&format!(
        "{}nodes: {{be-su2-rail1: {{daemon: frr}}, be-su2-rail2: {{daemon: bird}}}}\n",
        back_end()
    ));
    let (_net, [first, last, spine]) = site.machines(["gpu001", "gpu066", "be-spine01"]);
    for (source, destination, arrives_on) in [
        ("10.128.0.3", "10.128.8.5", "rdma0"),
        ("10.128.1.3", "10.128.9.5", "rdma1"),
        ("fd00:128:0:1::3", "fd00:128:0:9::5", "rdma1"),
        ("10.128.0.3", "10.128.9.5", "rdma1"),
    ] {
        let report = stop_traffic(first.send_traffic(source, &last, destination));
        assert_eq!(
            (report.lost, Vec::from_iter(report.flows_by_port.into_keys())),
            (0, vec![arrives_on.to_owned()])
        );
    }
    for (packet, leaves_by) in [
        ("10.128.8.5", "rdma0"),
        ("10.128.9.5", "rdma1"),
        ("fd00:128:0:9::5", "rdma1"),
        ("10.128.9.5 from 10.128.0.3", "rdma0"),
        ("fd00:128:0:8::5 from fd00:128:0:1::3", "rdma1"),
        ("10.128.8.5 oif rdma1", "rdma1"),
    ] {
        assert_has(first.ip(&format!("route get {packet}")), &format!("dev {leaves_by} "));
    }
    site.shell("gpu001", "ping -M do -s 9000 -c 1 -w 60 10.128.9.5");

    // The spines hear of racks, and not of NICs.
    let in_racks =
        |prefix: &&ipnet::IpNet| parse::<ipnet::IpNet>("10.128.0.0/16").contains(*prefix);
    assert_eq!(spine.routes().keys().filter(in_racks).count(), 4);
    let rules = site.shell("gpu001", "ip rule; ip -6 rule");
    assert_eq!(site.shell("gpu001", "sh /run/setup.sh; ip rule; ip -6 rule"), rules);

    let (mut stream, mut page) =
        (must(spine.enter(|| Ok(TcpStream::connect("192.168.1.101:9179")?))), String::new());
    must(stream.write_all(b"GET /metrics HTTP/1.1\r\n\r\n"));
    must(stream.read_to_string(&mut page));
    assert_has(page, "fabricbgpd_");
}

/// Swaps the cables of two NICs, as far as the host can tell, and sets it up afresh.
fn swap(site: &Site, host: &str, [a, b]: [&str; 2]) {
    site.shell(
        host,
        &format!(
            "for nic in {a} {b}; do ip link set $nic down; ip address flush dev $nic; done
            ip link set {a} name other; ip link set {b} name {a}; ip link set other name {b}
            sh /run/setup.sh"
        ),
    );
}

#[test]
fn verify_names_a_nic_on_the_wrong_rail_whether_or_not_the_hosts_can_be_asked() {
    let site = Site::up(&back_end());
    swap(&site, "gpu002", ["rdma0", "rdma1"]);
    site.expect_findings(&[
        "be-su1-rail1:Ethernet4: wrong cable: expected gpu002:rdma0, found gpu002:rdma1, which belongs on rail 2, at be-su1-rail2:Ethernet4",
        ": 2 findings",
    ]);
    let unasked = site.run("verify intent.yaml --hosts none").unwrap_err();
    assert_has(
        &unasked,
        "be-su1-rail2:Ethernet4: server link: to gpu002:rdma1: fd00:128:0:1::5 does not answer",
    );
    assert_has(&unasked, ": 2 findings");

    swap(&site, "gpu002", ["rdma0", "rdma1"]);
    site.shell("gpu001", "ip link set rdma1 mtu 1500; ip rule delete from 10.128.0.3");
    site.expect_findings(&[
        "gpu001:rdma1: MTU: it is 1500, and the intent has 9100",
        "gpu001:rdma0: port set-up: still to do: rdma0 rules added",
    ]);
    site.run("apply intent.yaml --wait 60s").unwrap();
    site.expect_verified();
}

#[test]
fn bridged_servers_run_in_the_lab_and_are_checked_on_request() {
    let site = Site::up_with("name: t\npods: 1\nrails: 2\nspines: 1\nhosts: 2\n", "--hosts all");
    site.shell("p1-host1", "ping -c 1 -w 60 -I 10.64.0.2 10.64.1.3; ping -c 1 -w 60 fd00:64::3");
    swap(&site, "p1-host2", ["rail1", "rail2"]);
    site.expect_findings(&[
        "p1-leaf1:down2: wrong cable: expected p1-host2:rail1, found p1-host2:rail2",
    ]);
}

#[test]
fn hosts_announce_only_what_the_intent_gives_them_to_any_daemon() {
    for daemon in ["fabricbgpd", "frr", "bird"] {
        let site = Site::up(&front_end(daemon));
        let (_net, [spine, wan, storage, pod]) =
            site.machines(["fe-spine1", "wan", "stor01", "gpu001"]);
        wan.expect_route("203.0.113.0/24", &["down1", "down2"]);
        spine.expect_route("203.0.113.1/32", &["Ethernet32", "Ethernet40"]);
        storage.expect_ping("10.64.2.2", "203.0.113.1");
        expect_no_loss([pod.send_traffic("10.64.4.2", &storage, "10.64.2.2")]);

        // Each adds a default route, another's address, and a prefix of its own.
        let forged = r#""0.0.0.0/0", "10.64.2.3/32", "10.64.4.0/25", "10.244.7.0/24", "#;
        for host in ["stor01", "gpu001"] {
            site.shell(host, &format!("sed -i 's|^networks: .|&{forged}|' /run/fabricbgpd.yaml; fabricctl reload; fabricctl wait --timeout 60s"));
        }
        spine.expect_route("10.244.7.0/24", &["Ethernet32", "Ethernet40"]);
        throughout(std::time::Duration::from_secs(1), || {
            assert_eq!(spine.ports_to("0.0.0.0/0"), ["Ethernet0", "Ethernet8"], "{daemon}");
            assert_eq!(spine.route("10.64.4.0/25"), None, "{daemon}");
            assert_eq!(spine.ports_to("10.64.2.3/32"), ["Ethernet16", "Ethernet24"], "{daemon}");
        });
        let (_net, [leaf]) = site.machines(["fe-leaf03"]);
        assert_eq!(leaf.ports_to("10.64.2.3/32"), ["Ethernet2"], "{daemon}");
    }
}

#[test]
fn routed_hosts_can_dial_in_too() {
    let site = Site::up(&format!(
        "{SMALL}hosts: {{count: 2, leaves: 1-2, routed: true, dial_in: true, asn: 65100, ranges: [203.0.113.0/24, '2001:db8::/64']}}"
    ));
    let (_net, [leaf]) = site.machines(["leaf1"]);
    for vip in ["203.0.113.1/32", "2001:db8::1/128"] {
        leaf.expect_route(vip, &["down1", "down2"]);
    }
}

#[test]
fn the_limit_of_an_external_router_counts_what_is_accepted_of_each_family_on_any_daemon() {
    for (daemon, address) in [("fabricbgpd", ""), ("frr", ""), ("bird", ", ip: 192.0.2.1/31")] {
        let net = Net::planned(&format!(
            "{SMALL}nodes: {{leaf1: {{daemon: {daemon}}}}}
external: {{wan: {{asn: 64999, max_prefixes: 2, links: [{{at: 'leaf1:wan1'{address}}}],
  accept: [0.0.0.0/0, 198.51.100.0/24, 203.0.113.0/24, 203.0.114.0/24, '2001:db8:1::/48', '2001:db8:2::/48']}}}}"
        ));
        let [wan, leaf2] = net.nodes(["wan", "leaf2"]);
        // Two of each family are accepted, and two more are not.
        let first = wan.config().replace("203.0.", "10.99.");
        must(wan.configure(Daemon::OURS, &first));
        net.start();
        leaf2.expect_route("198.51.100.0/24", &["up1", "up2"]);
        wan.expect_converged();
        throughout(std::time::Duration::from_secs(1), || assert_eq!(wan.flaps(), 0, "{daemon}"));

        // FRR checks before it counts a new prefix, so it can take one more to pass its limit.
        wan.reload(&first.replace("10.99.", "203.0."));
        expect_eq(|| wan.flaps() > 0, true);
    }
}
