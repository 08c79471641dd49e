//! Import: turns what a neighbor announces into paths, by the loop checks and then its policy.

use std::rc::Rc;
use std::sync::Arc;

use ipnet::IpNet;

use super::anchor;
use super::path::{Path, Provenance, Rejection, Sender, Source};
use super::settings::{LocalAs, Settings};
use super::table::Table;
use crate::nexthop::NextHop;
use crate::policy::{Acceptance, Policy};
use crate::store::Interned;
use crate::types::{Asn, NeighborId, Role, RouterId};
use crate::wire::{AsPath, Attributes, Community, NextHopField};

/// A policy that costs more than this would make the reading of one UPDATE take milliseconds.
const LONG_POLICY: usize = 32;

/// Gives the object for a next hop that a neighbor has advertised, unless its session has ended.
pub type Resolver<'a> = &'a mut dyn FnMut(NeighborId, NextHopField) -> Option<NextHop>;

/// What decides whether a neighbor's paths are accepted, and how they are changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImportSettings {
    pub policy: Option<Arc<Policy>>,
    /// How often our own ASN may stand in a path.
    pub allowas_in: u8,
    pub local_as: Option<LocalAs>,
    /// False accepts only what the neighbor itself originates.
    pub transit: bool,
    pub drained: bool,
    pub multihop: bool,
    pub keep_unknown_attributes: bool,
}

impl ImportSettings {
    pub(super) fn has_long_policy(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.cost() > LONG_POLICY)
    }

    /// A host or an external router cannot say which of our switches a prefix lies behind.
    pub(super) fn trusts_marks(&self, sender: &Sender) -> bool {
        self.transit && sender.role != Role::External
    }
}

/// Whether our ASN, or the one that we go by to this neighbor, stands in the path too often.
pub fn has_as_loop(as_path: &AsPath, own: Asn, local_as: Option<LocalAs>, allowas_in: u8) -> bool {
    let is_repeated = |asn| as_path.count(asn) > allowas_in.into();
    is_repeated(own) || local_as.is_some_and(|local| is_repeated(local.asn))
}

/// One set of attributes with one next hop, for however many prefixes.
#[derive(Clone, Copy)]
pub(super) struct Announcement<'a> {
    pub from: NeighborId,
    pub slot: u8,
    pub sender: &'a Rc<Sender>,
    pub attributes: &'a Attributes,
    pub next_hop: NextHopField,
}

impl Announcement<'_> {
    pub fn path(
        self,
        next_hop: Result<Option<NextHop>, Rejection>,
        changed: Option<Box<Attributes>>,
        table: &Table,
    ) -> Interned<Path> {
        let provenance = Provenance {
            source: Source::Neighbor(self.from),
            slot: self.slot,
            sender: Some(self.sender.clone()),
            received_next_hop: self.next_hop,
            next_hop,
        };
        table.make_path(provenance, self.attributes.clone(), changed)
    }
}

/// Imports the prefixes of one announcement.
pub(super) struct Importer {
    own_asn: Asn,
    router_id: RouterId,
    settings: ImportSettings,
    /// The path made for the last prefix, which serves the next if the policy treats it alike.
    latest: Option<(Option<Acceptance>, Interned<Path>)>,
}

impl Importer {
    pub fn new(own: &Settings, settings: ImportSettings) -> Importer {
        Importer { own_asn: own.asn, router_id: own.router_id, settings, latest: None }
    }

