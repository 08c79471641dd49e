//! The events of all nodes that run fabricbgpd, in one order.

use std::fmt;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use fabric_core::api;
use fabric_core::types::printable;
use serde::Serialize;

use crate::live::{Answers, Live};
use crate::model::{Daemon, Node};
use crate::parallel;
use crate::wording::some_of;

/// A node's clock is read in whole seconds.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(2);

#[derive(Serialize)]
pub struct Timeline {
    events: Vec<Event>,
    /// Why it may be incomplete, or out of order.
    timeline_notes: Vec<String>,
}

#[derive(Serialize)]
struct Event {
    node: String,
    #[serde(flatten)]
    event: api::Event,
}

impl Timeline {
    pub fn ask(live: &Live, span: Duration) -> Timeline {
        let (ours, others): (Vec<&Node>, Vec<&Node>) =
            live.fabric.nodes.iter().partition(|node| node.daemon == Daemon::Fabricbgpd);
        let answers = parallel::map(ours.len(), live.jobs, |index| ask(live, ours[index], span));
        let (mut events, mut silent, mut wrong_clocks) = (Vec::new(), Vec::new(), Vec::new());
        for (node, answer) in ours.into_iter().zip(answers) {
            let Ok((own, is_clock_right)) = answer else {
                silent.push(&node.name);
                continue;
            };
            wrong_clocks.extend((!is_clock_right).then_some(&node.name));
            events.extend(own.into_iter().map(|event| Event { node: node.name.clone(), event }));
        }
        events.sort_by_cached_key(|it| humantime::parse_rfc3339(&it.event.time).ok());
        let notes = [
            ("No events could be had from", silent),
            (
                "FRR and BIRD keep no events, so only their neighbors tell of",
                others.iter().map(|it| &it.name).collect(),
            ),
            (
                "The order may be wrong, since the clock differs from this machine's on",
                wrong_clocks,
            ),
        ];
        let notes = notes.into_iter().filter(|(_, nodes)| !nodes.is_empty());
        let timeline_notes =
            notes.map(|(note, nodes)| format!("{note} {}.", some_of(&nodes, 4))).collect();
        Timeline { events, timeline_notes }
    }
}

/// Also says whether the node's clock agrees with ours.
fn ask(live: &Live, node: &Node, span: Duration) -> Result<(Vec<api::Event>, bool)> {
    let questions = [("clock", "date +%s".into()), ("events", "fabricctl --json events".into())];
    let asked_at = SystemTime::now();
    let answers = Answers::ask(&live.via, &node.name, &questions)?;
    let seconds = Duration::from_secs(answers.json::<u32>("clock")?.into());
    let clock = SystemTime::UNIX_EPOCH + seconds;
    let is_right =
        (asked_at - CLOCK_TOLERANCE..SystemTime::now() + CLOCK_TOLERANCE).contains(&clock);
    let mut events: Vec<api::Event> = answers.json("events")?;
    events.retain(|event| {
        let time = humantime::parse_rfc3339(&event.time);
        time.is_ok_and(|time| clock.duration_since(time).unwrap_or_default() <= span)
    });
    Ok((events, is_right))
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.events.iter().map(|it| it.node.len()).max().unwrap_or_default();
        for Event { node, event: api::Event { time, topic, warning, subject, text, .. } } in
            &self.events
        {
            let level = if *warning { "warn" } else { "info" };
            let subject = subject.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
            writeln!(
                f,
                "{}",
                printable(&format!("{time}  {node:width$}  {level}  {topic:10}  {subject}{text}"))
            )?;
        }
        if self.events.is_empty() {
            writeln!(f, "There are no events in that time.")?;
        }
        self.timeline_notes.iter().try_for_each(|note| writeln!(f, "{note}"))
    }
}
