//! The routes of all tables: what each should be, what the kernel has, and what is to happen next.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use hashbrown::{DefaultHashBuilder, HashTable};
use ipnet::IpNet;
use slab::Slab;

use super::backend::Place;
use super::tables::Table;
use crate::nexthop::{Forwarding, NextHopSet};
use crate::store::{IdQueue, IdSet, hash_prefix};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RouteId(u32);

impl From<u32> for RouteId {
    fn from(number: u32) -> RouteId {
        RouteId(number)
    }
}

impl From<RouteId> for u32 {
    fn from(id: RouteId) -> u32 {
        id.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupId(pub u32);

/// A route's group, and its index among that group's routes.
#[derive(Clone, Copy)]
pub(super) struct Membership {
    pub group: GroupId,
    /// Counted from 1, so that an `Option` of this takes no more room in each route.
    number: NonZeroU32,
}

impl Membership {
    pub fn new(group: GroupId, index: usize) -> Membership {
        Membership { group, number: NonZeroU32::MIN.saturating_add(index as u32) }
    }

    pub fn index(self) -> usize {
        self.number.get() as usize - 1
    }
}

/// What is to happen to a route next.
///
/// ```text
/// Idle ─► Queued ─┬─► Writing ─┬─► Idle
///           ▲     │            └─► Refused or Stranded ──┐
///           │     └─► AwaitingGateway, Refused, Stranded ┤
///           └────────── an answer, a retry or a change ──┘
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It needs no write of its own. Its group may still be changing.
    Idle,
    Queued,
    /// The kernel has yet to answer its write. What the next must be depends on that answer.
    Writing,
    /// The kernel has yet to answer for one of the gateways of its new group.
    AwaitingGateway,
    /// All its gateways have failed, and their replacements are about to be selected. Or its new
    /// group was refused, and an audit has yet to show why.
    Stranded,
    /// The kernel has refused it, or all its gateways. It waits for the next retry.
    Refused,
}

/// What the kernel has under a route's key, or will have once it has answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    Absent,
    Current,
    /// A route of ours that has to be written again, even if it is on the right group.
    Outdated,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// It wins over another route, which must not be changed before it.
    Override,
    /// Its packets are going astray.
    Repair,
    Routine,
}

pub(super) struct Route {
    pub table: Table,
    pub prefix: IpNet,
    /// What it should be. `None` if it is to be deleted.
    pub forwarding: Option<Forwarding>,
    pub membership: Option<Membership>,
    /// The protocol number that it was written with, which its deletion has to name.
    pub protocol: u8,
    state: State,
    presence: Presence,
}

impl Route {
    pub fn state(&self) -> State {
        self.state
    }

    pub fn presence(&self) -> Presence {
        self.presence
    }

    pub fn is_present(&self) -> bool {
        self.presence != Presence::Absent
    }

    pub fn group(&self) -> Option<GroupId> {
        Some(self.membership?.group)
    }

    pub fn next_hops(&self) -> Option<&NextHopSet> {
        self.forwarding.as_ref()?.next_hops()
    }
}

/// The lists below say which routes to look at on some occasion. Only a route's [`State`] says
/// what it is, so a list may name a route that has moved on since.
#[derive(Default)]
pub(super) struct Routes {
    slots: Slab<Route>,
    index: HashTable<RouteId>,
    hasher: DefaultHashBuilder,
    /// The id after the one last found. See the same in [`crate::store::Prefixes`].
    guess: Cell<RouteId>,
    /// How many routes of each table are present.
    present: BTreeMap<Table, usize>,

    /// Changes to pins that are in the kernel already. Those override the main table, so they
    /// go first. Otherwise a prefix could count as installed, and be advertised to a neighbor, while
    /// an old pin still sends its packets to that neighbor.
    overrides: IdQueue<RouteId>,
    repairs: IdQueue<RouteId>,
    routine: IdQueue<RouteId>,
    /// To be queued at the kernel's next answer.
    after_answer: IdSet<RouteId>,
    /// To be queued at the next retry.
    after_retry: IdSet<RouteId>,
    /// Routes that have entered or left [`State::Refused`], and whose owner has yet to hear of it.
    pub revised: IdSet<RouteId>,

