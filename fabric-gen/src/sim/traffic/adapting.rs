//! Runs the daemon's own controller of adaptive weights on every switch, against the fluid flows.

use std::collections::BTreeMap;

use fabric_core::steer::Reading;
use fabric_core::steer::adaptive::{Activity, Controller};

use super::paths::{Adapted, LinkId, Wire};

/// A controller that has watched for this many readings without a move is content.
const CALM: u32 = 5;

pub struct Controllers {
    /// Each with its uplinks, and their speeds.
    switches: Vec<(Controller, Vec<(LinkId, f64)>)>,
    calm_for: u32,
}

impl Controllers {
    pub fn new(wires: &[Wire]) -> Controllers {
        let mut uplinks = BTreeMap::<_, Vec<_>>::new();
        for (link, wire) in (0..).zip(wires).filter(|(_, wire)| wire.is_uplink && wire.works) {
            uplinks.entry(wire.from).or_default().push((link, wire.gigabits));
        }
        let switches = uplinks.into_values().map(|links| (Controller::new(links.len()), links));
        Controllers { switches: switches.collect(), calm_for: 0 }
    }

    /// Gives each controller one reading, from what each link carries.
    pub fn observe(&mut self, carried: &[f64]) {
        for (controller, uplinks) in &mut self.switches {
            let read = |&(link, speed): &(LinkId, f64)| {
                let load = carried[link as usize] / speed;
                Reading { load, queueing: load > 0.999 }
            };
            controller.observe(&uplinks.iter().map(read).collect::<Vec<_>>());
        }
        let moving = self.switches.iter().any(|(it, _)| it.activity() == Activity::Moving);
        self.calm_for = if moving { 0 } else { self.calm_for + 1 };
    }

    pub fn are_at_rest(&self) -> bool {
        self.calm_for >= CALM
    }

    pub fn weights(&self) -> Adapted {
        let switches = self.switches.iter().flat_map(|(controller, uplinks)| {
            uplinks.iter().map(|&(link, _)| link).zip(controller.weights().iter().copied())
        });
        switches.collect()
    }
}
