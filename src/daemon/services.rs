//! The parts that are started only once a config needs them, with the ports and privilege they
//! take.

use std::net::SocketAddr;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use fabric_core::settings::Config;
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

pub struct Services {
    pub discovery: Option<(Discovery, Readable)>,
    pub bfd: Option<Bfd>,
    /// With the address and the VRF in which they are served.
    metrics: Option<((SocketAddr, Option<String>), Task)>,
    clock: Clock,
    urgent: Sender<Input>,
    calls: Sender<Call>,
}

impl Services {
    pub fn new(clock: Clock, urgent: Sender<Input>, calls: Sender<Call>) -> Services {
        Services { discovery: None, bfd: None, metrics: None, clock, urgent, calls }
    }

    /// Starts what `config` needs. A failure leaves what runs as it was.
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
        if self.metrics.as_ref().map(|(place, _)| place) != wanted.as_ref() {
            let serve = |place: (_, Option<String>)| {
                self.serve_metrics(place.0, place.1.as_deref()).map(|task| (place, task))
            };
            self.metrics = wanted.map(serve).transpose()?;
        }
        Ok(())
    }

    fn serve_metrics(&self, address: SocketAddr, vrf: Option<&str>) -> Result<Task> {
        let listener = tcp::listen_at(address, vrf)
            .and_then(|socket| TcpListener::from_std(socket.into()))
            .with_context(|| format!("cannot serve metrics on {address}"))?;
        Ok(Task::spawn(control::metrics::serve(listener, self.calls.clone())))
    }
}
