//! Random fabrics under random, overlapping changes, in rounds of three kinds.
//!
//! - Planned changes, which must lose no packet at any step.
//! - Failures, which may harm or narrow only the flows that ran over them, and only for so long.
//! - Anything at all, where only the end is judged.
//!
//! After each round the fabric must fall silent with exactly the expected next hops.
//! `SIM_CASES` sets the number of cases, and `SIM_SEED` the seed of the first.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use rayon::prelude::*;

use super::design::{Node, Side};
use super::packets::Excused;
use super::story::{Effect, Story};
use super::*;
use crate::settings::Config;
use crate::types::PortCounters;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

/// Runs a feature's own random test on a quarter of `SIM_CASES` seeds, and names those that fail.
pub fn expect_seeds_to_pass(run: fn(u64)) {
    let (first, cases) = (setting("SIM_SEED", 0), setting("SIM_CASES", 400) / 4 + 1);
    let fails = |&seed: &u64| catch_unwind(|| run(seed)).is_err();
    let failed: Vec<_> = (first..first + cases).into_par_iter().filter(fails).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}; run one with SIM_SEED=N SIM_CASES=1");
}

#[test]
fn random_fabrics_keep_their_packets_and_end_on_their_best_paths() {
    let (first, cases) = (setting("SIM_SEED", 0), setting("SIM_CASES", 400));
    let outcome = |seed| {
        let excused = catch_unwind(|| run(seed, |_| {}).excused);
        excused.map_err(|_| seed).inspect_err(|seed| eprintln!("that was seed {seed}"))
    };
    let outcomes: Vec<_> = (first..first + cases).into_par_iter().map(outcome).collect();
    let count = |needed: fn(&&Excused) -> bool| outcomes.iter().flatten().filter(needed).count();
    let (losses, narrowings) = (count(|it| it.loss), count(|it| it.narrowing));
    println!("in {losses} of {cases} cases, crossing UPDATEs cost packets in a planned change");
    println!("in {narrowings}, a wrong anchor took a next hop from a bystander for a while");
    let failed: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}; run one with SIM_SEED=N SIM_CASES=1");
}

#[test]
fn the_oracle_notices_when_detours_are_taken_out() {
    let fails = |seed| catch_unwind(|| run(seed, |config| config.detours = false)).is_err();
    assert!((0..20).any(fails));
}

#[test]
fn the_packets_notice_a_cut_that_is_passed_off_as_harmless() {
    let loses = |cut: fn(&mut Story)| {
        let (design, prefixes) = (Design::two_tiers(2, 3, 1).announcing(0), vec![design::rack(0)]);
        let case = draw::Case { design, delays: Delays::default(), prefixes, absent: Vec::new() };
        let run = AssertUnwindSafe(|| {
            let mut story = Story::begin(case, 0);
            story.settle();
            cut(&mut story);
            story.settle();
        });
        catch_unwind(run).is_err()
    };
    assert!(loses(|story| story.plan(Change::Cut(0), "", Effect::None)));
    assert!(loses(|story| story.fail(Change::Blink(0), "", Duration::ZERO, |_| false)));
    assert!(!loses(|story| story.fail(Change::Cut(0), "", Duration::ZERO, |it| it.has_cable(0))));
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..10 {
        assert_eq!(run(seed, |_| {}), run(seed, |_| {}), "seed {seed}");
    }
}

#[derive(Debug, PartialEq)]
pub struct CaseResult {
    rounds: Vec<Activity>,
    excused: Excused,
}

fn run(seed: u64, edit: fn(&mut Config)) -> CaseResult {
    let mut random = Rng::with_seed(seed);
    let mut case = draw::case(&mut random);
    case.design = case.design.with(edit);
    tell(Story::begin(case, seed), random).0
}

/// Runs the rounds of one case. Returns the story too, as it has ended.
pub fn tell(story: Story, random: Rng) -> (CaseResult, Story) {
    let mut chaos = Chaos { story, random };
    let mut rounds = Vec::new();
    for round in 0..5 {
        match chaos.random.u8(..3) {
            0 => chaos.anything(),
            _ if round == 0 => {}
            1 => chaos.planned_changes(),
            _ => chaos.failures(),
        }
        rounds.push(chaos.story.settle());
        if chaos.end_refusals() {
            rounds.push(chaos.story.settle());
        }
    }
    let afterwards = chaos.story.bench.network.settle(QUIET).unwrap();
    assert_eq!(afterwards, Activity::default(), "the fabric has not stayed silent");
    (CaseResult { rounds, excused: chaos.story.excused() }, chaos.story)
}

struct Chaos {
    story: Story,
    random: Rng,
}

