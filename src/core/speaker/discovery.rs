//! The router advertisements by which unnumbered neighbors find us, decided port by port.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv6Addr;
use std::time::Duration;

use super::actions::Actions;
use super::event::{Action, Advertising, Audience};
use crate::types::{IfIndex, NeighborId};

/// What one neighbor needs of its port's advertisements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Need {
    pub source: Ipv6Addr,
    /// `None` if it is to be sent none.
    pub lifetime: Option<Duration>,
    /// Its link-local address, if that is configured.
    pub address: Option<Ipv6Addr>,
}

#[derive(Default)]
pub(super) struct Discovery {
    ports: BTreeMap<IfIndex, BTreeMap<NeighborId, Need>>,
}

impl Discovery {
    pub fn set(&mut self, port: IfIndex, neighbor: NeighborId, need: Need, actions: &mut Actions) {
        if self.ports.entry(port).or_default().insert(neighbor, need) != Some(need) {
            self.restart(port, actions);
        }
    }

    pub fn remove(&mut self, port: IfIndex, neighbor: NeighborId, actions: &mut Actions) {
        let Some(needs) = self.ports.get_mut(&port) else { return };
        needs.remove(&neighbor);
        if needs.is_empty() {
            self.ports.remove(&port);
            actions.push(Action::StopDiscovery(port));
        } else {
            self.restart(port, actions);
        }
    }

    pub fn stop_all(&mut self, actions: &mut Actions) {
        for port in std::mem::take(&mut self.ports).into_keys() {
            actions.push(Action::StopDiscovery(port));
        }
    }

    /// Starts the port's search for its neighbors over.
    ///
    /// An advertisement with no lifetime takes away the default route of each host that hears it,
    /// although another program may have given it one. So where all neighbors have fixed
    /// addresses, only the routers among them hear ours.
    pub fn restart(&self, port: IfIndex, actions: &mut Actions) {
        let needs = || self.ports.get(&port).into_iter().flat_map(BTreeMap::values);
        let Some(source) = needs().next().map(|need| need.source) else { return };
        let lifetime = needs().filter_map(|need| need.lifetime).max().unwrap_or_default();
        let listeners = needs().filter(|need| need.lifetime.is_some());
        let audience = match listeners.map(|need| need.address).collect::<Option<BTreeSet<_>>>() {
            Some(routers) if lifetime.is_zero() => Audience::Routers(routers),
            _ => Audience::Everyone,
        };
        actions.push(Action::Discover(port, Advertising { source, audience, lifetime }));
    }
}
