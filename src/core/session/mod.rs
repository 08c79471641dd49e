//! The BGP state machine of one neighbor (RFC 4271 8): its connections, their buffers and timers.
//!
//! The caller reports what happened, and then calls [`Session::poll`] until it returns None.
//! Messages are decoded one per poll, so the caller may pause or end the session between any two.

mod cause;
mod connection;
mod handshake;
mod negotiated;
#[cfg(test)]
mod tests;
mod types;
mod writer;

use std::collections::VecDeque;
use std::time::Duration;

pub use cause::Cause;
use connection::{Connection, Phase, Side};
pub use negotiated::Negotiated;
pub use types::{ConnectionKey, Counters, Event, MessageCounts, Settings, State, Transport};
pub use writer::Writer;

use crate::timer;
use crate::types::Time;
use crate::wire::{ErrorCode, Message, MessageType, Notification};

/// A dial that has had no answer by then is made anew, rather than left to TCP's back-off.
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// After protocol errors in a row, the retry time doubles up to this many times.
const MAX_STRIKES: u32 = 4;
/// A session that lasts this long clears the strikes against it.
const STABLE_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Session {
    /// A change applies to later connections.
    pub settings: Settings,
    started: bool,
    /// At most two: one each way, or the established one and an accepted one that may replace it.
    connections: Vec<Connection>,
    next_key: u64,
    /// When to dial next. It applies only while [`Self::wants_to_dial`].
    dial_at: Time,
    strikes: u32,
    events: VecDeque<Event>,
    random: fastrand::Rng,
    counters: Counters,
    last_error: Option<Cause>,
    last_down: Option<Cause>,
}

impl Session {
    /// An idle session. Sessions with different `id`s never share a [`ConnectionKey`].
    pub fn new(settings: Settings, id: u32, seed: u64) -> Self {
        Session {
            settings,
            started: false,
            connections: Vec::new(),
            next_key: u64::from(id) << 32,
            dial_at: Time::START,
            strikes: 0,
            events: VecDeque::new(),
            random: fastrand::Rng::with_seed(seed ^ u64::from(id)),
            counters: Counters::default(),
            last_error: None,
            last_down: None,
        }
    }

    /// Accepts connections from now on, and dials at once if it should dial at all. Call it again
    /// to cut a wait short when there is news of the neighbor.
    pub fn start(&mut self, now: Time) {
        self.started = true;
        self.dial_at = now;
        self.dial_if_due(now);
    }

    /// Closes every connection, and stays idle until started.
    pub fn stop(&mut self, now: Time, cause: Cause) {
        self.started = false;
        self.reset(now, cause);
        self.strikes = 0;
    }

    /// Closes every connection, and tries again after the retry time. A [`Cause::Sent`] is sent.
    pub fn reset(&mut self, now: Time, cause: Cause) {
        // The most advanced goes first, so that a yielding one is not left to go ahead.
        self.connections.sort_by_key(Connection::state);
        while let Some(last) = self.connections.len().checked_sub(1) {
            self.close(now, last, cause.clone());
        }
    }

    /// The neighbor has dialled us. None means that the connection should just be dropped.
    pub fn accept(&mut self, now: Time) -> Option<ConnectionKey> {
        if !self.started {
            return None;
        }
        // A neighbor that dials again has given up on its earlier attempt.
        let earlier = |it: &Connection| it.side == Side::Accepted && !it.is_established();
        if let Some(index) = self.connections.iter().position(earlier) {
            self.close(now, index, Cause::collision());
        }
        if !self.admits_another_connection(now) {
            return None;
        }
        let index = self.add_connection(now, Side::Accepted);
        self.send_open(now, index);
        Some(self.connections[index].key)
    }

    /// An [`Event::Dial`] has succeeded.
    pub fn connected(&mut self, now: Time, key: ConnectionKey) {
        if let Some(index) = self.index_of(key)
            && matches!(self.connections[index].phase, Phase::Dialing)
        {
            self.send_open(now, index);
        }
    }

    /// A dial has failed or a connection has ended. What it had received is still read first.
    pub fn closed(&mut self, key: ConnectionKey, reason: String) {
        if let Some(index) = self.index_of(key) {
            self.connections[index].ended.get_or_insert(reason);
        }
    }

    /// Ours and the neighbor's, on the established connection.
    pub fn opens(&self) -> Option<[&[u8]; 2]> {
        let connection = self.connections.iter().find(|it| it.is_established())?;
        Some(connection.opens.each_ref().map(|open| &**open))
    }

    pub fn set_transport(&mut self, key: ConnectionKey, transport: Transport) {
        if let Some(index) = self.index_of(key) {
            self.connections[index].transport = transport;
        }
    }

    pub fn transport(&self, key: ConnectionKey) -> Transport {
        self.index_of(key).map(|index| self.connections[index].transport).unwrap_or_default()
    }

    pub fn receive(&mut self, now: Time, key: ConnectionKey, bytes: &[u8]) {
        if let Some(index) = self.index_of(key) {
            self.connections[index].receive(now, bytes);
        }
    }

