//! Tells the RIB which neighbours stand behind the gateways of its adopted routes.
//!
//! The kernel keeps only a gateway's port and address. Mostly that is a neighbour's own address. It
//! can also be its address in the other family, a third party on its link, or with iBGP anything.

use std::collections::BTreeSet;

use super::Speaker;
use super::neighbor::Neighbor;
use crate::config::Peer;
use crate::fib::kernel::Gateway;
use crate::types::NeighborId;
use crate::wire::Update;

impl Neighbor {
    fn own_gateway(&self) -> Option<Gateway> {
        let link = self.link.as_ref().ok()?;
        Some(Gateway { port: link.port?, address: link.remote })
    }

    /// Whether it is at this gateway, or has named it as a next hop.
    pub(super) fn may_be_at(&self, gateway: &Gateway) -> bool {
        self.own_gateway() == Some(*gateway) || self.gateways.contains(gateway)
    }
}

impl Speaker {
    pub(super) fn confirm_adopted(&mut self, from: NeighborId, update: &Update) {
        let neighbor = &self.neighbors[from];
        let gateways: BTreeSet<_> =
            neighbor.gateways.iter().copied().chain(neighbor.own_gateway()).collect();
        let announced = update.announced.iter().flat_map(|(_, prefixes)| prefixes);
        for prefix in announced.chain(&update.withdrawn) {
            gateways.iter().for_each(|&gateway| self.rib.confirm_adopted(gateway, prefix));
        }
    }

    /// Stops waiting for each gateway that no awaited neighbour can be behind.
    pub(super) fn release_adopted_gateways(&mut self) {
        let (mut known, mut awaited) = (BTreeSet::new(), BTreeSet::new());
        let (mut awaited_ports, mut awaits_internal) = (BTreeSet::new(), false);
        for (_, neighbor) in self.neighbors.iter() {
            known.extend(neighbor.own_gateway());
            if self.waits_for(neighbor) {
                awaited.extend(neighbor.own_gateway());
                awaited_ports.extend(neighbor.port().or(neighbor.discovery.from.map(|it| it.0)));
                awaits_internal |= neighbor.settings.remote_asn == Some(self.config.asn);
            }
        }
        // A dynamic neighbour does not exist before it calls.
        for settings in self.config.neighbors.iter().filter(|_| self.awaiting_absent) {
            if let Peer::Range { prefix, .. } = settings.peer {
                awaited_ports.extend(self.ports.overlapping(prefix));
            }
        }
        let is_awaited = |gateway: &Gateway| {
            awaits_internal
                || awaited.contains(gateway)
                || !known.contains(gateway) && awaited_ports.contains(&gateway.port)
        };
        let released = self.rib.adoption().awaited_gateways().filter(|it| !is_awaited(it));
        for gateway in released.collect::<Vec<_>>() {
            self.rib.stop_awaiting(gateway);
        }
    }
}
