//! Asks every live node, and compares its answers with the intent.
//!
//! Cables and routes are read from each node's kernel, so they are judged alike for every daemon.

mod answers;
mod daemons;
mod discard_routes;
mod expected;
mod finding;
mod installed;
mod judge;
mod planned;
mod port_state;
mod survey;
mod sysctls;
mod tenants;
mod via;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use ipnet::IpNet;
use rayon::prelude::*;

use crate::model::{Fabric, HostChoice, Machine, NodeId};
use crate::output::Renderer;
use crate::setup::Setup;
use crate::{lab, parallel};
pub use answers::Answers;
pub use daemons::{RunningConfig, Session, Speaker, configured_ports, is_of_pins};
pub use expected::Expected;
pub use finding::{Finding, Kind};
use judge::{Judge, Seen};
pub use planned::Replanned;
pub use port_state::PortState;
pub use survey::Observation;
use survey::{Surveyor, Wanted};
pub use via::{Via, writing};

const PAUSE: Duration = Duration::from_millis(250);

/// How to reach the nodes.
#[derive(clap::Args, Clone)]
pub struct Access {
    /// The command that runs another on a node, such as 'ssh {node} sudo', 'ssh {address} sudo' for
    /// its management address, or 'docker exec clab-NAME-{node}' [default: the lab]
    #[arg(long, value_name = "COMMAND")]
    via: Option<via::Template>,
    /// The hosts to reach as well, beside those that run our BGP [default: routed, or the lab's]
    #[arg(long, value_name = "WHICH")]
    hosts: Option<HostChoice>,
    /// How many nodes to talk to at once
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: u16,
    /// How long a node has to answer
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Access {
    pub fn without_hosts(&self) -> Access {
        Access { hosts: Some(HostChoice::None), ..self.clone() }
    }

    pub fn is_lab(&self) -> bool {
        self.via.is_none()
    }
}

/// The running fabric that an intent describes.
pub struct Live<'a> {
    pub fabric: &'a Fabric,
    pub via: Via,
    pub jobs: usize,
    pub renderer: Renderer<'a>,
    hosts: HostChoice,
    /// For each machine that is asked.
    pub wanted: BTreeMap<Machine, Wanted>,
}

pub struct Survey {
    seen: Seen,
    /// Sorted.
    pub findings: Vec<Finding>,
    /// `None` without planned paths.
    pub replanned: Option<Replanned>,
}

impl Survey {
    /// None unless it has answered, and so has its daemon.
    pub fn observation(&self, machine: Machine) -> Option<&Observation> {
        let observation = self.seen.get(&machine)?.as_ref().ok()?;
        observation.speaker.as_ref().is_none_or(Result::is_ok).then_some(observation)
    }

    /// Even if its daemon has not.
    pub fn has_answered(&self, node: NodeId) -> bool {
        self.seen.get(&Machine::Node(node)).is_some_and(Result::is_ok)
    }

    pub fn port(&self, node: NodeId, name: &str) -> Option<&PortState> {
        self.seen.get(&Machine::Node(node))?.as_ref().ok()?.ports.get(name)
    }

    pub fn speaker(&self, node: NodeId) -> Option<&Speaker> {
        self.observation(Machine::Node(node))?.speaker.as_ref()?.as_ref().ok()
    }
}

