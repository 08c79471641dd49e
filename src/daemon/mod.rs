//! Joins the pure speaker to Linux.
//!
//! One task owns the [`Speaker`] and gives it turns (`turn`). Whatever could block, or must not be
//! delayed, has a thread: the kernel, BFD, the log and each file. They reach the task by bounded
//! queues. Once it runs, no shortage ends the daemon (`faults`).

mod alarm;
mod bfd;
mod chip;
mod clock;
mod collectors;
mod commands;
mod connections;
mod control_socket;
mod drains;
mod fair;
mod faults;
mod input;
mod journal;
mod kernel;
mod link_checks;
mod listeners;
mod log;
mod reload;
mod services;
mod state;
mod state_thread;
mod supervisor;
mod turn;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use alarm::Alarm;
use anyhow::{Context, Result};
use chip::Chip;
use clock::Clock;
use collectors::Collectors;
use connections::Connections;
use control_socket::ControlSocket;
use drains::DrainStore;
use fabric_core::nexthop::Port;
use fabric_core::settings::{BGP_PORT, Config};
use fabric_core::speaker::Speaker;
use fabric_core::speaker::event::{Drains, Exit, Start};
use fabric_core::speaker::watch::Watch;
use fabric_core::types::{IfIndex, Pace, PerFamily};
use faults::{FaultLog, Faults, Part};
use input::{Input, Task};
use journal::Journal;
use kernel::Kernel;
use link_checks::LinkChecks;
use listeners::Listeners;
use log::Log;
use reload::{Loader, Unconfirmed};
use services::Services;
use state::StateFile;
use supervisor::Supervisor;
use tokio::sync::mpsc::{self, Receiver};

use crate::control::{self, Call};
use crate::linux::checks::{self, Abilities, Unfit};

use crate::linux::{descriptors, is_shortage};
use crate::{config, dataplane};

/// `EX_TEMPFAIL`, which tells a supervisor to start the daemon again.
pub const RESTART_STATUS: u8 = 75;

const SIGNALS: &str = "\
Signals:
  SIGHUP           read the config file again
  SIGUSR1          exit for a graceful restart: the kernel goes on forwarding
  SIGTERM, SIGINT  stop for good: tell the neighbors, and remove our routes

The exit status is 0 after a stop, 75 after an exit for a restart, and 1 after an error.";

/// A BGP daemon for Clos fabrics. It runs in the foreground and logs to standard error.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "fabricbgpd", version, after_help = SIGNALS)]
pub struct Args {
    /// The node's configuration
    #[arg(long, value_name = "FILE")]
    pub config: PathBuf,
    /// The control socket, for fabricctl
    #[arg(long, value_name = "PATH", env = control::SOCKET_VARIABLE, default_value = control::DEFAULT_SOCKET)]
    pub socket: PathBuf,
    /// Where drains are remembered from run to run [default: beside the socket]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Make `fpm: true` the default, so that one config serves both a SONiC switch and a lab
    #[arg(long)]
    pub fpm: bool,
    /// Tell the neighbors that this node has kept forwarding, as when it takes over from FRR
    #[arg(long)]
    pub graceful: bool,
    /// Start as after `fabricctl drain`
    #[arg(long)]
    pub drained: bool,
    /// Check the configuration and exit. This needs no privilege
    #[arg(long)]
    pub check: bool,
}

impl Args {
    pub fn load_config(&self) -> Result<Config, crate::yaml::Error> {
        if self.fpm { config::load_with_fpm(&self.config) } else { config::load(&self.config) }
    }
}

/// Runs until a signal or a command ends it, and tells how.
pub fn run(args: &Args, config: Config) -> Result<Exit> {
    let raised = checks::raise_descriptor_limit();
    // The reserve is made first. It so has the lowest numbers, which stay usable if the limit is
    // lowered later.
    descriptors::check_room().map_err(cannot_start)?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
    // Turns are bounded by time, so tokio's budget of operations would only cut them short.
    runtime.block_on(tokio::task::unconstrained(async {
        let mut daemon = Daemon::start(args, config).map_err(cannot_start)?;
        if let Err(error) = raised {
            daemon.journal.warn("system", format!("cannot raise the limit on open files: {error}"));
        }
        daemon.run().await
    }))
}

