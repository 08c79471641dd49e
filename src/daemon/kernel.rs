//! The four threads that talk to the kernel, so that the speaker never waits for it.
//!
//! One writes, one follows ports and disturbances, one reads our routes back, and one looks for
//! routes and hosts to announce. The last two may have to read a whole table, which must hold up
//! neither a repair nor the news of a lost carrier.
//! Their sockets are all opened at the start, and a read that fails is repeated until it succeeds.

use std::io;
use std::os::fd::AsFd;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fabric_core::fib::backend::{Audit, KernelNexthop, Op, Refusal, Snapshot};
use fabric_core::nexthop::{Address, Port};
use fabric_core::speaker::event::Event;
use fabric_core::speaker::watch::{LocalEntry, Watch};
use tokio::io::Interest;
use tokio::sync::mpsc::Sender;
use tokio::sync::watch;

use super::clock::Clock;
use super::faults::{Faults, Part, RETRY};
use super::input::{Input, spawn_thread};
use crate::dataplane::netlink::Writer;
use crate::linux::local_entries::{Seen, Watcher};
use crate::linux::monitor::Monitor;
use crate::linux::readiness::{self, Readable};

/// Far more jobs than the speaker ever has outstanding.
const JOBS: usize = 4096;

/// The least rest between two scans for routes and hosts. A long scan earns a rest as long as
/// itself.
const SCAN_REST: Duration = Duration::from_millis(10);

/// The pause after a failed read that routing waits for.
const READ_RETRY: Duration = Duration::from_millis(100);

/// How often a read is tried before the daemon starts without it.
const TRIES_AT_START: usize = 10;

enum Job {
    Apply(Vec<Op>),
    ReadNexthops,
    Measure(Clock),
}

pub struct Kernel {
    jobs: SyncSender<Job>,
    /// Each asks for the routes with these protocol numbers.
    audits: SyncSender<Vec<u8>>,
    watch: watch::Sender<Watch>,
}

/// What the kernel held at the start.
pub struct Found {
    pub links: Vec<Port>,
    pub addresses: Vec<Address>,
    pub local_entries: Vec<LocalEntry>,
    pub snapshot: Snapshot,
}

impl Kernel {
    /// Routes and hosts to redistribute go to `inputs`, and all else to `urgent`.
    pub fn start(
        watch: Watch,
        urgent: &Sender<Input>,
        inputs: &Sender<Input>,
        faults: &Faults,
    ) -> Result<(Kernel, Found)> {
        let mut writer = Writer::open().context("cannot open a netlink socket")?;
        let reader = Writer::open().context("cannot open a netlink socket")?;
        let ours = writer.id();
        let monitor = Monitor::open(ours).context("cannot read the kernel's ports")?;
        let mut watcher = Watcher::open(watch.clone(), ours)?;
        let mut seen = Seen::new();
        // A table that the kernel cannot dump, as when one route is too wide for a datagram, must
        // not keep the daemon from starting. The threads go on trying.
        faults.report(Part::Announcements, &insist(|| watcher.scan(&mut seen, &mut Vec::new())));
        let protocols = watch.protocols();
        let snapshot = insist(|| writer.audit(Audit::Everything, &protocols)).or_else(|error| {
            faults.begin(Part::Audit, error);
            writer.audit(Audit::Nexthops, &[]).context("cannot read the kernel's nexthops")
        })?;
        let found = Found {
            links: monitor.links().cloned().collect(),
            addresses: monitor.addresses().collect(),
            local_entries: seen.iter().copied().collect(),
            snapshot,
        };

        let (jobs, queue) = sync_channel(JOBS);
        let (audits, audit_queue) = sync_channel(1);
        let (watch, wanted) = watch::channel(watch);
        let watched = wanted.clone();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let news = {
            let _runtime = runtime.enter();
            watcher.as_fd().try_clone_to_owned().and_then(readiness::watch)
        };
        let (auditing, following, looking) = (faults.clone(), faults.clone(), faults.clone());
        spawn_thread("watcher", inputs.clone(), move |to| {
            runtime.block_on(watch_entries(watcher, news?, seen, wanted, to, &looking))
        })?;
        spawn_thread("kernel", urgent.clone(), move |to| {
            write(writer, queue, to);
            Ok(())
        })?;
        spawn_thread("auditor", urgent.clone(), move |to| {
            audit(reader, audit_queue, to, &auditing);
            Ok(())
        })?;
        spawn_thread("monitor", urgent.clone(), move |to| {
            follow(monitor, watched, to, &following);
            Ok(())
        })?;
        Ok((Kernel { jobs, audits, watch }, found))
    }

    pub fn reconfigure(&self, watch: Watch) {
        if *self.watch.borrow() != watch {
            self.watch.send_replace(watch);
        }
    }

    pub fn apply(&self, ops: Vec<Op>) -> Result<()> {
        self.submit(Job::Apply(ops))
    }

    pub fn read_nexthops(&self) -> Result<()> {
        self.submit(Job::ReadNexthops)
    }

    pub fn read_routes(&self) -> Result<()> {
        let protocols = self.watch.borrow().protocols();
        self.audits.try_send(protocols).context("the auditor thread takes no more work")
    }

