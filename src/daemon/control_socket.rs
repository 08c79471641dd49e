//! Keeps the control socket open, whatever happens to its folder.
//!
//! A thread makes the socket's file, makes it again if it is removed, and removes it at the end, so
//! routing never waits for that disk. While there is no file, the standby socket answers.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Handle;
use tokio::sync::mpsc::Sender;

use super::faults::{DISK_PATIENCE, Faults, Part, RETRY, disk_is_slow};
use super::input::{Input, Task, spawn_thread};
use crate::control::{Call, Server, SocketFile};
use crate::linux::{descriptors, is_shortage};

/// How often the thread looks whether the file is still there.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub struct ControlSocket {
    path: PathBuf,
    calls: Sender<Call>,
    standby: Option<Task>,
    stop: SyncSender<()>,
    /// Carries the outcome of the thread's first attempt, and closes when the thread has ended.
    thread: Receiver<Result<()>>,
}

impl ControlSocket {
    /// Any failure but a shortage is an error: the path is wrong, or another daemon has it.
    pub fn open(
        path: &Path,
        calls: Sender<Call>,
        faults: &Faults,
        inputs: Sender<Input>,
    ) -> Result<ControlSocket> {
        let (stop, stopped) = sync_channel(1);
        let (first_attempt, thread) = sync_channel(1);
        let mut worker = Worker { path: path.to_owned(), calls: calls.clone(), open: None };
        let (runtime, thread_faults) = (Handle::current(), faults.clone());
        spawn_thread("control", inputs, move |_| {
            let _runtime = runtime.enter();
            let outcome = worker.ensure_open();
            thread_faults.report(Part::ControlSocket, &outcome);
            let _ = first_attempt.send(outcome);
            worker.run(&stopped, &thread_faults);
            Ok(())
        })?;
        match thread.recv_timeout(DISK_PATIENCE) {
            Ok(Err(error)) if error.downcast_ref::<io::Error>().is_some_and(is_shortage) => {}
            Ok(outcome) => outcome?,
            Err(_) => faults.begin(Part::ControlSocket, disk_is_slow(path)),
        }
        Ok(ControlSocket { path: path.to_owned(), calls, standby: None, stop, thread })
    }

    /// Opens or closes the standby socket. If it cannot be opened, the next call tries again.
    pub fn set_standby(&mut self, wanted: bool) {
        if !wanted {
            self.standby = None;
        } else if self.standby.is_none()
            && let Ok(server) = descriptors::with_loan(|| Server::standby(&self.path))
        {
            self.standby = Some(Task::spawn(server.serve(self.calls.clone())));
        }
    }
}

impl Drop for ControlSocket {
    /// Gives the thread time to remove the file.
    fn drop(&mut self) {
        let _ = self.stop.try_send(());
        while self.thread.recv_timeout(DISK_PATIENCE).is_ok() {}
    }
}

struct Worker {
    path: PathBuf,
    calls: Sender<Call>,
    open: Option<(SocketFile, Task)>,
}

impl Worker {
    fn run(mut self, stopped: &Receiver<()>, faults: &Faults) {
        loop {
            let pause = if self.open.is_some() { CHECK_INTERVAL } else { RETRY };
            if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            faults.report(Part::ControlSocket, &self.ensure_open());
        }
    }

    fn ensure_open(&mut self) -> Result<()> {
        self.open.take_if(|(file, _)| file.is_gone());
        if self.open.is_none() {
            let (server, file) = descriptors::with_loan(|| Server::bind(&self.path))?;
            self.open = Some((file, Task::spawn(server.serve(self.calls.clone()))));
        }
        Ok(())
    }
}
