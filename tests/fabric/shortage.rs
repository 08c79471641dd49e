//! Shortages of disk and descriptors. The daemon routes on, warns, answers, and recovers by itself.

use std::process::{Child, Command, Stdio};

use fabric_core::api::{Drain, Status};
use fabric_core::wire::Community;
use support::*;

const RACK: &str = "10.64.0.0/24";
const SETTINGS: &str = "networks: [10.64.0.0/24]";

const STATE_ON_DISK: &str = "--state-dir /run/disk/state";
const STATE_FILE: &str = "/run/disk/state/fabricbgpd.sock.state";
const SOCKET: &str = "/run/fabricbgpd.sock";
const SOCKET_ON_DISK: &str = "/run/disk/control/fabricbgpd.sock";

/// Shell commands that begin and end a shortage, and the error that it causes.
struct Shortage {
    begin: &'static str,
    end: &'static str,
    cause: &'static str,
}

const FULL: Shortage = Shortage {
    begin: "! head -c 1M /dev/zero >/run/disk/filler",
    end: "rm /run/disk/filler",
    cause: "No space left",
};
const READ_ONLY: Shortage = Shortage {
    begin: "mount -o remount,bind,ro /run/disk",
    end: "mount -o remount,bind,rw /run/disk",
    cause: "Read-only file system",
};
const NO_INODES: Shortage = Shortage {
    begin: "mkdir /run/disk/filler; n=0; while touch /run/disk/filler/$n; do n=$((n + 1)); done",
    end: "rm -r /run/disk/filler",
    cause: "No space left",
};

/// A hub with a small disk of its own at /run/disk, and a daemon that the test starts with any
/// flags.
struct Switch {
    hub: Hub,
    socket: &'static str,
    daemon: Option<Child>,
}

impl Switch {
    fn new(links: u32, settings: &str) -> Switch {
        let hub = Hub::new(links);
        hub.node.shell("mkdir /run/disk; mount -t tmpfs -o size=256k,nr_inodes=32 disk /run/disk");
        let switch = Switch { hub, socket: SOCKET, daemon: None };
        switch.configure(settings);
        switch
    }

    fn configure(&self, settings: &str) {
        let neighbors = vec!["role: uplink"; self.hub.net.all().len() - 1];
        let config = Hub::config(&format!("{SETTINGS}\n{settings}"), &neighbors);
        must(self.hub.node.configure(Daemon::OURS, &config));
    }

    fn shell(&self, script: &str) -> String {
        self.hub.node.shell(script)
    }

    fn start(&mut self, flags: &str) {
        self.start_after("", flags);
    }

    /// `preamble` runs in the shell that becomes the daemon.
    fn start_after(&mut self, preamble: &str, flags: &str) {
        let script = format!(
            "exec >>/run/daemon.log 2>&1; {preamble}\n\
             exec fabricbgpd --config /run/fabricbgpd.yaml --socket {} {flags}",
            self.socket
        );
        let mut command = Command::new("sh");
        command.args(["-ec", &script]).stdin(Stdio::null());
        self.daemon = Some(must(self.hub.node.spawn(&mut command)));
        eventually(|| self.ctl("status"));
    }

    /// Gives `restart` or `stop`, and returns the exit status.
    fn exit(&mut self, command: &str) -> Option<i32> {
        must(self.ctl(command));
        must(self.daemon.take().expect("a daemon").wait()).code()
    }

    fn ctl(&self, command: &str) -> Result<String> {
        self.hub.node.0.shell(&format!("fabricctl --socket {} {command}", self.socket))
    }

    #[track_caller]
    fn complaint(&self, command: &str) -> String {
        self.hub.node.ctl_fails(&format!("--socket {} {command}", self.socket))
    }

    #[track_caller]
    fn status(&self) -> Status {
        must(serde_json::from_str(&must(self.ctl("--json status"))))
    }

    #[track_caller]
    fn expect_warning(&self, parts: &[&str]) {
        eventually(|| {
            let warnings = self.status().warnings;
            let found = warnings.iter().any(|it| parts.iter().all(|part| it.contains(part)));
            ensure!(found, "no warning has {parts:?}: {warnings:?}");
            Ok(())
        });
    }

