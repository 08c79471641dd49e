//! One whole BGP speaker, with no I/O: events in, actions out.
//!
//! The daemon and the simulator drive it alike: report what has happened, call [`Speaker::work`],
//! carry out each [`Speaker::poll_action`], and come back at [`Speaker::next_deadline`].
//!
//! [`Speaker`] only owns the parts, and hands each event to those that it concerns. Most of the
//! work is in `neighbors`, which runs the sessions, and in `routing`, which joins next hops, RIB
//! and FIB.

mod actions;
mod adaptive_weights;
mod bmp;
mod chip;
mod default_conditions;
mod discards;
mod discovery;
mod drain;
pub mod event;
mod global_links;
mod ingress_rules;
mod instance;
mod lifecycle;
mod link_watch;
mod load_meter;
mod neighbors;
mod redistribution;
mod relay;
mod report;
mod routing;
mod static_routes;
mod tenant_restart;
mod tenants;
#[cfg(test)]
mod tests;
pub mod watch;

use std::sync::Arc;

use self::actions::Actions;
use self::adaptive_weights::AdaptiveWeights;
use self::bmp::Bmp;
use self::discovery::Discovery;
use self::drain::Drain;
use self::event::{Action, ConnectionId, Drains, Event, Exit, Start};
use self::global_links::GlobalLinks;
use self::lifecycle::Lifecycle;
use self::neighbors::{Context, Markers, Neighbors, NodeState};
use self::redistribution::Redistribution;
use self::relay::Relay;
pub use self::report::Report;
use self::routing::Routing;
use self::tenant_restart::TenantRestart;
use self::tenants::Owner;
use self::watch::{LocalEntry, Watch};
use crate::fib::backend::Place;
use crate::fpm::record::Record;
use crate::nexthop::{Address, Port};
use crate::relay::Notices;
use crate::settings::{self, Config};
use crate::types::{Endpoints, IfIndex, NeighborId, Time};

pub struct Speaker {
    config: Arc<Config>,
    neighbors: Neighbors,
    discovery: Discovery,
    routing: Routing,
    redistribution: Redistribution,
    lifecycle: Lifecycle,
    tenant_restart: TenantRestart,
    drain: Drain,
    adaptive_weights: AdaptiveWeights,
    global_links: GlobalLinks,
    bmp: Bmp,
    relay: Relay,
    notices: Notices,
    /// The fabric has reflectors, and other switches below this one.
    is_between_clients: bool,
    actions: Actions,
}

impl Speaker {
    pub fn new(now: Time, config: Arc<Config>, start: Start) -> Speaker {
        let mut actions = Actions::default();
        let mut routing = Routing::new(now, config.clone(), &start);
        let is_warm = start.warm || routing.fib.has_entries();
        let mut speaker = Speaker {
            neighbors: Neighbors::new(now, start.seed),
            discovery: Discovery::default(),
            lifecycle: Lifecycle::new(now, &config, is_warm, &mut routing, &mut actions),
            tenant_restart: TenantRestart::new(now, &config, is_warm),
            redistribution: Redistribution::new(config.clone(), &mut routing),
            drain: Drain::new(start.drains, config.drained_start.filter(|_| !is_warm)),
            adaptive_weights: AdaptiveWeights::default(),
            global_links: GlobalLinks::default(),
            bmp: Bmp::default(),
            relay: Relay::default(),
            notices: Notices::default(),
            is_between_clients: config.is_between_clients(),
            config,
            routing,
            actions,
        };
        speaker.bmp.configure(&speaker.config, &mut speaker.routing.fabric.rib);
        speaker.relay.configure(&speaker.config, &mut speaker.notices);
        speaker.reassign_ports(now);
        if speaker.tenant_restart.is_over() {
            speaker.routing.tenants.end_hold(now, &mut speaker.routing.fib);
        }
        for entry in start.local_entries {
            speaker.handle(now, Event::LocalEntry { entry, present: true });
        }
        speaker.with_neighbors(now, Neighbors::add_configured);
        speaker
    }

