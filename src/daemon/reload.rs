//! Reading the config again, and going back to the old one when nobody confirms the new.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fabric_core::api::{self, Response};
use fabric_core::settings::{Config, Peer};
use fabric_core::types::Time;
use tokio::sync::mpsc::{self, Sender};

use super::faults::Part;
use super::input::{Input, Reload, spawn_thread};
use super::{Args, Daemon};
use crate::config::deferred::{self, Removal};
use crate::control::respond;
use crate::linux::descriptors;
use crate::{config, yaml};

const WAITING_RELOADS: usize = 8;
const ROLLBACK_RETRY: Duration = Duration::from_secs(10);

/// A reload that is undone at `deadline`.
pub struct Unconfirmed {
    pub deadline: Time,
    fallback: Arc<Config>,
    /// The way back defers them too, so that it cannot take all uplinks down at once.
    defers_resets: bool,
    /// The links that were drained for it.
    drained: HashSet<String>,
}

/// Reads the file away from the speaker's thread, as a long one or a slow disk takes a while.
/// Its thread lasts as long as the daemon, since the machine may have none to give later.
pub struct Loader {
    orders: Sender<Reload>,
}

impl Loader {
    pub fn start(args: Args, inputs: Sender<Input>) -> Result<Loader> {
        let (orders, mut waiting) = mpsc::channel(WAITING_RELOADS);
        spawn_thread("reload", inputs, move |inputs| {
            while let Some(reload) = waiting.blocking_recv() {
                // A panic over a bad file fails that reload alone.
                let load = || descriptors::with_loan(|| args.load_config());
                if let Ok(config) = std::panic::catch_unwind(load) {
                    let _ = inputs.blocking_send(Input::Loaded(Box::new(config), reload));
                }
            }
            Ok(())
        })?;
        Ok(Loader { orders })
    }

    pub fn request(&self, reload: Reload) {
        if let Err(refused) = self.orders.try_send(reload)
            && let Some(reply) = refused.into_inner().reply
        {
            respond(reply, Err(anyhow::anyhow!("{WAITING_RELOADS} reloads are waiting already")));
        }
    }
}

impl Daemon {
    pub(super) fn finish_reload(&mut self, loaded: Result<Config, yaml::Error>, reload: Reload) {
        let outcome = loaded.map_err(Into::into).and_then(|config| self.reload(config, &reload));
        if let Err(error) = &outcome
            && !reload.dry_run
        {
            self.journal.warn("config", format!("not reloaded: {error:#}"));
        }
        if let Some(reply) = reload.reply {
            respond(reply, outcome.map(Response::Reload));
        }
    }

    pub(super) fn confirm(&mut self) -> Result<()> {
        self.unconfirmed.take().context("no reload is waiting to be confirmed")?;
        self.journal.inform("config", "the reload is confirmed".into());
        Ok(())
    }

    pub(super) fn roll_back(&mut self) -> Result<api::Reload> {
        let reload = self.unconfirmed.as_ref().context("no reload is waiting to be confirmed")?;
        let deferral = reload.defers_resets.then_some(Removal::AtOnce);
        let mut report = self.take_up(reload.fallback.clone(), deferral, "rolled back")?;
        for neighbor in self.unconfirmed.take().into_iter().flat_map(|reload| reload.drained) {
            // That is refused only if the old config itself drains the link.
            _ = self.speaker.drain(self.clock.now(), Some(&neighbor), false);
        }
        self.drains.store(self.speaker.drains());
        let file = self.config.source.file.display();
        let reminder =
            format!("{file} is as it was left, and the next start or reload takes it up");
        self.journal.warn("config", reminder.clone());
        report.warnings.push(reminder);
        Ok(report)
    }

    /// The reload stays unconfirmed, so drains can still be tied to it.
    pub(super) fn begin_rollback(&mut self, finish_within: Duration) -> Result<api::Reload> {
        let reload = self.unconfirmed.as_mut().context("no reload is waiting to be confirmed")?;
        (reload.deadline, reload.defers_resets) = (self.clock.now() + finish_within, true);
        let fallback = reload.fallback.clone();
        self.take_up(fallback, Some(Removal::Deferred), "rolling back")
    }

    pub(super) fn roll_back_unconfirmed(&mut self) {
        self.journal.warn("config", "the reload was not confirmed in time".into());
        if let Err(error) = self.roll_back() {
            self.journal.warn("config", format!("not rolled back yet: {error:#}"));
            let again = self.clock.now() + ROLLBACK_RETRY;
            self.unconfirmed.iter_mut().for_each(|reload| reload.deadline = again);
        }
    }