    #[track_caller]
    fn expect_no_warning(&self) {
        expect_eq(|| self.status().warnings, [""; 0]);
    }

    /// Shows that routes pass both ways between the kernel and `peer`, the first neighbor.
    #[track_caller]
    fn expect_routing(&self, peer: &Peer) {
        peer.expect_route(RACK);
        peer.announce(&["192.0.2.0/24"]);
        self.hub.node.expect_route("192.0.2.0/24", &["e1"]);
        peer.withdraw(&["192.0.2.0/24"]);
        self.hub.node.expect_no_route("192.0.2.0/24");
        assert!(!peer.is_closed());
    }

    /// Sets the daemon's soft limit on descriptors.
    fn limit_descriptors(&self, limit: usize) {
        let (pid, limit) = (self.pid().to_string(), format!("--nofile={limit}:"));
        assert!(must(Command::new("prlimit").args(["--pid", &pid, &limit]).status()).success());
    }

    /// Lowers the limit to the lowest number that the daemon does not use.
    fn exhaust_descriptors(&self) {
        let is_free = |number: &usize| {
            std::fs::symlink_metadata(format!("/proc/{}/fd/{number}", self.pid())).is_err()
        };
        // A descriptor that was only open for a moment leaves a gap below the first limit.
        eventually(|| {
            self.limit_descriptors((0..).find(is_free).context("no number is free")?);
            ensure!(self.status().warnings.concat().contains("Too many open files"));
            Ok(())
        });
    }

    fn pid(&self) -> u32 {
        self.daemon.as_ref().expect("a daemon").id()
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        if let Some(daemon) = &mut self.daemon {
            _ = daemon.kill();
            _ = daemon.wait();
        }
    }
}

#[track_caller]
fn expect_drained(peer: &Peer, drained: bool) {
    expect_eq(|| peer.expect_route(RACK).1.has_community(Community::GRACEFUL_SHUTDOWN), drained);
}

#[test]
fn a_restart_on_a_disk_that_cannot_be_written_routes_and_keeps_its_drain() {
    for shortage in [FULL, READ_ONLY, NO_INODES] {
        let mut switch = Switch::new(1, "");
        switch.start(STATE_ON_DISK);
        must(switch.ctl("drain"));
        switch.shell(shortage.begin);
        assert_eq!(switch.exit("restart"), Some(75));

        switch.start(STATE_ON_DISK);
        let peer = switch.hub.dial(1);
        switch.expect_routing(&peer);
        expect_drained(&peer, true);
        switch.expect_warning(&["cannot store drains", STATE_FILE, shortage.cause]);
        must(switch.ctl("reload"));

        switch.shell(shortage.end);
        switch.expect_no_warning();
        switch.hub.node.expect_log("can store drains again");
    }
}

#[test]
fn a_drain_that_cannot_be_stored_takes_effect_says_so_and_is_stored_later() {
    for shortage in [FULL, READ_ONLY] {
        let mut switch = Switch::new(1, "");
        switch.start(STATE_ON_DISK);
        let peer = switch.hub.dial(1);
        must(switch.ctl("undrain"));
        let stored = switch.shell(&format!("cat {STATE_FILE}"));
        switch.shell(shortage.begin);

        assert_has(switch.complaint("drain"), "in effect, but will not outlast a restart");
        expect_drained(&peer, true);
        switch.expect_warning(&[shortage.cause, "a restart would undo"]);
        assert_eq!(switch.shell(&format!("cat {STATE_FILE}")), stored);
        expect_eq(|| switch.shell("ls -A /run/disk/state"), "fabricbgpd.sock.state\n");

        switch.shell(shortage.end);
        switch.expect_no_warning();
        // A crash, so that nothing is written on the way out.
        let mut daemon = switch.daemon.take().unwrap();
        must(daemon.kill());
        must(daemon.wait());
        switch.start(STATE_ON_DISK);
        assert!(switch.status().drained_by_command);
    }
}

