//! Whoever started the daemon: its signals, and systemd's notifications and watchdog.

use std::io;
use std::task::{Context, Poll};

use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Interval, MissedTickBehavior, interval};

#[derive(Clone, Copy, Debug)]
pub enum Order {
    Reload,
    Restart,
    Stop,
}

pub struct Supervisor {
    signals: [(Signal, Order); 4],
    watchdog: Option<Interval>,
}

impl Supervisor {
    pub fn new() -> io::Result<Supervisor> {
        let signals = [
            (signal(SignalKind::terminate())?, Order::Stop),
            (signal(SignalKind::interrupt())?, Order::Stop),
            (signal(SignalKind::user_defined1())?, Order::Restart),
            (signal(SignalKind::hangup())?, Order::Reload),
        ];
        let watchdog =
            sd_notify::watchdog_enabled().filter(|limit| !limit.is_zero()).map(|limit| {
                let mut ticks = interval(limit / 3);
                ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
                ticks
            });
        Ok(Supervisor { signals, watchdog })
    }

    /// Also feeds the watchdog, which so vouches for the task that calls this.
    pub fn poll_order(&mut self, context: &mut Context) -> Option<Order> {
        while self.watchdog.as_mut().is_some_and(|ticks| ticks.poll_tick(context).is_ready()) {
            notify(NotifyState::Watchdog);
        }
        self.signals.iter_mut().find_map(|(signal, order)| {
            (signal.poll_recv(context) == Poll::Ready(Some(()))).then_some(*order)
        })
    }

    pub fn ready(&self) {
        notify(NotifyState::Ready);
    }

    pub fn stopping(&self) {
        notify(NotifyState::Stopping);
    }
}

/// Does nothing unless systemd has asked to be told.
fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
