//! The `fabric-gen` command. Each subcommand's arguments and work live in its own module.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use fabric_gen::wording::{complain, say};
use fabric_gen::{apply, build, diff, import, intent, lab, sim, size, status, trace, verify};

/// Design, generate, simulate, run and check a Clos fabric, all from one intent file.
#[derive(Parser)]
#[command(name = "fabric-gen", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write every node's config and set-up, the cable list, the report and more
    Build(build::Args),
    /// Show what a change of intent adds, alters and disturbs
    Diff(diff::Args),
    /// Find the smallest even fabric for a number of hosts, and print its intent
    Size(size::Args),
    /// Run the fabric on this machine, with a network namespace and a real daemon for each node
    Lab(lab::Args),
    /// Fail switches and cables in a simulation, and see which racks still reach each other
    Simulate(sim::Args),
    /// Compare the running fabric with its intent: cables, sessions, routes and configs
    Verify(verify::Args),
    /// Say what is wrong with the running fabric: each cause once, with what it costs
    Status(status::Args),
    /// Follow the running fabric's tables from one host or address to another, along every path
    Trace(trace::Args),
    /// Roll a changed intent onto the running fabric in stages, and back again if a check fails
    Apply(apply::Args),
    /// Turn an frr.conf or a SONiC config_db.json into a config for fabricbgpd
    Import(import::Args),
    /// Print the JSON Schema of the intent, for editors
    Schema,
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages, completions and schemas of a package
    #[command(hide = true)]
    PackageFiles { share: std::path::PathBuf },
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Build(args) => build::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Size(args) => size::run(args),
        Command::Lab(args) => lab::run(args),
        Command::Simulate(args) => sim::run(args),
        Command::Verify(args) => verify::run(args),
        Command::Status(args) => status::run(args),
        Command::Trace(args) => trace::run(args),
        Command::Apply(args) => apply::run(args),
        Command::Import(args) => import::run(args),
        Command::Schema => {
            say(serde_json::to_string_pretty(&intent::schema())?);
            Ok(ExitCode::SUCCESS)
        }
        Command::PackageFiles { share } => {
            fabric_gen::package::write_files(&share, Cli::command()).map(|()| ExitCode::SUCCESS)
        }
        Command::Completions { shell } => {
            let mut out = std::io::stdout();
            clap_complete::generate(shell, &mut Cli::command(), "fabric-gen", &mut out);
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn main() -> ExitCode {
    run(Cli::parse().command).unwrap_or_else(|error| {
        complain(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}
