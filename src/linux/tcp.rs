//! BGP's TCP sockets: TTL rules, MD5 signatures (RFC 2385), and what keeps latency low.
#![allow(unsafe_code)]

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};

use fabric_core::session::Transport;
use fabric_core::types::{Endpoints, Family, IfIndex};
use ipnet::IpNet;
use socket2::{Domain, SockAddr, SockRef, Socket, Type};

use super::NETWORK_CONTROL;
use super::datagram::{MAX_TTL, bind_to_port, domain, scoped};
use super::syn::Syn;

/// The kernel takes no more from us while it holds this much unsent. The backlog then stays in
/// the speaker, where a later change replaces an earlier one and a withdrawal need not queue.
const UNSENT_LIMIT: u32 = 32 << 10;

const BACKLOG: i32 = 1024;

pub const UNSIGNED: &str = "it was not signed with the MD5 key";

/// How far away a neighbor may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Our packets cross at most this many links.
    Within(u8),
    /// We take none that has crossed more than this many (RFC 5082).
    Guarded(u8),
}

impl Reach {
    pub const ANYWHERE: Reach = Reach::Within(MAX_TTL);

    /// The TTL that we send with, and the least that we take.
    fn ttls(self) -> (u8, u8) {
        match self {
            Reach::Within(hops) => (hops, 0),
            Reach::Guarded(hops) => (MAX_TTL, MAX_TTL - (hops - 1)),
        }
    }
}

