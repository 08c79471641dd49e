//! Moves weight from congested uplinks to those with room, and knows when to stop.
//!
//! The kernel lays a group's members side by side on the line of hash values, each as wide as its
//! weight, and a flow stays at its point on that line. So weight is moved only between two
//! neighbors on the line, which disturbs nobody else, and by bisection, which has to end.
//!
//! The search sweeps to and fro. Where a port with room borders a congested one, it looks for a
//! boundary that divides their flows. If there is none, the congestion is one flow and has followed
//! the weight, so the room has moved one place on, towards the next chance. When whole sweeps have
//! gained nothing, moving does not help: that is incast, or a flow as big as its link. The weights
//! then go back to where they last helped, and stay there.

use super::reading::{IDLE_BELOW, Reading};
use crate::nexthop::weights::MAX_WEIGHT;

/// The weight that the ports share between them.
const TOTAL_WEIGHT: usize = 256;
/// As a part of one link's speed.
const LEAST_GAIN: f64 = 0.25;
/// Whole sweeps to try in vain: at first, and once moving has been seen to help.
const FIRST_SWEEPS: usize = 2;
const SWEEPS_AFTER_GAIN: usize = 4;
/// Counts of readings. Traffic has to stay one way for `PATIENCE` before it is acted on.
const PATIENCE: u32 = 3;
const FIRST_HOLD: u32 = 40;
const LONGEST_HOLD: u32 = 2400;
const FORGET_AFTER: u32 = 1200;

/// What a reading led to, where that is worth telling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adjustment {
    /// Weight has moved between these two ports, and it helped.
    Relieved { from: usize, to: usize },
    /// Moving does not relieve what congestion is left.
    Holding,
    /// The ports have long been idle, and are equal again.
    Forgot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Watching,
    Moving,
    Holding,
}

/// The search for a boundary between two ports.
struct Probe {
    from: usize,
    to: usize,
    /// Moving `too_little` changed nothing, and moving `too_much` took all the traffic along.
    too_little: u16,
    too_much: u16,
    most: u16,
    moved: u16,
    load_before: f64,
}

struct Search {
    /// How many boundaries the present sweep has passed, and how many sweeps came before it.
    step: usize,
    sweeps: usize,
    /// The sweep at which to give up, unless something is gained before.
    last_sweep: usize,
    probe: Option<Probe>,
    /// The weights that last helped, and how the ports did with them.
    proven: Vec<u16>,
    best: Score,
}

#[derive(Clone, Copy)]
struct Score {
    load: f64,
    congested: usize,
}

impl Score {
    fn of(readings: &[Reading]) -> Score {
        let congested = readings.iter().filter(|it| it.is_congested()).count();
        Score { load: total(readings), congested }
    }

    fn beats(self, other: Score) -> bool {
        let gain = self.load - other.load;
        gain >= LEAST_GAIN || gain > -LEAST_GAIN && self.congested < other.congested
    }
}

enum State {
    Watching { uneven_for: u32, idle_for: u32 },
    Searching(Search),
    Holding { load: f64, held_for: u32, different_for: u32 },
}

const WATCHING: State = State::Watching { uneven_for: 0, idle_for: 0 };

pub struct Controller {
    weights: Vec<u16>,
    state: State,
    /// It doubles with each search that gains nothing, so restless traffic is left alone.
    hold: u32,
    /// The next reading is of traffic that was still moving.
    settling: bool,
}

fn even_weights(ports: usize) -> Vec<u16> {
    vec![((TOTAL_WEIGHT / ports.max(1)) as u16).clamp(8, MAX_WEIGHT); ports]
}

impl Controller {
    /// For this many ports, in the order that they have in the kernel's groups.
    pub fn new(ports: usize) -> Controller {
        Controller {
            weights: even_weights(ports),
            state: WATCHING,
            hold: FIRST_HOLD,
            settling: false,
        }
    }

    pub fn weights(&self) -> &[u16] {
        &self.weights
    }

    pub fn activity(&self) -> Activity {
        match self.state {
            State::Watching { .. } => Activity::Watching,
            State::Searching(_) => Activity::Moving,
            State::Holding { .. } => Activity::Holding,
        }
    }

    /// Takes one reading for each port, made while the present weights were in the kernel.
    pub fn observe(&mut self, readings: &[Reading]) -> Option<Adjustment> {
        if std::mem::take(&mut self.settling) {
            return None;
        }
        let before = self.weights.clone();
        let outcome = self.step(readings);
        self.settling = self.weights != before;
        outcome
    }

