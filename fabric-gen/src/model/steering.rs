//! How the switches steer traffic, where that is not by even ECMP.

use fabric_core::settings::GlobalRouting;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Steering {
    pub weighted_ecmp: bool,
    pub resilient_hashing: bool,
    pub adaptive_weights: bool,
    pub capacity_floor: Option<CapacityFloor>,
    pub pinned_paths: Option<Scheme>,
    /// Set in a Dragonfly+, and only there.
    pub dragonfly: Option<GlobalRouting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct CapacityFloor {
    pub next_hops: Option<u16>,
    pub percent: Option<u8>,
}

impl CapacityFloor {
    pub const HALF: CapacityFloor = CapacityFloor { next_hops: None, percent: Some(50) };
}

/// What a pinned path depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Scheme {
    Destination,
    SourceDestination,
    /// The flows that the intent lists.
    #[serde(skip_deserializing)]
    Planned,
}
