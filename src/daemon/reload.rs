//! Reading the config again, and going back to the old one when nobody confirms the new.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fabric_core::api::{self, Response};
use fabric_core::settings::{Config, Peer};
use fabric_core::types::Time;
use tokio::sync::mpsc::{self, Sender};

use super::Args;
use super::input::{Input, Reload, spawn_thread};
use super::router::Router;
use crate::config::deferred::{self, Removal};
use crate::control::respond;
use crate::linux::descriptors;
use crate::yaml;

const WAITING_RELOADS: usize = 8;
const ROLLBACK_RETRY: Duration = Duration::from_secs(10);

/// A reload that is undone at `deadline`.
struct Unconfirmed {
    deadline: Time,
    fallback: Arc<Config>,
    /// The rollback defers resets too, so that it cannot take all uplinks down at once.
    defers_resets: bool,
    /// The links that were drained for it.
    drained: HashSet<String>,
}

/// Reads the file away from the speaker's thread, as a long one or a slow disk takes a while.
/// Its thread lasts as long as the daemon, since the machine may have none to give later.
struct Loader {
    orders: Sender<Reload>,
}

impl Loader {
    fn start(args: Args, inputs: Sender<Input>) -> Result<Loader> {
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

    fn request(&self, reload: Reload) {
        if let Err(refused) = self.orders.try_send(reload)
            && let Some(reply) = refused.into_inner().reply
        {
            respond(reply, Err(anyhow::anyhow!("{WAITING_RELOADS} reloads are waiting already")));
        }
    }
}

pub struct Reloads {
    loader: Loader,
    /// What the file said. The router's config differs from it only while resets are deferred.
    loaded: Arc<Config>,
    unconfirmed: Option<Unconfirmed>,
}

impl Reloads {
    pub fn new(args: Args, config: Arc<Config>, inputs: Sender<Input>) -> Result<Reloads> {
        Ok(Reloads { loader: Loader::start(args, inputs)?, loaded: config, unconfirmed: None })
    }

    /// Has the file read. The result comes back as an input, for [`Reloads::finish_reload`].
    pub fn request(&self, reload: Reload) {
        self.loader.request(reload);
    }

    /// When the reload that waits to be confirmed is undone.
    pub fn deadline(&self) -> Option<Time> {
        self.unconfirmed.as_ref().map(|reload| reload.deadline)
    }

    /// Returns whether it has tried to roll back.
    pub fn run_timer(&mut self, now: Time, router: &mut Router) -> bool {
        if router.exit.is_some() && self.unconfirmed.take().is_some() {
            router.journal.warn("config", "the unconfirmed reload is not rolled back".into());
        }
        let is_due = self.deadline().is_some_and(|at| at <= now);
        if is_due {
            self.roll_back_unconfirmed(router);
        }
        is_due
    }

    pub fn finish_reload(
        &mut self,
        router: &mut Router,
        loaded: Result<Config, yaml::Error>,
        reload: Reload,
    ) {
        let outcome =
            loaded.map_err(Into::into).and_then(|config| self.reload(router, config, &reload));
        if let Err(error) = &outcome
            && !reload.dry_run
        {
            router.journal.warn("config", format!("not reloaded: {error:#}"));
        }
        if let Some(reply) = reload.reply {
            respond(reply, outcome.map(Response::Reload));
        }
    }

    pub fn confirm(&mut self, router: &mut Router) -> Result<()> {
        self.unconfirmed.take().context("no reload is waiting to be confirmed")?;
        router.journal.inform("config", "the reload is confirmed".into());
        Ok(())
    }

    pub fn roll_back(&mut self, router: &mut Router) -> Result<api::Reload> {
        let reload = self.unconfirmed.as_ref().context("no reload is waiting to be confirmed")?;
        let deferral = reload.defers_resets.then_some(Removal::AtOnce);
        let mut report = self.take_up(router, reload.fallback.clone(), deferral, "rolled back")?;
        for neighbor in self.unconfirmed.take().into_iter().flat_map(|reload| reload.drained) {
            // That is refused only if the old config itself drains the link.
            _ = router.speaker.drain(router.clock.now(), Some(&neighbor), false);
        }
        router.drains.store(router.speaker.drains());
        let file = router.config.source.file.display();
        let reminder =
            format!("{file} is as it was left, and the next start or reload takes it up");
        router.journal.warn("config", reminder.clone());
        report.warnings.push(reminder);
        Ok(report)
    }

