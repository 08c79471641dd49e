//! Weights, resilient hashing, the capacity floor, pins and adaptive weights, judged by the kernel.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering};

use fabric_core::api::AdaptiveState;
use fabric_core::wire::{Attributes, Community, ExtendedCommunity, bandwidth};
use serde_json::Value;
use support::*;

use crate::restart::graceful_peer;

const G: u64 = 1_000_000_000;
const RACK: &str = "10.64.0.0/24";
const UPLINK: &str = "role: uplink, bandwidth: 800G";

/// A path to the rack through neighbor `n`, with this many bytes a second.
fn via(n: u32, bytes: Option<f32>) -> Attributes {
    let community = |bytes: f32| ExtendedCommunity(4 << 48 | u64::from(bytes.to_bits()));
    Attributes {
        extended_communities: bytes.map(community).into_iter().collect(),
        ..path(&[65000 + n, 65100])
    }
}

fn gigabits(n: u32, gigabits: u64) -> Attributes {
    via(n, Some((gigabits * G / 8) as f32))
}

/// The kernel's weights for a prefix, in the order of its ports.
pub fn weights(node: &Node, prefix: &str) -> Vec<u64> {
    let Some(id) = node.route(prefix).and_then(|route| route.nexthop) else { return Vec::new() };
    let group: Vec<Value> =
        node.ip_json(&["nexthop", "show", "id", &id.to_string()]).unwrap_or_default();
    let members = group.iter().flat_map(|group| group["group"].as_array().into_iter().flatten());
    members.map(|member| member["weight"].as_u64().unwrap_or(1)).collect()
}

/// The port that each of 200 flows leaves by.
fn flow_ports(node: &Node) -> Vec<String> {
    let ask = |port| format!("route get 10.64.0.9 ipproto udp sport {port} dport 9\n");
    let answers = node.ip(&(5000..5200).map(ask).collect::<String>());
    answers.split(" dev ").skip(1).map(|rest| rest[..2].to_owned()).collect()
}

fn port_for(node: &Node, from: &str, to: &str) -> String {
    let answer = node.ip(&format!("route get {to} from {from} iif e3"));
    answer.split(" dev ").nth(1).map_or(answer.clone(), |rest| rest[..2].to_owned())
}

fn advertised_gigabits(peer: &Peer) -> Option<u64> {
    let bits = bandwidth::advertised(&peer.routes().get(&parse(RACK))?.1)?;
    Some((bits + G / 2) / G)
}

#[test]
fn weights_follow_bandwidth_and_bad_values_lose_nothing() {
    let (hub, [a, b, below]) =
        Hub::running("weighted_ecmp: true", [UPLINK, UPLINK, "role: downlink"]);
    for (first, second, expected, sum) in [
        (100, 400, [1, 4], 500),
        (1, 800, [1, 255], 801),
        (1600, 400, [2, 1], 1200),
        (0, 400, [1, 255], 400),
    ] {
        a.announce_with(&gigabits(1, first), &[RACK]);
        b.announce_with(&gigabits(2, second), &[RACK]);
        expect_eq(|| weights(&hub.node, RACK), expected);
        expect_eq(|| advertised_gigabits(&below), Some(sum));
    }
    assert_has(hub.node.ctl(&format!("explain {RACK}")), "bandwidth=400G");
    for bad in [Some(f32::NAN), Some(-1.0), None] {
        a.announce_with(&gigabits(1, 100), &[RACK]);
        expect_eq(|| weights(&hub.node, RACK), [1, 4]);
        a.announce_with(&via(1, bad), &[RACK]);
        expect_eq(|| weights(&hub.node, RACK), [1, 1]);
    }
    assert_eq!(hub.node.status().kernel.repairs, 0);
}

#[test]
fn a_withdrawal_is_not_preceded_by_smaller_bandwidths() {
    let settings = "weighted_ecmp: true\nsettle_time: 60s";
    let (hub, [a, b, below]) = Hub::running(settings, [UPLINK, UPLINK, "role: downlink"]);
    a.announce_with(&gigabits(1, 100), &[RACK]);
    below.expect_route(RACK);
    b.announce_with(&gigabits(2, 100), &[RACK]);
    hub.node.expect_route(RACK, &["e1", "e2"]);
    a.withdraw(&[RACK]);
    hub.node.expect_route(RACK, &["e2"]);
    b.withdraw(&[RACK]);
    below.expect_no_route(RACK);
    assert_eq!(below.updates().iter().filter(|it| !it.announced.is_empty()).count(), 1);
}

