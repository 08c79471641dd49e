//! Floods and stalls. Each meets a limit, while an established session carries on.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::thread;

use fabric_core::api::Request;
use fabric_core::wire::ErrorCode;
use fabricbgpd::control::{Client, MAX_CLIENTS, MAX_REQUEST_BYTES};
use ipnet::Ipv4Net;
use support::{
    Connection, Hub, PATIENCE, Peer, assert_has, ensure, eventually, expect_eq, must, open, path,
};

/// Shows that announcements and withdrawals from `peer`, the first neighbor, still get through.
#[track_caller]
fn expect_alive(hub: &Hub, peer: &Peer) {
    peer.announce(&["192.0.2.0/24"]);
    expect_eq(|| hub.node.ip("route show 192.0.2.0/24").is_empty(), false);
    peer.withdraw(&["192.0.2.0/24"]);
    expect_eq(|| hub.node.ip("route show 192.0.2.0/24").is_empty(), true);
    assert!(!peer.is_closed());
}

#[track_caller]
fn expect_at_most_files(hub: &Hub, most: usize) {
    eventually(|| {
        let open = hub.node.open_files();
        ensure!(open <= most, "{open} files are open, not at most {most}");
        Ok(())
    });
}

fn host_routes(numbers: std::ops::Range<u32>) -> Vec<Ipv4Net> {
    numbers.map(|number| Ipv4Net::new_assert((0x6400_0000 + number).into(), 32)).collect()
}

#[test]
fn an_unconfigured_address_is_turned_away_however_often_it_calls() {
    let hub = Hub::new(2);
    hub.node.start_with(&Hub::config("", &["role: uplink"]));
    let (peer, stranger) = (hub.dial(1), hub.far(2));
    let (files, lines) = (hub.node.open_files(), hub.node.log().lines().count());

    let calls =
        Vec::from_iter((0..500).map(|_| eventually(|| Connection::dial(&stranger, "10.255.2.0"))));
    expect_alive(&hub, &peer);
    for mut call in calls {
        assert!(call.exchange_opens(&open(65001)).is_err());
    }
    assert!(hub.node.status().connections_refused >= 500);
    assert!(hub.node.log().lines().count() < lines + 20, "the log is flooded too");
    expect_at_most_files(&hub, files);
}

#[test]
fn half_open_sessions_are_few_and_do_not_displace_an_established_one() {
    let hub = Hub::new(2);
    hub.node.start_with(&Hub::config("", &["role: uplink"; 2]));
    let peer = hub.dial(1);
    let files = hub.node.open_files();

    let call = |n| eventually(|| Connection::dial(&hub.far(n), &format!("10.255.{n}.0")));
    let silent = Vec::from_iter((0..200).flat_map(|_| [call(1), call(2)]));
    expect_alive(&hub, &peer);
    expect_at_most_files(&hub, files + 4);
    // A real neighbor gets in past its own dead connections.
    hub.dial(2).expect_end_of_rib();
    drop(silent);
    assert_eq!(hub.node.neighbor("10.255.1.1").counters.flaps, 0);
}

#[test]
fn a_neighbor_that_sends_without_end_starves_nobody_and_grows_nothing() {
    let (hub, [quiet, loud]) = Hub::running("", ["role: uplink", "role: downlink"]);
    let prefixes = host_routes(0..200);
    let updates = || hub.node.neighbor("10.255.2.1").counters.updates_received;
    thread::scope(|scope| {
        let judge = scope.spawn(|| {
            expect_eq(|| updates() > 1000, true);
            let memory = hub.node.memory();
            expect_alive(&hub, &quiet);
            let so_far = updates();
            expect_eq(|| updates() > so_far + 5000, true);
            assert!(
                hub.node.memory() < memory + 8192,
                "from {memory} KiB to {}",
                hub.node.memory()
            );
        });
        // Each round has attributes that were never seen before.
        for origin in (100_000..).take_while(|_| !judge.is_finished()) {
            loud.announce_with(&path(&[65002, origin]), &prefixes);
        }
    });
    assert_eq!(hub.node.flaps(), 0);
}

#[test]
fn rejected_routes_count_against_the_prefix_limit() {
    let (hub, [quiet, loud]) =
        Hub::running("", ["role: uplink", "role: external, import: reject-all, max_prefixes: 100"]);
    loud.announce(&host_routes(0..101));
    assert_eq!(loud.expect_notification().code, ErrorCode::MAX_PREFIXES);
    expect_alive(&hub, &quiet);
}

#[test]
fn control_clients_meet_limits_on_size_and_number() {
    let (hub, [peer]) = Hub::running("", ["role: uplink"]);
    let connect = || must(UnixStream::connect(hub.node.dir().join("fabricbgpd.sock")));
    let files = hub.node.open_files();

    let mut endless = connect();
    must(endless.set_write_timeout(Some(PATIENCE)));
    assert!(endless.write_all(&vec![b'['; 16 << 20]).is_err());
    let mut reply = [0; 200];
    let length = must(endless.read(&mut reply));
    assert_has(
        String::from_utf8_lossy(&reply[..length]),
        &format!("at most {MAX_REQUEST_BYTES} bytes"),
    );

    let _silent = Vec::from_iter((0..4 * MAX_CLIENTS).map(|_| connect()));
    assert_eq!(hub.node.status().established, 1);
    assert!(hub.node.open_files() <= files + MAX_CLIENTS + 1);
    expect_alive(&hub, &peer);
}

#[test]
fn readers_that_stall_delay_only_themselves() {
    const ROUTES: u32 = 500_000;
    let hub = Hub::new(2);
    hub.node.write("big.yaml", &Hub::config("", &["role: uplink, export: reject-all"; 2]));
    let piped =
        |program: &str, args: &[&str]| {
            must(hub.node.spawn(
                Command::new(program).args(args).stdout(Stdio::piped()).stderr(Stdio::piped()),
            ))
        };
    let mut daemon = piped("fabricbgpd", &["--config", "/run/big.yaml"]);
    let (source, watcher) = (hub.dial(2), hub.dial(1));
    watcher.announce(&["192.0.2.0/24"]);
    source.announce(&host_routes(0..ROUTES));
    expect_eq(|| hub.node.status().kernel.routes, ROUTES as usize + 1);

    let socket = hub.node.dir().join("fabricbgpd.sock");
    let client = Client::new(&socket);
    // Each reload logs a line, until the pipe and the queue behind it are full.
    let loses_lines = |_| {
        for _ in 0..1000 {
            must(client.call(Request::Reload {
                dry_run: false,
                confirm_within_ms: None,
                defer_resets: false,
            }));
        }
        must(client.status()).warnings.concat().contains("log lines were lost")
    };
    assert!((0..20).any(loses_lines), "20,000 lines have fitted into the pipe and the queue");
    let mut dump = piped("fabricctl", &["--json", "routes"]);
    let _deaf = Vec::from_iter((0..MAX_CLIENTS / 2).map(|_| {
        let mut stream = must(UnixStream::connect(&socket));
        must(stream.write_all(b"{\"events\":{\"after\":0}}\n"));
        stream
    }));
    // After its first byte, it is stuck on a full pipe.
    must(dump.stdout.as_mut().unwrap().read_exact(&mut [0]));

    watcher.withdraw(&["192.0.2.0/24"]);
    expect_eq(|| hub.node.run("ip", &["route", "get", "192.0.2.1"]).is_err(), true);
    assert_eq!((hub.node.status().established, hub.node.flaps()), (2, 0));
    for child in [&mut dump, &mut daemon] {
        must(child.kill());
        must(child.wait());
    }
}
