//! Hosts: plain servers in their leaves' racks, and dual-homed ones that speak BGP.

use std::net::{IpAddr, Ipv4Addr};

use fabric_core::types::RouterId;
use ipnet::IpNet;

use super::clos::{Grid, name};
use super::pools::offset;
use super::shape::{Position, Shape};
use super::{Checked, Planner};
use crate::intent::Layer;
use crate::model::{Far, Nic, Node, NodeId, Place, Server, State, Tier};

/// The ASNs set aside for the dual-homed hosts of each rack.
const HOSTS_PER_RACK: u32 = 256;

impl<'a> Planner<'a> {
    /// `leaves` has a grid for each plane.
    pub(super) fn add_hosts(&mut self, shape: &Shape<'a>, leaves: &[Grid]) -> Checked<()> {
        let count = shape.host.count;
        if *count == 0 {
            return Ok(());
        }
        if !shape.dual_homed {
            let rails = if shape.rails { *shape.leaf.count } else { 1 };
            let nics = u64::from(rails) * leaves.len() as u64;
            shape.host.up.require("a host", nics, "for its leaves")?;
            if !shape.host.layer.is_empty() {
                return Err(count.problem("only dual-homed hosts speak BGP and take its settings"));
            }
        } else if shape.rails || shape.planes.is_some() {
            return Err(count.problem("hosts on rails or planes cannot also be dual-homed"));
        } else if *shape.leaf.count % 2 == 1 {
            return Err(count.problem("dual-homed hosts need an even number of leaves"));
        } else if *count > HOSTS_PER_RACK {
            return Err(
                count.problem(format!("the limit is {HOSTS_PER_RACK} dual-homed hosts a rack"))
            );
        } else {
            shape.host.up.require("a host", 2, "for its leaves")?;
        }

        let leaves_per_rack = match (shape.rails, shape.dual_homed) {
            (true, _) => *shape.leaf.count,
            (_, true) => 2,
            _ => 1,
        };
        for row in 0..shape.pods.unwrap_or(1) {
            for column in (0..*shape.leaf.count).step_by(leaves_per_rack as usize) {
                let first = Position { tier: Tier::Leaf, plane: 0, row, column };
                let columns = column as usize..(column + leaves_per_rack) as usize;
                let by_plane: Vec<_> =
                    leaves.iter().map(|grid| &grid[row as usize][columns.clone()]).collect();
                if by_plane.iter().copied().flatten().all(Option::is_none) {
                    continue;
                }
                let kind = match shape.rails {
                    true => "host".to_owned(),
                    false => format!("rack{}-host", column / leaves_per_rack + 1),
                };
                for host in 0..*count {
                    let place = Place { plane: None, index: host + 1, ..shape.place(first) };
                    let name = name(place, &kind);
                    match shape.dual_homed {
                        true => self.add_dual_homed(shape, name, place, first, by_plane[0])?,
                        false => self.add_server(shape, name, host, &by_plane)?,
                    }
                }
            }
        }
        Ok(())
    }

    fn add_server(
        &mut self,
        shape: &Shape,
        name: String,
        host: u32,
        by_plane: &[&[Option<NodeId>]],
    ) -> Checked<()> {
        if self.overrides.choose(&name, Layer::default()).state() == State::Absent {
            self.fabric.absent.push(name);
            return Ok(());
        }
        let far = Far::Server(self.fabric.servers.len());
        let mut nics = Vec::new();
        for (plane, leaves) in by_plane.iter().enumerate() {
            for (rail, &leaf) in leaves.iter().enumerate() {
                let Some(leaf) = leaf else { continue };
                let end = self.add_port(leaf, &shape.leaf.down.name(host), far, shape.host.speed);
                let node = &mut self.fabric.nodes[leaf];
                node.rack_ports.push(node.ports[end.port].name.clone());
                let name = match shape.host.up.names() {
                    Some(names) => names[plane * leaves.len() + rail].clone(),
                    None => default_nic_name(shape, plane, rail),
                };
                nics.push(Nic { name, leaf: end, addresses: addresses(shape, &node.racks, host)? });
            }
        }
        self.fabric.servers.push(Server { name, nics });
        Ok(())
    }

    /// The host announces one address from the first leaf's rack, so it keeps it on either cable.
    fn add_dual_homed(
        &mut self,
        shape: &Shape<'a>,
        name: String,
        place: Place,
        first: Position,
        pair: &[Option<NodeId>],
    ) -> Checked<()> {
        let (host, rack) = (place.index - 1, shape.rack(first));
        let racks = match pair[0] {
            Some(leaf) => self.fabric.nodes[leaf].racks.clone(),
            None => self.pools.racks(rack)?,
        };
        let addresses = addresses(shape, &racks, host)?;
        let asn = self
            .pools
            .host_asn
            .get(rack / 2 * u64::from(HOSTS_PER_RACK) + u64::from(place.index))?;
        let router_id = match addresses[0].addr() {
            IpAddr::V4(address) => address,
            IpAddr::V6(_) => Ipv4Addr::from_bits(asn.0),
        };
        let mut node = Node::new(name, Tier::Host, place, asn, RouterId(router_id));
        node.loopbacks = addresses.iter().map(|address| address.addr().into()).collect();
        let Some(id) = self.add_node(node, shape.host.layer)? else { return Ok(()) };
        for (leaf, nic) in pair.iter().zip(0..) {
            if let Some(leaf) = *leaf {
                let (up, down) = (shape.host.up.name(nic), shape.leaf.down.name(host));
                self.add_link((id, &up), (leaf, &down), shape.host.speed);
            }
        }
        Ok(())
    }
}

/// The hosts of a rack follow its gateway.
fn addresses(shape: &Shape, racks: &[IpNet], host: u32) -> Checked<Vec<IpNet>> {
    let address = |rack: &IpNet| {
        let size = 1u64 << (rack.max_prefix_len() - rack.prefix_len()).min(32);
        if u64::from(host) + 3 >= size {
            let cause = format!("the rack {rack} holds {} hosts: see `rack_length`", size - 3);
            return Err(shape.host.count.problem(cause));
        }
        Ok(IpNet::new_assert(offset(rack.network(), u128::from(host) + 2), rack.prefix_len()))
    };
    racks.iter().map(address).collect()
}

fn default_nic_name(shape: &Shape, plane: usize, rail: usize) -> String {
    let plane = shape.planes.map(|_| format!("pl{}", plane + 1)).unwrap_or_default();
    format!("{plane}{}{}", if shape.rails { "rail" } else { "up" }, rail + 1)
}
