//! Tells the owner of a route when the kernel has it.

use super::mirror::Mirror;
use super::routes::{RouteId, State};
use crate::nexthop::Installation;
use crate::store::IdQueue;

/// Routes to pass over in one call.
const MOST_SKIPS: usize = 1024;

#[derive(Default)]
pub(super) struct Reports {
    /// The routes that have been called pending, in that order.
    pending: IdQueue<RouteId>,
    /// How many of them have not been looked at since the kernel last answered.
    unseen: usize,
}

impl Reports {
    pub fn add_pending(&mut self, id: RouteId) {
        self.pending.push(id);
    }

    pub fn shrink(&mut self) {
        self.pending.shrink();
    }

    pub fn kernel_answered(&mut self) {
        self.unseen = self.pending.len();
    }

    /// A route that is no longer pending.
    pub fn poll(&mut self, mirror: &Mirror) -> Option<RouteId> {
        for _ in 0..MOST_SKIPS {
            let id = self.pending.pop()?;
            let goes_on = self.is_worth_taking(mirror, id);
            self.unseen = self.unseen.saturating_sub(1);
            if is_pending(mirror, id) {
                // Sending it to the back keeps one restless route from holding up all the others.
                self.pending.push(id);
            } else if mirror.routes.get(id).is_some() {
                return Some(id);
            }
            if !goes_on {
                break;
            }
        }
        None
    }

    pub fn has_any(&self, mirror: &Mirror) -> bool {
        self.pending.front().is_some_and(|id| self.is_worth_taking(mirror, id))
    }

    /// The kernel works in nearly the order of the queue, so behind a route that waits for it the
    /// rest are pending too. That is not so for one that waits for its group to follow an anchor.
    fn is_worth_taking(&self, mirror: &Mirror, id: RouteId) -> bool {
        !is_pending(mirror, id) || self.unseen > 0 && mirror.routes[id].state() == State::Idle
    }
}

fn is_pending(mirror: &Mirror, id: RouteId) -> bool {
    mirror.routes.get(id).is_some() && mirror.installation(id) == Installation::Pending
}
