//! What a test does to one node, and what it expects of its kernel and its daemon.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;

use fabric_core::api;
use fabric_gen::lab::{self, Nexthop, Route, Routes};
use fabricbgpd::control::Client;
use serde::de::DeserializeOwned;

use crate::{Context, Daemon, Flows, Kind, Signal, Traffic, ensure, eventually, must, parse};

/// The lab's own methods, which return errors, are there too: all of them by way of `.0`.
#[derive(Clone)]
pub struct Node(pub Arc<lab::Node>);

impl Deref for Node {
    type Target = lab::Node;

    fn deref(&self) -> &lab::Node {
        &self.0
    }
}

/// Ports and programs.
impl Node {
    #[track_caller]
    pub fn ip(&self, commands: &str) -> String {
        must(self.0.ip(commands))
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        must(self.0.shell(script))
    }

    /// The address is usable on return. An IPv6 one would otherwise be tentative for a moment.
    #[track_caller]
    pub fn add_address(&self, port: &str, address: impl Display) {
        let flag = if address.to_string().contains(':') { "nodad" } else { "" };
        self.ip(&format!("address add {address} dev {port} {flag}"));
    }

    #[track_caller]
    pub fn cut(&self, port: &str) {
        must(self.0.cut(port));
    }

    #[track_caller]
    pub fn restore(&self, port: &str) {
        must(self.0.restore(port));
    }

    /// Writes a file, which the node's programs find as /run/NAME.
    #[track_caller]
    pub fn write(&self, name: &str, text: &str) {
        must(std::fs::write(self.dir().join(name), text));
    }
}

/// The daemon.
impl Node {
    /// Starts fabricbgpd with this config.
    #[track_caller]
    pub fn start_with(&self, config: &str) {
        must(self.configure(Daemon::OURS, config));
        self.start();
    }

    #[track_caller]
    pub fn start(&self) {
        must(self.0.start());
    }

    /// Stops the daemon for good.
    #[track_caller]
    pub fn stop(&self) {
        must(self.stop_with(Signal::SIGTERM));
    }

    #[track_caller]
    pub fn kill(&self) {
        must(self.stop_with(Signal::SIGKILL));
    }

    /// Ends the BGP process for a graceful restart, each daemon in its own way.
    #[track_caller]
    pub fn exit_for_restart(&self) {
        match self.daemon().kind {
            Kind::Fabricbgpd => drop(self.ctl("restart")),
            // BIRD may hang up before it has answered.
            Kind::Bird => drop(self.run("birdc", &["graceful", "restart"])),
            _ => must(self.signal(Signal::SIGKILL)),
        }
        must(self.wait_for_exit());
    }

    #[track_caller]
    pub fn restart(&self) {
        self.exit_for_restart();
        must(self.start_warm());
    }

    pub fn config(&self) -> String {
        must(std::fs::read_to_string(self.config_path()))
    }

    /// Gives the running daemon a new config. FRR adds it to the one it has.
    #[track_caller]
    pub fn reload(&self, config: &str) -> String {
        must(self.configure(self.daemon(), config));
        match self.daemon().kind {
            Kind::Frr => self.shell("vtysh -f /run/frr.conf"),
            Kind::Bird => self.shell("birdc configure | grep Reconfig"),
            _ => self.ctl("reload"),
        }
    }

