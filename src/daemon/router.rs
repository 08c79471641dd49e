//! The speaker, and the parts of Linux that have to follow its config.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use fabric_core::api;
use fabric_core::nexthop::Port;
use fabric_core::settings::{BGP_PORT, Config};
use fabric_core::speaker::Speaker;
use fabric_core::speaker::event::{Event, Exit, Start};
use fabric_core::speaker::watch::Watch;
use fabric_core::types::{IfIndex, Pace, PerFamily};
use tokio::sync::mpsc::Sender;

use super::Args;
use super::chip::Chip;
use super::clock::{self, Clock};
use super::collectors::Collectors;
use super::drains::DrainStore;
use super::faults::{Faults, Part};
use super::input::Input;
use super::journal::Journal;
use super::kernel::Kernel;
use super::listeners::Listeners;
use super::log::Log;
use super::services::Services;
use super::state::StateFile;
use super::supervisor::Supervisor;
use crate::control::Call;
use crate::linux::checks::{self, Abilities, Unfit};
use crate::linux::monitor::Change;
use crate::linux::{descriptors, is_shortage};
use crate::{config, dataplane};

/// The ways to the speaker's task.
pub struct Queues {
    pub urgent: Sender<Input>,
    pub inputs: Sender<Input>,
    pub calls: Sender<Call>,
}

/// What has to be there before the control socket is opened.
pub struct Basics {
    clock: Clock,
    supervisor: Supervisor,
    abilities: Abilities,
    pub faults: Faults,
    log: Log,
}

impl Basics {
    pub fn new(config: &Config) -> Result<Basics> {
        let clock = Clock::start();
        let supervisor = Supervisor::new().context("cannot handle signals")?;
        let abilities = checks::kernel()?;
        abilities.suffice_for(config)?;
        let faults = Faults::default();
        let log = Log::start(config.log, faults.clone());
        Ok(Basics { clock, supervisor, abilities, faults, log })
    }
}

pub struct Router {
    pub clock: Clock,
    pub abilities: Abilities,
    pub config: Arc<Config>,
    pub speaker: Speaker,
    pub links: HashMap<IfIndex, Port>,
    /// How it is leaving, once it has begun to.
    pub exit: Option<Exit>,

    pub listeners: Listeners,
    pub kernel: Kernel,
    pub chip: Chip,
    pub services: Services,
    pub collectors: Collectors,
    pub supervisor: Supervisor,
    pub drains: DrainStore,

    pub journal: Journal,
    pub faults: Faults,
    /// Connections that the speaker would have taken, but that broke its neighbor's rules.
    pub refused: u64,
    pub log: Log,
}

impl Router {
    /// It changes nothing in the kernel. That begins with the speaker's first turn.
    pub fn start(args: &Args, config: Arc<Config>, basics: Basics, to: Queues) -> Result<Router> {
        let Basics { clock, supervisor, abilities, faults, log } = basics;
        let listeners = Listeners::open(&config.listen, to.inputs.clone(), faults.clone())
            .map_err(|error| cannot_listen(&config, error))?;
        let state = StateFile::new(args.state_dir.as_deref(), &args.socket);
        let mut chip =
            Chip::new(state.path().with_extension("fpm"), to.urgent.clone(), faults.clone());
        let (drains, last_run) =
            DrainStore::open(state, args.drained, faults.clone(), to.inputs.clone())?;
        let watch = Watch::of(&config, last_run.places.iter().copied());
        let (kernel, found) = Kernel::start(watch, &to.urgent, &to.inputs, &faults)?;
        let mut services = Services::new(clock, to.urgent, to.calls);
        services.provide(&config)?;
        chip.provide(&config)?;

        let start = Start {
            ports: found.links.clone(),
            addresses: found.addresses,
            local_entries: found.local_entries,
            kernel: found.snapshot,
            earlier_places: last_run.places,
            warm: last_run.warm || args.graceful,
            drains: last_run.drains,
            backend: dataplane::netlink::capabilities(),
            pace: Pace { clock: Some(clock::monotonic), ..Pace::default() },
            seed: fastrand::u64(..),
        };
        let mut router = Router {
            clock,
            abilities,
            speaker: Speaker::new(clock.now(), config.clone(), start),
            config,
            links: found.links.into_iter().map(|port| (port.index, port)).collect(),
            exit: None,
            listeners,
            kernel,
            chip,
            services,
            collectors: Collectors::new(to.inputs),
            supervisor,
            drains,
            journal: Journal::default(),
            faults,
            refused: 0,
            log,
        };
        router.follow_watch();
        router.collectors.configure(&router.config);
        match router.set_keys() {
            Err(error) if is_shortage(&error) => router.faults.begin(Part::Keys, error),
            outcome => outcome?,
        }
        Ok(router)
    }

