//! A neighbor, as `fabricctl neighbors` shows it.

use crate::session::State;

use crate::speaker::neighbors::{Neighbor, Neighbors};
use crate::speaker::routing::Routing;
use crate::types::{Family, Time};
use crate::{api, bfd};

/// Ports in their natural order, `swp2` before `swp10`, and then addresses.
pub(super) fn in_order(neighbors: &Neighbors) -> Vec<&Neighbor> {
    let mut all: Vec<_> = neighbors.iter().collect();
    all.sort_by_cached_key(|&neighbor| {
        let peer = &neighbor.location.peer;
        let runs = peer.port_name().map(|name| {
            let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
            runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run))
                .collect::<Vec<_>>()
        });
        (runs.is_none(), runs, peer)
    });
    all
}

pub(super) fn describe(
    now: Time,
    neighbor: &Neighbor,
    routing: &Routing,
    drain: api::Drain,
    adaptive: Option<api::AdaptiveUplink>,
    link: api::Link,
) -> api::Neighbor {
    let Neighbor { settings, session, location, .. } = neighbor;
    let (counters, adj_in) = (session.counters(), neighbor.adj_in(routing));
    let (vrf, evpn) = (neighbor.attachment.vrf, &routing.tenants.evpn);
    let latest = neighbor.negotiated.as_ref();
    let present = if neighbor.is_established() { latest } else { None };
    let port_name = location.peer.port_name().map(str::to_owned);
    api::Neighbor {
        name: neighbor.name.clone(),
        role: settings.role,
        description: settings.description.clone(),
        interface: port_name.or_else(|| Some(routing.instance(vrf).ports.name(location.port()?))),
        address: location
            .peer
            .routable_address()
            .or_else(|| location.ends().ok().map(|ends| ends.remote)),
        vrf: settings.vrf.clone(),
        link_state: present.is_some_and(|it| it.codec.link_state),
        evpn: settings.evpn.then(|| api::EvpnCounts {
            negotiated: present.is_some_and(|it| it.codec.evpn),
            received: evpn.received_count(neighbor.id),
            advertised: evpn.sent_count(neighbor.id),
        }),
        dynamic: neighbor.is_dynamic(),
        shut_down: neighbor.shutdown.is_some(),
        state: match session.state() {
            State::Idle => api::State::Idle,
            State::Active => api::State::Active,
            State::Connect => api::State::Connect,
            State::OpenSent => api::State::OpenSent,
            State::OpenConfirm => api::State::OpenConfirm,
            State::Established => api::State::Established,
        },
        state_seconds: (now - neighbor.since).as_secs(),
        reason: match (link.fault, trouble(now, neighbor)) {
            (Some(fault @ api::Fault::WrongAsn), Some(detail)) => {
                Some(format!("{fault}: {detail}"))
            }
            (Some(fault), Some(_)) if !neighbor.is_established() => Some(fault.to_string()),
            (_, trouble) => trouble,
        },
        last_error: session.last_down().or(session.last_error()).map(ToString::to_string),
        asn: latest.map(|it| it.asn).or(settings.remote_asn),
        router_id: latest.map(|it| it.router_id),
        hostname: present.and_then(|it| it.hostname.clone()),
        last_hostname: latest.and_then(|it| it.hostname.clone()),
        expect_host: settings.expect_host.clone(),
        configured_families: settings.families.iter().collect(),
        families: present.iter().flat_map(|it| it.families.iter()).collect(),
        hold_seconds: present.map(|it| it.hold.as_secs()),
        graceful_restart: present.is_some_and(|it| it.graceful_restart.is_some()),
        bfd: match settings.bfd {
            None => api::Bfd::Off,
            Some(_) if neighbor.bfd.is_up() => api::Bfd::Up,
            Some(_) => api::Bfd::Down,
        },
        drain,
        link,
        adaptive,
        prefixes: api::PrefixCounts {
            received: adj_in.received().len(),
            accepted: adj_in.accepted_count(),
            accepted_ipv6: adj_in
                .accepted_count_among(routing.instance(vrf).rib.table().reachable(Family::Ipv6)),
            advertised: present.map_or(0, |_| neighbor.adj_out(routing).advertised().len()),
            limit: settings.max_prefixes,
        },
        counters: api::SessionCounts {
            flaps: counters.established - u64::from(neighbor.is_established()),
            updates_received: counters.received.updates,
            updates_sent: counters.sent.updates,
            updates_malformed: counters.malformed_updates,
            messages_received: counters.received.total(),
            messages_sent: counters.sent.total(),
        },
    }
}

/// Why no routes pass, and what to check.
pub(super) fn trouble(now: Time, neighbor: &Neighbor) -> Option<String> {
    if neighbor.is_established() {
        let text = "BFD has failed, so no routes pass until it is up again; check UDP port";
        let port =
            if neighbor.settings.multihop.is_some() { bfd::MULTIHOP_PORT } else { bfd::PORT };
        return neighbor.bfd.has_failed().then(|| format!("{text} {port}"));
    }
    if let Some(reason) = &neighbor.shutdown {
        return Some(if reason.is_empty() {
            "shut down".into()
        } else {
            format!("shut down: {reason}")
        });
    }
    let md5 = if neighbor.settings.md5_key.is_some() {
        "the MD5 key"
    } else {
        "whether it uses an MD5 key"
    };
    Some(match (neighbor.location.ends(), neighbor.idle_until, neighbor.session.last_error()) {
        (Err(reason), ..) => reason.to_owned(),
        (_, Some(until), _) => format!(
            "it went over its prefix limit, and is kept out for {} s more or until a reset; \
             check max_prefixes and max_accepted_prefixes",
            (until - now).as_secs()
        ),
        (.., Some(cause)) => cause.to_string(),
        _ if neighbor.session.settings.passive => {
            format!("waiting for it to connect; check its address, and {md5}")
        }
        _ => "connecting".into(),
    })
}
