//! Multihop sessions, recursive next hops and reflection, with FRR and BIRD and from an intent.

use std::collections::BTreeSet;

use fabric_core::api::{Bfd, Explanation, State};
use fabric_core::types::Role;
use support::*;

use support::site::Site;

const ANYCAST: [&str; 2] = ["192.0.2.1/32", "2001:db8::1/128"];

/// `hub`, and `n1`... on a link each. Node N has the loopbacks 10.0.0.N and fd00::N, and the hub 100.
fn star(count: usize) -> Net {
    let net = Net::cabled(&Vec::from_iter((1..=count).map(|n| format!("n{n}:up hub:n{n}"))));
    let hub = net.node("hub");
    for (node, number) in
        (1..=count).map(|n| (net.node(&format!("n{n}")), n)).chain([(hub.clone(), 100)])
    {
        node.add_address("lo", format!("10.0.0.{number}/32"));
        node.add_address("lo", format!("fd00::{number}/128"));
        node.add_address("lo", format!("10.64.{number}.1/32"));
        node.add_address("lo", format!("fd00:64:{number}::1/128"));
    }
    for n in 1..=count {
        for (node, port, end) in
            [(&hub, format!("n{n}"), 1), (&net.node(&format!("n{n}")), "up".into(), 2)]
        {
            node.add_address(&port, format!("10.1.{n}.{end}/24"));
            node.add_address(&port, format!("fd01:{n}::{end}/64"));
        }
    }
    net
}

/// The underlay of the star: each prefix with its gateway, as node `n` has them.
fn static_routes(n: usize, count: usize) -> Vec<(String, String)> {
    let to_node = |n| {
        [
            (format!("10.0.0.{n}/32"), format!("10.1.{n}.2")),
            (format!("fd00::{n}/128"), format!("fd01:{n}::2")),
        ]
    };
    match n {
        100 => (1..=count).flat_map(to_node).collect(),
        _ => vec![
            ("10.0.0.0/24".into(), format!("10.1.{n}.1")),
            ("fd00::/64".into(), format!("fd01:{n}::1")),
        ],
    }
}

/// Node `n` of AS 65000, which announces a rack in each family. The hub reflects for the others.
fn configure(net: &Net, n: usize, count: usize, daemon: Daemon, is_anycast: bool) {
    let node = net.node(&if n == 100 { "hub".into() } else { format!("n{n}") });
    let peers = if n == 100 { Vec::from_iter(1..=count) } else { vec![100] };
    let mut networks = vec![format!("10.64.{n}.0/24"), format!("fd00:64:{n}::/64")];
    networks.extend(ANYCAST.map(String::from).into_iter().filter(|_| is_anycast));

    let (routes, mut config) = (static_routes(n, count), String::new());
    let families = [("ipv4", false), ("ipv6", true)];
    match daemon.kind {
        Kind::Frr => {
            routes
                .iter()
                .for_each(|(prefix, via)| _ = node.ip(&format!("route add {prefix} via {via}")));
            config +=
                &format!("route-map own permit 10\n set ipv6 next-hop global fd00::{n}\nexit\n");
            config += &format!(
                "router bgp 65000\n bgp router-id 10.0.0.{n}\n no bgp network import-check\n"
            );
            for peer in &peers {
                config += &format!(" neighbor 10.0.0.{peer} remote-as internal\n ");
                config += &format!(
                    " neighbor 10.0.0.{peer} update-source 10.0.0.{n}\n neighbor 10.0.0.{peer} bfd\n"
                );
            }
            for (family, is_ipv6) in families {
                config += &format!(" address-family {family} unicast\n");
                networks
                    .iter()
                    .filter(|it| it.contains(':') == is_ipv6)
                    .for_each(|it| config += &format!("  network {it}\n"));
                let settings: &[&str] = if n == 100 {
                    &["route-reflector-client", "addpath-tx-all-paths"]
                } else {
                    &["route-map own out"]
                };
                for (peer, setting) in peers
                    .iter()
                    .flat_map(|peer| ["activate"].iter().chain(settings).map(move |it| (peer, it)))
                {
                    config += &format!("  neighbor 10.0.0.{peer} {setting}\n");
                }
                config += " exit-address-family\n";
            }
        }
        Kind::Bird => {
            config += &format!(
                "log stderr all;\nrouter id 10.0.0.{n};\nprotocol device {{}}\nprotocol bfd {{}}\n"
            );
            for (family, is_ipv6) in families {
                let via = routes.iter().filter(|it| it.0.contains(':') == is_ipv6);
                let via: String =
                    via.map(|(prefix, via)| format!("route {prefix} via {via}; ")).collect();
                let own: String = networks
                    .iter()
                    .filter(|it| it.contains(':') == is_ipv6)
                    .map(|it| format!("route {it} blackhole; "))
                    .collect();
                config += &format!(
                    "protocol static {{ {family}; {via}}}\nprotocol static own_{family} {{ {family}; {own}}}\n"
                );
                config += &format!(
                    "protocol kernel {{ {family} {{ export where proto !~ \"own*\"; }}; }}\n"
                );
            }
            for peer in &peers {
                let channel =
                    "add paths on; import all; export where source = RTS_BGP || proto ~ \"own*\";";
                let (client, own) = if n == 100 {
                    ("rr client;", String::new())
                } else {
                    ("", format!("next hop address fd00::{n};"))
                };
                config += &format!(
                    "protocol bgp {{ local 10.0.0.{n} as 65000; neighbor 10.0.0.{peer} as 65000; {client} bfd on; \
                     connect delay time 1; ipv4 {{ {channel} }}; ipv6 {{ {channel} {own} }}; }}\n"
                );
            }
        }
        _ => {
            let routes = Vec::from_iter(
                routes.iter().map(|(prefix, via)| format!("{{prefix: '{prefix}', via: '{via}'}}")),
            );
            let role = if n == 100 { "client" } else { "reflector" };
            config += &format!(
                "asn: 65000\nrouter_id: 10.0.0.{n}\nnetworks: {networks:?}\nstatic_routes: [{}]\nneighbors:\n",
                routes.join(", ")
            );
            for peer in peers {
                config += &format!(
                    "  - {{address: 10.0.0.{peer}, remote_asn: 65000, role: {role}, bfd: {{interval: 500ms}}}}\n"
                );
            }
        }
    }
    must(node.configure(daemon, &config));
}

