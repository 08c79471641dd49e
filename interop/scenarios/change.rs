//! What operators do on purpose.

use std::process::{Command, Stdio};
use std::time::Duration;

use fabric_core::wire::{Message, RefreshKind};
use support::{
    Clos, Daemon, Features, Kind, Router, ensure, eventually, expect_eq, expect_no_loss,
    expect_recovery, must, throughout,
};

use super::{Cell, Part};

pub fn withdrawal(cell: Cell) {
    let clos = cell.clos(2, 2, Features::NONE);
    let [leaf1, leaf2] = clos.nodes(["leaf1", "leaf2"]);
    let prefixes = ["10.9.9.9/32", "fd00:9::9/128"];

    prefixes.iter().for_each(|prefix| leaf1.add_address("lo", prefix));
    prefixes.iter().for_each(|prefix| leaf2.expect_route(prefix, &["spine1", "spine2"]));

    prefixes.iter().for_each(|prefix| _ = leaf1.ip(&format!("address del {prefix} dev lo")));
    for node in clos.all() {
        prefixes.iter().for_each(|prefix| node.expect_no_route(prefix));
    }
}

/// leaf1 sets a standard, an extended and a large community, and leaf2 filters on each.
pub fn communities(cell: Cell) {
    let mut clos = with_tagged_prefixes(cell, false);
    let leaf2 = clos.node("leaf2");
    Router::TAGGED.iter().for_each(|prefix| leaf2.expect_route(prefix, &["spine1"]));

    clos.change("leaf2", |leaf2| leaf2.rejects_tagged = true);
    Router::TAGGED.iter().for_each(|prefix| leaf2.expect_no_route(prefix));
    clos.expect_shortest_paths();
}

/// leaf2 lifts its filter and asks for the routes again.
pub fn route_refresh(cell: Cell) {
    let mut clos = with_tagged_prefixes(cell, true);
    let leaf2 = clos.node("leaf2");
    let capture = clos.capture();

    clos.change("leaf2", |leaf2| leaf2.rejects_tagged = false);
    // We keep what we reject, so we ask only when told to.
    if leaf2.daemon() == Daemon::OURS {
        leaf2.ctl(&format!("reset {} --soft", leaf2.neighbors()[0].name));
    }

    Router::TAGGED.iter().for_each(|prefix| leaf2.expect_route(prefix, &["spine1"]));
    eventually(|| {
        let mut seen = capture.messages().into_iter();
        ensure!(seen.any(|seen| seen.node == "leaf2"
            && matches!(seen.message, Message::RouteRefresh(Some(r)) if r.kind == RefreshKind::Request)));
        ensure!(
            seen.any(|seen| seen.port == "leaf2" && matches!(seen.message, Message::Update(_)))
        );
        Ok(())
    });
    assert!(!capture.messages().iter().any(|seen| matches!(seen.message, Message::Open(_))));
}

fn with_tagged_prefixes(cell: Cell, rejected: bool) -> Clos {
    let mut clos = cell.plan(1, 2, Features::NONE);
    clos.router("leaf1").tags = true;
    clos.router("leaf2").rejects_tagged = rejected;
    let clos = clos.run();
    for prefix in Router::TAGGED {
        clos.node("leaf1").add_address("lo", prefix);
    }
    Router::TAGGED.iter().for_each(|prefix| clos.node("spine1").expect_route(prefix, &["leaf1"]));
    clos
}

/// A spine asks for its traffic to leave (RFC 8326), is stopped, and comes back.
pub fn drain(cell: Cell) {
    let mut clos = cell.clos(2, 2, Features::NONE);
    let traffic = clos.traffic("leaf1", "leaf2");

    clos.change("spine1", |spine1| spine1.drained = true);
    clos.expect_shortest_paths();
    clos.node("spine1").stop();
    clos.node("leaf1").expect_no_route("10.0.0.101/32");
    clos.node("spine1").start();
    clos.expect_shortest_paths();
    clos.change("spine1", |spine1| spine1.drained = false);
    clos.expect_shortest_paths();

    expect_no_loss(traffic);
}

