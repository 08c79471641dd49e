//! Next-hop resolution and tracking.
//!
//! Each next hop that a neighbor advertises is one object, and all its paths point at that. So a
//! lost carrier, a failed BFD session or a removed address changes one object, and every path
//! through it is unusable from that moment. The table also records whose paths those are, so that
//! the RIB can select their prefixes again.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::rc::{Rc, Weak};

use hashbrown::HashMap;
use ipnet::IpNet;

use super::ports::{Address, Gateway, Ports};
use super::set::NextHopSet;
use crate::types::{IfIndex, NeighborId, Speed};
use crate::wire::NextHopField;

/// The most gateways that are taken out of the data plane in one step when a neighbor is lost.
/// Each such step is slow, and a real router has one or two. Any others go as their routes move.
const MOST_OWN_GATEWAYS: usize = 64;

/// The session that next hops are learned on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// `None` for a multihop session.
    pub port: Option<IfIndex>,
    /// The neighbor's end of the session.
    pub remote: IpAddr,
    pub internal: bool,
    /// A next hop that is on none of our subnets may be resolved through a route.
    pub allows_recursion: bool,
    /// It is a reflector that is restarting, so what another one says is more recent.
    pub is_outdated: bool,
    /// Of a global and a link-local next hop, the global one is used if it is on a subnet of ours.
    pub prefers_global: bool,
    pub bfd_has_failed: bool,
    /// `None` unless a setting depends on it.
    pub bandwidth: Option<Speed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    Via(Gateway),
    /// The data plane does not take this gateway at present.
    Refused(Gateway),
    /// It is on none of our subnets. [`NextHop::underlay`] has the route to it, if there is one.
    Recursive,
    /// It is our own address, or on none of our subnets, or on a port that is down.
    Unreachable,
    BfdDown,
    /// The session that it was learned on has ended. This is final.
    SessionDown,
}

impl Resolution {
    pub fn gateway(self) -> Option<Gateway> {
        match self {
            Resolution::Via(gateway) | Resolution::Refused(gateway) => Some(gateway),
            _ => None,
        }
    }
}

/// The route through which a recursive next hop is reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnderlayRoute {
    pub prefix: IpNet,
    pub next_hops: NextHopSet,
    /// Whether it is drained, and the length of its AS path. This stands for the IGP metric.
    pub distance: (bool, usize),
    /// The neighbor and gateway of each of its usable paths, whether that is in use or not.
    pub paths: Box<[(NeighborId, Gateway)]>,
}

/// A path's handle on its next hop. Two are equal only if they are the same object.
#[derive(Clone, Debug)]
pub struct NextHop(Rc<State>);

#[derive(Debug)]
struct State {
    resolution: Cell<Resolution>,
    bandwidth: Cell<Option<Speed>>,
    is_outdated: Cell<bool>,
    /// The address to find a route to, whenever it is not on a link.
    routed_address: Option<IpAddr>,
    underlay: RefCell<Option<Rc<UnderlayRoute>>>,
}

/// A handle that does not keep the next hop in use.
pub struct WeakNextHop(Weak<State>);

impl WeakNextHop {
    pub fn upgrade(&self) -> Option<NextHop> {
        self.0.upgrade().map(NextHop)
    }
}

impl NextHop {
    /// One that belongs to no session. Its owner keeps its resolution up to date.
    pub fn apart(resolution: Resolution, routed_address: Option<IpAddr>) -> NextHop {
        let (bandwidth, is_outdated, underlay) = Default::default();
        NextHop(Rc::new(State {
            resolution: resolution.into(),
            bandwidth,
            is_outdated,
            routed_address,
            underlay,
        }))
    }

    /// For one that is [apart](NextHop::apart). Returns whether that is a change.
    pub fn set_resolution(&self, resolution: Resolution) -> bool {
        self.0.resolution.replace(resolution) != resolution
    }

    pub fn resolution(&self) -> Resolution {
        self.0.resolution.get()
    }

    /// That of the link to the neighbor.
    pub fn bandwidth(&self) -> Option<Speed> {
        self.0.bandwidth.get()
    }

    pub fn is_outdated(&self) -> bool {
        self.0.is_outdated.get()
    }

