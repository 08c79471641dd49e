//! The nexthop groups, the routes on each, and how far those routes agree on what they want.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use hashbrown::HashMap;

use super::kernel::{Gateway, Mode, NexthopId, Op, Spread};
use super::repair::is_subset;
use super::{Fib, Want};
use crate::steer::weights;
use crate::store::PrefixId;
use crate::types::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupId(u32);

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
}

pub(super) struct Group {
    pub nexthop: NexthopId,
    /// What the group is meant to be.
    pub home: Want,
    /// What it is in the kernel: sorted, and never empty.
    pub members: Box<[Gateway]>,
    pub spread: Spread,
    pub form: Form,
    /// Its last replacement was refused, so `members` is wrong until the next audit.
    pub refused: bool,
    /// The kernel does not let it be changed, so it is its routes that move.
    pub frozen: bool,
    /// The kernel's copy differs in a way that `members` cannot show.
    pub altered: bool,
    /// Made past the cap on groups, so it serves every tag.
    pub shared: bool,
    /// The batch that last wrote it.
    pub written: u64,
    /// The batch that last moved a route off it. Until that is answered, the route may be back.
    pub vacated: u64,
    pub routes: Vec<PrefixId>,
    /// The wants other than `home` among its routes, and how many routes have each.
    pub dissent: HashMap<Want, usize>,
    /// Those routes. Some may since have left or changed their mind.
    pub dissenters: Vec<PrefixId>,
    /// When the present changes began, and when the latest was made.
    pub changing: Option<(Time, Time)>,
    pub lingering: bool,
}

impl Group {
    pub fn new(nexthop: NexthopId, home: Want, members: Box<[Gateway]>, spread: Spread) -> Group {
        Group {
            nexthop,
            home,
            members,
            form: Form::with_buckets(spread.buckets),
            spread,
            refused: false,
            frozen: false,
            vacated: 0,
            altered: false,
            shared: false,
            written: 0,
            routes: Vec::new(),
            dissent: HashMap::new(),
            dissenters: Vec::new(),
            changing: None,
            lingering: false,
        }
    }

    /// Stands for routes that point straight at a gateway's own object.
    pub fn single(nexthop: NexthopId, home: Want, gateway: Gateway) -> Group {
        let group = Group::new(nexthop, home, [gateway].into(), Spread::default());
        Group { form: Form::Single, frozen: true, ..group }
    }

    pub fn count(&mut self, route: PrefixId, want: &Want) {
        if *want != self.home {
            *self.dissent.entry_ref(want).or_default() += 1;
            self.dissenters.push(route);
        }
    }

    pub fn uncount(&mut self, want: &Want) {
        if let Some(routes) = self.dissent.get_mut(want) {
            *routes -= 1;
            if *routes == 0 {
                self.dissent.remove(want);
            }
        }
    }

    /// The want that most routes have, if that is not `home`, and their number.
    pub fn challenger(&self) -> Option<(&Want, usize)> {
        let loyal = self.routes.len() - self.dissent.values().sum::<usize>();
        let ranked = self.dissent.iter().map(|(want, &routes)| (want, routes));
        // The tie-break keeps the result independent of the hash order.
        let best = ranked
            .max_by_key(|&(want, routes)| (routes, want.tag, &want.gateways, &want.weights))?;
        (best.1 > loyal).then_some(best)
    }

    /// Whether `want` has all the members and more.
    pub fn would_widen(&self, want: &Want) -> bool {
        self.members.len() < want.gateways.len() && is_subset(&self.members, &want.gateways)
    }

    fn key(&self) -> (Want, Form) {
        (self.home.clone(), self.form)
    }

    fn is_complete(&self) -> bool {
        !self.altered && self.members == self.home.gateways
    }
}

