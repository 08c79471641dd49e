//! A model of SONiC's fpmsyncd, and of the chip behind it. It does what the real one was measured to
//! do, and makes a note of whatever would have harmed a real chip.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use crate::fib::backend::NexthopId;
use crate::fib::{Budget, Usage};
use crate::fpm::message::{ALIAS, Key, Message, Target};
use crate::nexthop::Gateway;
use crate::types::IfIndex;

/// Gateways with their weights.
pub type Hops = Vec<(Gateway, u8)>;

/// An entry of APPL_DB's `ROUTE_TABLE`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Group(NexthopId),
    Inline(Hops),
    Discard,
}

/// What fpmsyncd itself remembers of an id.
#[derive(Clone, Debug)]
enum Known {
    Nexthop(Gateway),
    /// With whether a route has used it, without which it is neither written nor deleted.
    Group(Hops, bool),
}

#[derive(Clone, Debug)]
pub struct Chip {
    /// False is a release before 202505.
    pub knows_groups: bool,
    /// `suppress-fib-pending`: a route is answered once the chip has it, and not as it is read.
    pub waits_for_chip: bool,
    pub limits: Budget,
    pub width: usize,
    /// The most routes that the chip takes. It is silent about the others until there is room.
    pub max_routes: usize,
    known: BTreeMap<NexthopId, Known>,
    /// APPL_DB.
    groups: BTreeMap<NexthopId, Hops>,
    routes: BTreeMap<Key, Route>,
    /// How many routes there are of each value, which for inline ones is one group in the chip.
    uses: BTreeMap<Route, usize>,
    /// The routes that the chip has had no room for.
    waiting: BTreeMap<Key, Route>,
    /// Groups that have been deleted, and that orchagent keeps while routes are on them.
    deleted: BTreeSet<NexthopId>,
    /// The ARP entries for [`ALIAS`].
    aliases: BTreeMap<IfIndex, Gateway>,
    pub faults: Vec<String>,
    /// How often it has been asked for more groups or members than it has.
    pub overflows: usize,
}

impl Chip {
    pub fn new(knows_groups: bool, limits: Budget, width: usize) -> Chip {
        let (known, groups, routes, uses, waiting, deleted, aliases, faults, overflows) =
            Default::default();
        let (waits_for_chip, max_routes) = (true, usize::MAX);
        Chip {
            knows_groups,
            waits_for_chip,
            limits,
            width,
            max_routes,
            known,
            groups,
            routes,
            uses,
            waiting,
            deleted,
            aliases,
            faults,
            overflows,
        }
    }

    /// fpmsyncd restarts. APPL_DB and the chip stay as they are.
    pub fn forget_ids(&mut self) {
        self.known.clear();
    }

    pub fn power_off(&mut self) {
        self.forget_ids();
        (self.groups, self.routes, self.uses, self.waiting, self.aliases) = Default::default();
    }

    pub fn set_aliases(&mut self, neighbors: &[Gateway]) {
        if neighbors.is_empty() {
            self.aliases.clear();
        }
        self.aliases.extend(neighbors.iter().map(|it| (it.port, *it)));
    }

    /// Returns the routes that it answers for.
    pub fn receive(&mut self, message: Message) -> Vec<Key> {
        match message {
            Message::Route { key, target, .. } => {
                let is_taken = self.route_of(target).is_some_and(|it| self.set_route(key, it));
                return Vec::from_iter((is_taken || !self.waits_for_chip).then_some(key));
            }
            Message::DeleteRoute(key) => {
                self.waiting.remove(&key);
                let old = self.routes.remove(&key);
                self.release(old);
                return self.retry();
            }
            _ if !self.knows_groups => self.faults.push(format!("it ignores {message:?}")),
            Message::Nexthop(id, gateway) => {
                let known = self.known.entry(id).or_insert(Known::Nexthop(gateway));
                if !matches!(known, Known::Nexthop(old) if *old == gateway) {
                    self.faults.push(format!("it ignores a new meaning for {id:?}"));
                }
            }
            Message::Group(id, members) => {
                self.set_group(id, members.iter().map(|it| (it.id, it.weight)))
            }
            Message::DeleteNexthop(id) => {
                if let Some(Known::Group(_, true)) = self.known.remove(&id) {
                    self.deleted.insert(id);
                    self.drop_if_unused(id);
                }
            }
        }
        Vec::new()
    }

    /// Takes the routes that there is now room for, and returns those that it answers for.
    pub fn retry(&mut self) -> Vec<Key> {
        let mut taken = Vec::new();
        while self.routes.len() < self.max_routes
            && let Some((key, route)) = self.waiting.pop_first()
        {
            self.set_route(key, route);
            taken.extend(self.waits_for_chip.then_some(key));
        }
        taken
    }

    fn set_group(&mut self, id: NexthopId, members: impl Iterator<Item = (NexthopId, u8)>) {
        let hop = |(member, weight)| match self.known.get(&member) {
            Some(&Known::Nexthop(gateway)) => Some((gateway, weight)),
            _ => None,
        };
        let Some(hops) = members.map(hop).collect::<Option<Hops>>() else {
            return self.faults.push(format!("{id:?} names a member that is not known"));
        };
        let is_used = matches!(self.known.get(&id), Some(Known::Group(_, true)));
        if is_used {
            self.write_group(id, hops.clone());
        }
        self.known.insert(id, Known::Group(hops, is_used));
    }

