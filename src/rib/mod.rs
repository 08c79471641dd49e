//! All paths, the choice among them, and what each neighbour is offered.
//!
//! Storing a path only queues its prefix. [`Rib::work`] later selects, tells the FIB and makes the
//! offers, a slice at a time, so that a prefix that changes often is judged once.

mod adoption;
mod aggregates;
mod capacity;
mod decision;
mod neighbors;
mod offers;
mod outbox;
mod path;
mod rules;
mod settle;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use self::adoption::Adoption;
pub use self::capacity::Links;
pub use self::decision::{Selection, Standing, Step};
use self::neighbors::NeighborTables;
use self::path::PathSet;
pub use self::path::{Local, Path, Rejection, Sender, Source};
pub use self::rules::{Hold, Reason, Terms, Verdict};
use self::settle::{Deadlines, Settling};
use crate::config::{Config, Role};
use crate::fib::Fib;
use crate::fib::kernel::Gateway;
use crate::store::{
    Interned, Interner, Lanes, PerPrefix, PrefixId, PrefixQueue, PrefixSet, Prefixes,
};
use crate::types::{Family, NeighborId, PerFamily, Time};

/// How often the ids of prefixes that have gone are reclaimed.
const COLLECTION_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Entry {
    paths: Option<Interned<PathSet>>,
    /// The path that offers are made from: the best, once the kernel forwards on it.
    offer: Option<Interned<Path>>,
    /// The offer has come down from an uplink, so it is marked when it goes up or sideways.
    descended: bool,
    /// It is forwarded on drained paths.
    drained: bool,
    settling: Settling,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// Offers that rule 1 found useless.
    pub suppressed: u64,
    /// Offers that waited under rule 2.
    pub detours_held: u64,
    /// Offers that waited under rule 3.
    pub doubts_held: u64,
    /// Changes that waited under rule 4.
    pub swaps_held: u64,
}

/// The latest change to a path set. The next prefix of an UPDATE nearly always repeats it.
struct Transition {
    from: Option<Interned<PathSet>>,
    source: Source,
    path: Option<Interned<Path>>,
    to: Option<Interned<PathSet>>,
    /// Whether the source had a path before, and whether that was usable.
    replaced: Option<bool>,
    /// An uplink or lateral withdrew or lengthened its path (rule 2).
    retreat: bool,
}

pub struct Rib {
    config: Arc<Config>,
    /// Prefixes that one step of a job handles.
    slice: usize,
    links: Links,
    pub prefixes: Prefixes,
    entries: PerPrefix<Entry>,
    paths: Interner<Path>,
    path_sets: Interner<PathSet>,
    neighbors: Vec<NeighborTables>,
    last_transition: Option<Transition>,
    /// The latest for an ordinary prefix, and for one that stays on drained paths.
    last_selections: [Rc<Selection>; 2],

    /// Prefixes to evaluate: those that lost a path, which go first, and all others.
    urgent: Lanes<Source>,
    pending: PrefixQueue,
    evaluations: usize,
    awaiting_kernel: PrefixQueue,
    deadlines: Deadlines,
    /// Neighbours that may have doomed paths or unreviewed offers.
    with_jobs: BTreeSet<NeighborId>,
    woken: Vec<NeighborId>,
    /// The prefixes that have been evaluated, while somebody wants to know.
    changes: Option<Vec<IpNet>>,

    adoption: Adoption,
    /// The subnets that we are on. Their own routes must win, so the kernel gets none from us.
    connected: PrefixSet,
    /// The prefixes that lack a next hop because the kernel refuses it.
    degraded: PrefixSet,
    /// The prefixes that have a usable path, and how many of them each aggregate covers.
    reachable: PerFamily<PrefixSet>,
    contributors: Vec<(IpNet, usize)>,
    aggregating: bool,
    below_floor: PrefixSet,
    /// Prefixes whose id may be free to reclaim, and those of them in the present round.
    unused: PrefixSet,
    collecting: PrefixSet,
    collect_at: Option<Time>,

    pub counters: Counters,
}

