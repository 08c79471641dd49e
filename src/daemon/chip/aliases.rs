//! The thread that keeps the ARP entries of [`crate::linux::aliases`] right.

use std::os::fd::AsFd;
use std::thread::JoinHandle;
use std::time::Duration;

use fabric_core::nexthop::Gateway;
use tokio::io::Interest;
use tokio::sync::mpsc::Sender;
use tokio::sync::watch;

use crate::daemon::faults::{Faults, Part, RETRY};
use crate::daemon::input::{Input, spawn_async_thread};
use crate::linux::netlink::{Heard, Netlink};
use crate::linux::{aliases, readiness};

/// After each reading of the kernel's table, however restless that is.
const REST: Duration = Duration::from_millis(5);

pub struct Aliases {
    neighbors: watch::Sender<Vec<Gateway>>,
    thread: JoinHandle<()>,
}

impl Aliases {
    pub fn start(inputs: Sender<Input>, faults: Faults) -> anyhow::Result<Aliases> {
        let mut requests = Netlink::open()?;
        let mut notifications = Netlink::listen(&[libc::RTNLGRP_NEIGH], requests.id())?;
        let descriptor = notifications.as_fd().try_clone_to_owned()?;
        let (neighbors, mut wanted) = watch::channel(Vec::<Gateway>::new());
        let thread = spawn_async_thread("aliases", inputs, async move |_: &Sender<Input>| {
            let news = readiness::watch(descriptor)?;
            let (mut present, mut has_failed) = (Vec::new(), false);
            loop {
                tokio::select! {
                    changed = wanted.changed() => if changed.is_err() { return Ok(()) },
                    ready = news.ready(Interest::READABLE | Interest::ERROR) => {
                        ready?.clear_ready();
                        if !has_news(&mut notifications) || present.is_empty() {
                            continue;
                        }
                    }
                    () = tokio::time::sleep(RETRY), if has_failed => {}
                }
                let old = std::mem::replace(&mut present, wanted.borrow_and_update().clone());
                let gone = if present.is_empty() { &old[..] } else { &[] };
                let outcome = aliases::reconcile(&mut requests, &present, gone);
                faults.report(Part::Aliases, &outcome);
                has_failed = outcome.is_err();
                tokio::time::sleep(REST).await;
            }
        })?;
        Ok(Aliases { neighbors, thread })
    }

    pub fn set(&self, neighbors: Vec<Gateway>) {
        self.neighbors.send_replace(neighbors);
    }

    /// The thread ends once it has followed the last change.
    pub fn into_thread(self) -> JoinHandle<()> {
        self.thread
    }
}

fn has_news(notifications: &mut Netlink) -> bool {
    let mut has_news = false;
    loop {
        match notifications.take(|message| has_news |= aliases::is_concerned(message)) {
            Ok(Heard::Messages) => {}
            Ok(Heard::Nothing) => return has_news,
            Ok(Heard::Overrun) | Err(_) => return true,
        }
    }
}