/// The rounds.
impl Chaos {
    fn planned_changes(&mut self) {
        let restarting = if self.random.u8(..3) == 0 { self.interrupt_some() } else { Vec::new() };
        let mut restarting = restarting.into_iter();
        for _ in 0..self.random.usize(1..=4) {
            self.planned_change();
            self.pause(150);
            restarting.next().into_iter().for_each(|switch| self.story.resume(switch));
        }
        restarting.for_each(|switch| self.story.resume(switch));
    }

    fn failures(&mut self) {
        // What is drained where it enters the fabric does not avoid other drains, as its anchor does.
        let nodes = &self.story.bench.design.nodes;
        let is_edge = |side: &Side| side.settings.role == Role::External || !side.settings.transit;
        let mut sides = nodes.iter().flat_map(|node| &node.sides);
        let design = &self.story.bench.design;
        let is_drained =
            |side: &Side| side.drained || design.opposite(side).drained || nodes[side.far].drained;
        let enters_drained = sides.any(|side| is_edge(side) && is_drained(side));
        // Nor does what a summary hides from the uplinks, and so gets past them by a detour.
        let has_summary =
            nodes.iter().flat_map(|it| &it.settings.aggregates).any(|it| it.summary_only);
        if enters_drained
            || has_summary
            || self.story.prefixes.iter().any(|prefix| prefix.prefix_len() == 32)
        {
            self.story.allow_misleading_anchors();
        }
        if self.random.u8(..4) == 0 {
            let restarting = self.interrupt_some();
            self.pause(150);
            restarting.into_iter().for_each(|switch| self.story.resume(switch));
            self.pause(2000);
        }
        for _ in 0..self.random.usize(1..=2) {
            self.failure();
            self.pause(2000);
        }
    }

    fn anything(&mut self) {
        self.story.promise_nothing();
        for _ in 0..self.random.usize(1..=6) {
            match self.random.u8(..14) {
                0..4 => self.failure(),
                4..8 => self.planned_change(),
                8 => self.crash(),
                9 => self.refuse_everything_briefly(),
                10 => self.lower_a_limit_briefly(),
                11 => self.change_a_filter(),
                12 => self.flap(),
                _ => self.break_fpm(),
            }
            self.pause(2000);
        }
    }

    /// Returns whether there were any.
    fn end_refusals(&mut self) -> bool {
        let refusing = self.switches(|network, switch| network.kernel(switch).refusing().is_some());
        refusing.iter().for_each(|&switch| {
            self.story.plan(Change::Refuse(switch, None), "", Effect::Improves)
        });
        !refusing.is_empty()
    }
}

/// The changes.
impl Chaos {
    fn planned_change(&mut self) {
        let (switch, side) = self.place();
        let (network, node) = (&self.story.bench.network, self.node(switch));
        let (is_running, is_drained) = (network.speaker(switch).is_some(), node.drained);
        let change = match self.random.u8(..16) {
            0..3 => {
                let Bench { design, network } = &self.story.bench;
                let broken = (0..design.cable_count()).filter(|&cable| !network.carries(cable));
                Change::Mend(self.random.choice(Vec::from_iter(broken)).unwrap_or(side.cable))
            }
            3..5 => {
                let mut down = Vec::from_iter(0..self.story.bench.design.nodes.len());
                down.retain(|it| !self.node(*it).running && !self.story.absent.contains(it));
                let Some(switch) = self.random.choice(down) else { return };
                Change::Start(switch)
            }
            5..7 if is_running => Change::Drain { switch, neighbor: None, drained: !is_drained },
            7..9 if is_running && !side.dynamic => {
                Change::Drain { switch, neighbor: Some(side.name()), drained: !side.drained }
            }
            9 if self.story.bench.network.kernel(switch).refusing().is_none() => {
                use Refusing::*;
                let kinds = [Groups, WeightedGroups, ResilientGroups, GroupChanges, Rules];
                Change::Refuse(switch, self.random.choice(kinds))
            }
            10 => return self.congest(),
            _ => return self.planned_reload(switch),
        };
        let mut nodes = self.story.bench.design.nodes.iter();
        let has_drain = nodes.any(|it| it.drained || it.sides.iter().any(|side| side.drained));
        let effect = match change {
            // Beyond an earlier drain all paths are marked already, and this only lengthens them.
            Change::Drain { drained: true, .. } if has_drain => Effect::Lengthens,
            Change::Drain { drained: true, .. } => Effect::Drains,
            Change::Refuse(..) => Effect::None,
            _ => Effect::Improves,
        };
        self.story.plan(change, "", effect);
    }

