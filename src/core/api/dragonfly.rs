//! A spine's global links, as operators see them.

use serde::{Deserialize, Serialize};

use crate::settings::GlobalRouting;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dragonfly {
    pub routing: GlobalRouting,
    /// In the kernel's table for packets from global links.
    pub minimal_routes: usize,
    /// By adaptive routing, since the start.
    pub weight_changes: u64,
    /// Those that are up.
    pub links: Vec<GlobalLink>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GlobalLink {
    pub neighbor: String,
    /// Only adaptive routing measures it.
    pub load_percent: Option<u64>,
    /// Beside non-minimal paths of weight 1. None while it has all its group's traffic.
    pub direct_weight: Option<u16>,
}