    /// Runs fabricctl, which must succeed.
    #[track_caller]
    pub fn ctl(&self, args: &str) -> String {
        must(self.run("fabricctl", &args.split(' ').collect::<Vec<_>>()))
    }

    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self, args: &str) -> T {
        must(serde_json::from_str(&self.ctl(&format!("--json {args}"))))
    }

    /// Far cheaper than fabricctl, for what is asked again and again.
    fn client(&self) -> Client {
        Client::new(self.dir().join("fabricbgpd.sock"))
    }

    #[track_caller]
    pub fn status(&self) -> api::Status {
        must(self.client().status())
    }

    #[track_caller]
    pub fn neighbors(&self) -> Vec<api::Neighbor> {
        must(self.client().neighbors())
    }

    #[track_caller]
    pub fn neighbor(&self, name: &str) -> api::Neighbor {
        let is_it = |it: &api::Neighbor| it.name == name || it.name.ends_with(&format!("%{name}"));
        self.neighbors().into_iter().find(is_it).expect(name)
    }

    /// How often any of its sessions has ended.
    #[track_caller]
    pub fn flaps(&self) -> u64 {
        self.neighbors().iter().map(|neighbor| neighbor.counters.flaps).sum()
    }

    /// Waits until all sessions are up, and nothing is held or queued.
    #[track_caller]
    pub fn expect_converged(&self) {
        self.ctl("wait --timeout 60s");
    }

    #[track_caller]
    pub fn expect_log(&self, text: &str) {
        eventually(|| self.log().find(text).with_context(|| format!("{text:?} is not logged")));
    }

    pub fn open_files(&self) -> usize {
        self.pids()
            .iter()
            .map(|pid| must(std::fs::read_dir(format!("/proc/{pid}/fd"))).count())
            .sum()
    }

    /// The anonymous memory of the daemon's processes, in KiB.
    pub fn memory(&self) -> u64 {
        let of = |pid: &u32| {
            let status = must(std::fs::read_to_string(format!("/proc/{pid}/status")));
            let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
            parse::<u64>(line.expect("RssAnon").trim().trim_end_matches(" kB"))
        };
        self.pids().iter().map(of).sum()
    }
}

/// The kernel, and packets. Prefixes and addresses are literals or values.
impl Node {
    #[track_caller]
    pub fn routes(&self) -> Routes {
        must(self.0.routes())
    }

    #[track_caller]
    pub fn route(&self, prefix: impl Display) -> Option<Route> {
        self.routes().remove(&parse(&prefix.to_string()))
    }

    #[track_caller]
    pub fn nexthops(&self) -> BTreeMap<u32, Nexthop> {
        must(self.0.nexthops())
    }

    /// The sorted ports that the kernel forwards a prefix on.
    #[track_caller]
    pub fn ports_to(&self, prefix: impl Display) -> Vec<String> {
        self.route(prefix).into_iter().flat_map(|route| route.hops).map(|hop| hop.port).collect()
    }

    /// Waits until the kernel forwards a prefix on exactly these ports, in sorted order.
    #[track_caller]
    pub fn expect_route(&self, prefix: impl Display, ports: &[&str]) {
        eventually(|| {
            let (name, found) = (self.name(), self.ports_to(&prefix));
            ensure!(found == ports, "{name} reaches {prefix} by {found:?}, not {ports:?}");
            Ok(())
        });
    }

    #[track_caller]
    pub fn expect_no_route(&self, prefix: impl Display) {
        crate::expect_eq(|| self.route(&prefix), None);
    }

    #[track_caller]
    pub fn expect_ping(&self, source: impl Display, destination: impl Display) {
        eventually(|| self.ping(address(&source), address(&destination)));
    }

    /// Starts steady traffic, once a first round of it has arrived whole.
    #[track_caller]
    pub fn send_traffic(
        &self,
        source: impl Display,
        to: &Node,
        destination: impl Display,
    ) -> Traffic {
        let flows = Flows::new(address(&source), address(&destination));
        must(must(Traffic::start(self, to, flows.clone())).wait_until_clean(crate::PATIENCE));
        must(Traffic::start(self, to, flows))
    }

    /// What a person would look at first.
    pub fn dump(&self) -> String {
        let sessions = match self.daemon().kind {
            Kind::Frr => "vtysh -c 'show bgp summary'",
            Kind::Bird => "birdc show protocols",
            _ => "fabricctl neighbors",
        };
        let mut dump = format!("======== {} ({})\n", self.name(), self.daemon());
        let scripts = ["ip -brief address", "ip route", "ip -6 route", "ip nexthop", sessions];
        for script in scripts
            .into_iter()
            .chain(["grep -v -e yang -e 'open configuration' /run/daemon.log | tail -n 30"])
        {
            let script = format!("timeout 5 {script} 2>&1 | head -n 30");
            _ = write!(dump, "{}", self.0.shell(&script).unwrap_or_default());
        }
        dump
    }
}

/// An address, with or without a prefix length.
fn address(text: &impl Display) -> IpAddr {
    parse(text.to_string().split('/').next().unwrap_or_default())
}
