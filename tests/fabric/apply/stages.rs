//! Growth, drains, refusals and rollbacks.

use std::process::Stdio;

use support::*;

use support::site::{SMALL, Site};

#[test]
fn apply_adds_a_leaf_and_drains_a_spine_under_traffic_with_no_loss() {
    let site = Site::up(SMALL);
    let (_net, [one, two]) = site.machines(["leaf1", "leaf2"]);
    let traffic = [
        one.send_traffic("10.64.0.1", &two, "10.64.1.1"),
        two.send_traffic("fd00:64:0:1::1", &one, "fd00:64::1"),
    ];
    let grown = SMALL.replace('3', "4");
    for (drained, ports) in [("spine1", ["up2"]), ("spine2", ["up1"])] {
        site.intend(&format!("{grown}nodes: {{{drained}: {{state: drained}}}}"));
        assert_has(
            site.run("apply intent.yaml --wait 60s").unwrap(),
            &format!("Stage 2 of 2: {drained}"),
        );
        assert_eq!(one.ports_to("10.64.3.0/24"), ports);
        site.run("verify intent.yaml").unwrap();
    }
    expect_no_loss(traffic);
    assert_has(site.run("apply intent.yaml").unwrap(), "already runs this intent");
}

#[test]
fn apply_refuses_to_cut_racks_off_or_to_leave_too_little_capacity() {
    let site = Site::up(SMALL);
    let before = site.configs(&["spine1", "spine2"]);
    site.intend(&format!("{SMALL}nodes: {{'spine*': {{state: drained}}}}"));
    assert_has(site.run("apply intent.yaml").unwrap_err(), "the simulator shows racks cut off");
    site.intend(&format!("{SMALL}nodes: {{leaf2: {{asn: 65001}}}}"));
    assert_has(site.run("apply intent.yaml").unwrap_err(), "leaf2 would get another ASN");
    site.intend(&format!("{SMALL}nodes: {{spine1: {{state: drained}}}}"));
    assert_has(
        site.run("apply intent.yaml --min-capacity 75%").unwrap_err(),
        "leaf1 would keep 50%",
    );
    assert_has(
        site.run("apply intent.yaml --min-capacity 50% --dry-run").unwrap(),
        "Stage 1 of 1: spine1",
    );

    site.shell("leaf3", "ip link set up2 down");
    site.expect_findings(&["spine2:down3: missing session"]);
    assert_has(site.run("apply intent.yaml").unwrap_err(), "racks cut off: leaf3");
    site.intend(&format!("{SMALL}nodes: {{spine1: {{state: absent}}}}"));
    assert_has(site.run("apply intent.yaml").unwrap_err(), "racks cut off: leaf3");
    assert_eq!(site.configs(&["spine1", "spine2"]), before);

    // The spine behind the broken link is the one to drain, and that has to be allowed.
    site.intend(&format!("{SMALL}nodes: {{spine2: {{state: drained}}}}"));
    site.run("apply intent.yaml --wait 60s").unwrap();

    // A rack that is cut off already does not stand in the way.
    site.shell("leaf3", "ip link set up1 down");
    site.expect_findings(&["spine1:down3: missing session"]);
    site.intend(SMALL);
    assert_has(site.run("apply intent.yaml --dry-run").unwrap(), "The checks pass");
}

#[test]
fn apply_rolls_every_stage_back_when_a_check_fails() {
    let site = Site::up(SMALL);
    let nodes = ["leaf1", "spine1", "spine2"];
    let before = site.configs(&nodes);
    site.intend(&SMALL.replace('3', "4"));
    site.run("lab up intent.yaml").unwrap();
    site.shell("leaf4", "ip link set up2 down");
    let printed = site.run("apply intent.yaml --wait 1s --confirm-within 10m").unwrap_err();
    for part in ["after stage 2 failed", "leaf4:up2: missing session", "Rolled back 2 nodes"] {
        assert_has(&printed, part);
    }
    assert_eq!(site.configs(&nodes), before);
    site.intend(SMALL);
    site.expect_verified();
}

#[test]
fn a_node_that_apply_leaves_unconfirmed_rolls_back_by_itself() {
    let site = Site::up(SMALL);
    let status = "fabricctl --json status | grep digest; cat /run/fabricbgpd.yaml";
    let before = site.shell("spine1", status);
    site.intend(&format!("{SMALL}nodes: {{spine1: {{state: drained}}}}"));
    // A way to the nodes that dies with its program as soon as it has loaded a config.
    let via = r#"sh -c '"$GEN" lab exec intent.yaml {node} -- "$@"; case $3 in *confirm-within*) kill -9 $PPID; esac' -"#;
    let mut apply = site.command("apply intent.yaml --confirm-within 1s --via");
    assert_eq!(must(apply.arg(via).stdout(Stdio::null()).status()).code(), None);

    expect_eq(|| site.shell("spine1", status), before);
    assert_has(site.shell("spine1", "fabricctl events"), "drained false -> true");
    site.intend(SMALL);
    site.expect_verified();
}

#[test]
fn a_dead_switch_is_left_out_on_request_and_catches_up_later() {
    let site = Site::up(&SMALL.replace("spines: 2", "spines: 3"));
    site.shell("spine3", "fabricctl stop");
    site.intend("name: t\nspines: 3\nleaves: 4\ntimers: {hold: 30s}\n");
    assert_has(
        site.run("apply intent.yaml").unwrap_err(),
        "--skip-unreachable:\n  spine3: unreachable",
    );

    let printed = site.run("apply intent.yaml --wait 60s --skip-unreachable").unwrap();
    assert_has(&printed, "spine3: it does not answer, and is left out");
    assert_has(&printed, "but for what is left to you");
    assert_has(site.shell("leaf4", "fabricctl neighbors up1"), "30");

    site.shell(
        "spine3",
        "fabricbgpd --config /run/fabricbgpd.yaml > /dev/null 2>&1 & fabricctl wait --timeout 60s",
    );
    site.expect_findings(&["spine3: config drift: its running config is not the one that the intent gives, which would bring: neighbor down1 keepalive: 3s -> 10s"]);
    site.run("apply intent.yaml --wait 60s").unwrap();
    site.expect_verified();
}

#[test]
fn a_spine_is_drained_before_it_is_removed_and_one_link_can_be_drained() {
    let site = Site::up(&SMALL.replace("spines: 2", "spines: 3"));
    let (_net, [one, two]) = site.machines(["leaf1", "leaf2"]);
    let traffic = [
        one.send_traffic("10.64.0.1", &two, "10.64.1.1"),
        two.send_traffic("10.64.1.1", &one, "10.64.0.1"),
    ];
    assert_has(site.apply(SMALL), "drain and reset 3 links: leaf1:up3");
    site.apply(&format!("{SMALL}drained_links: ['spine1:down2']"));
    assert_eq!([one.ports_to("10.64.1.0/24"), two.ports_to("10.64.0.0/24")], [["up2"], ["up2"]]);
    assert_eq!(one.ports_to("10.64.2.0/24"), ["up1", "up2"]);
    site.run("verify intent.yaml").unwrap();
    expect_no_loss(traffic);

    let both = format!("{SMALL}drained_links: ['leaf2:up1', 'leaf2:up2']");
    assert_has(site.dry_run(&both).unwrap_err(), "racks cut off: leaf2");
}
