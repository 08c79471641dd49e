//! Bad links, between real daemons. `interop bad-links` measures how soon they are taken out.

use std::net::UdpSocket;

use fabric_core::api::{Bfd, Fault, Quarantine, Sign};
use support::{
    Clos, Daemon, Features, Net, Node, Signal, assert_has, eventually, expect_eq, expect_no_loss,
    must,
};

const OURS: Daemon = Daemon::OURS;
/// Slow enough for a busy machine.
const WITH_BFD: Features = Features { bfd_ms: Some(300), ..Features::NONE };

fn cable(leaf: &str, spine: &str) -> [String; 2] {
    [leaf, spine].map(str::to_owned)
}

fn expect_quarantine(node: &Node, neighbor: &str, wanted: Quarantine) {
    expect_eq(|| node.neighbor(neighbor).link.quarantine, wanted);
}

#[test]
fn loss_in_either_direction_takes_a_link_to_frr_or_bird_out_both_ways_until_it_ends() {
    let spines = [OURS, Daemon::FRR10, Daemon::BIRD3, OURS];
    let mut clos = Clos::running(&spines, &[OURS; 2], WITH_BFD);
    clos.expect_quiet();
    let lossy =
        [("leaf1", "spine2"), ("spine3", "leaf1"), ("spine2", "leaf2"), ("leaf2", "spine3")];
    for (from, to) in lossy {
        clos.lose(from, to, 30);
        clos.failed.insert(cable(from.min(to), from.max(to)));
    }
    let leaves = clos.nodes(["leaf1", "leaf2"]);
    for (leaf, other) in leaves.iter().zip(["10.0.0.2/32", "10.0.0.1/32"]) {
        expect_quarantine(leaf, "spine2", Quarantine::Quarantined);
        expect_quarantine(leaf, "spine3", Quarantine::Quarantined);
        leaf.expect_route(other, &["spine1", "spine4"]);
    }
    expect_no_loss(clos.traffic("leaf1", "leaf2"));
    assert_has(leaves[0].ctl("neighbors"), "spine2: quarantined: the link ");
    assert_has(leaves[0].ctl("status"), "spine3: quarantined: the link ");
    assert!(leaves[0].neighbor("spine2").link.loss_percent > Some(0.0));

    for (from, to) in lossy {
        must(clos.node(to).pass_incoming(from));
    }
    clos.failed.clear();
    clos.expect_shortest_paths();
    assert_has(leaves[0].ctl("events --topic quarantine"), "spine2: back in use");
    assert_eq!(leaves[0].neighbor("spine1").link.polls_lost, 0);
}

/// The far leaf hears of it from a spine that is not ours.
#[test]
fn a_link_that_flaps_stays_out_until_it_is_released_and_an_exempt_one_never_goes() {
    let mut clos = Clos::running(&[Daemon::FRR10, Daemon::BIRD2], &[OURS; 2], Features::NONE);
    clos.change("leaf1", |router| router.more = "quarantine: {probation: 1h}".into());
    let [leaf1, leaf2] = clos.nodes(["leaf1", "leaf2"]);
    let flap_thrice = |spine: &str| {
        for _ in 0..3 {
            leaf1.cut(spine);
            expect_eq(|| leaf1.status().established, 1);
            leaf1.restore(spine);
            clos.expect_quiet();
        }
    };
    for (spine, other) in [("spine1", "spine2"), ("spine2", "spine1")] {
        flap_thrice(spine);
        let link = leaf1.neighbor(spine).link;
        assert_eq!(
            (link.quarantine, link.sign, link.flaps),
            (Quarantine::Quarantined, Some(Sign::Flaps), 3)
        );
        leaf1.expect_route("10.0.0.2/32", &[other]);
        leaf2.expect_route("10.0.0.1/32", &[other]);
        assert_has(leaf1.ctl(&format!("release {spine}")), "Released");
        clos.expect_shortest_paths();
    }

    leaf1.ctl("exempt spine1");
    leaf1.restart();
    clos.expect_quiet();
    flap_thrice("spine1");
    clos.expect_shortest_paths();
    assert_has(leaf1.ctl("neighbors"), "spine1: the link flaps, but is exempt");
    leaf1.ctl("exempt spine1 --undo");
    leaf1.expect_route("10.0.0.2/32", &["spine2"]);
}

