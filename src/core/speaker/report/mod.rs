//! The speaker as an operator sees it. Nothing here changes any state.

mod chip;
mod neighbor;
mod routes;
mod tenants;

use ipnet::IpNet;

use self::routes::Routes;
use super::adaptive_weights::AdaptiveWeights;
use super::bmp::Bmp;
use super::drain::Drain;
use super::global_links::{self, GlobalLinks};
use super::lifecycle::Lifecycle;
use super::link_watch;
use super::neighbors::{Neighbor, Neighbors};
use super::relay::Relay;
use super::routing::Routing;
use super::tenants::VrfId;
use crate::api::{self, Lookup, RouteQuery, View};
use crate::fib::Table;
use crate::relay::Notices;
use crate::rib::MAX_PATHS_RECEIVED;
use crate::settings::Config;
use crate::types::{Family, Role, Time};

pub struct Report<'a> {
    /// Whose routes are meant. `None` for the fabric's.
    pub(super) vrf: Option<VrfId>,
    pub(super) now: Time,
    pub(super) is_converged: bool,
    pub(super) config: &'a Config,
    pub(super) neighbors: &'a Neighbors,
    pub(super) routing: &'a Routing,
    pub(super) lifecycle: &'a Lifecycle,
    pub(super) drain: &'a Drain,
    pub(super) adaptive_weights: &'a AdaptiveWeights,
    pub(super) global_links: &'a GlobalLinks,
    pub(super) bmp: &'a Bmp,
    pub(super) relay: (&'a Relay, &'a Notices),
}

