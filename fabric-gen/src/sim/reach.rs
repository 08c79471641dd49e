//! How well racks, hosts and external routers reach each other, set against what the cables would
//! allow.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use fabric_core::simulator::forwarding::{Fate, Forwarding};
use fabric_core::simulator::{CableId, Network, SwitchId};
use fabric_core::types::Family;
use ipnet::IpNet;
use serde::Serialize;

use super::parts::Part;
use super::tenants::Tunnels;
use crate::model::{Fabric, GlobalRouting, Machine, Node, NodeId, Tier};

/// How many unreachable pairs are listed by name.
const LISTED: usize = 100;

/// Pairs are ordered, so two racks that cannot reach each other count twice. Racks of different
/// planes, which no cable ever joined, are no pair.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Reach {
    /// Racks whose switch is off, or that no cable joins to most of the others any more.
    pub racks_cut_off: Vec<String>,
    /// The same of hosts, and of external routers.
    pub hosts_cut_off: Vec<String>,
    pub externals_cut_off: Vec<String>,
    /// The hosts' NICs that no cable joins to most of the racks any more.
    pub nics_lost: usize,
    /// Pairs that are still cabled together, but where some or all packets do not arrive.
    pub unreachable_pairs: usize,
    /// The first hundred of them.
    pub unreachable: Vec<Pair>,
    /// Those of them where packets go round in a circle.
    pub loops: usize,
    /// The fewest next hops that a rack's switch has to a rack that it reaches.
    pub narrowest_ecmp: Option<usize>,
    /// Pairs of racks whose packets take more hops than with every cable and switch in place.
    pub detours: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Pair {
    pub from: String,
    pub to: String,
}

impl Reach {
    /// Whether BGP has made the most of the cables.
    pub fn is_sound(&self) -> bool {
        self.unreachable_pairs == 0
    }
}

/// The one prefix that a node announces in the simulator: its rack, a host's address, or something
/// that the fabric accepts from an external router on all its links.
pub(super) fn prefix_of(fabric: &Fabric, id: NodeId) -> Option<IpNet> {
    let node = &fabric.nodes[id];
    match node.tier {
        Tier::External => node.networks.iter().copied().find(|prefix| carries(node, prefix)),
        Tier::Host => node.announced().next(),
        _ => node.racks.first().copied(),
    }
}

fn carries(external: &Node, prefix: &IpNet) -> bool {
    let has_family =
        |addresses: &[IpNet]| addresses.iter().any(|it| Family::of(it) == Family::of(prefix));
    external.ports.iter().all(|port| port.addresses.is_empty() || has_family(&port.addresses))
}

/// Where packets start, and if it has a prefix where they end.
struct Endpoint {
    node: NodeId,
    switch: SwitchId,
    prefix: Option<IpNet>,
    /// Only for a rack: the hops from each switch when nothing has failed.
    intact: Option<Vec<Option<usize>>>,
}

pub(super) struct Endpoints {
    all: Vec<Endpoint>,
    /// The fabric's switches, which are the first in the network and alone carry transit.
    switches: Vec<NodeId>,
    tunnels: Tunnels,
}

/// For each switch that is on, the first of the switches that working cables join it to.
type Islands = Vec<Option<SwitchId>>;

impl Endpoints {
    /// `nodes` are those of the network, in its order.
    pub fn of(fabric: &Fabric, nodes: &[NodeId], network: &Network, tunnels: Tunnels) -> Endpoints {
        let switches: Vec<NodeId> =
            nodes.iter().copied().filter(|&id| fabric.nodes[id].is_switch()).collect();
        let endpoint = |(switch, &node): (SwitchId, &NodeId)| {
            let (prefix, is_switch) = (prefix_of(fabric, node), switch < switches.len());
            let intact = || distances(network, switches.len(), switch, |_| true);
            (prefix.is_some() || !is_switch).then(|| Endpoint {
                node,
                switch,
                prefix,
                intact: is_switch.then(intact),
            })
        };
        Endpoints {
            all: nodes.iter().enumerate().filter_map(endpoint).collect(),
            switches,
            tunnels,
        }
    }

