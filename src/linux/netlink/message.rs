//! Netlink framing, with no allocation: requests are appended to a buffer and answers read in
//! place.

use std::io;
use std::net::IpAddr;

use fabric_core::fib::backend::Mode;
use fabric_core::types::Family;
use rtnetlink::packet_core::{NetlinkBuffer, NlasIterator};

const HEADER: usize = size_of::<libc::nlmsghdr>();
const ATTRIBUTE_HEADER: usize = size_of::<libc::nlattr>();
const ALIGNMENT: usize = 4;
const NLMSGERR_ATTR_MSG: u16 = 1;

/// A request at the end of a buffer. It is complete after every call.
pub struct Request<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl<'a> Request<'a> {
    /// The sequence number is the request's offset in `out`, which a refusal repeats.
    pub fn new(out: &'a mut Vec<u8>, kind: u16, flags: libc::c_int, header: &[u8]) -> Self {
        let start = out.len();
        out.resize(start + HEADER, 0);
        let mut frame = NetlinkBuffer::new(&mut out[start..]);
        frame.set_message_type(kind);
        frame.set_flags((libc::NLM_F_REQUEST | flags) as u16);
        frame.set_sequence_number(start as u32);
        let mut request = Request { out, start };
        request.append(header);
        request
    }

    pub fn bytes(&mut self, kind: u16, value: &[u8]) -> &mut Self {
        self.out.extend_from_slice(&((ATTRIBUTE_HEADER + value.len()) as u16).to_ne_bytes());
        self.out.extend_from_slice(&kind.to_ne_bytes());
        self.append(value);
        self
    }

    pub fn u32(&mut self, kind: u16, value: u32) -> &mut Self {
        self.bytes(kind, &value.to_ne_bytes())
    }

    pub fn address(&mut self, kind: u16, address: IpAddr) -> &mut Self {
        match address {
            IpAddr::V4(address) => self.bytes(kind, &address.octets()),
            IpAddr::V6(address) => self.bytes(kind, &address.octets()),
        }
    }

    pub fn nested(&mut self, kind: u16, fill: impl FnOnce(&mut Self)) -> &mut Self {
        let start = self.out.len();
        fill(self.bytes(kind | libc::NLA_F_NESTED as u16, &[]));
        let length = (self.out.len() - start) as u16;
        self.out[start..start + 2].copy_from_slice(&length.to_ne_bytes());
        self
    }

    fn append(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice(bytes);
        self.out.resize(self.out.len().next_multiple_of(ALIGNMENT), 0);
        let frame = &mut self.out[self.start..];
        let length = frame.len() as u32;
        NetlinkBuffer::new(frame).set_length(length);
    }
}

/// One message from the kernel.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub kind: u16,
    pub sequence: u32,
    flags: u16,
    pub payload: &'a [u8],
}

impl Message<'_> {
    pub fn has_flag(self, flag: libc::c_int) -> bool {
        self.flags & flag as u16 != 0
    }

    /// The error number, or 0 for success, if this message ends a request or a dump.
    pub fn verdict(self) -> Option<i32> {
        matches!(self.kind.into(), libc::NLMSG_ERROR | libc::NLMSG_DONE).then(|| {
            self.payload.first_chunk().map_or(0, |code| i32::from_ne_bytes(*code).wrapping_neg())
        })
    }

    /// Why a request was refused: in the words of the extended ACK, or else those of `errno`.
    pub fn reason(self, errno: i32) -> String {
        // `NETLINK_CAP_ACK` leaves only the header of the request between the code and these.
        attributes(self.payload, size_of::<libc::nlmsgerr>())
            .find(|&(kind, _)| kind == NLMSGERR_ATTR_MSG)
            .map_or_else(|| io::Error::from_raw_os_error(errno).to_string(), |(_, why)| text(why))
    }
}

/// The messages of a datagram, up to the first malformed one.
pub fn messages(mut datagram: &[u8]) -> impl Iterator<Item = Message<'_>> {
    std::iter::from_fn(move || {
        let frame = NetlinkBuffer::new_checked(Some(datagram).filter(|rest| !rest.is_empty())?);
        let frame = frame.ok()?;
        let next = (frame.length() as usize).next_multiple_of(ALIGNMENT);
        datagram = datagram.get(next..).unwrap_or_default();
        Some(Message {
            kind: frame.message_type(),
            sequence: frame.sequence_number(),
            flags: frame.flags(),
            payload: frame.payload(),
        })
    })
}

/// The attributes that follow a header of the given size, up to the first malformed one.
///
/// Callers pick the few they need, so an attribute that a later kernel adds or widens is harmless.
pub fn attributes(payload: &[u8], header: usize) -> impl Iterator<Item = (u16, &[u8])> {
    NlasIterator::new(payload.get(header..).unwrap_or_default()).map_while(Result::ok).map(|nla| {
        let (kind, length) = (nla.kind(), usize::from(nla.length()));
        (kind, &nla.into_inner()[ATTRIBUTE_HEADER..length])
    })
}

pub fn number(value: &[u8]) -> Option<u32> {
    value.try_into().ok().map(u32::from_ne_bytes)
}

pub fn address(value: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(value).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(value).map(IpAddr::from)).ok()
}

pub fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value.strip_suffix(&[0]).unwrap_or(value)).into_owned()
}

pub fn family_code(family: Family) -> u8 {
    match family {
        Family::Ipv4 => libc::AF_INET as u8,
        Family::Ipv6 => libc::AF_INET6 as u8,
    }
}

pub fn write_flags(mode: Mode) -> libc::c_int {
    match mode {
        Mode::Create => libc::NLM_F_CREATE | libc::NLM_F_EXCL,
        Mode::Replace => libc::NLM_F_CREATE | libc::NLM_F_REPLACE,
    }
}
