//! Real daemons in real namespaces, for tests that read as short scenarios.
//!
//! Everything here panics where the lab returns an error. A [`Net`] that is dropped by a panic
//! prints each node's ports, routes, sessions and log.

mod capture;
mod clos;
mod collector;
pub mod containers;
mod fpmsyncd;
mod frr8;
mod hub;
mod net;
mod node;
mod peer;
mod redis;
pub mod site;

use std::fmt::Debug;
use std::io::Write;
use std::str::FromStr;
use std::time::{Duration, Instant};

pub use anyhow::{Context, Result, ensure};
pub use capture::{Capture, Seen};
pub use clos::{Clos, Features, Router};
pub use collector::Collector;
pub use fabric_gen::lab::{Daemon, Flows, Kind, Report, Signal, Traffic, become_privileged};
pub use fpmsyncd::{Fpmsyncd, Release, Volume};
pub use hub::{Hub, assert_has, path};
pub use net::Net;
pub use node::Node;
pub use peer::{Connection, Peer, open};
pub use redis::Redis;

/// Only a failing test waits this long, so it allows for a heavily loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `check` succeeds. Its error should say what it found instead.
#[track_caller]
pub fn eventually<T>(check: impl FnMut() -> Result<T>) -> T {
    must(fabric_gen::lab::wait_for(PATIENCE, check))
}

/// Waits until `look` gives `wanted`.
#[track_caller]
pub fn expect_eq<T: PartialEq<U> + Debug, U: Debug>(mut look: impl FnMut() -> T, wanted: U) {
    eventually(|| {
        let found = look();
        ensure!(found == wanted, "found {found:?}, not {wanted:?}");
        Ok(())
    });
}

/// Watches for something that must not happen, for which there is no condition to wait on.
#[track_caller]
pub fn throughout(span: Duration, mut check: impl FnMut()) {
    let start = Instant::now();
    while start.elapsed() < span {
        check();
        std::thread::sleep(span / 40);
    }
    check();
}

/// Like `unwrap`, with the error on one line.
#[track_caller]
pub fn must<T>(result: Result<T, impl Into<anyhow::Error>>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{:#}", error.into()),
    }
}

/// An address, a prefix or a community, from a literal.
#[track_caller]
pub fn parse<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().expect(text)
}

/// Stops the traffic, and tells of any send that it repeated.
#[track_caller]
pub fn stop_traffic(traffic: Traffic) -> Report {
    let report = must(traffic.stop());
    if report.repeated > 0 {
        // Written past the test harness, which shows nothing of a test that passes.
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        must(writeln!(std::io::stderr(), "{test}: the traffic {report}"));
    }
    report
}

/// Stops the traffic, of which nothing may have been lost.
#[track_caller]
pub fn expect_no_loss(traffic: impl IntoIterator<Item = Traffic>) {
    for (traffic, number) in traffic.into_iter().zip(1..) {
        let report = stop_traffic(traffic);
        assert_eq!(report.lost, 0, "traffic {number} {report}");
    }
}

/// Waits until all of the traffic arrives again, and returns the longest outage.
#[track_caller]
pub fn expect_recovery(traffic: impl IntoIterator<Item = Traffic>) -> Duration {
    let outage = |traffic: Traffic| {
        must(traffic.wait_until_clean(PATIENCE));
        stop_traffic(traffic).outage
    };
    traffic.into_iter().map(outage).max().unwrap_or_default()
}
