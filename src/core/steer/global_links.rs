//! Adaptive routing in a Dragonfly+: when a spine spreads a group's traffic over the non-minimal paths.
//!
//! A full direct link does not prove that spreading helps. Under uniform traffic it takes two links
//! for the work of one, and under incast the receiver is the limit. So each move is a *trial*, one at
//! a time, and stays only if the global links then send more in all. One that fails is undone, and
//! waits twice as long before the next.
//!
//! | The direct link | Move |
//! |---|---|
//! | Is full, while the others have room | A trial of spreading |
//! | Is less than half full | Its weight doubles, until it has all the traffic again |
//! | Has been spread for long | A trial of minimal routing, since the others' load may now be our own doing |
//! | Queues, but is not full | None. The far end is pausing it |

use std::collections::{BTreeMap, VecDeque};

use super::Reading;
use crate::rib::SPREAD_WEIGHT;

/// Parts of a link's speed.
const FULL: f64 = 0.9;
const ROOM_ELSEWHERE: f64 = 0.75;
/// Twice as much would still not be full.
const SLACK: f64 = 0.45;
/// What spreading has to add to the total, to be worth its second hops.
const LEAST_GAIN: f64 = 0.25;

/// Times, in readings.
const WINDOW: usize = 4;
/// For senders to find their new rate.
const RAMP: usize = 2;
pub const STEP_BACK_AFTER: u32 = 8;
const FIRST_HOLD: u32 = 40;
const FIRST_REVIEW: u32 = 200;
const LONGEST_WAIT: u32 = 2400;
/// After so long with no congestion, failed trials are forgotten.
const FORGET_AFTER: u32 = 400;

const MOST_WEIGHT: usize = 128;

/// A wait that doubles each time that it begins.
#[derive(Clone, Copy, Default)]
struct Backoff {
    left: u32,
    length: u32,
}

impl Backoff {
    fn begin(&mut self, first: u32) {
        self.length = (2 * self.length).clamp(first, LONGEST_WAIT);
        self.left = self.length;
    }
}

#[derive(Default)]
struct DirectLink {
    /// `None` while it has all its group's traffic.
    weight: Option<u16>,
    /// How many readings in a row have found it so.
    full_for: u32,
    slack_for: u32,
    calm_for: u32,
    /// Until the next trial of spreading, and of minimal routing.
    hold: Backoff,
    review: Backoff,
}

impl DirectLink {
    fn observe(&mut self, Reading { load, queueing }: Reading) {
        let count = |run: u32, holds: bool| if holds { run.saturating_add(1) } else { 0 };
        self.full_for = count(self.full_for, load >= FULL);
        self.calm_for = count(self.calm_for, load < FULL);
        self.slack_for = count(self.slack_for, load < SLACK && !queueing);
        for wait in [&mut self.hold, &mut self.review] {
            wait.left = wait.left.saturating_sub(1);
        }
        if self.calm_for >= FORGET_AFTER {
            self.hold = Backoff::default();
        }
    }

    fn set_weight(&mut self, weight: Option<u16>) {
        (self.weight, self.full_for, self.slack_for) = (weight, 0, 0);
    }
}

struct Trial<K> {
    link: K,
    weight_before: Option<u16>,
    total_before: f64,
    readings: usize,
}

/// How a trial has ended, where that is worth telling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Spread,
    NoGain,
    Minimal,
}

/// `K` names a far spine. Parallel links to it count as one.
pub struct Controller<K> {
    links: BTreeMap<K, DirectLink>,
    /// The sum of all loads, for each of the latest readings.
    totals: VecDeque<f64>,
    trial: Option<Trial<K>>,
}

impl<K> Default for Controller<K> {
    fn default() -> Self {
        Controller { links: BTreeMap::new(), totals: VecDeque::new(), trial: None }
    }
}

impl<K: Copy + Ord> Controller<K> {
    /// Of the direct links whose traffic is spread.
    pub fn weights(&self) -> BTreeMap<K, u16> {
        self.links.iter().filter_map(|(&key, link)| Some((key, link.weight?))).collect()
    }

    pub fn is_trying(&self) -> bool {
        self.trial.is_some()
    }

    /// Takes a reading for each link that is up.
    pub fn observe(&mut self, readings: &BTreeMap<K, Reading>) -> Vec<(K, Outcome)> {
        if !self.links.keys().eq(readings.keys()) {
            // The totals of other links cannot be compared.
            self.undo_trial();
            self.totals.clear();
            self.links.retain(|key, _| readings.contains_key(key));
        }
        for (&key, &reading) in readings {
            self.links.entry(key).or_default().observe(reading);
        }
        if self.totals.len() == WINDOW {
            self.totals.pop_front();
        }
        self.totals.push_back(readings.values().map(|it| it.load).sum());
        let total = self.totals.iter().sum::<f64>() / self.totals.len() as f64;
        if self.trial.is_some() {
            return Vec::from_iter(self.judge_trial(total));
        }
        let outcomes = self.step_back();
        if self.totals.len() == WINDOW {
            self.begin_trial(readings, total);
        }
        outcomes
    }

