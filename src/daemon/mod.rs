//! Joins the pure speaker to Linux.
//!
//! One task owns the [`Speaker`] and gives it turns (`turn`). Whatever could block, or must not be
//! delayed, has a thread: the kernel, BFD and the log. They reach the task by bounded queues.

mod alarm;
mod bfd;
mod clock;
mod commands;
mod connections;
mod fair;
mod input;
mod journal;
mod kernel;
mod listeners;
mod log;
mod reload;
mod services;
mod state;
mod supervisor;
mod turn;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::mpsc::{self, Receiver};

use crate::config::Config;
use crate::control::{self, Call, Server};
use crate::linux::checks::{self, Unfit};
use crate::linux::monitor::Link;
use crate::speaker::Speaker;
use crate::speaker::event::{Exit, Start};
use crate::types::{IfIndex, PerFamily};
use alarm::Alarm;
use clock::Clock;
use connections::Connections;
use input::{Input, Task};
use journal::Journal;
use kernel::Kernel;
use listeners::Listeners;
use log::Log;
use reload::{Loader, Unconfirmed};
use services::Services;
use state::StateFile;
use supervisor::Supervisor;

/// `EX_TEMPFAIL`, which tells a supervisor to start the daemon again.
pub const RESTART_STATUS: u8 = 75;

const SIGNALS: &str = "\
Signals:
  SIGHUP           read the config file again
  SIGUSR1          exit for a graceful restart: the kernel goes on forwarding
  SIGTERM, SIGINT  stop for good: tell the neighbours, and remove our routes

The exit status is 0 after a stop, 75 after an exit for a restart, and 1 after an error.";

/// A BGP daemon for Clos fabrics. It runs in the foreground and logs to standard error.
#[derive(Debug, clap::Parser)]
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
    /// Check the configuration and exit. This needs no privilege
    #[arg(long)]
    pub check: bool,
}

/// Runs until a signal or a command ends it, and tells how.
pub fn run(args: &Args, config: Config) -> Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // Turns are bounded by time, so tokio's budget of operations would only cut them short.
    let outcome = runtime
        .block_on(tokio::task::unconstrained(async { Daemon::start(args, config)?.run().await }));
    // A config file on a dead mount must not keep the process from ending.
    runtime.shutdown_background();
    outcome
}

struct Daemon {
    clock: Clock,
    config: Arc<Config>,
    speaker: Speaker,
    links: HashMap<IfIndex, Link>,
    exit: Option<Exit>,

    /// News of ports, BFD and the kernel, which is read ahead of all else.
    urgent: Receiver<Input>,
    inputs: Receiver<Input>,
    calls: Receiver<Call>,
    alarm: Alarm,
    connections: Connections,
    listeners: Listeners,
    kernel: Kernel,
    services: Services,
    supervisor: Supervisor,

    loader: Loader,
    unconfirmed: Option<Unconfirmed>,
    state: StateFile,
    journal: Journal,
    /// Connections that the speaker would have taken, but that broke its neighbour's rules.
    refused: u64,
    _control: Task,
    log: Log,
}

impl Daemon {
    /// Nothing in the kernel is changed before all that can fail has been done.
    fn start(args: &Args, config: Config) -> Result<Daemon> {
        let clock = Clock::start();
        let config = Arc::new(config);
        let supervisor = Supervisor::new().context("cannot handle signals")?;
        checks::kernel()?;
        checks::raise_descriptor_limit().context("cannot raise the limit on open files")?;
        let log = Log::start(config.log);
        let server = Server::bind(&args.socket)?;

        let (to_urgent, urgent) = mpsc::channel(input::QUEUE);
        let (to_inputs, inputs) = mpsc::channel(input::QUEUE);
        let (to_calls, calls) = control::channel();
        let listeners = Listeners::open(to_inputs.clone()).map_err(|error| {
            Unfit::because("listening on TCP port 179", "CAP_NET_BIND_SERVICE", error)
        })?;
        let (kernel, found) = Kernel::start(&config, &to_urgent, &to_inputs)?;
        let _control = Task::spawn(server.serve(to_calls.clone()));
        let mut services = Services::new(clock, to_urgent, to_calls);
        services.provide(&config)?;

        let state = StateFile::new(args.state_dir.as_deref(), &args.socket);
        let last_run = state.load()?;
        let start = Start {
            ports: found.links.iter().map(|link| link.port.clone()).collect(),
            seen: found.seen,
            kernel: found.snapshot,
            warm: last_run.running_in_boot.is_some()
                && last_run.running_in_boot == checks::boot_id(),
            drains: last_run.drains,
            slow_replace: checks::slow_replace(),
            seed: fastrand::u64(..),
        };
        let mut daemon = Daemon {
            clock,
            speaker: Speaker::new(clock.now(), config.clone(), start),
            config,
            links: found.links.into_iter().map(|link| (link.port.index, link)).collect(),
            exit: None,
            urgent,
            inputs,
            calls,
            alarm: Alarm::new().context("cannot make a timer")?,
            connections: Connections::new(),
            listeners,
            kernel,
            services,
            supervisor,
            loader: Loader::start(args.config.clone(), to_inputs),
            unconfirmed: None,
            state,
            journal: Journal::default(),
            refused: 0,
            _control,
            log,
        };
        daemon.set_keys()?;
        daemon.save_state()?;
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
        self.supervisor.ready();

        let outcome = self.take_turns().await;
        if let Some(bfd) = self.services.bfd.take() {
            self.urgent.close();
            bfd.finish();
        }
        self.connections.finish().await;
        let exit = outcome?;
        if exit != Exit::Restart {
            self.state.save(None, self.speaker.drains())?;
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

    fn save_state(&self) -> Result<()> {
        self.state.save(checks::boot_id().as_deref(), self.speaker.drains())
    }

    fn set_keys(&mut self) -> std::io::Result<()> {
        let named = |name: &str| self.links.values().find(|link| link.port.name == name);
        self.listeners.set_keys(&self.config, |name| named(name).map(|link| link.port.index))
    }

    /// What is wrong with the config or the machine, without keeping the daemon from running.
    fn warnings(config: &Config) -> Vec<String> {
        let used = |family| config.neighbors.iter().any(|neighbor| neighbor.families[family]);
        [config.warnings(), checks::wrong_sysctls(PerFamily::from_fn(used))].concat()
    }

    fn log_warnings(&mut self) {
        for warning in Daemon::warnings(&self.config) {
            self.journal.warn("config", warning);
        }
    }
}
