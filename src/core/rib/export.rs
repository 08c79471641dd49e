//! Export: what BGP itself and the config rule out for a neighbor, and the attributes and next hop
//! that the rest is sent with.

use std::fmt;
use std::sync::Arc;

use ipnet::IpNet;

use super::anchor;
use super::path::{DEFAULT_LOCAL_PREF, Path};
use super::selection::Selection;
use super::settings::{LocalAs, Settings};
use super::updates::Announcement;
use crate::policy::{Acceptance, Policy};
use crate::store::Interned;
use crate::types::{Asn, Family, PerFamily, Role, RouterId};
use crate::wire::bandwidth::{self, BandwidthForm};
use crate::wire::{Attributes, Community, LargeCommunity, LinkLocalForm, NextHopField, PathId};

/// What decides which routes a neighbor is sent, and how.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExportSettings {
    pub role: Role,
    pub asn: Asn,
    pub internal: bool,
    pub local_as: Option<LocalAs>,
    /// Its ASN is replaced by ours in the paths that it is sent.
    pub as_override: bool,
    pub policy: Option<Arc<Policy>>,
    pub check_peer_asn_in_path: bool,
    /// Our own, which replace those of the paths. `None` for a family that the session does not
    /// carry, or in which we have no address to name.
    pub next_hops: PerFamily<Option<NextHopField>>,
    /// Those of the session. A reflected path needs no address of ours.
    pub families: PerFamily<bool>,
    /// It takes IPv4 routes with an IPv6 next hop.
    pub extended_next_hop: bool,
    /// The families in which it takes several paths to a prefix.
    pub add_path: PerFamily<bool>,
    pub link_local_form: LinkLocalForm,
    pub link_bandwidth: BandwidthForm,
    pub drained: bool,
    /// It is sent a default route whether or not we have one.
    pub default_originate: PerFamily<bool>,
}

/// Why a neighbor is not sent a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suppression {
    NoPath,
    NotInKernel,
    Family,
    Community,
    SplitHorizon,
    Summarised,
    NoPolicy,
    Policy,
    DetoursOff,
    Reflected,
    NotOurs,
    OwnNextHop,
    NotMinimal,
    OwnNetwork,
    /// This and the next three are rule 1 of `hunting`.
    IsNextHop,
    AsnInPath,
    HasShorterPath,
    HasDetours,
}

impl fmt::Display for Suppression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Suppression::NoPath => "there is no usable path",
            Suppression::NotInKernel => "the kernel or the chip has refused the route",
            Suppression::Family => {
                "the session does not carry this family, or has no next hop for it"
            }
            Suppression::Community => "a well-known community forbids it",
            Suppression::SplitHorizon => "it was learned by iBGP",
            Suppression::Summarised => "a summary stands for it",
            Suppression::NoPolicy => "the neighbor is external and has no export policy",
            Suppression::Policy => "the export policy rejects it",
            Suppression::DetoursOff => "it would be a detour, and `detours` is off",
            Suppression::Reflected => {
                "it is a reflected route, which the uplink has from a reflector or from below"
            }
            Suppression::NotOurs => {
                "it is not our own route, nor a client's, and its own switch offers it"
            }
            Suppression::OwnNextHop => "it is the route to its own next hop",
            Suppression::NotMinimal => {
                "a global link is offered only minimal paths, and there is none"
            }
            Suppression::OwnNetwork => {
                "of a spine's own prefixes, a global link is offered only its addresses"
            }
            Suppression::IsNextHop => "the neighbor is a next hop of the route",
            Suppression::AsnInPath => "the neighbor's ASN is in the path",
            Suppression::HasShorterPath => "the neighbor's own path is shorter than ours would be",
            Suppression::HasDetours => "the neighbor has detours from other switches",
        })
    }
}

/// A prefix that is being considered for export.
pub(super) struct Candidate<'a> {
    pub prefix: IpNet,
    pub selection: &'a Selection,
    /// The kernel has refused its route.
    pub is_refused: bool,
    pub is_summarised: bool,
    pub is_anchor: bool,
    pub detours_are_off: bool,
}

