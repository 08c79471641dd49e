//! The exact worst case of a plan: the most flows of one permutation that can share a link.
//!
//! In a permutation each host sends one flow and receives one. So a link's worst case is the
//! largest matching between the sources and the destinations of all the flows that cross it.

use std::collections::BTreeMap;

use super::Plan;
use crate::matching::Candidates;
use crate::model::Far;

impl Plan<'_> {
    pub fn worst_contention(&self) -> usize {
        // Hosts of one leaf and class take the same paths, so they count as one sender.
        let mut senders = BTreeMap::new();
        for host in &self.hosts {
            *senders.entry((host.leaf, self.class(host))).or_insert(0) += 1;
        }
        let mut links: Vec<Vec<Candidates>> = self
            .fabric
            .nodes
            .iter()
            .map(|node| vec![Candidates::default(); node.ports.len()])
            .collect();
        let mut sizes = Vec::new();
        for (sender, (&(leaf, class), &size)) in senders.iter().enumerate() {
            sizes.push(size);
            for destination in 0..self.hosts.len() {
                let mut switch = leaf;
                // Up twice and down twice at most, however odd the cabling.
                for _ in 0..4 {
                    let Some((port, _)) = self.forward(switch, class, destination) else { break };
                    links[switch][port].add(sender, destination);
                    let Far::Node(far) = self.fabric.nodes[switch].ports[port].far else { break };
                    switch = far.node;
                }
            }
        }
        let matchings = links.iter().flatten().map(|link| link.largest_matching(|it| sizes[it]));
        matchings.map(|flows| flows.len()).fold(1, usize::max)
    }
}
