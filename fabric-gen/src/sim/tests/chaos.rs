//! Random fabrics under random, overlapping changes. After each round the fabric must fall silent
//! with exactly the next hops that the oracle finds, which also rules out a loop.
//!
//! `SIM_CASES` sets the number of cases, and `SIM_SEED` the seed of the first.

use std::panic::catch_unwind;

use fastrand::Rng;

use super::design::rack;
use super::*;

const ANYCAST: &str = "192.0.2.0/24";

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

#[test]
fn random_fabrics_end_on_their_shortest_paths() {
    let first = setting("SIM_SEED", 0);
    let seeds = first..first + setting("SIM_CASES", 400);
    let failed: Vec<_> =
        seeds.filter(|&seed| catch_unwind(|| run(seed, |_| {})).is_err()).take(10).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}; run one with SIM_SEED=N SIM_CASES=1");
}

#[test]
fn the_oracle_notices_when_detours_are_taken_out() {
    let fails = |seed| catch_unwind(|| run(seed, |config| config.detours = false)).is_err();
    assert!((0..20).any(fails));
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..10 {
        assert_eq!(run(seed, |_| {}), run(seed, |_| {}), "seed {seed}");
    }
}

fn run(seed: u64, edit: fn(&mut fabricbgpd::config::Config)) -> Vec<Activity> {
    let random = &mut Rng::with_seed(seed);
    let (design, prefixes) = design(random);
    let delays = delays(random);
    let mut chaos =
        Chaos { bench: Bench::new(design.with(edit), delays, seed), prefixes, log: Vec::new() };
    chaos.bench.network.start_all();
    let mut rounds = Vec::new();
    for round in 0..4 {
        let changes = if round == 0 && random.bool() { 0 } else { random.usize(1..=6) };
        for _ in 0..changes {
            chaos.disturb(random);
            let longest = [0, 2, 150, 150, 2000][random.usize(..5)];
            let pause = Duration::from_micros(random.u64(..=longest * 1000));
            chaos.bench.network.run_for(pause);
            chaos.log.push(format!("wait {pause:?}"));
        }
        chaos.log.push("settle".into());
        rounds.push(chaos.bench.settle());
    }
    let afterwards = chaos.bench.network.settle(QUIET).unwrap();
    assert_eq!(afterwards, Activity::default(), "the fabric has not stayed silent");
    rounds
}

fn shape(random: &mut Rng) -> Design {
    let mut between = |least, most| random.usize(least..=most);
    match between(0, 5) {
        0 => Design::two_tiers(between(2, 4), between(2, 6), 1),
        1 => Design::two_tiers(between(1, 3), between(2, 4), between(2, 3)),
        2 => Design::three_tiers(between(2, 3), 2, 2, between(1, 2), false),
        3 => Design::three_tiers(2, between(1, 3), 2, between(2, 3), true),
        4 => Design::torus(between(2, 4), between(3, 4)),
        _ => {
            let (mut design, count) = (Design::default(), between(3, 12));
            for switch in 0..count {
                design.add(between(0, 2) as u8, 1);
                for _ in 0..between(1, 3).min(switch) {
                    design.join(switch, between(0, switch - 1));
                }
            }
            design
        }
    }
}

/// A fabric, and the prefixes that its switches may come to announce or filter.
fn design(random: &mut Rng) -> (Design, Vec<IpNet>) {
    let mut design = shape(random);
    let count = design.nodes.len();
    let mut prefixes = vec![prefix(ANYCAST), prefix("0.0.0.0/0")];
    match random.u8(..4) {
        0 => design = design.numbered(),
        _ => prefixes.push(prefix("fd00::/64")),
    }
    for &prefix in &prefixes {
        for _ in 0..random.usize(..3) {
            design.nodes[random.usize(..count)].networks.push(prefix);
        }
    }
    for switch in random.choose_multiple(0..count, 3) {
        design.nodes[switch].networks.push(rack(switch));
        prefixes.push(rack(switch));
    }
    // Enough of one origin for the FIB to see a burst.
    if random.u8(..6) == 0 {
        let many = prefix("172.16.0.0/19").subnets(24).unwrap();
        design.nodes[random.usize(..count)].networks.extend(many);
        prefixes.extend(["172.16.0.0/24", "172.16.9.0/24"].map(prefix));
    }
    design.favourite = (random.u8(..5) == 0).then(|| random.usize(..count));
    design.keepalives = random.u8(..5) == 0;
    design.slow_replace = random.u8(..8) == 0;
    let plain = if random.u8(..3) == 0 { count.div_ceil(4) } else { 0 };
    for switch in random.choose_multiple(0..count, plain) {
        design.nodes[switch].settings.offer_rules = false;
    }
    for settings in design.nodes.iter_mut().map(|node| &mut node.settings) {
        match random.u8(..24) {
            0 => settings.graceful_restart = None,
            1 => settings.kernel.max_groups = 2,
            2 => settings.settle_time = Duration::from_millis(random.u64(1..400)),
            _ => {}
        }
    }
    (design, prefixes)
}