#[test]
fn an_undrain_and_a_stop_last_even_on_a_full_disk() {
    let mut switch = Switch::new(1, "");
    switch.start(STATE_ON_DISK);
    let peer = switch.hub.dial(1);
    peer.announce(&["192.0.2.0/24"]);
    switch.hub.node.expect_route("192.0.2.0/24", &["e1"]);
    must(switch.ctl("drain"));
    // The second link keeps the file's block from coming free when the file is removed.
    switch.shell(&format!("ln {STATE_FILE} /run/disk/link; {}", FULL.begin));

    must(switch.ctl("undrain"));
    assert_eq!(switch.exit("stop"), Some(0));
    assert_eq!(switch.hub.node.route("192.0.2.0/24"), None);
    switch.start(STATE_ON_DISK);
    assert_eq!(switch.status().drain, Drain::Off);
}

#[test]
fn a_missing_state_directory_is_made_as_soon_as_it_can_be() {
    let mut switch = Switch::new(1, "");
    switch.shell(READ_ONLY.begin);
    switch.start(STATE_ON_DISK);
    let peer = switch.hub.dial(1);
    switch.expect_routing(&peer);
    expect_drained(&peer, false);
    switch.expect_warning(&["cannot store drains"]);
    switch.shell(READ_ONLY.end);
    switch.expect_no_warning();

    must(switch.ctl("drain"));
    switch.shell("rm -r /run/disk/state");
    switch.exit("restart");
    switch.start(STATE_ON_DISK);
    assert!(switch.status().drained_by_command);
}

/// To open a named pipe blocks until its other end is opened, as a disk does that hangs.
#[test]
fn a_write_that_hangs_delays_neither_routes_nor_other_commands() {
    let mut switch = Switch::new(1, "");
    switch.start(STATE_ON_DISK);
    let peer = switch.hub.dial(1);
    must(switch.ctl("undrain"));
    switch.shell(&format!("mkfifo {STATE_FILE}.new"));

    assert_has(switch.complaint("drain"), "the disk has not answered");
    expect_drained(&peer, true);
    switch.expect_routing(&peer);
    switch.expect_warning(&["cannot store drains", "the disk has not answered"]);

    switch.shell(&format!("cat {STATE_FILE}.new"));
    switch.expect_no_warning();
    assert_has(switch.shell(&format!("cat {STATE_FILE}")), "\"node\": true");
}

