//! `fabric-gen simulate`.

use std::ffi::OsStr;
use std::fmt::Display;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::fabric::{Part, Simulation};
use super::report::{Case, Report};
use super::traffic::{self, Pattern};
use crate::model::Fabric;
use crate::output;
use crate::wording::say;

const MAX_CASES: usize = 1_000_000;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The intent file
    intent: PathBuf,
    /// Fail a switch, or the cable in one of its ports; may be repeated
    #[arg(long, value_name = "NODE[:PORT]")]
    fail: Vec<String>,
    /// Fail each switch and cable in turn (1), and then each pair of them (2), on top of any --fail
    #[arg(long, value_name = "1|2", value_parser = clap::value_parser!(u8).range(1..=2))]
    sweep: Option<u8>,
    /// Route flows under each way of steering them: ring, all-to-all, permutation, worst-case,
    /// incast, or a CSV file with a line `from,to` for each
    #[arg(long, value_name = "PATTERN|FILE", conflicts_with = "sweep")]
    traffic: Option<Pattern>,
    /// With --traffic, compare only these, such as even,adaptive. The two of pins take the longest
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "traffic")]
    choices: Vec<String>,
    /// With --traffic, also write the fabric's HTML report, with a heat map of the links
    #[arg(long, value_name = "FILE.html", requires = "traffic", value_parser = page)]
    report: Option<PathBuf>,
    /// Picks the delays, hashes and permutation; the same seed gives the same run
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Print every case as JSON
    #[arg(long)]
    json: bool,
}

/// Checked before the simulation, which can take minutes. The name keeps an input from being lost.
fn page(text: &str) -> Result<PathBuf> {
    let file = PathBuf::from(text);
    let is_html = |it: &OsStr| it.eq_ignore_ascii_case("html") || it.eq_ignore_ascii_case("htm");
    ensure!(file.extension().is_some_and(is_html), "the name has to end in .html");
    ensure!(file.with_file_name(".").is_dir(), "its folder does not exist");
    Ok(file)
}

pub fn run(args: Args) -> Result<ExitCode> {
    let fabric = crate::load::load_and_warn(&args.intent)?;
    if let Some(pattern) = &args.traffic {
        let analysis = traffic::analyse(&fabric, pattern, &args.choices, &args.fail, args.seed)?;
        print(&analysis, args.json)?;
        if let Some(file) = &args.report {
            output::write_report(&fabric, &analysis.heat_maps(), file)?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let report = simulate(&fabric, &args)?;
    print(&report, args.json)?;
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print(result: &(impl Display + Serialize), json: bool) -> Result<()> {
    say(if json { serde_json::to_string_pretty(result)? } else { result.to_string() });
    Ok(())
}

fn simulate(fabric: &Fabric, args: &Args) -> Result<Report> {
    let mut simulation = Simulation::new(fabric, args.seed)?;
    let given = simulation.find_all(&args.fail)?;
    let others: Vec<_> = simulation.parts().filter(|part| !given.contains(part)).collect();
    let sweep = sweep(&others, args.sweep)?;

    let progress = ProgressBar::no_length().with_style(ProgressStyle::with_template(
        "starting: {human_pos} kernel writes, {elapsed}",
    )?);
    let start =
        Case::new(Vec::new(), simulation.start(|_, _| progress.inc(1))?, simulation.reach());
    progress.set_style(ProgressStyle::with_template(
        "{wide_bar} {human_pos}/{human_len} cases, {eta} left",
    )?);
    progress.set_length(sweep.len() as u64);
    progress.reset();

    let mut cases = Vec::new();
    if !given.is_empty() {
        cases.push(fail(&mut simulation, &[], &given)?);
    }
    for parts in &sweep {
        cases.push(fail(&mut simulation, &given, parts)?);
        simulation.set_failed(parts, false)?;
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(Report {
        name: fabric.name.clone(),
        switches: simulation.network.switch_count(),
        links: simulation.cable_count(),
        racks: simulation.racks.count(),
        seed: args.seed,
        ok: start.reach.is_sound() && cases.iter().all(|case| case.reach.is_sound()),
        start,
        cases,
    })
}

fn fail(simulation: &mut Simulation, already: &[Part], parts: &[Part]) -> Result<Case> {
    let failed: Vec<_> = already.iter().chain(parts).map(|&part| simulation.label(part)).collect();
    let traffic = simulation.set_failed(parts, true).with_context(|| failed.join(" + "))?;
    Ok(Case::new(failed, traffic, simulation.reach()))
}

fn sweep(parts: &[Part], depth: Option<u8>) -> Result<Vec<Vec<Part>>> {
    let mut cases: Vec<_> =
        parts.iter().filter(|_| depth.is_some()).map(|&part| vec![part]).collect();
    if depth == Some(2) {
        let count = parts.len() * (parts.len() + 1) / 2;
        ensure!(
            count <= MAX_CASES,
            "that is {count} cases, and a sweep stops at {MAX_CASES}: use --sweep 1 with a --fail"
        );
        for (index, &first) in parts.iter().enumerate() {
            cases.extend(parts[index + 1..].iter().map(|&second| vec![first, second]));
        }
    }
    Ok(cases)
}