fn next_hops(node: &Node, prefix: &str) -> BTreeSet<String> {
    let explained = node.run("fabricctl", &["--json", "explain", prefix]).ok();
    let paths =
        explained.into_iter().flat_map(|it| must(serde_json::from_str::<Explanation>(&it)).paths);
    paths.filter(|path| path.selected).filter_map(|path| Some(path.next_hop?.to_string())).collect()
}

fn expect_rack_pings(net: &Net, count: usize) {
    for (from, to) in (1..=count).flat_map(|from| (from + 1..=count).map(move |to| (from, to))) {
        let node = net.node(&format!("n{from}"));
        node.expect_ping(format!("10.64.{from}.1"), format!("10.64.{to}.1"));
        node.expect_ping(format!("fd00:64:{from}::1"), format!("fd00:64:{to}::1"));
    }
}

#[test]
fn we_reflect_for_frr_and_bird_and_hide_no_anycast_path() {
    let net = star(4);
    for (n, daemon) in [
        (100, Daemon::OURS),
        (1, Daemon::OURS),
        (2, Daemon::FRR10),
        (3, Daemon::BIRD3),
        (4, Daemon::BIRD2),
    ] {
        configure(&net, n, 4, daemon, (2..=3).contains(&n));
    }
    net.start();
    expect_rack_pings(&net, 4);
    let [hub, ours, frr, bird] = net.nodes(["hub", "n1", "n2", "n4"]);
    expect_eq(
        || next_hops(&ours, ANYCAST[0]),
        BTreeSet::from(["10.0.0.2".into(), "10.0.0.3".into()]),
    );
    expect_eq(
        || next_hops(&ours, ANYCAST[1]),
        BTreeSet::from(["fd00::2".into(), "fd00::3".into()]),
    );
    expect_eq(
        || {
            bird.shell("birdc show route all 192.0.2.1/32")
                .matches("cluster_list: 10.0.0.100")
                .count()
        },
        2,
    );
    assert_has(
        frr.shell("vtysh -c 'show bgp ipv4 10.64.1.0/24'"),
        "Originator: 10.0.0.1, Cluster list: 10.0.0.100",
    );
    expect_eq(|| Vec::from_iter(hub.neighbors().iter().map(|it| it.bfd)), [Bfd::Up; 4]);

    // Only multihop BFD can notice this so soon.
    must(hub.drop_incoming("n3", "udp dport 4784"));
    expect_eq(|| next_hops(&ours, ANYCAST[0]), BTreeSet::from(["10.0.0.2".into()]));
    hub.expect_log("10.0.0.3: down: the path has failed");
}

#[test]
fn frr_and_bird_reflect_for_us_and_we_use_each_path() {
    for reflector in [Daemon::FRR10, Daemon::BIRD3] {
        let net = star(3);
        configure(&net, 100, 3, reflector, false);
        (1..=3).for_each(|n| configure(&net, n, 3, Daemon::OURS, n > 1));
        net.start();
        expect_rack_pings(&net, 3);
        let [first, second] = net.nodes(["n1", "n2"]);
        expect_eq(
            || next_hops(&first, ANYCAST[1]),
            BTreeSet::from(["fd00::2".into(), "fd00::3".into()]),
        );
        let explained = first.ctl("explain 10.64.2.1");
        assert_has(&explained, "originator=10.0.0.2 cluster=10.0.0.100");
        assert_has(&explained, "Next hop: 10.0.0.2 follows the route to 10.0.0.0/24");
        configure(&net, 2, 3, Daemon::OURS, false);
        second.ctl("reload");
        expect_eq(|| next_hops(&first, ANYCAST[0]), BTreeSet::from(["10.0.0.3".into()]));
        assert_eq!(first.neighbors()[0].counters.updates_malformed, 0);
    }
}

