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
use crate::model::{Fabric, Machine, PlannedPaths};
use crate::rollout::{MachinePlan, Plan};
use crate::wording::{complain, some_of, try_say};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

fn survey_switches(live: &Live) -> Survey {
    let fabric = live.fabric;
    live.survey_some(fabric, |it| matches!(it, Machine::Node(id) if fabric.nodes[id].is_switch()))
}

/// Asks the switches, and plans round what they say.
pub(super) fn look(args: &Args, fabric: &Fabric) -> Result<(Replanned, Survey)> {
    let live = Live::new(fabric, &args.intent, &args.access.without_hosts())?;
    let mut survey = survey_switches(&live);
    Ok((
        survey.replanned.take().context("--follow needs `pinned_paths` with `flows` or `jobs`")?,
        survey,
    ))
}

pub(super) fn run(args: &Args, fabric: &Fabric) -> Result<ExitCode> {
    look(args, fabric)?;
    let mut last = String::new();
    loop {
        let (text, is_fault) = match step(args) {
            Ok(text) => (text, false),
            Err(error) => (format!("warning: {error:#}"), true),
        };
        if text != last {
            let line = format!("{} {text}", humantime::format_rfc3339_seconds(SystemTime::now()));
            if is_fault {
                complain(line);
            } else if !try_say(line) {
                return Ok(ExitCode::SUCCESS);
            }
        }
        last = text;
        std::thread::sleep(args.interval.max(SHORTEST_INTERVAL));
    }
}

/// Says what the plan is now.
fn step(args: &Args) -> Result<String> {
    let mut fabric = crate::load::load(&args.intent)?;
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
    let mut text = PlannedPaths { moved: 0, ..fabric.planned_paths.clone() }.to_string();
    for (names, why) in
        [(silent, "no answer"), (drifted, "more than the pins differs, so run `apply`")]
    {
        if !names.is_empty() {
            text += &printable(&format!(" Left out {}: {why}.", some_of(&names, 4)));
        }
    }
    Ok(text)
}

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
