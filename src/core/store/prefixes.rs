//! Gives each prefix a small number, so that everything else about it can live in arrays and bits.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use hashbrown::{DefaultHashBuilder, HashTable};
use ipnet::IpNet;

use super::id_set::{IdQueue, IdSet};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PrefixId(pub u32);

pub type PrefixSet = IdSet<PrefixId>;
pub type PrefixQueue = IdQueue<PrefixId>;

impl From<u32> for PrefixId {
    fn from(number: u32) -> PrefixId {
        PrefixId(number)
    }
}

impl From<PrefixId> for u32 {
    fn from(id: PrefixId) -> u32 {
        id.0
    }
}

#[derive(Default)]
pub struct Prefixes {
    /// `None` marks a free id.
    nets: Vec<Option<IpNet>>,
    index: HashTable<PrefixId>,
    free: PrefixSet,
    hasher: DefaultHashBuilder,
    /// The id after the one last found. Prefixes mostly come back in the order in which they first
    /// came, and in a large table each look-up by hash is a cache miss.
    guess: Cell<PrefixId>,
}

/// Hashing whole words is several times faster than `IpNet`'s own byte-wise `Hash`.
pub fn hash_prefix(hasher: &DefaultHashBuilder, net: &IpNet) -> u64 {
    match net {
        IpNet::V4(net) => hasher.hash_one((net.addr().to_bits(), net.prefix_len())),
        IpNet::V6(net) => hasher.hash_one((net.addr().to_bits(), net.prefix_len())),
    }
}

impl Prefixes {
    pub fn find(&self, net: &IpNet) -> Option<PrefixId> {
        let is_it = |&id: &PrefixId| self.get(id) == Some(*net);
        let id = match self.guess.get() {
            guess if is_it(&guess) => guess,
            _ => *self.index.find(hash_prefix(&self.hasher, net), is_it)?,
        };
        self.guess.set(PrefixId(id.0 + 1));
        Some(id)
    }

    pub fn intern(&mut self, net: IpNet) -> PrefixId {
        if let Some(id) = self.find(&net) {
            return id;
        }
        let Prefixes { nets, index, free, hasher, .. } = self;
        let id = free.pop().unwrap_or_else(|| {
            nets.push(None);
            PrefixId(nets.len() as u32 - 1)
        });
        nets[id.0 as usize] = Some(net);
        let hash = |id: &PrefixId| nets[id.0 as usize].map_or(0, |net| hash_prefix(hasher, &net));
        index.insert_unique(hash(&id), id, hash);
        id
    }

    /// Frees the id for another prefix. Nothing may refer to it any more.
    pub fn release(&mut self, id: PrefixId) {
        let Some(net) = self.nets[id.0 as usize].take() else { return };
        if let Ok(entry) =
            self.index.find_entry(hash_prefix(&self.hasher, &net), |other| *other == id)
        {
            entry.remove();
        }
        self.free.insert(id);
    }

    pub fn count(&self) -> usize {
        self.index.len()
    }

    /// Gives back the room of the free ids above the highest that is in use, and returns the first.
    pub fn shrink(&mut self) -> PrefixId {
        let Prefixes { nets, index, free, hasher, .. } = self;
        while nets.pop_if(|net| net.is_none()).is_some() {
            free.remove(PrefixId(nets.len() as u32));
        }
        nets.shrink_to_fit();
        free.shrink();
        index.shrink_to_fit(|id| nets[id.0 as usize].map_or(0, |net| hash_prefix(hasher, &net)));
        PrefixId(nets.len() as u32)
    }

    pub fn get(&self, id: PrefixId) -> Option<IpNet> {
        *self.nets.get(id.0 as usize)?
    }

    /// The prefixes whose id is `first` or higher, in order of id.
    pub fn iter_from(&self, first: PrefixId) -> impl Iterator<Item = (PrefixId, IpNet)> {
        (first.0..self.nets.len() as u32).map(PrefixId).filter_map(|id| Some((id, self.get(id)?)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (PrefixId, IpNet)> {
        self.iter_from(PrefixId(0))
    }
}

impl Index<PrefixId> for Prefixes {
    type Output = IpNet;

    fn index(&self, id: PrefixId) -> &IpNet {
        self.nets[id.0 as usize].as_ref().expect("a prefix id is released only once unused")
    }
}

/// A value for every prefix id, at its default until written.
#[derive(Default)]
pub struct PerPrefix<T> {
    values: Vec<T>,
    unwritten: T,
}

impl<T: Default> PerPrefix<T> {
    /// Gives back the room of this id and of all above it.
    pub fn shrink(&mut self, end: PrefixId) {
        self.values.truncate(end.0 as usize);
        self.values.shrink_to_fit();
    }

    /// The highest id that has been written with such a value.
    pub fn last_id(&self, is_wanted: impl Fn(&T) -> bool) -> Option<PrefixId> {
        self.values.iter().rposition(is_wanted).map(|index| PrefixId(index as u32))
    }

    /// Unlike a write of the default, this takes no room.
    pub fn reset(&mut self, id: PrefixId) {
        if let Some(value) = self.values.get_mut(id.0 as usize) {
            *value = T::default();
        }
    }
}

impl<T> Index<PrefixId> for PerPrefix<T> {
    type Output = T;

    fn index(&self, id: PrefixId) -> &T {
        self.values.get(id.0 as usize).unwrap_or(&self.unwritten)
    }
}

impl<T: Default> IndexMut<PrefixId> for PerPrefix<T> {
    fn index_mut(&mut self, id: PrefixId) -> &mut T {
        let index = id.0 as usize;
        if index >= self.values.len() {
            self.values.resize_with(index + 1, T::default);
        }
        &mut self.values[index]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_dense_and_used_again() {
        let [a, b, c] = ["10.0.0.0/8", "10.0.0.0/9", "fd00::/8"].map(|net| net.parse().unwrap());
        let mut prefixes = Prefixes::default();
        assert_eq!([a, b, a].map(|net| prefixes.intern(net).0), [0, 1, 0]);
        prefixes.release(PrefixId(0));
        assert_eq!(prefixes.find(&a), None);
        assert_eq!(prefixes.intern(c), PrefixId(0));
        assert_eq!(prefixes.iter().map(|(_, net)| net).collect::<Vec<_>>(), [c, b]);
    }
}
