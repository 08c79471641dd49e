//! Switches and cables that the intent lists one by one, and the addresses on links.

use std::net::{IpAddr, Ipv6Addr};

use fabricbgpd::yaml::{At, ShortOr};
use ipnet::IpNet;

use super::pools::{is_routable, offset};
use super::{Checked, MAX_SWITCHES, Planner};
use crate::intent::{Cable, Layer};
use crate::model::{Daemon, End, Link, Node, Place, Tier};

impl Planner<'_> {
    pub(super) fn add_listed_switches(&mut self) -> Checked<()> {
        self.pools.check_apart(self.numbered)?;
        if let Some(plan) = self.intent.asn_plan.filter(|_| self.fabric.shared_asns) {
            return Err(plan.problem("listed switches share an ASN only by overrides in `nodes`"));
        }
        let mut listed =
            Vec::from_iter(self.intent.switches.iter().zip(1..).map(|(written, index)| {
                let (name, tier) = match &written.value {
                    ShortOr::Short(name) => (&name.0.0, None),
                    ShortOr::Full(switch) => (&switch.name.0.0, switch.tier),
                };
                (written, index, name, tier.map_or(Tier::Leaf, |tier| tier.0))
            }));
        // The model has its switches first. Numbers follow the order of the list.
        listed.sort_by_key(|&(.., tier)| tier == Tier::Host);
        for (written, index, name, tier) in listed {
            let slot = u64::from(index);
            if slot > MAX_SWITCHES {
                return Err(written.problem(format!("the limit is {MAX_SWITCHES} switches")));
            }
            if self.ids.contains_key(name) {
                return Err(written.problem(format!("the switch `{name}` appears twice")));
            }
            let (asn, router_id) = (self.pools.asn.get(slot)?, self.pools.router_id(slot)?);
            let place = Place { index, ..Place::default() };
            let mut node = Node::new(name.clone(), tier, place, asn, router_id);
            node.loopbacks = self.pools.loopbacks(slot)?;
            if tier == Tier::Leaf {
                node.racks = self.pools.racks(slot - 1)?;
            }
            self.add_node(node, Layer::default())?;
        }
        Ok(())
    }

    /// In a Clos the link pools belong to the tiers, so a numbered cable brings its own addresses.
    pub(super) fn add_listed_cables(&mut self, from_pools: bool) -> Checked<()> {
        for (cable, position) in self.intent.cables.iter().zip(0..) {
            let Some(link) = self.add_listed_cable(cable)? else { continue };
            if let Some(given) = &cable.ip {
                let mut addresses: Vec<IpNet> = given.0.iter().map(|address| address.0).collect();
                addresses.sort();
                self.check_one_per_family(&addresses, cable)?;
                if addresses.len() < self.fabric.families.len() {
                    return Err(cable.problem("`ip` needs an address in each of the families"));
                }
                for ours in addresses {
                    let theirs = other_address(ours, cable)?;
                    self.address_link(link, ours, IpNet::new_assert(theirs, ours.prefix_len()));
                }
            } else if self.numbered && from_pools {
                self.number_link(link, &self.pools.links(position)?);
            } else if self.numbered {
                return Err(cable.problem("links are numbered, so give this cable its `ip`"));
            }
        }
        Ok(())
    }

    fn add_listed_cable(&mut self, cable: &At<Cable>) -> Checked<Option<Link>> {
        let (a, b) = (&cable.a.0, &cable.b.0);
        let ids = self.node_named(&a.node, cable)?.zip(self.node_named(&b.node, cable)?);
        let Some((a_id, b_id)) = ids else { return Ok(None) };
        if a_id == b_id {
            return Err(cable.problem(format!("this cable joins {} to itself", a.node)));
        }
        if self.fabric.nodes[a_id].place.plane != self.fabric.nodes[b_id].place.plane {
            return Err(cable.problem("this cable joins two planes"));
        }
        let link = self.add_link((a_id, &a.port), (b_id, &b.port), cable.speed.map(|it| it.0));
        self.check_port_is_free(link.a, cable)?;
        self.check_port_is_free(link.b, cable)?;
        Ok(Some(link))
    }

    pub(super) fn check_port_is_free<T>(&self, end: End, at: &At<T>) -> Checked<()> {
        let (node, port) = (&self.fabric.nodes[end.node], self.fabric.port(end));
        if node.ports.len() > fabricbgpd::ports::MAX_PORTS {
            return Err(at.problem(format!("{} has too many cables", node.name)));
        }
        match node.ports[..end.port].iter().any(|other| other.name == port.name) {
            true => Err(at.problem(format!("{} already has a cable", self.fabric.label(end)))),
            false => Ok(()),
        }
    }

    /// End `b`, the upper one, gets the even address of each subnet.
    pub(super) fn number_link(&mut self, link: Link, subnets: &[IpNet]) {
        for &subnet in subnets {
            let odd = IpNet::new_assert(offset(subnet.addr(), 1), subnet.prefix_len());
            self.address_link(link, odd, subnet);
        }
    }

    /// BIRD before 2.19 cannot discover a neighbor, so its unnumbered links get known addresses.
    pub(super) fn fix_link_locals(&mut self) {
        for index in 0..self.fabric.links.len() {
            let (fabric, link) = (&self.fabric, self.fabric.links[index]);
            let bird =
                [link.a, link.b].iter().any(|end| fabric.nodes[end.node].daemon == Daemon::Bird);
            if bird && fabric.port(link.a).addresses.is_empty() {
                let [a, b] = [link.a, link.b].map(|end| link_local(&fabric.label(end)));
                self.address_link(link, a, b);
            }
        }
    }
}

/// The other host of a point-to-point subnet.
pub fn other_address<T>(ours: IpNet, at: &At<T>) -> Checked<IpAddr> {
    let pair = match ours.max_prefix_len() - ours.prefix_len() {
        1 => Some([0, 1]),
        2 => Some([1, 2]),
        _ => None,
    };
    match pair.filter(|_| is_routable(ours)).map(|pair| pair.map(|by| offset(ours.network(), by))) {
        Some([low, high]) if ours.addr() == low => Ok(high),
        Some([low, high]) if ours.addr() == high => Ok(low),
        _ => Err(at.problem(format!("{ours} is not one host of a routable /30, /31 or /127"))),
    }
}

/// The address of a locally administered MAC that is made from the port's name by FNV-1a.
fn link_local(label: &str) -> IpNet {
    let hash = label.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    let [a, b, c, d, e, ..] = hash.to_le_bytes();
    let address = [0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, e, d, 0xff, 0xfe, c, b, a];
    IpNet::new_assert(Ipv6Addr::from(address).into(), 64)
}
