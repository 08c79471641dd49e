//! Static routes, each installed for as long as one of its gateways is on a port that is up.

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::IpNet;

use crate::fib::Table;
use crate::nexthop::{Forwarding, Gateway, NextHopSets, Ports};
use crate::settings::{Config, StaticRoute, Via};

pub(super) struct StaticRoutes {
    config: Arc<Config>,
    sets: NextHopSets,
    /// The next route to resolve, and how many are left. They are gone through in a circle, so that
    /// a restless port cannot keep the last from its turn.
    next: usize,
    left: usize,
}

impl StaticRoutes {
    pub fn new(config: Arc<Config>, sets: NextHopSets) -> StaticRoutes {
        StaticRoutes { left: config.static_routes.len(), config, sets, next: 0 }
    }

    pub fn ports_changed(&mut self) {
        self.left = self.config.static_routes.len();
    }

    pub fn has_work(&self) -> bool {
        self.left > 0
    }

    pub fn has(&self, table: Table, prefix: &IpNet) -> bool {
        self.config.static_route(prefix).is_some_and(|route| route.table() == table)
    }

    /// The gateways that stay in use when a BGP session to the same router ends.
    pub fn gateways(&self, ports: &Ports) -> BTreeSet<Gateway> {
        let all = self.config.static_routes.iter().flat_map(|route| &route.via);
        all.filter_map(|via| resolve(via, ports)).collect()
    }

    pub fn warning(&self, ports: &Ports) -> Option<String> {
        let is_stranded = |route: &&StaticRoute| {
            !route.via.is_empty() && route.via.iter().all(|via| resolve(via, ports).is_none())
        };
        let prefix = self.config.static_routes.iter().find(is_stranded)?.prefix;
        Some(format!(
            "the static route to {prefix} has no gateway on the subnet of a port that is up"
        ))
    }

    /// The next route that may have changed, with what it should be.
    pub fn poll(&mut self, ports: &Ports) -> Option<(&StaticRoute, Option<Forwarding>)> {
        self.left = self.left.checked_sub(1)?;
        let route = &self.config.static_routes[self.next];
        self.next = (self.next + 1) % self.config.static_routes.len();
        let gateways = Vec::from_iter(route.via.iter().filter_map(|via| resolve(via, ports)));
        let forwarding = if ports.connected(&route.prefix).is_some() && !route.last_resort {
            None
        } else if route.via.is_empty() {
            Some(Forwarding::Discard)
        } else {
            (!gateways.is_empty()).then(|| Forwarding::Via(self.sets.even(gateways, None)))
        };
        Some((route, forwarding))
    }
}

fn resolve(via: &Via, ports: &Ports) -> Option<Gateway> {
    let port = match &via.port {
        Some(name) => ports.named(name)?,
        None => ports.towards(via.address)?.0,
    };
    ports.gateway(port.index, via.address.into()).filter(|gateway| gateway.port == port.index)
}
