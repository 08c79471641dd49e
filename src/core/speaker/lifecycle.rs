//! The life of the process: a cold start or a graceful restart (RFC 4724), running, and the exit.
//!
//! Helping a neighbor through *its* restart is in `neighbors::helper`.

use std::collections::BTreeSet;
use std::time::Duration;

use super::actions::Actions;
use super::event::{Exit, Topic};
use super::neighbors::{Neighbor, Neighbors, NodeState};
use super::routing::Routing;
use crate::fib::Table;
use crate::fpm::Heard;
use crate::nexthop::Gateway;
use crate::rib::Awaited;
use crate::session::Cause;
use crate::settings::{Config, Peer};
use crate::types::{NeighborId, Role, Time, is_link_local};
use crate::wire::{ErrorCode, Notification};

/// How long a neighbor whose port is up is given to connect, after a cold and a warm start.
const COLD_WAIT: Duration = Duration::from_secs(3);
const WARM_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Waiting to hear from the downlinks. Until then we send no End-of-RIB, so nobody sends us
    /// detours for what is about to arrive, and we originate no aggregate.
    Cold,
    /// Forwarding on adopted routes, while the neighbors send their tables again.
    Resuming,
    Running,
    Stopping,
    Restarting,
}

pub(super) struct Lifecycle {
    started: Time,
    phase: Phase,
    /// The kernel kept forwarding while no daemon ran.
    is_warm: bool,
    /// The start has adopted routes, which show what neighbors to wait for.
    has_resumed: bool,
    /// Neighbors that have not connected yet are still waited for.
    awaits_absent: bool,
    /// And so are clients from a `prefix`, which do not exist before they call.
    awaits_dynamic_clients: bool,
    /// `default_originate` waits until we can forward what it would draw.
    holds_default: bool,
}

impl Lifecycle {
    pub fn new(
        now: Time,
        config: &Config,
        is_warm: bool,
        routing: &mut Routing,
        actions: &mut Actions,
    ) -> Lifecycle {
        let has_routes = routing.fib.has_entries();
        if is_warm {
            let routes = routing.fib.route_count(|table| table == Table::Main);
            actions.note(
                Topic::Restart,
                None,
                format!("resuming on {routes} routes in the kernel"),
            );
        }
        let phase = if routing.fabric.rib.is_adopting() { Phase::Resuming } else { Phase::Cold };
        if phase == Phase::Resuming {
            routing.fabric.rib.start_aggregating();
        }
        // `was_running` is no guide here, since a stop on a full disk cannot be recorded.
        let holds_default =
            !has_routes && config.neighbors.iter().any(|it| it.default_originate.is_some());
        let has_resumed = phase == Phase::Resuming;
        Lifecycle {
            started: now,
            phase,
            is_warm,
            has_resumed,
            awaits_absent: true,
            awaits_dynamic_clients: has_dynamic_clients(config),
            holds_default,
        }
    }

    pub fn started(&self) -> Time {
        self.started
    }

    fn is_starting(&self) -> bool {
        matches!(self.phase, Phase::Cold | Phase::Resuming)
    }

    pub fn has_started(&self) -> bool {
        self.phase == Phase::Running && !self.holds_default
    }

    pub fn node_state(&self) -> NodeState {
        NodeState {
            is_restarting: self.is_warm && self.is_starting(),
            has_kept_forwarding: self.is_warm,
            holds_default: self.holds_default,
            starts_drained: false,
            is_exiting: matches!(self.phase, Phase::Stopping | Phase::Restarting),
        }
    }

    /// When the start stops waiting for neighbors that are absent, and when for any.
    fn limits(&self, config: &Config) -> (Time, Time) {
        let deferral = config.graceful_restart.unwrap_or_default().deferral();
        let (absent, any) = match self.phase {
            Phase::Resuming => (WARM_WAIT.min(deferral), deferral + COLD_WAIT),
            _ => (COLD_WAIT, WARM_WAIT),
        };
        (self.started + absent, self.started + any)
    }