impl Rib {
    /// `prefixes` are those that the FIB has adopted.
    pub fn new(config: Arc<Config>, prefixes: Prefixes, fib: &Fib, slice: usize) -> Rib {
        Rib {
            config,
            slice,
            adoption: Adoption::of(&prefixes, fib),
            links: Links::default(),
            prefixes,
            entries: PerPrefix::default(),
            paths: Interner::default(),
            path_sets: Interner::default(),
            neighbors: Vec::new(),
            last_transition: None,
            last_selections: Default::default(),
            urgent: Lanes::default(),
            pending: PrefixQueue::default(),
            evaluations: 0,
            awaiting_kernel: PrefixQueue::default(),
            deadlines: Deadlines::default(),
            with_jobs: BTreeSet::new(),
            woken: Vec::new(),
            changes: None,
            connected: PrefixSet::default(),
            degraded: PrefixSet::default(),
            reachable: PerFamily::default(),
            contributors: Vec::new(),
            aggregating: false,
            below_floor: PrefixSet::default(),
            unused: PrefixSet::default(),
            collecting: PrefixSet::default(),
            collect_at: None,
            counters: Counters::default(),
        }
    }

    pub fn configure(&mut self, config: Arc<Config>) {
        let old = std::mem::replace(&mut self.config, config.clone());
        let identity_differs = (old.asn, old.router_id) != (config.asn, config.router_id);
        if old.aggregates != config.aggregates || identity_differs {
            self.recount_aggregates();
        }
        if (old.max_paths, old.offer_rules, old.detours, &old.aggregates, &old.steering)
            != (
                config.max_paths,
                config.offer_rules,
                config.detours,
                &config.aggregates,
                &config.steering,
            )
            || identity_differs
        {
            self.reselect(|_| true);
        }
    }

    pub fn set_links(&mut self, links: Links) {
        if std::mem::replace(&mut self.links, links) != self.links {
            let floored = self.config.steering.capacity_floor.percent.is_some();
            self.reselect(|paths| floored || paths.0[0].is_local());
        }
    }

    fn reselect(&mut self, affected: impl Fn(&PathSet) -> bool) {
        self.last_selections = Default::default();
        for (id, _) in self.prefixes.iter() {
            if self.entries[id].paths.as_deref().is_some_and(&affected) {
                self.pending.push(id);
            }
        }
    }

    pub fn set_connected(&mut self, subnet: IpNet, connected: bool) {
        let id = self.prefixes.intern(subnet);
        match connected {
            true => self.connected.insert(id),
            false => self.connected.remove(id),
        };
        self.pending.push(id);
    }

    pub fn is_connected(&self, id: PrefixId) -> bool {
        self.connected.contains(id)
    }

    /// Selects round the gateways that the kernel has refused, and back once it takes them.
    pub fn follow_refusals(&mut self, now: Time, fib: &mut Fib) {
        let news = fib.take_gateway_news();
        if news.gained {
            let refused = fib.refused_gateways();
            let is_refused = |path: &Path| path.gateway().is_some_and(|it| refused.contains(&it));
            self.reselect(|paths| paths.0.iter().any(|path| is_refused(path)));
        }
        if news.lost {
            self.last_selections = Default::default();
            self.degraded.iter().for_each(|id| self.pending.push(id));
        }
        if fib.is_retry_due(now) {
            // A refused gateway that selection has yet to get round is needed, too.
            let mut needed = BTreeSet::new();
            if self.is_busy() {
                needed.extend(fib.refused_gateways());
            }
            for id in self.degraded.clone().iter() {
                needed.extend(&self.select(id, fib).refused);
            }
            fib.need_gateways(needed);
        }
    }

    pub fn log_changes(&mut self, wanted: bool) {
        self.changes = wanted.then(|| self.take_changes());
    }

