//! From the files that an intent names to the flows that are planned.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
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

pub fn read(
    fabric: &Fabric,
    listed: &intent::PlannedPaths,
    intent: &Path,
) -> Result<Vec<PlannedFlow>> {
    let (mut fabric, mut notes) = (fabric.clone(), Vec::new());
    assume_speeds(&mut fabric, &mut notes);
    let hosts = Hosts::of(&fabric, &mut notes)?;
    let (mut flows, mut job_of, mut job_count) = (Vec::new(), Vec::new(), 0);
    let mut add = |job: Vec<Flow>, file: &Path| {
        let name = || printable(&file.to_string_lossy());
        let mut ends = job.iter().flat_map(|it| [it.from, it.to]).map(|it| &hosts.all[it as usize]);
        if let Some(host) = ends.find(|it| it.server_port.is_none()) {
            anyhow::bail!(
                "{}: {} is dual-homed, so its flows cannot be planned",
                name(),
                host.machine()
            );
        }
        flows.extend(job);
        ensure!(
            flows.len() <= MAX_PLANNED_FLOWS,
            "{}: the limit is {MAX_PLANNED_FLOWS} flows in all",
            name()
        );
        job_of.resize(flows.len(), job_count);
        job_count += 1;
        Ok(())
    };
    let (names, machines) = (Names::of(&hosts), Machines::of(&hosts));
    for file in files(&listed.flows, intent)? {
        add(flow_file::read(&file, &names)?, &file)?;
    }
    for file in files(&listed.jobs, intent)? {
        for job in machines.read_jobs(&file)? {
            let rails = Vec::from_iter(jobs::rails(&job, &hosts));
            add(rails.iter().flat_map(|ports| ring(ports)).collect(), &file)?;
        }
    }
    Ok(with_rates(&hosts, &flows, |flow| job_of[flow]))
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
fn files(written: &Option<At<List<Text<PathBuf>>>>, intent: &Path) -> Result<Vec<PathBuf>> {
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
            files.push(path);
            continue;
        }
        let start = files.len();
        for entry in path.read_dir().with_context(|| format!("cannot read {shown}"))? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if !name.starts_with('.') && !name.ends_with('~') && entry.path().is_file() {
                files.push(entry.path());
            }
            ensure!(files.len() <= MAX_FILES, "{shown}: the limit is {MAX_FILES} files");
        }
        files[start..].sort();
    }
    Ok(files)
}
