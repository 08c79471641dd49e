//! Messages about nexthop objects (`linux/nexthop.h`), which no crate covers.

use std::io;

use super::Netlink;
use super::message::{Request, address, attributes, family_code, number, write_flags};
use crate::fib::kernel::{Gateway, KernelNexthop, Mode, NexthopId, NexthopKind};
use crate::types::{Family, IfIndex};

pub const RTM_NEWNEXTHOP: u16 = 104;
pub const RTM_DELNEXTHOP: u16 = 105;
const RTM_GETNEXTHOP: u16 = 106;

const NHA_ID: u16 = 1;
const NHA_GROUP: u16 = 2;
const NHA_GROUP_TYPE: u16 = 3;
const NHA_OIF: u16 = 5;
const NHA_GATEWAY: u16 = 6;
const NHA_ENCAP: u16 = 8;
const NHA_FDB: u16 = 11;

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
    let header = header(family_code(Family::of_address(gateway.address)), protocol);
    Request::new(out, RTM_NEWNEXTHOP, flags(mode), &header)
        .u32(NHA_ID, id.0)
        .u32(NHA_OIF, gateway.port.0)
        .address(NHA_GATEWAY, gateway.address);
}

pub fn put_group(
    out: &mut Vec<u8>,
    id: NexthopId,
    members: &[NexthopId],
    protocol: u8,
    mode: Mode,
) {
    let members: Vec<_> = members.iter().map(|member| [member.0.to_ne_bytes(), [0; 4]]).collect();
    Request::new(out, RTM_NEWNEXTHOP, flags(mode), &header(0, protocol))
        .u32(NHA_ID, id.0)
        .bytes(NHA_GROUP, members.as_flattened().as_flattened());
}

pub fn delete(out: &mut Vec<u8>, id: NexthopId) {
    Request::new(out, RTM_DELNEXTHOP, 0, &header(0, 0)).u32(NHA_ID, id.0);
}

/// Reads every nexthop object, whoever made it.
pub fn dump(netlink: &mut Netlink) -> io::Result<Vec<KernelNexthop>> {
    netlink.dump(RTM_GETNEXTHOP, &header(0, 0), &[], |message| parse(message.payload))
}

pub fn parse(payload: &[u8]) -> Option<KernelNexthop> {
    let [_, _, protocol, ..] = *payload.first_chunk::<HEADER>()?;
    let (mut id, mut port, mut gateway, mut members) = (None, None, None, None);
    let mut plain = true;
    for (kind, value) in attributes(payload, HEADER) {
        match kind {
            NHA_ID => id = number(value).map(NexthopId),
            NHA_OIF => port = number(value).map(IfIndex),
            NHA_GATEWAY => gateway = address(value),
            NHA_GROUP => members = even_members(value),
            NHA_GROUP_TYPE => plain &= value == [0, 0],
            NHA_ENCAP | NHA_FDB => plain = false,
            _ => {}
        }
    }
    let kind = match (plain, members, port.zip(gateway)) {
        (true, Some(members), _) => NexthopKind::Group(members),
        (true, None, Some((port, address))) => NexthopKind::Gateway(Gateway { port, address }),
        _ => NexthopKind::Other,
    };
    Some(KernelNexthop { id: id?, protocol, kind })
}

/// The members of a group, unless one has a weight.
fn even_members(value: &[u8]) -> Option<Vec<NexthopId>> {
    let member = |entry: &[u8; MEMBER]| match *entry {
        [a, b, c, d, 0, 0, ..] => Some(NexthopId(u32::from_ne_bytes([a, b, c, d]))),
        _ => None,
    };
    value.as_chunks().0.iter().map(member).collect()
}