    fn racks(&self) -> impl Iterator<Item = (&Endpoint, &Vec<Option<usize>>)> {
        self.all.iter().filter_map(|endpoint| Some((endpoint, endpoint.intact.as_ref()?)))
    }

    pub fn rack_count(&self) -> usize {
        self.racks().count()
    }

    pub fn reach(&self, fabric: &Fabric, network: &Network, failed: &HashSet<Part>) -> Reach {
        let name = |endpoint: &Endpoint| fabric.nodes[endpoint.node].name.clone();
        let islands = self.islands(network);
        let mut reach = self.cut_off(fabric, &islands, failed);
        let joined: Vec<BTreeSet<SwitchId>> =
            self.all.iter().map(|it| islands_at(network, &islands, it.switch)).collect();
        for (to, at_to) in self.all.iter().zip(&joined) {
            let Some(prefix) = to.prefix else { continue };
            let mut forwarding = Forwarding::towards(network, prefix);
            for (from, at_from) in self.all.iter().zip(&joined) {
                if at_from.is_disjoint(at_to)
                    || !is_meant_to_reach(fabric, from.node, to.node, &prefix)
                {
                    continue;
                }
                match (forwarding.fate(from.switch), from.intact.as_ref().and(to.intact.as_ref())) {
                    (Fate::Delivered { hops: 0 }, _) | (Fate::Delivered { .. }, None) => {}
                    (Fate::Delivered { hops }, Some(intact)) => {
                        let width = forwarding.width(from.switch);
                        reach.narrowest_ecmp =
                            Some(reach.narrowest_ecmp.unwrap_or(width).min(width));
                        // Spreading takes one hop more by design.
                        let slack =
                            usize::from(fabric.steering.dragonfly == Some(GlobalRouting::Spread));
                        reach.detours += usize::from(Some(hops - slack) > intact[from.switch]);
                    }
                    (fate, _) => {
                        reach.unreachable_pairs += 1;
                        reach.loops += usize::from(fate == Fate::Looped);
                        if reach.unreachable.len() < LISTED {
                            reach.unreachable.push(Pair { from: name(from), to: name(to) });
                        }
                    }
                }
            }
        }
        let are_cabled =
            |a: SwitchId, b: SwitchId| islands[a].is_some() && islands[a] == islands[b];
        for (tenant, ends) in self.tunnels.broken(fabric, network, are_cabled) {
            let [from, to] = ends
                .map(|id| format!("{} on {}", fabric.tenants[tenant].name, fabric.nodes[id].name));
            reach.unreachable_pairs += 1;
            reach
                .unreachable
                .extend((reach.unreachable.len() < LISTED).then_some(Pair { from, to }));
        }
        reach
    }

    fn islands(&self, network: &Network) -> Islands {
        let mut islands = vec![None; self.switches.len()];
        for first in (0..islands.len()).filter(|&switch| network.is_powered(switch)) {
            if islands[first].is_none() {
                let joined =
                    distances(network, islands.len(), first, |cable| network.carries(cable));
                for (island, _) in islands.iter_mut().zip(joined).filter(|(_, hops)| hops.is_some())
                {
                    *island = Some(first);
                }
            }
        }
        islands
    }

    /// The island of each plane that has the most racks.
    fn main_islands(&self, islands: &Islands) -> BTreeSet<SwitchId> {
        let mut sizes = BTreeMap::new();
        for island in self.racks().filter_map(|(rack, _)| islands[rack.switch]) {
            *sizes.entry(island).or_insert(0) += 1;
        }
        let largest = |intact: &Vec<Option<usize>>| {
            let in_plane = sizes.iter().filter(|&(&island, _)| intact[island].is_some());
            in_plane.rev().max_by_key(|&(_, size)| size).map(|(&island, _)| island)
        };
        self.racks().filter_map(|(_, intact)| largest(intact)).collect()
    }

