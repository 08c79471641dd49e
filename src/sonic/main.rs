//! `fabric-sonic`: all that SONiC expects of its `bgp` container beyond BGP itself.
//!
//! `run` does the work of bgpcfgd and bgpmon, and `vtysh` answers the questions that SONiC's own
//! commands ask. Both talk to fabricbgpd over its control socket, as any other client does.

mod config;
mod daemon;
mod neighbor_states;
mod run;
mod vtysh;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use fabric_core::types::printable;
use fabricbgpd::control::{self, Client};
use fabricbgpd::dataplane::sonic;

/// Runs fabricbgpd in the place of FRR in SONiC's bgp container
#[derive(Parser)]
#[command(name = "fabric-sonic", version)]
struct Cli {
    /// The daemon's control socket
    #[arg(long, global = true, value_name = "PATH")]
    #[arg(env = control::SOCKET_VARIABLE, default_value = control::DEFAULT_SOCKET)]
    socket: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Keep fabricbgpd running on the switch's config, and its neighbors' states in STATE_DB
    Run(Settings),
    /// Answer as FRR's vtysh does, for `show ip bgp summary` and route_check.py
    Vtysh {
        #[arg(short = 'c', value_name = "COMMAND", required = true)]
        commands: Vec<String>,
        /// The terminal, which SONiC's wrapper passes
        #[arg(hide = true)]
        terminal: Option<String>,
    },
    /// Say whether traffic is shifted away, as TSC does
    Tsc,
}

#[derive(clap::Args)]
struct Settings {
    /// The socket of SONiC's Redis
    #[arg(long, value_name = "PATH", default_value = sonic::REDIS)]
    database: PathBuf,
    /// If this file exists, the daemon runs from it, and not from CONFIG_DB
    #[arg(long, value_name = "FILE", default_value = "/etc/sonic/fabricbgpd.yaml")]
    config: PathBuf,
    /// For the config that is made from CONFIG_DB, and for the daemon's state
    #[arg(long, value_name = "DIR", default_value = "/var/lib/fabricbgpd")]
    state_dir: PathBuf,
}

fn log(text: impl std::fmt::Display) {
    use std::io::Write;
    // In one write, since supervisord makes a line of each.
    let line = format!("fabric-sonic: {}\n", printable(&format!("{text:#}")));
    _ = std::io::stderr().write_all(line.as_bytes());
}

fn main() -> ExitCode {
    let Cli { socket, command } = Cli::parse();
    let client = Client::new(&socket);
    let outcome = match command {
        Command::Run(settings) => run::run(&settings, &socket),
        Command::Vtysh { commands, .. } => {
            commands.iter().try_for_each(|it| vtysh::answer(&client, it))
        }
        Command::Tsc => vtysh::traffic_shift(&client),
    };
    outcome.map_err(log).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
