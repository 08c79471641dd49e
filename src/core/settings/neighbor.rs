//! One neighbor's resolved settings.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use super::{BGP_PORT, LocalAs, Secret};
use crate::policy::Policy;
use crate::types::{Asn, PerFamily, Role, Speed};
use crate::wire::LinkLocalForm;
use crate::wire::bandwidth::BandwidthForm;

/// Who a neighbor is. Its `Display` is the name that commands show and take.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Peer {
    /// Whoever sends router advertisements on this port.
    Interface(String),
    Address(IpAddr),
    /// Tenants may have the same addresses.
    InVrf {
        vrf: String,
        address: IpAddr,
    },
    LinkLocal {
        interface: String,
        address: Ipv6Addr,
    },
    /// Up to `max` dynamic neighbors that dial in from this prefix.
    Range {
        prefix: IpNet,
        max: usize,
    },
}

impl Peer {
    /// What stays the same over a reload. A dynamic prefix is the same neighbor when its cap changes.
    pub fn identity(&self) -> Peer {
        match *self {
            Peer::Range { prefix, .. } => Peer::Range { prefix, max: 0 },
            _ => self.clone(),
        }
    }

    pub fn port_name(&self) -> Option<&str> {
        match self {
            Peer::Interface(name) | Peer::LinkLocal { interface: name, .. } => Some(name),
            Peer::Address(_) | Peer::InVrf { .. } | Peer::Range { .. } => None,
        }
    }

