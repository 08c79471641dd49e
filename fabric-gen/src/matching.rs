//! The largest set of flows in which no host sends twice, and none receives twice.

use std::collections::BTreeMap;

/// Each sender, with the receivers that it may be paired with.
#[derive(Clone, Default)]
pub struct Candidates(Vec<(usize, Vec<usize>)>);

impl Candidates {
    /// The pairs of one sender have to be added one after the other.
    pub fn add(&mut self, sender: usize, receiver: usize) {
        match self.0.last_mut() {
            Some((last, receivers)) if *last == sender => receivers.push(receiver),
            _ => self.0.push((sender, vec![receiver])),
        }
    }

    /// Kuhn's algorithm. A sender stands for as many hosts as `size` says.
    pub fn largest_matching(&self, size: impl Fn(usize) -> usize) -> Vec<(usize, usize)> {
        let (mut taken_by, mut tried) = (BTreeMap::new(), vec![false; self.0.len()]);
        for (index, &(sender, _)) in self.0.iter().enumerate() {
            for _ in 0..size(sender) {
                // What failed stays hopeless until the matching changes.
                if !self.augment(index, &mut taken_by, &mut tried) {
                    break;
                }
                tried.fill(false);
            }
        }
        taken_by.into_iter().map(|(receiver, index)| (self.0[index].0, receiver)).collect()
    }

    fn augment(
        &self,
        index: usize,
        taken_by: &mut BTreeMap<usize, usize>,
        tried: &mut [bool],
    ) -> bool {
        if std::mem::replace(&mut tried[index], true) {
            return false;
        }
        let mut receivers = self.0[index].1.iter().copied();
        let free = receivers.clone().find(|receiver| !taken_by.contains_key(receiver));
        let found = free.or_else(|| {
            receivers.find(|receiver| {
                let holder = taken_by[receiver];
                self.augment(holder, taken_by, tried)
            })
        });
        found.map(|receiver| taken_by.insert(receiver, index)).is_some()
    }
}
