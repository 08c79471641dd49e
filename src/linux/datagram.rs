//! Datagrams that must not leave their link: router advertisements and BFD (RFC 5082).
//!
//! They are sent with a TTL of 255, so one that arrives with less has crossed a router.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::AsRawFd;

use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg, setsockopt,
    sockopt,
};
use socket2::{Domain, Protocol, Socket, Type};

use super::NETWORK_CONTROL;
use crate::speaker::event::Endpoints;
use crate::types::{Family, IfIndex};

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

/// Sends from `ends.local` out of `ends.port`, to UDP port `number` (0 on a raw socket).
pub fn send(socket: &Socket, ends: Endpoints, number: u16, bytes: &[u8]) -> io::Result<()> {
    let index = ends.port.map_or(0, |port| port.0);
    let to = SockaddrStorage::from(scoped(ends.remote, number, ends.port));
    let send = |from| {
        sendmsg(socket.as_raw_fd(), &[IoSlice::new(bytes)], &[from], MsgFlags::empty(), Some(&to))
    };
    match ends.local {
        IpAddr::V4(local) => send(ControlMessage::Ipv4PacketInfo(&libc::in_pktinfo {
            ipi_ifindex: index as libc::c_int,
            ipi_spec_dst: libc::in_addr { s_addr: u32::from_ne_bytes(local.octets()) },
            ipi_addr: libc::in_addr { s_addr: 0 },
        })),
        IpAddr::V6(local) => send(ControlMessage::Ipv6PacketInfo(&libc::in6_pktinfo {
            ipi6_ifindex: index,
            ipi6_addr: libc::in6_addr { s6_addr: local.octets() },
        })),
    }?;
    Ok(())
}

/// Reads one datagram. It is `None` if it came from off the link, or is too long for `buffer`.
pub fn receive<'a>(
    socket: &Socket,
    buffer: &'a mut [u8],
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
    let good = ttl == i32::from(MAX_TTL) && !message.flags.contains(MsgFlags::MSG_TRUNC);
    let length = message.bytes;
    Ok(arrival.zip(remote).filter(|_| good).map(|((index, local), remote)| {
        (Endpoints { port: Some(IfIndex(index)), local, remote }, &buffer[..length])
    }))
}