    /// The only way to change a neighbor. What depends on the neighbors as a whole follows here.
    fn with_neighbors<T>(
        &mut self,
        now: Time,
        act: impl FnOnce(&mut Neighbors, &mut Context) -> T,
    ) -> T {
        let mut context = Context {
            now,
            config: &self.config,
            node: NodeState {
                starts_drained: self.drain.is_starting(),
                ..self.lifecycle.node_state()
            },
            drains: self.drain.by_command(),
            routing: &mut self.routing,
            discovery: &mut self.discovery,
            notices: &mut self.notices,
            actions: &mut self.actions,
        };
        let result = act(&mut self.neighbors, &mut context);
        self.neighbors.follow_node_state(&mut context);
        let have_changed = self.neighbors.take_changed();
        self.relay.follow(have_changed, &mut self.neighbors, &mut context);
        if have_changed {
            link_watch::review(&mut self.neighbors, &mut context);
            self.bmp.neighbors_changed(now, &self.neighbors);
            self.routing.fabric.rib.set_links(self.neighbors.link_capacity(&self.config));
            self.global_links.follow_neighbors(
                now,
                &self.config,
                &self.neighbors,
                &mut self.routing.fabric.rib,
            );
            self.adaptive_weights.follow_uplinks(
                now,
                &self.config,
                &self.neighbors,
                &mut self.routing.fib,
            );
        }
        result
    }

    pub fn handle(&mut self, now: Time, event: Event) {
        match event {
            Event::Port(port) => self.port_changed(now, port.index, Some(port)),
            Event::PortGone(index) => self.port_changed(now, index, None),
            Event::Address(address) => self.address_changed(now, address, true),
            Event::AddressGone(address) => self.address_changed(now, address, false),
            Event::RouterAdvertised(port, router) => {
                self.with_neighbors(now, |all, context| {
                    all.router_advertised(port, router, context)
                });
            }
            Event::Connected(connection) => self.with_neighbors(now, |all, context| {
                all.with_session(connection, context, |session, key| session.connected(now, key));
            }),
            Event::Transport(connection, transport) => self.with_neighbors(now, |all, context| {
                all.with_session(connection, context, |session, key| {
                    session.set_transport(key, transport)
                });
            }),
            Event::Closed { connection, reason } => self.with_neighbors(now, |all, context| {
                all.with_session(connection, context, |session, key| session.closed(key, reason));
            }),
            Event::Bfd(ends, change) => {
                self.with_neighbors(now, |all, context| all.bfd_changed(ends, change, context));
            }
            Event::BfdReport(ends, report) => self.with_neighbors(now, |all, context| {
                link_watch::bfd_reported(ends, report, all, context)
            }),
            Event::ErrorsCounted(counters) => self.with_neighbors(now, |all, context| {
                link_watch::errors_counted(&counters, all, context)
            }),
            Event::Echoed { ends, is_answered } => self.with_neighbors(now, |all, context| {
                link_watch::echoed(ends, is_answered, all, context)
            }),
            Event::LocalEntry { entry, present } => match entry {
                LocalEntry::KernelRoute(prefix) => {
                    self.redistribution.set_kernel_route(prefix, present, &mut self.routing);
                }
                LocalEntry::Host(port, address) => {
                    self.redistribution.set_host(port, address, present, &mut self.routing);
                }
                LocalEntry::CoveringRoute(prefix) => {
                    self.routing.discards.set_covering(prefix, present)
                }
                LocalEntry::Hop(hop) => {
                    self.routing.chip.fpm.iter_mut().for_each(|fpm| fpm.set_foreign(hop, present));
                }
            },
            Event::Rescanned(watch) => self.redistribution.rescanned(&watch, &mut self.routing),
            Event::KernelDone(refusals) => {
                self.routing.kernel_answered(now, refusals, &mut self.actions)
            }
            Event::KernelNexthops(nexthops) => {
                self.routing.nexthops_read(now, &nexthops, &mut self.actions)
            }
            Event::KernelRoutes(snapshot) => self.routing.fib.routes_read(now, snapshot),
            Event::KernelDisturbed(scope) => self.routing.fib.request_audit(scope),
            Event::Fpm(event) => self.routing.fpm_event(now, event, &mut self.actions),
            Event::Bmp(address, event) => {
                self.bmp.handle(now, address, event, &self.config, &mut self.actions)
            }
            Event::Offloads { routes, is_reading } => {
                self.routing.offloads_changed(now, routes, is_reading)
            }
            Event::PortsMeasured(at, counters) if self.config.dragonfly.is_some() => {
                self.global_links.measured(
                    at,
                    counters,
                    &self.neighbors,
                    &mut self.routing,
                    &mut self.actions,
                );
            }
            Event::PortsMeasured(at, counters) => {
                self.adaptive_weights.measured(at, counters, &mut self.routing, &mut self.actions);
            }
        }
    }

