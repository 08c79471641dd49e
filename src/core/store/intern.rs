//! Stores each distinct value once, for as long as anything refers to it.

use std::cell::RefCell;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Deref;
use std::rc::{Rc, Weak};

use hashbrown::{DefaultHashBuilder, HashTable};

type Index<T> = RefCell<HashTable<Weak<Slot<T>>>>;

pub struct Interner<T> {
    index: Rc<Index<T>>,
    hasher: DefaultHashBuilder,
}

/// A pointer-sized handle. Handles from one interner compare and hash by address.
pub struct Interned<T>(Rc<Slot<T>>);

struct Slot<T> {
    value: T,
    hash: u64,
    index: Rc<Index<T>>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Interner { index: Rc::default(), hasher: DefaultHashBuilder::default() }
    }
}

impl<T: Eq + Hash> Interner<T> {
    pub fn intern(&self, value: T) -> Interned<T> {
        let hash = self.hasher.hash_one(&value);
        let known = (self.index.borrow())
            .iter_hash(hash)
            .filter_map(Weak::upgrade)
            .find(|slot| slot.value == value);
        Interned(known.unwrap_or_else(|| {
            let slot = Rc::new(Slot { value, hash, index: self.index.clone() });
            let rehash = |slot: &Weak<Slot<T>>| slot.upgrade().map_or(0, |slot| slot.hash);
            self.index.borrow_mut().insert_unique(hash, Rc::downgrade(&slot), rehash);
            slot
        }))
    }

    /// How many distinct values are alive.
    pub fn count(&self) -> usize {
        self.index.borrow().len()
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        let mut index = self.index.borrow_mut();
        if let Ok(entry) = index.find_entry(self.hash, |slot| std::ptr::eq(slot.as_ptr(), self)) {
            entry.remove();
        }
    }
}

impl<T> Deref for Interned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> Clone for Interned<T> {
    fn clone(&self) -> Self {
        Interned(self.0.clone())
    }
}

impl<T> PartialEq for Interned<T> {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Interned<T> {}

impl<T> Hash for Interned<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Rc::as_ptr(&self.0).hash(state);
    }
}

impl<T: fmt::Debug> fmt::Debug for Interned<T> {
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
