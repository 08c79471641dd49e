//! Runs each neighbour's session, and acts when it comes up or goes down.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use super::Speaker;
use super::event::{Action, ConnectionId, Topic};
use super::neighbor::{Neighbor, Up};
use crate::config::{self, Peer};
use crate::control::api::same_host;
use crate::rib::{Sender, Terms};
use crate::session::{self, Cause, ConnectionKey, Event, Negotiated, Session, State};
use crate::types::{NeighborId, PerFamily, Time};
use crate::wire::{Capabilities, ErrorCode, Notification, RefreshKind};

/// A neighbour that sends no End-of-RIB is taken to be done after this much silence.
const SILENCE: Duration = Duration::from_secs(3);
/// One that never falls silent is given this long.
const LONGEST_FIRST_UPDATE: Duration = Duration::from_secs(60);

/// A dynamic neighbour that dials again within this time is still known to have failed BFD.
const BFD_MEMORY: Duration = Duration::from_secs(60);

/// A Cease after which neither side keeps the other's routes.
pub(super) fn cease(code: ErrorCode) -> Cause {
    Cause::Sent(Notification::from(code).hard_reset())
}

impl Neighbor {
    fn complete_at(&self) -> Option<Time> {
        let up = self.up.as_ref().filter(|up| !up.complete)?;
        Some((up.last_update + SILENCE).min(self.since + LONGEST_FIRST_UPDATE))
    }

    /// When a dynamic neighbour that has nothing left to wait for gives up its place.
    fn forget_at(&self) -> Option<Time> {
        let needed = self.session.state() > State::Active
            || self.stale_until.or(self.barred_until).is_some();
        let memory = if self.liveness.has_failed() { BFD_MEMORY } else { Duration::ZERO };
        (self.is_dynamic() && !self.retired && !needed).then(|| self.since + memory)
    }

    fn next_deadline(&self) -> Option<Time> {
        let deadlines = [self.session.next_deadline(), self.stale_until, self.barred_until];
        deadlines.into_iter().chain([self.complete_at(), self.forget_at()]).flatten().min()
    }
}

impl Speaker {
    pub(super) fn add_neighbor(
        &mut self,
        now: Time,
        peer: Peer,
        settings: Rc<config::Neighbor>,
        called_at: Option<IpAddr>,
    ) -> NeighborId {
        let session_settings = self.session_settings(&peer, &settings, false);
        let session = Session::new(session_settings, self.neighbors.next_serial(), self.seed);
        let id = self.neighbors.insert(Neighbor::new(now, peer, settings, session));
        self.neighbors[id].session_local = called_at;
        self.rib.add_neighbor(id);
        self.relocate(now, id);
        id
    }

    /// Ends the neighbour's session for good.
    pub(super) fn retire(&mut self, now: Time, id: NeighborId) {
        let neighbor = &mut self.neighbors[id];
        neighbor.retired = true;
        neighbor.session.stop(now, cease(ErrorCode::PEER_DECONFIGURED));
        self.drive(now, id);
        self.drop_paths(now, id);
        self.update_discovery(id);
        self.update_bfd(id);
    }

    fn session_settings(
        &self,
        peer: &Peer,
        settings: &config::Neighbor,
        was_up: bool,
    ) -> session::Settings {
        let config::Timers { keepalive, hold, connect_retry, send_hold } = settings.timers;
        let over_ipv4 = matches!(peer, Peer::Address(address) if address.is_ipv4());
        session::Settings {
            asn: self.config.asn,
            router_id: self.config.router_id,
            remote_asn: settings.remote_asn,
            passive: settings.passive || matches!(settings.peer, Peer::Range { .. }),
            keepalive,
            hold,
            connect_retry,
            send_hold,
            capabilities: Capabilities {
                families: settings.families,
                four_byte_asn: true,
                extended_next_hop: !over_ipv4,
                extended_message: true,
                route_refresh: true,
                enhanced_route_refresh: false,
                graceful_restart: self.restart_capability(settings.families, was_up),
                hostname: Some(self.config.name.clone()),
            },
        }
    }

    /// Applies to the OPENs that are sent from now on.
    pub(super) fn update_session_settings(&mut self, id: NeighborId) {
        let neighbor = &self.neighbors[id];
        let settings =
            self.session_settings(&neighbor.peer, &neighbor.settings, neighbor.agreed.is_some());
        self.neighbors[id].session.settings = settings;
    }