#[test]
fn a_start_whose_read_hangs_is_drained_until_the_stored_drains_arrive() {
    let mut switch = Switch::new(2, "");
    switch.shell(&format!("mkdir /run/disk/state; mkfifo {STATE_FILE}"));
    switch.start(STATE_ON_DISK);
    let peers = [1, 2].map(|n| switch.hub.dial(n));
    switch.expect_routing(&peers[0]);
    expect_drained(&peers[0], true);
    switch.expect_warning(&["the disk has not answered", "this node is drained"]);

    deliver_state(&switch, r#"{"node": false, "neighbors": ["10.255.2.1"]}"#);
    expect_drained(&peers[0], false);
    expect_drained(&peers[1], true);
    switch.expect_no_warning();
}

#[test]
fn a_start_that_is_told_to_drain_stays_drained_when_the_stored_drains_arrive() {
    let mut switch = Switch::new(1, "");
    switch.shell(&format!("mkdir /run/disk/state; mkfifo {STATE_FILE}"));
    switch.start(&format!("{STATE_ON_DISK} --drained"));
    switch.expect_warning(&["the disk has not answered"]);

    deliver_state(&switch, r#"{"node": false, "neighbors": []}"#);
    switch.expect_no_warning();
    assert!(switch.status().drained_by_command);
    expect_drained(&switch.hub.dial(1), true);
}

/// The daemon reads the drains from the pipe, and later finds a plain file in its place.
fn deliver_state(switch: &Switch, drains: &str) {
    switch.hub.node.write("stored", &format!(r#"{{"version": 1, "drains": {drains}}}"#));
    switch.shell(&format!(
        "exec 3>{STATE_FILE}; rm {STATE_FILE}; cp /run/stored {STATE_FILE}; cat /run/stored >&3"
    ));
}

#[test]
fn a_damaged_state_file_is_kept_and_drains_the_node_until_the_operator_decides() {
    let mut switch = Switch::new(1, "");
    switch.shell(&format!("mkdir /run/disk/state; printf '{{\"vers' >{STATE_FILE}"));
    switch.start(STATE_ON_DISK);
    switch.exit("restart");
    switch.start(STATE_ON_DISK);
    let peer = switch.hub.dial(1);
    expect_drained(&peer, true);
    switch.expect_warning(&[STATE_FILE, "fabricctl undrain"]);

    must(switch.ctl("undrain"));
    expect_drained(&peer, false);
    switch.expect_no_warning();
    switch.exit("restart");
    switch.start(STATE_ON_DISK);
    assert_eq!(switch.status().drain, Drain::Off);
}

#[test]
fn a_full_log_loses_lines_and_goes_on_with_a_whole_one() {
    let mut switch = Switch::new(1, "log: {format: json}");
    // The first line finds room for ten bytes.
    switch.shell(&format!("head -c 65526 /dev/zero >/run/disk/log; {}", FULL.begin));
    switch.start_after("exec 2>>/run/disk/log", "");
    switch.expect_routing(&switch.hub.dial(1));
    switch.expect_warning(&["cannot write the log", FULL.cause]);
    assert_has(must(switch.ctl("events")), "started as hub");

    switch.shell(FULL.end);
    switch.expect_no_warning();
    eventually(|| switch.hub.node.0.shell("grep -a 'can write the log again' /run/disk/log"));
    switch.exit("stop");
    let log = switch.shell("tail -c +65527 /run/disk/log");
    let (cut, rest) = log.split_once('\n').expect("a line");
    assert_eq!(cut.len(), 10, "{log}");
    for line in rest.lines() {
        must(serde_json::from_str::<serde_json::Value>(line));
    }
}

#[test]
fn a_log_that_reaches_the_limit_on_file_size_does_not_end_the_daemon() {
    let mut switch = Switch::new(1, "");
    switch.shell("head -c 4096 /dev/zero >/run/disk/log");
    switch.start_after("ulimit -f 1; exec 2>>/run/disk/log", "");
    switch.expect_routing(&switch.hub.dial(1));
    switch.expect_warning(&["cannot write the log", "File too large"]);
    switch.shell(": >/run/disk/log");
    switch.expect_no_warning();
}

#[test]
fn with_no_room_for_the_control_socket_fabricctl_can_look_until_there_is() {
    for shortage in [READ_ONLY, NO_INODES] {
        let mut switch = Switch::new(1, "");
        switch.socket = SOCKET_ON_DISK;
        switch.shell(shortage.begin);
        switch.start("");
        let peer = switch.hub.dial(1);
        switch.expect_routing(&peer);
        switch.expect_warning(&["cannot open the control socket", shortage.cause]);
        assert_has(must(switch.ctl("neighbors")), "10.255.1.1");
        assert_has(switch.complaint("stop"), "only commands that show its state");

        switch.shell(shortage.end);
        switch.hub.node.expect_log("can take commands from fabricctl again");
        switch.expect_no_warning();
        expect_eq(|| switch.shell("grep -c @fabricbgpd /proc/net/unix || true"), "0\n");
        assert_eq!(switch.exit("stop"), Some(0));
    }
}

#[test]
fn a_control_socket_that_is_removed_comes_back() {
    let mut switch = Switch::new(1, "");
    switch.socket = SOCKET_ON_DISK;
    switch.start("--state-dir /run");
    let peer = switch.hub.dial(1);
    switch.shell("rm -r /run/disk/control");
    eventually(|| switch.ctl("drain"));
    expect_drained(&peer, true);
    switch.exit("stop");
    assert_eq!(switch.shell("ls -A /run/disk/control"), "");
}

#[test]
fn out_of_descriptors_it_follows_the_kernel_and_takes_every_command() {
    let mut switch = Switch::new(3, "announce: {kernel: {table: 100}}");
    let node = switch.hub.node.clone();
    node.ip("route add 10.70.0.0/24 dev e2 table 100\nroute add blackhole 10.71.0.0/24 table 101");
    switch.start("");
    let peers = [1, 2].map(|n| switch.hub.dial(n));
    peers[0].expect_route("10.70.0.0/24");
    switch.exhaust_descriptors();
    let mut waiting = must(Connection::dial(&switch.hub.far(3), "10.255.3.0"));
    switch.expect_warning(&["cannot open sockets for new sessions", "LimitNOFILE"]);

    // Linux removes the route through the port and says nothing, so the table has to be read.
    node.ip("address flush dev e2");
    peers[0].expect_no_route("10.70.0.0/24");
    switch.exhaust_descriptors();

    peers[0].announce(&["198.51.100.0/24"]);
    node.expect_route("198.51.100.0/24", &["e1"]);
    node.ip("route delete 198.51.100.0/24");
    node.expect_route("198.51.100.0/24", &["e1"]);

    switch.configure("announce: {kernel: {table: 101}}");
    must(switch.ctl("reload"));
    peers[0].expect_route("10.71.0.0/24");
    must(switch.ctl("drain --wait"));
    expect_drained(&peers[0], true);
    switch.expect_routing(&peers[0]);

    switch.limit_descriptors(1024);
    must(waiting.exchange_opens(&open(65003)));
    switch.expect_no_warning();
}

#[test]
fn sessions_that_take_every_descriptor_leave_room_for_the_operator() {
    const SERVERS: u32 = 60;
    let mut switch = Switch::new(1, "");
    let (node, far) = (switch.hub.node.clone(), switch.hub.far(1));
    for (end, port, last) in [(&node, "e1", 0), (&far, "up", 1)] {
        let address = |n| format!("address add 10.1.{n}.{last}/31 dev {port}\n");
        end.ip(&(0..SERVERS).map(address).collect::<String>());
    }
    let config = node
        .config()
        .replace("neighbors: [", "neighbors: [{prefix: 10.1.0.0/16, role: downlink}, ");
    must(node.configure(Daemon::OURS, &config));
    switch.start_after("ulimit -n 64", "");
    let peer = switch.hub.dial(1);

    let dial = |n| eventually(|| Connection::dial(&far, &format!("10.1.{n}.0")));
    let mut servers = Vec::from_iter((0..SERVERS).map(dial));
    switch.expect_warning(&["Too many open files"]);
    switch.expect_routing(&peer);
    let connect =
        |_| must(std::os::unix::net::UnixStream::connect(node.dir().join("fabricbgpd.sock")));
    let stuck_clients = Vec::from_iter((0..6).map(connect));
    assert_eq!(switch.status().established, 1);
    drop(stuck_clients);

    // The last one still waits in the kernel's backlog.
    let last = servers.pop().unwrap();
    drop(servers);
    must(Peer::establish(last, &open(65100))).expect_route(RACK);
    switch.expect_no_warning();
}

#[test]
fn out_of_descriptors_it_feeds_the_watchdog_and_restarts() {
    let mut switch = Switch::new(1, "");
    let systemd =
        must(std::os::unix::net::UnixDatagram::bind(switch.hub.node.dir().join("notify")));
    must(systemd.set_read_timeout(Some(PATIENCE)));
    let (hear, heard) = std::sync::mpsc::channel();
    std::thread::spawn(
        move || while systemd.recv(&mut [0; 64]).is_ok() && hear.send(()).is_ok() {},
    );
    switch.start_after("export NOTIFY_SOCKET=/run/notify WATCHDOG_USEC=300000 WATCHDOG_PID=$$", "");
    switch.exhaust_descriptors();

    heard.try_iter().for_each(drop);
    for _ in 0..10 {
        must(heard.recv_timeout(PATIENCE));
    }
    must(switch.ctl("drain"));
    assert_eq!(switch.exit("restart"), Some(75));
    switch.start("");
    assert!(switch.status().drained_by_command);
}
