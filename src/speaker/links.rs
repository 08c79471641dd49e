//! Finds each neighbour on the ports as they come and go, and matches incoming connections to them.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};
use std::rc::Rc;
use std::time::Duration;

use super::Speaker;
use super::event::{Action, Address, Advertising, Audience, ConnectionId, Endpoints, Port, Topic};
use super::neighbor::{Discovery, Neighbor};
use crate::config::{self, Config, Peer};
use crate::fib::kernel::Audit;
use crate::session::{Cause, State};
use crate::types::{IfIndex, NeighborId, Time, is_link_local, link_local};

impl Neighbor {
    fn is_on(&self, port: &Port) -> bool {
        self.port() == Some(port.index) || self.peer.port_name() == Some(&port.name)
    }

    /// Whether the address is or could be our end of the session.
    fn could_use(&self, address: &Address) -> bool {
        self.settings.local_address.or(self.session_local) == Some(address.local)
            || matches!(self.peer, Peer::Address(remote) if address.subnet.contains(&remote))
    }
}

/// The narrowest dynamic range that has this address, and its cap.
pub(super) fn range_for(config: &Config, address: IpAddr) -> Option<(&config::Neighbor, usize)> {
    let ranges = config.neighbors.iter().filter_map(|settings| match settings.peer {
        Peer::Range { prefix, max } if prefix.contains(&address) => Some((prefix, settings, max)),
        _ => None,
    });
    ranges.max_by_key(|(prefix, ..)| prefix.prefix_len()).map(|(_, settings, max)| (settings, max))
}

impl Speaker {
    pub(super) fn port_changed(&mut self, now: Time, index: IfIndex, port: Option<Port>) {
        let is_news = self.ports.get(index) != port.as_ref();
        let addresses: Vec<_> =
            if is_news { self.ports.addresses_of(index).collect() } else { Vec::new() };
        let old = self.ports.replace(index, port.clone());
        if is_news {
            let versions = || old.iter().chain(&port);
            let is_up = |port: &Option<Port>| port.as_ref().is_some_and(|port| port.up);
            let affected = self.neighbors.ids(|neighbor| {
                versions().any(|port| neighbor.is_on(port))
                    || addresses.iter().any(|address| neighbor.could_use(address))
            });
            if is_up(&old) != is_up(&port) && !affected.is_empty() {
                let name = versions().last().map(|port| port.name.clone());
                self.note(Topic::Link, name, if is_up(&port) { "up" } else { "down" }.into());
            }
            self.follow_addresses(now, &affected, &addresses);
            self.originate_hosts_on(index);
        }
        // The kernel drops nexthops with a carrier, and IPv6 discard routes with the loopback,
        // and tells nobody.
        let discards = !self.config.aggregates.is_empty() || self.discards.table.fib.has_entries();
        if discards && old.is_some_and(|old| old.loopback) {
            self.fib.disturbed(Audit::Everything);
        }
        for fib in self.fibs_mut().filter(|fib| fib.uses(|gateway| gateway.port == index)) {
            fib.disturbed(Audit::Nexthops);
        }
    }

    pub(super) fn address_changed(&mut self, now: Time, address: Address, present: bool) {
        match present {
            true => self.ports.add_address(address),
            false => self.ports.remove_address(address),
        }
        let port = self.ports.get(address.port);
        let affected = self
            .neighbors
            .ids(|it| port.is_some_and(|port| it.is_on(port)) || it.could_use(&address));
        self.follow_addresses(now, &affected, &[address]);
    }

    /// These addresses have come or gone, by themselves or with their port.
    fn follow_addresses(&mut self, now: Time, affected: &[NeighborId], addresses: &[Address]) {
        for &id in affected {
            self.relocate(now, id);
            if self.neighbors.get(id).is_some_and(|neighbor| neighbor.up.is_some()) {
                self.update_terms(id);
            }
        }
        // Which of a neighbour's next hops are on a link depends on the addresses, too.
        let asn = Some(self.config.asn);
        let numbered = addresses.iter().any(|address| !is_link_local(address.local));
        let internal = self.neighbors.ids(|it| numbered && it.settings.remote_asn == asn);
        for &id in affected.iter().chain(&internal) {
            if self.neighbors.get(id).is_some() && self.next_hops_depend_on(id, addresses) {
                self.recheck(id);
            }
        }
        for prefix in addresses.iter().flat_map(|address| address.prefixes()) {
            self.subnet_changed(prefix);
        }
        self.configure_fibs();
        if !affected.is_empty() {
            self.update_steering(now);
        }
    }

