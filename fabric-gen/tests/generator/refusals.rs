//! A bad intent gets its file, line and cause, and nothing is written.

use std::fs;

use crate::{Desk, SMALL, assert_has};

#[track_caller]
pub fn assert_refused(intent: &str, complaint: &str) {
    let desk = Desk::new();
    let error = desk.build(intent).expect_err(intent);
    assert_has(&error, complaint);
    assert!(
        error.starts_with("error: intent.yaml") && !error.trim_end().contains(char::is_control),
        "{error:?}"
    );
    assert_eq!(fs::read_dir(desk.path("")).unwrap().count(), 1);
}

/// The three lines of the small intent come first.
#[track_caller]
fn assert_additions_refused(cases: &[(&str, &str)]) {
    cases
        .iter()
        .for_each(|(lines, complaint)| assert_refused(&format!("{SMALL}{lines}"), complaint));
}

#[test]
fn slips_of_the_hand_are_errors_with_their_line() {
    assert_additions_refused(&[
        ("spines: 3", ":4: the key `spines` appears twice"),
        ("nodes:\n  leaf1: {asn: 1}\n  leaf1: {asn: 2}", ":6: the key `leaf1` appears twice"),
        ("asn_plna: shared", ":4: unknown key `asn_plna`: did you mean `asn_plan`?"),
        ("nodes:\n  leaf1: {deamon: frr}", ":5: unknown key `deamon`: did you mean `daemon`?"),
        ("nodes:\n  leaf1: {}\n  leaf9:\n    daemon: frr", ":6: `leaf9` matches no node"),
        ("nodes:\n  'p1-*': {daemon: frr}", ":5: `p1-*` matches no node"),
        ("nodes:\n  leaf1: {ports: {up3: e1}}", ":5: leaf1 has no cable on up3 to move"),
    ]);
    assert_refused(
        "name: a\nspines: 8\nleaves:\n  count: 3\n  up: swp29-32",
        ":5: a leaf needs 8 ports for its uplinks, but \"up: swp29-32\" has 4",
    );
    assert_refused(
        "name: a\nleaves: 5\nspines: {count: 2, down: e1-4}",
        ":3: a spine needs 5 ports",
    );
    assert_refused("name: a\nspines: 2\nleaves: 0", ":3: \"0\" is not a count");
    assert_refused("name: a\nspines: 2", "say how many leaves");
}

#[test]
fn nothing_may_be_used_twice() {
    assert_additions_refused(&[
        ("nodes:\n  leaf1: {asn: 4200000003}", ":5: leaf1 and leaf2 both have AS 4200000003"),
        ("nodes:\n  leaf1: {router_id: 10.0.0.2}", ":5: leaf1 and spine1 both have the router id"),
        (
            "nodes:\n  leaf1: {rack: 10.64.0.0/23}",
            ":5: 10.64.0.0/23 on leaf1 overlaps 10.64.1.0/24 on leaf2",
        ),
        ("nodes:\n  leaf1: {ports: {up1: up2}}", ":5: leaf1:up2 would have two cables"),
        (
            "pools:\n  rack: 10.0.0.0/8",
            ":5: the pools \"loopback: 10.0.0.0/16\" and \"rack: 10.0.0.0/8\" overlap",
        ),
        ("pools:\n  asn: 65530", ":5: the pool \"asn: 65530\" is full"),
        ("cables:\n- {a: 'leaf1:up1', b: 'leaf2:e1'}", ":5: leaf1:up1 already has a cable"),
        ("external:\n  wan: {asn: 1, links: [{at: 'leaf5:e1'}]}", ":5: there is no node `leaf5`"),
    ]);
}

#[test]
fn a_feature_that_a_daemon_lacks_is_an_error() {
    assert_additions_refused(&[
        (
            "md5_key_file: /etc/key\ndaemon: bird",
            ":5: leaf1 runs bird, which cannot read an MD5 key",
        ),
        ("detours: true\ndaemon: bird", ":5: leaf1 runs bird, which has no detours"),
        (
            "daemon: bird\nexternal:\n  wan: {asn: 1, links: [{at: 'leaf1:e1'}]}",
            ":6: leaf1 runs BIRD, which cannot discover",
        ),
    ]);
}

#[test]
fn summaries_are_refused_where_one_failed_link_would_strand_a_rack() {
    let intent =
        "name: a\nsummaries: true\npods: 2\nsuperspines: 1\nspines: 2\nleaves: {count: 2}\n";
    Desk::built(intent);
    for change in ["asn_plan: shared", "detours: false", "nodes: {p2-leaf1: {daemon: frr}}"] {
        assert_refused(
            &format!("{intent}{change}"),
            "lost one link to a leaf, its summary would still draw",
        );
        Desk::built(&format!("{intent}{change}").replace("count: 2", "count: 2, links: 2"));
    }
}

#[test]
fn what_is_too_large_is_refused_before_it_is_made() {
    assert_refused("name: a\nspines: 2\nleaves: 1000000000", ":3: \"1000000000\" is not a count");
    assert_refused(
        "name: a\nplanes: 50000\npods: 50000\nspines: 50000\nleaves: 50000",
        "switches, and the limit is 50000",
    );
    assert_refused(
        "name: a\nspines: 1000\nleaves: {count: 4000, links: 50000}",
        "cables, and the limit is 2000000",
    );
    assert_refused(
        "name: a\nspines: 1\nleaves: {count: 1, up: e1-999999999}",
        "more than 4096 ports",
    );

    let level = |n: u32| {
        format!("  n{n}: &n{n} {{<<: [{}]}}\n", vec![format!("*n{}", n - 1); 9].join(", "))
    };
    let bomb: String = (1..12).map(level).collect();
    assert_refused(&format!("{SMALL}nodes:\n  n0: &n0 {{mtu: 9000}}\n{bomb}"), "more than");
}

#[test]
fn hostile_names_are_refused_wherever_a_name_can_stand() {
    for name in [
        r#"a\"b"#, "a'b", "$(id)", "`id`", "../a", "<script>", "=1+1", "{{a}}", "a b", "-a",
        r"a\nb", r"\e[2J",
    ] {
        assert_refused(&format!("name: \"{name}\"\nspines: 1\nleaves: 1"), ":1:");
        assert_refused(&format!("name: a\nswitches: [\"{name}\"]"), ":2:");
        assert_refused(&format!("name: a\nspines: 1\nleaves: {{count: 1, up: \"{name}\"}}"), ":3:");
        assert_additions_refused(&[
            (&format!("nodes: {{leaf1: {{ports: {{up1: \"{name}\"}}}}}}"), ":4:"),
            (&format!("md5_key_file: \"{name}\""), ":4:"),
            (&format!("external: {{\"{name}\": {{asn: 1, links: [{{at: 'leaf1:e1'}}]}}}}"), ":4:"),
            (&format!("external: {{wan: {{asn: 1, links: [{{at: \"leaf1:{name}\"}}]}}}}"), ":4:"),
        ]);
    }
}