#[test]
fn releasing_one_session_of_a_numbered_link_releases_the_other() {
    let mut clos =
        Clos::running(&[OURS; 2], &[OURS; 2], Features { numbered: true, ..Features::NONE });
    clos.change("leaf1", |router| router.more = "quarantine: {probation: 1h}".into());
    let leaf = clos.node("leaf1");
    for _ in 0..3 {
        leaf.cut("spine1");
        expect_eq(|| leaf.status().established, 2);
        leaf.restore("spine1");
        clos.expect_quiet();
    }
    let quarantined = || {
        let neighbors = leaf.neighbors().into_iter();
        Vec::from_iter(neighbors.filter(|it| it.link.quarantine == Quarantine::Quarantined))
    };
    assert_eq!(quarantined().len(), 2);
    leaf.ctl(&format!("release {}", quarantined()[0].name));
    assert_eq!(quarantined(), []);
}

#[test]
fn a_leaf_whose_uplinks_are_all_lossy_keeps_forwarding_on_them_all() {
    let features = Features { numbered: true, ..WITH_BFD };
    let clos = Clos::running(&[OURS; 2], &[OURS; 2], features);
    let leaf = clos.node("leaf1");
    clos.expect_quiet();
    let are_all =
        |wanted| leaf.neighbors().iter().filter(|it| it.link.quarantine == wanted).count();
    clos.lose("leaf1", "spine1", 25);
    expect_eq(|| are_all(Quarantine::Quarantined), 2);
    leaf.expect_route("fd00::2/128", &["spine2"]);

    clos.lose("leaf1", "spine2", 25);
    expect_eq(|| are_all(Quarantine::Spared), 4);
    leaf.expect_route("10.0.0.2/32", &["spine1", "spine2"]);
    leaf.expect_ping("10.0.0.1", "10.0.0.2");
}

fn start(node: &Node, number: u32, neighbors: &str) {
    node.start_with(&format!(
        "asn: 6500{number}\nrouter_id: 10.0.0.{number}\ntimers: {{hold: 3s}}\nneighbors: [{neighbors}]"
    ));
}

/// A veth counts no errors. A VXLAN device does, for each packet that claims congestion outside
/// and knows no ECN inside.
#[test]
fn a_port_that_counts_errors_is_taken_out() {
    let net = Net::cabled(&["a:e1 b:e1", "a:e2 b:e2"]);
    let [a, b] = net.nodes(["a", "b"]);
    for (node, number) in [(&a, 1), (&b, 2)] {
        node.add_address("e2", format!("10.255.0.{number}/24"));
        let remote = 3 - number;
        node.ip(&format!("link add x up type vxlan id 7 dstport 4789 remote 10.255.0.{remote}"));
        start(node, number, "{interface: 'e1,x', role: lateral}");
    }
    a.expect_converged();
    let socket = must(b.enter(|| Ok(UdpSocket::bind("0.0.0.0:0")?)));
    must(socket2::SockRef::from(&socket).set_tos_v4(3));
    let frame = [&[8, 0, 0, 0, 0, 0, 7, 0][..], &[2; 12], &[8, 0, 0x45], &[0; 19]].concat();
    let link = eventually(|| {
        socket.send_to(&frame, "10.255.0.1:4789")?;
        let link = a.neighbor("x").link;
        support::ensure!(link.quarantine == Quarantine::Quarantined, "{link:?}");
        Ok(link)
    });
    assert!(link.sign == Some(Sign::Errors) && link.errors >= Some(3), "{link:?}");
}

