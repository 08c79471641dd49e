//! Who gets a session: MD5 keys, TTL security, dynamic neighbors and expected hosts.

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use fabric_core::api::State;
use support::{
    Connection, Context, Hub, Net, Node, Peer, assert_has, eventually, expect_eq, must, open,
    parse, path,
};

fn config(number: u32, neighbor: &str) -> String {
    format!(
        "{{name: node{number}, asn: 6500{number}, router_id: 10.0.0.{number},
          networks: [10.0.0.{number}/32], neighbors: [{{role: lateral, {neighbor}}}]}}"
    )
}

/// `a` has 10.255.0.1 and `b` has 10.255.0.2, on a port named `e1`.
fn pair() -> (Net, [Node; 2]) {
    let net = Net::cabled(&["a:e1 b:e1"]);
    let [a, b] = net.nodes(["a", "b"]);
    a.add_address("e1", "10.255.0.1/24");
    b.add_address("e1", "10.255.0.2/24");
    (net, [a, b])
}

#[track_caller]
fn expect_reason(node: &Node, part: &str) {
    eventually(|| {
        let reason = node.neighbors().remove(0).reason;
        reason.as_ref().and_then(|it| it.find(part)).with_context(|| format!("it says {reason:?}"))
    });
}

#[test]
fn a_wrong_or_missing_key_gets_no_session_and_says_so() {
    let (right, wrong) = ("md5_key_file: right", "md5_key_file: wrong");
    let keys = [(wrong, right), ("", right), (right, "")];
    let peers = [["address: 10.255.0.2", "address: 10.255.0.1"], ["interface: e1"; 2]];
    let case = |[to_b, to_a]: [&str; 2], (dialer_key, listener_key): (&str, &str)| {
        let (_net, [a, b]) = pair();
        let dialer = |key| config(1, &format!("{to_b}, {key}"));
        let listener = |key| config(2, &format!("{to_a}, passive: true, {key}"));
        for node in [&a, &b] {
            node.write("right", "correct horse\n");
            node.write("wrong", "battery staple\n");
        }
        b.start_with(&listener(listener_key));
        a.start_with(&dialer(dialer_key));
        // The kernel drops such a SYN, so only a side with a key or a dial has anything to go by.
        expect_reason(&a, "MD5");
        if !listener_key.is_empty() {
            expect_reason(&b, "MD5");
        }
        assert_eq!((a.status().established, a.flaps()), (0, 0));

        let reloads = b.reload(&listener(right)) + &a.reload(&dialer(right));
        a.expect_route("10.0.0.2/32", &["e1"]);
        let commands = a.shell("for it in status neighbors events; do fabricctl --json $it; done");
        let shown = [reloads, commands, a.log(), b.log()].concat();
        assert!(!shown.contains("horse") && !shown.contains("staple"), "{shown}");
    };
    std::thread::scope(|scope| {
        for peers in peers {
            keys.into_iter().for_each(|keys| drop(scope.spawn(move || case(peers, keys))));
        }
    });
}

/// The kernel completes a call that comes between `listen` and the setting of the key.
#[test]
fn a_caller_without_the_key_does_not_slip_in_while_the_daemon_starts() {
    let hub = Hub::new(1);
    hub.node.write("key", "correct horse\n");
    let config = Hub::config("", &["role: uplink, md5_key_file: key"]);
    for _ in 0..3 {
        let call = || loop {
            match TcpStream::connect_timeout(&parse("10.255.1.0:179"), Duration::from_secs(1)) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {}
                outcome => return Ok(outcome.ok()),
            }
        };
        let far = hub.far(1);
        let stream = std::thread::scope(|scope| {
            let caller = scope.spawn(|| must(far.enter(call)));
            hub.node.start_with(&config);
            caller.join().unwrap()
        });
        let session = stream.map(|it| Peer::establish(Connection::new(it)?, &open(65001)));
        assert!(!matches!(session, Some(Ok(_))), "it has a session");
        hub.node.stop();
    }
}

