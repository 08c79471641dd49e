//! Messages about a port's addresses.

use fabric_core::nexthop::Address;
use fabric_core::types::IfIndex;
use ipnet::IpNet;
use rtnetlink::packet_route::address::{AddressFlags, AddressHeader};

use super::message::{address, attributes, number};

/// The size of `struct ifaddrmsg`.
pub const HEADER: usize = 8;

const IFA_FLAGS: u16 = 8;
const IFA_RT_PRIORITY: u16 = 9;
/// Where the time of creation is in `struct ifa_cacheinfo`.
const CREATED: std::ops::Range<usize> = 8..12;
/// The metric of an IPv6 connected route, unless the address has its own.
const IPV6_METRIC: u32 = 256;

/// Reads an address, and whether it can be used: it is neither tentative nor a duplicate.
pub fn parse(payload: &[u8]) -> Option<(Address, bool)> {
    let header = AddressHeader::parse(payload).ok()?;
    let find = |wanted| attributes(payload, HEADER).find(|it| it.0 == wanted).map(|it| it.1);
    // With a peer, `IFA_ADDRESS` is the far end and `IFA_LOCAL` ours.
    let far = address(find(libc::IFA_ADDRESS).or(find(libc::IFA_LOCAL))?)?;
    let local = find(libc::IFA_LOCAL).and_then(address).unwrap_or(far);
    let flags = find(IFA_FLAGS).and_then(number).unwrap_or(header.flags.bits().into());
    let flags = AddressFlags::from_bits_retain(flags);

    // The same bit means secondary in IPv4 and temporary in IPv6. IPv4 ignores deprecation.
    let (avoided, usual_metric) = match local.is_ipv4() {
        true => (AddressFlags::Secondary, 0),
        false => (AddressFlags::Secondary | AddressFlags::Deprecated, IPV6_METRIC),
    };
    let metric = match flags.contains(AddressFlags::Noprefixroute) {
        true => u32::MAX,
        false => find(IFA_RT_PRIORITY).and_then(number).unwrap_or(usual_metric),
    };
    let found = Address {
        port: IfIndex(header.index),
        local,
        subnet: IpNet::new(far, header.prefix_len).ok()?.trunc(),
        metric,
        avoided: flags.intersects(avoided),
        added: find(libc::IFA_CACHEINFO).and_then(|times| number(times.get(CREATED)?)).unwrap_or(0),
    };
    Some((found, !flags.intersects(AddressFlags::Tentative | AddressFlags::Dadfailed)))
}
