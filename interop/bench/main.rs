//! The benchmark: fabricbgpd beside FRR and BIRD, judged from outside. See docs/benchmark.md.

mod dragonfly;
mod elephants;
mod fabric;
mod failure;
mod floor;
mod fpm;
mod overlay;
mod plan;
mod planned;
mod probe;
mod process;
mod report;
mod results;
mod router;
mod stage;
mod table;
mod wide;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Instant;

use clap::Parser;
use fabric_core::types::{Family, Role};
use plan::{Field, Work};
use results::{Contender, Figure, OURS, Results, Row};
use router::{Router, Session};
use support::{Daemon, Kind, Net, Result, ensure, must, parse};

const PEERS: [Daemon; 4] = [Daemon::BIRD2, Daemon::BIRD3, Daemon::FRR8, Daemon::FRR10];

const BASELINE: Daemon = Daemon { release: Some(results::BASELINE), ..Daemon::OURS };

/// Measures fabricbgpd beside FRR and BIRD. The exit status is 1 if a goal is missed.
#[derive(Parser)]
#[command(bin_name = "make bench ARGS=")]
struct Args {
    /// Only the headline work, with one sample each
    #[arg(long, conflicts_with_all = ["samples", "peer_samples", "peers_everywhere"])]
    quick: bool,
    /// Samples of each headline figure
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    samples: u8,
    /// The same for the peers, which take most of the time [default: as --samples]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    peer_samples: Option<u8>,
    /// Run the peers through the variants too
    #[arg(long)]
    peers_everywhere: bool,
    /// Only this work, by the names in docs/benchmark.md, such as A,C,B-ipv6
    #[arg(long, value_delimiter = ',', value_name = "WORK")]
    only: Vec<String>,
    /// The peers to run
    #[arg(long, value_delimiter = ',', default_value = "bird2,bird3,frr8,frr10", value_parser = ["bird2", "bird3", "frr8", "frr10", "none"])]
    peers: Vec<String>,
    /// Also run the fabricbgpd in the folder baseline/bin of the lab's cache, and compare
    #[arg(long, conflicts_with = "update_docs")]
    baseline: bool,
    /// Where the table, the JSON and the chart go
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    out: PathBuf,
    /// Also put the results into docs/benchmark.md
    #[arg(long, conflicts_with_all = ["quick", "only"])]
    update_docs: bool,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let mut works = chosen_works(&args)?;
    // Gains the privilege to make namespaces, and fetches the peers.
    drop(Net::default());
    if works.iter().any(plan::needs_vrfs) && !overlay::kernel_has_vrfs() {
        ensure!(args.only.is_empty(), "this kernel has no VRF devices: use `make bench-tenants`");
        eprintln!(
            "This kernel has no VRF devices, so the tenants are left to `make bench-tenants`."
        );
        works.retain(|work| !plan::needs_vrfs(work));
    }
    let peers = PEERS.into_iter().filter(|peer| args.peers.contains(&peer.to_string()));
    if args.baseline {
        let (theirs, ours) = (BASELINE.locate(OURS)?, Daemon::OURS.locate(OURS)?);
        ensure!(theirs != ours, "there is no baseline/bin/{OURS} in the lab's cache");
    }
    let builds = [Daemon::OURS].into_iter().chain(args.baseline.then_some(BASELINE));
    let daemons: Vec<_> = builds.chain(peers).collect();
    let results = run(&args, &works, &daemons);

