//! Max-min fair rates: no flow can have more without taking it from one that has less.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A position among the capacities.
pub type LinkId = u32;

/// The links of each flow, end to end in one vector, since there can be millions.
#[derive(Default)]
pub struct Paths {
    links: Vec<LinkId>,
    ends: Vec<usize>,
}

impl Paths {
    /// An empty path is a flow that does not arrive.
    pub fn push(&mut self, path: &[LinkId]) {
        self.links.extend(path);
        self.ends.push(self.links.len());
    }

    pub fn get(&self, flow: usize) -> &[LinkId] {
        &self.links[flow.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[flow]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[LinkId]> {
        (0..self.ends.len()).map(|flow| self.get(flow))
    }

    /// What each of so many links carries when the flows have these rates.
    pub fn totals(&self, rates: &[f64], links: usize) -> Vec<f64> {
        let mut totals = vec![0.0; links];
        for (path, rate) in self.iter().zip(rates) {
            for &link in path.iter().filter(|&&link| (link as usize) < links) {
                totals[link as usize] += rate;
            }
        }
        totals
    }

    /// Fills the links evenly. The first to be full fixes the rate of its flows, and so on.
    pub fn fair_rates(&self, capacities: &[f64]) -> Vec<f64> {
        let mut crossing = vec![Vec::new(); capacities.len()];
        for (flow, path) in (0u32..).zip(self.iter()) {
            path.iter().for_each(|&link| crossing[link as usize].push(flow));
        }
        // For each link, the capacity that is left and the flows that still share it.
        let mut open: Vec<_> =
            capacities.iter().zip(&crossing).map(|(&c, f)| (c, f.len())).collect();
        // Floats that are not negative order as their bits do.
        let entry = |link: usize, (left, flows): (f64, usize)| {
            (flows > 0).then(|| Reverse(((left.max(0.0) / flows as f64).to_bits(), link)))
        };
        let mut fullest: BinaryHeap<_> =
            (0..open.len()).filter_map(|it| entry(it, open[it])).collect();

        let mut rates = vec![0.0; self.ends.len()];
        let mut fixed = vec![false; self.ends.len()];
        while let Some(popped @ Reverse((share, link))) = fullest.pop() {
            // A link's share only rises as flows are fixed elsewhere.
            if entry(link, open[link]) != Some(popped) {
                fullest.extend(entry(link, open[link]));
                continue;
            }
            for flow in crossing[link].iter().map(|&flow| flow as usize) {
                if !std::mem::replace(&mut fixed[flow], true) {
                    rates[flow] = f64::from_bits(share);
                    for &crossed in self.get(flow) {
                        let (left, flows) = open[crossed as usize];
                        open[crossed as usize] = (left - rates[flow], flows - 1);
                    }
                }
            }
        }
        rates
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// That is the definition of max-min fairness.
        #[test]
        fn no_link_is_over_full_and_each_flow_is_the_fastest_on_a_full_one(
            capacities in vec(1.0..800.0, 8),
            flows in vec(btree_set(0..8u32, 1..4), 1..30),
        ) {
            let mut paths = Paths::default();
            flows.iter().for_each(|links| paths.push(&Vec::from_iter(links.clone())));
            let rates = paths.fair_rates(&capacities);
            let room: Vec<_> =
                paths.totals(&rates, 8).iter().zip(&capacities).map(|(used, all)| all - used).collect();
            prop_assert!(room.iter().all(|&room| room > -1e-6));
            for (links, rate) in flows.iter().zip(&rates) {
                let is_bottleneck = |link: &u32| {
                    let mut others = flows.iter().zip(&rates).filter(|it| it.0.contains(link));
                    room[*link as usize] < 1e-6 && others.all(|(_, other)| *other < rate + 1e-6)
                };
                prop_assert!(links.iter().any(is_bottleneck));
            }
        }
    }
}