impl<'a> Candidate<'a> {
    pub fn new(
        prefix: IpNet,
        selection: &'a Selection,
        is_refused: bool,
        is_anchor: bool,
        settings: &Settings,
    ) -> Self {
        let is_summarised =
            settings.aggregates.iter().any(|it| it.summary_only && it.covers(&prefix));
        Candidate {
            prefix,
            selection,
            is_refused,
            is_summarised,
            is_anchor,
            detours_are_off: !settings.detours,
        }
    }
}

impl ExportSettings {
    pub(super) fn carries(&self, prefix: &IpNet) -> bool {
        self.next_hops[Family::of(prefix)].is_some()
    }

    pub(super) fn originates(&self, prefix: &IpNet) -> bool {
        prefix.prefix_len() == 0 && self.default_originate[Family::of(prefix)]
    }

    /// Whether the neighbor is above us or beside us.
    pub(super) fn is_up_or_sideways(&self) -> bool {
        matches!(self.role, Role::Uplink | Role::Lateral)
    }

    /// The next hop that the path goes with, unless the session cannot carry that.
    pub(super) fn next_hop_for(
        &self,
        prefix: &IpNet,
        path: &Path,
        is_reflected: bool,
    ) -> Option<NextHopField> {
        let family = Family::of(prefix);
        if !is_reflected {
            return self.next_hops[family];
        }
        let kept = path.received_next_hop.global.filter(|_| self.families[family])?;
        (family == Family::Ipv6 || kept.is_ipv4() || self.extended_next_hop).then(|| kept.into())
    }

    /// Whether the path is a client's, and the neighbor an iBGP one that is no client (RFC 4456 6).
    pub(super) fn is_reflected_to(&self, path: &Path) -> bool {
        self.internal && path.is_internal() && path.role() == Some(Role::Client)
    }

    pub(super) fn forbids(
        &self,
        candidate: &Candidate,
        best: &Path,
        verdict: impl FnOnce(&Arc<Policy>) -> Option<Acceptance>,
    ) -> Option<Suppression> {
        let rejects = |policy| verdict(policy).is_none();
        if candidate.is_refused {
            Some(Suppression::NotInKernel)
        } else if best.attributes().forbids_export(self.internal) {
            Some(Suppression::Community)
        } else if self.is_reflected_to(best)
            && self.next_hop_for(&candidate.prefix, best, true).is_none()
        {
            Some(Suppression::Family)
        } else if self.internal && best.is_internal() && !self.is_reflected_to(best) {
            Some(Suppression::SplitHorizon)
        } else if self.role == Role::Uplink && best.role().is_some_and(Role::is_reflection) {
            Some(Suppression::Reflected)
        } else if candidate.is_summarised && matches!(self.role, Role::Uplink | Role::External) {
            Some(Suppression::Summarised)
        } else if candidate.detours_are_off
            && candidate.selection.descended
            && self.role == Role::Uplink
        {
            Some(Suppression::DetoursOff)
        } else if self.policy.is_none() && self.role == Role::External {
            Some(Suppression::NoPolicy)
        } else if self.policy.as_ref().is_some_and(rejects) {
            Some(Suppression::Policy)
        } else {
            None
        }
    }
}

/// A prefix as it is passed on, before anything that depends on the neighbor.
#[derive(Clone, Copy)]
pub(super) struct Offer<'a> {
    pub path: &'a Interned<Path>,
    /// As in [`Selection`].
    pub descended: bool,
    pub mark: Option<RouterId>,
    /// It keeps its next hop.
    pub is_reflected: bool,
}

/// All that decides how a prefix looks to one neighbor. Prefixes for which it is equal share an
/// UPDATE.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Export<'a> {
    pub family: Family,
    /// `None` for the default route that we originate for the neighbor.
    pub path: Option<&'a Interned<Path>>,
    acceptance: Option<Acceptance>,
    is_detour: bool,
    mark: Option<RouterId>,
    is_reflected: bool,
}

