//! Linux as distributions set it up: the package's and the generated settings hold against its
//! defaults, and what is still wrong is named.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};

use fabric_gen::output::Renderer;
use support::*;

mod networkd;

const PACKAGE_SYSCTLS: &str = include_str!("../../../packaging/60-fabricbgpd.conf");
/// What systemd's own 50-default.conf does to each port, and Debian 13 with it.
const DISTRIBUTION_SYSCTLS: &str = "net.ipv4.conf.default.rp_filter = 2
net.ipv4.conf.*.rp_filter = 2
-net.ipv4.conf.all.rp_filter
";
const TWO_BY_TWO: &str = "name: t\nspines: 2\nleaves: 2\n";

/// A node's generated files, by their path in its folder.
fn files_of(net: &Net, node: &Node) -> BTreeMap<String, String> {
    let mut machines = net.fabric().machines(fabric_gen::model::HostChoice::Routed).into_iter();
    let machine = machines.find(|&it| net.fabric().name_of(it) == node.name()).unwrap();
    must(must(Renderer::new(net.fabric())).files(machine)).into_iter().collect()
}

/// A program of one of the systemd releases that scripts/fetch unpacks.
fn systemd_program(release: &'static str, program: &str) -> PathBuf {
    must(Daemon { release: Some(release), ..Daemon::OURS }.locate(program))
}

/// Runs systemd-sysctl on the distribution's defaults and then `ours`, as at boot. With `ports`,
/// it runs as udev does when each of them appears.
fn apply_sysctls(node: &Node, ours: &str, ports: &[&str]) {
    // Whatever lies outside /proc/sys/net would change the machine itself.
    let mut prefixes: Vec<_> = ports.iter().map(|port| format!("/net/ipv4/conf/{port}")).collect();
    prefixes.extend(ports.is_empty().then(|| "/net".to_owned()));
    node.write("50-default.conf", DISTRIBUTION_SYSCTLS);
    node.write("60-ours.conf", ours);
    let program = systemd_program("systemd257", "systemd-sysctl");
    for prefix in prefixes {
        let prefix = format!("--prefix={prefix}");
        let arguments = [&prefix, "/run/50-default.conf", "/run/60-ours.conf"];
        must(node.run(&program.to_string_lossy(), &arguments));
    }
}

fn sysctl_warnings(node: &Node) -> Vec<String> {
    node.status().warnings.into_iter().filter(|warning| warning.contains("net.ipv")).collect()
}

fn kernel_has_hash_fields() -> bool {
    Path::new("/proc/sys/net/ipv4/fib_multipath_hash_fields").exists()
}

#[test]
fn traffic_on_asymmetric_paths_arrives_whatever_reverse_path_filter_ports_start_with() {
    let net = Net::running(TWO_BY_TWO);
    let [sender, receiver] = net.nodes(["leaf1", "leaf2"]);
    // Flows arrive on both uplinks, and the way back is by up1 alone.
    let by_up1 = receiver.route("10.64.0.0/24").unwrap().hops[0].gateway.unwrap();
    receiver.ip(&format!("route add 10.64.0.1/32 via inet6 {by_up1} dev up1"));
    let round_of_traffic = || {
        let flows = Flows::new(parse("10.64.0.1"), parse("10.64.1.1"));
        must(must(Traffic::start(&sender, &receiver, flows)).stop())
    };
    let uplinks = ["up1", "up2"];
    let generated = files_of(&net, &receiver);
    let remedies: [&dyn Fn(); 3] = [
        &|| apply_sysctls(&receiver, PACKAGE_SYSCTLS, &uplinks),
        &|| apply_sysctls(&receiver, &generated["sysctl.conf"], &uplinks),
        &|| drop(receiver.shell("sh /run/setup.sh")),
    ];
    for remedy in remedies {
        apply_sysctls(&receiver, "net.ipv4.conf.all.rp_filter = 0\n", &uplinks);
        let report = round_of_traffic();
        assert!(report.lost > 0 && !report.flows_by_port.contains_key("up2"), "{report:?}");
        assert_has(sysctl_warnings(&receiver).join("\n"), "net.ipv4.conf.up2.rp_filter is 2");

        remedy();
        let report = round_of_traffic();
        assert_eq!((report.lost, report.flows_by_port.len()), (0, 2), "{report:?}");
        assert_eq!(sysctl_warnings(&receiver), [""; 0]);
    }
}

