//! `fabric-gen status`: what is wrong with the running fabric, each cause once, with what it costs.

mod timeline;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use fabric_core::types::printable;
use serde::Serialize;

use self::timeline::Timeline;
use crate::causes::{self, Cause, Causes};
use crate::live::{Access, Live, Survey};
use crate::model::{Fabric, Far, Machine};
use crate::output;
use crate::report::Mark;
use crate::wording::{count, try_say};

#[derive(clap::Args)]
pub struct Args {
    /// The intent file
    intent: PathBuf,
    #[command(flatten)]
    access: Access,
    /// Ask again and again, and print each cause as it comes and goes
    #[arg(long)]
    watch: bool,
    /// The pause between two rounds of --watch
    #[arg(long, value_name = "TIME", default_value = "2s", requires = "watch")]
    #[arg(value_parser = humantime::parse_duration)]
    interval: Duration,
    /// Write the fabric's report, with the causes marked on its diagram
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Merge the nodes' events of the last so much time into one timeline
    #[arg(long, value_name = "TIME", num_args = 0..=1, default_missing_value = "1h")]
    #[arg(value_parser = span, visible_alias = "timeline", conflicts_with = "watch")]
    events: Option<Duration>,
    /// Print JSON; with --watch, one object a line, whenever the causes change
    #[arg(long)]
    json: bool,
}

fn span(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text)
        .map_err(|_| "write a time such as 10m or 12h, and the intent ahead of this flag")
}

#[derive(Serialize)]
struct Status<'a> {
    name: &'a str,
    /// RFC 3339, in UTC.
    time: String,
    healthy: bool,
    nodes: usize,
    answering: usize,
    links: usize,
    #[serde(flatten)]
    causes: Causes,
    #[serde(flatten)]
    timeline: Option<Timeline>,
}

impl<'a> Status<'a> {
    fn of(fabric: &'a Fabric, survey: &Survey) -> Self {
        let causes = causes::find(fabric, survey, |_| true);
        Status {
            name: &fabric.name,
            time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            healthy: !causes.causes.iter().any(Cause::is_fault),
            nodes: fabric.nodes.len(),
            answering: (0..fabric.nodes.len())
                .filter(|&id| survey.observation(Machine::Node(id)).is_some())
                .count(),
            links: fabric.links.len(),
            causes,
            timeline: None,
        }
    }

    fn summary(&self) -> String {
        let faults = self.causes.causes.iter().filter(|cause| cause.is_fault()).count();
        let verdict = if self.healthy {
            "is healthy".into()
        } else {
            format!("has {}", count(faults, "fault"))
        };
        let Status { name, answering, nodes, links, causes: Causes { links_up, .. }, .. } = self;
        format!(
            "{name} {verdict}: {answering} of {nodes} nodes answer, and {links_up} of {links} links are up."
        )
    }

    fn text(&self) -> String {
        let causes = self.causes.causes.iter().map(Cause::to_string);
        let together = self.causes.together.iter().map(|cost| format!("Together: {cost}"));
        let lines: String = causes.chain(together).map(|line| printable(&line) + "\n").collect();
        let gap = if lines.is_empty() { "" } else { "\n" };
        let timeline = self.timeline.as_ref().map(|it| format!("\n\n{it}")).unwrap_or_default();
        format!("{lines}{gap}{}{}", self.summary(), timeline.trim_end())
    }

    /// A cause stays the same while its figures change, and is not over when it joins a larger one.
    fn changes_since(&self, before: &Status) -> Vec<String> {
        let is_among = |cause: &Cause, status: &Status| {
            let shown_by = |it: &Cause| {
                it.findings.first().map(|first| first.kind).filter(|_| it.links.is_empty())
            };
            let alike = || {
                status
                    .causes
                    .causes
                    .iter()
                    .filter(|it| (it.kind, shown_by(it)) == (cause.kind, shown_by(cause)))
            };
            cause.nodes.iter().all(|node| alike().any(|it| it.nodes.contains(node)))
                && cause.links.iter().all(|link| alike().any(|it| it.links.contains(link)))
        };
        let over = before.causes.causes.iter().filter(|it| !is_among(it, self));
        let new = self.causes.causes.iter().filter(|it| !is_among(it, before));
        over.map(|it| format!("over  {}", it.text))
            .chain(new.map(|it| format!("new   {it}")))
            .collect()
    }

    fn write_report(&self, fabric: &Fabric, file: &Path) -> Result<()> {
        let mark = |cause: &Cause| {
            let nodes_of = |&end| match fabric.port(end).far {
                Far::Node(far) => [end.node, far.node],
                _ => [end.node; 2],
            };
            let links = cause.ends.iter().map(nodes_of).collect();
            Mark { nodes: cause.node_ids.clone(), links, is_fault: cause.is_fault() }
        };
        let marks = Vec::from_iter(self.causes.causes.iter().map(mark));
        output::write_status_report(fabric, self, &self.summary(), &marks, file)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let fabric = crate::load::load_and_warn(&args.intent)?;
    let live = Live::new(&fabric, &args.intent, &args.access)?;
    let mut before: Option<Status> = None;
    loop {
        let survey = live.survey(&fabric);
        let is_anybody_there = (0..fabric.nodes.len()).any(|id| survey.has_answered(id));
        if let (false, None, Some(first)) = (is_anybody_there, &before, survey.findings.first()) {
            bail!("no node answers; {}", printable(&first.to_string()));
        }
        let mut status = Status::of(&fabric, &survey);
        status.timeline = args.events.map(|span| Timeline::ask(&live, span));
        let changes = before.as_ref().map(|before| status.changes_since(before));
        let text = match changes {
            Some(changes) if changes.is_empty() => None,
            _ if args.json && args.watch => Some(serde_json::to_string(&status)?),
            _ if args.json => Some(serde_json::to_string_pretty(&status)?),
            None => Some(status.text()),
            Some(changes) => {
                let lines = changes.into_iter().chain([status.summary()]);
                Some(lines.map(|line| format!("\n{}  {}", status.time, printable(&line))).collect())
            }
        };
        let is_read = text.is_none_or(try_say);
        if let Some(file) = &args.report {
            status.write_report(&fabric, file)?;
        }
        if !args.watch || !is_read {
            return Ok(if status.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
        before = Some(status);
        std::thread::sleep(args.interval);
    }
}