    pub(super) fn with_session(
        &mut self,
        now: Time,
        connection: ConnectionId,
        act: impl FnOnce(&mut Session, ConnectionKey),
    ) {
        if let Some(neighbor) = self.neighbors.get_mut(connection.neighbor) {
            act(&mut neighbor.session, connection.key());
            self.drive(now, connection.neighbor);
        }
    }

    /// Handles all that the session has to tell. Call it after anything was done to the session.
    pub(super) fn drive(&mut self, now: Time, id: NeighborId) {
        while let Some(event) = self.neighbors[id].session.poll(now) {
            let connection = |key| ConnectionId::new(id, key);
            match event {
                Event::Dial(key) => {
                    let link = self.neighbors[id].link.as_ref().ok();
                    self.actions.extend(link.map(|&link| Action::Dial(connection(key), link)));
                }
                Event::Writable(key) => self.actions.push_back(Action::Writable(connection(key))),
                Event::Close(key, last) => {
                    self.actions.push_back(Action::Close(connection(key), last))
                }
                Event::Established(key, agreed) => self.session_up(now, id, key, *agreed),
                Event::Update(update) => self.update_received(now, id, &update),
                Event::RouteRefresh(refresh) if refresh.kind == RefreshKind::Request => {
                    self.rib.resend(id, PerFamily::from_fn(|family| family == refresh.family));
                }
                Event::RouteRefresh(_) => {}
                Event::Down { cause, graceful } => self.session_down(now, id, &cause, graceful),
                Event::Failed(cause) if cause.code().is_some() => {
                    self.warn(Topic::Session, self.name(id), format!("cannot come up: {cause}"));
                }
                Event::Failed(_) => {}
            }
        }
        let forget_at = self.neighbors[id].forget_at().filter(|_| !self.phase.is_exiting());
        if forget_at.is_some_and(|at| at <= now) {
            return self.retire(now, id);
        }
        self.schedule(id);
    }

    /// A deadline that has moved later, as the hold timer's does with each message, is left to
    /// fire early.
    pub(super) fn schedule(&mut self, id: NeighborId) {
        let neighbor = &mut self.neighbors[id];
        let Some(deadline) = neighbor.next_deadline().filter(|_| !self.phase.is_exiting()) else {
            return;
        };
        if neighbor.scheduled.is_none_or(|scheduled| deadline < scheduled) {
            if let Some(old) = neighbor.scheduled.replace(deadline) {
                self.timers.remove(&(old, id));
            }
            self.timers.insert((deadline, id));
        }
    }

    pub(super) fn neighbor_timer(&mut self, now: Time, id: NeighborId) {
        let Some(neighbor) = self.neighbors.get_mut(id) else { return };
        neighbor.scheduled = None;
        neighbor.session.tick(now);
        if neighbor.barred_until.take_if(|at| *at <= now).is_some() {
            self.readmit(now, id);
        }
        if self.neighbors[id].complete_at().is_some_and(|at| at <= now) {
            self.mark_complete(id);
        }
        if self.neighbors[id].stale_until.is_some_and(|at| at <= now) {
            self.restart_expired(now, id);
        }
        self.drive(now, id);
    }

    pub(super) fn readmit(&mut self, now: Time, id: NeighborId) {
        let neighbor = &mut self.neighbors[id];
        neighbor.barred_until = None;
        if neighbor.link.is_ok() && !neighbor.retired && !self.phase.is_exiting() {
            neighbor.session.start(now);
        }
    }

    pub(super) fn mark_complete(&mut self, id: NeighborId) {
        if let Some(up) = &mut self.neighbors[id].up {
            up.complete = true;
            self.rib.allow_detours(id);
        }
    }

