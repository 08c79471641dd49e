//! Starting, exiting, and graceful restart (RFC 4724, RFC 8538) as restarter and as helper.

use std::time::Duration;

use super::Speaker;
use super::event::{Action, Exit, Topic};
use super::neighbor::Neighbor;
use crate::config::Role;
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
    /// Forwarding on adopted routes, while the neighbours send their tables again.
    Resuming,
    Running,
    Stopping,
    Restarting,
}

impl Phase {
    pub fn is_exiting(self) -> bool {
        matches!(self, Phase::Stopping | Phase::Restarting)
    }
}

impl Speaker {
    pub(super) fn begin(&mut self) {
        if self.rib.adoption().waiting_count() > 0 {
            self.phase = Phase::Resuming;
            self.rib.start_aggregating();
        }
        // The state file is no guide here, since a stop on a full disk cannot be recorded.
        self.holding_default = !self.fib.has_entries()
            && self.config.neighbors.iter().any(|neighbor| neighbor.default_originate);
        if self.warm {
            let text = format!("resuming on {} routes in the kernel", self.fib.route_count());
            self.note(Topic::Restart, None, text);
        }
    }

    pub(super) fn is_restarting(&self) -> bool {
        self.warm && matches!(self.phase, Phase::Cold | Phase::Resuming)
    }

    pub(super) fn restart_capability(
        &self,
        families: PerFamily<bool>,
        was_up: bool,
    ) -> Option<GracefulRestart> {
        Some(GracefulRestart {
            restarting: self.is_restarting() && !was_up,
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
            _ => (WARM_WAIT.min(deferral), deferral + COLD_WAIT),
        };
        (self.started + absent, self.started + any)
    }

    pub(super) fn phase_deadline(&self) -> Option<Time> {
        let (absent, any) = self.start_limits();
        let starting = matches!(self.phase, Phase::Cold | Phase::Resuming);
        starting.then_some(if self.awaiting_absent { absent } else { any })
    }

    pub(super) fn advance_phase(&mut self, now: Time) {
        if self.phase_deadline().is_none() {
            return;
        }
        let (absent, any) = self.start_limits();
        self.awaiting_absent = now < absent;
        if self.phase == Phase::Resuming {
            self.release_adopted_gateways();
        }
        if now < any && self.is_waiting() {
            return;
        }
        if self.warm {
            let text = format!("resumed, and removing {} stale routes", self.rib.end_adoption());
            self.note(Topic::Restart, None, text);
        }
        if std::mem::replace(&mut self.phase, Phase::Running) == Phase::Cold {
            self.rib.start_aggregating();
        }
        for id in self.neighbors.ids(|_| true) {
            self.update_session_settings(id);
        }
    }

    pub(super) fn default_deadline(&self) -> Option<Time> {
        let wait = if self.awaiting_absent { COLD_WAIT } else { WARM_WAIT };
        self.holding_default.then_some(self.started + wait)
    }

    /// Begins to originate the default route once the kernel has the routes from above. Before
    /// that, a host with a second leaf would send us packets that we could only drop.
    pub(super) fn release_default(&mut self, now: Time) {
        if !self.holding_default {
            return;
        }
        self.awaiting_absent = now < self.started + COLD_WAIT;
        let is_awaited = |(_, neighbor): (_, &Neighbor)| {
            neighbor.settings.role != Role::Downlink
                && neighbor.up.as_ref().map_or(self.may_yet_connect(neighbor), |up| !up.complete)
        };
        let is_ready = self.rib.has_offered_all() && !self.neighbors.iter().any(is_awaited);
        if is_ready || now >= self.started + WARM_WAIT {
            self.holding_default = false;
            self.neighbors.ids(|_| true).into_iter().for_each(|id| self.update_terms(id));
        }
    }

    fn may_yet_connect(&self, neighbor: &Neighbor) -> bool {
        let is_cabled = neighbor.link.is_ok() || neighbor.discovery.from.is_some();
        is_cabled && self.awaiting_absent
    }

    fn is_waiting(&self) -> bool {
        let has_more_to_say = match self.phase {
            Phase::Cold => !self.rib.has_offered_all(),
            _ => self.rib.adoption().waiting_count() > 0 || !self.owed_end_of_rib.is_empty(),
        };
        has_more_to_say || self.neighbors.iter().any(|(_, neighbor)| self.waits_for(neighbor))
    }

    /// Whether the start-up still expects routes from the neighbour.
    pub(super) fn waits_for(&self, neighbor: &Neighbor) -> bool {
        if self.phase == Phase::Cold && neighbor.settings.role != Role::Downlink
            || neighbor.liveness.has_failed()
        {
            return false;
        }
        match (&neighbor.up, &neighbor.agreed) {
            // One that knows graceful restart will send End-of-RIB. Its silence only means that it
            // is waiting for somebody else.
            (Some(up), Some(agreed))
                if self.phase == Phase::Resuming && agreed.graceful_restart.is_some() =>
            {
                up.awaited.any()
            }
            (Some(up), _) => !up.complete,
            (None, Some(_)) => neighbor.stale_until.is_some(),
            (None, None) => self.may_yet_connect(neighbor),
        }
    }

    pub(super) fn phase_allows_end_of_rib(&self, id: NeighborId) -> bool {
        match self.phase {
            Phase::Cold | Phase::Stopping | Phase::Restarting => false,
            // It makes the helper drop whatever we have not repeated, detours and aggregates too.
            // What we forward to the neighbour itself we never offered it, and waiting for that
            // would be a deadlock if it is restarting as well.
            Phase::Resuming => {
                self.rib.held_count(id) == 0
                    && self.rib.has_offered_all()
                    && self.rib.adoption().waits_only_through(|it| self.may_be_at(id, it))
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
            let advertised = self.neighbors.iter().filter_map(|(_, it)| it.discovery.from);
            self.actions.extend(advertised.map(|(port, _)| Action::StopDiscovery(port)));
            for (id, _) in self.rib.prefixes.iter() {
                self.fib.set(now, id, None);
            }
            self.configure_side_tables(now);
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
