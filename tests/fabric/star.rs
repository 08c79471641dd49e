//! One daemon with unnumbered links to scripted neighbors, and tables for them to announce.

use std::net::Ipv4Addr;

use fabric_core::types::Asn;
use fabric_core::wire::{AsPath, Attributes, ExtendedCommunity};
use ipnet::{IpNet, Ipv4Net};
use support::*;

pub const V4: &str = "10.64.0.0/24";
pub const V6: &str = "fd00:64::/64";

/// One daemon, `leaf`, whose ports `up1`... and `down1` lead to scripted neighbors in `far`.
pub struct Star {
    pub net: Net,
    pub leaf: Node,
    pub far: Node,
    pub uplinks: usize,
}

impl Star {
    pub fn new(uplinks: usize) -> Star {
        let mut net = Net::default();
        let (leaf, far) = (net.add("leaf"), net.add("far"));
        for node in [&leaf, &far] {
            must(node.sysctl("net.ipv6.conf.default.addr_gen_mode", "1"));
        }
        let star = Star { net, leaf, far, uplinks };
        (1..=uplinks).for_each(|number| star.cable(&format!("up{number}")));
        star.cable("down1");
        star
    }

    pub fn cable(&self, port: &str) {
        self.net.cable(&format!("leaf:{port}"), &format!("far:{port}"));
        self.leaf.add_address(port, "fe80::1/64");
        self.far.add_address(port, "fe80::2/64");
    }

    pub fn config(&self, more: &str) -> String {
        format!(
            "asn: 65000\nrouter_id: 10.0.0.1\n{more}\nneighbors:\n\
             - {{interface: up1-{}, address: 'fe80::2', role: uplink, passive: true}}\n\
             - {{interface: down1, address: 'fe80::2', role: downlink, passive: true}}\n",
            self.uplinks
        )
    }

    /// Starts the daemon with `more` in its config, and returns its uplinks.
    pub fn start(&self, more: &str) -> Vec<Peer> {
        self.leaf.start_with(&self.config(more));
        (1..=self.uplinks).map(|number| self.peer(&format!("up{number}"), 65100 + number)).collect()
    }

    pub fn downlink(&self) -> Peer {
        self.peer("down1", 65001)
    }

    pub fn peer(&self, port: &str, asn: usize) -> Peer {
        let peer = Peer::dial(&self.far, &format!("fe80::1%{port}"), &open(asn as u32));
        peer.end_of_rib();
        peer
    }

    /// Starts the daemon, and has every uplink bring [`V4`] and [`V6`].
    pub fn start_with_routes(&self, more: &str) -> Vec<Peer> {
        let uplinks = self.start(more);
        uplinks.iter().for_each(|peer| announce_from(peer, 65200, &[V4, V6]));
        self.expect_all_uplinks();
        uplinks
    }

    pub fn expect_all_uplinks(&self) {
        let ports: Vec<_> = (1..=self.uplinks).map(|number| format!("up{number}")).collect();
        let ports: Vec<_> = ports.iter().map(String::as_str).collect();
        [V4, V6].iter().for_each(|prefix| self.leaf.expect_route(prefix, &ports));
        self.expect_quiet();
    }

    /// Paths, from all neighbors.
    pub fn accepted(&self) -> usize {
        self.leaf.neighbors().iter().map(|neighbor| neighbor.prefixes.accepted).sum()
    }

    pub fn expect_quiet(&self) {
        expect_eq(|| self.leaf.status().converged, true);
    }
}

pub fn announce_from(peer: &Peer, origin: u32, prefixes: &[impl std::fmt::Display]) {
    let mut attributes = peer.attributes.clone();
    let path = attributes.as_path.asns().chain([Asn(origin)]);
    attributes.as_path = AsPath::from_sequence(path.collect::<Vec<_>>());
    peer.announce_with(&attributes, prefixes);
}

/// Distinct /24s, from 32.0.0.0 on.
pub fn many(numbers: std::ops::Range<u32>) -> Vec<IpNet> {
    let prefix = |number: u32| Ipv4Net::new_assert(Ipv4Addr::from(0x2000_0000 + (number << 8)), 24);
    numbers.map(|number| prefix(number).into()).collect()
}

/// Has each uplink announce `prefixes`, and waits until the kernel has them all on all uplinks.
pub fn load(star: &Star, uplinks: &[Peer], origin: u32, prefixes: &[IpNet]) {
    let wanted = star.accepted() + uplinks.len() * prefixes.len();
    uplinks.iter().for_each(|peer| announce_from(peer, origin, prefixes));
    expect_eq(|| star.accepted(), wanted);
    star.expect_quiet();
}

pub fn marked(mut attributes: Attributes, router_id: &str) -> Attributes {
    attributes.extended_communities = [ExtendedCommunity::origin_router(parse(router_id))].into();
    attributes
}

/// Has each uplink announce a far leaf's anchor, and `prefixes` from 200 origins behind it.
/// Returns all that they have announced.
pub fn load_leaf(star: &Star, uplinks: &[Peer], router_id: &str, prefixes: &[IpNet]) -> Vec<IpNet> {
    let all = [&[parse(&format!("{router_id}/32"))], prefixes].concat();
    let wanted = star.accepted() + uplinks.len() * all.len();
    for (peer, asn) in uplinks.iter().zip(65101..) {
        for (prefixes, origin) in all.chunks(all.len().div_ceil(200)).zip(100_000..) {
            peer.announce_with(&marked(path(&[asn, origin]), router_id), prefixes);
        }
    }
    expect_eq(|| star.accepted(), wanted);
    star.expect_quiet();
    all
}

pub fn many_in_ipv6(count: u16) -> Vec<IpNet> {
    (0..count).map(|number| parse(&format!("fd00:64:{number:x}::/48"))).collect()
}
