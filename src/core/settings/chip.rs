//! The settings of the chip that forwards in the kernel's place.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

pub use crate::fib::Budget;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chip {
    pub driver: Driver,
    pub budget: Budget,
    /// The most members of one group.
    pub width: usize,
    /// How long it has to acknowledge a route. `None` waits for no acknowledgement.
    pub timeout: Option<Duration>,
}

/// How routes get there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Driver {
    Fpm {
        address: SocketAddr,
        /// The socket of SONiC's Redis.
        database: Option<PathBuf>,
        groups: bool,
        ipv6_next_hops: bool,
    },
    Switchdev,
}

impl Chip {
    /// What a Tomahawk 1 holds, the smallest of the common chips, less some groups for other uses.
    pub const BUDGET: Budget = Budget { groups: 768, members: 16_000 };
    pub const WIDTH: usize = 64;
    pub const TIMEOUT: Duration = Duration::from_secs(10);
}

impl Driver {
    pub fn is_same_connection(&self, other: &Driver) -> bool {
        match (self, other) {
            (Driver::Fpm { address: ours, .. }, Driver::Fpm { address, .. }) => ours == address,
            _ => self == other,
        }
    }
}

impl super::Config {
    pub fn fpm_address(&self) -> Option<SocketAddr> {
        match self.chip.as_ref()?.driver {
            Driver::Fpm { address, .. } => Some(address),
            Driver::Switchdev => None,
        }
    }
}