    fn planned_reload(&mut self, switch: SwitchId) {
        let (prefix, random) = (self.prefix(), &mut self.random);
        let Story { bench, prefixes, .. } = &mut self.story;
        let (favourite, node) = (bench.design.favourite, &mut bench.design.nodes[switch]);
        let mut effect = Effect::None;
        let what = match random.u8(..8) {
            0..3 => {
                node.networks.push(prefix);
                // Our own route replaces the favourite's, and the neighbors like it less.
                effect = if favourite.is_some() { Effect::Lengthens } else { Effect::Improves };
                format!("announce {prefix}")
            }
            3 => {
                node.settings.kernel.metric ^= 1;
                "another metric".into()
            }
            4 => {
                node.settings.kernel.protocol ^= 1;
                "another protocol".into()
            }
            5 => {
                let new = draw::steering(random, node, prefixes);
                if new.capacity_floor != node.settings.steering.capacity_floor {
                    effect = Effect::Drains;
                }
                node.settings.steering = new;
                format!("{:?}", node.settings.steering)
            }
            6 => {
                let side = random.choice(&mut node.sides).unwrap();
                let filter = if random.bool() { &mut side.import } else { &mut side.export };
                // In iBGP that would be our own ASN.
                filter.prepend = random.u8(..3) * u8::from(side.settings.remote_asn.is_none());
                effect = Effect::Lengthens;
                format!("on cable {}: {:?} in, {:?} out", side.cable, side.import, side.export)
            }
            _ => {
                node.settings.offer_rules ^= true;
                format!("offer_rules: {}", node.settings.offer_rules)
            }
        };
        self.story.plan(self.reload(switch), &what, effect);
    }

    /// Shows a switch with adaptive weights one full uplink, which makes it try other weights.
    fn congest(&mut self) {
        let adapting =
            self.switches(|network, it| network.config(it).steering.adaptive_interval.is_some());
        let Some(switch) = self.random.choice(adapting) else { return };
        let ports =
            Vec::from_iter(self.story.bench.network.kernel(switch).ports().map(|it| it.index));
        let full = ports[self.random.usize(..ports.len())];
        for reading in 0..8 {
            let counters = |&port| {
                let load = if port == full { reading } else { 0 };
                (port, PortCounters { sent_bytes: load << 31, drops: load, queued_bytes: 0 })
            };
            let counters: BTreeMap<_, _> = ports.iter().map(counters).collect();
            self.story.bench.change(Change::Measure(switch, counters));
            self.story.wait(draw::ADAPTIVE_INTERVAL);
        }
    }

    /// Ends one, a few or all of the daemons whose neighbors will wait for them, and returns them.
    fn interrupt_some(&mut self) -> Vec<SwitchId> {
        let is_graceful =
            |network: &Network, switch| network.config(switch).graceful_restart.is_some();
        let able = self.switches(|network, switch| {
            network.speaker(switch).is_some()
                && is_graceful(network, switch)
                && network.cables_at(switch).all(|(_, far)| is_graceful(network, far))
        });
        let count = self.random.choice([1, 1, 2, 3, able.len()]).unwrap();
        let chosen = self.random.choose_multiple(able, count);
        for &switch in &chosen {
            let end = self.restart_or_kill(switch);
            self.story.interrupt(end);
        }
        chosen
    }

    fn restart_or_kill(&mut self, switch: SwitchId) -> Change {
        if self.random.bool() { Change::Kill(switch) } else { Change::Exit(switch, Exit::Restart) }
    }

    fn failure(&mut self) {
        let (switch, Side { cable, .. }) = self.place();
        let port = self.story.bench.network.port(switch, cable);
        let is_refusing = self.story.bench.network.kernel(switch).refusing().is_some();
        // The kernel's state is read back at most every 20 ms, and twice if a repair is refused.
        let (at_once, audit) = (Duration::ZERO, Duration::from_millis(50));
        let (change, unseen) = match self.random.u8(..14) {
            0 | 1 if self.story.bench.design.keepalives => {
                (Change::Silence(cable), crate::settings::Timers::default().hold)
            }
            0..5 => (Change::Cut(cable), at_once),
            5 => (Change::Blink(cable), audit),
            6 | 7 => (Change::PowerOff(switch), at_once),
            8 => (Change::Exit(switch, Exit::Stop { reason: "test".into() }), at_once),
            9 => (Change::Flush(switch), audit),
            10 if !is_refusing => (Change::Refuse(switch, Some(Refusing::Gateways(port))), audit),
            11 if !is_refusing => {
                (Change::Refuse(switch, Some(Refusing::Route(self.prefix()))), audit)
            }
            _ => return self.withdraw(switch),
        };
        let is_of_cable = matches!(change, Change::Silence(_) | Change::Cut(_) | Change::Blink(_));
        self.story.fail(change, "", unseen, |footprint| match is_of_cable {
            true => footprint.has_cable(cable),
            false => footprint.switches.contains(&switch),
        });
    }

