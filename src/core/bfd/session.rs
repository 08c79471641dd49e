//! The state machine and timers of one BFD session (RFC 5880 6.8).

use std::time::Duration;

use super::loss::{BfdReport, LossMeter};
use super::{Diagnostic, Packet, State};
use crate::timer::{Watchdog, next_beat};
use crate::types::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BfdTimers {
    pub interval: Duration,
    pub multiplier: u8,
    /// Whether to send Polls that change nothing, to see how many are answered.
    pub measures_loss: bool,
}

/// A change of a BFD session that matters to BGP (RFC 5882).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BfdChange {
    Up,
    /// It was up, and the path has failed.
    Failed,
    /// The neighbor has said AdminDown, which tells nothing about the path.
    AdminDown,
}

/// The fastest that a session may send while it is not up.
const SLOW: Duration = Duration::from_secs(1);

/// A neighbor's first packet waits in its kernel for ARP or ND, and its second can overtake it.
/// For this long after coming up, a Down that does not know us is taken for that first packet.
const OVERTAKING: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Intervals {
    tx: Duration,
    rx: Duration,
}

#[derive(Debug)]
pub(super) struct Session {
    discriminator: u32,
    timers: BfdTimers,
    state: State,
    came_up: Time,
    diagnostic: Diagnostic,
    /// What our packets say.
    advertised: Intervals,
    /// During a poll sequence, what they said before it.
    polling: Option<Intervals>,
    /// The neighbor's latest packet, until a detection time passes without another.
    remote: Option<Packet>,
    detection: Watchdog,
    owes_final: bool,
    last_sent: Option<Sent>,
    /// When a disabled session is forgotten.
    ends_at: Option<Time>,
    loss: LossMeter,
    /// Loss is not measured before this time.
    measures_from: Time,
    report: Option<BfdReport>,
}

#[derive(Clone, Copy, Debug)]
struct Sent {
    at: Time,
    packet: Packet,
    /// The longest that the next is meant to take.
    interval: Duration,
    /// Decides the jitter of the next packet.
    draw: u32,
}

