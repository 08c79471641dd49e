//! Route reflection: which switches have a session from loopback to loopback.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::Serialize;

use super::{Fabric, NodeId};

/// The name of the export policy of a link that carries only loopbacks.
pub const LOOPBACKS_POLICY: &str = "loopbacks";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reflection {
    /// Each reflector, with the switches that it serves in ascending order. Those include the
    /// other reflectors.
    pub clients: BTreeMap<NodeId, Vec<NodeId>>,
    /// All that the links between switches carry downwards lies in these. Empty if they carry all.
    pub loopback_ranges: Vec<IpNet>,
    /// Without ADD-PATH, a reflector sends only its best path to a prefix.
    pub lacks_add_path: bool,
}

/// What the far end of such a session is to us.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OverlayRole {
    Reflector,
    Client,
}

/// A session between two loopbacks, as one of its ends sees it.
#[derive(Clone, Copy, Debug)]
pub struct OverlaySession<'a> {
    pub peer: NodeId,
    pub role: OverlayRole,
    pub md5_key_file: Option<&'a str>,
}

impl Fabric {
    pub fn has_reflectors(&self) -> bool {
        !self.reflection.clients.is_empty()
    }

    /// With its reflectors first.
    pub fn overlay_sessions(&self, id: NodeId) -> Vec<OverlaySession<'_>> {
        let all = &self.reflection.clients;
        let reflectors = all.iter().filter(|(_, clients)| clients.binary_search(&id).is_ok());
        let reflectors = reflectors.map(|(&peer, _)| (peer, OverlayRole::Reflector));
        let clients = all.get(&id).into_iter().flatten().filter(|it| !all.contains_key(it));
        let key_file = |id: NodeId| self.nodes[id].settings.md5_key_file.as_deref();
        let session = |(peer, role)| OverlaySession {
            peer,
            role,
            md5_key_file: key_file(peer).and(key_file(id)),
        };
        reflectors.chain(clients.map(|&peer| (peer, OverlayRole::Client))).map(session).collect()
    }

    /// What fabricbgpd and FRR call the session.
    pub fn overlay_session_name(&self, session: &OverlaySession) -> String {
        self.nodes[session.peer].router_id.to_string()
    }
}