    pub fn take_changes(&mut self) -> Vec<IpNet> {
        self.changes.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn intern(&self, path: Path) -> Interned<Path> {
        self.paths.intern(path)
    }

    pub fn path(&self, id: PrefixId, source: Source) -> Option<&Interned<Path>> {
        self.entries[id].paths.as_ref()?.get(source)
    }

    /// Announces or withdraws the source's path.
    pub fn set_path(&mut self, prefix: IpNet, source: Source, path: Option<&Interned<Path>>) {
        let id = match path {
            Some(_) => Some(self.prefixes.intern(prefix)),
            None => self.prefixes.find(&prefix),
        };
        let Some(id) = id else { return };
        if let Source::Neighbor(neighbor) = source {
            let inbox = &mut self.neighbors[neighbor.index()].inbox;
            inbox.stale.remove(id);
            inbox.doomed.remove(id);
            match path.is_some_and(|path| path.is_detour()) {
                true => inbox.detours.insert(id),
                false => inbox.detours.remove(id),
            };
        }
        if self.replace_path(id, source, path) {
            match path {
                Some(_) => self.pending.push(id),
                None => self.urgent.push(source, id),
            }
        }
    }

    /// Puts a path that has been through import again in the place of its earlier self.
    pub fn revise_path(&mut self, id: PrefixId, path: &Interned<Path>) {
        if self.replace_path(id, path.source, Some(path)) {
            self.pending.push(id);
        }
    }

    /// Returns whether anything has changed.
    fn replace_path(
        &mut self,
        id: PrefixId,
        source: Source,
        path: Option<&Interned<Path>>,
    ) -> bool {
        let entry = &mut self.entries[id];
        self.last_transition.take_if(|last| {
            last.from != entry.paths || last.source != source || last.path.as_ref() != path
        });
        let transition = self.last_transition.get_or_insert_with(|| {
            let old = entry.paths.as_ref().and_then(|set| set.get(source));
            let to = PathSet::with(entry.paths.as_deref(), source, path);
            Transition {
                from: entry.paths.clone(),
                source,
                path: path.cloned(),
                to: to.map(|set| self.path_sets.intern(set)),
                replaced: old.map(|old| old.is_usable()),
                retreat: old.is_some_and(|old| is_retreat(old, path.map(|path| &**path))),
            }
        });
        if transition.to == entry.paths {
            return false;
        }
        entry.paths = transition.to.clone();
        if let Source::Neighbor(neighbor) = source {
            let NeighborTables { inbox, outbox } = &mut self.neighbors[neighbor.index()];
            inbox.accepted += usize::from(path.is_some_and(|path| path.is_usable()));
            inbox.accepted -= usize::from(transition.replaced == Some(true));
            if path.is_some() {
                inbox.received.insert(id);
            } else {
                for set in [&mut inbox.received, &mut inbox.recheck, &mut inbox.stale] {
                    set.remove(id);
                }
            }
            if transition.retreat && outbox.terms.is_some() && !outbox.offered.contains(id) {
                outbox.held.insert(id);
                entry.settling.retreat = true;
            }
        }
        true
    }

    pub fn adoption(&self) -> &Adoption {
        &self.adoption
    }

    /// The neighbour behind an adopted gateway has announced or withdrawn this prefix.
    pub fn confirm_adopted(&mut self, gateway: Gateway, prefix: &IpNet) {
        if let Some(id) = self.prefixes.find(prefix)
            && self.adoption.confirm(gateway, id)
        {
            self.pending.push(id);
        }
    }

    /// Nothing more is to come from behind an adopted gateway.
    pub fn stop_awaiting(&mut self, gateway: Gateway) {
        self.adoption.confirm_all(gateway).iter().for_each(|id| self.pending.push(id));
    }

    /// Lets go of all adopted routes, and returns how many of them no path has claimed.
    pub fn end_adoption(&mut self) -> usize {
        let released = self.adoption.end();
        released.iter().for_each(|id| self.pending.push(id));
        released.iter().filter(|&id| !self.has_paths(id)).count()
    }

    /// Does a slice of each job.
    pub fn work(&mut self, now: Time, fib: &mut Fib) {
        for _ in 0..self.slice {
            let Some(id) = self.deadlines.pop_due(now) else { break };
            if self.deadlines.expire(now, id, &mut self.entries[id].settling) {
                self.pending.push(id);
            }
        }
        while let Some(id) = fib.poll_revised() {
            self.pending.push(id);
        }
        self.run_neighbor_jobs(now, fib);
        for _ in 0..self.slice {
            self.evaluations = self.evaluations.wrapping_add(1);
            // Repairs come first, but endless withdrawals must not starve everything else.
            let next = match self.evaluations % 8 {
                0 => self.pending.pop().or_else(|| self.urgent.pop()),
                _ => self.urgent.pop().or_else(|| self.pending.pop()),
            };
            let Some(id) = next else { break };
            self.evaluate(now, id, fib);
        }
        if !self.is_busy() {
            self.adoption.release_discards().iter().for_each(|id| self.pending.push(id));
        }
        self.release_awaiting(now, fib);
        self.collect(now, fib);
    }

    fn run_neighbor_jobs(&mut self, now: Time, fib: &mut Fib) {
        let share = (self.slice / self.with_jobs.len().max(1)).max(self.slice.min(16));
        for neighbor in self.with_jobs.clone() {
            for _ in 0..share {
                let Some(id) = self.neighbors[neighbor.index()].inbox.doomed.pop() else { break };
                self.replace_path(id, Source::Neighbor(neighbor), None);
                // At once, so that the FIB has caught up when the last doomed path is gone.
                self.evaluate(now, id, fib);
            }
            for _ in 0..share {
                let Some(id) = self.neighbors[neighbor.index()].outbox.unreviewed.pop() else {
                    break;
                };
                if self.neighbors[neighbor.index()].outbox.owed.contains(id) {
                    self.review(now, id, neighbor, fib);
                }
            }
            let NeighborTables { inbox, outbox } = &self.neighbors[neighbor.index()];
            if inbox.doomed.is_empty() && outbox.unreviewed.is_empty() {
                self.with_jobs.remove(&neighbor);
            }
        }
    }

    fn collect(&mut self, now: Time, fib: &Fib) {
        if self.collect_at.take_if(|at| *at <= now).is_some() {
            self.collecting.add_all(&std::mem::take(&mut self.unused));
        }
        for _ in 0..self.slice {
            let Some(id) = self.collecting.pop() else { break };
            let entry = &self.entries[id];
            // One that is still offered is a default route, and its next evaluation brings it back.
            let offered = self.neighbors.iter().any(|it| it.outbox.offered.contains(id));
            if entry.paths.is_some() || offered || self.adoption.holds(id) || self.is_connected(id)
            {
                continue;
            }
            let in_use = entry.settling.running
                || self.is_queued(id)
                || self.awaiting_kernel.contains(id)
                || fib.holds(id)
                || self.neighbors.iter().any(|it| it.outbox.mentions(id));
            if in_use {
                self.unused.insert(id);
            } else {
                self.unused.remove(id);
                self.entries[id] = Entry::default();
                self.prefixes.release(id);
            }
        }
        if !self.unused.is_empty() {
            self.collect_at.get_or_insert(now + COLLECTION_INTERVAL);
        }
    }

    fn is_queued(&self, id: PrefixId) -> bool {
        self.urgent.contains(id) || self.pending.contains(id)
    }

    /// Whether there are prefixes that the FIB has yet to hear of.
    pub fn is_busy(&self) -> bool {
        !(self.urgent.is_empty() && self.pending.is_empty() && self.with_jobs.is_empty())
    }

    /// Whether [`Rib::work`] should be called again at once.
    pub fn has_work(&self, fib: &Fib) -> bool {
        let can_release = |id| fib.progress(id) != crate::fib::Progress::Pending;
        self.is_busy()
            || !self.collecting.is_empty()
            || fib.has_revised()
            || fib.has_gateway_news()
            || self.awaiting_kernel.front().is_some_and(can_release)
    }

    /// Whether every offer that will be made without further news has been decided.
    pub fn is_settled(&self) -> bool {
        self.has_offered_all() && self.deadlines.next().is_none()
    }

    /// Whether nothing is left to offer but what waits for the settle time.
    pub fn has_offered_all(&self) -> bool {
        !self.is_busy() && self.awaiting_kernel.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        [self.deadlines.next(), self.collect_at].into_iter().flatten().min()
    }

    fn select(&mut self, id: PrefixId, fib: &Fib) -> Rc<Selection> {
        let selection = self.selection(id, fib);
        self.last_selections[usize::from(self.entries[id].settling.staying)] = selection.clone();
        selection
    }

    pub fn selection(&self, id: PrefixId, fib: &Fib) -> Rc<Selection> {
        let Entry { paths: set, settling, .. } = &self.entries[id];
        let last = &self.last_selections[usize::from(settling.staying)];
        match last.set == *set {
            true => last.clone(),
            false => Rc::new(Selection::of(set.as_ref(), settling.staying, self, fib)),
        }
    }

    /// The very judgement that decides the neighbour's offer, or `None` if it is offered nothing.
    pub fn verdict(&self, neighbor: NeighborId, id: PrefixId, fib: &Fib) -> Option<Verdict> {
        let to = self.neighbors[neighbor.index()].outbox.recipient(neighbor, id)?;
        if self.adoption.is_waiting(id) {
            return Some(Verdict::Held(Hold::Restart));
        }
        let selection = self.selection(id, fib);
        let mut case = self.case(&self.config, id, &selection);
        case.refused = fib.progress(id) == crate::fib::Progress::Refused;
        Some(case.verdict(&to))
    }

    pub fn has_paths(&self, id: PrefixId) -> bool {
        self.entries[id].paths.is_some()
    }

    pub fn is_reachable(&self, id: PrefixId) -> bool {
        self.reachable[Family::of(&self.prefixes[id])].contains(id)
    }

    pub fn reachable_count(&self, family: Family) -> usize {
        self.reachable[family].len()
    }

    pub fn below_floor_count(&self) -> usize {
        self.below_floor.len()
    }
}

fn is_retreat(old: &Path, new: Option<&Path>) -> bool {
    matches!(old.role(), Some(Role::Uplink | Role::Lateral))
        && old.is_usable()
        && new.is_none_or(|new| !new.is_usable() || new.distance() > old.distance())
}
