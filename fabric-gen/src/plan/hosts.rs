//! Hosts: servers in their leaves' racks, bridged or routed, and dual-homed ones that speak BGP.

use std::net::{IpAddr, Ipv4Addr};

use fabric_core::settings::MAX_NEIGHBORS;
use fabric_core::types::RouterId;
use ipnet::IpNet;

use super::clos::Grid;
use super::host_kind::{Attachment, HostKind};
use super::naming::Member;
use super::pools::offset;
use super::shape::{Position, Shape};
use super::{Checked, Planner, settings};
use crate::model::{DialIn, Far, Nic, Node, NodeId, Place, Server, State, Tier};

/// The ASNs set aside for the dual-homed hosts of each rack.
const HOSTS_PER_RACK: u32 = 256;
/// Linux keeps these routing tables for itself.
const RESERVED_TABLES: std::ops::RangeInclusive<u32> = 253..=255;

/// One host, with the leaves that it hangs on.
struct Host<'a> {
    name: String,
    place: Place,
    management: Option<IpAddr>,
    /// Of the first of those leaves.
    first_leaf: Position,
    /// By plane, and within it by rail or side. None where a leaf is absent.
    leaves: &'a [&'a [Option<NodeId>]],
}

impl<'a> Planner<'a> {
    /// `leaves` has a grid for each plane.
    pub(super) fn add_hosts(
        &mut self,
        shape: &Shape<'a>,
        kind: &HostKind<'a>,
        leaves: &[Grid],
    ) -> Checked<()> {
        let (level, capacity) = (kind.level, u64::from(shape.host_capacity(kind)?));
        let leaves_per_rack = match (shape.rails, kind.dual_homed) {
            (true, _) => *shape.leaf.count,
            (_, true) => 2,
            _ => 1,
        };
        check_nics(kind, leaves_per_rack * leaves.len() as u32)?;
        let racks_per_pod = match shape.rails {
            true => 1,
            false => shape.capacity.leaves.div_ceil(leaves_per_rack),
        };
        let dial_in = self.dial_in(kind, capacity)?;
        for row in 0..shape.pods.unwrap_or(1) {
            for column in (0..*shape.leaf.count).step_by(leaves_per_rack as usize) {
                if !kind.is_on(row, column) {
                    continue;
                }
                let columns = column as usize..(column + leaves_per_rack) as usize;
                let by_plane: Vec<_> =
                    leaves.iter().map(|grid| &grid[row as usize][columns.clone()]).collect();
                let present: Vec<NodeId> = by_plane.concat().into_iter().flatten().collect();
                if present.is_empty() {
                    continue;
                }
                present.iter().for_each(|&leaf| self.fabric.nodes[leaf].dial_in = dial_in.clone());
                let first_leaf = Position { tier: Tier::Leaf, plane: 0, row, column };
                let racks_before = u64::from(kind.pods.rank(row)) * u64::from(racks_per_pod)
                    + u64::from(kind.leaves.rank(column) / leaves_per_rack);
                for index in 1..=*level.count {
                    let place = Place { plane: None, index, ..shape.place(first_leaf) };
                    let member = Member {
                        fabric: &self.intent.name.0.0,
                        place,
                        rack: (!shape.rails).then_some(column / leaves_per_rack + 1),
                        rail: None,
                        number: racks_before * capacity + u64::from(index),
                    };
                    let name =
                        self.claim_name(level.naming, &member, kind.name.unwrap_or("host"))?;
                    let management = level.naming.management(&member)?;
                    let host = Host { name, place, management, first_leaf, leaves: &by_plane };
                    match kind.attachment {
                        Attachment::Speaker => self.add_dual_homed(shape, kind, host)?,
                        _ => self.add_server(shape, kind, host)?,
                    }
                }
            }
        }
        Ok(())
    }

    fn dial_in(&self, kind: &HostKind, capacity: u64) -> Checked<Option<DialIn>> {
        if !kind.dials_in {
            return Ok(None);
        }
        let settings = settings::resolve(kind.level.layer)?;
        Ok(Some(DialIn {
            // No dual-homed host has the pool's first.
            asn: kind.asn.map_or_else(|| self.pools.host_asn.get(0), |asn| Ok(*asn))?,
            ranges: self.prefixes(kind.ranges)?,
            most_neighbors: (capacity as u32).max(*kind.level.count).min(MAX_NEIGHBORS as u32),
            bfd: settings.bfd,
            md5_key_file: settings.md5_key_file,
        }))
    }

