//! The socket that stands in for the control socket while no file can be made for that.
//!
//! It has a name in Linux's abstract namespace, which needs no disk but has no permissions either:
//! any process in the network namespace can connect to a name, or take it. So each end checks the
//! other's user. Commands that change anything are refused, since root in a container that shares
//! the host's network would pass that check.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use fabric_core::api::Request;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Uid, geteuid};
use sha2::{Digest, Sha256};
use socket2::SockAddr;

pub const REFUSAL: &str = "the daemon has no control socket, and takes only commands that show \
    its state: see `fabricctl status`. Signals still reload, restart and stop it";

/// The name that stands in for `socket`. The path itself might be too long to be a part of it.
pub fn address(socket: &Path) -> io::Result<SockAddr> {
    let digest = Sha256::digest(std::path::absolute(socket)?.as_os_str().as_bytes());
    SockAddr::unix(format!("\0fabricbgpd/{digest:x}"))
}

pub fn allows(request: &Request) -> bool {
    use Request::{
        Config, Events, Evpn, Explain, InVrf, Neighbors, Prefixes, Routes, RoutesTo, Status,
        Traffic,
    };
    matches!(
        request,
        Status
            | Config
            | Neighbors
            | Routes(_)
            | Prefixes(_)
            | RoutesTo { .. }
            | Explain(_)
            | InVrf { .. }
            | Evpn { .. }
            | Events { .. }
            | Traffic { .. }
    )
}

/// A client has to be root, or the daemon's own user.
pub fn check_client(connection: &impl AsFd) -> io::Result<()> {
    check_peer(connection, None)
}

/// A daemon has to be root, the client's own user, or the owner of the folder of `socket`.
pub fn check_daemon(connection: &impl AsFd, socket: &Path) -> io::Result<()> {
    let folder = socket.parent().and_then(|folder| fs::metadata(folder).ok());
    check_peer(connection, folder.map(|folder| Uid::from_raw(folder.uid())))
}

fn check_peer(connection: &impl AsFd, also_trusted: Option<Uid>) -> io::Result<()> {
    let user = Uid::from_raw(getsockopt(connection, sockopt::PeerCredentials)?.uid());
    if user.is_root() || user == geteuid() || Some(user) == also_trusted {
        Ok(())
    } else {
        Err(ErrorKind::PermissionDenied.into())
    }
}
