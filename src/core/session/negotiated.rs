//! The result of the exchange of OPENs.

use std::time::Duration;

use crate::types::{Asn, PerFamily, RouterId};
use crate::wire::{Codec, GracefulRestart};

/// Who the neighbor is, and what both sides can do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Negotiated {
    pub asn: Asn,
    pub router_id: RouterId,
    pub hostname: Option<String>,
    pub families: PerFamily<bool>,
    pub extended_next_hop: bool,
    pub route_refresh: bool,
    /// The neighbor's capability, if we sent ours too.
    pub graceful_restart: Option<GracefulRestart>,
    /// Both sides set the N bit (RFC 8538).
    pub graceful_notification: bool,
    pub hold: Duration,
    pub keepalive: Duration,
    pub codec: Codec,
}
