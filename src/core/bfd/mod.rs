//! BFD in asynchronous mode (RFC 5880, 5881, 5883), as a table of sessions. Those whose
//! [`Endpoints`] have no port are multihop.
//!
//! The caller feeds in every datagram that has arrived, and only then calls [`Table::poll`] until
//! it returns None, so that a late wake-up is not taken for a silent neighbor.

mod loss;
mod packet;
mod session;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

pub use packet::{Diagnostic, Packet, State};
use session::Session;

pub use self::loss::BfdReport;
pub use self::session::{BfdChange, BfdTimers};
use crate::types::{Endpoints, Time, is_link_local};

/// The UDP port that packets go to.
pub const PORT: u16 = 3784;
pub const MULTIHOP_PORT: u16 = 4784;
/// Each session sends from one of these, and keeps to it (RFC 5881 4).
pub const SOURCE_PORTS: RangeInclusive<u16> = 49152..=65535;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Send(Endpoints, [u8; Packet::SIZE]),
    Changed(Endpoints, BfdChange),
    /// It comes ahead of the change that it explains.
    Report(Endpoints, BfdReport),
    /// A stopped session has said its last, and its socket can be closed.
    Gone(Endpoints),
}

#[derive(Debug)]
pub struct Table {
    /// By local discriminator.
    sessions: HashMap<u32, (Endpoints, Session)>,
    discriminators: BTreeMap<Endpoints, u32>,
    /// By our address and theirs, for those that are not link-local.
    numbered: HashMap<(IpAddr, IpAddr), u32>,
    deadlines: BTreeSet<(Time, u32)>,
    outputs: VecDeque<Output>,
    random: fastrand::Rng,
}

