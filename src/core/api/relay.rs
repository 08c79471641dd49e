//! Notices of dead links, as operators see them.

use serde::{Deserialize, Serialize};

use crate::types::RouterId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relay {
    /// Whether this switch passes notices on.
    pub is_relay: bool,
    /// Those that are up and carry notices.
    pub sessions: usize,
    /// All that notices say are down now, our own among them.
    pub lost_links: Vec<LostLink>,
    /// Each counts once, however many relays have sent it.
    pub notices_heard: u64,
    /// Those that came ahead of BGP, and took a next hop out of use.
    pub notices_followed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LostLink {
    pub leaf: RouterId,
    pub spine: RouterId,
}
