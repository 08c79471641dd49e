//! Reflectors and relays: which switches have a session from loopback to loopback.

use std::collections::BTreeMap;

use fabric_core::types::RouterId;
use ipnet::IpNet;
use serde::Serialize;

use super::{Fabric, Far, NodeId, Role, Tier};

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
    /// Each relay, with the leaves that it serves in ascending order.
    pub relays: BTreeMap<NodeId, Vec<NodeId>>,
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
    /// What it carries: routes for a reflector, notices for a relay, or both.
    pub has_routes: bool,
    pub has_notices: bool,
    pub md5_key_file: Option<&'a str>,
}

impl Fabric {
    pub fn has_reflectors(&self) -> bool {
        !self.reflection.clients.is_empty()
    }

    /// With its reflectors first.
    pub fn overlay_sessions(&self, id: NodeId) -> Vec<OverlaySession<'_>> {
        let key_file = |id: NodeId| self.nodes[id].settings.md5_key_file.as_deref();
        let session = |(peer, role), has_routes: bool| OverlaySession {
            peer,
            role,
            has_routes,
            has_notices: !has_routes,
            md5_key_file: key_file(peer).and(key_file(id)),
        };
        let mut sessions =
            Vec::from_iter(peers(&self.reflection.clients, id).map(|it| session(it, true)));
        let positions = BTreeMap::<_, usize>::from_iter(sessions.iter().map(|it| it.peer).zip(0..));
        for (peer, role) in peers(&self.reflection.relays, id) {
            match positions.get(&peer) {
                Some(&position) => sessions[position].has_notices = true,
                None => sessions.push(session((peer, role), false)),
            }
        }
        sessions
    }

    /// What a leaf makes of a notice: for each spine, its ports that lead to a far leaf only by that spine.
    pub fn far_links(&self, leaf: NodeId) -> BTreeMap<RouterId, Vec<&str>> {
        let mut table = BTreeMap::<_, Vec<_>>::new();
        if !self.reflection.relays.values().any(|leaves| leaves.binary_search(&leaf).is_ok()) {
            return table;
        }
        let spines = Vec::from_iter(self.switches().filter(|it| it.tier == Tier::Spine));
        for port in &self.nodes[leaf].ports {
            let (Far::Node(far), Role::Uplink) = (port.far, port.role) else { continue };
            // A packet that goes up by spine N comes down by spine N of the far pod.
            let own = self.nodes[far.node].place;
            for spine in spines
                .iter()
                .filter(|it| (it.place.plane, it.place.index) == (own.plane, own.index))
            {
                table.entry(spine.router_id).or_default().push(port.name.as_str());
            }
        }
        table
    }

    /// What fabricbgpd and FRR call the session.
    pub fn overlay_session_name(&self, session: &OverlaySession) -> String {
        self.nodes[session.peer].router_id.to_string()
    }
}

/// Among reflectors or relays, each with those that it serves: the ones that have a session with `id`.
fn peers(
    all: &BTreeMap<NodeId, Vec<NodeId>>,
    id: NodeId,
) -> impl Iterator<Item = (NodeId, OverlayRole)> {
    let serves =
        move |server: &NodeId| all.get(server).is_some_and(|it| it.binary_search(&id).is_ok());
    let servers = all.keys().copied().filter(serves).map(|peer| (peer, OverlayRole::Reflector));
    let clients = all.get(&id).into_iter().flatten().filter(move |it| !serves(it));
    servers.chain(clients.map(|&peer| (peer, OverlayRole::Client)))
}