    fn session_up(&mut self, now: Time, id: NeighborId, key: ConnectionKey, agreed: Negotiated) {
        let neighbor = &mut self.neighbors[id];
        let Ok(link) = &mut neighbor.link else { return };
        // It may have called another of our addresses than we would have dialled from.
        if let Some((_, local)) = neighbor.called_at.filter(|(call, _)| *call == key) {
            link.local = local;
        }
        neighbor.session_local = Some(link.local);
        let link = *link;
        self.update_bfd(id);
        self.restart_ended(now, id, &agreed);
        let neighbor = &mut self.neighbors[id];
        let sender = Sender {
            role: neighbor.settings.role,
            internal: agreed.asn == self.config.asn,
            router_id: agreed.router_id,
            address: link.remote,
            port: link.port,
        };
        neighbor.up = Some(Up {
            key,
            sender: Rc::new(sender),
            next_hops: PerFamily::default(),
            awaited: agreed.families,
            complete: false,
            last_update: now,
            writable: false,
        });
        neighbor.since = now;
        neighbor.discovery.warned_of_second = false;
        let host = agreed.hostname.clone();
        let expected = neighbor.settings.expect_host.clone();
        let text = format!(
            "up with {}, AS {}",
            host.clone().unwrap_or(link.remote.to_string()),
            agreed.asn
        );
        neighbor.agreed = Some(agreed);

        self.note(Topic::Session, self.name(id), text);
        if let Some((expected, found)) = expected.zip(host).filter(|(a, b)| !same_host(a, b)) {
            self.warn(Topic::Link, self.name(id), format!("expected {expected}, found {found}"));
        }
        self.update_session_settings(id);
        // With no next hops recorded yet, this sends it everything.
        self.update_terms(id);
        self.owed_end_of_rib.insert(id);
        // Offers that changed during its restart have been waiting for a connection.
        self.wake(id);
        self.update_steering(now);
    }

    fn session_down(&mut self, now: Time, id: NeighborId, cause: &Cause, graceful: bool) {
        let neighbor = &mut self.neighbors[id];
        if neighbor.up.take().is_none() {
            return;
        }
        neighbor.since = now;
        self.owed_end_of_rib.remove(&id);
        if self.phase.is_exiting() {
            return;
        }
        if graceful {
            self.restart_began(now, id, cause);
        } else {
            self.drop_paths(now, id);
            self.warn(Topic::Session, self.name(id), format!("down: {cause}"));
        }
        self.solicit(id);
        self.update_steering(now);
    }

    /// Tells the RIB what the neighbour may be offered, after anything that bears on it.
    pub(super) fn update_terms(&mut self, id: NeighborId) {
        let drained = self.is_node_drained() || self.is_neighbor_drained(id);
        let neighbor = &mut self.neighbors[id];
        let (Some(agreed), Ok(link)) = (&neighbor.agreed, &neighbor.link) else { return };
        if neighbor.liveness.has_failed() || neighbor.up.is_none() && self.rib.terms(id).is_none() {
            return;
        }
        let before = neighbor.up.as_ref().map(|up| up.next_hops).unwrap_or_default();
        let next_hops = self.ports.own_next_hops(*link, agreed.extended_next_hop, before);
        let terms = Terms {
            settings: neighbor.settings.clone(),
            asn: agreed.asn,
            internal: agreed.asn == self.config.asn,
            families: PerFamily::from_fn(|it| agreed.families[it] && next_hops[it].is_some()),
            drained,
            default_originate: neighbor.settings.default_originate && !self.holding_default,
        };
        self.rib.set_terms(id, terms);
        if let Some(up) = &mut neighbor.up {
            let old = std::mem::replace(&mut up.next_hops, next_hops);
            if old != next_hops {
                self.rib.resend(id, PerFamily::from_fn(|it| old[it] != next_hops[it]));
            }
            if up.complete {
                self.rib.allow_detours(id);
            }
        }
    }

    /// Stops forwarding to the neighbour at once, and removes its paths in slices.
    pub(super) fn drop_paths(&mut self, now: Time, id: NeighborId) {
        let neighbor = &mut self.neighbors[id];
        (neighbor.stale_until, neighbor.stale_limit) = (None, None);
        for gateway in std::mem::take(&mut neighbor.gateways) {
            if self.neighbors.find(|other| other.gateways.contains(&gateway)).is_none() {
                self.fibs_mut().for_each(|fib| fib.lose(gateway));
                self.neighbors[id].lost_gateways.push(gateway);
            }
        }
        self.rib.stop_offering(id);
        self.rib.mark_stale(id, PerFamily::default());
        self.purging.insert(id);
        self.plan_kernel(now);
    }

    pub(super) fn finish_purges(&mut self) {
        // Pins that have yet to follow still name the lost gateways.
        if self.has_side_work() {
            return;
        }
        let done = self.purging.extract_if(.., |&id| self.rib.inbox(id).doomed.is_empty());
        for id in done.collect::<Vec<_>>() {
            for gateway in std::mem::take(&mut self.neighbors[id].lost_gateways) {
                self.fibs_mut().for_each(|fib| fib.pardon(gateway));
            }
            if self.neighbors[id].retired {
                self.rechecking.remove(&id);
                let scheduled = self.neighbors.remove(id).and_then(|it| it.scheduled);
                scheduled.map(|at| self.timers.remove(&(at, id)));
            }
        }
    }
}
