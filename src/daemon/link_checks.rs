//! What the speaker needs to judge its links, beside BFD: error counters, and echoes.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use fabric_core::speaker::event::Event;
use fabric_core::types::{Endpoints, Family};
use socket2::{Protocol, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::mpsc::Sender;

use super::input::{Input, spawn_thread};
use crate::linux::datagram::{self, scoped};
use crate::linux::descriptors;
use crate::linux::errors::ErrorReader;

const READING_INTERVAL: Duration = Duration::from_secs(3);
const ECHO_TIMEOUT: Duration = Duration::from_secs(1);
/// Traceroute's, on which nobody listens.
const ECHO_PORT: u16 = 33434;

pub struct LinkChecks {
    inputs: Sender<Input>,
}

impl LinkChecks {
    /// The counters have a thread, since a driver may ask its hardware for them.
    pub fn start(inputs: Sender<Input>) -> Result<LinkChecks> {
        let mut reader = ErrorReader::open().context("cannot open the kernel's counters")?;
        spawn_thread("counters", inputs.clone(), move |to| {
            while !to.is_closed() {
                match reader.read() {
                    Ok(counters) => {
                        _ = to.blocking_send(Input::Event(Event::ErrorsCounted(counters)))
                    }
                    Err(error) => tracing::debug!("the error counters were not read: {error}"),
                }
                std::thread::sleep(READING_INTERVAL);
            }
            Ok(())
        })?;
        Ok(LinkChecks { inputs })
    }

    /// There is no answer to the speaker if the fault is on our side, as with a lack of descriptors.
    pub fn echo(&self, ends: Endpoints) {
        let inputs = self.inputs.clone();
        tokio::spawn(async move {
            if let Ok(is_answered) = echo(ends).await {
                _ = inputs.send(Input::Event(Event::Echoed { ends, is_answered })).await;
            }
        });
    }
}

/// Any kernel answers a datagram to a closed port, with "port unreachable".
async fn echo(ends: Endpoints) -> io::Result<bool> {
    descriptors::check_room()?;
    let socket = datagram::open(Family::of_address(ends.local), Type::DGRAM, Protocol::UDP)?;
    datagram::bind_to_port(&socket, ends.port)?;
    socket.bind(&scoped(ends.local, 0, ends.port).into())?;
    socket.connect(&scoped(ends.remote, ECHO_PORT, ends.port).into())?;
    let socket = UdpSocket::from_std(socket.into())?;
    socket.send(&[]).await?;
    _ = tokio::time::timeout(ECHO_TIMEOUT, socket.ready(Interest::ERROR)).await;
    Ok(socket.take_error()?.is_some_and(|error| error.kind() == io::ErrorKind::ConnectionRefused))
}