impl Session {
    pub fn new(discriminator: u32, timers: BfdTimers) -> Self {
        Session {
            discriminator,
            timers,
            state: State::Down,
            came_up: Time::START,
            diagnostic: Diagnostic::NONE,
            advertised: Intervals { tx: timers.interval.max(SLOW), rx: timers.interval },
            polling: None,
            remote: None,
            detection: Watchdog::Off,
            owes_final: false,
            last_sent: None,
            ends_at: None,
            loss: LossMeter::default(),
            measures_from: Time::START,
            report: None,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    /// A session that is up takes the new intervals into use with the neighbor's next packet.
    pub fn enable(&mut self, timers: BfdTimers) {
        if !timers.measures_loss {
            self.loss = LossMeter::default();
        }
        self.timers = timers;
        if self.ends_at.take().is_some() {
            self.enter(State::Down, Diagnostic::NONE);
        } else if self.state != State::Up {
            self.advertise();
        }
    }

    /// AdminDown is repeated for as long as the neighbor would wait for us (RFC 5880 6.8.16).
    pub fn disable(&mut self, now: Time) {
        self.loss = LossMeter::default();
        self.enter(State::AdminDown, Diagnostic::ADMINISTRATIVELY_DOWN);
        self.ends_at.get_or_insert(now + self.advertised.tx * self.timers.multiplier.into());
    }

    pub fn timers(&self) -> BfdTimers {
        self.timers
    }

    /// A last packet, after which the neighbor waits `restart_time` for the next (RFC 5882
    /// 4.3.2.2). None if the neighbor cannot be up.
    pub fn announce_pause(&self, restart_time: Duration) -> Option<Packet> {
        let desired_min_tx =
            self.advertised.tx.max(restart_time / u32::from(self.timers.multiplier));
        let packet = Packet { is_poll: true, desired_min_tx, ..self.packet() };
        matches!(self.state, State::Init | State::Up).then_some(packet)
    }

    pub fn take_report(&mut self) -> Option<BfdReport> {
        self.report.take()
    }

    pub fn is_finished(&self, now: Time) -> bool {
        self.ends_at.is_some_and(|at| at <= now)
    }

    pub fn receive(&mut self, now: Time, packet: &Packet) -> Option<BfdChange> {
        let is_greeting = (packet.state, packet.diagnostic, packet.your_discriminator)
            == (State::Down, Diagnostic::NONE, 0);
        if is_greeting && self.state == State::Up && now < self.came_up + OVERTAKING {
            return None;
        }
        let last = self.remote.replace(*packet);
        let before = last.map(|packet| packet.state);
        let has_restarted = last.is_some_and(|it| it.my_discriminator != packet.my_discriminator);
        if has_restarted && self.state == State::Up || packet.state == State::AdminDown {
            // The link is not to blame for what went unanswered meanwhile.
            self.loss = LossMeter::default();
        }
        self.loss.received(packet.is_final);
        if packet.is_final {
            self.polling = None;
        } else {
            // Only now can the Final of a new poll not be mistaken for that of the last.
            self.advertise();
        }
        let rx = self.polling.map_or(self.advertised.rx, |old| old.rx.max(self.advertised.rx));
        self.detection.set(now, rx.max(packet.desired_min_tx) * packet.multiplier.into());
        if self.state == State::AdminDown {
            return None;
        }
        self.owes_final |= packet.is_poll;
        match (self.state, packet.state) {
            // It says nothing about the path, so clients must not react (RFC 5882 3.2).
            (state, State::AdminDown) => {
                if state != State::Down {
                    self.enter(State::Down, Diagnostic::NEIGHBOR_SIGNALED_DOWN);
                }
                (before != Some(State::AdminDown)).then_some(BfdChange::AdminDown)
            }
            (State::Down, State::Down) => self.enter(State::Init, self.diagnostic),
            (State::Init, State::Down) => {
                self.report = Some(BfdReport { is_unheard: true, ..BfdReport::default() });
                None
            }
            (State::Down | State::Init, State::Init) | (State::Init, State::Up) => {
                self.report = self.loss.restart();
                self.came_up = now;
                self.enter(State::Up, Diagnostic::NONE)
            }
            (State::Up, State::Down) => self.enter(State::Down, Diagnostic::NEIGHBOR_SIGNALED_DOWN),
            _ => None,
        }
    }

    /// Runs the detection timer.
    pub fn detect(&mut self, now: Time) -> Option<BfdChange> {
        if !self.detection.has_expired(now) {
            return None;
        }
        self.detection = Watchdog::Off;
        self.remote = None;
        match self.state {
            State::Init | State::Up => self.enter(State::Down, Diagnostic::DETECTION_TIME_EXPIRED),
            State::Down | State::AdminDown => None,
        }
    }

    fn enter(&mut self, state: State, diagnostic: Diagnostic) -> Option<BfdChange> {
        let before = std::mem::replace(&mut self.state, state);
        self.diagnostic = diagnostic;
        self.advertise();
        match (before, state) {
            (_, State::Up) => Some(BfdChange::Up),
            (State::Up, State::Down) => Some(BfdChange::Failed),
            _ => None,
        }
    }

    /// Moves to the intervals that the state and the config call for (RFC 5880 6.8.3).
    fn advertise(&mut self) {
        let interval = self.timers.interval;
        let wanted = Intervals { tx: interval, rx: interval };
        if self.state != State::Up {
            self.advertised = Intervals { tx: interval.max(SLOW), ..wanted };
            self.polling = None;
        } else if self.advertised != wanted && self.polling.is_none() && !self.loss.is_polling() {
            self.polling = Some(std::mem::replace(&mut self.advertised, wanted));
        }
    }

    fn packet(&self) -> Packet {
        Packet {
            diagnostic: self.diagnostic,
            state: self.state,
            is_poll: false,
            is_final: false,
            demand: false,
            multiplier: self.timers.multiplier,
            my_discriminator: self.discriminator,
            your_discriminator: self.remote.map_or(0, |remote| remote.my_discriminator),
            desired_min_tx: self.advertised.tx,
            required_min_rx: self.advertised.rx,
        }
    }

    /// The next packet that is due: an answer to a poll, news, or a periodic one.
    pub fn transmit(&mut self, now: Time, random: &mut fastrand::Rng) -> Option<Packet> {
        let packet = self.packet();
        if std::mem::take(&mut self.owes_final) {
            return Some(Packet { is_final: true, ..packet });
        }
        let is_news = self.last_sent.is_none_or(|sent| sent.packet != packet);
        if !is_news && self.next_periodic().is_none_or(|at| at > now) {
            return None;
        }
        self.excuse_own_stall(now);
        let neighbors_least = self.remote.map_or(Duration::ZERO, |remote| remote.required_min_rx);
        let interval = packet.desired_min_tx.max(neighbors_least);
        self.last_sent = Some(Sent { at: now, packet, interval, draw: random.u32(..) });
        let is_measuring =
            self.timers.measures_loss && self.state == State::Up && now >= self.measures_from;
        let is_poll = self.polling.is_some() || is_measuring && self.loss.wants_poll();
        if is_measuring {
            self.report = self.loss.sent(is_poll).or(self.report);
        }
        Some(Packet { is_poll, ..packet })
    }

    /// If we have missed a beat, the neighbor may have given the session up, and BIRD then answers
    /// no Poll. The link is not to blame, so none counts until we would know.
    fn excuse_own_stall(&mut self, now: Time) {
        let Some(Sent { at, packet, interval, .. }) = self.last_sent else { return };
        let multiplier = u32::from(packet.multiplier);
        if packet.state == State::Up && now > at + interval * multiplier.min(2) {
            self.loss = LossMeter::default();
            self.measures_from = now + SLOW.max(interval * multiplier);
        }
    }

    /// RFC 5880 6.8.7. It is worked out afresh, so that a new interval counts at once.
    fn next_periodic(&self) -> Option<Time> {
        let sent = self.last_sent?;
        let mut interval =
            self.polling.map_or(self.advertised.tx, |old| old.tx.min(self.advertised.tx));
        if let Some(remote) = self.remote {
            let on_demand = remote.demand && remote.state == State::Up && self.state == State::Up;
            let is_polling = self.polling.is_some() || self.loss.is_polling();
            if remote.required_min_rx.is_zero() || on_demand && !is_polling {
                return None;
            }
            interval = interval.max(remote.required_min_rx);
        }
        // The RFC allows 90 and 100, which a late wake-up would then overrun.
        let most_percent = if self.timers.multiplier == 1 { 85 } else { 95 };
        Some(next_beat(sent.at, interval, most_percent, sent.draw))
    }

    pub fn next_deadline(&self) -> Option<Time> {
        [self.detection.deadline(), self.next_periodic(), self.ends_at].into_iter().flatten().min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_packet_that_was_overtaken_does_not_take_the_session_down() {
        let timers =
            BfdTimers { interval: Duration::from_millis(100), multiplier: 3, measures_loss: true };
        let [mut ours, mut theirs] = [1, 2].map(|it| Session::new(it, timers));
        let (now, random) = (Time::START + SLOW, &mut fastrand::Rng::with_seed(1));
        let first = theirs.transmit(now, random).unwrap();
        theirs.receive(now, &ours.transmit(now, random).unwrap());
        let second = theirs.transmit(now, random).unwrap();

        assert_eq!(ours.receive(now, &second), Some(BfdChange::Up));
        assert_eq!(ours.receive(now, &first), None);
        assert_eq!(ours.receive(now + OVERTAKING, &first), Some(BfdChange::Failed));
    }
}
