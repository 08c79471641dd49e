//! BFD between our own daemons. The interop scenario `bfd` has FRR and BIRD at the far end.

use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use fabric_core::api::{self, Bfd};
use fabric_core::bfd::{self, Diagnostic, Packet, State};
use support::{
    Clos, Daemon, Features, Net, expect_eq, expect_no_loss, expect_recovery, must, parse,
    throughout,
};

const OURS: Daemon = Daemon::OURS;
/// Slow enough for a busy machine.
const WITH_BFD: Features = Features { bfd_ms: Some(300), graceful_restart: true, ..Features::NONE };
const TWO_DETECTION_TIMES: Duration = Duration::from_millis(2 * 3 * 300);

#[test]
fn a_planned_restart_loses_nothing_and_a_dead_link_still_goes() {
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
fn a_planned_restart_loses_nothing_beside_bird_2_which_takes_admin_down_for_a_failure() {
    let clos = Clos::running(&[OURS], &[Daemon::BIRD2; 2], WITH_BFD);
    let spine = clos.node("spine1");
    clos.expect_quiet();

    let traffic = clos.traffic("leaf1", "leaf2");
    spine.exit_for_restart();
    throughout(TWO_DETECTION_TIMES, || must(clos.check_shortest_paths()));
    spine.start();
    clos.expect_quiet();
    throughout(TWO_DETECTION_TIMES, || must(clos.check_shortest_paths()));
    expect_no_loss(traffic);
}

#[test]
fn bgp_stays_up_when_bfd_never_comes_up() {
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
fn bgp_stays_up_when_the_neighbor_turns_bfd_off() {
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
fn a_path_stays_out_while_only_bfd_is_dropped() {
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

#[test]
fn a_packet_that_has_crossed_a_router_is_ignored() {
    let down = Packet {
        diagnostic: Diagnostic::NONE,
        state: State::Down,
        is_poll: false,
        is_final: false,
        demand: false,
        multiplier: 3,
        my_discriminator: 1,
        your_discriminator: 0,
        desired_min_tx: Duration::from_secs(1),
        required_min_rx: Duration::from_secs(1),
    };
    for (addresses, length) in [(["10.1.0.1", "10.1.0.2"], 24), (["fd00::1", "fd00::2"], 64)] {
        let net = Net::cabled(&["a:e1 b:e1"]);
        let nodes @ [a, b] = &net.nodes(["a", "b"]);
        for (side, node) in nodes.iter().enumerate() {
            node.add_address("e1", format!("{}/{length}", addresses[side]));
            node.start_with(&format!(
                "asn: 6500{side}\nrouter_id: 10.0.0.1{side}
neighbors: [{{address: '{}', role: lateral, bfd: {{interval: 300ms}}}}]",
                addresses[1 - side]
            ));
        }
        let state = || a.neighbors().iter().map(|it| (it.bfd, it.state)).next();
        expect_eq(state, Some((Bfd::Up, api::State::Established)));
        let [to, from] = addresses.map(parse::<IpAddr>);
        let forge = |ttl| {
            must(b.enter(|| {
                let socket = UdpSocket::bind((from, 0))?;
                match from {
                    IpAddr::V4(_) => socket.set_ttl(ttl)?,
                    IpAddr::V6(_) => socket2::SockRef::from(&socket).set_unicast_hops_v6(ttl)?,
                }
                Ok(socket.send_to(&down.encode(), (to, bfd::PORT))?)
            }))
        };

        forge(254);
        throughout(TWO_DETECTION_TIMES, || assert_eq!(a.flaps(), 0));
        forge(255);
        expect_eq(|| a.flaps(), 1);
    }
}
