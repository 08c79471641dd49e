//! `fabric-gen apply`: rolls a changed intent onto the fabricbgpd nodes, all of it or none.
//!
//! No node is confirmed before the last stage has been verified. If this program dies or loses
//! the network on the way, every node that it has changed goes back by itself.

mod remote;
mod safety;
mod stages;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fabric_core::api::Drain;
use fabric_core::types::printable;
use fabricbgpd::config;
use humantime::format_duration;
use remote::Remote;
use safety::Actual;
use stages::{Phase, stages};

use crate::live::{Access, Finding, Kind, Live, Survey};
use crate::model::{Daemon, NodeId, Platform, State};
use crate::output::Renderer;
use crate::wording::{count, listed, say, some_of};
use crate::{lab, parallel};

#[derive(clap::Args)]
pub struct Args {
    /// The changed intent
    intent: PathBuf,
    #[command(flatten)]
    access: Access,
    /// Refuse to leave a leaf or a pod with less than this share of its uplinks, such as 75%
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    min_capacity: Option<f64>,
    /// How long the fabric has to pass its check after each stage
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// A changed node that hears nothing for this long rolls back by itself [default: 3 x --wait]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    confirm_within: Option<Duration>,
    /// Run the checks and show the stages, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead even if the simulator shows racks cut off, or a node is renumbered
    #[arg(long)]
    force: bool,
}

fn parse_percent(text: &str) -> Result<f64, String> {
    let number = text.strip_suffix('%').and_then(|number| number.trim().parse().ok());
    number.filter(|it| (0.0..=100.0).contains(it)).ok_or_else(|| "write 0% to 100%".into())
}

const SHORTEST_CONFIRMATION: Duration = Duration::from_secs(10);

pub fn run(args: Args) -> Result<ExitCode> {
    let fabric = crate::load::load_and_warn(&args.intent)?;
    let sonic = fabric.nodes.iter().find(|node| node.platform == Platform::Sonic);
    if let Some(node) = sonic.filter(|_| !args.access.is_lab()) {
        bail!(
            "{} runs SONiC, whose ports and config only SONiC may change: load what `build` writes",
            node.name
        );
    }
    let live = Live::new(&fabric, &args.intent, &args.access)?;
    if args.access.is_lab() && !args.dry_run {
        lab::grow(&args.intent)?;
    }
    let before = live.survey(&fabric);
    let actual = Actual::new(&fabric, &before);
    let changing =
        check(&args, &live, &before, &actual).context("no running config was changed")?;
    if changing.is_empty() {
        say(format_args!("Every node of {} already runs this intent.", fabric.name));
        return Ok(ExitCode::SUCCESS);
    }

    let stages = stages(&fabric, &changing);
    let remote = |&(id, _): &(NodeId, Phase)| {
        let speaker = before.speaker(id)?;
        Some((id, Remote::new(&live, id, speaker, speaker.status.as_ref()?)))
    };
    let mut rollout = Rollout {
        live: &live,
        remotes: changing.iter().filter_map(remote).collect(),
        touched: Vec::new(),
        wait: args.wait,
        confirm_within: args
            .confirm_within
            .unwrap_or(args.wait.saturating_mul(3).max(SHORTEST_CONFIRMATION)),
    };
    if args.dry_run {
        (0..stages.len()).for_each(|index| rollout.announce(&stages, index));
        say("The checks pass. Nothing was changed.");
        return Ok(ExitCode::SUCCESS);
    }
    if let Err(error) = rollout.run(&stages, &before, &actual) {
        say("Rolling back.");
        let outcome = rollout.roll_back(&stages);
        bail!("{}\n{outcome}", format!("{error:#}").trim_end());
    }
    rollout.on_each(&rollout.touched, Remote::confirm).with_context(|| {
        let within = format_duration(rollout.confirm_within);
        format!("the change is good, but some nodes missed its confirmation and go back within {within}: apply again")
    })?;
    say(format_args!("Applied to {}, verified and confirmed.", count(changing.len(), "node")));
    Ok(ExitCode::SUCCESS)
}

/// Returns the nodes to change.
fn check(
    args: &Args,
    live: &Live,
    before: &Survey,
    actual: &Actual,
) -> Result<Vec<(NodeId, Phase)>> {
    let fabric = live.fabric;
    let foreign: HashSet<_> = fabric
        .nodes
        .iter()
        .filter(|it| it.daemon != Daemon::Fabricbgpd)
        .map(|it| &it.name)
        .collect();
    refuse(
        "every node must answer, or be marked `state: absent`",
        before.findings.iter().filter(|it| it.kind == Kind::Unreachable),
    )?;
    refuse(
        "only fabricbgpd nodes are changed, so load the built configs on the others first",
        before
            .findings
            .iter()
            .filter(|it| it.kind == Kind::ConfigDrift && foreign.contains(&it.node)),
    )?;
    let mut changing = Vec::new();
    for (id, node) in fabric.nodes.iter().enumerate() {
        let Some(status) = before.speaker(id).and_then(|speaker| speaker.status.as_ref()) else {
            continue;
        };
        ensure!(
            status.rollback_in_seconds.is_none(),
            "{} has an unconfirmed config: wait, or run `fabricctl confirm` or `rollback` there",
            node.name
        );
        ensure!(
            status.name == node.name,
            "--via leads to {:?} in place of {}",
            status.name,
            node.name
        );
        ensure!(
            args.force || (status.asn, status.router_id) == (node.asn, node.router_id),
            "{} would get another ASN or router id, which ends all its sessions (--force goes ahead)",
            node.name
        );
        if status.config_digest != config::digest(&live.configs[id]) {
            changing.push(match (status.drain, node.state) {
                (Drain::Off, State::Drained) => (id, Phase::Drain),
                (Drain::Draining | Drain::Drained, State::Live) => (id, Phase::Undrain),
                _ => (id, Phase::Change),
            });
        }
    }
    if !changing.is_empty() && !args.force {
        actual
            .check_racks_stay_connected()
            .map_err(|error| anyhow!("{error:#} (--force goes ahead)"))?;
    }
    if let Some(least) = args.min_capacity {
        actual.check_capacity(before, least)?;
    }
    Ok(changing)
}

