//! The path identifiers of a neighbor that sends several paths to a prefix (RFC 7911).
//!
//! Some routers give every prefix's path another identifier. If paths held those, no two prefixes
//! could share one. So a path holds only a *slot*, the lowest that its prefix had free, and the
//! identifiers are kept here.

use hashbrown::HashMap;
use smallvec::SmallVec;

use crate::store::PrefixId;
use crate::types::{Family, PerFamily};
use crate::wire::PathId;

/// The most paths that are kept of one neighbor for one prefix.
pub const MAX_PATHS_RECEIVED: usize = 256;

#[derive(Clone, Copy)]
struct Entry {
    path_id: PathId,
    /// The number of the session that announced it.
    session: u32,
}

#[derive(Default)]
pub(super) struct ReceivedIds {
    /// Each list has at least one entry.
    slots: HashMap<PrefixId, SmallVec<[Option<Entry>; 2]>>,
    session: u32,
    /// The paths of the sessions before this one have expired.
    first_kept: PerFamily<u32>,
}

impl ReceivedIds {
    #[inline]
    pub fn is_in_use(&self) -> bool {
        !self.slots.is_empty()
    }

    fn entries(&self, id: PrefixId) -> impl Iterator<Item = &Entry> {
        self.slots.get(&id).into_iter().flatten().flatten()
    }

    fn find(&self, id: PrefixId, path_id: PathId) -> Option<usize> {
        self.slots.get(&id)?.iter().position(|it| it.is_some_and(|it| it.path_id == path_id))
    }

    fn entry(&self, id: PrefixId, slot: u8) -> Option<Entry> {
        *self.slots.get(&id)?.get(usize::from(slot))?
    }

    /// The slot for a path that is announced. `None` if the prefix has too many.
    pub fn announce(&mut self, id: PrefixId, path_id: PathId) -> Option<u8> {
        let known = self.find(id, path_id);
        let slots = self.slots.entry(id).or_default();
        let slot = known.or_else(|| slots.iter().position(Option::is_none)).unwrap_or(slots.len());
        if slot == MAX_PATHS_RECEIVED {
            return None;
        }
        slots.resize(slots.len().max(slot + 1), None);
        slots[slot] = Some(Entry { path_id, session: self.session });
        Some(slot as u8)
    }

    /// Frees the slot of a path that is withdrawn, and returns it.
    pub fn withdraw(&mut self, id: PrefixId, path_id: PathId) -> Option<u8> {
        if !self.slots.contains_key(&id) {
            // Any path is from a session without ADD-PATH.
            return Some(0);
        }
        let slot = self.find(id, path_id)? as u8;
        self.free(id, slot);
        Some(slot)
    }

    pub fn free(&mut self, id: PrefixId, slot: u8) {
        let Some(slots) = self.slots.get_mut(&id) else { return };
        slots[usize::from(slot)] = None;
        if slots.iter().all(Option::is_none) {
            self.slots.remove(&id);
        }
    }

    pub fn count(&self, id: PrefixId) -> usize {
        self.entries(id).count()
    }

    pub fn session_ended(&mut self) {
        self.session += 1;
    }

    pub fn expire_stale(&mut self, families: PerFamily<bool>) {
        families.iter().for_each(|family| self.first_kept[family] = self.session);
    }

    /// Whether any of the prefix's paths is from an earlier session.
    pub fn has_stale(&self, id: PrefixId) -> bool {
        self.entries(id).any(|entry| entry.session < self.session)
    }

    /// Whether the path has an identifier, and is from the present session.
    pub fn is_current(&self, id: PrefixId, slot: u8) -> bool {
        self.entry(id, slot).is_some_and(|entry| entry.session == self.session)
    }

    /// Whether the path has an identifier, and outlives those of its prefix that have expired.
    pub fn is_kept(&self, id: PrefixId, slot: u8, family: Family) -> bool {
        self.entry(id, slot).is_some_and(|entry| entry.session >= self.first_kept[family])
    }

    pub fn shrink(&mut self) {
        self.slots.shrink_to_fit();
    }
}
