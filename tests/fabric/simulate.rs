//! `fabric-gen simulate`, from outside.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use support::*;

const SMALL: &str = "name: small\nspines: 2\nleaves: 4\n";

/// The exit status, and all that was printed.
fn simulate(intent: &str, arguments: &str) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("intent.yaml"), intent).unwrap();
    let program =
        std::path::Path::new(env!("CARGO_BIN_EXE_fabricbgpd")).with_file_name("fabric-gen");
    let mut command = std::process::Command::new(program);
    command
        .current_dir(&folder)
        .args(["simulate", "intent.yaml"])
        .args(arguments.split_whitespace());
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn cases(intent: &str, arguments: &str, status: i32) -> Vec<Value> {
    let (found, text) = simulate(intent, &format!("--json {arguments}"));
    assert_eq!(found, status, "{text}");
    serde_json::from_str::<Value>(&text).unwrap()["cases"].as_array().unwrap().clone()
}

#[test]
fn two_failed_uplinks_are_bridged_by_a_detour_unless_the_spines_share_an_asn() {
    let failures = "--fail leaf1:up1 --fail leaf2:up2";
    let case = &cases(SMALL, failures, 0)[0];
    assert_eq!([&case["unreachable_pairs"], &case["detours"], &case["narrowest_ecmp"]], [0, 2, 1]);

    let shared = format!("{SMALL}asn_plan: shared\n");
    let lost = json!([{"from": "leaf2", "to": "leaf1"}, {"from": "leaf1", "to": "leaf2"}]);
    assert_eq!(cases(&shared, failures, 1)[0]["unreachable"], lost);
    assert_has(simulate(&shared, failures).1, "no path for leaf2 -> leaf1, leaf1 -> leaf2");
}

#[test]
fn a_rack_with_no_cable_left_is_named_but_is_no_failure() {
    let case = &cases(SMALL, "--fail leaf1:up1 --fail spine2 --fail leaf4", 0)[0];
    assert_eq!(case["racks_cut_off"], json!(["leaf1", "leaf4"]));
}

#[test]
fn an_exhaustive_sweep_tries_every_switch_and_cable_and_every_pair_of_them() {
    assert_eq!(cases(SMALL, "--sweep 1 --exhaustive", 0).len(), 6 + 8);
    assert_eq!(cases(SMALL, "--sweep 1 --exhaustive --fail spine1", 0).len(), 14);
    let cases = cases(SMALL, "--sweep 2 --exhaustive", 0);
    assert_eq!(cases.len(), 14 + 14 * 13 / 2);
    assert_eq!(cases.iter().filter(|case| case["detours"] != 0).count(), 4 * 3);
}

/// How many cases end in each way.
fn outcomes(intent: &str, arguments: &str) -> (usize, BTreeMap<String, u64>) {
    let text = simulate(intent, &format!("--json {arguments}")).1;
    let report: Value =
        serde_json::Deserializer::from_str(&text).into_iter().next().expect(&text).expect(&text);
    let (cases, mut outcomes) = (report["cases"].as_array().unwrap(), BTreeMap::new());
    for case in cases {
        let sizes = ["failed", "racks_cut_off", "externals_cut_off"]
            .map(|key| case[key].as_array().unwrap().len());
        let figures =
            ["unreachable_pairs", "loops", "detours", "narrowest_ecmp"].map(|key| &case[key]);
        *outcomes.entry(format!("{sizes:?} {figures:?}")).or_default() +=
            case["alike"].as_u64().unwrap();
    }
    (cases.len(), outcomes)
}