    /// Its address, if that is fixed and not link-local.
    pub fn routable_address(&self) -> Option<IpAddr> {
        match *self {
            Peer::Address(address) | Peer::InVrf { address, .. } => Some(address),
            _ => None,
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Peer::Interface(interface) => f.write_str(interface),
            Peer::Address(address) => address.fmt(f),
            Peer::InVrf { vrf, address } => write!(f, "{address}%{vrf}"),
            Peer::LinkLocal { interface, address } => write!(f, "{address}%{interface}"),
            Peer::Range { prefix, .. } => prefix.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timers {
    pub keepalive: Duration,
    /// Whole seconds: zero for none, or 3 to 65535.
    pub hold: Duration,
    pub connect_retry: Duration,
    pub send_hold: Duration,
}

impl Default for Timers {
    fn default() -> Self {
        Timers {
            keepalive: Duration::from_secs(3),
            hold: Duration::from_secs(9),
            connect_retry: Duration::from_millis(250),
            send_hold: Duration::from_secs(60),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bfd {
    pub interval: Duration,
    pub multiplier: u8,
}

impl Default for Bfd {
    fn default() -> Self {
        Bfd { interval: Duration::from_millis(100), multiplier: 3 }
    }
}

/// A default route that we make up for a neighbor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DefaultRoute {
    pub families: PerFamily<bool>,
    /// It is sent only while this accepts one of our routes of the same family.
    pub condition: Option<Arc<Policy>>,
}

impl DefaultRoute {
    pub const ALWAYS: DefaultRoute =
        DefaultRoute { families: PerFamily([true; 2]), condition: None };
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbor {
    pub peer: Peer,
    pub role: Role,
    /// The VRF whose routes it exchanges.
    pub vrf: Option<String>,
    /// None takes any ASN but our own. Our own makes the session iBGP.
    pub remote_asn: Option<Asn>,
    pub local_as: Option<LocalAs>,
    pub as_override: bool,
    /// It is to have no session, and is told this.
    pub shutdown: Option<String>,
    /// The TCP port that we dial.
    pub port: u16,
    pub description: Option<String>,
    pub expect_host: Option<String>,
    pub local_address: Option<IpAddr>,
    /// It may be beyond a router, and our packets get this TTL.
    pub multihop: Option<u8>,
    /// Whether ADD-PATH is offered, in both directions.
    pub add_path: bool,
    pub passive: bool,
    pub families: PerFamily<bool>,
    pub evpn: bool,
    /// It exchanges notices of dead links.
    pub link_state: bool,
    pub timers: Timers,
    pub bfd: Option<Bfd>,
    /// With None, an external neighbor gets nothing through and any other everything.
    pub import: Option<Arc<Policy>>,
    pub export: Option<Arc<Policy>>,
    pub max_prefixes: Option<usize>,
    /// Of each family, after the import policy.
    pub max_accepted_prefixes: Option<usize>,
    pub md5_key: Option<Secret>,
    pub ttl_security: bool,
    /// How often our own ASN may stand in a received path.
    pub allowas_in: u8,
    /// Hold back the routes whose path has this neighbor's ASN.
    pub check_peer_asn_in_path: bool,
    pub default_originate: Option<DefaultRoute>,
    /// False accepts only what the neighbor itself originates.
    pub transit: bool,
    /// None takes the port's speed.
    pub bandwidth: Option<Speed>,
    pub drained: bool,
    /// Whether its link is measured, and drained while it is bad.
    pub quarantine: bool,
    /// That of our router advertisements on its port. None sends none.
    pub router_lifetime: Option<Duration>,
    pub prefer_global_next_hop: bool,
    pub link_local_next_hop: LinkLocalForm,
    pub link_bandwidth: BandwidthForm,
}

impl Neighbor {
    pub fn new(peer: Peer, role: Role) -> Neighbor {
        let dynamic = matches!(peer, Peer::Range { .. });
        let multihop = (role.is_reflection() && peer.port_name().is_none()).then_some(u8::MAX);
        Neighbor {
            peer,
            role,
            remote_asn: None,
            multihop,
            add_path: role.is_reflection(),
            local_as: None,
            as_override: false,
            shutdown: None,
            port: BGP_PORT,
            description: None,
            expect_host: None,
            local_address: None,
            passive: dynamic,
            vrf: None,
            evpn: false,
            link_state: false,
            families: PerFamily([true; 2]),
            timers: Timers::default(),
            bfd: None,
            import: None,
            export: None,
            max_prefixes: None,
            max_accepted_prefixes: None,
            md5_key: None,
            ttl_security: false,
            allowas_in: 0,
            check_peer_asn_in_path: true,
            default_originate: None,
            transit: !dynamic || role.is_reflection(),
            bandwidth: None,
            drained: false,
            quarantine: !dynamic && multihop.is_none(),
            router_lifetime: Some(Duration::ZERO),
            prefer_global_next_hop: false,
            link_local_next_hop: LinkLocalForm::default(),
            link_bandwidth: BandwidthForm::default(),
        }
    }

    /// The session of a relay may carry nothing but notices.
    pub fn carries_routes(&self) -> bool {
        self.families.any() || self.evpn
    }

    /// Whether a session with this ASN is iBGP.
    pub fn is_internal(&self, theirs: Asn, ours: Asn) -> bool {
        theirs == ours && self.local_as.is_none()
    }

    /// Whether a reload to `new` has to end this neighbor's session. A change of the node's ASN
    /// or router id ends every session, and a lowered limit ends those that are over it.
    pub fn needs_reset(&self, new: &Neighbor) -> bool {
        self.updated_in_session(new) != *new
    }

    /// As much of `new` as can be had without a reset.
    pub fn updated_in_session(&self, new: &Neighbor) -> Neighbor {
        let local_asn = |neighbor: &Neighbor| neighbor.local_as.map(|it| it.asn);
        Neighbor {
            role: self.role,
            remote_asn: self.remote_asn,
            local_as: if local_asn(self) == local_asn(new) { new.local_as } else { self.local_as },
            port: self.port,
            local_address: self.local_address,
            multihop: self.multihop,
            add_path: self.add_path,
            passive: self.passive,
            families: self.families,
            evpn: self.evpn,
            link_state: self.link_state,
            vrf: self.vrf.clone(),
            timers: self.timers,
            md5_key: self.md5_key.clone(),
            ttl_security: self.ttl_security,
            ..new.clone()
        }
    }
}
