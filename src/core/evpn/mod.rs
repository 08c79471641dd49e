//! The EVPN table: the routes of all tenants and of all types, and what each neighbor is sent.
//!
//! It knows nothing of VRFs. Every switch on the way has one, passes on the best path to each route
//! with its next hop unchanged, and installs nothing. A leaf also hands each change to its tenants.
//!
//! As in the RIB, routes have dense ids, an Adj-RIB is sets of those, and UPDATEs are encoded only
//! when the socket has room.

mod path;

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::rc::Rc;

use hashbrown::{DefaultHashBuilder, HashMap, HashTable};
use slab::Slab;
use smallvec::SmallVec;

pub use self::path::{ExportSettings, Identity, Path};
use crate::rib::Sender;
use crate::store::{IdQueue, IdSet};
use crate::types::{NeighborId, Slice};
use crate::wire::{Attributes, EvpnRoute, EvpnUpdate, RouteKey};

/// It stands for its route until that has no path and all have been told so.
pub type RouteId = u32;

struct Entry {
    key: RouteKey,
    /// The best comes first.
    paths: SmallVec<[Rc<Path>; 2]>,
}

#[derive(Default)]
struct AdjRibs {
    received: IdSet<RouteId>,
    /// Kept from before its graceful restart.
    stale: IdSet<RouteId>,
    /// Those that are about to be removed.
    expired: IdSet<RouteId>,
    /// `None` while it is sent nothing.
    export: Option<ExportSettings>,
    sent: IdSet<RouteId>,
    /// Where it may have yet to be told of a difference.
    dirty: IdSet<RouteId>,
}

/// What to send to one neighbor.
#[derive(Default)]
pub struct Updates {
    pub withdrawn: Vec<RouteKey>,
    pub announced: Vec<(Attributes, IpAddr, Vec<EvpnRoute>)>,
}

#[derive(Default)]
pub struct Table {
    entries: Slab<Entry>,
    index: HashTable<RouteId>,
    hasher: DefaultHashBuilder,
    /// Only of the neighbors that have EVPN.
    neighbors: Vec<(NeighborId, AdjRibs)>,
    /// The routes whose best path has changed, and those whose id may be free.
    changed: IdQueue<RouteId>,
    unused: IdSet<RouteId>,
    /// The neighbors that have come to have something to be sent.
    woken: Vec<NeighborId>,
}

impl Table {
    fn adj_ribs(&self, neighbor: NeighborId) -> Option<&AdjRibs> {
        let index = self.neighbors.binary_search_by_key(&neighbor, |it| it.0).ok()?;
        Some(&self.neighbors[index].1)
    }

    fn adj_ribs_mut(&mut self, neighbor: NeighborId) -> &mut AdjRibs {
        let index =
            self.neighbors.binary_search_by_key(&neighbor, |it| it.0).unwrap_or_else(|index| {
                self.neighbors.insert(index, (neighbor, AdjRibs::default()));
                index
            });
        &mut self.neighbors[index].1
    }

    fn find(&self, key: &RouteKey) -> Option<RouteId> {
        self.index
            .find(self.hasher.hash_one(key), |&id| self.entries[id as usize].key == *key)
            .copied()
    }

    fn find_or_add(&mut self, key: &RouteKey) -> RouteId {
        self.find(key).unwrap_or_else(|| {
            let id =
                self.entries.insert(Entry { key: key.clone(), paths: SmallVec::new() }) as RouteId;
            let hash = |&id: &RouteId| self.hasher.hash_one(&self.entries[id as usize].key);
            self.index.insert_unique(hash(&id), id, hash);
            id
        })
    }

    fn set_path(&mut self, id: RouteId, from: Option<NeighborId>, path: Option<Rc<Path>>) {
        if let Some(neighbor) = from {
            let adj_ribs = self.adj_ribs_mut(neighbor);
            adj_ribs.received.set(id, path.is_some());
            adj_ribs.stale.remove(id);
            adj_ribs.expired.remove(id);
        }
        let paths = &mut self.entries[id as usize].paths;
        let best = paths.first().cloned();
        paths.retain(|old| old.neighbor() != from);
        if let Some(path) = path {
            paths.insert(paths.partition_point(|other| other.rank() < path.rank()), path);
        }
        if best.as_ref() != paths.first() {
            self.changed.push(id);
        }
    }

