//! Stores each distinct value once, for as long as anything refers to it.

use std::cell::RefCell;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Deref;
use std::rc::{Rc, Weak};

use hashbrown::{DefaultHashBuilder, HashTable};

struct Index<T: Hash> {
    slots: RefCell<HashTable<Weak<Slot<T>>>>,
    hasher: DefaultHashBuilder,
}

impl<T: Hash> Index<T> {
    fn hash_of(&self, slot: &Weak<Slot<T>>) -> u64 {
        slot.upgrade().map_or(0, |slot| self.hasher.hash_one(&slot.value))
    }
}

pub struct Interner<T: Hash> {
    index: Rc<Index<T>>,
}

/// A pointer-sized handle. Handles from one interner compare and hash by address.
pub struct Interned<T: Hash>(Rc<Slot<T>>);

struct Slot<T: Hash> {
    value: T,
    /// `None` if it is in no interner.
    index: Option<Rc<Index<T>>>,
}

impl<T: Hash> Default for Interner<T> {
    fn default() -> Self {
        let (slots, hasher) = Default::default();
        Interner { index: Rc::new(Index { slots, hasher }) }
    }
}

impl<T: Eq + Hash> Interner<T> {
    pub fn intern(&self, value: T) -> Interned<T> {
        let hash = self.index.hasher.hash_one(&value);
        let known = (self.index.slots.borrow())
            .iter_hash(hash)
            .filter_map(Weak::upgrade)
            .find(|slot| slot.value == value);
        Interned(known.unwrap_or_else(|| {
            let slot = Rc::new(Slot { value, index: Some(self.index.clone()) });
            let rehash = |slot: &_| self.index.hash_of(slot);
            let mut slots = self.index.slots.borrow_mut();
            if slots.len() == slots.capacity() {
                // To grow is to visit every value, each a cache miss, so it grows fourfold.
                let more = 2 * slots.len();
                slots.reserve(more, rehash);
            }
            slots.insert_unique(hash, Rc::downgrade(&slot), rehash);
            slot
        }))
    }

    /// How many distinct values are alive.
    pub fn count(&self) -> usize {
        self.index.slots.borrow().len()
    }

    pub fn shrink(&self) {
        self.index.slots.borrow_mut().shrink_to_fit(|slot| self.index.hash_of(slot));
    }
}

impl<T: Hash> Interned<T> {
    /// A value that is not worth looking for. It equals no other handle but its own clones.
    pub fn apart(value: T) -> Interned<T> {
        Interned(Rc::new(Slot { value, index: None }))
    }

    pub fn handle_count(&self) -> usize {
        Rc::strong_count(&self.0)
    }
}

impl<T: Hash> Drop for Slot<T> {
    fn drop(&mut self) {
        let Some(index) = &self.index else { return };
        let hash = index.hasher.hash_one(&self.value);
        let mut slots = index.slots.borrow_mut();
        if let Ok(entry) = slots.find_entry(hash, |slot| std::ptr::eq(slot.as_ptr(), self)) {
            entry.remove();
        }
    }
}

impl<T: Hash> Deref for Interned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T: Hash> Clone for Interned<T> {
    fn clone(&self) -> Self {
        Interned(self.0.clone())
    }
}

impl<T: Hash> PartialEq for Interned<T> {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl<T: Hash> Eq for Interned<T> {}

impl<T: Hash> Hash for Interned<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Rc::as_ptr(&self.0).hash(state);
    }
}

impl<T: Hash + fmt::Debug> fmt::Debug for Interned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.value.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shared_and_goes_with_its_last_handle() {
        let interner = Interner::default();
        let (first, again, other) = (interner.intern(1), interner.intern(1), interner.intern(2));
        assert_eq!(first, again);
        assert_ne!(first, other);
        drop((first, other));
        assert_eq!(interner.count(), 1);
        drop(again);
        assert_eq!(interner.count(), 0);
    }
}