#[test]
fn each_fault_that_bgp_shows_only_as_silence_is_called_by_its_name() {
    let ports = ["key", "nokey", "oneway", "silent", "asn", "mtu", "good"];
    let net = Net::cabled(&ports.map(|port| format!("a:{port} b:{port}")));
    let [a, b] = net.nodes(["a", "b"]);
    a.write("key", "one");
    b.write("key", "another");
    b.ip("link set dev mtu mtu 1400");
    let plain = "{interface: 'oneway,silent,mtu,good', role: lateral}, {interface: key, role: lateral, md5_key_file: key}";
    start(
        &a,
        1,
        &format!(
            "{plain}, {{interface: nokey, role: lateral}}, {{interface: asn, role: lateral, remote_asn: 7}}"
        ),
    );
    start(
        &b,
        2,
        &format!(
            "{plain}, {{interface: nokey, role: lateral, md5_key_file: key}}, {{interface: asn, role: lateral}}"
        ),
    );
    expect_eq(|| a.status().established, 4);
    must(b.drop_incoming("oneway", ""));
    [&a, &b].iter().for_each(|node| must(node.drop_incoming("silent", "")));

    let faults = |node: &Node| ports.map(|port| node.neighbor(port).link.fault);
    use Fault::*;
    let at_a = [
        Some(Md5Key),
        Some(Md5Key),
        Some(OneWay),
        Some(Silent),
        Some(WrongAsn),
        Some(UnequalMtus),
        None,
    ];
    expect_eq(|| faults(&a), at_a);
    expect_eq(|| faults(&b), at_a.map(|it| if it == Some(OneWay) { Some(Silent) } else { it }));
    let shown = a.ctl("neighbors");
    for name in [
        "key: wrong MD5 key",
        "oneway: one-way link",
        "asn: wrong ASN",
        "1500/1400",
        "mtu: unequal MTUs: 1500 here, and 1400",
    ] {
        assert_has(&shown, name);
    }
    assert_has(b.ctl("status"), "mtu: unequal MTUs: 1400 here, and 1500");

    b.ip("link set dev mtu mtu 1500");
    must(b.pass_incoming("oneway"));
    a.ctl("reset mtu");
    expect_eq(|| ["mtu", "oneway"].map(|port| a.neighbor(port).link.mtu.neighbor), [Some(1500); 2]);
    assert_eq!(faults(&a)[2], None);
}

#[test]
fn a_neighbor_that_hangs_and_is_killed_or_that_stops_cleanly_is_no_flap_but_a_silence_is() {
    let mut clos = Clos::running(&[OURS, Daemon::BIRD2], &[OURS], WITH_BFD);
    let [leaf, ours, bird] = clos.nodes(["leaf1", "spine1", "spine2"]);
    let expect_bfd_down =
        || expect_eq(|| leaf.neighbors().iter().all(|it| it.bfd == Bfd::Down), true);
    let flaps = || ["spine1", "spine2"].map(|name| leaf.neighbor(name).link.flaps);
    clos.expect_quiet();
    must(ours.signal(Signal::SIGSTOP));
    bird.stop();
    expect_bfd_down();
    ours.kill();
    [&ours, &bird].iter().for_each(|node| node.start());
    clos.expect_quiet();
    assert_eq!(flaps(), [0, 0]);

    ["spine1", "spine2"].iter().for_each(|spine| clos.silence("leaf1", spine));
    expect_bfd_down();
    ["spine1", "spine2"].iter().for_each(|spine| clos.unsilence("leaf1", spine));
    clos.expect_quiet();
    assert_eq!(flaps(), [1, 1]);
}

/// BIRD makes a new BFD session after each failure, and drops the Polls that name the old one.
#[test]
fn our_own_stall_is_no_flap_of_the_link() {
    let clos = Clos::running(&[Daemon::BIRD2, Daemon::BIRD3], &[OURS], WITH_BFD);
    let [leaf, spines @ ..] = clos.nodes(["leaf1", "spine1", "spine2"]);
    for _ in 0..4 {
        clos.expect_quiet();
        expect_eq(|| leaf.neighbors().iter().all(|it| it.bfd == Bfd::Up), true);
        must(leaf.signal(Signal::SIGSTOP));
        expect_eq(|| spines.iter().all(|it| it.ports_to("10.0.0.1/32").is_empty()), true);
        must(leaf.signal(Signal::SIGCONT));
        clos.expect_shortest_paths();
    }
    clos.expect_quiet();
    assert_eq!(["spine1", "spine2"].map(|name| leaf.neighbor(name).link.flaps), [0, 0]);
}