    /// Stores what an UPDATE has. What has been through us before is taken for withdrawn.
    pub fn receive(
        &mut self,
        (neighbor, sender): (NeighborId, &Rc<Sender>),
        update: &EvpnUpdate,
        attributes: &Attributes,
        own: Identity,
        has_as_loop: bool,
    ) {
        let is_looped = has_as_loop
            || attributes.originator_id() == Some(own.router_id)
            || attributes.cluster_list().contains(&own.router_id);
        let next_hop = update.next_hop.filter(|_| !is_looped);
        let rejected = update.announced.iter().filter(|_| next_hop.is_none()).map(|it| &it.key);
        for key in update.withdrawn.iter().chain(rejected) {
            if let Some(id) = self.find(key) {
                self.set_path(id, Some(neighbor), None);
            }
        }
        let Some(next_hop) = next_hop else { return };
        for alike in update.announced.chunk_by(|a, b| a.details == b.details) {
            let (from, details) = (Some((neighbor, sender.clone())), alike[0].details.clone());
            let path = Rc::new(Path { from, attributes: attributes.clone(), next_hop, details });
            for route in alike {
                let id = self.find_or_add(&route.key);
                self.set_path(id, Some(neighbor), Some(path.clone()));
            }
        }
    }

    /// Announces a route of our own, or with `None` ceases to.
    pub fn originate(&mut self, key: &RouteKey, path: Option<Rc<Path>>) {
        let id = if path.is_some() { Some(self.find_or_add(key)) } else { self.find(key) };
        if let Some(id) = id {
            self.set_path(id, None, path);
        }
    }

    /// Starts or goes on advertising to the neighbor. What the settings change is sent again.
    pub fn set_export(&mut self, neighbor: NeighborId, settings: ExportSettings) {
        match self.adj_ribs_mut(neighbor).export.replace(settings) {
            Some(old) if old == settings => {}
            Some(old) if old == (ExportSettings { drained: old.drained, ..settings }) => {
                self.resend_where(neighbor, |best| best.from.is_none())
            }
            _ => self.resend(neighbor),
        }
    }

    pub fn resend(&mut self, neighbor: NeighborId) {
        if self.adj_ribs(neighbor).is_some_and(|it| it.export.is_some()) {
            self.resend_where(neighbor, |_| true);
        }
    }