    fn add_server(&mut self, shape: &Shape, kind: &HostKind, host: Host) -> Checked<()> {
        let chosen = self.overrides.choose_for_server(&host.name);
        if chosen.state() == State::Absent {
            self.fabric.absent.push(host.name);
            return Ok(());
        }
        let (far, index) = (Far::Server(self.fabric.servers.len()), host.place.index - 1);
        let is_routed = kind.attachment == Attachment::Routed;
        let mut nics = Vec::new();
        for (plane, leaves) in host.leaves.iter().enumerate() {
            for (rail, &leaf) in leaves.iter().enumerate() {
                let Some(leaf) = leaf else { continue };
                let end = self.add_port(leaf, &shape.leaf.down.name(index), far, kind.level.speed);
                let node = &mut self.fabric.nodes[leaf];
                let addresses = addresses(kind, &node.racks, index)?;
                let gateways: Vec<IpNet> = match is_routed {
                    true => addresses.iter().map(IpNet::trunc).collect(),
                    false => node.gateways().collect(),
                };
                let port = &mut node.ports[end.port];
                if is_routed {
                    port.addresses = gateways.clone();
                    port.peer_addresses = addresses.iter().map(IpNet::addr).collect();
                } else {
                    node.rack_ports.push(port.name.clone());
                }
                let position = plane * leaves.len() + rail;
                nics.push(Nic {
                    name: match kind.level.up.names() {
                        Some(names) => names[position].clone(),
                        None => default_nic_name(shape, plane, rail),
                    },
                    leaf: end,
                    addresses,
                    gateways: gateways.iter().map(IpNet::addr).collect(),
                    position: position as u32,
                    table: u32::from(*kind.first_table) + position as u32,
                });
            }
        }
        self.fabric.servers.push(Server {
            name: host.name,
            kind: kind.name.map(str::to_owned),
            pod: host.place.pod,
            management: chosen.management.map(|address| address.0).or(host.management),
            is_routed,
            nics,
        });
        Ok(())
    }

    /// The host announces one address from the first leaf's rack, so it keeps it on either cable.
    fn add_dual_homed(
        &mut self,
        shape: &Shape<'a>,
        kind: &HostKind<'a>,
        host: Host,
    ) -> Checked<()> {
        let (pair, index, rack) =
            (host.leaves[0], host.place.index - 1, shape.rack(host.first_leaf));
        let racks = match pair[0] {
            Some(leaf) => self.fabric.nodes[leaf].racks.clone(),
            None => self.pools.racks(rack)?,
        };
        let addresses = addresses(kind, &racks, index)?;
        let asn =
            self.pools.host_asn.get(rack / 2 * u64::from(HOSTS_PER_RACK) + u64::from(index + 1))?;
        let router_id = match addresses[0].addr() {
            IpAddr::V4(address) => address,
            IpAddr::V6(_) => Ipv4Addr::from_bits(asn.0),
        };
        let mut node = Node::new(host.name, Tier::Host, host.place, asn, RouterId(router_id));
        node.loopbacks = addresses.iter().map(|address| address.addr().into()).collect();
        node.management = host.management;
        node.kind = kind.name.map(str::to_owned);
        node.ranges = self.prefixes(kind.ranges)?;
        let Some(id) = self.add_node(node, kind.level.layer)? else { return Ok(()) };
        for (leaf, nic) in pair.iter().zip(0..) {
            if let Some(leaf) = *leaf {
                let (up, down) = (kind.level.up.name(nic), shape.leaf.down.name(index));
                self.add_link((id, &up), (leaf, &down), kind.level.speed);
            }
        }
        Ok(())
    }
}

fn check_nics(kind: &HostKind, nics: u32) -> Checked<()> {
    let (count, first_table) = (kind.level.count, u32::from(*kind.first_table));
    if kind.attachment == Attachment::Speaker && *count > HOSTS_PER_RACK {
        return Err(count.problem(format!("the limit is {HOSTS_PER_RACK} dual-homed hosts a rack")));
    }
    let is_reserved = |table| table == 0 || RESERVED_TABLES.contains(&table);
    if kind.attachment == Attachment::Routed && (first_table..first_table + nics).any(is_reserved) {
        return Err(kind.first_table.problem(
            "Linux keeps the routing tables 0 and 253 to 255: choose another `first_table`",
        ));
    }
    kind.level.up.require("a host", nics.into(), "for its leaves")
}

/// The hosts of a rack follow the leaf's own address, which is the first. A routed host has the odd
/// address of a subnet of two, and its leaf the even one.
fn addresses(kind: &HostKind, racks: &[IpNet], host: u32) -> Checked<Vec<IpNet>> {
    let address = |rack: &IpNet| {
        let (size, host) =
            (1u64 << (rack.max_prefix_len() - rack.prefix_len()).min(32), u64::from(host));
        let (room, position, length) = match kind.attachment {
            Attachment::Routed => (size / 2 - 1, 2 * host + 3, rack.max_prefix_len() - 1),
            _ => (size - 3, host + 2, rack.prefix_len()),
        };
        if host >= room {
            let cause = format!("the rack {rack} holds {room} hosts: see `rack_length`");
            return Err(kind.level.count.problem(cause));
        }
        Ok(IpNet::new_assert(offset(rack.network(), position.into()), length))
    };
    racks.iter().map(address).collect()
}

fn default_nic_name(shape: &Shape, plane: usize, rail: usize) -> String {
    let plane = shape.planes.map(|_| format!("pl{}", plane + 1)).unwrap_or_default();
    format!("{plane}{}{}", if shape.rails { "rail" } else { "up" }, rail + 1)
}