    fn port_changed(&mut self, now: Time, index: IfIndex, port: Option<Port>) {
        let has_other_vrfs = self.routing.note_port(now, index, port.as_ref());
        self.assign_port(now, index, port);
        match has_other_vrfs {
            true => self.reassign_ports(now),
            false => self.routing.tenants.follow_devices(&mut self.routing.fib),
        }
    }

    /// Gives the port to its rightful owner. One that changes hands takes its addresses along.
    fn assign_port(&mut self, now: Time, index: IfIndex, port: Option<Port>) {
        let present = self.routing.owner_of(index);
        let rightful = port.as_ref().map(|port| self.routing.tenants.rightful_owner(port));
        let mut addresses = Vec::new();
        if let Some((owner, ports)) = present.filter(|&(owner, _)| Some(owner) != rightful) {
            let has_moved = ports
                .get(index)
                .zip(port.as_ref())
                .is_some_and(|(old, new)| old.table != new.table);
            addresses.extend(ports.addresses_of(index));
            self.set_port(now, owner, index, None);
            if has_moved {
                self.routing.drop_adopted_routes_on(now, index);
            }
        }
        if let Some(owner) = rightful {
            self.set_port(now, owner, index, port);
            addresses.into_iter().for_each(|address| self.address_changed(now, address, true));
        }
    }

    /// The VRFs, or their devices, have changed.
    fn reassign_ports(&mut self, now: Time) {
        let all = self
            .routing
            .ports_by_owner()
            .flat_map(|(owner, ports)| ports.iter().map(move |it| (owner, it)));
        let misplaced =
            all.filter(|(owner, port)| self.routing.tenants.rightful_owner(port) != *owner);
        for port in Vec::from_iter(misplaced.map(|(_, port)| port.clone())) {
            self.assign_port(now, port.index, Some(port));
        }
        self.routing.tenants.follow_devices(&mut self.routing.fib);
    }

    fn set_port(&mut self, now: Time, owner: Owner, index: IfIndex, port: Option<Port>) {
        if let Some(change) = self.routing.set_port(owner, index, port) {
            self.with_neighbors(now, |all, context| all.port_changed(&change, context));
            if owner == Owner::Fabric {
                self.redistribution.port_changed(index, &change.addresses, &mut self.routing);
            }
        }
    }

    fn address_changed(&mut self, now: Time, address: Address, present: bool) {
        let owner = self.routing.owner_of(address.port).map_or(Owner::Fabric, |(owner, _)| owner);
        self.routing.set_address(owner, address, present);
        self.with_neighbors(now, |all, context| all.address_changed(&address, context));
        if owner == Owner::Fabric {
            self.redistribution.address_changed(address, &mut self.routing);
        }
    }

    /// Takes an incoming connection. `None` means that it should just be dropped.
    pub fn accept(&mut self, now: Time, ends: Endpoints) -> Option<ConnectionId> {
        self.with_neighbors(now, |all, context| all.accept(ends, context))
    }

    pub fn receive(&mut self, now: Time, connection: ConnectionId, bytes: &[u8]) {
        self.with_neighbors(now, |all, context| {
            all.with_session(connection, context, |session, key| session.receive(now, key, bytes));
        });
    }

    /// The bytes to write next. Report how many were taken with [`Speaker::sent`], and call again
    /// until there are none.
    pub fn transmit(&mut self, now: Time, connection: ConnectionId) -> &[u8] {
        let may_end = self.may_end(connection.neighbor);
        self.with_neighbors(now, |all, context| all.fill_output(connection, may_end, context));
        self.neighbors.output(connection)
    }

    /// Which End-of-RIB markers may follow the neighbor's table now.
    fn may_end(&self, id: NeighborId) -> Markers {
        let (neighbors, routing) = (&self.neighbors, &self.routing);
        let owed = neighbors.owed_markers(id);
        let has_tenant_routes =
            || neighbors[id].attachment.vrf.is_none() || self.tenant_restart.is_over();
        Markers {
            unicast: owed.unicast
                && has_tenant_routes()
                && self.lifecycle.allows_end_of_rib(id, neighbors, routing),
            evpn: owed.evpn
                && !self.lifecycle.node_state().is_exiting
                && self.tenant_restart.allows_evpn_end_of_rib(id, neighbors, routing),
        }
    }

