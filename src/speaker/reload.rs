//! Changes at an operator's word: a new config, or the reset of one session.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use super::Speaker;
use super::links::range_for;
use super::sessions::cease;
use crate::config::{self, Config, Peer};
use crate::types::{NeighborId, PerFamily, Time};
use crate::wire::{ErrorCode, RefreshKind, RouteRefresh};

fn imports_alike(old: &config::Neighbor, new: &config::Neighbor) -> bool {
    (&old.import, old.allowas_in, old.transit, old.bandwidth, old.drained)
        == (&new.import, new.allowas_in, new.transit, new.bandwidth, new.drained)
}

impl Speaker {
    /// Leaves the speaker as if it had started on `config`, and resets only the sessions whose own
    /// parameters have changed.
    pub fn reload(&mut self, now: Time, config: Arc<Config>) {
        if self.phase.is_exiting() {
            return;
        }
        let watch = self.watch();
        let old = std::mem::replace(&mut self.config, config.clone());
        self.rib.configure(config.clone());
        self.configure_fibs();
        self.configure_side_tables(now);
        if self.watch() != watch || self.origins.is_rescanning() {
            self.origins.awaited_scan = Some(self.watch());
        }
        self.originate_all(&old.networks);
        for id in self.neighbors.ids(|_| true) {
            match self.settings_in(&config, id) {
                Some(settings) => self.reconfigure(now, id, &old, Rc::new(settings.clone())),
                None => self.retire(now, id),
            }
        }
        self.add_configured_neighbors(now);
        self.update_steering(now);
        self.reloading = !self.rechecking.is_empty();
        if config.drained && !old.drained {
            self.begin_draining(now);
        }
    }

    fn settings_in<'a>(&self, config: &'a Config, id: NeighborId) -> Option<&'a config::Neighbor> {
        let neighbor = &self.neighbors[id];
        let own = config.neighbors.iter().find(|settings| settings.peer == neighbor.peer);
        let (None, &Peer::Address(address)) = (own, &neighbor.peer) else { return own };
        // When the cap is lowered, those with the lowest ids keep their places.
        let (range, max) = range_for(config, address)?;
        let earlier = self.neighbors.iter().take_while(|(other, _)| *other != id);
        (earlier.filter(|(_, other)| other.settings.peer == range.peer).count() < max)
            .then_some(range)
    }

    fn reconfigure(
        &mut self,
        now: Time,
        id: NeighborId,
        old: &Config,
        settings: Rc<config::Neighbor>,
    ) {
        let before = std::mem::replace(&mut self.neighbors[id].settings, settings.clone());
        self.update_session_settings(id);
        let identity_differs = (old.asn, old.router_id) != (self.config.asn, self.config.router_id);
        if identity_differs || before.needs_reset(&settings) {
            self.reset_session(now, id, ErrorCode::CONFIGURATION_CHANGE);
        } else if before.max_prefixes != settings.max_prefixes {
            self.readmit(now, id);
            self.enforce_prefix_limit(now, id);
        }
        if !imports_alike(&before, &settings)
            || old.steering.needs_bandwidths() != self.config.steering.needs_bandwidths()
            || old.keep_unknown_attributes != self.config.keep_unknown_attributes
        {
            self.recheck(id);
        }
        if settings.drained && !before.drained {
            self.begin_draining(now);
        }
        self.relocate(now, id);
        if before.router_lifetime != settings.router_lifetime {
            self.solicit(id);
        }
        self.update_bfd(id);
        self.update_terms(id);
        self.drive(now, id);
    }

    pub(super) fn add_configured_neighbors(&mut self, now: Time) {
        let present: BTreeSet<_> = self.neighbors.iter().map(|(_, it)| it.peer.clone()).collect();
        for settings in &self.config.clone().neighbors {
            if !matches!(settings.peer, Peer::Range { .. }) && !present.contains(&settings.peer) {
                self.add_neighbor(now, settings.peer.clone(), Rc::new(settings.clone()), None);
            }
        }
    }

    /// A hard reset ends the session, and forgives a BFD failure or a passed prefix limit. A soft
    /// one sends our routes again and asks for the neighbour's.
    pub fn reset(&mut self, now: Time, name: &str, soft: bool) -> Result<(), String> {
        let id = self.neighbors.named(name)?;
        if soft {
            let neighbor = &mut self.neighbors[id];
            let (Some(agreed), Some(mut writer)) = (&neighbor.agreed, neighbor.session.writer(now))
            else {
                return Err(format!(
                    "{name} is not established, so there is nothing to send again"
                ));
            };
            for family in agreed.families.iter().filter(|_| agreed.route_refresh) {
                writer.route_refresh(RouteRefresh { family, kind: RefreshKind::Request });
            }
            self.rib.resend(id, PerFamily([true; 2]));
            self.wake(id);
        } else {
            self.reset_session(now, id, ErrorCode::ADMINISTRATIVE_RESET);
            self.drive(now, id);
            if self.neighbors[id].liveness.has_failed() {
                self.set_liveness(id, None);
            }
        }
        Ok(())
    }

    fn reset_session(&mut self, now: Time, id: NeighborId, code: ErrorCode) {
        self.neighbors[id].session.reset(now, cease(code));
        self.drop_paths(now, id);
        if self.neighbors[id].barred_until.is_some() {
            self.readmit(now, id);
        }
    }
}