impl Table {
    /// The seed picks the discriminators, so it should differ from run to run.
    pub fn new(seed: u64) -> Self {
        Table {
            sessions: HashMap::new(),
            discriminators: BTreeMap::new(),
            numbered: HashMap::new(),
            deadlines: BTreeSet::new(),
            outputs: VecDeque::new(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Starts a session, or gives a running one new timers without disturbing it.
    pub fn start(&mut self, now: Time, endpoints: Endpoints, timers: BfdTimers) {
        let running = self.discriminators.get(&endpoints).copied();
        let discriminator = running.unwrap_or_else(|| self.insert(endpoints, timers));
        self.update(now, discriminator, |session| {
            session.enable(timers);
            None
        });
    }

    /// Makes a session with a free discriminator, which it returns.
    fn insert(&mut self, endpoints: Endpoints, timers: BfdTimers) -> u32 {
        let mut candidates = std::iter::repeat_with(|| self.random.u32(1..));
        let free = candidates.find(|it| !self.sessions.contains_key(it));
        let discriminator = free.expect("the candidates never end");
        self.sessions.insert(discriminator, (endpoints, Session::new(discriminator, timers)));
        self.discriminators.insert(endpoints, discriminator);
        if !is_link_local(endpoints.local) && endpoints.port.is_some() {
            self.numbered.insert((endpoints.local, endpoints.remote), discriminator);
        }
        discriminator
    }

    /// Says AdminDown, so that the neighbor does not take the silence that follows for a failure.
    pub fn stop(&mut self, now: Time, endpoints: Endpoints) {
        if let Some(&discriminator) = self.discriminators.get(&endpoints) {
            self.update(now, discriminator, |session| {
                session.disable(now);
                None
            });
        }
    }

    pub fn stop_all(&mut self, now: Time) {
        for endpoints in self.discriminators.keys().copied().collect::<Vec<_>>() {
            self.stop(now, endpoints);
        }
    }

    /// Stops every session for a graceful restart, in a way that no neighbor takes for a failure.
    ///
    /// AdminDown alone would do by RFC 5882 3.2, but BIRD 2.0 drops its BGP session and our routes
    /// whenever BFD leaves Up. So each session first raises the neighbor's detection time to
    /// `restart_time`. The AdminDown then comes from a new session, with a new discriminator and
    /// none of the neighbor's. Most routers match that by its address, and go down in peace.
    /// BIRD discards it and stays up, until our next run [takes over](Self::receive).
    pub fn stop_for_restart(&mut self, now: Time, restart_time: Duration) {
        for (endpoints, discriminator) in self.discriminators.clone() {
            let (_, session) = &self.sessions[&discriminator];
            if let Some(packet) = session.announce_pause(restart_time) {
                self.outputs.push_back(Output::Send(endpoints, packet.encode()));
                if let Some(at) = session.next_deadline() {
                    self.deadlines.remove(&(at, discriminator));
                }
                self.insert(endpoints, session.timers());
                self.sessions.remove(&discriminator);
            }
            self.stop(now, endpoints);
        }
    }

    /// Takes a datagram that came to [`PORT`] and crossed no router, or with no port in `endpoints`
    /// one that came to [`MULTIHOP_PORT`]. False if it was discarded.
    ///
    /// A neighbor that is still up with our previous run names a discriminator that we do not
    /// know. Its packet counts as a Down, so we answer with Init. That tells it our new
    /// discriminator (RFC 5880 6.3) and leaves it up, and its next packet brings us up too.
    pub fn receive(&mut self, now: Time, endpoints: Endpoints, datagram: &[u8]) -> bool {
        let Some(mut packet) = Packet::decode(datagram) else { return false };
        // Packets for a gateway address arrive on its macvlan, and ours leave by the port below.
        let by_addresses =
            endpoints.port.and(self.numbered.get(&(endpoints.local, endpoints.remote)).copied());
        let found = by_addresses.or(self.discriminators.get(&endpoints).copied());
        let is_for_previous_run = packet.state == State::Up
            && !self.sessions.contains_key(&packet.your_discriminator)
            && found.is_some_and(|it| self.sessions[&it].1.state() == State::Down);
        if is_for_previous_run {
            packet = Packet { state: State::Down, your_discriminator: 0, ..packet };
        }
        let discriminator = match packet.your_discriminator {
            0 => found,
            ours if by_addresses == Some(ours) => Some(ours),
            ours if endpoints.port.is_none() => found.filter(|&it| it == ours),
            // A packet that came over another link says nothing about this one.
            ours => self.sessions.get(&ours).filter(|it| it.0.port == endpoints.port).map(|_| ours),
        };
        let Some(discriminator) = discriminator else { return false };
        self.update(now, discriminator, |session| session.receive(now, &packet));
        true
    }

    /// Runs the timers that are due, and returns the next thing to do.
    pub fn poll(&mut self, now: Time) -> Option<Output> {
        while self.outputs.is_empty() {
            let &(_, discriminator) = self.deadlines.first().filter(|(at, _)| *at <= now)?;
            self.update(now, discriminator, |session| session.detect(now));
        }
        self.outputs.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first().map(|&(at, _)| at)
    }

    pub fn state(&self, endpoints: Endpoints) -> Option<State> {
        let (_, session) = self.sessions.get(self.discriminators.get(&endpoints)?)?;
        Some(session.state())
    }

    /// Changes a session, sends what is then due, and keeps its place among the deadlines.
    fn update(
        &mut self,
        now: Time,
        discriminator: u32,
        change: impl FnOnce(&mut Session) -> Option<BfdChange>,
    ) {
        let Some(&mut (endpoints, ref mut session)) = self.sessions.get_mut(&discriminator) else {
            return;
        };
        if let Some(at) = session.next_deadline() {
            self.deadlines.remove(&(at, discriminator));
        }
        let change = change(session);
        let report = |report| Output::Report(endpoints, report);
        self.outputs.extend(session.take_report().map(report));
        self.outputs.extend(change.map(|change| Output::Changed(endpoints, change)));
        while let Some(packet) = session.transmit(now, &mut self.random) {
            self.outputs.push_back(Output::Send(endpoints, packet.encode()));
        }
        self.outputs.extend(session.take_report().map(report));
        if session.is_finished(now) {
            self.sessions.remove(&discriminator);
            self.discriminators.remove(&endpoints);
            if self.numbered.get(&(endpoints.local, endpoints.remote)) == Some(&discriminator) {
                self.numbered.remove(&(endpoints.local, endpoints.remote));
            }
            self.outputs.push_back(Output::Gone(endpoints));
        } else if let Some(at) = session.next_deadline() {
            self.deadlines.insert((at, discriminator));
        }
    }
}
