//! EVPN routes on the wire (RFC 7432, 8365, 9136).
//!
//! Only type 5, an IP prefix, is understood. Of every type we know which bytes name the route and
//! which only describe it, so that a spine can pass it on unchanged and withdraw it again.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;
use std::str::FromStr;

use bytes::{BufMut, BytesMut};
use ipnet::IpNet;
use smallvec::SmallVec;

use super::{ExtendedCommunity, NextHopField};
use crate::types::{Family, Mac};

pub(super) const AFI: u16 = 25;
pub(super) const SAFI: u8 = 70;

const ETHERNET_AUTO_DISCOVERY: u8 = 1;
const MAC_ADVERTISEMENT: u8 = 2;
const IP_PREFIX: u8 = 5;

/// The Ethernet segment identifier follows the route distinguisher.
const SEGMENT: Range<usize> = 8..18;
const LABEL: usize = 3;

/// Keeps the equal prefixes of different tenants and switches apart (RFC 4364 4.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RouteDistinguisher(pub u64);

impl RouteDistinguisher {
    pub fn of_address(address: Ipv4Addr, number: u16) -> Self {
        Self(1 << 48 | u64::from(address.to_bits()) << 16 | u64::from(number))
    }
}

/// Its three kinds are written as those of a route target are.
impl fmt::Display for RouteDistinguisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = ExtendedCommunity((self.0 >> 48) << 56 | 2 << 48 | self.0 & 0xffff_ffff_ffff);
        match target.to_string().strip_prefix("rt:").filter(|_| self.0 >> 56 == 0) {
            Some(text) => f.pad(text),
            None => write!(f, "{:#018x}", self.0),
        }
    }
}

impl FromStr for RouteDistinguisher {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ExtendedCommunity(target) = format!("rt:{text}").parse().map_err(|_| {
            format!("{text:?} is not a route distinguisher: write 10.0.0.1:7 or 65000:7")
        })?;
        Ok(Self((target >> 56) << 48 | target & 0xffff_ffff_ffff))
    }
}

/// An extended community that says which VRFs take a route, written with or without `rt:`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteTarget(pub ExtendedCommunity);

impl FromStr for RouteTarget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let community = text.parse().or_else(|_| format!("rt:{text}").parse::<ExtendedCommunity>());
        let target = community.ok().filter(|it| it.is_route_target()).map(RouteTarget);
        target.ok_or_else(|| format!("{text:?} is not a route target: write 65000:7 or 10.0.0.1:7"))
    }
}

/// The bytes that name a route, after its type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RouteKey(SmallVec<[u8; 32]>);

/// The other bytes of a route, such as its VNI.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Details(SmallVec<[u8; 32]>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EvpnRoute {
    pub key: RouteKey,
    pub details: Details,
}

/// What an UPDATE has for this family.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EvpnUpdate {
    pub withdrawn: Vec<RouteKey>,
    pub announced: Vec<EvpnRoute>,
    pub next_hop: Option<IpAddr>,
    pub is_end_of_rib: bool,
}

impl RouteKey {
    pub fn of_prefix(distinguisher: RouteDistinguisher, prefix: IpNet) -> RouteKey {
        let mut key = SmallVec::from_slice(&[IP_PREFIX]);
        key.extend(distinguisher.0.to_be_bytes());
        // The Ethernet tag is 0.
        key.extend([0, 0, 0, 0, prefix.prefix_len()]);
        match prefix.addr() {
            IpAddr::V4(address) => key.extend(address.octets()),
            IpAddr::V6(address) => key.extend(address.octets()),
        }
        RouteKey(key)
    }

    pub fn route_type(&self) -> u8 {
        self.0[0]
    }

    pub fn distinguisher(&self) -> Option<RouteDistinguisher> {
        Some(RouteDistinguisher(u64::from_be_bytes(*self.0[1..].first_chunk()?)))
    }

    /// `None` unless it is of type 5.
    pub fn prefix(&self) -> Option<IpNet> {
        let [IP_PREFIX, _, _, _, _, _, _, _, _, _, _, _, _, length, ref address @ ..] = self.0[..]
        else {
            return None;
        };
        let ipv4 = <[u8; 4]>::try_from(address).map(IpAddr::from);
        let address = ipv4.or_else(|_| <[u8; 16]>::try_from(address).map(IpAddr::from)).ok()?;
        Some(IpNet::new(address, length).ok()?.trunc())
    }

    /// The route as it is withdrawn: with zeros for all that does not name it.
    pub(super) fn with_zeros(&self) -> EvpnRoute {
        let size = match (self.route_type(), self.prefix()) {
            (_, Some(prefix)) => SEGMENT.len() + usize::from(prefix.max_prefix_len() / 8) + LABEL,
            (ETHERNET_AUTO_DISCOVERY, _) => LABEL,
            (MAC_ADVERTISEMENT, _) => SEGMENT.len() + LABEL,
            (route_type, _) => multicast_details(route_type),
        };
        EvpnRoute { key: self.clone(), details: Details(SmallVec::from_elem(0, size)) }
    }
}

/// How many bytes at the end of a multicast route are no part of its key (RFC 9251 9).
fn multicast_details(route_type: u8) -> usize {
    match route_type {
        6 | 7 => 1,
        8 => 6,
        _ => 0,
    }
}

