//! The ECMP hash of a forwarded IPv6 packet, under Linux's hash policy 3 with the fields 0x37.
//!
//! `ip route get` answers for IPv6 as if the machine sent the packet itself. A forwarded packet's
//! hash is stirred once more, with that of its inner headers, so the answer is often wrong. We work
//! out both hashes. The first is held against the kernel's answers for other ports, so that a
//! kernel that hashes otherwise is noticed. See `rt6_multipath_hash` in net/ipv6/route.c.

use std::hash::Hasher;
use std::net::Ipv6Addr;

use siphasher::sip::SipHasher24;

use super::Flow;

/// The kernel's `struct flow_keys` from `basic` on, where what is not hashed is zero.
const KEYS_LENGTH: usize = 68;
const PROTOCOL_AT: usize = 2;
const PORTS_AT: usize = 28;
const ADDRESSES_AT: usize = 36;

/// Each has 31 bits.
pub struct Hashes {
    pub sent: u32,
    pub forwarded: u32,
}

pub fn of(seed: u32, mut addresses: [Ipv6Addr; 2], flow: Flow) -> Hashes {
    // Both directions hash alike. The ports are compared as a little-endian machine reads them.
    let mut ports = [flow.source_port, flow.destination_port].map(u16::to_be_bytes);
    ports.sort_by_key(|&port| u16::from_le_bytes(port));
    addresses.sort();
    let mut keys = [0; KEYS_LENGTH];
    keys[PROTOCOL_AT] = flow.protocol as u8;
    keys[PORTS_AT..][..4].copy_from_slice(ports.as_flattened());
    keys[ADDRESSES_AT..].copy_from_slice(addresses.map(|it| it.octets()).as_flattened());

    let key = u64::from(seed) << 32 | u64::from(seed);
    let mut hasher = SipHasher24::new_with_keys(key, key);
    hasher.write(&keys);
    let outer = (hasher.finish() as u32).max(1);
    Hashes { sent: outer >> 1, forwarded: jenkins(outer, 0) >> 1 }
}

/// The final mix of Bob Jenkins's lookup3, over two words.
fn jenkins(first: u32, second: u32) -> u32 {
    const START: u32 = 0xdead_beef + 8;
    let mut words = [first.wrapping_add(START), second.wrapping_add(START), START];
    for (round, rotation) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (last, next) = (words[(round + 1) % 3], (round + 2) % 3);
        words[next] = (words[next] ^ last).wrapping_sub(last.rotate_left(rotation));
    }
    words[2]
}

/// The member that a hash falls to, when each has a range as wide as its weight.
pub fn member(hash: u32, weights: &[u32]) -> Option<usize> {
    let (total, mut so_far) = (weights.iter().map(|&it| u64::from(it)).sum::<u64>().max(1), 0);
    weights.iter().position(|&weight| {
        so_far += u64::from(weight);
        u64::from(hash) < ((so_far << 31) + total / 2) / total
    })
}
