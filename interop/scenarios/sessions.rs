//! Sessions of each kind come up, and the fabric forwards over them.

use support::{Daemon, Features, expect_no_loss, stop_traffic};

use super::Cell;

pub fn unnumbered_ecmp(cell: Cell) {
    flows_use_both_spines(cell, Features::NONE);
}

pub fn numbered_ecmp(cell: Cell) {
    flows_use_both_spines(cell, Features { numbered: true, ..Features::NONE });
}

fn flows_use_both_spines(cell: Cell, features: Features) {
    let clos = cell.clos(2, 2, features);
    for traffic in clos.traffic("leaf1", "leaf2") {
        let report = stop_traffic(traffic);
        assert_eq!(report.lost, 0);
        assert_eq!(report.flows_by_port.keys().collect::<Vec<_>>(), ["spine1", "spine2"]);
    }
}

/// The peer's kernel drops every segment that we do not sign with the same key.
pub fn md5(cell: Cell) {
    forwards_numbered_and_not(cell, Features { md5_key: Some("s3cret"), ..Features::NONE });
}

/// The peer's kernel drops every segment that we do not send with a TTL of 255.
pub fn ttl_security(cell: Cell) {
    forwards_numbered_and_not(cell, Features { ttl_security: true, ..Features::NONE });
}

fn forwards_numbered_and_not(cell: Cell, features: Features) {
    for numbered in [false, true] {
        let clos = cell.clos(1, 2, Features { numbered, ..features });
        expect_no_loss(clos.traffic("leaf1", "leaf2"));
    }
}

/// Our ASNs have four bytes, which the peer knows nothing of. FRR leaves that capability out only
/// together with all others, so this is IPv4 alone.
pub fn two_byte_asn(cell: Cell) {
    let features = Features { numbered: true, ipv4_only: true, ..Features::NONE };
    let mut clos = cell.plan(1, 2, features);
    for router in clos.routers.values_mut().filter(|router| router.daemon != Daemon::OURS) {
        (router.asn, router.two_byte) = (65000 + router.number as u32, true);
    }
    let clos = clos.run();
    expect_no_loss(clos.traffic("leaf1", "leaf2"));
}
