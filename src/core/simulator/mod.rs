//! The simulator: the daemon's own speaker on every switch, exchanging real bytes in virtual time.
//!
//! `network` runs a [`Topology`] against model cables and model kernels. `forwarding` then follows
//! the routes in those kernels, and so judges by what packets would meet.

pub mod chip;
pub mod forwarding;
mod kernel;
mod network;
mod refusing;
#[cfg(test)]
mod tests;
mod topology;

pub use kernel::Kernel;
pub use network::{Activity, Change, Delays, Network};
pub use refusing::Refusing;
pub use topology::{Cable, CableId, Plug, SwitchId, Topology};
