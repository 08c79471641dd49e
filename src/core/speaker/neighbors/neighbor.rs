//! One neighbor: what each event of its session means, and [`Neighbor::reconcile`], which makes
//! everything else follow from its present state.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use super::bfd::BfdClient;
use super::context::Context;
use super::derive;
use super::diagnosis::Diagnosis;
use super::established::{self, Established, Markers};
use super::helper::{Comeback, Helper};
use super::location::Location;
use crate::api::same_host;
use crate::bfd::BfdChange;
use crate::nexthop::{Link, Port, Ports};
use crate::quarantine::LinkHealth;
use crate::rib::{self, AdjRibIn, AdjRibOut, Rib, Sender};
use crate::session::{Cause, ConnectionKey, Event, Negotiated, Session, State};
use crate::settings::{self, Config, Peer};
use crate::speaker::actions::{Actions, WarningLimit};
use crate::speaker::discovery::Need;
use crate::speaker::event::{Action, ConnectionId, Drains, Topic};
use crate::speaker::routing::Routing;
use crate::speaker::tenants::Attachment;
use crate::types::{Family, IfIndex, NeighborId, PerFamily, Role, RouterId, Speed, Time};
use crate::wire::{ErrorCode, Notification, RefreshKind, RouteRefresh, Router, Update};

/// What a neighbor with no `max_prefixes` may announce: several times the Internet's table.
const DEFAULT_MAX_PREFIXES: usize = 4_000_000;
/// How long a neighbor that went over its prefix limit is kept idle.
const PREFIX_LIMIT_PAUSE: Duration = Duration::from_secs(30);
/// A dynamic neighbor that dials again within this time is still known to have failed BFD.
const BFD_MEMORY: Duration = Duration::from_secs(60);

/// The neighbor may see BFD fail first, and end the session. Our own BFD has this long to follow.
const BFD_DELAY: Duration = Duration::from_secs(1);

/// A Cease after which neither side keeps the other's routes.
fn cease(code: ErrorCode) -> Cause {
    Cause::Sent(Notification::from(code).hard_reset())
}

pub struct Neighbor {
    pub id: NeighborId,
    pub attachment: Attachment,
    pub name: String,
    pub settings: settings::Neighbor,
    pub location: Location,
    pub bfd: BfdClient,
    pub session: Session,
    pub health: LinkHealth,
    /// Its link is drained for being bad, and how often it has been.
    pub is_quarantined: bool,
    pub quarantines: u64,
    pub diagnosis: Diagnosis,
    /// What was agreed on the present session, or else on the last.
    pub negotiated: Option<Negotiated>,
    /// When the session last came up or went down.
    pub since: Time,
    /// It went over its prefix limit, and has no session before this time.
    pub idle_until: Option<Time>,
    /// It is to have no session, by its config or by command, and is told this.
    pub shutdown: Option<String>,
    established: Option<Established>,
    helper: Helper,
    /// Its latest call, and which of our addresses that came to.
    latest_call: Option<(ConnectionKey, IpAddr)>,
    /// It is no longer wanted, and its slot is freed once its paths are gone.
    is_retired: bool,
    has_warned_of_second_router: bool,
    warnings: WarningLimit,
}

impl Neighbor {
    pub(super) fn new(
        now: Time,
        id: NeighborId,
        attachment: Attachment,
        settings: settings::Neighbor,
        location: Location,
        session: Session,
    ) -> Neighbor {
        Neighbor {
            id,
            attachment,
            name: location.peer.to_string(),
            settings,
            location,
            bfd: BfdClient::default(),
            session,
            health: LinkHealth::default(),
            is_quarantined: false,
            quarantines: 0,
            diagnosis: Diagnosis::default(),
            negotiated: None,
            since: now,
            idle_until: None,
            shutdown: None,
            established: None,
            helper: Helper::default(),
            latest_call: None,
            is_retired: false,
            has_warned_of_second_router: false,
            warnings: WarningLimit::default(),
        }
    }

    pub fn established(&self) -> Option<&Established> {
        self.established.as_ref()
    }

    pub fn is_established(&self) -> bool {
        self.established.is_some()
    }