    fn step(&mut self, readings: &[Reading]) -> Option<Adjustment> {
        let uneven =
            readings.iter().any(|it| it.is_congested()) && readings.iter().any(|it| it.has_room());
        let count = |so_far: &mut u32, holds: bool| {
            *so_far = if holds { so_far.saturating_add(1) } else { 0 };
            *so_far
        };
        match &mut self.state {
            State::Watching { uneven_for, idle_for } => {
                let idle = readings.iter().all(|it| it.load < IDLE_BELOW);
                if count(idle_for, idle) == FORGET_AFTER {
                    let old = std::mem::replace(self, Controller::new(readings.len()));
                    return (old.weights != self.weights).then_some(Adjustment::Forgot);
                }
                if count(uneven_for, uneven) >= PATIENCE {
                    let proven = self.weights.clone();
                    self.state = State::Searching(Search {
                        step: 0,
                        sweeps: 0,
                        last_sweep: FIRST_SWEEPS,
                        probe: None,
                        proven,
                        best: Score::of(readings),
                    });
                }
                None
            }
            State::Holding { load, held_for, different_for } => {
                let different = !uneven || (total(readings) - *load).abs() > 2.0 * LEAST_GAIN;
                let changed = count(different_for, different) >= PATIENCE;
                if count(held_for, true) >= if changed { self.hold } else { LONGEST_HOLD } {
                    self.hold = (self.hold * 2).min(LONGEST_HOLD);
                    self.state = WATCHING;
                }
                None
            }
            State::Searching(search) => {
                if let Some(probe) = search.probe.take() {
                    let relief = search.judge(probe, &mut self.weights, readings);
                    self.hold = if relief.is_some() { FIRST_HOLD } else { self.hold };
                    return relief;
                }
                if uneven && search.begin_probe(&mut self.weights, readings) {
                    return None;
                }
                // Whatever was moved without a gain only spread the jam.
                if uneven || !Score::of(readings).beats(search.best) {
                    self.weights = std::mem::take(&mut search.proven);
                }
                let holding =
                    State::Holding { load: search.best.load, held_for: 0, different_for: 0 };
                self.state = if uneven { holding } else { WATCHING };
                uneven.then_some(Adjustment::Holding)
            }
        }
    }
}

fn total(readings: &[Reading]) -> f64 {
    readings.iter().map(|reading| reading.load).sum()
}

impl Probe {
    fn set(&mut self, weights: &mut [u16], moved: u16) {
        weights[self.from] = weights[self.from] + self.moved - moved;
        weights[self.to] = weights[self.to] + moved - self.moved;
        self.moved = moved;
    }
}

impl Search {
    /// Goes on to the next boundary that is worth a try. Returns false if there is none left.
    fn begin_probe(&mut self, weights: &mut [u16], readings: &[Reading]) -> bool {
        let last = weights.len() - 1;
        while self.sweeps < self.last_sweep {
            if self.step == last {
                self.step = 0;
                self.sweeps += 1;
                continue;
            }
            let (to, from) = match self.sweeps % 2 {
                0 => (self.step, self.step + 1),
                _ => (last - self.step, last - self.step - 1),
            };
            self.step += 1;
            if !(readings[to].has_room() && readings[from].is_congested()) {
                continue;
            }
            // A port keeps a weight of 1, and a flow in that last sliver could not be passed on.
            if let Some(beyond) = (2 * from).checked_sub(to).filter(|&it| it <= last)
                && weights[beyond] > 1
                && weights[from] < MAX_WEIGHT
            {
                weights[beyond] -= 1;
                weights[from] += 1;
            }
            let most = (weights[from] - 1).min(MAX_WEIGHT - weights[to]);
            if most > 0 {
                let load_before = total(readings);
                let mut probe =
                    Probe { from, to, too_little: 0, too_much: most, most, moved: 0, load_before };
                probe.set(weights, most.div_ceil(2));
                self.probe = Some(probe);
                return true;
            }
        }
        false
    }