    /// The bytes that wait to be written to a connection.
    pub fn output(&self, key: ConnectionKey) -> &[u8] {
        self.index_of(key).map_or(&[], |index| &self.connections[index].output)
    }

    /// The first `count` bytes of [`Self::output`] have been written.
    pub fn sent(&mut self, now: Time, key: ConnectionKey, count: usize) {
        if let Some(index) = self.index_of(key) {
            self.connections[index].sent(now, count);
        }
    }

    /// For sending on the established connection. It raises no [`Event::Writable`].
    pub fn writer(&mut self, now: Time) -> Option<Writer<'_>> {
        let connection = self.connections.iter_mut().find(|it| it.is_established())?;
        Some(Writer { now, connection, counts: &mut self.counters.sent })
    }

    pub fn poll(&mut self, now: Time) -> Option<Event> {
        loop {
            if let Some(event) = self.events.pop_front() {
                return Some(event);
            }
            if !(0..self.connections.len()).any(|index| self.read(now, index)) {
                return None;
            }
        }
    }

    /// Runs the timers that are due.
    pub fn tick(&mut self, now: Time) {
        while let Some(index) = self.connections.iter().position(|it| it.is_due(now)) {
            self.expire(now, index);
        }
        self.dial_if_due(now);
    }

    /// When [`Self::tick`] is next needed.
    pub fn next_deadline(&self) -> Option<Time> {
        let dial = self.wants_to_dial().then_some(self.dial_at);
        self.connections.iter().filter_map(Connection::next_deadline).chain(dial).min()
    }

    pub fn state(&self) -> State {
        let waiting = if self.started { State::Active } else { State::Idle };
        self.connections.iter().map(Connection::state).max().unwrap_or(waiting)
    }

    /// The established connection, and what was agreed on it.
    pub fn established(&self) -> Option<(ConnectionKey, &Negotiated)> {
        self.connections.iter().find_map(|connection| match &connection.phase {
            Phase::Established { negotiated, .. } => Some((connection.key, &**negotiated)),
            _ => None,
        })
    }

    pub fn established_since(&self) -> Option<Time> {
        self.connections.iter().find_map(|connection| match connection.phase {
            Phase::Established { since, .. } => Some(since),
            _ => None,
        })
    }

    /// Why the session is not established: the latest failure since it last was.
    pub fn last_error(&self) -> Option<&Cause> {
        self.last_error.as_ref()
    }

    /// Why it last left the established state.
    pub fn last_down(&self) -> Option<&Cause> {
        self.last_down.as_ref()
    }

    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    fn index_of(&self, key: ConnectionKey) -> Option<usize> {
        self.connections.iter().position(|connection| connection.key == key)
    }

    fn add_connection(&mut self, now: Time, side: Side) -> usize {
        let give_up = now + self.settings.connect_retry.max(DIAL_TIMEOUT);
        self.next_key += 1;
        self.connections.reserve_exact(1);
        self.connections.push(Connection::new(ConnectionKey(self.next_key), side, give_up));
        self.connections.len() - 1
    }

    /// An accepted connection that stays silent does not keep us from dialling.
    fn wants_to_dial(&self) -> bool {
        let will_do = |it: &Connection| it.side == Side::Dialed || it.state() > State::OpenSent;
        self.started && !self.settings.passive && !self.connections.iter().any(will_do)
    }

    fn dial_if_due(&mut self, now: Time) {
        if self.wants_to_dial() && self.dial_at <= now {
            let index = self.add_connection(now, Side::Dialed);
            self.events.push_back(Event::Dial(self.connections[index].key));
        }
    }

    /// Handles one message of a connection, or its end. False if there was neither.
    fn read(&mut self, now: Time, index: usize) -> bool {
        let connection = &mut self.connections[index];
        match connection.next_message(now) {
            Ok(Some(message)) => self.handle(now, index, message),
            Err(notification) => self.close(now, index, Cause::Sent(notification)),
            Ok(None) => {
                let Some(reason) = connection.ended.take() else { return false };
                let cause = match connection.state() {
                    State::Connect => Cause::DialFailed(reason),
                    State::OpenSent => Cause::ClosedBeforeOpen(reason),
                    _ => Cause::Closed(reason),
                };
                self.close(now, index, cause);
            }
        }
        true
    }

    fn handle(&mut self, now: Time, index: usize, message: Message) {
        self.counters.received.add(message.kind(), 1);
        let connection = &self.connections[index];
        let is_confirmed = matches!(connection.phase, Phase::Yielding(_));
        match (connection.state(), message) {
            (_, Message::Notification(notification)) => {
                self.close(now, index, Cause::Received(notification));
            }
            (State::OpenSent, Message::Open(open)) => self.open_received(now, index, open),
            (State::OpenConfirm, Message::Keepalive) => self.open_confirmed(now, index),
            (State::Established, Message::Keepalive) => {}
            (
                State::Established,
                message @ (Message::Update(_) | Message::RouteRefresh(_) | Message::EvpnRefresh),
            ) => {
                self.deliver(message);
            }
            // The neighbor has settled on this connection, so there is nothing to yield to.
            (
                _,
                message @ (Message::Update(_) | Message::RouteRefresh(_) | Message::EvpnRefresh),
            ) if is_confirmed => {
                self.establish(now, index);
                self.deliver(message);
            }
            (state, message) => {
                let code = match state {
                    State::OpenSent => ErrorCode::UNEXPECTED_IN_OPEN_SENT,
                    State::OpenConfirm => ErrorCode::UNEXPECTED_IN_OPEN_CONFIRM,
                    State::Established => ErrorCode::UNEXPECTED_IN_ESTABLISHED,
                    _ => ErrorCode::STATE_MACHINE,
                };
                let notification = Notification::with_data(code, [message.kind() as u8]);
                self.close(now, index, Cause::Sent(notification));
            }
        }
    }

    fn deliver(&mut self, message: Message) {
        match message {
            Message::Update(update) => {
                self.counters.malformed_updates += u64::from(update.malformed.is_some());
                self.events.push_back(Event::Update(update));
            }
            Message::EvpnRefresh => self.events.push_back(Event::EvpnRefresh),
            Message::RouteRefresh(Some(refresh)) => {
                self.events.push_back(Event::RouteRefresh(refresh));
            }
            _ => {}
        }
    }

    /// Acts on a connection's due timer, which is then no longer due.
    fn expire(&mut self, now: Time, index: usize) {
        let connection = &mut self.connections[index];
        // A neighbor that is deaf or dumb may not be forwarding either, so its routes must not
        // outlive the session as they would after a graceful NOTIFICATION (RFC 8538 5.1).
        let timed_out = |code| Cause::Sent(Notification::from(code).hard_reset());
        if connection.hold.has_expired(now) {
            self.close(now, index, timed_out(ErrorCode::HOLD_TIMER_EXPIRED));
        } else if connection.send_hold.has_expired(now) {
            self.close(now, index, timed_out(ErrorCode::SEND_HOLD_TIMER_EXPIRED));
        } else if connection.keepalive_at.is_some_and(|at| at <= now) {
            self.send_keepalive(now, index);
        } else if connection.give_up_at.take_if(|at| *at <= now).is_some() {
            match connection.phase {
                Phase::Dialing => self.close(now, index, Cause::NoAnswer),
                _ => self.establish(now, index),
            }
        }
    }

    fn send_keepalive(&mut self, now: Time, index: usize) {
        let connection = &mut self.connections[index];
        connection.withholds_keepalive = false;
        connection.keepalive_at = connection.negotiated().and_then(|negotiated| {
            let beat = timer::next_keepalive(now, negotiated.keepalive);
            // RFC 4271 4.4: never more often than once a second.
            (!negotiated.hold.is_zero()).then(|| beat.max(now + Duration::from_secs(1)))
        });
        // Behind a backlog it would say nothing that the backlog does not.
        if connection.output.is_empty() || !connection.is_established() {
            self.events.push_back(Event::Writable(connection.key));
            self.counters.sent.add(MessageType::Keepalive, 1);
            connection.write(now, |codec, out| codec.keepalive(out));
        }
    }

    fn close(&mut self, now: Time, index: usize, cause: Cause) {
        let mut connection = self.connections.remove(index);
        let cause = cause.as_sent_to(connection.negotiated());
        if let Some(notification) = cause.to_send()
            && connection.state() != State::Connect
        {
            self.counters.sent.add(MessageType::Notification, 1);
            connection.write(now, |codec, out| codec.notification(out, &notification));
        } else {
            connection.output.clear();
        }
        if !cause.is_from_transport() {
            self.events.push_back(Event::Close(connection.key, connection.output.freeze()));
        }

        if let Phase::Established { negotiated, since } = connection.phase {
            if now - since >= STABLE_AFTER {
                self.strikes = 0;
            }
            let graceful = cause.allows_graceful_restart(&negotiated);
            self.events.push_back(Event::Down { cause: cause.clone(), graceful });
            self.last_down = Some(cause.clone());
            self.last_error = Some(cause.clone());
        } else if self.explains_failure(&cause) {
            self.events.push_back(Event::Failed(cause.clone()));
            self.last_error = Some(cause.clone());
        }

        let wait = self.settings.connect_retry.saturating_mul(1 << self.strikes);
        self.dial_at = match cause {
            Cause::NoAnswer => now,
            _ => now + timer::jitter(&mut self.random, wait),
        };
        self.strikes = (self.strikes + u32::from(cause.will_recur())).min(MAX_STRIKES);
        self.stop_yielding(now);
    }

    /// Whether the end of an attempt is news about why the session is down.
    fn explains_failure(&self, cause: &Cause) -> bool {
        // A neighbor that only dials refuses our own dials, which must not hide why its fail.
        let hides_more =
            cause.is_failed_dial() && self.last_error.as_ref().is_some_and(Cause::will_recur);
        self.started
            && !self.connections.iter().any(|it| it.state() >= State::OpenConfirm)
            && !cause.is_collision()
            && !hides_more
            && self.last_error.as_ref() != Some(cause)
    }
}
