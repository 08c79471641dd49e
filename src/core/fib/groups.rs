//! The nexthop groups, the routes on each, and how far those routes agree on their next hops.
//!
//! A group is made for one next-hop set, its *intended* set. When a route on it is given another
//! set, the route *diverges*. It stays on the group until `repair` has decided whether the group
//! follows the route, or the route moves. A group that follows can come to have the intended set of
//! another, and the two are then *twins*.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use hashbrown::HashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::backend::{NexthopId, Spread};
use super::pipeline::Batch;
use super::routes::{GroupId, RouteId};
use crate::nexthop::{Gateway, NextHopSet};
use crate::types::{RouterId, Time};

/// The kinds of group, from the one that any kernel takes to the most elaborate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Form {
    /// No group object at all: the routes point straight at the first gateway.
    Single,
    /// Without its weights.
    Even,
    Weighted,
    /// With this many buckets.
    Resilient(u16),
}

impl Form {
    pub fn with_buckets(buckets: Option<u16>) -> Form {
        buckets.map_or(Form::Weighted, Form::Resilient)
    }

    pub fn buckets(self) -> Option<u16> {
        if let Form::Resilient(buckets) = self { Some(buckets) } else { None }
    }
}

/// What is to happen to a group next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    /// It has all the members that it can have, and no route diverges.
    Settled,
    /// Some of its routes diverge, or did when it was last reviewed.
    Changing,
    /// It only lacks members. It forwards correctly meanwhile, so it yields to other work.
    Growing,
    /// The kernel has yet to answer for a gateway that it is to gain.
    AwaitingGateway,
    /// It has no routes, and is to be deleted.
    Empty,
}

/// How the kernel's copy of a group stands to ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Condition {
    InSync,
    /// It differs in a way that `members` cannot show, and has to be written again.
    Altered,
    /// Its last replacement was refused, so `members` is wrong until the next audit.
    Refused,
    /// The kernel does not let it be changed, so it is its routes that move.
    Frozen,
}

/// A run of changes to a group's routes.
#[derive(Clone, Copy)]
pub(super) struct Changes {
    /// When the group waits no longer for the run to end.
    pub due: Time,
    pub latest: Time,
}

/// The group's anchor has changed, and its routes are expected to follow. See `anchors`.
pub(super) struct Lead {
    /// When the anchor last changed, and when it first did with no pause since.
    pub since: Time,
    pub began: Time,
    pub ends_by: Time,
    /// The members that the anchor has lost. Sorted.
    pub hidden: Vec<Gateway>,
    /// Those of them that only a relay's notice speaks of so far, and how long that is believed.
    pub unconfirmed: Vec<Gateway>,
    pub noticed_until: Time,
}

/// Which twins a group is to merge with, once it has all the members of its new intended set.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Merge {
    /// Only those with few routes move.
    Small,
    Any,
}

pub(super) struct Group {
    pub nexthop: NexthopId,
    pub intended: NextHopSet,
    /// What it has in the kernel: sorted, and never empty.
    pub members: Box<[Gateway]>,
    pub spread: Spread,
    pub form: Form,
    pub condition: Condition,
    state: State,
    /// It was made past the cap on groups, so it serves every tag.
    pub is_shared: bool,
    /// A member has failed, and the back end cannot take it out. No route on it is installed.
    pub is_abandoned: bool,
    /// It is as an earlier run has left it. The kernel keeps no tag, so its twins may be none.
    pub is_adopted: bool,
    /// The batch that last wrote it.
    pub written: Batch,
    /// The batch that last moved a route off it. Until that is answered, the route may be back.
    pub vacated: Batch,
    pub routes: Vec<RouteId>,
    /// The sets that its diverging routes ask for, and how many ask for each.
    pub divergent_sets: HashMap<NextHopSet, usize>,
    /// Those routes. Some may since have left the group, or ceased to diverge.
    pub divergent_routes: Vec<RouteId>,
    pub changes: Option<Changes>,
    pub lead: Option<Lead>,
    pub merge: Option<Merge>,
    /// When `repair` is to look at it again.
    pub review_at: Option<Time>,
}

