//! `drain` and `undrain`, of the node or of the links to one neighbor.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use fabric_core::api::{Drain, Neighbor, Request};
use fabricbgpd::control::Client;

use crate::wait::{self, Progress};
use crate::{Control, fold};

const TRAFFIC_WINDOW: Duration = Duration::from_millis(500);

pub fn drained_links(client: &Client) -> Result<Option<String>> {
    let drained = client.neighbors()?.into_iter().filter(|it| it.drain != Drain::Off);
    let names: Vec<_> = drained.map(|neighbor| neighbor.name).collect();
    Ok((!names.is_empty()).then(|| fold::names(&names)))
}

fn names_of(control: &Control, typed: &str) -> Result<Vec<String>> {
    Ok(control.neighbors(typed)?.into_iter().map(|it| it.name).collect())
}

pub fn drain(
    control: &Control,
    typed: Option<&str>,
    wait: Option<Duration>,
    for_reload: bool,
) -> Result<()> {
    let client = &control.client;
    let names = typed.map(|typed| names_of(control, typed)).transpose()?;
    if names.is_none() {
        client.call(Request::Drain { neighbor: None, drained: true })?;
    }
    for neighbor in names.iter().flatten().cloned() {
        client.call(match for_reload {
            true => Request::DrainForReload { neighbor },
            false => Request::Drain { neighbor: Some(neighbor), drained: true },
        })?;
    }
    let what = names.as_deref().map_or("this node".into(), fold::names);
    let Some(timeout) = wait else { return control.done(&format!("Draining {what}.")) };
    wait::until(timeout, |_| match &names {
        Some(names) => links_are_empty(client, names),
        None => match client.status()?.drain {
            Drain::Drained => traffic_has_left(client, &[None]),
            state => not_yet(&what, state),
        },
    })?;
    control.done(&format!("Drained {what}."))
}

fn not_yet(what: &str, state: Drain) -> Result<Progress<()>> {
    ensure!(state != Drain::Off, "{what} was undrained meanwhile");
    Ok(Err(format!("{what} is still draining")))
}

fn links_are_empty(client: &Client, names: &[String]) -> Result<Progress<()>> {
    let (neighbors, mut ports) = (client.neighbors()?, Vec::new());
    for name in names {
        let Some(Neighbor { drain, interface, .. }) = neighbors.iter().find(|it| it.name == *name)
        else {
            bail!("{name} is no longer a neighbor");
        };
        if *drain != Drain::Drained {
            return not_yet(name, *drain);
        }
        // The counters of a port that another neighbor goes on using tell nothing.
        let is_shared =
            neighbors.iter().any(|it| it.drain == Drain::Off && it.interface == *interface);
        ports.extend(interface.as_deref().filter(|_| !is_shared).map(Some));
    }
    if ports.is_empty() { Ok(Ok(())) } else { traffic_has_left(client, &ports) }
}

/// Watches the packet counters for a moment, since a neighbor is free to ignore a drain. `None`
/// stands for all that the node forwards.
fn traffic_has_left(client: &Client, ports: &[Option<&str>]) -> Result<Progress<()>> {
    let read = |&port: &Option<&str>| Ok((Instant::now(), client.traffic(port)?));
    let readings = ports.iter().map(read).collect::<Result<Vec<_>>>()?;
    sleep(TRAFFIC_WINDOW);
    for (&port, (start, before)) in ports.iter().zip(readings) {
        let packets = client.traffic(port)?.packets.saturating_sub(before.packets);
        let rate = (packets as f64 / start.elapsed().as_secs_f64()).ceil() as u64;
        if rate > before.own_per_second {
            return Ok(Err(format!(
                "{} still carries {rate} packets a second: they have no other way, or a neighbor \
                 ignores GRACEFUL_SHUTDOWN",
                port.unwrap_or("this node")
            )));
        }
    }
    Ok(Ok(()))
}

pub fn undrain(control: &Control, typed: Option<&str>) -> Result<()> {
    let client = &control.client;
    let lift = |name: Option<&str>| {
        client.call(Request::Drain { neighbor: name.map(str::to_owned), drained: false })
    };
    let Some(typed) = typed else {
        lift(None)?;
        return control.done(&match drained_links(client)? {
            Some(names) => format!("Undrained this node, but not its links to {names}."),
            None => "Undrained this node.".into(),
        });
    };
    // A drain may have outlived its neighbor, whose name only the daemon still knows. That name
    // comes first, since it may be the port of another neighbor by now.
    let what = match lift(Some(typed)) {
        Ok(_) => typed.to_owned(),
        Err(refusal) => {
            let names = names_of(control, typed).map_err(|_| refusal)?;
            // One link that the config drains must not hold the others.
            let outcomes = Vec::from_iter(names.iter().map(|name| lift(Some(name))));
            for (name, outcome) in names.iter().zip(outcomes) {
                outcome.map_err(|refusal| anyhow::anyhow!("{name}: {refusal}"))?;
            }
            fold::names(&names)
        }
    };
    control.done(&match client.status()?.drain {
        Drain::Off => format!("Undrained {what}."),
        _ => format!("Undrained {what}, but the whole node is still drained."),
    })
}