    pub fn log_start(&mut self) {
        let Config { name, asn, router_id, .. } = &*self.config;
        let version = env!("CARGO_PKG_VERSION");
        self.journal.inform(
            "restart",
            format!("fabricbgpd {version} started as {name}, AS {asn}, router id {router_id}"),
        );
        self.log_warnings();
        self.drains.begin_run(self.speaker.drains(), &mut self.journal);
    }

    pub fn handle(&mut self, event: Event) {
        self.speaker.handle(self.clock.now(), event);
    }

    pub fn follow(&mut self, change: Change) {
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

    // A new config.

    pub fn compare(&self, config: &Config) -> api::Reload {
        api::Reload { changes: config::diff(&self.config, config), warnings: self.warnings(config) }
    }

    /// Either all of `config` takes effect, or none.
    pub fn switch_to(&mut self, config: Arc<Config>, verb: &str) -> Result<api::Reload> {
        ensure!(self.exit.is_none(), "the daemon is exiting");
        let report = self.compare(&config);
        let running = std::mem::replace(&mut self.config, config.clone());
        if let Err(error) = self.provide() {
            _ = self.listeners.reconfigure(&running.listen);
            _ = self.services.provide(&running);
            self.config = running;
            self.keep_keys();
            return Err(error);
        }
        self.log.reconfigure(config.log);
        self.journal.inform("config", format!("{verb}: {}", summary(&report.changes)));
        self.collectors.configure(&config);
        self.speaker.reload(self.clock.now(), config);
        self.follow_watch();
        self.log_warnings();
        Ok(report)
    }

    /// The steps of a change that can fail.
    fn provide(&mut self) -> Result<()> {
        let config = self.config.clone();
        self.listeners
            .reconfigure(&config.listen)
            .map_err(|error| cannot_listen(&config, error))?;
        // Keys that were lacking before must not stand in the way of every other change.
        if let Err(error) = self.set_keys()
            && !self.faults.has(Part::Keys)
        {
            return Err(error.into());
        }
        self.services.provide(&config)?;
        self.chip.provide(&config)
    }

    /// Has the kernel's threads look for what the speaker now needs, and tells the next run where
    /// our routes are.
    fn follow_watch(&mut self) {
        let watch = self.speaker.watch();
        self.drains.set_places(&watch.ours, self.speaker.drains());
        self.kernel.reconfigure(watch);
    }

    /// Sets the keys where a failure cannot be handed to anybody, and so has to be tried again.
    pub fn keep_keys(&mut self) {
        let outcome = self.set_keys();
        self.faults.report(Part::Keys, &outcome);
    }

    fn set_keys(&mut self) -> io::Result<()> {
        let by_name =
            HashMap::<_, _>::from_iter(self.links.values().map(|it| (it.name.as_str(), it.index)));
        self.listeners.set_keys(&self.config, |name| by_name.get(name).copied())
    }

    /// What is wrong with the config or the machine, without keeping the daemon from running.
    pub fn warnings(&self, config: &Config) -> Vec<String> {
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

    // Leaving.

    pub fn stop(&mut self, reason: Option<String>) {
        self.leave(Exit::Stop {
            reason: reason.unwrap_or_else(|| "stopped by the operator".into()),
        });
    }

    /// Starts to leave. The first order stands.
    pub fn leave(&mut self, exit: Exit) {
        if self.exit.is_some() {
            return;
        }
        let text = match &exit {
            Exit::Stop { reason } => format!("stopping for good: {reason}"),
            Exit::Restart => "exiting for a restart, and leaving the kernel forwarding".into(),
        };
        self.journal.inform("restart", text);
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

fn cannot_listen(config: &Config, error: io::Error) -> anyhow::Error {
    match config.listen.port {
        BGP_PORT => {
            Unfit::because("listening on TCP port 179", "CAP_NET_BIND_SERVICE", error).into()
        }
        port => anyhow::Error::new(error).context(format!("cannot listen on TCP port {port}")),
    }
}

fn summary(changes: &[api::Change]) -> String {
    const SHOWN: usize = 8;
    let shown = changes.iter().take(SHOWN).map(|it| format!("{} {}", it.subject, it.change));
    let rest = (changes.len() > SHOWN).then(|| format!("and {} more", changes.len() - SHOWN));
    let parts: Vec<_> = shown.chain(rest).collect();
    if parts.is_empty() { "no change".into() } else { parts.join("; ") }
}
