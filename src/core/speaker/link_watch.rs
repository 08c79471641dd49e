//! Watches the neighbors' links: hands each its measurements, and has the bad ones quarantined.
//!
//! The judgement itself is in `crate::quarantine`, and the names of other faults are in
//! `neighbors::diagnosis`.

use std::collections::BTreeSet;

use super::event::{Action, Drains, ErrorCounters, Topic};
use super::neighbors::{Context, Neighbor, Neighbors};
use crate::api;
use crate::bfd::BfdReport;
use crate::nexthop::Ports;
use crate::quarantine::{self, Condition};
use crate::session::Cause;
use crate::types::{Endpoints, Time};
use crate::wire::ErrorCode;

pub(super) fn errors_counted(
    counters: &ErrorCounters,
    neighbors: &mut Neighbors,
    context: &mut Context,
) {
    for id in neighbors.ids(|_| true) {
        neighbors.run(id, context, |neighbor, context| {
            let port = neighbor.port(&context.routing.instance(neighbor.attachment.vrf).ports);
            if let Some(&received) = port.and_then(|port| counters.ports.get(&port.name)) {
                neighbor.health.counters_read(context.now, received);
            }
            examine(neighbor, counters.has_bad_signatures, context);
        });
    }
    // A bad link may have been dead for long enough by now.
    review(neighbors, context);
}

/// Looks into a session that is down with no word from the neighbor.
fn examine(neighbor: &mut Neighbor, has_bad_signatures: bool, context: &mut Context) {
    let (now, diagnosis) = (context.now, &mut neighbor.diagnosis);
    let is_wanted = neighbor.session.established().is_none() && neighbor.shutdown.is_none();
    let (Ok(ends), true) = (neighbor.location.ends(), is_wanted) else {
        return diagnosis.forget_fault();
    };
    if has_bad_signatures {
        diagnosis.bad_signature = Some(now);
    }
    if neighbor.session.last_error() == Some(&Cause::NoAnswer) {
        diagnosis.unanswered_dial = Some(now);
    }
    match diagnosis.wants_echo(now, neighbor.session.settings.passive) {
        true => context.actions.push(Action::Echo(ends)),
        false => diagnosis.forget_fault(),
    }
}

pub(super) fn echoed(
    ends: Endpoints,
    is_answered: bool,
    neighbors: &mut Neighbors,
    context: &mut Context,
) {
    let Some(id) = neighbors.find(|it| it.location.ends() == Ok(ends)) else { return };
    neighbors.run(id, context, |neighbor, context| {
        if std::mem::take(&mut neighbor.bfd.awaits_echo) {
            if is_answered && neighbor.bfd.has_failed() {
                neighbor.health.excuse_failure();
            }
            return;
        }
        if neighbor.is_established() {
            return;
        }
        let works_both_ways = is_answered || neighbor.bfd.is_up();
        if let Some(fault) = neighbor.diagnosis.conclude(context.now, works_both_ways) {
            context.actions.warn(Topic::Link, Some(&neighbor.name), fault.to_string());
        }
    });
}

pub(super) fn bfd_reported(
    ends: Endpoints,
    report: BfdReport,
    neighbors: &mut Neighbors,
    context: &mut Context,
) {
    let Some(id) = neighbors.find(|it| it.bfd.runs_between(ends)) else { return };
    neighbors.run(id, context, |neighbor, context| {
        let now = context.now;
        neighbor.health.polled(now, report.polls, report.lost);
        if report.had_outage {
            neighbor.health.failed(now);
        }
        if report.is_unheard {
            neighbor.diagnosis.heard = Some(now);
        }
    });
}

/// Ends a link's quarantine, and forgets what led to it.
pub(super) fn release(
    name: &str,
    neighbors: &mut Neighbors,
    context: &mut Context,
) -> Result<(), String> {
    let named = neighbors.named(name)?;
    let link = neighbors[named].link();
    // Any other session on the link would take it out again at once.
    for id in neighbors.ids(|it| it.id == named || link.0.is_some() && it.link() == link) {
        neighbors.change(id, context, |neighbor, context| {
            neighbor.health.clear();
            if std::mem::take(&mut neighbor.is_quarantined) {
                context.actions.note(
                    Topic::Quarantine,
                    Some(&neighbor.name),
                    "released by command",
                );
            }
        });
    }
    Ok(())
}

