//! Datagrams that must not leave their link: router advertisements and BFD (RFC 5082).
//!
//! They are sent with a TTL of 255, so one that arrives with less has crossed a router. Only
//! multihop BFD takes those.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::num::NonZeroU32;
use std::os::fd::AsRawFd;

use fabric_core::types::{Endpoints, Family, IfIndex};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg, setsockopt,
    sockopt,
};
use socket2::{Domain, Protocol, Socket, Type};

use super::NETWORK_CONTROL;

pub const MAX_TTL: u8 = 255;

/// Opens a socket that does not block, for [`send`] and [`receive`].
pub fn open(family: Family, kind: Type, protocol: Protocol) -> io::Result<Socket> {
    let socket = Socket::new(domain(family), kind.nonblocking(), Some(protocol))?;
    match family {
        Family::Ipv4 => {
            socket.set_ttl_v4(MAX_TTL.into())?;
            socket.set_tos_v4(NETWORK_CONTROL)?;
            setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?;
            setsockopt(&socket, sockopt::Ipv4RecvTtl, &true)?;
        }
        Family::Ipv6 => {
            if kind == Type::DGRAM {
                socket.set_only_v6(true)?;
            }
            socket.set_unicast_hops_v6(MAX_TTL.into())?;
            socket.set_multicast_hops_v6(MAX_TTL.into())?;
            socket.set_multicast_loop_v6(false)?;
            socket.set_tclass_v6(NETWORK_CONTROL)?;
            setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?;
            socket.set_recv_hoplimit_v6(true)?;
        }
    }
    Ok(socket)
}

pub fn domain(family: Family) -> Domain {
    match family {
        Family::Ipv4 => Domain::IPV4,
        Family::Ipv6 => Domain::IPV6,
    }
}

/// The wildcard address of a family.
pub fn anywhere(family: Family) -> IpAddr {
    match family {
        Family::Ipv4 => Ipv4Addr::UNSPECIFIED.into(),
        Family::Ipv6 => Ipv6Addr::UNSPECIFIED.into(),
    }
}

/// A socket address, in the scope of `port` if it needs one.
pub fn scoped(address: IpAddr, number: u16, port: Option<IfIndex>) -> SocketAddr {
    match (address, port) {
        (IpAddr::V6(address), Some(port)) => SocketAddrV6::new(address, number, 0, port.0).into(),
        _ => SocketAddr::new(address, number),
    }
}

/// Makes a socket send and receive on one port alone.
pub fn bind_to_port(socket: &Socket, port: Option<IfIndex>) -> io::Result<()> {
    // On Linux this is `SO_BINDTOIFINDEX`, which serves both families.
    port.map_or(Ok(()), |port| socket.bind_device_by_index_v4(NonZeroU32::new(port.0)))
}

/// Sends on a raw IPv6 socket that serves many ports.
pub fn send(
    socket: &Socket,
    port: IfIndex,
    from: Ipv6Addr,
    to: Ipv6Addr,
    bytes: &[u8],
) -> io::Result<()> {
    let from = libc::in6_pktinfo {
        ipi6_ifindex: port.0,
        ipi6_addr: libc::in6_addr { s6_addr: from.octets() },
    };
    let to = SockaddrStorage::from(scoped(to.into(), 0, Some(port)));
    let (slices, control) = ([IoSlice::new(bytes)], [ControlMessage::Ipv6PacketInfo(&from)]);
    sendmsg(socket.as_raw_fd(), &slices, &control, MsgFlags::empty(), Some(&to))?;
    Ok(())
}

/// Reads one datagram. It is `None` if it came from off the link, or is too long for `buffer`.
pub fn receive<'a>(
    socket: &Socket,
    buffer: &'a mut [u8],
) -> io::Result<Option<(Endpoints, &'a [u8])>> {
    receive_with_ttl(socket, buffer, MAX_TTL)
}

/// The same for a datagram that may have crossed routers. Its port says nothing, and is left out.
pub fn receive_from_afar<'a>(
    socket: &Socket,
    buffer: &'a mut [u8],
) -> io::Result<Option<(Endpoints, &'a [u8])>> {
    let received = receive_with_ttl(socket, buffer, 0)?;
    Ok(received.map(|(ends, bytes)| (Endpoints { port: None, ..ends }, bytes)))
}

fn receive_with_ttl<'a>(
    socket: &Socket,
    buffer: &'a mut [u8],
    least: u8,
) -> io::Result<Option<(Endpoints, &'a [u8])>> {
    let mut control = [0; 128];
    let mut slices = [IoSliceMut::new(buffer)];
    let message = recvmsg::<SockaddrStorage>(
        socket.as_raw_fd(),
        &mut slices,
        Some(&mut control),
        MsgFlags::empty(),
    )?;
    let (mut arrival, mut ttl) = (None, 0);
    for item in message.cmsgs()? {
        match item {
            ControlMessageOwned::Ipv4PacketInfo(info) => {
                let local = IpAddr::from(info.ipi_addr.s_addr.to_ne_bytes());
                arrival = Some((info.ipi_ifindex as u32, local));
            }
            ControlMessageOwned::Ipv6PacketInfo(info) => {
                arrival = Some((info.ipi6_ifindex, info.ipi6_addr.s6_addr.into()));
            }
            ControlMessageOwned::Ipv4Ttl(left) | ControlMessageOwned::Ipv6HopLimit(left) => {
                ttl = left;
            }
            _ => {}
        }
    }
    let remote = message.address.and_then(|address| {
        let v4 = address.as_sockaddr_in().map(|address| IpAddr::V4(address.ip()));
        v4.or_else(|| address.as_sockaddr_in6().map(|address| IpAddr::V6(address.ip())))
    });
    let good = ttl >= i32::from(least) && !message.flags.contains(MsgFlags::MSG_TRUNC);
    let length = message.bytes;
    Ok(arrival.zip(remote).filter(|_| good).map(|((index, local), remote)| {
        (Endpoints { port: Some(IfIndex(index)), local, remote }, &buffer[..length])
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_datagram_that_has_crossed_a_router_is_discarded() {
        let socket = open(Family::Ipv4, Type::DGRAM, Protocol::UDP).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        socket.set_nonblocking(false).unwrap();
        for (ttl, is_taken) in [(254, false), (255, true)] {
            socket.set_ttl_v4(ttl).unwrap();
            socket.send_to(b"hello", &socket.local_addr().unwrap()).unwrap();
            assert_eq!(receive(&socket, &mut [0; 8]).unwrap().is_some(), is_taken);
        }
    }
}
