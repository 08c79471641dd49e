//! Carries a prefix's selection to the Adj-RIBs-Out, and from there into UPDATEs.
//!
//! A new or better path is advertised only once the kernel forwards on it, so that no neighbor
//! sends us traffic that we would drop. Withdrawals wait for nothing.

use std::rc::Rc;

use hashbrown::HashMap;
use ipnet::IpNet;

use super::adj_out::AdjRibOut;
use super::anchor::{self, Marking};
use super::best_path::Standing;
use super::decision::{Circumstances, Decision, Scope};
use super::dragonfly::{MinimalPaths, Recipients};
use super::export::{Candidate, Export, ExportSettings, Offer, Suppression};
use super::hunting::{self, Change, Hunting, Standpoint};
use super::path::Path;
use super::reflection::Reflection;
use super::rota::Rota;
use super::selection::Selection;
use super::settings::Settings;
use super::table::Table;
use super::updates::{Announcement, Updates};
use super::verdicts::Verdicts;
use crate::store::{Interned, PerPrefix, PrefixId, PrefixSet, Prefixes};
use crate::types::{NeighborId, PerFamily, Role, RouterId, Slice, Time};
use crate::wire::PathId;

#[derive(Default)]
pub(super) struct Advertiser {
    pub neighbors: Vec<AdjRibOut>,
    /// The path that advertisements are made from: the best, once the kernel forwards on it.
    paths: PerPrefix<Option<Interned<Path>>>,
    /// Those that have come down from an uplink, and so are marked when they go up or sideways.
    descended: PrefixSet,
    markings: PerPrefix<Marking>,
    verdicts: Verdicts,
    /// It stands in for the rest of this file towards reflectors and clients.
    pub reflection: Reflection,
    /// The prefixes whose selection the kernel has yet to install.
    pub awaiting_kernel: PrefixSet,
    /// The neighbors whose Adj-RIB-Out has come to have something to send.
    pub woken: Vec<NeighborId>,
    /// Those that may have prefixes to be resent.
    pub with_resends: Rota,
}

impl Advertiser {
    pub fn path(&self, id: PrefixId) -> Option<&Interned<Path>> {
        self.paths[id].as_ref()
    }

