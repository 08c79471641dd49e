//! A small Clos in which any daemon can play any part, with features that an intent does not offer.
//!
//! The configs come from interop/configs. FRR and BIRD run plain BGP with unique ASNs, so every
//! node should end up on its shortest paths. A port is named after the node at its far end, each
//! node announces the addresses on its `lo`, and the hold and deferral timers are too long to
//! explain any repair.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use fabric_core::api::Bfd;
use fabric_core::types::Family;
use fabric_gen::lab::{Cable, shortest_paths};
use minijinja::Environment;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use serde::Serialize;
use serde_json::json;

use crate::{Daemon, Kind, Net, Result, Traffic, ensure, eventually, frr8, must};

/// What holds for every session.
#[derive(Clone, Copy, Serialize)]
pub struct Features {
    /// A /31 and a /127 on each link, with a session for each.
    pub numbered: bool,
    pub ipv4_only: bool,
    pub bfd_ms: Option<u32>,
    pub md5_key: Option<&'static str>,
    pub ttl_security: bool,
    pub graceful_restart: bool,
    pub settle_time: Option<&'static str>,
}

impl Features {
    pub const NONE: Features = Features {
        numbered: false,
        ipv4_only: false,
        bfd_ms: None,
        md5_key: None,
        ttl_security: false,
        graceful_restart: false,
        settle_time: None,
    };
}

#[derive(Clone, Default, Serialize)]
pub struct Router {
    pub name: String,
    #[serde(skip)]
    pub daemon: Daemon,
    /// The last part of its addresses.
    pub number: usize,
    pub asn: u32,
    pub drained: bool,
    /// FRR tags what it sends, and keeps its own choice of paths as it is.
    pub drains_by_route_map: bool,
    /// It knows nothing of 4-byte ASNs.
    pub two_byte: bool,
    /// It gives each of [`Router::TAGGED`] a community of another kind.
    pub tags: bool,
    pub rejects_tagged: bool,
    /// A peer marks its own routes with its anchor, as our daemon always does.
    pub marks: bool,
    /// The rest is for our daemon alone: further networks, and whether it prepends to all it sends.
    pub networks: Vec<String>,
    pub prepends: bool,
    /// Further lines of its config.
    pub more: String,
}

impl Router {
    pub const TAGGED: [&str; 3] = ["10.1.1.1/32", "10.1.1.2/32", "10.1.1.3/32"];

    pub fn loopback(&self, family: Family) -> String {
        match family {
            Family::Ipv4 => format!("10.0.0.{}/32", self.number),
            Family::Ipv6 => format!("fd00::{}/128", self.number),
        }
    }
}

#[derive(Serialize)]
struct Session<'a> {
    port: &'a str,
    role: &'a str,
    /// It fixes the link-local address.
    mac: String,
    /// None where router advertisements find the neighbor.
    near: Option<String>,
    far: Option<String>,
    /// The neighbor is FRR, and waits for our router advertisement.
    to_be_found: bool,
    families: Vec<Family>,
}

pub struct Clos {
    pub net: Net,
    pub features: Features,
    pub routers: BTreeMap<String, Router>,
    /// Each from a leaf to a spine.
    pub cables: Vec<[String; 2]>,
    /// The cables that no path is expected to use.
    pub failed: BTreeSet<[String; 2]>,
    reminders: AtomicUsize,
}

impl Deref for Clos {
    type Target = Net;

    fn deref(&self) -> &Net {
        &self.net
    }
}

impl Clos {
    /// `spine1`... and `leaf1`..., in namespaces, started and converged.
    #[track_caller]
    pub fn running(spines: &[Daemon], leaves: &[Daemon], features: Features) -> Clos {
        Clos::plan(Net::default(), spines, leaves, features).run()
    }

    /// Nothing is made yet, so that the routers can still be changed.
    pub fn plan(net: Net, spines: &[Daemon], leaves: &[Daemon], features: Features) -> Clos {
        let tier = |tier: &str, base: usize, daemons: &[Daemon]| -> Vec<Router> {
            let router = |(&daemon, index)| {
                let (name, number) = (format!("{tier}{index}"), base + index);
                let asn = 4_200_000_000 + number as u32;
                Router { name, daemon, number, asn, ..Router::default() }
            };
            daemons.iter().zip(1..).map(router).collect()
        };
        let (spines, leaves) = (tier("spine", 100, spines), tier("leaf", 0, leaves));
        let uplinks = |leaf: &Router| -> Vec<_> {
            spines.iter().map(|spine| [leaf.name.clone(), spine.name.clone()]).collect()
        };
        let cables = leaves.iter().flat_map(uplinks).collect();
        let routers = spines.into_iter().chain(leaves).map(|r| (r.name.clone(), r)).collect();
        Clos {
            net,
            features,
            routers,
            cables,
            failed: BTreeSet::new(),
            reminders: AtomicUsize::new(0),
        }
    }

    /// Builds it, starts it and waits until it has converged.
    #[track_caller]
    pub fn run(mut self) -> Clos {
        self.build();
        self.start();
        self.expect_shortest_paths();
        self
    }