    fn withdraw(&mut self, switch: SwitchId) {
        let anchor = self.story.bench.design.anchor(switch);
        let networks = &mut self.story.bench.design.nodes[switch].networks;
        if self.story.prefixes.contains(&anchor) {
            self.random.shuffle(networks);
        }
        let kept = networks.len().saturating_sub(self.random.usize(1..=networks.len().max(1)));
        let withdrawn = networks.split_off(kept);
        if withdrawn.contains(&anchor) {
            self.story.allow_misleading_anchors();
        }
        let what = format!("withdraw {withdrawn:?}");
        self.story.fail(self.reload(switch), &what, Duration::ZERO, |_| false);
    }

    /// Often enough for a quarantine.
    fn flap(&mut self) {
        let (_, Side { cable, .. }) = self.place();
        for change in (0..4).flat_map(|_| [Change::Cut(cable), Change::Mend(cable)]) {
            self.story.force(change, "");
            self.pause(1000);
        }
    }

    /// A daemon ends, and may not come back.
    fn crash(&mut self) {
        let (switch, _) = self.place();
        let end = self.restart_or_kill(switch);
        self.story.force(end, "");
        self.story.wait(Duration::from_millis(self.random.u64(..300)));
        if self.random.u8(..4) > 0 && !self.story.absent.contains(&switch) {
            self.story.force(Change::Start(switch), "");
        }
    }

    /// Just as a failure is being repaired.
    fn break_fpm(&mut self) {
        let with_chip = self.switches(|network, switch| network.chip(switch).is_some());
        let Some(switch) = self.random.choice(with_chip) else { return };
        self.failure();
        self.pause(2);
        self.story.force(Change::BreakFpm { switch, restarts: self.random.bool() }, "");
    }

    fn refuse_everything_briefly(&mut self) {
        let (switch, _) = self.place();
        self.story.force(Change::Refuse(switch, Some(Refusing::Everything)), "");
        self.failure();
        self.planned_change();
        self.pause(2000);
        self.story.force(Change::Refuse(switch, None), "");
    }

    fn lower_a_limit_briefly(&mut self) {
        let (switch, side) = self.place();
        for limit in [Some(0), side.settings.max_prefixes] {
            self.side_mut(switch, side.cable).settings.max_prefixes = limit;
            let what = format!("max_prefixes on cable {}: {limit:?}", side.cable);
            self.story.force(self.reload(switch), &what);
            self.pause(2000);
        }
    }

    fn change_a_filter(&mut self) {
        let (switch, Side { cable, .. }) = self.place();
        let reject = Some(self.prefix()).filter(|_| self.random.u8(..4) > 0);
        let is_import = self.random.bool();
        let side = self.side_mut(switch, cable);
        if is_import { &mut side.import } else { &mut side.export }.reject = reject;
        let what = format!("on cable {cable}: {:?} in, {:?} out", side.import, side.export);
        self.story.force(self.reload(switch), &what);
    }

    fn pause(&mut self, most_milliseconds: u64) {
        let longest = self.random.choice([0, 2, 150, 150, most_milliseconds]).unwrap();
        self.story.wait(Duration::from_micros(self.random.u64(..=longest * 1000)));
    }

    fn place(&mut self) -> (SwitchId, Side) {
        let nodes = &self.story.bench.design.nodes;
        let switch = self.random.usize(..nodes.len());
        (switch, self.random.choice(&nodes[switch].sides).unwrap().clone())
    }

    fn prefix(&mut self) -> IpNet {
        *self.random.choice(&self.story.prefixes).unwrap()
    }

    fn switches(&self, keep: impl Fn(&Network, SwitchId) -> bool) -> Vec<SwitchId> {
        let network = &self.story.bench.network;
        (0..network.switch_count()).filter(|&switch| keep(network, switch)).collect()
    }

    fn node(&self, switch: SwitchId) -> &Node {
        &self.story.bench.design.nodes[switch]
    }

    fn side_mut(&mut self, switch: SwitchId, cable: CableId) -> &mut Side {
        let sides = &mut self.story.bench.design.nodes[switch].sides;
        sides.iter_mut().find(|side| side.cable == cable).unwrap()
    }

    fn reload(&self, switch: SwitchId) -> Change {
        Change::Reload(switch, Arc::new(self.story.bench.design.config(switch)))
    }
}
