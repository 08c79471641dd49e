//! Next hops, from the address in an UPDATE to the set of gateways that a prefix is forwarded to.
//!
//! Three things are easily confused, and each has one name:
//!
//! - A *next hop* ([`NextHop`]) is an address as one neighbor advertised it. Paths point at it.
//! - A *gateway* ([`Gateway`]) is what it resolves to: a port, and an address on that port.
//!   A *recursive* next hop is on none of our links, and takes the gateways of the route to it.
//! - A *next-hop set* ([`NextHopSet`]) is the gateways of one prefix's ECMP, with their weights.

mod ports;
mod set;
mod table;
pub mod weights;

pub use self::ports::{Address, Device, DeviceKind, Gateway, Port, Ports};
pub use self::set::{Forwarding, Installation, NextHopSet, NextHopSets, Tag};
pub use self::table::{Link, NextHop, NextHops, Resolution, UnderlayRoute, WeakNextHop};
