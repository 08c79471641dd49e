//! Checks the node-wide settings and fills in their defaults.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fabric_core::settings::{
    BGP_PORT, Collector, Config, GracefulRestart, Kernel, Listen, Log, Quarantine, Source,
};
use fabric_core::types::{Family, RouterId, is_link_local};

use super::checks::{
    Checked, HOUR, MAX_NAME, ReadKey, SECOND, number, seconds, sorted, span, switched, table, text,
};
use super::file::{self, File};
use super::neighbors;
use super::origination::{aggregates, announce};
use super::policies::Policies;
use crate::yaml::{AddressAndPort, At, Problem, ShortOr, Text};

const MAX_LISTENERS: usize = 64;
const MAX_COLLECTORS: usize = 8;

pub fn config(file: &File, read_key: ReadKey) -> Checked<Config> {
    let Text(router_id) = file.router_id.value;
    if router_id.is_unspecified() {
        return Err(file.router_id.problem("router_id cannot be 0.0.0.0"));
    }
    let name = text("name", file.name.as_ref(), MAX_NAME)?.map_or_else(hostname, Ok)?;
    let default = Config::new(name, file.asn.0, RouterId(router_id));
    let policies = Policies::compile(file)?;
    let neighbors = neighbors::resolve(file, &policies, read_key)?;
    let chip = super::chip::resolve(file)?;
    let widest = chip.as_ref().map_or(default.max_paths, |chip| chip.width);
    let config = Config {
        chip,
        static_routes: super::static_routes::resolve(file)?,
        listen: listen(file)?,
        quarantine: match &file.quarantine {
            Some(ShortOr::Full(written)) => quarantine(written)?,
            Some(ShortOr::Short(_)) | None => default.quarantine,
        },
        drained_start: span("drained_start", file.drained_start, Duration::ZERO..=24 * HOUR)?
            .filter(|span| !span.is_zero()),
        networks: sorted(file.networks.0.iter().map(|prefix| prefix.0)),
        max_paths: number("max_paths", file.max_paths, 1..=1024)?.unwrap_or(widest),
        anchor: file.anchor,
        resolve_via_default: file.resolve_via_default.unwrap_or(default.resolve_via_default),
        offer_rules: file.offer_rules.unwrap_or(default.offer_rules),
        detours: file.detours.unwrap_or(default.detours),
        settle_time: span("settle_time", file.settle_time, Duration::ZERO..=60 * SECOND)?
            .unwrap_or(default.settle_time),
        drained: file.drained.unwrap_or(default.drained),
        graceful_restart: match &file.graceful_restart {
            Some(written) => switched(written, graceful_restart)?,
            None => default.graceful_restart,
        },
        keep_unknown_attributes: file
            .keep_unknown_attributes
            .unwrap_or(default.keep_unknown_attributes),
        kernel: kernel(&file.kernel)?,
        announce: announce(&file.announce, &policies)?,
        aggregates: aggregates(&file.aggregates)?,
        vrfs: super::vrfs::resolve(file, &policies)?,
        management_vrf: super::vrfs::management_vrf(file)?,
        relay: file.relay.unwrap_or(false),
        far_links: super::far_links::resolve(file)?,
        metrics: file.metrics.as_ref().map(|metrics| metrics.listen.0),
        bmp: collectors(&file.bmp)?,
        log: Log { format: file.log.format.0, level: file.log.level.0 },
        steering: super::steering::resolve(file, &neighbors)?,
        neighbors,
        source: Source::default(),
        ..default
    };
    Ok(Config { dragonfly: super::dragonfly::resolve(file, &config)?, ..config })
}

fn hostname() -> Checked<String> {
    match nix::unistd::gethostname() {
        Ok(name) => Ok(name.to_string_lossy().into_owned()),
        Err(error) => Err(Problem::new(format!("cannot read the hostname ({error}): set `name`"))),
    }
}

