//! The commands that take time. They ask again and again, so the daemon keeps nothing for them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fabric_core::api::{Drain, Event, RouteQuery, Select, State, Status};
use fabricbgpd::control::cli::Wait;
use fabricbgpd::control::{Client, ClientError};

use crate::{Control, print, show};

const PAUSE: Duration = Duration::from_millis(25);
const FOLLOW_PAUSE: Duration = Duration::from_millis(200);
const TRAFFIC_WINDOW: Duration = Duration::from_millis(500);
const EXIT_TIMEOUT: Duration = Duration::from_secs(60);
/// Even the last try gets long enough for a busy daemon to answer.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
const MOST_NAMED: usize = 8;

/// What was waited for, or what is still missing.
pub type Progress<T> = Result<T, String>;

/// Repeats `check`, which is told the time left, until it succeeds or fails for good.
pub fn until<T>(timeout: Duration, check: impl Fn(Duration) -> Result<Progress<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        match check(timeout.saturating_sub(start.elapsed()))? {
            Ok(result) => return Ok(result),
            Err(missing) if start.elapsed() >= timeout => {
                bail!("gave up after {}: {missing}", humantime::format_duration(timeout))
            }
            Err(_) => sleep(PAUSE),
        }
    }
}

/// Whether the error may pass when the daemon has started.
fn is_absence(error: &ClientError) -> bool {
    matches!(error, ClientError::NotRunning(_) | ClientError::HungUp(_) | ClientError::Silent(_))
}

pub fn until_ready(client: &Client, wanted: &Wait) -> Result<Status> {
    until(wanted.timeout, |left| match ready(&client.hurried(left.max(LEAST_PATIENCE)), wanted) {
        Err(error) if is_absence(&error) => Ok(Err(error.to_string())),
        answer => Ok(answer?),
    })
}

fn ready(client: &Client, wanted: &Wait) -> Result<Progress<Status>, ClientError> {
    for &target in &wanted.route {
        let routes =
            client.routes(RouteQuery { select: Select::One(target), ..Default::default() })?;
        match routes.first().map_or(0, |route| route.selected().count()) {
            0 => return Ok(Err(format!("there is no route to {target}"))),
            width if width < wanted.paths => {
                return Ok(Err(format!("{target} has {width} of {} paths", wanted.paths)));
            }
            _ => {}
        }
    }
    let status = client.status()?;
    let all = if wanted.route.is_empty() { status.neighbors - status.shut_down } else { 0 };
    let needed = wanted.neighbors.unwrap_or(all);
    if status.established < needed {
        let mut missing = format!("{} of {needed} sessions are up", status.established);
        let neighbors = client.neighbors()?;
        for down in neighbors
            .iter()
            .filter(|it| it.state != State::Established && !it.shut_down)
            .take(MOST_NAMED)
        {
            missing += &format!("; {}: {}", down.name, down.reason.as_deref().unwrap_or("down"));
        }
        return Ok(Err(missing));
    }
    if status.converged {
        return Ok(Ok(status));
    }
    // A warning may be the cause, as when the kernel refuses a route.
    let warnings = status.warnings.iter().take(MOST_NAMED).map(|it| format!("; warning: {it}"));
    Ok(Err(format!("the routes have not converged{}", warnings.collect::<String>())))
}

/// Watches the packet counters for a moment, since a neighbor is free to ignore a drain.
pub fn traffic_has_left(client: &Client, neighbor: Option<&str>) -> Result<Progress<()>> {
    let neighbors = client.neighbors()?;
    let drained = neighbors.iter().find(|it| Some(it.name.as_str()) == neighbor);
    let port = drained.and_then(|it| it.interface.as_deref());
    let mut others = neighbors.iter().filter(|it| it.drain == Drain::Off);
    if neighbor.is_some() && (port.is_none() || others.any(|it| it.interface.as_deref() == port)) {
        // No counter is this neighbor's alone.
        return Ok(Ok(()));
    }
    let (start, before) = (Instant::now(), client.traffic(port)?);
    sleep(TRAFFIC_WINDOW);
    let packets = client.traffic(port)?.packets.saturating_sub(before.packets);
    let rate = (packets as f64 / start.elapsed().as_secs_f64()).ceil() as u64;
    if rate <= before.own_per_second {
        return Ok(Ok(()));
    }
    Ok(Err(format!(
        "{} still carries {rate} packets a second: they have no other way, or a neighbor ignores \
         GRACEFUL_SHUTDOWN",
        port.unwrap_or("this node")
    )))
}

/// A supervisor may have started the next run before we look.
pub fn until_gone(client: &Client, pid: u32) -> Result<()> {
    until(EXIT_TIMEOUT, |_| match client.status() {
        Err(ClientError::NotRunning(_)) => Ok(Ok(())),
        Ok(status) if status.pid != pid => Ok(Ok(())),
        _ => Ok(Err("the daemon is still running".into())),
    })
}

/// Goes on through restarts of the daemon, until interrupted.
pub fn follow_events(control: &Control) -> Result<()> {
    let mut fresh = control.client.events(0)?;
    let mut last: Option<Event> = None;
    loop {
        for event in &fresh {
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