    /// Whether we keep stale paths for its graceful restart.
    pub fn is_restarting(&self) -> bool {
        self.helper.stale_until().is_some()
    }

    /// Whether it may have paths that are in use.
    pub fn has_routes(&self) -> bool {
        self.is_established() || self.is_restarting()
    }

    pub fn can_carry_traffic(&self) -> bool {
        self.has_routes() && !self.bfd.has_failed()
    }

    pub fn port<'a>(&self, ports: &'a Ports) -> Option<&'a Port> {
        ports.get(self.location.last_port()?)
    }

    /// It is the same for the sessions of the two families on a numbered link.
    pub fn link(&self) -> (Option<IfIndex>, Option<RouterId>) {
        (self.location.last_port(), self.negotiated.as_ref().map(|it| it.router_id))
    }

    /// Whether nothing that we know of keeps it from having a session.
    pub fn may_connect(&self) -> bool {
        (self.location.cabled_port().is_some() || self.location.ends().is_ok())
            && self.shutdown.is_none()
    }

    pub fn adj_in<'a>(&self, routing: &'a Routing) -> &'a AdjRibIn {
        routing.instance(self.attachment.vrf).rib.adj_in(self.attachment.id)
    }

    pub fn adj_out<'a>(&self, routing: &'a Routing) -> &'a AdjRibOut {
        routing.instance(self.attachment.vrf).rib.adj_out(self.attachment.id)
    }

    /// Whether it has been told all that can be decided now.
    pub fn is_up_to_date(&self, routing: &Routing) -> bool {
        self.adj_out(routing).is_up_to_date() && routing.tenants.evpn.is_up_to_date(self.id)
    }

    /// The RIB that has its routes, and its id there.
    fn rib<'a>(&self, context: &'a mut Context) -> (&'a mut Rib, NeighborId) {
        (&mut context.routing.instance_mut(self.attachment.vrf).rib, self.attachment.id)
    }

    fn resend(&self, families: PerFamily<bool>, context: &mut Context) {
        let (rib, id) = self.rib(context);
        rib.resend(id, families);
    }

    pub fn is_dynamic(&self) -> bool {
        matches!(self.settings.peer, Peer::Range { .. })
    }

    pub(super) fn is_retired(&self) -> bool {
        self.is_retired
    }

    /// By an operator, and not by quarantine.
    pub fn is_drained(&self, drains: &Drains) -> bool {
        self.settings.drained || drains.neighbors.contains(&self.name)
    }

    pub fn is_sent_drained_routes(&self, config: &Config, drains: &Drains) -> bool {
        config.drained || drains.node || self.is_drained(drains) || self.is_quarantined
    }

    pub fn bandwidth(&self) -> Option<Speed> {
        self.settings.bandwidth.or(self.location.port_speed())
    }

    // Following the present state.

    /// Brings the session, router advertisements, BFD, next hops, import and export into line with
    /// the neighbor's settings, the ports and the node's state. It does nothing where they already
    /// are, so it need not be told what has changed.
    pub(super) fn reconcile(&mut self, context: &mut Context) {
        if context.node.is_exiting {
            return self.bfd.set(None, &self.settings, context.actions);
        }
        let was_up = self.negotiated.is_some();
        self.session.settings =
            derive::session(&self.location.peer, &self.settings, was_up, context);
        self.follow_location(context);
        self.bfd.set(self.location.ends().ok(), &self.settings, context.actions);
        let is_in_service = self.session.established().is_some() && !self.bfd.has_failed();
        self.health.set_in_service(context.now, is_in_service);
        self.health.configure(self.settings.quarantine.then_some(context.config.quarantine));
        // A session that has just been closed keeps `established` until its event is handled.
        let is_current = self.session.established().is_some() == self.is_established();
        if self.has_routes() && is_current && self.settings.carries_routes() {
            self.exchange_routes(context);
        }
    }

    fn follow_location(&mut self, context: &mut Context) {
        let (old_ends, old_source) = (self.location.ends().ok(), self.location.advertised_from());
        match self.is_retired {
            true => self.location.clear(),
            false => self.location.update(
                &context.routing.instance(self.attachment.vrf).ports,
                &self.settings,
                context.config.router_id,
                self.has_routes(),
            ),
        }
        if let Some(old) = old_ends
            && self.location.ends() != Ok(old)
        {
            let reason = match self.location.ends() {
                Ok(new) => {
                    format!("the session has moved, to {} from our {}", new.remote, new.local)
                }
                Err(reason) => reason.to_owned(),
            };
            let old_port = old
                .port
                .and_then(|port| context.routing.instance(self.attachment.vrf).ports.get(port));
            if old_port.is_some_and(|port| !port.up) {
                self.health.failed(context.now);
            }
            self.diagnosis = Diagnosis::default();
            self.drop_routes(context);
            self.session.stop(context.now, Cause::Dropped(reason));
        }
        self.follow_shutdown(context);
        if self.location.ends().is_ok()
            && self.shutdown.is_none()
            && self.idle_until.is_none()
            && self.session.state() == State::Idle
        {
            self.session.start(context.now);
        }

        let source = self.location.advertised_from();
        if let Some((old_port, _)) = old_source
            && source.is_none_or(|(port, _)| port != old_port)
        {
            context.discovery.remove(old_port, self.id, context.actions);
        }
        if let Some((port, source)) = source {
            let address = match self.location.peer {
                Peer::LinkLocal { address, .. } => Some(address),
                _ => None,
            };
            let need = Need { source, lifetime: self.settings.router_lifetime, address };
            context.discovery.set(port, self.id, need, context.actions);
        }
    }

    fn follow_shutdown(&mut self, context: &mut Context) {
        let by_command = context.drains.shut_down.get(&self.name);
        self.shutdown = by_command.or(self.settings.shutdown.as_ref()).cloned();
        if let Some(reason) = &self.shutdown
            && (self.session.state() != State::Idle || self.is_restarting())
        {
            let notification = Notification::with_text(ErrorCode::ADMINISTRATIVE_SHUTDOWN, reason);
            self.drop_routes(context);
            self.session.stop(context.now, Cause::Sent(notification.hard_reset()));
        }
    }

    fn exchange_routes(&self, context: &mut Context) {
        let (Ok(ends), Some(session)) = (self.location.ends(), &self.negotiated) else { return };
        let internal = self.settings.is_internal(session.asn, context.config.asn);
        let link = Link {
            port: ends.port,
            remote: ends.remote,
            internal,
            allows_recursion: internal || ends.port.is_none() || self.settings.role.is_reflection(),
            is_outdated: self.settings.role == Role::Reflector && self.is_restarting(),
            prefers_global: self.settings.prefer_global_next_hop,
            bfd_has_failed: self.bfd.has_failed(),
            bandwidth: if context.config.steering.needs_bandwidths() {
                self.bandwidth()
            } else {
                None
            },
        };
        context.routing.set_link(self.attachment, link);
        let drained = self.is_drained(context.drains) || self.is_quarantined;
        let import = derive::import(&self.settings, drained, context);
        let (rib, id) = self.rib(context);
        rib.set_import(id, import);
        if self.bfd.has_failed() {
            return;
        }
        let drained = context.node.starts_drained
            || self.is_sent_drained_routes(context.config, context.drains);
        let export =
            derive::export(self.attachment, &self.settings, ends, session, drained, context);
        let (rib, id) = self.rib(context);
        rib.set_export(id, export);
        if self.established().is_some_and(Established::has_sent_table) {
            rib.allow_detours(id);
        }
        if session.codec.evpn && self.is_established() {
            let export = derive::evpn_export(&self.settings, session, context);
            context.routing.tenants.evpn.set_export(self.id, export);
        }
    }

    fn drop_routes(&mut self, context: &mut Context) {
        self.helper.end();
        context.routing.tenants.evpn.session_ended(self.id, false);
        context.routing.lose_neighbor(context.now, self.attachment, context.actions);
    }

    // The session's events.

    pub(super) fn handle(&mut self, event: &Event, context: &mut Context) {
        let connection = |key| ConnectionId { neighbor: self.id, key };
        match *event {
            Event::Dial(key) => {
                if let Ok(ends) = self.location.ends() {
                    context.actions.push(Action::Dial(connection(key), ends));
                }
            }
            Event::Writable(key) => context.actions.push(Action::Writable(connection(key))),
            Event::Close(key, ref last) => {
                context.actions.push(Action::Close(connection(key), last.clone()))
            }
            Event::Established(key, ref negotiated) => self.session_up(key, negotiated, context),
            Event::Update(ref update) => self.update_received(update, context),
            Event::RouteRefresh(RouteRefresh { family, kind: RefreshKind::Request }) => {
                self.resend(PerFamily::from_fn(|other| other == family), context);
            }
            Event::EvpnRefresh => context.routing.tenants.evpn.resend(self.id),
            Event::Down { ref cause, graceful } => self.session_down(cause, graceful, context),
            Event::Failed(ref cause) if cause.code().is_some() => {
                context.actions.warn(
                    Topic::Session,
                    Some(&self.name),
                    format!("cannot come up: {cause}"),
                );
            }
            Event::Failed(Cause::NoAnswer) => self.diagnosis.unanswered_dial = Some(context.now),
            Event::RouteRefresh(_) | Event::Failed(_) => {}
        }
    }

    fn session_up(&mut self, key: ConnectionKey, session: &Negotiated, context: &mut Context) {
        let called = self.latest_call.filter(|(call, _)| *call == key).map(|(_, local)| local);
        let Some(ends) = self.location.settle(called) else { return };
        if let Some(old) = self.negotiated.replace(session.clone()) {
            let deadline =
                context.now + context.config.graceful_restart.unwrap_or_default().stale_time;
            if session.graceful_restart.is_none_or(|it| it.evpn != Some(true)) {
                context.routing.tenants.evpn.expire_stale(self.id);
            }
            let (rib, id) = self.rib(context);
            if self.helper.session_returned(id, &old, session, deadline, rib)
                == Comeback::LostForwarding
            {
                self.drop_routes(context);
                context.actions.note(
                    Topic::Restart,
                    Some(&self.name),
                    "it did not keep forwarding",
                );
            }
        }
        let sender = Sender {
            role: self.settings.role,
            asn: session.asn,
            internal: self.settings.is_internal(session.asn, context.config.asn),
            router_id: session.router_id,
            address: ends.remote,
            port: ends.port,
        };
        self.established =
            Some(Established::new(context.now, key, sender, session.families, session.codec.evpn));
        (self.since, self.has_warned_of_second_router) = (context.now, false);
        if session.codec.link_state {
            context.notices.session_began(self.id, session.router_id);
        }

        let host = session.hostname.clone().unwrap_or(ends.remote.to_string());
        context.actions.note(
            Topic::Session,
            Some(&self.name),
            format!("up with {host}, AS {}", session.asn),
        );
        if let (Some(expected), Some(found)) = (&self.settings.expect_host, &session.hostname)
            && !same_host(expected, found)
        {
            context.actions.warn(
                Topic::Link,
                Some(&self.name),
                format!("expected {expected}, found {found}"),
            );
        }
        let (port, family) = (
            self.port(&context.routing.instance(self.attachment.vrf).ports),
            Family::of_address(ends.remote),
        );
        self.diagnosis =
            Diagnosis::of_new_session(port, family, self.session.transport(key).segment_size);
        if let Some(text) = self.diagnosis.mtus(port).difference() {
            context.actions.warn(Topic::Link, Some(&self.name), text);
        }
        // After a graceful restart its Adj-RIB-Out is still there, and has to be sent again.
        self.resend(PerFamily([true; 2]), context);
        self.request_write(context.actions);
    }

    fn session_down(&mut self, cause: &Cause, graceful: bool, context: &mut Context) {
        context.notices.session_ended(self.id);
        if self.established.take().is_none() || context.node.is_exiting {
            return;
        }
        (self.since, self.diagnosis) = (context.now, Diagnosis::default());
        if cause.code() == Some(ErrorCode::HOLD_TIMER_EXPIRED) {
            self.health.failed(context.now);
        } else if cause.clears_link_of_blame() && self.health.is_in_service() {
            self.health.excuse_failure();
        }
        let text = match &self.negotiated {
            Some(session) if graceful => {
                let keeps_evpn = session.graceful_restart.is_some_and(|it| it.evpn.is_some());
                if !session.graceful_notification {
                    // As the helper does for the other families (RFC 4724 4.2).
                    context.routing.tenants.evpn.expire_stale(self.id);
                }
                context.routing.tenants.evpn.session_ended(self.id, keeps_evpn);
                let (now, (rib, id)) = (context.now, self.rib(context));
                let wait = self.helper.session_lost(now, id, session, rib);
                format!("down: {cause}; its routes are kept for up to {} s", wait.as_secs())
            }
            _ => {
                self.drop_routes(context);
                format!("down: {cause}")
            }
        };
        context.actions.warn(Topic::Session, Some(&self.name), text);
        if let Some((port, _)) = self.location.advertised_from() {
            context.discovery.restart(port, context.actions);
        }
    }

    fn update_received(&mut self, update: &Update, context: &mut Context) {
        let Some(established) = &mut self.established else { return };
        established.update_received(context.now);
        if let Some(malformed) = &update.malformed
            && self.warnings.allows(context.now)
        {
            let text = format!("{malformed}; the UPDATE was {}", malformed.message_in_hex());
            context.actions.warn(Topic::Session, Some(&self.name), text);
        }
        let instance = context.routing.instance_mut(self.attachment.vrf);
        instance.receive(self.attachment.id, &established.sender, established.families, update);
        if let Some(evpn) = &update.evpn {
            let (from, own) = ((self.id, &established.sender), derive::identity(context));
            let table = &mut context.routing.tenants.evpn;
            let settings::Neighbor { local_as, allowas_in, .. } = self.settings;
            let is_looped =
                rib::has_as_loop(&update.attributes.as_path, own.asn, local_as, allowas_in);
            table.receive(from, evpn, &update.attributes, own, is_looped);
            if evpn.is_end_of_rib && established.evpn_end_of_rib_received() {
                table.expire_stale(self.id);
                self.end_restart_if_done(context);
            }
        }
        if let Some(notices) = &update.link_state {
            context.notices.receive(self.id, notices);
        }
        if let Some(family) = update.end_of_rib {
            self.end_of_rib_received(family, context);
        }
        self.enforce_prefix_limit(context);
    }

    fn end_of_rib_received(&mut self, family: Family, context: &mut Context) {
        let Some(established) = &mut self.established else { return };
        if established.end_of_rib_received(family) {
            let (rib, id) = self.rib(context);
            rib.expire_stale(id, PerFamily::from_fn(|other| other == family));
            self.end_restart_if_done(context);
        }
    }

    fn end_restart_if_done(&mut self, context: &mut Context) {
        let is_done = |it: &Established| !it.awaits_end_of_rib() && !it.awaits_evpn_end_of_rib();
        if self.established().is_some_and(is_done) && self.helper.end() {
            context.actions.note(Topic::Restart, Some(&self.name), "it has finished restarting");
            self.trust_reflector_again(context);
        }
    }

    /// While a reflector restarts, its paths lose to those of the others.
    fn trust_reflector_again(&self, context: &mut Context) {
        if self.settings.role == Role::Reflector {
            self.exchange_routes(context);
        }
    }

    /// Detours do not count towards `max_prefixes`. They come when the fabric is short of paths,
    /// which is the worst time to end a session, and there can be as many as it has prefixes.
    fn enforce_prefix_limit(&mut self, context: &Context) {
        let adj_in = self.adj_in(context.routing);
        let limit = self.settings.max_prefixes.unwrap_or(DEFAULT_MAX_PREFIXES);
        let all = adj_in.current_count() + context.routing.tenants.evpn.current_count(self.id);
        let accepts_more =
            |limit| adj_in.accepts_more_of_a_family_than(limit + adj_in.detour_count());
        if all.saturating_sub(adj_in.detour_count()) > limit
            || self.settings.max_accepted_prefixes.is_some_and(accepts_more)
            || all > limit.max(DEFAULT_MAX_PREFIXES)
        {
            self.idle_until = Some(context.now + PREFIX_LIMIT_PAUSE);
            self.session.stop(context.now, cease(ErrorCode::MAX_PREFIXES));
        }
    }

    // Sending.

    pub(super) fn request_write(&mut self, actions: &mut Actions) {
        if let Some(established) = &mut self.established
            && !established.is_write_requested
        {
            established.is_write_requested = true;
            actions
                .push(Action::Writable(ConnectionId { neighbor: self.id, key: established.key }));
        }
    }

    /// Encodes the next lot of the Adj-RIB-Out, once the socket has taken the last. End-of-RIB
    /// follows the table, as far as `may_end` allows. Returns whether any route was encoded.
    pub(super) fn fill_output(
        &mut self,
        key: ConnectionKey,
        may_end: Markers,
        context: &mut Context,
    ) -> bool {
        let Some(established) = self.established.as_mut().filter(|it| it.key == key) else {
            return false;
        };
        let (own, routing, mut has_written) =
            (derive::identity(context), &mut *context.routing, false);
        while self.session.output(key).is_empty()
            && let Some(mut writer) = self.session.writer(context.now)
        {
            if self.settings.link_state
                && let Some((adjacency, loss)) = context.notices.take_update(self.id)
            {
                writer.link_state_update(
                    Router { router_id: own.router_id, asn: own.asn },
                    adjacency,
                    loss,
                );
                continue;
            }
            let rib = &mut routing.instance_mut(self.attachment.vrf).rib;
            let Some(updates) = rib.take_updates(self.attachment.id) else {
                // The fabric's own routes go first, since the tenants' depend on them.
                let is_up_to_date = rib.adj_out(self.attachment.id).is_up_to_date();
                if let Some(updates) =
                    routing.tenants.evpn.take_updates(self.id, routing.pace.slice(), own)
                {
                    established::write_evpn_updates(updates, &mut writer);
                    has_written = true;
                    continue;
                }
                if !self.bfd.has_failed() && is_up_to_date {
                    established.write_end_of_rib(may_end, &mut writer);
                }
                break;
            };
            has_written = true;
            if let Some(prefix) = established::write_updates(&updates, &mut writer)
                && self.warnings.allows(context.now)
            {
                let text = format!("{prefix} is not sent: its attributes do not fit in a message");
                context.actions.warn(Topic::Session, Some(&self.name), text);
            }
        }
        established.is_write_requested = !self.session.output(key).is_empty();
        has_written
    }

    // Other events.

    /// `None` if the call has merely crossed ours, or no session is wanted.
    pub(super) fn accept(&mut self, now: Time, called: IpAddr) -> Option<ConnectionId> {
        let key = self.session.accept(now)?;
        self.latest_call = Some((key, called));
        Some(ConnectionId { neighbor: self.id, key })
    }

    pub(super) fn router_advertised(&mut self, router: Ipv6Addr, actions: &mut Actions) {
        if self.session.state() < State::OpenConfirm {
            self.location.set_router(router);
        } else if !self.has_warned_of_second_router {
            self.has_warned_of_second_router = true;
            let text =
                format!("a second router, {router}, advertises on this port, and is ignored");
            actions.warn(Topic::Link, Some(&self.name), text);
        }
    }

    pub(super) fn bfd_changed(&mut self, change: BfdChange, context: &mut Context) {
        self.bfd.last = Some(change);
        match change {
            BfdChange::Up => context.actions.note(Topic::Bfd, Some(&self.name), "up"),
            BfdChange::AdminDown => {
                context.actions.note(Topic::Bfd, Some(&self.name), "shut down by the neighbor")
            }
            BfdChange::Failed => {
                self.drop_routes(context);
                context.actions.warn(Topic::Bfd, Some(&self.name), "down: the path has failed");
                self.session.reset(context.now, cease(ErrorCode::BFD_DOWN));
                if let (Ok(ends), true) = (self.location.ends(), self.settings.quarantine) {
                    self.bfd.awaits_echo = true;
                    context.actions.push(Action::Echo(ends));
                }
            }
        }
    }

    /// When a dynamic neighbor that has nothing left to wait for gives up its place.
    pub(super) fn forget_at(&self) -> Option<Time> {
        let is_needed = self.session.state() > State::Active
            || self.is_restarting()
            || self.idle_until.is_some();
        let memory = match self.bfd.last {
            Some(BfdChange::Failed) => BFD_MEMORY,
            Some(BfdChange::Up) => BFD_DELAY,
            Some(BfdChange::AdminDown) | None => Duration::ZERO,
        };
        (self.is_dynamic() && !self.is_retired && !is_needed).then(|| self.since + memory)
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        [self.session.next_deadline(), self.own_deadline(), self.forget_at()]
            .into_iter()
            .flatten()
            .min()
    }

    /// When [`Neighbor::tick`] has something to do. The session has timers of its own.
    pub(super) fn own_deadline(&self) -> Option<Time> {
        let table = self.established().and_then(Established::next_deadline);
        [self.helper.stale_until(), self.idle_until, table, self.health.probation_end()]
            .into_iter()
            .flatten()
            .min()
    }

    pub(super) fn tick(&mut self, context: &mut Context) {
        let now = context.now;
        self.idle_until.take_if(|at| *at <= now);
        self.health.tick(now);
        if let Some(established) = &mut self.established {
            established.tick(now);
        }
        if self.helper.stale_until().is_some_and(|at| at <= now) {
            let text = if self.is_established() {
                self.helper.end();
                context.routing.tenants.evpn.expire_stale(self.id);
                let (rib, id) = self.rib(context);
                rib.expire_stale(id, PerFamily([true; 2]));
                self.trust_reflector_again(context);
                "it sent no End-of-RIB in time, so its stale routes are removed"
            } else {
                self.drop_routes(context);
                "it did not return in time, so its routes are removed"
            };
            context.actions.warn(Topic::Restart, Some(&self.name), text);
        }
    }

    // The operator's orders.

    pub(super) fn reconfigure(
        &mut self,
        settings: settings::Neighbor,
        has_new_identity: bool,
        context: &mut Context,
    ) {
        let old = std::mem::replace(&mut self.settings, settings);
        if has_new_identity || old.needs_reset(&self.settings) {
            self.reset(ErrorCode::CONFIGURATION_CHANGE, context);
        } else if old.max_prefixes != self.settings.max_prefixes
            || old.max_accepted_prefixes != self.settings.max_accepted_prefixes
        {
            self.idle_until = None;
            self.enforce_prefix_limit(context);
        }
    }

    /// Ends the session and forgives a passed prefix limit and a BFD failure.
    pub(super) fn hard_reset(&mut self, context: &mut Context) {
        self.reset(ErrorCode::ADMINISTRATIVE_RESET, context);
        self.bfd.last.take_if(|last| *last == BfdChange::Failed);
    }

    fn reset(&mut self, code: ErrorCode, context: &mut Context) {
        self.drop_routes(context);
        self.session.reset(context.now, cease(code));
        self.idle_until = None;
    }

    /// Sends our routes again, and asks for the neighbor's. Returns false if there is no session.
    pub(super) fn soft_reset(&mut self, context: &mut Context) -> bool {
        let (Some(session), Some(mut writer)) =
            (&self.negotiated, self.session.writer(context.now))
        else {
            return false;
        };
        if session.route_refresh {
            for family in session.families.iter() {
                writer.route_refresh(RouteRefresh { family, kind: RefreshKind::Request });
            }
        }
        if session.route_refresh && session.codec.evpn {
            writer.evpn_refresh();
        }
        self.resend(PerFamily([true; 2]), context);
        context.routing.tenants.evpn.resend(self.id);
        self.request_write(context.actions);
        true
    }

    /// Ends the neighbor's session for good.
    pub(super) fn retire(&mut self, context: &mut Context) {
        self.is_retired = true;
        self.drop_routes(context);
        self.session.stop(context.now, cease(ErrorCode::PEER_DECONFIGURED));
    }
}
