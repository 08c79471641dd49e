//! Runs fabricbgpd against other people's daemons. `make interop` runs all of it.

mod matrix;
mod scenarios;
mod topologies;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Run the scenarios, and print them by peer and version
    Matrix(matrix::Args),
    /// Deploy containerlab topologies, check them, and remove them
    Topologies(topologies::Args),
}

fn main() -> ExitCode {
    let command = Command::parse();
    support::must(support::become_privileged());
    let passed = match command {
        Command::Matrix(args) => matrix::run(&args),
        Command::Topologies(args) => {
            topologies::run(&args);
            true
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
