//! The patterns of traffic, and the flows that they stand for.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, ensure};
use fabricbgpd::text::closest;

use crate::flows::flow::{Flow, MAX_FLOWS, ring};
use crate::flows::flow_file;
use crate::flows::hosts::Hosts;
use crate::flows::jobs::{self, Job, Jobs};

const NAMED: [(&str, Pattern); 9] = [
    ("rail-ring", Pattern::RailRing),
    ("rail-all-to-all", Pattern::RailAllToAll),
    ("job-all-to-all", Pattern::JobAllToAll),
    ("ring", Pattern::Ring),
    ("all-to-all", Pattern::AllToAll),
    ("permutation", Pattern::Permutation),
    ("worst-case", Pattern::WorstCase),
    ("incast", Pattern::Incast),
    ("next-group", Pattern::NextGroup),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    RailRing,
    RailAllToAll,
    JobAllToAll,
    Ring,
    AllToAll,
    Permutation,
    WorstCase,
    Incast,
    NextGroup,
    File(PathBuf),
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Pattern, String> {
        let typed = text.trim().to_lowercase().replace(['_', ' '], "-");
        let name = match typed.as_str() {
            "random" | "random-permutation" => "permutation",
            "worst" => "worst-case",
            name => name,
        };
        if let Some((_, pattern)) = NAMED.into_iter().find(|named| named.0 == name) {
            return Ok(pattern);
        }
        if text.contains(['.', '/']) || PathBuf::from(text).is_file() {
            return Ok(Pattern::File(text.into()));
        }
        let names = NAMED.map(|named| named.0);
        Err(match closest(name, names) {
            Some(meant) => format!("did you mean {meant}?"),
            None => format!("choose {}, or a CSV file", names.join(", ")),
        })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Pattern::File(file) => file.display().fmt(f),
            _ => NAMED.iter().filter(|it| it.1 == *self).try_for_each(|it| f.write_str(it.0)),
        }
    }
}

impl Pattern {
    /// `None` for the worst case, which depends on the routes.
    pub(super) fn flows(&self, hosts: &Hosts, jobs: &Jobs, seed: u64) -> Result<Option<Vec<Flow>>> {
        if matches!(self, Pattern::RailRing | Pattern::RailAllToAll | Pattern::JobAllToAll) {
            return self.flows_of_jobs(hosts, &jobs.list(hosts, seed)?).map(Some);
        }
        ensure!(
            !jobs.are_given(),
            "--job-size, --job-file and --shuffle are for rail-ring, rail-all-to-all and job-all-to-all"
        );
        if matches!(self, Pattern::AllToAll | Pattern::WorstCase) {
            let pairs: usize = hosts.planes().map(|it| it.len() * (it.len() - 1)).sum();
            ensure!(
                pairs <= MAX_FLOWS,
                "{self} looks at {pairs} pairs of hosts, and the limit is {MAX_FLOWS}: simulate fewer pods"
            );
        }
        let mut random = fastrand::Rng::with_seed(seed);
        let mut flows = Vec::new();
        for mut plane in hosts.planes().filter(|plane| plane.len() > 1) {
            match self {
                Pattern::Ring => flows.extend(ring(&plane)),
                Pattern::Permutation => {
                    random.shuffle(&mut plane);
                    flows.extend(ring(&plane));
                }
                Pattern::AllToAll => flows.extend(plane.iter().flat_map(|&to| incast(&plane, to))),
                Pattern::Incast => flows.extend(incast(&plane, plane[0])),
                Pattern::NextGroup => flows.extend(to_next_group(hosts, &plane)?),
                Pattern::File(file) => {
                    return flow_file::read(file, &flow_file::Names::of(hosts)).map(Some);
                }
                _ => return Ok(None),
            }
        }
        Ok(Some(flows))
    }

    /// The NICs of one host send nothing to each other, as its GPUs have links of their own.
    fn flows_of_jobs(&self, hosts: &Hosts, jobs: &[Job]) -> Result<Vec<Flow>> {
        let mut flows = Vec::new();
        for job in jobs {
            let groups: Vec<Vec<usize>> = match self {
                Pattern::JobAllToAll => vec![job.concat()],
                _ => jobs::rails(job, hosts).collect(),
            };
            for ports in &groups {
                if *self == Pattern::RailRing {
                    flows.extend(ring(ports));
                    continue;
                }
                let is_possible = |flow: &Flow| {
                    let [from, to] = [flow.from, flow.to].map(|port| &hosts.all[port as usize]);
                    from.shares_plane_with(to) && from.machine() != to.machine()
                };
                for &to in ports {
                    flows.extend(incast(ports, to).filter(is_possible));
                    ensure!(
                        flows.len() <= MAX_FLOWS,
                        "{self} has more than {MAX_FLOWS} flows, which is the limit: give a --job-size"
                    );
                }
            }
        }
        ensure!(!flows.is_empty(), "no job has two hosts to send between");
        Ok(flows)
    }
}

pub fn incast(hosts: &[usize], to: usize) -> impl Iterator<Item = Flow> {
    hosts.iter().filter(move |&&from| from != to).map(move |&from| Flow::new(from, to))
}

/// Each host sends to some hosts of the next group or pod, and each receives from as many.
fn to_next_group(hosts: &Hosts, plane: &[usize]) -> Result<Vec<Flow>> {
    const FAN_OUT: usize = 32;
    let groups = Vec::from_iter(plane.chunk_by(|&a, &b| hosts.all[a].pod == hosts.all[b].pod));
    ensure!(groups.len() > 1, "next-group needs a fabric of several groups or pods");
    ensure!(
        plane.len() * FAN_OUT <= MAX_FLOWS,
        "next-group has more than {MAX_FLOWS} flows, which is the limit"
    );
    let mut flows = Vec::new();
    for (senders, receivers) in groups.iter().zip(groups.iter().cycle().skip(1)) {
        for (index, &from) in senders.iter().enumerate() {
            let chosen = receivers.iter().cycle().skip(index).take(FAN_OUT.min(receivers.len()));
            flows.extend(chosen.map(|&to| Flow::new(from, to)));
        }
    }
    Ok(flows)
}
