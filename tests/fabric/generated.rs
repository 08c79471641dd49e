//! The generated configs before each daemon's own checker, and `verify` on a lab.

use fabric_core::api::Explanation;
use fabric_gen::output::Renderer;
use support::*;

use support::site::{SMALL, Site};

const THREE_TIERS: &str = r#"
name: t
pods: 2
leaves: {count: 2, down: swp1-24, up: swp29-32}
spines: {count: 2, down: swp1-24, up: swp25-32}
superspines: {per_group: 1, down: swp1-32}
pools: {asn: 4200000000, loopback: 10.0.0.0/20, rack: 10.64.0.0/14}
nodes:
  p1-leaf1: {daemon: bird}
  p2-leaf1: {daemon: frr, asn: 65103}
  p2-spine1: {state: drained}
  g1-superspine1: {daemon: bird}
external:
  wan:
    asn: 64999
    accept: [0.0.0.0/0]
    announce: [10.64.0.0/14]
    links:
      - {at: "p1-leaf1:swp25", ip: 192.0.2.1/31}
      - {at: "p2-leaf1:swp25"}
      - {at: "p2-leaf2:swp25"}
"#;

const RAILS: &str = r#"
name: t
planes: 2
pods: 2
rails: 2
hosts: {count: 2}
leaves: {down: swp1-32s0-1, up: swp33-64s0-1, links: 2}
spines: {count: 2, down: swp1-64s0-1}
pools: {loopback: 10.0.0.0/20, rack: 10.128.0.0/16}
nodes:
  pl1-spine1: {daemon: frr}
  pl?-p1-leaf2: {daemon: bird}
"#;

const MIXED: &str = "nodes: {spine1: {daemon: frr}, leaf2: {daemon: bird}}\n";

#[test]
fn every_daemons_checker_accepts_its_configs() {
    let everything = "name: t\npods: 2\nleaves: {count: 2, links: 2}\nspines: 2\nsuperspines: 1\nmtu: 9000
hosts: {count: 1, dual_homed: true}\nbfd: {interval: 50ms}\ntimers: {hold: 30s}\ndetours: false
nodes: {'*1': {state: drained}}
external:
  wan: {asn: 64999, announce: 10.64.0.0/10, max_prefixes: 9, bfd: true, links: [{at: 'p1-leaf1:e1-1', ip: 192.0.2.1/30}]}\n";
    let ipv6 = format!("{SMALL}families: ipv6\nasn_plan: shared\n");
    let mut net = Net::default();
    let node = net.add("checker");
    for (daemon, name, check) in [
        (Daemon::OURS, "fabricbgpd", "fabricbgpd --check --config"),
        (Daemon::FRR8, "frr", "vtysh -C -f"),
        (Daemon::FRR10, "frr", "vtysh -C -f"),
        (Daemon::BIRD2, "bird", "bird -p -c"),
        (Daemon::BIRD3, "bird", "bird -p -c"),
    ] {
        let summaries = if name == "bird" { "" } else { "summaries: true\n" };
        for intent in [everything, &format!("{everything}{summaries}addressing: numbered\n"), &ipv6]
        {
            let fabric =
                must(fabric_gen::parse(&format!("{intent}daemon: {name}"), "t.yaml".as_ref()));
            let renderer = must(Renderer::new(&fabric));
            for id in (0..fabric.nodes.len()).filter(|&id| fabric.nodes[id].place.pod != Some(2)) {
                must(node.configure(daemon, &must(renderer.config(id))));
                node.shell(&format!("{check} /run/{}", daemon.config_file()));
            }
        }
    }
}

#[test]
fn three_tiers_with_borders_pass_verify_and_the_borders_keep_to_their_prefixes() {
    let site = Site::up(THREE_TIERS);
    eventually(|| {
        let default = site.shell("p1-leaf2", "ip route show default");
        let learned = site.shell("wan", "ip route show proto bgp; ip -6 route show proto bgp");
        ensure!(
            !default.is_empty()
                && learned.starts_with("10.64.0.0/14 ")
                && learned.lines().count() == 1,
            "{default}{learned}"
        );
        let paths =
            site.shell("wan", "fabricctl --json routes 10.64.0.0/14").matches("\"from\"").count();
        ensure!(paths == 3, "{paths} borders announce the aggregate");
        Ok(())
    });
    assert_eq!(site.shell("p1-leaf2", "ip route show 10.64.0.0/14"), "");
}

