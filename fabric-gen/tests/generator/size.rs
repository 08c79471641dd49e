//! `size` against the textbook figures, and against what its intents build.

use fabric_gen::model::Role;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{Desk, assert_has, plan};

fn size(args: &str) -> Result<Value, String> {
    Desk::new().run(&format!("size --json {args}")).map(|text| serde_json::from_str(&text).unwrap())
}

#[track_caller]
fn assert_figures(args: &str, figures: Value) {
    let found = size(args).unwrap();
    for (key, value) in figures.as_object().unwrap() {
        assert_eq!(&found[key], value, "{key} of {args}");
    }
}

#[test]
fn a_24_port_leaf_splits_by_its_oversubscription() {
    for (ratio, down, up) in [("1:1", 12, 12), ("2:1", 16, 8), ("3:1", 18, 6), ("5:1", 20, 4)] {
        for hosts in [64, 128] {
            let figures =
                json!({"leaf_down_ports": down, "leaf_up_ports": up, "oversubscription": ratio});
            assert_figures(
                &format!("--hosts {hosts} --ports 24 --oversubscription {ratio}"),
                figures,
            );
        }
    }
}

#[test]
fn the_textbook_fabrics_come_out() {
    assert_figures(
        "--hosts 64 --ports 24 --oversubscription 2:1",
        json!({"leaves": 4, "spines": 2, "oversubscription_with_a_spine_lost": "4:1"}),
    );
    assert_figures(
        "--hosts 128 --ports 24 --oversubscription 2:1",
        json!({"leaves": 8, "spines": 4, "links_per_pair": 2}),
    );
    assert_figures(
        "--hosts 1024 --ports 16",
        json!({"switches": 320, "leaves": 128, "spines": 128, "superspines": 64, "fabric_ports_percent": 80.0}),
    );
    assert_has(size("--hosts 1025 --ports 16").unwrap_err(), "cannot hold 1025 hosts");
}

#[test]
fn the_printed_text_is_an_intent_that_grows_as_promised() {
    let desk = Desk::new();
    let text = desk.run("size --hosts 64 --ports 24 --oversubscription 2:1 --growth 2x").unwrap();
    assert_has(desk.build(&text).unwrap(), "8 switches, 32 links");
    assert_has(
        desk.build(&text.replace("leaves: {count: 4", "leaves: {count: 8")).unwrap(),
        "12 switches, 64 links",
    );
}

#[test]
fn a_thousand_gpus_take_a_rail_optimised_fabric_of_24_switches() {
    let args = "--hosts 128 --nics 8 --ports 64 --port-speed 800G --speed 400G --sonic";
    assert_figures(
        args,
        json!({"pods": 2, "rails": 8, "leaves": 16, "spines": 8, "links_per_pair": 8, "oversubscription": "1:1"}),
    );
    let intent = size(args).unwrap()["intent"].as_str().unwrap().to_owned();
    assert_has(&intent, "leaves: {down: Ethernet0-252/4, up: Ethernet256-508/4, links: 8}");
    assert!(
        Desk::new()
            .build(&intent)
            .unwrap()
            .starts_with("fabric: 24 switches, 1024 links, 128 hosts")
    );
    assert_has(
        size("--hosts 8 --ports 64 --port-speed 800G --speed 300G").unwrap_err(),
        "cannot be broken out",
    );
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(40))]

    #[test]
    fn every_rail_design_holds_its_hosts_within_its_cages_and_bandwidth(
        hosts in 1..600usize,
        nics in 1..9usize,
        cages in 32..65usize,
        speed in prop::sample::select(vec![200, 400, 800]),
        breakout in 1..3u32,
    ) {
        let args = format!("--hosts {hosts} --nics {nics} --ports {cages} --port-speed 800G --speed {speed}G --breakout {breakout}");
        let sizing = size(&args);
        prop_assume!(sizing.as_ref().err().is_none_or(|error| !error.contains("cannot hold")));
        let fabric = plan(sizing.unwrap()["intent"].as_str().unwrap());
        prop_assert!(fabric.servers.len() >= hosts && fabric.servers.iter().all(|it| it.nics.len() == nics));
        for node in &fabric.nodes {
            let bandwidth = |role| -> u64 { node.ports.iter().filter(|it| it.role == role).map(|it| it.speed.unwrap().megabits).sum() };
            let (down, up) = (bandwidth(Role::Downlink), bandwidth(Role::Uplink));
            prop_assert!(down + up <= 800_000 * cages as u64 && (up == 0 || down <= up), "{}", node.name);
        }
    }

    #[test]
    fn every_design_holds_its_hosts_within_its_ports_and_ratio(
        hosts in 1..800u64,
        ports in 16..50usize,
        ratio in 1..5usize,
    ) {
        let sizing = size(&format!("--hosts {hosts} --ports {ports} --oversubscription {ratio}:1")).unwrap();
        let fabric = plan(sizing["intent"].as_str().unwrap());
        prop_assert_eq!(json!([fabric.nodes.len(), fabric.links.len()]), json!([sizing["switches"], sizing["links"]]));
        prop_assert!(fabric.nodes.iter().map(|node| node.rack_ports.len() as u64).sum::<u64>() >= hosts);
        for node in &fabric.nodes {
            prop_assert!(node.ports.len() + node.rack_ports.len() <= ports);
            prop_assert!(node.rack_ports.len() <= ratio * node.ports.len());
        }
    }
}
