//! The speaker's turns: urgent news, then reads, then a slice of work, then writes.
//!
//! Each step is bounded, and the runtime polls the sockets between turns. So a lost carrier or a
//! quiet neighbor's withdrawal waits for one turn at most, whatever else is going on.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result};
use fabric_core::settings::{Config, Neighbor, Secret};
use fabric_core::speaker::event::{Action, ConnectionId, Event, Exit};
use fabric_core::types::Endpoints;
use socket2::Socket;
use tokio::sync::mpsc::{self, Receiver};

use super::alarm::Alarm;
use super::connections::{Connections, Direction};
use super::control_socket::ControlSocket;
use super::fair::Load;
use super::faults::{FaultLog, Part, no_socket};
use super::input::{self, Input, Reload, Scope, Task};
use super::link_checks::LinkChecks;
use super::reload::Reloads;
use super::router::{Basics, Queues, Router};
use super::supervisor::Order;
use super::{Args, commands};
use crate::control::{self, Call};
use crate::linux::tcp::{self, Reach};
use crate::linux::{descriptors, is_shortage, memory};

/// The time that a turn has for reading, and again for writing.
const TRANSFER_TIME: Duration = Duration::from_millis(1);

/// New connections, local entries and router advertisements taken in a turn, of each kind.
const INPUTS: usize = 32;

pub struct Daemon {
    /// News of ports, BFD and the kernel, which is read ahead of all else.
    urgent: Receiver<Input>,
    inputs: Receiver<Input>,
    calls: Receiver<Call>,
    alarm: Alarm,
    connections: Connections,
    link_checks: LinkChecks,
    reloads: Reloads,
    fault_log: FaultLog,
    _fault_news: Task,
    pub router: Router,
    /// Dropped last, since `fabricctl` takes the socket's end for the daemon's.
    control: ControlSocket,
}

impl Daemon {
    /// Nothing in the kernel is changed before all that can fail has been done.
    pub fn start(args: &Args, config: Config) -> Result<Daemon> {
        let config = Arc::new(config);
        let basics = Basics::new(&config)?;
        let (to_urgent, urgent) = mpsc::channel(input::QUEUE);
        let (to_inputs, inputs) = mpsc::channel(input::QUEUE);
        let (to_calls, calls) = control::channel();
        let control =
            ControlSocket::open(&args.socket, to_calls.clone(), &basics.faults, to_inputs.clone())?;
        let (alarm, link_checks) =
            (Alarm::new().context("cannot make a timer")?, LinkChecks::start(to_inputs.clone())?);
        let reloads = Reloads::new(args.clone(), config.clone(), to_inputs.clone())?;
        let queues = Queues { urgent: to_urgent, inputs: to_inputs.clone(), calls: to_calls };
        let router = Router::start(args, config, basics, queues)?;
        Ok(Daemon {
            urgent,
            inputs,
            calls,
            alarm,
            connections: Connections::new(),
            link_checks,
            reloads,
            fault_log: FaultLog::default(),
            _fault_news: router.faults.forward_to(to_inputs),
            router,
            control,
        })
    }

    pub async fn run(mut self) -> Result<Exit> {
        self.router.log_start();
        // The standby socket has to be open by the time that systemd hears of the start.
        self.follow_faults();
        self.router.supervisor.ready();

        let outcome = self.take_turns().await;
        self.urgent.close();
        let Router { services, chip, drains, speaker, journal, .. } = &mut self.router;
        if let Some(bfd) = services.bfd.take() {
            bfd.finish();
        }
        chip.finish().await;
        self.connections.finish().await;
        let exit = outcome?;
        if let Err(error) = drains.end_run(speaker.drains(), &exit).await {
            journal.warn("drain", format!("{error:#}"));
        }
        Ok(exit)
    }

