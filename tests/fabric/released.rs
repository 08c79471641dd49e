//! What was written against a release, or stored by it, goes on working. See `tests/released`.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use fabric_core::api::Drain;
use serde_json::Value;
use support::*;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/0.1.0").join(name)
}

fn text(name: &str) -> String {
    must(fs::read_to_string(fixture(name)))
}

fn json(text: &str) -> Value {
    must(serde_json::from_str(text))
}

/// Runs one of our programs among the fixtures.
#[track_caller]
fn run(command: &str) -> String {
    let (program, args) = command.split_once(' ').expect("a command has arguments");
    let mut command = Command::new(must(Daemon::OURS.locate(program)));
    let output = must(command.args(args.split(' ')).current_dir(fixture("")).output());
    assert!(output.status.success(), "{command:?}: {output:?}");
    must(String::from_utf8(output.stdout))
}

#[track_caller]
fn assert_none_lost(released: BTreeSet<String>, present: BTreeSet<String>, what: &str) {
    assert!(!released.is_empty(), "{what} has nothing to compare");
    let lost = Vec::from_iter(released.difference(&present));
    assert!(lost.is_empty(), "{what} has lost {lost:#?}");
}

/// A line for each value in a document, with the keys that lead to it. With `exact`, the line has
/// the value and its place in each list, and otherwise only its type.
fn leaves(value: &Value, exact: bool) -> BTreeSet<String> {
    let below = |step: String, value| {
        leaves(value, exact).into_iter().map(move |rest| format!("{step}{rest}"))
    };
    match value {
        Value::Object(map) => {
            map.iter().flat_map(|(key, value)| below(format!(".{key}"), value)).collect()
        }
        Value::Array(list) => {
            let step = |index| if exact { format!("[{index}]") } else { "[]".to_owned() };
            list.iter().enumerate().flat_map(|(index, value)| below(step(index), value)).collect()
        }
        _ if exact => [format!(" = {value}")].into(),
        Value::Null => [": null".to_owned()].into(),
        Value::Bool(_) => [": boolean".to_owned()].into(),
        Value::Number(_) => [": number".to_owned()].into(),
        Value::String(_) => [": string".to_owned()].into(),
    }
}

/// The keys that a JSON Schema allows, each with those above it, and the words that it takes.
fn keys(schema: &Value, root: &Value) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("$ref", Value::String(target)) => {
                found.extend(keys(root.pointer(&target[1..]).unwrap(), root))
            }
            ("properties", Value::Object(properties)) => {
                for (key, schema) in properties {
                    found.insert(format!(".{key}"));
                    found.extend(keys(schema, root).iter().map(|rest| format!(".{key}{rest}")));
                }
            }
            ("anyOf" | "oneOf" | "allOf", Value::Array(forms)) => {
                found.extend(forms.iter().flat_map(|it| keys(it, root)))
            }
            ("items" | "additionalProperties", inner) => found.extend(keys(inner, root)),
            ("enum", Value::Array(words)) => {
                found.extend(words.iter().map(|word| format!(" = {word}")))
            }
            ("const", word) => _ = found.insert(format!(" = {word}")),
            _ => {}
        }
    }
    found
}

#[test]
fn every_key_of_a_config_and_of_an_intent_is_still_known() {
    for (name, command) in
        [("config.schema.json", "fabricctl schema"), ("intent.schema.json", "fabric-gen schema")]
    {
        let (released, present) = (json(&text(name)), json(&run(command)));
        assert_none_lost(keys(&released, &released), keys(&present, &present), name);
    }
}

#[test]
fn every_config_still_loads() {
    for name in ["by-hand.yaml", "generated.yaml"] {
        run(&format!("fabricbgpd --check --config {name}"));
    }
}

#[test]
fn every_command_and_flag_is_still_there() {
    for line in text("flags.txt").lines() {
        let (command, flags) = line.split_once(':').expect("a command and its flags");
        let help = run(&format!("{command} --help"));
        let words = help.split(|c: char| c != '-' && !c.is_ascii_alphanumeric()).map(String::from);
        assert_none_lost(
            flags.split_whitespace().map(String::from).collect(),
            words.collect(),
            command,
        );
    }
}

