//! `reflectors` and `tenants`.

use crate::refusals::assert_refused;
use crate::{Desk, assert_has};

const BASE: &str = "name: t\nspines: 2\nleaves: 3\nhosts: {count: 2, routed: true}\n";
const RED: &str = "tenants:\n  red: {vni: 100, hosts: [rack1-host1, rack2-host1]}\n";

#[test]
fn what_cannot_work_or_would_mix_tenants_is_refused() {
    let tenant = |keys: &str| format!("{RED}  blue: {{{keys}}}");
    for (lines, complaint) in [
        ("reflectors: [spine3]".into(), ":5: there is no switch spine3"),
        (
            "reflectors: [spine1]\nnodes: {spine1: {daemon: frr}}".into(),
            "a reflector needs fabricbgpd",
        ),
        ("reflectors: [spine1]\nnodes: {leaf1: {daemon: bird}}".into(), "leaf1 runs BIRD"),
        ("links_carry_all: false".into(), "the links have to carry all"),
        ("add_path: false".into(), "and there are none"),
        (
            "reflectors: [spine1]\nadd_path: false\n\
             nodes: {leaf1: {networks: 10.9.0.0/16}, leaf2: {networks: 10.9.0.0/16}}"
                .into(),
            "10.9.0.0/16 is in several places",
        ),
        (
            "reflectors: [spine1]\nadd_path: false\nexternal:\n  \
             a: {asn: 64500, accept: [0.0.0.0/0], links: [{at: 'leaf1:x'}]}\n  \
             b: {asn: 64501, accept: [0.0.0.0/0], links: [{at: 'leaf2:x'}]}"
                .into(),
            "0.0.0.0/0 is in several places",
        ),
        (tenant("vni: 100"), ":7: red and blue would both have the VNI 100"),
        (tenant("vni: 45100"), "both have the routing table 20100"),
        (tenant("vni: 0"), "vni must be from 1"),
        (tenant("vni: 2, hosts: 'rack1-*'"), "is the tenant red's already"),
        (tenant("vni: 2, hosts: rack1-hots2"), "did you mean `rack1-host2`"),
        (tenant("vni: 2, external: isp"), "there is no external router `isp`"),
        (tenant("vni: 2, ports: [{at: 'leaf1:up1'}]"), "has a cable in the intent"),
        (tenant("vni: 2, ports: [{at: 'leaf1:x'}]"), "needs an `ip`"),
        (
            tenant(
                "vni: 2, ports: [{at: 'leaf1:x', ip: 10.9.0.1/24}, {at: 'leaf2:x', ip: 10.9.0.2/24}]",
            ),
            "overlaps",
        ),
        (format!("{RED}  up1: {{vni: 2, hosts: rack1-host2}}"), "has a port up1"),
        (format!("{RED}nodes: {{spine1: {{daemon: bird}}}}"), "has no EVPN"),
        (format!("{RED}families: ipv6"), "need the family ipv4"),
    ] {
        assert_refused(&format!("{BASE}{lines}"), complaint);
    }
    assert_refused(&format!("{}{RED}", BASE.replace(", routed: true", "")), "`routed: true`");
}

#[test]
fn a_new_tenant_changes_only_the_switches_that_have_it() {
    let before = Desk::built(&format!("{BASE}{RED}")).files();
    let first = RED.replace("tenants:\n", "tenants:\n  blue: {hosts: 'rack3-*'}\n");
    let after = Desk::built(&format!("{BASE}{first}")).files();
    let changed = after.iter().filter(|(path, text)| before.get(*path) != Some(text));
    let changed =
        Vec::from_iter(changed.map(|(path, _)| path).filter(|path| path.iter().count() > 2));
    assert!(
        !changed.is_empty() && changed.iter().all(|path| path.starts_with("out/leaf3")),
        "{changed:?}"
    );
}

