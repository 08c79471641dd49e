//! The daemon's command line.

use std::io::{Write, stderr, stdout};
use std::process::ExitCode;

use clap::Parser;
use fabricbgpd::config::Config;
use fabricbgpd::daemon::{self, Args};

fn main() -> ExitCode {
    match run(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(stderr(), "fabricbgpd: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &Args) -> anyhow::Result<()> {
    let config = Config::load(&args.config)?;
    if !args.check {
        return daemon::run(args, config);
    }
    for warning in config.warnings() {
        writeln!(stderr(), "warning: {warning}")?;
    }
    Ok(writeln!(stdout(), "{}: ok", args.config.display())?)
}
