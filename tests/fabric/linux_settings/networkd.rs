//! The real systemd-networkd, on the generated files, beside a routing daemon.

use std::fs;
use std::process::{Child, Command};

use support::*;

use super::{files_of, systemd_program};

const RELEASES: [&str; 2] = ["systemd252", "systemd257"];
const GENERATED_SETTINGS: &str = include_str!("../../../config-templates/networkd.conf.j2");
const PACKAGE_SETTINGS: &str = include_str!("../../../packaging/networkd.conf");
/// An operator's own file, as the manual asks for it.
const MANAGEMENT_PORT: &str = "[Match]
Name=management
[Network]
Address=192.0.2.1/24
IPv6AcceptRA=no
KeepConfiguration=yes
";

struct Networkd {
    node: Node,
    process: Child,
}

impl Networkd {
    fn start(release: &'static str, net: &Net, node: &Node, settings: &str) -> Networkd {
        _ = fs::remove_dir_all(node.dir().join("systemd"));
        for folder in ["network", "networkd.conf.d", "netif/links", "netif/leases", "netif/lldp"] {
            must(fs::create_dir_all(node.dir().join("systemd").join(folder)));
        }
        node.write("systemd/networkd.conf.d/fabric.conf", settings);
        for (path, text) in files_of(net, node) {
            if let Some(name) = path.strip_prefix("networkd/") {
                node.write(&format!("systemd/network/{name}"), &text);
            }
        }
        node.write("systemd/network/10-management.network", MANAGEMENT_PORT);
        // A user namespace has no user but root for networkd to become. With /sys read-only it
        // waits for no udev, and the machine's own network files are hidden from it.
        node.write("passwd", "root:x:0:0::/:/bin/sh\nsystemd-network:x:0:0::/:/bin/sh\n");
        let script = r#"mount --bind /run/passwd /etc/passwd
            mount --rbind /sys /sys && mount -o remount,bind,ro /sys
            for folder in /etc/systemd /usr/lib/systemd; do
                [ ! -d $folder ] || mount -t tmpfs none $folder
            done
            SYSTEMD_LOG_TARGET=console exec "$0" >> /run/daemon.log 2>&1"#;
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", script]);
        command.arg(systemd_program(release, "systemd-networkd"));
        Networkd { node: node.clone(), process: must(node.spawn(&mut command)) }
    }

    #[track_caller]
    fn expect_configured(&self, ports: &[&str]) {
        for port in ports {
            eventually(|| {
                let link = self.node.0.ip(&format!("link show dev {port}"))?;
                let index = link.split(':').next().unwrap_or_default();
                let state = self.node.dir().join("systemd/netif/links").join(index);
                let state = fs::read_to_string(state).context("networkd has no state")?;
                ensure!(state.contains("ADMIN_STATE=configured"), "{port}: {state}");
                Ok(())
            });
        }
    }
}

impl Drop for Networkd {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// The nexthops, routes and rules of a node's fabricbgpd.
fn kernel_entries(node: &Node) -> String {
    node.shell(
        "ip nexthop
        for family in -4 -6; do ip $family route show table all proto bgp; ip $family rule; done",
    )
}

fn expect_networkd_to_delete_nothing(release: &'static str, settings: &str) {
    let mut net =
        Net::planned("name: t\nspines: 4\nleaves: 2\nhosts: 2\npinned_paths: source-destination");
    let leaf = net.node("leaf1");
    net.add("server");
    let first_ports = ["lo", "up1", "up2", "up3", "up4", "rack"];
    let networkd = Networkd::start(release, &net, &leaf, settings);
    networkd.expect_configured(&first_ports);
    net.start();
    net.expect_full_ecmp();
    leaf.expect_converged();
    // Stopped, the daemon cannot hide a deletion by mending it.
    must(leaf.signal(Signal::SIGSTOP));
    let before = kernel_entries(&leaf);
    for part in ["group", "nhid", "from 10.64.0."] {
        assert_has(&before, part);
    }

    for port in ["down1", "management"] {
        let plug_in = || {
            net.cable(&format!("leaf1:{port}"), &format!("server:{port}"));
            networkd.expect_configured(&[port]);
        };
        plug_in();
        assert_eq!(kernel_entries(&leaf), before, "{release} has found {port}");
        leaf.ip(&format!("link delete {port}"));
        plug_in();
        assert_eq!(kernel_entries(&leaf), before, "{release} has found {port} again");
    }

    drop(networkd);
    let networkd = Networkd::start(release, &net, &leaf, settings);
    networkd.expect_configured(&first_ports);
    networkd.expect_configured(&["down1", "management"]);
    assert_eq!(kernel_entries(&leaf), before, "{release} has restarted");
}

#[test]
fn networkd_deletes_no_nexthop_route_or_rule_when_a_port_appears_or_it_restarts() {
    for release in RELEASES {
        for settings in [GENERATED_SETTINGS, PACKAGE_SETTINGS] {
            expect_networkd_to_delete_nothing(release, settings);
        }
    }
}

#[test]
fn networkd_gives_an_frr_or_bird_node_the_discard_routes_of_the_setup_script() {
    for release in RELEASES {
        let net = Net::planned(
            "name: t\nspines: 1\nleaves: 2\nnodes: {leaf1: {daemon: frr, networks: [203.0.113.53/32]}}",
        );
        let leaf = net.node("leaf1");
        let discard_routes =
            || leaf.shell("ip -4 route show type blackhole; ip -6 route show type blackhole");
        let by_script = discard_routes();
        assert_eq!(by_script.lines().count(), 3, "{by_script}");
        leaf.shell("ip -4 route flush type blackhole; ip -6 route flush type blackhole");

        let _networkd = Networkd::start(release, &net, &leaf, GENERATED_SETTINGS);
        expect_eq(discard_routes, by_script);
    }
}

#[test]
fn networkd_gives_a_routed_host_the_addresses_routes_and_rules_of_the_setup_script() {
    for release in RELEASES {
        let net =
            Net::planned("name: t\npods: 2\nrails: 2\nspines: 1\nhosts: {count: 1, routed: true}");
        let host = net.node("p1-host1");
        let entries = || {
            host.shell(
                "for family in -4 -6; do
                    ip $family -brief address show scope global; ip $family rule
                    ip $family route show table all | grep via
                done | sed -E 's/ +proto [a-z]+//; s/ +$//' | sort",
            )
        };
        let by_script = entries();
        for part in ["from 10.64.0.3 lookup 101", "oif rail2 lookup 102", "table 102"] {
            assert_has(&by_script, part);
        }
        host.shell(
            "for table in 101 102; do
                for family in -4 -6; do
                    ip $family route flush table $table
                    while ip $family rule delete table $table 2> /dev/null; do :; done
                done
            done
            for nic in rail1 rail2; do ip address flush dev $nic; ip link set $nic down; done",
        );

        let _networkd = Networkd::start(release, &net, &host, GENERATED_SETTINGS);
        expect_eq(entries, by_script);
    }
}