/// The external marks all that it sends with its own anchor.
#[test]
fn generated_leaves_of_every_daemon_mark_their_routes_and_keep_marks_inside_the_fabric() {
    for daemon in ["fabricbgpd", "frr", "bird"] {
        let net = Net::running(&format!(
            "{SMALL}nodes: {{leaf1: {{daemon: {daemon}}}}}
external: {{wan: {{asn: 64999, accept: [0.0.0.0/0], announce: [10.64.1.0/24], links: [{{at: 'leaf1:wan1', ip: 192.0.2.1/30}}]}}}}"
        ));
        let [wan, leaf2] = net.nodes(["wan", "leaf2"]);
        let forger =
            "policies: {forge: [{set: {add_communities: ['anchor:10.9.9.9']}, action: accept}]}";
        wan.reload(&format!(
            "{{asn: 64999, router_id: 10.9.9.9, networks: [0.0.0.0/0], {forger},
              neighbors: [{{address: 192.0.2.1, role: downlink, export: forge}}]}}"
        ));
        // The new router id has ended its session, and leaf2 has no default route meanwhile.
        expect_eq(|| wan.neighbors()[0].prefixes.received > 0 && wan.status().converged, true);
        let leaf1 = net.fabric().switches().find(|node| node.name == "leaf1").unwrap();
        for prefix in [leaf1.racks[0], leaf1.racks[1], parse("0.0.0.0/0")] {
            leaf2.expect_route(prefix, &["up1", "up2"]);
            eventually(|| {
                let text = leaf2.0.shell(&format!("fabricctl --json explain {prefix}"))?;
                let anchor = serde_json::from_str::<Explanation>(&text)?.anchor;
                ensure!(anchor == Some(leaf1.router_id), "{prefix} has the anchor {anchor:?}");
                Ok(())
            });
        }
        eventually(|| wan.route("10.64.1.0/24").context("leaf2's rack is not announced"));
        assert!(!wan.ctl("--json routes 10.64.1.0/24").contains("anchor:"), "{daemon}");
    }
}

#[test]
fn rails_and_planes_pass_verify() {
    Site::up(RAILS);
}

#[test]
fn numbered_links_shared_asns_summaries_bfd_and_dual_homed_hosts_pass_verify() {
    let site = Site::up(
        "name: t\npods: 2\nleaves: {count: 2, links: 2}\nspines: 1\nsuperspines: 2\naddressing: numbered
asn_plan: shared\nsummaries: true\nbfd: {interval: 1s, multiplier: 9}\nhosts: {count: 1, dual_homed: true}
nodes: {p1-spine1: {daemon: frr}, p2-leaf1: {daemon: bird}}",
    );
    let racks = site.shell("g1-superspine1", "ip route show root 10.64.0.0/10 | cut -d ' ' -f 1");
    assert_eq!(racks, "10.64.0.0/18\n10.64.64.0/18\n");
    site.shell("p1-rack1-host1", "ping -c 1 -w 60 10.64.64.2");
}

#[test]
fn verify_names_both_swapped_cables_on_any_daemon() {
    let site = Site::up(&format!("{SMALL}{MIXED}"));
    for leaf in ["leaf1", "leaf2"] {
        site.shell(
            leaf,
            "for port in up1 up2; do ip link set $port down; done
            ip link set up1 name other; ip link set up2 name up1; ip link set other name up2
            for port in up1 up2; do ip link set $port up; done",
        );
    }
    let printed = site.expect_findings(&[
        "leaf1:up1: wrong cable: expected spine1:down1, found spine2:down1",
        "leaf1:up2: wrong cable: expected spine2:down1, found spine1:down1",
        "spine1:down1: wrong cable: expected leaf1:up1, found leaf1:up2",
        "leaf2:up1: wrong cable: expected spine1:down2, found spine2:down2",
        "leaf2:up2: wrong cable: expected spine2:down2, found spine1:down2",
    ]);
    assert!(
        !printed.contains("leaf3:up1: wrong") && !printed.contains("leaf3:up2: wrong"),
        "{printed}"
    );
}