#[derive(Default)]
pub(super) struct Groups {
    slots: Vec<Option<Group>>,
    free: Vec<GroupId>,
    /// Where new routes go. Two groups can come to mean the same, and then only one is listed.
    by_home: HashMap<(Want, Form), GroupId>,
    /// Changed since they were last reviewed.
    pub touched: BTreeSet<GroupId>,
    /// Reviewed, but with dissent still to resolve or members still to gain.
    pub unsettled: BTreeSet<GroupId>,
    /// Of those, the ones that only lack members.
    pub growing: BTreeSet<GroupId>,
    /// Waiting for the kernel to make a gateway.
    pub postponed: BTreeSet<GroupId>,
    /// Without routes, and so to be deleted.
    pub empty: BTreeSet<GroupId>,
}

impl Groups {
    pub fn count(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    pub fn get_mut(&mut self, id: GroupId) -> Option<&mut Group> {
        self.slots[id.0 as usize].as_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = (GroupId, &Group)> {
        (0..).map(GroupId).zip(&self.slots).filter_map(|(id, slot)| Some((id, slot.as_ref()?)))
    }

    pub fn ids(&self, keep: impl Fn(&Group) -> bool) -> Vec<GroupId> {
        self.iter().filter(|(_, group)| keep(group)).map(|(id, _)| id).collect()
    }

    pub fn find(&self, nexthop: NexthopId) -> Option<GroupId> {
        let mut objects = self.iter().filter(|(_, group)| group.form != Form::Single);
        objects.find(|(_, group)| group.nexthop == nexthop).map(|(id, _)| id)
    }

    pub fn for_want(&self, want: &Want, form: Form) -> Option<GroupId> {
        self.by_home.get(&(want.clone(), form)).copied()
    }

    pub fn insert(&mut self, group: Group) -> GroupId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            GroupId(self.slots.len() as u32 - 1)
        });
        self.by_home.entry(group.key()).or_insert(id);
        self.slots[id.0 as usize] = Some(group);
        id
    }

    pub fn set_home(&mut self, id: GroupId, home: Want) {
        self.unlist(id);
        self[id].home = home;
        self.by_home.entry(self[id].key()).or_insert(id);
    }

    pub fn unlist(&mut self, id: GroupId) {
        let key = self[id].key();
        if self.by_home.get(&key) == Some(&id) {
            self.by_home.remove(&key);
        }
    }

    fn remove(&mut self, id: GroupId) -> Group {
        self.unlist(id);
        self.touched.remove(&id);
        self.empty.remove(&id);
        self.mark_settled(id);
        self.free.push(id);
        self.slots[id.0 as usize].take().expect("it was just unlisted")
    }

    pub fn mark_settled(&mut self, id: GroupId) {
        self[id].changing = None;
        for set in [&mut self.unsettled, &mut self.growing, &mut self.postponed] {
            set.remove(&id);
        }
    }

    pub fn are_settled(&self) -> bool {
        self.touched.is_empty() && self.unsettled.is_empty()
    }

    pub fn touch_incomplete(&mut self) {
        self.touched.extend(self.ids(|group| !group.is_complete()));
    }

    pub fn wake_postponed(&mut self) {
        self.touched.extend(std::mem::take(&mut self.postponed));
    }
}

impl Index<GroupId> for Groups {
    type Output = Group;

    fn index(&self, id: GroupId) -> &Group {
        self.slots[id.0 as usize].as_ref().expect("a group outlives the references to it")
    }
}

impl IndexMut<GroupId> for Groups {
    fn index_mut(&mut self, id: GroupId) -> &mut Group {
        self.get_mut(id).expect("a group outlives the references to it")
    }
}

impl Fib {
    pub(super) fn usable_gateways(&mut self, wanted: &[Gateway]) -> Option<Box<[Gateway]>> {
        let protocol = self.settings.place.protocol;
        self.gateways.prepare(wanted, protocol, &mut self.ids, &mut self.pipeline)
    }

    /// The form that the settings ask for.
    pub(super) fn best_form(&self) -> Form {
        Form::with_buckets(self.settings.buckets)
    }