/// In a third of the cases, something takes longer than the settle time.
fn delays(random: &mut Rng) -> Delays {
    let mut delays = Delays::default();
    match random.u8(..9) {
        0 | 1 => delays.link = SETTLE_TIME * 3,
        2 => (delays.kernel, delays.daemon) = (SETTLE_TIME * 2, SETTLE_TIME / 2),
        3 => delays.link = SETTLE_TIME / 3,
        4 => delays.kernel = SETTLE_TIME / 5,
        5 => delays.daemon = SETTLE_TIME / 5,
        _ => {}
    }
    delays
}

struct Chaos {
    bench: Bench,
    prefixes: Vec<IpNet>,
    log: Vec<String>,
}

impl Chaos {
    fn disturb(&mut self, random: &mut Rng) {
        let Bench { design, network } = &self.bench;
        let switch = random.usize(..design.nodes.len());
        let node = &design.nodes[switch];
        let side = &node.sides[random.usize(..node.sides.len())];
        let broken: Vec<_> = (0..design.cable_count()).filter(|&it| !network.carries(it)).collect();
        let down: Vec<_> =
            (0..design.nodes.len()).filter(|&it| network.speaker(it).is_none()).collect();
        let is_running = network.speaker(switch).is_some();
        let change = match random.u8(..26) {
            0 | 1 if design.keepalives => Change::Silence(side.cable),
            0..5 => Change::Cut(side.cable),
            5 => Change::Blink(side.cable),
            6..9 => Change::Mend(random.choice(broken).unwrap_or(side.cable)),
            9 | 10 => Change::PowerOff(switch),
            11..14 => Change::Start(random.choice(down).unwrap_or(switch)),
            14 => Change::Exit(switch, Exit::Stop { reason: "test".into() }),
            15 => Change::Flush(switch),
            16 if is_running => Change::Drain { switch, neighbor: None, drained: !node.drained },
            17 if is_running => {
                Change::Drain { switch, neighbor: Some(side.name()), drained: !side.drained }
            }
            18 | 19 => return self.restart(random, switch),
            _ => return self.reload(random, switch),
        };
        self.apply(change);
    }

    fn apply(&mut self, change: Change) {
        self.log.push(format!("{change:?}"));
        self.bench.change(change);
    }

    fn restart(&mut self, random: &mut Rng, switch: SwitchId) {
        self.apply(if random.bool() {
            Change::Kill(switch)
        } else {
            Change::Exit(switch, Exit::Restart)
        });
        self.bench.network.run_for(Duration::from_millis(random.u64(..300)));
        if random.u8(..4) > 0 {
            self.apply(Change::Start(switch));
        }
    }

    fn reload(&mut self, random: &mut Rng, switch: SwitchId) {
        let prefix = self.prefixes[random.usize(..self.prefixes.len())];
        let log = &mut self.log;
        self.bench.reload(switch, |node| {
            let side = random.usize(..node.sides.len());
            let filter = Filter {
                prepend: random.u8(..3),
                reject: random.bool().then_some(prefix),
                local_pref: None,
            };
            let (cable, networks) = (node.sides[side].cable, &mut node.networks);
            let what = match random.u8(..12) {
                0..3 => {
                    networks.push(prefix);
                    format!("announce {prefix}")
                }
                3..6 => {
                    let kept =
                        networks.len().saturating_sub(random.usize(1..=networks.len().max(1)));
                    format!("withdraw {:?}", networks.split_off(kept))
                }
                6 | 7 => {
                    node.sides[side].import = filter;
                    format!("import on cable {cable}: {filter:?}")
                }
                8 | 9 => {
                    node.sides[side].export = filter;
                    format!("export on cable {cable}: {filter:?}")
                }
                10 => {
                    node.settings.kernel.metric ^= 1;
                    "another metric".into()
                }
                _ => {
                    node.settings.offer_rules ^= true;
                    format!("offer_rules: {}", node.settings.offer_rules)
                }
            };
            log.push(format!("Reload({switch}) {what}"));
        });
    }
}

/// Tells the story of a case that fails.
impl Drop for Chaos {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (switch, node) in self.bench.design.nodes.iter().enumerate() {
                let cables: Vec<_> =
                    node.sides.iter().map(|it| (it.cable, it.role, it.far)).collect();
                let plain = if node.settings.offer_rules { "" } else { " (plain)" };
                println!("n{switch}{plain} announces {:?} with {cables:?}", node.networks);
            }
            println!("{}", self.log.join("\n"));
        }
    }
}
