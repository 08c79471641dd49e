//! The connection between a daemon and its switch's fpmsyncd.

use std::time::Duration;

use super::{Network, Task, Watch};
use crate::fpm::message::Message;
use crate::fpm::{Action, Connection, Event};
use crate::simulator::SwitchId;
use crate::speaker::event;
use crate::types::Time;

/// A group's replacement is never answered, and the daemon allows 10 ms for it.
const LONGEST_DELAY: Duration = Duration::from_millis(4);
const REDIAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Link {
    /// Counts the connections, so that nothing sent on one arrives on the next.
    number: u32,
    last_sent: Time,
    last_answer: Time,
}

pub(super) enum Step {
    Connect,
    Arrive(Vec<Message>),
    Tell(Event),
}

impl Network {
    fn plan_fpm(&mut self, id: SwitchId, step: Step) {
        let Some(link) = self.switches[id].daemon.as_mut().map(|it| &mut it.fpm) else { return };
        let delay = self.schedule.delays.kernel.min(LONGEST_DELAY);
        let at = match step {
            Step::Connect if link.number > 0 => self.schedule.now() + REDIAL,
            Step::Connect | Step::Arrive(_) => self.schedule.in_order(&mut link.last_sent, delay),
            Step::Tell(_) => self.schedule.in_order(&mut link.last_answer, delay),
        };
        let task = Task::Fpm(link.number, step);
        self.plan(id, at, task);
    }

    pub(super) fn dial_fpmsyncd(&mut self, id: SwitchId) {
        if self.switches[id].chip.is_some() {
            self.plan_fpm(id, Step::Connect);
        }
    }

    pub(super) fn break_fpm(&mut self, id: SwitchId, restarts: bool) {
        let switch = &mut self.switches[id];
        switch.chip.iter_mut().filter(|_| restarts).for_each(|chip| chip.forget_ids());
        switch.daemon.iter_mut().for_each(|daemon| daemon.fpm.number += 1);
        self.tell(
            id,
            event::Event::Fpm(Event::Disconnected("it has closed the connection".into())),
        );
        self.dial_fpmsyncd(id);
    }

    pub(super) fn act_on_fpm(&mut self, id: SwitchId, action: Action) {
        let switch = &mut self.switches[id];
        match action {
            Action::Record(entries) => entries.iter().for_each(|entry| switch.record.apply(entry)),
            Action::Aliases(neighbors) => {
                switch.chip.iter_mut().for_each(|it| it.set_aliases(&neighbors))
            }
            Action::Send(messages) => {
                self.plan_fpm(id, Step::Tell(Event::Written));
                self.plan_fpm(id, Step::Arrive(messages));
            }
            Action::TableSent => {}
        }
    }

    pub(super) fn run_fpm(&mut self, id: SwitchId, number: u32, step: Step, watch: Watch) {
        let switch = &self.switches[id];
        if switch.daemon.as_ref().is_none_or(|daemon| daemon.fpm.number != number) {
            return;
        }
        match step {
            Step::Connect => {
                let connection =
                    Connection { record: switch.record.clone(), ..Connection::default() };
                self.tell(id, event::Event::Fpm(Event::Connected(Box::new(connection))));
            }
            Step::Tell(event) => self.tell(id, event::Event::Fpm(event)),
            Step::Arrive(messages) => {
                self.record_progress();
                let (mut messages, mut answered) = (messages.into_iter().peekable(), Vec::new());
                while let Some(message) = messages.next() {
                    // These two come in one frame, and are merged before orchagent sees them.
                    let changes_kind = matches!(
                        (&message, messages.peek()),
                        (Message::DeleteRoute(old), Some(Message::Route { key, .. })) if old == key
                    );
                    answered.extend(self.switches[id].chip.as_mut().unwrap().receive(message));
                    if !changes_kind {
                        watch(self, id);
                    }
                }
                self.plan_fpm(id, Step::Tell(Event::Answered(answered)));
            }
        }
    }
}
