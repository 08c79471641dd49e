//! The speaker's turns: urgent news, then reads, then a slice of work, then writes.
//!
//! Each step is bounded, and the runtime polls the sockets between turns. So a lost carrier or a
//! quiet neighbor's withdrawal waits for one turn at most, whatever else is going on.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Result;
use fabric_core::settings::{Config, Neighbor, Secret};
use fabric_core::speaker::event::{Action, ConnectionId, Event, Exit};
use fabric_core::types::Endpoints;
use socket2::Socket;

use super::Daemon;
use super::connections::Direction;
use super::fair::Load;
use super::faults::{Part, no_socket};
use super::input::{self, Input, Reload, Scope};
use super::supervisor::Order;
use crate::linux::monitor::Change;
use crate::linux::tcp::{self, Reach};
use crate::linux::{descriptors, is_shortage, memory};

/// The time that a turn has for reading, and again for writing.
const TRANSFER_TIME: Duration = Duration::from_millis(1);

/// New connections, local entries and router advertisements taken in a turn, of each kind.
const INPUTS: usize = 32;

impl Daemon {
    pub(super) async fn take_turns(&mut self) -> Result<Exit> {
        loop {
            poll_fn(|context| match self.turn(context) {
                Ok(false) if !self.speaker.is_finished(self.clock.now()) => Poll::Pending,
                outcome => Poll::Ready(outcome),
            })
            .await?;
            tokio::task::yield_now().await;
            if let Some(exit) = self.exit.take_if(|_| self.speaker.is_finished(self.clock.now())) {
                return self.act().map(|()| exit);
            }
        }
    }

    /// Returns whether there is more to do at once. If not, all that can bring more will wake us.
    fn turn(&mut self, context: &mut Context) -> Result<bool> {
        let mut more = self.take_inputs(context, input::QUEUE, |daemon| &mut daemon.urgent)?;
        self.act()?;
        self.connections.collect(context.waker());
        self.transfer(Direction::Read)?;

        more |= self.take_inputs(context, INPUTS, |daemon| &mut daemon.inputs)?;
        more |= self.hear_routers(context);
        more |= self.take_order(context);
        more |= self.speaker.work(self.clock.now());
        self.act()?;
        // A write leaves room for more UPDATEs, and may end a wait: the speaker has to look again.
        more |= self.transfer(Direction::Write)?;

        if let Poll::Ready(Some(call)) = self.calls.poll_recv(context) {
            self.answer(call);
            more = true;
        }
        more |= self.run_timers(context)?;
        Ok(more || !self.connections.is_idle())
    }

    /// Returns whether the limit was reached.
    fn take_inputs(
        &mut self,
        context: &mut Context,
        limit: usize,
        queue: fn(&mut Daemon) -> &mut tokio::sync::mpsc::Receiver<Input>,
    ) -> Result<bool> {
        for _ in 0..limit {
            let Poll::Ready(Some(input)) = queue(self).poll_recv(context) else { return Ok(false) };
            match input {
                Input::Event(event) => self.handle(event),
                Input::Change(change) => self.follow(change),
                Input::Fpm(link, event) => {
                    // What the speaker has asked for so far may be for the connection before.
                    self.act()?;
                    if self.chip.accept(link, &event) {
                        self.handle(Event::Fpm(event));
                    }
                }
                Input::CollectorConnected(address, writer) => {
                    self.act()?;
                    let event = self.collectors.connected(address, writer);
                    self.handle(event);
                }
                Input::Accepted(socket, scope) => self.admit(socket, scope),
                Input::Loaded(config, reload) => self.finish_reload(*config, reload),
                Input::DrainsRead(drains) => {
                    if self.exit.is_none() {
                        self.drains.restore(
                            drains,
                            self.clock.now(),
                            &mut self.speaker,
                            &mut self.journal,
                        );
                    }
                }
                Input::FaultsChanged => self.follow_faults(),
                Input::Failed(error) => return Err(error),
            }
        }
        Ok(true)
    }

