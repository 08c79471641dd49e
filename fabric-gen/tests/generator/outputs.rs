//! What `build` writes, and how it treats the folder.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use fabricbgpd::yaml;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};
use serde_json::{Value, json};

use crate::{DC1, Desk, GPU, SMALL, assert_has, plan};

fn read_yaml(desk: &Desk, name: &str) -> Value {
    yaml::parse(&desk.read(name), Path::new(name)).unwrap()
}

#[test]
fn the_examples_have_their_sizes_and_every_output_agrees_on_them() {
    for (intent, name, switches, links, other_cables) in
        [(SMALL, "small", 6, 8, 0), (DC1, "dc1", 96, 320, 2), (GPU, "gpu", 128, 4096, 4096)]
    {
        let desk = Desk::built(intent);
        let record = desk.record();
        let (nodes, cables) =
            (record["nodes"].as_array().unwrap(), record["links"].as_array().unwrap());
        assert_eq!((nodes.len(), cables.len()), (switches, links));
        let ends: BTreeSet<_> =
            cables.iter().flat_map(|it| [it["a"].as_str(), it["b"].as_str()]).collect();
        assert_eq!(ends.len(), 2 * links);

        let topology = &read_yaml(&desk, &format!("{name}.clab.yml"))["topology"];
        let endpoints: Vec<_> =
            cables.iter().map(|it| json!({"endpoints": [it["a"], it["b"]]})).collect();
        assert_eq!(topology["links"], json!(endpoints));
        let inventory = &read_yaml(&desk, "inventory.yml")["all"]["hosts"];
        for node in nodes {
            let name = node["name"].as_str().unwrap();
            assert_eq!(inventory[name]["fabric_asn"], node["asn"]);
            assert!(
                desk.path("out").join(inventory[name]["fabric_config"].as_str().unwrap()).is_file()
            );
            for bind in topology["nodes"][name]["binds"].as_array().unwrap() {
                assert!(
                    desk.path("out")
                        .join(bind.as_str().unwrap().split(':').next().unwrap())
                        .exists()
                );
            }
        }
        assert_eq!(desk.read("cables.csv").lines().count(), 1 + links + other_cables);
        assert!(desk.read("topology.dot").matches(" -- ").count() >= links);
        assert_eq!(desk.read("report.html").matches("<g class=\"switch").count(), switches);
    }
}

#[test]
fn the_same_intent_gives_the_same_bytes_and_a_second_build_touches_nothing() {
    let (first, second) = (Desk::built(DC1), Desk::built(DC1));
    assert_eq!(first.files(), second.files());
    assert_has(first.build(DC1).unwrap(), " 0 files changed");
}

#[test]
fn a_rebuild_removes_its_stale_files_and_keeps_the_users_own() {
    let desk = Desk::built(SMALL);
    desk.write("out/leaf4/notes.txt", "mine");
    desk.build(&(SMALL.replace('4', "2") + "nodes: {leaf1: {daemon: bird}}")).unwrap();
    assert!(desk.path("out/leaf1/bird.conf").exists());
    for gone in ["out/leaf1/fabricbgpd.yaml", "out/leaf3", "out/leaf4/setup.sh"] {
        assert!(!desk.path(gone).exists(), "{gone}");
    }
    assert_eq!(desk.read("leaf4/notes.txt"), "mine");

    let desk = Desk::new();
    desk.write("out/inventory.yml", "mine");
    assert_has(desk.build(SMALL).unwrap_err(), "inventory.yml: it exists, and no build made it");
    assert_eq!(desk.files().len(), 1);
}

#[test]
fn a_build_that_fails_half_way_changes_nothing() {
    let desk = Desk::built(SMALL);
    desk.write("out/leaf6", "in the way");
    let files = desk.files();
    assert_has(desk.build(&SMALL.replace('4', "6")).unwrap_err(), "cannot write");
    desk.write("own/fabric/last.j2", "\n{{ no_such_thing }}");
    assert_has(
        desk.build(&format!("{SMALL}mtu: 9000\ntemplates: own")).unwrap_err(),
        "fabric/last.j2:2: undefined",
    );
    assert_eq!(desk.files(), files);

    fs::remove_dir_all(desk.path("out")).unwrap();
    desk.run("build intent.yaml --out out").unwrap_err();
    assert_eq!(fs::read_dir(desk.path("")).unwrap().count(), 2);
}

#[test]
fn an_interrupted_build_leaves_the_old_one_and_nothing_else() {
    let desk = Desk::built(SMALL);
    let files = desk.files();
    // The build stops at this pipe, where it expects a file to compare with, until we open it.
    let pipe = desk.path("out/leaf1/setup.sh");
    fs::remove_file(&pipe).unwrap();
    mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    desk.write("intent.yaml", &format!("{SMALL}bfd: true"));
    let mut build = desk.command("build intent.yaml --out out").spawn().unwrap();
    let writer = fs::File::create(&pipe).unwrap();
    kill(Pid::from_raw(build.id().cast_signed()), Signal::SIGTERM).unwrap();
    drop(writer);
    assert_eq!(build.wait().unwrap().code(), None);

    fs::remove_file(&pipe).unwrap();
    fs::write(pipe, &files[Path::new("out/leaf1/setup.sh")]).unwrap();
    assert_eq!(desk.files(), files);
}