    /// Works out where the neighbour is now, and starts or ends its session to match.
    pub(super) fn relocate(&mut self, now: Time, id: NeighborId) {
        if self.phase.is_exiting() {
            return;
        }
        self.update_discovery(id);
        let link = self.locate(&self.neighbors[id]);
        let neighbor = &mut self.neighbors[id];
        let old = std::mem::replace(&mut neighbor.link, link.clone());
        neighbor.session_local.take_if(|local| !link.as_ref().is_ok_and(|it| it.local == *local));
        let speed = neighbor.port().and_then(|port| self.ports.get(port)?.speed);
        neighbor.port_speed = speed.or(neighbor.port_speed);
        if old.as_ref().ok() == link.as_ref().ok() {
            return;
        }
        if old.is_ok() {
            let reason = match &link {
                Ok(new) => {
                    format!("the session has moved, to {} from our {}", new.remote, new.local)
                }
                Err(reason) => reason.clone(),
            };
            self.neighbors[id].session.stop(now, Cause::Dropped(reason));
            self.drop_paths(now, id);
        }
        self.update_bfd(id);
        let neighbor = &mut self.neighbors[id];
        if link.is_ok() && neighbor.barred_until.is_none() {
            neighbor.session.start(now);
        }
        // A dynamic neighbour that has just been found is about to be given its connection.
        if old.is_ok() || !neighbor.is_dynamic() {
            self.drive(now, id);
        }
    }

    fn locate(&self, neighbor: &Neighbor) -> Result<Endpoints, String> {
        let (port, local, remote) = match &neighbor.peer {
            Peer::Interface(name) => {
                let (port, local) = self.link_local_end(neighbor, name)?;
                let router = neighbor.discovery.router.ok_or_else(|| {
                    format!(
                        "no router advertisement on {name} yet; check the cable, and that the \
                         neighbour is set up for an unnumbered session"
                    )
                })?;
                (port, local.into(), router.into())
            }
            Peer::LinkLocal { interface, address } => {
                let (port, local) = self.link_local_end(neighbor, interface)?;
                (port, local.into(), (*address).into())
            }
            &Peer::Address(remote) => {
                let (port, local) = self.numbered_end(neighbor, remote)?;
                (port, local, remote)
            }
            Peer::Range { .. } => return Err("a range is not a neighbour".into()),
        };
        Ok(Endpoints { port: Some(port), local, remote })
    }

    fn link_local_end(
        &self,
        neighbor: &Neighbor,
        name: &str,
    ) -> Result<(IfIndex, Ipv6Addr), String> {
        let port = self.ports.named(name).ok_or_else(|| format!("there is no port {name}"))?;
        if !port.up {
            return Err(format!("port {name} is down or has no carrier"));
        }
        let exists = |local: &Ipv6Addr| self.ports.has_on(port.index, (*local).into());
        let in_use = neighbor.session_local.and_then(link_local);
        let advertised = neighbor.discovery.from.map(|(_, source)| source);
        let local = match neighbor.settings.local_address {
            Some(configured) => link_local(configured).filter(exists),
            None => (in_use.into_iter().chain(advertised).find(exists))
                .or_else(|| self.ports.link_local(port.index)),
        };
        let local = local.ok_or_else(|| {
            format!("port {name} has no usable link-local address yet; check that IPv6 is on")
        })?;
        Ok((port.index, local))
    }

    fn numbered_end(
        &self,
        neighbor: &Neighbor,
        remote: IpAddr,
    ) -> Result<(IfIndex, IpAddr), String> {
        // A session stays where it is while it can, whichever addresses come and go around it.
        let in_use =
            neighbor.port().filter(|_| neighbor.up.is_some() || neighbor.stale_until.is_some());
        let in_use = in_use.and_then(|it| self.ports.get(it).zip(self.ports.source_on(it, remote)));
        let (port, source) = in_use.or_else(|| self.ports.towards(remote)).ok_or_else(|| {
            format!(
                "no port has a network that {remote} is on; neighbours must be directly connected"
            )
        })?;
        if !port.up {
            return Err(format!("port {} is down or has no carrier", port.name));
        }
        let in_use = neighbor.session_local.filter(|&local| self.ports.has(local));
        match neighbor.settings.local_address {
            Some(local) if !self.ports.has(local) => {
                Err(format!("its local_address {local} is on no port that is up"))
            }
            configured => Ok((port.index, configured.or(in_use).unwrap_or(source))),
        }
    }

    pub(super) fn update_discovery(&mut self, id: NeighborId) {
        let neighbor = &self.neighbors[id];
        // A neighbour with a fixed address may still be waiting to discover us.
        let name = neighbor.peer.port_name().filter(|_| !neighbor.retired);
        let from = name.and_then(|name| self.link_local_end(neighbor, name).ok());
        let old = neighbor.discovery.from;
        if old == from {
            return;
        }
        // Another source of ours on the same port does not change who is at the other end.
        let same_port = old.zip(from).is_some_and(|(old, new)| old.0 == new.0);
        let router = neighbor.discovery.router.filter(|_| same_port);
        self.neighbors[id].discovery = Discovery { from, router, ..Discovery::default() };
        for (port, _) in old.filter(|_| !same_port).into_iter().chain(from) {
            self.advertise_on(port);
        }
    }