#[test]
fn an_intent_builds_over_its_old_record_to_the_same_fabric_and_template_variables() {
    let out = must(tempfile::tempdir());
    must(fs::copy(fixture("fabric.json"), out.path().join("fabric.json")));
    run(&format!("fabric-gen build intent.yaml --out {}", out.path().display()));
    let built = |name: &str| must(fs::read_to_string(out.path().join(name)));

    let values = |text: &str| leaves(&json(text), true);
    assert_none_lost(values(&text("fabric.json")), values(&built("fabric.json")), "fabric.json");
    let lines = |text: &str| text.lines().map(String::from).collect();
    for (name, file) in
        [("node-variables.txt", "p1-leaf1/variables"), ("fabric-variables.txt", "variables")]
    {
        assert_none_lost(lines(&text(name)), lines(&built(file)), name);
    }
}

#[test]
fn the_generators_json_keeps_its_keys() {
    for (name, command) in [
        ("size.json", "size --hosts 128 --ports 24"),
        ("diff.json", "diff lab.yaml intent.yaml"),
        ("simulate.json", "simulate lab.yaml --fail leaf1:up1"),
        ("traffic.json", "simulate lab.yaml --traffic ring"),
    ] {
        let shape = |text: &str| leaves(&json(text), false);
        assert_none_lost(
            shape(&text(name)),
            shape(&run(&format!("fabric-gen {command} --json"))),
            name,
        );
    }
}

#[test]
fn the_daemons_json_and_metrics_keep_their_names() {
    let net = Net::running(&text("lab.yaml"));
    let leaf = net.node("leaf1");
    leaf.reload(&format!("{}metrics: {{listen: '127.0.0.1:9179'}}\n", leaf.config()));
    leaf.ctl("wait --route 10.64.1.0/24 --paths 2 --timeout 60s");
    for command in ["status", "neighbors", "routes", "explain 10.64.1.1", "events"] {
        let name = format!("{}.json", command.split(' ').next().unwrap());
        let shape = |text: &str| {
            let documents = serde_json::Deserializer::from_str(text).into_iter();
            documents.flat_map(|document| leaves(&must(document), false)).collect::<BTreeSet<_>>()
        };
        // A value that was null then, such as a session's last error, need not be now.
        let released =
            shape(&text(&name)).into_iter().filter(|it| !it.ends_with(": null")).collect();
        assert_none_lost(released, shape(&leaf.ctl(&format!("--json {command}"))), &name);
    }

    let (mut stream, mut page) =
        (must(leaf.enter(|| Ok(TcpStream::connect("127.0.0.1:9179")?))), String::new());
    // The series are the same in either format, but the TYPE lines are those of OpenMetrics.
    must(
        stream.write_all(b"GET /metrics HTTP/1.1\r\nAccept: application/openmetrics-text\r\n\r\n"),
    );
    must(stream.read_to_string(&mut page));
    let series = |page: &str| {
        let samples = page
            .lines()
            .filter(|line| line.starts_with("fabricbgpd_") && !line.contains("version="));
        let types = page.lines().filter(|line| line.starts_with("# TYPE"));
        samples
            .filter_map(|line| Some(line.rsplit_once(' ')?.0))
            .chain(types)
            .map(String::from)
            .collect()
    };
    assert_none_lost(series(&text("metrics.txt")), series(&page), "the metrics");
}

#[test]
fn the_drains_of_an_old_state_file_hold() {
    let net = Net::planned(&text("lab.yaml"));
    let leaf = net.node("leaf1");
    leaf.write("fabricbgpd.sock.state", &text("daemon.state"));
    leaf.start();
    assert!(leaf.status().drained_by_command);
    assert_eq!(
        [leaf.neighbor("up1").drain, leaf.neighbor("up2").drain],
        [Drain::Drained, Drain::Off]
    );
}
