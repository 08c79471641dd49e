//! Messages about routes.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fabric_core::fib::backend::{KernelRoute, Mode, NexthopId, Place, Target};
use fabric_core::nexthop::Gateway;
use fabric_core::types::{Family, IfIndex};
use ipnet::IpNet;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::route::{RouteFlags, RouteHeader, RouteType};

use super::Netlink;
use super::message::{Request, address, attributes, family_code, number, write_flags};

pub const RTA_VIA: u16 = 18;
pub const RTA_NH_ID: u16 = 30;
/// The size of `struct rtnexthop`.
const HOP_HEADER: usize = 8;

/// The size of `struct rtmsg`.
const HEADER: usize = 12;

/// The table is left to `RTA_TABLE`, which has room for any.
pub fn header(family: Family, length: u8, protocol: u8, scope: u8, kind: u8) -> [u8; HEADER] {
    [family_code(family), length, 0, 0, libc::RT_TABLE_UNSPEC, protocol, scope, kind, 0, 0, 0, 0]
}

pub fn put(out: &mut Vec<u8>, route: KernelRoute, mode: Mode) {
    let KernelRoute { prefix, place, target, source } = route;
    let kind = match target {
        Target::Nexthop(_) => libc::RTN_UNICAST,
        Target::Discard => libc::RTN_BLACKHOLE,
    };
    let scope = libc::RT_SCOPE_UNIVERSE;
    let header = header(Family::of(&prefix), prefix.prefix_len(), place.protocol, scope, kind);
    let mut request = Request::new(out, libc::RTM_NEWROUTE, write_flags(mode), &header);
    name(&mut request, prefix, place);
    if let Target::Nexthop(id) = target {
        request.u32(RTA_NH_ID, id.0);
    }
    if let Some(source) = source {
        request.address(libc::RTA_PREFSRC, source);
    }
}

pub fn delete(out: &mut Vec<u8>, prefix: IpNet, place: Place) {
    // These two match any scope and type.
    let (scope, kind) = (libc::RT_SCOPE_NOWHERE, libc::RTN_UNSPEC);
    let header = header(Family::of(&prefix), prefix.prefix_len(), place.protocol, scope, kind);
    name(&mut Request::new(out, libc::RTM_DELROUTE, 0, &header), prefix, place);
}

fn name(request: &mut Request, prefix: IpNet, place: Place) {
    request
        .address(libc::RTA_DST, prefix.addr())
        .u32(libc::RTA_TABLE, place.table)
        .u32(libc::RTA_PRIORITY, place.metric);
}

/// Which routes a dump returns. The kernel does the sifting.
#[derive(Clone, Copy)]
pub enum Selection {
    Protocol(u8),
    Table(u32),
}

/// Reads the selected routes of both families, keeping what `keep` makes of each and its bytes.
pub fn dump<T>(
    netlink: &mut Netlink,
    selection: Selection,
    keep: impl Fn(Route, &[u8]) -> Option<T>,
) -> io::Result<Vec<T>> {
    let (protocol, table) = match selection {
        Selection::Protocol(protocol) => (protocol, None),
        Selection::Table(table) => (0, Some((libc::RTA_TABLE, table))),
    };
    let mut found = Vec::new();
    for family in Family::ALL {
        let header = header(family, 0, protocol, 0, 0);
        // A kernel without IPv6 answers for it with the routes of every other family.
        let wanted = |route: &Route| Family::of(&route.prefix) == family;
        let mut routes =
            netlink.dump(libc::RTM_GETROUTE, &header, table.as_slice(), |message| {
                parse(message.payload).filter(wanted).and_then(|route| keep(route, message.payload))
            })?;
        if routes.len() > found.len() {
            std::mem::swap(&mut routes, &mut found);
        }
        found.append(&mut routes);
    }
    Ok(found)
}

