//! `dragonfly:` in an intent, against figures that can be worked out by hand.

use serde_json::{Value, json};

use crate::growth::facts;
use crate::{Desk, assert_has, plan};

const FIVE: &str = include_str!("../../../examples/dragonfly.yaml");

fn json_of(desk: &Desk, args: &str) -> Value {
    serde_json::from_str(&desk.run(args).unwrap()).unwrap()
}

#[test]
fn it_has_the_switches_and_links_that_its_counts_make() {
    let fabric = plan(FIVE);
    assert_eq!((fabric.switches().count(), fabric.links.len()), (35, 100));
    let desk = Desk::built(FIVE);
    let config = desk.read("p2-spine3/fabricbgpd.yaml");
    assert_has(&config, "dragonfly: {routing: adaptive}");
    assert_has(&config, "{interface: 'up2', role: global, expect_host: \"p3-spine3\"}");
    assert_has(desk.read("p2-leaf1/fabricbgpd.yaml"), "detours: false");
    for part in ["group 5", "A Dragonfly+ with adaptive routing"] {
        assert_has(desk.read("report.html"), part);
    }
}

#[test]
fn growth_renumbers_and_recables_nothing() {
    for style in
        ["", "addressing: numbered\nasn_plan: shared\nplanes: 2\nhosts: {count: 2, routed: true}"]
    {
        let sized = |[groups, leaves, spines]: [u32; 3]| {
            facts(&plan(&format!(
                "name: a\ndragonfly: {{groups: {groups}}}\nleaves: {leaves}\nspines: {{count: {spines}, links: 2}}\n{style}"
            )))
        };
        for [small, large] in
            [[[1, 2, 2], [2, 2, 2]], [[3, 2, 2], [7, 2, 2]], [[3, 2, 2], [4, 5, 3]]]
        {
            assert!(sized(small).is_subset(&sized(large)), "{small:?} to {large:?} with {style:?}");
        }
    }
}

#[test]
fn what_it_cannot_have_is_refused_by_name() {
    for (extra, cause) in [
        ("pods: 2", "its pods"),
        ("superspines: 2", "cannot have `superspines`"),
        ("adaptive_weights: true", "cannot have `adaptive_weights`"),
        ("detours: true", "takes none"),
        (
            "nodes: {p2-spine1: {daemon: frr}}",
            "p2-spine1 has global links, and those need fabricbgpd",
        ),
        ("nodes: {p2-spine1: {networks: 192.0.2.0/24}}", "belong on a leaf"),
    ] {
        assert_has(Desk::new().build(&format!("{FIVE}{extra}")).unwrap_err(), cause);
    }
    let empty = "name: a\ndragonfly:\n  # groups: 5\nleaves: 3\nspines: 4\n";
    assert_has(Desk::new().build(empty).unwrap_err(), "intent.yaml:2: expected keys with values");
    let cramped = "{name: a, dragonfly: {groups: 5}, leaves: 1, spines: {count: 1, up: swp1-3}}";
    assert_has(
        Desk::new().build(cramped).unwrap_err(),
        "a spine needs 4 ports for its global links",
    );
}

#[test]
fn no_single_failure_parts_two_racks() {
    let desk = Desk::new();
    for routing in ["minimal", "spread"] {
        desk.write(
            "intent.yaml",
            &format!(
                "{{name: a, dragonfly: {{groups: 3, routing: {routing}}}, leaves: 2, spines: 2}}"
            ),
        );
        // It exits with 1 if any pair is unreachable.
        assert_has(desk.run("simulate intent.yaml").unwrap(), "18 links");
    }
}

#[test]
fn the_mean_flow_gets_what_the_fluid_model_gives() {
    let desk = Desk::new();
    let shares = |groups: u32, pattern: &str| {
        let size = groups - 1;
        desk.write("intent.yaml", &format!("{{name: a, families: ipv4, dragonfly: {{groups: {groups}}}, leaves: {size}, spines: 4, hosts: 4}}"));
        let found = json_of(&desk, &format!("simulate intent.yaml --json --traffic {pattern}"));
        [0, 1, 2].map(|choice| found["choices"][choice]["mean_share"].as_f64().unwrap())
    };
    let [minimal, spread, adaptive] = shares(9, "next-group");
    assert!((minimal - 1.0 / 8.0).abs() < 0.005, "{minimal}");
    assert!(
        [spread, adaptive].iter().all(|it| (it - 9.0 / 16.0).abs() < 0.04),
        "{spread}, {adaptive}"
    );
    let [minimal, spread, adaptive] = shares(5, "all-to-all");
    assert!(spread < 0.9 * minimal && adaptive > 0.98 * minimal, "{minimal}, {spread}, {adaptive}");
}

#[test]
fn size_sets_it_beside_a_clos() {
    let found = json_of(&Desk::new(), "size --hosts 33792 --ports 64 --dragonfly --json");
    assert_eq!((&found["switches"], &found["links"]), (&json!(2112), &json!(50_688)));
    assert_eq!(found["dragonfly"]["groups"], 33);
    assert!(found["dragonfly"]["three_tier_clos"]["switches"].as_u64() >= Some(2640));
    assert_has(
        Desk::new().run("size --hosts 2048 --ports 64 --dragonfly").unwrap(),
        "a two-tier Clos    96 switches",
    );
}