    /// Returns whether any connection was served.
    fn transfer(&mut self, direction: Direction) -> Result<bool> {
        let mut now = self.clock.now();
        let until = now + TRANSFER_TIME;
        let mut served = false;
        while self.connections.serve(now, &mut self.speaker, direction, now < until) {
            self.act()?;
            (now, served) = (self.clock.now(), true);
        }
        Ok(served)
    }

    /// Returns whether the limit was reached.
    fn hear_routers(&mut self, context: &mut Context) -> bool {
        let Some((discovery, readable)) = &mut self.services.discovery else { return false };
        for _ in 0..INPUTS {
            let Poll::Ready(Ok(mut ready)) = readable.poll_read_ready(context) else {
                return false;
            };
            let now = self.clock.now();
            if let Ok(Ok(Some((port, router)))) = ready.try_io(|_| discovery.receive(now)) {
                self.speaker.handle(now, Event::RouterAdvertised(port, router));
            }
        }
        true
    }

    /// Returns whether there was one.
    fn take_order(&mut self, context: &mut Context) -> bool {
        let order = self.supervisor.poll_order(context);
        match order {
            Some(Order::Reload) => self.loader.request(Reload::default()),
            Some(Order::Restart) => self.exit(Exit::Restart),
            Some(Order::Stop) => self.stop(None),
            None => {}
        }
        order.is_some()
    }

    /// Runs the daemon's own timers and sets the alarm. Returns whether anything is due.
    fn run_timers(&mut self, context: &mut Context) -> io::Result<bool> {
        let now = self.clock.now();
        if self.unconfirmed.as_ref().is_some_and(|reload| reload.deadline <= now) {
            self.roll_back_unconfirmed();
            return Ok(true);
        }
        if self.fault_log.retry_at().is_some_and(|at| at <= now) {
            self.retry_faults();
        }
        let advertisement = self.services.discovery.as_mut().and_then(|(discovery, _)| {
            discovery.transmit(now, |port| self.links.get(&port)?.device.mac);
            discovery.next_deadline()
        });
        let rollback = self.unconfirmed.as_ref().map(|reload| reload.deadline);
        let deadlines =
            [self.speaker.next_deadline(), advertisement, rollback, self.fault_log.retry_at()];
        let deadline = deadlines.into_iter().flatten().min();
        deadline.map_or(Ok(false), |deadline| self.alarm.is_due(context, now, deadline))
    }

    pub(super) fn follow_faults(&mut self) {
        self.fault_log.follow(&self.faults, self.clock.now(), &mut self.journal);
        self.control.set_standby(self.faults.has(Part::ControlSocket));
    }

    /// Tries again for the parts that have no thread of their own to do so.
    fn retry_faults(&mut self) {
        self.fault_log.retried();
        if self.faults.has(Part::Keys) {
            self.keep_keys();
        }
        if self.faults.has(Part::Sockets) && descriptors::check_room().is_ok() {
            self.faults.end(Part::Sockets);
        }
        if self.faults.has(Part::Log) {
            // Only a write shows whether the log works again. The first to succeed marks the gap.
            tracing::error!(topic = %"system", message = "earlier lines could not be written");
        }
        self.follow_faults();
    }

