//! Asks for the counters of some ports again and again, and turns them into their load.

use std::collections::BTreeMap;
use std::time::Duration;

use super::actions::Actions;
use super::event::Action;
use crate::steer::Reading;
use crate::types::{IfIndex, PortCounters, Speed, Time};

pub(super) type Counters = BTreeMap<IfIndex, PortCounters>;

pub(super) struct LoadMeter {
    pub ports: Vec<(IfIndex, Speed)>,
    /// `None` while a measurement is under way.
    pub measure_at: Option<Time>,
    last: Option<(Time, Counters)>,
}

impl LoadMeter {
    pub fn new(now: Time, ports: Vec<(IfIndex, Speed)>) -> LoadMeter {
        LoadMeter { ports, measure_at: Some(now), last: None }
    }

    pub fn request(&mut self, now: Time, actions: &mut Actions) {
        if self.measure_at.take_if(|at| *at <= now).is_some() {
            actions.push(Action::MeasurePorts);
        }
    }

    /// Each port's load since the last measurement, if that was at least half an interval ago.
    pub fn measured(
        &mut self,
        at: Time,
        counters: Counters,
        interval: Duration,
    ) -> Option<Vec<Reading>> {
        self.measure_at = Some(at + interval);
        let (then, before) = self.last.replace((at, counters))?;
        let (_, counters) = self.last.as_ref().filter(|_| at - then >= interval / 2)?;
        let read = |(port, speed): &(IfIndex, Speed)| {
            Reading::between(before.get(port)?, counters.get(port)?, at - then, *speed)
        };
        self.ports.iter().map(read).collect()
    }
}
