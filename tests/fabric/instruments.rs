//! The instruments that the other tests judge by, checked on networks whose behaviour is known.

use std::time::Duration;

use fabric_core::wire::Message;
use support::{Flows, Net, PATIENCE, Peer, Traffic, ensure, eventually, must, open, parse};

/// Two nodes on two cables, with static routes to each other's loopback over both.
fn static_pair() -> Net {
    let net = Net::cabled(&["a:e1 b:e1", "a:e2 b:e2"]);
    for (node, own, far) in [("a", 0, 1), ("b", 1, 0)] {
        net.node(node).ip(&format!(
            "address add 10.0.0.{own}/32 dev lo
             address add 10.1.0.{own}/31 dev e1
             address add 10.2.0.{own}/31 dev e2
             route add 10.0.0.{far}/32 nexthop via 10.1.0.{far} nexthop via 10.2.0.{far}"
        ));
    }
    net
}

#[test]
fn traffic_spreads_over_ecmp_and_counts_only_real_loss() {
    let net = static_pair();
    let [a, b] = net.nodes(["a", "b"]);
    a.expect_route("10.0.0.1/32", &["e1", "e2"]);
    a.expect_ping("10.0.0.0", "10.0.0.1");

    let healthy = must(a.send_traffic("10.0.0.0", &b, "10.0.0.1").stop());
    assert_eq!(healthy.lost, 0);
    assert_eq!(healthy.flows_by_port.keys().collect::<Vec<_>>(), ["e1", "e2"]);

    let traffic = a.send_traffic("10.0.0.0", &b, "10.0.0.1");
    must(b.drop_incoming("e1", ""));
    must(traffic.wait_for_a_round());
    must(b.pass_incoming("e1"));
    must(traffic.wait_until_clean(PATIENCE));
    let report = must(traffic.stop());
    assert!(0 < report.lost && report.lost < report.sent, "{report}");
}

#[test]
fn a_route_that_is_deleted_and_added_at_once_loses_packets_and_none_is_repeated() {
    let net = static_pair();
    let [a, b] = net.nodes(["a", "b"]);
    a.expect_ping("10.0.0.0", "10.0.0.1");
    let flap = "route delete 10.0.0.1/32\nroute add 10.0.0.1/32 via 10.1.0.1\n";
    a.write("flaps", &flap.repeat(2000));
    let interval = Duration::from_micros(100);
    let flows = Flows { interval, ..Flows::new(parse("10.0.0.0"), parse("10.0.0.1")) };

    eventually(|| {
        let traffic = must(Traffic::start(&a, &b, flows.clone()));
        a.shell("ip -batch /run/flaps");
        let report = must(traffic.stop());
        assert_eq!(report.repeated, 0, "the traffic {report}");
        ensure!(report.lost > 0, "no packet has met a gap");
        Ok(())
    });
}

#[test]
fn a_capture_sees_each_message_once() {
    let net = static_pair();
    let [a, b] = net.nodes(["a", "b"]);
    let capture = net.capture();
    let (dialer, listener) = std::thread::scope(|scope| {
        let listener = scope.spawn(|| Peer::accept(&b, &open(65002)));
        (Peer::dial(&a, "10.1.0.1", &open(65001)), listener.join().unwrap())
    });

    dialer.announce(&["192.0.2.0/24"]);
    listener.expect_route("192.0.2.0/24");
    dialer.withdraw(&["192.0.2.0/24"]);
    listener.expect_no_route("192.0.2.0/24");

    let opens = capture.messages().into_iter().filter(|s| matches!(s.message, Message::Open(_)));
    assert_eq!(opens.count(), 2);
    assert_eq!(capture.updates(), listener.updates());
    assert_eq!(capture.updates()[1].withdrawn, [parse("192.0.2.0/24")]);
}
