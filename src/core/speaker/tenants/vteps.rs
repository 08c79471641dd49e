//! Which of the other switches' VTEPs the fabric has a route to.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use crate::nexthop::{NextHop, Ports};
use crate::rib::Rib;

#[derive(Default)]
pub struct Vteps {
    /// What follows the route to each, and whether it was reachable when last looked at.
    known: BTreeMap<Ipv4Addr, (NextHop, bool)>,
    /// Those that no tenant uses are dropped whenever their number reaches this.
    sweep_at: usize,
}

fn can_reach(vtep: Ipv4Addr, route: &NextHop, ports: &Ports) -> bool {
    route.underlay().is_some() || ports.towards(vtep.into()).is_some_and(|(port, _)| port.up)
}

impl Vteps {
    /// Follows the VTEP from now on, and says whether it is reachable. `rib` and `ports` are the
    /// fabric's.
    pub fn watch(
        &mut self,
        vtep: Ipv4Addr,
        rib: &mut Rib,
        ports: &Ports,
        in_use: impl FnOnce() -> BTreeSet<Ipv4Addr>,
    ) -> bool {
        if self.known.len() >= self.sweep_at {
            let in_use = in_use();
            self.known.retain(|vtep, _| in_use.contains(vtep));
            self.sweep_at = 2 * self.known.len() + 16;
        }
        let (_, is_reachable) = self.known.entry(vtep).or_insert_with(|| {
            let route = rib.watch(vtep.into());
            let is_reachable = can_reach(vtep, &route, ports);
            (route, is_reachable)
        });
        *is_reachable
    }

    /// Returns whether any has become reachable, or ceased to be.
    pub fn review(&mut self, ports: &Ports) -> bool {
        let mut has_changed = false;
        for (&vtep, (route, is_reachable)) in &mut self.known {
            has_changed |=
                std::mem::replace(is_reachable, can_reach(vtep, route, ports)) != *is_reachable;
        }
        has_changed
    }

    pub fn is_reachable(&self, vtep: Ipv4Addr) -> bool {
        self.known.get(&vtep).is_some_and(|&(_, is_reachable)| is_reachable)
    }
}
