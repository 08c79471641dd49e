//! What the speaker has to know of this machine's own routes and hosts.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;

use crate::fib::backend::Place;
use crate::fpm::ForeignHop;
use crate::settings::Config;
use crate::types::IfIndex;

/// An entry in one of the kernel's tables that is not ours, and that bears on what we originate
/// or tell a chip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LocalEntry {
    /// At least one route to this prefix in the redistributed table, other than a connected one.
    KernelRoute(IpNet),
    /// Likewise in our own table or the local one, to a prefix that has one of `networks` inside.
    /// A default route does not count, as it is no sign that the network is anywhere.
    CoveringRoute(IpNet),
    /// A resolved ARP or ND entry.
    Host(IfIndex, IpAddr),
    /// Of a route in our own table, which a chip needs too.
    Hop(ForeignHop),
}

/// Which kinds of [`LocalEntry`] a config needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watch {
    /// The table whose routes are redistributed.
    pub table: Option<u32>,
    pub hosts: bool,
    /// The ARP, ND and FDB entries of tunnels have to be guarded.
    pub tunnels: bool,
    /// The driver that is sent other programs' routes.
    pub hops_for: Option<SocketAddr>,
    /// Sorted.
    pub networks: Arc<[IpNet]>,
    /// Where our own routes are, and have been. The present place is the last.
    pub ours: Vec<Place>,
}

impl Watch {
    /// For a config, if `earlier` runs and configs have kept routes elsewhere.
    pub fn of(config: &Config, earlier: impl IntoIterator<Item = Place>) -> Watch {
        let place = config.kernel.place();
        let earlier: BTreeSet<_> = earlier.into_iter().filter(|&it| it != place).collect();
        Watch {
            table: config.announce.kernel.as_ref().map(|from| from.table),
            hosts: config.announce.hosts.is_some(),
            tunnels: config.vrfs.iter().any(|vrf| vrf.evpn.is_some()),
            hops_for: config.fpm_address(),
            networks: config.networks.as_slice().into(),
            ours: earlier.into_iter().chain([place]).collect(),
        }
    }

    /// Where our routes go now.
    pub fn place(&self) -> Place {
        *self.ours.last().expect("the present place is always listed")
    }

    /// The protocol numbers that our entries may carry.
    pub fn protocols(&self) -> Vec<u8> {
        Vec::from_iter(self.ours.iter().map(|place| place.protocol).collect::<BTreeSet<_>>())
    }

    /// Whether this prefix has one of `networks` inside, and is not just that network.
    pub fn covers_a_network(&self, prefix: IpNet) -> bool {
        let next = self.networks.get(self.networks.partition_point(|network| *network <= prefix));
        next.is_some_and(|network| prefix.contains(network))
    }
}
