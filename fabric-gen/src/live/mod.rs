//! `fabric-gen verify`: asks every live node, and compares its answers with the intent.
//!
//! Cables and routes are read from each node's kernel, so they are judged alike for every daemon.

mod answers;
mod daemons;
mod discard_routes;
mod expected;
mod finding;
mod judge;
mod port_state;
mod survey;
mod sysctls;
mod via;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fabric_core::types::printable;
use ipnet::IpNet;
use rayon::prelude::*;

use crate::model::{Fabric, NodeId};
use crate::output::Renderer;
use crate::wording::{count, say};
use crate::{lab, parallel};
pub use daemons::Speaker;
use expected::Expected;
pub use finding::{Finding, Kind};
use judge::Judge;
use survey::Observation;
pub use via::{Via, quote};

const PAUSE: Duration = Duration::from_millis(250);

/// How to reach the nodes.
#[derive(clap::Args)]
pub struct Access {
    /// The command that runs another on a node, such as 'ssh {node} sudo' or
    /// 'docker exec clab-NAME-{node}' [default: the lab]
    #[arg(long, value_name = "COMMAND")]
    via: Option<via::Template>,
    /// How many nodes to talk to at once
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: u16,
    /// How long a node has to answer
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Access {
    pub fn is_lab(&self) -> bool {
        self.via.is_none()
    }
}

/// The running fabric that an intent describes.
pub struct Live<'a> {
    pub fabric: &'a Fabric,
    pub via: Via,
    pub jobs: usize,
    /// What each node should run.
    pub configs: Vec<String>,
}

pub struct Survey {
    seen: Vec<Result<Observation>>,
    /// Sorted.
    pub findings: Vec<Finding>,
}

impl Survey {
    pub fn speaker(&self, node: NodeId) -> Option<&Speaker> {
        self.seen[node].as_ref().ok()?.speaker.as_ref().ok()
    }
}

impl<'a> Live<'a> {
    pub fn new(fabric: &'a Fabric, intent: &Path, access: &Access) -> Result<Self> {
        let via = match &access.via {
            Some(template) => Via::given(template.clone(), access.timeout),
            None => {
                ensure!(
                    lab::is_up(&lab::dir_of(fabric)?),
                    "the lab {} is not up: start it, or say how to reach the nodes with --via 'ssh {{node}}'",
                    fabric.name
                );
                Via::lab(intent, access.timeout)?
            }
        };
        let renderer = Renderer::new(fabric)?;
        let configs = (0..fabric.nodes.len()).into_par_iter().map(|id| renderer.config(id));
        let configs = Vec::from_par_iter(configs).into_iter().collect::<Result<_>>()?;
        Ok(Live { fabric, via, jobs: access.jobs.into(), configs })
    }

    /// Routes are judged by `routed_as`: the fabric itself, or a copy without its known faults.
    pub fn survey(&self, routed_as: &Fabric) -> Survey {
        let (fabric, expected) = (self.fabric, Expected::new(routed_as));
        let external = expected.external_prefixes();
        // A node's routes are judged at once: all nodes' tables together may not fit in memory.
        let ask = |id: NodeId| match survey::observe(&self.via, fabric, id, &self.configs[id]) {
            Ok((observation, routes)) => {
                let prefixes = external.iter().map(|&(_, prefix)| prefix);
                let held: HashSet<IpNet> =
                    prefixes.filter(|prefix| routes.contains_key(prefix)).collect();
                (Ok(observation), (judge::routes(routed_as, &expected, id, &routes), Some(held)))
            }
            Err(error) => (Err(error), (Vec::new(), None)),
        };
        let (seen, (findings, held)): (Vec<_>, (Vec<_>, Vec<_>)) =
            parallel::map(fabric.nodes.len(), self.jobs, ask).into_iter().unzip();
        let mut findings = findings.concat();
        findings.extend(missing_external_prefixes(routed_as, &expected, &external, &held));
        let judge = Judge::new(fabric, &seen);
        findings.extend((0..fabric.nodes.len()).flat_map(|id| judge.node(id)));
        findings.sort_by_key(|finding| finding.kind);
        Survey { seen, findings }
    }

    /// Asks again until no finding `matters`, or time is up. Returns those that do.
    pub fn settle(
        &self,
        routed_as: &Fabric,
        patience: Duration,
        matters: impl Fn(&Finding) -> bool,
    ) -> Vec<Finding> {
        let start = Instant::now();
        loop {
            let mut findings = self.survey(routed_as).findings;
            findings.retain(&matters);
            if findings.is_empty() || start.elapsed() >= patience {
                return findings;
            }
            thread::sleep(PAUSE.max(start.elapsed() / 8));
        }
    }
}

/// An external router need not announce all that it may. But what a border has, all must have.
fn missing_external_prefixes(
    fabric: &Fabric,
    expected: &Expected,
    external: &[(NodeId, IpNet)],
    held: &[Option<HashSet<IpNet>>],
) -> Vec<Finding> {
    let holds = |id: NodeId, prefix: &IpNet| held[id].as_ref().map(|held| held.contains(prefix));
    let finding = |id: NodeId| {
        let lacking = |(border, prefix): &&(NodeId, IpNet)| {
            holds(*border, prefix) == Some(true) && holds(id, prefix) == Some(false)
        };
        let mut lacking = external.iter().filter(lacking).peekable();
        let reachable = lacking.peek().map(|_| expected.reachable(id))?;
        let mut prefixes: Vec<IpNet> =
            lacking.filter(|it| reachable[it.0]).map(|it| it.1).collect();
        prefixes.sort();
        prefixes.dedup();
        let finding =
            Finding::new(Kind::MissingPrefix, &fabric.nodes[id].name, None, "no route to");
        (!prefixes.is_empty()).then(|| finding.about(prefixes))
    };
    (0..fabric.nodes.len()).filter_map(finding).collect()
}

#[derive(clap::Args)]
pub struct Args {
    /// The intent file
    intent: PathBuf,
    #[command(flatten)]
    access: Access,
    /// Ask again for this long, until nothing is found
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let fabric = crate::load::load_and_warn(&args.intent)?;
    let findings =
        Live::new(&fabric, &args.intent, &args.access)?.settle(&fabric, args.wait, |_| true);
    let (name, nodes) = (&fabric.name, fabric.nodes.len());
    if args.json {
        let report = serde_json::json!({"name": name, "nodes": nodes, "findings": findings});
        say(serde_json::to_string_pretty(&report)?);
    } else if findings.is_empty() {
        let (nodes, links) = (count(nodes, "node"), count(fabric.links.len(), "link"));
        say(format_args!(
            "{name} matches its intent: {nodes} and {links}, with their sessions, routes and configs."
        ));
    } else {
        findings.iter().for_each(|finding| say(printable(&finding.to_string())));
        let faulty: HashSet<_> = findings.iter().map(|finding| &finding.node).collect();
        let found = count(findings.len(), "finding");
        say(format_args!(
            "\n{name} does not match its intent: {found} on {} of {nodes} nodes.",
            faulty.len()
        ));
    }
    Ok(if findings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
