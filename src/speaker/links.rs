//! Finds each neighbour on the ports as they come and go, and matches incoming connections to them.

use std::net::{IpAddr, Ipv6Addr};
use std::rc::Rc;

use super::Speaker;
use super::event::{Action, ConnectionId, Endpoints, Port, Topic};
use super::neighbor::{Discovery, Neighbor};
use crate::config::{self, Config, Peer};
use crate::fib::kernel::Audit;
use crate::session::{Cause, State};
use crate::types::{IfIndex, NeighborId, Time, is_link_local};

impl Neighbor {
    fn depends_on(&self, port: &Port) -> bool {
        self.port() == Some(port.index)
            || self.peer.port_name() == Some(&port.name)
            || self.settings.local_address.is_some_and(|address| port.has(address))
            || matches!(self.peer, Peer::Address(address) if port.network_of(address).is_some())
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
        let old = self.ports.replace(index, port.clone());
        if old != port {
            let versions = || old.iter().chain(&port);
            let is_up = |port: &Option<Port>| port.as_ref().is_some_and(|port| port.up);
            let affected = self.neighbors.ids(|it| versions().any(|port| it.depends_on(port)));
            if is_up(&old) != is_up(&port) && !affected.is_empty() {
                let name = versions().last().map(|port| port.name.clone());
                self.note(Topic::Link, name, if is_up(&port) { "up" } else { "down" }.into());
            }
            for &id in &affected {
                self.relocate(now, id);
            }
            // Next hops, theirs and ours, depend on the addresses.
            let asn = Some(self.config.asn);
            let numbered =
                versions().flat_map(|port| &port.addresses).any(|it| !is_link_local(it.addr()));
            let internal = self.neighbors.ids(|it| numbered && it.settings.remote_asn == asn);
            for id in affected.into_iter().chain(internal) {
                if self.neighbors.get(id).is_some_and(|it| it.up.is_some()) {
                    self.recheck(id);
                    self.update_terms(id);
                }
            }
            self.originate_from_port(index);
            self.configure_fibs();
            self.update_steering(now);
        }
        // The kernel drops nexthops with a carrier, and IPv6 discard routes with the loopback,
        // and tells nobody.
        if old.is_some_and(|old| old.loopback) && !self.config.aggregates.is_empty() {
            self.fib.disturbed(Audit::Everything);
        }
        for fib in self.fibs_mut().filter(|fib| fib.uses(|gateway| gateway.port == index)) {
            fib.disturbed(Audit::Nexthops);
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
        let is_ours_to_choose = neighbor.settings.local_address.is_none();
        neighbor.chosen_local = link.as_ref().ok().filter(|_| is_ours_to_choose).map(|it| it.local);
        let speed = neighbor.port().and_then(|port| self.ports.get(port)?.speed);
        neighbor.port_speed = speed.or(neighbor.port_speed);
        if old.as_ref().ok() == link.as_ref().ok() {
            return;
        }
        if old.is_ok() {
            let reason = link.clone().err().unwrap_or_else(|| "its address has changed".into());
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
        let in_use = neighbor.chosen_local.filter(|&it| port.has(it));
        let local = match neighbor.settings.local_address.or(in_use) {
            Some(IpAddr::V6(local)) => port.has(local.into()).then_some(local),
            _ => port.link_local(),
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
        let found = self.ports.towards(remote).and_then(|it| Some((it, it.network_of(remote)?.1)));
        let (port, on_network) = found.ok_or_else(|| {
            format!(
                "no port has a network that {remote} is on; neighbours must be directly connected"
            )
        })?;
        if !port.up {
            return Err(format!("port {} is down or has no carrier", port.name));
        }
        let in_use = neighbor.chosen_local.filter(|&it| port.has(it));
        match neighbor.settings.local_address {
            Some(local) if !self.ports.has(local) => {
                Err(format!("its local_address {local} is on no port that is up"))
            }
            configured => Ok((port.index, configured.or(in_use).unwrap_or(on_network))),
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
        self.neighbors[id].discovery = Discovery { from, ..Discovery::default() };
        if let Some((port, _)) = old
            && self.neighbors.find(|it| it.discovery.from.is_some_and(|it| it.0 == port)).is_none()
        {
            self.actions.push_back(Action::StopDiscovery(port));
        }
        self.solicit(id);
    }

    pub(super) fn solicit(&mut self, id: NeighborId) {
        if let Some((port, source)) = self.neighbors[id].discovery.from {
            self.actions.push_back(Action::Discover(port, source));
        }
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
        if neighbor.discovery.router == Some(router) {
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
            (None, ..) => self.add_dynamic(now, ends.remote)?,
        };
        let wrong_end =
            self.neighbors[id].settings.local_address.is_some_and(|it| it != ends.local);
        if wrong_end {
            self.drive(now, id);
        }
        (!wrong_end).then_some(id)
    }

    fn add_dynamic(&mut self, now: Time, address: IpAddr) -> Option<NeighborId> {
        let peer = Peer::Address(address);
        let (settings, max) = range_for(&self.config, address)?;
        let members = self.neighbors.ids(|neighbor| neighbor.settings.peer == settings.peer);
        if members.len() >= max || self.neighbors.find(|it| it.peer == peer).is_some() {
            return None;
        }
        Some(self.add_neighbor(now, peer, Rc::new(settings.clone())))
    }
}