    pub(super) fn solicit(&mut self, id: NeighborId) {
        if let Some((port, _)) = self.neighbors[id].discovery.from {
            self.advertise_on(port);
        }
    }

    /// Starts the port's search for its neighbours over, or ends it if it has none.
    ///
    /// An advertisement with no lifetime takes away the default route of each host that hears it,
    /// although another program may have given it one. So where all neighbours have fixed
    /// addresses, only the routers among them hear ours.
    fn advertise_on(&mut self, port: IfIndex) {
        let (mut source, mut lifetime) = (None, Duration::ZERO);
        let (mut everyone, mut routers) = (false, BTreeSet::new());
        for (_, neighbor) in self.neighbors.iter() {
            let Some(from) = neighbor.discovery.from.filter(|from| from.0 == port) else {
                continue;
            };
            source.get_or_insert(from.1);
            let Some(own_lifetime) = neighbor.settings.router_lifetime else { continue };
            lifetime = lifetime.max(own_lifetime);
            match neighbor.peer {
                Peer::LinkLocal { address, .. } if own_lifetime.is_zero() => {
                    _ = routers.insert(address)
                }
                _ => everyone = true,
            }
        }
        let audience = if everyone { Audience::Everyone } else { Audience::Routers(routers) };
        self.actions.push_back(match source {
            Some(source) => Action::Discover(port, Advertising { source, audience, lifetime }),
            None => Action::StopDiscovery(port),
        });
    }

    fn unnumbered_on(&self, port: IfIndex) -> Option<NeighborId> {
        self.neighbors.find(|neighbor| {
            matches!(neighbor.peer, Peer::Interface(_))
                && neighbor.discovery.from.is_some_and(|(own, _)| own == port)
        })
    }

    pub(super) fn router_advertised(&mut self, now: Time, port: IfIndex, router: Ipv6Addr) {
        let Some(id) = self.unnumbered_on(port) else { return };
        let neighbor = &mut self.neighbors[id];
        if neighbor.discovery.router == Some(router) || self.ports.has_on(port, router.into()) {
            return;
        }
        if neighbor.session.state() < State::OpenConfirm {
            neighbor.discovery.router = Some(router);
            self.relocate(now, id);
        } else if !std::mem::replace(&mut neighbor.discovery.warned_of_second, true) {
            let text =
                format!("a second router, {router}, advertises on this port, and is ignored");
            self.warn(Topic::Link, self.name(id), text);
        }
    }

    /// Takes an incoming connection. `None` means that it should just be dropped.
    pub fn accept(&mut self, now: Time, ends: Endpoints) -> Option<ConnectionId> {
        let Some(id) = self.caller(now, ends) else {
            self.connections_refused += 1;
            return None;
        };
        // A call that merely crossed ours is not worth an operator's notice.
        let key = self.neighbors[id].session.accept(now);
        if let Some(key) = key {
            self.neighbors[id].called_at = Some((key, ends.local));
        }
        self.drive(now, id);
        Some(ConnectionId::new(id, key?))
    }

    fn caller(&mut self, now: Time, ends: Endpoints) -> Option<NeighborId> {
        let scoped = is_link_local(ends.remote);
        let known = |speaker: &Speaker| {
            speaker.neighbors.find(|neighbor| {
                neighbor.link.as_ref().is_ok_and(|link| {
                    link.remote == ends.remote && (!scoped || link.port == ends.port)
                })
            })
        };
        let id = match (known(self), ends.port, ends.remote) {
            (Some(id), ..) => id,
            // Its connection shows where it is as well as an advertisement would.
            (None, Some(port), IpAddr::V6(router)) if scoped => {
                self.router_advertised(now, port, router);
                known(self)?
            }
            (None, ..) => self.add_dynamic(now, ends)?,
        };
        let wrong_end =
            self.neighbors[id].settings.local_address.is_some_and(|it| it != ends.local);
        if wrong_end {
            self.drive(now, id);
        }
        (!wrong_end).then_some(id)
    }

    fn add_dynamic(&mut self, now: Time, ends: Endpoints) -> Option<NeighborId> {
        let peer = Peer::Address(ends.remote);
        let (settings, max) = range_for(&self.config, ends.remote)?;
        let members = self.neighbors.ids(|neighbor| neighbor.settings.peer == settings.peer);
        if members.len() >= max || self.neighbors.find(|it| it.peer == peer).is_some() {
            return None;
        }
        Some(self.add_neighbor(now, peer, Rc::new(settings.clone()), Some(ends.local)))
    }
}
