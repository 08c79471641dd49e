//! Where a neighbor is: on which port, at which address, and which of ours we talk to it from.

use std::net::{IpAddr, Ipv6Addr};

use crate::nexthop::{Address, Gateway, Port, Ports};
use crate::settings::{self, Peer};
use crate::types::{Endpoints, Family, IfIndex, RouterId, Speed, link_local};

pub struct Location {
    /// For a dynamic neighbor its address, where its settings have the range.
    pub peer: Peer,
    /// The ends of its session, or why it cannot have one.
    ends: Result<Endpoints, String>,
    /// Our end of the latest session. It stays our end for as long as that address exists.
    local_in_use: Option<IpAddr>,
    /// The port and address of our router advertisements, for a neighbor that names a port.
    advertised_from: Option<(IfIndex, Ipv6Addr)>,
    /// The router that has advertised itself on that port.
    router: Option<Ipv6Addr>,
    /// The last known speed of its port. A port without carrier reports none.
    port_speed: Option<Speed>,
    last_port: Option<IfIndex>,
}

impl Location {
    /// `called` is the address of ours that a dynamic neighbor has connected to.
    pub(super) fn new(peer: Peer, called: Option<IpAddr>) -> Location {
        Location {
            peer,
            ends: Err(String::new()),
            local_in_use: called,
            advertised_from: None,
            router: None,
            port_speed: None,
            last_port: None,
        }
    }

    pub fn ends(&self) -> Result<Endpoints, &str> {
        self.ends.as_ref().copied().map_err(String::as_str)
    }

    pub fn port(&self) -> Option<IfIndex> {
        self.ends().ok()?.port
    }

    /// Its port, if that is up, even while the neighbor has yet to be discovered.
    pub fn cabled_port(&self) -> Option<IfIndex> {
        self.port().or(self.advertised_from.map(|(port, _)| port))
    }

    /// Its port, even while that is down.
    pub fn last_port(&self) -> Option<IfIndex> {
        self.last_port
    }

    pub fn gateway(&self) -> Option<Gateway> {
        Some(Gateway { port: self.port()?, address: self.ends().ok()?.remote })
    }

    pub(super) fn advertised_from(&self) -> Option<(IfIndex, Ipv6Addr)> {
        self.advertised_from
    }

    pub(super) fn router(&self) -> Option<Ipv6Addr> {
        self.router
    }

    pub(super) fn port_speed(&self) -> Option<Speed> {
        self.port_speed
    }

    pub(super) fn is_on(&self, port: &Port) -> bool {
        self.port() == Some(port.index) || self.peer.port_name() == Some(&port.name)
    }

    /// Whether the address is or could be our end of the session.
    pub(super) fn could_use(&self, address: &Address, settings: &settings::Neighbor) -> bool {
        settings.local_address.or(self.local_in_use) == Some(address.local)
            || self.peer.routable_address().is_some_and(|remote| address.subnet.contains(&remote))
            || settings.multihop.is_some()
                && self.ends().ok().is_none_or(|ends| ends.local == address.local)
    }

    pub(super) fn set_router(&mut self, router: Ipv6Addr) {
        self.router = Some(router);
    }

    /// A session has come up. If the neighbor dialed, `called` is our address that it chose, which
    /// may be another than we would have dialed from.
    pub(super) fn settle(&mut self, called: Option<IpAddr>) -> Option<Endpoints> {
        let ends = self.ends.as_mut().ok()?;
        ends.local = called.unwrap_or(ends.local);
        self.local_in_use = Some(ends.local);
        Some(*ends)
    }

    /// The neighbor is no longer wanted.
    pub(super) fn clear(&mut self) {
        (self.ends, self.advertised_from) = (Err("it is no longer configured".into()), None);
    }