/// Starts to connect. The socket turns writable once the outcome is known.
pub fn dial(
    ends: Endpoints,
    tcp_port: u16,
    reach: Reach,
    key: Option<&[u8]>,
) -> io::Result<Socket> {
    let family = Family::of_address(ends.remote);
    let socket = open(family)?;
    limit_reach(&socket, family, reach)?;
    if let Some(key) = key {
        set_key(&socket, ends.remote.into(), key)?;
    }
    if reach != Reach::ANYWHERE {
        bind_to_port(&socket, ends.port)?;
    }
    socket.bind(&scoped(ends.local, 0, ends.port).into())?;
    match socket.connect(&scoped(ends.remote, tcp_port, ends.port).into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

/// Listens on an address, which may be unspecified or not exist yet, on one port or on all.
///
/// A listener on one port needs the one on all to [`share`] with it, and takes precedence.
pub fn listen(at: SocketAddr, port: Option<IfIndex>) -> io::Result<Socket> {
    let family = Family::of_address(at.ip());
    let socket = open(family)?;
    // A neighbor with TTL security must get the SYN-ACK, and we do not know yet who is calling.
    limit_reach(&socket, family, Reach::ANYWHERE)?;
    set_option(&socket, libc::TCP_SAVE_SYN, &1)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(port.is_some())?;
    if family == Family::Ipv6 {
        socket.set_only_v6(true)?;
    }
    bind_to_port(&socket, port)?;
    socket.set_freebind_v4(true)?;
    socket.bind(&at.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

/// Lets listeners on single ports bind beside this one. It was bound without the option, so that a
/// second daemon fails to start instead of taking half of the calls.
pub fn share(listener: &Socket) -> io::Result<()> {
    listener.set_reuse_port(true)
}

/// Listens on an address that need not exist yet, as a loopback address may come up after us.
pub fn listen_at(address: SocketAddr, vrf: Option<&str>) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    enter_vrf(&socket, vrf)?;
    socket.set_reuse_address(true)?;
    // On Linux this option serves both families.
    socket.set_freebind_v4(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

/// Keeps a socket to the VRF with this name, if one is given.
pub fn enter_vrf(socket: &Socket, vrf: Option<&str>) -> io::Result<()> {
    let Some(name) = vrf else { return Ok(()) };
    socket.bind_device(Some(name.as_bytes())).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot use the VRF {name}: {error}"))
    })
}

/// The two ends of an accepted connection. Its port is that of a link-local address, or else the
/// device that the kernel has bound it to, which shows whether it has come through a VRF.
pub fn endpoints(socket: &Socket) -> io::Result<Endpoints> {
    let ip =
        |address: &SockAddr| address.as_socket().map(|a| a.ip()).ok_or(io::ErrorKind::InvalidData);
    let (local, remote) = (socket.local_addr()?, socket.peer_addr()?);
    let scope = remote.as_socket_ipv6().map(|remote| remote.scope_id()).filter(|&scope| scope != 0);
    let port = scope.or(socket.device_index_v4()?.map(u32::from)).map(IfIndex);
    Ok(Endpoints { port, local: ip(&local)?, remote: ip(&remote)? })
}

/// Call it on a new connection, before anything is written.
pub fn transport(socket: &impl AsFd) -> io::Result<Transport> {
    let socket = SockRef::from(socket);
    let port = |address: SockAddr| address.as_socket().map_or(0, |it| it.port());
    Ok(Transport {
        local_port: port(socket.local_addr()?),
        remote_port: port(socket.peer_addr()?),
        segment_size: announced_segment_size(&socket)?,
    })
}

/// `TCP_MAXSEG` gives the size in use, which our own MTU bounds as well. Only in repair mode does it
/// give the neighbor's. None if that mode is refused.
fn announced_segment_size(socket: &Socket) -> io::Result<Option<u32>> {
    const ON: libc::c_int = 1;
    const OFF_WITHOUT_A_WINDOW_PROBE: libc::c_int = -1;
    let reuses_address = socket.reuse_address()?;
    if set_option(socket, libc::TCP_REPAIR, &ON).is_err() {
        return Ok(None);
    }
    let size = socket.tcp_mss();
    set_option(socket, libc::TCP_REPAIR, &OFF_WITHOUT_A_WINDOW_PROBE)?;
    // Leaving the mode clears this, and the next run could then not listen on our port.
    socket.set_reuse_address(reuses_address)?;
    size.map(Some)
}

/// Holds an accepted connection to the neighbor's TTL rule and MD5 key.
///
/// So far the kernel has taken its segments at any TTL. It has also taken them unsigned, if the call
/// came before the listener had the key. The SYN shows both.
pub fn adopt(
    socket: &Socket,
    remote: IpAddr,
    reach: Reach,
    must_be_signed: bool,
) -> io::Result<()> {
    let family = Family::of_address(remote);
    let syn = Syn::parse(&saved_syn(socket)?, family).unwrap_or_default();
    if must_be_signed && !syn.is_signed {
        return Err(io::Error::other(UNSIGNED));
    }
    let (_, least) = reach.ttls();
    if syn.ttl < least {
        let or_more = if least < MAX_TTL { " or more" } else { "" };
        return Err(io::Error::other(format!(
            "its SYN did not arrive with TTL {least}{or_more}: check that ttl_security is on at both ends"
        )));
    }
    limit_reach(socket, family, reach)
}

/// Demands a signature with `key` on all segments from `peers`. An empty key lifts the demand.
pub fn set_key(socket: &Socket, peers: IpNet, key: &[u8]) -> io::Result<()> {
    /// `struct tcp_md5sig` of `linux/tcp.h`.
    #[repr(C)]
    struct Signature {
        address: [u8; size_of::<libc::sockaddr_storage>()],
        flags: u8,
        prefix_length: u8,
        key_length: u16,
        vrf: libc::c_int,
        key: [u8; libc::TCP_MD5SIG_MAXKEYLEN],
    }
    const TCP_MD5SIG_FLAG_PREFIX: u8 = 1;

    let mut signature = Signature {
        address: [0; _],
        flags: TCP_MD5SIG_FLAG_PREFIX,
        prefix_length: peers.prefix_len(),
        key_length: key.len() as u16,
        vrf: 0,
        key: [0; _],
    };
    signature.key.get_mut(..key.len()).ok_or(io::ErrorKind::InvalidInput)?.copy_from_slice(key);
    let mut put =
        |at: usize, bytes: &[u8]| signature.address[at..][..bytes.len()].copy_from_slice(bytes);
    let family = libc::c_int::from(domain(Family::of(&peers))) as libc::sa_family_t;
    put(0, &family.to_ne_bytes());
    match peers.addr() {
        IpAddr::V4(ip) => put(std::mem::offset_of!(libc::sockaddr_in, sin_addr), &ip.octets()),
        IpAddr::V6(ip) => put(std::mem::offset_of!(libc::sockaddr_in6, sin6_addr), &ip.octets()),
    }
    set_option(socket, libc::TCP_MD5SIG_EXT, &signature).map_err(|error| {
        let advice = match error.raw_os_error() {
            Some(libc::ENOMEM) => ": raise net.core.optmem_max",
            Some(libc::ENOPROTOOPT) => ": this kernel lacks CONFIG_TCP_MD5SIG",
            _ => "",
        };
        io::Error::new(error.kind(), format!("cannot set an MD5 key ({error}){advice}"))
    })
}

/// Accepted connections inherit all of these from their listener.
fn open(family: Family) -> io::Result<Socket> {
    let socket = Socket::new(domain(family), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_notsent_lowat(UNSENT_LIMIT)?;
    match family {
        Family::Ipv4 => socket.set_tos_v4(NETWORK_CONTROL)?,
        Family::Ipv6 => socket.set_tclass_v6(NETWORK_CONTROL)?,
    }
    Ok(socket)
}

fn limit_reach(socket: &Socket, family: Family, reach: Reach) -> io::Result<()> {
    let (sent, least) = reach.ttls();
    let (sent, least) = (sent.into(), least.into());
    match family {
        Family::Ipv4 => socket.set_ttl_v4(sent).and(socket.set_min_ttl_v4(least)),
        Family::Ipv6 => socket.set_unicast_hops_v6(sent).and(socket.set_min_hopcount_v6(least)),
    }
}

/// The IP and TCP headers that opened an accepted connection. A SYN cookie leaves none.
fn saved_syn(socket: &Socket) -> io::Result<Vec<u8>> {
    let mut headers = [0u8; 512];
    let mut length = headers.len() as libc::socklen_t;
    let (socket, start) = (socket.as_raw_fd(), headers.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `length` bytes at `start`, and `headers` has that many.
    let result =
        unsafe { libc::getsockopt(socket, libc::SOL_TCP, libc::TCP_SAVED_SYN, start, &mut length) };
    nix::Error::result(result)?;
    Ok(headers[..length as usize].to_vec())
}

/// Sets a TCP option that socket2 does not know.
fn set_option<T>(socket: &Socket, name: libc::c_int, value: &T) -> io::Result<()> {
    let (start, length) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel reads `length` bytes at `start`, which are those of the borrowed `value`.
    let result =
        unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_TCP, name, start, length) };
    Ok(nix::Error::result(result).map(drop)?)
}