    /// Our routes at an earlier table or metric, which go once their successors stand.
    pub leftovers: BTreeMap<RouteId, Vec<Place>>,
    pub leftovers_are_due: bool,
}

impl Routes {
    pub fn find(&self, table: Table, prefix: &IpNet) -> Option<RouteId> {
        let is_it = |&id: &RouteId| {
            self.get(id).is_some_and(|it| it.prefix == *prefix && it.table == table)
        };
        let id = match self.guess.get() {
            guess if is_it(&guess) => guess,
            _ => *self.index.find(hash_prefix(&self.hasher, prefix), is_it)?,
        };
        self.guess.set(RouteId(id.0 + 1));
        Some(id)
    }

    pub fn find_or_add(&mut self, table: Table, prefix: IpNet) -> RouteId {
        self.find(table, &prefix).unwrap_or_else(|| self.add(table, prefix))
    }

    pub fn add(&mut self, table: Table, prefix: IpNet) -> RouteId {
        let id = RouteId(self.slots.insert(Route {
            table,
            prefix,
            forwarding: None,
            membership: None,
            protocol: 0,
            state: State::Idle,
            presence: Presence::Absent,
        }) as u32);
        let hash = |id: &RouteId| hash_prefix(&self.hasher, &self.slots[id.0 as usize].prefix);
        self.index.insert_unique(hash(&id), id, hash);
        id
    }

    /// Forgets a route that is neither wanted nor anywhere in the kernel.
    pub fn remove_if_gone(&mut self, id: RouteId) {
        let route = &self[id];
        if route.forwarding.is_some()
            || route.is_present()
            || route.state != State::Idle
            || self.leftovers.contains_key(&id)
        {
            return;
        }
        let hash = hash_prefix(&self.hasher, &route.prefix);
        if let Ok(entry) = self.index.find_entry(hash, |other| *other == id) {
            entry.remove();
        }
        self.slots.remove(id.0 as usize);
        for list in [&mut self.after_answer, &mut self.after_retry, &mut self.revised] {
            list.remove(id);
        }
    }

    /// The same for one that is queued.
    pub fn remove_if_never_written(&mut self, id: RouteId) {
        let route = &mut self[id];
        if route.state == State::Queued && route.forwarding.is_none() && !route.is_present() {
            route.state = State::Idle;
            self.remove_if_gone(id);
        }
    }