#[test]
fn bandwidth_is_ignored_and_passed_on_by_default() {
    let (hub, [a, b, below]) = Hub::running("", [UPLINK, UPLINK, "role: downlink"]);
    a.announce_with(&gigabits(1, 100), &[RACK]);
    b.announce_with(&gigabits(2, 400), &[RACK]);
    expect_eq(|| weights(&hub.node, RACK), [1, 1]);
    expect_eq(|| advertised_gigabits(&below), Some(100));
}

#[test]
fn with_resilient_hashing_no_flow_on_a_surviving_path_moves() {
    let (hub, peers) = Hub::running("", [UPLINK; 4]);
    for (n, peer) in (1..).zip(&peers) {
        peer.announce_with(&via(n, None), &[RACK, "10.64.1.0/24"]);
    }
    hub.node.expect_route(RACK, &["e1", "e2", "e3", "e4"]);
    hub.node.reload(&Hub::config("resilient_hashing: true", &[UPLINK; 4]));
    hub.node.expect_converged();

    let mut before = flow_ports(&hub.node);
    for (gone, left) in [("e2", &["e1", "e3", "e4"][..]), ("e3", &["e1", "e4"])] {
        assert!(before.iter().any(|port| port == gone), "{before:?}");
        match gone {
            "e2" => peers[1].withdraw(&[RACK]),
            _ => hub.far(3).cut("up"),
        }
        hub.node.expect_route(RACK, left);
        expect_eq(|| hub.node.status().converged, true);
        let after = flow_ports(&hub.node);
        assert!(
            before.iter().zip(&after).all(|(old, new)| old == new || old == gone),
            "{before:?}\n{after:?}"
        );
        before = after;
    }
    assert_eq!(before.len(), 200);
}

#[test]
fn below_the_floor_a_prefix_is_drained_and_still_carried() {
    for floor in ["capacity_floor: {next_hops: 2}", "capacity_floor: {percent: 60%}"] {
        let (hub, [a, b, below]) = Hub::running(floor, [UPLINK, UPLINK, "role: downlink"]);
        let drained = || below.expect_route(RACK).1.has_community(Community::GRACEFUL_SHUTDOWN);
        a.announce_with(&via(1, None), &[RACK]);
        expect_eq(drained, true);
        hub.node.expect_route(RACK, &["e1"]);
        assert_has(hub.node.ctl(&format!("explain {RACK}")), "below the capacity floor");
        assert_has(hub.node.ctl("status"), "1 of 1 routes below it");
        b.announce_with(&via(2, None), &[RACK]);
        expect_eq(drained, false);
        assert_eq!(hub.node.status().routes_below_floor, 0);
        hub.far(1).cut("up");
        expect_eq(drained, true);
    }
}

#[test]
fn a_slow_destination_does_not_put_a_switch_below_the_floor() {
    let settings = "capacity_floor: true\nweighted_ecmp: true";
    let (hub, [a, below]) = Hub::running(settings, [UPLINK, "role: downlink"]);
    a.announce_with(&gigabits(1, 100), &[RACK]);
    expect_eq(|| advertised_gigabits(&below), Some(100));
    assert_eq!(hub.node.status().routes_below_floor, 0);
}

#[test]
fn a_link_with_a_session_for_each_family_counts_once_towards_the_floor() {
    let features = Features { numbered: true, ..Features::NONE };
    let mut clos = Clos::running(&[Daemon::OURS; 3], &[Daemon::OURS; 2], features);
    clos.change("leaf1", |router| router.more = "capacity_floor: {percent: 60}".into());
    let leaf = clos.node("leaf1");
    leaf.cut("spine1");
    leaf.expect_route("10.0.0.2/32", &["spine2", "spine3"]);
    let is_below = || leaf.ctl("explain 10.0.0.2/32").contains("below the capacity floor");
    assert!(!is_below());
    leaf.cut("spine2");
    expect_eq(is_below, true);
}

#[test]
fn an_uplink_that_was_down_at_the_start_counts_as_lost() {
    let hub = Hub::new(2);
    hub.far(2).cut("up");
    hub.node.start_with(&Hub::config("capacity_floor: {percent: 60}", &["role: uplink"; 2]));
    let a = hub.dial(1);
    a.announce_with(&via(1, None), &[RACK]);
    expect_eq(|| hub.node.status().routes_below_floor, 1);
}

#[test]
fn a_pin_falls_back_while_a_restart_waits_for_another_neighbor() {
    let pins = "pins: [{via: {10.255.1.1: 10.64.0.2/32}}]";
    let (hub, peers) = Hub::running(pins, [UPLINK; 2]);
    let pinned = || hub.node.route("10.64.0.2/32").is_some();
    peers[0].announce_with(&via(1, None), &[RACK]);
    expect_eq(pinned, true);

    hub.node.restart();
    let (a, slow) = (hub.dial(1), graceful_peer(&hub, 2, 120, true));
    slow.announce_with(&via(2, None), &[RACK]);
    a.announce_with(&via(1, None), &[RACK]);
    hub.node.expect_route(RACK, &["e1", "e2"]);
    a.withdraw(&[RACK]);
    expect_eq(pinned, false);
    assert!(hub.node.status().restarting);
}

