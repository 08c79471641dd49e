//! Address families and lists of prefixes on the wire.

use std::net::{Ipv4Addr, Ipv6Addr};

use bytes::{BufMut, BytesMut};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::types::Family;

/// Tells apart the paths that one neighbor sends for one prefix (RFC 7911).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PathId(pub u32);

pub(super) const UNICAST: u8 = 1;

pub(super) fn afi(family: Family) -> u16 {
    match family {
        Family::Ipv4 => 1,
        Family::Ipv6 => 2,
    }
}

pub(super) fn family_of(number: u16, safi: u8) -> Option<Family> {
    Family::ALL.into_iter().find(|&family| afi(family) == number && safi == UNICAST)
}

/// The most bytes that one prefix takes.
pub(super) fn max_size(family: Family) -> usize {
    match family {
        Family::Ipv4 => 1 + 4,
        Family::Ipv6 => 1 + 16,
    }
}

/// Reads a whole field of prefixes.
pub(super) fn decode(mut field: &[u8], family: Family) -> Option<Vec<IpNet>> {
    let mut prefixes = Vec::with_capacity(field.len().div_ceil(max_size(family) - 1));
    while !field.is_empty() {
        prefixes.push(take_prefix(&mut field, family)?);
    }
    Some(prefixes)
}

/// The same where each follows a path identifier (RFC 7911 3).
pub(super) fn decode_with_ids(
    mut field: &[u8],
    family: Family,
) -> Option<(Vec<IpNet>, Vec<PathId>)> {
    let (mut prefixes, mut ids) = (Vec::new(), Vec::new());
    while !field.is_empty() {
        let id;
        (id, field) = field.split_first_chunk()?;
        ids.push(PathId(u32::from_be_bytes(*id)));
        prefixes.push(take_prefix(&mut field, family)?);
    }
    Some((prefixes, ids))
}

/// Bits beyond a prefix's length mean nothing, and are cleared.
#[inline]
fn take_prefix(field: &mut &[u8], family: Family) -> Option<IpNet> {
    let (&length, rest) = field.split_first()?;
    let significant;
    (significant, *field) = rest.split_at_checked(length.div_ceil(8).into())?;
    Some(match family {
        Family::Ipv4 => {
            Ipv4Net::new(Ipv4Addr::from(padded(significant)), length).ok()?.trunc().into()
        }
        Family::Ipv6 => {
            Ipv6Net::new(Ipv6Addr::from(padded(significant)), length).ok()?.trunc().into()
        }
    })
}

fn padded<const N: usize>(significant: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| significant.get(index).copied().unwrap_or(0))
}

/// The prefixes that have yet to be written, and the path identifier that goes before each.
pub(super) struct Remaining<'a> {
    pub prefixes: &'a [IpNet],
    pub path_id: Option<PathId>,
}

impl Remaining<'_> {
    pub fn id_size(&self) -> usize {
        if self.path_id.is_some() { size_of::<PathId>() } else { 0 }
    }
}

/// Writes as many prefixes as fit in `room` bytes, and takes them off the list.
pub(super) fn encode(out: &mut BytesMut, remaining: &mut Remaining, room: usize) {
    let end = (out.len() + room).saturating_sub(remaining.id_size());
    while let [prefix, rest @ ..] = remaining.prefixes {
        let size = usize::from(prefix.prefix_len().div_ceil(8));
        if out.len() + 1 + size > end {
            break;
        }
        if let Some(PathId(id)) = remaining.path_id {
            out.put_u32(id);
        }
        out.put_u8(prefix.prefix_len());
        match prefix {
            IpNet::V4(prefix) => out.put_slice(&prefix.addr().octets()[..size]),
            IpNet::V6(prefix) => out.put_slice(&prefix.addr().octets()[..size]),
        }
        remaining.prefixes = rest;
    }
}
