//! All of the daemon's logic, with no I/O: no socket, file, clock or thread.
//!
//! The caller reports events and the time, and carries out the actions that come back. So the
//! daemon and the simulator run the very same code. Start reading at [`speaker`], or at
//! `docs/architecture.md`, which follows one route through it.
//!
//! Each group of modules below imports only from the groups above it.
//!
//! This is not a public API: every module is hidden and may change in any release.
#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod store;
mod timer;
pub mod types;

pub mod bfd;
pub mod policy;
pub mod quarantine;
pub mod session;
pub mod wire;

pub mod nexthop;

pub mod evpn;
pub mod fib;
pub mod relay;
pub mod rib;

pub mod fpm;
pub mod steer;

pub mod api;
pub mod settings;

pub mod speaker;

pub mod simulator;
