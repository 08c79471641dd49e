//! Our own graceful restart, as far as tenants and EVPN go (RFC 4724 4.1).
//!
//! End-of-RIB makes a neighbor drop what we have not repeated, so it waits for the tables that our
//! routes for that neighbor come from. Towards the spines those are only the ones below us, so
//! switches that restart together never wait for each other.

use std::time::Duration;

use crate::settings::Config;
use crate::speaker::neighbors::{Neighbor, Neighbors};
use crate::speaker::routing::Routing;
use crate::types::{NeighborId, Role, Time};

/// How long a neighbor is given to connect.
const ABSENCE: Duration = Duration::from_secs(10);

pub struct TenantRestart {
    /// Until when absent neighbors are waited for, unless that has passed.
    absent_until: Option<Time>,
    /// And until when any is. `None` once the restart is over.
    until: Option<Time>,
}

fn is_below(role: Role) -> bool {
    matches!(role, Role::Downlink | Role::Client)
}

impl TenantRestart {
    pub fn new(now: Time, config: &Config, is_warm: bool) -> TenantRestart {
        let deferral = config.graceful_restart.unwrap_or_default().deferral();
        let is_restart =
            is_warm && (!config.vrfs.is_empty() || config.neighbors.iter().any(|it| it.evpn));
        TenantRestart {
            absent_until: is_restart.then(|| now + ABSENCE.min(deferral)),
            until: is_restart.then(|| now + deferral),
        }
    }

    pub fn is_over(&self) -> bool {
        self.until.is_none()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.until.and(self.absent_until.or(self.until))
    }

    pub fn advance(&mut self, now: Time, neighbors: &Neighbors, routing: &mut Routing) {
        let Some(until) = self.until else { return };
        self.absent_until.take_if(|at| *at <= now);
        // The routes to the VTEPs have to be there too.
        let has_underlay =
            routing.fabric.rib.adoption().waiting_count() == 0 && !routing.fabric.rib.is_busy();
        if now >= until
            || has_underlay
                && routing.tenants.is_settled()
                && !neighbors.iter().any(|it| self.awaits(it))
        {
            self.until = None;
            routing.tenants.end_hold(now, &mut routing.fib);
        }
    }

    fn awaits(&self, neighbor: &Neighbor) -> bool {
        let is_in_vrf = neighbor.attachment.vrf.is_some();
        match neighbor.established() {
            Some(session) if is_in_vrf => !session.has_sent_table(),
            Some(session) => session.awaits_evpn_end_of_rib(),
            None => {
                (is_in_vrf || neighbor.settings.evpn)
                    && self.absent_until.is_some()
                    && neighbor.may_connect()
            }
        }
    }

    pub fn allows_evpn_end_of_rib(
        &self,
        to: NeighborId,
        neighbors: &Neighbors,
        routing: &Routing,
    ) -> bool {
        let feeds = |it: &&Neighbor| {
            it.id != to
                && (it.attachment.vrf.is_some()
                    || is_below(it.settings.role)
                    || is_below(neighbors[to].settings.role))
        };
        self.is_over()
            || routing.tenants.is_settled()
                && !neighbors.iter().filter(feeds).any(|it| self.awaits(it))
    }
}
