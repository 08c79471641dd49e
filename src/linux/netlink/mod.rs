//! The netlink socket, and the messages that cross it.
//!
//! The socket is driven directly and not through an `rtnetlink::Handle`, which awaits one request
//! at a time, queues notifications without bound and drops those about nexthops.

pub mod address;
pub mod link;
pub mod message;
pub mod neighbor;
pub mod nexthop;
pub mod route;
pub mod rule;
#[cfg(test)]
mod tests;
pub mod tunnel;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use rtnetlink::sys::{Socket, protocols::NETLINK_ROUTE};
use socket2::{SockFilter, SockRef};

use message::{Message, Request, messages};

/// Holds the largest datagram that the kernel makes: a route with 1,024 next hops spelled out.
const DATAGRAM: usize = 64 << 10;

/// A dump that other programs keep interrupting is taken as it is after this many tries. Their
/// changes arrive as notifications in any case.
const DUMP_TRIES: usize = 16;

/// Errors in a row, with no datagram between them, after which a socket is not emptied any further.
const READ_TRIES: usize = 64;

/// The address of a netlink socket, which the kernel stamps on the notifications it causes.
#[derive(Clone, Copy, Debug)]
pub struct SenderId(u32);

/// What an attempt to read notifications found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heard {
    Messages,
    Nothing,
    /// Messages were lost, because the socket overflowed or the kernel failed to make one. The
    /// socket has been emptied, and the state must be read anew.
    Overrun,
}

/// A `NETLINK_ROUTE` socket.
pub struct Netlink {
    socket: Socket,
    id: SenderId,
    datagram: Vec<u8>,
    /// A dump has failed half way, and the kernel may hold more of it.
    dump_unfinished: bool,
}

impl Netlink {
    /// Opens a socket for requests.
    pub fn open() -> io::Result<Netlink> {
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        let id = SenderId(socket.bind_auto()?.port_number());
        socket.set_ext_ack(true)?;
        socket.set_cap_ack(true)?;
        socket.set_netlink_get_strict_chk(true)?;
        let datagram = Vec::with_capacity(DATAGRAM);
        let mut netlink = Netlink { socket, id, datagram, dump_unfinished: false };

        // The kernel sizes the datagrams of a dump by the largest read that it has seen. Without
        // one, a wide group does not fit the first.
        netlink.flush()?;
        Ok(netlink)
    }

    /// Opens a socket for notifications, deaf to those that `ours` causes.
    pub fn listen(groups: &[u32], ours: SenderId) -> io::Result<Netlink> {
        let netlink = Netlink::open()?;
        SockRef::from(&netlink.socket).attach_filter(&all_but(ours))?;
        super::enlarge_receive_buffer(&netlink.socket)?;
        netlink.join(groups)?;
        Ok(netlink)
    }

    pub fn join(&self, groups: &[u32]) -> io::Result<()> {
        groups.iter().try_for_each(|&group| self.socket.add_membership(group))
    }

    pub fn leave(&self, groups: &[u32]) -> io::Result<()> {
        groups.iter().try_for_each(|&group| self.socket.drop_membership(group))
    }

    pub fn id(&self) -> SenderId {
        self.id
    }

    /// Sends requests. The kernel has carried them out, and queued its answers, when this returns.
    pub fn send(&mut self, requests: &[u8]) -> io::Result<()> {
        if self.dump_unfinished {
            self.flush()?;
            self.dump_unfinished = false;
        }
        self.socket.send(requests, 0).map(drop)
    }

    /// Waits until there is something to [`take`](Self::take), or the time is up.
    pub fn wait(&self, longest: Option<Duration>) -> io::Result<()> {
        let mut socket = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
        match ppoll(&mut socket, longest.map(Into::into), None) {
            Ok(_) | Err(nix::Error::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Passes the messages of one waiting datagram to `each`.
    pub fn take(&mut self, each: impl FnMut(Message)) -> io::Result<Heard> {
        match self.read() {
            Ok(datagram) => {
                messages(datagram).for_each(each);
                Ok(Heard::Messages)
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(Heard::Nothing),
            // A full socket gives ENOBUFS. But the kernel also hands its listeners whatever error
            // kept it from making a notification: Linux 6.1 gives EMSGSIZE for an IPv4 route with
            // many IPv6 next hops. In each case, what is queued is older than what was lost.
            Err(_) => self.discard_queue().map(|()| Heard::Overrun),
        }
    }

    fn discard_queue(&mut self) -> io::Result<()> {
        let mut errors = 0;
        loop {
            match self.read() {
                Ok(_) => errors = 0,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) if errors == READ_TRIES => return Err(error),
                Err(_) => errors += 1,
            }
        }
    }

    /// Reads all that the kernel has for us. It goes on with a dump only when a datagram is read,
    /// and starts no other until that one has ended, so it is first asked for an empty answer.
    fn flush(&mut self) -> io::Result<()> {
        let mut nothing = Vec::new();
        Request::new(&mut nothing, libc::NLMSG_NOOP as u16, libc::NLM_F_ACK, &[]);
        self.socket.send(&nothing, 0)?;
        self.discard_queue()
    }

    /// Dumps the objects that match `header` and `attributes`, keeping what `parse` makes of them.
    pub fn dump<T>(
        &mut self,
        kind: u16,
        header: &[u8],
        attributes: &[(u16, u32)],
        mut parse: impl FnMut(Message) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let mut bytes = Vec::new();
        let mut request = Request::new(&mut bytes, kind, libc::NLM_F_DUMP, header);
        for &(attribute, value) in attributes {
            request.u32(attribute, value);
        }
        let mut found = Vec::new();
        for _ in 0..DUMP_TRIES {
            found.clear();
            self.send(&bytes)?;
            let consistent = self.read_dump(|message| found.extend(parse(message)));
            self.dump_unfinished = consistent.is_err();
            if consistent? {
                break;
            }
        }
        Ok(found)
    }

    /// Returns whether the dump was consistent.
    fn read_dump(&mut self, mut each: impl FnMut(Message)) -> io::Result<bool> {
        let mut consistent = true;
        loop {
            for message in messages(self.read()?) {
                consistent &= !message.has_flag(libc::NLM_F_DUMP_INTR);
                match message.verdict() {
                    None => each(message),
                    // A table that does not exist is an empty one.
                    Some(0 | libc::ENOENT) => return Ok(consistent),
                    Some(errno) => return Err(io::Error::from_raw_os_error(errno)),
                }
            }
        }
    }

    /// Never waits. The kernel queues each datagram of a dump while the one before is being read.
    fn read(&mut self) -> io::Result<&[u8]> {
        loop {
            self.datagram.clear();
            match self.socket.recv(&mut self.datagram, libc::MSG_DONTWAIT) {
                Ok(_) => return Ok(&self.datagram),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}

impl AsFd for Netlink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// A socket filter that drops a sender's notifications before they are queued or wake anybody.
fn all_but(sender: SenderId) -> [SockFilter; 4] {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    const SENDER_OFFSET: u32 = std::mem::offset_of!(libc::nlmsghdr, nlmsg_pid) as u32;
    [
        SockFilter::new((BPF_LD | BPF_W | BPF_ABS) as u16, 0, 0, SENDER_OFFSET),
        // The filter loads in network order what netlink stores in host order.
        SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 0, 1, sender.0.to_be()),
        SockFilter::new(BPF_RET as u16, 0, 0, 0),
        SockFilter::new(BPF_RET as u16, 0, 0, u32::MAX),
    ]
}