    pub fn next_deadline(&self, config: &Config) -> Option<Time> {
        let (absent, any) = self.limits(config);
        (self.is_starting() || self.holds_default).then_some(if self.awaits_absent {
            absent
        } else {
            any
        })
    }

    pub fn advance(
        &mut self,
        now: Time,
        config: &Config,
        neighbors: &Neighbors,
        routing: &mut Routing,
        actions: &mut Actions,
    ) {
        if !self.is_starting() && !self.holds_default {
            return;
        }
        let (absent, any) = self.limits(config);
        self.awaits_absent = now < absent;
        self.awaits_dynamic_clients = self.awaits_absent && has_dynamic_clients(config);
        if self.phase == Phase::Resuming {
            self.release_adopted_gateways(config, neighbors, routing);
        }
        if self.is_starting() && (now >= any || !self.is_waiting(neighbors, routing)) {
            if self.is_warm {
                let stale = routing.fabric.rib.end_adoption();
                actions.note(
                    Topic::Restart,
                    None,
                    format!("resumed, and removing {stale} stale routes"),
                );
            }
            if self.phase == Phase::Cold {
                routing.fabric.rib.start_aggregating();
            }
            self.phase = Phase::Running;
        }
        if now >= any || self.has_routes_from_above(neighbors, routing) {
            self.holds_default = false;
        }
    }

    /// Before this, a default route would attract packets that we would drop, from hosts that could
    /// use their other leaf.
    fn has_routes_from_above(&self, neighbors: &Neighbors, routing: &Routing) -> bool {
        let is_awaited = |neighbor: &Neighbor| match neighbor.established() {
            Some(established) => !established.has_sent_table(),
            None => self.may_yet_connect(neighbor),
        };
        routing.fabric.rib.has_advertised_all()
            && !neighbors.iter().filter(|it| it.settings.role != Role::Downlink).any(is_awaited)
    }

    fn may_yet_connect(&self, neighbor: &Neighbor) -> bool {
        self.awaits_absent && neighbor.may_connect()
    }

    /// The tables that a far switch's loopback has to wait for.
    pub fn awaited(&self, neighbors: &Neighbors) -> Awaited {
        let with_role = |role| {
            neighbors
                .iter()
                .filter(move |it| it.settings.role == role && it.settings.carries_routes())
        };
        let has_sent_table = |it: &Neighbor| it.established().map(|it| it.has_sent_table());
        Awaited {
            downlink: with_role(Role::Downlink).any(|it| has_sent_table(it) == Some(false)),
            reflectors: with_role(Role::Reflector).next().is_some()
                && with_role(Role::Uplink).next().is_some()
                && !with_role(Role::Reflector)
                    .any(|it| has_sent_table(it) == Some(true) || it.is_restarting()),
        }
    }

    /// How much of the table has been selected since the start.
    pub fn heard(&self, neighbors: &Neighbors, routing: &Routing) -> Heard {
        let is_sending = |it: &Neighbor| it.established().is_some_and(|it| !it.has_sent_table());
        let is_absent = |it: &Neighbor| {
            !it.is_established() && it.shutdown.is_none() && it.settings.carries_routes()
        };
        let rib = &routing.fabric.rib;
        let is_busy = rib.is_busy() || routing.tenants.is_busy();
        if rib.adoption().waiting_count() > 0 || is_busy || neighbors.iter().any(is_sending) {
            Heard::Part
        } else if !self.has_resumed && (self.is_starting() || neighbors.iter().any(is_absent)) {
            Heard::AllButAbsent
        } else {
            Heard::All
        }
    }

