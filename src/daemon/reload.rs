//! Reading the config again, and going back to the old one when nobody confirms the new.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fabric_core::api::{self, Response};
use fabric_core::settings::Config;
use fabric_core::types::Time;
use tokio::sync::mpsc::{self, Sender};

use super::faults::Part;
use super::input::{Input, Reload, spawn_thread};
use super::{Args, Daemon};
use crate::control::respond;
use crate::linux::descriptors;
use crate::{config, yaml};

const WAITING_RELOADS: usize = 8;
const ROLLBACK_RETRY: Duration = Duration::from_secs(10);

/// A reload that is undone at `deadline`.
pub struct Unconfirmed {
    pub deadline: Time,
    fallback: Arc<Config>,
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
        let mut report = self.switch_to(reload.fallback.clone(), "rolled back")?;
        self.unconfirmed = None;
        let file = self.config.source.file.display();
        let reminder =
            format!("{file} is as it was left, and the next start or reload takes it up");
        self.journal.warn("config", reminder.clone());
        report.warnings.push(reminder);
        Ok(report)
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
        let running = self.config.clone();
        let mut report = self.switch_to(Arc::new(config), "reloaded")?;
        // A plain reload confirms nothing, since a program may have sent it.
        if let Some(within) = reload.confirm_within {
            // After several unconfirmed reloads, the way back is to the last config that was
            // trusted.
            let fallback = self.unconfirmed.take().map_or(running, |earlier| earlier.fallback);
            self.unconfirmed = Some(Unconfirmed { deadline: self.clock.now() + within, fallback });
        } else if self.unconfirmed.is_some() {
            report.warnings.push("this is undone too, unless `fabricctl confirm` follows".into());
        }
        Ok(report)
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
        self.speaker.reload(self.clock.now(), config);
        self.follow_watch();
        self.log_warnings();
        Ok(report)
    }
}

fn summary(changes: &[api::Change]) -> String {
    const SHOWN: usize = 8;
    let shown = changes.iter().take(SHOWN).map(|it| format!("{} {}", it.subject, it.change));
    let rest = (changes.len() > SHOWN).then(|| format!("and {} more", changes.len() - SHOWN));
    let parts: Vec<_> = shown.chain(rest).collect();
    if parts.is_empty() { "no change".into() } else { parts.join("; ") }
}