    pub(super) fn create_group(
        &mut self,
        home: Want,
        members: Box<[Gateway]>,
        form: Form,
    ) -> GroupId {
        if form == Form::Single
            && let Some(nexthop) = self.gateways.id(&members[0])
        {
            self.gateways.exchange(&[], &members[..1]);
            return self.groups.insert(Group::single(nexthop, home, members[0]));
        }
        self.gateways.exchange(&[], &members);
        let spread = Spread {
            weights: self.weights_for(&home, &members, form),
            buckets: if let Form::Resilient(buckets) = form { Some(buckets) } else { None },
        };
        let group = Group { form, ..Group::new(self.ids.allocate(), home, members, spread) };
        let id = self.groups.insert(group);
        self.write_group(id, Mode::Create);
        id
    }

    /// Gives up changing a group. Its routes move to new ones.
    pub(super) fn freeze(&mut self, id: GroupId) {
        self.groups.unlist(id);
        self.groups[id].frozen = true;
        self.groups[id].routes.iter().for_each(|&route| self.express.push(route));
    }

    /// Deletes a group from the kernel. Its routes go with it.
    pub(super) fn delete_group(&mut self, id: GroupId) {
        if self.groups[id].form != Form::Single {
            self.pipeline.push(Op::DeleteNexthop(self.groups[id].nexthop));
        }
        self.group_vanished(id);
    }

    pub(super) fn replace_members(&mut self, id: GroupId, members: Box<[Gateway]>) {
        let weights = self.weights_for(&self.groups[id].home, &members, self.groups[id].form);
        let group = &mut self.groups[id];
        if group.altered || group.members != members || group.spread.weights != weights {
            group.spread.weights = weights;
            self.record_members(id, members);
            self.write_group(id, Mode::Replace);
        }
    }

    fn weights_for(&self, home: &Want, members: &[Gateway], form: Form) -> Box<[u16]> {
        let adapted = members.iter().all(|member| self.port_weights.contains_key(&member.port));
        if form == Form::Even || home.weights.is_empty() && !adapted {
            return Box::default();
        }
        let share = |member: &Gateway| {
            let own = home.gateways.binary_search(member).ok().and_then(|at| home.weights.get(at));
            let port = self.port_weights.get(&member.port).filter(|_| adapted);
            own.into_iter().chain(port).copied().map(u64::from).product()
        };
        weights::from_shares(&members.iter().map(share).collect::<Vec<_>>())
    }

    /// Updates the mirror alone.
    pub(super) fn record_members(&mut self, id: GroupId, members: Box<[Gateway]>) {
        self.gateways.exchange(&self.groups[id].members, &members);
        self.groups[id].members = members;
    }

    pub(super) fn write_group(&mut self, id: GroupId, mode: Mode) {
        let group = &mut self.groups[id];
        let members = group.members.iter().filter_map(|member| self.gateways.id(member)).collect();
        let protocol = self.settings.place.protocol;
        group.written = self.pipeline.push(Op::Group {
            id: group.nexthop,
            members,
            spread: group.spread.clone(),
            protocol,
            mode,
        });
        group.altered = false;
    }

    /// Forgets a group, and returns the routes that were on it.
    pub(super) fn dissolve(&mut self, id: GroupId) -> Vec<PrefixId> {
        let group = self.groups.remove(id);
        self.gateways.exchange(&group.members, &[]);
        for &route in &group.routes {
            self.routes[route].seat = None;
        }
        group.routes
    }

    /// The kernel has deleted a group, and silently its routes too.
    pub(super) fn group_vanished(&mut self, id: GroupId) {
        for route in self.dissolve(id) {
            self.record_installed(route, false);
            if self.refused.remove(route) {
                self.revised.insert(route);
            }
            self.queue.push(route);
        }
    }

    /// The kernel has deleted a gateway, and silently taken it out of its groups.
    pub(super) fn gateway_vanished(&mut self, gateway: Gateway) {
        for id in self.groups.ids(|group| group.members.binary_search(&gateway).is_ok()) {
            let Group { members, spread, .. } = &mut self.groups[id];
            if members.len() == 1 {
                self.group_vanished(id);
                continue;
            }
            let index = members.partition_point(|&member| member < gateway);
            spread.weights = weights::without(&spread.weights, index);
            *members = members.iter().copied().filter(|&member| member != gateway).collect();
        }
    }
}
