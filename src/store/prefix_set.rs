//! Sets and queues of prefixes, at about one bit a prefix.

use std::collections::VecDeque;

use super::PrefixId;

#[derive(Clone, Debug, Default)]
pub struct PrefixSet {
    words: Vec<u64>,
    len: usize,
    /// Where [`PrefixSet::pop`] goes on, so that churn on low ids cannot starve high ones.
    cursor: usize,
}

fn locate(id: PrefixId) -> (usize, u64) {
    (id.0 as usize / 64, 1 << (id.0 % 64))
}

fn lowest(index: usize, word: u64) -> PrefixId {
    PrefixId(index as u32 * 64 + word.trailing_zeros())
}

impl PrefixSet {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn contains(&self, id: PrefixId) -> bool {
        let (index, bit) = locate(id);
        self.words.get(index).is_some_and(|word| word & bit != 0)
    }

    /// Returns whether it was absent.
    pub fn insert(&mut self, id: PrefixId) -> bool {
        let (index, bit) = locate(id);
        if index >= self.words.len() {
            self.words.resize(index + 1, 0);
        }
        if self.len == 0 {
            self.cursor = index;
        }
        let absent = self.words[index] & bit == 0;
        self.words[index] |= bit;
        self.len += usize::from(absent);
        absent
    }

    /// Returns whether it was present.
    pub fn remove(&mut self, id: PrefixId) -> bool {
        let present = self.contains(id);
        if present {
            let (index, bit) = locate(id);
            self.words[index] &= !bit;
            self.len -= 1;
        }
        present
    }

    pub fn add_all(&mut self, other: &PrefixSet) {
        if self.words.len() < other.words.len() {
            self.words.resize(other.words.len(), 0);
        }
        for (word, more) in self.words.iter_mut().zip(&other.words) {
            self.len += (more & !*word).count_ones() as usize;
            *word |= more;
        }
    }

    /// Whether each member is in at least one of the others.
    pub fn is_covered_by(&self, others: &[&PrefixSet]) -> bool {
        self.words.iter().enumerate().all(|(index, word)| {
            let words = others.iter().filter_map(|other| other.words.get(index));
            words.fold(*word, |left, other| left & !other) == 0
        })
    }

    /// Takes members out in a round over the ids.
    pub fn pop(&mut self) -> Option<PrefixId> {
        if self.len == 0 {
            return None;
        }
        let index = (self.cursor..self.words.len())
            .chain(0..self.cursor)
            .find(|&index| self.words[index] != 0)?;
        let id = lowest(index, self.words[index]);
        self.remove(id);
        self.cursor = index + usize::from(self.words[index] == 0);
        Some(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = PrefixId> {
        self.words.iter().enumerate().flat_map(|(index, &word)| {
            std::iter::successors(Some(word), |word| Some(word & word.wrapping_sub(1)))
                .take_while(|&word| word != 0)
                .map(move |word| lowest(index, word))
        })
    }
}

/// First in, first out, and a prefix waits in it only once, so it is bounded by the table.
#[derive(Default)]
pub struct PrefixQueue {
    order: VecDeque<PrefixId>,
    members: PrefixSet,
}

impl PrefixQueue {
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn contains(&self, id: PrefixId) -> bool {
        self.members.contains(id)
    }

    pub fn push(&mut self, id: PrefixId) {
        if self.members.insert(id) {
            self.order.push_back(id);
        }
    }

    pub fn front(&self) -> Option<PrefixId> {
        self.order.front().copied()
    }

    pub fn pop(&mut self) -> Option<PrefixId> {
        let id = self.order.pop_front()?;
        self.members.remove(id);
        Some(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn churn_on_a_low_id_does_not_starve_a_high_one() {
        let mut set = PrefixSet::default();
        set.insert(PrefixId(1));
        set.insert(PrefixId(1000));
        assert_eq!(set.pop(), Some(PrefixId(1)));
        set.insert(PrefixId(1));
        assert_eq!(
            [set.pop(), set.pop(), set.pop()],
            [Some(PrefixId(1000)), Some(PrefixId(1)), None]
        );
    }

    #[test]
    fn a_union_counts_shared_members_once() {
        let set_of = |ids: &[u32]| {
            let mut set = PrefixSet::default();
            for &id in ids {
                set.insert(PrefixId(id));
            }
            set
        };
        let mut set = set_of(&[0, 63]);
        set.add_all(&set_of(&[63, 64, 200]));
        assert_eq!(set.len(), 4);
        assert_eq!(set.iter().map(|id| id.0).collect::<Vec<_>>(), [0, 63, 64, 200]);
    }
}
