//! What an operator sees: `explain`, routes, events and the log; and `reset` and `wait`.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use fabric_core::api::{Event, Explanation, Route};
use fabric_core::wire::{ErrorCode, Message};
use support::*;

#[test]
fn explain_tells_each_paths_fate_the_kernels_entry_and_each_advertisement() {
    let (hub, [best, equal, longer, filtered, below]) = Hub::running(
        "policies: {no-racks: [{match: {prefix: 10.64.0.0/14 le 32}, action: reject}]}",
        [
            "role: uplink",
            "role: uplink",
            "role: uplink",
            "role: uplink, import: no-racks",
            "role: downlink",
        ],
    );
    for peer in [&best, &equal, &filtered] {
        peer.announce(&["10.64.0.0/24"]);
    }
    longer.announce_with(&path(&[65003, 7]), &["10.64.0.0/24"]);
    let explain = || hub.node.json::<Explanation>("explain 10.64.0.9");
    below.expect_route("10.64.0.0/24");
    expect_eq(|| explain().paths.len(), 4);
    hub.node.expect_converged();

    let told = explain();
    assert_eq!(told.prefix, parse("10.64.0.0/24"));
    let path_from = |n| told.paths.iter().find(|it| it.from == format!("10.255.{n}.1")).unwrap();
    assert_eq!([1, 2, 3, 4].map(|n| path_from(n).selected), [true, true, false, false]);
    assert_has(path_from(3).reason.as_ref().unwrap(), "AS path");
    assert_has(path_from(4).reason.as_ref().unwrap(), "rule 1 of policy no-racks");

    let ports = BTreeSet::from_iter(told.kernel.next_hops.iter().map(|hop| hop.interface.clone()));
    assert_eq!(Vec::from_iter(ports), hub.node.ports_to("10.64.0.0/24"));
    assert_has(
        hub.node.ip("route show 10.64.0.0/24"),
        &format!("nhid {} ", told.kernel.group.unwrap()),
    );

    let offer_to =
        |n| told.offers.iter().find(|it| it.neighbor == format!("10.255.{n}.1")).unwrap();
    assert_has(offer_to(1).reason.as_ref().unwrap(), "next hop");
    let sent = below.expect_route("10.64.0.0/24").1;
    assert_eq!(offer_to(5).advertised, Some((&sent).into()));
    assert_has(hub.node.ctl("explain 10.64.0.0/24"), "rule 1 of policy no-racks");
}

#[test]
fn routes_are_listed_whole_and_by_neighbor() {
    let (hub, [source, sink]) = Hub::running(
        "policies: {short: [{match: {prefix: 0.0.0.0/0 le 24}, action: accept}]}",
        ["role: downlink, import: short", "role: downlink"],
    );
    let accepted =
        Vec::from_iter((0..1500).map(|n| format!("10.{}.{}.0/24", 64 + n / 256, n % 256)));
    source.announce(&["10.1.0.0/25"]);
    source.announce(&accepted);
    sink.expect_only(&accepted);

    let list = |args: &str| hub.node.json::<Vec<Route>>(format!("routes {args}").trim_end());
    let prefixes = |args| Vec::from_iter(list(args).iter().map(|route| route.prefix.to_string()));
    assert_eq!(prefixes(""), accepted);
    assert_eq!(prefixes("--advertised e2"), accepted);
    assert_eq!(prefixes("--received 10.255.1.1")[1..], accepted);
    assert_eq!(prefixes("10.65.0.0/16 --longer"), accepted[256..512]);
    assert_eq!(prefixes("10.65.3.4"), ["10.65.3.0/24"]);
    assert!(list("10.65.0.0/16").is_empty() && list("--advertised e1").is_empty());
    assert_eq!(list("--advertised e2")[0].paths[0].attributes.as_path, "65000 65001");

    assert_has(hub.node.ctl("routes --received e1 10.1.0.0/25"), "rejected by policy short");
    assert_eq!(hub.node.ctl("routes").lines().count(), 1 + accepted.len());
    assert_has(hub.node.ctl_fails("routes --received 10.255.9.1"), "there is no neighbor");
}

#[test]
fn events_are_followed_with_their_causes_through_a_restart() {
    let (hub, [_peer]) = Hub::running("", ["role: uplink"]);
    let mut command = Command::new("timeout");
    command.args(["60", "fabricctl", "--json", "events", "--follow"]).stdout(Stdio::piped());
    let mut follower = must(hub.node.spawn(&mut command));
    let lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut events = lines.map(|line| must(serde_json::from_str::<Event>(&must(line))));
    let mut next = |topic: &str, part: &str| {
        events.find(|it| it.topic == topic && it.text.contains(part)).expect(part)
    };

    assert_eq!(next("session", "up with").subject.unwrap(), "10.255.1.1");
    hub.far(1).cut("up");
    assert!(next("session", "no carrier").warning);
    hub.node.restart();
    assert_eq!(next("restart", "started").sequence, 1);
    must(follower.kill());
    must(follower.wait());
}

