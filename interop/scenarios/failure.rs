//! Links fail, and return.

use fabric_core::api::Explanation;
use fabric_core::types::RouterId;
use support::{Clos, Features, expect_eq, expect_recovery, parse};

use super::{Cell, Part};

pub fn far_link_failure(cell: Cell) {
    let mut clos = cell.clos(2, 2, Features::NONE);
    let traffic = clos.traffic("leaf1", "leaf2");

    clos.cut("leaf2", "spine1");
    clos.node("leaf1").expect_route("10.0.0.2/32", &["spine2"]);
    clos.expect_shortest_paths();
    expect_recovery(traffic);

    clos.restore("leaf2", "spine1");
    clos.expect_shortest_paths();
}

/// As spines the peers pass our marks on, and as leaves they set their own by policy.
pub fn anchors(cell: Cell) {
    let mut clos = cell.plan(2, 2, Features::NONE);
    clos.router("leaf2").marks = true;
    let mut clos = clos.run();
    let ours = clos.node(if cell.part == Part::Leaf { "leaf1" } else { "spine2" });
    let prefixes = ["10.9.9.9/32", "fd00:9::9/128"];
    prefixes.iter().for_each(|prefix| clos.node("leaf2").add_address("lo", prefix));
    let expect_anchored = |clos: &Clos, ports: &[&str]| {
        for prefix in prefixes {
            clos.node("leaf1").expect_route(prefix, ports);
            let anchor = || ours.json::<Explanation>(&format!("explain {prefix}")).anchor;
            expect_eq(anchor, Some(RouterId(parse("10.0.0.2"))));
        }
    };
    expect_anchored(&clos, &["spine1", "spine2"]);

    clos.cut("leaf2", "spine1");
    expect_anchored(&clos, &["spine2"]);
    clos.restore("leaf2", "spine1");
    expect_anchored(&clos, &["spine1", "spine2"]);
}

/// Two leaves each lose a different uplink, which leaves only the way through a third leaf.
pub fn double_link_failure(cell: Cell) {
    let mut clos = cell.clos(2, 3, Features::NONE);
    let traffic = clos.traffic("leaf1", "leaf2");

    clos.cut("leaf1", "spine1");
    clos.cut("leaf2", "spine2");
    clos.node("spine2").expect_route("10.0.0.2/32", &["leaf3"]);
    clos.expect_shortest_paths();
    expect_recovery(traffic);

    clos.restore("leaf2", "spine2");
    clos.expect_shortest_paths();
}

/// A link drops everything while its carrier stays up. The hold time outlasts our patience.
pub fn bfd(cell: Cell) {
    let mut clos = cell.clos(2, 2, Features { bfd_ms: Some(300), ..Features::NONE });
    clos.expect_quiet();
    let traffic = clos.traffic("leaf1", "leaf2");

    clos.silence("leaf2", "spine1");
    clos.expect_shortest_paths();
    println!("{}: outage at 3 x 300 ms: {:.0?}", cell.peer, expect_recovery(traffic));

    clos.unsilence("leaf2", "spine1");
    clos.expect_shortest_paths();
}
