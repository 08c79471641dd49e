//! Discard routes that keep packets for our own `networks` from looping.
//!
//! A leaf announces its rack whether or not the rack's port is up. Once that port is down, a packet
//! for the rack matches a shorter route, such as a default from a spine, and the spine sends it
//! straight back. So each of `networks` that lies inside such a route gets a discard route, at the
//! worst metric, where any other route to the same prefix wins over it.

use std::collections::BTreeSet;

use ipnet::IpNet;

use crate::fib::{Fib, Table};
use crate::nexthop::Forwarding;
use crate::rib::{Path, Rib, Source};
use crate::settings::Config;
use crate::types::{Role, Time};

#[derive(Default)]
pub(super) struct Discards {
    /// Sorted.
    networks: Vec<IpNet>,
    /// Other programs' routes that have one of `networks` inside.
    covering: BTreeSet<IpNet>,
    /// `covering` is being read anew.
    is_rescanning: bool,
    /// The networks to decide again.
    due: BTreeSet<IpNet>,
}

impl Discards {
    pub fn configure(&mut self, config: &Config) {
        let has_own = |it: &IpNet| config.static_route(it).is_some_and(|route| route.last_resort);
        self.networks = config.networks.iter().copied().filter(|it| !has_own(it)).collect();
        self.due = self.networks.iter().copied().collect();
    }

    pub fn has(&self, table: Table, prefix: &IpNet) -> bool {
        table == Table::LastResort && self.networks.binary_search(prefix).is_ok()
    }

    pub fn set_covering(&mut self, prefix: IpNet, present: bool) {
        match present {
            true => self.covering.insert(prefix),
            false => self.covering.remove(&prefix),
        };
        self.route_changed(prefix);
    }

    pub fn set_rescanning(&mut self, is_rescanning: bool) {
        self.is_rescanning = is_rescanning;
        self.due.extend(&self.networks);
    }

    /// A route to this prefix has come, gone or changed, which may matter to the networks inside.
    pub fn route_changed(&mut self, prefix: IpNet) {
        let from_here =
            &self.networks[self.networks.partition_point(|network| *network < prefix)..];
        self.due.extend(from_here.iter().take_while(|network| prefix.contains(*network)));
    }

    pub fn has_work(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn work(&mut self, now: Time, slice: usize, rib: &Rib, fib: &mut Fib) {
        for _ in 0..slice {
            let Some(network) = self.due.pop_first() else { return };
            if let Some(would_loop) = self.would_loop(network, rib, fib) {
                fib.set(
                    now,
                    Table::LastResort,
                    network,
                    would_loop.then_some(&Forwarding::Discard),
                );
            }
        }
    }

    /// Whether the next shorter route leads to a neighbor that we advertise the network to.
    /// `None` while that cannot be told: that route is an adopted one, or others are being read.
    fn would_loop(&self, network: IpNet, rib: &Rib, fib: &Fib) -> Option<bool> {
        let is_connected =
            |prefix: &IpNet| rib.table().find(prefix).is_some_and(|id| rib.is_connected(id));
        let is_own_address =
            network.prefix_len() == network.max_prefix_len() && is_connected(&network);
        if is_own_address {
            return Some(false);
        }
        if self.is_rescanning {
            return None;
        }
        for shorter in std::iter::successors(network.supernet(), IpNet::supernet) {
            let is_static = fib.forwarding(Table::Override, &shorter).is_some();
            if self.covering.contains(&shorter) || is_connected(&shorter) || is_static {
                return Some(false);
            }
            let Some(id) = rib.table().find(&shorter) else { continue };
            if rib.adoption().is_waiting(id) {
                return None;
            }
            if rib.table().is_reachable(id) {
                return Some(rib.selection(id).used().any(|path| sends_back(path, &network, rib)));
            }
        }
        Some(false)
    }
}

/// Whether the neighbor that this path leads to is told of the network.
fn sends_back(path: &Path, network: &IpNet, rib: &Rib) -> bool {
    let Source::Neighbor(neighbor) = path.source else { return false };
    rib.adj_out(neighbor).settings().is_some_and(|to| match &to.policy {
        Some(policy) => policy.decide(network, &Default::default()).is_some(),
        None => to.role != Role::External,
    })
}
