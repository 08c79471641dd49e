//! One set of flows under one choice and one hash seed: where they go, and how fast.

use super::adapting::{Adapting, Controllers};
use super::choice::Choice;
use super::global_links::Spines;
use super::paths::{Adapted, Router, Tables};
use super::report::{FULL, Outcome, Slowest};
use crate::flows::flow::Flow;
use crate::flows::hosts::Hosts;
use crate::flows::rates::Paths;

/// Adaptive weights get this many readings: ten seconds at the daemon's usual interval.
const READINGS: usize = 400;
/// They get fewer where the flows would have to be routed more often than this in all.
const ROUTINGS: usize = 20_000_000;

/// How many hash seeds to try. Among many flows, luck evens out by itself.
pub fn hashes_for(flows: usize) -> u64 {
    if flows <= 10_000 { 9 } else { 1 }
}

pub struct Trial<'a> {
    hosts: &'a Hosts,
    flows: &'a [Flow],
    before: &'a mut Tables,
    after: &'a mut Tables,
    /// Of the links between switches, then of each host's port both ways, then of each flow that
    /// has a rate.
    capacities: Vec<f64>,
    /// For each flow, its links beyond those between switches.
    edges: Paths,
}

impl<'a> Trial<'a> {
    pub fn new(
        hosts: &'a Hosts,
        flows: &'a [Flow],
        before: &'a mut Tables,
        after: &'a mut Tables,
    ) -> Self {
        let mut capacities: Vec<_> = after.wires.iter().map(|wire| wire.gigabits).collect();
        let edges = hosts.edges(flows, &mut capacities);
        Trial { hosts, flows, before, after, capacities, edges }
    }

    pub fn run(&mut self, choice: &Choice, seed: u64) -> Outcome {
        let resilient = choice.steering.resilient_hashing;
        let mut paths = self.route(resilient, Adapted::new(), seed);
        let at_rest = if self.after.adapts_global_links {
            Some(self.adapt(Spines::new(&self.after.wires), &mut paths, seed))
        } else if choice.steering.adaptive_weights {
            Some(self.adapt(Controllers::new(&self.after.wires), &mut paths, seed))
        } else {
            None
        };
        let rates = paths.fair_rates(&self.capacities);

        // What the flows that arrive would get from a fabric that never blocks.
        let mut unblocked = Paths::default();
        for (path, edges) in paths.iter().zip(self.edges.iter()) {
            unblocked.push(if path.is_empty() { &[] } else { edges });
        }
        let ideal = unblocked.fair_rates(&self.capacities);
        let offered = paths.totals(&ideal, self.after.wires.len());
        let loads = offered.iter().zip(&self.after.wires);
        let loads: Vec<_> =
            loads.map(|(sum, wire)| wire.works.then_some(sum / wire.gigabits)).collect();
        let arriving = || (0..rates.len()).filter(|&flow| !paths.get(flow).is_empty());
        let share = |flow: usize| rates[flow] / ideal[flow];
        // Shares that differ only by rounding are equal, and then the rate decides.
        let rank = |flow: usize| (share(flow) * 1e6).round() as u64;
        let name = |host: u32| self.hosts.all[host as usize].name().to_owned();
        Outcome {
            name: choice.name,
            chosen: choice.chosen,
            steering: choice.steering,
            flows: rates.len(),
            lost_flows: rates.len() - arriving().count(),
            slowest: arriving()
                .min_by(|&a, &b| rank(a).cmp(&rank(b)).then(rates[a].total_cmp(&rates[b])))
                .map(|flow| Slowest {
                    from: name(self.flows[flow].from),
                    to: name(self.flows[flow].to),
                    gbps: rates[flow],
                    share: share(flow),
                }),
            mean_gbps: rates.iter().sum::<f64>() / arriving().count().max(1) as f64,
            mean_share: arriving().map(|flow| share(flow).min(1.0)).sum::<f64>()
                / arriving().count().max(1) as f64,
            highest_load: loads.iter().flatten().copied().fold(0.0, f64::max),
            overloaded_links: loads.iter().flatten().filter(|&&load| load > FULL).count(),
            loads,
            weights_at_rest: at_rest,
            bound: None,
            moved_flows: self.moved(&paths, seed),
        }
    }

    fn route(&mut self, resilient: bool, adapted: Adapted, seed: u64) -> Paths {
        let earlier = resilient.then_some(&mut *self.before);
        let mut router = Router { hosts: self.hosts, tables: self.after, earlier, adapted, seed };
        let (mut paths, mut path) = (Paths::default(), Vec::new());
        for (&flow, edges) in self.flows.iter().zip(self.edges.iter()) {
            path.clear();
            match router.trace(flow, &mut path) {
                true => path.extend(edges),
                false => path.clear(),
            }
            paths.push(&path);
        }
        paths
    }

    /// Returns whether the weights have come to rest.
    fn adapt(&mut self, mut controllers: impl Adapting, paths: &mut Paths, seed: u64) -> bool {
        let mut weights = controllers.weights();
        let mut carried = self.carried(paths);
        for _ in 0..READINGS.min(ROUTINGS / self.flows.len()).max(20) {
            controllers.observe(&carried);
            if controllers.weights() != weights {
                weights = controllers.weights();
                *paths = self.route(false, weights.clone(), seed);
                carried = self.carried(paths);
            }
            if controllers.are_at_rest() {
                return true;
            }
        }
        false
    }

    fn carried(&self, paths: &Paths) -> Vec<f64> {
        paths.totals(&paths.fair_rates(&self.capacities), self.after.wires.len())
    }

    /// The flows that have left a path which still works.
    fn moved(&mut self, paths: &Paths, seed: u64) -> usize {
        let wires = &self.after.wires;
        let mut router = Router::new(self.hosts, self.before, None, seed);
        let mut old = Vec::new();
        let moved = self.flows.iter().zip(paths.iter()).filter(|&(&flow, new)| {
            old.clear();
            router.trace(flow, &mut old)
                && old.iter().all(|&link| wires[link as usize].works)
                && !new.is_empty()
                && !new.starts_with(&old)
        });
        moved.count()
    }
}