#[test]
fn verify_finds_lost_sessions_narrow_ecmp_missing_prefixes_drift_and_silent_nodes() {
    let site = Site::up(&format!("{SMALL}{MIXED}"));
    site.shell("leaf3", "ip link set up2 down");
    site.expect_findings(&[
        "leaf3:up2: missing session: with spine2: the port is down",
        "spine2:down3: missing session: with leaf3: the port has no carrier",
        "leaf1:up2: narrow ECMP: not in use for 4 prefixes: 10.0.0.5/32, 10.64.2.0/24",
    ]);

    site.shell("leaf1", "sed -i 's|, \"10.64.0.0/24\"||' /run/fabricbgpd.yaml; fabricctl reload");
    site.shell("leaf2", "echo 'define X = 1;' >> /run/bird.conf");
    site.shell("spine1", "vtysh -c configure -c 'router bgp' -c 'neighbor 192.0.2.9 remote-as 9'");
    site.shell("spine2", "echo 'max_paths: 1' >> /run/fabricbgpd.yaml; fabricctl drain");
    site.shell("leaf1", "echo 0 > /proc/sys/net/ipv4/fib_multipath_hash_policy");
    site.expect_findings(&[
        "leaf1: config drift: its running config is not",
        "leaf2: missing prefix: no route to 1 prefix: 10.64.0.0/24",
        "leaf2: config drift: its config also has `define X = 1;`",
        "spine1: config drift: its config also has `neighbor 192.0.2.9 remote-as 9`",
        "spine1: unexpected session: 192.0.2.9",
        "spine2: config drift: /run/fabricbgpd.yaml has changes that are not loaded: max_paths",
        "spine2: drained by command",
        "leaf1: sysctl: net.ipv4.fib_multipath_hash_policy is 0",
    ]);

    site.shell("leaf3", "fabricctl stop");
    site.intend(&format!("{SMALL}{MIXED}").replace("leaves: 3", "leaves: 4"));
    site.expect_findings(&["leaf3: unreachable: fabricbgpd does not answer", "leaf4: unreachable"]);
}

#[test]
fn verify_names_each_port_that_filters_or_does_not_forward_on_any_daemon() {
    let site = Site::up(&format!("{SMALL}{MIXED}"));
    let settings = [
        ("spine1", "down2/rp_filter", 2),
        ("leaf1", "up1/forwarding", 0),
        ("leaf2", "up2/rp_filter", 1),
        ("leaf3", "all/rp_filter", 2),
    ];
    for (node, path, value) in settings {
        site.shell(node, &format!("echo {value} > /proc/sys/net/ipv4/conf/{path}"));
    }
    site.expect_findings(&[
        "spine1:down2: sysctl: net.ipv4.conf.down2.rp_filter is 2",
        "leaf1:up1: sysctl: net.ipv4.conf.up1.forwarding is 0",
        "leaf2:up2: sysctl: net.ipv4.conf.up2.rp_filter is 1",
        "leaf3:up1: sysctl: net.ipv4.conf.all.rp_filter is 2",
        "leaf3:up2: sysctl: net.ipv4.conf.all.rp_filter is 2",
        ": 5 findings",
    ]);
    for (node, ..) in settings {
        assert_eq!(site.shell(node, "sh /run/setup.sh"), "");
    }
    site.expect_verified();
}

#[test]
fn verify_names_missing_and_old_discard_routes_and_the_setup_script_mends_both() {
    let site = Site::up(&format!("{SMALL}nodes: {{leaf1: {{daemon: bird}}}}"));
    let metric = fabric_gen::model::Node::DISCARD_METRIC;
    site.shell(
        "leaf1",
        &format!(
            "ip route delete blackhole 10.64.0.0/24 metric {metric}
            ip route add blackhole 2001:db8::/32 metric {metric}
            ip route add blackhole 198.51.100.0/24"
        ),
    );
    site.expect_findings(&[
        "leaf1: discard route: run setup.sh, since there is none for 1 prefix: 10.64.0.0/24",
        "leaf1: discard route: run setup.sh, since an old one is left for 1 prefix: 2001:db8::/32",
        ": 2 findings",
    ]);
    site.shell("leaf1", "sh /run/setup.sh");
    site.expect_verified();
    assert!(site.shell("leaf1", "ip route").contains("blackhole 198.51.100.0/24"));
}
