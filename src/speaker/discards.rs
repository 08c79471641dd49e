//! Discard routes that keep packets for our own `networks` from looping.
//!
//! A leaf announces its rack whether or not the rack's port is up. Once that port is down, a packet
//! for the rack matches a shorter route, such as a default from a spine, and the spine sends it
//! straight back. So each of `networks` that lies inside such a route gets a discard route, at the
//! worst metric, where any other route to the same prefix wins over it.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::Speaker;
use super::kernel::SideTable;
use crate::config::Role;
use crate::rib::{Path, Source};
use crate::types::Time;

pub(super) struct Discards {
    pub table: SideTable,
    /// Other programs' routes that have one of `networks` inside.
    pub covering: BTreeSet<IpNet>,
}

impl Discards {
    pub fn is_installed(&self, network: &IpNet) -> bool {
        self.table.prefixes.find(network).is_some_and(|id| self.table.fib.installed(id).is_some())
    }
}

impl Speaker {
    /// Brings them all into line with the config.
    pub(super) fn configure_discards(&mut self, now: Time) {
        let networks = if self.phase.is_exiting() { &[] } else { &self.config.networks[..] };
        self.discards.table.serve(now, networks.iter().copied());
    }

    /// A route to this prefix has come, gone or changed, which may matter to the networks inside.
    pub(super) fn review_discards(&mut self, changed: IpNet) {
        let networks = &self.config.networks;
        let inside = &networks[networks.partition_point(|network| *network < changed)..];
        for network in inside.iter().take_while(|network| changed.contains(*network)) {
            self.discards.table.review(network);
        }
    }

    pub(super) fn update_discards(&mut self, now: Time) {
        for _ in 0..self.pace.slice {
            let Some(id) = self.discards.table.due.pop() else { return };
            if let Some(would_loop) = self.would_loop(self.discards.table.prefixes[id]) {
                let fib = &mut self.discards.table.fib;
                fib.set(now, id, would_loop.then(|| fib.want(Vec::new(), None)).as_ref());
            }
        }
    }

    /// Whether the next shorter route leads to a neighbour that we announce the network to.
    /// `None` while that cannot be told: that route is an adopted one, or others are being read.
    fn would_loop(&self, network: IpNet) -> Option<bool> {
        let is_own_address =
            network.prefix_len() == network.max_prefix_len() && self.is_on_subnet(&network);
        if is_own_address || self.config.networks.binary_search(&network).is_err() {
            return Some(false);
        }
        if self.origins.is_rescanning() {
            return None;
        }
        for shorter in std::iter::successors(network.supernet(), IpNet::supernet) {
            if self.discards.covering.contains(&shorter) || self.is_on_subnet(&shorter) {
                return Some(false);
            }
            let Some(id) = self.rib.prefixes.find(&shorter) else { continue };
            if self.rib.adoption().is_waiting(id) {
                return None;
            }
            if self.rib.is_reachable(id) {
                let selection = self.rib.selection(id, &self.fib);
                return Some(selection.used().any(|path| self.sends_back(path, &network)));
            }
        }
        Some(false)
    }

    /// Whether the neighbour that this path leads to is told of the network.
    fn sends_back(&self, path: &Path, network: &IpNet) -> bool {
        let Source::Neighbor(id) = path.source else { return false };
        let settings = &self.neighbors[id].settings;
        match &settings.export {
            Some(policy) => policy.decide(network, &Default::default()).is_some(),
            None => settings.role != Role::External,
        }
    }
}
