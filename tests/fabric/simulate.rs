//! `fabric-gen simulate`, from outside.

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
fn a_sweep_tries_every_switch_and_cable_and_every_pair_of_them() {
    assert_eq!(cases(SMALL, "--sweep 1", 0).len(), 6 + 8);
    assert_eq!(cases(SMALL, "--sweep 1 --fail spine1", 0).len(), 14);
    let cases = cases(SMALL, "--sweep 2", 0);
    assert_eq!(cases.len(), 14 + 14 * 13 / 2);
    assert_eq!(cases.iter().filter(|case| case["detours"] != 0).count(), 4 * 3);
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
