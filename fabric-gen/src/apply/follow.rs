//! `apply --follow`: plans again whenever a link or a job changes, and loads just the new pins.
//!
//! It keeps nothing from one look to the next: the running configs are the last plan. So it can be
//! ended and started at any time.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use fabric_core::types::printable;

use super::{Apply, Args};
use crate::live::{Live, Replanned, Survey};
use crate::load::{WithFlows, load_with_flows};
use crate::model::{Fabric, Machine, PlannedPaths};
use crate::rollout::{MachinePlan, Plan};
use crate::wording::{complain, some_of, try_say};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const NEEDS_FLOWS: &str = "--follow needs `pinned_paths` with `flows` or `jobs`";

fn survey_switches(live: &Live) -> Survey {
    let fabric = live.fabric;
    live.survey_some(fabric, |it| matches!(it, Machine::Node(id) if fabric.nodes[id].is_switch()))
}

/// Asks the switches, and plans round what they say.
pub(super) fn look(args: &Args, fabric: &Fabric) -> Result<(Replanned, Survey)> {
    let live = Live::new(fabric, &args.intent, &args.access.without_hosts())?;
    let mut survey = survey_switches(&live);
    Ok((survey.replanned.take().context(NEEDS_FLOWS)?, survey))
}

pub(super) fn run(args: &Args, fabric: &Fabric) -> Result<ExitCode> {
    // Any later error may pass, and is only reported. These two are mistakes in the command.
    ensure!(fabric.has_planned_paths(), NEEDS_FLOWS);
    Live::new(fabric, &args.intent, &args.access.without_hosts())?;
    let mut last = String::new();
    loop {
        let Report { state, news, is_fault } = step(args).unwrap_or_else(|error| Report {
            state: format!("{error:#}"),
            news: None,
            is_fault: true,
        });
        if let Some(text) = news.or_else(|| (state != last).then(|| state.clone())) {
            let time = humantime::format_rfc3339_seconds(SystemTime::now());
            if is_fault {
                complain(format!("{time} warning: {text}"));
            } else if !try_say(format!("{time} {text}")) {
                return Ok(ExitCode::SUCCESS);
            }
        }
        last = state;
        std::thread::sleep(args.interval.max(SHORTEST_INTERVAL));
    }
}

/// Of one look.
struct Report {
    /// What the plan is now.
    state: String,
    /// The same with the flows that have moved, if pins were loaded.
    news: Option<String>,
    is_fault: bool,
}

fn step(args: &Args) -> Result<Report> {
    let WithFlows { mut fabric, left_out } = load_with_flows(&args.intent)?;
    let (Replanned { paths, changes }, survey) = look(args, &fabric)?;
    let names = |ids: &mut dyn Iterator<Item = usize>| {
        Vec::from_iter(ids.map(|id| fabric.nodes[id].name.clone()))
    };
    let silent =
        names(&mut (0..fabric.switches().count()).filter(|&id| survey.speaker(id).is_none()));
    ensure!(silent.len() < fabric.switches().count(), "no switch answers");
    // Whatever else differs there is for an operator to apply.
    let has_drifted = |&id: &usize| survey.speaker(id).is_some_and(|it| !it.drift.is_empty());
    let drifted = names(&mut changes.keys().copied().filter(has_drifted));
    let is_due = drifted.len() < changes.len();
    fabric.planned_paths = paths;
    if is_due {
        load_pins(args, &fabric)?;
    }
    let mut faults = String::new();
    for (names, why) in
        [(silent, "no answer"), (drifted, "more than the pins differs, so run `apply`")]
    {
        if !names.is_empty() {
            faults += &format!(" The plan is not in force on {}: {why}.", some_of(&names, 4));
        }
    }
    if !left_out.is_empty() {
        faults += &format!(" Not planned: {}", some_of(&left_out, 2));
    }
    let describe = |paths: &PlannedPaths| printable(&format!("{paths}{faults}"));
    Ok(Report {
        state: describe(&PlannedPaths { moved: 0, ..fabric.planned_paths.clone() }),
        news: is_due.then(|| describe(&fabric.planned_paths)),
        is_fault: !faults.is_empty(),
    })
}

/// The switches are asked again, since what is compared with their configs now has the new pins.
fn load_pins(args: &Args, fabric: &Fabric) -> Result<()> {
    let live = Live::new(fabric, &args.intent, &args.access.without_hosts())?;
    let before = survey_switches(&live);
    let reload = |id| {
        let speaker = before.speaker(id).filter(|it| it.drift.is_empty())?;
        let (running, wanted) = speaker.running.as_ref()?.config.both()?;
        Some((Machine::Node(id), MachinePlan::of_reload(running, wanted)))
    };
    let plan = Plan::of_pins(BTreeMap::from_iter((0..fabric.nodes.len()).filter_map(reload)));
    Apply { args, live: &live, lab_dir: None }.carry_out(&plan, before)
}
