//! Growth renumbers and recables nothing, and `build` and `diff` say when a change would.

use std::collections::BTreeSet;

use fabric_gen::model::{Fabric, Far};
use proptest::prelude::*;

use crate::{BACK_END, DC1, Desk, GPU, SMALL, assert_has, plan};

/// Every number and cable, read from the model and so apart from `build`'s own comparison.
pub fn facts(fabric: &Fabric) -> BTreeSet<String> {
    let mut facts = BTreeSet::new();
    for node in &fabric.nodes {
        let numbers = (node.asn, node.router_id, &node.loopbacks, &node.racks, &node.summaries);
        facts.insert(format!("{} {numbers:?}", node.name));
        for port in &node.ports {
            if let Far::Node(far) = port.far {
                facts.insert(format!(
                    "{}:{} {} {:?}",
                    node.name,
                    port.name,
                    fabric.label(far),
                    port.addresses
                ));
            }
        }
    }
    for server in &fabric.servers {
        facts.insert(format!("{} {:?}", server.name, server.management));
        let nics = server.nics.iter();
        facts.extend(nics.map(|nic| {
            format!("{}:{} {} {:?}", server.name, nic.name, fabric.label(nic.leaf), nic.addresses)
        }));
    }
    facts
}

#[derive(Clone, Debug)]
struct Style {
    planes: bool,
    /// No pods, pods that share spines, or pods under super-spines.
    tiers: u8,
    rails: bool,
    dual_homed: bool,
    routed: bool,
    named_ports: bool,
    links: [u32; 2],
    numbered: bool,
    shared: bool,
}

impl Style {
    fn intent(&self, [planes, pods, leaves, spines, per_group, hosts]: [u32; 6]) -> String {
        let dual_homed = self.dual_homed && !self.rails && !self.planes;
        let ports = |text| if self.named_ports { text } else { "" };
        let mut lines = vec!["name: grown".to_owned()];
        lines.extend(self.planes.then(|| format!("planes: {planes}")));
        lines.extend((self.tiers > 0).then(|| format!("pods: {pods}")));
        lines.extend(self.rails.then(|| format!("rails: {leaves}")));
        let leaves = if dual_homed { 2 * leaves } else { leaves };
        let [lower, upper] = self.links;
        lines.push(format!(
            "leaves: {{count: {leaves}, links: {lower}{}}}",
            ports(", down: e1-8, up: e9-16s0-1")
        ));
        lines.push(format!(
            "spines: {{count: {spines}, links: {upper}{}}}",
            ports(", down: e1-128, up: f1-12")
        ));
        lines.extend(
            (self.tiers > 1).then(|| {
                format!("superspines: {{per_group: {per_group}{}}}", ports(", down: e1-12"))
            }),
        );
        let own_names =
            if self.named_ports { ", name: 'h{number}', management: 172.16.0.1" } else { "" };
        let routed = self.routed && !dual_homed;
        lines.push(format!(
            "hosts: {{count: {hosts}, dual_homed: {dual_homed}, routed: {routed}{own_names}}}"
        ));
        lines.extend(self.numbered.then(|| "addressing: numbered".to_owned()));
        lines.extend(self.shared.then(|| "asn_plan: shared".to_owned()));
        lines.extend((self.tiers > 1 && lower > 1).then(|| "summaries: true".to_owned()));
        lines.join("\n") + "\n"
    }
}

prop_compose! {
    fn style()(flags: [bool; 7], tiers in 0..3u8, links in [1..3u32, 1..3u32]) -> Style {
        let [planes, rails, dual_homed, routed, named_ports, numbered, shared] = flags;
        Style { planes, tiers, rails, dual_homed, routed, named_ports, links, numbered, shared }
    }
}

