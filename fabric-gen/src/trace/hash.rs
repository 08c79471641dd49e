//! A packet's ECMP hash, under Linux's hash policy 3 with the fields 0x37.
//!
//! A forwarded packet's hash is stirred once more than that of one which the machine sends itself.
//! `ip route get` always uses the first for IPv4 and the second for IPv6, so in the other two cases
//! its answer is often wrong. We work out both. The one that the kernel uses is held against its
//! answers for other ports, so that a kernel that hashes otherwise is noticed. See
//! `fib_multipath_hash` in net/ipv4/route.c, and `rt6_multipath_hash` in net/ipv6/route.c.

use std::hash::Hasher;
use std::net::IpAddr;

use siphasher::sip::SipHasher24;

use super::Flow;

/// Places in the kernel's `struct flow_keys`, from `basic` on. What is not hashed is zero.
const PROTOCOL_AT: usize = 2;
const PORTS_AT: usize = 28;
const ADDRESSES_AT: usize = 36;
/// That at the end of the struct is counted into the length.
const PADDING: usize = 4;

/// Whether `ip route get` treats a packet to this address as a forwarded one.
pub fn is_reported_as_forwarded(destination: IpAddr) -> bool {
    destination.is_ipv4()
}

/// It has 31 bits.
pub fn of(seed: u32, addresses: [IpAddr; 2], flow: Flow, is_forwarded: bool) -> u32 {
    // Both directions hash alike. Numbers are compared as a little-endian machine reads them.
    let mut ports = [flow.source_port, flow.destination_port];
    ports.sort_by_key(|port| port.swap_bytes());
    let mut addresses = addresses;
    addresses.sort_by_key(|address| match address {
        IpAddr::V4(address) => address.to_bits().swap_bytes().into(),
        IpAddr::V6(address) => address.to_bits(),
    });
    let mut keys = vec![0; ADDRESSES_AT];
    keys[PROTOCOL_AT] = flow.protocol as u8;
    keys[PORTS_AT..][..4].copy_from_slice(ports.map(u16::to_be_bytes).as_flattened());
    for address in addresses {
        match address {
            IpAddr::V4(address) => keys.extend(address.octets()),
            IpAddr::V6(address) => keys.extend(address.octets()),
        }
    }

    keys.extend([0; PADDING]);

    let key = u64::from(seed) << 32 | u64::from(seed);
    let mut hasher = SipHasher24::new_with_keys(key, key);
    hasher.write(&keys);
    let outer = (hasher.finish() as u32).max(1);
    // The zero is the hash of the inner headers, of which there are none.
    (if is_forwarded { jenkins(outer, 0) } else { outer }) >> 1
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
