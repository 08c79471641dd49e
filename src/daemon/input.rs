//! What the other tasks and threads tell the one that owns the speaker.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use fabric_core::api::Response;
use fabric_core::fpm;
use fabric_core::settings::Config;
use fabric_core::speaker::event::{Drains, Event};
use fabric_core::types::{Family, IfIndex};
use socket2::Socket;
use tokio::sync::mpsc::Sender;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::linux::monitor::Change;
use crate::yaml;

/// The depth of each queue of inputs. A sender that finds it full waits.
pub const QUEUE: usize = 256;

pub enum Input {
    Event(Event),
    Change(Change),
    /// From the link to fpmsyncd.
    Fpm(fpm::Event),
    Accepted(Socket, Scope),
    /// With the way to write to that connection.
    CollectorConnected(SocketAddr, Sender<Bytes>),
    /// The config file has been read again.
    Loaded(Box<Result<Config, yaml::Error>>, Reload),
    /// The state file, which could not be read at the start, has now been read.
    DrainsRead(Drains),
    /// A fault has begun or ended.
    FaultsChanged,
    /// A part that the daemon cannot do without has stopped.
    Failed(anyhow::Error),
}

/// Which calls a listener takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Those to this address of ours, or if it is unspecified to any of its family.
    Address(IpAddr),
    /// IPv6 calls that arrive on this port.
    Port(IfIndex),
    /// Calls of this family that arrive in the VRF of this device.
    Vrf(IfIndex, Family),
}

/// An order to reload. The default is that of a signal.
#[derive(Default)]
pub struct Reload {
    pub dry_run: bool,
    pub confirm_within: Option<Duration>,
    pub defer_resets: bool,
    pub reply: Option<oneshot::Sender<Response>>,
}

/// A task that ends when this is dropped.
pub struct Task(JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Task {
        Task(tokio::spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Starts a thread. Its failure or panic ends the daemon, and leaves the kernel forwarding.
pub fn spawn_thread(
    name: &'static str,
    inputs: Sender<Input>,
    work: impl FnOnce(&Sender<Input>) -> io::Result<()> + Send + 'static,
) -> anyhow::Result<std::thread::JoinHandle<()>> {
    let guarded = move || {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&inputs)));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(io::Error::other("it panicked"))) {
            let error = anyhow::anyhow!("the {name} thread has stopped: {error}");
            let _ = inputs.blocking_send(Input::Failed(error));
        }
    };
    let thread = std::thread::Builder::new().name(name.into()).spawn(guarded);
    thread.with_context(|| format!("cannot start the {name} thread"))
}

/// The same, for work that waits for several things at once.
pub fn spawn_async_thread(
    name: &'static str,
    inputs: Sender<Input>,
    work: impl AsyncFnOnce(&Sender<Input>) -> io::Result<()> + Send + 'static,
) -> anyhow::Result<std::thread::JoinHandle<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    spawn_thread(name, inputs, move |inputs| runtime.block_on(work(inputs)))
}
