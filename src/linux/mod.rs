//! Everything that is particular to Linux: netlink, socket options and router advertisements.
//!
//! Nothing here decides anything about routing, and only [`tcp`] holds unsafe code.

pub mod checks;
pub mod datagram;
pub mod monitor;
pub mod netlink;
pub mod ra;
pub mod sightings;
pub mod tcp;
pub mod writer;

/// DSCP class selector 6, network control (RFC 4594), as a TOS or traffic class byte.
const NETWORK_CONTROL: u32 = 0xc0;
