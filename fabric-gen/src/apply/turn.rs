//! One machine's part in a batch of links: it drains its ends, changes them, and undrains them.
//!
//! Each step is done on all machines before the next begins on any.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use anyhow::{Result, bail, ensure};
use fabric_core::api::{self, Drain, State};

use super::remote::Remote;
use crate::setup::Adjustment;
use crate::wording::quote;

/// `fabricctl` takes 64 clients.
const WAITS_AT_ONCE: usize = 16;
/// One try at waiting for traffic to leave, well within the time that a node has to answer.
const ONE_WAIT: &str = "3s";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Forward,
    /// After the rollback, the sessions that have been reset need another, and the ports their old MTU.
    Back,
}

pub struct Turn<'a> {
    pub remote: &'a Remote<'a>,
    pub direction: Direction,
    pub ports: BTreeSet<&'a str>,
    /// Those of them whose sessions are to be reset, and those whose traffic can leave.
    pub resetting: BTreeSet<&'a str>,
    pub emptying: BTreeSet<&'a str>,
    /// Whether it is about the neighbors that have dialed in, and not about ports.
    pub is_of_dial_in: bool,
    /// The sessions concerned that were up at the start.
    sessions: OnceLock<Vec<api::Neighbor>>,
}

impl<'a> Turn<'a> {
    pub fn new(remote: &'a Remote<'a>, direction: Direction) -> Self {
        let (ports, resetting, emptying, sessions) = Default::default();
        Turn { remote, direction, ports, resetting, emptying, is_of_dial_in: false, sessions }
    }

    fn neighbors(&self) -> Result<Vec<api::Neighbor>> {
        let mut all: Vec<api::Neighbor> =
            if self.remote.runs_fabricbgpd() { self.remote.ask("neighbors")? } else { Vec::new() };
        all.retain(|it| match self.is_of_dial_in {
            true => it.dynamic,
            false => !it.dynamic && is_on(it, &self.ports),
        });
        Ok(all)
    }

    fn sessions(&self) -> &[api::Neighbor] {
        self.sessions.get().map_or(&[], Vec::as_slice)
    }

    /// Those that were drained before are not ours to undrain.
    fn drained(&self) -> impl Iterator<Item = &api::Neighbor> {
        self.sessions().iter().filter(|session| session.drain == Drain::Off)
    }

    fn drain_command(&self, session: &api::Neighbor) -> String {
        format!(
            "fabricctl drain {}{}",
            quote(&session.name),
            if self.remote.plan.can_defer_resets { " --for-reload" } else { "" }
        )
    }

    fn run_each(&self, commands: impl Iterator<Item = String>) -> Result<()> {
        match commands.map(|command| command + "\n").collect::<String>() {
            script if script.is_empty() => Ok(()),
            script => self.remote.run(&script).map(drop),
        }
    }

    pub fn drain(&self) -> Result<()> {
        let mut sessions = self.neighbors()?;
        sessions.retain(|session| session.state == State::Established);
        self.sessions.get_or_init(|| sessions);
        self.run_each(self.drained().map(|session| self.drain_command(session)))
    }

    /// Fails while some traffic stays, with the daemon's words for it. Where some has no other way,
    /// the rest must still have had time to leave.
    pub fn check_empty(&self) -> Result<()> {
        if self.drained().any(|it| !is_on(it, &self.emptying)) {
            let is_ours = |it: &&api::Neighbor| self.drained().any(|ours| ours.name == it.name);
            if let Some(busy) =
                self.neighbors()?.iter().filter(is_ours).find(|it| it.drain == Drain::Draining)
            {
                bail!("{} is still draining", busy.name);
            }
        }
        let emptying = Vec::from_iter(self.drained().filter(|it| is_on(it, &self.emptying)));
        self.run_each(emptying.chunks(WAITS_AT_ONCE).map(|sessions| {
            let wait = |session: &&api::Neighbor| {
                format!(
                    "{} --wait --timeout {ONE_WAIT} > /dev/null & jobs=\"$jobs $!\"\n",
                    self.drain_command(session)
                )
            };
            format!(
                "jobs=\n{}for job in $jobs; do wait $job; done",
                sessions.iter().map(wait).collect::<String>()
            )
        }))
    }

    pub fn change(&self) -> Result<()> {
        let is_ours =
            |it: &&Adjustment| it.port.as_deref().is_some_and(|port| self.ports.contains(port));
        let adjustments = self.remote.plan.with_link.iter().filter(is_ours);
        let mut commands = match self.direction {
            Direction::Back => adjustments.rev().filter_map(Adjustment::undo).collect(),
            Direction::Forward if adjustments.clone().next().is_none() => Vec::new(),
            Direction::Forward => vec![self.remote.adjusting(adjustments)],
        };
        commands.extend(self.due()?.iter().map(|name| format!("fabricctl reset {}", quote(name))));
        self.run_each(commands.into_iter())
    }

    /// The neighbors that still wait for their reset.
    pub fn due(&self) -> Result<Vec<String>> {
        if !self.remote.runs_fabricbgpd() || !self.is_of_dial_in && self.resetting.is_empty() {
            return Ok(Vec::new());
        }
        let (status, neighbors): (api::Status, _) = (self.remote.ask("status")?, self.neighbors()?);
        let is_due = |name: &String| match self.is_of_dial_in {
            true => name.contains('/'),
            false => neighbors.iter().any(|it| it.name == *name && is_on(it, &self.resetting)),
        };
        Ok(status.deferred_resets.into_iter().filter(is_due).collect())
    }

    /// Fails while a session that was up, and is still wanted, is not up again.
    pub fn check_back(&self) -> Result<()> {
        if self.sessions().is_empty() {
            return Ok(());
        }
        let now = self.neighbors()?;
        for before in self.sessions() {
            match now.iter().find(|it| it.name == before.name) {
                Some(it) => ensure!(
                    it.state == State::Established,
                    "{}: {}",
                    it.name,
                    it.reason.as_deref().unwrap_or("it is down")
                ),
                None => ensure!(!self.is_of_dial_in, "{} has not dialed in again", before.name),
            }
        }
        Ok(())
    }

    pub fn undrain(&self) -> Result<()> {
        self.run_each(
            self.drained().map(|session| format!("fabricctl undrain {}", quote(&session.name))),
        )
    }
}

fn is_on(neighbor: &api::Neighbor, ports: &BTreeSet<&str>) -> bool {
    neighbor.interface.as_deref().is_some_and(|port| ports.contains(port))
}
