//! One whole BGP speaker, with no I/O: events in, actions out.
//!
//! It joins the sessions to the RIB and the RIB to the FIB planner. The daemon and the simulator
//! drive it alike: report what happened, call [`Speaker::work`], carry out each
//! [`Speaker::poll_action`], and come back at [`Speaker::next_deadline`].

mod adopted;
mod bfd;
mod discards;
mod drain;
pub mod event;
mod explain;
mod import;
mod kernel;
mod links;
mod neighbor;
mod origin;
mod pins;
mod ports;
mod reload;
mod report;
mod restart;
mod sessions;
mod steering;
mod transmit;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use self::discards::Discards;
use self::drain::Draining;
use self::event::{Action, Address, ConnectionId, Drains, Event, Note, Port, Start, Topic};
use self::kernel::{Asker, SideTable};
use self::neighbor::Neighbors;
use self::origin::Origins;
use self::pins::Pinning;
use self::ports::Ports;
use self::restart::Phase;
use self::steering::Adapting;
use crate::config::{self, Config};
use crate::fib::kernel::Place;
use crate::fib::{self, Fib};
use crate::rib::Rib;
use crate::session::ConnectionKey;
use crate::store::Prefixes;
use crate::types::{NeighborId, Pace, Time};

/// A fault that keeps recurring is noted this often.
const NOTE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Speaker {
    config: Arc<Config>,
    ports: Ports,
    neighbors: Neighbors,
    origins: Origins,
    rib: Rib,
    fib: Fib,
    pinning: Pinning,
    discards: Discards,
    adapting: Option<Adapting>,
    askers: VecDeque<Asker>,
    actions: VecDeque<Action>,

    phase: Phase,
    /// The start-up still waits for neighbours that have not connected.
    awaiting_absent: bool,
    /// After a cold start, `default_originate` waits until we can forward what it would draw.
    holding_default: bool,
    /// We kept forwarding while no daemon ran.
    warm: bool,
    drains: Drains,
    draining: Option<Draining>,
    /// When each neighbour's timers are next due.
    timers: BTreeSet<(Time, NeighborId)>,
    /// Neighbours whose paths are going through import again.
    rechecking: BTreeSet<NeighborId>,
    /// A reload is the reason.
    reloading: bool,
    /// Neighbours whose paths are being removed.
    purging: BTreeSet<NeighborId>,
    owed_end_of_rib: BTreeSet<NeighborId>,

    started: Time,
    last_update: Time,
    next_refusal_note: Time,
    connections_refused: u64,
    weight_changes: u64,
    slow_replace: bool,
    pace: Pace,
    seed: u64,
}

impl Speaker {
    pub fn new(now: Time, config: Arc<Config>, start: Start) -> Speaker {
        let ports = Ports::new(start.ports, start.addresses);
        let mut prefixes = Prefixes::default();
        let settings = kernel::settings(&config, &ports, start.slow_replace, start.pace);
        let mut fib = Fib::new(settings);
        fib.adopt(&mut prefixes, &start.kernel, &start.earlier_places);

        let place = settings.place.for_discards();
        let discard_fib =
            Fib::numbered(config::MAX_PIN_SETS + 1, fib::Settings { place, ..settings });
        let mut discards = SideTable::new(discard_fib);
        let earlier: Vec<_> = fib.earlier_places().collect();
        let earlier_discards: Vec<_> = earlier.iter().copied().map(Place::for_discards).collect();
        discards.fib.adopt(&mut discards.prefixes, &start.kernel, &earlier_discards);

        let mut speaker = Speaker {
            rib: Rib::new(config.clone(), prefixes, &fib, start.pace.slice),
            discards: Discards { table: discards, covering: BTreeSet::new() },
            warm: start.warm || fib.has_entries(),
            fib,
            pinning: Pinning::default(),
            adapting: None,
            askers: VecDeque::new(),
            config,
            ports,
            neighbors: Neighbors::default(),
            origins: Origins::default(),
            actions: VecDeque::new(),
            phase: Phase::Cold,
            awaiting_absent: true,
            holding_default: false,
            drains: start.drains,
            draining: None,
            timers: BTreeSet::new(),
            rechecking: BTreeSet::new(),
            reloading: false,
            purging: BTreeSet::new(),
            owed_end_of_rib: BTreeSet::new(),
            started: now,
            last_update: now,
            next_refusal_note: now,
            connections_refused: 0,
            weight_changes: 0,
            slow_replace: start.slow_replace,
            pace: start.pace,
            seed: start.seed,
        };
        speaker.begin();
        speaker.adopt_pins(now, &start.kernel, &earlier);
        speaker.configure_side_tables(now);
        start.seen.into_iter().for_each(|what| speaker.sighted(what, true));
        speaker.originate_all(&[]);
        speaker.add_configured_neighbors(now);
        speaker
    }