#[test]
fn a_sweep_by_kinds_finds_what_the_exhaustive_one_finds_and_as_often() {
    let border = "external: {wan: {asn: 64999, accept: 0.0.0.0/0, announce: 10.64.0.0/10, links: [{at: 'leaf1:e1'}, {at: 'leaf2:e1'}]}}";
    for (intent, given) in [
        (SMALL, ""),
        (SMALL, "--fail leaf2:up1"),
        (
            "name: a\nspines: 2\nleaves: {count: 3, links: 2}\nasn_plan: shared\ndrained_links: ['leaf1:up1']",
            "",
        ),
        (
            "name: a\nspines: 3\nleaves: 3\nnodes: {leaf2: {daemon: frr}, spine3: {state: drained}}",
            "",
        ),
        ("name: a\npods: 2\nspines: 2\nleaves: 2\nsuperspines: 2\nsummaries: true", ""),
        ("name: a\nplanes: 2\npods: 2\nrails: 2\nspines: 2\nhosts: 1\ndetours: false", ""),
        (&format!("{SMALL}hosts: {{count: 2, dual_homed: true}}\n{border}"), ""),
        (
            &format!(
                "{SMALL}hosts: {{count: 2, leaves: 3-4, dual_homed: true, dial_in: true, ranges: 10.99.0.0/16}}\n{border}"
            ),
            "",
        ),
    ] {
        let (few, by_kinds) = outcomes(intent, &format!("--sweep 2 {given}"));
        let (all, exhaustive) = outcomes(intent, &format!("--sweep 2 --exhaustive {given}"));
        assert_eq!(by_kinds, exhaustive, "{intent}");
        assert!(few < all && exhaustive.len() > 3, "{few} of {all} cases in {intent}");
    }
}

#[test]
fn a_border_with_a_rack_keeps_its_aggregate_when_it_is_cut_off_and_one_with_none_does_not() {
    let intent = format!(
        "{SMALL}external: {{wan: {{asn: 64999, announce: 10.64.0.0/10, links: [{{at: 'leaf1:e1'}}, {{at: 'leaf2:e1'}}]}}}}\n"
    );
    let failures = "--fail leaf1:up1 --fail leaf1:up2";
    assert_has(
        simulate(&intent, failures).1,
        "no path for wan -> leaf1, wan -> leaf2, wan -> leaf3",
    );
    cases(&format!("{intent}hosts: {{count: 1, leaves: 3-4}}"), failures, 0);
    assert_eq!(
        cases(&intent, "--fail leaf1:e1 --fail leaf2", 0)[0]["externals_cut_off"],
        json!(["wan"])
    );
}

#[test]
fn hosts_and_their_cables_can_fail() {
    let intent = format!(
        "{SMALL}hosts: [{{count: 3, leaves: 1-2, dual_homed: true}}, {{kind: web, count: 2, leaves: 3}}]"
    );
    let case = &cases(&intent, "--fail leaf1 --fail rack1-host3:up2 --fail rack3-web1:up1", 0)[0];
    assert_eq!(
        (&case["hosts_cut_off"], &case["nics_lost"]),
        (&json!(["rack1-host3", "rack3-web1"]), &json!(5))
    );
}

#[test]
fn planes_numbered_links_and_three_tiers_are_simulated() {
    for intent in [
        "name: a\nplanes: 2\nspines: 2\nleaves: 3\n",
        "name: b\naddressing: numbered\nspines: 2\nleaves: {count: 3, links: 2}\n",
        "name: c\npods: 2\nspines: 2\nleaves: 2\nsuperspines: {per_group: 2}\nfamilies: [ipv6]\n",
    ] {
        let cases = cases(intent, "--sweep 1", 0);
        assert!(cases.iter().all(|case| case["narrowest_ecmp"].as_u64() >= Some(1)), "{intent}");
        assert!(cases.iter().all(|case| case["racks_cut_off"].as_array().unwrap().len() <= 1));
    }
}

#[test]
fn a_wrong_call_says_what_would_be_right() {
    for (arguments, status, hint) in [
        ("--fail spin1", 1, "did you mean spine"),
        ("--fail leaf1:up9", 1, "it has them in up1, up2"),
        ("--sweep 3", 2, "1..=2"),
    ] {
        let (found, text) = simulate(SMALL, arguments);
        assert_eq!(found, status);
        assert_has(text, hint);
    }
}
