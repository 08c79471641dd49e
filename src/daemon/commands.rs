//! Answers the control socket's requests.

use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use fabric_core::api::{Request, Response, Status, Traffic};
use fabric_core::speaker::Report;
use fabric_core::speaker::event::Exit;
use tokio::sync::oneshot;

use super::Daemon;
use super::faults::no_socket;
use super::input::Reload;
use super::reload::deferral_warning;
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

impl Daemon {
    pub(super) fn answer(&mut self, Call { request, reply }: Call) {
        let now = self.clock.now();
        let done = |()| Response::Done;
        let outcome = match request {
            Request::Status => Ok(Response::Status(Box::new(self.status()))),
            Request::Neighbors => Ok(Response::Neighbors(self.speaker.report(now).neighbors())),
            Request::Routes(_)
            | Request::Prefixes(_)
            | Request::RoutesTo { .. }
            | Request::Explain(_) => {
                about_routes(&self.speaker.report(now), request).map_err(Error::msg)
            }
            Request::InVrf { vrf, request } => {
                let report = self.speaker.report(now).in_vrf(&vrf);
                report.and_then(|it| about_routes(&it, *request)).map_err(Error::msg)
            }
            Request::Evpn { cursor } => {
                Ok(Response::Evpn(self.speaker.report(now).evpn_routes(cursor)))
            }
            Request::Events { after } => Ok(Response::Events(self.journal.history.after(after))),
            Request::Reload { dry_run, confirm_within_ms, defer_resets } => {
                let confirm_within = confirm_within_ms.map(Duration::from_millis);
                let reply = Some(reply);
                return self.loader.request(Reload {
                    dry_run,
                    confirm_within,
                    defer_resets,
                    reply,
                });
            }
            Request::Config => Ok(Response::Config(self.config.source.text.to_string())),
            Request::Confirm => self.confirm().map(done),
            Request::Rollback => self.roll_back().map(Response::Reload),
            Request::BeginRollback { finish_within_ms } => {
                self.begin_rollback(Duration::from_millis(finish_within_ms)).map(Response::Reload)
            }
            Request::Drain { neighbor, drained } => {
                neighbor.iter().for_each(|name| self.tie_drain_to_reload(name.clone(), false));
                return self.drain(neighbor.as_deref(), drained, reply);
            }
            Request::DrainForReload { neighbor } => {
                // A link that an operator has drained stays so.
                if !self.speaker.drains().neighbors.contains(&neighbor) {
                    self.tie_drain_to_reload(neighbor.clone(), true);
                }
                return self.drain(Some(&neighbor), true, reply);
            }
            Request::Shutdown { neighbor, reason } => {
                let is_order = reason.is_some();
                match check_reason(&reason)
                    .and_then(|()| self.speaker.shut_down(now, &neighbor, reason))
                {
                    Ok(()) => {
                        return self.drains.store_and_answer(
                            self.speaker.drains(),
                            is_order,
                            reply,
                        );
                    }
                    Err(refusal) => Err(Error::msg(refusal)),
                }
            }
            Request::Release { neighbor } => {
                self.speaker.release(now, &neighbor).map(done).map_err(Error::msg)
            }
            Request::Exempt { neighbor, exempt } => {
                match self.speaker.exempt(now, &neighbor, exempt) {
                    Ok(()) => {
                        return self.drains.store_and_answer(self.speaker.drains(), exempt, reply);
                    }
                    Err(refusal) => Err(Error::msg(refusal)),
                }
            }
            Request::Traffic { port } => self.traffic(port.as_deref()).map(Response::Traffic),
            Request::Reset { neighbor, soft: false }
                if self.deferred_resets().contains(&neighbor) =>
            {
                self.reset_deferred(&neighbor).map(done)
            }
            Request::Reset { neighbor, soft } => {
                self.speaker.reset(now, &neighbor, soft).map(done).map_err(Error::msg)
            }
            Request::Restart => self.restart().map(done),
            Request::Stop { reason } => {
                self.stop(reason);
                Ok(Response::Done)
            }
        };
        respond(reply, outcome);
    }

    fn drain(&mut self, neighbor: Option<&str>, drained: bool, reply: oneshot::Sender<Response>) {
        match self.speaker.drain(self.clock.now(), neighbor, drained) {
            Ok(()) => self.drains.store_and_answer(self.speaker.drains(), drained, reply),
            Err(refusal) => respond(reply, Err(Error::msg(refusal))),
        }
    }

    pub(super) fn stop(&mut self, reason: Option<String>) {
        self.exit(Exit::Stop {
            reason: reason.unwrap_or_else(|| "stopped by the operator".into()),
        });
    }

    fn restart(&mut self) -> Result<()> {
        ensure!(
            self.unconfirmed.is_none(),
            "a restart would make the unconfirmed reload last: confirm it or roll it back first"
        );
        self.exit(Exit::Restart);
        Ok(())
    }

    fn traffic(&self, port: Option<&str>) -> Result<Traffic> {
        let packets =
            descriptors::with_loan(|| port.map_or_else(traffic::forwarded, traffic::on_port));
        let fastest = self.config.neighbors.iter().filter_map(|it| Some(it.bfd?.interval)).min();
        let bfd = fastest.map_or(0.0, |interval| BFD_PACKETS / interval.as_secs_f64());
        Ok(Traffic {
            packets: packets.context("cannot read the kernel's packet counters")?,
            own_per_second: if port.is_some() { IDLE_RATE + bfd as u64 } else { 0 },
        })
    }

    fn status(&self) -> Status {
        let now = self.clock.now();
        let mut status = self.speaker.report(now).status();
        status.pid = std::process::id();
        status.version = env!("CARGO_PKG_VERSION").into();
        status.rollback_in_seconds =
            self.unconfirmed.as_ref().map(|it| (it.deadline - now).as_secs());
        status.deferred_resets = self.deferred_resets();
        status.warnings.extend(deferral_warning(&status.deferred_resets));
        status.connections_refused += self.refused;
        status.warnings.extend(self.warnings(&self.config));
        if let Err(error) = descriptors::check_room() {
            no_socket(&self.faults, &error);
        }
        status.warnings.extend(self.faults.warnings().into_values());
        status.warnings.extend(self.drains.warning());
        status.converged &= !self.faults.kernel_is_unread();
        let lost = self.log.lost_lines();
        status
            .warnings
            .extend((lost > 0).then(|| format!("{lost} log lines were lost to a slow reader")));
        status
    }
}
