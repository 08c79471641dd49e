//! Starting, exiting, and graceful restart (RFC 4724, RFC 8538) as restarter and as helper.

use std::time::Duration;

use super::Speaker;
use super::event::{Exit, Topic};
use super::neighbor::Neighbor;
use crate::config::{Peer, Role};
use crate::session::{Cause, Negotiated};
use crate::types::{Family, NeighborId, PerFamily, Time};
use crate::wire::{ErrorCode, GracefulRestart, Notification};

/// How long a neighbour whose port is up is given to connect, after a cold and a warm start.
const COLD_WAIT: Duration = Duration::from_secs(3);
const WARM_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Waiting to hear from the downlinks. Until then we send no End-of-RIB, so nobody sends us
    /// detours for what is about to arrive, and no aggregate.
    Cold,
    /// Forwarding on the adopted routes, and selecting nothing until the neighbours have spoken.
    Deferring,
    /// Selecting again, but the adopted routes stay until restarting neighbours have spoken too.
    Recovering,
    Running,
    Stopping,
    Restarting,
}

impl Phase {
    pub fn is_exiting(self) -> bool {
        matches!(self, Phase::Stopping | Phase::Restarting)
    }

    pub fn is_resuming(self) -> bool {
        matches!(self, Phase::Deferring | Phase::Recovering)
    }
}

impl Speaker {
    pub(super) fn begin(&mut self) {
        if self.warm {
            self.phase = Phase::Deferring;
            let text = format!("resuming on {} routes in the kernel", self.fib.route_count());
            self.note(Topic::Restart, None, text);
        }
    }

    pub(super) fn restart_capability(
        &self,
        families: PerFamily<bool>,
        was_up: bool,
    ) -> Option<GracefulRestart> {
        Some(GracefulRestart {
            restarting: self.phase.is_resuming() && !was_up,
            notification: true,
            restart_time: self.config.graceful_restart?.restart_time.as_secs() as u16,
            families,
            forwarding: if self.warm || was_up { families } else { PerFamily::default() },
        })
    }

    /// When the start-up stops waiting for absent neighbours, and when for any.
    fn start_limits(&self) -> (Time, Time) {
        let timers = self.config.graceful_restart.unwrap_or_default();
        // It has to end well before the helpers give up on us.
        let deferral = timers.selection_deferral.min(timers.restart_time / 2);
        let (absent, any) = match self.phase {
            Phase::Cold => (COLD_WAIT, WARM_WAIT),
            Phase::Deferring => (WARM_WAIT.min(deferral), deferral),
            _ => (WARM_WAIT.min(deferral), deferral + COLD_WAIT),
        };
        (self.started + absent, self.started + any)
    }

    pub(super) fn phase_deadline(&self) -> Option<Time> {
        let (absent, any) = self.start_limits();
        let starting = self.phase == Phase::Cold || self.phase.is_resuming();
        starting.then_some(if self.awaiting_absent { absent } else { any })
    }

    pub(super) fn advance_phase(&mut self, now: Time) {
        while self.phase_deadline().is_some() {
            let (absent, any) = self.start_limits();
            self.awaiting_absent = now < absent;
            if now < any && self.is_waiting() {
                return;
            }
            if self.phase == Phase::Recovering {
                let text = format!("resumed, and removing {} stale routes", self.rib.sweep());
                self.note(Topic::Restart, None, text);
            } else {
                self.rib.start_aggregating();
            }
            self.phase = match self.phase {
                Phase::Deferring => Phase::Recovering,
                _ => Phase::Running,
            };
            self.configure_pins(now);
            for id in self.neighbors.ids(|_| true) {
                self.update_session_settings(id);
            }
        }
    }

    fn is_waiting(&self) -> bool {
        let waits_for_range = |peer: &Peer| {
            let Peer::Range { prefix, .. } = peer else { return false };
            self.fib.uses(|gateway| {
                let is_back = |it: &Neighbor| it.peer == Peer::Address(gateway.address);
                prefix.contains(&gateway.address) && self.neighbors.find(is_back).is_none()
            })
        };
        let still_sending = self.rib.is_busy() || !self.owed_end_of_rib.is_empty();
        self.neighbors.iter().any(|(_, neighbor)| self.waits_for(neighbor))
            || self.phase == Phase::Cold && !self.rib.has_offered_all()
            || self.phase == Phase::Recovering && still_sending
            || self.phase == Phase::Deferring
                && self.awaiting_absent
                && self.config.neighbors.iter().any(|it| waits_for_range(&it.peer))
    }

    fn waits_for(&self, neighbor: &Neighbor) -> bool {
        if self.phase == Phase::Cold && neighbor.settings.role != Role::Downlink {
            return false;
        }
        let (Some(up), Some(agreed)) = (&neighbor.up, &neighbor.agreed) else {
            let cabled = neighbor.link.is_ok() || neighbor.discovery.from.is_some();
            return cabled && self.awaiting_absent;
        };
        match (self.phase, agreed.graceful_restart) {
            // It is waiting for us in turn (RFC 4724 4.1).
            (Phase::Deferring, Some(theirs)) if theirs.restarting => false,
            (Phase::Deferring | Phase::Recovering, Some(_)) => up.awaited.any(),
            _ => !up.complete,
        }
    }

