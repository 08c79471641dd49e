//! BFD between our own daemons. The interop scenario `bfd` has FRR and BIRD at the far end.

use std::time::Duration;

use fabricbgpd::control::api::Bfd;
use support::{
    Clos, Daemon, Features, Net, expect_eq, expect_no_loss, expect_recovery, must, throughout,
};

const OURS: Daemon = Daemon::OURS;
/// Slow enough for a busy machine.
const WITH_BFD: Features = Features { bfd_ms: Some(300), graceful_restart: true, ..Features::NONE };
const TWO_DETECTION_TIMES: Duration = Duration::from_millis(2 * 3 * 300);

#[test]
fn field_case_25_a_planned_restart_loses_nothing_and_a_dead_link_still_goes() {
    let mut clos = Clos::running(&[OURS; 2], &[OURS; 2], WITH_BFD);
    let [leaf1, spine1] = clos.nodes(["leaf1", "spine1"]);
    clos.expect_quiet();

    let traffic = clos.traffic("leaf1", "leaf2");
    spine1.exit_for_restart();
    throughout(TWO_DETECTION_TIMES, || {
        assert_eq!(leaf1.ports_to("10.0.0.2/32"), ["spine1", "spine2"])
    });
    spine1.start();
    clos.expect_quiet();
    expect_no_loss(traffic);

    let traffic = clos.traffic("leaf1", "leaf2");
    clos.silence("leaf2", "spine1");
    clos.expect_shortest_paths();
    println!("outage: {:?}", expect_recovery(traffic));
}

#[test]
fn field_case_26_bgp_stays_up_when_bfd_never_comes_up() {
    let mut clos = Clos::plan(Net::default(), &[OURS], &[OURS], WITH_BFD);
    clos.build();
    let leaf = clos.node("leaf1");
    must(leaf.drop_incoming("spine1", "udp dport 3784"));
    clos.start();

    clos.expect_shortest_paths();
    throughout(TWO_DETECTION_TIMES, || must(clos.check_shortest_paths()));
    assert_eq!((leaf.neighbor("spine1").bfd, leaf.flaps()), (Bfd::Down, 0));
}

#[test]
fn field_case_26_bgp_stays_up_when_the_neighbour_turns_bfd_off() {
    let mut clos = Clos::running(&[OURS], &[OURS], WITH_BFD);
    let leaf = clos.node("leaf1");
    clos.expect_quiet();

    clos.features.bfd_ms = None;
    clos.change("spine1", |_| {});

    expect_eq(|| leaf.neighbor("spine1").bfd, Bfd::Down);
    throughout(TWO_DETECTION_TIMES, || must(clos.check_shortest_paths()));
    assert_eq!(leaf.flaps(), 0);
}

#[test]
fn field_case_27_a_path_stays_out_while_only_bfd_is_dropped() {
    let clos = Clos::running(&[OURS; 2], &[OURS; 2], WITH_BFD);
    let leaf1 = clos.node("leaf1");
    clos.expect_quiet();

    must(leaf1.drop_incoming("spine1", "udp dport 3784"));
    leaf1.expect_route("10.0.0.2/32", &["spine2"]);
    throughout(TWO_DETECTION_TIMES, || assert_eq!(leaf1.ports_to("10.0.0.2/32"), ["spine2"]));
    assert_eq!(leaf1.flaps(), 1);

    must(leaf1.pass_incoming("spine1"));
    clos.expect_shortest_paths();
}
