//! Address families and lists of prefixes on the wire.

use std::net::{Ipv4Addr, Ipv6Addr};

use bytes::{BufMut, BytesMut};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::types::Family;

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

/// Reads a whole field of prefixes. Bits beyond a prefix's length mean nothing, and are cleared.
pub(super) fn decode(mut field: &[u8], family: Family) -> Option<Vec<IpNet>> {
    let mut prefixes = Vec::with_capacity(field.len().div_ceil(max_size(family) - 1));
    while let [length, rest @ ..] = field {
        let significant;
        (significant, field) = rest.split_at_checked(length.div_ceil(8).into())?;
        prefixes.push(match family {
            Family::Ipv4 => {
                Ipv4Net::new(Ipv4Addr::from(padded(significant)), *length).ok()?.trunc().into()
            }
            Family::Ipv6 => {
                Ipv6Net::new(Ipv6Addr::from(padded(significant)), *length).ok()?.trunc().into()
            }
        });
    }
    Some(prefixes)
}

fn padded<const N: usize>(significant: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| significant.get(index).copied().unwrap_or(0))
}

/// Writes as many of `prefixes` as fit in `room` bytes, and takes them off the list.
pub(super) fn encode(out: &mut BytesMut, prefixes: &mut &[IpNet], room: usize) {
    let end = out.len() + room;
    while let [prefix, rest @ ..] = *prefixes {
        let size = usize::from(prefix.prefix_len().div_ceil(8));
        if out.len() + 1 + size > end {
            break;
        }
        out.put_u8(prefix.prefix_len());
        match prefix {
            IpNet::V4(prefix) => out.put_slice(&prefix.addr().octets()[..size]),
            IpNet::V6(prefix) => out.put_slice(&prefix.addr().octets()[..size]),
        }
        *prefixes = rest;
    }
}
