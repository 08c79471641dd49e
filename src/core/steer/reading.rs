//! How busy a port was over one interval, from its counters.

use std::time::Duration;

use crate::types::{PortCounters, Speed};

/// Parts of a link's speed.
const CONGESTED_ABOVE: f64 = 0.9;
const ROOM_BELOW: f64 = 0.6;
pub(super) const IDLE_BELOW: f64 = 0.05;

/// A queue is standing once it takes this long to send.
const STANDING_QUEUE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    /// What it sent, as a part of its speed, unless that only came out of its queue.
    pub load: f64,
    /// It dropped packets, or has a standing queue.
    pub queueing: bool,
}

impl Reading {
    /// `None` if the counters were reset meanwhile.
    pub fn between(
        old: &PortCounters,
        new: &PortCounters,
        time: Duration,
        speed: Speed,
    ) -> Option<Reading> {
        let bytes_in = |time: Duration| speed.bits() as f64 / 8.0 * time.as_secs_f64();
        let sent = new.sent_bytes.checked_sub(old.sent_bytes)? as f64;
        let arrived = sent + new.queued_bytes as f64 - old.queued_bytes as f64;
        // A deep queue keeps a port busy long after its flows have left. Counting that would make
        // a flow that has only moved look like two that have parted.
        if arrived < sent * IDLE_BELOW {
            return Some(Reading { load: arrived.max(0.0) / bytes_in(time), queueing: false });
        }
        let standing = old.queued_bytes.min(new.queued_bytes) as f64 > bytes_in(STANDING_QUEUE);
        Some(Reading { load: sent / bytes_in(time), queueing: standing || new.drops > old.drops })
    }

    /// Of parallel links, taken as one.
    pub fn mean(all: &[Reading]) -> Reading {
        let load = all.iter().map(|it| it.load).sum::<f64>() / all.len() as f64;
        Reading { load, queueing: all.iter().any(|it| it.queueing) }
    }

    pub(super) fn is_congested(self) -> bool {
        self.queueing || self.load >= CONGESTED_ABOVE
    }

    pub(super) fn has_room(self) -> bool {
        !self.queueing && self.load < ROOM_BELOW
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a port that can send 1,000,000 bytes in the interval.
    fn read(sent_bytes: u64, queued: [u64; 2]) -> (f64, bool) {
        let old = PortCounters { sent_bytes: 0, drops: 0, queued_bytes: queued[0] };
        let new = PortCounters { sent_bytes, drops: 0, queued_bytes: queued[1] };
        let reading = Reading::between(&old, &new, Duration::from_secs(1), Speed { megabits: 8 });
        reading.map(|it| (it.load, it.queueing)).unwrap()
    }

    #[test]
    fn a_queue_counts_while_traffic_feeds_it_and_not_while_it_only_drains() {
        assert_eq!(read(1_000_000, [5_000_000, 4_600_000]), (1.0, true));
        assert_eq!(read(1_000_000, [5_000_000, 4_000_000]), (0.0, false));
        assert_eq!(read(500_000, [0, 0]), (0.5, false));
    }

    #[test]
    fn a_paused_port_is_congested_although_it_sends_nothing() {
        assert_eq!(read(0, [5_000_000, 5_000_000]), (0.0, true));
    }
}
