//! Makes drains by command outlast the process, and tells the operator whenever they may not.

use anyhow::{Context, Result};
use fabric_core::api::Response;
use fabric_core::fib::backend::Place;
use fabric_core::speaker::Speaker;
use fabric_core::speaker::event::{Drains, Exit};
use fabric_core::types::Time;
use tokio::sync::mpsc::Sender;
use tokio::sync::oneshot;

use super::faults::Faults;
use super::input::Input;
use super::journal::Journal;
use super::state::{State, StateFile};
use super::state_thread::StateThread;
use crate::control::respond;
use crate::linux::checks;

pub struct DrainStore {
    thread: StateThread,
    boot: Option<String>,
    places: Vec<Place>,
    /// `--drained`, which holds whatever the file says.
    starts_drained: bool,
    /// The warning about a file that has not been read yet. The file is left as it is until it can
    /// be read or the operator has said what holds, so a restart meanwhile warns again.
    unreadable: Option<String>,
}

/// What the last run left behind.
pub struct LastRun {
    pub drains: Drains,
    /// It ran in this boot, and did not stop for good.
    pub warm: bool,
    /// Where it may have left routes.
    pub places: Vec<Place>,
}

impl DrainStore {
    /// If the file cannot be read, the node starts drained. It may be a switch that is being worked
    /// on, and a drained node still carries all that has no other way.
    pub fn open(
        file: StateFile,
        starts_drained: bool,
        faults: Faults,
        inputs: Sender<Input>,
    ) -> Result<(DrainStore, LastRun)> {
        let boot = checks::boot_id();
        let (thread, stored) = StateThread::start(file, faults, inputs)?;
        let (last_run, unreadable) = match stored {
            Ok(State { running_in_boot, drains, places, .. }) => {
                let drains = Drains { node: drains.node || starts_drained, ..drains };
                let warm = boot.is_some() && running_in_boot == boot;
                (LastRun { drains, warm, places: if warm { places } else { Vec::new() } }, None)
            }
            Err(error) => {
                let drains = Drains { node: true, ..Drains::default() };
                let warning = format!(
                    "{error:#}; it may have held a drain, so this node is drained until it can be \
                     read, or until `fabricctl undrain`"
                );
                (LastRun { drains, warm: false, places: Vec::new() }, Some(warning))
            }
        };
        Ok((DrainStore { thread, boot, places: Vec::new(), starts_drained, unreadable }, last_run))
    }

    fn running(&self, drains: &Drains) -> State {
        State::new(self.boot.clone(), drains.clone(), self.places.clone())
    }

    /// Records where our routes are, so that a run with another table, metric or protocol finds
    /// them.
    pub fn set_places(&mut self, places: &[Place], drains: &Drains) {
        if std::mem::replace(&mut self.places, places.to_vec()) != places {
            self.store(drains);
        }
    }

    /// For a change that nobody waits on. A failure shows as a fault.
    pub fn store(&self, drains: &Drains) {
        if self.unreadable.is_none() {
            tokio::spawn(self.thread.store(self.running(drains)));
        }
    }

    pub fn warning(&self) -> Option<String> {
        self.unreadable.clone()
    }

    /// Records that a run has begun. It warns of any drains, since an undrain may have been lost
    /// with the disk.
    pub fn begin_run(&self, drains: &Drains, journal: &mut Journal) {
        if let Some(warning) = self.warning() {
            return journal.warn("drain", warning);
        }
        self.store(drains);
        let node = drains.node.then_some("this node");
        let names = Vec::from_iter(node.into_iter().chain(drains.neighbors.iter().map(|it| &**it)));
        if !names.is_empty() {
            journal.warn(
                "drain",
                format!("drained as an earlier run stored it: {}", names.join(", ")),
            );
        }
    }

    /// Puts the drains of a file that was read late in the place of the precautionary one, unless
    /// the operator has given an order since.
    pub fn restore(
        &mut self,
        stored: Drains,
        now: Time,
        speaker: &mut Speaker,
        journal: &mut Journal,
    ) {
        if self.unreadable.take().is_none() {
            return;
        }
        journal.inform("drain", "the stored drains have been read".into());
        let neighbors = stored.neighbors.iter().map(|name| (Some(name.as_str()), true));
        // The node comes last, so that a drained link is not used in between.
        for (neighbor, drained) in neighbors.chain([(None, stored.node || self.starts_drained)]) {
            if let Err(refusal) = speaker.drain(now, neighbor, drained) {
                journal.warn("drain", format!("not restored as it was stored: {refusal}"));
            }
        }
        for (neighbor, reason) in stored.shut_down {
            if let Err(refusal) = speaker.shut_down(now, &neighbor, Some(reason)) {
                journal.warn("session", format!("not shut down as it was stored: {refusal}"));
            }
        }
        for neighbor in stored.exempt {
            if let Err(refusal) = speaker.exempt(now, &neighbor, true) {
                journal.warn("quarantine", format!("not exempt as it was stored: {refusal}"));
            }
        }
        self.begin_run(speaker.drains(), journal);
    }

    /// Stores a drain, shutdown or exemption that has begun or ended, and then answers the command.
    pub fn store_and_answer(
        &mut self,
        drains: &Drains,
        has_begun: bool,
        reply: oneshot::Sender<Response>,
    ) {
        self.unreadable = None;
        let stored = self.thread.store(self.running(drains));
        let caveat = match has_begun {
            true => "this is in effect, but will not outlast a restart until it can be stored",
            false => {
                "this is in effect, but a restart brings the earlier order back until it can be stored"
            }
        };
        tokio::spawn(async move {
            respond(reply, stored.await.context(caveat).map(|()| Response::Done));
        });
    }

    /// Makes a last attempt to store the drains, and records a stop for good.
    pub async fn end_run(&self, drains: &Drains, exit: &Exit) -> Result<()> {
        if self.unreadable.is_some() {
            return Ok(());
        }
        let stored = self.thread.store(match exit {
            Exit::Restart => self.running(drains),
            Exit::Stop { .. } => State::new(None, drains.clone(), Vec::new()),
        });
        stored.await.context("the next start may not have the latest drain or undrain")
    }
}
