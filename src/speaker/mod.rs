//! One whole BGP speaker, with no I/O: events in, actions out.
//!
//! It joins the sessions to the RIB and the RIB to the FIB planner. The daemon and the simulator
//! drive it alike: report what happened, call [`Speaker::work`], carry out each
//! [`Speaker::poll_action`], and come back at [`Speaker::next_deadline`].

mod bfd;
mod drain;
pub mod event;
mod explain;
mod import;
mod links;
mod neighbor;
mod origin;
mod ports;
mod reload;
mod report;
mod restart;
mod sessions;
mod transmit;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use self::drain::Draining;
use self::event::{Action, ConnectionId, Drains, Event, Note, Start, Topic};
use self::neighbor::Neighbors;
use self::origin::Origins;
use self::ports::Ports;
use self::restart::Phase;
use crate::config::{self, Config};
use crate::fib::kernel::{Place, Refusal};
use crate::fib::{self, Fib, Request};
use crate::rib::Rib;
use crate::session::ConnectionKey;
use crate::store::Prefixes;
use crate::types::{NeighborId, PerFamily, Time};

/// A fault that keeps recurring is noted this often.
const NOTE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Speaker {
    config: Arc<Config>,
    ports: Ports,
    neighbors: Neighbors,
    origins: Origins,
    rib: Rib,
    fib: Fib,
    actions: VecDeque<Action>,

    phase: Phase,
    /// The start-up still waits for neighbours that have not connected.
    awaiting_absent: bool,
    /// We kept forwarding while no daemon ran.
    warm: bool,
    drains: Drains,
    draining: Option<Draining>,
    /// When each neighbour's timers are next due.
    timers: BTreeSet<(Time, NeighborId)>,
    /// Neighbours whose paths are going through import again.
    rechecking: BTreeSet<NeighborId>,
    /// Neighbours whose paths are being removed.
    purging: BTreeSet<NeighborId>,
    owed_end_of_rib: BTreeSet<NeighborId>,

    started: Time,
    last_update: Time,
    next_refusal_note: Time,
    connections_refused: u64,
    slow_replace: bool,
    seed: u64,
}

impl Speaker {
    pub fn new(now: Time, config: Arc<Config>, start: Start) -> Speaker {
        let ports = Ports::new(start.ports);
        let mut prefixes = Prefixes::default();
        let mut fib = Fib::new(fib_settings(&config, &ports, start.slow_replace));
        fib.adopt(&mut prefixes, &start.kernel);
        let mut speaker = Speaker {
            rib: Rib::new(config.clone(), prefixes),
            warm: start.warm || fib.has_entries(),
            fib,
            config,
            ports,
            neighbors: Neighbors::default(),
            origins: Origins::new(start.seen),
            actions: VecDeque::new(),
            phase: Phase::Cold,
            awaiting_absent: true,
            drains: start.drains,
            draining: None,
            timers: BTreeSet::new(),
            rechecking: BTreeSet::new(),
            purging: BTreeSet::new(),
            owed_end_of_rib: BTreeSet::new(),
            started: now,
            last_update: now,
            next_refusal_note: now,
            connections_refused: 0,
            slow_replace: start.slow_replace,
            seed: start.seed,
        };
        speaker.begin();
        speaker.originate_all(&[]);
        speaker.add_configured_neighbors(now);
        speaker
    }

    pub fn handle(&mut self, now: Time, event: Event) {
        match event {
            Event::Port(port) => self.port_changed(now, port.index, Some(port)),
            Event::PortGone(index) => self.port_changed(now, index, None),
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
            Event::KernelSnapshot(snapshot) => {
                let repairs = self.fib.audited(now, &mut self.rib.prefixes, &snapshot);
                if repairs > 0 {
                    let text = format!("repairing {repairs} entries that were changed or removed");
                    self.warn(Topic::Kernel, None, text);
                }
            }
            Event::KernelDisturbed(scope) => self.fib.disturbed(scope),
        }
    }

    pub fn receive(&mut self, now: Time, connection: ConnectionId, bytes: &[u8]) {
        self.with_session(now, connection, |session, key| session.receive(now, key, bytes));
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
        self.advance_phase(now);
        self.recheck_paths();
        if self.is_selecting() {
            self.rib.work(now, &mut self.fib);
        }
        self.finish_purges();
        self.plan_kernel(now);
        self.wake_writers();
        self.advance_drain(now);
        !self.rechecking.is_empty()
            || self.fib.has_work()
            || self.is_selecting() && self.rib.has_work(&self.fib)
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        [
            self.timers.first().map(|&(at, _)| at),
            self.rib.next_deadline().filter(|_| self.is_selecting()),
            self.fib.next_deadline(),
            self.phase_deadline(),
            self.drain_deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Whether every neighbour that is up has told us all it has, and we and the kernel have
    /// nothing left to do about it.
    pub fn is_converged(&self) -> bool {
        let exchanged = |(id, neighbor): (NeighborId, &neighbor::Neighbor)| {
            neighbor.up.as_ref().is_none_or(|up| up.complete && self.rib.is_up_to_date(id))
        };
        self.phase == Phase::Running
            && self.rechecking.is_empty()
            && self.rib.is_settled()
            && self.fib.is_idle()
            && self.neighbors.iter().all(exchanged)
    }

    /// Selection waits out a new import policy, so that no route is judged by half of a reload.
    fn is_selecting(&self) -> bool {
        self.rechecking.is_empty()
            && matches!(self.phase, Phase::Cold | Phase::Recovering | Phase::Running)
    }

    fn plan_kernel(&mut self, now: Time) {
        let busy = self.is_selecting() && self.rib.is_busy();
        while let Some(request) = self.fib.plan(now, &self.rib.prefixes, busy) {
            self.actions.push_back(match request {
                Request::Apply(ops) => Action::Kernel(ops),
                Request::Audit(scope) => Action::Audit(scope),
            });
        }
    }

    fn kernel_answered(&mut self, now: Time, refusals: Vec<Refusal>) {
        if let Some(Refusal { op, reason }) = refusals.first()
            && now >= self.next_refusal_note
        {
            self.next_refusal_note = now + NOTE_INTERVAL;
            self.warn(Topic::Kernel, None, format!("the kernel refused {op}: {reason}; retrying"));
        }
        self.fib.answered(now, &self.rib.prefixes, refusals);
    }

    fn configure_fib(&mut self) {
        let settings = fib_settings(&self.config, &self.ports, self.slow_replace);
        self.fib.configure(&self.rib.prefixes, settings);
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

fn fib_settings(config: &Config, ports: &Ports, slow_replace: bool) -> fib::Settings {
    let config::Kernel { table, metric, protocol, preferred_source, max_groups } = config.kernel;
    fib::Settings {
        place: Place { table, metric, protocol },
        sources: PerFamily::from_fn(|family| preferred_source[family].filter(|&it| ports.has(it))),
        max_groups,
        slow_replace,
    }
}
