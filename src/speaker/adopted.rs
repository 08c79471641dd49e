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
}

impl Speaker {
    /// Whether the neighbour is at this gateway, has named it as a next hop, or is the only one
    /// that could: the gateway is of the other family, on a port that it has to itself.
    pub(super) fn may_be_at(&self, id: NeighborId, gateway: &Gateway) -> bool {
        let neighbor = &self.neighbors[id];
        let is_alone =
            |port| self.neighbors.iter().all(|(other, it)| other == id || it.port() != Some(port));
        neighbor.gateways.contains(gateway)
            || neighbor.own_gateway().is_some_and(|own| {
                let is_of_other_family = own.address.is_ipv4() != gateway.address.is_ipv4();
                own == *gateway
                    || own.port == gateway.port && is_of_other_family && is_alone(own.port)
            })
    }

    pub(super) fn confirm_adopted(&mut self, from: NeighborId, update: &Update) {
        let awaited = self.rib.adoption().awaited_gateways();
        let gateways: Vec<_> = awaited.filter(|gateway| self.may_be_at(from, gateway)).collect();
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
                // One that is restarting too would wait for us in turn (RFC 4724 4.1).
                let theirs = neighbor.agreed.as_ref().and_then(|agreed| agreed.graceful_restart);
                awaits_internal |= neighbor.settings.remote_asn == Some(self.config.asn)
                    && !theirs.is_some_and(|capability| capability.restarting);
            }
        }
        // A dynamic neighbour does not exist before it calls.
        for settings in self.config.neighbors.iter().filter(|_| self.awaiting_absent) {
            if let Peer::Range { prefix, .. } = settings.peer {
                let ports = self.ports.overlapping(prefix);
                awaited_ports.extend(ports.filter(|&port| self.ports.is_up(port)));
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