    #[track_caller]
    pub fn build(&mut self) {
        for router in self.routers.values() {
            let node = self.net.add_running(&router.name, router.daemon);
            Family::ALL.iter().for_each(|&family| node.add_address("lo", router.loopback(family)));
            node.write("key", self.features.md5_key.unwrap_or_default());
        }
        for [a, b] in &self.cables {
            must(self.lab.cable(&format!("{a}:{b}"), &format!("{b}:{a}")));
        }
        for router in self.routers.values() {
            let (node, mut commands) = (self.node(&router.name), String::new());
            for Session { port, near, mac, .. } in self.sessions(router) {
                commands += &match near.filter(|_| self.features.numbered) {
                    Some(near) if near.contains(':') => {
                        format!("address add {near}/127 dev {port}\n")
                    }
                    Some(near) => format!("address add {near}/31 dev {port}\n"),
                    None => format!("link set dev {port} address {mac}\n"),
                };
                commands += &format!("link set dev {port} up\n");
            }
            node.ip(&commands);
            must(node.configure(router.daemon, &self.config(router)));
        }
    }

    fn families(&self) -> &'static [Family] {
        if self.features.ipv4_only { &[Family::Ipv4] } else { &Family::ALL }
    }

    fn sessions<'a>(&'a self, router: &Router) -> Vec<Session<'a>> {
        let mut sessions = Vec::new();
        for (index, cable) in self.cables.iter().enumerate() {
            let Some(side) = cable.iter().position(|name| *name == router.name) else { continue };
            let (port, role) = (cable[1 - side].as_str(), ["uplink", "downlink"][side]);
            let [own, other] = [router.daemon.kind, self.routers[port].daemon.kind];
            let to_be_found = other == Kind::Frr && !self.features.numbered;
            let mut add = |prefix: Option<String>, families: &[Family]| {
                let address = |side| prefix.as_ref().map(|prefix| format!("{prefix}{}", side + 2));
                let (near, far, families) = (address(side), address(1 - side), families.to_vec());
                let mac = format!("02:00:00:00:{:02x}:0{}", index + 1, side + 2);
                sessions.push(Session { port, role, mac, near, far, to_be_found, families });
            };
            if self.features.numbered {
                let prefixes = [format!("10.255.{index}."), format!("fd00:ff:{index}::")];
                for (prefix, &family) in prefixes.into_iter().zip(self.families()) {
                    add(Some(prefix), &[family]);
                }
            } else {
                // BIRD cannot discover its neighbors. FRR has to discover BIRD all the same: after
                // a flap it can resolve a fixed link-local address on the wrong port for good.
                let fixed = own == Kind::Bird || other == Kind::Bird && own != Kind::Frr;
                add(fixed.then(|| format!("fe80::ff:fe00:{:x}0", index + 1)), self.families());
            }
        }
        sessions
    }

    pub fn config(&self, router: &Router) -> String {
        let template = match router.daemon.kind {
            Kind::Frr => include_str!("../../interop/configs/frr.conf.j2"),
            Kind::Bird => include_str!("../../interop/configs/bird.conf.j2"),
            _ => include_str!("../../interop/configs/fabricbgpd.yaml.j2"),
        };
        let mut environment = Environment::new();
        environment.set_syntax(must(SyntaxConfig::builder().trim_blocks(true).build()));
        let values =
            json!({"all": self.features, "router": router, "sessions": self.sessions(router)});
        must(environment.render_str(template, Serde(values))) + "\n"
    }

    #[track_caller]
    pub fn router(&mut self, name: &str) -> &mut Router {
        self.routers.get_mut(name).expect(name)
    }

    /// Changes a running router by a reload.
    #[track_caller]
    pub fn change(&mut self, name: &str, change: impl FnOnce(&mut Router)) {
        change(self.router(name));
        self.node(name).reload(&self.config(&self.routers[name]));
    }

    /// Takes the leaf's port down.
    #[track_caller]
    pub fn cut(&mut self, leaf: &str, spine: &str) {
        self.node(leaf).cut(spine);
        self.failed.insert([leaf, spine].map(str::to_owned));
    }

    #[track_caller]
    pub fn restore(&mut self, leaf: &str, spine: &str) {
        self.node(leaf).restore(spine);
        self.failed.remove(&[leaf, spine].map(str::to_owned));
    }

    /// Drops everything on a cable, both ways, while its carrier stays up.
    #[track_caller]
    pub fn silence(&mut self, leaf: &str, spine: &str) {
        must(self.node(leaf).drop_incoming(spine, ""));
        must(self.node(spine).drop_incoming(leaf, ""));
        self.failed.insert([leaf, spine].map(str::to_owned));
    }

    #[track_caller]
    pub fn unsilence(&mut self, leaf: &str, spine: &str) {
        must(self.node(leaf).pass_incoming(spine));
        must(self.node(spine).pass_incoming(leaf));
        self.failed.remove(&[leaf, spine].map(str::to_owned));
    }

    /// Drops this share of the packets from one node to another.
    #[track_caller]
    pub fn lose(&self, from: &str, to: &str, percent: u32) {
        must(self.node(to).drop_incoming(from, &format!("numgen random mod 100 < {percent}")));
    }

    /// The ports on which each node should reach `origin`, by a search of the working cables.
    pub fn wanted_ports<'a>(&'a self, origin: &'a str) -> BTreeMap<&'a str, Vec<&'a str>> {
        let working = self.cables.iter().filter(|&cable| !self.failed.contains(cable));
        let cables: Vec<Cable> = working.map(|[a, b]| [(&**a, &**b), (&**b, &**a)]).collect();
        shortest_paths(&cables, origin, |name| !self.routers[name].drained)
    }

    /// Compares every kernel's route to every loopback with [`wanted_ports`](Self::wanted_ports).
    pub fn check_shortest_paths(&self) -> Result<()> {
        let wanted: Vec<_> =
            self.routers.values().map(|r| (r, self.wanted_ports(&r.name))).collect();
        for name in self.routers.keys() {
            let routes = self.node(name).0.routes()?;
            for (origin, ports) in wanted.iter().filter(|(origin, _)| origin.name != *name) {
                let wanted = ports.get(name.as_str()).cloned().unwrap_or_default();
                for prefix in self.families().iter().map(|&family| origin.loopback(family)) {
                    let found = routes.get(&prefix.parse()?).map(|r| r.ports()).unwrap_or_default();
                    let is_detour = name.starts_with("spine") && wanted != [origin.name.as_str()];
                    ensure!(
                        found == wanted || is_detour && self.are_enough_detours(&found, &wanted),
                        "{name} reaches {prefix} by {found:?}, not {wanted:?}"
                    );
                }
            }
        }
        Ok(())
    }

    /// Only four leaves have to offer a spine a detour. After a failure, some of them may have none.
    fn are_enough_detours(&self, found: &[&str], possible: &[&str]) -> bool {
        let is_intact = self.failed.is_empty() && self.routers.values().all(|it| !it.drained);
        found.len() >= if is_intact { 4 } else { 1 } && found.iter().all(|it| possible.contains(it))
    }

    #[track_caller]
    pub fn expect_shortest_paths(&self) {
        self.expect(|| self.check_shortest_paths());
    }

    /// Waits for a condition, and looks for [the fault that is excused](frr8) whenever that takes long.
    #[track_caller]
    pub fn expect(&self, check: impl Fn() -> Result<()>) {
        let mut since = Instant::now();
        eventually(|| {
            if since.elapsed() > Duration::from_secs(12) {
                self.remind_frr8();
                since = Instant::now();
            }
            check()
        });
    }

    fn remind_frr8(&self) {
        let working = self.cables.iter().filter(|cable| !self.failed.contains(*cable));
        for [name, port] in working.flat_map(|[leaf, spine]| [[leaf, spine], [spine, leaf]]) {
            if frr8::remind(&self.node(name), port, self.features.bfd_ms.is_some()) {
                let count = self.reminders.fetch_add(1, Ordering::Relaxed) + 1;
                println!("excused ({count}): FRR 8 on {name} has forgotten the address of {port}");
            }
        }
    }

    /// How often FRR 8 has been found to have forgotten a neighbor's address.
    pub fn reminders(&self) -> usize {
        self.reminders.load(Ordering::Relaxed)
    }

    /// Waits until each of our daemons has a session on every working cable, with BFD if that is
    /// on, and has nothing held or queued.
    #[track_caller]
    pub fn expect_quiet(&self) {
        self.expect(|| self.check_quiet());
    }

    pub fn check_quiet(&self) -> Result<()> {
        let ours = || self.routers.values().filter(|router| router.daemon == Daemon::OURS);
        let check = |router: &Router| {
            let (name, node) = (&router.name, self.node(&router.name));
            let failed = |port: &str| {
                self.failed.iter().any(|c| c.contains(name) && c.iter().any(|end| end == port))
            };
            let wanted =
                self.sessions(router).iter().filter(|session| !failed(session.port)).count();
            let status = node.status();
            ensure!(status.established == wanted, "{name} has {} sessions", status.established);
            ensure!(status.converged && !status.restarting, "{name} is busy");
            if self.features.bfd_ms.is_some() {
                let up = node.neighbors().iter().filter(|neighbor| neighbor.bfd == Bfd::Up).count();
                ensure!(up == wanted, "{name} has {up} BFD sessions");
            }
            Ok(())
        };
        // Twice over, as a node may have spoken to one that was already asked.
        ours().chain(ours()).try_for_each(check)
    }

    /// Steady traffic between two nodes' loopbacks, from `a` and then from `b`, in each family.
    #[track_caller]
    pub fn traffic(&self, a: &str, b: &str) -> Vec<Traffic> {
        let start = |from: &str, to: &str, family| {
            let [source, destination] = [from, to].map(|name| self.routers[name].loopback(family));
            self.node(from).send_traffic(source, &self.node(to), destination)
        };
        self.families()
            .iter()
            .flat_map(|&family| [start(a, b, family), start(b, a, family)])
            .collect()
    }
}