impl Group {
    pub fn new(
        nexthop: NexthopId,
        intended: NextHopSet,
        members: Box<[Gateway]>,
        spread: Spread,
        form: Form,
    ) -> Group {
        Group {
            nexthop,
            intended,
            members,
            spread,
            form,
            condition: if form == Form::Single { Condition::Frozen } else { Condition::InSync },
            state: State::Settled,
            is_shared: false,
            is_abandoned: false,
            is_adopted: false,
            written: Batch::default(),
            vacated: Batch::default(),
            routes: Vec::new(),
            divergent_sets: HashMap::new(),
            divergent_routes: Vec::new(),
            changes: None,
            lead: None,
            merge: None,
            review_at: None,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    /// Records the set that one of its routes asks for.
    pub fn add_request(&mut self, route: RouteId, set: &NextHopSet) {
        if *set != self.intended {
            *self.divergent_sets.entry_ref(set).or_default() += 1;
            if self.divergent_routes.len() > 2 * self.routes.len() {
                // Routes that flap would be listed again and again.
                self.divergent_routes.clone_from(&self.routes);
            }
            self.divergent_routes.push(route);
        }
    }

    pub fn remove_request(&mut self, set: &NextHopSet) {
        if let Some(routes) = self.divergent_sets.get_mut(set) {
            *routes -= 1;
            if *routes == 0 {
                self.divergent_sets.remove(set);
            }
        }
    }

    pub fn divergent_count(&self) -> usize {
        self.divergent_sets.values().sum()
    }

    /// The set that most routes ask for, if that is not the intended one, and how many do.
    pub fn most_requested(&self) -> Option<(&NextHopSet, usize)> {
        let content = self.routes.len() - self.divergent_count();
        let ranked = self.divergent_sets.iter().map(|(set, &routes)| (set, routes));
        // The tie-break keeps the result independent of the hash order.
        let best =
            ranked.max_by_key(|&(set, routes)| (routes, set.tag, &set.gateways, &set.weights))?;
        (best.1 > content).then_some(best)
    }

    pub fn hides(&self, gateway: &Gateway) -> bool {
        self.lead.as_ref().is_some_and(|lead| lead.hidden.binary_search(gateway).is_ok())
    }

    /// Whether its anchor has lost a member that not all its routes have.
    pub fn is_hiding(&self) -> bool {
        self.intended.gateways.iter().any(|gateway| self.hides(gateway))
    }

    /// Whether its routes agree with each other, and with their anchor.
    pub fn is_at_rest(&self) -> bool {
        self.divergent_sets.is_empty() && !self.is_hiding()
    }

    /// Whether `set` has all the members and more.
    pub fn would_widen(&self, set: &NextHopSet) -> bool {
        self.members.len() < set.gateways.len() && set.contains_all(&self.members)
    }

    fn key(&self) -> (NextHopSet, Form) {
        (self.intended.clone(), self.form)
    }

    fn is_complete(&self) -> bool {
        self.condition != Condition::Altered && self.members == self.intended.gateways
    }
}

#[derive(Default)]
pub(super) struct Groups {
    slots: Slab<Group>,
    /// The groups that routes may join, by intended set. Of twins, they join the first.
    listed: HashMap<(NextHopSet, Form), SmallVec<[GroupId; 2]>>,
    by_anchor: BTreeSet<(RouterId, GroupId)>,
    /// All that are not settled.
    by_state: BTreeSet<(State, GroupId)>,
    /// Those that have changed since they were last reviewed.
    pub touched: BTreeSet<GroupId>,
}

impl Groups {
    pub fn count(&self) -> usize {
        self.slots.len()
    }

    pub fn get_mut(&mut self, id: GroupId) -> Option<&mut Group> {
        self.slots.get_mut(id.0 as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = (GroupId, &Group)> {
        self.slots.iter().map(|(index, group)| (GroupId(index as u32), group))
    }

    pub fn ids(&self, keep: impl Fn(&Group) -> bool) -> Vec<GroupId> {
        self.iter().filter(|(_, group)| keep(group)).map(|(id, _)| id).collect()
    }

    pub fn find(&self, nexthop: NexthopId) -> Option<GroupId> {
        let mut objects = self.iter().filter(|(_, group)| group.form != Form::Single);
        objects.find(|(_, group)| group.nexthop == nexthop).map(|(id, _)| id)
    }

    pub fn listed_for(&self, set: &NextHopSet, form: Form) -> impl Iterator<Item = GroupId> {
        self.listed.get(&(set.clone(), form)).into_iter().flatten().copied()
    }

    /// Routes are to join this group rather than a twin.
    pub fn prefer(&mut self, id: GroupId) {
        if let Some(twins) = self.listed.get_mut(&self[id].key())
            && let Some(index) = twins.iter().position(|&twin| twin == id)
        {
            twins.swap(0, index);
        }
    }

    pub fn behind(&self, anchor: RouterId) -> Vec<GroupId> {
        let groups = self.by_anchor.range((anchor, GroupId(0))..=(anchor, GroupId(u32::MAX)));
        groups.map(|&(_, id)| id).collect()
    }

    pub fn insert(&mut self, group: Group) -> GroupId {
        let id = GroupId(self.slots.insert(group) as u32);
        self.add_to_indexes(id);
        id
    }

    pub fn set_intended(&mut self, id: GroupId, intended: NextHopSet) {
        self.remove_from_indexes(id);
        if self[id].intended.tag != intended.tag {
            self[id].lead = None;
        }
        (self[id].intended, self[id].is_adopted) = (intended, false);
        self.add_to_indexes(id);
    }

    fn add_to_indexes(&mut self, id: GroupId) {
        self.listed.entry(self[id].key()).or_default().push(id);
        self.by_anchor.extend(self[id].intended.anchor().map(|anchor| (anchor, id)));
    }

    fn remove_from_indexes(&mut self, id: GroupId) {
        self.unlist(id);
        if let Some(anchor) = self[id].intended.anchor() {
            self.by_anchor.remove(&(anchor, id));
        }
    }

    /// No further route is to join the group.
    pub fn unlist(&mut self, id: GroupId) {
        let key = self[id].key();
        let Some(twins) = self.listed.get_mut(&key) else { return };
        twins.retain(|twin| *twin != id);
        if twins.is_empty() {
            self.listed.remove(&key);
        }
    }

    pub fn remove(&mut self, id: GroupId) -> Group {
        self.remove_from_indexes(id);
        self.touched.remove(&id);
        self.set_state(id, State::Settled);
        self.slots.remove(id.0 as usize)
    }

    pub fn set_state(&mut self, id: GroupId, state: State) {
        let old = std::mem::replace(&mut self[id].state, state);
        self.by_state.remove(&(old, id));
        if state != State::Settled {
            self.by_state.insert((state, id));
        }
        if matches!(state, State::Settled | State::Empty) {
            (self[id].changes, self[id].divergent_routes) = Default::default();
        }
    }

    pub fn first_in(&self, state: State) -> Option<GroupId> {
        let &(found, id) = self.by_state.range((state, GroupId(0))..).next()?;
        (found == state).then_some(id)
    }

    /// Whether each group is settled or empty.
    pub fn are_settled(&self) -> bool {
        self.touched.is_empty() && self.by_state.first().is_none_or(|it| it.0 == State::Empty)
    }

    pub fn shrink(&mut self) {
        self.slots.shrink_to_fit();
        self.listed.shrink_to_fit();
        self.slots.iter_mut().for_each(|(_, group)| group.routes.shrink_to_fit());
    }

    pub fn touch_incomplete(&mut self) {
        self.touched.extend(self.ids(|group| !group.is_complete()));
    }

    pub fn wake_after_answer(&mut self) {
        while let Some(id) = self.first_in(State::AwaitingGateway) {
            self.set_state(id, State::Changing);
            self.touched.insert(id);
        }
    }
}

impl Index<GroupId> for Groups {
    type Output = Group;

    fn index(&self, id: GroupId) -> &Group {
        &self.slots[id.0 as usize]
    }
}

impl IndexMut<GroupId> for Groups {
    fn index_mut(&mut self, id: GroupId) -> &mut Group {
        &mut self.slots[id.0 as usize]
    }
}