#[test]
fn status_names_the_ports_that_drop_fabric_traffic_and_no_others() {
    let net = Net::running("name: t\nspines: 3\nleaves: 2\naddressing: numbered\n");
    let leaf = net.node("leaf1");
    leaf.ip("link add name management type veth peer name far");
    for (key, value) in [
        ("management.rp_filter", "1"),
        ("up1.rp_filter", "1"),
        // Loose mode does no harm on a port with an address.
        ("up2.rp_filter", "2"),
        ("up3.forwarding", "0"),
    ] {
        must(leaf.sysctl(&format!("net.ipv4.conf.{key}"), value));
    }
    let warnings = sysctl_warnings(&leaf);
    let named: Vec<_> = warnings.iter().filter_map(|warning| warning.split(',').next()).collect();
    assert_eq!(named, ["net.ipv4.conf.up1.rp_filter is 1", "net.ipv4.conf.up3.forwarding is 0"]);
}

#[test]
fn the_sysctl_files_choose_the_best_hash_policy_that_the_kernel_takes() {
    let net = Net::planned(TWO_BY_TWO);
    let leaf = net.node("leaf1");
    leaf.start();
    let policies = || leaf.shell("cat /proc/sys/net/ipv?/fib_multipath_hash_policy");
    for file in [PACKAGE_SYSCTLS, &files_of(&net, &leaf)["sysctl.conf"]] {
        leaf.shell(
            "cd /proc/sys/net; echo 0 | tee ipv?/fib_multipath_hash_policy
            for file in ipv?/fib_multipath_hash_fields; do [ ! -e $file ] || echo 7 > $file; done",
        );
        assert_eq!(sysctl_warnings(&leaf).len(), 2);
        apply_sysctls(&leaf, file, &[]);
        assert_eq!(policies(), if kernel_has_hash_fields() { "3\n3\n" } else { "1\n1\n" });
        assert_eq!(sysctl_warnings(&leaf), [""; 0]);

        // Every kernel refuses policy 99, as those before Linux 5.14 refuse 3.
        apply_sysctls(&leaf, &file.replace("policy = 3", "policy = 99"), &[]);
        assert_eq!(policies(), "1\n1\n");
        assert_eq!(sysctl_warnings(&leaf).len(), if kernel_has_hash_fields() { 2 } else { 0 });
    }
}

/// Opens TCP connections, and counts on which of the leaf's uplinks their SYNs arrive.
fn syns_by_uplink(server: &Node, leaf: &Node, destination: IpAddr, flows: usize) -> Vec<usize> {
    let listener = must(leaf.enter(|| Ok(TcpListener::bind(SocketAddr::new(destination, 0))?)));
    let address = must(listener.local_addr());
    let mut rules =
        "table inet syns { chain input { type filter hook input priority 0\n".to_owned();
    for uplink in 1..=4 {
        let port = address.port();
        rules += &format!("iifname up{uplink} tcp dport {port} tcp flags == syn counter\n");
    }
    leaf.write("syns.nft", &(rules + "}\n}\n"));
    leaf.shell("nft -f /run/syns.nft");
    must(server.enter(|| {
        for _ in 0..flows {
            let _connection = TcpStream::connect_timeout(&address, PATIENCE)?;
            listener.accept()?;
        }
        Ok(())
    }));
    let counters = leaf.shell("nft list table inet syns; nft delete table inet syns");
    let counts = counters.split("packets ").skip(1).filter_map(|rest| rest.split(' ').next());
    counts.map(parse).collect()
}

#[test]
fn a_servers_tcp_flows_spread_over_parallel_cables_in_both_tiers() {
    const FLOWS: usize = 1000;
    let mut net = Net::running("name: t\nspines: 2\nleaves: {count: 2, links: 2}\n");
    let [near, far] = net.nodes(["leaf1", "leaf2"]);
    let server = net.add("server");
    net.cable("server:eth0", "leaf1:down1");
    near.ip("link set dev down1 master rack");
    for (address, gateway, destination) in [
        ("10.64.0.9/24", "10.64.0.1", "10.64.1.1"),
        ("fd00:64::9/64", "fd00:64::1", "fd00:64:0:1::1"),
    ] {
        server.add_address("eth0", address);
        server.ip(&format!("route add default via {gateway}"));
        server.expect_ping(address, destination);
        let syns = syns_by_uplink(&server, &far, parse(destination), FLOWS);
        assert_eq!(syns.len(), 4);
        // Under the fallback of Linux before 5.14, a spine on the same machine repeats the leaf's
        // choice, so only the spines themselves share the flows.
        let cables_together = if kernel_has_hash_fields() { 1 } else { 2 };
        let even_share = FLOWS * cables_together / 4;
        for cables in syns.chunks(cables_together) {
            // Over five standard deviations.
            let is_even = cables.iter().sum::<usize>().abs_diff(even_share) < FLOWS / 12;
            assert!(is_even, "to {destination}: {syns:?}");
        }
    }
}
