//! A routing instance: the fabric's own, or that of one VRF.

use std::rc::Rc;

use crate::fib::Fib;
use crate::fpm::Sources;
use crate::nexthop::{NextHops, Ports};
use crate::rib::{Rib, Sender};
use crate::types::{NeighborId, PerFamily};
use crate::wire::Update;

pub struct Instance {
    pub ports: Ports,
    /// To change one that a path has, use [`Instance::with_next_hops`].
    pub next_hops: NextHops,
    pub rib: Rib,
}

impl Instance {
    pub fn new(ports: Ports, rib: Rib) -> Instance {
        Instance { ports, next_hops: NextHops::default(), rib }
    }

    /// The prefixes that depend on a next hop which this changes are selected again.
    pub fn with_next_hops<T>(&mut self, change: impl FnOnce(&mut NextHops, &Ports) -> T) -> T {
        let result = change(&mut self.next_hops, &self.ports);
        while let Some(neighbor) = self.next_hops.poll_changed() {
            self.rib.next_hop_changed(neighbor);
        }
        result
    }

    pub fn receive(
        &mut self,
        from: NeighborId,
        sender: &Rc<Sender>,
        families: PerFamily<bool>,
        update: &Update,
    ) {
        self.rib.receive(from, sender, families, update, &mut |from, field| {
            self.next_hops.track(from, field, &self.ports)
        });
    }

    /// What a chip's routes for this instance are made from.
    pub fn sources<'a>(&'a self, kernel: &'a Fib) -> Sources<'a> {
        Sources { kernel, ports: &self.ports, next_hops: &self.next_hops }
    }
}
