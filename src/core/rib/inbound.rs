//! Puts paths into the table and takes them out, keeps the Adj-RIBs-In in step, and queues each
//! prefix that has to be selected again.
//!
//! An UPDATE is stored at once. What concerns all of a neighbor's paths, such as the end of its
//! session or a new policy, is only marked in its Adj-RIB-In. [`Inbound::update_paths`] does it for
//! each prefix when that is next selected.

use std::ops::Index;
use std::rc::Rc;

use hashbrown::HashSet;
use ipnet::IpNet;

use super::adj_in::AdjRibIn;
use super::adj_out::AdjRibOut;
use super::anchor;
use super::feed::{Feed, PathChange, PathChangeKind};
use super::hunting::Hunting;
use super::import::{Announcement, ImportSettings, Importer, Resolver, is_routable};
use super::path::{Path, PathKey, Sender, Source};
use super::queue::Queue;
use super::recursion::{self, Recursion};
use super::rota::Rota;
use super::selection::Selector;
use super::settings::Settings;
use super::table::{Replaced, Table};
use crate::nexthop::NextHop;
use crate::store::{Interned, PrefixId};
use crate::types::{Family, NeighborId, PerFamily};
use crate::wire::Update;

/// The other parts of the RIB that a change of a path concerns.
pub(super) struct Shared<'a> {
    pub settings: &'a Settings,
    pub table: &'a mut Table,
    pub queue: &'a mut Queue,
    pub hunting: &'a mut Hunting,
    pub recursion: &'a mut Recursion,
    pub selector: &'a Selector,
    pub adj_outs: &'a [AdjRibOut],
}

/// Looks a prefix up for a recursive next hop.
pub(super) fn underlay<'a>(
    selector: &'a Selector,
    table: &'a Table,
    hunting: &'a Hunting,
) -> impl Fn(IpNet) -> recursion::Found + Copy + 'a {
    |prefix| selector.underlay(table, prefix, |id| hunting.is_staying(id))
}

#[derive(Default)]
pub(super) struct Inbound {
    neighbors: Vec<AdjRibIn>,
    /// The neighbors that may have paths to remove or to select again, in their turn.
    pub with_invalid_paths: Rota,
    pub feed: Feed,
}

impl Index<NeighborId> for Inbound {
    type Output = AdjRibIn;

    fn index(&self, neighbor: NeighborId) -> &AdjRibIn {
        &self.neighbors[neighbor.index()]
    }
}

impl Inbound {
    /// Gives the neighbor an empty Adj-RIB-In.
    pub fn add_neighbor(&mut self, neighbor: NeighborId) {
        if neighbor.index() >= self.neighbors.len() {
            self.neighbors.resize_with(neighbor.index() + 1, Default::default);
        }
        self.neighbors[neighbor.index()] = AdjRibIn::default();
    }

    pub fn shrink(&mut self) {
        self.neighbors.iter_mut().for_each(AdjRibIn::shrink);
    }

    // Single paths.

    pub fn receive(
        &mut self,
        from: NeighborId,
        sender: &Rc<Sender>,
        families: PerFamily<bool>,
        update: &Update,
        resolve: Resolver,
        rib: &mut Shared,
    ) {
        let source = Source::Neighbor(from);
        let mut path_ids = update.path_ids.withdrawn.iter().copied();
        for &prefix in &update.withdrawn {
            let path_id = path_ids.next();
            if let Some(id) = rib.table.find(&prefix)
                && let Some(slot) = self.neighbors[from.index()].slot_to_clear(id, path_id)
            {
                self.set_path(id, prefix, PathKey { source, slot }, None, rib);
            }
        }
        let Some(settings) = self[from].settings.clone() else { return };
        let mut path_ids = update.path_ids.announced.iter().copied();
        for &(next_hop, ref prefixes) in &update.announced {
            let attributes = &update.attributes;
            let mut importer = Importer::new(rib.settings, settings.clone());
            for &prefix in prefixes {
                let path_id = path_ids.next();
                if !families[Family::of(&prefix)] || !is_routable(&prefix) {
                    continue;
                }
                let id = rib.table.add(prefix);
                let Some(slot) = self.neighbors[from.index()].slot_to_fill(id, path_id) else {
                    continue;
                };
                let announcement = Announcement { from, slot, sender, attributes, next_hop };
                if settings.has_long_policy() {
                    let path = importer.postpone(announcement, rib.table);
                    self.set_path(id, prefix, path.key(), Some(&path), rib);
                    self.neighbors[from.index()].to_reimport.insert(id);
                    rib.queue.unimported.insert(id);
                    continue;
                }
                let find = underlay(rib.selector, rib.table, rib.hunting);
                let resolve = &mut |from, field| {
                    resolve(from, field).inspect(|it| rib.recursion.track(from, it, &find))
                };
                let path = importer.import(announcement, &prefix, rib.table, resolve);
                self.set_path(id, prefix, path.key(), Some(&path), rib);
            }
        }
        if let Some(mark) = anchor::mark_of(&update.attributes)
            && settings.trusts_marks(sender)
            && let Some(id) = rib.table.find(&mark.host_route())
        {
            rib.queue.add_anchor(id);
        }
    }