#[test]
fn simulate_finds_the_tenants_that_a_detour_does_not_save_unless_there_are_reflectors() {
    let simulate = |lines: &str, flags: &str| {
        let desk = Desk::new();
        desk.write("intent.yaml", &format!("{BASE}{RED}{lines}"));
        let output = desk.command(&format!("simulate intent.yaml {flags}")).output().unwrap();
        (
            output.status.success(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    };
    const CROSSED: &str = "--fail leaf1:up1 --fail leaf2:up2";
    let (is_sound, report) = simulate("", CROSSED);
    assert!(!is_sound, "{report}");
    assert_has(&report, "red on leaf1");
    let (is_sound, report) = simulate("reflectors: spine1", "--fail spine1");
    assert!(!is_sound, "a fabric does without its only reflector: {report}");
    for (lines, flags) in [
        ("reflectors: [spine1, spine2]", "--sweep 1"),
        ("", "--fail spine1"),
        ("reflectors: [spine1, spine2]", CROSSED),
    ] {
        let (is_sound, report) = simulate(lines, flags);
        assert!(is_sound, "{report}");
    }
}

#[test]
fn the_frr_config_of_a_leaf_with_tenants_imports_to_the_same_vrfs() {
    let external = "external: {isp: {asn: 64900, accept: 0.0.0.0/0, announce: 10.64.0.0/16, links: [{at: 'leaf1:wan', ip: 192.0.2.0/31}]}}";
    let desk = Desk::built(&format!(
        "{BASE}nodes: {{leaf1: {{daemon: frr}}}}\n{external}\n{}",
        RED.replace("]}", "], external: isp}")
    ));
    let imported = desk.run("import out/leaf1/frr.conf").unwrap();
    for part in
        ["vni: 100", "address: 192.0.2.1", "families: [ipv4, ipv6, evpn]", "prefix: 10.64.0.0/16"]
    {
        assert_has(&imported, part);
    }
}

#[test]
fn a_tenants_name_gives_it_the_same_vni_in_every_release() {
    let numbered: String = (1..=1000).map(|number| format!("  job{number}: {{}}\n")).collect();
    let desk = Desk::built(&format!("{BASE}tenants:\n  red: {{hosts: 'rack1-*'}}\n{numbered}"));
    assert_has(desk.read("leaf1/fabricbgpd.yaml"), "vni: 10225\n");
}

#[test]
fn diff_refuses_a_new_vni() {
    let desk = Desk::new();
    desk.write("old.yaml", &format!("{BASE}{RED}"));
    desk.write("new.yaml", &format!("{BASE}{}", RED.replace("100", "101")));
    assert_has(desk.run("diff old.yaml new.yaml").unwrap_err(), "remove the tenant first");
}

#[test]
fn each_leaf_gets_the_uplinks_that_each_far_spine_stands_for() {
    let fabric = crate::plan(
        "{name: t, pods: 2, leaves: {count: 2, links: 2}, spines: 2, superspines: 1, relays: [p1-leaf2, p2-leaf1], reflectors: [p2-leaf1, p2-leaf2]}",
    );
    let id = |name| fabric.nodes[fabric.find(name).unwrap()].router_id;
    let config =
        |name| fabric_gen::output::speaker_config(&fabric, fabric.find(name).unwrap()).unwrap();
    let leaf = config("p1-leaf1");
    for (spine, ports) in [
        ("p1-spine1", ["up1", "up2"]),
        ("p2-spine1", ["up1", "up2"]),
        ("p2-spine2", ["up3", "up4"]),
    ] {
        assert_eq!(leaf.far_links[&id(spine)], ports);
    }
    let carried = |name| {
        let session =
            leaf.neighbors.iter().find(|it| it.peer.to_string() == id(name).to_string()).unwrap();
        (session.carries_routes(), session.link_state)
    };
    assert_eq!(
        ["p1-leaf2", "p2-leaf1", "p2-leaf2"].map(carried),
        [(false, true), (true, true), (true, false)]
    );
    assert!(config("p1-leaf2").relay && !leaf.relay && config("p1-spine1").far_links.is_empty());
    assert_refused(
        &format!("{BASE}relays: spine1\nnodes: {{spine1: {{daemon: frr}}}}"),
        "a relay needs fabricbgpd",
    );
}
