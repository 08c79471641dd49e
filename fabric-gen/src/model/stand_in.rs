//! Stand-ins for the external routers, so that a lab can run the borders' real configs.

use std::net::Ipv4Addr;

use fabric_core::types::RouterId;
use ipnet::IpNet;

use super::{End, Fabric, Far, Link, Node, Place, Port, Role, Tier};

/// From the benchmarking range (RFC 2544), which no pool defaults to.
const FIRST_ROUTER_ID: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

impl Fabric {
    /// Adds a node for each external router, cabled to the borders, that announces what the
    /// fabric accepts from it. The other nodes' ids and configs stay as they were.
    pub fn with_stand_ins(mut self) -> Fabric {
        let first = self.nodes.len();
        for (external, offset) in self.externals.iter().zip(0..) {
            let router_id = RouterId(Ipv4Addr::from_bits(FIRST_ROUTER_ID.to_bits() + offset));
            let place = Place { index: offset + 1, ..Place::default() };
            let name = external.name.clone();
            let mut node = Node::new(name, Tier::External, place, external.asn, router_id);
            node.networks = external.accept.clone();
            node.settings.bfd = external.bfd;
            node.settings.md5_key_file = external.md5_key_file.clone();
            self.nodes.push(node);
        }
        for node in 0..first {
            for port in 0..self.nodes[node].ports.len() {
                let border = End { node, port };
                if let Far::External(index) = self.port(border).far {
                    self.cable_stand_in(border, first + index);
                }
            }
        }
        self
    }

    fn cable_stand_in(&mut self, border: End, node: usize) {
        let theirs = self.port(border);
        let end = End { node, port: self.nodes[node].ports.len() };
        let name = format!("down{}", end.port + 1);
        let mut port = Port::new(name, Role::Downlink, Far::Node(border), theirs.speed);
        for (address, &peer) in theirs.addresses.iter().zip(&theirs.peer_addresses) {
            port.addresses.extend(IpNet::new(peer, address.prefix_len()));
            port.peer_addresses.push(address.addr());
        }
        self.nodes[node].ports.push(port);
        self.links.push(Link { a: border, b: end });
    }
}