    /// A rejected path is made too, so that a change of policy needs nothing from the neighbor.
    pub fn import(
        &mut self,
        announcement: Announcement,
        prefix: &IpNet,
        table: &Table,
        resolve: Resolver,
    ) -> Interned<Path> {
        let Announcement { from, attributes, next_hop, .. } = announcement;
        if self.settings.multihop && next_hop.global.map(IpNet::from) == Some(*prefix) {
            return announcement.path(Err(Rejection::OwnNextHop), None, table);
        }
        let acceptance = self.settings.policy.as_ref().and_then(|it| it.decide(prefix, attributes));
        if let Some((latest, path)) = &self.latest
            && *latest == acceptance
            && path.slot == announcement.slot
        {
            return path.clone();
        }
        let (changed, resolved) = match self.rejection(announcement, acceptance) {
            Some(rejection) => (None, Err(rejection)),
            None => (
                self.change(announcement, acceptance),
                resolve(from, next_hop).map(Some).ok_or(Rejection::SessionDown),
            ),
        };
        let path = announcement.path(resolved, changed, table);
        self.latest = Some((acceptance, path.clone()));
        path
    }

    /// The path that stands in until a long policy has run. An importer makes only one kind.
    pub fn postpone(&mut self, announcement: Announcement, table: &Table) -> Interned<Path> {
        self.latest.take_if(|(_, path)| path.slot != announcement.slot);
        let make = || (None, announcement.path(Err(Rejection::Unimported), None, table));
        self.latest.get_or_insert_with(make).1.clone()
    }

    fn rejection(
        &self,
        announcement: Announcement,
        acceptance: Option<Acceptance>,
    ) -> Option<Rejection> {
        let (settings, sender) = (&self.settings, announcement.sender);
        let as_path = &announcement.attributes.as_path;
        if has_as_loop(as_path, self.own_asn, settings.local_as, settings.allowas_in) {
            Some(Rejection::Loop)
        } else if self.has_been_here(announcement.attributes) {
            Some(Rejection::ReflectionLoop)
        } else if !sender.internal && as_path.first() != Some(sender.asn) {
            Some(Rejection::WrongFirstAsn)
        } else if !settings.transit && as_path.asns().any(|asn| asn != sender.asn) {
            Some(Rejection::NoTransit)
        } else if settings.policy.is_none() && sender.role == Role::External {
            Some(Rejection::NoPolicy)
        } else if settings.policy.is_some() && acceptance.is_none() {
            Some(Rejection::Policy)
        } else {
            None
        }
    }

    /// RFC 4456 8. Our cluster id is our router id.
    fn has_been_here(&self, attributes: &Attributes) -> bool {
        attributes.originator_id() == Some(self.router_id)
            || attributes.cluster_list().contains(&self.router_id)
    }

    /// The attributes after import, if they differ.
    fn change(
        &self,
        announcement: Announcement,
        acceptance: Option<Acceptance>,
    ) -> Option<Box<Attributes>> {
        let (settings, received) = (&self.settings, announcement.attributes);
        let policy = settings.policy.as_ref().zip(acceptance);
        let policy = policy.filter(|(policy, acceptance)| policy.changes_anything(*acceptance));
        let drops_unknown = !settings.keep_unknown_attributes && received.rare.is_some();
        let drops_marks = !settings.trusts_marks(announcement.sender)
            && received.extended_communities.iter().any(anchor::is_mark);
        let prepended = settings.local_as.filter(|local| !local.no_prepend);
        if policy.is_none()
            && prepended.is_none()
            && !settings.drained
            && !drops_unknown
            && !drops_marks
        {
            return None;
        }
        let mut attributes = received.clone();
        if drops_marks {
            anchor::set_mark(&mut attributes, None);
        }
        if let Some((policy, acceptance)) = policy {
            policy.apply(acceptance, &mut attributes, announcement.sender.asn);
        }
        if let Some(local) = prepended {
            attributes.as_path = attributes.as_path.prepended(local.asn, 1);
        }
        if settings.drained {
            attributes.add_community(Community::GRACEFUL_SHUTDOWN);
        }
        if drops_unknown {
            attributes.drop_unknown();
        }
        (attributes != *received).then(|| Box::new(attributes))
    }
}

/// Whether unicast packets can be routed to it at all.
pub fn is_routable(prefix: &IpNet) -> bool {
    let address = prefix.addr();
    !address.is_loopback() && !address.is_multicast() && !crate::types::is_link_local(address)
}