#[test]
fn own_templates_replace_extend_and_add_files() {
    let desk = Desk::new();
    let intent = format!("{SMALL}templates: own");
    desk.write(
        "own/fabricbgpd.yaml.j2",
        "{% include 'built-in/fabricbgpd.yaml.j2' %}\r\nmax_paths: 8\r\n",
    );
    desk.write("own/node/motd.j2", "{{ node.name }} has {{ sessions | length }} sessions");
    desk.write("own/fabric/hosts.j2", "{% for node in nodes %}{{ node.router_id }} {% endfor %}");
    desk.build(&intent).unwrap();
    assert_has(desk.read("leaf1/fabricbgpd.yaml"), "\"spine2\"}\nmax_paths: 8\n");
    assert_eq!(desk.read("spine1/motd"), "spine1 has 4 sessions");
    assert!(desk.read("hosts").starts_with("10.0.0.1 10.0.0.3 "));

    desk.write("own/fabricbgpd.yaml.j2", "asn: {{ node.asn }}");
    assert_has(desk.build(&intent).unwrap_err(), "fabricbgpd would refuse its config");
    desk.write("own/frr.cnf.j2", "");
    assert_has(desk.build(&intent).unwrap_err(), "did you mean frr.conf.j2?");
}

#[test]
fn the_report_gives_the_figures_of_a_known_design() {
    let desk = Desk::built(
        "name: a\nspeed: 100G\nleaves: {count: 4, down: e1-16, up: e17-24, links: 4}\nspines: {count: 2, down: e1-24}",
    );
    let report = desk.read("report.html");
    for figure in [
        "<b>2:1</b>leaf oversubscription",
        "<b>1.6T</b>bisection",
        "<strong>50%</strong> of its uplinks, and keeps 400G",
        "becomes <strong>4:1</strong>",
        r#"<th>Leaves</th><td class="n">4</td><td class="n">6</td><td>ports</td>"#,
    ] {
        assert_has(&report, figure);
    }
    assert!(
        !["<script", "<link", "src=", "href=", "url("].iter().any(|fetch| report.contains(fetch))
    );
}

#[test]
fn each_node_has_its_own_hash_seed_and_networkd_files_for_all_its_ports() {
    let desk = Desk::built(
        "name: a\nspines: 2\nleaves: {count: 2, down: e1-2}\nmtu: 9000\nnodes: {spine2: {daemon: bird}}",
    );
    let seed = |node| {
        desk.read(&format!("{node}/sysctl.conf"))
            .lines()
            .find(|it| it.contains("_seed ="))
            .map(str::to_owned)
    };
    assert_eq!(BTreeSet::from(["leaf1", "leaf2", "spine1", "spine2"].map(seed)).len(), 4);
    for (file, part) in [
        ("lo.network", "Address=fd00::1/128"),
        ("unnumbered.network", "Name=up1\n"),
        ("port-up2.network", "MACAddress=02:"),
        ("rack.netdev", "Kind=bridge"),
        ("rack.network", "Address=10.64.0.1/24"),
        ("rack-ports.network", "Name=e1 e2\n\n[Link]\nRequiredForOnline=no\nMTUBytes=9000"),
    ] {
        assert_has(desk.read(&format!("leaf1/networkd/20-fabric-{file}")), part);
    }
}

#[test]
fn a_name_wins_over_patterns_a_later_pattern_over_an_earlier_and_all_over_the_tier() {
    let fabric = plan(
        "name: a\ndaemon: bird\nspines: 1\nleaves: {count: 4, daemon: frr}\nnodes:
  leaf1: {daemon: frr}
  '*1': {daemon: fabricbgpd}
  '*2': {daemon: fabricbgpd}
  'l???2': {daemon: bird}",
    );
    let daemons: Vec<_> = fabric.nodes.iter().map(|node| node.daemon.to_string()).collect();
    assert_eq!(daemons, ["frr", "bird", "frr", "frr", "fabricbgpd"]);
}

#[test]
fn asdot_keeps_its_trailing_zeros() {
    for quote in ["", "\""] {
        let asns = ["65000.1", "65000.10", "65000.100"].iter().zip(1..);
        let nodes: String = asns
            .map(|(asn, leaf)| format!("  leaf{leaf}: {{asn: {quote}{asn}{quote}}}\n"))
            .collect();
        let record = Desk::built(&format!("{SMALL}nodes:\n{nodes}")).record();
        assert_eq!(
            [0, 1, 2].map(|leaf| record["nodes"][leaf]["asn"].as_u64().unwrap()),
            [4259840001, 4259840010, 4259840100]
        );
    }
}

#[test]
fn names_that_yaml_would_take_for_something_else_stay_text() {
    let intent =
        "name: 'null'\nswitches: ['true', '007']\ncables: [{a: 'true:e1-1', b: '007:1e3'}]";
    let desk = Desk::built(intent);
    assert_eq!(read_yaml(&desk, "null.clab.yml")["topology"]["nodes"]["007"]["kind"], "linux");
    let config = fabricbgpd::config::load(&desk.path("out/true/fabricbgpd.yaml")).unwrap();
    assert_eq!((&*config.name, &*config.neighbors[0].peer.to_string()), ("true", "e1-1"));
}
