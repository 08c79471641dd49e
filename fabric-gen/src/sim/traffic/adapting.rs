//! Runs the daemon's own controller of adaptive weights on every switch, against the fluid flows.

use std::collections::BTreeMap;

use fabric_core::steer::Reading;
use fabric_core::steer::adaptive::{Activity, Controller};

use super::paths::{Adapted, LinkId, Wire};
use crate::model::Role;

/// The controllers of all switches.
pub trait Adapting {
    /// Gives each one reading, from what each link carries.
    fn observe(&mut self, carried: &[f64]);
    fn are_at_rest(&self) -> bool;
    fn weights(&self) -> Adapted;
}

pub fn reading(carried: &[f64], (link, speed): (LinkId, f64)) -> Reading {
    let load = carried[link as usize] / speed;
    Reading { load, queueing: load > 0.999 }
}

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
        for (link, wire) in
            (0..).zip(wires).filter(|(_, wire)| wire.role == Role::Uplink && wire.works)
        {
            uplinks.entry(wire.from).or_default().push((link, wire.gigabits));
        }
        let switches = uplinks.into_values().map(|links| (Controller::new(links.len()), links));
        Controllers { switches: switches.collect(), calm_for: 0 }
    }
}

impl Adapting for Controllers {
    fn observe(&mut self, carried: &[f64]) {
        for (controller, uplinks) in &mut self.switches {
            controller.observe(&Vec::from_iter(uplinks.iter().map(|&it| reading(carried, it))));
        }
        let moving = self.switches.iter().any(|(it, _)| it.activity() == Activity::Moving);
        self.calm_for = if moving { 0 } else { self.calm_for + 1 };
    }

    fn are_at_rest(&self) -> bool {
        self.calm_for >= CALM
    }

    fn weights(&self) -> Adapted {
        let switches = self.switches.iter().flat_map(|(controller, uplinks)| {
            uplinks.iter().map(|&(link, _)| link).zip(controller.weights().iter().copied())
        });
        switches.collect()
    }
}
