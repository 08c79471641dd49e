//! The small values that every layer shares.

mod pace;
mod speed;
mod text;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub use self::pace::{Pace, Slice};
pub use self::speed::Speed;
pub use self::text::printable;

/// An autonomous system number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Asn(pub u32);

impl Asn {
    /// Stands in for a 4-byte ASN where only two bytes fit (RFC 6793).
    pub const TRANS: Asn = Asn(23456);

    /// RFC 6996.
    pub fn is_private(self) -> bool {
        matches!(self.0, 64512..=65534 | 4_200_000_000..=4_294_967_294)
    }
}

impl fmt::Display for Asn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Asn {
    type Err = String;

    /// Reads asplain or asdot (RFC 5396), and refuses the numbers that no speaker may use.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let number = match text.split_once('.') {
            Some((high, low)) => Option::zip(high.parse::<u16>().ok(), low.parse::<u16>().ok())
                .map(|(high, low)| u32::from(high) << 16 | u32::from(low)),
            None => text.parse().ok(),
        };
        match number.map(Asn) {
            Some(asn @ (Asn(0 | 65535 | u32::MAX) | Asn::TRANS)) => {
                Err(format!("AS {asn} is reserved"))
            }
            Some(asn) => Ok(asn),
            None => Err(format!(
                "{text:?} is not an AS number: write 1 to 4294967294, or asdot such as 64086.59905"
            )),
        }
    }
}

/// A BGP identifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RouterId(pub Ipv4Addr);

impl RouterId {
    /// The /32 that has just this address.
    pub fn host_route(self) -> IpNet {
        IpAddr::V4(self.0).into()
    }

    pub fn of_host_route(prefix: &IpNet) -> Option<RouterId> {
        match prefix {
            IpNet::V4(prefix) if prefix.prefix_len() == 32 => Some(RouterId(prefix.addr())),
            _ => None,
        }
    }
}

impl fmt::Display for RouterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A unicast address family. EVPN and link-state have flags of their own.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    Ipv4,
    Ipv6,
}

impl Family {
    pub const ALL: [Family; 2] = [Family::Ipv4, Family::Ipv6];

    pub fn of(prefix: &IpNet) -> Family {
        match prefix {
            IpNet::V4(_) => Family::Ipv4,
            IpNet::V6(_) => Family::Ipv6,
        }
    }

    pub fn of_address(address: IpAddr) -> Family {
        Family::of(&address.into())
    }

    pub fn default_route(self) -> IpNet {
        match self {
            Family::Ipv4 => IpNet::V4(Default::default()),
            Family::Ipv6 => IpNet::V6(Default::default()),
        }
    }
}

/// Reads a prefix, which must have no host bits set.
pub fn parse_prefix(text: &str) -> Result<IpNet, String> {
    match text.parse::<IpNet>() {
        Ok(prefix) if prefix == prefix.trunc() => Ok(prefix),
        Ok(prefix) => Err(format!(
            "{text} has host bits set: write {}, or {} for the one address",
            prefix.trunc(),
            IpNet::from(prefix.addr())
        )),
        Err(_) => Err(format!("{text:?} is not a prefix such as 10.0.0.0/24 or fd00::/64")),
    }
}

/// The address, if it is an IPv6 link-local one.
pub fn link_local(address: IpAddr) -> Option<Ipv6Addr> {
    match address {
        IpAddr::V6(address) if address.is_unicast_link_local() => Some(address),
        _ => None,
    }
}

pub fn is_link_local(address: IpAddr) -> bool {
    link_local(address).is_some()
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Family::Ipv4 => "ipv4",
            Family::Ipv6 => "ipv6",
        })
    }
}

/// One value for each address family.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PerFamily<T>(pub [T; 2]);

impl<T> PerFamily<T> {
    pub fn from_fn(value: impl FnMut(Family) -> T) -> Self {
        PerFamily(Family::ALL.map(value))
    }
}

impl PerFamily<bool> {
    /// The families that are set.
    pub fn iter(self) -> impl Iterator<Item = Family> {
        Family::ALL.into_iter().filter(move |&family| self[family])
    }

    pub fn any(self) -> bool {
        self.0.contains(&true)
    }
}

impl<T> std::ops::Index<Family> for PerFamily<T> {
    type Output = T;

    fn index(&self, family: Family) -> &T {
        &self.0[family as usize]
    }
}

impl<T> std::ops::IndexMut<Family> for PerFamily<T> {
    fn index_mut(&mut self, family: Family) -> &mut T {
        &mut self.0[family as usize]
    }
}

/// An Ethernet address.
pub type Mac = [u8; 6];

/// The kernel's index of a network interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct IfIndex(pub u32);

/// The two ends of a TCP connection or BFD session. IPv4 is never in IPv6-mapped form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoints {
    /// The scope of link-local addresses. When dialling and for BFD, `None` means multihop. For an
    /// accepted connection, it is `None` unless that is link-local or in a VRF.
    pub port: Option<IfIndex>,
    pub local: IpAddr,
    pub remote: IpAddr,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortCounters {
    pub sent_bytes: u64,
    pub drops: u64,
    pub queued_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// One tier up: a leaf's spine.
    Uplink,
    /// One tier down: a spine's leaf, or a leaf's host.
    Downlink,
    /// In the fabric, with no tier between us.
    Lateral,
    /// A spine of another group of a Dragonfly+.
    Global,
    /// Outside the fabric. Nothing is exchanged without a policy (RFC 8212).
    External,
    /// A route reflector. It is sent our own routes, and sends us those of the other switches.
    Reflector,
    /// We are its route reflector.
    Client,
}

impl Role {
    /// Whether the session is one between a reflector and a client, and so says nothing of a link.
    pub fn is_reflection(self) -> bool {
        matches!(self, Role::Reflector | Role::Client)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Role::Uplink => "uplink",
            Role::Downlink => "downlink",
            Role::Lateral => "lateral",
            Role::Global => "global",
            Role::External => "external",
            Role::Reflector => "reflector",
            Role::Client => "client",
        })
    }
}

/// A neighbor's slot in the speaker. Slots are dense, and used again once they are free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NeighborId(pub u32);

impl From<u32> for NeighborId {
    fn from(number: u32) -> NeighborId {
        NeighborId(number)
    }
}

impl From<NeighborId> for u32 {
    fn from(id: NeighborId) -> u32 {
        id.0
    }
}

impl NeighborId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A moment on the caller's monotonic clock, real or simulated, counted from an arbitrary start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time {
    micros: u64,
}

impl Time {
    pub const START: Time = Time { micros: 0 };
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, span: Duration) -> Time {
        let span = u64::try_from(span.as_micros()).unwrap_or(u64::MAX);
        Time { micros: self.micros.saturating_add(span) }
    }
}

impl Sub for Time {
    type Output = Duration;

    /// Zero when `earlier` is in fact later.
    fn sub(self, earlier: Time) -> Duration {
        Duration::from_micros(self.micros.saturating_sub(earlier.micros))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asdot_keeps_trailing_zeros() {
        let read = ["65000.1", "65000.10", "65000.100"].map(|text| text.parse());
        assert_eq!(read, [4259840001, 4259840010, 4259840100].map(|n| Ok(Asn(n))));
    }

    #[test]
    fn reserved_and_malformed_asns_are_refused() {
        for text in ["0", "23456", "65535", "4294967295", "4294967296", "1.65536", "1.2.3", "x"] {
            assert!(text.parse::<Asn>().is_err(), "{text}");
        }
    }
}
