//! The RIB: all paths, the choice among them, and what each neighbor is sent.
//!
//! ```text
//! UPDATE ─► import ─► inbound, table ─► queue ─► best_path, selection ─► data plane
//!                                                         │                  │ "installed"
//!                           UPDATE ◄─ adj_out ◄─ export, hunting ◄─ advertise
//! ```
//!
//! Storing a path only queues its prefix. [`Rib::work`] later selects it, a slice of prefixes at a
//! time, so one that changes often is selected once. The RIB does not know what the data plane is:
//! it hands each result to a function, and is told when that has been installed.

mod adj_in;
mod adj_out;
mod adoption;
mod advertise;
mod aggregate;
mod anchor;
mod best_path;
mod capacity;
mod decision;
mod dragonfly;
mod export;
mod feed;
mod global_paths;
mod hunting;
mod import;
mod inbound;
mod loopbacks;
mod path;
mod path_ids;
mod queue;
mod recursion;
mod reflection;
mod rota;
mod selection;
mod settings;
mod table;
#[cfg(test)]
mod tests;
mod updates;
mod verdicts;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::rc::Rc;

use hashbrown::HashSet;
use ipnet::IpNet;

pub use self::adj_in::AdjRibIn;
pub use self::adj_out::AdjRibOut;
pub use self::adoption::Adoption;
use self::advertise::Advertiser;
use self::aggregate::Aggregates;
pub use self::best_path::{Standing, Step};
pub use self::capacity::Links;
pub use self::decision::Decision;
use self::decision::Scope;
use self::dragonfly::MinimalPaths;
use self::export::Candidate;
pub use self::export::{ExportSettings, Suppression};
pub use self::feed::{Feed, PathChange, PathChangeKind};
pub use self::global_paths::{DirectWeights, GlobalRouting, SPREAD_WEIGHT};
use self::hunting::Hunting;
pub use self::hunting::{Counters, Hold};
pub use self::import::{ImportSettings, Resolver, has_as_loop, is_routable};
use self::inbound::{Inbound, Shared, underlay};
pub use self::loopbacks::Awaited;
use self::loopbacks::HeldLoopbacks;
use self::path::PathSet;
pub use self::path::{Local, Path, Rejection, Sender, Source};
pub use self::path_ids::MAX_PATHS_RECEIVED;
use self::queue::Queue;
use self::recursion::Recursion;
pub use self::selection::Selection;
use self::selection::Selector;
pub use self::settings::{Aggregate, CapacityFloor, LocalAs, Settings};
pub use self::table::Table;
use self::table::Usage;
pub use self::updates::{Announcement, Updates};
use crate::nexthop::{Forwarding, Gateway, Installation, NextHop, NextHopSets, Resolution};
use crate::store::{Interned, PrefixId, PrefixSet};
use crate::types::{NeighborId, Pace, PerFamily, RouterId, Time};
use crate::wire::{Attributes, NextHopField, Update};

/// Slices of prefixes to encode in one go. That is so much cheaper than selecting.
const CHEAP_SLICES: usize = 4;

/// Stands for a neighbor where a next hop is only [watched](Rib::watch).
const WATCHER: NeighborId = NeighborId(u32::MAX);

/// What selection needs of the rest of the speaker.
pub trait Surroundings {
    /// Takes a prefix that has been selected, with `None` if it needs no route, and says how far it
    /// is installed. After [`Installation::Pending`], the result comes by
    /// [`Rib::set_installation`].
    fn install(
        &mut self,
        prefix: IpNet,
        forwarding: Option<&Forwarding>,
        selection: &Selection,
    ) -> Installation;

    /// The same for the table of minimal paths, which only a RIB with global links has. The result
    /// comes by [`Rib::set_minimal_installation`].
    fn install_minimal(&mut self, _: IpNet, _: Option<&Forwarding>) -> Installation {
        Installation::Installed
    }

    /// As a [`Resolver`].
    fn resolve(&mut self, from: NeighborId, field: NextHopField) -> Option<NextHop>;
}

pub struct Rib {
    settings: Rc<Settings>,
    pace: Pace,
    table: Table,
    inbound: Inbound,
    queue: Queue,
    selector: Selector,
    advertiser: Advertiser,
    hunting: Hunting,
    aggregates: Aggregates,
    adoption: Adoption,
    minimal: MinimalPaths,
    recursion: Recursion,
    has_watched_moved: bool,
    held_loopbacks: HeldLoopbacks,
    /// The last call of [`Rib::work`] did nothing but anchors.
    has_put_anchors_first: bool,

