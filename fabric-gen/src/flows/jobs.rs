//! Training jobs: which hosts each has, in which order, and the flows that they make.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fabric_core::types::printable;
use fabricbgpd::text::closest;
use fabricbgpd::yaml;

use super::hosts::Hosts;

/// Without any of these, all hosts make one job, in the intent's order.
#[derive(clap::Args, Debug)]
pub struct Jobs {
    /// For the patterns of training, part the hosts into jobs of this many
    #[arg(long, value_name = "HOSTS", requires = "traffic", value_parser = clap::value_parser!(u32).range(2..))]
    job_size: Option<u32>,
    /// Or take the jobs from a file, with a line for each that names its hosts in their order
    #[arg(long, value_name = "FILE", requires = "traffic", conflicts_with = "job_size")]
    job_file: Option<PathBuf>,
    /// Put the hosts in a random order first, as a scheduler that ignores the topology does
    #[arg(long, requires = "traffic")]
    shuffle: bool,
}

/// For each of its hosts in turn, the numbers of that host's ports.
pub type Job = Vec<Vec<usize>>;

impl fmt::Display for Jobs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.job_size.iter().try_for_each(|size| write!(f, " in jobs of {size}"))?;
        self.job_file
            .iter()
            .try_for_each(|file| write!(f, " in the jobs of {}", file.display()))?;
        f.write_str(if self.shuffle { " with shuffled hosts" } else { "" })
    }
}

impl Jobs {
    pub fn are_given(&self) -> bool {
        self.job_size.is_some() || self.job_file.is_some() || self.shuffle
    }

    pub fn list(&self, hosts: &Hosts, seed: u64) -> Result<Vec<Job>> {
        let machines = Machines::of(hosts);
        let mut jobs = match &self.job_file {
            Some(file) => machines.read_jobs(file)?,
            None => vec![machines.ports],
        };
        let mut random = fastrand::Rng::with_seed(seed);
        jobs.iter_mut().filter(|_| self.shuffle).for_each(|job| random.shuffle(job));
        Ok(match self.job_size {
            Some(size) => jobs[0].chunks(size as usize).map(<[_]>::to_vec).collect(),
            None => jobs,
        })
    }
}

/// The hosts, each with all its ports.
pub struct Machines {
    ports: Job,
    /// By their names in lower case.
    numbers: HashMap<String, usize>,
}

impl Machines {
    pub fn of(hosts: &Hosts) -> Machines {
        let (mut ports, mut numbers) = (Job::new(), HashMap::new());
        for (port, host) in hosts.all.iter().enumerate() {
            let number = *numbers.entry(host.machine().to_lowercase()).or_insert(ports.len());
            ports.resize(ports.len().max(number + 1), Vec::new());
            ports[number].push(port);
        }
        Machines { ports, numbers }
    }

    pub fn read_jobs(&self, file: &Path) -> Result<Vec<Job>> {
        let ports_of = |job: Vec<usize>| job.into_iter().map(|it| self.ports[it].clone()).collect();
        Ok(read(file, &self.numbers)?.into_iter().map(ports_of).collect())
    }
}

/// For each rail of a job, its ports in the order of the job's hosts.
pub fn rails(job: &Job, hosts: &Hosts) -> impl Iterator<Item = Vec<usize>> + use<> {
    let mut rails: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
    job.iter()
        .flatten()
        .for_each(|&port| rails.entry(hosts.all[port].rail).or_default().push(port));
    rails.into_values().filter(|ports| ports.len() > 1)
}

/// `numbers` has the hosts by their names in lower case.
fn read(file: &Path, numbers: &HashMap<String, usize>) -> Result<Vec<Vec<usize>>> {
    let (text, name) = (yaml::read(file)?, printable(&file.to_string_lossy()));
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let (mut jobs, mut taken) = (Vec::new(), HashSet::new());
    for (line, number) in text.lines().zip(1..) {
        let mut look_up = |host: String| match numbers.get(&host) {
            Some(&found) if taken.insert(found) => Ok(found),
            Some(_) => bail!("{host:?} is in a job already"),
            None => {
                let hint = closest(&host, numbers.keys().map(String::as_str))
                    .map(|it| format!(": did you mean {it}?"));
                bail!("there is no host {host:?}{}", hint.unwrap_or_default())
            }
        };
        let names =
            host_names(&line.split('#').next().unwrap_or_default().to_lowercase(), numbers.len());
        let job =
            names.and_then(|names| names.into_iter().map(&mut look_up).collect::<Result<Vec<_>>>());
        jobs.extend(
            Some((number, job.with_context(|| format!("{name}:{number}"))?))
                .filter(|job| !job.1.is_empty()),
        );
    }
    // An MPI host file has one job, and a line for each host.
    if jobs.len() > 1 && jobs.iter().all(|(_, job)| job.len() == 1) {
        return Ok(vec![jobs.into_iter().flat_map(|(_, job)| job).collect()]);
    }
    ensure!(
        !jobs.is_empty(),
        "{name} has no jobs: write a line for each, with the names of its hosts"
    );
    match jobs.iter().find(|(_, job)| job.len() < 2) {
        Some((number, _)) => bail!("{name}:{number}: a job needs two hosts or more, on one line"),
        None => Ok(jobs.into_iter().map(|(_, job)| job).collect()),
    }
}

/// The names on a line. As in Slurm, `gpu[01-03,07]` stands for four. `most` bounds them.
fn host_names(line: &str, most: usize) -> Result<Vec<String>> {
    let mut is_in_brackets = false;
    let words = line.split(|c: char| {
        is_in_brackets = c == '[' || is_in_brackets && c != ']';
        !is_in_brackets && (c.is_whitespace() || ",;|\"".contains(c))
    });
    let mut names = Vec::new();
    for word in words.filter(|word| !word.is_empty()) {
        let Some((stem, rest)) = word.split_once('[') else {
            names.push(word.to_owned());
            continue;
        };
        let unreadable = || format!("{word:?} is not a list of hosts, such as gpu[01-08,12]");
        let (ranges, end) = rest.split_once(']').with_context(unreadable)?;
        for range in ranges.split(',').map(str::trim) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let bounds = Option::zip(first.parse::<u32>().ok(), last.parse::<u32>().ok());
            let (from, to) = bounds.filter(|(from, to)| from <= to).with_context(unreadable)?;
            ensure!(
                names.len() + (to - from) as usize <= most,
                "{word:?} is more hosts than the fabric has"
            );
            names.extend(
                (from..=to).map(|number| {
                    format!("{stem}{number:0width$}{end}", width = first.len().min(40))
                }),
            );
        }
    }
    Ok(names)
}