#[test]
fn a_reload_can_widen_a_pin_to_any_source() {
    let pins = |from: &str| format!("pins: [{{{from}via: {{10.255.1.1: 10.64.0.2/32}}}}]");
    let (hub, [_a]) = Hub::running(&pins("from: 10.1.0.0/31, "), [UPLINK]);
    let sources = || {
        let rules = hub.node.ip("rule show priority 18600");
        Vec::from_iter(rules.lines().filter_map(|it| Some(it.split(' ').nth(1)?.to_owned())))
    };
    expect_eq(sources, ["10.1.0.0/31"]);
    // A pin that names no source is a host route, with no rule.
    for (from, expected) in [
        ("", &[][..]),
        ("from: 10.1.0.0/31, ", &["10.1.0.0/31"]),
        ("from: [10.1.0.0/31, 0.0.0.0/0], ", &["all"]),
    ] {
        hub.node.reload(&Hub::config(&pins(from), &[UPLINK]));
        expect_eq(sources, expected);
    }
}

#[test]
fn pins_fall_back_return_and_leave_nothing_behind() {
    let neighbors = [UPLINK, UPLINK, "role: downlink"];
    let pins = "pins:
  - {from: 10.1.0.0/31, via: {10.255.1.1: [10.64.0.2/32], 10.255.2.1: [10.64.0.3/32]}}
  - {via: {10.255.2.1: [10.64.0.2/32], 10.255.1.1: [10.64.0.3/32]}}";
    let (hub, [a, b, host]) = Hub::running(pins, neighbors);
    let node = &hub.node;
    let ports = || {
        let flows = ["10.1.0.1", "10.1.0.2"]
            .map(|from| ["10.64.0.2", "10.64.0.3"].map(|to| port_for(node, from, to)));
        flows.concat().join(" ")
    };
    host.announce(&["10.1.0.0/24"]);
    a.announce_with(&via(1, None), &[RACK]);
    b.announce_with(&via(2, None), &[RACK]);
    expect_eq(|| node.status().pinned_routes, 4);
    expect_eq(ports, "e1 e2 e2 e1");

    a.withdraw(&[RACK]);
    expect_eq(ports, "e2 e2 e2 e2");
    assert_has(node.ctl("explain 10.64.0.2"), "via 10.255.1.1: fallen back to ECMP");
    a.announce_with(&via(1, None), &[RACK]);
    expect_eq(ports, "e1 e2 e2 e1");

    node.ip("rule add from 10.9.0.0/24 priority 18600 table 18600\nrule del from 10.1.0.0/31\nroute flush table 18600\nroute flush proto bgp metric 1");
    expect_eq(ports, "e1 e2 e2 e1");

    // The next run finds a table and a rule that its config no longer has.
    node.kill();
    drop((a, b, host));
    node.start_with(&Hub::config("pins: [{via: {10.255.1.1: 10.64.0.7/32}}]", &neighbors));
    let [a, _b, _host] = [1, 2, 3].map(|n| hub.dial(n));
    a.announce_with(&via(1, None), &[RACK]);
    let pinned = || node.ip("route show table all proto bgp").matches("table 186").count();
    expect_eq(
        || (pinned(), ["10.64.0.2/32", "10.64.0.7/32"].map(|it| node.route(it).is_some())),
        (0, [false, true]),
    );

    node.stop();
    let rules = node.ip("rule show");
    assert_eq!(
        (rules.matches("18600:").count(), rules.contains("18601"), pinned()),
        (1, false, 0),
        "{rules}"
    );
    assert_eq!(node.route("10.64.0.7/32"), None);
    assert!(node.nexthops().is_empty());
}

/// Runs `check` while a UDP flow from each of these ports offers more than an uplink can take.
fn under_load(node: &Node, source_ports: &[u16], check: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let bind = |&port: &u16| Ok(UdpSocket::bind(("10.0.0.1", port))?);
    let sockets: Vec<UdpSocket> = must(node.enter(|| source_ports.iter().map(bind).collect()));
    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for socket in &sockets {
            // A full send buffer paces it, and the queue lasts while the thread is not scheduled.
            scope.spawn(|| {
                while !stop.load(Ordering::Relaxed) {
                    must(socket.send_to(&[0; 200], "10.64.0.9:9"));
                }
            });
        }
        let _stop = Stop(&stop);
        check();
    });
}

