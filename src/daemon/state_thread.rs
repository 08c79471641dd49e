//! The thread that reads and writes the state file, so that routing never waits for a disk.
//!
//! Only the latest state matters. A read or write that fails is repeated until it succeeds.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};

use anyhow::{Result, anyhow};
use fabric_core::speaker::event::Drains;
use tokio::sync::mpsc::Sender;
use tokio::sync::watch;

use super::faults::{DISK_PATIENCE, Faults, Part, RETRY, disk_is_slow};
use super::input::{Input, spawn_thread};
use super::state::{State, StateFile};
use crate::linux::descriptors;

/// The result of the latest write.
#[derive(Default)]
struct Attempt {
    /// The number of the request that it was for.
    request: u64,
    /// Why the next start would not find that request's drains.
    failure: Option<String>,
}

pub struct StateThread {
    path: PathBuf,
    wanted: watch::Sender<(u64, State)>,
    wake: SyncSender<()>,
    attempts: watch::Receiver<Attempt>,
    faults: Faults,
}

impl StateThread {
    /// Also returns what the file holds. If that cannot be read in time, the thread keeps trying
    /// until it is given something to store, and sends [`Input::DrainsRead`] if it succeeds.
    pub fn start(
        file: StateFile,
        faults: Faults,
        inputs: Sender<Input>,
    ) -> Result<(StateThread, Result<State>)> {
        let path = file.path().to_owned();
        let (wanted, requests) = watch::channel(Default::default());
        let (results, attempts) = watch::channel(Attempt::default());
        let (wake, woken) = sync_channel(1);
        // With no buffer, a send succeeds only if the start is still waiting.
        let (first_read, read) = sync_channel(0);
        let worker = Worker { file, woken, requests, results, faults: faults.clone() };
        spawn_thread("state", inputs, move |inputs| {
            let state = worker.read();
            let is_readable = state.is_ok();
            let is_delivered = first_read.send(state).is_ok();
            if !(is_readable && is_delivered) {
                worker.keep_reading(inputs);
            }
            worker.keep_writing();
            Ok(())
        })?;
        let state = read.recv_timeout(DISK_PATIENCE).unwrap_or_else(|_| Err(disk_is_slow(&path)));
        Ok((StateThread { path, wanted, wake, attempts, faults }, state))
    }

    /// Starts to write at once. The future tells whether the next start would find these drains.
    pub fn store(&self, state: State) -> impl Future<Output = Result<()>> + use<> {
        let request = self.wanted.borrow().0 + 1;
        self.wanted.send_replace((request, state));
        // If the channel is full, the thread has been told already.
        let _ = self.wake.try_send(());

        let (mut attempts, wake) = (self.attempts.clone(), self.wake.clone());
        let (faults, too_slow) = (self.faults.clone(), disk_is_slow(&self.path));
        async move {
            let attempted = attempts.wait_for(|attempt| attempt.request >= request);
            if let Ok(attempt) = tokio::time::timeout(DISK_PATIENCE, attempted).await {
                return attempt?.failure.clone().map_or(Ok(()), |cause| Err(anyhow!(cause)));
            }
            faults.begin(Part::StateFile, &too_slow);
            // The write may have ended just now. A further one is sure to end the fault.
            let _ = wake.try_send(());
            Err(too_slow)
        }
    }
}

struct Worker {
    file: StateFile,
    woken: Receiver<()>,
    requests: watch::Receiver<(u64, State)>,
    results: watch::Sender<Attempt>,
    faults: Faults,
}

impl Worker {
    fn read(&self) -> Result<State> {
        descriptors::with_loan(|| self.file.load())
    }

    fn keep_reading(&self, inputs: &Sender<Input>) {
        // This ends with the first request, or with the daemon.
        while self.requests.has_changed().is_ok_and(|requested| !requested) {
            if let Ok(state) = self.read() {
                let _ = inputs.blocking_send(Input::DrainsRead(state.drains));
                return;
            }
            std::thread::sleep(RETRY);
        }
    }

    fn keep_writing(&self) {
        let mut saved = None;
        while self.woken.recv().is_ok() {
            while !descriptors::with_loan(|| self.write(&mut saved)) {
                if self.woken.recv_timeout(RETRY) == Err(RecvTimeoutError::Disconnected) {
                    return;
                }
            }
        }
    }

    /// Returns whether the file now holds the latest state. `saved` is what this run last wrote.
    fn write(&self, saved: &mut Option<State>) -> bool {
        let (request, state) = self.requests.borrow().clone();
        // A restart mostly has nothing new to store, and then does not wait for a sync.
        let is_unchanged = saved.as_ref() == Some(&state) && self.file.load().ok() == *saved;
        let outcome = if is_unchanged { Ok(()) } else { self.file.save(&state) };
        let failure = match &outcome {
            Ok(()) => {
                self.faults.end(Part::StateFile);
                *saved = Some(state);
                None
            }
            Err(cause) if self.next_start_finds(&state.drains) => {
                self.faults.begin(Part::StateFile, cause);
                None
            }
            Err(cause) => {
                let risk = "a restart would undo the latest drain or undrain";
                self.faults.begin(Part::StateFile, format!("{cause:#}; {risk}"));
                Some(format!("{cause:#}"))
            }
        };
        self.results.send_replace(Attempt { request, failure });
        outcome.is_ok()
    }

    /// Whether the file has these drains although a write has failed. Once the last drain is
    /// lifted no file is as good as a new one, so an old one is then removed.
    fn next_start_finds(&self, wanted: &Drains) -> bool {
        self.file.load().is_ok_and(|stored| stored.drains == *wanted)
            || (*wanted == Drains::default() && self.file.remove().is_ok())
    }
}