    /// Its address, if its session allows recursion.
    pub fn routed_address(&self) -> Option<IpAddr> {
        self.0.routed_address
    }

    /// The route that it is resolved through at present.
    pub fn underlay(&self) -> Option<Rc<UnderlayRoute>> {
        match self.resolution() {
            Resolution::Recursive => self.0.underlay.borrow().clone(),
            _ => None,
        }
    }

    pub fn set_underlay(&self, route: Option<Rc<UnderlayRoute>>) {
        self.0.underlay.replace(route);
    }

    pub fn downgrade(&self) -> WeakNextHop {
        WeakNextHop(Rc::downgrade(&self.0))
    }

    /// Whether anything but its owner holds it.
    pub fn is_in_use(&self) -> bool {
        Rc::strong_count(&self.0) > 1
    }
}

impl PartialEq for NextHop {
    fn eq(&self, other: &NextHop) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for NextHop {}

impl Hash for NextHop {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Rc::as_ptr(&self.0).hash(state);
    }
}

/// The next hops of one neighbor.
struct Learned {
    link: Link,
    next_hops: HashMap<NextHopField, NextHop>,
    /// What they resolve to. It may still list some that no path uses any more.
    gateways: BTreeSet<Gateway>,
    /// The unused ones are dropped whenever their number reaches this.
    sweep_at: usize,
}

impl Learned {
    fn resolve(
        &self,
        field: NextHopField,
        ports: &Ports,
        refused: &BTreeSet<Gateway>,
    ) -> Resolution {
        let on_link = match self.link.port {
            Some(port) => {
                let global = || ports.gateway(port, NextHopField { link_local: None, ..field });
                let preferred = if self.link.prefers_global { global() } else { None };
                preferred.or_else(|| ports.gateway(port, field))
            }
            None => {
                field.global.and_then(|it| ports.gateway(ports.towards(it)?.0.index, it.into()))
            }
        };
        match on_link {
            _ if self.link.bfd_has_failed => Resolution::BfdDown,
            Some(gateway) if refused.contains(&gateway) => Resolution::Refused(gateway),
            Some(gateway) => Resolution::Via(gateway),
            None if self.routed_address(field).is_some_and(|it| !ports.has(it)) => {
                Resolution::Recursive
            }
            None => Resolution::Unreachable,
        }
    }

    fn routed_address(&self, field: NextHopField) -> Option<IpAddr> {
        field.global.filter(|_| self.link.allows_recursion)
    }

    /// Resolves the next hops that `concerns` picks again. Returns whether any has changed.
    fn resolve_again(
        &mut self,
        ports: &Ports,
        refused: &BTreeSet<Gateway>,
        concerns: impl Fn(&NextHopField, Resolution) -> bool,
    ) -> bool {
        let mut has_changed = false;
        for (field, NextHop(state)) in &self.next_hops {
            if concerns(field, state.resolution.get()) {
                let resolution = self.resolve(*field, ports, refused);
                has_changed |= state.resolution.replace(resolution) != resolution;
                has_changed |= state.bandwidth.replace(self.link.bandwidth) != self.link.bandwidth;
                has_changed |=
                    state.is_outdated.replace(self.link.is_outdated) != self.link.is_outdated;
                self.gateways.extend(resolution.gateway());
            }
        }
        has_changed
    }

    fn sweep(&mut self) {
        self.next_hops.retain(|_, next_hop| next_hop.is_in_use());
        self.gateways =
            self.next_hops.values().filter_map(|it| it.resolution().gateway()).collect();
        self.sweep_at = 2 * self.next_hops.len() + 16;
    }

    /// Whether the gateway is the neighbor itself, as far as can be told, and so fails with it.
    ///
    /// The next hops that a reflector passes on are other routers, and so are those on another
    /// port. They forward as before when the session ends.
    fn is_own(&self, gateway: &Gateway) -> bool {
        let Link { port, remote, internal, .. } = self.link;
        let could_be_third_party = internal
            && gateway.address.is_ipv4() == remote.is_ipv4()
            && !crate::types::is_link_local(gateway.address);
        Some(gateway.port) == port && (gateway.address == remote || !could_be_third_party)
    }
}

