//! The three threads that talk to the kernel, so that the speaker never waits for it.
//!
//! One writes, one follows ports and disturbances, and one looks for routes and hosts to announce.
//! The last may have to read a whole table, which must not hold up the news of a lost carrier.

use std::io;
use std::os::fd::AsFd;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::mpsc::Sender;
use tokio::sync::watch;

use super::clock::Clock;
use super::input::{Input, spawn_thread};
use crate::config::Config;
use crate::fib::kernel::{Audit, Op, Place, Refusal, Snapshot};
use crate::linux::monitor::{Link, Monitor};
use crate::linux::netlink::SenderId;
use crate::linux::readiness;
use crate::linux::sightings::{Lookout, Seen, Watch};
use crate::linux::writer::Writer;
use crate::speaker::event::{Event, Sighting};

/// Far more jobs than the speaker ever has outstanding.
const JOBS: usize = 4096;

/// The least rest between two scans for sightings. A long scan earns a rest as long as itself.
const SCAN_REST: Duration = Duration::from_millis(10);

enum Job {
    Apply(Vec<Op>),
    Audit(Audit, u8),
    Measure(Clock),
}

pub struct Kernel {
    jobs: SyncSender<Job>,
    place: watch::Sender<Place>,
    watch: watch::Sender<Watch>,
}

/// What the kernel held at the start.
pub struct Found {
    pub links: Vec<Link>,
    pub seen: Vec<Sighting>,
    pub snapshot: Snapshot,
}

impl Kernel {
    /// Sightings go to `inputs`, and all else to `urgent`.
    pub fn start(
        config: &Config,
        urgent: &Sender<Input>,
        inputs: &Sender<Input>,
    ) -> Result<(Kernel, Found)> {
        let mut writer = Writer::open().context("cannot open a netlink socket")?;
        let ours = writer.id();
        let monitor = Monitor::open(ours).context("cannot read the kernel's ports")?;
        let mut lookout = Lookout::open(watch_of(config), ours)?;
        let mut seen = Seen::new();
        lookout.scan(&mut seen, &mut Vec::new()).context("cannot read what to announce")?;
        let found = Found {
            links: monitor.links().cloned().collect(),
            seen: seen.iter().copied().collect(),
            snapshot: writer
                .audit(Audit::Everything, config.kernel.protocol)
                .context("cannot read the kernel's routes")?,
        };

        let (jobs, queue) = sync_channel(JOBS);
        let (place, our_place) = watch::channel(place_of(config));
        let (watch, wanted) = watch::channel(watch_of(config));
        spawn_thread("kernel", urgent.clone(), move |to| write(writer, queue, to))?;
        spawn_thread("monitor", urgent.clone(), move |to| follow(monitor, our_place, to))?;
        spawn_thread("lookout", inputs.clone(), move |to| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(look_out(lookout, seen, ours, wanted, to))
        })?;
        Ok((Kernel { jobs, place, watch }, found))
    }

    pub fn reconfigure(&self, config: &Config) {
        self.place.send_replace(place_of(config));
        if *self.watch.borrow() != watch_of(config) {
            self.watch.send_replace(watch_of(config));
        }
    }

    pub fn apply(&self, ops: Vec<Op>) -> Result<()> {
        self.submit(Job::Apply(ops))
    }

    pub fn audit(&self, audit: Audit) -> Result<()> {
        self.submit(Job::Audit(audit, self.place.borrow().protocol))
    }

    pub fn measure_ports(&self, clock: Clock) -> Result<()> {
        self.submit(Job::Measure(clock))
    }

    fn submit(&self, job: Job) -> Result<()> {
        self.jobs.try_send(job).context("the kernel thread takes no more work")
    }
}

fn place_of(config: &Config) -> Place {
    let kernel = config.kernel;
    Place { table: kernel.table, metric: kernel.metric, protocol: kernel.protocol }
}

fn watch_of(config: &Config) -> Watch {
    Watch {
        table: config.announce.kernel.as_ref().map(|from| from.table),
        protocol: config.kernel.protocol,
        hosts: config.announce.hosts.is_some(),
    }
}

fn write(mut writer: Writer, jobs: Receiver<Job>, to: &Sender<Input>) -> io::Result<()> {
    // The receiver is gone only when the process is about to end.
    let tell = |event| _ = to.blocking_send(Input::Event(event));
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
            Job::Audit(audit, protocol) => {
                let snapshot = writer.audit(audit, protocol).or_else(|error| {
                    tracing::error!("cannot read our routes back from the kernel: {error}");
                    writer.audit(Audit::Nexthops, protocol)
                })?;
                tell(Event::KernelSnapshot(snapshot));
            }
            Job::Measure(clock) => {
                // Without counters the weights just stay as they are.
                let counters = writer.port_counters().unwrap_or_default();
                tell(Event::PortsMeasured(clock.now(), counters));
            }
        }
    }
    Ok(())
}

fn follow(
    mut monitor: Monitor,
    place: watch::Receiver<Place>,
    to: &Sender<Input>,
) -> io::Result<()> {
    while !to.is_closed() {
        monitor.wait()?;
        let place = *place.borrow();
        monitor.take(place, |change| _ = to.blocking_send(Input::Change(change)))?;
    }
    Ok(())
}

async fn look_out(
    mut lookout: Lookout,
    mut seen: Seen,
    ours: SenderId,
    mut wanted: watch::Receiver<Watch>,
    to: &Sender<Input>,
) -> io::Result<()> {
    let register = |lookout: &Lookout| readiness::watch(lookout.as_fd().try_clone_to_owned()?);
    let mut news = register(&lookout)?;
    let mut changes = Vec::new();
    let mut rested = Instant::now();
    loop {
        tokio::select! {
            changed = wanted.changed() => match changed {
                Ok(()) => {
                    let watch = *wanted.borrow();
                    lookout = Lookout::open(watch, ours)?;
                    news = register(&lookout)?;
                }
                Err(_) => return Ok(()),
            },
            ready = news.readable() => {
                let mut ready = ready?;
                if lookout.take(&mut seen, &mut changes)? {
                    ready.clear_ready();
                }
            }
            () = tokio::time::sleep_until(rested.into()), if lookout.in_doubt() => {
                let began = Instant::now();
                lookout.scan(&mut seen, &mut changes)?;
                rested = Instant::now() + began.elapsed().max(SCAN_REST);
            }
        }
        for (what, present) in std::mem::take(&mut changes) {
            let _ = to.send(Input::Event(Event::Seen { what, present })).await;
        }
    }
}
