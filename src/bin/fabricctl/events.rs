//! `events`: the daemon's history, filtered here, and followed by asking again and again.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use fabric_core::api::Event;
use fabricbgpd::control::cli::Events;
use fabricbgpd::control::{Client, ClientError};

use crate::wait::is_absence;
use crate::{Control, print, show};

const FOLLOW_PAUSE: Duration = Duration::from_millis(200);

struct Filter<'a> {
    arguments: &'a Events,
    /// The names and ports of the neighbors that were asked for.
    subjects: Option<Vec<String>>,
    earliest: Option<SystemTime>,
}

impl Filter<'_> {
    fn passes(&self, event: &Event) -> bool {
        let Events { topic: topics, warnings, .. } = self.arguments;
        let time = || humantime::parse_rfc3339(&event.time).ok();
        (event.warning || !warnings)
            && (topics.is_empty() || topics.iter().any(|it| it.eq_ignore_ascii_case(&event.topic)))
            && self
                .subjects
                .as_ref()
                .is_none_or(|all| event.subject.as_ref().is_some_and(|it| all.contains(it)))
            && self.earliest.is_none_or(|earliest| time() >= Some(earliest))
    }
}

pub fn list(control: &Control, arguments: &Events) -> Result<()> {
    let mut events = control.client.events(0)?;
    let subjects = |typed: &str| -> Result<Vec<String>> {
        match control.neighbors(typed) {
            Ok(found) => Ok(found
                .into_iter()
                .flat_map(|it| [Some(it.name), it.interface])
                .flatten()
                .collect()),
            // A neighbor that is gone still has its history.
            Err(_) if events.iter().any(|it| it.subject.as_deref() == Some(typed)) => {
                Ok(vec![typed.to_owned()])
            }
            Err(error) => Err(error),
        }
    };
    let filter = Filter {
        arguments,
        subjects: arguments.neighbor.as_deref().map(subjects).transpose()?,
        earliest: arguments.since.and_then(|span| SystemTime::now().checked_sub(span)),
    };
    if arguments.follow {
        return follow(control, &filter, events);
    }
    events.retain(|event| filter.passes(event));
    control.show(&events[..], show::events)
}

/// Goes on through restarts of the daemon, until interrupted.
fn follow(control: &Control, filter: &Filter, mut fresh: Vec<Event>) -> Result<()> {
    let mut last: Option<Event> = None;
    loop {
        for event in fresh.iter().filter(|event| filter.passes(event)) {
            print(&match control.json {
                true => serde_json::to_string(event)? + "\n",
                false => show::event(event),
            })?;
        }
        last = fresh.pop().or(last);
        sleep(FOLLOW_PAUSE);
        fresh = match events_since(&control.client, last.as_ref()) {
            Err(error) if is_absence(&error) => Vec::new(),
            answer => answer?,
        };
    }
}

fn events_since(client: &Client, last: Option<&Event>) -> Result<Vec<Event>, ClientError> {
    let Some(last) = last else { return client.events(0) };
    let mut events = client.events(last.sequence - 1)?;
    if events.first() == Some(last) {
        return Ok(events.split_off(1));
    }
    // The history no longer has our place in it: it has overflowed, or is a new run's.
    let events = client.events(0)?;
    if events.first().is_some_and(|first| first.sequence > last.sequence + 1) {
        eprintln!("fabricctl: some events came too fast to be shown");
    }
    Ok(events)
}
