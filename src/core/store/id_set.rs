//! Sets and queues of dense ids, at about one bit an id.

use std::collections::{BTreeSet, VecDeque};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

/// A small number that stands for something, such as a prefix.
pub trait Id: Copy + From<u32> + Into<u32> {}

impl<I: Copy + From<u32> + Into<u32>> Id for I {}

#[derive(Clone, Debug, Default)]
pub struct IdSet<I> {
    words: Vec<u64>,
    len: usize,
    /// Where [`IdSet::pop`] goes on, so that churn on low ids cannot starve high ones.
    cursor: usize,
    ids: PhantomData<I>,
}

fn locate(id: impl Id) -> (usize, u64) {
    let number: u32 = id.into();
    (number as usize / 64, 1 << (number % 64))
}

fn lowest<I: Id>(index: usize, word: u64) -> I {
    I::from(index as u32 * 64 + word.trailing_zeros())
}

impl<I: Id> IdSet<I> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn contains(&self, id: I) -> bool {
        let (index, bit) = locate(id);
        self.words.get(index).is_some_and(|word| word & bit != 0)
    }

    /// Returns whether it was absent.
    #[inline]
    pub fn insert(&mut self, id: I) -> bool {
        let (index, bit) = locate(id);
        if index >= self.words.len() {
            self.grow_to(index);
        }
        if self.len == 0 {
            self.cursor = index;
        }
        let absent = self.words[index] & bit == 0;
        self.words[index] |= bit;
        self.len += usize::from(absent);
        absent
    }

    #[cold]
    fn grow_to(&mut self, index: usize) {
        self.words.resize(index + 1, 0);
    }

    /// Returns whether it was present.
    #[inline]
    pub fn remove(&mut self, id: I) -> bool {
        let present = self.contains(id);
        if present {
            let (index, bit) = locate(id);
            self.words[index] &= !bit;
            self.len -= 1;
        }
        present
    }

    /// Inserts or removes the id. Returns whether that changed anything.
    #[inline]
    pub fn set(&mut self, id: I, is_member: bool) -> bool {
        if is_member { self.insert(id) } else { self.remove(id) }
    }

    pub fn add_all(&mut self, other: &IdSet<I>) {
        if self.words.len() < other.words.len() {
            self.words.resize(other.words.len(), 0);
        }
        for (word, more) in self.words.iter_mut().zip(&other.words) {
            self.len += (more & !*word).count_ones() as usize;
            *word |= more;
        }
    }

    pub fn shrink(&mut self) {
        self.words.truncate(self.words.iter().rposition(|&word| word != 0).map_or(0, |at| at + 1));
        self.words.shrink_to_fit();
        self.cursor = 0;
    }

    /// Whether each member is in at least one of the others.
    pub fn is_covered_by(&self, others: &[&IdSet<I>]) -> bool {
        self.words.iter().enumerate().all(|(index, word)| {
            let words = others.iter().filter_map(|other| other.words.get(index));
            words.fold(*word, |left, other| left & !other) == 0
        })
    }

    /// Takes members out in a round over the ids.
    pub fn pop(&mut self) -> Option<I> {
        let id = self.peek()?;
        self.remove(id);
        self.cursor += usize::from(self.words[self.cursor] == 0);
        Some(id)
    }

    /// The member that is next in that round.
    pub fn peek(&mut self) -> Option<I> {
        if self.len == 0 {
            return None;
        }
        self.cursor = (self.cursor..self.words.len())
            .chain(0..self.cursor)
            .find(|&index| self.words[index] != 0)?;
        Some(lowest(self.cursor, self.words[self.cursor]))
    }

    pub fn iter(&self) -> impl Iterator<Item = I> {
        members(self.words.iter().copied())
    }

    pub fn common_count(&self, other: &IdSet<I>) -> usize {
        self.words
            .iter()
            .zip(&other.words)
            .map(|(ours, theirs)| (ours & theirs).count_ones() as usize)
            .sum()
    }

    pub fn intersection(&self, other: &IdSet<I>) -> Vec<I> {
        members(self.words.iter().zip(&other.words).map(|(ours, theirs)| ours & theirs)).collect()
    }
}

fn members<I: Id>(words: impl Iterator<Item = u64>) -> impl Iterator<Item = I> {
    words.enumerate().flat_map(|(index, word)| {
        std::iter::successors(Some(word), |word| Some(word & word.wrapping_sub(1)))
            .take_while(|&word| word != 0)
            .map(move |word| lowest(index, word))
    })
}

/// A set that is worked off in a round over the ids, but for a few that go first.
#[derive(Default)]
pub struct Backlog<I> {
    members: IdSet<I>,
    /// Some may have been removed since.
    first: BTreeSet<I>,
}

impl<I: Id + Ord> Backlog<I> {
    pub fn put_first(&mut self, id: I) {
        if self.members.contains(id) {
            self.first.insert(id);
        }
    }

    pub fn pop(&mut self) -> Option<I> {
        while let Some(id) = self.first.pop_first() {
            if self.members.remove(id) {
                return Some(id);
            }
        }
        self.members.pop()
    }
}

impl<I> Deref for Backlog<I> {
    type Target = IdSet<I>;

    fn deref(&self) -> &IdSet<I> {
        &self.members
    }
}

impl<I> DerefMut for Backlog<I> {
    fn deref_mut(&mut self) -> &mut IdSet<I> {
        &mut self.members
    }
}

/// First in, first out, and an id waits in it only once, so it is bounded by the table.
#[derive(Default)]
pub struct IdQueue<I> {
    order: VecDeque<I>,
    members: IdSet<I>,
}

impl<I: Id> IdQueue<I> {
    pub fn len(&self) -> usize {
        self.order.len()
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    #[inline]
    pub fn contains(&self, id: I) -> bool {
        self.members.contains(id)
    }

    pub fn push(&mut self, id: I) {
        if self.members.insert(id) {
            self.order.push_back(id);
        }
    }

    pub fn front(&self) -> Option<I> {
        self.order.front().copied()
    }

    pub fn shrink(&mut self) {
        self.order.shrink_to_fit();
        self.members.shrink();
    }

    /// Sends the first to the back.
    pub fn rotate(&mut self) {
        self.order.rotate_left(self.order.len().min(1));
    }

    pub fn pop(&mut self) -> Option<I> {
        let id = self.order.pop_front()?;
        self.members.remove(id);
        Some(id)
    }
}

#[cfg(test)]
mod tests {
    use crate::store::{PrefixId, PrefixSet};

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