    fn resend_where(&mut self, neighbor: NeighborId, is_meant: impl Fn(&Path) -> bool) {
        let mut dirty = std::mem::take(&mut self.adj_ribs_mut(neighbor).dirty);
        let meant = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.paths.first().is_some_and(|it| is_meant(it)));
        meant.for_each(|(id, _)| _ = dirty.insert(id as RouteId));
        self.adj_ribs_mut(neighbor).dirty = dirty;
        self.woken.push(neighbor);
    }

    /// The neighbor's paths go, unless they are `kept` for its graceful restart.
    pub fn session_ended(&mut self, neighbor: NeighborId, kept: bool) {
        if self.adj_ribs(neighbor).is_none() {
            return;
        }
        let adj_ribs = self.adj_ribs_mut(neighbor);
        (adj_ribs.export, adj_ribs.dirty, adj_ribs.stale) =
            (None, IdSet::default(), adj_ribs.received.clone());
        let sent = std::mem::take(&mut adj_ribs.sent);
        self.unused.add_all(&sent);
        if !kept {
            self.expire_stale(neighbor);
        }
    }

    pub fn expire_stale(&mut self, neighbor: NeighborId) {
        if self.adj_ribs(neighbor).is_some() {
            let AdjRibs { stale, expired, .. } = self.adj_ribs_mut(neighbor);
            expired.add_all(&std::mem::take(stale));
        }
    }

    /// Has every route handed to the tenants again.
    pub fn review_all(&mut self) {
        self.entries.iter().for_each(|(id, _)| self.changed.push(id as RouteId));
    }

    /// Does a slice of each job. `changed` is given each route whose best path has changed.
    pub fn work(
        &mut self,
        slice: impl Fn() -> Slice,
        mut changed: impl FnMut(RouteId, &RouteKey, Option<&Rc<Path>>),
    ) {
        for () in slice() {
            let mut expired =
                self.neighbors.iter_mut().filter_map(|(id, it)| Some((*id, it.expired.pop()?)));
            let Some((neighbor, id)) = expired.next() else { break };
            self.set_path(id, Some(neighbor), None);
        }
        for () in slice() {
            let Some(id) = self.changed.pop() else { break };
            let Entry { key, paths } = &self.entries[id as usize];
            changed(id, key, paths.first());
            for (neighbor, AdjRibs { export, sent, dirty, .. }) in &mut self.neighbors {
                let is_wanted = export
                    .zip(paths.first())
                    .is_some_and(|(to, best)| best.is_sent(*neighbor, &to));
                if (is_wanted || sent.contains(id)) && dirty.insert(id) && dirty.len() == 1 {
                    self.woken.push(*neighbor);
                }
            }
            self.unused.set(id, paths.is_empty());
        }
        for () in slice() {
            let Some(id) = self.unused.pop() else { break };
            self.free_if_unused(id);
        }
    }

    fn free_if_unused(&mut self, id: RouteId) {
        let Some(entry) = self.entries.get(id as usize).filter(|it| it.paths.is_empty()) else {
            return;
        };
        if !self.changed.contains(id) && !self.neighbors.iter().any(|(_, it)| it.sent.contains(id))
        {
            let found =
                self.index.find_entry(self.hasher.hash_one(&entry.key), |&other| other == id);
            found.expect("every entry is indexed").remove();
            self.entries.remove(id as usize);
        }
    }

    /// Takes a slice of what the neighbor has yet to be told.
    pub fn take_updates(
        &mut self,
        neighbor: NeighborId,
        slice: Slice,
        own: Identity,
    ) -> Option<Updates> {
        let index = self.neighbors.binary_search_by_key(&neighbor, |it| it.0).ok()?;
        let AdjRibs { export, sent, dirty, .. } = &mut self.neighbors[index].1;
        let to = export.filter(|_| !dirty.is_empty())?;
        let (mut updates, mut by_path) = (Updates::default(), HashMap::new());
        for () in slice {
            let Some(id) = dirty.pop() else { break };
            let Some(Entry { key, paths }) = self.entries.get(id as usize) else { continue };
            let Some(best) = paths.first().filter(|best| best.is_sent(neighbor, &to)) else {
                if sent.remove(id) {
                    updates.withdrawn.push(key.clone());
                    self.unused.insert(id);
                }
                continue;
            };
            sent.insert(id);
            let index = *by_path.entry(Rc::as_ptr(best)).or_insert_with(|| {
                updates.announced.push((best.attributes_for(&to, own), best.next_hop, Vec::new()));
                updates.announced.len() - 1
            });
            updates.announced[index]
                .2
                .push(EvpnRoute { key: key.clone(), details: best.details.clone() });
        }
        Some(updates)
    }

    pub fn poll_woken(&mut self) -> Option<NeighborId> {
        self.woken.pop()
    }

    /// Whether some change has yet to reach the tenants and the Adj-RIBs-Out.
    pub fn is_busy(&self) -> bool {
        !self.changed.is_empty() || self.neighbors.iter().any(|(_, it)| !it.expired.is_empty())
    }

    pub fn has_work(&self) -> bool {
        self.is_busy() || !self.unused.is_empty()
    }

    pub fn is_up_to_date(&self, neighbor: NeighborId) -> bool {
        self.adj_ribs(neighbor).is_none_or(|it| it.dirty.is_empty())
    }

    pub fn received_count(&self, neighbor: NeighborId) -> usize {
        self.adj_ribs(neighbor).map_or(0, |it| it.received.len())
    }

    /// How many routes it has announced on the present session.
    pub fn current_count(&self, neighbor: NeighborId) -> usize {
        self.adj_ribs(neighbor)
            .map_or(0, |it| it.received.len().saturating_sub(it.stale.len() + it.expired.len()))
    }

    pub fn sent_count(&self, neighbor: NeighborId) -> usize {
        self.adj_ribs(neighbor).map_or(0, |it| it.sent.len())
    }

    /// Each route that has a path, from this id on, with its paths.
    pub fn routes_from(
        &self,
        first: RouteId,
    ) -> impl Iterator<Item = (RouteId, &RouteKey, &[Rc<Path>])> {
        let entries = (first as usize..self.entries.capacity())
            .filter_map(|id| Some((id, self.entries.get(id)?)));
        entries
            .filter(|(_, it)| !it.paths.is_empty())
            .map(|(id, it)| (id as RouteId, &it.key, &it.paths[..]))
    }
}
