//! Feeds weighted ECMP with the links' speeds, and adaptive weights with their load.

use std::collections::BTreeMap;

use super::Speaker;
use super::event::{Action, PortCounters, Topic};
use super::neighbor::Neighbor;
use crate::config::Role;
use crate::control::api;
use crate::rib::Links;
use crate::steer::adaptive::{Activity, Controller, Outcome};
use crate::steer::{Reading, Speed};
use crate::types::{IfIndex, NeighborId, Time};

pub(super) struct Adapting {
    /// In the order of the kernel's groups.
    uplinks: Vec<(IfIndex, Speed)>,
    controller: Controller,
    /// `None` while a measurement is under way.
    next: Option<Time>,
    last: Option<(Time, BTreeMap<IfIndex, PortCounters>)>,
    readings: Vec<Reading>,
}

impl Neighbor {
    pub(super) fn bandwidth(&self) -> Option<Speed> {
        self.settings.bandwidth.or(self.port_speed)
    }
}

impl Speaker {
    /// Call it after a change of config, of a port, or of the sessions that are up.
    pub(super) fn update_steering(&mut self, now: Time) {
        let steering = &self.config.steering;
        let mut links = Links::default();
        let mut uplinks = Vec::new();
        for (_, neighbor) in self.neighbors.iter().filter(|_| steering.needs_bandwidths()) {
            let bits = neighbor.bandwidth().map_or(0, Speed::bits);
            links.in_use +=
                if neighbor.up.is_some() || neighbor.stale_until.is_some() { bits } else { 0 };
            uplinks.extend((neighbor.settings.role == Role::Uplink).then(|| neighbor.bandwidth()));
            if let Some(agreed) = &neighbor.agreed {
                *links.by_router.entry(agreed.router_id).or_default() += bits;
            }
        }
        // A port that has been down since our start has told no speed, but is lost capacity too.
        let slowest = uplinks.iter().flatten().min().copied();
        links.uplinks = uplinks.iter().filter_map(|speed| speed.or(slowest)).map(Speed::bits).sum();
        self.rib.set_links(links);

        let uplinks = self.neighbors.iter().map(|(_, it)| it).filter(|it| {
            steering.adaptive_interval.is_some()
                && it.settings.role == Role::Uplink
                && it.up.is_some()
        });
        let uplinks: BTreeMap<_, _> =
            uplinks.filter_map(|it| it.port().zip(it.bandwidth())).collect();
        let uplinks: Vec<_> = uplinks.into_iter().collect();
        if self.adapting.as_ref().map_or(&[][..], |it| &it.uplinks) != uplinks {
            self.adapting = (!uplinks.is_empty()).then(|| Adapting {
                controller: Controller::new(uplinks.len()),
                uplinks,
                next: Some(now),
                last: None,
                readings: Vec::new(),
            });
            self.fib.set_port_weights(BTreeMap::new());
        }
    }

    pub(super) fn measurement_deadline(&self) -> Option<Time> {
        self.adapting.as_ref()?.next
    }

    pub(super) fn measure_ports(&mut self, now: Time) {
        if self.adapting.as_mut().and_then(|it| it.next.take_if(|at| *at <= now)).is_some() {
            self.actions.push_back(Action::MeasurePorts);
        }
    }

    pub(super) fn ports_measured(&mut self, at: Time, counters: BTreeMap<IfIndex, PortCounters>) {
        let (Some(adapting), Some(interval)) =
            (&mut self.adapting, self.config.steering.adaptive_interval)
        else {
            return;
        };
        adapting.next = Some(at + interval);
        let readings = adapting.last.as_ref().and_then(|(then, before)| {
            let time = Some(at - *then).filter(|&it| it >= interval / 2)?;
            let read = |(port, speed): &(IfIndex, Speed)| {
                Reading::between(before.get(port)?, counters.get(port)?, time, *speed)
            };
            adapting.uplinks.iter().map(read).collect::<Option<Vec<_>>>()
        });
        adapting.last = Some((at, counters));
        // While the kernel is catching up, the load says nothing about the weights.
        let Some(readings) = readings.filter(|_| self.fib.forwards_as_wanted()) else { return };
        let before = adapting.controller.weights().to_vec();
        let outcome = adapting.controller.observe(&readings);
        adapting.readings = readings;
        if adapting.controller.weights() != before {
            self.weight_changes += 1;
            let ports = adapting.uplinks.iter().map(|&(port, _)| port);
            self.fib.set_port_weights(
                ports.zip(adapting.controller.weights().iter().copied()).collect(),
            );
        }
        let name = |index: usize| self.ports.name(adapting.uplinks[index].0);
        let text = match outcome {
            Some(Outcome::Relieved { from, to }) => {
                format!("moved weight from {} to {}", name(from), name(to))
            }
            Some(Outcome::Holding) => {
                "moving weight does not relieve the congestion, so the paths are held".into()
            }
            Some(Outcome::Forgot) => {
                "the uplinks are idle, and their weights are equal again".into()
            }
            None => return,
        };
        self.note(Topic::Steering, None, text);
    }

    pub(super) fn adaptive_status(&self) -> Option<api::Adaptive> {
        self.config.steering.adaptive_interval?;
        let state = match self.adapting.as_ref().map(|it| it.controller.activity()) {
            Some(Activity::Moving) => api::AdaptiveState::Moving,
            Some(Activity::Holding) => api::AdaptiveState::Holding,
            Some(Activity::Watching) | None => api::AdaptiveState::Watching,
        };
        Some(api::Adaptive { state, weight_changes: self.weight_changes })
    }

    pub(super) fn adaptive_uplink(&self, id: NeighborId) -> Option<api::AdaptiveUplink> {
        let (adapting, port) = (self.adapting.as_ref()?, self.neighbors[id].port()?);
        let index = adapting.uplinks.iter().position(|&(uplink, _)| uplink == port)?;
        Some(api::AdaptiveUplink {
            weight: adapting.controller.weights()[index],
            load_percent: adapting
                .readings
                .get(index)
                .map_or(0, |it| (it.load * 100.0).round() as u64),
        })
    }

    /// What steering does to a prefix, in words.
    pub(super) fn describe_steering(&self, below_floor: bool, from_uplinks: bool) -> Vec<String> {
        let floor =
            below_floor.then(|| "below the capacity floor, so it is offered as drained".into());
        let adaptive = self.adapting.as_ref().filter(|_| from_uplinks).map(|adapting| {
            let weights = adapting.uplinks.iter().zip(adapting.controller.weights());
            let weights: Vec<_> =
                weights.map(|(&(port, _), it)| format!("{} {it}", self.ports.name(port))).collect();
            let activity = match adapting.controller.activity() {
                Activity::Watching => "at rest",
                Activity::Moving => "being moved off a congested uplink",
                Activity::Holding => "held, since moving did not relieve the congestion",
            };
            format!("adaptive weights {}: {activity}", weights.join(", "))
        });
        floor.into_iter().chain(adaptive).collect()
    }
}
