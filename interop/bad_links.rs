//! Measures how soon a bad link is taken out: default settings with BFD, under traffic.
//!
//! Each trial has two leaves and two spines, and the fault is on the link from leaf1 to spine1. A
//! link is out once neither leaf's kernel sends the other's traffic through that spine.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fabric_core::api::Quarantine;
use fabricbgpd::text::table;
use support::{Clos, Daemon, Features, must};

const POLL: Duration = Duration::from_millis(20);
const SPINES: [Daemon; 5] =
    [Daemon::OURS, Daemon::FRR8, Daemon::FRR10, Daemon::BIRD2, Daemon::BIRD3];

#[derive(clap::Args)]
pub struct Args {
    /// How often to try each fault with each spine
    #[arg(long, default_value_t = 1)]
    trials: usize,
}

#[derive(Clone, Copy)]
enum Fault {
    /// A percentage, of what leaf1 sends or else of what it is sent.
    Loss(u32, bool),
    CarrierFlaps,
    SilentFlaps,
    AllUplinksLossy,
}

/// Each with the most that its figure may be.
const FAULTS: [(&str, Fault, f64); 7] = [
    ("20% loss towards the spine: seconds until out", Fault::Loss(20, true), 15.0),
    ("20% loss from the spine: seconds until out", Fault::Loss(20, false), 15.0),
    ("2% loss towards the spine: seconds until out", Fault::Loss(2, true), 180.0),
    ("2% loss from the spine: seconds until out", Fault::Loss(2, false), 180.0),
    ("Carrier flaps every second: returns in a minute", Fault::CarrierFlaps, 3.0),
    ("Silent flaps every second: returns in a minute", Fault::SilentFlaps, 3.0),
    ("20% loss on every uplink: percent lost in a minute", Fault::AllUplinksLossy, 50.0),
];

fn is_used(clos: &Clos) -> bool {
    let uses = |from: &str, to: &str| clos.node(from).ports_to(to).contains(&"spine1".to_owned());
    uses("leaf1", "10.0.0.2/32") || uses("leaf2", "10.0.0.1/32")
}

fn trial(spine: Daemon, fault: Fault, most: f64) -> f64 {
    let features = Features { bfd_ms: Some(100), graceful_restart: true, ..Features::NONE };
    let mut clos = Clos::running(&[spine; 2], &[Daemon::OURS; 2], features);
    clos.expect_quiet();
    let leaf = clos.node("leaf1");
    let traffic = leaf.send_traffic("10.0.0.1", &clos.node("leaf2"), "10.0.0.2");
    let start = Instant::now();
    match fault {
        Fault::Loss(percent, is_outward) => {
            let [from, to] = if is_outward { ["leaf1", "spine1"] } else { ["spine1", "leaf1"] };
            clos.lose(from, to, percent);
            let is_out = || {
                leaf.neighbor("spine1").link.quarantine == Quarantine::Quarantined
                    && !is_used(&clos)
            };
            while !is_out() && start.elapsed().as_secs_f64() < 2.0 * most {
                sleep(POLL * 5);
            }
            start.elapsed().as_secs_f64()
        }
        Fault::CarrierFlaps => count_returns(&mut clos, Clos::cut, Clos::restore),
        Fault::SilentFlaps => count_returns(&mut clos, Clos::silence, Clos::unsilence),
        Fault::AllUplinksLossy => {
            ["spine1", "spine2"].iter().for_each(|spine| clos.lose("leaf1", spine, 20));
            sleep(Duration::from_secs(60));
            let report = must(traffic.stop());
            100.0 * report.lost as f64 / report.sent as f64
        }
    }
}

fn count_returns(
    clos: &mut Clos,
    fail: fn(&mut Clos, &str, &str),
    mend: fn(&mut Clos, &str, &str),
) -> f64 {
    let (start, mut was_used, mut returns) = (Instant::now(), true, 0.0);
    for (half, act) in (1..=120).zip([fail, mend].into_iter().cycle()) {
        act(clos, "leaf1", "spine1");
        while start.elapsed() < Duration::from_millis(500) * half {
            let is_used = is_used(clos);
            returns += f64::from(is_used && !was_used);
            was_used = is_used;
            sleep(POLL * 2);
        }
    }
    returns
}

/// Returns whether every figure is within its limit.
pub fn run(args: &Args) -> bool {
    let header =
        ["Worst of the trials".to_owned()].into_iter().chain(SPINES.map(|it| it.to_string()));
    let (mut rows, mut passed) = (vec![Vec::from_iter(header)], true);
    for (name, fault, most) in FAULTS {
        let worst = |spine| (0..args.trials).map(|_| trial(spine, fault, most)).fold(0.0, f64::max);
        let figures = thread::scope(|scope| {
            SPINES
                .map(|spine| scope.spawn(move || worst(spine)))
                .map(|it| it.join().unwrap_or(f64::NAN))
        });
        passed &= figures.iter().all(|&figure| figure <= most);
        rows.push(
            [name.to_owned()]
                .into_iter()
                .chain(figures.map(|it| ((it * 10.0).round() / 10.0).to_string()))
                .collect(),
        );
    }
    print!("{}", table(rows));
    passed
}