/// Adds advice if descriptors ran out, which can happen at any step of the start.
fn cannot_start(error: impl Into<anyhow::Error>) -> anyhow::Error {
    let error = error.into();
    let code = error.downcast_ref::<std::io::Error>().and_then(std::io::Error::raw_os_error);
    match code {
        Some(libc::EMFILE) => {
            error.context("the limit on open files (LimitNOFILE, or ulimit -n) is too low to start")
        }
        _ => error,
    }
}

fn cannot_listen(config: &Config, error: std::io::Error) -> anyhow::Error {
    match config.listen.port {
        BGP_PORT => {
            Unfit::because("listening on TCP port 179", "CAP_NET_BIND_SERVICE", error).into()
        }
        port => anyhow::Error::new(error).context(format!("cannot listen on TCP port {port}")),
    }
}

struct Daemon {
    clock: Clock,
    abilities: Abilities,
    config: Arc<Config>,
    speaker: Speaker,
    links: HashMap<IfIndex, Port>,
    exit: Option<Exit>,

    /// News of ports, BFD and the kernel, which is read ahead of all else.
    urgent: Receiver<Input>,
    inputs: Receiver<Input>,
    calls: Receiver<Call>,
    alarm: Alarm,
    connections: Connections,
    listeners: Listeners,
    kernel: Kernel,
    chip: Chip,
    services: Services,
    link_checks: LinkChecks,
    collectors: Collectors,
    supervisor: Supervisor,

    loader: Loader,
    /// What the file said. `config` differs from it only while resets are deferred.
    loaded: Arc<Config>,
    unconfirmed: Option<Unconfirmed>,
    drains: DrainStore,
    journal: Journal,
    faults: Faults,
    fault_log: FaultLog,
    /// Connections that the speaker would have taken, but that broke its neighbor's rules.
    refused: u64,
    _fault_news: Task,
    log: Log,
    /// Dropped last, since `fabricctl` takes the socket's end for the daemon's.
    control: ControlSocket,
}

impl Daemon {
    /// Nothing in the kernel is changed before all that can fail has been done.
    fn start(args: &Args, config: Config) -> Result<Daemon> {
        let clock = Clock::start();
        let config = Arc::new(config);
        let supervisor = Supervisor::new().context("cannot handle signals")?;
        let abilities = checks::kernel()?;
        abilities.suffice_for(&config)?;
        let faults = Faults::default();
        let log = Log::start(config.log, faults.clone());

        let (to_urgent, urgent) = mpsc::channel(input::QUEUE);
        let (to_inputs, inputs) = mpsc::channel(input::QUEUE);
        let (to_calls, calls) = control::channel();
        let control =
            ControlSocket::open(&args.socket, to_calls.clone(), &faults, to_inputs.clone())?;
        let listeners = Listeners::open(&config.listen, to_inputs.clone(), faults.clone())
            .map_err(|error| cannot_listen(&config, error))?;
        let state = StateFile::new(args.state_dir.as_deref(), &args.socket);
        let mut chip =
            Chip::new(state.path().with_extension("fpm"), to_urgent.clone(), faults.clone());
        let (drains, last_run) = DrainStore::open(state, faults.clone(), to_inputs.clone())?;
        let watch = Watch::of(&config, last_run.places.iter().copied());
        let (kernel, found) = Kernel::start(watch, &to_urgent, &to_inputs, &faults)?;
        let mut services = Services::new(clock, to_urgent, to_calls);
        services.provide(&config)?;
        chip.provide(&config)?;

        let start = Start {
            ports: found.links.clone(),
            addresses: found.addresses,
            local_entries: found.local_entries,
            kernel: found.snapshot,
            earlier_places: last_run.places,
            warm: last_run.warm || args.graceful,
            drains: Drains { node: last_run.drains.node || args.drained, ..last_run.drains },
            backend: dataplane::netlink::capabilities(),
            pace: Pace { clock: Some(clock::monotonic), ..Pace::default() },
            seed: fastrand::u64(..),
        };
        let mut daemon = Daemon {
            clock,
            abilities,
            speaker: Speaker::new(clock.now(), config.clone(), start),
            loaded: config.clone(),
            config,
            links: found.links.into_iter().map(|port| (port.index, port)).collect(),
            exit: None,
            urgent,
            inputs,
            calls,
            alarm: Alarm::new().context("cannot make a timer")?,
            connections: Connections::new(),
            listeners,
            kernel,
            chip,
            services,
            link_checks: LinkChecks::start(to_inputs.clone())?,
            collectors: Collectors::new(to_inputs.clone()),
            supervisor,
            loader: Loader::start(args.clone(), to_inputs.clone())?,
            unconfirmed: None,
            drains,
            journal: Journal::default(),
            _fault_news: faults.forward_to(to_inputs),
            faults,
            fault_log: FaultLog::default(),
            refused: 0,
            control,
            log,
        };
        daemon.follow_watch();
        daemon.collectors.configure(&daemon.config);
        match daemon.set_keys() {
            Err(error) if is_shortage(&error) => daemon.faults.begin(Part::Keys, error),
            outcome => outcome?,
        }
        Ok(daemon)
    }

