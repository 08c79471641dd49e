//! Neighbors that are old, odd, rude or slow.

use std::thread;
use std::time::Duration;

use fabric_core::types::{Asn, PerFamily};
use fabric_core::wire::{Capabilities, Codec, ErrorCode, Message, Open};
use support::{Connection, Hub, Net, Peer, assert_has, expect_eq, must, open, path};

#[test]
fn ibgp_keeps_its_split_horizon() {
    let hub = Hub::new(3);
    let internal = "role: lateral, remote_asn: 65000";
    hub.node.start_with(&Hub::config("", &[internal, internal, "role: downlink"]));
    let [first, second] = [1, 2].map(|n| {
        let open = Open { asn: Asn(65000), ..open(65000 + n) };
        Peer::dial(&hub.far(n), &format!("10.255.{n}.0"), &open)
    });
    let external = hub.dial(3);

    first.announce(&["10.1.0.0/24"]);
    hub.node.expect_route("10.1.0.0/24", &["e1"]);
    let (_, sent_out) = external.expect_route("10.1.0.0/24");
    assert_eq!((sent_out.as_path.to_string().as_str(), sent_out.local_pref), ("65000", None));

    external.announce(&["10.3.0.0/24"]);
    let (_, sent_in) = second.expect_route("10.3.0.0/24");
    assert_eq!((sent_in.as_path.to_string().as_str(), sent_in.local_pref), ("65003", Some(100)));
    assert!(!second.ever_heard("10.1.0.0/24"));
}

#[test]
fn four_byte_asns_survive_a_neighbor_that_has_only_two() {
    let hub = Hub::new(2);
    hub.node.start_with(&Hub::config("", &["role: downlink"; 2]));
    let old = Open {
        capabilities: Capabilities { four_byte_asn: false, ..open(1).capabilities },
        ..open(65001)
    };
    let (old, new) = (Peer::dial(&hub.far(1), "10.255.1.0", &old), hub.dial(2));

    old.announce_with(&path(&[65001, 4200000001]), &["10.1.0.0/24"]);
    new.announce_with(&path(&[65002, 4200000002]), &["10.2.0.0/24"]);

    assert_eq!(new.expect_route("10.1.0.0/24").1.as_path.to_string(), "65000 65001 4200000001");
    assert_eq!(old.expect_route("10.2.0.0/24").1.as_path.to_string(), "65000 65002 4200000002");
}

#[test]
fn a_neighbor_that_offers_only_ipv4_and_only_dials_in_works() {
    let hub = Hub::new(1);
    hub.node.start_with(
        r#"
asn: 4200000001
router_id: 10.0.0.1
networks: [10.0.0.1/32, "fd00:64::/64"]
neighbors: [{address: 10.255.1.1, remote_asn: 4200001000, role: uplink}]"#,
    );
    let families = PerFamily([true, false]);
    let capabilities = Capabilities { families, four_byte_asn: true, ..Capabilities::default() };
    let peer = Peer::dial(&hub.far(1), "10.255.1.0", &Open { capabilities, ..open(4200001000) });

    peer.announce(&["10.1.0.0/24"]);
    hub.node.expect_route("10.1.0.0/24", &["e1"]);
    peer.expect_only(&["10.0.0.1/32"]);
    assert_eq!(peer.expect_route("10.0.0.1/32").0.to_string(), "10.255.1.0");
}

#[test]
fn a_collision_in_any_order_leaves_the_higher_ids_connection() {
    for (peer_id, theirs_first) in
        [("9.0.0.1", false), ("9.0.0.1", true), ("11.0.0.1", false), ("11.0.0.1", true)]
    {
        let hub = Hub::new(1);
        let listener = Connection::listen(&hub.far(1));
        hub.node.start_with(&Hub::config("", &["role: uplink"]).replace("passive: true, ", ""));
        let theirs = must(Connection::accept(&listener));
        let ours = must(Connection::dial(&hub.far(1), "10.255.1.0"));
        let open = Open {
            router_id: fabric_core::types::RouterId(support::parse(peer_id)),
            ..open(65001)
        };

        let mut both = [theirs, ours];
        for index in if theirs_first { [0, 1] } else { [1, 0] } {
            must(both[index].exchange_opens(&open));
        }
        if peer_id == "11.0.0.1" {
            both.reverse();
        }
        let [mut winner, mut loser] = both;

        let last_words = std::iter::from_fn(|| loser.receive().ok()).last();
        assert_eq!(last_words, Some(Message::Notification(ErrorCode::CONNECTION_COLLISION.into())));
        must(winner.exchange_keepalives());
        expect_eq(|| hub.node.status().established, 1);
    }
}

#[test]
fn two_daemons_started_together_get_one_session() {
    let net = Net::cabled(&["a:e1 b:e1"]);
    let [a, b] = net.nodes(["a", "b"]);
    for (node, own, far) in [(&a, 2, 3), (&b, 3, 2)] {
        node.add_address("e1", format!("10.255.0.{own}/31"));
        let config = format!(
            "{{asn: {own}, router_id: 10.0.0.{own}, networks: [10.0.0.{own}/32],
              neighbors: [{{address: 10.255.0.{far}, role: lateral}}]}}"
        );
        must(node.configure(support::Daemon::OURS, &config));
    }
    for _ in 0..100 {
        net.start();
        a.expect_route("10.0.0.3/32", &["e1"]);
        expect_eq(|| a.shell("ss -Htn state established").lines().count(), 1);
        assert_eq!((a.flaps(), b.flaps()), (0, 0));
        a.stop();
        b.stop();
    }
}

