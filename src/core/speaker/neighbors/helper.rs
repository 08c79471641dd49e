//! Helping a neighbor through its graceful restart (RFC 4724 4.2, RFC 8538): which of its paths are
//! kept as stale, and until when.

use std::time::Duration;

use crate::rib::Rib;
use crate::session::Negotiated;
use crate::types::{NeighborId, PerFamily, Time};

#[derive(Default)]
pub(super) struct Helper {
    /// When the stale paths expire. `None` unless the neighbor is restarting.
    stale_until: Option<Time>,
    /// When they expire at the latest, however often it comes back without finishing.
    limit: Option<Time>,
}

/// What a new session means for the stale paths.
#[derive(PartialEq, Eq)]
pub(super) enum Comeback {
    NothingStale,
    KeptForwarding,
    /// They have to go at once.
    LostForwarding,
}

impl Helper {
    pub fn stale_until(&self) -> Option<Time> {
        self.stale_until
    }

    /// The session is down, but the neighbor has asked us to go on forwarding to it. Returns how
    /// long it has to come back.
    pub fn session_lost(
        &mut self,
        now: Time,
        neighbor: NeighborId,
        session: &Negotiated,
        rib: &mut Rib,
    ) -> Duration {
        let capability = session.graceful_restart.unwrap_or_default();
        let restart_time = Duration::from_secs(capability.restart_time.into());
        // Paths that are stale already survive a second restart only under RFC 8538, and then no
        // longer than they would have.
        if !session.graceful_notification {
            rib.expire_stale(neighbor, PerFamily([true; 2]));
            *self = Helper::default();
        }
        let until = now + restart_time;
        self.stale_until = Some(self.stale_until.map_or(until, |earlier| earlier.min(until)));
        rib.mark_stale(neighbor, capability.families);
        rib.suspend_advertising(neighbor);
        restart_time
    }

    /// A session has come up. The paths that it keeps have until `deadline` to be announced again.
    pub fn session_returned(
        &mut self,
        neighbor: NeighborId,
        old: &Negotiated,
        new: &Negotiated,
        deadline: Time,
        rib: &mut Rib,
    ) -> Comeback {
        if self.stale_until.is_none() {
            return Comeback::NothingStale;
        }
        let forwarding = new.graceful_restart.unwrap_or_default().forwarding;
        let kept = PerFamily::from_fn(|family| new.families[family] && forwarding[family]);
        let keeps_evpn = new.graceful_restart.is_some_and(|it| it.evpn == Some(true));
        if old.asn != new.asn || !kept.any() && !keeps_evpn {
            return Comeback::LostForwarding;
        }
        self.stale_until = Some(*self.limit.get_or_insert(deadline));
        rib.expire_stale(neighbor, PerFamily::from_fn(|family| !kept[family]));
        Comeback::KeptForwarding
    }

    /// Returns whether the neighbor was restarting.
    pub fn end(&mut self) -> bool {
        std::mem::take(self).stale_until.is_some()
    }
}