/// Takes bad links out, and lets the others back in. Call it after any neighbor has changed.
pub(super) fn review(neighbors: &mut Neighbors, context: &mut Context) {
    let is_concerned = |it: &Neighbor| it.health.sign().is_some() || it.is_quarantined;
    if context.node.is_exiting || !neighbors.iter().any(is_concerned) {
        return;
    }
    let (now, drains) = (context.now, context.drains);
    // It takes no other link's place, and is out already if it should come back.
    let is_dead = |it: &Neighbor| {
        it.health.sign().is_some() && it.health.is_dead(now) && !it.can_carry_traffic()
    };
    let condition = |it: &Neighbor| match it.health.sign() {
        None => (it.can_carry_traffic() && !it.is_drained(drains)).then_some(Condition::Good),
        Some(_) if is_dead(it) => None,
        Some(_) if drains.exempt.contains(&it.name) => Some(Condition::Exempt),
        Some(_) if it.is_quarantined => Some(Condition::Out),
        Some(_) => Some(Condition::Bad),
    };
    let sessions =
        neighbors.iter().filter_map(|it| Some((it.settings.role, it.link(), condition(it)?)));
    let out: BTreeSet<_> = quarantine::choose(sessions, context.config.quarantine.percent);
    let belongs_out = |it: &Neighbor| {
        (out.contains(&it.link()) || is_dead(it))
            && it.settings.quarantine
            && !drains.exempt.contains(&it.name)
    };
    for id in neighbors.ids(|it| belongs_out(it) != it.is_quarantined) {
        let is_out = belongs_out(&neighbors[id]);
        neighbors
            .change(id, context, |neighbor, context| set_quarantined(neighbor, is_out, context));
    }
}

fn set_quarantined(neighbor: &mut Neighbor, is_out: bool, context: &mut Context) {
    neighbor.is_quarantined = is_out;
    neighbor.quarantines += u64::from(is_out);
    let name = Some(neighbor.name.as_str());
    let link = describe(
        neighbor,
        context.now,
        &context.routing.instance(neighbor.attachment.vrf).ports,
        context.drains,
    );
    match link.quarantine_text() {
        Some(text) => context.actions.warn(Topic::Quarantine, name, text),
        None => context.actions.note(Topic::Quarantine, name, "back in use"),
    }
}

/// The link, as `fabricctl neighbors` shows it.
pub(super) fn describe(
    neighbor: &Neighbor,
    now: Time,
    ports: &Ports,
    drains: &Drains,
) -> api::Link {
    let health = &neighbor.health;
    let mtu = neighbor.diagnosis.mtus(neighbor.port(ports));
    let code = neighbor.session.last_error().and_then(Cause::code);
    let fault = match neighbor.is_established() {
        true => (mtu.differ() && !mtu.changed_in_session).then_some(api::Fault::UnequalMtus),
        false if neighbor.shutdown.is_some() || neighbor.location.ends().is_err() => None,
        false if code == Some(ErrorCode::BAD_PEER_AS) => Some(api::Fault::WrongAsn),
        false => neighbor.diagnosis.fault(),
    };
    let is_measured =
        neighbor.settings.quarantine && neighbor.bfd.is_up() || health.polls().sent > 0;
    api::Link {
        fault,
        quarantine: match health.sign() {
            _ if neighbor.is_quarantined => api::Quarantine::Quarantined,
            _ if !neighbor.settings.quarantine => api::Quarantine::Off,
            _ if drains.exempt.contains(&neighbor.name) => api::Quarantine::Exempt,
            Some(_) => api::Quarantine::Spared,
            None => api::Quarantine::Watching,
        },
        sign: health.sign(),
        probation_seconds: health.probation().map(|whole| {
            health.probation_end().map_or(whole, |end| end - now).as_secs_f64().ceil() as u64
        }),
        quarantines: neighbor.quarantines,
        flaps: health.flaps(),
        loss_percent: is_measured.then(|| health.loss_percent(now)),
        polls: health.polls().sent,
        polls_lost: health.polls().lost,
        errors: health.errors(),
        mtu,
    }
}