#[test]
fn the_keys_outlast_a_reload_that_cannot_listen() {
    let (_net, [a, b]) = pair();
    [&a, &b].into_iter().for_each(|node| node.write("key", "correct horse\n"));
    let listener = config(2, "address: 10.255.0.1, passive: true, md5_key_file: key");
    b.start_with(&listener);
    let _occupant = must(b.enter(|| Ok(TcpListener::bind("0.0.0.0:1179")?)));
    b.write("fabricbgpd.yaml", &listener.replacen('{', "{listen: {port: 1179}, ", 1));
    assert_has(b.ctl_fails("reload"), "cannot listen on TCP port 1179");
    a.start_with(&config(1, "address: 10.255.0.2, md5_key_file: key"));
    a.expect_route("10.0.0.2/32", &["e1"]);
}

#[test]
fn ttl_security_needs_it_on_both_sides() {
    let (_net, [a, b]) = pair();
    b.start_with(&config(2, "address: 10.255.0.1, ttl_security: true"));
    a.start_with(&config(1, "address: 10.255.0.2"));
    // Its own dial and the call from `a` both fail, and either may be the last to do so.
    expect_reason(&b, "TTL");
    assert_eq!((b.status().established, b.flaps()), (0, 0));

    a.reload(&config(1, "address: 10.255.0.2, ttl_security: true"));
    b.expect_route("10.0.0.1/32", &["e1"]);
}

#[test]
fn ttl_security_refuses_a_caller_from_further_away() {
    let hub = Hub::new(1);
    hub.node.start_with(&Hub::config("", &["role: uplink, ttl_security: true"]));
    let call_with = |ttl| {
        hub.far(1).sysctl("net.ipv4.ip_default_ttl", ttl)?;
        Peer::establish(Connection::dial(&hub.far(1), "10.255.1.0")?, &open(65001))
    };
    assert!(call_with("254").is_err());
    eventually(|| call_with("255"));
}

#[test]
fn dynamic_neighbors_are_capped_and_are_no_transit() {
    let hub = Hub::new(3);
    let config = |keys| {
        format!(
            "{{asn: 65000, router_id: 10.0.0.1,
              neighbors: [{{prefix: 10.255.0.0/16, role: downlink, {keys}}}]}}"
        )
    };
    hub.node.start_with(&config("max_neighbors: 2"));
    let (first, second) = (hub.dial(1), hub.dial(2));
    let third = || Peer::establish(Connection::dial(&hub.far(3), "10.255.3.0")?, &open(65003));
    assert!(third().is_err());
    assert_eq!(hub.node.status().connections_refused, 1);

    first.announce_with(&path(&[65001, 7]), &["10.7.0.0/24"]);
    first.announce_with(&path(&[65001, 65001]), &["10.1.0.0/24"]);
    second.expect_only(&["10.1.0.0/24"]);
    assert_eq!(hub.node.route("10.7.0.0/24"), None);

    hub.node.reload(&config("max_neighbors: 3, transit: true"));
    hub.node.expect_route("10.7.0.0/24", &["e1"]);
    let _third = eventually(third);
    assert!(!first.is_closed() && !second.is_closed());

    drop(second);
    let names = || Vec::from_iter(hub.node.neighbors().into_iter().map(|it| it.name));
    expect_eq(names, ["10.255.1.1", "10.255.3.1"]);
}

#[test]
fn a_port_that_leads_to_the_wrong_host_says_so() {
    let (_net, [a, b]) = pair();
    a.start_with(&config(1, "interface: e1, expect_host: node4"));
    b.start_with(&config(2, "interface: e1, expect_host: node1"));
    a.expect_converged();
    b.expect_converged();

    for command in ["neighbors", "status", "events"] {
        assert_has(a.ctl(command), "e1: expected node4, found node2");
        assert!(!b.ctl(command).contains("expected"));
    }
    assert_eq!(a.neighbor("e1").state, State::Established);
}