fn listen(file: &File) -> Checked<Listen> {
    let resolve = |written: &file::Listen| {
        let port = number("port", written.port, 1..=u16::MAX)?.unwrap_or(BGP_PORT);
        let Some(at) = &written.address else { return Ok(Listen { addresses: None, port }) };
        let addresses: BTreeSet<_> = at.0.iter().map(|Text(it)| it.to_canonical()).collect();
        let is_global = |&it: &_| neighbors::is_unicast(it) && !is_link_local(it);
        if !(1..=MAX_LISTENERS).contains(&addresses.len()) || !addresses.iter().all(is_global) {
            return Err(at.problem(format!(
                "listen takes 1 to {MAX_LISTENERS} addresses of this machine that are not link-local; \
                 leave `address` out for all"
            )));
        }
        Ok(Listen { addresses: Some(addresses), port })
    };
    let nowhere = Listen { addresses: Some(BTreeSet::new()), port: BGP_PORT };
    Ok(switched(file.listen.as_ref().unwrap_or(&ShortOr::Short(true)), resolve)?.unwrap_or(nowhere))
}

fn graceful_restart(written: &file::GracefulRestart) -> Checked<GracefulRestart> {
    let default = GracefulRestart::default();
    // The capability has twelve bits for the time (RFC 4724 3).
    let restart_time = seconds("restart_time", written.restart_time, 1..=4095)?;
    let restart_time = restart_time.unwrap_or(default.restart_time);
    Ok(GracefulRestart {
        restart_time,
        stale_time: span("stale_time", written.stale_time, SECOND..=HOUR)?
            .unwrap_or(default.stale_time),
        selection_deferral: span("selection_deferral", written.selection_deferral, SECOND..=HOUR)?
            .unwrap_or(default.selection_deferral),
    })
}

fn quarantine(written: &file::Quarantine) -> Checked<Quarantine> {
    let default = Quarantine::default();
    Ok(Quarantine {
        flaps: number("flaps", written.flaps, 2..=100)?.unwrap_or(default.flaps),
        probation: span("probation", written.probation, SECOND..=HOUR)?
            .unwrap_or(default.probation),
        percent: written.percent.map_or(default.percent, |percent| percent.0),
    })
}

fn kernel(written: &file::Kernel) -> Checked<Kernel> {
    let default = Kernel::default();
    let mut preferred_source = default.preferred_source;
    for &Text(address) in &written.preferred_source.0 {
        let family = Family::of_address(address);
        if !neighbors::is_unicast(address) || is_link_local(address) {
            let cause = format!("{address} cannot be a source address for the whole fabric");
            return Err(written.preferred_source.problem(cause));
        }
        if preferred_source[family].replace(address).is_some() {
            let cause = format!("preferred_source has two {family} addresses: keep one");
            return Err(written.preferred_source.problem(cause));
        }
    }
    Ok(Kernel {
        table: table(written.table)?,
        // IPv6 would store a metric of 0 as 1024.
        metric: number("metric", written.metric, 1..=u32::MAX)?.unwrap_or(default.metric),
        // Lower numbers mark the kernel's routes and those made by hand, which we would sweep away.
        protocol: number("protocol", written.protocol, 5..=255)?.unwrap_or(default.protocol),
        preferred_source,
        max_groups: number("max_groups", written.max_groups, 1..=1 << 20)?
            .unwrap_or(default.max_groups),
    })
}

pub fn collectors(
    written: &[At<ShortOr<AddressAndPort, file::Collector>>],
) -> Checked<Vec<Collector>> {
    if let Some(at) = written.get(MAX_COLLECTORS) {
        return Err(at.problem(format!("bmp has more than {MAX_COLLECTORS} collectors")));
    }
    let mut collectors = BTreeMap::new();
    for at in written {
        let collector = match &at.value {
            ShortOr::Short(address) => Collector {
                address: address.0,
                local_address: None,
                pre_policy: true,
                post_policy: true,
            },
            ShortOr::Full(keys) => Collector {
                address: keys.address.0,
                local_address: keys.local_address.map(|it| it.0),
                pre_policy: keys.pre_policy != Some(false),
                post_policy: keys.post_policy != Some(false),
            },
        };
        let Collector { address, local_address, .. } = collector;
        if !neighbors::is_unicast(address.ip()) || address.port() == 0 {
            return Err(at.problem(format!("{address} cannot be a collector's address")));
        }
        if let Some(local) = local_address.filter(|it| it.is_ipv4() != address.is_ipv4()) {
            return Err(
                at.problem(format!("{local} is not the kind of address that reaches {address}"))
            );
        }
        if collectors.insert(address, collector).is_some() {
            return Err(at.problem(format!("the collector {address} appears twice")));
        }
    }
    Ok(collectors.into_values().collect())
}
