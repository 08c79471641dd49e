//! Hosts that get no routing daemon from us.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::{End, Fabric, Far, Node, TenantId};

/// Each of its NICs has an address in the rack of its leaf.
#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub name: String,
    pub kind: Option<String>,
    pub pod: Option<u32>,
    pub management: Option<IpAddr>,
    /// Whether each NIC has a subnet of its own, and is not in its leaf's bridge.
    pub is_routed: bool,
    pub nics: Vec<Nic>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Nic {
    pub name: String,
    pub leaf: End,
    /// One for each family, as are the gateways.
    pub addresses: Vec<IpNet>,
    pub gateways: Vec<IpAddr>,
    /// Its position among the host's NICs, counting those whose leaf is absent.
    pub position: u32,
    /// The routing table for packets from its addresses.
    pub table: u32,
}

impl Nic {
    /// Of its routes in the main table. A host's own default route, as DHCP makes one, wins.
    pub fn metric(&self) -> u32 {
        4096 + self.position
    }
}

/// A plane, and with rails one rail of it.
type Rail = (Option<u32>, Option<u32>);

/// The destinations that a server sends through each NIC when a packet's source does not decide.
///
/// They are the racks of the NIC's rail, so that a packet to a rail leaves on that rail and need
/// not cross a spine within its pod, and whatever else the NIC's plane leads to.
pub struct HostRoutes {
    has_rails: bool,
    by_rail: BTreeMap<Rail, Vec<IpNet>>,
    /// What only the hosts of one tenant can reach.
    by_tenant: BTreeMap<TenantId, Vec<IpNet>>,
}

impl HostRoutes {
    pub fn new(fabric: &Fabric) -> HostRoutes {
        let mut routes = HostRoutes {
            has_rails: fabric.has_rails,
            by_rail: BTreeMap::new(),
            by_tenant: BTreeMap::new(),
        };
        let mut by_plane: BTreeMap<Option<u32>, Vec<IpNet>> = BTreeMap::new();
        for node in fabric.nodes.iter().filter(|node| !node.is_stand_in) {
            let dial_in = node.dial_in.iter().flat_map(|it| &it.ranges);
            let others = by_plane.entry(node.place.plane).or_default();
            others.extend(node.networks.iter().chain(&node.ranges).chain(dial_in));
            for port in &node.ports {
                if let Far::External(index) = port.far {
                    let reached = port
                        .tenant
                        .map_or(&mut *others, |it| routes.by_tenant.entry(it).or_default());
                    reached.extend(&fabric.externals[index].accept);
                }
            }
            for port in &node.tenant_ports {
                routes.by_tenant.entry(port.tenant).or_default().extend(&port.addresses);
            }
            if !node.racks.is_empty() {
                routes.by_rail.entry(routes.rail_of(node)).or_default().extend(&node.racks);
            }
        }
        for (&(plane, rail), prefixes) in &mut routes.by_rail {
            // Where there is only one way in, the whole pool spares the hosts a change with growth.
            if (plane, rail) == (None, None) {
                prefixes.extend(&fabric.rack_pools);
            }
            // The two are merged apart, or a default route would swallow the rail's own.
            *prefixes = [IpNet::aggregate(prefixes), IpNet::aggregate(&by_plane[&plane])].concat();
            prefixes.sort();
            prefixes.dedup();
        }
        routes.by_tenant.values_mut().for_each(|prefixes| *prefixes = IpNet::aggregate(prefixes));
        routes
    }

    fn rail_of(&self, leaf: &Node) -> Rail {
        (leaf.place.plane, self.has_rails.then_some(leaf.place.index))
    }

    pub fn of<'a>(&'a self, leaf: &Node, nic: &'a Nic) -> impl Iterator<Item = IpNet> + use<'a> {
        let is_connected = |prefix: &IpNet| nic.addresses.iter().any(|it| it.trunc() == *prefix);
        let of_rail = &self.by_rail[&self.rail_of(leaf)];
        let of_tenant = leaf.ports[nic.leaf.port].tenant.and_then(|it| self.by_tenant.get(&it));
        let of_tenant = of_tenant.into_iter().flatten().filter(|it| !of_rail.contains(it));
        of_rail.iter().chain(of_tenant).copied().filter(move |it| !is_connected(it))
    }
}