    pub fn get(&self, id: RouteId) -> Option<&Route> {
        self.slots.get(id.0 as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = (RouteId, &Route)> {
        self.slots.iter().map(|(index, route)| (RouteId(index as u32), route))
    }

    /// The route with this id, or else the next that there is.
    pub fn first_from(&self, id: RouteId) -> Option<RouteId> {
        (id.0..self.slots.capacity() as u32).map(RouteId).find(|&id| self.get(id).is_some())
    }

    pub fn ids(&self, keep: impl Fn(&Route) -> bool) -> Vec<RouteId> {
        self.iter().filter(|(_, route)| keep(route)).map(|(id, _)| id).collect()
    }

    /// How many routes are present, in the tables that `counts` picks.
    pub fn count(&self, counts: impl Fn(Table) -> bool) -> usize {
        self.present.iter().filter(|(table, _)| counts(**table)).map(|(_, count)| count).sum()
    }

    pub fn set_presence(&mut self, id: RouteId, presence: Presence) {
        let route = &mut self.slots[id.0 as usize];
        let was_present = route.is_present();
        route.presence = presence;
        if route.is_present() != was_present {
            let count = self.present.entry(route.table).or_default();
            *count = if was_present { *count - 1 } else { *count + 1 };
        }
    }

    pub fn mark_outdated(&mut self, id: RouteId) {
        if self[id].is_present() {
            self[id].presence = Presence::Outdated;
        }
    }

    /// Has the route looked at, and written if it needs that. A refused one waits for its retry.
    pub fn schedule(&mut self, id: RouteId, priority: Priority) {
        match self[id].state {
            State::Refused => {}
            State::Writing => _ = self.after_answer.insert(id),
            State::Idle | State::Queued | State::AwaitingGateway | State::Stranded => {
                self[id].state = State::Queued;
                let overrides = matches!(self[id].table, Table::Override | Table::Policy(_))
                    && self[id].is_present();
                match priority {
                    Priority::Override => self.overrides.push(id),
                    _ if overrides => self.overrides.push(id),
                    Priority::Repair => self.repairs.push(id),
                    Priority::Routine => self.routine.push(id),
                }
            }
        }
    }

    /// Takes the next route out of the queue, which leaves it idle.
    pub fn next_queued(&mut self) -> Option<RouteId> {
        loop {
            let queues = [&mut self.overrides, &mut self.repairs, &mut self.routine];
            let id = queues.into_iter().find_map(IdQueue::pop)?;
            if self.get(id).is_some_and(|route| route.state == State::Queued) {
                self[id].state = State::Idle;
                return Some(id);
            }
        }
    }

    pub fn has_queued(&self) -> bool {
        !(self.overrides.is_empty() && self.repairs.is_empty() && self.routine.is_empty())
    }

    /// Whether any route is queued, or will be at the kernel's next answer.
    pub fn has_unwritten(&self) -> bool {
        self.has_queued() || !self.after_answer.is_empty()
    }

    pub fn begin_write(&mut self, id: RouteId, protocol: u8) {
        (self[id].state, self[id].protocol) = (State::Writing, protocol);
        self.set_presence(id, Presence::Current);
    }

    pub fn end_write(&mut self, id: RouteId) {
        self[id].state = State::Idle;
    }

    pub fn await_gateway(&mut self, id: RouteId) {
        self[id].state = State::AwaitingGateway;
        self.after_answer.insert(id);
    }

    pub fn strand(&mut self, id: RouteId) {
        if self[id].state == State::Idle {
            self[id].state = State::Stranded;
        }
        self.after_retry.insert(id);
    }

    pub fn refuse(&mut self, id: RouteId) {
        self[id].state = State::Refused;
        self.after_retry.insert(id);
        self.revised.insert(id);
    }

    /// Gives a refused route another try. Does nothing to any other.
    pub fn lift_refusal(&mut self, id: RouteId) {
        if self[id].state == State::Refused {
            self[id].state = State::Idle;
            self.revised.insert(id);
            self.schedule(id, Priority::Routine);
        }
    }

    /// Whether any route may be refused. It is quicker than asking each.
    pub fn may_have_refused(&self) -> bool {
        !self.after_retry.is_empty()
    }

    pub fn wake_after_answer(&mut self) {
        // One that is still being written puts itself back on the list.
        let waiting: Vec<_> = std::iter::from_fn(|| self.after_answer.pop()).collect();
        for id in waiting {
            self.schedule(id, Priority::Repair);
        }
    }

    pub fn wake_after_retry(&mut self) {
        while let Some(id) = self.after_retry.pop() {
            self.lift_refusal(id);
            self.schedule(id, Priority::Routine);
        }
    }

    pub fn shrink(&mut self) {
        self.slots.shrink_to_fit();
        let hash = |id: &RouteId| hash_prefix(&self.hasher, &self.slots[id.0 as usize].prefix);
        self.index.shrink_to_fit(hash);
        [&mut self.overrides, &mut self.repairs, &mut self.routine]
            .into_iter()
            .for_each(IdQueue::shrink);
        [&mut self.after_answer, &mut self.after_retry, &mut self.revised]
            .into_iter()
            .for_each(IdSet::shrink);
    }

    pub fn add_leftover(&mut self, id: RouteId, place: Place) {
        let places = self.leftovers.entry(id).or_default();
        places.retain(|known| !known.has_key_of(place));
        places.push(place);
        self.leftovers_are_due = true;
    }

    /// Returns whether a leftover of the route has this key, which is then no leftover any more.
    pub fn reclaim_leftover(&mut self, id: RouteId, place: Place) -> bool {
        let Some(places) = self.leftovers.get_mut(&id) else { return false };
        self.leftovers_are_due = true;
        let found = places.extract_if(.., |old| old.has_key_of(place)).count() > 0;
        if places.is_empty() {
            self.leftovers.remove(&id);
        }
        found
    }
}

impl Index<RouteId> for Routes {
    type Output = Route;

    fn index(&self, id: RouteId) -> &Route {
        &self.slots[id.0 as usize]
    }
}

impl IndexMut<RouteId> for Routes {
    fn index_mut(&mut self, id: RouteId) -> &mut Route {
        &mut self.slots[id.0 as usize]
    }
}
