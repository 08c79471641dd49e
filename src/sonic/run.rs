//! Keeps the daemon running on the switch's config. It goes on through any trouble with Redis.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fabric_core::api::Request;
use fabric_import::config_db::{Tables, is_shifted_away};
use fabricbgpd::control::Client;
use fabricbgpd::dataplane::sonic::{self, Database};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use redis::Connection;

use crate::config::{self, ConfigDb, Generated};
use crate::daemon::Daemon;
use crate::neighbor_states::NeighborStates;
use crate::{Settings, log};

/// How often the neighbors' states are copied, and the daemon is looked after.
const ROUND: Duration = Duration::from_millis(500);
/// CONFIG_DB is read this often although Redis has told of no change, since that can be turned off.
const REREAD: Duration = Duration::from_secs(5);
/// For a warm restart SONiC runs `pkill -9 bgpd`, which hits fabricbgpd, and then stops the container.
/// A start in between would be a second restart, at which neighbors drop the routes that they keep.
const CONTAINER_STOP: Duration = Duration::from_secs(10);

struct Redis {
    config: ConfigDb,
    state: Connection,
    neighbor_states: NeighborStates,
    read_at: Option<Instant>,
}

struct Agent<'a> {
    settings: &'a Settings,
    socket: &'a Path,
    client: Client,
    /// `None` if the daemon runs from the operator's own file.
    generated: Option<Generated>,
    /// The tables and the chip's settings that were last seen, and whether the daemon has them.
    seen: Option<(Tables, String)>,
    is_applied: bool,
    daemon: Option<Daemon>,
    next_start: Instant,
    /// As last read, for when Redis has gone before us.
    is_warm_restart_enabled: bool,
}

