//! Messages about nexthop objects (`linux/nexthop.h`), which no crate covers.

use std::io;

use fabric_core::fib::backend::{KernelNexthop, Mode, NexthopId, NexthopKind, Spread};
use fabric_core::nexthop::Gateway;
use fabric_core::nexthop::weights::unless_equal;
use fabric_core::types::{Family, IfIndex};

use super::Netlink;
use super::message::{Request, address, attributes, family_code, number, write_flags};

pub const RTM_NEWNEXTHOP: u16 = 104;
pub const RTM_DELNEXTHOP: u16 = 105;
pub const RTM_GETNEXTHOP: u16 = 106;
const RTM_GETNEXTHOPBUCKET: u16 = 118;

pub const NHA_ID: u16 = 1;
const NHA_GROUP: u16 = 2;
const NHA_GROUP_TYPE: u16 = 3;
const NHA_OIF: u16 = 5;
const NHA_GATEWAY: u16 = 6;
const NHA_ENCAP: u16 = 8;
const NHA_FDB: u16 = 11;
const NHA_RES_GROUP: u16 = 12;
const NHA_RES_GROUP_BUCKETS: u16 = 1;
const NHA_RES_GROUP_IDLE_TIMER: u16 = 2;
const NHA_RES_GROUP_UNBALANCED_TIMER: u16 = 3;
const NEXTHOP_GRP_TYPE_RES: u16 = 1;
const RTNH_F_ONLINK: u32 = 4;

/// A member that joins a resilient group gets the buckets that have been idle for a second, and
/// its whole share after a minute. In hundredths of a second.
const IDLE_TIMER: u32 = 100;
const UNBALANCED_TIMER: u32 = 6000;

/// The size of `struct nhmsg`: family, scope, protocol, a reserved byte and flags.
const HEADER: usize = 8;
/// The size of `struct nexthop_grp`: an id, then the weight less one and padding.
const MEMBER: usize = 8;

fn header(family: u8, protocol: u8) -> [u8; HEADER] {
    [family, 0, protocol, 0, 0, 0, 0, 0]
}

fn flags(mode: Mode) -> libc::c_int {
    match mode {
        Mode::Create => write_flags(mode),
        Mode::Replace => libc::NLM_F_REPLACE,
    }
}

pub fn put_gateway(out: &mut Vec<u8>, id: NexthopId, gateway: Gateway, protocol: u8, mode: Mode) {
    put_with_flags(out, id, gateway, protocol, mode, 0);
}

/// For a gateway that is on no subnet of its port.
pub fn put_onlink(out: &mut Vec<u8>, id: NexthopId, gateway: Gateway, protocol: u8, mode: Mode) {
    put_with_flags(out, id, gateway, protocol, mode, RTNH_F_ONLINK);
}

fn put_with_flags(
    out: &mut Vec<u8>,
    id: NexthopId,
    gateway: Gateway,
    protocol: u8,
    mode: Mode,
    of_nexthop: u32,
) {
    let mut header = header(family_code(Family::of_address(gateway.address)), protocol);
    header[4..].copy_from_slice(&of_nexthop.to_ne_bytes());
    Request::new(out, RTM_NEWNEXTHOP, flags(mode), &header)
        .u32(NHA_ID, id.0)
        .u32(NHA_OIF, gateway.port.0)
        .address(NHA_GATEWAY, gateway.address);
}

pub fn put_group(
    out: &mut Vec<u8>,
    id: NexthopId,
    members: &[NexthopId],
    spread: &Spread,
    protocol: u8,
    mode: Mode,
) {
    let weights =
        spread.weights.iter().map(|weight| (weight - 1) as u8).chain(std::iter::repeat(0));
    let members: Vec<_> = members
        .iter()
        .zip(weights)
        .map(|(it, weight)| [it.0.to_ne_bytes(), [weight, 0, 0, 0]])
        .collect();
    let mut request = Request::new(out, RTM_NEWNEXTHOP, flags(mode), &header(0, protocol));
    request.u32(NHA_ID, id.0).bytes(NHA_GROUP, members.as_flattened().as_flattened());
    if let Some(buckets) = spread.buckets {
        request.bytes(NHA_GROUP_TYPE, &NEXTHOP_GRP_TYPE_RES.to_ne_bytes()).nested(
            NHA_RES_GROUP,
            |inner| {
                inner
                    .bytes(NHA_RES_GROUP_BUCKETS, &buckets.to_ne_bytes())
                    .u32(NHA_RES_GROUP_IDLE_TIMER, IDLE_TIMER)
                    .u32(NHA_RES_GROUP_UNBALANCED_TIMER, UNBALANCED_TIMER);
            },
        );
    }
}

pub fn delete(out: &mut Vec<u8>, id: NexthopId) {
    Request::new(out, RTM_DELNEXTHOP, 0, &header(0, 0)).u32(NHA_ID, id.0);
}

/// Asks about a resilient group's bucket, which a kernel without such groups does not understand.
pub fn get_bucket(out: &mut Vec<u8>, group: NexthopId) {
    Request::new(out, RTM_GETNEXTHOPBUCKET, 0, &header(0, 0)).u32(NHA_ID, group.0);
}

/// Reads every nexthop object, whoever made it.
pub fn dump(netlink: &mut Netlink) -> io::Result<Vec<KernelNexthop>> {
    netlink.dump(RTM_GETNEXTHOP, &header(0, 0), &[], |message| parse(message.payload))
}

pub fn parse(payload: &[u8]) -> Option<KernelNexthop> {
    let [_, _, protocol, ..] = *payload.first_chunk::<HEADER>()?;
    let (mut id, mut port, mut gateway, mut members) = (None, None, None, None);
    let (mut plain, mut buckets) = (true, None);
    for (kind, value) in attributes(payload, HEADER) {
        match kind {
            NHA_ID => id = number(value).map(NexthopId),
            NHA_OIF => port = number(value).map(IfIndex),
            NHA_GATEWAY => gateway = address(value),
            NHA_GROUP => members = Some(weighted_members(value)),
            NHA_RES_GROUP => buckets = bucket_count(value),
            NHA_ENCAP | NHA_FDB => plain = false,
            _ => {}
        }
    }
    let kind = match (plain, members, port.zip(gateway)) {
        (true, Some((members, weights)), _) => {
            NexthopKind::Group(members, Spread { weights: unless_equal(weights), buckets })
        }
        (true, None, Some((port, address))) => NexthopKind::Gateway(Gateway { port, address }),
        _ => NexthopKind::Other,
    };
    Some(KernelNexthop { id: id?, protocol, kind })
}

fn weighted_members(value: &[u8]) -> (Vec<NexthopId>, Vec<u16>) {
    let member = |&[a, b, c, d, low, high, ..]: &[u8; MEMBER]| {
        (
            NexthopId(u32::from_ne_bytes([a, b, c, d])),
            u16::from_le_bytes([low, high]).saturating_add(1),
        )
    };
    value.as_chunks().0.iter().map(member).unzip()
}

fn bucket_count(resilient: &[u8]) -> Option<u16> {
    let (_, value) = attributes(resilient, 0).find(|&(kind, _)| kind == NHA_RES_GROUP_BUCKETS)?;
    value.try_into().ok().map(u16::from_ne_bytes)
}
