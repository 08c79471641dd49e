//! `fabric-gen simulate`.

use std::ffi::OsStr;
use std::fmt::Display;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::fabric::{Simulation, cables};
use super::parts::Part;
use super::report::{Case, Report};
use super::sweep::{self, Failure};
use super::traffic::{self, Jobs, Pattern};
use crate::model::{Fabric, Tier};
use crate::output;
use crate::wording::say;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The intent file
    intent: PathBuf,
    /// Fail a switch, a host or an external router, or the cable in one of its ports; may be repeated
    #[arg(long, value_name = "NODE[:PORT]")]
    fail: Vec<String>,
    /// Fail one part of each symmetric kind (1), and then one pair of each kind (2), on top of any
    /// --fail
    #[arg(long, value_name = "1|2", value_parser = clap::value_parser!(u8).range(1..=2))]
    sweep: Option<u8>,
    /// With --sweep, fail every part and every pair, and not one of each kind
    #[arg(long, requires = "sweep")]
    exhaustive: bool,
    /// Route flows under each way of steering them: rail-ring, rail-all-to-all, job-all-to-all,
    /// ring, all-to-all, permutation, worst-case, incast, next-group, or a CSV file with a line `from,to` for each
    #[arg(long, value_name = "PATTERN|FILE", conflicts_with = "sweep")]
    traffic: Option<Pattern>,
    #[command(flatten)]
    jobs: Jobs,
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
        let analysis =
            traffic::analyse(&fabric, (pattern, &args.jobs), &args.choices, &args.fail, args.seed)?;
        print(&analysis, args.json)?;
        if let Some(file) = &args.report {
            output::write_report(&fabric, &analysis.page(), file)?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let report = simulate(&fabric.with_stand_ins(), &args)?;
    print(&report, args.json)?;
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print(result: &(impl Display + Serialize), json: bool) -> Result<()> {
    say(if json { serde_json::to_string_pretty(result)? } else { result.to_string() });
    Ok(())
}

fn simulate(fabric: &Fabric, args: &Args) -> Result<Report> {
    let given = Part::find_all(fabric, &args.fail)?;
    let sweep = match (args.sweep, args.exhaustive) {
        (None, _) => Vec::new(),
        (Some(depth), true) => sweep::exhaustive(fabric, &given, depth)?,
        (Some(depth), false) => sweep::by_kind(fabric, &given, depth)?,
    };
    let failing = sweep.iter().flat_map(|case| &case.parts).chain(&given);
    let mut simulation = Simulation::with_guests(fabric, failing, args.seed)?;

    let progress = ProgressBar::no_length().with_style(ProgressStyle::with_template(
        "starting: {human_pos} kernel writes, {elapsed}",
    )?);
    let start =
        Case::new(Vec::new(), 1, simulation.start(|_, _| progress.inc(1))?, simulation.reach());
    progress.set_style(ProgressStyle::with_template(
        "{wide_bar} {human_pos}/{human_len} cases, {eta} left",
    )?);
    progress.set_length(sweep.len() as u64);
    progress.reset();

    let mut cases = Vec::new();
    if !given.is_empty() {
        cases.push(fail(
            fabric,
            &mut simulation,
            &[],
            &Failure { parts: given.clone(), alike: 1 },
        )?);
    }
    for failure in &sweep {
        cases.push(fail(fabric, &mut simulation, &given, failure)?);
        simulation.set_failed(&failure.parts, false)?;
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(Report {
        name: fabric.name.clone(),
        switches: fabric.switches().count(),
        links: cables(fabric).len(),
        racks: simulation.endpoints.rack_count(),
        hosts: fabric.servers.len()
            + fabric.nodes.iter().filter(|it| it.tier == Tier::Host && !it.is_stand_in).count(),
        externals: fabric.externals.len(),
        seed: args.seed,
        ok: start.reach.is_sound() && cases.iter().all(|case| case.reach.is_sound()),
        start,
        cases,
    })
}

fn fail(
    fabric: &Fabric,
    simulation: &mut Simulation,
    already: &[Part],
    failure: &Failure,
) -> Result<Case> {
    let failed: Vec<_> =
        already.iter().chain(&failure.parts).map(|part| part.label(fabric)).collect();
    let traffic =
        simulation.set_failed(&failure.parts, true).with_context(|| failed.join(" + "))?;
    Ok(Case::new(failed, failure.alike, traffic, simulation.reach()))
}
