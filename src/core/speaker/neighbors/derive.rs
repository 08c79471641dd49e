//! What a neighbor's settings come to for its session, for import and for export.

use super::context::Context;
use crate::evpn;
use crate::rib::{ExportSettings, ImportSettings};
use crate::session::{self, Negotiated};
use crate::settings::{self, Peer};
use crate::speaker::tenants::Attachment;
use crate::types::{Endpoints, Family, PerFamily};
use crate::wire::{AddPath, Capabilities, GracefulRestart};

/// `was_up` says that this process has had a session with the neighbor before.
pub(super) fn session(
    peer: &Peer,
    settings: &settings::Neighbor,
    was_up: bool,
    context: &Context,
) -> session::Settings {
    let (config, node, families) = (context.config, context.node, settings.families);
    let settings::Timers { keepalive, hold, connect_retry, send_hold } = settings.timers;
    let graceful_restart = config.graceful_restart.map(|timers| GracefulRestart {
        restarting: node.is_restarting && !was_up,
        notification: true,
        restart_time: timers.restart_time.as_secs() as u16,
        families,
        forwarding: if node.has_kept_forwarding || was_up {
            families
        } else {
            PerFamily::default()
        },
        evpn: settings.evpn.then_some(node.has_kept_forwarding || was_up),
    });
    session::Settings {
        asn: settings.local_as.map_or(config.asn, |local| local.asn),
        router_id: config.router_id,
        remote_asn: settings.remote_asn,
        passive: settings.passive || matches!(settings.peer, Peer::Range { .. }),
        keepalive,
        hold,
        connect_retry,
        send_hold,
        capabilities: Capabilities {
            families,
            evpn: settings.evpn,
            link_state: settings.link_state,
            four_byte_asn: true,
            extended_next_hop: !peer.routable_address().is_some_and(|it| it.is_ipv4()),
            extended_message: true,
            route_refresh: true,
            enhanced_route_refresh: false,
            graceful_restart,
            add_path: match settings.add_path {
                true => AddPath { sends: families, receives: families },
                false => AddPath::NONE,
            },
            hostname: Some(config.name.clone()),
        },
    }
}

pub(super) fn import(
    settings: &settings::Neighbor,
    drained: bool,
    context: &Context,
) -> ImportSettings {
    ImportSettings {
        policy: settings.import.clone(),
        allowas_in: settings.allowas_in,
        local_as: settings.local_as,
        transit: settings.transit,
        multihop: settings.multihop.is_some(),
        drained,
        keep_unknown_attributes: context.config.keep_unknown_attributes,
    }
}

pub(super) fn export(
    at: Attachment,
    settings: &settings::Neighbor,
    ends: Endpoints,
    session: &Negotiated,
    drained: bool,
    context: &Context,
) -> ExportSettings {
    let before = context
        .routing
        .instance(at.vrf)
        .rib
        .adj_out(at.id)
        .settings()
        .map(|it| it.next_hops)
        .unwrap_or_default();
    let next_hops = context.routing.instance(at.vrf).ports.own_next_hops(
        ends,
        session.extended_next_hop,
        before,
    );
    ExportSettings {
        role: settings.role,
        asn: session.asn,
        internal: settings.is_internal(session.asn, context.config.asn),
        local_as: settings.local_as,
        as_override: settings.as_override,
        policy: settings.export.clone(),
        check_peer_asn_in_path: settings.check_peer_asn_in_path && !settings.as_override,
        next_hops: PerFamily::from_fn(|family| {
            if session.families[family] { next_hops[family] } else { None }
        }),
        families: session.families,
        extended_next_hop: session.extended_next_hop,
        add_path: session.codec.add_path.sends,
        link_local_form: settings.link_local_next_hop,
        link_bandwidth: settings.link_bandwidth,
        drained,
        default_originate: PerFamily::from_fn(|family| {
            originates_default(settings, family, context)
        }),
    }
}

/// The drain of a link says nothing about a tenant's routes, so only that of the node counts.
pub(super) fn evpn_export(
    settings: &settings::Neighbor,
    session: &Negotiated,
    context: &Context,
) -> evpn::ExportSettings {
    let config = context.config;
    evpn::ExportSettings {
        role: settings.role,
        asn: session.asn,
        internal: settings.is_internal(session.asn, config.asn),
        local_asn: settings.local_as.map_or(config.asn, |local| local.asn),
        check_peer_asn_in_path: settings.check_peer_asn_in_path,
        drained: config.drained || context.drains.node || context.node.starts_drained,
    }
}

pub(super) fn identity(context: &Context) -> evpn::Identity {
    evpn::Identity { asn: context.config.asn, router_id: context.config.router_id }
}

fn originates_default(settings: &settings::Neighbor, family: Family, context: &Context) -> bool {
    let Some(default) = &settings.default_originate else { return false };
    let holds = |policy| context.routing.default_conditions.holds(policy, family);
    default.families[family]
        && !context.node.holds_default
        && default.condition.as_deref().is_none_or(holds)
}