impl<'a> Live<'a> {
    pub fn new(fabric: &'a Fabric, intent: &Path, access: &Access) -> Result<Self> {
        let (via, usual_hosts) = match &access.via {
            Some(template) => {
                let address = |it| Some((fabric.name_of(it).to_owned(), fabric.management_of(it)?));
                let addresses = fabric.machines(HostChoice::All).into_iter().filter_map(address);
                (
                    Via::given(template.clone(), addresses.collect(), access.timeout),
                    HostChoice::default(),
                )
            }
            None => {
                let dir = lab::dir_of(fabric)?;
                ensure!(
                    lab::is_up(&dir),
                    "the lab {} is not up: start it, or say how to reach the nodes with --via 'ssh {{node}}'",
                    fabric.name
                );
                (Via::lab(intent, access.timeout)?, lab::hosts_in(&dir))
            }
        };
        let (renderer, hosts) = (Renderer::new(fabric)?, access.hosts.unwrap_or(usual_hosts));
        let mut machines = fabric.machines(hosts);
        // In the lab, one that dials in is played by a stand-in, which has a set-up of its own.
        machines.retain(|&machine| !(access.is_lab() && fabric.dials_in(machine)));
        let wanted = machines.into_par_iter().map(|machine| {
            let config = match machine {
                Machine::Node(id) => renderer.config(id)?,
                Machine::Server(_) => String::new(),
            };
            Ok((machine, Wanted { config, setup: Setup::wanted(fabric, &renderer, machine)? }))
        });
        let wanted = Vec::from_par_iter(wanted).into_iter().collect::<Result<_>>()?;
        Ok(Live { fabric, via, jobs: access.jobs.into(), renderer, hosts, wanted })
    }

    /// Routes are judged by `routed_as`: the fabric itself, or a copy without its known faults.
    pub fn survey(&self, routed_as: &Fabric) -> Survey {
        self.survey_some(routed_as, |_| true)
    }

    /// Asks only some of the machines. The others count as unreachable.
    pub fn survey_some(
        &self,
        routed_as: &Fabric,
        is_asked: impl Fn(Machine) -> bool + Sync,
    ) -> Survey {
        let (fabric, expected) = (self.fabric, Expected::new(routed_as));
        let surveyor =
            Surveyor { fabric, renderer: &self.renderer, via: &self.via, hosts: self.hosts };
        let external = expected.external_prefixes();
        let machines: Vec<Machine> = self.wanted.keys().copied().collect();
        // A node's routes are judged at once: all nodes' tables together may not fit in memory.
        let ask = |index: usize| {
            let machine = machines[index];
            let answer = match is_asked(machine) {
                true => surveyor.observe(machine, &self.wanted[&machine]),
                false => Err(anyhow!("it is left out")),
            };
            match (answer, machine) {
                (Ok((observation, routes)), Machine::Node(id)) => {
                    let prefixes = external.iter().map(|&(_, prefix)| prefix);
                    let held: HashSet<IpNet> =
                        prefixes.filter(|prefix| routes.contains_key(prefix)).collect();
                    (
                        Ok(observation),
                        (judge::routes(routed_as, &expected, id, &routes), Some(held)),
                    )
                }
                (answer, _) => (answer.map(|(observation, _)| observation), (Vec::new(), None)),
            }
        };
        let (seen, (findings, held)): (Vec<_>, (Vec<_>, Vec<_>)) =
            parallel::map(machines.len(), self.jobs, ask).into_iter().unzip();
        let seen: Seen = machines.iter().copied().zip(seen).collect();
        let mut findings = findings.concat();
        findings.extend(missing_external_prefixes(routed_as, &expected, &external, &held));
        let tables =
            seen.iter().filter_map(|(machine, observation)| match (machine, observation) {
                (&Machine::Node(id), Ok(observation)) => Some((id, &observation.tenant_tables)),
                _ => None,
            });
        findings.extend(tenants::judge(fabric, &tables.collect()));
        let judge = Judge::new(fabric, &seen);
        findings.extend(machines.iter().flat_map(|&machine| judge.machine(machine)));
        tenants::drop_effects_of_faults(&mut findings);
        let mut survey = Survey { seen, findings, replanned: None };
        survey.replanned = fabric.has_planned_paths().then(|| Replanned::new(fabric, &survey));
        survey.findings.extend(survey.replanned.iter().flat_map(|it| it.findings(fabric)));
        survey.findings.sort_by_key(|finding| finding.kind);
        survey
    }
}

/// Asks again until no finding is left, or time is up. Returns those that are.
pub fn settle<T>(patience: Duration, mut look: impl FnMut() -> Vec<T>) -> Vec<T> {
    let start = Instant::now();
    loop {
        let findings = look();
        if findings.is_empty() || start.elapsed() >= patience {
            return findings;
        }
        thread::sleep(PAUSE.max(start.elapsed() / 8));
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