/// The only spine restarts, so the traffic depends on its kernel and on its helpers.
pub fn graceful_restart(cell: Cell) {
    // FRR ends its restart once the neighbors that are back so far have spoken, and then drops
    // the routes of the others. So it gets one neighbor, and is itself the far end.
    let frr_restarts = cell.peer.kind == Kind::Frr && cell.part == Part::Leaf;
    let (leaves, far) = if frr_restarts { (1, "spine1") } else { (2, "leaf2") };
    let clos = cell.clos(1, leaves, Features { graceful_restart: true, ..Features::NONE });
    let [leaf1, spine, far] = clos.nodes(["leaf1", "spine1", far]);
    far.add_address("lo", "10.9.9.9/32");
    leaf1.expect_route("10.9.9.9/32", &["spine1"]);
    expect_eq(|| cell.part == Part::Spine || leaf1.status().converged, true);
    let mut monitor = Command::new("ip");
    let mut monitor = must(spine.spawn(monitor.args(["monitor", "route"]).stdout(Stdio::piped())));
    let traffic = clos.traffic("leaf1", far.name());
    let operations = || (cell.part == Part::Leaf).then(|| leaf1.status().kernel.operations);
    let operations_before = operations();

    spine.exit_for_restart();
    far.ip("address del 10.9.9.9/32 dev lo");
    traffic.iter().for_each(|traffic| must(traffic.wait_for_a_round()));
    assert_eq!(leaf1.ports_to("10.9.9.9/32"), ["spine1"]);
    must(spine.start_warm());

    // Stale routes are swept only at the very end of a restart.
    leaf1.expect_no_route("10.9.9.9/32");
    clos.expect_shortest_paths();
    // As helper, we have touched nothing but the one withdrawn route.
    assert_eq!(operations(), operations_before.map(|before| before + 1));

    // FRR ends its restart by deleting its own routes and adding them again. The packets that it
    // loses so are not ours to keep, but its kernel has to show that their very route was deleted.
    must(monitor.kill());
    let changes = String::from_utf8_lossy(&must(monitor.wait_with_output()).stdout).into_owned();
    let mut traffic = traffic.into_iter();
    for leaf1_address in ["10.0.0.1", "fd00::1"] {
        let (from_leaf1, to_leaf1) = (traffic.next(), traffic.next());
        expect_no_loss(from_leaf1);
        if frr_restarts && changes.contains(&format!("Deleted {leaf1_address} ")) {
            println!("{} deleted its own route to {leaf1_address}", cell.peer);
            expect_recovery(to_leaf1);
        } else {
            expect_no_loss(to_leaf1);
        }
    }
}

/// With BFD on, our daemon restarts on the only path, and stays away for longer than BFD would
/// wait.
pub fn restart_with_bfd(cell: Cell) {
    const DETECTION_TIME: Duration = Duration::from_millis(3 * 300);
    let features = Features { graceful_restart: true, bfd_ms: Some(300), ..Features::NONE };
    let mut clos = cell.clos(1, 2, features);
    let ours = clos.node(if cell.part == Part::Leaf { "leaf1" } else { "spine1" });
    clos.expect_quiet();
    let traffic = clos.traffic("leaf1", "leaf2");

    ours.exit_for_restart();
    throughout(4 * DETECTION_TIME, || must(clos.check_shortest_paths()));
    ours.start();
    clos.expect_quiet();
    // Once more, with no pause, on the BFD session that the second run has made or taken over.
    ours.restart();
    clos.expect_quiet();
    throughout(2 * DETECTION_TIME, || must(clos.check_shortest_paths()));
    expect_no_loss(traffic);
    assert_eq!(ours.flaps(), 0);

    // BFD guards the link again, at both ends.
    clos.silence("leaf1", "spine1");
    clos.expect_shortest_paths();
}
