//! Joins the pure speaker to Linux.
//!
//! One task owns the speaker and gives it turns (`turn`). `router` holds it together with the
//! parts of Linux that follow its config, `reload` changes that config, and `commands` answers the
//! control socket. Whatever could block, or must not be delayed, has a thread: the kernel, BFD, the
//! log and each file. They reach the task by bounded queues. Once it runs, no shortage ends the
//! daemon (`faults`).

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
mod router;
mod services;
mod state;
mod state_thread;
mod supervisor;
mod turn;

use std::path::PathBuf;

use anyhow::Result;
use fabric_core::settings::Config;
use fabric_core::speaker::event::Exit;

use self::turn::Daemon;
use crate::linux::{checks, descriptors};
use crate::{config, control};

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
            daemon
                .router
                .journal
                .warn("system", format!("cannot raise the limit on open files: {error}"));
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