#[test]
fn a_soft_reset_exchanges_routes_again_and_a_hard_one_ends_the_session() {
    let (hub, [peer]) = Hub::running("networks: [10.64.0.0/24]", ["role: uplink"]);
    let announcements = || peer.updates().iter().filter(|it| !it.announced.is_empty()).count();
    expect_eq(announcements, 1);

    hub.node.ctl("reset --soft e1");
    expect_eq(announcements, 2);
    expect_eq(|| peer.messages().iter().any(|it| matches!(it, Message::RouteRefresh(_))), true);
    assert_eq!(hub.node.flaps(), 0);

    hub.node.ctl("reset 10.255.1.1");
    assert_eq!(peer.expect_notification().code, ErrorCode::ADMINISTRATIVE_RESET);
    let again = hub.dial(1);
    again.expect_route("10.64.0.0/24");

    hub.node.ctl("stop --reason maintenance");
    assert_eq!(again.expect_notification().text().unwrap(), "maintenance");
    assert_has(hub.node.ctl_fails("status"), "no daemon is running");
}

#[test]
fn wait_says_what_is_missing() {
    let hub = Hub::new(2);
    assert_has(hub.node.ctl_fails("wait --timeout 0"), "no daemon is running");
    hub.node.start_with(&Hub::config("", &["role: uplink"; 2]));
    let peer = hub.dial(1);
    peer.announce(&["10.64.0.0/24"]);
    hub.node.ctl("wait --timeout 60 --neighbors 1 --route 10.64.0.1");

    assert_has(hub.node.ctl_fails("wait --timeout 0"), "1 of 2 sessions are up; 10.255.2.1: ");
    assert_has(
        hub.node.ctl_fails("wait --timeout 0 --route 10.64.0.0/24 --paths 2"),
        "1 of 2 paths",
    );
}

#[test]
fn a_json_log_has_one_object_a_line_whatever_a_neighbor_says() {
    let (hub, [peer]) = Hub::running("log: {format: json}", ["role: uplink"]);
    let rude = "bye\"}\n\x1b[2J";
    let farewell =
        fabric_core::wire::Notification::with_text(ErrorCode::ADMINISTRATIVE_SHUTDOWN, rude);
    peer.send(|codec, out| codec.notification(out, &farewell));
    hub.node.expect_log("bye");

    for line in hub.node.log().lines() {
        let entry: serde_json::Value = must(serde_json::from_str(line));
        assert!(entry["timestamp"].is_string() && entry["message"].is_string(), "{line}");
    }
    let shown = hub.node.ctl("neighbors") + &hub.node.ctl("events");
    assert!(shown.contains("bye") && !shown.contains('\x1b'), "{shown}");
}

#[test]
fn wide_ecmp_is_folded_and_a_hostname_drains_and_selects_all_its_links() {
    let net = Net::running("name: t\nspines: 2\nleaves: {count: 2, links: 32}");
    let (leaf, other) = (net.node("leaf1"), net.node("leaf2"));
    for command in ["routes 10.64.1.0/24", "explain 10.64.1.0/24"] {
        let folded = leaf.ctl(command);
        assert!(folded.contains("up1-64 (64)") && folded.lines().count() < 16, "{folded}");
        assert!(leaf.ctl(&format!("{command} --all")).lines().count() > 64);
    }
    assert_has(leaf.ctl("explain 10.64.1.0/24"), "64 on up1-64");

    let traffic = leaf.send_traffic("10.64.0.1", &other, "10.64.1.1");
    assert_has(leaf.ctl("drain spine2 --wait"), "Drained up33-64.");
    assert_has(leaf.ctl("explain 10.64.1.0/24"), "32 on up1-32");
    assert_has(leaf.ctl("undrain spine2"), "Undrained up33-64.");
    net.expect_full_ecmp();
    expect_no_loss([traffic]);

    leaf.ctl("reset up1");
    let events = |filter: &str| leaf.json::<Vec<Event>>(&format!("events {filter}"));
    let of_drains = events("spine2 --topic Drain,bfd --since 1h");
    assert_eq!(of_drains.len(), 64, "{of_drains:#?}");
    assert_eq!(events("spine1 --topic drain"), []);
    assert_eq!(events("spine2 --topic drain --since 0s"), []);
    eventually(|| {
        let warnings = events("up1 --warnings");
        ensure!(!warnings.is_empty() && warnings.iter().all(|it| it.warning), "{warnings:#?}");
        Ok(())
    });
}
