//! Feeds the controller of `steer::global_links` with the global links' load, and the RIB with its weights.

use std::collections::BTreeMap;
use std::time::Duration;

use super::actions::Actions;
use super::event::Topic;
use super::load_meter::{Counters, LoadMeter};
use super::neighbors::{Neighbor, Neighbors};
use super::routing::Routing;
use crate::api;
use crate::fib::{Fib, Table};
use crate::rib::{DirectWeights, Rib, SPREAD_WEIGHT};
use crate::settings::{Config, GlobalRouting};
use crate::steer::Reading;
use crate::steer::global_links::{Controller, Outcome};
use crate::types::{NeighborId, Role, RouterId, Time};

fn global(neighbors: &Neighbors) -> impl Iterator<Item = &Neighbor> {
    neighbors.iter().filter(|it| it.settings.role == Role::Global)
}

#[derive(Default)]
pub(super) struct GlobalLinks {
    /// With the time between readings. `None` unless the routing is adaptive and a link is up.
    meter: Option<(LoadMeter, Duration)>,
    /// For each of its ports, the neighbor and the far spine.
    links: Vec<(NeighborId, RouterId)>,
    controller: Controller<RouterId>,
    readings: BTreeMap<RouterId, Reading>,
    weights: DirectWeights,
    changes: u64,
}

impl GlobalLinks {
    pub fn follow_neighbors(
        &mut self,
        now: Time,
        config: &Config,
        neighbors: &Neighbors,
        rib: &mut Rib,
    ) {
        let adaptive = config.dragonfly.filter(|it| it.routing == GlobalRouting::Adaptive);
        let measurable = |it: &Neighbor| {
            let link = (it.id, it.negotiated.as_ref()?.router_id);
            Some((link, it.location.port().zip(it.bandwidth())?))
        };
        let up = adaptive.iter().flat_map(|_| global(neighbors)).filter(|it| it.has_routes());
        let (links, ports): (Vec<_>, Vec<_>) = up.filter_map(measurable).unzip();
        let meter = self.meter.take().map(|(meter, _)| meter).filter(|it| it.ports == ports);
        self.links = links;
        match adaptive.filter(|_| !ports.is_empty()) {
            Some(settings) => {
                self.meter =
                    Some((meter.unwrap_or_else(|| LoadMeter::new(now, ports)), settings.interval));
            }
            None => {
                (self.controller, self.readings) = Default::default();
                self.hand_over_weights(rib);
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.meter.as_ref()?.0.measure_at
    }

    pub fn request_measurement(&mut self, now: Time, actions: &mut Actions) {
        self.meter.iter_mut().for_each(|(meter, _)| meter.request(now, actions));
    }

    pub fn measured(
        &mut self,
        at: Time,
        counters: Counters,
        neighbors: &Neighbors,
        routing: &mut Routing,
        actions: &mut Actions,
    ) {
        let Some((meter, interval)) = &mut self.meter else { return };
        let Some(readings) = meter.measured(at, counters, *interval) else { return };
        // While the routes are catching up, the load says nothing about the weights.
        if routing.fabric.rib.is_busy() || !routing.fib.forwards_as_wanted() {
            return;
        }
        let mut by_spine: BTreeMap<RouterId, Vec<Reading>> = BTreeMap::new();
        for (&(_, spine), reading) in self.links.iter().zip(readings) {
            by_spine.entry(spine).or_default().push(reading);
        }
        self.readings =
            by_spine.into_iter().map(|(spine, all)| (spine, Reading::mean(&all))).collect();
        for (spine, outcome) in self.controller.observe(&self.readings) {
            let link = self.links.iter().find(|link| link.1 == spine);
            let text = match outcome {
                Outcome::Spread => {
                    "the link is full, so its traffic also takes the non-minimal paths"
                }
                Outcome::NoGain => "the link is full, but the non-minimal paths carry no more",
                Outcome::Minimal => "the link carries all its traffic again",
            };
            actions.note(Topic::Steering, link.map(|link| neighbors[link.0].name.as_str()), text);
        }
        self.hand_over_weights(&mut routing.fabric.rib);
    }

    fn hand_over_weights(&mut self, rib: &mut Rib) {
        let weights = self.controller.weights();
        if weights != self.weights {
            let changed =
                self.links.iter().filter(|(_, it)| weights.get(it) != self.weights.get(it));
            rib.set_direct_weights(weights.clone(), &Vec::from_iter(changed.map(|link| link.0)));
            self.weights = weights;
            self.changes += 1;
        }
    }

    pub fn status(
        &self,
        config: &Config,
        neighbors: &Neighbors,
        fib: &Fib,
    ) -> Option<api::Dragonfly> {
        let routing = config.dragonfly?.routing;
        let link = |neighbor: &Neighbor| {
            let spine = self.links.iter().find(|link| link.0 == neighbor.id).map(|link| link.1);
            api::GlobalLink {
                neighbor: neighbor.name.clone(),
                load_percent: spine
                    .and_then(|it| Some((self.readings.get(&it)?.load * 100.0).round() as u64)),
                direct_weight: match routing {
                    GlobalRouting::Spread => Some(SPREAD_WEIGHT),
                    _ => spine.and_then(|it| self.weights.get(&it).copied()),
                },
            }
        };
        Some(api::Dragonfly {
            routing,
            minimal_routes: fib.route_count(|table| table == Table::Minimal),
            weight_changes: self.changes,
            links: global(neighbors).filter(|it| it.has_routes()).map(link).collect(),
        })
    }
}

/// Adaptive routing needs to know each link's speed.
pub(super) fn warning(config: &Config, neighbors: &Neighbors) -> Option<String> {
    config.dragonfly.filter(|it| it.routing == GlobalRouting::Adaptive)?;
    let unknown = global(neighbors).find(|it| it.is_established() && it.bandwidth().is_none())?;
    Some(format!(
        "{} has no known speed, so its traffic is never spread: give it a `bandwidth`",
        unknown.name
    ))
}
