//! Routed hosts, kinds of host, a site's own names and addresses, and what is built for them.

use std::path::Path;

use fabricbgpd::yaml;
use serde_json::{Value, json};

use crate::refusals::assert_refused;
use crate::{BACK_END, Desk, FRONT_END, SMALL, assert_has};

fn read_yaml(desk: &Desk, name: &str) -> Value {
    yaml::parse(&desk.read(name), Path::new(name)).unwrap()
}

#[test]
fn both_ends_of_a_cluster_are_short_and_share_their_hosts_in_one_inventory() {
    let (back, front) = (Desk::new(), Desk::new());
    assert!(back.build(BACK_END).unwrap().starts_with("back: 24 switches, 1024 links, 128 hosts."));
    assert!(
        front.build(FRONT_END).unwrap().starts_with("front: 12 switches, 64 links, 144 hosts.")
    );
    assert!([BACK_END, FRONT_END].iter().all(|intent| intent.lines().count() < 30));
    assert_has(
        back.read("cables.csv"),
        "gpu128,rdma7,be-su2-rail8,Ethernet252,400G,10.128.15.129/31 fd00:128:0:f::81/127,10.128.15.128/31 fd00:128:0:f::80/127\n",
    );

    let [back_hosts, front_hosts] =
        [&back, &front].map(|desk| read_yaml(desk, "inventory.yml")["all"]["hosts"].take());
    let shared = Vec::from_iter(
        back_hosts.as_object().unwrap().keys().filter(|name| front_hosts.get(name).is_some()),
    );
    assert_eq!(shared.len(), 128);
    for host in shared {
        assert_eq!(back_hosts[host]["ansible_host"], front_hosts[host]["ansible_host"]);
        assert_eq!(back_hosts[host]["in_fabric_back"]["nics"].as_object().unwrap().len(), 8);
        assert_eq!(front_hosts[host]["in_fabric_front"]["asn"], 4210000000u32);
    }
    assert_eq!(
        read_yaml(&back, "prometheus-targets.yml")[16]["targets"],
        json!(["192.168.1.101:9179"])
    );

    let borders = Vec::from_iter(
        front.record()["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .take(3)
            .map(|it| it["racks"] == json!([])),
    );
    assert_eq!(borders, [true, true, false]);
}

#[test]
fn the_report_has_the_rails_the_bill_and_the_cost_of_a_leaf() {
    let report = Desk::built(BACK_END).read("report.html");
    for part in [
        "<b>8</b>rails",
        "64 hosts, each with 8 NICs of 400G",
        "8 parallel cables in each pair",
        "For 64 hosts, 1 of 8 NICs goes: 12.5% of the bandwidth.",
        r#"leaf, with up to 64 cages in use</td><td class="n">16<"#,
        r#"leaf to spine, 400G</td><td class="n">1024<"#,
        r#"in a switch, 800G as 2 x 400G</td><td class="n">1536<"#,
        r#"in a NIC, 400G</td><td class="n">1024<"#,
    ] {
        assert_has(&report, part);
    }
    assert_has(Desk::built(FRONT_END).read("report.html"), "wan keeps 1 of its 2 links.");
}

#[test]
fn build_warns_of_detours_on_rails_and_of_summaries_that_wait_for_one() {
    let warns = |intent: &str, part: &str| Desk::new().build(intent).unwrap().contains(part);
    let rails = "name: a\npods: 1\nrails: 2\nspines: 2\n";
    assert_eq!(
        ["", "detours: false", "detours: true"]
            .map(|more| warns(&format!("{rails}{more}"), "deadlock PFC")),
        [true, false, false]
    );
    let summaries = |links| {
        format!(
            "name: a\npods: 2\nleaves: {{count: 2, links: {links}}}\nspines: 2\nsuperspines: 1\nsummaries: true"
        )
    };
    assert_eq!([1, 2].map(|links| warns(&summaries(links), "about 100 ms")), [true, false]);
}

#[test]
fn build_warns_of_what_has_no_effect_or_collides() {
    let built = |more: &str| Desk::new().build(&format!("name: a\nspines: 2\n{more}")).unwrap();
    let hosts = "leaves: 2\nhosts: {count: 1, routed: true}\nnodes:";
    for (more, warning) in [
        ("leaves: {count: 2, mtu: 9000}".to_owned(), "a neighbor has none"),
        ("leaves: {count: 4, management: 10.0.0.1}".to_owned(), "another node's loopback"),
        (format!("{hosts} {{rack1-host1: {{state: drained}}}}"), "only `management` and"),
    ] {
        assert_has(built(&more), warning);
    }
    let harmless =
        built(&format!("{hosts} {{'*': {{mtu: 9000}}, rack1-host1: {{state: absent}}}}"));
    assert!(!harmless.contains("warning"), "{harmless}");
}

#[test]
fn a_leaf_with_no_partner_may_follow_the_pairs_of_dual_homed_hosts() {
    let desk = Desk::built(
        "name: a\nspines: 2\nleaves: 3\nhosts: {leaves: 1-2, count: 1, dual_homed: true}",
    );
    assert_has(desk.read("cables.csv"), "rack1-host1");
}

#[test]
fn what_cannot_be_meant_is_refused_with_its_line() {
    for (lines, complaint) in [
        ("hosts: {count: 128, routed: true}", ":4: the rack 10.64.0.0/24 holds 127 hosts"),
        (
            "hosts: {count: 1, routed: true, dual_homed: true}",
            ":4: a dual-homed host has unnumbered links",
        ),
        ("hosts: {count: 1, routed: true, first_table: 254}", ":4: Linux keeps the routing tables"),
        ("hosts: {count: 1, dial_in: true}", ":4: say in `ranges`"),
        (
            "hosts: {count: 1, dial_in: true, ranges: 10.9.0.0/16, asn: 4200000001}",
            ":4: the hosts that dial in and leaf1",
        ),
        ("hosts: {count: 1, leaves: 4-5}", ":4: choose among the leaves 1-4"),
        ("hosts: {count: 1, leaves: leaf1}", ":4: \"leaf1\" is not numbers from 1"),
        (
            "hosts: {count: 1, leaves: 2-3, dual_homed: true}",
            ":4: dual-homed hosts need an even number",
        ),
        (
            "hosts:\n- {count: 1, leaves: 1-2}\n- {count: 1, leaves: [2, 3]}",
            ":6: each kind of host needs `leaves`",
        ),
        ("hosts: {count: 2, name: 'h{index}'}", ":4: two would be named h1"),
        ("hosts: {count: 2, name: 'h{pod}'}", ":4: in this fabric, what it names has no {pod}"),
        ("hosts: {count: 2, name: 'h{nmber}'}", "there is no {nmber}"),
        ("hosts: {count: 2, name: '../{number}'}", ":4: \"../1\" is not a name"),
        (
            "hosts: {count: 2, management: 255.255.255.255}",
            ":4: the addresses that follow it run out",
        ),
        (
            "nodes: {'leaf*': {management: 192.0.2.1}}",
            "leaf1 and leaf2 both have the `management` address",
        ),
        (
            "metrics: true",
            ":4: `metrics` are served on the `management` address, and leaf1 has none",
        ),
        ("drained_links: ['leaf1:up3']", ":4: there is no link at leaf1:up3"),
        (
            "daemon: frr\ndrained_links: ['leaf1:up1']",
            ":5: draining leaf1:up1 needs fabricbgpd at one end",
        ),
    ] {
        assert_refused(&format!("{SMALL}{lines}"), complaint);
    }
}

#[test]
fn the_manual_names_every_key_of_the_intent() {
    let words = Vec::from_iter(
        include_str!("../../../docs/intent.md").split(|c: char| !c.is_alphanumeric() && c != '_'),
    );
    let schema = fabric_gen::intent::schema().to_value();
    let sections = schema["$defs"].as_object().unwrap().values().chain([&schema]);
    let keys = sections.filter_map(|it| it["properties"].as_object()).flat_map(|it| it.keys());
    let (named, missing): (Vec<_>, Vec<_>) = keys.partition(|key| words.contains(&key.as_str()));
    assert!(named.len() > 100 && missing.is_empty(), "{missing:?}");
}