pub fn run(settings: &Settings, socket: &Path) -> Result<()> {
    let stops = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    let signals = SignalFd::with_flags(&stops, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    let generated = (!settings.config.exists()).then(|| Generated::new(&settings.state_dir));
    match generated {
        Some(_) => log("running from CONFIG_DB"),
        None => log(format_args!("running from {}", settings.config.display())),
    }
    let client = Client::new(socket).hurried(Duration::from_secs(5));
    let (seen, is_applied, daemon, is_warm_restart_enabled) = Default::default();
    let mut agent = Agent {
        settings,
        socket,
        client,
        generated,
        seen,
        is_applied,
        daemon,
        next_start: Instant::now(),
        is_warm_restart_enabled,
    };
    let (mut redis, mut trouble) = (None, String::new());
    stops.thread_block()?;
    while signals.read_signal()?.is_none() {
        match agent.round(&mut redis) {
            Ok(()) => trouble.clear(),
            Err(error) => {
                if error.chain().any(|cause| cause.is::<redis::RedisError>()) {
                    redis = None;
                }
                if std::mem::replace(&mut trouble, format!("{error:#}")) != trouble {
                    log(&trouble);
                }
                std::thread::sleep(ROUND);
            }
        }
    }
    agent.stop(redis)
}

impl Agent<'_> {
    fn connect(&self) -> Result<Redis> {
        let socket = &self.settings.database;
        let open = || {
            let (config, state) = (ConfigDb::open(socket)?, sonic::open(socket, Database::State)?);
            redis::RedisResult::Ok(Redis {
                config,
                state,
                neighbor_states: NeighborStates::default(),
                read_at: None,
            })
        };
        open().with_context(|| format!("cannot reach Redis at {}", socket.display()))
    }

    fn round(&mut self, redis: &mut Option<Redis>) -> Result<()> {
        if let Some(status) = self.daemon.as_mut().and_then(Daemon::exit_status) {
            self.daemon = None;
            if status.signal() == Some(Signal::SIGKILL as i32) && self.is_warm_restart_enabled {
                self.next_start = Instant::now() + CONTAINER_STOP;
            }
        }
        let config =
            self.generated.as_ref().map_or(&self.settings.config, |generated| &generated.file);
        let may_start = self.seen.is_some() && config.exists() && Instant::now() >= self.next_start;
        if self.daemon.is_none() && may_start {
            let is_warm =
                redis.as_mut().is_some_and(|it| sonic::is_warm(&mut it.state).unwrap_or(false));
            self.start(config.clone(), is_warm)?;
        }
        let redis = match redis {
            Some(redis) => redis,
            None => redis.insert(self.connect()?),
        };
        self.is_warm_restart_enabled = sonic::is_warm_restart_enabled(&mut redis.state)?;
        let is_due = redis.read_at.is_none_or(|at| at.elapsed() >= REREAD);
        if is_due || redis.config.wait(ROUND)? {
            // Another program may have changed the table of states.
            (redis.read_at, redis.neighbor_states) =
                (Some(Instant::now()), NeighborStates::default());
            if let Some(tables) = redis.config.read()? {
                self.follow((
                    tables,
                    config::chip_settings(&self.settings.database, &mut redis.state)?,
                ))?;
            }
        }
        // A daemon that has just been started does not answer yet.
        let known =
            self.client.status().and_then(|status| Ok((status.asn, self.client.neighbors()?)));
        let (asn, neighbors) =
            known.map_or((None, Vec::new()), |(asn, neighbors)| (Some(asn), neighbors));
        redis.neighbor_states.publish(&mut redis.state, &neighbors, asn)?;
        if asn.is_some() && self.daemon.is_some() && !self.is_applied {
            self.apply()?;
        }
        Ok(())
    }

    fn start(&mut self, config: std::path::PathBuf, is_warm: bool) -> Result<()> {
        if self.client.status().is_ok() {
            log("a daemon has outlived the last fabric-sonic, and is restarted gracefully");
            self.client.call(Request::Restart)?;
            self.next_start = Instant::now() + ROUND;
            return Ok(());
        }
        let state_dir = &self.settings.state_dir;
        std::fs::create_dir_all(state_dir)?;
        let is_drained =
            self.generated.is_none() && self.seen.as_ref().is_some_and(|it| is_shifted_away(&it.0));
        if is_drained {
            std::fs::write(self.mark(), "")?;
        }
        self.daemon = Some(Daemon::start(&config, self.socket, state_dir, is_warm, is_drained)?);
        Ok(())
    }

    /// After an error of the disk the tables still count as new, and so are tried again.
    fn follow(&mut self, now: (Tables, String)) -> Result<()> {
        if self.seen.as_ref() == Some(&now) {
            return Ok(());
        }
        match &mut self.generated {
            Some(generated) => match generated.write(&now.0, &now.1) {
                Ok(()) => self.is_applied = false,
                Err(error) if error.chain().any(|cause| cause.is::<std::io::Error>()) => {
                    return Err(error.context("cannot write the config"));
                }
                Err(error) => log(format_args!(
                    "the config stays as it was, since CONFIG_DB gives none: {error:#}"
                )),
            },
            None => self.is_applied &= self.mark().exists() == is_shifted_away(&now.0),
        }
        self.seen = Some(now);
        Ok(())
    }

    /// It exists while the daemon is drained because of TSA. A drain by `fabricctl` is not ours to lift.
    fn mark(&self) -> std::path::PathBuf {
        self.settings.state_dir.join("tsa")
    }

    fn apply(&mut self) -> Result<()> {
        let Some((tables, _)) = &self.seen else { return Ok(()) };
        if self.generated.is_some() {
            self.client.reload(Request::Reload {
                dry_run: false,
                confirm_within_ms: None,
                defer_resets: false,
            })?;
        } else if is_shifted_away(tables) {
            if !self.client.status()?.drained_by_command {
                std::fs::write(self.mark(), "")?;
                self.client.call(Request::Drain { neighbor: None, drained: true })?;
            }
        } else if self.mark().exists() {
            self.client.call(Request::Drain { neighbor: None, drained: false })?;
            std::fs::remove_file(self.mark())?;
        }
        self.is_applied = true;
        Ok(())
    }

    fn stop(mut self, mut redis: Option<Redis>) -> Result<()> {
        let is_warm =
            redis.as_mut().and_then(|it| sonic::is_warm_restart_enabled(&mut it.state).ok());
        if let Some(daemon) = self.daemon.take() {
            daemon.stop(is_warm.unwrap_or(self.is_warm_restart_enabled))?;
        }
        redis.map_or(Ok(()), |mut it| Ok(it.neighbor_states.publish(&mut it.state, &[], None)?))
    }
}
