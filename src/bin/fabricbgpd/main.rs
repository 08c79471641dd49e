//! The daemon's command line.

use std::io::{Write, stderr, stdout};
use std::process::ExitCode;

use clap::Parser;
use fabric_core::speaker::event::Exit;
use fabricbgpd::daemon::{self, Args};

fn main() -> ExitCode {
    run(&Args::parse()).unwrap_or_else(|error| {
        let _ = writeln!(stderr(), "fabricbgpd: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let config = args.load_config()?;
    if args.check {
        for warning in config.warnings() {
            writeln!(stderr(), "warning: {warning}")?;
        }
        writeln!(stdout(), "{}: ok", args.config.display())?;
    } else if daemon::run(args, config)? == Exit::Restart {
        return Ok(daemon::RESTART_STATUS.into());
    }
    Ok(ExitCode::SUCCESS)
}
