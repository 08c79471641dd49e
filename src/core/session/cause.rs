//! Why a connection ended: what follows from it, and what the operator should check.

use std::fmt;

use super::Negotiated;
use crate::types::Asn;
use crate::wire::{ErrorCode, Notification};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// We closed it with this NOTIFICATION.
    Sent(Notification),
    Received(Notification),
    /// We closed it without a word, for this reason: the link is down, or we are restarting.
    Dropped(String),
    /// The neighbor's OPEN named an AS that the config does not allow.
    WrongAsn {
        expected: Option<Asn>,
        found: Asn,
    },
    DialFailed(String),
    NoAnswer,
    ClosedBeforeOpen(String),
    Closed(String),
    /// The neighbor has restarted, and made a new session while we still had the old one.
    Replaced,
}

impl Cause {
    pub(super) fn collision() -> Self {
        Cause::Sent(ErrorCode::CONNECTION_COLLISION.into())
    }

    /// The error that was sent or received, looking inside a hard reset.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Cause::Sent(notification) | Cause::Received(notification) => {
                Some(notification.inner().code)
            }
            Cause::WrongAsn { .. } => Some(ErrorCode::BAD_PEER_AS),
            _ => None,
        }
    }

    /// Unwraps a hard reset for a neighbor that would not understand it (RFC 8538 4).
    pub(super) fn as_sent_to(&self, neighbor: Option<&Negotiated>) -> Self {
        match self {
            Cause::Sent(notification) if !neighbor.is_some_and(|it| it.graceful_notification) => {
                Cause::Sent(notification.inner())
            }
            _ => self.clone(),
        }
    }

    pub(super) fn to_send(&self) -> Option<Notification> {
        match self {
            Cause::Sent(notification) => Some(notification.clone()),
            Cause::WrongAsn { .. } => Some(ErrorCode::BAD_PEER_AS.into()),
            _ => None,
        }
    }

    /// RFC 4724 4.2 and RFC 8538 4.
    pub(super) fn allows_graceful_restart(&self, neighbor: &Negotiated) -> bool {
        let can_restart = neighbor.graceful_restart.is_some_and(|it| it.keeps_routes());
        can_restart
            && match self {
                Cause::Closed(_) | Cause::Replaced => true,
                Cause::Sent(notification) | Cause::Received(notification) => {
                    neighbor.graceful_notification && notification.code != ErrorCode::HARD_RESET
                }
                _ => false,
            }
    }

    /// Whether the connection was closed, or either side has ended the session on purpose.
    pub fn clears_link_of_blame(&self) -> bool {
        let is_farewell = matches!(
            self.code(),
            Some(ErrorCode::ADMINISTRATIVE_SHUTDOWN | ErrorCode::PEER_DECONFIGURED)
        );
        is_farewell || matches!(self, Cause::Closed(_) | Cause::Replaced)
    }

    pub(super) fn is_collision(&self) -> bool {
        self.code() == Some(ErrorCode::CONNECTION_COLLISION)
    }

    pub(super) fn is_failed_dial(&self) -> bool {
        matches!(self, Cause::DialFailed(_) | Cause::NoAnswer)
    }

    pub(super) fn is_from_transport(&self) -> bool {
        matches!(self, Cause::DialFailed(_) | Cause::ClosedBeforeOpen(_) | Cause::Closed(_))
    }

    /// Whether another attempt will end the same way until somebody mends something.
    pub(super) fn will_recur(&self) -> bool {
        matches!(self.code(), Some(ErrorCode(1..=3 | 5 | 7, _) | ErrorCode::MAX_PREFIXES))
    }

    fn advice(&self) -> Option<&'static str> {
        let received = matches!(self, Cause::Received(_));
        Some(match self.code()? {
            ErrorCode::BAD_PEER_AS => "check which AS the neighbor expects of us",
            ErrorCode::BAD_IDENTIFIER => "check that the two router ids differ",
            ErrorCode::UNACCEPTABLE_HOLD_TIME => "check the hold time on both sides",
            ErrorCode::UNSUPPORTED_CAPABILITY => "check that both sides share an address family",
            ErrorCode::HOLD_TIMER_EXPIRED => "check the link, its MTU and the load on both sides",
            ErrorCode::SEND_HOLD_TIMER_EXPIRED if !received => "the neighbor stopped reading",
            ErrorCode::MAX_PREFIXES if received => "check the neighbor's prefix limit",
            ErrorCode::MAX_PREFIXES => "check max_prefixes",
            ErrorCode::CONNECTION_REJECTED if received => "check that the neighbor expects us",
            _ => return None,
        })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice = self.advice().map(|advice| format!("; {advice}")).unwrap_or_default();
        match self {
            Cause::Sent(notification) => write!(f, "sent {notification}{advice}"),
            Cause::Received(notification) => write!(f, "received {notification}{advice}"),
            Cause::Dropped(reason) => f.write_str(reason),
            Cause::WrongAsn { expected: Some(expected), found } => {
                write!(f, "the neighbor is AS {found}, but remote_asn is {expected}")
            }
            Cause::WrongAsn { expected: None, found } => write!(
                f,
                "the neighbor has our own AS {found}; check the cabling, or set remote_asn for iBGP"
            ),
            Cause::DialFailed(reason) => {
                write!(f, "cannot connect: {reason}; check that BGP runs on the neighbor")
            }
            Cause::NoAnswer => f.write_str(
                "no answer to our TCP call; check the address and port, filters, and the MD5 key and \
                 TTL security on both sides",
            ),
            Cause::ClosedBeforeOpen(reason) => write!(
                f,
                "the connection ended before the neighbor's OPEN: {reason}; check that it expects us"
            ),
            Cause::Closed(reason) => write!(f, "the connection ended: {reason}"),
            Cause::Replaced => f.write_str("the neighbor restarted and connected anew"),
        }
    }
}
