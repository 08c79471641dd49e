//! One neighbor's Adj-RIB-In, as sets of prefixes. The paths themselves are in the table.
//!
//! Under ADD-PATH, a prefix is in a set if that is true of any of its paths.

use hashbrown::HashSet;

use super::import::{Announcement, ImportSettings, Importer, Resolver};
use super::path::{Path, Source};
use super::path_ids::ReceivedIds;
use super::settings::Settings;
use super::table::Table;
use crate::nexthop::NextHop;
use crate::store::{Interned, PrefixId, PrefixSet, Prefixes};
use crate::types::{Family, PerFamily};
use crate::wire::PathId;

#[derive(Default)]
pub struct AdjRibIn {
    /// `None` until its first session.
    pub(super) settings: Option<ImportSettings>,
    received: PrefixSet,
    /// Those of `received` whose path is usable.
    accepted: PrefixSet,
    /// Those that it has marked as detours, on the present session.
    detours: PrefixSet,
    /// Those of the present session that are IPv6.
    ipv6: PrefixSet,
    /// Kept from before its graceful restart, and not announced again yet.
    stale: PrefixSet,
    pub(super) path_ids: ReceivedIds,
    /// The announcements that were ignored because their prefix had too many paths.
    excess_paths: u64,

    /// Those that are to be removed when their prefix is next selected.
    pub(super) expired: PrefixSet,
    /// Those, and the ones whose next hop may have changed: the neighbor's job.
    pub(super) to_reselect: PrefixSet,
    /// Those that have not been imported under the present settings.
    pub(super) to_reimport: PrefixSet,
    /// The path that was last imported again. The next prefix mostly has the same.
    pub(super) latest_import: Option<(Interned<Path>, Importer)>,
}

impl AdjRibIn {
    pub fn received(&self) -> &PrefixSet {
        &self.received
    }

    pub fn accepted_count(&self) -> usize {
        self.accepted.len()
    }

    pub fn accepted_count_among(&self, prefixes: &PrefixSet) -> usize {
        self.accepted.common_count(prefixes)
    }

    pub fn is_stale(&self, id: PrefixId) -> bool {
        self.stale.contains(id)
    }

    pub fn is_path_stale(&self, id: PrefixId, path: &Path) -> bool {
        self.is_stale(id) && !self.path_ids.is_current(id, path.slot)
    }

    pub fn excess_paths(&self) -> u64 {
        self.excess_paths
    }

    /// The slot of a path that is announced, unless there is no room for it.
    #[inline]
    pub(super) fn slot_to_fill(&mut self, id: PrefixId, path_id: Option<PathId>) -> Option<u8> {
        if path_id.is_none() && !self.path_ids.is_in_use() {
            return Some(0);
        }
        let slot = self.path_ids.announce(id, path_id.unwrap_or_default());
        self.excess_paths += u64::from(slot.is_none());
        slot
    }

    /// The slot of a path that is withdrawn, unless there is no such path.
    #[inline]
    pub(super) fn slot_to_clear(&mut self, id: PrefixId, path_id: Option<PathId>) -> Option<u8> {
        match self.path_ids.is_in_use() {
            true => self.path_ids.withdraw(id, path_id.unwrap_or_default()),
            false => Some(0),
        }
    }

    /// Whether a path that the table has is from the present session.
    pub fn is_current(&self, id: PrefixId) -> bool {
        !self.stale.contains(id) && !self.expired.contains(id)
    }

    /// How many prefixes it has announced on the present session.
    pub fn current_count(&self) -> usize {
        self.received.len().saturating_sub(self.stale.len() + self.expired.len())
    }

    /// Whether more than `limit` of those of one family are accepted.
    pub fn accepts_more_of_a_family_than(&self, limit: usize) -> bool {
        if self.accepted.len() <= limit {
            return false;
        }
        let [ipv6, stale, expired] =
            [&self.ipv6, &self.stale, &self.expired].map(|set| self.accepted.common_count(set));
        ipv6 > limit || self.accepted.len().saturating_sub(ipv6 + stale + expired) > limit
    }

    pub fn detour_count(&self) -> usize {
        self.detours.len()
    }

    /// Whether some paths of an ended session, or some stale ones, have yet to be removed.
    pub fn is_flushing(&self) -> bool {
        !self.expired.is_empty()
    }