fn has_segment_outside_key(route_type: u8) -> bool {
    matches!(route_type, MAC_ADVERTISEMENT | IP_PREFIX)
}

impl Details {
    /// Those of a prefix that is reached by a VNI and a router's MAC alone (RFC 9136 4.4.1).
    pub fn of_prefix(family: Family, vni: u32) -> Details {
        let gateway = usize::from(family.default_route().max_prefix_len() / 8);
        let mut details = SmallVec::from_elem(0, SEGMENT.len() + gateway);
        details.extend_from_slice(&vni.to_be_bytes()[1..]);
        Details(details)
    }

    /// For a route of type 5. `None` if it also names a segment or a gateway address.
    pub fn plain_vni(&self) -> Option<u32> {
        let (overlay_index, &[a, b, c]) = self.0.split_last_chunk()?;
        overlay_index.iter().all(|&byte| byte == 0).then(|| u32::from_be_bytes([0, a, b, c]))
    }
}

impl EvpnRoute {
    /// `None` if it is not of the length that its type calls for.
    fn read(route_type: u8, body: &[u8]) -> Option<EvpnRoute> {
        let key_end = match (route_type, body.len()) {
            (ETHERNET_AUTO_DISCOVERY, 25) => 22,
            (MAC_ADVERTISEMENT, length) => {
                let address = *body.get(29).filter(|bits| matches!(bits, 0 | 32 | 128))?;
                let end = 30 + usize::from(address / 8);
                [end + LABEL, end + 2 * LABEL].contains(&length).then_some(end)?
            }
            (IP_PREFIX, 34) if body[22] <= 32 => 27,
            (IP_PREFIX, 58) if body[22] <= 128 => 39,
            (ETHERNET_AUTO_DISCOVERY | IP_PREFIX, _) => return None,
            (_, length) => length.checked_sub(multicast_details(route_type))?,
        };
        let segment = if has_segment_outside_key(route_type) { SEGMENT } else { 0..0 };
        let joined = |parts: &[&[u8]]| parts.iter().copied().flatten().copied().collect();
        Some(EvpnRoute {
            key: RouteKey(joined(&[
                &[route_type],
                &body[..segment.start],
                &body[segment.end..key_end],
            ])),
            details: Details(joined(&[&body[segment], &body[key_end..]])),
        })
    }

    pub(super) fn size(&self) -> usize {
        1 + self.key.0.len() + self.details.0.len()
    }

    pub(super) fn write(&self, out: &mut BytesMut) {
        let (route_type, key) = (self.key.route_type(), &self.key.0[1..]);
        let segment = if has_segment_outside_key(route_type) { SEGMENT } else { 0..0 };
        let ((head, rest), (segment, tail)) =
            (key.split_at(segment.start), self.details.0.split_at(segment.len()));
        out.put_slice(&[route_type, (self.size() - 2) as u8]);
        [head, segment, rest, tail].into_iter().for_each(|part| out.put_slice(part));
    }
}

/// `None` if the field cannot be cut into routes. One that is only wrong inside is left out.
pub(super) fn decode(mut field: &[u8]) -> Option<Vec<EvpnRoute>> {
    let mut routes = Vec::new();
    while !field.is_empty() {
        let (&[route_type, length], rest) = field.split_first_chunk()?;
        let body;
        (body, field) = rest.split_at_checked(length.into())?;
        routes.extend(EvpnRoute::read(route_type, body));
    }
    Some(routes)
}

/// `None` if its length is wrong. The inner value is `None` for an address that no host can have.
pub(super) fn decode_next_hop(field: &[u8]) -> Option<Option<IpAddr>> {
    Some(NextHopField::decode(field, Family::Ipv4)?.global)
}

/// The extended communities that EVPN gives a meaning.
impl ExtendedCommunity {
    /// The encapsulation is VXLAN (RFC 9012 4.1, RFC 8365 5.1.3).
    pub const VXLAN: Self = Self(0x030c_0000_0000_0008);
    const ROUTER_MAC: u64 = 0x0603;

    /// RFC 9135 8.1.
    pub fn router_mac([a, b, c, d, e, f]: Mac) -> Self {
        Self(Self::ROUTER_MAC << 48 | u64::from_be_bytes([0, 0, a, b, c, d, e, f]))
    }

    pub fn as_router_mac(self) -> Option<Mac> {
        let [_, _, mac @ ..] = self.0.to_be_bytes();
        (self.0 >> 48 == Self::ROUTER_MAC).then_some(mac)
    }

    pub fn route_target(asn: u16, number: u32) -> Self {
        Self(2 << 48 | u64::from(asn) << 32 | u64::from(number))
    }

    pub fn is_route_target(self) -> bool {
        matches!(self.0.to_be_bytes(), [0..=2, 2, ..])
    }

    /// The number of a route target that has a two-byte ASN.
    pub fn route_target_number(self) -> Option<u32> {
        (self.0 >> 48 == 2).then_some(self.0 as u32)
    }

    /// Whether it is a route target, an encapsulation, or any of EVPN's own type.
    pub fn is_of_evpn(self) -> bool {
        self.is_route_target() || matches!(self.0.to_be_bytes(), [3, 0x0c, ..] | [6, ..])
    }
}
