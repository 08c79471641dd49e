//! The chip that forwards in the kernel's place on a switch, if there is one.
//!
//! It is fed either by us, through SONiC's fpmsyncd, or by the kernel's own driver (switchdev).
//! Either way a route counts as installed only once the chip has it.

use std::time::Duration;

use ipnet::IpNet;

use super::actions::{Actions, WarningLimit};
use super::event::{Action, Offload, Topic};
use crate::fib::backend::{Op, Place};
use crate::fib::{Acknowledgements, Destination, Fib, Table};
use crate::fpm::{self, AllSources, Fpm, Sources};
use crate::nexthop::{Gateway, Installation, NextHopSets};
use crate::settings::{self, Config, Driver};
use crate::types::Time;

/// How often the kernel's flags are read while a route lacks one. Linux tells of them by itself
/// only if `fib_notify_on_flag_change` is set.
const READ_INTERVAL: Duration = Duration::from_secs(1);
/// Routes that the chip has refused are tried again, this many at each reading.
const RETRIES: usize = 256;

#[derive(Default)]
pub(super) struct Chip {
    driver: Option<Driver>,
    pub fpm: Option<Box<Fpm>>,
    switchdev: Option<Switchdev>,
    warnings: WarningLimit,
    /// As last logged.
    missing: usize,
}

struct Switchdev {
    acknowledgements: Acknowledgements,
    /// When the flags are next read. The first reading covers the adopted routes.
    read_at: Option<Time>,
}

impl Chip {
    pub fn configure(
        &mut self,
        now: Time,
        config: &Config,
        sets: &NextHopSets,
        seed: u64,
        sources: AllSources,
    ) {
        let Some(settings::Chip { driver, budget, width, timeout }) = config.chip.clone() else {
            return *self = Chip::default();
        };
        if !self.driver.as_ref().is_some_and(|old| old.is_same_connection(&driver)) {
            *self = Chip::default();
        }
        match driver {
            Driver::Fpm { groups, ipv6_next_hops, .. } => {
                let settings = fpm::Settings { groups, ipv6_next_hops, timeout, budget, width };
                let new = || Box::new(Fpm::new(settings, sets.clone(), seed));
                self.fpm.get_or_insert_with(new).configure(now, settings, sources);
            }
            Driver::Switchdev => {
                self.switchdev = timeout.map(|timeout| {
                    let acknowledgements = Acknowledgements::new(timeout);
                    let new = Switchdev { acknowledgements, read_at: Some(now) };
                    let mut switchdev = self.switchdev.take().unwrap_or(new);
                    switchdev.acknowledgements.timeout = timeout;
                    switchdev
                });
            }
        }
        self.driver = Some(driver);
    }

    pub fn exists(&self) -> bool {
        self.driver.is_some()
    }

    /// The kernel's FIB has been given another route, and is as far with it as `in_kernel` says.
    /// Returns how far both are.
    pub fn follow(
        &mut self,
        now: Time,
        destination: Destination,
        in_kernel: Installation,
        sources: Sources,
        is_backup: &dyn Fn(&Gateway) -> bool,
    ) -> Installation {
        if !self.exists() {
            return in_kernel;
        }
        if let Some(fpm) = &mut self.fpm {
            fpm.update(now, destination, Some(sources), is_backup);
        }
        if let Some(switchdev) = &mut self.switchdev
            && sources.kernel.forwarding(destination.table(), &destination.prefix).is_none()
        {
            switchdev.acknowledgements.settle(destination);
        }
        self.installation(destination, sources.kernel)
    }

    /// How far both the kernel and the chip are with a route of BGP's.
    pub fn installation(&self, destination: Destination, kernel: &Fib) -> Installation {
        let (table, prefix) = (destination.table(), &destination.prefix);
        let of_chip = match (&self.fpm, &self.switchdev) {
            _ if kernel.forwarding(table, prefix).is_none() => Installation::Installed,
            (Some(fpm), _) => fpm.installation(&destination),
            (_, Some(switchdev)) => switchdev.acknowledgements.installation(&destination),
            (None, None) => Installation::Installed,
        };
        of_chip.max(kernel.installation(table, prefix))
    }

    pub fn sent_to_kernel(&mut self, now: Time, ops: &[Op], main: Place) {
        let Some(switchdev) = &mut self.switchdev else { return };
        for op in ops {
            if let Op::Route { prefix, place, .. } = *op
                && place == main
            {
                switchdev.acknowledgements.written(now, prefix.into());
                switchdev.read_at.get_or_insert(now + READ_INTERVAL);
            }
        }
    }

