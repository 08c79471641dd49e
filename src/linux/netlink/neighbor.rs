//! Messages about ARP and ND entries.

use std::io;
use std::net::IpAddr;

use fabric_core::fib::backend::Mode;
use fabric_core::nexthop::Gateway;
use fabric_core::types::{Family, IfIndex};
use rtnetlink::packet_route::neighbour::{NeighbourHeader, NeighbourState};

use super::Netlink;
use super::message::{Message, Request, address, attributes, family_code, write_flags};

/// The size of `struct ndmsg`.
pub const HEADER: usize = 12;

/// Names the bridge whose table holds an entry. The libc crate lacks it for musl.
pub const NDA_MASTER: u16 = 9;

pub struct Entry {
    pub port: IfIndex,
    pub address: IpAddr,
    pub mac: Option<[u8; 6]>,
    pub state: NeighbourState,
}

pub fn header(family: u8, port: IfIndex, state: u16, flags: u8) -> [u8; HEADER] {
    let ([a, b, c, d], [low, high]) = (port.0.to_ne_bytes(), state.to_ne_bytes());
    [family, 0, 0, 0, a, b, c, d, low, high, flags, 0]
}

pub fn attribute(message: Message<'_>, wanted: u16) -> Option<&[u8]> {
    attributes(message.payload, HEADER).find(|&(kind, _)| kind == wanted).map(|it| it.1)
}

pub fn mac(message: Message) -> Option<[u8; 6]> {
    attribute(message, libc::NDA_LLADDR)?.try_into().ok()
}

pub fn parse(message: Message) -> Option<Entry> {
    let header = NeighbourHeader::parse(message.payload).ok()?;
    // A VXLAN forwarding entry has a destination too.
    if ![libc::AF_INET, libc::AF_INET6].contains(&u8::from(header.family).into()) {
        return None;
    }
    let address = address(attribute(message, libc::NDA_DST)?)?;
    Some(Entry { port: IfIndex(header.ifindex), address, mac: mac(message), state: header.state })
}

pub fn dump<T>(netlink: &mut Netlink, keep: impl Fn(Entry) -> Option<T>) -> io::Result<Vec<T>> {
    netlink.dump(libc::RTM_GETNEIGH, &[0; HEADER], &[], |message| keep(parse(message)?))
}

/// Makes a permanent entry, or with no MAC address deletes one.
pub fn put(out: &mut Vec<u8>, gateway: Gateway, mac: Option<[u8; 6]>) {
    let family = family_code(Family::of_address(gateway.address));
    let header = header(family, gateway.port, libc::NUD_PERMANENT, 0);
    let mut request = match mac {
        Some(_) => Request::new(out, libc::RTM_NEWNEIGH, write_flags(Mode::Replace), &header),
        None => Request::new(out, libc::RTM_DELNEIGH, 0, &header),
    };
    request.address(libc::NDA_DST, gateway.address);
    mac.iter().for_each(|mac| _ = request.bytes(libc::NDA_LLADDR, mac));
}
