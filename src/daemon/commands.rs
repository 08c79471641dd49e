//! Answers the control socket's requests.

use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use fabric_core::api::{Request, Response, Status, Traffic};
use fabric_core::speaker::Report;
use fabric_core::speaker::event::Exit;
use tokio::sync::oneshot;

use super::faults::no_socket;
use super::input::Reload;
use super::reload::{Reloads, deferral_warning};
use super::router::Router;
use crate::control::{Call, respond};
use crate::linux::{descriptors, traffic};

/// Packets a second on a quiet link, for keepalives, their ACKs, ARP and ND, with room to spare.
const IDLE_RATE: u64 = 20;
/// BFD packets an interval: one each way, a Final for every second, and each up to a quarter early.
const BFD_PACKETS: f64 = 4.5;

/// RFC 9003 2.
const MAX_REASON: usize = 255;

fn check_reason(reason: &Option<String>) -> Result<(), String> {
    match reason {
        Some(text) if text.len() > MAX_REASON || text.contains(char::is_control) => {
            Err(format!("a reason is one line of at most {MAX_REASON} bytes"))
        }
        _ => Ok(()),
    }
}

fn about_routes(report: &Report, request: Request) -> Result<Response, String> {
    match request {
        Request::Routes(query) => report.routes(&query).map(Response::Routes),
        Request::Prefixes(query) => report.prefixes(&query).map(Response::Prefixes),
        Request::RoutesTo { view, prefixes } => {
            report.routes_to(&view, &prefixes).map(Response::Routes)
        }
        Request::Explain(lookup) => {
            report.explain(lookup).map(|it| Response::Explain(Box::new(it)))
        }
        _ => Err("only routes can be asked of a VRF".into()),
    }
}

pub fn answer(Call { request, reply }: Call, router: &mut Router, reloads: &mut Reloads) {
    let now = router.clock.now();
    let done = |()| Response::Done;
    let outcome = match request {
        Request::Status => Ok(Response::Status(Box::new(status(router, reloads)))),
        Request::Neighbors => Ok(Response::Neighbors(router.speaker.report(now).neighbors())),
        Request::Routes(_)
        | Request::Prefixes(_)
        | Request::RoutesTo { .. }
        | Request::Explain(_) => {
            about_routes(&router.speaker.report(now), request).map_err(Error::msg)
        }
        Request::InVrf { vrf, request } => {
            let report = router.speaker.report(now).in_vrf(&vrf);
            report.and_then(|it| about_routes(&it, *request)).map_err(Error::msg)
        }
        Request::Evpn { cursor } => {
            Ok(Response::Evpn(router.speaker.report(now).evpn_routes(cursor)))
        }
        Request::Events { after } => Ok(Response::Events(router.journal.history.after(after))),
        Request::Reload { dry_run, confirm_within_ms, defer_resets } => {
            let confirm_within = confirm_within_ms.map(Duration::from_millis);
            let reply = Some(reply);
            return reloads.request(Reload { dry_run, confirm_within, defer_resets, reply });
        }
        Request::Config => Ok(Response::Config(router.config.source.text.to_string())),
        Request::Confirm => reloads.confirm(router).map(done),
        Request::Rollback => reloads.roll_back(router).map(Response::Reload),
        Request::BeginRollback { finish_within_ms } => reloads
            .begin_rollback(router, Duration::from_millis(finish_within_ms))
            .map(Response::Reload),
        Request::Drain { neighbor, drained } => {
            neighbor.iter().for_each(|name| reloads.tie_drain_to_reload(name.clone(), false));
            return drain(router, neighbor.as_deref(), drained, reply);
        }
        Request::DrainForReload { neighbor } => {
            // A link that an operator has drained stays so.
            if !router.speaker.drains().neighbors.contains(&neighbor) {
                reloads.tie_drain_to_reload(neighbor.clone(), true);
            }
            return drain(router, Some(&neighbor), true, reply);
        }
        Request::Shutdown { neighbor, reason } => {
            let is_order = reason.is_some();
            match check_reason(&reason)
                .and_then(|()| router.speaker.shut_down(now, &neighbor, reason))
            {
                Ok(()) => {
                    return router.drains.store_and_answer(
                        router.speaker.drains(),
                        is_order,
                        reply,
                    );
                }
                Err(refusal) => Err(Error::msg(refusal)),
            }
        }
        Request::Release { neighbor } => {
            router.speaker.release(now, &neighbor).map(done).map_err(Error::msg)
        }
        Request::Exempt { neighbor, exempt } => {
            match router.speaker.exempt(now, &neighbor, exempt) {
                Ok(()) => {
                    return router.drains.store_and_answer(router.speaker.drains(), exempt, reply);
                }
                Err(refusal) => Err(Error::msg(refusal)),
            }
        }
        Request::Traffic { port } => read_traffic(router, port.as_deref()).map(Response::Traffic),
        Request::Reset { neighbor, soft: false }
            if reloads.deferred_resets(router).contains(&neighbor) =>
        {
            reloads.reset_deferred(router, &neighbor).map(done)
        }
        Request::Reset { neighbor, soft } => {
            router.speaker.reset(now, &neighbor, soft).map(done).map_err(Error::msg)
        }
        Request::Restart => restart(router, reloads).map(done),
        Request::Stop { reason } => {
            router.stop(reason);
            Ok(Response::Done)
        }
    };
    respond(reply, outcome);
}

fn drain(
    router: &mut Router,
    neighbor: Option<&str>,
    drained: bool,
    reply: oneshot::Sender<Response>,
) {
    match router.speaker.drain(router.clock.now(), neighbor, drained) {
        Ok(()) => router.drains.store_and_answer(router.speaker.drains(), drained, reply),
        Err(refusal) => respond(reply, Err(Error::msg(refusal))),
    }
}

fn restart(router: &mut Router, reloads: &Reloads) -> Result<()> {
    ensure!(
        reloads.deadline().is_none(),
        "a restart would make the unconfirmed reload last: confirm it or roll it back first"
    );
    router.leave(Exit::Restart);
    Ok(())
}

fn read_traffic(router: &Router, port: Option<&str>) -> Result<Traffic> {
    let packets = descriptors::with_loan(|| port.map_or_else(traffic::forwarded, traffic::on_port));
    let fastest = router.config.neighbors.iter().filter_map(|it| Some(it.bfd?.interval)).min();
    let bfd = fastest.map_or(0.0, |interval| BFD_PACKETS / interval.as_secs_f64());
    Ok(Traffic {
        packets: packets.context("cannot read the kernel's packet counters")?,
        own_per_second: if port.is_some() { IDLE_RATE + bfd as u64 } else { 0 },
    })
}

fn status(router: &Router, reloads: &Reloads) -> Status {
    let now = router.clock.now();
    let mut status = router.speaker.report(now).status();
    status.pid = std::process::id();
    status.version = env!("CARGO_PKG_VERSION").into();
    status.rollback_in_seconds = reloads.deadline().map(|deadline| (deadline - now).as_secs());
    status.deferred_resets = reloads.deferred_resets(router);
    status.warnings.extend(deferral_warning(&status.deferred_resets));
    status.connections_refused += router.refused;
    status.warnings.extend(router.warnings(&router.config));
    if let Err(error) = descriptors::check_room() {
        no_socket(&router.faults, &error);
    }
    status.warnings.extend(router.faults.warnings().into_values());
    status.warnings.extend(router.drains.warning());
    status.converged &= !router.faults.kernel_is_unread();
    let lost = router.log.lost_lines();
    status
        .warnings
        .extend((lost > 0).then(|| format!("{lost} log lines were lost to a slow reader")));
    status
}
