//! Pinned paths: one planned path for each pair of hosts in a plane.
//!
//! The plan is a forwarding function of the switch, the source's class and the destination. The
//! configs are that function written out, and the contention figures follow it hop by hop.

mod contention;

use std::collections::{BTreeMap, HashMap};

use fabric_core::settings::MAX_PIN_SOURCES;
use ipnet::IpNet;
use serde::Serialize;

use crate::model::{End, Fabric, Far, NodeId, Role, Scheme, Tier};

/// Every pair of a plane's host ports is looked at.
const MAX_HOST_PORTS: usize = 2048;

struct Host {
    leaf: NodeId,
    /// Its position on its leaf, and its leaf's position in the pod.
    position: [usize; 2],
    addresses: Vec<IpNet>,
}

/// Sources of one class take the same path to any destination.
type Class = [usize; 2];

pub struct Plan<'a> {
    fabric: &'a Fabric,
    scheme: Scheme,
    hosts: Vec<Host>,
    /// For leaves and then spines: how many hosts or leaves they have below, and how many uplinks.
    below: [usize; 2],
    above: [usize; 2],
    uplinks: Vec<Vec<usize>>,
    /// For each switch, its ports to each leaf (from a spine) or pod (from a super-spine).
    downlinks: Vec<HashMap<usize, Vec<usize>>>,
}

/// One entry of a node's `pins`.
#[derive(Serialize)]
pub struct Entry {
    from: Vec<IpNet>,
    via: BTreeMap<String, Vec<IpNet>>,
}

/// The `pins` of one switch under planned paths. `neighbor` is as for [`Plan::entries`].
pub fn planned_entries(
    fabric: &Fabric,
    switch: NodeId,
    neighbor: impl Fn(usize, &IpNet) -> Option<String>,
) -> Vec<Entry> {
    let mut via: BTreeMap<String, Vec<IpNet>> = BTreeMap::new();
    for (to, port) in fabric.planned_paths.exits_of(switch) {
        for address in fabric.nic_at(to).into_iter().flat_map(|(_, nic)| &nic.addresses) {
            let host = IpNet::from(address.addr());
            if let Some(name) = neighbor(port, &host) {
                via.entry(name).or_default().push(host);
            }
        }
    }
    Vec::from_iter((!via.is_empty()).then_some(Entry { from: Vec::new(), via }))
}

/// The fabric has to have plain hosts to plan for, and not too many.
pub fn check_hosts(fabric: &Fabric) -> Result<(), String> {
    let mut by_plane = HashMap::new();
    for nic in fabric.servers.iter().flat_map(|server| &server.nics) {
        *by_plane.entry(fabric.nodes[nic.leaf.node].place.plane).or_insert(0) += 1;
    }
    match by_plane.into_values().max() {
        Some(..=MAX_HOST_PORTS) => Ok(()),
        _ => Err(format!(
            "pinned paths need `hosts` that are not dual-homed, on up to {MAX_HOST_PORTS} ports a plane"
        )),
    }
}

impl<'a> Plan<'a> {
    pub fn new(fabric: &'a Fabric, plane: Option<u32>, scheme: Scheme) -> Self {
        let size = fabric.nodes.len();
        let (uplinks, downlinks) = (vec![Vec::new(); size], vec![HashMap::new(); size]);
        let mut plan = Plan {
            fabric,
            scheme,
            hosts: Vec::new(),
            below: [1; 2],
            above: [1; 2],
            uplinks,
            downlinks,
        };
        for (id, node) in fabric.nodes.iter().enumerate().filter(|(_, it)| it.place.plane == plane)
        {
            let mut on_leaf = 0;
            for (index, port) in node.ports.iter().enumerate() {
                match (port.far, port.role) {
                    (Far::Node(_), Role::Uplink) => plan.uplinks[id].push(index),
                    (Far::Node(far), Role::Downlink) => {
                        let key = plan.way_down(id, far.node);
                        plan.downlinks[id].entry(key).or_default().push(index);
                    }
                    (Far::Server(server), _) => {
                        let nics = fabric.servers[server].nics.iter();
                        let nic = nics.filter(|nic| nic.leaf == End { node: id, port: index });
                        let addresses =
                            nic.flat_map(|nic| &nic.addresses).map(|it| it.addr().into()).collect();
                        let position = [on_leaf, node.place.index as usize - 1];
                        plan.hosts.push(Host { leaf: id, position, addresses });
                        on_leaf += 1;
                        plan.below = [0, 1].map(|level| plan.below[level].max(position[level] + 1));
                    }
                    _ => {}
                }
            }
            let level = usize::from(node.tier != Tier::Leaf);
            plan.above[level] = plan.above[level].max(plan.uplinks[id].len());
        }
        plan
    }