fn refuse<'a>(why: &str, findings: impl Iterator<Item = &'a Finding>) -> Result<()> {
    let findings: Vec<String> = findings.map(Finding::to_string).collect();
    ensure!(findings.is_empty(), "{why}:\n{}", listed(&findings, 10).trim_end());
    Ok(())
}

struct Rollout<'a> {
    live: &'a Live<'a>,
    remotes: BTreeMap<NodeId, Remote<'a>>,
    touched: Vec<NodeId>,
    wait: Duration,
    confirm_within: Duration,
}

impl<'a> Rollout<'a> {
    fn run(&mut self, stages: &[Vec<NodeId>], before: &Survey, actual: &Actual) -> Result<()> {
        let fabric = self.live.fabric;
        let renderer = Renderer::new(fabric)?;
        // Half way, the fabric matches neither intent. But nothing that was right may go wrong.
        let known: HashSet<_> = before.findings.iter().flat_map(Finding::parts).collect();
        let is_new = |finding: &Finding| {
            let mut parts = finding.parts().filter(|part| !known.contains(part));
            match finding.kind {
                Kind::ConfigDrift | Kind::UsesDrained => false,
                // A narrow route is better than none.
                Kind::NarrowEcmp => parts.any(|(_, node, _, prefix)| {
                    !known.contains(&(Kind::MissingPrefix, node, None, prefix))
                }),
                _ => parts.next().is_some(),
            }
        };
        for (index, stage) in stages.iter().enumerate() {
            self.announce(stages, index);
            self.touched.extend(stage);
            self.on_each(stage, |remote| remote.prepare(&renderer))?;
            let reloads =
                self.on_each(&self.touched, |remote| remote.activate(self.confirm_within))?;
            for (id, reload) in
                self.touched.iter().zip(reloads).skip(self.touched.len() - stage.len())
            {
                let changes: Vec<_> = reload
                    .changes
                    .iter()
                    .map(|it| format!("{} {}", it.subject, it.change))
                    .collect();
                let changes = if changes.is_empty() {
                    "only its text changes".into()
                } else {
                    some_of(&changes, 4)
                };
                say(printable(&format!("  {}: {changes}", fabric.nodes[*id].name)));
            }
            let last = index + 1 == stages.len();
            let findings = match last {
                true => self
                    .live
                    .settle(&actual.fabric, self.wait, |it| is_new(it) || is_owed(it, actual)),
                false => self.live.settle(fabric, self.wait, is_new),
            };
            refuse(&format!("the check after stage {} failed", index + 1), findings.iter())?;
        }
        Ok(())
    }

    fn announce(&self, stages: &[Vec<NodeId>], index: usize) {
        let names: Vec<_> = stages[index].iter().map(|id| self.remotes[id].name()).collect();
        say(format_args!("Stage {} of {}: {}", index + 1, stages.len(), some_of(&names, 8)));
    }

    /// In the reverse order. Says how it went.
    fn roll_back(&self, stages: &[Vec<NodeId>]) -> String {
        let touched = stages.iter().filter(|stage| self.touched.contains(&stage[0])).rev();
        let errors = touched.filter_map(|stage| self.on_each(stage, Remote::roll_back).err());
        match errors.map(|error| format!("{error}\n")).collect::<String>() {
            errors if errors.is_empty() => {
                format!("Rolled back {}.", count(self.touched.len(), "node"))
            }
            errors => format!(
                "{errors}Those roll back by themselves within {}. The rest are rolled back.",
                format_duration(self.confirm_within)
            ),
        }
    }

    fn on_each<T: Send>(
        &self,
        ids: &[NodeId],
        step: impl Fn(&Remote<'a>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let results = parallel::map(ids.len(), self.live.jobs, |index| {
            let remote = &self.remotes[&ids[index]];
            step(remote).map_err(|error| format!("{}: {error:#}", remote.name()))
        });
        let errors: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
        ensure!(
            errors.is_empty(),
            "{} failed:\n{}",
            count(errors.len(), "node"),
            listed(&errors, 10).trim_end()
        );
        Ok(results.into_iter().flatten().collect())
    }
}

/// Whether a finding has to be gone at the end, even if it was there at the start.
fn is_owed(finding: &Finding, actual: &Actual) -> bool {
    match (finding.kind, &finding.port) {
        (Kind::MissingSession | Kind::WrongCable, Some(port)) => {
            let end = actual.fabric.find_end(&format!("{}:{port}", finding.node));
            !end.is_some_and(|end| actual.broken.contains(&end))
        }
        (Kind::ConfigDrift | Kind::DrainedByCommand | Kind::Sysctl | Kind::DiscardRoute, _) => {
            false
        }
        _ => true,
    }
}
