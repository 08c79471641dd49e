//! What a session is given, and what it tells.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;

use super::{Cause, Negotiated};
use crate::types::{Asn, RouterId};
use crate::wire::{Capabilities, MessageType, RouteRefresh, Update};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub asn: Asn,
    pub router_id: RouterId,
    /// None takes any ASN but our own.
    pub remote_asn: Option<Asn>,
    /// Never dial.
    pub passive: bool,
    pub keepalive: Duration,
    /// Whole seconds: zero for no keepalives, or at least three.
    pub hold: Duration,
    pub connect_retry: Duration,
    pub send_hold: Duration,
    pub capabilities: Capabilities,
}

/// Names one TCP connection. Calls about one that is gone are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionKey(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(
    clippy::large_enum_variant,
    reason = "most are UPDATEs, and a box would allocate for each"
)]
pub enum Event {
    /// Connect, and answer with `connected` or `closed`.
    Dial(ConnectionKey),
    /// The session has added to this connection's output.
    Writable(ConnectionKey),
    /// Try to send these last bytes, then close or stop dialling. Not raised after `closed`,
    /// unless what had been received before gives a reason of its own.
    Close(ConnectionKey, Bytes),
    Established(ConnectionKey, Box<Negotiated>),
    Update(Update),
    RouteRefresh(RouteRefresh),
    EvpnRefresh,
    /// The established session has ended.
    Down {
        cause: Cause,
        /// The routes of the families in [`Negotiated::graceful_restart`] may be kept as stale.
        graceful: bool,
    },
    /// An attempt has failed, and not in the same way as the one before.
    Failed(Cause),
}

/// The states of RFC 4271, least advanced first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Idle,
    /// Listening, and waiting to dial.
    Active,
    Connect,
    OpenSent,
    OpenConfirm,
    Established,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Totals over all of a session's connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub sent: MessageCounts,
    pub received: MessageCounts,
    /// How often the session has come up.
    pub established: u64,
    /// UPDATEs whose errors did not cost the session.
    pub malformed_updates: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MessageCounts {
    pub opens: u64,
    pub updates: u64,
    pub notifications: u64,
    pub keepalives: u64,
    pub route_refreshes: u64,
}

impl MessageCounts {
    pub fn total(&self) -> u64 {
        self.opens + self.updates + self.notifications + self.keepalives + self.route_refreshes
    }

    pub(super) fn add(&mut self, kind: MessageType, count: usize) {
        *match kind {
            MessageType::Open => &mut self.opens,
            MessageType::Update => &mut self.updates,
            MessageType::Notification => &mut self.notifications,
            MessageType::Keepalive => &mut self.keepalives,
            MessageType::RouteRefresh => &mut self.route_refreshes,
        } += count as u64;
    }
}

/// What TCP knows of a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transport {
    pub local_port: u16,
    pub remote_port: u16,
    /// The maximum segment size in the neighbor's SYN.
    pub segment_size: Option<u32>,
}
