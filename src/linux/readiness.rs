//! Has tokio watch the descriptors for which it has no type.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Tells when there is something to read.
pub type Readable = AsyncFd<OwnedFd>;

pub fn watch(socket: OwnedFd) -> io::Result<Readable> {
    // SAFETY: an `OwnedFd` keeps its descriptor open and unchanged, and nothing swaps it out.
    Ok(unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?)
}
