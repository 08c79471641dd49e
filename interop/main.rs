//! Runs fabricbgpd against other people's daemons. `make interop` runs all of it.

mod bad_links;
mod matrix;
mod scenarios;
mod topologies;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Run the scenarios, and print them by peer and version
    Matrix(matrix::Args),
    /// Measure how soon a link that loses packets or flaps is taken out
    BadLinks(bad_links::Args),
    /// Deploy containerlab topologies, check them, and remove them
    Topologies(topologies::Args),
}

fn main() -> ExitCode {
    let command = Command::parse();
    support::must(support::become_privileged());
    let passed = match command {
        Command::Matrix(args) => matrix::run(&args),
        Command::BadLinks(args) => bad_links::run(&args),
        Command::Topologies(args) => {
            topologies::run(&args);
            true
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