    /// For the global neighbors, which `dragonfly` decides for.
    pub fn recipients(&mut self) -> Recipients<'_> {
        Recipients {
            adj_outs: &mut self.neighbors,
            woken: &mut self.woken,
            verdicts: &self.verdicts,
        }
    }

    pub fn verdicts(&self) -> &Verdicts {
        &self.verdicts
    }

    pub fn shrink(&mut self, end: PrefixId) {
        self.neighbors.iter_mut().for_each(AdjRibOut::shrink);
        self.paths.shrink(end);
        self.markings.shrink(end);
        self.verdicts.shrink(end);
        self.reflection.shrink(end);
        [&mut self.descended, &mut self.awaiting_kernel].into_iter().for_each(PrefixSet::shrink);
    }

    /// Returns the families that have to be sent again, unless the settings are as before.
    pub fn set_settings(
        &mut self,
        neighbor: NeighborId,
        new: ExportSettings,
    ) -> Option<PerFamily<bool>> {
        self.verdicts.forget_old_policies();
        match self.neighbors[neighbor.index()].settings.replace(new.clone()) {
            Some(old) if old == new => None,
            // A drain changes nothing of what is reflected.
            Some(old)
                if new.role.is_reflection()
                    && new == (ExportSettings { drained: new.drained, ..old.clone() }) =>
            {
                self.resend(neighbor, &self.reflection.own().clone());
                None
            }
            Some(old) if new == (ExportSettings { next_hops: new.next_hops, ..old.clone() }) => {
                Some(PerFamily::from_fn(|family| old.next_hops[family] != new.next_hops[family]))
            }
            Some(_) | None => Some(PerFamily([true; 2])),
        }
    }

    /// Has these prefixes decided afresh for the neighbor, and sent even if they are unchanged.
    pub fn resend(&mut self, neighbor: NeighborId, ids: &PrefixSet) {
        self.neighbors[neighbor.index()].resend_all(ids);
        self.with_resends.push(neighbor);
    }

    /// The same for all prefixes of these families, with the `anchors` first.
    pub fn resend_families(
        &mut self,
        neighbor: NeighborId,
        families: PerFamily<bool>,
        table: &mut Table,
        anchors: &PrefixSet,
        minimal: &MinimalPaths,
    ) {
        let adj_out = &mut self.neighbors[neighbor.index()];
        let Some(&ExportSettings { default_originate, role, .. }) = adj_out.settings() else {
            return;
        };
        for family in families.iter() {
            if role.is_reflection() {
                adj_out.resend_all(self.reflection.offered(family));
                continue;
            }
            if role == Role::Global {
                adj_out.resend_all(minimal.offered(family));
                continue;
            }
            adj_out.resend_all(table.reachable(family));
            // A default route that we originate, or used to, need not have a path.
            let default = family.default_route();
            let id = if default_originate[family] {
                Some(table.add(default))
            } else {
                table.find(&default)
            };
            if let Some(id) = id {
                table.mark_unused(id);
                adj_out.resend(id);
            }
        }
        anchors.iter().for_each(|id| adj_out.put_first(id));
        self.with_resends.push(neighbor);
    }

    fn export<'a>(
        &'a self,
        id: PrefixId,
        prefix: &IpNet,
        to: &ExportSettings,
        own: RouterId,
        minimal: &'a MinimalPaths,
    ) -> Option<Export<'a>> {
        let offer = match to.role {
            Role::Global => minimal.offer(id, own),
            _ => self.path(id).map(|path| Offer {
                path,
                descended: self.descended.contains(id),
                mark: self.markings[id].mark_for(path, own),
                is_reflected: to.is_reflected_to(path),
            }),
        };
        Export::of(prefix, offer, to, |policy, path| self.verdicts.of(policy, id, prefix, path))
    }

    /// `None` if the neighbor is sent nothing at all.
    pub fn decide(
        &self,
        id: PrefixId,
        candidate: &Candidate,
        neighbor: NeighborId,
        hunting: &Hunting,
        standpoint: Standpoint,
    ) -> Option<Decision> {
        let adj_out = &self.neighbors[neighbor.index()];
        let (to, selection) = (adj_out.settings()?, candidate.selection);
        if to.role.is_reflection() {
            let why = self.reflection.suppression(id, &candidate.prefix, neighbor, to);
            return Some(why.map_or(Decision::Advertise, Decision::Suppressed));
        }
        if !to.carries(&candidate.prefix) {
            return Some(Decision::Suppressed(Suppression::Family));
        }
        if to.originates(&candidate.prefix) {
            return Some(Decision::Advertise);
        }
        let Some(best) = &selection.best else {
            return Some(Decision::Suppressed(Suppression::NoPath));
        };
        let is_advertised = adj_out.advertised().contains(id);
        let useless = if hunting.applies_to(to) {
            hunting::useless(selection, best, neighbor, to).or_else(|| {
                hunting.has_enough_detours(selection, best, neighbor, to, is_advertised)
            })
        } else {
            (selection.standing_of(neighbor) == Some(Standing::Best))
                .then_some(Suppression::IsNextHop)
        };
        let verdict = |policy: &_| self.verdicts.of(policy, id, &candidate.prefix, best);
        if let Some(why) = useless.or_else(|| to.forbids(candidate, best, verdict)) {
            return Some(Decision::Suppressed(why));
        }
        if hunting.applies_to(to)
            && let Some(hold) = hunting.hold(standpoint, selection, neighbor, to, is_advertised)
        {
            return Some(Decision::Held(hold));
        }
        Some(Decision::Advertise)
    }

    /// `may_be_stale` says that the neighbors may hold a wrong route from before our restart.
    pub fn update(
        &mut self,
        now: Time,
        id: PrefixId,
        candidate: &Candidate,
        scope: Scope,
        may_be_stale: bool,
        hunting: &mut Hunting,
    ) {
        let change = match scope {
            Scope::Everyone => self.take_selection(id, candidate, hunting),
            Scope::WithdrawalsOnly | Scope::Only(_) => Change::None,
        };
        self.awaiting_kernel.set(id, scope == Scope::WithdrawalsOnly);
        let standpoint = hunting.standpoint(id, candidate.selection);
        for index in scope.neighbors(self.neighbors.len()) {
            let (neighbor, adj_out) = (NeighborId(index as u32), &self.neighbors[index]);
            let was_advertised = adj_out.advertised().contains(id);
            if scope == Scope::WithdrawalsOnly && !was_advertised && !may_be_stale
                || adj_out.is_reflection()
                || adj_out.is_global()
            {
                continue;
            }
            let decision = self.decide(id, candidate, neighbor, hunting, standpoint);
            let (Some(decision), Some(to)) = (decision, adj_out.settings()) else { continue };
            let is_news = change != Change::None && !to.originates(&candidate.prefix);
            let swap_waits = change == Change::Swap && hunting.applies_to(to);

            match decision {
                Decision::Advertise if scope == Scope::WithdrawalsOnly => {}
                Decision::Advertise => {
                    hunting.record_advertised(id, neighbor);
                    if was_advertised && swap_waits {
                        hunting.record_swap(now, id);
                    }
                }
                Decision::Held(hold) => {
                    hunting.record_held(now, id, neighbor, hold, was_advertised || is_news)
                }
                Decision::Suppressed(why) => hunting.record_suppressed(id, neighbor, why, is_news),
            }
            let (has_changed, is_anchor) = (is_news && !swap_waits, candidate.is_anchor);
            let how = Circumstances { scope, has_changed, may_be_stale, is_anchor };
            if self.neighbors[index].carry_out(id, decision, how) {
                self.woken.push(neighbor);
            }
        }
        if scope == Scope::Everyone {
            hunting.record_decided(id);
        }
    }

    /// Brings the reflectors and clients up to date.
    pub fn reflect(
        &mut self,
        id: PrefixId,
        prefix: &IpNet,
        selection: &Rc<Selection>,
        own: RouterId,
    ) {
        let installed = self.paths[id].as_ref().map(|it| (it, self.markings[id].mark_for(it, own)));
        self.reflection.follow_selection(
            id,
            prefix,
            selection,
            installed,
            &mut self.neighbors,
            &mut self.woken,
        );
    }

    /// The next prefix that is to be resent to a reflector or client needs no selection.
    pub fn review_offers(&mut self, id: PrefixId, prefix: &IpNet, neighbor: NeighborId) {
        let adj_out = &mut self.neighbors[neighbor.index()];
        self.reflection.review(id, prefix, neighbor, adj_out, &mut self.woken);
    }

    /// Makes the selection's best path the one that is advertised.
    fn take_selection(
        &mut self,
        id: PrefixId,
        candidate: &Candidate,
        hunting: &mut Hunting,
    ) -> Change {
        let selection = candidate.selection;
        let path = if candidate.is_refused { None } else { selection.best.clone() };
        let detour_differs = self.descended.set(id, selection.descended);
        let (old, new) = (self.markings[id], selection.marking);
        let kept = |path: Option<&Interned<Path>>| anchor::mark_of(path?.attributes());
        let of_marks = match (old, new) {
            _ if detour_differs => Change::Real,
            (Marking::Kept, Marking::Kept) if kept(self.path(id)) == kept(path.as_ref()) => {
                Change::None
            }
            // The old mark would have far switches follow an anchor that the prefix has left.
            (Marking::Kept, _) => Change::Real,
            _ if old == new => Change::None,
            _ => Change::Swap,
        };
        let change = hunting.classify(id, self.path(id), path.as_ref(), of_marks);
        if selection.best.is_none() {
            self.verdicts.forget(id);
        }
        if old != new {
            self.markings[id] = new;
        }
        self.paths[id] = path;
        change
    }

    /// Withdraws a prefix that has no path any more, and that the neighbor may hold from before our
    /// restart.
    pub fn withdraw_stale(&mut self, id: PrefixId, prefix: &IpNet, neighbor: NeighborId) {
        let adj_out = &mut self.neighbors[neighbor.index()];
        let could_have_it =
            adj_out.settings().is_some_and(|to| to.carries(prefix) && !to.originates(prefix));
        if could_have_it && !adj_out.is_reflection() && !adj_out.advertised().contains(id) {
            if !adj_out.has_updates() {
                self.woken.push(neighbor);
            }
            adj_out.withdraw_stale(id);
        }
    }

    /// Takes a slice of the prefixes that the neighbor has yet to be told of.
    pub fn take_updates(
        &mut self,
        neighbor: NeighborId,
        slice: Slice,
        prefixes: &Prefixes,
        own: &Settings,
        minimal: &MinimalPaths,
    ) -> Option<Updates> {
        let adj_out = &mut self.neighbors[neighbor.index()];
        if adj_out.is_reflection() {
            return self.reflection.take_updates(neighbor, adj_out, slice, prefixes, own);
        }
        if !adj_out.has_updates() || adj_out.settings().is_none() {
            return None;
        }
        // It is changed while the rest of `self` is borrowed.
        let mut adj_out = std::mem::take(adj_out);
        let to = adj_out.settings()?.clone();
        let mut updates = Updates::default();
        let mut announcements = HashMap::new();
        for () in slice {
            let Some(id) = adj_out.next_dirty() else { break };
            let prefix = prefixes[id];
            if !adj_out.advertised().contains(id) {
                if adj_out.set_sent(id, false) {
                    updates.withdraw(PathId::default(), prefix);
                }
                continue;
            }
            let Some(export) = self.export(id, &prefix, &to, own.router_id, minimal) else {
                // It was decided under earlier settings, which let it through.
                adj_out.resend(id);
                continue;
            };
            adj_out.set_sent(id, true);
            let index = *announcements.entry(export).or_insert_with(|| {
                updates.announced.push(export.announcement(&to, own));
                updates.announced.len() - 1
            });
            updates.announced[index].prefixes.push(prefix);
        }
        drop(announcements);
        if adj_out.has_unreviewed() {
            self.with_resends.push(neighbor);
        }
        self.neighbors[neighbor.index()] = adj_out;
        Some(updates)
    }

    /// Each path to the prefix that the neighbor is sent, with the one that it is made from.
    pub fn advertised(
        &self,
        neighbor: NeighborId,
        id: PrefixId,
        prefix: &IpNet,
        own: &Settings,
        minimal: &MinimalPaths,
    ) -> Vec<(Option<Interned<Path>>, Announcement)> {
        let adj_out = &self.neighbors[neighbor.index()];
        match adj_out.settings().filter(|_| adj_out.advertised().contains(id)) {
            None => Vec::new(),
            Some(to) if to.role.is_reflection() => {
                self.reflection.advertised(id, prefix, neighbor, to, own)
            }
            Some(to) => {
                let export = self.export(id, prefix, to, own.router_id, minimal);
                Vec::from_iter(export.map(|it| (it.path.cloned(), it.announcement(to, own))))
            }
        }
    }
}
