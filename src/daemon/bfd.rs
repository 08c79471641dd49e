//! BFD's thread and sockets. Nothing here waits for the speaker, however busy that is.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque, btree_map};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use fabric_core::bfd::{self, BfdChange, BfdReport, BfdTimers, Output, Table};
use fabric_core::speaker::event::Event;
use fabric_core::types::{Endpoints, Family, Time};
use nix::poll::{PollFd, PollFlags, ppoll};
use socket2::{Protocol, Socket, Type};
use tokio::sync::mpsc::Sender;

use super::clock::Clock;
use super::connections::lock;
use super::input::{Input, spawn_thread};
use crate::linux::datagram::{self, anywhere, scoped};

/// Datagrams read from a socket before the timers get their turn. A flood cannot silence us.
const ROUND: usize = 4096;

/// How soon to try again when the speaker's queue is full.
const REPORT_RETRY: Duration = Duration::from_millis(1);

/// The changes of one session that wait for the speaker. Older ones are dropped, since the latest
/// few still tell whether it failed and how it stands.
const UNREPORTED: usize = 4;

/// What the speaker has asked for a session since the thread last looked.
#[derive(Clone, Copy, Default)]
struct Order {
    stop: bool,
    then_start: Option<BfdTimers>,
}

#[derive(Default)]
struct Orders {
    /// The restart time, if the daemon is about to restart. It goes ahead of the other orders.
    restart: Option<Duration>,
    sessions: BTreeMap<Endpoints, Order>,
}

/// The speaker's side of the thread.
pub struct Bfd {
    orders: Arc<Mutex<Orders>>,
    bell: UnixStream,
    thread: JoinHandle<()>,
}

impl Bfd {
    pub fn start(clock: Clock, urgent: Sender<Input>) -> Result<Bfd> {
        let mut receivers = Vec::new();
        for family in Family::ALL {
            match receiver(family, bfd::PORT) {
                Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {}
                socket => {
                    receivers.push(socket.with_context(|| {
                        format!("cannot listen for BFD on UDP port {}", bfd::PORT)
                    })?)
                }
            }
        }
        let (bell, rung) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        rung.set_nonblocking(true)?;
        let orders = Arc::<Mutex<Orders>>::default();
        let worker = Worker {
            clock,
            table: Table::new(fastrand::u64(..)),
            orders: orders.clone(),
            rung,
            receivers,
            multihop_receivers: BTreeMap::new(),
            senders: HashMap::new(),
            unreported: BTreeMap::new(),
            measured: BTreeMap::new(),
        };
        Ok(Bfd { orders, bell, thread: spawn_thread("bfd", urgent, |to| worker.run(to))? })
    }

    pub fn start_session(&self, ends: Endpoints, timers: BfdTimers) {
        lock(&self.orders).sessions.entry(ends).or_default().then_start = Some(timers);
        self.ring();
    }

    pub fn stop_session(&self, ends: Endpoints) {
        lock(&self.orders).sessions.insert(ends, Order { stop: true, then_start: None });
        self.ring();
    }

    /// Call it before the sessions are stopped one by one.
    pub fn stop_for_restart(&self, restart_time: Duration) {
        lock(&self.orders).restart = Some(restart_time);
        self.ring();
    }

    /// Returns once every session has said AdminDown.
    pub fn finish(self) {
        drop(self.bell);
        let _ = self.thread.join();
    }

    fn ring(&self) {
        // If the socket is full, the thread has been told already.
        let _ = (&self.bell).write(&[0]);
    }
}

struct Worker {
    clock: Clock,
    table: Table,
    orders: Arc<Mutex<Orders>>,
    rung: UnixStream,
    receivers: Vec<Socket>,
    /// Each is opened for the first multihop session of its family.
    multihop_receivers: BTreeMap<Family, Socket>,
    /// A socket for each session gives it a source port of its own (RFC 5881 4), and keeps the
    /// packets that queue for an absent neighbor from filling the others' buffer.
    senders: HashMap<Endpoints, Socket>,
    unreported: BTreeMap<Endpoints, VecDeque<BfdChange>>,
    /// These go ahead of the changes, so that a bad link is known for one before it returns.
    measured: BTreeMap<Endpoints, BfdReport>,
}

impl Worker {
    fn run(mut self, to: &Sender<Input>) -> io::Result<()> {
        loop {
            if self.wait()? && !self.take_orders() {
                self.table.stop_all(self.clock.now());
                self.act(self.clock.now());
                return Ok(());
            }
            // The time is taken first, so that all that had arrived by then has been read when a
            // timer judges by it. A late wake-up is then not taken for a silent neighbor.
            let now = self.clock.now();
            self.receive();
            self.act(now);
            self.report(to);
        }
    }

