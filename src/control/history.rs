//! The most recent events, for `fabricctl events`.

use std::collections::VecDeque;
use std::time::SystemTime;

use fabric_core::api::Event;

const KEPT: usize = 4096;

#[derive(Debug, Default)]
pub struct History {
    events: VecDeque<Event>,
}

impl History {
    pub fn push(
        &mut self,
        time: SystemTime,
        topic: &str,
        warning: bool,
        subject: Option<String>,
        text: String,
    ) {
        let sequence = self.last_sequence() + 1;
        let time = humantime::format_rfc3339_millis(time).to_string();
        if self.events.len() == KEPT {
            self.events.pop_front();
        }
        self.events.push_back(Event {
            sequence,
            time,
            topic: topic.into(),
            warning,
            subject,
            text,
        });
    }

    pub fn after(&self, sequence: u64) -> Vec<Event> {
        let first = self.events.partition_point(|event| event.sequence <= sequence);
        self.events.range(first..).cloned().collect()
    }

    fn last_sequence(&self) -> u64 {
        self.events.back().map_or(0, |event| event.sequence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_events_make_way_and_numbers_go_on() {
        let mut history = History::default();
        for _ in 0..KEPT + 2 {
            history.push(SystemTime::UNIX_EPOCH, "link", false, None, "up".into());
        }
        let kept = history.after(0);
        assert_eq!((kept.len(), kept[0].sequence), (KEPT, 3));
        assert_eq!(kept[0].time, "1970-01-01T00:00:00.000Z");
        assert_eq!(history.after(KEPT as u64 + 1), kept[KEPT - 1..]);
    }
}