    /// The neighbor has announced or withdrawn the prefix on the present session.
    pub(super) fn refresh(&mut self, id: PrefixId, family: Family, path: Option<&Path>) {
        if self.path_ids.is_in_use() && self.path_ids.count(id) > usize::from(path.is_some()) {
            // It has other paths, and what is owed to those still stands.
            if !self.path_ids.has_stale(id) {
                self.stale.remove(id);
                self.expired.remove(id);
            }
            self.ipv6.set(id, family == Family::Ipv6);
            return;
        }
        self.stale.remove(id);
        self.expired.remove(id);
        self.to_reimport.remove(id);
        self.detours.set(id, path.is_some_and(Path::is_detour));
        if family == Family::Ipv6 {
            self.ipv6.set(id, path.is_some());
        }
    }

    /// Records the path that the table now has. Returns whether the one before it was accepted.
    pub(super) fn record(&mut self, id: PrefixId, path: Option<&Path>) -> bool {
        let was_accepted = self.accepted.contains(id);
        self.accepted.set(id, path.is_some_and(Path::is_usable));
        self.received.set(id, path.is_some());
        if path.is_none() {
            for set in [&mut self.to_reselect, &mut self.to_reimport, &mut self.stale] {
                set.remove(id);
            }
        }
        was_accepted
    }

    pub(super) fn shrink(&mut self) {
        self.path_ids.shrink();
        let AdjRibIn {
            received,
            accepted,
            detours,
            ipv6,
            stale,
            expired,
            to_reselect,
            to_reimport,
            ..
        } = self;
        [received, accepted, detours, ipv6, stale, expired, to_reselect, to_reimport]
            .into_iter()
            .for_each(PrefixSet::shrink);
    }

    pub(super) fn reselect_all(&mut self) {
        self.to_reselect.add_all(&self.received);
    }

    /// The same for the prefixes with a path through one of these next hops.
    pub(super) fn reselect_behind(&mut self, next_hops: &HashSet<NextHop>, table: &Table) {
        let is_behind = |path: &Interned<Path>| {
            path.tracked_next_hop().is_some_and(|it| next_hops.contains(it))
        };
        // The next prefix mostly has the same paths.
        let (mut latest, mut is_affected) = (None, false);
        for id in self.received.iter() {
            if table.paths(id) != latest {
                latest = table.paths(id);
                is_affected = latest.is_some_and(|paths| paths.0.iter().any(is_behind));
            }
            if is_affected {
                self.to_reselect.insert(id);
            }
        }
    }

    pub(super) fn reimport_all(&mut self) {
        self.to_reimport.add_all(&self.received);
        self.latest_import = None;
    }

    /// What the present settings make of the neighbor's path `old` to a prefix.
    pub(super) fn import_again(
        &mut self,
        id: PrefixId,
        old: &Interned<Path>,
        own: &Settings,
        table: &Table,
        resolve: Resolver,
    ) -> Option<Interned<Path>> {
        let (Source::Neighbor(from), Some(sender)) = (old.source, &old.sender) else { return None };
        if self.latest_import.as_ref().is_none_or(|(latest, _)| latest != old) {
            let importer = Importer::new(own, self.settings.clone()?);
            self.latest_import = Some((old.clone(), importer));
        }
        let (_, importer) = self.latest_import.as_mut()?;
        let (attributes, next_hop) = (&old.received, old.received_next_hop);
        let announcement = Announcement { from, slot: old.slot, sender, attributes, next_hop };
        Some(importer.import(announcement, &table.prefixes()[id], table, resolve))
    }

    /// The session has ended, so all its paths are stale.
    pub(super) fn mark_stale(&mut self) {
        self.stale = self.received.clone();
        self.path_ids.session_ended();
        (self.detours, self.ipv6) = Default::default();
        self.latest_import = None;
    }

    pub(super) fn expire_stale(&mut self, families: PerFamily<bool>, prefixes: &Prefixes) {
        self.path_ids.expire_stale(families);
        if families == PerFamily([true; 2]) {
            self.expired.add_all(&std::mem::take(&mut self.stale));
        } else if families.any() {
            for id in std::mem::take(&mut self.stale).iter() {
                let expires = families[Family::of(&prefixes[id])];
                if expires { &mut self.expired } else { &mut self.stale }.insert(id);
            }
        }
        self.to_reselect.add_all(&self.expired);
    }
}
