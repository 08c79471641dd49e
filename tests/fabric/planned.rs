//! Planned paths on a running fabric.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use support::site::Site;
use support::*;

const PLAIN: &str = "name: t\nspines: 3\nleaves: 2\nhosts: {count: 3, routed: true}\n";
const PLANNED: &str = "pinned_paths: {flows: jobs}\n";
const RECEIVERS: [&str; 3] = ["10.64.1.3", "10.64.1.5", "10.64.1.7"];

fn site() -> Site {
    let site = Site::up(PLAIN);
    must(std::fs::create_dir(site.path("jobs")));
    site
}

/// Written whole, as a scheduler's hook would.
fn start_job(site: &Site, host: usize) {
    let staged = site.write("jobs/.new", &format!("rack1-host{host},rack2-host{host}\n"));
    must(std::fs::rename(staged, site.path(&format!("jobs/{host}.csv"))));
}

/// The one uplink that each receiver is pinned to.
fn uplinks(leaf: &Node) -> [Option<String>; 3] {
    RECEIVERS.map(|it| leaf.ports_to(format!("{it}/32")).pop())
}

fn distinct(leaf: &Node) -> usize {
    BTreeSet::from_iter(uplinks(leaf).into_iter().flatten()).len()
}

#[test]
fn apply_plans_round_faults_moves_few_flows_and_loses_no_packet() {
    let site = site();
    let (_net, [leaf, sender, receiver]) = site.machines(["leaf1", "rack1-host1", "rack2-host1"]);
    let traffic = sender.send_traffic("10.64.0.3", &receiver, RECEIVERS[0]);
    let (intent, sessions) = (format!("{PLAIN}{PLANNED}"), || {
        site.shell("leaf1", "ss -Htn | awk '{print $4, $5}' | sort")
    });
    let sessions_before = sessions();
    (1..=2).for_each(|host| start_job(&site, host));
    assert_has(site.apply(&intent), "Planned 2 flows. Each gets its full rate.");
    expect_eq(|| distinct(&leaf), 2);
    let before = uplinks(&leaf);

    let used = before[0].clone().unwrap();
    site.shell("leaf1", &format!("fabricctl drain {used} --wait"));
    assert_eq!(uplinks(&leaf), [None, before[1].clone(), None], "the switch falls back by itself");
    site.expect_findings(&["leaf1: config drift: its planned paths are out of date"]);
    assert_has(site.apply(&intent), "of which 1 moved. Each gets its full rate.");
    expect_eq(|| distinct(&leaf), 2);
    let after = uplinks(&leaf);
    assert!(after[0] != before[0] && after[1] == before[1], "{before:?} became {after:?}");

    // Nothing moves back, and a new job takes the link that is free.
    site.shell("leaf1", &format!("fabricctl undrain {used}"));
    site.expect_verified();
    start_job(&site, 3);
    site.apply(&intent);
    expect_eq(|| uplinks(&leaf), [after[0].clone(), after[1].clone(), Some(used.clone())]);
    assert_has(site.apply(&intent), "already runs this intent");
    site.expect_verified();
    assert_eq!(sessions(), sessions_before);
    expect_no_loss([traffic]);
}

struct Follower(Child);

impl Drop for Follower {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn the_plan_follows_jobs_links_and_a_dead_spine_and_changes_nothing_else() {
    let site = site();
    let (_net, [leaf]) = site.machines(["leaf1"]);
    site.intend(&format!("{PLAIN}{PLANNED}"));
    let follow = || {
        site.command("apply intent.yaml --follow --interval 200ms").stdout(Stdio::null()).spawn()
    };
    let _follower = Follower(must(follow()));
    let pinned = || uplinks(&leaf).into_iter().flatten().count();

    (1..=3).for_each(|host| start_job(&site, host));
    expect_eq(|| distinct(&leaf), 3);
    leaf.cut("up1");
    expect_eq(|| (pinned(), distinct(&leaf)), (3, 2));
    leaf.restore("up1");
    expect_eq(|| distinct(&leaf), 3);

    must(std::fs::remove_file(site.path("jobs/3.csv")));
    expect_eq(pinned, 2);
    let used = uplinks(&leaf)[0].clone().unwrap();
    site.shell(
        &used.replace("up", "spine"),
        "kill $(fabricctl --json status | sed -n 's/.*\"pid\": \\([0-9]*\\).*/\\1/p')",
    );
    expect_eq(|| (distinct(&leaf), uplinks(&leaf).contains(&Some(used.clone()))), (2, false));

    site.intend(&format!("{PLAIN}{PLANNED}detours: false"));
    start_job(&site, 3);
    throughout(std::time::Duration::from_secs(3), || {
        assert_eq!(site.shell("leaf1", "fabricctl config | grep -c detours || true"), "0\n");
    });
}

#[test]
fn no_flow_leaves_a_spine_that_forwards_while_its_daemon_is_away() {
    let site = site();
    let (_net, [leaf, spine]) = site.machines(["leaf1", "spine1"]);
    (1..=3).for_each(|host| start_job(&site, host));
    site.apply(&format!("{PLAIN}{PLANNED}"));
    expect_eq(|| distinct(&leaf), 3);
    let before = uplinks(&leaf);
    site.shell("spine1", &format!("kill -9 {}", spine.status().pid));
    expect_eq(|| leaf.status().established, 2);

    let mut follow = site.command("apply intent.yaml --follow");
    let mut follower = Follower(must(follow.stderr(Stdio::piped()).spawn()));
    let mut line = String::new();
    must(BufReader::new(follower.0.stderr.as_mut().unwrap()).read_line(&mut line));
    assert_has(
        line,
        "Planned 3 flows. Each gets its full rate. The plan is not in force on spine1",
    );
    assert_eq!(uplinks(&leaf), before);
}
