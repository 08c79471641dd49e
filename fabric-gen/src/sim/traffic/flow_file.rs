//! Reads a CSV of flows: from, to, and perhaps a rate.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fabricbgpd::text::{closest, printable};
use fabricbgpd::yaml;

use super::flows::{Flow, MAX_FLOWS};
use super::hosts::{Hosts, gigabits};

const HEADINGS: [&[&str]; 3] =
    [&["from", "source", "src"], &["to", "destination", "dst", "dest"], &["rate"]];

struct Names<'a> {
    hosts: &'a Hosts,
    meanings: BTreeMap<String, Meaning>,
}

pub fn read(file: &Path, hosts: &Hosts) -> Result<Vec<Flow>> {
    let (text, name) = (yaml::read(file)?, printable(&file.to_string_lossy()));
    let text = text.trim_start_matches('\u{feff}');
    let names = Names::of(hosts);
    let mut columns = None;
    let mut flows = Vec::new();
    let mut reader = csv::ReaderBuilder::new();
    reader.has_headers(false).flexible(true).trim(csv::Trim::All).comment(Some(b'#'));
    for record in reader.from_reader(text.as_bytes()).records() {
        let record = record.with_context(|| name.clone())?;
        let place = || format!("{name}:{}", line_of(&record, text));
        let cells: Vec<_> = record.iter().map(str::to_lowercase).collect();
        if cells.iter().all(String::is_empty) {
            continue;
        }
        if columns.is_none() && cells.iter().any(|cell| column(cell).is_some()) {
            columns = Some(header(&cells).with_context(place)?);
            continue;
        }
        ensure!(flows.len() < MAX_FLOWS, "{}: the limit is {MAX_FLOWS} flows", place());
        let flow = names.flow(&cells, *columns.get_or_insert([0, 1, 2])).with_context(place)?;
        flows.push(Flow { serial: flows.len() as u32, ..flow });
    }
    ensure!(!flows.is_empty(), "{name} has no flows: write a line `from,to` for each");
    Ok(flows)
}

/// The reader starts a record where the last one ended, before any blank lines and comments.
fn line_of(record: &csv::StringRecord, text: &str) -> usize {
    let (before, rest) = text.split_at(record.position().map_or(0, |it| it.byte() as usize));
    let skipped = rest.lines().take_while(|line| line.is_empty() || line.starts_with('#'));
    1 + before.matches('\n').count() + skipped.count()
}

fn column(heading: &str) -> Option<usize> {
    HEADINGS.iter().position(|names| names.contains(&heading))
}

/// Where the three columns are.
fn header(cells: &[String]) -> Result<[usize; 3]> {
    let mut columns = [usize::MAX; 3];
    for (index, cell) in cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
        let column = column(cell)
            .with_context(|| format!("there is no column {cell:?}, only from, to and rate"))?;
        ensure!(columns[column] == usize::MAX, "the column {cell:?} is there twice");
        columns[column] = index;
    }
    Ok(columns)
}

impl<'a> Names<'a> {
    fn of(hosts: &'a Hosts) -> Self {
        let mut meanings = BTreeMap::<_, Meaning>::new();
        for (number, host) in hosts.all.iter().enumerate() {
            let ports = std::iter::once(&host.port).chain(&host.nic);
            let nodes = ports.clone().filter_map(|port| Some(port.split_once(':')?.0));
            let addresses: Vec<_> =
                host.own_addresses.iter().map(|it| it.addr().to_string()).collect();
            for name in
                ports.map(String::as_str).chain(nodes).chain(addresses.iter().map(String::as_str))
            {
                meanings.entry(name.to_lowercase()).or_default().ports.push(number);
            }
        }
        Names { hosts, meanings }
    }

    fn flow(&self, cells: &[String], columns: [usize; 3]) -> Result<Flow> {
        let [from, to, rate] = columns.map(|at| cells.get(at).filter(|cell| !cell.is_empty()));
        let given = cells.iter().filter(|cell| !cell.is_empty()).count();
        let (Some(from), Some(to), true) = (from, to, given == 2 + usize::from(rate.is_some()))
        else {
            bail!("write `from,to` or `from,to,rate`, with commas between them");
        };
        let unreadable = |rate| format!("{rate:?} is not a rate: write 1M to 100T, such as 25G");
        let rate = rate.map(|it| it.parse().ok().with_context(|| unreadable(it))).transpose()?;
        let all = &self.hosts.all;
        let joined = |a: usize, b: usize| a != b && all[a].shares_plane_with(&all[b]);
        let (senders, receivers) = (self.meaning(from)?, self.meaning(to)?);
        let source = senders
            .next(0, |it| receivers.ports.iter().any(|&other| joined(it, other)))
            .with_context(|| {
            format!("a flow needs two ports on one plane, and {from} and {to} are not")
        })?;
        let destination = receivers.next(1, |it| joined(source, it)).expect("the source has one");
        let gigabits = rate.map(|rate| gigabits(Some(rate)) as f32);
        Ok(Flow { gigabits, ..Flow::new(source, destination) })
    }

    fn meaning(&self, name: &str) -> Result<&Meaning> {
        self.meanings.get(name).with_context(|| {
            let hint = match closest(name, self.meanings.keys().map(String::as_str)) {
                Some(meant) => format!("did you mean {meant}?"),
                None => format!("name a leaf, or a host such as {}", self.hosts.all[0].name()),
            };
            format!("there is no host or leaf {name:?}: {hint}")
        })
    }
}

/// The name of a leaf, or of a host with several ports, means each of its ports in turn.
#[derive(Default)]
struct Meaning {
    ports: Vec<usize>,
    /// Those taken as a source, and as a destination.
    turns: [Cell<usize>; 2],
}

impl Meaning {
    fn next(&self, end: usize, fits: impl Fn(usize) -> bool) -> Option<usize> {
        let turn = &self.turns[end];
        let in_turn = self.ports.iter().map(|_| turn.replace(turn.get() + 1) % self.ports.len());
        in_turn.map(|index| self.ports[index]).find(|&port| fits(port))
    }
}
