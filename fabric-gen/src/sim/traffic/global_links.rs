//! Runs the daemon's own controller of adaptive routing on every spine of a Dragonfly+.

use std::collections::BTreeMap;

use fabric_core::simulator::SwitchId;
use fabric_core::steer::Reading;
use fabric_core::steer::global_links::{Controller, STEP_BACK_AFTER};

use super::adapting::{Adapting, reading};
use super::paths::{Adapted, LinkId, Wire};
use crate::model::Role;

#[derive(Default)]
struct Spine {
    controller: Controller<SwitchId>,
    /// By the far spine, with their speeds.
    links: BTreeMap<SwitchId, Vec<(LinkId, f64)>>,
}

pub struct Spines {
    all: BTreeMap<SwitchId, Spine>,
    /// The readings since any weight has changed, or any trial has run.
    calm_for: u32,
}

impl Spines {
    pub fn new(wires: &[Wire]) -> Spines {
        let mut all = BTreeMap::<_, Spine>::new();
        for (link, wire) in
            (0..).zip(wires).filter(|(_, wire)| wire.role == Role::Global && wire.works)
        {
            all.entry(wire.from)
                .or_default()
                .links
                .entry(wire.to)
                .or_default()
                .push((link, wire.gigabits));
        }
        Spines { all, calm_for: 0 }
    }
}

impl Adapting for Spines {
    fn observe(&mut self, carried: &[f64]) {
        self.calm_for += 1;
        for Spine { controller, links } in self.all.values_mut() {
            let read = |parallel: &[_]| {
                Reading::mean(&Vec::from_iter(parallel.iter().map(|&it| reading(carried, it))))
            };
            let before = controller.weights();
            controller
                .observe(&links.iter().map(|(&far, parallel)| (far, read(parallel))).collect());
            if controller.is_trying() || controller.weights() != before {
                self.calm_for = 0;
            }
        }
    }

    fn are_at_rest(&self) -> bool {
        self.calm_for > STEP_BACK_AFTER
    }

    fn weights(&self) -> Adapted {
        let mut adapted = Adapted::new();
        for Spine { controller, links } in self.all.values() {
            for (far, weight) in controller.weights() {
                adapted.extend(links[&far].iter().map(|&(link, _)| (link, weight)));
            }
        }
        adapted
    }
}
