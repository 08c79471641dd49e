//! Feeds the controller of `steer::adaptive` with the uplinks' load, and the FIB with its weights.

use std::collections::BTreeMap;
use std::time::Duration;

use super::actions::Actions;
use super::event::Topic;
use super::load_meter::{Counters, LoadMeter};
use super::neighbors::Neighbors;
use super::routing::Routing;
use crate::api;
use crate::fib::Fib;
use crate::nexthop::Ports;
use crate::settings::Config;
use crate::steer::Reading;
use crate::steer::adaptive::{Activity, Adjustment, Controller};
use crate::types::{IfIndex, Role, Time};

#[derive(Default)]
pub(super) struct AdaptiveWeights {
    /// The time between measurements. `None` if the feature is off.
    interval: Option<Duration>,
    /// `None` while no uplink has a session.
    uplinks: Option<Uplinks>,
    changes: u64,
}

/// The state for one set of uplinks. Any change to the set starts afresh, with equal weights.
struct Uplinks {
    /// Its ports are in the order of the kernel's groups.
    meter: LoadMeter,
    controller: Controller,
    readings: Vec<Reading>,
}

impl Uplinks {
    fn weights(&self) -> impl Iterator<Item = (IfIndex, u16)> {
        self.meter
            .ports
            .iter()
            .map(|&(port, _)| port)
            .zip(self.controller.weights().iter().copied())
    }
}

impl AdaptiveWeights {
    pub fn follow_uplinks(
        &mut self,
        now: Time,
        config: &Config,
        neighbors: &Neighbors,
        fib: &mut Fib,
    ) {
        self.interval = config.steering.adaptive_interval;
        let mut ports = BTreeMap::new();
        if self.interval.is_some() {
            let uplinks = neighbors
                .iter()
                .filter(|it| it.settings.role == Role::Uplink && it.is_established());
            ports.extend(uplinks.filter_map(|it| it.location.port().zip(it.bandwidth())));
        }
        let ports = Vec::from_iter(ports);
        if self.uplinks.as_ref().map_or(&[][..], |it| &it.meter.ports) != ports {
            self.uplinks = (!ports.is_empty()).then(|| Uplinks {
                controller: Controller::new(ports.len()),
                meter: LoadMeter::new(now, ports),
                readings: Vec::new(),
            });
            fib.set_port_weights(BTreeMap::new());
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.uplinks.as_ref()?.meter.measure_at
    }

    pub fn request_measurement(&mut self, now: Time, actions: &mut Actions) {
        self.uplinks.iter_mut().for_each(|it| it.meter.request(now, actions));
    }

    pub fn measured(
        &mut self,
        at: Time,
        counters: Counters,
        routing: &mut Routing,
        actions: &mut Actions,
    ) {
        let (Some(uplinks), Some(interval)) = (&mut self.uplinks, self.interval) else { return };
        let readings = uplinks.meter.measured(at, counters, interval);
        // While the kernel is catching up, the load says nothing about the weights.
        let (Some(readings), true) = (readings, routing.fib.forwards_as_wanted()) else { return };
        let before = uplinks.controller.weights().to_vec();
        let adjustment = uplinks.controller.observe(&readings);
        uplinks.readings = readings;
        if uplinks.controller.weights() != before {
            self.changes += 1;
            routing.fib.set_port_weights(uplinks.weights().collect());
        }
        let name = |index: usize| routing.ports().name(uplinks.meter.ports[index].0);
        let text = match adjustment {
            Some(Adjustment::Relieved { from, to }) => {
                format!("moved weight from {} to {}", name(from), name(to))
            }
            Some(Adjustment::Holding) => {
                "moving weight does not relieve the congestion, so the paths are held".into()
            }
            Some(Adjustment::Forgot) => {
                "the uplinks are idle, and their weights are equal again".into()
            }
            None => return,
        };
        actions.note(Topic::Steering, None, text);
    }

    pub fn status(&self) -> Option<api::Adaptive> {
        let state = match self.uplinks.as_ref().map(|it| it.controller.activity()) {
            Some(Activity::Moving) => api::AdaptiveState::Moving,
            Some(Activity::Holding) => api::AdaptiveState::Holding,
            Some(Activity::Watching) | None => api::AdaptiveState::Watching,
        };
        self.interval.map(|_| api::Adaptive { state, weight_changes: self.changes })
    }

    pub fn status_of(&self, port: IfIndex) -> Option<api::AdaptiveUplink> {
        let uplinks = self.uplinks.as_ref()?;
        let index = uplinks.meter.ports.iter().position(|&(uplink, _)| uplink == port)?;
        Some(api::AdaptiveUplink {
            weight: uplinks.controller.weights()[index],
            load_percent: uplinks
                .readings
                .get(index)
                .map_or(0, |it| (it.load * 100.0).round() as u64),
        })
    }

    /// The weights, in words.
    pub fn describe(&self, ports: &Ports) -> Option<String> {
        let uplinks = self.uplinks.as_ref()?;
        let weights: Vec<_> =
            uplinks.weights().map(|(port, it)| format!("{} {it}", ports.name(port))).collect();
        let activity = match uplinks.controller.activity() {
            Activity::Watching => "at rest",
            Activity::Moving => "being moved off a congested uplink",
            Activity::Holding => "held, since moving did not relieve the congestion",
        };
        Some(format!("adaptive weights {}: {activity}", weights.join(", ")))
    }
}
