//! One path to an EVPN route: which of several is best, and how it is passed on.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::rc::Rc;

use crate::rib::Sender;
use crate::types::{Asn, NeighborId, Role, RouterId};
use crate::wire::{Attributes, Community, Details};

/// The routes of one UPDATE mostly share one.
#[derive(Debug, PartialEq, Eq)]
pub struct Path {
    /// `None` for our own.
    pub from: Option<(NeighborId, Rc<Sender>)>,
    pub attributes: Attributes,
    /// The VTEP of the switch that has the route. Nobody on the way changes it.
    pub next_hop: IpAddr,
    pub details: Details,
}

/// Who we are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub asn: Asn,
    pub router_id: RouterId,
}

/// What decides which routes a neighbor is sent, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExportSettings {
    pub role: Role,
    pub asn: Asn,
    pub internal: bool,
    /// The ASN that it knows us by.
    pub local_asn: Asn,
    pub check_peer_asn_in_path: bool,
    /// Our own routes are sent as drained.
    pub drained: bool,
}

impl Path {
    pub fn neighbor(&self) -> Option<NeighborId> {
        self.from.as_ref().map(|(id, _)| *id)
    }

    /// The lowest is the best. The copies of a route differ in little but the way that they came.
    pub(super) fn rank(&self) -> impl Ord + use<> {
        let attributes = &self.attributes;
        self.from.as_ref().map(|(_, sender)| {
            let is_drained = attributes.has_community(Community::GRACEFUL_SHUTDOWN);
            let preference = (is_drained, Reverse(attributes.local_pref.unwrap_or(100)));
            let distance = (
                attributes.as_path.len(),
                attributes.origin,
                sender.internal,
                attributes.cluster_list().len(),
            );
            (preference, distance, sender.router_id, sender.address, sender.port)
        })
    }

    /// A route rises and then falls, and never turns up again. So no withdrawal hunts.
    pub(super) fn is_sent(&self, neighbor: NeighborId, to: &ExportSettings) -> bool {
        if self.attributes.forbids_export(to.internal) {
            return false;
        }
        let Some((from, sender)) = &self.from else { return true };
        let is_above = |role| matches!(role, Role::Uplink | Role::Reflector);
        let is_reflected = sender.role == Role::Client || to.role == Role::Client;
        let is_useless =
            !to.internal && to.check_peer_asn_in_path && self.attributes.as_path.contains(to.asn);
        *from != neighbor
            && !is_useless
            && !(is_above(sender.role) && is_above(to.role))
            && (is_reflected || !(sender.internal && to.internal))
    }

    pub(super) fn attributes_for(&self, to: &ExportSettings, own: Identity) -> Attributes {
        let mut attributes = self.attributes.clone();
        match &self.from {
            None if to.drained => attributes.add_community(Community::GRACEFUL_SHUTDOWN),
            Some((_, sender)) if sender.internal && to.internal => attributes.edit_rare(|rare| {
                rare.originator_id.get_or_insert(sender.router_id);
                rare.cluster_list.insert(0, own.router_id);
            }),
            _ => {}
        }
        if !to.internal {
            // A client has the other switches' routes with their ASN and ours. Ours must not look nearer.
            let count = if self.from.is_none() && to.role == Role::Client { 2 } else { 1 };
            attributes.as_path = attributes.as_path.prepended(to.local_asn, count);
        }
        attributes
    }
}