    /// Stores a neighbor's path or one of our own, or with `None` removes it.
    pub fn set_path(
        &mut self,
        id: PrefixId,
        prefix: IpNet,
        key: PathKey,
        path: Option<&Interned<Path>>,
        rib: &mut Shared,
    ) {
        if let Source::Neighbor(neighbor) = key.source {
            let adj_in = &mut self.neighbors[neighbor.index()];
            adj_in.refresh(id, Family::of(&prefix), path.map(|path| &**path));
            let has_paths = path.is_some() || adj_in.path_ids.count(id) > 0;
            let kind = if has_paths { PathChangeKind::Announced } else { PathChangeKind::Removed };
            self.feed.push(|| PathChange { neighbor, id, prefix, kind });
        }
        if self.replace_path(id, key, path, rib) {
            match path {
                Some(_) => rib.queue.push(id),
                None => rib.queue.push_withdrawn(key.source, id),
            }
        }
    }

    /// Returns whether anything has changed.
    fn replace_path(
        &mut self,
        id: PrefixId,
        key: PathKey,
        path: Option<&Interned<Path>>,
        rib: &mut Shared,
    ) -> bool {
        let old = match rib.table.replace(id, key, path) {
            Replaced::Unchanged => return false,
            Replaced::Nothing => None,
            Replaced::Path(old) => Some(old),
        };
        let Source::Neighbor(neighbor) = key.source else { return true };
        let adj_in = &mut self.neighbors[neighbor.index()];
        if adj_in.path_ids.is_in_use() {
            adj_in.record(id, rib.table.path(id, key.source).map(|it| &**it));
            return true;
        }
        let path = path.map(|path| &**path);
        if let Some(detours) = rib.hunting.count_siblings(neighbor, old, path) {
            rib.queue.push_all(&detours);
        }
        let was_accepted = adj_in.record(id, path);
        if was_accepted
            && let Some(old) = old
            && rib.adj_outs[neighbor.index()].lacks(id)
        {
            rib.hunting.path_replaced(id, neighbor, old, path);
        }
        true
    }

    // Marking many of a neighbor's paths.

    pub fn set_import(
        &mut self,
        neighbor: NeighborId,
        settings: ImportSettings,
        queue: &mut Queue,
    ) {
        let adj_in = &mut self.neighbors[neighbor.index()];
        if adj_in.settings.as_ref().is_some_and(|old| *old != settings) {
            adj_in.reimport_all();
            queue.unimported.add_all(adj_in.received());
            queue.push_anchors_among(adj_in.received());
        }
        adj_in.settings = Some(settings);
    }

    pub fn reselect_all(&mut self, neighbor: NeighborId, queue: &mut Queue) {
        self.neighbors[neighbor.index()].reselect_all();
        self.queue_invalid_paths(neighbor, queue);
    }

    pub fn reselect_behind(
        &mut self,
        neighbor: NeighborId,
        next_hops: &HashSet<NextHop>,
        table: &Table,
        queue: &mut Queue,
    ) {
        self.neighbors[neighbor.index()].reselect_behind(next_hops, table);
        self.queue_invalid_paths(neighbor, queue);
    }

    pub fn mark_stale(&mut self, neighbor: NeighborId) {
        self.neighbors[neighbor.index()].mark_stale();
    }