    /// What tells `switch`'s downlinks apart, for a node below it.
    fn way_down(&self, switch: NodeId, lower: NodeId) -> usize {
        match self.fabric.nodes[switch].tier {
            Tier::Superspine => self.fabric.nodes[lower].place.pod.unwrap_or(0) as usize,
            _ => lower,
        }
    }

    /// With m uplinks, the positions below fall into k = floor(sqrt m) groups.
    fn group(&self, host: &Host, level: usize) -> usize {
        host.position[level] / self.below[level].div_ceil(self.above[level].isqrt())
    }

    fn class(&self, source: &Host) -> Class {
        match self.scheme {
            Scheme::Destination | Scheme::Planned => [0; 2],
            Scheme::SourceDestination => [0, 1].map(|level| self.group(source, level)),
        }
    }

    /// The uplink to take at a leaf (level 0) or a spine (level 1).
    fn choice(&self, level: usize, class: Class, destination: usize) -> usize {
        match (self.scheme, self.above[level].isqrt()) {
            (Scheme::SourceDestination, groups @ 2..) => {
                class[level] * groups + self.group(&self.hosts[destination], level)
            }
            // With one group, all would take the first uplink. Any spread is at least as good.
            _ if level == 0 => destination % self.above[0],
            _ => destination / self.above[0] % self.above[1],
        }
    }

    /// The port to send on, and how many there were to choose from. None at the last leaf.
    fn forward(&self, switch: NodeId, class: Class, destination: usize) -> Option<(usize, usize)> {
        let leaf = self.hosts[destination].leaf;
        let tier = self.fabric.nodes[switch].tier;
        // Of parallel cables down, take the counterpart of the one that was taken up.
        let (ports, level) = match self.downlinks[switch].get(&self.way_down(switch, leaf)) {
            _ if switch == leaf => return None,
            Some(down) => (down, usize::from(tier == Tier::Superspine)),
            None => (&self.uplinks[switch], usize::from(tier != Tier::Leaf)),
        };
        let index = self.choice(level, class, destination).checked_rem(ports.len())?;
        Some((ports[index], ports.len()))
    }

    /// The `pins` of one switch. `neighbor` names the session that carries a prefix on a port.
    pub fn entries(
        &self,
        switch: NodeId,
        neighbor: impl Fn(usize, &IpNet) -> Option<String>,
    ) -> Vec<Entry> {
        let is_leaf = self.fabric.nodes[switch].tier == Tier::Leaf;
        let mut sources: BTreeMap<Class, Vec<IpNet>> = BTreeMap::new();
        for host in self.hosts.iter().filter(|host| !is_leaf || host.leaf == switch) {
            sources.entry(self.class(host)).or_default().extend(&host.addresses);
        }
        let mut entries = Vec::new();
        for (&class, from) in &sources {
            let mut via: BTreeMap<String, Vec<IpNet>> = BTreeMap::new();
            for (destination, host) in self.hosts.iter().enumerate() {
                let Some((port, 2..)) = self.forward(switch, class, destination) else { continue };
                for address in &host.addresses {
                    if let Some(name) = neighbor(port, address) {
                        via.entry(name).or_default().push(*address);
                    }
                }
            }
            match sources.len() {
                _ if via.is_empty() => {}
                1 => entries.push(Entry { from: Vec::new(), via }),
                _ => entries.extend(
                    from.chunks(MAX_PIN_SOURCES)
                        .map(|from| Entry { from: from.to_vec(), via: via.clone() }),
                ),
            }
        }
        entries
    }
}
