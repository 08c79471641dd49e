//! Changes that reset sessions, and so go link by link.

use std::process::Stdio;

use support::*;

use support::site::{SMALL, Site, outcome};

const RAILS: &str = "name: t\npods: 2\nrails: 2\ndetours: false\nweighted_ecmp: true\nspeed: 400G
bfd: {interval: 1s, multiplier: 9}\nhosts: {count: 1, routed: true}\nleaves: {links: 2}\nspines: 2\ncapacity: {leaves: 2}\n";

fn stage_titles(printed: &str) -> Vec<&str> {
    printed.lines().map(str::trim).filter(|line| line.starts_with("Stage ")).collect()
}

fn both_ways(one: &Node, two: &Node) -> [Traffic; 2] {
    [
        one.send_traffic("10.64.0.1", two, "10.64.1.1"),
        two.send_traffic("fd00:64:0:1::1", one, "fd00:64::1"),
    ]
}

#[test]
fn new_timers_a_first_key_and_a_new_key_lose_no_packet() {
    let site = Site::up(RAILS);
    let (_net, [one, two]) = site.machines(["p1-host1", "p2-host1"]);
    let traffic = [
        one.send_traffic("10.64.0.3", &two, "10.64.2.3"),
        two.send_traffic("fd00:64:0:3::3", &one, "fd00:64:0:1::3"),
    ];
    let flaps = || site.shell("p1-leaf1", "fabricctl --json neighbors up1 | grep flaps");

    let timers = format!("{RAILS}timers: {{hold: 30s}}\n");
    site.write("old.yaml", RAILS);
    let planned = site.dry_run(&timers).unwrap();
    assert_has(
        &planned,
        "p1-leaf1: 4 neighbors (up1, up2 and 2 more) keepalive: 3s -> 10s, hold: 9s -> 30s",
    );
    assert_has(&planned, "drain and reset 1 link: p1-leaf1:up1");
    assert_has(&planned, "no packet should be lost");
    assert_eq!(
        stage_titles(&site.run("diff old.yaml intent.yaml").unwrap()),
        stage_titles(&planned)
    );
    assert_eq!(stage_titles(&site.apply(&timers)), stage_titles(&planned));
    assert_has(flaps(), ": 1,");

    let keyed = format!("{timers}md5_key_file: {}\n", site.write("key", "first\n"));
    site.apply(&keyed);
    site.write("key", "second\n");
    site.expect_findings(&["md5 key: changed"]);
    assert_has(site.apply(&keyed), "md5 key: changed");
    assert_has(flaps(), ": 3,");
    site.run("verify intent.yaml").unwrap();
    expect_no_loss(traffic);
}

#[test]
fn a_missing_or_unequal_key_and_a_link_with_no_stand_by_are_named_beforehand() {
    let site = Site::up(SMALL);
    let keyed = format!("{SMALL}md5_key_file: /run/key\n");
    // The daemon ignores a BOM and the space around a key, but not that within it.
    let keys = [
        ("leaf1", r"\357\273\277 same\r\n"),
        ("leaf2", "sa me"),
        ("spine1", "same"),
        ("spine2", "same"),
    ];
    for (node, key) in keys {
        site.shell(node, &format!("printf '{key}' > /run/key"));
    }
    let refusal = site.dry_run(&keyed).unwrap_err();
    assert_has(&refusal, "leaf3 has no key in /run/key");
    assert_has(&refusal, "leaf2 and spine1 have different keys");
    assert!(!refusal.contains("leaf1 and"), "{refusal}");

    site.shell("leaf3", "ip link set up2 down");
    site.expect_findings(&["spine2:down3: missing session"]);
    let timers = format!("{SMALL}timers: {{hold: 30s}}\n");
    assert_has(
        site.dry_run(&timers).unwrap(),
        "MAY LOSE PACKETS (1):\n  leaf1:up1, leaf2:up1, leaf3:up1: it is the only way",
    );

    // The racks that have two ways lose nothing, and the shut port stays shut.
    let (_net, [one, two]) = site.machines(["leaf1", "leaf2"]);
    let traffic = both_ways(&one, &two);
    site.apply(&timers);
    expect_no_loss(traffic);
    site.expect_findings(&["leaf3:up2: missing session: with spine2: the port is down"]);
}

#[test]
fn three_tiers_with_summaries_take_new_timers_and_numbered_links_with_no_loss() {
    let intent = "name: t\npods: 2\nleaves: 2\nspines: 2\nsuperspines: 1\nsummaries: true\n";
    let site = Site::up(intent);
    let (_net, [one, two]) = site.machines(["p1-leaf1", "p2-leaf2"]);
    let traffic = [
        one.send_traffic("10.64.0.1", &two, "10.64.65.1"),
        two.send_traffic("10.64.65.1", &one, "10.64.0.1"),
    ];
    let timers = intent.replace("leaves: 2", "leaves: {count: 2, timers: {hold: 30s}}");
    for intent in [&timers, &format!("{timers}addressing: numbered\n")] {
        let printed = site.apply(intent);
        assert!(!printed.contains("MAY LOSE"), "{printed}");
    }
    site.run("verify intent.yaml").unwrap();
    expect_no_loss(traffic);
}

