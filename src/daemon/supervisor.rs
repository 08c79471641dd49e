//! Whoever started the daemon: its signals, and systemd's notifications and watchdog.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::task::{Context, Poll};
use std::time::Duration;

use nix::sys::signal::SigSet;
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Interval, MissedTickBehavior, interval};

const NOTIFY_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub enum Order {
    Reload,
    Restart,
    Stop,
}

pub struct Supervisor {
    signals: [(Signal, Order); 4],
    watchdog: Option<Interval>,
    systemd: Option<Systemd>,
}

impl Supervisor {
    pub fn new() -> io::Result<Supervisor> {
        let signals = [
            (signal(SignalKind::terminate())?, Order::Stop),
            (signal(SignalKind::interrupt())?, Order::Stop),
            (signal(SignalKind::user_defined1())?, Order::Restart),
            (signal(SignalKind::hangup())?, Order::Reload),
        ];
        // A parent that waits for signals has them blocked, and its children inherit that.
        SigSet::all().thread_unblock()?;
        // A log that outgrows `ulimit -f` would end the process. With a handler, which tokio never
        // removes, the write fails as it does on a full disk.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        let watchdog =
            sd_notify::watchdog_enabled().filter(|limit| !limit.is_zero()).map(|limit| {
                let mut ticks = interval(limit / 3);
                ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
                ticks
            });
        Ok(Supervisor { signals, watchdog, systemd: Systemd::open()? })
    }

    /// Also feeds the watchdog, which so vouches for the task that calls this.
    pub fn poll_order(&mut self, context: &mut Context) -> Option<Order> {
        while self.watchdog.as_mut().is_some_and(|ticks| ticks.poll_tick(context).is_ready()) {
            self.notify(NotifyState::Watchdog);
        }
        self.signals.iter_mut().find_map(|(signal, order)| {
            (signal.poll_recv(context) == Poll::Ready(Some(()))).then_some(*order)
        })
    }

    pub fn ready(&self) {
        self.notify(NotifyState::Ready);
    }

    pub fn stopping(&self) {
        self.notify(NotifyState::Stopping);
    }

    /// Does nothing unless systemd has asked to be told.
    fn notify(&self, state: NotifyState) {
        if let Some(Systemd { socket, address }) = &self.systemd
            && let Err(error) = socket.send_to_addr(format!("{state}\n").as_bytes(), address)
        {
            tracing::warn!("cannot notify systemd: {error}");
        }
    }
}

/// The socket is held open. `sd_notify::notify` opens one for each message, so the watchdog would
/// kill a daemon that has run out of descriptors.
struct Systemd {
    socket: UnixDatagram,
    address: SocketAddr,
}

impl Systemd {
    fn open() -> io::Result<Option<Systemd>> {
        let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(None) };
        let address = match name.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(name)?,
        };
        let socket = UnixDatagram::unbound()?;
        // While a whole machine boots, systemd's queue can be full for a moment.
        socket.set_write_timeout(Some(NOTIFY_PATIENCE))?;
        Ok(Some(Systemd { socket, address }))
    }
}
