//! The settings that apply to a whole RIB. Those of one neighbor are in `import` and `export`.

use std::time::Duration;

use ipnet::IpNet;

use super::global_paths::GlobalRouting;
use crate::types::{Asn, RouterId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub asn: Asn,
    pub router_id: RouterId,
    pub max_paths: usize,
    /// Whether the rules of `hunting` apply.
    pub suppresses_hunting: bool,
    pub settle_time: Duration,
    /// Whether a route that has come down from an uplink may go up again.
    pub detours: bool,
    /// Whether we set marks, and follow those of others. See `anchor`.
    pub anchors: bool,
    /// Whether a default route may resolve a recursive next hop.
    pub resolve_via_default: bool,
    pub aggregates: Vec<Aggregate>,
    pub weighted_ecmp: bool,
    pub capacity_floor: CapacityFloor,
    /// `None` without global links.
    pub global_routing: Option<GlobalRouting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aggregate {
    pub prefix: IpNet,
    pub summary_only: bool,
}

impl Aggregate {
    /// Whether the prefix is inside it, and more specific.
    pub fn covers(&self, prefix: &IpNet) -> bool {
        self.prefix.prefix_len() < prefix.prefix_len() && self.prefix.contains(prefix)
    }
}

/// A prefix with less than this is advertised as drained.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CapacityFloor {
    pub next_hops: Option<usize>,
    pub percent: Option<u8>,
}

/// Another ASN that we go by to one neighbor (RFC 7705).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalAs {
    pub asn: Asn,
    /// It is not put in front of the paths that we receive.
    pub no_prepend: bool,
    /// Our real ASN is left out of those that we send.
    pub replace_as: bool,
}
