//! Recursive next hops: those that are on none of our links, and take the gateways of a route.
//!
//! Leaf1 hears from a reflector that 10.64.3.0/24 is at 10.0.0.3. Its route to 10.0.0.3/32 has the
//! gateways spine1 and spine2, so the rack gets those two. When spine2 withdraws 10.0.0.3/32, the
//! rack follows, and no UPDATE names it.
//!
//! A next hop is resolved by the longest prefix that has a static route or a path over a link.
//! Recursive paths never count, so a resolution cannot depend on itself.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;

use hashbrown::{HashMap, HashSet};
use ipnet::IpNet;

use super::path::Path;
use crate::nexthop::{
    Forwarding, Gateway, NextHop, NextHopSet, NextHopSets, Tag, UnderlayRoute, WeakNextHop,
};
use crate::types::NeighborId;

/// The sum of one recursive next hop's shares, where its gateways have weights.
const WHOLE_SHARE: u64 = 1 << 20;

/// What BGP has for exactly one prefix.
pub(super) enum Found {
    Route(UnderlayRoute),
    /// We originate it, so what it covers is not beyond any neighbor.
    Own,
    Nothing,
}

#[derive(Default)]
struct Tracked {
    route: Option<Rc<UnderlayRoute>>,
    /// Each neighbor that names the address has an object of its own.
    next_hops: Vec<(NeighborId, WeakNextHop)>,
}

#[derive(Default)]
pub(super) struct Recursion {
    allows_default: bool,
    /// With whether each is one of last resort, which BGP's route to its prefix wins over.
    static_routes: HashMap<IpNet, (Forwarding, bool)>,
    tracked: BTreeMap<IpAddr, Tracked>,
    /// The addresses that are within a route that has changed.
    due: BTreeSet<IpAddr>,
    /// Those that no next hop has any more are dropped whenever their number reaches this.
    sweep_at: usize,
}

impl Recursion {
    pub fn allow_default(&mut self, is_allowed: bool) {
        self.allows_default = is_allowed;
        self.due.extend(self.tracked.keys());
    }

    pub fn set_static_route(&mut self, prefix: IpNet, route: Option<(Forwarding, bool)>) {
        match route {
            Some(route) => self.static_routes.insert(prefix, route),
            None => self.static_routes.remove(&prefix),
        };
        self.route_changed(&prefix);
    }

    #[inline]
    pub fn route_changed(&mut self, prefix: &IpNet) {
        if self.is_in_use() {
            let within = self.tracked.range(prefix.network()..=prefix.broadcast());
            self.due.extend(within.map(|(&address, _)| address));
        }
    }

    pub fn is_in_use(&self) -> bool {
        !self.tracked.is_empty()
    }

    pub fn has_work(&self) -> bool {
        !self.due.is_empty()
    }

    /// Gives a next hop its route, now and whenever that changes, if its session allows recursion.
    pub fn track(&mut self, from: NeighborId, next_hop: &NextHop, find: &dyn Fn(IpNet) -> Found) {
        let Some(address) = next_hop.routed_address() else { return };
        if !self.tracked.contains_key(&address) {
            self.sweep();
            let route = self.look_up(address, find);
            self.tracked.insert(address, Tracked { route, next_hops: Vec::new() });
        }
        let Tracked { route, next_hops } = self.tracked.entry(address).or_default();
        next_hops.retain(|(_, known)| known.upgrade().is_some_and(|it| it != *next_hop));
        next_hops.push((from, next_hop.downgrade()));
        next_hop.set_underlay(route.clone());
    }

    fn sweep(&mut self) {
        if self.tracked.len() >= self.sweep_at {
            self.tracked.retain(|_, it| it.next_hops.iter().any(|(_, it)| it.upgrade().is_some()));
            self.sweep_at = 2 * self.tracked.len() + 16;
        }
    }

    /// Resolves the addresses that are due. Returns the next hops that have moved, by neighbor.
    pub fn resolve(
        &mut self,
        find: &dyn Fn(IpNet) -> Found,
    ) -> BTreeMap<NeighborId, HashSet<NextHop>> {
        let mut moved = BTreeMap::<_, HashSet<_>>::new();
        for address in std::mem::take(&mut self.due) {
            let route = self.look_up(address, find);
            let Some(tracked) = self.tracked.get_mut(&address) else { continue };
            let [old, new] = [&tracked.route, &route]
                .map(|it| it.as_ref().map(|it| (&it.next_hops, it.distance)));
            let has_moved = old != new;
            for (from, next_hop) in &tracked.next_hops {
                let Some(next_hop) = next_hop.upgrade() else { continue };
                next_hop.set_underlay(route.clone());
                if has_moved {
                    moved.entry(*from).or_default().insert(next_hop);
                }
            }
            tracked.route = route;
        }
        moved
    }

    fn look_up(&self, address: IpAddr, find: &dyn Fn(IpNet) -> Found) -> Option<Rc<UnderlayRoute>> {
        let longest_first = std::iter::successors(Some(IpNet::from(address)), IpNet::supernet);
        for prefix in longest_first.filter(|it| it.prefix_len() > 0 || self.allows_default) {
            let forwarding = match (self.static_routes.get(&prefix), find(prefix)) {
                (Some((forwarding, false)), _) | (Some((forwarding, true)), Found::Nothing) => {
                    forwarding
                }
                (_, Found::Route(route)) => return Some(Rc::new(route)),
                (_, Found::Own) => return None,
                (None, Found::Nothing) => continue,
            };
            let next_hops = forwarding.next_hops()?.clone();
            return Some(Rc::new(UnderlayRoute {
                prefix,
                next_hops,
                distance: (false, 0),
                paths: Box::default(),
            }));
        }
        None
    }
}

/// The gateways of equal recursive paths, at most `limit` of them.
///
/// If they all lead to one switch, the set has the tag of the route to that. So it shares that
/// route's group in the kernel, and one change of the group repairs all that is behind the switch.
pub(super) fn next_hop_set(paths: &[&Path], limit: usize, sets: &NextHopSets) -> NextHopSet {
    let mut routes = Vec::from_iter(paths.iter().filter_map(|path| path.underlay()));
    routes.sort_by_key(|route| route.prefix);
    routes.dedup_by_key(|route| route.prefix);
    if let [route] = &routes[..] {
        return route.next_hops.clone();
    }
    let is_weighted = routes.iter().any(|route| !route.next_hops.weights.is_empty());
    let mut shares = BTreeMap::<Gateway, u64>::new();
    for UnderlayRoute { next_hops, .. } in routes.iter().map(|route| &**route) {
        let weight = |gateway| u64::from(next_hops.weight_of(gateway));
        let sum: u64 = next_hops.gateways.iter().map(weight).sum();
        for gateway in &next_hops.gateways {
            *shares.entry(*gateway).or_default() += WHOLE_SHARE * weight(gateway) / sum;
        }
    }
    let shares = shares.into_iter().take(limit);
    let no_anchor: Option<Tag> = None;
    match is_weighted {
        true => sets.weighted(shares.collect(), no_anchor),
        false => sets.even(shares.map(|(gateway, _)| gateway), no_anchor),
    }
}
