//! The settings of a spine that has global links.

use std::time::Duration;

pub use crate::fib::MINIMAL_TABLE;
pub use crate::rib::GlobalRouting;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dragonfly {
    pub routing: GlobalRouting,
    /// The time between readings of the global links, under adaptive routing.
    pub interval: Duration,
}

impl Default for Dragonfly {
    fn default() -> Dragonfly {
        Dragonfly { routing: GlobalRouting::default(), interval: Duration::from_millis(25) }
    }
}