#[test]
fn adaptive_weights_part_two_elephants_and_hold_under_one() {
    // The queue, which is one send buffer, has to drain within an interval.
    let uplinks = ["role: uplink, bandwidth: 2M"; 2];
    let (hub, peers) = Hub::running("adaptive_weights: {interval: 300ms}", uplinks);
    let node = &hub.node;
    node.add_address("lo", "10.0.0.1/32");
    // Under policy 3, `ip route get` hashes otherwise than the packets that it stands for.
    must(node.sysctl("net.ipv4.fib_multipath_hash_policy", "1"));
    for (n, peer) in (1..).zip(&peers) {
        node.shell(&format!("tc qdisc add dev e{n} root tbf rate 2mbit burst 4000 limit 1mb"));
        peer.announce_with(&via(n, None), &[RACK]);
    }
    node.expect_route(RACK, &["e1", "e2"]);
    let port_of = |port: u16| {
        let answer =
            node.ip(&format!("route get 10.64.0.9 from 10.0.0.1 ipproto udp sport {port} dport 9"));
        if answer.contains("dev e1") { 1 } else { 2 }
    };
    let state = || node.status().adaptive.map(|it| it.state);
    let colliding = pair_on_first_port(node, port_of);

    under_load(node, &colliding[..1], || {
        expect_eq(state, Some(AdaptiveState::Holding));
        expect_eq(|| weights(node, RACK), [1, 1]);
        assert_has(node.ctl(&format!("explain {RACK}")), "held, since moving did not relieve");
    });
    expect_eq(state, Some(AdaptiveState::Watching));
    under_load(node, &colliding, || {
        eventually(|| {
            ensure!(node.ctl("events").contains("moved weight from"), "no relief yet");
            ensure!(colliding.map(port_of) == [1, 2], "the flows still collide");
            Ok(())
        });
    });
}

/// Two source ports that hash to the first of two even members, but not close together.
fn pair_on_first_port(node: &Node, port_of: impl Fn(u16) -> u8) -> [u16; 2] {
    let first_half: Vec<u16> = (5000..5100).filter(|&port| port_of(port) == 1).collect();
    let among = |first: u8, second: u8, wanted: u8| {
        node.ip(&format!("route replace 10.64.0.9 nexthop via 10.255.1.1 weight {first} nexthop via 10.255.2.1 weight {second}"));
        must(
            first_half
                .iter()
                .copied()
                .find(|&port| port_of(port) == wanted)
                .context("no such flow"),
        )
    };
    let pair = [among(1, 5, 1), among(1, 2, 2)];
    node.ip("route del 10.64.0.9");
    pair
}

#[test]
fn weights_are_exchanged_with_frr() {
    let net = Net::cabled(&["frr:e1 a:e1", "frr:e2 a:e2", "frr:e3 b:e3"]);
    let [frr, a, b] = net.nodes(["frr", "a", "b"]);
    for (n, ours) in [(1, &a), (2, &a), (3, &b)] {
        frr.add_address(&format!("e{n}"), format!("10.255.{n}.0/31"));
        ours.add_address(&format!("e{n}"), format!("10.255.{n}.1/31"));
    }
    let config = |number: u32, links: &[u32], speed: &str| {
        let neighbor = |n| format!("{{address: 10.255.{n}.0, role: downlink, bandwidth: {speed}}}");
        let neighbors = Vec::from_iter(links.iter().map(neighbor)).join(", ");
        format!(
            "asn: {number}\nrouter_id: 10.0.0.{number}\nnetworks: [{RACK}]\nweighted_ecmp: true\nneighbors: [{neighbors}]"
        )
    };
    let frr_config = "frr defaults datacenter
route-map slow permit 1
 set extcommunity bandwidth 20
route-map fast permit 1
 set extcommunity bandwidth 80
router bgp 65000
 bgp router-id 10.0.0.9
 no bgp network import-check
 bgp bestpath as-path multipath-relax
 neighbor 10.255.1.1 remote-as external
 neighbor 10.255.2.1 remote-as external
 neighbor 10.255.3.1 remote-as external
 address-family ipv4 unicast
  network 10.65.0.0/24
  neighbor 10.255.1.1 route-map slow out
  neighbor 10.255.2.1 route-map fast out
";
    must(frr.configure(Daemon::FRR10, frr_config));
    frr.start();
    a.start_with(&config(1, &[1, 2], "50M"));
    b.start_with(&config(2, &[3], "400M"));

    expect_eq(|| weights(&a, "10.65.0.0/24"), [1, 4]);
    // FRR scales its weights, and rounds them down.
    let in_parts_of_the_least = || {
        let mut weights = weights(&frr, RACK);
        weights.sort_unstable();
        Vec::from_iter(weights.iter().map(|&it| (it as f64 / weights[0] as f64).round() as u64))
    };
    expect_eq(in_parts_of_the_least, [1, 1, 4]);
}
