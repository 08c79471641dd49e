//! From OPEN to Established: what is agreed, and which of two connections survives.
//!
//! RFC 4271 6.8 lets both connections die: one side picks by identifier when the second OPEN
//! arrives, while the other is already established on the loser and so closes the winner. To rule
//! that out, a connection that would lose by identifier yields for a moment before it is used.
//!
//! Nor do we confirm one connection while the other's OPEN is about to arrive: once established,
//! BIRD takes the other for one more restart of ours, and drops the routes that it was keeping.

use std::time::Duration;

use super::connection::{Phase, Side};
use super::{Cause, Event, Negotiated, Session, State};
use crate::types::Time;
use crate::wire::{Codec, ErrorCode, MessageType, Open};

/// How long after one connection's handshake another may still be part of the same collision.
const COLLISION_WINDOW: Duration = Duration::from_secs(1);
/// The least time that a neighbor gets to send its OPEN.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

impl Session {
    pub(super) fn send_open(&mut self, now: Time, index: usize) {
        let settings = &self.settings;
        let open = Open {
            asn: settings.asn,
            hold_time: u16::try_from(settings.hold.as_secs()).unwrap_or(u16::MAX),
            router_id: settings.router_id,
            capabilities: settings.capabilities.clone(),
        };
        let connection = &mut self.connections[index];
        connection.write(now, |_, out| open.encode(out));
        connection.opens[0] = connection.output[..].into();
        connection.phase = Phase::OpenSent(Box::new(open));
        connection.give_up_at = None;
        connection.hold.set(now, settings.hold.max(HANDSHAKE_TIME));
        self.counters.sent.add(MessageType::Open, 1);
        self.events.push_back(Event::Writable(connection.key));
    }

    /// An established session is left alone (RFC 4271 6.8), unless the neighbor may have
    /// restarted without our noticing (RFC 4724 4.2).
    pub(super) fn admits_another_connection(&self, now: Time) -> bool {
        let Some(((_, negotiated), since)) = self.established().zip(self.established_since())
        else {
            return true;
        };
        let can_restart = negotiated.graceful_restart.is_some_and(|it| it.keeps_routes());
        can_restart && now - since >= COLLISION_WINDOW
    }

    pub(super) fn open_received(&mut self, now: Time, index: usize, theirs: Open) {
        let Phase::OpenSent(ours) = &self.connections[index].phase else { return };
        let negotiated = match self.negotiate(ours, theirs) {
            Ok(negotiated) => Box::new(negotiated),
            Err(cause) => return self.close(now, index, cause),
        };
        let winner = self.preferred_side(&negotiated);
        let connection = &mut self.connections[index];
        let (key, side) = (connection.key, connection.side);
        let hold = if negotiated.hold.is_zero() { HANDSHAKE_TIME } else { negotiated.hold };
        connection.hold.set(now, hold);
        connection.phase = Phase::OpenConfirm(negotiated);

        if let Some(other) = self.other(index, State::OpenConfirm) {
            let loser = if side == winner { other } else { index };
            self.close(now, loser, Cause::collision());
        }
        let Some(index) = self.index_of(key) else { return };
        if self.other(index, State::OpenSent).is_some() {
            self.connections[index].withholds_keepalive = true;
            self.connections[index].keepalive_at = Some(now + COLLISION_WINDOW);
        } else {
            self.send_keepalive(now, index);
        }
    }

    fn negotiate(&self, ours: &Open, theirs: Open) -> Result<Negotiated, Cause> {
        let expected = self.settings.remote_asn;
        let internal = theirs.asn == ours.asn;
        if expected.map_or(internal, |expected| expected != theirs.asn) {
            return Err(Cause::WrongAsn { expected, found: theirs.asn });
        }
        // Between ASes the identifiers may be equal (RFC 6286 2.2).
        if internal && theirs.router_id == ours.router_id {
            return Err(Cause::Sent(ErrorCode::BAD_IDENTIFIER.into()));
        }
        let (local, remote) = (&ours.capabilities, theirs.capabilities);
        let codec = Codec::negotiate(local, &remote, internal);
        if !codec.families.any() && !codec.evpn && !codec.link_state {
            return Err(Cause::Sent(local.no_common_family()));
        }
        let hold = Duration::from_secs(ours.hold_time.min(theirs.hold_time).into());
        let restart = local.graceful_restart.zip(remote.graceful_restart);
        Ok(Negotiated {
            asn: theirs.asn,
            router_id: theirs.router_id,
            hostname: remote.hostname,
            families: codec.families,
            extended_next_hop: local.extended_next_hop && remote.extended_next_hop,
            route_refresh: remote.route_refresh,
            graceful_restart: restart.map(|(_, remote)| remote),
            graceful_notification: restart.is_some_and(|(a, b)| a.notification && b.notification),
            hold,
            keepalive: self.settings.keepalive.min(hold / 3),
            codec,
        })
    }

    /// The connection made by the higher identifier wins, or else by the higher ASN (RFC 6286).
    fn preferred_side(&self, neighbor: &Negotiated) -> Side {
        let ours = (self.settings.router_id, self.settings.asn);
        if ours > (neighbor.router_id, neighbor.asn) { Side::Dialed } else { Side::Accepted }
    }

    /// The other connection, if it is in `state`.
    fn other(&self, index: usize, state: State) -> Option<usize> {
        let other = index ^ 1;
        (self.connections.get(other)?.state() == state).then_some(other)
    }

    pub(super) fn open_confirmed(&mut self, now: Time, index: usize) {
        let connection = &self.connections[index];
        let Phase::OpenConfirm(negotiated) = &connection.phase else { return };
        let would_lose = connection.side != self.preferred_side(negotiated);
        if (would_lose || connection.withholds_keepalive)
            && self.other(index, State::OpenSent).is_some()
        {
            let phase = Phase::Yielding(negotiated.clone());
            let connection = &mut self.connections[index];
            connection.phase = phase;
            connection.give_up_at = Some(now + COLLISION_WINDOW);
        } else {
            self.establish(now, index);
        }
    }

    /// Lets a connection go ahead once the one that it yielded to is gone.
    pub(super) fn stop_yielding(&mut self, now: Time) {
        match &self.connections[..] {
            [only] if matches!(only.phase, Phase::Yielding(_)) => self.establish(now, 0),
            [only] if only.withholds_keepalive => self.send_keepalive(now, 0),
            _ => {}
        }
    }

    pub(super) fn establish(&mut self, now: Time, index: usize) {
        if self.connections[index].withholds_keepalive {
            self.send_keepalive(now, index);
        }
        let connection = &mut self.connections[index];
        let Some(negotiated) = connection.negotiated().cloned() else { return };
        let key = connection.key;
        connection.give_up_at = None;
        connection.hold.set(now, negotiated.hold);
        // RFC 9687 wants it longer than the hold time.
        connection.send_hold_time =
            self.settings.send_hold.max(negotiated.hold + Duration::from_secs(1));
        connection.phase =
            Phase::Established { negotiated: Box::new(negotiated.clone()), since: now };

        // The neighbor's KEEPALIVE proves that it has let go of any older session. Its OPEN does
        // not: that may be the late half of a collision.
        if let Some(other) = self.connections.get(index ^ 1) {
            let cause = if other.is_established() { Cause::Replaced } else { Cause::collision() };
            self.close(now, index ^ 1, cause);
        }
        self.connections.shrink_to_fit();
        self.last_error = None;
        self.counters.established += 1;
        self.events.push_back(Event::Established(key, Box::new(negotiated)));
    }
}
