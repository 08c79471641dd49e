//! Runs every scenario against every peer, and prints the results as a table.

use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use support::Daemon;

use crate::scenarios::{Cell, HOSTS, Part, ROUTERS, Scenario, WITH_HOSTS, WITH_ROUTERS};

#[derive(clap::Args)]
pub struct Args {
    /// Run each daemon in a Docker container, from the images of `make images`
    #[arg(long)]
    containers: bool,
    /// How many scenarios run at once. They spend most of their time waiting on the peers' timers
    #[arg(long, default_value_t = 8)]
    jobs: usize,
    /// Run only the cells whose name, such as `drain/frr10/leaf`, has all of these parts
    filter: Vec<String>,
}

struct Run {
    scenario: &'static Scenario,
    cell: Cell,
    passed: bool,
}

impl Run {
    fn name(&self) -> String {
        format!("{}/{}/{}", self.scenario.name, self.cell.peer, self.cell.part)
    }
}

/// Returns whether all passed.
pub fn run(args: &Args) -> bool {
    let groups = [
        (WITH_ROUTERS, &ROUTERS[..], &[Part::Leaf, Part::Spine][..]),
        (WITH_HOSTS, &HOSTS[..], &[Part::Leaf][..]),
    ];
    let mut runs = Vec::new();
    for (scenarios, peers, parts) in groups {
        for scenario in scenarios {
            for (&peer, &part) in peers.iter().flat_map(|peer| parts.iter().map(move |p| (peer, p)))
            {
                let cell = Cell { peer, part, in_containers: args.containers };
                runs.push(Run { scenario, cell, passed: false });
            }
        }
    }
    runs.retain(|run| args.filter.iter().all(|part| run.name().contains(part)));

    // The hosts are the slowest to dial, so begin at the end.
    let queue = Mutex::new(runs.iter_mut().rev());
    let next = || queue.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..args.jobs {
            scope.spawn(|| std::iter::from_fn(next).for_each(execute));
        }
    });

    groups.iter().for_each(|(scenarios, peers, _)| print_table(scenarios, peers, &runs));
    let passed = runs.iter().filter(|run| run.passed).count();
    let place = if args.containers { "containers on plain Docker" } else { "network namespaces" };
    println!("\n{passed} of {} passed, in {place}.", runs.len());
    passed == runs.len() && passed > 0
}

fn execute(run: &mut Run) {
    let (start, scenario, cell) = (Instant::now(), run.scenario.run, run.cell);
    let thread = thread::Builder::new().name(run.name()).spawn(move || scenario(cell));
    run.passed = thread.is_ok_and(|thread| thread.join().is_ok());
    let verdict = if run.passed { "ok" } else { "FAILED" };
    eprintln!("{:<36} {verdict} ({:.1?})", run.name(), start.elapsed());
}

/// In Markdown. A cell lists the parts in which we passed.
fn print_table(scenarios: &[Scenario], peers: &[Daemon], runs: &[Run]) {
    let row = |first: &str, cells: Vec<String>| {
        let cells: String = cells.iter().map(|cell| format!(" {cell:<11} |")).collect();
        println!("| {first:<19} |{cells}");
    };
    println!();
    row("Scenario", peers.iter().map(Daemon::to_string).collect());
    row(&"-".repeat(19), vec!["-".repeat(11); peers.len()]);
    for scenario in scenarios {
        let cell = |&peer: &Daemon| {
            let here =
                runs.iter().filter(|r| r.scenario.name == scenario.name && r.cell.peer == peer);
            let verdict =
                |r: &Run| format!("{}{}", r.cell.part, if r.passed { "" } else { " FAILED" });
            here.map(verdict).collect::<Vec<_>>().join(", ")
        };
        row(scenario.name, peers.iter().map(cell).collect());
    }
}
