//! A stand-in for SONiC's fpmsyncd and the chip behind it, written from what the real one was
//! measured to do.

mod frames;
mod server;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use fabric_core::fib::Budget;
use fabric_core::simulator::chip::Chip;
use fabricbgpd::dataplane::sonic::FPMSYNCD;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use self::server::State;
use crate::{Node, Redis, Result, ensure, eventually, expect_eq, must, parse};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// Up to 202411.
    WithoutGroups,
    WithGroups,
}

impl Release {
    pub const BOTH: [Release; 2] = [Release::WithoutGroups, Release::WithGroups];

    /// The daemon's config for it.
    pub fn setting(self) -> String {
        format!("fpm: {{groups: {}}}", self == Release::WithGroups)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub messages: usize,
    pub bytes: usize,
}

pub struct Fpmsyncd {
    node: Node,
    state: Arc<Mutex<State>>,
    thread: Option<JoinHandle<()>>,
}

impl Fpmsyncd {
    /// Listens in the node. Its chip is as small as a Tomahawk 1.
    #[track_caller]
    pub fn start(node: &Node, release: Release) -> Fpmsyncd {
        let listener = must(node.enter(|| Ok(TcpListener::bind(FPMSYNCD)?)));
        let chip =
            Chip::new(release == Release::WithGroups, Budget { groups: 895, members: 16_000 }, 64);
        let (volume, redis, held, mixed, is_stalled, hang_up, is_over) = Default::default();
        let state = Arc::new(Mutex::new(State {
            chip,
            volume,
            redis,
            held,
            mixed,
            is_stalled,
            stalls_after: usize::MAX,
            hang_up,
            is_over,
        }));
        let shared = state.clone();
        let thread = Some(thread::spawn(move || server::run(&listener, &shared)));
        Fpmsyncd { node: node.clone(), state, thread }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the stand-in has failed")
    }

    pub fn with_chip<T>(&self, work: impl FnOnce(&mut Chip) -> T) -> T {
        work(&mut self.state().chip)
    }

    /// It then takes part in warm restarts.
    pub fn use_database(&self, redis: &Redis) {
        self.state().redis = Some(redis.socket.clone());
    }

    pub fn stall(&self, is_stalled: bool) {
        self.state().is_stalled = is_stalled;
    }

    pub fn stall_after(&self, routes: usize) {
        self.state().stalls_after = routes;
    }

    pub fn hang_up(&self) {
        self.end_connection(false);
    }

    /// It forgets its nexthop ids. The chip keeps all that it has.
    pub fn restart(&self) {
        self.end_connection(true);
    }

    fn end_connection(&self, restarts: bool) {
        self.state().hang_up = Some(restarts);
        expect_eq(|| self.state().hang_up, None);
    }

    pub fn is_reconciling(&self) -> bool {
        self.state().held.is_some()
    }

    /// What it has been sent since this was last asked.
    pub fn take_volume(&self) -> Volume {
        std::mem::take(&mut self.state().volume)
    }

    /// Each route's sorted ports, with their weights. A discard route has none.
    pub fn routes(&self) -> BTreeMap<IpNet, Vec<(String, u8)>> {
        self.routes_in(None)
    }

    /// The same for the VRF of this name.
    pub fn routes_in(&self, vrf: Option<&str>) -> BTreeMap<IpNet, Vec<(String, u8)>> {
        #[derive(Deserialize)]
        struct Link {
            ifindex: u32,
            ifname: String,
        }
        let links: Vec<Link> = must(self.node.ip_json(&["link"]));
        let name =
            |index| links.iter().find(|it| it.ifindex == index).map_or("unknown", |it| &it.ifname);
        self.with_chip(|chip| {
            let ports = |route| {
                let hops = chip.hops(route).into_iter();
                let mut ports =
                    Vec::from_iter(hops.map(|(hop, weight)| (name(hop.port.0).to_owned(), weight)));
                ports.sort();
                ports
            };
            let routes =
                chip.routes().iter().filter(|(key, _)| key.vrf.map(|it| name(it.0)) == vrf);
            routes.map(|(key, route)| (key.prefix, ports(route))).collect()
        })
    }

    pub fn ports_to(&self, prefix: impl Display) -> Option<Vec<String>> {
        let hops = self.routes().remove(&parse(&prefix.to_string()))?;
        Some(hops.into_iter().map(|(port, _)| port).collect())
    }

    #[track_caller]
    pub fn expect_route(&self, prefix: impl Display, ports: &[&str]) {
        expect_eq(
            || self.ports_to(&prefix),
            Some(ports.iter().map(|&port| port.to_owned()).collect()),
        );
    }

    /// Nothing has harmed the chip or overrun it, and it has no group to spare.
    pub fn check_health(&self) -> Result<()> {
        let (name, mixed) = (self.node.name(), self.state().mixed.clone());
        ensure!(mixed.is_empty(), "on {name}, {mixed:?} have the fields of two kinds");
        self.with_chip(|chip| {
            ensure!(chip.faults.is_empty(), "the chip of {name} has the faults {:?}", chip.faults);
            ensure!(chip.overflows == 0, "the chip of {name} has run out of groups");
            let stray = chip.stray_groups();
            ensure!(stray.is_empty(), "the chip of {name} has the stray groups {stray:?}");
            Ok(())
        })
    }

    /// The chip is sound, and has just the kernel's routes, on the same ports.
    pub fn check_like_kernel(&self) -> Result<()> {
        let (name, mut chip) = (self.node.name(), self.routes());
        for (prefix, route) in self.node.0.routes()? {
            let is_link_local =
                matches!(prefix, IpNet::V6(it) if it.addr().is_unicast_link_local());
            if is_link_local
                || route.kind == "unicast" && route.ports().iter().all(|&port| port == "lo")
            {
                continue;
            }
            let wanted = if route.kind == "unicast" { route.ports() } else { Vec::new() };
            let found =
                chip.remove(&prefix).map(|hops| Vec::from_iter(hops.into_iter().map(|it| it.0)));
            ensure!(
                found.as_ref().is_some_and(|it| *it == wanted),
                "the chip of {name} has {prefix} on {found:?}, not {wanted:?}"
            );
        }
        ensure!(
            chip.is_empty(),
            "the chip of {name} has {} stale routes, such as {:?}",
            chip.len(),
            chip.first_key_value()
        );
        self.check_health()
    }

    #[track_caller]
    pub fn expect_like_kernel(&self) {
        eventually(|| self.check_like_kernel());
    }
}

impl Drop for Fpmsyncd {
    fn drop(&mut self) {
        if let Ok(mut state) = self.state.lock() {
            if thread::panicking() {
                let (name, chip) = (self.node.name(), &state.chip);
                eprintln!(
                    "the chip of {name} has {} routes and the faults {:?}",
                    chip.routes().len(),
                    chip.faults
                );
            }
            state.is_over = true;
        }
        _ = self.thread.take().map(JoinHandle::join);
    }
}
