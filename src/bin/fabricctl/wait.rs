//! The commands that take time. They ask again and again, so the daemon keeps nothing for them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fabric_core::api::{RouteQuery, Select, State, Status};
use fabricbgpd::control::cli::Wait;
use fabricbgpd::control::{Client, ClientError};

const PAUSE: Duration = Duration::from_millis(25);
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
pub fn is_absence(error: &ClientError) -> bool {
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

/// A supervisor may have started the next run before we look.
pub fn until_gone(client: &Client, pid: u32) -> Result<()> {
    until(EXIT_TIMEOUT, |_| match client.status() {
        Err(ClientError::NotRunning(_)) => Ok(Ok(())),
        Ok(status) if status.pid != pid => Ok(Ok(())),
        _ => Ok(Err("the daemon is still running".into())),
    })
}
