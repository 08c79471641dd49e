//! Tells of an event twice: in the log, and in the history that `fabricctl events` reads.

use std::time::SystemTime;

use fabric_core::speaker::event::{Note, Topic};
use fabric_core::types::printable;
use tracing::field::display;

use crate::control::History;

#[derive(Default)]
pub struct Journal {
    pub history: History,
}

impl Journal {
    pub fn note(&mut self, note: Note) {
        let topic = match note.topic {
            Topic::Session => "session",
            Topic::Link => "link",
            Topic::Bfd => "bfd",
            Topic::Kernel => "kernel",
            Topic::Chip => "chip",
            Topic::Restart => "restart",
            Topic::Drain => "drain",
            Topic::Quarantine => "quarantine",
            Topic::Steering => "steering",
            Topic::Bmp => "bmp",
            Topic::Relay => "relay",
        };
        self.record(topic, note.warning, note.subject, note.text);
    }

    pub fn inform(&mut self, topic: &str, text: String) {
        self.record(topic, false, None, text);
    }

    pub fn warn(&mut self, topic: &str, text: String) {
        self.record(topic, true, None, text);
    }

    fn record(&mut self, topic: &str, warning: bool, subject: Option<String>, text: String) {
        // Both may hold a neighbor's words, which must not pass for a line of their own.
        let shown = |text: &str| display(printable(text));
        let (shown_subject, message) = (subject.as_deref().map(shown), shown(&text));
        if warning {
            tracing::warn!(%topic, subject = shown_subject, message);
        } else {
            tracing::info!(%topic, subject = shown_subject, message);
        }
        self.history.push(SystemTime::now(), topic, warning, subject, text);
    }
}
