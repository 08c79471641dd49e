//! Draining the node or one neighbour (RFC 8326).

use std::time::Duration;

use super::Speaker;
use super::event::{Drains, Topic};
use super::neighbor::Neighbor;
use crate::control::api::Drain;
use crate::types::{NeighborId, Time};

/// A detour takes up to three settle times to appear, and other routers are slower than we are.
const QUIET_SETTLE_TIMES: u32 = 5;
const SHORTEST_QUIET: Duration = Duration::from_millis(500);
/// Unrelated churn cannot keep a drain from finishing for more than this many quiet times.
const MAX_QUIET_TIMES: u32 = 20;

/// A drain that the fabric may not have acted on yet.
#[derive(Default)]
pub(super) struct Draining {
    /// When every neighbour had been told.
    told: Option<Time>,
}

impl Speaker {
    /// Drains or undrains one neighbour, or else the node.
    pub fn drain(
        &mut self,
        now: Time,
        neighbor: Option<&str>,
        drained: bool,
    ) -> Result<(), String> {
        // A drain can outlive its neighbour, and must still be possible to lift.
        if let Some(name) = neighbor.filter(|name| !drained && self.neighbors.named(name).is_err())
            && self.drains.neighbors.remove(name)
        {
            return Ok(());
        }
        let id = neighbor.map(|name| self.neighbors.named(name)).transpose()?;
        let configured = id.map_or(self.config.drained, |id| self.neighbors[id].settings.drained);
        if configured && !drained {
            return Err("the config says `drained: true`: change it there, and reload".into());
        }
        let name = id.and_then(|id| self.name(id));
        let changed = match name.clone() {
            None => std::mem::replace(&mut self.drains.node, drained) != drained,
            Some(name) if drained => self.drains.neighbors.insert(name),
            Some(name) => self.drains.neighbors.remove(&name),
        };
        if changed {
            self.note(Topic::Drain, name, if drained { "draining" } else { "undrained" }.into());
            id.into_iter().for_each(|id| self.recheck(id));
            for id in self.neighbors.ids(|_| true) {
                self.update_terms(id);
            }
        }
        if changed && drained {
            self.begin_draining(now);
        }
        Ok(())
    }

    /// The drains that were ordered by command.
    pub fn drains(&self) -> &Drains {
        &self.drains
    }

    pub(super) fn begin_draining(&mut self, now: Time) {
        (self.draining, self.last_update) = (Some(Draining::default()), now);
    }

    pub(super) fn is_node_drained(&self) -> bool {
        self.config.drained || self.drains.node
    }

    pub(super) fn is_neighbor_drained(&self, id: NeighborId) -> bool {
        let neighbor = &self.neighbors[id];
        neighbor.settings.drained || self.drains.neighbors.contains(&neighbor.name)
    }

    pub(super) fn drain_state(&self, drained: bool) -> Drain {
        match (drained, &self.draining) {
            (false, _) => Drain::Off,
            (true, Some(_)) => Drain::Draining,
            (true, None) => Drain::Drained,
        }
    }

    /// BGP has no word for "I have moved my traffic", so a drain is done once all were told, our
    /// own kernel has followed, and the neighbours have stopped reacting.
    pub(super) fn drain_deadline(&self) -> Option<Time> {
        let told = self.draining.as_ref()?.told?;
        let quiet = (self.config.settle_time * QUIET_SETTLE_TIMES).max(SHORTEST_QUIET);
        Some((self.last_update.max(told) + quiet).min(told + quiet * MAX_QUIET_TIMES))
    }

    pub(super) fn advance_drain(&mut self, now: Time) {
        if self.drain_deadline().is_some_and(|at| at <= now) {
            self.draining = None;
            self.note(Topic::Drain, None, "the neighbours have had time to move away".into());
        }
        let has_been_told = |(id, neighbor): (NeighborId, &Neighbor)| match neighbor.up {
            Some(_) => self.rib.is_reviewed(id),
            // One that is restarting goes on forwarding through us until it is back.
            None => {
                neighbor.stale_until.is_none()
                    || !(self.is_node_drained() || self.is_neighbor_drained(id))
            }
        };
        if self.draining.as_ref().is_some_and(|draining| draining.told.is_none())
            && self.is_selecting()
            && self.rib.adoption().waiting_count() == 0
            && !self.fib.has_routes_to_write()
            && self.neighbors.iter().all(has_been_told)
        {
            self.draining = Some(Draining { told: Some(now) });
        }
    }
}