    pub fn expire_stale(
        &mut self,
        neighbor: NeighborId,
        families: PerFamily<bool>,
        table: &Table,
        queue: &mut Queue,
    ) {
        self.neighbors[neighbor.index()].expire_stale(families, table.prefixes());
        self.queue_invalid_paths(neighbor, queue);
    }

    fn queue_invalid_paths(&mut self, neighbor: NeighborId, queue: &mut Queue) {
        let ids = &self[neighbor].to_reselect;
        queue.invalidated.add_all(ids);
        queue.push_anchors_among(ids);
        self.with_invalid_paths.push(neighbor);
    }

    // Doing what was marked.

    /// A prefix with a marked path, from the neighbor whose turn it is.
    pub fn next_invalid(&mut self) -> Option<PrefixId> {
        loop {
            let neighbor = self.with_invalid_paths.step()?;
            match self.neighbors[neighbor.index()].to_reselect.peek() {
                Some(id) => return Some(id),
                None => self.with_invalid_paths.leave(),
            }
        }
    }

    /// Does all that is owed to the prefix's paths, from whichever neighbors. So it is selected
    /// once however many of them have gone, and never by half of a reload's policies.
    pub fn update_paths(&mut self, id: PrefixId, resolve: Resolver, rib: &mut Shared) {
        let Some(paths) = rib.table.paths(id).cloned() else { return };
        for of_one_source in paths.0.chunk_by(|a, b| a.source == b.source) {
            let Source::Neighbor(from) = of_one_source[0].source else { continue };
            let adj_in = &mut self.neighbors[from.index()];
            let [has_expired, has_moved, is_unimported] =
                [&mut adj_in.expired, &mut adj_in.to_reselect, &mut adj_in.to_reimport]
                    .map(|set| set.remove(id));
            for path in of_one_source {
                if has_expired && self.remove_expired(id, from, path, rib) {
                    continue;
                }
                if has_moved {
                    self.recount_path(id, from, path, rib);
                }
                if is_unimported {
                    self.import_again(id, from, path, resolve, rib);
                }
            }
        }
    }

    /// Returns false for a path that ADD-PATH has brought since the others expired.
    fn remove_expired(
        &mut self,
        id: PrefixId,
        from: NeighborId,
        path: &Path,
        rib: &mut Shared,
    ) -> bool {
        let (path_ids, prefix) =
            (&mut self.neighbors[from.index()].path_ids, rib.table.prefixes()[id]);
        if path_ids.is_in_use() && path_ids.is_kept(id, path.slot, Family::of(&prefix)) {
            return false;
        }
        path_ids.free(id, path.slot);
        self.replace_path(id, path.key(), None, rib);
        let has_paths = self[from].received().contains(id);
        let kind = if has_paths { PathChangeKind::Announced } else { PathChangeKind::Removed };
        self.feed.push(|| PathChange { neighbor: from, id, prefix, kind });
        true
    }

    /// The path is the same, but its next hop may resolve otherwise.
    fn recount_path(&mut self, id: PrefixId, from: NeighborId, path: &Path, rib: &mut Shared) {
        let adj_in = &mut self.neighbors[from.index()];
        if adj_in.path_ids.is_in_use() {
            adj_in.record(id, rib.table.path(id, path.source).map(|it| &**it));
        } else if adj_in.record(id, Some(path)) && rib.adj_outs[from.index()].lacks(id) {
            // This counts only if its next hop has failed.
            rib.hunting.path_replaced(id, from, path, Some(path));
        }
    }

    fn import_again(
        &mut self,
        id: PrefixId,
        from: NeighborId,
        path: &Interned<Path>,
        resolve: Resolver,
        rib: &mut Shared,
    ) {
        let find = underlay(rib.selector, rib.table, rib.hunting);
        let resolve = &mut |from, field| {
            resolve(from, field).inspect(|it| rib.recursion.track(from, it, &find))
        };
        let adj_in = &mut self.neighbors[from.index()];
        if let Some(new) = adj_in.import_again(id, path, rib.settings, rib.table, resolve) {
            self.replace_path(id, path.key(), Some(&new), rib);
            let (prefix, kind) = (rib.table.prefixes()[id], PathChangeKind::Reimported);
            self.feed.push(|| PathChange { neighbor: from, id, prefix, kind });
        }
    }
}