#[derive(Default)]
pub struct NextHops {
    neighbors: BTreeMap<NeighborId, Learned>,
    refused: BTreeSet<Gateway>,
    /// The neighbors that have a next hop that has changed.
    changed: BTreeSet<NeighborId>,
    /// The gateways that have failed, each with the neighbor whose paths still name it.
    failed: Vec<(NeighborId, Gateway)>,
}

impl NextHops {
    /// The neighbor has a session, or something about that has changed.
    pub fn set_link(&mut self, neighbor: NeighborId, link: Link, ports: &Ports) {
        let learned = self.neighbors.entry(neighbor).or_insert_with(|| Learned {
            link,
            next_hops: HashMap::new(),
            gateways: BTreeSet::new(),
            sweep_at: 0,
        });
        if learned.link != link {
            learned.link = link;
            if learned.resolve_again(ports, &self.refused, |_, _| true) {
                self.changed.insert(neighbor);
            }
        }
    }

    /// The object for a next hop that the neighbor has advertised. `None` if it has no link.
    pub fn track(
        &mut self,
        from: NeighborId,
        field: NextHopField,
        ports: &Ports,
    ) -> Option<NextHop> {
        let learned = self.neighbors.get_mut(&from)?;
        if let Some(known) = learned.next_hops.get(&field) {
            return Some(known.clone());
        }
        if learned.next_hops.len() >= learned.sweep_at {
            learned.sweep();
        }
        let resolution = learned.resolve(field, ports, &self.refused);
        let state = State {
            resolution: resolution.into(),
            bandwidth: learned.link.bandwidth.into(),
            is_outdated: learned.link.is_outdated.into(),
            routed_address: learned.routed_address(field),
            underlay: RefCell::default(),
        };
        let next_hop = NextHop(Rc::new(state));
        learned.gateways.extend(resolution.gateway());
        learned.next_hops.insert(field, next_hop.clone());
        Some(next_hop)
    }

    /// The neighbor's session has ended, and its paths are not kept for a graceful restart.
    ///
    /// A gateway fails with it, unless another neighbor has named that gateway too.
    pub fn remove_link(&mut self, neighbor: NeighborId) {
        let Some(learned) = self.neighbors.remove(&neighbor) else { return };
        for NextHop(state) in learned.next_hops.values() {
            state.resolution.set(Resolution::SessionDown);
        }
        self.changed.insert(neighbor);
        let is_shared =
            |it: &Gateway| self.neighbors.values().any(|other| other.gateways.contains(it));
        let own = learned.gateways.iter().filter(|it| learned.is_own(it) && !is_shared(it));
        self.failed.extend(own.take(MOST_OWN_GATEWAYS).map(|&gateway| (neighbor, gateway)));
    }

    /// A port has come, gone, or changed its state.
    pub fn port_changed(&mut self, ports: &Ports) {
        self.resolve_again(ports, |_, _| true);
    }

    /// An address has been added or removed.
    pub fn address_changed(&mut self, ports: &Ports, address: &Address) {
        self.resolve_again(ports, |field, _| {
            let mut named = field.global.into_iter().chain(field.link_local.map(IpAddr::V6));
            named.any(|named| named == address.local || address.subnet.contains(&named))
        });
    }

    /// These are the gateways that the data plane now refuses.
    pub fn set_refused(&mut self, ports: &Ports, refused: &BTreeSet<Gateway>) {
        if self.refused != *refused {
            let before = std::mem::replace(&mut self.refused, refused.clone());
            self.resolve_again(ports, |_, resolution| {
                resolution.gateway().is_some_and(|it| before.contains(&it) != refused.contains(&it))
            });
        }
    }

    fn resolve_again(
        &mut self,
        ports: &Ports,
        concerns: impl Fn(&NextHopField, Resolution) -> bool,
    ) {
        for (&neighbor, learned) in &mut self.neighbors {
            if learned.resolve_again(ports, &self.refused, &concerns) {
                self.changed.insert(neighbor);
            }
        }
    }

    /// Whether one of the neighbor's next hops has resolved to this gateway.
    pub fn has_named(&self, neighbor: NeighborId, gateway: &Gateway) -> bool {
        self.neighbors.get(&neighbor).is_some_and(|learned| learned.gateways.contains(gateway))
    }

