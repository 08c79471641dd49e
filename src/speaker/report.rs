//! The node and its neighbours, as an operator sees them.

use super::Speaker;
use super::event::BfdChange;
use super::neighbor::Neighbor;
use crate::control::api;
use crate::session::State;
use crate::types::{Family, NeighborId, Time};
use crate::{fib, rib};

impl Speaker {
    /// The fields that describe the process are left for the daemon to fill.
    pub fn status(&self, now: Time) -> api::Status {
        let (offers, kernel) = self.counters();
        let refusal = self.fibs().find_map(fib::Fib::last_refusal);
        let refusal = refusal.or(self.pinning.rules.refusal.as_ref()).map(|refusal| {
            format!("the kernel refuses {}: {}; retrying", refusal.op, refusal.reason)
        });
        let mismatches = self.neighbors.iter().filter(|(_, it)| it.settings.expect_host.is_some());
        let mismatches = mismatches.filter_map(|(id, _)| self.describe(now, id).host_mismatch());
        api::Status {
            name: self.config.name.clone(),
            asn: self.config.asn,
            router_id: self.config.router_id,
            version: String::new(),
            pid: 0,
            uptime_seconds: (now - self.started).as_secs(),
            config_file: self.config.source.file.display().to_string(),
            config_digest: self.config.source.digest.clone(),
            rollback_in_seconds: None,
            converged: self.is_converged(),
            restarting: self.is_restarting(),
            drain: self.drain_state(self.is_node_drained()),
            drained_by_command: self.drains().node,
            neighbors: self.neighbors.iter().count(),
            established: self.neighbors.iter().filter(|(_, it)| it.up.is_some()).count(),
            ipv4_routes: self.rib.reachable_count(Family::Ipv4),
            ipv6_routes: self.rib.reachable_count(Family::Ipv6),
            offers: api::OfferCounts {
                held: offers.detours_held + offers.doubts_held + offers.swaps_held,
                suppressed: offers.suppressed,
            },
            kernel: api::KernelCounts {
                routes: self.fib.route_count(),
                groups: self.fib.group_count(),
                nexthops: self.fib.gateway_count(),
                operations: kernel.gateway_ops
                    + kernel.group_ops
                    + kernel.route_ops
                    + kernel.nexthop_deletions,
                repairs: self.fibs().map(|fib| fib.counters.repairs).sum(),
                refusals: self.fibs().map(|fib| fib.counters.refusals).sum::<u64>()
                    + self.pinning.rules.refusals,
            },
            adaptive: self.adaptive_status(),
            pinned_routes: self.pinning.tables.iter().map(|table| table.fib.route_count()).sum(),
            routes_below_floor: self.rib.below_floor_count(),
            connections_refused: self.connections_refused,
            warnings: refusal.into_iter().chain(mismatches).collect(),
        }
    }

    pub fn counters(&self) -> (rib::Counters, fib::Counters) {
        (self.rib.counters, self.fib.counters)
    }

    pub fn neighbors(&self, now: Time) -> Vec<api::Neighbor> {
        self.neighbors_in_order().into_iter().map(|id| self.describe(now, id)).collect()
    }

    /// Ports in their natural order, `swp2` before `swp10`, and then addresses.
    pub(super) fn neighbors_in_order(&self) -> Vec<NeighborId> {
        let mut ids = self.neighbors.ids(|_| true);
        ids.sort_by_cached_key(|&id| {
            let peer = &self.neighbors[id].peer;
            let runs = peer.port_name().map(|name| {
                let runs =
                    name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
                runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run))
                    .collect::<Vec<_>>()
            });
            (runs.is_none(), runs, peer)
        });
        ids
    }

    fn describe(&self, now: Time, id: NeighborId) -> api::Neighbor {
        let neighbor = &self.neighbors[id];
        let (settings, session) = (&neighbor.settings, &neighbor.session);
        let (known, counters, inbox) =
            (neighbor.agreed.as_ref(), session.counters(), self.rib.inbox(id));
        let agreed = known.filter(|_| neighbor.up.is_some());
        let port_name = neighbor.peer.port_name().map(str::to_owned);
        api::Neighbor {
            name: neighbor.name.clone(),
            role: settings.role,
            description: settings.description.clone(),
            interface: port_name.or_else(|| Some(self.ports.name(neighbor.port()?))),
            address: match neighbor.peer {
                crate::config::Peer::Address(address) => Some(address),
                _ => neighbor.link.as_ref().ok().map(|link| link.remote),
            },
            dynamic: neighbor.is_dynamic(),
            state: match session.state() {
                State::Idle => api::State::Idle,
                State::Active => api::State::Active,
                State::Connect => api::State::Connect,
                State::OpenSent => api::State::OpenSent,
                State::OpenConfirm => api::State::OpenConfirm,
                State::Established => api::State::Established,
            },
            state_seconds: (now - neighbor.since).as_secs(),
            reason: neighbor.trouble(now),
            last_error: session.last_down().or(session.last_error()).map(ToString::to_string),
            asn: known.map(|it| it.asn).or(settings.remote_asn),
            router_id: known.map(|it| it.router_id),
            hostname: agreed.and_then(|it| it.hostname.clone()),
            expect_host: settings.expect_host.clone(),
            families: agreed.iter().flat_map(|it| it.families.iter()).collect(),
            hold_seconds: agreed.map(|it| it.hold.as_secs()),
            graceful_restart: agreed.is_some_and(|it| it.graceful_restart.is_some()),
            bfd: match (settings.bfd, neighbor.liveness.last) {
                (None, _) => api::Bfd::Off,
                (Some(_), Some(BfdChange::Up)) => api::Bfd::Up,
                (Some(_), _) => api::Bfd::Down,
            },
            drain: self.drain_state(self.is_neighbor_drained(id)),
            adaptive: self.adaptive_uplink(id),
            prefixes: api::PrefixCounts {
                received: inbox.received.len(),
                accepted: inbox.accepted,
                advertised: agreed.map_or(0, |_| self.rib.offered_count(id)),
                limit: settings.max_prefixes,
            },
            counters: api::SessionCounts {
                flaps: counters.established - u64::from(neighbor.up.is_some()),
                updates_received: counters.received.updates,
                updates_sent: counters.sent.updates,
                updates_malformed: counters.malformed_updates,
            },
        }
    }
}

impl Neighbor {
    /// Why no routes pass, and what to check.
    pub(super) fn trouble(&self, now: Time) -> Option<String> {
        let md5 = if self.settings.md5_key.is_some() {
            "the MD5 key"
        } else {
            "whether it uses an MD5 key"
        };
        Some(match (&self.link, self.barred_until, self.session.last_error()) {
            _ if self.up.is_some() && self.liveness.has_failed() => {
                "BFD has failed, so no routes pass until it is up again; check UDP port 3784".into()
            }
            _ if self.up.is_some() => return None,
            (Err(reason), ..) => reason.clone(),
            (_, Some(until), _) => format!(
                "it went over its prefix limit, and is kept out for {} s more or until a reset; \
                 check max_prefixes",
                (until - now).as_secs()
            ),
            (.., Some(cause)) => cause.to_string(),
            _ if self.session.settings.passive => {
                format!("waiting for it to connect; check its address, and {md5}")
            }
            _ => "connecting".into(),
        })
    }
}
