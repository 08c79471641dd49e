//! When to ask the physical ports for their carrier.
//!
//! Linux tells of a lost carrier at once, and then holds back the next such news for up to a
//! second. Only ports that are stacked on another, such as VLANs and most veths, are exempt. So for
//! that second the ports are asked, and at any other time nothing is.

use std::time::{Duration, Instant};

/// The kernel's second, and room for its work queue to be late.
const BLIND_TIME: Duration = Duration::from_millis(1200);
const INTERVAL: Duration = Duration::from_millis(10);
/// Hundreds of ports are asked less often, so that the kernel's routing lock is mostly free.
const REST_PER_WORK: u32 = 3;

pub struct CarrierPolls {
    next: Instant,
    until: Instant,
}

impl CarrierPolls {
    /// The last link event may have come just before.
    pub fn new(now: Instant) -> CarrierPolls {
        CarrierPolls { next: now + INTERVAL, until: now + BLIND_TIME }
    }

    pub fn link_changed(&mut self, now: Instant) {
        if self.deadline().is_none() {
            self.next = now + INTERVAL;
        }
        self.until = now + BLIND_TIME;
    }

    pub fn deadline(&self) -> Option<Instant> {
        (self.next <= self.until).then_some(self.next)
    }

    pub fn polled(&mut self, began: Instant, now: Instant) {
        self.next = now + INTERVAL.max((now - began) * REST_PER_WORK);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ports_are_asked_only_for_a_while_after_each_link_event() {
        let count_polls = |polls: &mut CarrierPolls| {
            std::iter::from_fn(|| polls.deadline().map(|at| polls.polled(at, at))).count()
        };
        let start = Instant::now();
        let mut polls = CarrierPolls::new(start);
        assert_eq!(count_polls(&mut polls), 120);
        polls.link_changed(start + Duration::from_secs(60));
        assert_eq!(count_polls(&mut polls), 120);
    }
}
