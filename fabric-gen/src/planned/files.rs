//! From the files that an intent names to the flows that are planned.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fabric_core::types::printable;
use fabricbgpd::yaml::{At, List, Text};

use crate::flows::flow::{Flow, ring};
use crate::flows::flow_file::{self, Names};
use crate::flows::hosts::{Hosts, assume_speeds};
use crate::flows::jobs::{self, Machines};
use crate::intent;
use crate::model::{Fabric, PlannedFlow};

pub const MAX_PLANNED_FLOWS: usize = 131_072;
const MAX_FILES: usize = 16_384;

/// Gives the flows of each job in a file.
type Reader<'a> = &'a dyn Fn(&Path) -> Result<Vec<Vec<Flow>>>;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct File {
    path: PathBuf,
    /// The intent names its folder, and not the file itself.
    is_of_folder: bool,
}

/// Returns the flows, and why each file of a folder that cannot be planned is left out. One job must
/// not keep the others from their paths.
pub fn read(
    fabric: &Fabric,
    listed: &intent::PlannedPaths,
    intent: &Path,
) -> Result<(Vec<PlannedFlow>, Vec<String>)> {
    let (mut fabric, mut notes) = (fabric.clone(), Vec::new());
    assume_speeds(&mut fabric, &mut notes);
    let hosts = Hosts::of(&fabric, &mut notes)?;
    let (names, machines) = (Names::of(&hosts), Machines::of(&hosts));
    let read_flows = |file: &Path| Ok(vec![flow_file::read(file, &names)?]);
    let read_rings = |file: &Path| {
        let rings =
            |job| jobs::rails(job, &hosts).flat_map(|ports| Vec::from_iter(ring(&ports))).collect();
        Ok(machines.read_jobs(file)?.iter().map(rings).collect())
    };
    let (mut flows, mut job_of, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
    for (written, read) in [(&listed.flows, &read_flows as Reader), (&listed.jobs, &read_rings)] {
        for File { path, is_of_folder } in files(written, intent)? {
            let name = printable(&path.to_string_lossy());
            let jobs = match read(&path)
                .and_then(|jobs| check_hosts(&hosts, &jobs, &name).map(|()| jobs))
            {
                Err(error) if is_of_folder => {
                    left_out.push(format!("{error:#}"));
                    continue;
                }
                jobs => jobs?,
            };
            for job in jobs {
                let number = job_of.last().map_or(0, |last| last + 1);
                flows.extend(job);
                job_of.resize(flows.len(), number);
            }
            ensure!(
                flows.len() <= MAX_PLANNED_FLOWS,
                "{name}: the limit is {MAX_PLANNED_FLOWS} flows in all"
            );
        }
    }
    Ok((with_rates(&hosts, &flows, |flow| job_of[flow]), left_out))
}

fn check_hosts(hosts: &Hosts, jobs: &[Vec<Flow>], file: &str) -> Result<()> {
    let mut ends =
        jobs.iter().flatten().flat_map(|it| [it.from, it.to]).map(|it| &hosts.all[it as usize]);
    match ends.find(|it| it.server_port.is_none()) {
        Some(host) => {
            bail!("{file}: {} is dual-homed, so its flows cannot be planned", host.machine())
        }
        None => Ok(()),
    }
}

/// Leaves out the flows to any host but a server.
pub fn with_rates(
    hosts: &Hosts,
    flows: &[Flow],
    job_of: impl Fn(usize) -> usize,
) -> Vec<PlannedFlow> {
    let mut capacities = Vec::new();
    let rates = hosts.edges(flows, &mut capacities).fair_rates(&capacities);
    let planned = flows.iter().zip(rates).enumerate().filter_map(|(index, (flow, gigabits))| {
        Some(PlannedFlow {
            from_leaf: hosts.all[flow.from as usize].leaf,
            to: hosts.all[flow.to as usize].server_port?,
            megabits: ((gigabits * 1000.0 + 1e-3) as u64).max(1),
            job: job_of(index),
        })
    });
    planned.collect()
}

/// A folder stands for its files, but for the hidden ones, under which name a file can be written whole.
fn files(written: &Option<At<List<Text<PathBuf>>>>, intent: &Path) -> Result<Vec<File>> {
    let Some(written) = written else { return Ok(Vec::new()) };
    let mut files = Vec::new();
    for Text(name) in &written.0 {
        let path = intent.with_file_name("").join(name);
        let shown = printable(&path.to_string_lossy());
        if !path.exists() {
            return Err(written
                .problem(format!("there is no file or folder {shown}"))
                .in_file(intent)
                .into());
        } else if !path.is_dir() {
            files.push(File { path, is_of_folder: false });
            continue;
        }
        let start = files.len();
        for entry in path.read_dir().with_context(|| format!("cannot read {shown}"))? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if !name.starts_with('.') && !name.ends_with('~') && entry.path().is_file() {
                files.push(File { path: entry.path(), is_of_folder: true });
            }
            ensure!(files.len() <= MAX_FILES, "{shown}: the limit is {MAX_FILES} files");
        }
        files[start..].sort();
    }
    Ok(files)
}