    pub fn handle(&mut self, now: Time, event: Event) {
        match event {
            Event::Port(port) => self.port_changed(now, port.index, Some(port)),
            Event::PortGone(index) => self.port_changed(now, index, None),
            Event::Address(address) => self.address_changed(now, address, true),
            Event::AddressGone(address) => self.address_changed(now, address, false),
            Event::Rescanned(watch) => self.rescanned(now, &watch),
            Event::RouterAdvertised(port, router) => self.router_advertised(now, port, router),
            Event::Connected(connection) => {
                self.with_session(now, connection, |session, key| session.connected(now, key));
            }
            Event::Closed { connection, reason } => {
                self.with_session(now, connection, |session, key| session.closed(key, reason));
            }
            Event::Bfd(ends, change) => self.bfd_changed(now, ends, change),
            Event::Seen { what, present } => self.sighted(what, present),
            Event::KernelDone(refusals) => self.kernel_answered(now, refusals),
            Event::KernelSnapshot(snapshot) => self.kernel_audited(now, &snapshot),
            Event::KernelDisturbed(scope) => self.kernel_disturbed(scope),
            Event::PortsMeasured(at, counters) => self.ports_measured(at, counters),
        }
    }

    pub fn receive(&mut self, now: Time, connection: ConnectionId, bytes: &[u8]) {
        self.with_session(now, connection, |session, key| session.receive(now, key, bytes));
    }

    /// Each port, with its addresses.
    pub fn ports(&self) -> impl Iterator<Item = (&Port, Vec<Address>)> {
        self.ports.iter().map(|port| (port, self.ports.addresses_of(port.index).collect()))
    }

    /// The settings of the neighbour that a connection belongs to.
    pub fn settings(&self, connection: ConnectionId) -> Option<&config::Neighbor> {
        Some(&self.neighbors.get(connection.neighbor)?.settings)
    }

    /// Runs the timers that are due and a slice of each job. True asks for another call at once.
    pub fn work(&mut self, now: Time) -> bool {
        while let Some(&(at, id)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.timers.remove(&(at, id));
            self.neighbor_timer(now, id);
        }
        self.recheck_paths();
        self.reloading &= !self.rechecking.is_empty();
        if self.is_selecting() {
            self.rib.work(now, &mut self.fib);
            self.update_side_tables(now);
        }
        self.advance_phase(now);
        self.release_default(now);
        self.finish_purges();
        self.plan_kernel(now);
        self.wake_writers();
        self.advance_drain(now);
        self.measure_ports(now);
        self.reloading
            || !self.rechecking.is_empty()
            || self.fibs().any(Fib::has_work)
            || self.is_selecting() && (self.rib.has_work(&self.fib) || self.has_side_work())
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        [
            self.timers.first().map(|&(at, _)| at),
            self.rib.next_deadline().filter(|_| self.is_selecting()),
            self.kernel_deadline(),
            self.measurement_deadline(),
            self.phase_deadline(),
            self.default_deadline(),
            self.drain_deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Whether every neighbour that is up has told us all it has, and the kernel holds
    /// exactly what follows from it.
    pub fn is_converged(&self) -> bool {
        let exchanged = |(id, neighbor): (NeighborId, &neighbor::Neighbor)| {
            neighbor.up.as_ref().is_none_or(|up| up.complete && self.rib.is_up_to_date(id))
        };
        self.phase == Phase::Running
            && !self.holding_default
            && self.rechecking.is_empty()
            && !self.origins.is_rescanning()
            && self.rib.is_settled()
            && !self.has_side_work()
            && self.fibs().all(Fib::is_right)
            && self.pinning.rules.is_right()
            && self.neighbors.iter().all(exchanged)
    }

    /// Selection waits out a new import policy, so that no route is judged by half of a reload.
    fn is_selecting(&self) -> bool {
        !self.reloading && !self.phase.is_exiting()
    }

    fn note(&mut self, topic: Topic, subject: Option<String>, text: String) {
        self.actions.push_back(Action::Note(Note { topic, warning: false, subject, text }));
    }

    fn warn(&mut self, topic: Topic, subject: Option<String>, text: String) {
        self.actions.push_back(Action::Note(Note { topic, warning: true, subject, text }));
    }

    fn name(&self, id: NeighborId) -> Option<String> {
        Some(self.neighbors[id].name.clone())
    }
}

impl ConnectionId {
    fn new(neighbor: NeighborId, key: ConnectionKey) -> ConnectionId {
        ConnectionId { neighbor, serial: key.0 }
    }

    fn key(self) -> ConnectionKey {
        ConnectionKey(self.serial)
    }
}