proptest! {
    #[test]
    fn growth_in_every_dimension_changes_no_number_or_cable(
        style in style(),
        counts in proptest::array::uniform6(1..3u32),
        growth in proptest::array::uniform6(0..3u32),
    ) {
        let grown = std::array::from_fn(|index| counts[index] + growth[index]);
        let (before, after) = (facts(&plan(&style.intent(counts))), facts(&plan(&style.intent(grown))));
        let changed: Vec<_> = before.difference(&after).collect();
        prop_assert!(changed.is_empty(), "{changed:?}");
    }

    #[test]
    fn an_absent_node_changes_nothing_else(style in style(), pick: prop::sample::Index) {
        let intent = style.intent([2; 6]);
        let whole = plan(&intent);
        let gone = &pick.get(&whole.nodes).name;
        let rest = facts(&plan(&format!("{intent}nodes: {{{gone}: {{state: absent}}}}")));
        let names_it = |fact: &String| fact.split([' ', ':']).any(|word| word == gone);
        prop_assert!(rest.is_subset(&facts(&whole)) && !rest.iter().any(names_it));
    }
}

/// A release that moved any of these would renumber its users' fabrics.
#[test]
fn the_numbering_is_fixed_for_good() {
    let numbered = format!(
        "{SMALL}addressing: numbered\nfamilies: ipv4\nhosts: {{count: 2, dual_homed: true}}"
    );
    for (intent, fact) in [
        (
            SMALL,
            "leaf3 (Asn(4200000005), RouterId(10.0.0.5), [10.0.0.5/32, fd00::5/128], [10.64.2.0/24, fd00:64:0:2::/64], [])",
        ),
        (SMALL, "spine2 (Asn(4200000004), RouterId(10.0.0.4), [10.0.0.4/32, fd00::4/128], [], [])"),
        (SMALL, "leaf3:up2 spine2:down3 []"),
        (&numbered, "leaf2:up2 spine2:down2 [100.64.1.3/31]"),
        (&numbered, "rack2-host2 (Asn(4210000258), RouterId(10.64.2.3), [10.64.2.3/32], [], [])"),
        (
            DC1,
            "p2-leaf2 (Asn(4200000100), RouterId(10.0.0.100), [10.0.0.100/32, fd00::64/128], [10.64.33.0/24, fd00:64:0:21::/64], [])",
        ),
        (
            DC1,
            "g2-superspine3 (Asn(4200000198), RouterId(10.0.0.198), [10.0.0.198/32, fd00::c6/128], [], [])",
        ),
        (DC1, "p4-spine2:swp27 g2-superspine3:swp4 []"),
        (GPU, "pl2-p3-leaf2:swp35s1 pl2-spine3:swp18s1 []"),
        (BACK_END, "gpu068:rdma1 be-su2-rail2:Ethernet12 [10.128.9.9/31, fd00:128:0:9::9/127]"),
        (BACK_END, "gpu068 Some(192.168.16.68)"),
        (GPU, "p3-host4:pl2rail2 pl2-p3-leaf2:swp2s1 [10.128.73.5/24, fd00:64:0:49::5/64]"),
    ] {
        assert!(facts(&plan(intent)).contains(fact), "{fact}");
    }
}

#[test]
fn growing_and_shrinking_keep_every_number_and_a_full_pool_is_an_error() {
    let start = DC1.replace("count: 4,", "count: 2,");
    let desk = Desk::built(&start);
    let before = desk.record();
    let grown = DC1.replace("pods: 4", "pods: 6").replace("count: 16", "count: 20");
    desk.build(&grown).unwrap();
    let after = desk.record();
    for key in ["nodes", "links"] {
        let after = after[key].as_array().unwrap();
        assert!(before[key].as_array().unwrap().iter().all(|item| after.contains(item)));
    }

    desk.build(&grown.replace("nodes:\n", "nodes:\n  p3-leaf7: {state: absent}\n")).unwrap();
    assert!(!desk.path("out/p3-leaf7").exists());
    assert_eq!(desk.record()["absent"][0], "p3-leaf7");

    let tight = "name: a\nspines: 2\npools:\n  loopback: 10.0.0.0/29\nleaves: ";
    let desk = Desk::built(&format!("{tight}4"));
    let full = desk.build(&format!("{tight}9")).unwrap_err();
    assert_has(
        full,
        "intent.yaml:4: the pool \"loopback: 10.0.0.0/29\" is full: the numbering needs a /27",
    );
    desk.build(&format!("{tight}9").replace("/29", "/27")).unwrap();
}