    pub fn sent(&mut self, now: Time, connection: ConnectionId, count: usize) {
        self.with_neighbors(now, |all, context| {
            all.with_session(connection, context, |session, key| session.sent(now, key, count));
        });
    }

    /// Runs the timers that are due and a slice of each job. True asks for another call at once.
    pub fn work(&mut self, now: Time) -> bool {
        self.drain.follow_start(now, &self.neighbors, &mut self.actions);
        self.with_neighbors(now, Neighbors::run_timers);
        let awaited = self.is_between_clients.then(|| self.lifecycle.awaited(&self.neighbors));
        self.routing.release_loopbacks(now, awaited);
        self.routing.work(now, |id| &self.neighbors[id].name);
        if self.routing.review_default_conditions() {
            self.with_neighbors(now, Neighbors::reconcile_all);
        }
        self.lifecycle.advance(
            now,
            &self.config,
            &self.neighbors,
            &mut self.routing,
            &mut self.actions,
        );
        self.tenant_restart.advance(now, &self.neighbors, &mut self.routing);
        if self.routing.chip.fpm.as_ref().is_some_and(|fpm| fpm.awaits_table()) {
            let heard = self.lifecycle.heard(&self.neighbors, &self.routing);
            self.routing.chip.fpm.iter_mut().for_each(|fpm| fpm.heard(now, heard));
        }
        self.routing.compare_routes(now, &mut self.actions);
        self.routing.write_to_kernel(now, &mut self.actions);
        self.routing.release_loopbacks(now, awaited);
        self.routing.release_memory(&mut self.actions);

        let mut ending = self.neighbors.ready_for_end_of_rib(&self.routing);
        ending.retain(|&id| self.may_end(id).any());
        self.with_neighbors(now, |all, context| {
            all.request_writes(ending, context);
            all.free_retired(context);
        });

        self.drain.advance(now, &self.config, &self.neighbors, &self.routing, &mut self.actions);
        self.adaptive_weights.request_measurement(now, &mut self.actions);
        self.global_links.request_measurement(now, &mut self.actions);
        let pace = self.routing.pace;
        let has_more_for_collectors =
            self.bmp.work(&self.neighbors, &mut self.routing.fabric.rib, pace, &mut self.actions);
        self.routing.has_work() || has_more_for_collectors
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let deadlines = [
            self.neighbors.next_deadline(),
            self.routing.next_deadline(),
            self.lifecycle.next_deadline(&self.config),
            self.drain.next_deadline(&self.config, &self.neighbors),
            self.drain.start_deadline(),
            self.tenant_restart.next_deadline(),
            self.adaptive_weights.next_deadline(),
            self.global_links.next_deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Leaves the speaker as if it had started on `config`, and resets only the sessions whose own
    /// parameters have changed.
    pub fn reload(&mut self, now: Time, config: Arc<Config>) {
        if self.lifecycle.node_state().is_exiting {
            return;
        }
        let old = std::mem::replace(&mut self.config, config.clone());
        self.is_between_clients = config.is_between_clients();
        self.relay.configure(&config, &mut self.notices);
        self.routing.configure(now, config.clone());
        self.reassign_ports(now);
        self.redistribution.configure(config.clone(), &mut self.routing);
        self.with_neighbors(now, |all, context| all.reconfigure(&old, context));
        self.drain.reconfigure(&old, &config);
        self.bmp.configure(&config, &mut self.routing.fabric.rib);
    }

    /// A hard reset ends the session, and forgives a BFD failure or a passed prefix limit. A soft
    /// one sends our routes again and asks for the neighbor's.
    pub fn reset(&mut self, now: Time, name: &str, soft: bool) -> Result<(), String> {
        self.with_neighbors(now, |all, context| all.reset(name, soft, context))
    }

    /// The configured neighbors, and dynamic prefixes, that have a session or are restarting.
    pub fn peers_with_routes(&self) -> impl Iterator<Item = &crate::settings::Peer> {
        self.neighbors.iter().filter(|it| it.has_routes()).map(|it| &it.settings.peer)
    }

    /// Drains or undrains one neighbor, or else the node.
    pub fn drain(
        &mut self,
        now: Time,
        neighbor: Option<&str>,
        drained: bool,
    ) -> Result<(), String> {
        match neighbor {
            Some(name) => {
                self.drain.set_neighbor(name, drained, &self.neighbors, &mut self.actions)?
            }
            None => self.drain.set_node(drained, &self.config, &mut self.actions)?,
        }
        self.with_neighbors(now, Neighbors::reconcile_all);
        Ok(())
    }

    /// With a reason, ends the neighbor's session until further notice. With `None`, gives that notice.
    pub fn shut_down(
        &mut self,
        now: Time,
        neighbor: &str,
        reason: Option<String>,
    ) -> Result<(), String> {
        self.drain.set_shutdown(neighbor, reason, &self.neighbors, &mut self.actions)?;
        self.with_neighbors(now, Neighbors::reconcile_all);
        Ok(())
    }

    /// Ends the quarantine of a neighbor's link, and forgets what led to it.
    pub fn release(&mut self, now: Time, neighbor: &str) -> Result<(), String> {
        self.with_neighbors(now, |all, context| link_watch::release(neighbor, all, context))
    }

    pub fn exempt(&mut self, now: Time, neighbor: &str, is_exempt: bool) -> Result<(), String> {
        self.drain.set_exempt(neighbor, is_exempt, &self.neighbors, &mut self.actions)?;
        self.with_neighbors(now, Neighbors::reconcile_all);
        Ok(())
    }

    /// Ends every session. Go on driving the speaker until [`Speaker::is_finished`].
    pub fn exit(&mut self, now: Time, exit: Exit) {
        let Some(cause) = self.lifecycle.exit(&exit) else { return };
        self.with_neighbors(now, |all, context| all.end_all_sessions(&cause, context));
        match exit {
            Exit::Restart => self.routing.freeze(),
            Exit::Stop { .. } => {
                self.discovery.stop_all(&mut self.actions);
                self.routing.remove_all(now, &mut self.actions);
            }
        }
    }

    pub fn is_finished(&self, now: Time) -> bool {
        self.lifecycle.is_finished(now, &self.routing)
    }

    /// What operators can ask.
    pub fn report(&self, now: Time) -> Report<'_> {
        Report {
            vrf: None,
            now,
            is_converged: self.is_converged(),
            config: &self.config,
            neighbors: &self.neighbors,
            routing: &self.routing,
            lifecycle: &self.lifecycle,
            drain: &self.drain,
            adaptive_weights: &self.adaptive_weights,
            global_links: &self.global_links,
            bmp: &self.bmp,
            relay: (&self.relay, &self.notices),
        }
    }

    /// Whether every neighbor that is up has told us all that it has, and the kernel holds exactly
    /// what follows from that.
    pub fn is_converged(&self) -> bool {
        self.lifecycle.has_started()
            && self.tenant_restart.is_over()
            && !self.redistribution.is_rescanning()
            && self.routing.is_settled()
            && self.neighbors.have_exchanged_tables(&self.routing)
    }

    /// The drains that were ordered by command.
    pub fn drains(&self) -> &Drains {
        self.drain.by_command()
    }

    /// What the speaker has to be told of. After a change it waits for [`Event::Rescanned`].
    pub fn watch(&self) -> Watch {
        Watch::of(&self.config, self.places())
    }

    /// Where this run and those before it have kept routes, for the next run to look.
    pub fn places(&self) -> Vec<Place> {
        self.routing.fib.places()
    }

    /// What fpmsyncd has been told, for the next run.
    pub fn fpm_record(&self) -> Option<&Record> {
        self.routing.chip.fpm.as_ref()?.record()
    }

    /// Each port, with its addresses.
    pub fn ports(&self) -> impl Iterator<Item = (&Port, Vec<Address>)> {
        self.routing.ports_by_owner().flat_map(|(_, ports)| {
            ports.iter().map(|port| (port, ports.addresses_of(port.index).collect()))
        })
    }

    /// The settings of the neighbor that a connection belongs to.
    pub fn settings(&self, connection: ConnectionId) -> Option<&settings::Neighbor> {
        Some(&self.neighbors.get(connection.neighbor)?.settings)
    }
}
