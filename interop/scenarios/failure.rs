//! Links fail, and return.

use support::{Features, expect_recovery};

use super::Cell;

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