#[test]
fn a_multihop_session_keeps_its_hop_limit_and_a_default_route_resolves_only_if_allowed() {
    let net = star(2);
    let [hub, one, two] = net.nodes(["hub", "n1", "n2"]);
    static_routes(100, 2)
        .iter()
        .for_each(|(prefix, via)| _ = hub.ip(&format!("route add {prefix} via {via}")));
    let config = |n: usize, hops: u8, more: &str| {
        format!(
            "asn: 6500{n}\nrouter_id: 10.0.0.{n}\nnetworks: [10.64.{n}.0/24]\nfamilies: [ipv4]\n{more}
static_routes: [{{prefix: 0.0.0.0/0, via: 10.1.{n}.1}}]
neighbors: [{{address: 10.0.0.{}, role: lateral, multihop: {{hops: {hops}}}, ttl_security: true}}]", 3 - n
        )
    };
    one.start_with(&config(1, 1, ""));
    two.start_with(&config(2, 2, ""));
    eventually(|| {
        one.neighbors()[0].reason.clone().filter(|it| it.contains("TTL 255")).context("no refusal")
    });

    one.reload(&config(1, 2, ""));
    eventually(|| {
        let explained = one.run("fabricctl", &["explain", "10.64.2.0/24"])?;
        explained.find("there is no route to its next hop").context(explained)
    });
    assert_eq!(one.route("10.64.2.0/24"), None);
    one.reload(&config(1, 2, "resolve_via_default: true"));
    one.expect_route("10.64.2.0/24", &["up"]);
    one.reload(&config(1, 2, ""));
    one.expect_no_route("10.64.2.0/24");
}

const REFLECTED: &str = "name: t\nspines: 3\nleaves: 4\nreflectors: [spine1, spine2]\n";

fn reflected_updates(node: &Node) -> u64 {
    let reflectors = node.neighbors().into_iter().filter(|it| it.role == Role::Reflector);
    reflectors
        .inspect(|it| assert_eq!(it.state, State::Established))
        .map(|it| it.counters.updates_received)
        .sum()
}

#[test]
fn an_intent_with_reflectors_repairs_by_the_loopbacks_and_outlasts_a_reflector() {
    let net = Net::running(&format!(
        "{REFLECTED}nodes: {{leaf4: {{daemon: frr}}, spine3: {{daemon: frr}}}}"
    ));
    let [leaf1, leaf2, leaf4, spine1, spine2] =
        net.nodes(["leaf1", "leaf2", "leaf4", "spine1", "spine2"]);
    leaf1.expect_converged();
    for link in ["up1", "up3"] {
        assert!(!leaf1.ctl(&format!("routes --received {link}")).contains("10.64."));
    }

    let before = reflected_updates(&leaf1);
    leaf2.cut("up1");
    for rack in ["10.64.1.0/24", "fd00:64:0:1::/64"] {
        leaf1.expect_route(rack, &["up2", "up3"]);
        leaf4.expect_route(rack, &["up2", "up3"]);
    }
    spine1.expect_ping(
        net.fabric().nodes[must(net.fabric().find("spine1").context("spine1"))].router_id,
        "10.64.1.1",
    );
    let traffic = [
        leaf1.send_traffic("10.64.0.1", &leaf2, "10.64.1.1"),
        leaf2.send_traffic("fd00:64:0:1::1", &leaf1, "fd00:64::1"),
    ];
    leaf2.restore("up1");
    net.expect_full_ecmp();
    assert_eq!(reflected_updates(&leaf1), before);

    for node in [&leaf1, &spine1] {
        node.restart();
        node.expect_converged();
    }
    spine2.ctl("drain --wait");
    spine2.stop();
    leaf1.expect_route("10.64.1.0/24", &["up1", "up3"]);
    expect_no_loss(traffic);
}

#[test]
fn apply_brings_reflectors_in_by_two_steps_with_no_loss_and_status_names_a_lost_one() {
    let site = Site::up("name: t\nspines: 3\nleaves: 4\n");
    let (_net, [one, two]) = site.machines(["leaf1", "leaf2"]);
    let traffic = one.send_traffic("10.64.0.1", &two, "10.64.1.1");
    assert_has(site.dry_run(REFLECTED).unwrap_err(), "Set `links_carry_all: true` for this change");
    site.apply(&format!("{REFLECTED}links_carry_all: true"));
    site.apply(REFLECTED);
    site.apply(&REFLECTED.replace("spine2]", "spine3]").replace("leaves: 4", "leaves: 5"));
    site.expect_verified();
    expect_no_loss([traffic]);
    assert_has(site.run("trace intent.yaml leaf1 10.64.1.1").unwrap(), "3 paths");

    site.shell("leaf2", "fabricctl shutdown $(fabricctl --json neighbors | sed -n 's/.*\"name\": \"\\(10[0-9.]*\\)\".*/\\1/p' | head -n 1)");
    eventually(|| {
        let printed = site.run("status intent.yaml").err().context("all is well")?;
        printed.find("the reflector spine1 has no session with leaf2").context(printed)
    });
}
