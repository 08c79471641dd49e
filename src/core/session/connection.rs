//! One TCP connection: how far its handshake has come, its buffers, and its timers.

use std::time::Duration;

use bytes::{Buf, BytesMut};

use super::{ConnectionKey, Negotiated, State, Transport};
use crate::timer::Watchdog;
use crate::types::Time;
use crate::wire::{Codec, Message, Notification, Open};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Dialed,
    Accepted,
}

#[derive(Debug)]
pub(super) enum Phase {
    Dialing,
    /// With the OPEN that we sent.
    OpenSent(Box<Open>),
    OpenConfirm(Box<Negotiated>),
    /// Confirmed, but waiting to see whether the neighbor prefers the other connection.
    Yielding(Box<Negotiated>),
    Established {
        negotiated: Box<Negotiated>,
        since: Time,
    },
}

#[derive(Debug)]
pub(super) struct Connection {
    pub key: ConnectionKey,
    pub side: Side,
    pub phase: Phase,
    pub transport: Transport,
    /// The OPEN that we sent and the one that we received, byte for byte.
    pub opens: [Box<[u8]>; 2],
    input: BytesMut,
    pub output: BytesMut,
    /// Why the transport has ended, kept until `input` has been read.
    pub ended: Option<String>,
    pub hold: Watchdog,
    /// Runs while there is output, and restarts whenever some of it is written (RFC 9687).
    pub send_hold: Watchdog,
    /// Zero until established.
    pub send_hold_time: Duration,
    pub keepalive_at: Option<Time>,
    /// The KEEPALIVE that answers the neighbor's OPEN waits for a collision to be settled.
    pub withholds_keepalive: bool,
    /// The end of dialling or yielding.
    pub give_up_at: Option<Time>,
}

impl Connection {
    pub fn new(key: ConnectionKey, side: Side, give_up_at: Time) -> Self {
        Connection {
            key,
            side,
            phase: Phase::Dialing,
            transport: Transport::default(),
            opens: Default::default(),
            input: BytesMut::new(),
            output: BytesMut::new(),
            ended: None,
            hold: Watchdog::default(),
            send_hold: Watchdog::default(),
            send_hold_time: Duration::ZERO,
            keepalive_at: None,
            withholds_keepalive: false,
            give_up_at: Some(give_up_at),
        }
    }

    pub fn state(&self) -> State {
        match self.phase {
            Phase::Dialing => State::Connect,
            Phase::OpenSent(_) => State::OpenSent,
            Phase::OpenConfirm(_) | Phase::Yielding(_) => State::OpenConfirm,
            Phase::Established { .. } => State::Established,
        }
    }

    pub fn is_established(&self) -> bool {
        self.state() == State::Established
    }

    pub fn negotiated(&self) -> Option<&Negotiated> {
        match &self.phase {
            Phase::Dialing | Phase::OpenSent(_) => None,
            Phase::OpenConfirm(negotiated)
            | Phase::Yielding(negotiated)
            | Phase::Established { negotiated, .. } => Some(negotiated),
        }
    }

    fn codec(&self) -> Codec {
        self.negotiated().map_or_else(Codec::default, |negotiated| negotiated.codec)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let timers =
            [self.hold.deadline(), self.send_hold.deadline(), self.keepalive_at, self.give_up_at];
        timers.into_iter().flatten().min()
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.next_deadline().is_some_and(|deadline| deadline <= now)
    }

    pub fn receive(&mut self, now: Time, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
        if !bytes.is_empty() {
            self.heard(now);
        }
    }

    pub fn next_message(&mut self, now: Time) -> Result<Option<Message>, Notification> {
        let mut unread = &self.input[..];
        let message = self.codec().decode(&mut unread)?;
        if message.is_some() {
            let count = self.input.len() - unread.len();
            if matches!(message, Some(Message::Open(_))) {
                self.opens[1] = self.input[..count].into();
            }
            consume(&mut self.input, count);
            self.heard(now);
        }
        Ok(message)
    }

    /// Both the arrival and the reading of a message restart the hold timer, so a backlog on our
    /// side is never held against the neighbor. A handshake gets no more time by trickling.
    fn heard(&mut self, now: Time) {
        if let Phase::Established { negotiated, .. } = &self.phase {
            self.hold.set(now, negotiated.hold);
        }
    }

    pub fn write<T>(&mut self, now: Time, write: impl FnOnce(Codec, &mut BytesMut) -> T) -> T {
        let result = write(self.codec(), &mut self.output);
        if !self.output.is_empty() && self.send_hold.deadline().is_none() {
            self.send_hold.set(now, self.send_hold_time);
        }
        result
    }

    pub fn sent(&mut self, now: Time, count: usize) {
        consume(&mut self.output, count);
        if self.output.is_empty() {
            self.send_hold = Watchdog::default();
        } else if count > 0 {
            self.send_hold.set(now, self.send_hold_time);
        }
    }
}

/// An emptied buffer gives its memory back, so that a quiet session holds none.
fn consume(buffer: &mut BytesMut, count: usize) {
    if count < buffer.len() {
        buffer.advance(count);
    } else {
        *buffer = BytesMut::new();
    }
}
