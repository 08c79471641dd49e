//! How well the racks reach each other, set against what the cables would allow.

use std::collections::{BTreeMap, VecDeque};

use fabric_core::simulator::forwarding::{Fate, Forwarding};
use fabric_core::simulator::{CableId, Network, SwitchId};
use ipnet::IpNet;
use serde::Serialize;

/// How many unreachable pairs are listed by name.
const LISTED: usize = 100;

/// Pairs are ordered, so two racks that cannot reach each other count twice. Racks of different
/// planes, which no cable ever joined, are no pair.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Reach {
    /// Racks whose switch is off, or that no cable joins to most of the others any more.
    pub racks_cut_off: Vec<String>,
    /// Pairs that are still cabled together, but where some or all packets do not arrive.
    pub unreachable_pairs: usize,
    /// The first hundred of them.
    pub unreachable: Vec<Pair>,
    /// Those of them where packets go round in a circle.
    pub loops: usize,
    /// The fewest next hops that a rack's switch has to a rack that it reaches.
    pub narrowest_ecmp: Option<usize>,
    /// Pairs whose packets take more hops than with every cable and switch in place.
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

/// A prefix that stands for a rack.
pub(super) struct Rack {
    switch: SwitchId,
    prefix: IpNet,
    /// The hops from each switch when nothing has failed.
    intact: Vec<Option<usize>>,
}

pub(super) struct Racks(Vec<Rack>);

impl Racks {
    /// Each switch's first network is its rack.
    pub fn of(network: &Network) -> Racks {
        let rack = |switch| {
            let prefix = *network.config(switch).networks.first()?;
            Some(Rack { switch, prefix, intact: distances(network, switch, |_| true) })
        };
        Racks((0..network.switch_count()).filter_map(rack).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn reach(&self, network: &Network) -> Reach {
        let name = |rack: &Rack| network.config(rack.switch).name.clone();
        let islands = islands(network);
        let mut reach =
            Reach { racks_cut_off: self.cut_off(&islands).map(name).collect(), ..Reach::default() };
        for to in self.0.iter().filter(|rack| islands[rack.switch].is_some()) {
            let mut forwarding = Forwarding::towards(network, to.prefix);
            let is_joined = |from: &&Rack| islands[from.switch] == islands[to.switch];
            for from in self.0.iter().filter(is_joined) {
                match forwarding.fate(from.switch) {
                    Fate::Delivered { hops: 0 } => {}
                    Fate::Delivered { hops } => {
                        let width = forwarding.width(from.switch);
                        reach.narrowest_ecmp =
                            Some(reach.narrowest_ecmp.unwrap_or(width).min(width));
                        reach.detours += usize::from(Some(hops) > to.intact[from.switch]);
                    }
                    fate => {
                        reach.unreachable_pairs += 1;
                        reach.loops += usize::from(fate == Fate::Looped);
                        if reach.unreachable.len() < LISTED {
                            reach.unreachable.push(Pair { from: name(from), to: name(to) });
                        }
                    }
                }
            }
        }
        reach
    }

    /// The racks outside the largest island of their plane.
    fn cut_off(&self, islands: &[Option<SwitchId>]) -> impl Iterator<Item = &Rack> {
        let mut sizes = BTreeMap::new();
        for island in self.0.iter().filter_map(|rack| islands[rack.switch]) {
            *sizes.entry(island).or_insert(0) += 1;
        }
        self.0.iter().filter(move |rack| {
            let in_plane = sizes.iter().filter(|&(&island, _)| rack.intact[island].is_some());
            let largest = in_plane.rev().max_by_key(|&(_, size)| size).map(|(&island, _)| island);
            largest.is_none() || islands[rack.switch] != largest
        })
    }
}

/// For each switch that is on, the first of the switches that working cables join it to.
fn islands(network: &Network) -> Vec<Option<SwitchId>> {
    let mut islands = vec![None; network.switch_count()];
    for first in (0..islands.len()).filter(|&switch| network.is_powered(switch)) {
        if islands[first].is_none() {
            let joined = distances(network, first, |cable| network.carries(cable));
            for (island, _) in islands.iter_mut().zip(joined).filter(|(_, hops)| hops.is_some()) {
                *island = Some(first);
            }
        }
    }
    islands
}

fn distances(
    network: &Network,
    from: SwitchId,
    usable: impl Fn(CableId) -> bool,
) -> Vec<Option<usize>> {
    let mut distances = vec![None; network.switch_count()];
    distances[from] = Some(0);
    let mut queue = VecDeque::from([(from, 0)]);
    while let Some((switch, hops)) = queue.pop_front() {
        for (cable, far) in network.cables_at(switch) {
            if distances[far].is_none() && usable(cable) {
                distances[far] = Some(hops + 1);
                queue.push_back((far, hops + 1));
            }
        }
    }
    distances
}
