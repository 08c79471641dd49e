//! The prefixes, and all the paths to each.
//!
//! Paths are interned, and so is each prefix's whole set of them. So a prefix costs one pointer
//! however many neighbors announce it, and the prefixes of one UPDATE share one decision.

use std::cell::Cell;
use std::time::Duration;

use ipnet::IpNet;

use super::path::{Local, Path, PathKey, PathSet, Provenance, Source};
use crate::nexthop::NextHopSet;
use crate::store::{Interned, Interner, PerPrefix, PrefixId, PrefixSet, Prefixes};
use crate::types::{Family, PerFamily, Slice, Time};
use crate::wire::Attributes;

/// How often the ids of prefixes that have gone are reclaimed.
const COLLECTION_INTERVAL: Duration = Duration::from_secs(1);

/// Those that import holds while it stores a path that no prefix has yet.
const HANDLES_OF_A_NEW_PATH: usize = 2;

#[derive(Default)]
struct Entry {
    paths: Option<Interned<PathSet>>,
    /// As last given to the data plane.
    next_hops: Option<NextHopSet>,
}

/// One source's latest change to a path set. The next prefix of an UPDATE nearly always repeats it.
struct Transition {
    from: Option<Interned<PathSet>>,
    key: PathKey,
    path: Option<Interned<Path>>,
    to: Option<Interned<PathSet>>,
    replaced: Option<Interned<Path>>,
}

pub(super) enum Replaced<'a> {
    /// The source had that very path already.
    Unchanged,
    Nothing,
    Path(&'a Path),
}

#[derive(Default)]
pub struct Table {
    prefixes: Prefixes,
    entries: PerPrefix<Entry>,
    provenances: Interner<Provenance>,
    /// A neighbor's next UPDATE mostly has the same.
    latest_provenance: Cell<Option<Interned<Provenance>>>,
    paths: Interner<Path>,
    path_sets: Interner<PathSet>,
    /// For our own paths, and then by neighbor id.
    transitions: Vec<Option<Transition>>,
    /// The prefixes that had a usable path when they were last selected.
    reachable: PerFamily<PrefixSet>,
    /// Prefixes whose id may be free to reclaim, and those of them in the present round.
    unused: PrefixSet,
    collecting: PrefixSet,
    collect_at: Option<Time>,
}

impl Table {
    pub fn prefixes(&self) -> &Prefixes {
        &self.prefixes
    }

    pub fn find(&self, prefix: &IpNet) -> Option<PrefixId> {
        self.prefixes.find(prefix)
    }

    pub(super) fn add(&mut self, prefix: IpNet) -> PrefixId {
        self.prefixes.intern(prefix)
    }

    pub(super) fn intern(&self, path: Path) -> Interned<Path> {
        self.paths.intern(path)
    }

    pub(super) fn make_path(
        &self,
        provenance: Provenance,
        received: Attributes,
        changed: Option<Box<Attributes>>,
    ) -> Interned<Path> {
        let latest = self.latest_provenance.take().filter(|latest| **latest == provenance);
        let provenance = latest.unwrap_or_else(|| self.provenances.intern(provenance));
        self.latest_provenance.set(Some(provenance.clone()));
        self.intern(Path { provenance, received, changed })
    }

    pub(super) fn make_local_path(&self, kind: Local, attributes: Attributes) -> Interned<Path> {
        self.make_path(Provenance::local(kind), attributes, None)
    }

    /// How many prefixes and distinct paths it holds.
    pub fn size(&self) -> usize {
        self.prefixes.count() + self.paths.count()
    }

    /// Gives back the room of what has gone. Returns the id from which on none is in use.
    pub(super) fn shrink(&mut self) -> PrefixId {
        let end = self.prefixes.shrink();
        self.entries.shrink(end);
        self.provenances.shrink();
        self.paths.shrink();
        self.path_sets.shrink();
        let [ipv4, ipv6] = &mut self.reachable.0;
        [ipv4, ipv6, &mut self.unused, &mut self.collecting]
            .into_iter()
            .for_each(PrefixSet::shrink);
        end
    }

    pub(super) fn paths(&self, id: PrefixId) -> Option<&Interned<PathSet>> {
        self.entries[id].paths.as_ref()
    }

    pub fn has_paths(&self, id: PrefixId) -> bool {
        self.paths(id).is_some()
    }

