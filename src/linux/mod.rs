//! Everything that is particular to Linux: netlink, socket options and router advertisements.
//!
//! Nothing here decides anything about routing, and only `tcp`, `load`, `memory` and `readiness`
//! hold unsafe code.

pub mod aliases;
mod carrier;
pub mod checks;
pub mod datagram;
pub mod descriptors;
pub mod errors;
pub mod load;
pub mod local_entries;
pub mod memory;
pub mod monitor;
pub mod netlink;
pub mod ra;
pub mod readiness;
mod syn;
pub mod tcp;
pub mod traffic;

use nix::sys::socket::{setsockopt, sockopt};

/// DSCP class selector 6, network control (RFC 4594), as a TOS or traffic class byte.
const NETWORK_CONTROL: u32 = 0xc0;

/// Whether a call failed for lack of descriptors, kernel memory or a writable disk, and so may
/// succeed later.
pub fn is_shortage(error: &std::io::Error) -> bool {
    use libc::{EDQUOT, EIO, EMFILE, ENFILE, ENOBUFS, ENOSPC, EROFS};
    error.kind() == std::io::ErrorKind::OutOfMemory
        || matches!(
            error.raw_os_error(),
            Some(EMFILE | ENFILE | ENOBUFS | ENOSPC | EDQUOT | EROFS | EIO)
        )
}

/// Makes room for a burst from hundreds of ports. It costs memory only while packets wait.
pub fn enlarge_receive_buffer(socket: &impl std::os::fd::AsFd) -> nix::Result<()> {
    const SIZE: usize = 8 << 20;
    // A user namespace may not force the size, and gets what `net.core.rmem_max` allows.
    setsockopt(socket, sockopt::RcvBufForce, &SIZE)
        .or_else(|_| setsockopt(socket, sockopt::RcvBuf, &SIZE))
}