    async fn take_turns(&mut self) -> Result<Exit> {
        loop {
            poll_fn(|context| match self.turn(context) {
                Ok(false) if !self.router.speaker.is_finished(self.router.clock.now()) => {
                    Poll::Pending
                }
                outcome => Poll::Ready(outcome),
            })
            .await?;
            tokio::task::yield_now().await;
            if let Some(exit) = self
                .router
                .exit
                .take_if(|_| self.router.speaker.is_finished(self.router.clock.now()))
            {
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
        more |= self.router.speaker.work(self.router.clock.now());
        self.act()?;
        // A write leaves room for more UPDATEs, and may end a wait: the speaker has to look again.
        more |= self.transfer(Direction::Write)?;

        if let Poll::Ready(Some(call)) = self.calls.poll_recv(context) {
            commands::answer(call, &mut self.router, &mut self.reloads);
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
        queue: fn(&mut Daemon) -> &mut Receiver<Input>,
    ) -> Result<bool> {
        for _ in 0..limit {
            let Poll::Ready(Some(input)) = queue(self).poll_recv(context) else { return Ok(false) };
            match input {
                Input::Event(event) => self.router.handle(event),
                Input::Change(change) => self.router.follow(change),
                Input::Fpm(event) => {
                    // What the speaker has asked for so far may be for the connection before.
                    self.act()?;
                    self.router.chip.follow(&event);
                    self.router.handle(Event::Fpm(event));
                }
                Input::CollectorConnected(address, writer) => {
                    self.act()?;
                    let event = self.router.collectors.connected(address, writer);
                    self.router.handle(event);
                }
                Input::Accepted(socket, scope) => self.admit(socket, scope),
                Input::Loaded(config, reload) => {
                    self.reloads.finish_reload(&mut self.router, *config, reload)
                }
                Input::DrainsRead(drains) => {
                    if self.router.exit.is_none() {
                        self.router.drains.restore(
                            drains,
                            self.router.clock.now(),
                            &mut self.router.speaker,
                            &mut self.router.journal,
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
        let mut now = self.router.clock.now();
        let until = now + TRANSFER_TIME;
        let mut served = false;
        while self.connections.serve(now, &mut self.router.speaker, direction, now < until) {
            self.act()?;
            (now, served) = (self.router.clock.now(), true);
        }
        Ok(served)
    }

    /// Returns whether the limit was reached.
    fn hear_routers(&mut self, context: &mut Context) -> bool {
        let Some((discovery, readable)) = &mut self.router.services.discovery else { return false };
        for _ in 0..INPUTS {
            let Poll::Ready(Ok(mut ready)) = readable.poll_read_ready(context) else {
                return false;
            };
            let now = self.router.clock.now();
            if let Ok(Ok(Some((port, router)))) = ready.try_io(|_| discovery.receive(now)) {
                self.router.speaker.handle(now, Event::RouterAdvertised(port, router));
            }
        }
        true
    }

    /// Returns whether there was one.
    fn take_order(&mut self, context: &mut Context) -> bool {
        let order = self.router.supervisor.poll_order(context);
        match order {
            Some(Order::Reload) => self.reloads.request(Reload::default()),
            Some(Order::Restart) => self.router.leave(Exit::Restart),
            Some(Order::Stop) => self.router.stop(None),
            None => {}
        }
        order.is_some()
    }

    /// Runs the daemon's own timers and sets the alarm. Returns whether anything is due.
    fn run_timers(&mut self, context: &mut Context) -> io::Result<bool> {
        let now = self.router.clock.now();
        if self.reloads.run_timer(now, &mut self.router) {
            return Ok(true);
        }
        if self.fault_log.retry_at().is_some_and(|at| at <= now) {
            self.retry_faults();
        }
        let advertisement = self.router.services.discovery.as_mut().and_then(|(discovery, _)| {
            discovery.transmit(now, |port| self.router.links.get(&port)?.device.mac);
            discovery.next_deadline()
        });
        let rollback = self.reloads.deadline();
        let deadlines = [
            self.router.speaker.next_deadline(),
            advertisement,
            rollback,
            self.fault_log.retry_at(),
        ];
        let deadline = deadlines.into_iter().flatten().min();
        deadline.map_or(Ok(false), |deadline| self.alarm.is_due(context, now, deadline))
    }

    fn follow_faults(&mut self) {
        self.fault_log.follow(
            &self.router.faults,
            self.router.clock.now(),
            &mut self.router.journal,
        );
        self.control.set_standby(self.router.faults.has(Part::ControlSocket));
    }

    /// Tries again for the parts that have no thread of their own to do so.
    fn retry_faults(&mut self) {
        self.fault_log.retried();
        if self.router.faults.has(Part::Keys) {
            self.router.keep_keys();
        }
        if self.router.faults.has(Part::Sockets) && descriptors::check_room().is_ok() {
            self.router.faults.end(Part::Sockets);
        }
        if self.router.faults.has(Part::Log) {
            // Only a write shows whether the log works again. The first to succeed marks the gap.
            tracing::error!(topic = %"system", message = "earlier lines could not be written");
        }
        self.follow_faults();
    }

    /// Carries out all that the speaker has asked for.
    fn act(&mut self) -> Result<()> {
        while let Some(action) = self.router.speaker.poll_action() {
            let discovery = self.router.services.discovery.as_mut().map(|(discovery, _)| discovery);
            let bfd = self.router.services.bfd.as_ref();
            match action {
                Action::Kernel(ops) => self.router.kernel.apply(ops)?,
                Action::ReadNexthops => self.router.kernel.read_nexthops()?,
                Action::ReadRoutes => self.router.kernel.read_routes()?,
                Action::Fpm(action) => self.router.chip.act(action),
                Action::Bmp(address, bytes) => self.router.collectors.write(address, bytes),
                Action::ReadOffloads => self.router.chip.read_offloads(),
                Action::ReleaseMemory => memory::release(),
                Action::MeasurePorts => self.router.kernel.measure_ports(self.router.clock)?,
                Action::Writable(id) => self.connections.enqueue(id, Direction::Write, Load::Fresh),
                Action::Close(id, last) => self.connections.close(id, last),
                Action::Dial(id, ends) => {
                    if let Err(error) = self.dial(id, ends) {
                        if is_shortage(&error) {
                            no_socket(&self.router.faults, &error);
                        }
                        self.router
                            .handle(Event::Closed { connection: id, reason: error.to_string() });
                    }
                }
                Action::Discover(port, advertising) => {
                    if let Some(discovery) = discovery {
                        discovery.search(self.router.clock.now(), port, advertising);
                    }
                }
                Action::StopDiscovery(port) => discovery.into_iter().for_each(|it| it.stop(port)),
                Action::StartBfd(ends, timers) => {
                    bfd.iter().for_each(|it| it.start_session(ends, timers))
                }
                Action::StopBfd(ends) => bfd.iter().for_each(|it| it.stop_session(ends)),
                Action::Echo(ends) => self.link_checks.echo(ends),
                Action::Note(note) => self.router.journal.note(note),
            }
        }
        self.router.chip.keep_record(&self.router.speaker);
        Ok(())
    }

    fn dial(&mut self, id: ConnectionId, ends: Endpoints) -> io::Result<()> {
        let Some(neighbor) = self.router.speaker.settings(id) else { return Ok(()) };
        descriptors::check_room()?;
        let key = neighbor.md5_key.as_ref().map(Secret::expose);
        self.connections.insert(
            id,
            tcp::dial(ends, neighbor.port, reach(&self.router.config, neighbor), key)?,
            true,
        )
    }

    fn admit(&mut self, socket: Socket, scope: Scope) {
        let Ok(ends) = tcp::endpoints(&socket) else { return };
        let Some(id) = self.router.speaker.accept(self.router.clock.now(), ends) else { return };
        let Some(neighbor) = self.router.speaker.settings(id) else { return };
        let outcome = match &neighbor.md5_key {
            Some(key) if !self.router.listeners.demands(scope, ends.remote, key) => {
                Err(io::Error::other(tcp::UNSIGNED))
            }
            key => tcp::adopt(
                &socket,
                ends.remote,
                reach(&self.router.config, neighbor),
                key.is_some(),
            ),
        };
        let outcome = outcome.and_then(|()| tcp::transport(&socket)).and_then(|transport| {
            self.router.handle(Event::Transport(id, transport));
            self.connections.insert(id, socket, false)
        });
        if let Err(error) = outcome {
            self.router.refused += 1;
            self.router.handle(Event::Closed { connection: id, reason: error.to_string() });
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
