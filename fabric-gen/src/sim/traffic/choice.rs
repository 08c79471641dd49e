//! The ways of steering traffic that are compared.

use anyhow::{Result, bail};

use crate::model::{CapacityFloor, Daemon, Fabric, GlobalRouting, Scheme, Steering};
use crate::pins;
use crate::planned::{self, MAX_PLANNED_FLOWS};

pub struct Choice {
    pub name: &'static str,
    pub steering: Steering,
    /// Whether the intent asks for just this.
    pub chosen: bool,
}

impl Choice {
    /// Each choice that the fabric could make, by itself, and then the intent's own mixture.
    pub fn all_for(fabric: &Fabric, flows: usize, notes: &mut Vec<String>) -> Vec<Choice> {
        let even = Steering::default();
        if fabric.is_dragonfly() {
            let routings = [
                ("minimal", GlobalRouting::Minimal),
                ("spread", GlobalRouting::Spread),
                ("adaptive", GlobalRouting::Adaptive),
            ];
            let all = routings
                .map(|(name, routing)| (name, Steering { dragonfly: Some(routing), ..even }));
            return Choice::among(all.into(), fabric);
        }
        let mut all = vec![("even", even)];
        if let Some(node) = fabric.switches().find(|node| node.daemon != Daemon::Fabricbgpd) {
            notes.push(format!("{} runs {}, so only `even` is simulated.", node.name, node.daemon));
        } else {
            let capacity_floor = fabric.steering.capacity_floor.or(Some(CapacityFloor::HALF));
            let pinned = |scheme| Steering { pinned_paths: Some(scheme), ..even };
            all.extend([
                ("resilient", Steering { resilient_hashing: true, ..even }),
                ("adaptive", Steering { adaptive_weights: true, ..even }),
                ("weighted", Steering { weighted_ecmp: true, ..even }),
                ("floor", Steering { capacity_floor, ..even }),
            ]);
            match pins::check_hosts(fabric) {
                Ok(()) => all.extend([
                    ("pin-dst", pinned(Scheme::Destination)),
                    ("pin-src-dst", pinned(Scheme::SourceDestination)),
                ]),
                Err(need) => notes.push(format!("There is no `pin-dst` or `pin-src-dst`: {need}.")),
            }
            match planned::check(fabric) {
                Ok(()) if flows <= MAX_PLANNED_FLOWS => {
                    all.push(("planned", pinned(Scheme::Planned)))
                }
                Ok(()) => notes.push(format!(
                    "There is no `planned`: it takes up to {MAX_PLANNED_FLOWS} flows."
                )),
                Err(_) if fabric.servers.is_empty() => {}
                Err(need) => notes.push(format!("There is no `planned`: {need}.")),
            }
        }
        let is_possible = !fabric.has_planned_paths() || flows <= MAX_PLANNED_FLOWS;
        if is_possible && all.iter().all(|&(_, steering)| steering != fabric.steering) {
            all.push(("intent", fabric.steering));
        }
        Choice::among(all, fabric)
    }

    fn among(all: Vec<(&'static str, Steering)>, fabric: &Fabric) -> Vec<Choice> {
        let choice =
            |(name, steering)| Choice { name, steering, chosen: steering == fabric.steering };
        all.into_iter().map(choice).collect()
    }

    /// The part that bears on the routes. The rest decides how flows are laid on them.
    pub fn routing(&self) -> Steering {
        Steering { resilient_hashing: false, adaptive_weights: false, ..self.steering }
    }
}

/// Those that are named, or all if none is.
pub fn select(mut all: Vec<Choice>, names: &[String]) -> Result<Vec<Choice>> {
    let means = |name: &String, choice: &Choice| name.trim().eq_ignore_ascii_case(choice.name);
    if let Some(name) = names.iter().find(|name| !all.iter().any(|choice| means(name, choice))) {
        let open: Vec<_> = all.iter().map(|choice| choice.name).collect();
        bail!("this fabric has no choice {name:?}, only {}", open.join(", "));
    }
    all.retain(|choice| names.is_empty() || names.iter().any(|name| means(name, choice)));
    Ok(all)
}