    /// `is_reading` says that these are all our routes, and not news of a few.
    pub fn offloads_changed(
        &mut self,
        now: Time,
        routes: Vec<(IpNet, Offload)>,
        is_reading: bool,
        kernel: &mut Fib,
    ) {
        let Some(Switchdev { acknowledgements, read_at }) = &mut self.switchdev else { return };
        let mut failed = Vec::new();
        for (prefix, offload) in routes {
            let is_new = acknowledgements.installation(&prefix.into()) == Installation::Installed;
            match offload {
                _ if kernel.forwarding(Table::Main, &prefix).is_none() => {}
                Offload::Done => acknowledgements.settle(prefix.into()),
                Offload::Failed => {
                    acknowledgements.refuse(now, prefix.into());
                    failed.push(prefix);
                }
                Offload::NotYet if is_new && is_reading => {
                    acknowledgements.written(now, prefix.into())
                }
                Offload::NotYet => {}
            }
        }
        if is_reading {
            failed.iter().take(RETRIES).for_each(|prefix| kernel.recreate(Table::Main, prefix));
        }
        if acknowledgements.awaited_count() > 0 {
            read_at.get_or_insert(now + READ_INTERVAL);
        }
    }

    /// `busy` says that more changes are about to come.
    pub fn work(
        &mut self,
        now: Time,
        slice: usize,
        busy: bool,
        sources: AllSources,
        actions: &mut Actions,
    ) {
        if let Some(fpm) = &mut self.fpm {
            fpm.work(now, slice, busy, sources);
            std::iter::from_fn(|| fpm.poll_action()).for_each(|it| actions.push(Action::Fpm(it)));
        }
        if let Some(switchdev) = &mut self.switchdev {
            switchdev.acknowledgements.expire(now);
            if switchdev.read_at.take_if(|at| *at <= now).is_some() {
                actions.push(Action::ReadOffloads);
            }
        }
        let missing = self.acknowledgements().map_or(0, Acknowledgements::missing_count);
        if std::mem::replace(&mut self.missing, missing) < missing
            && self.warnings.allows(now)
            && let Some(fault) = self.acknowledgements().and_then(Acknowledgements::fault)
        {
            actions.warn(Topic::Chip, None, fault);
        }
    }

    /// A destination whose installation may have changed.
    pub fn poll_report(&mut self) -> Option<Destination> {
        match &mut self.fpm {
            Some(fpm) => fpm.poll_report(),
            None => self.switchdev.as_mut()?.acknowledgements.poll_changed(),
        }
    }

    pub fn has_reports(&self) -> bool {
        self.fpm.as_ref().is_some_and(|fpm| fpm.has_reports())
            || self.switchdev.as_ref().is_some_and(|it| it.acknowledgements.has_changed())
    }

    pub fn has_work(&self) -> bool {
        self.fpm.as_ref().is_some_and(|fpm| fpm.has_work())
    }

    pub fn has_routes_to_write(&self) -> bool {
        self.fpm.as_ref().is_some_and(|fpm| fpm.fib().has_routes_to_write())
    }

    pub fn is_right(&self) -> bool {
        self.fpm.as_ref().is_none_or(|fpm| fpm.has_sent_all())
            && self.acknowledgements().is_none_or(|it| it.awaited_count() == 0)
    }

    /// Whether a stop has done all to the chip that it can.
    pub fn has_stopped(&self, now: Time) -> bool {
        self.fpm
            .as_ref()
            .is_none_or(|it| it.has_sent_all() || !it.is_connected() || it.is_stalled(now))
    }

    pub fn next_deadline(&self, is_exiting: bool) -> Option<Time> {
        match &self.fpm {
            Some(fpm) => fpm.next_deadline(is_exiting),
            None => {
                let Switchdev { acknowledgements, read_at } = self.switchdev.as_ref()?;
                read_at.iter().copied().chain(acknowledgements.next_deadline()).min()
            }
        }
    }

    pub fn acknowledgements(&self) -> Option<&Acknowledgements> {
        let of_switchdev = self.switchdev.as_ref().map(|it| &it.acknowledgements);
        self.fpm.as_ref().map(|fpm| fpm.acknowledgements()).or(of_switchdev)
    }
}