    /// The reload stays unconfirmed, so drains can still be tied to it.
    pub fn begin_rollback(
        &mut self,
        router: &mut Router,
        finish_within: Duration,
    ) -> Result<api::Reload> {
        let reload = self.unconfirmed.as_mut().context("no reload is waiting to be confirmed")?;
        (reload.deadline, reload.defers_resets) = (router.clock.now() + finish_within, true);
        let fallback = reload.fallback.clone();
        self.take_up(router, fallback, Some(Removal::Deferred), "rolling back")
    }

    fn roll_back_unconfirmed(&mut self, router: &mut Router) {
        router.journal.warn("config", "the reload was not confirmed in time".into());
        if let Err(error) = self.roll_back(router) {
            router.journal.warn("config", format!("not rolled back yet: {error:#}"));
            let again = router.clock.now() + ROLLBACK_RETRY;
            self.unconfirmed.iter_mut().for_each(|reload| reload.deadline = again);
        }
    }

    fn reload(
        &mut self,
        router: &mut Router,
        config: Config,
        reload: &Reload,
    ) -> Result<api::Reload> {
        router.abilities.suffice_for(&config)?;
        let (old, new) = (router.config.fpm_address(), config.fpm_address());
        let may_roll_back = reload.confirm_within.is_some() || self.unconfirmed.is_some();
        ensure!(
            old == new || old.is_none() && !may_roll_back,
            "`fpm` cannot be taken away or moved by a reload or its rollback, which would leave stale \
             routes in the chip: stop the daemon, and start it again"
        );
        if reload.dry_run {
            return Ok(router.compare(&config));
        }
        let earlier = self.loaded.clone();
        let deferral = reload.defer_resets.then_some(Removal::Deferred);
        let mut report = self.take_up(router, Arc::new(config), deferral, "reloaded")?;
        // A plain reload confirms nothing, since a program may have sent it.
        if let Some(within) = reload.confirm_within {
            // After several unconfirmed reloads, the way back is to the last config that was
            // trusted.
            let (fallback, drained) = match self.unconfirmed.take() {
                Some(reload) => (reload.fallback, reload.drained),
                None => (earlier, HashSet::new()),
            };
            let (deadline, defers_resets) = (router.clock.now() + within, reload.defer_resets);
            self.unconfirmed = Some(Unconfirmed { deadline, fallback, defers_resets, drained });
        } else if self.unconfirmed.is_some() {
            report.warnings.push("this is undone too, unless `fabricctl confirm` follows".into());
        }
        Ok(report)
    }

    /// Runs `loaded`. With a `deferral`, the sessions that are up stay as they are.
    fn take_up(
        &mut self,
        router: &mut Router,
        loaded: Arc<Config>,
        deferral: Option<Removal>,
        verb: &str,
    ) -> Result<api::Reload> {
        let config = match deferral {
            Some(removal) => {
                let up: HashSet<&Peer> = router.speaker.peers_with_routes().collect();
                Arc::new(deferred::mixture(&router.config, &loaded, removal, |it| up.contains(it)))
            }
            None => loaded.clone(),
        };
        let mut report = router.switch_to(config, verb)?;
        self.loaded = loaded;
        report.warnings.extend(deferral_warning(&self.deferred_resets(router)));
        Ok(report)
    }

    pub fn deferred_resets(&self, router: &Router) -> Vec<String> {
        if Arc::ptr_eq(&router.config, &self.loaded) {
            return Vec::new();
        }
        deferred::resets(&router.config, &self.loaded).iter().map(ToString::to_string).collect()
    }

    /// Gives a neighbor the settings that have waited for this, and so ends its session.
    pub fn reset_deferred(&mut self, router: &mut Router, neighbor: &str) -> Result<()> {
        let is_other = |peer: &Peer| peer.to_string() != neighbor;
        let config = deferred::mixture(&router.config, &self.loaded, Removal::Deferred, is_other);
        router.switch_to(Arc::new(config), "a deferred reset").map(drop)
    }

    /// Records whether a link's drain is to end with the rollback of the unconfirmed reload.
    pub fn tie_drain_to_reload(&mut self, neighbor: String, is_tied: bool) {
        match &mut self.unconfirmed {
            Some(reload) if is_tied => _ = reload.drained.insert(neighbor),
            Some(reload) => _ = reload.drained.remove(&neighbor),
            None => {}
        }
    }
}

pub fn deferral_warning(neighbors: &[String]) -> Option<String> {
    const SHOWN: usize = 8;
    let more = neighbors.len().saturating_sub(SHOWN);
    let names = neighbors[..neighbors.len() - more].join(", ");
    let rest = if more > 0 { format!(" and {more} more") } else { String::new() };
    (!neighbors.is_empty())
        .then(|| format!("the change to {names}{rest} waits for `fabricctl reset NEIGHBOR`"))
}