    /// The source's path to the prefix. Of several, it is one that import has accepted.
    pub fn path(&self, id: PrefixId, source: Source) -> Option<&Interned<Path>> {
        self.paths(id)?.from(source).min_by_key(|path| (path.next_hop.is_err(), !path.is_usable()))
    }

    /// Makes `path` the prefix's path with that key, or with `None` removes that.
    pub(super) fn replace(
        &mut self,
        id: PrefixId,
        key: PathKey,
        path: Option<&Interned<Path>>,
    ) -> Replaced<'_> {
        let paths = &mut self.entries[id].paths;
        let index = match key.source {
            Source::Local(_) => 0,
            Source::Neighbor(neighbor) => 1 + neighbor.index(),
        };
        if index >= self.transitions.len() {
            self.transitions.resize_with(index + 1, || None);
        }
        self.transitions[index]
            .take_if(|last| last.from != *paths || last.key != key || last.path.as_ref() != path);
        let transition = self.transitions[index].get_or_insert_with(|| {
            let replaced = paths.as_ref().and_then(|set| set.get(key)).cloned();
            // No other set can have a new path. In a table like the Internet's none ever will, and
            // otherwise this costs one more set for each path.
            let is_new = path.is_some_and(|it| it.handle_count() <= HANDLES_OF_A_NEW_PATH);
            let store =
                |set| if is_new { Interned::apart(set) } else { self.path_sets.intern(set) };
            let to = PathSet::with(paths.as_deref(), key, path).map(store);
            Transition { from: paths.clone(), key, path: path.cloned(), to, replaced }
        });
        if transition.replaced == transition.path {
            return Replaced::Unchanged;
        }
        *paths = transition.to.clone();
        transition.replaced.as_deref().map_or(Replaced::Nothing, Replaced::Path)
    }

    /// Lets go of the paths that only the memory of the latest changes holds.
    pub(super) fn forget_transitions(&mut self) {
        self.transitions.clear();
        self.latest_provenance.take();
    }

    /// Those that the data plane was last given.
    pub fn next_hops(&self, id: PrefixId) -> Option<&NextHopSet> {
        self.entries[id].next_hops.as_ref()
    }

    pub(super) fn set_next_hops(&mut self, id: PrefixId, next_hops: Option<&NextHopSet>) {
        if self.next_hops(id) != next_hops {
            self.entries[id].next_hops = next_hops.cloned();
        }
    }

    pub fn reachable(&self, family: Family) -> &PrefixSet {
        &self.reachable[family]
    }

    pub fn is_reachable(&self, id: PrefixId) -> bool {
        self.reachable[Family::of(&self.prefixes[id])].contains(id)
    }

    /// Returns whether that has changed.
    pub(super) fn set_reachable(&mut self, id: PrefixId, is_reachable: bool) -> bool {
        if !is_reachable {
            self.mark_unused(id);
        }
        self.reachable[Family::of(&self.prefixes[id])].set(id, is_reachable)
    }

    pub(super) fn mark_unused(&mut self, id: PrefixId) {
        self.unused.insert(id);
    }

    /// Reclaims the ids of a slice of the prefixes that have no path, if `usage` allows it.
    pub(super) fn collect(
        &mut self,
        now: Time,
        slice: Slice,
        mut usage: impl FnMut(PrefixId) -> Usage,
    ) {
        if self.collect_at.take_if(|at| *at <= now).is_some() {
            self.collecting.add_all(&std::mem::take(&mut self.unused));
        }
        for () in slice {
            let Some(id) = self.collecting.pop() else { break };
            match if self.has_paths(id) { Usage::Lasting } else { usage(id) } {
                Usage::Lasting => {}
                Usage::Passing => self.mark_unused(id),
                Usage::None => {
                    self.unused.remove(id);
                    self.prefixes.release(id);
                }
            }
        }
        if !self.unused.is_empty() {
            self.collect_at.get_or_insert(now + COLLECTION_INTERVAL);
        }
    }

    pub(super) fn is_collecting(&self) -> bool {
        !self.collecting.is_empty()
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.collect_at
    }
}

/// What else refers to a prefix's id.
pub(super) enum Usage {
    None,
    /// A queue or a timer, so the id is looked at again later.
    Passing,
    /// A lasting user, whose removal queues the prefix again.
    Lasting,
}