    fn is_waiting(&self, neighbors: &Neighbors, routing: &Routing) -> bool {
        let has_more_to_say = match self.phase {
            Phase::Cold => !routing.fabric.rib.has_advertised_all(),
            _ => routing.fabric.rib.is_adopting() || neighbors.owe_any_end_of_rib(),
        };
        has_more_to_say
            || self.is_warm && self.awaits_dynamic_clients
            || neighbors.iter().any(|neighbor| self.waits_for(neighbor))
    }

    /// Whether the start still expects routes from the neighbor.
    fn waits_for(&self, neighbor: &Neighbor) -> bool {
        let role = neighbor.settings.role;
        // The clients of a reflector that has restarted still hold what the others had sent it.
        let is_below = role == Role::Downlink || role == Role::Client && self.is_warm;
        if self.phase == Phase::Cold && !is_below
            || neighbor.attachment.vrf.is_some()
            || !neighbor.settings.carries_routes()
            || neighbor.bfd.has_failed()
        {
            return false;
        }
        match (neighbor.established(), &neighbor.negotiated) {
            // One that knows graceful restart will send End-of-RIB. Its silence only means that it
            // is waiting for somebody else.
            (Some(established), Some(negotiated))
                if self.phase == Phase::Resuming && negotiated.graceful_restart.is_some() =>
            {
                established.awaits_end_of_rib()
            }
            (Some(established), _) => !established.has_sent_table(),
            (None, Some(_)) => neighbor.is_restarting(),
            (None, None) => self.may_yet_connect(neighbor),
        }
    }

    /// Stops waiting for each adopted gateway that no awaited neighbor can be behind.
    ///
    /// The kernel keeps only a gateway's port and address, and not who named it. To wait too long
    /// keeps a route that was withdrawn while we were away, and to stop too soon drops a good one.
    ///
    /// | The gateway is | It waits for |
    /// |---|---|
    /// | A neighbor's own address | That neighbor, and the configured ones on its link |
    /// | Another link-local address | The neighbors on its link, dynamic ones too |
    /// | Any other address | Every neighbor |
    ///
    /// An iBGP or multihop neighbor is waited for by all of them. A reflector that is restarting too
    /// waits for our own routes, so the gateways of those do not wait for it.
    fn release_adopted_gateways(
        &self,
        config: &Config,
        neighbors: &Neighbors,
        routing: &mut Routing,
    ) {
        let (mut own_addresses, mut awaited) = (BTreeSet::new(), BTreeSet::new());
        let (mut awaited_ports, mut shared_ports) = (BTreeSet::new(), BTreeSet::new());
        let (mut awaits_any, mut awaits_remote, mut awaits_reflector) = (false, false, false);
        for neighbor in neighbors.iter() {
            own_addresses.extend(neighbor.location.gateway());
            if !self.waits_for(neighbor) {
                continue;
            }
            awaited.extend(neighbor.location.gateway());
            awaited_ports.extend(neighbor.location.cabled_port());
            awaits_reflector |= neighbor.settings.role == Role::Reflector;
            // One that is restarting too would wait for us in turn (RFC 4724 4.1).
            let theirs = neighbor.negotiated.as_ref().and_then(|it| it.graceful_restart);
            if !theirs.is_some_and(|capability| capability.restarting) {
                awaits_any = true;
                awaits_remote |= neighbor.settings.remote_asn == Some(config.asn)
                    || neighbor.settings.multihop.is_some();
                if !neighbor.is_dynamic() {
                    shared_ports.extend(neighbor.location.cabled_port());
                }
            }
        }
        // A dynamic neighbor does not exist before it calls.
        for settings in &config.neighbors {
            if let Peer::Range { prefix, .. } = settings.peer
                && self.awaits_absent
                && settings.carries_routes()
            {
                awaits_remote |= settings.multihop.is_some();
                let ports = routing.ports();
                for port in ports.overlapping(prefix).filter(|&port| ports.is_up(port)) {
                    awaited_ports.insert(port);
                    awaits_any = true;
                }
            }
        }
        let is_awaited = |gateway: &Gateway| {
            if awaits_remote
                || awaited.contains(gateway)
                || awaits_reflector && !leads_to_own_routes(gateway, neighbors)
            {
                true
            } else if own_addresses.contains(gateway) {
                shared_ports.contains(&gateway.port)
            } else {
                awaited_ports.contains(&gateway.port)
                    || awaits_any
                        && !is_link_local(gateway.address)
                        && !neighbors.has_other_family_at(gateway)
            }
        };
        let released = routing.fabric.rib.awaited_gateways().filter(|it| !is_awaited(it));
        for gateway in released.collect::<Vec<_>>() {
            routing.fabric.rib.stop_awaiting(gateway);
        }
    }

