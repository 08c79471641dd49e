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
    metrics: Option<(SocketAddr, Task)>,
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
        if self.metrics.as_ref().map(|&(address, _)| address) != config.metrics {
            self.metrics = config.metrics.map(|address| self.serve_metrics(address)).transpose()?;
        }
        Ok(())
    }

    fn serve_metrics(&self, address: SocketAddr) -> Result<(SocketAddr, Task)> {
        let listener = tcp::listen_at(address)
            .and_then(|socket| TcpListener::from_std(socket.into()))
            .with_context(|| format!("cannot serve metrics on {address}"))?;
        Ok((address, Task::spawn(control::metrics::serve(listener, self.calls.clone()))))
    }
}