    pub fn measure_ports(&self, clock: Clock) -> Result<()> {
        self.submit(Job::Measure(clock))
    }

    fn submit(&self, job: Job) -> Result<()> {
        self.jobs.try_send(job).context("the kernel thread takes no more work")
    }
}

/// Repeats a read at the start, where to go on without it costs packets.
fn insist<T>(mut read: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 1..TRIES_AT_START {
        match read() {
            Ok(found) => return Ok(found),
            Err(_) => std::thread::sleep(READ_RETRY),
        }
    }
    read()
}

/// The receiver is gone only when the process is about to end.
fn teller(to: &Sender<Input>) -> impl Fn(Event) {
    |event| _ = to.blocking_send(Input::Event(event))
}

fn write(mut writer: Writer, jobs: Receiver<Job>, to: &Sender<Input>) {
    let tell = teller(to);
    for job in jobs {
        match job {
            Job::Apply(ops) => match writer.apply(&ops) {
                Ok(refusals) => tell(Event::KernelDone(refusals)),
                Err(error) => {
                    let refusal = |op| Refusal { op, reason: error.to_string() };
                    tell(Event::KernelDone(ops.into_iter().map(refusal).collect()));
                    tell(Event::KernelDisturbed(Audit::Everything));
                }
            },
            Job::ReadNexthops => tell(Event::KernelNexthops(read_nexthops(&mut writer))),
            Job::Measure(clock) => {
                // Without counters the weights just stay as they are.
                let counters = writer.port_counters().unwrap_or_default();
                tell(Event::PortsMeasured(clock.now(), counters));
            }
        }
    }
}

/// The FIB writes nothing more until it has them.
fn read_nexthops(writer: &mut Writer) -> Vec<KernelNexthop> {
    loop {
        match writer.audit(Audit::Nexthops, &[]) {
            Ok(snapshot) => return snapshot.nexthops,
            Err(_) => std::thread::sleep(READ_RETRY),
        }
    }
}

fn audit(mut reader: Writer, orders: Receiver<Vec<u8>>, to: &Sender<Input>, faults: &Faults) {
    let tell = teller(to);
    // When to ask for another audit, in place of one that failed.
    let mut again = faults.has(Part::Audit).then(Instant::now);
    loop {
        if again.take_if(|at| *at <= Instant::now()).is_some() {
            tell(Event::KernelDisturbed(Audit::Everything));
        }
        let patience = again.map_or(Duration::MAX, |at| at - Instant::now());
        let snapshot = match orders.recv_timeout(patience) {
            Ok(protocols) => reader.audit(Audit::Everything, &protocols),
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        faults.report(Part::Audit, &snapshot);
        if snapshot.is_err() {
            again.get_or_insert(Instant::now() + RETRY);
        }
        tell(Event::KernelRoutes(snapshot.unwrap_or_default()));
    }
}

fn follow(
    mut monitor: Monitor,
    watch: watch::Receiver<Watch>,
    to: &Sender<Input>,
    faults: &Faults,
) {
    while !to.is_closed() {
        let place = watch.borrow().place();
        let taken = monitor.take(place, |change| _ = to.blocking_send(Input::Change(change)));
        faults.report(Part::Ports, &taken);
        if taken.and_then(|()| monitor.wait()).is_err() {
            std::thread::sleep(READ_RETRY);
        }
    }
}

async fn watch_entries(
    mut watcher: Watcher,
    news: Readable,
    mut seen: Seen,
    mut wanted: watch::Receiver<Watch>,
    to: &Sender<Input>,
    faults: &Faults,
) -> io::Result<()> {
    let mut changes = Vec::new();
    let mut unscanned = None;
    let mut rested = Instant::now();
    loop {
        let mut has_scanned = false;
        tokio::select! {
            changed = wanted.changed() => match changed {
                Ok(()) => {
                    let watch = wanted.borrow_and_update().clone();
                    watcher.set_watch(watch.clone());
                    unscanned = Some(watch);
                }
                Err(_) => return Ok(()),
            },
            // A notification that the kernel failed to make leaves an error, and nothing to read.
            ready = news.ready(Interest::READABLE | Interest::ERROR) => {
                let mut ready = ready?;
                if watcher.take(&mut seen, &mut changes) {
                    ready.clear_ready();
                }
            }
            () = tokio::time::sleep_until(rested.into()), if watcher.needs_scan() => {
                let began = Instant::now();
                let scanned = watcher.scan(&mut seen, &mut changes);
                faults.report(Part::Announcements, &scanned);
                has_scanned = scanned.is_ok();
                let least_rest = if has_scanned { SCAN_REST } else { RETRY };
                rested = Instant::now() + began.elapsed().max(least_rest);
            }
        }
        for (entry, present) in std::mem::take(&mut changes) {
            let _ = to.send(Input::Event(Event::LocalEntry { entry, present })).await;
        }
        if watcher.take_tunnels_disturbed() {
            let _ = to.send(Input::Event(Event::KernelDisturbed(Audit::Everything))).await;
        }
        if let Some(watch) = unscanned.take_if(|_| has_scanned) {
            let _ = to.send(Input::Event(Event::Rescanned(watch))).await;
        }
    }
}