#[test]
fn build_refuses_to_renumber_or_recable_until_forced() {
    let desk = Desk::built(SMALL);
    let files = desk.files();
    for (intent, named) in [
        (format!("{SMALL}pools: {{asn: 65000}}"), "leaf1: ASN 4200000001 -> 65001"),
        (
            format!("{SMALL}pools: {{rack: 10.128.0.0/16}}"),
            "leaf2: rack 10.64.1.0/24 -> 10.128.1.0/24",
        ),
        (
            SMALL.replace("leaves: 4", "leaves: {count: 4, links: 2}"),
            "leaf1:up2: leads to spine1:down2, not spine2:down1",
        ),
        (
            format!(
                "{SMALL}nodes: {{leaf1: {{ports: {{up1: e1}}}}, spine1: {{ports: {{down1: e1}}}}}}"
            ),
            "leaf1:up1: no longer",
        ),
        (format!("{SMALL}pods: 1"), "leaf1: its router id 10.0.0.1 passes to p1-leaf1"),
    ] {
        assert_has(desk.build(&intent).unwrap_err(), named);
        assert_eq!(desk.files(), files);
    }
    desk.run("build intent.yaml --out out --force").unwrap();
    assert!(desk.path("out/p1-leaf1").exists() && !desk.path("out/leaf1").exists());
}

#[test]
fn diff_shows_what_is_added_altered_and_disturbed() {
    let desk = Desk::new();
    desk.write("old.yaml", SMALL);
    let diff = |new: &str| {
        desk.write("new.yaml", new);
        desk.run("diff old.yaml new.yaml").unwrap()
    };
    assert_eq!(diff(SMALL), "No node, cable or config changes.\n");
    let grown = diff(&(SMALL.replace('4', "5") + "nodes: {spine1: {state: drained}}"));
    for part in [
        "leaf5:up2 - spine2:down5",
        "spine1: state live -> drained",
        "spine2: neighbor down5 added",
        "no session ends",
    ] {
        assert_has(&grown, part);
    }
    let retimed = diff(&format!("{SMALL}timers: {{hold: 30s}}\nmtu: 9000"));
    for part in
        ["mtu -> 9000", "new networkd files", "drain and reset 4 links: leaf1:up2, leaf2:up2"]
    {
        assert_has(&retimed, part);
    }
    assert!(!retimed.contains("MAY LOSE"), "{retimed}");
    let renumbered = diff(&format!("{SMALL}nodes: {{leaf2: {{asn: 65001}}}}"));
    assert_has(&renumbered, "MAY LOSE PACKETS (1):\n  leaf2: a new ASN");
    assert_has(&renumbered, "Ends sessions on (1):\n  leaf2");
    assert_has(&renumbered, "RENUMBERS (1):\n  leaf2: ASN 4200000003 -> 65001");
}

#[test]
fn diff_calls_a_link_undrained_only_if_it_stays() {
    let desk = Desk::new();
    desk.write("old.yaml", &format!("{SMALL}drained_links: ['leaf4:up1']"));
    let diff = |new: &str| {
        desk.write("new.yaml", new);
        desk.run("diff old.yaml new.yaml").unwrap()
    };
    assert_has(diff(SMALL), "leaf4:up1 - spine1:down4: undrained");
    let shrunk = diff(&SMALL.replace('4', "3"));
    assert_has(&shrunk, "leaf4:up1 - spine1:down4");
    assert!(!shrunk.contains("undrained"), "{shrunk}");
}