/// An UPDATE from neighbor 1 for 10.1.N.0/24, with this ORIGIN and one more attribute.
fn update(number: u8, origin: u8, more: &[u8]) -> Vec<u8> {
    let usual = [0x40, 1, 1, origin, 0x40, 2, 6, 2, 1, 0, 0, 0xfd, 0xe9, 0x40, 3, 4, 10, 255, 1, 1];
    [&[0, 0, 0, (usual.len() + more.len()) as u8][..], &usual, more, &[24, 10, 1, number]].concat()
}

#[test]
fn bad_attributes_cost_the_route_but_never_the_session() {
    let (hub, [sender, listener]) = Hub::running("", ["role: downlink"; 2]);
    sender.announce(&["10.1.1.0/24", "10.1.2.0/24"]);
    listener.expect_only(&["10.1.1.0/24", "10.1.2.0/24"]);

    let (short_communities, junk) = ([0xc0, 8, 3, 1, 2, 3], [0xc0, 222, 3, 0xde, 0xad, 0xff]);
    sender.send_raw_update(&update(1, 0, &short_communities));
    sender.send_raw_update(&update(2, 7, &[]));
    sender.send_raw_update(&update(3, 0, &junk));

    listener.expect_only(&["10.1.3.0/24"]);
    hub.node.expect_no_route("10.1.1.0/24");
    hub.node.expect_no_route("10.1.2.0/24");
    assert_eq!(*listener.expect_route("10.1.3.0/24").1.rare.unwrap().unknown[0].value, junk[3..]);
    assert!(!sender.is_closed());
}

#[test]
fn an_unknown_attribute_passes_on_as_partial_unless_told_not_to() {
    for keep in [true, false] {
        let hub = Hub::new(2);
        hub.node.start_with(&Hub::config(
            &format!("keep_unknown_attributes: {keep}"),
            &["role: downlink"; 2],
        ));
        let (sender, mut listener) = (hub.dial(1), established(&hub, 2));
        sender.send_raw_update(&update(3, 0, &[0xc0, 222, 3, 0xde, 0xad, 0xff]));

        let mut bytes = Vec::new();
        while !bytes.windows(4).any(|window| window == [24, 10, 1, 3]) {
            let mut byte = [0];
            must(std::io::Read::read_exact(&mut listener.stream, &mut byte));
            bytes.extend(byte);
        }
        assert_eq!(bytes.windows(4).any(|window| window == [0xe0, 222, 3, 0xde]), keep);
        assert_eq!(bytes.windows(2).any(|window| window == [0xde, 0xad]), keep);
    }
}

/// A session that nothing reads or keeps alive.
fn established(hub: &Hub, n: u32) -> Connection {
    support::eventually(|| {
        let mut connection = Connection::dial(&hub.far(n), &format!("10.255.{n}.0"))?;
        connection.exchange_opens(&open(65000 + n))?;
        connection.exchange_keepalives()?;
        Ok(connection)
    })
}

#[test]
fn a_deaf_neighbor_is_closed_and_a_slow_one_is_kept() {
    let hub = Hub::new(4);
    // With small socket buffers, a small table is enough to fill them.
    must(hub.node.sysctl("net.ipv4.tcp_wmem", "4096 16384 16384"));
    [3, 4].iter().for_each(|&n| must(hub.far(n).sysctl("net.ipv4.tcp_rmem", "4096 8192 8192")));
    let impatient = "role: downlink, timers: {keepalive: 1s, hold: 4s, send_hold: 5s}";
    hub.node
        .start_with(&Hub::config("", &["role: downlink", "role: downlink", impatient, impatient]));
    let (feeder, quick) = (hub.dial(1), hub.dial(2));
    let (mut deaf, mut slow) = (established(&hub, 3), established(&hub, 4));
    let table: Vec<_> = (0..40_000).map(|n| format!("10.1.{}.{}/32", n / 256, n % 256)).collect();

    let deaf_is_gone = || hub.node.neighbor("10.255.3.1").counters.flaps == 1;

    thread::scope(|scope| {
        let churn = scope.spawn(|| {
            feeder.announce(&table);
            quick.expect_only(&table);
            let memory = hub.node.memory();
            (1..=4).for_each(|round| feeder.announce_with(&path(&[65001, round]), &table));
            feeder.announce(&["10.2.0.0/24"]);
            quick.expect_route("10.2.0.0/24");
            assert!(hub.node.memory() < 2 * memory, "{memory} KiB grew to {}", hub.node.memory());
            expect_eq(deaf_is_gone, true);
        });
        while !churn.is_finished() {
            _ = deaf.send(Codec::keepalive);
            must(slow.send(Codec::keepalive));
            must(slow.receive());
            thread::sleep(Duration::from_millis(250));
        }
    });

    assert_has(hub.node.neighbor("10.255.3.1").last_error.unwrap().to_lowercase(), "send hold");
    assert_eq!(hub.node.flaps(), 1);
}
