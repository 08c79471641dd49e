//! `simulate --traffic`: flows between hosts, routed over the simulated kernels under each way of
//! steering them.
//!
//! The model is fluid. A flow keeps to one path, and flows share each link max-min fairly, as
//! under an ideal congestion control.

mod adapting;
mod choice;
mod global_links;
mod heat_map;
mod page;
mod paths;
mod pattern;
mod report;
mod trial;
mod worst_case;

use std::borrow::Cow;
use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use rayon::prelude::*;

use self::choice::Choice;
use self::paths::{Router, Tables};
pub use self::pattern::Pattern;
use self::report::{Analysis, Outcome};
use self::trial::Trial;
use super::fabric::{Simulation, cables};
use super::parts::Part;
use crate::flows::flow::Flow;
use crate::flows::hosts::{self, Hosts};
pub use crate::flows::jobs::Jobs;
use crate::model::{Exits, Fabric, GlobalRouting, Machine, Scheme, Steering};
use crate::planned;

struct Study<'a> {
    fabric: &'a Fabric,
    hosts: Hosts,
    /// `None` for the worst case, which each choice has for itself.
    flows: Option<Vec<Flow>>,
    failures: Vec<Part>,
    seed: u64,
}

pub fn analyse(
    fabric: &Fabric,
    (pattern, jobs): (&Pattern, &Jobs),
    wanted: &[String],
    failures: &[String],
    seed: u64,
) -> Result<Analysis> {
    let (mut fabric, mut notes) = (fabric.clone(), Vec::new());
    hosts::assume_speeds(&mut fabric, &mut notes);
    let hosts = Hosts::of(&fabric, &mut notes)?;
    let flows = pattern.flows(&hosts, jobs, seed)?;
    let choices = choice::select(
        Choice::all_for(&fabric, flows.as_ref().map_or(0, Vec::len), &mut notes),
        wanted,
    )?;
    let parts = Part::find_all(&fabric, failures)?;
    for part in &parts {
        let is_switch =
            |machine| matches!(machine, Machine::Node(id) if fabric.nodes[id].is_switch());
        ensure!(
            part.machines(&fabric).into_iter().all(is_switch),
            "with --traffic, only switches and the cables between them can fail, and not {}",
            part.label(&fabric)
        );
    }
    let study = Study { fabric: &fabric, hosts, flows, failures: parts, seed };

    // Choices that follow each other and make the same routes share a simulation.
    let alike: Vec<_> = choices.chunk_by(|a, b| a.routing() == b.routing()).collect();
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} choices, {elapsed}")?;
    let progress = ProgressBar::new(choices.len() as u64).with_style(style);
    progress.enable_steady_tick(Duration::from_secs(1));
    let judge = |&it| study.judge(it).inspect(|done| progress.inc(done.len() as u64));
    let outcomes: Result<Vec<_>> = alike.par_iter().map(judge).collect();
    progress.finish_and_clear();
    let outcomes = outcomes?.into_iter().flatten();
    Ok(Analysis {
        name: fabric.name.clone(),
        traffic: format!("{pattern}{jobs}"),
        failed: failures.iter().map(|label| label.trim().to_owned()).collect(),
        hosts: study.hosts.all.len(),
        seed,
        notes,
        links: paths::names(&fabric),
        choices: outcomes.collect(),
    })
}

impl Study<'_> {
    fn judge(&self, choices: &[Choice]) -> Result<Vec<Outcome>> {
        let steering = choices[0].routing();
        if steering.pinned_paths == Some(Scheme::Planned) {
            return self.judge_planned(choices);
        }
        let [mut before, mut after] = self.converge(&Fabric { steering, ..self.fabric.clone() })?;
        let median = |choice: &Choice| {
            let worst;
            let (flows, hashes) = match &self.flows {
                Some(flows) => (flows, trial::hashes_for(flows.len())),
                None => {
                    let earlier = choice.steering.resilient_hashing.then_some(&mut before);
                    worst = worst_case::permutation(Router::new(
                        &self.hosts,
                        &mut after,
                        earlier,
                        self.seed,
                    ));
                    (&worst, 1)
                }
            };
            self.median(choice, flows, hashes, [&mut before, &mut after])
        };
        Ok(choices.iter().map(median).collect())
    }

    /// The flows are planned for the intact fabric, and then again round the failures, as `apply` would.
    fn judge_planned(&self, choices: &[Choice]) -> Result<Vec<Outcome>> {
        let mut fabric = Fabric { steering: Steering::default(), ..self.fabric.clone() };
        let flows = match &self.flows {
            Some(flows) => flows.clone(),
            None => {
                let [_, mut even] = self.converge(&fabric)?;
                worst_case::permutation(Router::new(&self.hosts, &mut even, None, self.seed))
            }
        };
        let known = planned::with_rates(&self.hosts, &flows, |_| 0);
        fabric.steering = choices[0].routing();
        fabric.planned_paths =
            planned::plan(&fabric, known.clone(), &HashSet::new(), &Exits::new());
        let [mut before, mut after] = self.converge(&fabric)?;
        if !self.failures.is_empty() {
            let links = cables(&fabric).into_iter().zip(after.wires.chunks(2));
            let dead =
                links.filter(|(_, wires)| !wires[0].works).map(|([end, _], _)| end).collect();
            fabric.planned_paths =
                planned::plan(&fabric, known, &dead, &fabric.planned_paths.exits);
            [_, after] = self.converge(&fabric)?;
        }
        let (hashes, bound) = (trial::hashes_for(flows.len()), Some(fabric.planned_paths.bound));
        let judge = |choice| Outcome {
            bound,
            ..self.median(choice, &flows, hashes, [&mut before, &mut after])
        };
        Ok(choices.iter().map(judge).collect())
    }

    fn median(
        &self,
        choice: &Choice,
        flows: &[Flow],
        hashes: u64,
        [before, after]: [&mut Tables; 2],
    ) -> Outcome {
        let mut trial = Trial::new(&self.hosts, flows, before, after);
        let seeds = (0..hashes).map(|hash| self.seed.wrapping_add(hash));
        Outcome::median(seeds.map(|seed| trial.run(choice, seed)).collect())
    }

    /// The kernels' tables before the failures, and after them.
    fn converge(&self, fabric: &Fabric) -> Result<[Tables; 2]> {
        // No packets flow in the simulator, so the kernels get all the paths that adaptive routing may use.
        let mut simulated = Cow::Borrowed(fabric);
        if fabric.steering.dragonfly == Some(GlobalRouting::Adaptive) {
            simulated.to_mut().steering.dragonfly = Some(GlobalRouting::Spread);
        }
        let mut simulation = Simulation::of_switches(&simulated, self.seed)?;
        simulation.start(|_, _| {})?;
        let before = Tables::of(fabric, &simulation.network);
        simulation.set_failed(&self.failures, true)?;
        Ok([before, Tables::of(fabric, &simulation.network)])
    }
}
