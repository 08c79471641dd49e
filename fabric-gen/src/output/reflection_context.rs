//! What a node's templates see as `reflection`. Users write against these names: only add to them.

use std::collections::BTreeMap;

use fabric_core::types::{Asn, RouterId};
use fabricbgpd::ports::Ports;
use ipnet::IpNet;
use serde::Serialize;

use crate::model::{Fabric, NodeId, OverlayRole};

#[derive(Serialize)]
pub struct ReflectionContext<'a> {
    sessions: Vec<Session<'a>>,
    /// What a group that is `loopbacks_only` is sent lies in these.
    loopback_ranges: &'a [IpNet],
    add_path: bool,
    /// Whether it is a relay, and what it makes of notices.
    relay: bool,
    far_links: BTreeMap<RouterId, Vec<String>>,
}

/// It runs between the two router ids.
#[derive(Serialize)]
struct Session<'a> {
    role: OverlayRole,
    routes: bool,
    notices: bool,
    peer: &'a str,
    peer_asn: Asn,
    address: RouterId,
    md5_key_file: Option<&'a str>,
}

impl<'a> ReflectionContext<'a> {
    pub fn new(fabric: &'a Fabric, id: NodeId) -> Self {
        let sessions = fabric.overlay_sessions(id).into_iter().map(|session| {
            let peer = &fabric.nodes[session.peer];
            Session {
                role: session.role,
                routes: session.has_routes,
                notices: session.has_notices,
                peer: &peer.name,
                peer_asn: peer.asn,
                address: peer.router_id,
                md5_key_file: session.md5_key_file,
            }
        });
        let escaped = |(spine, ports): (_, Vec<&str>)| {
            (spine, ports.into_iter().map(Ports::escape).collect())
        };
        ReflectionContext {
            sessions: sessions.collect(),
            loopback_ranges: &fabric.reflection.loopback_ranges,
            add_path: !fabric.reflection.lacks_add_path,
            relay: fabric.reflection.relays.contains_key(&id),
            far_links: fabric.far_links(id).into_iter().map(escaped).collect(),
        }
    }
}
