//! The parts that are started only once a config needs them, with the ports and privilege they
//! take.

use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use fabric_core::settings::Config;
use socket2::Socket;
use tokio::net::TcpListener;
use tokio::sync::mpsc::Sender;

use super::bfd::Bfd;
use super::clock::Clock;
use super::input::{Input, Task};
use crate::control::{self, Call};
use crate::linux::checks::Unfit;
use crate::linux::ra::Discovery;
use crate::linux::readiness::{self, Readable};
use crate::linux::tcp;

/// An address, and the VRF that it is in.
type Place = (SocketAddr, Option<String>);

struct Metrics {
    place: Place,
    listener: Socket,
    _serving: Task,
}

pub struct Services {
    pub discovery: Option<(Discovery, Readable)>,
    pub bfd: Option<Bfd>,
    metrics: Option<Metrics>,
    clock: Clock,
    urgent: Sender<Input>,
    calls: Sender<Call>,
}

impl Services {
    pub fn new(clock: Clock, urgent: Sender<Input>, calls: Sender<Call>) -> Services {
        Services { discovery: None, bfd: None, metrics: None, clock, urgent, calls }
    }

    /// Starts what `config` needs. After a failure, a call with the old config restores what ran.
    pub fn provide(&mut self, config: &Config) -> Result<()> {
        let neighbors = || config.neighbors.iter();
        if self.discovery.is_none() && neighbors().any(|it| it.peer.port_name().is_some()) {
            let discovery = Discovery::open().map_err(|error| {
                Unfit::because("finding unnumbered neighbors", "CAP_NET_RAW", error)
            })?;
            let readable = readiness::watch(discovery.as_fd().try_clone_to_owned()?)?;
            self.discovery = Some((discovery, readable));
        }
        if self.bfd.is_none() && neighbors().any(|it| it.bfd.is_some()) {
            self.bfd = Some(Bfd::start(self.clock, self.urgent.clone())?);
        }
        let wanted = config.metrics.map(|address| (address, config.management_vrf.clone()));
        if self.metrics.as_ref().map(|it| &it.place) != wanted.as_ref() {
            // Its task holds the old socket open for a moment longer, and the addresses may overlap.
            if let Some(old) = self.metrics.take() {
                _ = old.listener.shutdown(Shutdown::Both);
            }
            self.metrics = wanted.map(|place| self.serve_metrics(place)).transpose()?;
        }
        Ok(())
    }

    fn serve_metrics(&self, place: Place) -> Result<Metrics> {
        let (listener, served) = tcp::listen_at(place.0, place.1.as_deref())
            .and_then(|socket| Ok((socket.try_clone()?, TcpListener::from_std(socket.into())?)))
            .with_context(|| format!("cannot serve metrics on {}", place.0))?;
        let _serving = Task::spawn(control::metrics::serve(served, self.calls.clone()));
        Ok(Metrics { place, listener, _serving })
    }
}