    /// The subnets that we are on. Their own routes must win, so the kernel gets none from us.
    connected: PrefixSet,
    /// The prefixes whose route the kernel refuses.
    refused: PrefixSet,
    /// The prefixes that lack a next hop because the kernel refuses its gateway.
    degraded: PrefixSet,
    below_floor: PrefixSet,
}

impl Rib {
    /// `adopted` are the routes that an earlier run has left in the data plane.
    pub fn new<'a>(
        settings: Settings,
        pace: Pace,
        sets: NextHopSets,
        adopted: impl IntoIterator<Item = (IpNet, &'a Forwarding)>,
    ) -> Rib {
        let settings = Rc::new(settings);
        let (mut table, mut adoption, mut hunting) =
            (Table::default(), Adoption::default(), Hunting::default());
        hunting.configure(&settings);
        for (prefix, forwarding) in adopted {
            let id = table.add(prefix);
            table.set_next_hops(id, forwarding.next_hops());
            adoption.add(id, forwarding);
        }
        let mut recursion = Recursion::default();
        recursion.allow_default(settings.resolve_via_default);
        Rib {
            selector: Selector::new(settings.clone(), sets),
            settings,
            pace,
            table,
            inbound: Inbound::default(),
            queue: Queue::default(),
            advertiser: Advertiser::default(),
            hunting,
            aggregates: Aggregates::default(),
            adoption,
            minimal: MinimalPaths::default(),
            recursion,
            has_watched_moved: false,
            held_loopbacks: HeldLoopbacks::default(),
            has_put_anchors_first: false,
            connected: PrefixSet::default(),
            refused: PrefixSet::default(),
            degraded: PrefixSet::default(),
            below_floor: PrefixSet::default(),
        }
    }