/// A way to the nodes that does something else once, after the first reset of a link on spine2.
fn via_with(action: &str) -> String {
    format!(
        r#"sh -c '"$GEN" lab exec intent.yaml {{node}} -- "$@" || exit; case {{node}}$3 in spine2*"fabricctl reset"*) if mkdir once 2> /dev/null; then {action}; fi; esac' -"#
    )
}

#[test]
fn a_failure_half_way_takes_the_links_back_one_by_one_with_no_loss() {
    let site = Site::up(SMALL);
    let nodes = ["leaf1", "leaf3", "spine1", "spine2"];
    let (before, (_net, [one, two])) = (site.configs(&nodes), site.machines(["leaf1", "leaf2"]));
    let traffic = both_ways(&one, &two);
    site.intend(&format!("{SMALL}mtu: 9000\nmd5_key_file: {}\n", site.write("key", "first")));
    let mut apply = site.command("apply intent.yaml --wait 60s --via");
    assert_has(outcome(apply.arg(via_with("exit 1"))).unwrap_err(), "Rolled back 5 nodes");
    expect_no_loss(traffic);

    assert_eq!(site.configs(&nodes), before);
    assert_has(site.shell("leaf1", "ip link show up1"), "mtu 1500");
    site.intend(SMALL);
    site.expect_verified();
}

#[test]
fn new_addresses_go_back_with_no_loss_and_respect_what_an_operator_has_done() {
    let site = Site::up("name: t\nspines: 3\nleaves: 3\n");
    let (_net, [one, two]) = site.machines(["leaf1", "leaf2"]);
    let traffic = both_ways(&one, &two);
    let numbered = "name: t\nspines: 3\nleaves: 3\naddressing: numbered";
    site.intend(numbered);
    let mut apply = site.command("apply intent.yaml --wait 60s --via");
    assert_has(outcome(apply.arg(via_with("exit 1"))).unwrap_err(), "Rolled back 6 nodes");
    expect_no_loss(traffic);

    site.shell("leaf3", "fabricctl drain up2");
    assert_has(site.dry_run(numbered).unwrap_err(), "`drained_links`:\n  leaf3:up2");
    site.shell("leaf3", "fabricctl undrain up2; ip link set up2 down");
    site.expect_findings(&["leaf3:up2", "spine2:down3"]);
    site.apply(numbered);
    assert_has(site.shell("leaf3", "ip link show up2"), "state DOWN");

    // The neighbors that come back have no drain left from the change that removed them.
    site.shell("leaf3", "sh /run/setup.sh up2");
    site.expect_verified();
    site.apply("name: t\nspines: 3\nleaves: 3");
    site.expect_verified();
}

#[test]
fn of_two_runs_at_once_one_changes_nothing() {
    let site = Site::up(SMALL);
    let runs = [15, 21].map(|hold| {
        let file =
            site.write(&format!("{hold}.yaml"), &format!("{SMALL}timers: {{hold: {hold}s}}"));
        (file.clone(), site.command(&format!("apply {file} --wait 60s")))
    });
    let applied = std::thread::scope(|scope| {
        let runs = runs.map(|(file, mut run)| scope.spawn(move || outcome(&mut run).map(|_| file)));
        runs.map(|run| run.join().unwrap())
    });
    let ([Ok(file), Err(_)] | [Err(_), Ok(file)]) = &applied else { panic!("{applied:?}") };
    site.run(&format!("verify {file}")).unwrap();
}

#[test]
fn if_apply_dies_with_links_drained_the_nodes_undrain_them_and_the_next_apply_finishes() {
    let site = Site::up(SMALL);
    let (_net, [one, two]) = site.machines(["leaf1", "leaf2"]);
    let traffic = both_ways(&one, &two);
    site.intend(&format!("{SMALL}timers: {{hold: 30s}}\n"));
    let mut apply = site.command("apply intent.yaml --wait 60s --confirm-within 15s --via");
    assert_eq!(
        must(apply.arg(via_with("kill -9 $PPID")).stdout(Stdio::null()).status()).code(),
        None
    );

    site.intend(SMALL);
    eventually(|| {
        let findings = site.run("verify intent.yaml").err().context("nothing is left to reset")?;
        ensure!(
            !["drained by", "not confirmed", "narrow"].iter().any(|it| findings.contains(it)),
            "{findings}"
        );
        Ok(())
    });
    assert_has(site.shell("leaf1", "fabricctl status"), "waits for `fabricctl reset NEIGHBOR`");
    site.apply(SMALL);
    site.expect_verified();
    expect_no_loss(traffic);
}
