//! The exact worst case of a plan: the most flows of one permutation that can share a link.
//!
//! In a permutation each host sends one flow and receives one. So a link's worst case is the
//! largest matching between the sources and the destinations of all the flows that cross it.

use std::collections::BTreeMap;

use super::Plan;
use crate::model::Far;

/// For each source that uses a link, its destinations. Sources of one leaf and class share a list.
type Crossing = Vec<(usize, Vec<usize>)>;

impl Plan<'_> {
    pub fn worst_contention(&self) -> usize {
        let mut senders = BTreeMap::new();
        for host in &self.hosts {
            *senders.entry((host.leaf, self.class(host))).or_insert(0) += 1;
        }
        let mut links: Vec<Vec<Crossing>> =
            self.fabric.nodes.iter().map(|node| vec![Vec::new(); node.ports.len()]).collect();
        let mut sizes = Vec::new();
        for (sender, (&(leaf, class), &size)) in senders.iter().enumerate() {
            sizes.push(size);
            for destination in 0..self.hosts.len() {
                let mut switch = leaf;
                // Up twice and down twice at most, however odd the cabling.
                for _ in 0..4 {
                    let Some((port, _)) = self.forward(switch, class, destination) else { break };
                    match links[switch][port].last_mut() {
                        Some((last, destinations)) if *last == sender => {
                            destinations.push(destination)
                        }
                        _ => links[switch][port].push((sender, vec![destination])),
                    }
                    let Far::Node(far) = self.fabric.nodes[switch].ports[port].far else { break };
                    switch = far.node;
                }
            }
        }
        let worst = links.iter().flatten().map(|link| largest_matching(link, &sizes)).max();
        worst.unwrap_or(0).max(1)
    }
}

/// Kuhn's algorithm, with each sender standing for as many hosts as `sizes` says.
fn largest_matching(crossing: &Crossing, sizes: &[usize]) -> usize {
    let (mut taken_by, mut tried) = (BTreeMap::new(), vec![false; crossing.len()]);
    for (index, &(sender, _)) in crossing.iter().enumerate() {
        for _ in 0..sizes[sender] {
            // What failed stays hopeless until the matching changes.
            if !augment(crossing, index, &mut taken_by, &mut tried) {
                break;
            }
            tried.fill(false);
        }
    }
    taken_by.len()
}

fn augment(
    crossing: &Crossing,
    index: usize,
    taken_by: &mut BTreeMap<usize, usize>,
    tried: &mut [bool],
) -> bool {
    if std::mem::replace(&mut tried[index], true) {
        return false;
    }
    let mut destinations = crossing[index].1.iter().copied();
    let free = destinations.clone().find(|destination| !taken_by.contains_key(destination));
    let found = free.or_else(|| {
        destinations.find(|destination| {
            let holder = taken_by[destination];
            augment(crossing, holder, taken_by, tried)
        })
    });
    found.map(|destination| taken_by.insert(destination, index)).is_some()
}