/// Any program's route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub prefix: IpNet,
    pub place: Place,
    pub kind: RouteType,
    /// Its port has no carrier.
    pub dead: bool,
    /// A chip has it, even if only to pass its packets to the CPU.
    pub is_offloaded: bool,
    pub has_failed_offload: bool,
    pub nexthop: Option<NexthopId>,
    pub source: Option<IpAddr>,
}

impl Route {
    /// The route in the FIB's terms, if it is of a kind that we make.
    pub fn planned(self) -> Option<KernelRoute> {
        let discard = (self.kind == RouteType::BlackHole).then_some(Target::Discard);
        let target = self.nexthop.map(Target::Nexthop).or(discard)?;
        Some(KernelRoute { prefix: self.prefix, place: self.place, target, source: self.source })
    }
}

/// Reads a route, unless it is a cache entry or depends on more than the destination.
pub fn parse(payload: &[u8]) -> Option<Route> {
    let header = RouteHeader::parse(payload).ok()?;
    if header.flags.contains(RouteFlags::Cloned)
        || (header.source_prefix_length, header.tos) != (0, 0)
    {
        return None;
    }
    let any: IpAddr = match header.address_family {
        AddressFamily::Inet => Ipv4Addr::UNSPECIFIED.into(),
        AddressFamily::Inet6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return None,
    };
    let length = header.destination_prefix_length;
    let mut route = Route {
        prefix: IpNet::new(any, length).ok()?,
        place: Place { table: header.table.into(), metric: 0, protocol: header.protocol.into() },
        kind: header.kind,
        dead: header.flags.intersects(RouteFlags::Dead | RouteFlags::Linkdown),
        is_offloaded: header.flags.intersects(RouteFlags::RtOffload | RouteFlags::RtTrap),
        has_failed_offload: header.flags.contains(RouteFlags::OffloadFailed),
        nexthop: None,
        source: None,
    };
    for (kind, value) in attributes(payload, HEADER) {
        match kind {
            libc::RTA_DST => route.prefix = IpNet::new(address(value)?, length).ok()?.trunc(),
            libc::RTA_TABLE => route.place.table = number(value)?,
            libc::RTA_PRIORITY => route.place.metric = number(value)?,
            libc::RTA_PREFSRC => route.source = address(value),
            RTA_NH_ID => route.nexthop = number(value).map(NexthopId),
            _ => {}
        }
    }
    Some(route)
}

/// The live next hops that a route of this family names itself, each with the byte of its weight.
/// One that leads straight onto a port has the unspecified address.
pub fn hops(payload: &[u8], family: Family) -> Vec<(Gateway, u8)> {
    let gateway = |port: u32, bytes: &[u8], header: usize| {
        let named = attributes(bytes, header).find_map(|(kind, value)| match kind {
            libc::RTA_GATEWAY => address(value),
            RTA_VIA => address(value.get(2..)?),
            _ => None,
        });
        Gateway { port: IfIndex(port), address: named.unwrap_or(family.default_route().addr()) }
    };
    let find = |wanted| attributes(payload, HEADER).find(|it| it.0 == wanted).map(|it| it.1);
    let Some(mut rest) = find(libc::RTA_MULTIPATH) else {
        let port = find(libc::RTA_OIF).and_then(number);
        return Vec::from_iter(port.map(|port| (gateway(port, payload, HEADER), 0)));
    };
    let mut hops = Vec::new();
    while let Some(&[a, b, flags, weight, ref port @ ..]) = rest.first_chunk::<HOP_HEADER>()
        && let Some((hop, after)) = rest.split_at_checked(u16::from_ne_bytes([a, b]).into())
        && hop.len() >= HOP_HEADER
    {
        if u32::from(flags) & (RouteFlags::Dead | RouteFlags::Linkdown).bits() == 0 {
            hops.push((gateway(u32::from_ne_bytes(*port), hop, HOP_HEADER), weight));
        }
        rest = after;
    }
    hops
}
