//! What BFD means for a BGP session (RFC 5882).
//!
//! Only a failure counts: BFD that never came up, or that was shut down, says nothing about the
//! path. After a failure the session may come up again, since some routers start BFD only then,
//! but no route passes either way until BFD is up too.

use super::Speaker;
use super::event::{Action, BfdChange, BfdTimers, Endpoints, Topic};
use super::sessions::cease;
use crate::types::{NeighborId, Time};
use crate::wire::ErrorCode;

#[derive(Default)]
pub(super) struct Liveness {
    pub running: Option<(Endpoints, BfdTimers)>,
    pub last: Option<BfdChange>,
}

impl Liveness {
    pub fn has_failed(&self) -> bool {
        self.last == Some(BfdChange::Failed)
    }
}

impl Speaker {
    /// BFD runs from the moment that the neighbour's address is known, since other routers start
    /// BGP only once BFD is up.
    pub(super) fn update_bfd(&mut self, id: NeighborId) {
        let neighbor = &mut self.neighbors[id];
        let timers =
            neighbor.settings.bfd.filter(|_| !neighbor.retired && !self.phase.is_exiting());
        let timers =
            timers.map(|it| BfdTimers { interval: it.interval, multiplier: it.multiplier });
        let wanted = neighbor.link.as_ref().ok().copied().zip(timers);
        let old = std::mem::replace(&mut neighbor.liveness.running, wanted);
        if let Some((ends, _)) = old.filter(|old| wanted.is_none_or(|new| new.0 != old.0)) {
            self.actions.push_back(Action::StopBfd(ends));
            self.set_liveness(id, None);
        }
        if let Some((ends, timers)) = wanted.filter(|_| wanted != old) {
            self.actions.push_back(Action::StartBfd(ends, timers));
        }
    }

    pub(super) fn bfd_changed(&mut self, now: Time, ends: Endpoints, change: BfdChange) {
        let found = self.neighbors.find(|it| it.liveness.running.is_some_and(|it| it.0 == ends));
        let Some(id) = found else { return };
        self.set_liveness(id, Some(change));
        match change {
            BfdChange::Up => self.note(Topic::Bfd, self.name(id), "up".into()),
            BfdChange::AdminDown => {
                self.note(Topic::Bfd, self.name(id), "shut down by the neighbour".into());
            }
            BfdChange::Failed => {
                self.drop_paths(now, id);
                self.warn(Topic::Bfd, self.name(id), "down: the path has failed".into());
                self.neighbors[id].session.reset(now, cease(ErrorCode::BFD_DOWN));
                self.drive(now, id);
            }
        }
    }

    pub(super) fn set_liveness(&mut self, id: NeighborId, change: Option<BfdChange>) {
        let liveness = &mut self.neighbors[id].liveness;
        let had_failed = liveness.has_failed();
        liveness.last = change;
        if had_failed && !liveness.has_failed() {
            self.recheck(id);
            self.update_terms(id);
        }
    }
}
