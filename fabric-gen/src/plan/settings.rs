//! Checks the settings of a node against what all three daemons can be told.

use std::time::Duration;

use fabricbgpd::yaml::{At, ShortOr};

use super::Checked;
use crate::intent::{self, Layer};
use crate::model::{Bfd, Settings, Timers};

const METRICS_PORT: u16 = 9179;

pub fn resolve(layer: Layer) -> Checked<Settings> {
    if let Some(mtu) = layer.mtu.filter(|mtu| mtu.value < 1280) {
        return Err(mtu.problem("the MTU must be at least 1280, which IPv6 needs"));
    }
    layer.bmp.map(fabricbgpd::config::check_collectors).transpose()?;
    Ok(Settings {
        bfd: bfd(layer.bfd)?,
        timers: layer.timers.map(timers).transpose()?,
        md5_key_file: layer.md5_key_file.map(|file| file.0.0.clone()),
        detours: layer.detours.map(|on| **on),
        quarantine: layer.quarantine.map(|on| **on),
        bmp: layer.bmp.iter().flat_map(|list| &list.0).map(|address| address.0).collect(),
        mtu: layer.mtu.map(|mtu| **mtu),
        metrics_port: layer.metrics.and_then(|metrics| match &metrics.value {
            ShortOr::Short(on) => on.then_some(METRICS_PORT),
            ShortOr::Full(given) => Some(given.port.get()),
        }),
    })
}

pub fn bfd(written: Option<&At<ShortOr<bool, intent::Bfd>>>) -> Checked<Option<Bfd>> {
    let Some(written) = written else { return Ok(None) };
    let default = Bfd::default();
    let given = match &written.value {
        ShortOr::Short(on) => return Ok(on.then_some(default)),
        ShortOr::Full(given) => given,
    };
    let interval = given.interval.map_or(default.interval, |span| span.0);
    let multiplier = given.multiplier.unwrap_or(default.multiplier);
    if !(10..=10_000).contains(&interval.as_millis()) || interval.subsec_nanos() % 1_000_000 != 0 {
        return Err(
            written.problem("the BFD interval must be whole milliseconds, from 10ms to 10s")
        );
    }
    if multiplier < 2 {
        return Err(written.problem("the BFD multiplier must be at least 2"));
    }
    Ok(Some(Bfd { interval, multiplier }))
}

fn timers(written: &At<intent::Timers>) -> Checked<Timers> {
    let seconds =
        |span: Duration| u16::try_from(span.as_secs()).ok().filter(|_| span.subsec_nanos() == 0);
    let hold = seconds(written.hold.0);
    let keepalive = written.keepalive.map_or(hold.map(|hold| hold / 3), |span| seconds(span.0));
    match keepalive.zip(hold) {
        Some((keepalive @ 1.., hold)) if keepalive <= hold / 3 => Ok(Timers { keepalive, hold }),
        _ => Err(written.problem(
            "timers are whole seconds: hold from 3s to 65535s, and keepalive from 1s to a third of it",
        )),
    }
}
