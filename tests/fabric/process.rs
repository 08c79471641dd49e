//! The daemon as a process: its supervisor, its log, its neighbors on the machine, its sockets.

use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};

use support::*;

const ALONE: &str = "asn: 65001\nrouter_id: 10.0.0.1\n";

fn alone() -> (Net, Node) {
    let mut net = Net::default();
    let node = net.add("leaf");
    (net, node)
}

/// A daemon on 10.1.0.0 with one neighbor, 10.1.0.1, that the test plays.
fn pair(settings: &str) -> (Net, Node, Node) {
    let net = Net::cabled(&["leaf:up1 far:down1"]);
    let [leaf, far] = net.nodes(["leaf", "far"]);
    leaf.add_address("up1", "10.1.0.0/31");
    far.add_address("down1", "10.1.0.1/31");
    leaf.start_with(&format!(
        "{ALONE}neighbors: [{{address: 10.1.0.1, role: uplink, {settings}}}]"
    ));
    (net, leaf, far)
}

#[test]
fn systemd_hears_of_the_start_the_watchdog_and_the_stop() {
    let (_net, leaf) = alone();
    must(leaf.configure(Daemon::OURS, ALONE));
    let systemd = must(UnixDatagram::bind(leaf.dir().join("notify")));
    must(systemd.set_read_timeout(Some(PATIENCE)));
    let next = || {
        let mut buffer = [0; 64];
        let length = support::eventually(|| Ok(systemd.recv(&mut buffer)?));
        String::from_utf8_lossy(&buffer[..length]).trim().to_owned()
    };
    let mut command = Command::new("sh");
    command.args(["-c", "WATCHDOG_PID=$$ exec fabricbgpd --config /run/fabricbgpd.yaml"]);
    command
        .env("NOTIFY_SOCKET", "/run/notify")
        .env("WATCHDOG_USEC", "300000")
        .stderr(Stdio::null());
    let mut daemon = must(leaf.spawn(&mut command));

    assert_eq!([next(), next(), next()], ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);
    leaf.ctl("stop");
    assert_eq!(std::iter::repeat_with(next).find(|it| it != "WATCHDOG=1").unwrap(), "STOPPING=1");
    assert!(must(daemon.wait()).success());
    assert!(!leaf.dir().join("fabricbgpd.sock").exists());
}

#[test]
fn the_log_turns_to_json_on_sighup_and_a_bad_file_is_reported_there() {
    let (_net, leaf) = alone();
    leaf.start_with(ALONE);
    for (config, logged) in [("log: {format: json}", "reloaded"), ("max_paths: 0", "not reloaded")]
    {
        must(leaf.configure(Daemon::OURS, &format!("{ALONE}{config}")));
        must(leaf.signal(Signal::SIGHUP));
        leaf.expect_log(logged);
    }
    let last: serde_json::Value = must(serde_json::from_str(leaf.log().lines().last().unwrap()));
    assert_eq!((&last["level"], &last["topic"]), (&"WARN".into(), &"config".into()));
    assert!(last["message"].as_str().unwrap().contains("fabricbgpd.yaml:3"), "{last}");
}

#[test]
fn a_second_daemon_stops_before_it_touches_the_firsts_routes() {
    let (_net, leaf, far) = pair("passive: true");
    let peer = Peer::dial(&far, "10.1.0.0", &open(65002));
    peer.announce(&["10.64.0.0/24"]);
    leaf.expect_route("10.64.0.0/24", &["up1"]);
    for (socket, cause) in [("fabricbgpd.sock", "fabricbgpd.sock"), ("other.sock", "port 179")] {
        let said = leaf.shell(&format!(
            "fabricbgpd --config /run/fabricbgpd.yaml --socket /run/{socket} 2>&1 || echo status $?"
        ));
        assert!(said.contains(cause) && said.ends_with("status 1\n"), "{said}");
    }
    assert_eq!(leaf.ports_to("10.64.0.0/24"), ["up1"]);
    assert_eq!(leaf.status().established, 1);
}

#[test]
fn sessions_are_marked_as_network_control_and_stay_on_their_link() {
    for (settings, ttl) in
        [("remote_asn: 65002", 1), ("remote_asn: 65002, ttl_security: true", 255)]
    {
        let (_net, _leaf, far) = pair(settings);
        must(far.sysctl("net.ipv4.ip_default_ttl", "255"));
        far.shell(&format!(
            "nft 'table ip check {{ chain in {{ type filter hook input priority 0; \
             tcp flags & psh == psh ip dscp != cs6 drop; tcp flags & psh == psh ip ttl != {ttl} drop; }}; }}'"
        ));
        drop(Peer::accept(&far, &open(65002)));
        drop(Peer::dial(&far, "10.1.0.0", &open(65002)));
    }
}

#[test]
fn links_that_share_a_link_local_address_each_have_their_own_md5_key() {
    let net = Net::cabled(&["a:e1 b:e1", "a:e2 b:e2", "a:e3 b:e3"]);
    let [a, b] = net.nodes(["a", "b"]);
    for (node, number, passive) in [(&a, 1, true), (&b, 2, false)] {
        for port in ["e1", "e2", "e3"] {
            node.ip(&format!("address flush dev {port}\naddress add fe80::{number}/64 dev {port}"));
        }
        node.write("one", "first key");
        node.write("two", "second key");
        node.start_with(&format!(
            "asn: 6500{number}\nrouter_id: 10.0.0.{number}\nneighbors:\n\
             - {{interface: e1, role: lateral, passive: {passive}, md5_key_file: one}}\n\
             - {{interface: e2, role: lateral, passive: {passive}, md5_key_file: two}}\n\
             - {{interface: e3, role: lateral, passive: {passive}}}\n"
        ));
    }
    a.expect_converged();
    let sockets = a.shell("ss --tcp --info --oneline --no-header state established");
    for (port, signed) in [("%e1", true), ("%e2", true), ("%e3", false)] {
        let socket = sockets.lines().find(|line| line.contains(port)).expect(port);
        assert_eq!(socket.contains("md5keys"), signed, "{socket}");
    }
}

#[test]
fn port_ranges_for_millions_of_neighbors_are_refused_in_little_memory() {
    let mut net = support::Net::default();
    let node = net.add("leaf");
    let ranges = |form: fn(String) -> String| {
        String::from_iter((0..10_000).map(|number| form(format!("a{number}x1-4096"))))
    };
    let neighbors = ranges(|range| format!("- {{interface: {range}, role: uplink}}\n"));
    let announced = ranges(|range| format!("    - {range}\n"));
    for (rest, cause) in [
        (format!("neighbors:\n{neighbors}"), "more than 4096"),
        (format!("announce:\n  connected:\n    interfaces:\n{announced}"), "more than 65536"),
    ] {
        node.write("huge.yaml", &format!("asn: 1\nrouter_id: 1.1.1.1\n{rest}"));
        let check = "ulimit -v 500000; fabricbgpd --check --config /run/huge.yaml";
        support::assert_has(node.fails(check), cause);
    }
}