    /// Carries out all that the speaker has asked for.
    fn act(&mut self) -> Result<()> {
        while let Some(action) = self.speaker.poll_action() {
            let discovery = self.services.discovery.as_mut().map(|(discovery, _)| discovery);
            let bfd = self.services.bfd.as_ref();
            match action {
                Action::Kernel(ops) => self.kernel.apply(ops)?,
                Action::ReadNexthops => self.kernel.read_nexthops()?,
                Action::ReadRoutes => self.kernel.read_routes()?,
                Action::Fpm(action) => self.chip.act(action),
                Action::Bmp(address, bytes) => self.collectors.write(address, bytes),
                Action::ReadOffloads => self.chip.read_offloads(),
                Action::ReleaseMemory => memory::release(),
                Action::MeasurePorts => self.kernel.measure_ports(self.clock)?,
                Action::Writable(id) => self.connections.enqueue(id, Direction::Write, Load::Fresh),
                Action::Close(id, last) => self.connections.close(id, last),
                Action::Dial(id, ends) => {
                    if let Err(error) = self.dial(id, ends) {
                        if is_shortage(&error) {
                            no_socket(&self.faults, &error);
                        }
                        self.handle(Event::Closed { connection: id, reason: error.to_string() });
                    }
                }
                Action::Discover(port, advertising) => {
                    if let Some(discovery) = discovery {
                        discovery.search(self.clock.now(), port, advertising);
                    }
                }
                Action::StopDiscovery(port) => discovery.into_iter().for_each(|it| it.stop(port)),
                Action::StartBfd(ends, timers) => {
                    bfd.iter().for_each(|it| it.start_session(ends, timers))
                }
                Action::StopBfd(ends) => bfd.iter().for_each(|it| it.stop_session(ends)),
                Action::Echo(ends) => self.link_checks.echo(ends),
                Action::Note(note) => self.journal.note(note),
            }
        }
        self.chip.keep_record(&self.speaker);
        Ok(())
    }

    fn handle(&mut self, event: Event) {
        self.speaker.handle(self.clock.now(), event);
    }

    fn follow(&mut self, change: Change) {
        let (event, renamed) = match change {
            Change::Disturbed(audit) => (Event::KernelDisturbed(audit), false),
            Change::Address(address) => (Event::Address(address), false),
            Change::AddressGone(address) => (Event::AddressGone(address), false),
            Change::Gone(index) => (Event::PortGone(index), self.links.remove(&index).is_some()),
            Change::Link(port) => {
                let before = self.links.insert(port.index, port.clone());
                let renamed = before.is_none_or(|before| before.name != port.name);
                (Event::Port(port), renamed)
            }
        };
        if renamed {
            self.keep_keys();
        }
        self.handle(event);
    }

    fn dial(&mut self, id: ConnectionId, ends: Endpoints) -> io::Result<()> {
        let Some(neighbor) = self.speaker.settings(id) else { return Ok(()) };
        descriptors::check_room()?;
        let key = neighbor.md5_key.as_ref().map(Secret::expose);
        self.connections.insert(
            id,
            tcp::dial(ends, neighbor.port, reach(&self.config, neighbor), key)?,
            true,
        )
    }

    fn admit(&mut self, socket: Socket, scope: Scope) {
        let Ok(ends) = tcp::endpoints(&socket) else { return };
        let Some(id) = self.speaker.accept(self.clock.now(), ends) else { return };
        let Some(neighbor) = self.speaker.settings(id) else { return };
        let outcome = match &neighbor.md5_key {
            Some(key) if !self.listeners.demands(scope, ends.remote, key) => {
                Err(io::Error::other("it was not signed with the MD5 key"))
            }
            _ => tcp::adopt(&socket, ends.remote, reach(&self.config, neighbor)),
        };
        let outcome = outcome.and_then(|()| tcp::transport(&socket)).and_then(|transport| {
            self.handle(Event::Transport(id, transport));
            self.connections.insert(id, socket, false)
        });
        if let Err(error) = outcome {
            self.refused += 1;
            self.handle(Event::Closed { connection: id, reason: error.to_string() });
        }
    }
}

fn reach(config: &Config, neighbor: &Neighbor) -> Reach {
    match neighbor.multihop {
        hops if neighbor.ttl_security => Reach::Guarded(hops.unwrap_or(1)),
        Some(hops) => Reach::Within(hops),
        None if neighbor.remote_asn == Some(config.asn) => Reach::ANYWHERE,
        None => Reach::Within(1),
    }
}
