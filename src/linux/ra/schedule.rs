//! When one port advertises. Pure.
//!
//! RFC 4861's delays of seconds protect crowded LANs. Here they would hold up a link between two
//! routers, so we speak at once, within a rate limit, and then ever more rarely.

use std::time::Duration;

use fabric_core::types::Time;

use super::packet::Packet;

/// The least time between two advertisements, whatever the neighbor sends.
const MIN_GAP: Duration = Duration::from_millis(20);
const FIRST_REPEAT: Duration = Duration::from_millis(100);
const LONGEST_REPEAT_ALONE: Duration = Duration::from_secs(4);
const LONGEST_REPEAT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default)]
pub struct Schedule {
    due: Time,
    not_before: Time,
    repeat: Duration,
    /// No router has been heard since the search began.
    alone: bool,
    /// It is due early, to answer. An answer never solicits, or two routers that each wait for the
    /// other's advertisement would keep each other soliciting.
    is_answering: bool,
}

impl Schedule {
    pub fn due(&self) -> Time {
        self.due
    }

    /// Begins to look for the neighbor.
    pub fn search(&mut self, now: Time) {
        (self.alone, self.is_answering) = (true, false);
        self.repeat = FIRST_REPEAT;
        self.due = now.max(self.not_before);
    }

    pub fn heard(&mut self, now: Time, packet: Packet) {
        // FRR never solicits, yet waits to hear us. So its first advertisement gets an answer too.
        if packet == Packet::Solicitation || std::mem::take(&mut self.alone) {
            let soonest = now.max(self.not_before);
            if soonest < self.due {
                (self.due, self.is_answering) = (soonest, true);
            }
        }
    }

    /// The packets to send now that it is due.
    pub fn fire(&mut self, now: Time) -> &'static [Packet] {
        self.not_before = now + MIN_GAP;
        self.due = now + self.repeat;
        let longest = if self.alone { LONGEST_REPEAT_ALONE } else { LONGEST_REPEAT };
        self.repeat = longest.min(self.repeat * 2);
        let is_answering = std::mem::take(&mut self.is_answering);
        if self.alone && !is_answering {
            &[Packet::Advertisement, Packet::Solicitation]
        } else {
            &[Packet::Advertisement]
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Time {
        Time::START + Duration::from_millis(millis)
    }

    fn searching() -> Schedule {
        let mut schedule = Schedule::default();
        schedule.search(at(0));
        schedule
    }

    #[test]
    fn a_search_solicits_at_once_and_backs_off() {
        let mut schedule = searching();
        for millis in [0, 100, 300, 700, 1500, 3100, 6300, 10_300, 14_300] {
            assert_eq!(schedule.due(), at(millis));
            assert!(schedule.fire(at(millis)).contains(&Packet::Solicitation));
        }
    }

    #[test]
    fn only_the_first_advertisement_is_answered() {
        let mut schedule = searching();
        schedule.fire(at(0));
        schedule.heard(at(50), Packet::Advertisement);
        assert_eq!(schedule.due(), at(50));
        assert_eq!(schedule.fire(at(50)), [Packet::Advertisement]);
        schedule.heard(at(80), Packet::Advertisement);
        assert_eq!(schedule.due(), at(250));
    }

    #[test]
    fn a_solicitation_is_not_answered_with_another() {
        let mut schedule = searching();
        schedule.fire(at(0));
        schedule.heard(at(50), Packet::Solicitation);
        assert_eq!(schedule.fire(at(50)), [Packet::Advertisement]);
        assert!(schedule.fire(schedule.due()).contains(&Packet::Solicitation));
    }

    #[test]
    fn a_flood_of_solicitations_meets_the_rate_limit() {
        let mut schedule = searching();
        let answers = (0..1000).filter(|&millis| {
            schedule.heard(at(millis), Packet::Solicitation);
            schedule.due() <= at(millis) && !schedule.fire(at(millis)).is_empty()
        });
        assert_eq!(answers.count(), 50);
    }
}