    pub fn allows_end_of_rib(
        &self,
        to: NeighborId,
        neighbors: &Neighbors,
        routing: &Routing,
    ) -> bool {
        let rib = &routing.fabric.rib;
        match self.phase {
            Phase::Cold | Phase::Stopping | Phase::Restarting => false,
            // End-of-RIB makes the helper drop whatever we have not repeated, so everything has to
            // be decided first. The exception is a prefix that we forward to this very neighbor. We
            // never advertised that to it, and waiting would be a deadlock if it is restarting too.
            // A reflector or a client is sent our own routes, and those of our clients.
            Phase::Resuming if neighbors[to].settings.role.is_reflection() => {
                let is_client = |it: &&Neighbor| it.settings.role == Role::Client && it.id != to;
                rib.has_advertised_all()
                    && !neighbors.iter().filter(is_client).any(|it| self.waits_for(it))
                    && !self.awaits_dynamic_clients
                    && rib.adoption().waits_only_through(|it| !leads_to_own_routes(it, neighbors))
            }
            Phase::Resuming => {
                !rib.holds_detours_for(to)
                    && rib.has_advertised_all()
                    && rib
                        .adoption_for(to)
                        .waits_only_through(|gateway| neighbors.may_be_at(to, gateway, routing))
            }
            // A warm start with no routes holds the default back too. End-of-RIB would make the
            // neighbor drop the one that it has kept from our last run.
            Phase::Running => {
                !(self.is_warm
                    && self.holds_default
                    && neighbors[to].settings.default_originate.is_some())
            }
        }
    }

    /// Returns what to end the sessions with, unless the exit changes nothing.
    pub fn exit(&mut self, exit: &Exit) -> Option<Cause> {
        self.holds_default = false;
        match exit {
            Exit::Stop { reason } => {
                self.phase = Phase::Stopping;
                let shutdown = Notification::with_text(ErrorCode::ADMINISTRATIVE_SHUTDOWN, reason);
                Some(Cause::Sent(shutdown.hard_reset()))
            }
            Exit::Restart if self.node_state().is_exiting => None,
            Exit::Restart => {
                self.phase = Phase::Restarting;
                Some(Cause::Dropped("restarting".into()))
            }
        }
    }

    pub fn is_finished(&self, now: Time, routing: &Routing) -> bool {
        let fib = &routing.fib;
        match self.phase {
            Phase::Stopping => fib.is_idle() && !fib.has_entries() && routing.chip.has_stopped(now),
            Phase::Restarting => fib.is_answered(),
            Phase::Cold | Phase::Resuming | Phase::Running => false,
        }
    }
}

fn has_dynamic_clients(config: &Config) -> bool {
    config.neighbors.iter().any(|it| {
        it.role == Role::Client && it.carries_routes() && matches!(it.peer, Peer::Range { .. })
    })
}

/// Whether the routes through the gateway may be ones that enter the fabric at this switch.
fn leads_to_own_routes(gateway: &Gateway, neighbors: &Neighbors) -> bool {
    let mut inwards =
        neighbors.iter().filter(|it| matches!(it.settings.role, Role::Uplink | Role::Lateral));
    !inwards.any(|it| it.location.cabled_port() == Some(gateway.port))
}