    fn step_back(&mut self) -> Vec<(K, Outcome)> {
        // At this weight the direct link has most of the traffic anyway.
        let most = (4 * self.links.len().saturating_sub(1)).min(MOST_WEIGHT);
        let mut outcomes = Vec::new();
        for (&key, link) in self.links.iter_mut().filter(|(_, it)| it.slack_for >= STEP_BACK_AFTER)
        {
            let Some(weight) = link.weight else { continue };
            link.set_weight(Some(2 * weight).filter(|&doubled| usize::from(doubled) <= most));
            outcomes.extend(link.weight.is_none().then_some((key, Outcome::Minimal)));
        }
        outcomes
    }

    fn begin_trial(&mut self, readings: &BTreeMap<K, Reading>, total: f64) {
        let others = self.links.len().saturating_sub(1) as f64;
        let wants_spreading = |(key, link): &(&K, &DirectLink)| {
            link.weight != Some(SPREAD_WEIGHT)
                && link.full_for >= WINDOW as u32
                && link.hold.left == 0
                && others > 0.0
                && total - readings[key].load < others * ROOM_ELSEWHERE
        };
        let is_due = |(_, link): &(&K, &DirectLink)| link.weight.is_some() && link.review.left == 0;
        let (key, weight) = match self.links.iter().find(wants_spreading) {
            Some((&key, _)) => (key, Some(SPREAD_WEIGHT)),
            None if let Some((&key, _)) = self.links.iter().find(is_due) => (key, None),
            None => return,
        };
        let link = self.links.entry(key).or_default();
        self.trial =
            Some(Trial { link: key, weight_before: link.weight, total_before: total, readings: 0 });
        link.set_weight(weight);
    }

    fn judge_trial(&mut self, total: f64) -> Option<(K, Outcome)> {
        let trial = self.trial.as_mut()?;
        trial.readings += 1;
        if trial.readings < RAMP + WINDOW {
            return None;
        }
        let (key, gain) = (trial.link, total - trial.total_before);
        let link = self.links.get_mut(&key)?;
        let outcome = match link.weight {
            Some(_) if gain >= LEAST_GAIN => {
                (link.hold, link.review) = Default::default();
                link.review.begin(FIRST_REVIEW);
                self.trial = None;
                Some(Outcome::Spread)
            }
            Some(_) => {
                link.hold.begin(FIRST_HOLD);
                Some(Outcome::NoGain)
            }
            None if gain > -LEAST_GAIN => {
                self.trial = None;
                Some(Outcome::Minimal)
            }
            None => {
                link.review.begin(FIRST_REVIEW);
                None
            }
        };
        self.undo_trial();
        Some((key, outcome?))
    }

    fn undo_trial(&mut self) {
        if let Some(trial) = self.trial.take() {
            self.links.entry(trial.link).or_default().set_weight(trial.weight_before);
            self.totals.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a spine with four global links. `loads` gives theirs for the weight of the first.
    /// Returns for how many readings that link's traffic was spread.
    fn run(
        controller: &mut Controller<usize>,
        readings: usize,
        loads: impl Fn(Option<u16>) -> [f64; 4],
    ) -> usize {
        let mut spread = 0;
        for _ in 0..readings {
            let weight = controller.weights().get(&0).copied();
            spread += usize::from(weight.is_some());
            let read = |load: f64| Reading { load: load.min(1.0), queueing: load > 1.0 };
            controller.observe(&loads(weight).map(read).into_iter().enumerate().collect());
        }
        spread
    }

    /// So many links' worth of traffic, all for the first link's group.
    fn demand(links: f64) -> impl Fn(Option<u16>) -> [f64; 4] {
        move |weight| match weight.map(f64::from) {
            None => [links, 0.0, 0.0, 0.0],
            Some(weight) => [weight, 1.0, 1.0, 1.0].map(|it| links * it / (weight + 3.0)),
        }
    }

    #[test]
    fn traffic_is_spread_while_the_direct_link_is_too_small_and_no_longer() {
        let mut controller = Controller::default();
        assert_eq!(run(&mut controller, 100, demand(0.8)), 0);
        assert!(run(&mut controller, 4000, demand(4.0)) > 3950);
        run(&mut controller, 40, demand(0.3));
        assert!(controller.weights().is_empty());
    }

    #[test]
    fn uniform_traffic_is_left_alone_and_ends_an_earlier_spreading() {
        let mut controller = Controller::default();
        assert_eq!(run(&mut controller, 1000, |_| [1.5; 4]), 0);
        run(&mut controller, 20, demand(4.0));
        assert_eq!(controller.weights()[&0], SPREAD_WEIGHT);
        run(&mut controller, 210, |_| [1.5; 4]);
        assert_eq!(run(&mut controller, 1000, |_| [1.5; 4]), 0);
    }

    #[test]
    fn under_incast_the_trials_die_away() {
        let mut controller = Controller::default();
        run(&mut controller, 3000, demand(1.0));
        assert!(run(&mut controller, 2400, demand(1.0)) <= RAMP + WINDOW);
    }

    #[test]
    fn a_paused_link_moves_nothing() {
        let mut controller = Controller::default();
        for _ in 0..1000 {
            let (paused, idle) =
                (Reading { load: 0.3, queueing: true }, Reading { load: 0.0, queueing: false });
            controller.observe(&[(0, paused), (1, idle), (2, idle)].into());
            assert!(controller.weights().is_empty());
        }
    }
}
