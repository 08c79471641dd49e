//! The OPEN message and its capabilities.

use crate::types::{Asn, PerFamily, RouterId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Open {
    /// The real ASN, from the 4-byte capability if there is one.
    pub asn: Asn,
    /// In seconds.
    pub hold_time: u16,
    pub router_id: RouterId,
    pub capabilities: Capabilities,
}

/// What a speaker can do (RFC 5492).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// RFC 4760. A speaker that names no family at all speaks IPv4.
    pub families: PerFamily<bool>,
    /// RFC 6793.
    pub four_byte_asn: bool,
    /// RFC 8950: it takes IPv4 routes with an IPv6 next hop.
    pub extended_next_hop: bool,
    /// RFC 8654.
    pub extended_message: bool,
    /// RFC 2918.
    pub route_refresh: bool,
    /// RFC 7313.
    pub enhanced_route_refresh: bool,
    pub graceful_restart: Option<GracefulRestart>,
    /// A neighbour's name comes with its control characters escaped.
    pub hostname: Option<String>,
}

/// RFC 4724. With no family, the speaker only helps others restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GracefulRestart {
    /// The R bit: it has just restarted, so nobody should wait for its End-of-RIB.
    pub restarting: bool,
    /// The N bit: a NOTIFICATION other than a hard reset is a graceful restart too (RFC 8538).
    pub notification: bool,
    /// In seconds, at most 4095.
    pub restart_time: u16,
    /// The families whose routes should be kept while it restarts.
    pub families: PerFamily<bool>,
    /// The F bits: those of `families` that it went on forwarding.
    pub forwarding: PerFamily<bool>,
}