    /// Sleeps until there is something to do. Returns whether the bell has rung.
    fn wait(&self) -> io::Result<bool> {
        let timer = self.table.next_deadline().map(|deadline| deadline - self.clock.now());
        let retry =
            (!self.unreported.is_empty() || !self.measured.is_empty()).then_some(REPORT_RETRY);
        let timeout = timer.into_iter().chain(retry).min();
        let sockets =
            self.receivers.iter().chain(self.multihop_receivers.values()).map(AsFd::as_fd);
        let mut watched: Vec<_> = std::iter::once(self.rung.as_fd())
            .chain(sockets)
            .map(|socket| PollFd::new(socket, PollFlags::POLLIN))
            .collect();
        match ppoll(&mut watched, timeout.map(Into::into), None) {
            Ok(_) | Err(nix::Error::EINTR) => Ok(watched[0].any() == Some(true)),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns false once the speaker's side has gone.
    fn take_orders(&mut self) -> bool {
        let open = !matches!(self.rung.read(&mut [0; 1024]), Ok(0));
        let orders = std::mem::take(&mut *lock(&self.orders));
        let now = self.clock.now();
        if let Some(restart_time) = orders.restart {
            self.table.stop_for_restart(now, restart_time);
        }
        for (ends, order) in orders.sessions {
            if order.stop {
                self.table.stop(now, ends);
                self.unreported.remove(&ends);
                self.measured.remove(&ends);
            }
            if let Some(timers) = order.then_start {
                if ends.port.is_none() {
                    self.listen_for_multihop(Family::of_address(ends.local));
                }
                self.table.start(now, ends, timers);
            }
        }
        open
    }

    fn listen_for_multihop(&mut self, family: Family) {
        if let btree_map::Entry::Vacant(entry) = self.multihop_receivers.entry(family) {
            match receiver(family, bfd::MULTIHOP_PORT) {
                Ok(socket) => _ = entry.insert(socket),
                Err(error) => tracing::warn!(
                    "cannot listen for multihop BFD on UDP port {}: {error}",
                    bfd::MULTIHOP_PORT
                ),
            }
        }
    }

    fn receive(&mut self) {
        let mut buffer = [0; u8::MAX as usize];
        let single_hop = self.receivers.iter().map(|socket| (socket, false));
        for (socket, is_multihop) in
            single_hop.chain(self.multihop_receivers.values().map(|socket| (socket, true)))
        {
            let receive = if is_multihop { datagram::receive_from_afar } else { datagram::receive };
            for _ in 0..ROUND {
                match receive(socket, &mut buffer) {
                    Ok(Some((ends, bytes))) => {
                        self.table.receive(self.clock.now(), ends, bytes);
                    }
                    Ok(None) => {}
                    Err(_) => break,
                }
            }
        }
    }

    fn act(&mut self, now: Time) {
        while let Some(output) = self.table.poll(now) {
            match output {
                Output::Send(ends, packet) => {
                    // To the neighbor this is a lost packet, which is just what BFD is there for.
                    if let Err(error) = self.send(ends, &packet) {
                        tracing::debug!("BFD packet to {} not sent: {error}", ends.remote);
                    }
                }
                Output::Changed(ends, change) => {
                    let changes = self.unreported.entry(ends).or_default();
                    if changes.len() == UNREPORTED {
                        changes.pop_front();
                    }
                    changes.push_back(change);
                }
                Output::Report(ends, report) => self.measured.entry(ends).or_default().add(report),
                Output::Gone(ends) => _ = self.senders.remove(&ends),
            }
        }
    }

    fn send(&mut self, ends: Endpoints, packet: &[u8]) -> io::Result<()> {
        let socket = match self.senders.entry(ends) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(sender(ends)?),
        };
        // An ICMP error about an earlier packet takes the place of one send.
        socket.send(packet).or_else(|_| socket.send(packet)).map(drop)
    }

    fn report(&mut self, to: &Sender<Input>) {
        while let Some(entry) = self.measured.first_entry() {
            let Ok(room) = to.try_reserve() else { return };
            let (ends, report) = entry.remove_entry();
            room.send(Input::Event(Event::BfdReport(ends, report)));
        }
        while let Some(mut entry) = self.unreported.first_entry()
            && let Ok(room) = to.try_reserve()
        {
            match entry.get_mut().pop_front() {
                Some(change) => room.send(Input::Event(Event::Bfd(*entry.key(), change))),
                None => _ = entry.remove(),
            }
        }
    }
}

fn receiver(family: Family, udp_port: u16) -> io::Result<Socket> {
    let socket = datagram::open(family, Type::DGRAM, Protocol::UDP)?;
    crate::linux::enlarge_receive_buffer(&socket)?;
    socket.bind(&scoped(anywhere(family), udp_port, None).into())?;
    Ok(socket)
}

/// It is connected so that the kernel keeps the route. To find that of a link-local address anew
/// for each packet, it would search through every port.
fn sender(ends: Endpoints) -> io::Result<Socket> {
    const TRIES: usize = 64;
    let socket = datagram::open(Family::of_address(ends.local), Type::DGRAM, Protocol::UDP)?;
    // Nothing is ever read from it.
    socket.set_recv_buffer_size(0)?;
    datagram::bind_to_port(&socket, ends.port)?;
    let bind =
        || socket.bind(&scoped(ends.local, fastrand::u16(bfd::SOURCE_PORTS), ends.port).into());
    if !(1..TRIES).any(|_| bind().is_ok()) {
        bind()?;
    }
    let udp_port = if ends.port.is_some() { bfd::PORT } else { bfd::MULTIHOP_PORT };
    socket.connect(&scoped(ends.remote, udp_port, ends.port).into())?;
    Ok(socket)
}