    fn write_group(&mut self, id: NexthopId, hops: Hops) {
        self.check(&hops);
        self.deleted.remove(&id);
        if let Some(old) = self.groups.insert(id, hops.clone())
            && old != hops
            && (old.len() == 1 || hops.len() == 1)
        {
            self.faults.push(format!("{id:?} goes from {old:?} to {hops:?}, and loses its routes"));
        }
        self.overflows += usize::from(!self.limits.holds(self.usage()));
    }

    fn check(&mut self, hops: &Hops) {
        if !(1..=self.width).contains(&hops.len()) || hops.iter().any(|&(_, weight)| weight == 0) {
            self.faults.push(format!("the chip cannot have the group {hops:?}"));
        }
    }

    fn route_of(&mut self, target: Target) -> Option<Route> {
        match target {
            Target::Discard => Some(Route::Discard),
            Target::Inline(members) => {
                let hops = members.iter().map(|it| (it.gateway, it.weight)).collect();
                self.check(&hops);
                Some(Route::Inline(hops))
            }
            Target::Group(id) => {
                let Some(Known::Group(hops, is_used)) = self.known.get_mut(&id) else {
                    self.faults.push(format!("a route is dropped, since {id:?} is not known"));
                    return None;
                };
                if !std::mem::replace(is_used, true) {
                    let hops = hops.clone();
                    self.write_group(id, hops);
                }
                Some(Route::Group(id))
            }
        }
    }

    /// Returns whether the chip has taken it.
    fn set_route(&mut self, key: Key, route: Route) -> bool {
        if self.routes.len() >= self.max_routes && !self.routes.contains_key(&key) {
            self.waiting.insert(key, route);
            return false;
        }
        let uses = self.uses.entry(route.clone()).or_default();
        *uses += 1;
        if *uses == 1 {
            self.overflows += usize::from(!self.limits.holds(self.usage()));
        }
        let kind = std::mem::discriminant(&route);
        let old = self.routes.insert(key, route);
        if old.as_ref().is_some_and(|old| std::mem::discriminant(old) != kind) {
            self.faults.push(format!("{key:?} changes its kind, and keeps the old fields"));
        }
        self.release(old);
        true
    }

    fn release(&mut self, route: Option<Route>) {
        let Some(route) = route else { return };
        match self.uses.get_mut(&route) {
            Some(uses) if *uses > 1 => *uses -= 1,
            _ => _ = self.uses.remove(&route),
        }
        if let Route::Group(id) = route {
            self.drop_if_unused(id);
        }
    }

    fn drop_if_unused(&mut self, id: NexthopId) {
        if !self.uses.contains_key(&Route::Group(id)) && self.deleted.remove(&id) {
            self.groups.remove(&id);
        }
    }

    /// The members of each group, be it named or made of inline next hops.
    pub fn all_groups(&self) -> impl Iterator<Item = &Hops> {
        let inline = self.uses.keys().filter_map(|route| match route {
            Route::Inline(hops) => Some(hops),
            Route::Group(_) | Route::Discard => None,
        });
        inline.chain(self.groups.values())
    }

    pub fn usage(&self) -> Usage {
        self.all_groups().fold(Usage::default(), |usage, hops| usage.with(hops.len()))
    }

    pub fn routes(&self) -> &BTreeMap<Key, Route> {
        &self.routes
    }

    /// The groups that no route is on, and those that have been deleted under their routes.
    pub fn stray_groups(&self) -> Vec<NexthopId> {
        self.groups
            .keys()
            .copied()
            .filter(|&id| !self.uses.contains_key(&Route::Group(id)) || self.deleted.contains(&id))
            .collect()
    }

    /// A route's next hops, with each alias as the neighbor that it stands for.
    pub fn hops(&self, route: &Route) -> Hops {
        let hops = match route {
            Route::Group(id) => self.groups.get(id).cloned().unwrap_or_default(),
            Route::Inline(hops) => hops.clone(),
            Route::Discard => Hops::new(),
        };
        let resolve = |gateway: Gateway| match self.aliases.get(&gateway.port) {
            Some(neighbor) if gateway.address == ALIAS => *neighbor,
            _ => gateway,
        };
        hops.into_iter().map(|(gateway, weight)| (resolve(gateway), weight)).collect()
    }

    /// Where the longest match sends packets. orchagent itself leaves out the ports that are down.
    pub fn lookup(&self, prefix: IpNet, is_up: impl Fn(IfIndex) -> bool) -> Vec<Gateway> {
        let mut covering = std::iter::successors(Some(prefix), IpNet::supernet);
        let hops =
            covering.find_map(|it| self.routes.get(&it.into())).map(|route| self.hops(route));
        hops.into_iter().flatten().map(|(gateway, _)| gateway).filter(|it| is_up(it.port)).collect()
    }
}