impl Report<'_> {
    /// The fields that describe the process are left for the daemon to fill.
    pub fn status(&self) -> api::Status {
        let (config, rib, fib) = (self.config, &self.routing.fabric.rib, &self.routing.fib);
        let vrfs = tenants::vrfs(self.routing);
        let refusal = fib
            .latest_refusal()
            .map(|it| format!("the kernel refuses {}: {}; retrying", it.op, it.reason));
        let checked = self.neighbors.iter().filter(|it| it.settings.expect_host.is_some());
        let wrong_hosts = checked.filter_map(|it| self.neighbor(it).host_mismatch());
        let no_anchor = (config.anchor == Some(true) && rib.own_anchor().is_none()).then(|| {
            let anchor = config.router_id.host_route();
            format!(
                "this node has no anchor until {anchor} is announced over IPv4: add it to `networks`"
            )
        });
        let drained_by_command = self.drain.by_command().node;
        api::Status {
            name: config.name.clone(),
            asn: config.asn,
            router_id: config.router_id,
            version: String::new(),
            pid: 0,
            uptime_seconds: (self.now - self.lifecycle.started()).as_secs(),
            config_file: config.source.file.display().to_string(),
            config_digest: config.source.digest.clone(),
            rollback_in_seconds: None,
            deferred_resets: Vec::new(),
            converged: self.is_converged,
            restarting: self.lifecycle.node_state().is_restarting,
            drain: self
                .drain
                .state(config.drained || drained_by_command || self.drain.is_starting()),
            drained_by_command,
            neighbors: self.neighbors.iter().count(),
            established: self.neighbors.iter().filter(|it| it.is_established()).count(),
            shut_down: self.neighbors.iter().filter(|it| it.shutdown.is_some()).count(),
            ipv4_routes: rib.table().reachable(Family::Ipv4).len(),
            ipv6_routes: rib.table().reachable(Family::Ipv6).len(),
            offers: api::HuntingCounts {
                held: rib.counters().held,
                suppressed: rib.counters().suppressed,
            },
            kernel: api::KernelCounts {
                routes: fib.route_count(|table| table == Table::Main),
                groups: fib.group_count(),
                nexthops: fib.gateway_count(),
                operations: fib.counters().operations,
                repairs: fib.counters().repairs,
                refusals: fib.counters().refusals,
            },
            chip: chip::status(config, self.routing),
            adaptive: self.adaptive_weights.status(),
            bmp: self.bmp.status(),
            relay: self.relay.0.status(config, self.relay.1),
            dragonfly: self.global_links.status(config, self.neighbors, fib),
            vrfs: vrfs.clone(),
            pinned_routes: self.routing.pins.count(fib),
            routes_below_floor: rib.below_floor_count(),
            connections_refused: self.neighbors.connections_refused(),
            warnings: refusal
                .into_iter()
                .chain(chip::warnings(self.now, self.routing))
                .chain(self.routing.static_routes.warning(self.routing.ports()))
                .chain(
                    vrfs.iter()
                        .filter_map(|it| Some(format!("VRF {}: {}", it.name, it.fault.as_ref()?))),
                )
                .chain(global_links::warning(config, self.neighbors))
                .chain(wrong_hosts)
                .chain(self.neighbors.iter().flat_map(|it| self.link_warnings(it)))
                .chain(self.neighbors.iter().filter_map(|it| self.excess_paths_warning(it)))
                .chain(no_anchor)
                .collect(),
        }
    }

    pub fn neighbors(&self) -> Vec<api::Neighbor> {
        neighbor::in_order(self.neighbors).into_iter().map(|it| self.neighbor(it)).collect()
    }

    fn neighbor(&self, neighbor: &Neighbor) -> api::Neighbor {
        let drain = self.drain.state(neighbor.is_drained(self.drain.by_command()));
        let adaptive =
            neighbor.location.port().and_then(|port| self.adaptive_weights.status_of(port));
        neighbor::describe(self.now, neighbor, self.routing, drain, adaptive, self.link(neighbor))
    }

    fn link(&self, neighbor: &Neighbor) -> api::Link {
        link_watch::describe(
            neighbor,
            self.now,
            &self.routing.instance(neighbor.attachment.vrf).ports,
            self.drain.by_command(),
        )
    }

    /// What is wrong with the link of a neighbor, but for why its session is down. The MSS of a
    /// router that is not ours to configure may have nothing to do with its MTU.
    fn link_warnings(&self, neighbor: &Neighbor) -> impl Iterator<Item = String> {
        let link = self.link(neighbor);
        let is_ours = neighbor.settings.role != Role::External && !neighbor.is_dynamic();
        let mtus = link.mtu.difference().filter(|_| is_ours && link.fault.is_some());
        let quarantine =
            link.quarantine_text().filter(|_| link.quarantine != api::Quarantine::Exempt);
        quarantine.into_iter().chain(mtus).map(|text| format!("{}: {text}", neighbor.name))
    }

    fn excess_paths_warning(&self, neighbor: &Neighbor) -> Option<String> {
        let count = neighbor.adj_in(self.routing).excess_paths();
        (count > 0).then(|| format!("{}: {count} paths were ignored, since their prefix had {MAX_PATHS_RECEIVED} from it", neighbor.name))
    }

    /// The same report, whose routes are those of a VRF.
    pub fn in_vrf(self, name: &str) -> Result<Self, String> {
        let vrf = self
            .routing
            .tenants
            .named(name)
            .ok_or_else(|| format!("there is no VRF {name:?}: `fabricctl vrfs` lists them"))?;
        Ok(Report { vrf: Some(vrf), ..self })
    }

    pub fn evpn_routes(&self, cursor: u32) -> api::EvpnPage {
        tenants::evpn_page(self.routing, self.neighbors, cursor)
    }

    pub fn routes(&self, query: &RouteQuery) -> Result<api::RoutePage, String> {
        Routes::new(self.neighbors, self.routing, self.vrf).page(query)
    }

    pub fn prefixes(&self, query: &RouteQuery) -> Result<api::PrefixPage, String> {
        Routes::new(self.neighbors, self.routing, self.vrf).prefixes(query)
    }

    pub fn routes_to(&self, view: &View, prefixes: &[IpNet]) -> Result<api::RoutePage, String> {
        Routes::new(self.neighbors, self.routing, self.vrf).page_of(view, prefixes)
    }

    pub fn explain(&self, lookup: Lookup) -> Result<api::Explanation, String> {
        Routes::new(self.neighbors, self.routing, self.vrf).explain(
            self.now,
            lookup,
            self.adaptive_weights,
        )
    }
}