    println!("\n{}", report::tables(&results));
    report::write_all(&results, &args.out)?;
    eprintln!("The table, the JSON and the chart are in {}", args.out.display());
    if args.update_docs {
        report::update_manual(
            &results,
            &Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/benchmark.md"),
        )?;
    }
    Ok(if results.meets_goals() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn chosen_works(args: &Args) -> Result<Vec<Work>> {
    let mut works = plan::works();
    let names: Vec<_> = works.iter().map(|work| work.name.as_str()).collect();
    for name in &args.only {
        ensure!(
            names.contains(&name.as_str()),
            "there is no work {name}, only {}",
            names.join(", ")
        );
    }
    works.retain(|work| match args.only.is_empty() {
        true => !args.quick || is_headline(work),
        false => args.only.contains(&work.name),
    });
    Ok(works)
}

fn is_headline(work: &Work) -> bool {
    matches!(work.field, Field::Everybody | Field::Floor)
}

fn run(args: &Args, works: &[Work], daemons: &[Daemon]) -> Results {
    let field = |work: &Work| {
        let takes_part = |daemon: &Daemon| match work.field {
            _ if *daemon == Daemon::OURS => true,
            Field::Everybody => true,
            Field::PeersOnRequest => args.peers_everywhere,
            Field::Beside(peer) => *daemon == peer,
            Field::OursAlone | Field::Floor => false,
        };
        Vec::from_iter(daemons.iter().copied().filter(takes_part))
    };
    let (steps, start) =
        (works.iter().map(|work| field(work).len()).sum::<usize>(), Instant::now());
    let (mut step, mut rows, mut failures) = (0, Vec::new(), Vec::new());
    for work in works {
        let mut new: Vec<_> = work
            .measures
            .iter()
            .map(|it| Row { measure: it.clone(), figures: Default::default() })
            .collect();
        for daemon in field(work) {
            let asked = args
                .peer_samples
                .filter(|_| daemon.kind != Kind::Fabricbgpd)
                .unwrap_or(args.samples);
            let samples = if (is_headline(work) || work.repeats_cheaply) && !args.quick {
                asked.into()
            } else {
                1
            };
            step += 1;
            eprint!(
                "[{step}/{steps}, {} s] {} with {daemon}:",
                start.elapsed().as_secs(),
                work.name
            );
            match catch_unwind(AssertUnwindSafe(|| (work.run)(daemon, samples))) {
                Ok(samples) => {
                    for (index, row) in new.iter_mut().enumerate() {
                        let figure =
                            Figure::new(samples.iter().map(|sample| sample[index]).collect());
                        eprint!(" {} {}", results::rounded(figure.median), row.measure.unit);
                        row.figures.insert(daemon.to_string(), figure);
                    }
                    eprintln!();
                }
                Err(_) => failures.push(format!("{daemon} did not get through {}", work.name)),
            }
        }
        rows.extend(new);
    }
    let flags =
        std::env::args().skip(1).filter(|flag| flag != "--bench" && flag != "--update-docs");
    let command = match flags.collect::<Vec<_>>().join(" ").as_str() {
        "" => "make bench".to_owned(),
        flags => format!("make bench ARGS='{flags}'"),
    };
    let daemons = daemons.iter().copied().map(contender).collect();
    Results { command, machine: process::machine(), daemons, rows, failures }
}

fn contender(daemon: Daemon) -> Contender {
    let (family, program) = match daemon.kind {
        Kind::Bird => ("BIRD", "bird"),
        Kind::Frr => ("FRR", "bgpd"),
        _ if daemon == BASELINE => (results::BASELINE, OURS),
        _ => (OURS, OURS),
    };
    let said = must(Command::new(must(daemon.locate(program))).arg("--version").output());
    let said = String::from_utf8_lossy(&[said.stdout, said.stderr].concat()).into_owned();
    let version =
        said.split_whitespace().find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    let session = |spine: u32| Session {
        port: format!("up{spine}"),
        role: Role::Uplink,
        local: parse(&format!("10.128.{spine}.0")),
        remote: parse(&format!("10.128.{spine}.1")),
        remote_asn: 64_000 + spine,
    };
    let (networks, sessions) = (vec![parse("32.0.0.0/24")], vec![session(1), session(2)]);
    let leaf = Router::new(65_001, Family::Ipv4);
    Contender {
        name: daemon.to_string(),
        title: format!("{family} {}", version.unwrap_or_default()),
        config: Router { flaps: true, announces_id: true, networks, sessions, ..leaf }
            .config(daemon),
    }
}
