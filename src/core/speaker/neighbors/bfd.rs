//! What BFD means for a BGP session (RFC 5882).
//!
//! Only a failure counts: BFD that never came up, or that was shut down, says nothing about the
//! path. After a failure the session may come up again, since some routers start BFD only then,
//! but no route passes either way until BFD is up too.

use crate::bfd::{BfdChange, BfdTimers};
use crate::settings;
use crate::speaker::actions::Actions;
use crate::speaker::event::Action;
use crate::types::Endpoints;

#[derive(Default)]
pub struct BfdClient {
    running: Option<(Endpoints, BfdTimers)>,
    /// The latest news of that session.
    pub(super) last: Option<BfdChange>,
    /// It has just failed. If the neighbor's kernel still answers, the link is not the cause.
    pub awaits_echo: bool,
}

impl BfdClient {
    pub fn has_failed(&self) -> bool {
        self.last == Some(BfdChange::Failed)
    }

    pub fn is_up(&self) -> bool {
        self.last == Some(BfdChange::Up)
    }

    pub fn runs_between(&self, ends: Endpoints) -> bool {
        self.running.is_some_and(|(running, _)| running == ends)
    }

    /// Starts, changes or stops the BFD session. It runs from the moment that the neighbor's
    /// address is known, since other routers start BGP only once BFD is up.
    pub(super) fn set(
        &mut self,
        ends: Option<Endpoints>,
        settings: &settings::Neighbor,
        actions: &mut Actions,
    ) {
        let timers = settings.bfd.map(|settings::Bfd { interval, multiplier }| BfdTimers {
            interval,
            multiplier,
            measures_loss: settings.quarantine,
        });
        let wanted = ends.zip(timers);
        if wanted == self.running {
            return;
        }
        if let Some((old, _)) = self.running
            && wanted.is_none_or(|(new, _)| new != old)
        {
            actions.push(Action::StopBfd(old));
            self.last = None;
        }
        if let Some((ends, timers)) = wanted {
            actions.push(Action::StartBfd(ends, timers));
        }
        self.running = wanted;
    }
}