    /// Whether any neighbor's has.
    pub fn is_named(&self, gateway: &Gateway) -> bool {
        self.neighbors.values().any(|learned| learned.gateways.contains(gateway))
    }

    /// A neighbor whose paths depend on a next hop that has changed.
    pub fn poll_changed(&mut self) -> Option<NeighborId> {
        self.changed.pop_first()
    }

    /// The gateways that have failed since the last call, each with its neighbor.
    pub fn take_failed(&mut self) -> Vec<(NeighborId, Gateway)> {
        std::mem::take(&mut self.failed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nexthop::Port;

    const FIRST: NeighborId = NeighborId(0);
    const SECOND: NeighborId = NeighborId(1);

    fn address(port: u32) -> Address {
        Address::plain(IfIndex(port), format!("10.0.{port}.1/24").parse().unwrap())
    }

    fn gateway(port: u32, host: u8) -> Gateway {
        Gateway { port: IfIndex(port), address: IpAddr::from([10, 0, port as u8, host]) }
    }

    fn link(host: u8, internal: bool) -> Link {
        let Gateway { port, address: remote } = gateway(1, host);
        Link {
            port: Some(port),
            remote,
            internal,
            allows_recursion: false,
            is_outdated: false,
            prefers_global: false,
            bfd_has_failed: false,
            bandwidth: None,
        }
    }

    /// Ports 1 and 2, and two neighbors on port 1, at .2 and .3.
    fn table(internal: bool) -> (NextHops, Ports) {
        let port = |index| Port {
            index: IfIndex(index),
            name: format!("swp{index}"),
            up: true,
            loopback: false,
            mtu: None,
            speed: None,
            device: Default::default(),
            table: 254,
        };
        let ports = Ports::new(vec![port(1), port(2)], vec![address(1), address(2)]);
        let mut table = NextHops::default();
        table.set_link(FIRST, link(2, internal), &ports);
        table.set_link(SECOND, link(3, internal), &ports);
        (table, ports)
    }

    #[test]
    fn a_next_hop_follows_the_subnet_that_it_is_on() {
        let (mut table, mut ports) = table(false);
        let next_hop = table.track(FIRST, gateway(2, 9).address.into(), &ports).unwrap();
        assert_eq!(next_hop.resolution(), Resolution::Via(gateway(2, 9)));

        ports.remove_address(address(2));
        table.address_changed(&ports, &address(2));
        assert_eq!(next_hop.resolution(), Resolution::Unreachable);
        assert_eq!([table.poll_changed(), table.poll_changed()], [Some(FIRST), None]);
    }

    #[test]
    fn bfd_takes_a_next_hop_down_and_brings_it_back() {
        let (mut table, ports) = table(false);
        let next_hop = table.track(FIRST, gateway(1, 2).address.into(), &ports).unwrap();
        table.set_link(FIRST, Link { bfd_has_failed: true, ..link(2, false) }, &ports);
        assert_eq!(next_hop.resolution(), Resolution::BfdDown);
        table.set_link(FIRST, link(2, false), &ports);
        assert_eq!(next_hop.resolution(), Resolution::Via(gateway(1, 2)));
    }

    #[test]
    fn a_gateway_fails_only_with_the_last_neighbor_that_names_it() {
        let (mut table, ports) = table(false);
        let _paths =
            [FIRST, SECOND].map(|it| table.track(it, gateway(1, 9).address.into(), &ports));
        table.remove_link(FIRST);
        assert_eq!(table.take_failed(), []);
        table.remove_link(SECOND);
        assert_eq!(table.take_failed(), [(SECOND, gateway(1, 9))]);
    }

    #[test]
    fn the_next_hops_that_a_reflector_passes_on_do_not_fail_with_it() {
        let (mut table, ports) = table(true);
        let _paths = [2, 9].map(|host| table.track(FIRST, gateway(1, host).address.into(), &ports));
        table.remove_link(FIRST);
        assert_eq!(table.take_failed(), [(FIRST, gateway(1, 2))]);
    }

    #[test]
    fn next_hops_that_no_path_uses_are_dropped() {
        let (mut table, ports) = table(false);
        for host in 2..=250 {
            table.track(FIRST, gateway(1, host).address.into(), &ports);
        }
        assert!(table.neighbors[&FIRST].next_hops.len() <= 16);
    }
}
