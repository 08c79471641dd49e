//! Stand-ins for the routers that somebody else configures, so that a lab or a simulation can run
//! the real configs of the leaves that they are cabled to.

use std::net::Ipv4Addr;

use fabric_core::types::RouterId;
use ipnet::IpNet;

use super::{End, Fabric, Far, Link, Node, NodeId, Place, Port, Role, Server, Tier};

/// From the benchmarking range (RFC 2544), which no pool defaults to.
const FIRST_ROUTER_ID: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const FIRST_SERVER_ID: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);

fn router_id(first: Ipv4Addr, offset: usize) -> RouterId {
    RouterId(Ipv4Addr::from_bits(first.to_bits() + offset as u32))
}

impl Fabric {
    /// Adds a node for each external router, which announces what the fabric accepts from it, and
    /// one for each server that dials in, which announces the first address of each of its ranges.
    /// The other nodes' ids and configs stay as they were.
    pub fn with_stand_ins(mut self) -> Fabric {
        let borders: Vec<End> =
            self.ends().filter(|&end| matches!(self.port(end).far, Far::External(_))).collect();
        for index in 0..self.externals.len() {
            let node = self.add_external_stand_in(index);
            for &border in &borders {
                if self.port(border).far == Far::External(index) {
                    self.cable_external(border, node);
                }
            }
        }
        for index in 0..self.servers.len() {
            self.add_server_stand_in(&self.servers[index].clone(), index);
        }
        self
    }

    fn add_external_stand_in(&mut self, index: usize) -> NodeId {
        let external = &self.externals[index];
        let place = Place { index: index as u32 + 1, ..Place::default() };
        let (name, id) = (external.name.clone(), router_id(FIRST_ROUTER_ID, index));
        let mut node = Node::new(name, Tier::External, place, external.asn, id);
        node.is_stand_in = true;
        node.networks = external.accept.clone();
        node.settings.bfd = external.bfd;
        node.settings.md5_key_file = external.md5_key_file.clone();
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn cable_external(&mut self, border: End, node: NodeId) {
        let theirs = self.port(border);
        let name = format!("down{}", self.nodes[node].ports.len() + 1);
        let mut port = Port::new(name, Role::Downlink, Far::Node(border), theirs.speed);
        for (address, &peer) in theirs.addresses.iter().zip(&theirs.peer_addresses) {
            port.addresses.extend(IpNet::new(peer, address.prefix_len()));
            port.peer_addresses.push(address.addr());
        }
        let end = self.plug(node, port, border);
        self.links.push(Link { a: border, b: end });
    }

    fn add_server_stand_in(&mut self, server: &Server, index: usize) {
        let leaves = server.nics.iter().map(|nic| &self.nodes[nic.leaf.node]);
        let Some(dial_in) = leaves.filter_map(|leaf| leaf.dial_in.as_ref()).next() else { return };
        let (place, id) = (
            Place { pod: server.pod, index: 1, ..Place::default() },
            router_id(FIRST_SERVER_ID, index),
        );
        let mut node = Node::new(server.name.clone(), Tier::Host, place, dial_in.asn, id);
        node.is_stand_in = true;
        node.kind = server.kind.clone();
        // The first address of a default route cannot be routed.
        let ranges = dial_in.ranges.iter().filter(|range| !range.addr().is_unspecified());
        node.anycast = ranges.map(first_address).collect();
        node.settings.bfd = dial_in.bfd;
        node.settings.md5_key_file = dial_in.md5_key_file.clone();
        self.nodes.push(node);
        for nic in &server.nics {
            let speed = self.port(nic.leaf).speed;
            let mut port = Port::new(nic.name.clone(), Role::Uplink, Far::Node(nic.leaf), speed);
            (port.addresses, port.peer_addresses) = (nic.addresses.clone(), nic.gateways.clone());
            let end = self.plug(self.nodes.len() - 1, port, nic.leaf);
            self.links.push(Link { a: end, b: nic.leaf });
        }
    }

    fn plug(&mut self, node: NodeId, port: Port, far: End) -> End {
        self.nodes[node].settings.mtu = self.nodes[far.node].settings.mtu;
        self.nodes[node].ports.push(port);
        End { node, port: self.nodes[node].ports.len() - 1 }
    }
}

fn first_address(range: &IpNet) -> IpNet {
    range.hosts().find(|&it| it != range.network()).unwrap_or(range.addr()).into()
}