    fn reload(&mut self, config: Config, reload: &Reload) -> Result<api::Reload> {
        self.abilities.suffice_for(&config)?;
        let (old, new) = (self.config.fpm_address(), config.fpm_address());
        let may_roll_back = reload.confirm_within.is_some() || self.unconfirmed.is_some();
        ensure!(
            old == new || old.is_none() && !may_roll_back,
            "`fpm` cannot be taken away or moved by a reload or its rollback, which would leave stale \
             routes in the chip: stop the daemon, and start it again"
        );
        if reload.dry_run {
            return Ok(self.compare(&config));
        }
        let earlier = self.loaded.clone();
        let deferral = reload.defer_resets.then_some(Removal::Deferred);
        let mut report = self.take_up(Arc::new(config), deferral, "reloaded")?;
        // A plain reload confirms nothing, since a program may have sent it.
        if let Some(within) = reload.confirm_within {
            // After several unconfirmed reloads, the way back is to the last config that was
            // trusted.
            let (fallback, drained) = match self.unconfirmed.take() {
                Some(reload) => (reload.fallback, reload.drained),
                None => (earlier, HashSet::new()),
            };
            let (deadline, defers_resets) = (self.clock.now() + within, reload.defer_resets);
            self.unconfirmed = Some(Unconfirmed { deadline, fallback, defers_resets, drained });
        } else if self.unconfirmed.is_some() {
            report.warnings.push("this is undone too, unless `fabricctl confirm` follows".into());
        }
        Ok(report)
    }

    /// Runs `loaded`. With a `deferral`, the sessions that are up stay as they are.
    fn take_up(
        &mut self,
        loaded: Arc<Config>,
        deferral: Option<Removal>,
        verb: &str,
    ) -> Result<api::Reload> {
        let config = match deferral {
            Some(removal) => {
                let up: HashSet<&Peer> = self.speaker.established_peers().collect();
                Arc::new(deferred::mixture(&self.config, &loaded, removal, |it| up.contains(it)))
            }
            None => loaded.clone(),
        };
        let mut report = self.switch_to(config, verb)?;
        self.loaded = loaded;
        report.warnings.extend(deferral_warning(&self.deferred_resets()));
        Ok(report)
    }

    pub(super) fn deferred_resets(&self) -> Vec<String> {
        if Arc::ptr_eq(&self.config, &self.loaded) {
            return Vec::new();
        }
        deferred::resets(&self.config, &self.loaded).iter().map(ToString::to_string).collect()
    }

    /// Gives a neighbor the settings that have waited for this, and so ends its session.
    pub(super) fn reset_deferred(&mut self, neighbor: &str) -> Result<()> {
        let is_other = |peer: &Peer| peer.to_string() != neighbor;
        let config = deferred::mixture(&self.config, &self.loaded, Removal::Deferred, is_other);
        self.switch_to(Arc::new(config), "a deferred reset").map(drop)
    }

    /// Records whether a link's drain is to end with the rollback of the unconfirmed reload.
    pub(super) fn tie_drain_to_reload(&mut self, neighbor: String, is_tied: bool) {
        match &mut self.unconfirmed {
            Some(reload) if is_tied => _ = reload.drained.insert(neighbor),
            Some(reload) => _ = reload.drained.remove(&neighbor),
            None => {}
        }
    }

    fn compare(&self, config: &Config) -> api::Reload {
        api::Reload { changes: config::diff(&self.config, config), warnings: self.warnings(config) }
    }

    /// Either all of `config` takes effect, or none.
    fn switch_to(&mut self, config: Arc<Config>, verb: &str) -> Result<api::Reload> {
        ensure!(self.exit.is_none(), "the daemon is exiting");
        let report = self.compare(&config);
        self.listeners
            .reconfigure(&config.listen)
            .map_err(|error| super::cannot_listen(&config, error))?;
        let running = std::mem::replace(&mut self.config, config.clone());
        let keys = match self.set_keys() {
            // Keys that were lacking before must not stand in the way of every other change.
            Err(error) if !self.faults.has(Part::Keys) => Err(error.into()),
            _ => Ok(()),
        };
        if let Err(error) = keys
            .and_then(|()| self.services.provide(&config))
            .and_then(|()| self.chip.provide(&config))
        {
            _ = self.listeners.reconfigure(&running.listen);
            self.config = running;
            self.keep_keys();
            return Err(error);
        }
        self.log.reconfigure(config.log);
        self.journal.inform("config", format!("{verb}: {}", summary(&report.changes)));
        self.collectors.configure(&config);
        self.speaker.reload(self.clock.now(), config);
        self.follow_watch();
        self.log_warnings();
        Ok(report)
    }
}

pub(super) fn deferral_warning(neighbors: &[String]) -> Option<String> {
    const SHOWN: usize = 8;
    let more = neighbors.len().saturating_sub(SHOWN);
    let names = neighbors[..neighbors.len() - more].join(", ");
    let rest = if more > 0 { format!(" and {more} more") } else { String::new() };
    (!neighbors.is_empty())
        .then(|| format!("the change to {names}{rest} waits for `fabricctl reset NEIGHBOR`"))
}

fn summary(changes: &[api::Change]) -> String {
    const SHOWN: usize = 8;
    let shown = changes.iter().take(SHOWN).map(|it| format!("{} {}", it.subject, it.change));
    let rest = (changes.len() > SHOWN).then(|| format!("and {} more", changes.len() - SHOWN));
    let parts: Vec<_> = shown.chain(rest).collect();
    if parts.is_empty() { "no change".into() } else { parts.join("; ") }
}
