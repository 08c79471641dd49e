//! The settings that steer traffic other than by even ECMP.

use std::time::Duration;

use crate::fib::{FIRST_POLICY_TABLE, MAX_POLICY_TABLES};
pub use crate::rib::CapacityFloor;
pub use crate::steer::pins::Pins;

/// Each entry of `pins` takes a routing table.
pub const MAX_PIN_SETS: usize = MAX_POLICY_TABLES;
/// The first of those tables. Its number is also the priority of its rules.
pub const FIRST_PIN_TABLE: u32 = FIRST_POLICY_TABLE;
/// What one entry may list under `from`.
pub const MAX_PIN_SOURCES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Steering {
    pub weighted_ecmp: bool,
    /// The buckets of each group, if groups are resilient.
    pub resilient_buckets: Option<u16>,
    pub capacity_floor: CapacityFloor,
    /// The time between readings of the uplinks, if weights adapt to them.
    pub adaptive_interval: Option<Duration>,
    pub pins: Vec<Pins>,
}

impl Steering {
    pub fn needs_bandwidths(&self) -> bool {
        self.weighted_ecmp || self.capacity_floor.percent.is_some()
    }
}