    /// An earlier run has left the kernel forwarding, with these routes in the table of minimal paths.
    pub fn adopt_minimal<'a>(&mut self, routes: impl Iterator<Item = (IpNet, &'a Forwarding)>) {
        self.minimal
            .table
            .adopt(routes.map(|(prefix, forwarding)| (self.table.add(prefix), forwarding)));
    }

    // Settings, and our own routes.

    pub fn configure(&mut self, settings: Settings) {
        if *self.settings != settings {
            if settings.global_routing.is_none() {
                self.minimal = MinimalPaths::default();
            }
            self.hunting.configure(&settings);
            self.recursion.allow_default(settings.resolve_via_default);
            self.settings = Rc::new(settings);
            self.selector.settings = self.settings.clone();
            self.recount_aggregates();
            self.follow_own_anchor();
            self.reselect_all();
        }
    }

    /// Hands every prefix to the data plane again.
    pub fn reselect_all(&mut self) {
        self.reselect(|_| true);
    }

    pub fn set_links(&mut self, links: Links) {
        if self.selector.links != links {
            self.selector.links = links;
            let has_floor = self.settings.capacity_floor.percent.is_some();
            self.reselect(|paths| has_floor || paths.0[0].is_local());
        }
    }

    /// `concerned` are the global neighbors whose weight has changed.
    pub fn set_direct_weights(&mut self, weights: DirectWeights, concerned: &[NeighborId]) {
        self.selector.direct_weights = weights;
        concerned.iter().for_each(|&neighbor| self.next_hop_changed(neighbor));
    }

    /// While packets from a global link can miss the table of minimal paths, none are drawn for transit.
    pub fn set_minimal_table_bypassed(&mut self, is_bypassed: bool) {
        if self.minimal.table.is_bypassed != is_bypassed {
            self.minimal.table.is_bypassed = is_bypassed;
            self.reselect_all();
        }
    }

    fn reselect(&mut self, is_affected: impl Fn(&PathSet) -> bool) {
        self.selector.invalidate();
        for (id, _) in self.table.prefixes().iter() {
            if self.table.paths(id).is_some_and(|paths| is_affected(paths)) {
                self.queue.push(id);
            }
        }
    }

    pub fn set_connected(&mut self, subnet: IpNet, is_connected: bool) {
        let id = self.table.add(subnet);
        self.connected.set(id, is_connected);
        self.queue.push(id);
    }

    /// Tells of a static route, through which next hops may be resolved, and whether it is one of
    /// last resort.
    pub fn set_static_route(&mut self, prefix: IpNet, route: Option<(Forwarding, bool)>) {
        self.recursion.set_static_route(prefix, route);
    }

    /// Originates the prefix with these attributes, or with `None` ceases to.
    pub fn originate(&mut self, prefix: IpNet, kind: Local, attributes: Option<Attributes>) {
        let path = attributes.map(|attributes| self.table.make_local_path(kind, attributes));
        let id =
            if path.is_some() { Some(self.table.add(prefix)) } else { self.table.find(&prefix) };
        if let Some(id) = id {
            let (inbound, mut shared) = self.inbound();
            inbound.set_path(id, prefix, Source::Local(kind).into(), path.as_ref(), &mut shared);
        }
        if prefix == self.settings.router_id.host_route() && self.follow_own_anchor() {
            self.reselect_all();
        }
    }

    /// Returns whether we have begun or ceased to mark our routes.
    fn follow_own_anchor(&mut self) -> bool {
        let id = self.table.find(&self.settings.router_id.host_route());
        let is_ours = |&id: &PrefixId| self.table.paths(id).is_some_and(|it| it.0[0].is_local());
        let anchor = id.filter(is_ours).filter(|_| self.settings.anchors);
        anchor.into_iter().for_each(|id| self.queue.add_anchor(id));
        std::mem::replace(&mut self.selector.has_anchor, anchor.is_some()) != anchor.is_some()
    }

    /// No aggregate is originated before this.
    pub fn start_aggregating(&mut self) {
        self.aggregates.have_started = true;
        self.recount_aggregates();
    }

    fn recount_aggregates(&mut self) {
        let changes = self.aggregates.recount(&self.settings, &self.table);
        self.originate_aggregates(changes);
    }

    fn originate_aggregates(&mut self, changes: Vec<aggregate::Change>) {
        for (prefix, is_originated) in changes {
            let attributes = is_originated.then(|| aggregate::attributes(&self.settings));
            self.originate(prefix, Local::Aggregate, attributes);
        }
    }

    // What neighbors send.

    /// Makes room for a neighbor in a new slot, or in one whose paths are all gone.
    pub fn add_neighbor(&mut self, neighbor: NeighborId) {
        if neighbor.index() >= self.advertiser.neighbors.len() {
            self.advertiser.neighbors.resize_with(neighbor.index() + 1, Default::default);
        }
        self.inbound.add_neighbor(neighbor);
        self.stop_advertising(neighbor);
    }

    /// If the settings differ from the last, the neighbor's paths go through import again.
    pub fn set_import(&mut self, neighbor: NeighborId, settings: ImportSettings) {
        self.inbound.set_import(neighbor, settings, &mut self.queue);
    }

    /// Stores what an UPDATE withdraws, and what it announces in the negotiated `families`.
    pub fn receive(
        &mut self,
        from: NeighborId,
        sender: &Rc<Sender>,
        families: PerFamily<bool>,
        update: &Update,
        resolve: Resolver,
    ) {
        let (inbound, mut shared) = self.inbound();
        inbound.receive(from, sender, families, update, resolve, &mut shared);
    }

    fn inbound(&mut self) -> (&mut Inbound, Shared<'_>) {
        let Rib {
            inbound, settings, table, queue, hunting, recursion, selector, advertiser, ..
        } = self;
        let adj_outs = &advertiser.neighbors;
        (inbound, Shared { settings, table, queue, hunting, recursion, selector, adj_outs })
    }

    /// One of the neighbor's next hops resolves otherwise than before.
    pub fn next_hop_changed(&mut self, neighbor: NeighborId) {
        self.selector.invalidate();
        self.inbound.reselect_all(neighbor, &mut self.queue);
    }

    /// Resolves the recursive next hops whose route has changed, and queues what lies behind them.
    fn follow_underlay(&mut self) {
        let moved = self.recursion.resolve(&underlay(&self.selector, &self.table, &self.hunting));
        for (neighbor, next_hops) in moved {
            match neighbor {
                WATCHER => self.has_watched_moved = true,
                _ => self.next_hops_changed(neighbor, &next_hops),
            }
        }
    }

    /// Just these of the neighbor's next hops resolve otherwise than before.
    pub fn next_hops_changed(&mut self, neighbor: NeighborId, next_hops: &HashSet<NextHop>) {
        self.selector.invalidate();
        self.inbound.reselect_behind(neighbor, next_hops, &self.table, &mut self.queue);
    }

    /// Follows the route to an address, for as long as the result is held.
    pub fn watch(&mut self, address: IpAddr) -> NextHop {
        let next_hop = NextHop::apart(Resolution::Recursive, Some(address));
        self.recursion.track(
            WATCHER,
            &next_hop,
            &underlay(&self.selector, &self.table, &self.hunting),
        );
        next_hop
    }

    /// Whether the route to any such address has changed since the last call.
    pub fn take_watched_moved(&mut self) -> bool {
        std::mem::take(&mut self.has_watched_moved)
    }

    /// The session has ended. Its paths in the families of `keep` stay as stale, and the others go.
    pub fn mark_stale(&mut self, neighbor: NeighborId, keep: PerFamily<bool>) {
        self.inbound.mark_stale(neighbor);
        self.expire_stale(neighbor, PerFamily::from_fn(|family| !keep[family]));
    }

    pub fn expire_stale(&mut self, neighbor: NeighborId, families: PerFamily<bool>) {
        self.inbound.expire_stale(neighbor, families, &self.table, &mut self.queue);
    }

    pub fn feed(&mut self) -> &mut Feed {
        &mut self.inbound.feed
    }

    /// The neighbor behind an adopted gateway has announced or withdrawn this prefix.
    pub fn confirm_adopted(&mut self, gateway: Gateway, prefix: &IpNet) {
        if let Some(id) = self.table.find(prefix)
            && self.adoption.confirm(gateway, id) | self.minimal.table.adoption.confirm(gateway, id)
        {
            self.queue.push(id);
        }
    }

    /// Nothing more is to come from behind an adopted gateway.
    pub fn stop_awaiting(&mut self, gateway: Gateway) {
        self.queue.push_all(&self.adoption.confirm_all(gateway));
        self.queue.push_all(&self.minimal.table.adoption.confirm_all(gateway));
    }

    /// Lets go of all adopted routes, and returns how many of them no path has claimed.
    pub fn end_adoption(&mut self) -> usize {
        self.queue.push_all(&self.minimal.table.end_adoption());
        let released = self.adoption.end();
        self.queue.push_all(&released);
        released.iter().filter(|&id| !self.table.has_paths(id)).count()
    }

    // Selection.

    /// Does a slice of each job.
    ///
    /// Anchors that have changed get every other call to themselves, so that the kernel and the
    /// neighbors hear of them before any time is spent on the rest.
    pub fn work(&mut self, now: Time, surroundings: &mut impl Surroundings) {
        self.follow_underlay();
        for id in self.hunting.expire(now, self.pace.slice) {
            self.queue.push(id);
        }
        for id in self.minimal.table.expire(now, self.settings.settle_time, self.pace.slice) {
            self.queue.push(id);
        }
        let has_anchors = self.select_from(now, Queue::pop_anchor, surroundings);
        self.has_put_anchors_first = has_anchors && !self.has_put_anchors_first;
        if self.has_put_anchors_first && self.is_busy() {
            return;
        }
        self.select_invalid_paths(now, surroundings);
        self.select_from(now, Queue::pop, surroundings);
        self.select_from(now, |queue| queue.unimported.peek(), surroundings);
        self.review_resends(now);
        if !self.is_busy() {
            self.queue.push_all(&self.adoption.release_discards());
            self.queue.push_all(&self.minimal.table.adoption.release_discards());
            self.table.forget_transitions();
            self.advertiser.reflection.forget_transition();
            self.has_put_anchors_first = false;
        }
        if self.has_advertised_all() {
            self.selector.forget_recent();
        }
        self.collect(now);
    }

    /// Selects a slice of the prefixes that `next` gives. Returns whether there were any.
    fn select_from(
        &mut self,
        now: Time,
        next: impl Fn(&mut Queue) -> Option<PrefixId>,
        surroundings: &mut impl Surroundings,
    ) -> bool {
        let mut has_selected = false;
        for () in self.pace.slice() {
            let Some(id) = next(&mut self.queue) else { break };
            self.select(now, id, surroundings);
            has_selected = true;
        }
        has_selected
    }

    fn select_invalid_paths(&mut self, now: Time, surroundings: &mut impl Surroundings) {
        for () in self.pace.slice() {
            let Some(id) = self.inbound.next_invalid() else { return };
            self.select(now, id, surroundings);
        }
        self.inbound.with_invalid_paths.end_turn();
    }

    fn review_resends(&mut self, now: Time) {
        for () in self.pace.slice() {
            let Some(neighbor) = self.advertiser.with_resends.step() else { return };
            match self.advertiser.neighbors[neighbor.index()].next_unreviewed() {
                None => self.advertiser.with_resends.leave(),
                Some((_, false)) => {}
                Some((id, _)) if self.adj_out(neighbor).is_reflection() => {
                    self.advertiser.review_offers(id, &self.table.prefixes()[id], neighbor)
                }
                Some((id, _)) if self.adj_out(neighbor).is_global() => {
                    if !self.minimal.awaiting_kernel.contains(id) {
                        self.advertise_minimal(id, Scope::Only(neighbor));
                    }
                }
                // A prefix that is on its way to the kernel is soon decided for every neighbor.
                Some((id, _))
                    if self.queue.contains(id) || self.advertiser.awaiting_kernel.contains(id) => {}
                Some((id, _)) => {
                    let selection = self.cached_selection(id);
                    self.advertise(now, id, &selection, Scope::Only(neighbor));
                }
            }
        }
        self.advertiser.with_resends.end_turn();
    }

    /// Selects one prefix's paths, hands the result to the data plane, and advertises what can be.
    fn select(&mut self, now: Time, id: PrefixId, surroundings: &mut impl Surroundings) {
        if self.queue.invalidated.remove(id) | self.queue.unimported.remove(id) {
            let (inbound, mut shared) = self.inbound();
            inbound.update_paths(
                id,
                &mut |from, field| surroundings.resolve(from, field),
                &mut shared,
            );
        }
        let mut selection = self.cached_selection(id);
        let is_stale = |path: &Path| match path.source {
            Source::Neighbor(from) => self.inbound[from].is_stale(id),
            Source::Local(_) => false,
        };
        if self.hunting.follow_drain(now, id, self.table.next_hops(id), &selection, is_stale) {
            selection = self.cached_selection(id);
        }
        let prefix = self.table.prefixes()[id];
        self.recursion.route_changed(&prefix);
        if self.settings.global_routing.is_some() {
            self.minimal.select(
                id,
                &self.candidate(id, &selection, false),
                now + self.settings.settle_time,
                &self.selector.sets,
                |route| surroundings.install_minimal(prefix, route),
                self.advertiser.recipients(),
            );
        }
        if self.refused.contains(id) {
            self.adoption.release(id);
        }
        if self.adoption.is_waiting(id)
            && let Some(interim) =
                self.adoption.interim(id, self.table.next_hops(id), &selection, &self.selector.sets)
        {
            self.install(id, Some(&interim), &selection, surroundings);
            self.reflect(id, &selection);
            return;
        }

        let is_reachable = selection.best.is_some();
        if self.adoption.is_newly_lost(id, is_reachable) {
            for index in 0..self.advertiser.neighbors.len() {
                self.advertiser.withdraw_stale(id, &prefix, NeighborId(index as u32));
            }
        }
        let forwarding =
            if self.connected.contains(id) { None } else { selection.forwarding.as_ref() };
        let installation = self.install(id, forwarding, &selection, surroundings);
        self.adoption.follow(id, self.table.next_hops(id), installation == Installation::Refused);
        if self.table.set_reachable(id, is_reachable) {
            let changes = self.aggregates.count(&prefix, is_reachable);
            self.originate_aggregates(changes);
        }
        self.degraded.set(id, !selection.refused.is_empty());
        self.below_floor.set(id, selection.below_floor);
        self.hunting.follow_selection(now, id, self.advertiser.path(id), &selection);
        self.advertise(now, id, &selection, Scope::after(installation));
    }

    /// Like [`Rib::set_installation`], for a route in the table of minimal paths.
    pub fn set_minimal_installation(&mut self, prefix: &IpNet, installation: Installation) {
        let Some(id) = self.table.find(prefix) else { return };
        if installation == Installation::Refused || self.minimal.refused.contains(id) {
            self.queue.push(id);
        } else if installation == Installation::Installed
            && self.minimal.awaiting_kernel.contains(id)
        {
            self.advertise_minimal(id, Scope::Everyone);
        }
    }

    /// A prefix that is queued is left to its selection.
    fn advertise_minimal(&mut self, id: PrefixId, scope: Scope) {
        if !self.queue.contains(id) {
            let selection = self.cached_selection(id);
            let candidate = self.candidate(id, &selection, false);
            self.minimal.advertise(id, &candidate, scope, self.advertiser.recipients());
        }
    }

    fn install(
        &mut self,
        id: PrefixId,
        forwarding: Option<&Forwarding>,
        selection: &Selection,
        surroundings: &mut impl Surroundings,
    ) -> Installation {
        self.table.set_next_hops(id, forwarding.and_then(Forwarding::next_hops));
        let installation = surroundings.install(self.table.prefixes()[id], forwarding, selection);
        self.refused.set(id, installation == Installation::Refused);
        installation
    }

    /// The data plane has installed or refused a pending route, or is trying a refused one again.
    pub fn set_installation(&mut self, now: Time, prefix: &IpNet, installation: Installation) {
        let Some(id) = self.table.find(prefix) else { return };
        if installation == Installation::Refused || self.refused.contains(id) {
            self.refused.set(id, installation == Installation::Refused);
            self.queue.push(id);
        } else if installation == Installation::Installed
            && self.advertiser.awaiting_kernel.contains(id)
            && !self.queue.contains(id)
        {
            let selection = self.cached_selection(id);
            self.advertise(now, id, &selection, Scope::Everyone);
        }
    }

    fn cached_selection(&mut self, id: PrefixId) -> Rc<Selection> {
        self.selector.select(&self.table, id, self.hunting.is_staying(id))
    }

    fn advertise(&mut self, now: Time, id: PrefixId, selection: &Rc<Selection>, scope: Scope) {
        let is_held = self.held_loopbacks.is_on
            && self.held_loopbacks.holds(
                now,
                id,
                &self.table.prefixes()[id],
                self.advertiser.path(id).map(|it| &**it),
                selection,
            );
        self.advertise_now(
            now,
            id,
            selection,
            if is_held { Scope::WithdrawalsOnly } else { scope },
        );
    }

    /// Advertises the loopbacks that have nothing left to wait for. `None` holds none from now on.
    pub fn release_loopbacks(&mut self, now: Time, awaited: Option<Awaited>, is_installed: bool) {
        self.held_loopbacks.is_on = awaited.is_some();
        let is_installed = is_installed && !self.is_busy();
        for id in self.held_loopbacks.release(now, awaited.unwrap_or_default(), is_installed).iter()
        {
            if !self.queue.contains(id) {
                let selection = self.cached_selection(id);
                self.advertise_now(now, id, &selection, Scope::Everyone);
            }
        }
    }

    fn reflect(&mut self, id: PrefixId, selection: &Rc<Selection>) {
        if self.advertiser.reflection.is_in_use() {
            self.advertiser.reflect(
                id,
                &self.table.prefixes()[id],
                selection,
                self.settings.router_id,
            );
        }
    }

    fn advertise_now(&mut self, now: Time, id: PrefixId, selection: &Rc<Selection>, scope: Scope) {
        let is_refused = match scope {
            Scope::WithdrawalsOnly => false,
            Scope::Everyone => self.refused.contains(id),
            // A route that the other neighbors do not get, since it is not in the kernel.
            Scope::Only(_) => self.advertiser.path(id).is_none(),
        };
        let candidate = self.candidate(id, selection, is_refused);
        self.advertiser.update(
            now,
            id,
            &candidate,
            scope,
            self.adoption.has_moved(id),
            &mut self.hunting,
        );
        self.reflect(id, selection);
    }

    fn candidate<'a>(
        &self,
        id: PrefixId,
        selection: &'a Selection,
        is_refused: bool,
    ) -> Candidate<'a> {
        let (prefix, is_anchor) = (self.table.prefixes()[id], self.queue.anchors.contains(id));
        Candidate::new(prefix, selection, is_refused, is_anchor, &self.settings)
    }

    fn collect(&mut self, now: Time) {
        let Advertiser { neighbors, awaiting_kernel, reflection, .. } = &mut self.advertiser;
        let adj_out = || neighbors.iter();
        self.table.collect(now, self.pace.slice(), |id| {
            // A prefix that is advertised with no path is a default route that we originate.
            if adj_out().any(|it| it.advertised().contains(id))
                || self.adoption.holds(id)
                || self.connected.contains(id)
            {
                Usage::Lasting
            } else if self.queue.contains(id)
                || self.hunting.mentions(id)
                || awaiting_kernel.contains(id)
                || self.minimal.mentions(id)
                || adj_out().any(|it| it.mentions(id))
            {
                Usage::Passing
            } else {
                self.queue.anchors.remove(id);
                reflection.forget(id);
                Usage::None
            }
        });
    }

    /// Gives back the room of the prefixes and paths that have gone.
    pub fn shrink(&mut self) {
        self.selector.invalidate();
        let end = self.table.shrink();
        self.inbound.shrink();
        self.queue.shrink();
        self.advertiser.shrink(end);
        self.hunting.shrink(end);
        self.minimal.shrink(end);
        let Rib { connected, refused, degraded, below_floor, .. } = self;
        [connected, refused, degraded, below_floor].into_iter().for_each(PrefixSet::shrink);
    }

    // What neighbors are sent.

    /// Starts or goes on advertising to the neighbor. What the settings change is sent again.
    pub fn set_export(&mut self, neighbor: NeighborId, settings: ExportSettings) {
        let is_first = self.adj_out(neighbor).settings().is_none();
        if is_first
            && settings.role.is_reflection()
            && self.advertiser.reflection.add_neighbor(neighbor, settings.role)
        {
            self.reselect_all();
        }
        let Some(families) = self.advertiser.set_settings(neighbor, settings) else { return };
        if is_first {
            for id in self.adoption_for(neighbor).lost().clone().iter() {
                self.advertiser.withdraw_stale(id, &self.table.prefixes()[id], neighbor);
            }
        }
        self.resend(neighbor, families);
    }

    /// Decides every prefix of these families afresh, and sends the result even if it is unchanged.
    pub fn resend(&mut self, neighbor: NeighborId, families: PerFamily<bool>) {
        self.advertiser.resend_families(
            neighbor,
            families,
            &mut self.table,
            &self.queue.anchors,
            &self.minimal,
        );
    }

    /// The neighbor has told us all that it has, so it may be sent detours for what it lacks.
    pub fn allow_detours(&mut self, neighbor: NeighborId) {
        self.minimal.table.set_restarting(neighbor, false);
        if let Some(held) = self.hunting.neighbor_has_sent_table(neighbor) {
            self.advertiser.resend(neighbor, &held);
        }
    }

    /// The session is over, and the neighbor forgets what we advertised.
    pub fn stop_advertising(&mut self, neighbor: NeighborId) {
        self.advertiser.neighbors[neighbor.index()] = AdjRibOut::default();
        self.hunting.reset_neighbor(neighbor);
        self.minimal.table.set_restarting(neighbor, false);
    }

    /// The neighbor is restarting. Its Adj-RIB-Out is kept up to date for its return.
    pub fn suspend_advertising(&mut self, neighbor: NeighborId) {
        self.advertiser.neighbors[neighbor.index()].forget_sent();
        self.hunting.neighbor_is_restarting(neighbor);
        self.minimal.table.set_restarting(neighbor, self.adj_out(neighbor).is_global());
    }

    /// A neighbor that has come to have something to be sent.
    pub fn poll_woken(&mut self) -> Option<NeighborId> {
        self.advertiser.woken.pop()
    }

    /// Takes a few slices of what the neighbor has yet to be told.
    pub fn take_updates(&mut self, neighbor: NeighborId) -> Option<Updates> {
        let (slice, prefixes) = (self.pace.slices(CHEAP_SLICES), self.table.prefixes());
        self.advertiser.take_updates(neighbor, slice, prefixes, &self.settings, &self.minimal)
    }

    // Questions.

    /// Whether there are prefixes that the data plane has yet to hear of.
    pub fn is_busy(&self) -> bool {
        !(self.queue.is_empty()
            && !self.recursion.has_work()
            && self.inbound.with_invalid_paths.is_empty()
            && self.advertiser.with_resends.is_empty())
    }

    /// Whether [`Rib::work`] should be called again at once.
    pub fn has_work(&self) -> bool {
        self.is_busy() || self.table.is_collecting()
    }

    /// Whether some recursive path has yet to follow the route to its next hop.
    pub fn is_following_underlay(&self) -> bool {
        self.recursion.is_in_use()
            && (self.recursion.has_work() || !self.inbound.with_invalid_paths.is_empty())
    }

    pub fn is_reimporting(&self) -> bool {
        !self.queue.unimported.is_empty()
    }

    /// Whether nothing is left to advertise but what waits for the settle time.
    pub fn has_advertised_all(&self) -> bool {
        !self.is_busy()
            && self.advertiser.awaiting_kernel.is_empty()
            && self.minimal.awaiting_kernel.is_empty()
    }

    /// Whether nothing at all is left to advertise.
    pub fn is_settled(&self) -> bool {
        self.has_advertised_all()
            && self.hunting.next_deadline().is_none()
            && self.minimal.table.next_deadline().is_none()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        [
            self.hunting.next_deadline(),
            self.table.next_deadline(),
            self.minimal.table.next_deadline(),
            self.held_loopbacks.next_deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn adj_in(&self, neighbor: NeighborId) -> &AdjRibIn {
        &self.inbound[neighbor]
    }

    pub fn adj_out(&self, neighbor: NeighborId) -> &AdjRibOut {
        &self.advertiser.neighbors[neighbor.index()]
    }

    pub fn adoption(&self) -> &Adoption {
        &self.adoption
    }

    /// That of the table which the neighbor's routes are made from.
    pub fn adoption_for(&self, neighbor: NeighborId) -> &Adoption {
        if self.adj_out(neighbor).is_global() {
            &self.minimal.table.adoption
        } else {
            &self.adoption
        }
    }

    /// Whether an adopted route still waits, in either table.
    pub fn is_adopting(&self) -> bool {
        self.adoption.waiting_count() + self.minimal.table.adoption.waiting_count() > 0
    }

    pub fn awaited_gateways(&self) -> impl Iterator<Item = Gateway> {
        self.adoption.awaited_gateways().chain(self.minimal.table.adoption.awaited_gateways())
    }

    pub fn selection(&self, id: PrefixId) -> Rc<Selection> {
        self.selector.peek(&self.table, id, self.hunting.is_staying(id))
    }

    /// The very decision that the neighbor's Adj-RIB-Out follows. `None` if it is sent nothing.
    pub fn decision(&self, neighbor: NeighborId, id: PrefixId) -> Option<Decision> {
        let selection = self.selection(id);
        let candidate = self.candidate(id, &selection, self.refused.contains(id));
        if self.adj_out(neighbor).is_global() {
            let (to, verdicts) = (self.adj_out(neighbor).settings()?, self.advertiser.verdicts());
            return Some(self.minimal.decision(id, &candidate, neighbor, to, verdicts));
        }
        let standpoint = self.hunting.standpoint(id, &selection);
        self.advertiser.decide(id, &candidate, neighbor, &self.hunting, standpoint)
    }

    /// Each path to the prefix that the neighbor is sent, with the one that it is made from.
    pub fn advertised(
        &self,
        neighbor: NeighborId,
        id: PrefixId,
    ) -> Vec<(Option<Interned<Path>>, Announcement)> {
        self.advertiser.advertised(
            neighbor,
            id,
            &self.table.prefixes()[id],
            &self.settings,
            &self.minimal,
        )
    }

    /// Our router id, if we mark our rising routes with it.
    pub fn own_anchor(&self) -> Option<RouterId> {
        self.selector.has_anchor.then_some(self.settings.router_id)
    }

    pub fn holds_detours_for(&self, neighbor: NeighborId) -> bool {
        self.hunting.holds_any_for(neighbor)
    }

    /// The refused gateways that some prefix would use.
    pub fn missed_gateways(&mut self) -> BTreeSet<Gateway> {
        let degraded = self.degraded.clone();
        degraded.iter().flat_map(|id| self.cached_selection(id).refused.clone()).collect()
    }

    pub fn is_connected(&self, id: PrefixId) -> bool {
        self.connected.contains(id)
    }

    pub fn below_floor_count(&self) -> usize {
        self.below_floor.len()
    }

    pub fn counters(&self) -> Counters {
        self.hunting.counters
    }
}