    /// Works out where the neighbor is now. One that `has_routes` stays on its port while it can.
    pub(super) fn update(
        &mut self,
        ports: &Ports,
        settings: &settings::Neighbor,
        router_id: RouterId,
        has_routes: bool,
    ) {
        // A neighbor with a fixed address is sent advertisements too: it may have to discover us.
        let own_end = self.peer.port_name().map(|name| self.link_local_end(ports, settings, name));
        let advertised_from = own_end.clone().and_then(Result::ok);
        if advertised_from.map(|it| it.0) != self.advertised_from.map(|it| it.0) {
            self.router = None;
        }
        self.advertised_from = advertised_from;

        let ends = |port, local, remote| Endpoints { port: Some(port), local, remote };
        self.ends = match (&self.peer, own_end) {
            (_, Some(Err(reason))) => Err(reason),
            (Peer::LinkLocal { address, .. }, Some(Ok((port, local)))) => {
                Ok(ends(port, local.into(), (*address).into()))
            }
            (peer, Some(Ok((port, local)))) => match self.router {
                Some(router) => Ok(ends(port, local.into(), router.into())),
                None => Err(format!(
                    "no router advertisement on {peer} yet; check the cable, and that the \
                     neighbor is set up for an unnumbered session"
                )),
            },
            (&Peer::Address(remote), None) if settings.multihop.is_some() => self
                .multihop_end(ports, settings, router_id, remote)
                .map(|local| Endpoints { port: None, local, remote }),
            (&Peer::Address(remote) | &Peer::InVrf { address: remote, .. }, None) => self
                .numbered_end(ports, settings, remote, has_routes)
                .map(|(port, local)| ends(port, local, remote)),
            (_, None) => Err("a range is not a neighbor".into()),
        };
        if self.local_in_use != self.ends().ok().map(|ends| ends.local) {
            self.local_in_use = None;
        }
        self.port_speed = self.port().and_then(|port| ports.get(port)?.speed).or(self.port_speed);
        self.last_port = self.cabled_port().or(self.last_port);
    }

    fn link_local_end(
        &self,
        ports: &Ports,
        settings: &settings::Neighbor,
        name: &str,
    ) -> Result<(IfIndex, Ipv6Addr), String> {
        let port = ports.named(name).ok_or_else(|| format!("there is no port {name}"))?;
        if !port.up {
            return Err(format!("port {name} is down or has no carrier"));
        }
        let exists = |local: &Ipv6Addr| ports.has_on(port.index, (*local).into());
        let in_use = self.local_in_use.and_then(link_local);
        let advertised = self.advertised_from.map(|(_, source)| source);
        let local = match settings.local_address {
            Some(configured) => link_local(configured).filter(exists),
            None => in_use
                .into_iter()
                .chain(advertised)
                .find(exists)
                .or_else(|| ports.link_local(port.index)),
        };
        let local = local.ok_or_else(|| {
            format!("port {name} has no usable link-local address yet; check that IPv6 is on")
        })?;
        Ok((port.index, local))
    }

    /// A loopback, so that the session outlasts any one link.
    fn multihop_end(
        &self,
        ports: &Ports,
        settings: &settings::Neighbor,
        router_id: RouterId,
        remote: IpAddr,
    ) -> Result<IpAddr, String> {
        let family = Family::of_address(remote);
        let router_id = remote.is_ipv4().then_some(router_id.0.into());
        match settings.local_address {
            Some(local) if ports.has(local) => Ok(local),
            Some(local) => Err(format!("its local_address {local} is on no port that is up")),
            None => [self.local_in_use, router_id].into_iter().flatten().find(|&local| ports.has(local))
                .or_else(|| ports.loopback_address(family))
                .ok_or_else(|| format!("a multihop session needs a local_address, or an {family} address on the loopback")),
        }
    }

    fn numbered_end(
        &self,
        ports: &Ports,
        settings: &settings::Neighbor,
        remote: IpAddr,
        has_routes: bool,
    ) -> Result<(IfIndex, IpAddr), String> {
        let present_port = if has_routes { self.port() } else { None };
        let as_before =
            present_port.and_then(|port| ports.get(port).zip(ports.source_on(port, remote)));
        let (port, source) = as_before.or_else(|| ports.towards(remote)).ok_or_else(|| {
            format!(
                "no port has a network that {remote} is on; if it is beyond a router, set `multihop`"
            )
        })?;
        if !port.up {
            return Err(format!("port {} is down or has no carrier", port.name));
        }
        let in_use = self.local_in_use.filter(|&local| ports.has(local));
        match settings.local_address {
            Some(local) if !ports.has(local) => {
                Err(format!("its local_address {local} is on no port that is up"))
            }
            configured => Ok((port.index, configured.or(in_use).unwrap_or(source))),
        }
    }
}
