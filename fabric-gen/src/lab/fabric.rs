//! Checks that a lab made from an intent forwards as the intent says.

use std::net::IpAddr;

use anyhow::{Result, ensure};

use super::{Cable, Lab, shortest_paths};
use crate::model::{self, End, Fabric, Nic, State, Tier};

impl Lab {
    /// Checks that each rack's kernel reaches each other rack over all its shortest paths.
    pub fn check_ecmp(&self, fabric: &Fabric) -> Result<()> {
        let end = |end: End| (fabric.nodes[end.node].name.as_str(), fabric.port(end).name.as_str());
        let live = fabric.links.iter().filter(|link| !fabric.port(link.a).is_drained);
        let cables: Vec<Cable> = live.map(|link| [link.a, link.b].map(end)).collect();
        let no_transit = |node: &&model::Node| {
            matches!(node.tier, Tier::Host | Tier::External) || node.state != State::Live
        };
        let avoided: Vec<_> = fabric.nodes.iter().filter(no_transit).map(|n| &*n.name).collect();
        let search = |rack| shortest_paths(&cables, rack, |node| !avoided.contains(&node));
        let paths: Vec<_> = racks(fabric).map(|rack| (rack, search(&rack.name))).collect();
        for from in racks(fabric) {
            let routes = self.node(&from.name)?.routes()?;
            for (to, paths) in &paths {
                let Some(wanted) = paths.get(from.name.as_str()) else { continue };
                for rack in &to.racks {
                    // A summary may stand in for the rack, but an external default may not.
                    let mut covers = std::iter::successors(Some(*rack), |net| net.supernet());
                    let route =
                        covers.find_map(|net| routes.get(&net).filter(|_| net.prefix_len() > 0));
                    let ports = route.map(|route| route.ports()).unwrap_or_default();
                    let name = &from.name;
                    ensure!(ports == *wanted, "{name} reaches {rack} by {ports:?}, not {wanted:?}");
                }
            }
        }
        Ok(())
    }

    /// Pings from each rack to each other rack of its plane, in each family. Returns how often.
    pub fn ping_racks(&self, fabric: &Fabric) -> Result<usize> {
        let mut pings = 0;
        for (from, to) in rack_pairs(fabric) {
            for (source, destination) in gateway_pairs(from, to) {
                self.node(&from.name)?.ping(source, destination)?;
                pings += 1;
            }
        }
        Ok(pings)
    }

    /// Pings from each NIC of each routed host to the same NIC of the next that has its tenant.
    /// Returns how often.
    pub fn ping_hosts(&self, fabric: &Fabric) -> Result<usize> {
        let (hosts, mut pings) =
            (Vec::from_iter(fabric.servers.iter().filter(|it| it.is_routed)), 0);
        for (index, from) in hosts.iter().enumerate() {
            for nic in &from.nics {
                let tenant = |nic: &Nic| fabric.port(nic.leaf).tenant;
                let mut later = hosts[index + 1..].iter();
                let to = later.find(|it| it.nics.iter().any(|far| tenant(far) == tenant(nic)));
                let far = to.into_iter().flat_map(|to| &to.nics);
                let far =
                    far.filter(|far| far.position == nic.position && tenant(far) == tenant(nic));
                for (source, destination) in
                    nic.addresses.iter().zip(far.flat_map(|far| &far.addresses))
                {
                    self.node(&from.name)?.ping(source.addr(), destination.addr())?;
                    pings += 1;
                }
            }
        }
        Ok(pings)
    }
}

fn racks(fabric: &Fabric) -> impl Iterator<Item = &model::Node> {
    fabric.nodes.iter().filter(|node| !node.racks.is_empty())
}

pub(super) fn rack_pairs(fabric: &Fabric) -> impl Iterator<Item = (&model::Node, &model::Node)> {
    let pairs = racks(fabric).flat_map(|from| racks(fabric).map(move |to| (from, to)));
    pairs.filter(|(from, to)| from.name != to.name && from.place.plane == to.place.plane)
}

/// A source and a destination in each family.
pub(super) fn gateway_pairs(
    from: &model::Node,
    to: &model::Node,
) -> impl Iterator<Item = (IpAddr, IpAddr)> {
    from.gateways().zip(to.gateways()).map(|(from, to)| (from.addr(), to.addr()))
}