impl<'a> Export<'a> {
    /// `None` if the settings do not let the path through.
    pub fn of(
        prefix: &IpNet,
        offer: Option<Offer<'a>>,
        to: &ExportSettings,
        verdict: impl FnOnce(&Arc<Policy>, &Interned<Path>) -> Option<Acceptance>,
    ) -> Option<Export<'a>> {
        let family = Family::of(prefix);
        if to.originates(prefix) && to.carries(prefix) {
            let (path, acceptance, is_detour, mark, is_reflected) = Default::default();
            return Some(Export { family, path, acceptance, is_detour, mark, is_reflected });
        }
        let Offer { path, descended, mark, is_reflected } = offer?;
        to.next_hop_for(prefix, path, is_reflected)?;
        let acceptance = match &to.policy {
            Some(policy) => Some(verdict(policy, path)?),
            None if to.role == Role::External => return None,
            None => None,
        };
        Some(Export {
            family,
            path: Some(path),
            acceptance,
            is_detour: descended && to.is_up_or_sideways(),
            mark: mark.filter(|_| to.role != Role::External),
            is_reflected,
        })
    }

    /// It has no prefixes yet.
    pub fn announcement(self, to: &ExportSettings, own: &Settings) -> Announcement {
        let next_hop = match self.path.filter(|_| self.is_reflected) {
            Some(path) => path.received_next_hop.global.map(NextHopField::from),
            None => to.next_hops[self.family].map(|own| own.in_form(to.link_local_form)),
        };
        Announcement {
            family: self.family,
            attributes: self.attributes(to, own),
            next_hop: next_hop.expect("`Export::of` has found one"),
            path_id: PathId::default(),
            prefixes: Vec::new(),
        }
    }

    fn attributes(self, to: &ExportSettings, own: &Settings) -> Attributes {
        let own_asn = own.asn;
        let mut attributes = self.path.map(|path| path.attributes().clone()).unwrap_or_default();
        let sender = self.path.and_then(|path| path.sender.as_ref());
        if let Some(sender) = sender.filter(|it| self.is_reflected && it.internal && to.internal) {
            attributes.edit_rare(|rare| {
                rare.originator_id.get_or_insert(sender.router_id);
                rare.cluster_list.insert(0, own.router_id);
            });
        }
        if !to.internal && sender.is_some() && !self.is_reflected {
            // Neither may pass from one neighboring AS to another (RFC 4271 5.1.4, RFC 4360 6).
            attributes.med = None;
            let transitive = attributes.extended_communities.iter().filter(|it| it.is_transitive());
            attributes.extended_communities = transitive.copied().collect();
        }
        anchor::set_mark(&mut attributes, self.mark);
        // As in FRR, this is the real ASN even where `local_as` hides it.
        if to.as_override {
            attributes.as_path = attributes.as_path.replaced(to.asn, own_asn);
        }
        let shown_asn = to.local_as.map_or(own_asn, |local| local.asn);
        let own_asn =
            if to.local_as.is_some_and(|local| local.replace_as) { shown_asn } else { own_asn };
        if let (Some(policy), Some(acceptance)) = (&to.policy, self.acceptance) {
            policy.apply(acceptance, &mut attributes, own_asn);
        }
        bandwidth::put_in_form(&mut attributes, to.link_bandwidth);
        attributes.set_large_community(LargeCommunity::DETOUR, self.is_detour);
        if own.global_routing.is_some() {
            let is_non_minimal =
                to.role == Role::Global && self.path.is_some_and(|it| it.is_global());
            attributes.set_large_community(LargeCommunity::NON_MINIMAL, is_non_minimal);
        }
        // Our drain says nothing about a path that does not lead through us.
        if to.drained && !self.is_reflected {
            attributes.add_community(Community::GRACEFUL_SHUTDOWN);
        }
        if !to.internal {
            attributes.local_pref = None;
            attributes.as_path = attributes.as_path.prepended(own_asn, 1);
            if to.role == Role::Client && !self.is_reflected {
                // The other switches' paths have both their ASN and ours. Ours must not look nearer.
                attributes.as_path = attributes.as_path.prepended(own_asn, 1);
            }
            if shown_asn != own_asn {
                attributes.as_path = attributes.as_path.prepended(shown_asn, 1);
            }
        } else if attributes.has_community(Community::GRACEFUL_SHUTDOWN) {
            attributes.local_pref = Some(0);
        } else {
            attributes.local_pref.get_or_insert(DEFAULT_LOCAL_PREF);
        }
        attributes
    }
}
