//! The simulator: the daemon's own speaker on every switch, exchanging real bytes in virtual time.
//!
//! `network` runs a [`Topology`] against model cables and model kernels. `forwarding` then follows
//! the routes in those kernels, and so judges by what packets would meet.

mod command;
mod fabric;
mod forwarding;
mod kernel;
mod network;
mod reach;
mod refusing;
mod report;
#[cfg(test)]
mod tests;
mod topology;
mod traffic;

pub use command::{Args, run};
pub use fabric::without_drained;
pub use kernel::Kernel;
pub use network::{Activity, Change, Delays, Network};
pub use reach::{Pair, Reach};
pub use refusing::Refusing;
pub use topology::{Cable, CableId, Plug, SwitchId, Topology};