    async fn run(mut self) -> Result<Exit> {
        let Config { name, asn, router_id, .. } = &*self.config;
        let version = env!("CARGO_PKG_VERSION");
        self.journal.inform(
            "restart",
            format!("fabricbgpd {version} started as {name}, AS {asn}, router id {router_id}"),
        );
        self.log_warnings();
        self.drains.begin_run(self.speaker.drains(), &mut self.journal);
        // The standby socket has to be open by the time that systemd hears of the start.
        self.follow_faults();
        self.supervisor.ready();

        let outcome = self.take_turns().await;
        self.urgent.close();
        if let Some(bfd) = self.services.bfd.take() {
            bfd.finish();
        }
        self.chip.finish().await;
        self.connections.finish().await;
        let exit = outcome?;
        if let Err(error) = self.drains.end_run(self.speaker.drains(), &exit).await {
            self.journal.warn("drain", format!("{error:#}"));
        }
        Ok(exit)
    }

    /// Starts to leave. The first order stands.
    fn exit(&mut self, exit: Exit) {
        if self.exit.is_none() {
            let text = match &exit {
                Exit::Stop { reason } => format!("stopping for good: {reason}"),
                Exit::Restart => "exiting for a restart, and leaving the kernel forwarding".into(),
            };
            self.journal.inform("restart", text);
            if self.unconfirmed.take().is_some() {
                self.journal.warn("config", "the unconfirmed reload is not rolled back".into());
            }
            self.supervisor.stopping();
            if exit == Exit::Restart
                && let Some(graceful_restart) = self.config.graceful_restart
                && let Some(bfd) = &self.services.bfd
            {
                bfd.stop_for_restart(graceful_restart.restart_time);
            }
            self.speaker.exit(self.clock.now(), exit.clone());
            self.exit = Some(exit);
        }
    }

    /// Has the kernel's threads look for what the speaker now needs, and tells the next run where
    /// our routes are.
    fn follow_watch(&mut self) {
        let watch = self.speaker.watch();
        self.drains.set_places(&watch.ours, self.speaker.drains());
        self.kernel.reconfigure(watch);
    }

    /// Sets the keys where a failure cannot be handed to anybody, and so has to be tried again.
    fn keep_keys(&mut self) {
        let outcome = self.set_keys();
        self.faults.report(Part::Keys, &outcome);
    }

    fn set_keys(&mut self) -> std::io::Result<()> {
        let by_name =
            HashMap::<_, _>::from_iter(self.links.values().map(|it| (it.name.as_str(), it.index)));
        self.listeners.set_keys(&self.config, |name| by_name.get(name).copied())
    }

    /// What is wrong with the config or the machine, without keeping the daemon from running.
    fn warnings(&self, config: &Config) -> Vec<String> {
        let used = |family| config.neighbors.iter().any(|neighbor| neighbor.families[family]);
        let sysctls = descriptors::with_loan(|| {
            let of_ports = checks::wrong_port_sysctls(config, self.speaker.ports());
            [checks::wrong_sysctls(PerFamily::from_fn(used)), of_ports].concat()
        });
        [config.warnings(), sysctls].concat()
    }

    fn log_warnings(&mut self) {
        for warning in self.warnings(&self.config) {
            self.journal.warn("config", warning);
        }
    }
}