    /// All that is outside the main islands. It takes in the hosts that are not simulated.
    fn cut_off(&self, fabric: &Fabric, islands: &Islands, failed: &HashSet<Part>) -> Reach {
        let main = self.main_islands(islands);
        let inside = self
            .switches
            .iter()
            .zip(islands)
            .filter(|(_, island)| island.is_some_and(|it| main.contains(&it)));
        let inside: HashSet<NodeId> = inside.map(|(&id, _)| id).collect();
        let mut reach = Reach::default();
        let outside = self.racks().filter(|(rack, _)| !inside.contains(&rack.node));
        reach.racks_cut_off =
            outside.map(|(rack, _)| fabric.nodes[rack.node].name.clone()).collect();

        // For each host and external router: its cables, and those of them that work.
        let mut cables: BTreeMap<Machine, [usize; 2]> = BTreeMap::new();
        let is_switch =
            |machine| matches!(machine, Machine::Node(id) if fabric.nodes[id].is_switch());
        for cable in Part::all(fabric) {
            let (switch, guest) = match cable.machines(fabric)[..] {
                [a @ Machine::Node(id), b] if is_switch(a) && !is_switch(b) => (id, b),
                [a, b @ Machine::Node(id)] if is_switch(b) && !is_switch(a) => (id, a),
                _ => continue,
            };
            let [all, working] = cables.entry(guest).or_default();
            *all += 1;
            *working += usize::from(
                inside.contains(&switch)
                    && !failed.contains(&cable)
                    && !failed.contains(&Part::Machine(guest)),
            );
        }
        for (guest, [all, working]) in cables {
            let name = (working == 0).then(|| fabric.name_of(guest).to_owned());
            if matches!(guest, Machine::Node(id) if fabric.nodes[id].tier == Tier::External) {
                reach.externals_cut_off.extend(name);
            } else {
                reach.hosts_cut_off.extend(name);
                reach.nics_lost += all - working;
            }
        }
        reach
    }
}

/// Those of a switch, or those that the working cables of a host or an external router lead to.
fn islands_at(network: &Network, islands: &Islands, switch: SwitchId) -> BTreeSet<SwitchId> {
    let cabled = || network.cables_at(switch).filter(|&(cable, _)| network.carries(cable));
    match islands.get(switch) {
        Some(own) => own.iter().copied().collect(),
        None => cabled().filter_map(|(_, far)| *islands.get(far)?).collect(),
    }
}

/// An external router is told only some prefixes. Servers that dial in share an ASN, and so do not
/// hear of each other's.
fn is_meant_to_reach(fabric: &Fabric, from: NodeId, to: NodeId, prefix: &IpNet) -> bool {
    let (from, to) = (&fabric.nodes[from], &fabric.nodes[to]);
    match from.tier {
        Tier::External => {
            let announced = &fabric.externals[from.place.index as usize - 1].announce;
            to.tier != Tier::External
                && carries(from, prefix)
                && announced.iter().any(|it| it.contains(prefix))
        }
        _ => !(from.is_stand_in && from.asn == to.asn),
    }
}

/// Among the first `switches` of the network.
fn distances(
    network: &Network,
    switches: usize,
    from: SwitchId,
    usable: impl Fn(CableId) -> bool,
) -> Vec<Option<usize>> {
    let mut distances = vec![None; switches];
    distances[from] = Some(0);
    let mut queue = VecDeque::from([(from, 0)]);
    while let Some((switch, hops)) = queue.pop_front() {
        for (cable, far) in network.cables_at(switch) {
            if far < switches && distances[far].is_none() && usable(cable) {
                distances[far] = Some(hops + 1);
                queue.push_back((far, hops + 1));
            }
        }
    }
    distances
}
