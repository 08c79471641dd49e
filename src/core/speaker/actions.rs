//! The queue of what the speaker asks its caller to do.

use std::collections::VecDeque;
use std::time::Duration;

use super::event::{Action, Note, Topic};
use crate::types::Time;

#[derive(Default)]
pub(super) struct Actions(VecDeque<Action>);

impl Actions {
    pub fn push(&mut self, action: Action) {
        self.0.push_back(action);
    }

    pub fn pop(&mut self) -> Option<Action> {
        self.0.pop_front()
    }

    pub fn note(&mut self, topic: Topic, subject: Option<&str>, text: impl Into<String>) {
        let (subject, text) = (subject.map(str::to_owned), text.into());
        self.push(Action::Note(Note { topic, warning: false, subject, text }));
    }

    pub fn warn(&mut self, topic: Topic, subject: Option<&str>, text: impl Into<String>) {
        let (subject, text) = (subject.map(str::to_owned), text.into());
        self.push(Action::Note(Note { topic, warning: true, subject, text }));
    }
}

/// Keeps a fault that recurs from filling the log.
#[derive(Default)]
pub(super) struct WarningLimit {
    quiet_until: Option<Time>,
}

impl WarningLimit {
    const INTERVAL: Duration = Duration::from_secs(10);

    /// Whether to warn now. If so, the quiet time starts again.
    pub fn allows(&mut self, now: Time) -> bool {
        let is_allowed = self.quiet_until.is_none_or(|until| until <= now);
        if is_allowed {
            self.quiet_until = Some(now + Self::INTERVAL);
        }
        is_allowed
    }
}