    fn judge(
        &mut self,
        mut probe: Probe,
        weights: &mut [u16],
        readings: &[Reading],
    ) -> Option<Adjustment> {
        let (from, to) = (readings[probe.from], readings[probe.to]);
        let gain = total(readings) - probe.load_before;
        // Congestion that has merely ended with the traffic proves nothing.
        let eased = !from.is_congested() && !to.is_congested() && gain > -LEAST_GAIN;
        if eased || gain >= LEAST_GAIN && !from.has_room() && !to.has_room() {
            // Passing a flow on can join it to another. Parting those two again gains nothing, and
            // counting it would keep the search going for ever.
            let score = Score::of(readings);
            if !score.beats(self.best) {
                return None;
            }
            (self.proven, self.best) = (weights.to_vec(), score);
            self.last_sweep = self.sweeps + 1 + SWEEPS_AFTER_GAIN;
            return Some(Adjustment::Relieved { from: probe.from, to: probe.to });
        }
        match (from.is_congested(), to.is_congested()) {
            (true, false) => probe.too_little = probe.moved,
            (false, true) => probe.too_much = probe.moved,
            // Both are jammed and no more gets through, so the bottleneck is further on.
            _ => {
                probe.set(weights, 0);
                return None;
            }
        }
        if probe.too_much - probe.too_little > 1 {
            probe.set(weights, probe.too_little.midpoint(probe.too_much));
            self.probe = Some(probe);
        } else {
            // Well past the flow, to leave room for the next search.
            probe.set(weights, (probe.too_much + probe.most).div_ceil(2));
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of the flows, each a point on the hash line, every port gets.
    fn spread(weights: &[u16], flows: &[f64]) -> Vec<usize> {
        let width: f64 = weights.iter().copied().map(f64::from).sum();
        let mut start = 0.0;
        let count = |&weight: &u16| {
            let range = start..start + f64::from(weight) / width;
            start = range.end;
            flows.iter().filter(|flow| range.contains(flow)).count()
        };
        weights.iter().map(count).collect()
    }

    /// Each flow takes all that it can get.
    fn elephants(flows: &[usize]) -> Vec<Reading> {
        flows.iter().map(|&it| Reading { load: it.min(1) as f64, queueing: it > 0 }).collect()
    }

    /// The receiver takes one link's worth in all, and pushes back on every port that has a flow.
    fn incast(flows: &[usize]) -> Vec<Reading> {
        let all = flows.iter().sum::<usize>() as f64;
        flows.iter().map(|&it| Reading { load: it as f64 / all, queueing: it > 0 }).collect()
    }

    /// Returns the last round in which the weights changed.
    fn run(
        controller: &mut Controller,
        rounds: usize,
        read: impl Fn(&[u16]) -> Vec<Reading>,
    ) -> usize {
        let changes = (1..=rounds).filter(|_| {
            let before = controller.weights().to_vec();
            controller.observe(&read(&before));
            controller.weights() != before
        });
        changes.last().unwrap_or(0)
    }

    #[test]
    fn colliding_elephants_each_get_a_link_and_the_weights_rest() {
        for (ports, seed) in
            [2, 4, 8].into_iter().flat_map(|ports| (0..200).map(move |seed| (ports, seed)))
        {
            // Flows that no weights could tell apart are left out.
            let places = fastrand::Rng::with_seed(seed).choose_multiple(2..30, ports);
            let flows: Vec<_> =
                places.iter().map(|&place| (f64::from(place) + 0.3) / 32.0).collect();
            let mut controller = Controller::new(ports);
            let rested = run(&mut controller, 1000, |weights| elephants(&spread(weights, &flows)));
            assert_eq!(spread(controller.weights(), &flows), vec![1; ports], "{flows:?}");
            assert!(rested < 10 * ports * ports, "{flows:?} took {rested} readings");
        }
    }

    #[test]
    fn the_weights_rest_wherever_the_flows_lie_and_no_fewer_links_are_used() {
        let mut random = fastrand::Rng::with_seed(1);
        for (ports, count) in [(4, 3), (4, 4), (8, 6), (8, 12)].repeat(200) {
            let flows: Vec<_> = (0..count).map(|_| random.f64()).collect();
            let used = |weights: &[u16]| total(&elephants(&spread(weights, &flows)));
            let mut controller = Controller::new(ports);
            let before = used(controller.weights());
            let rested = run(&mut controller, 2000, |weights| elephants(&spread(weights, &flows)));
            assert!(rested < 1500 && used(controller.weights()) >= before, "{flows:?}");
        }
    }

    #[test]
    fn under_incast_the_weights_return_and_hold() {
        for flows in [&[0.1, 0.2, 0.3][..], &[0.4], &[0.6, 0.9]] {
            let mut controller = Controller::new(4);
            let rested = run(&mut controller, 2000, |weights| incast(&spread(weights, flows)));
            assert_eq!(
                (controller.weights(), controller.activity()),
                (&[64; 4][..], Activity::Holding)
            );
            assert!(rested < 150, "{flows:?} took {rested} readings");
        }
    }

    #[test]
    fn many_small_flows_leave_a_congested_port_until_it_is_not() {
        let read = |weights: &[u16]| {
            let loads = [f64::from(weights[0]) / 256.0 + 0.5, f64::from(weights[1]) / 256.0];
            loads.map(|load| Reading { load: load.min(1.0), queueing: load > 1.0 }).to_vec()
        };
        let mut controller = Controller::new(2);
        assert!(run(&mut controller, 1000, read) < 30);
        assert!(read(controller.weights()).iter().all(|it| !it.is_congested()));
    }

    #[test]
    fn incasts_long_past_do_not_delay_the_parting_of_elephants() {
        let mut controller = Controller::new(2);
        let jam = |weights: &[u16]| incast(&spread(weights, &[0.1]));
        run(&mut controller, 20_000, jam);
        run(&mut controller, 4000, |_| elephants(&[0, 0]));
        run(&mut controller, 100, jam);
        run(&mut controller, 5, |_| elephants(&[0, 0]));
        run(&mut controller, 200, |weights| elephants(&spread(weights, &[0.1, 0.3])));
        assert_eq!(spread(controller.weights(), &[0.1, 0.3]), [1, 1]);
    }

    #[test]
    fn idle_ports_become_equal_again() {
        let mut controller = Controller::new(2);
        run(&mut controller, 100, |weights| elephants(&spread(weights, &[0.1, 0.3])));
        assert_ne!(controller.weights(), [128, 128]);
        run(&mut controller, 2000, |_| elephants(&[0, 0]));
        assert_eq!(controller.weights(), [128, 128]);
    }
}