    pub(super) fn phase_allows_end_of_rib(&self, id: NeighborId) -> bool {
        match self.phase {
            Phase::Cold | Phase::Deferring | Phase::Stopping | Phase::Restarting => false,
            // It makes the helper drop whatever we have not repeated, detours and aggregates too.
            // So it also waits for the tables of other neighbours that say they are restarting,
            // as FRR does for two minutes after any start.
            Phase::Recovering => {
                let is_sending = |it: &Neighbor| it.up.as_ref().is_some_and(|up| !up.complete);
                self.rib.held_count(id) == 0
                    && self.rib.has_offered_all()
                    && !self.neighbors.iter().any(|(other, it)| other != id && is_sending(it))
            }
            Phase::Running => true,
        }
    }

    /// Ends every session. Go on driving the speaker until [`Speaker::is_finished`].
    pub fn exit(&mut self, now: Time, exit: Exit) {
        let cause = match &exit {
            Exit::Stop { reason } => {
                self.phase = Phase::Stopping;
                let shutdown = Notification::with_text(ErrorCode::ADMINISTRATIVE_SHUTDOWN, reason);
                Cause::Sent(shutdown.hard_reset())
            }
            Exit::Restart if self.phase.is_exiting() => return,
            Exit::Restart => {
                self.phase = Phase::Restarting;
                Cause::Dropped("restarting".into())
            }
        };
        for id in self.neighbors.ids(|_| true) {
            // BFD first, so that no neighbour takes the silence that follows for a dead link.
            self.update_bfd(id);
            self.neighbors[id].session.stop(now, cause.clone());
            self.drive(now, id);
        }
        if self.phase == Phase::Stopping {
            for (id, _) in self.rib.prefixes.iter() {
                self.fib.set(now, id, None);
            }
            self.configure_pins(now);
            self.plan_kernel(now);
        }
    }

    pub fn is_finished(&self) -> bool {
        match self.phase {
            Phase::Stopping => {
                self.askers.is_empty() && self.fibs().all(|fib| fib.is_idle() && !fib.has_entries())
            }
            Phase::Restarting => self.askers.is_empty(),
            _ => false,
        }
    }

    /// The session is down, but the neighbour has asked us to go on forwarding to it.
    pub(super) fn restart_began(&mut self, now: Time, id: NeighborId, cause: &Cause) {
        let neighbor = &mut self.neighbors[id];
        let agreed = neighbor.agreed.as_ref();
        let theirs = agreed.and_then(|it| it.graceful_restart).unwrap_or_default();
        let wait = Duration::from_secs(theirs.restart_time.into());
        // Paths that are stale already survive a second restart only under RFC 8538, and then
        // no longer than they would have.
        if !agreed.is_some_and(|it| it.graceful_notification) {
            self.rib.expire_stale(id, PerFamily([true; 2]));
            (neighbor.stale_until, neighbor.stale_limit) = (None, None);
        }
        neighbor.stale_until =
            Some(neighbor.stale_until.map_or(now + wait, |it| it.min(now + wait)));
        self.rib.mark_stale(id, theirs.families);
        self.rib.suspend_offering(id);
        let text = format!("down: {cause}; its routes are kept for up to {} s", wait.as_secs());
        self.warn(Topic::Session, self.name(id), text);
    }

    /// A session has come up, which may be the return of a restarting neighbour.
    pub(super) fn restart_ended(&mut self, now: Time, id: NeighborId, agreed: &Negotiated) {
        let neighbor = &mut self.neighbors[id];
        if neighbor.stale_until.is_none() {
            return;
        }
        let same = neighbor.agreed.as_ref().is_some_and(|old| old.asn == agreed.asn);
        let theirs = agreed.graceful_restart.filter(|_| same).unwrap_or_default();
        let kept = PerFamily::from_fn(|it| agreed.families[it] && theirs.forwarding[it]);
        if kept.any() {
            let until = now + self.config.graceful_restart.unwrap_or_default().stale_time;
            // Coming and going must not keep the same paths alive for ever.
            neighbor.stale_until = Some(*neighbor.stale_limit.get_or_insert(until));
            self.rib.expire_stale(id, PerFamily::from_fn(|family| !kept[family]));
        } else {
            self.drop_paths(now, id);
            self.note(Topic::Restart, self.name(id), "it did not keep forwarding".into());
        }
    }

    pub(super) fn end_of_rib_received(&mut self, id: NeighborId, family: Family) {
        let neighbor = &mut self.neighbors[id];
        let Some(up) = neighbor.up.as_mut().filter(|up| up.awaited[family]) else { return };
        up.awaited[family] = false;
        self.rib.expire_stale(id, PerFamily::from_fn(|other| other == family));
        if !up.awaited.any() {
            neighbor.stale_limit = None;
            if neighbor.stale_until.take().is_some() {
                self.note(Topic::Restart, self.name(id), "it has finished restarting".into());
            }
            self.mark_complete(id);
        }
    }

    pub(super) fn restart_expired(&mut self, now: Time, id: NeighborId) {
        let neighbor = &mut self.neighbors[id];
        (neighbor.stale_until, neighbor.stale_limit) = (None, None);
        let text = if neighbor.up.is_some() {
            self.rib.expire_stale(id, PerFamily([true; 2]));
            "it sent no End-of-RIB in time, so its stale routes are removed"
        } else {
            self.drop_paths(now, id);
            "it did not return in time, so its routes are removed"
        };
        self.warn(Topic::Restart, self.name(id), text.into());
        self.update_steering(now);
    }
}
