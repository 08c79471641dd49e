//! The offer rules: whether a neighbour is offered a prefix now, later or not at all.
//!
//! 1. Offer only what can be of use.
//! 2. Detours go on demand: a first offer that is not rising may wait for the settle time.
//! 3. Withdraw first: a longer path to the same origin is in doubt until it has settled.
//! 4. A like-for-like swap waits.
//!
//! `docs/convergence.md` has the reasons. Nothing here changes any state; `offers` acts on it.

use std::fmt;
use std::rc::Rc;

use ipnet::IpNet;

use super::decision::{Selection, Standing, Step};
use super::path::Path;
use crate::config::{self, Config, Role};
use crate::steer::bandwidth;
use crate::types::{Asn, Family, NeighborId, PerFamily};
use crate::wire::{Attributes, Community, ExtendedCommunity};

/// What a neighbour's offers depend on.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub settings: Rc<config::Neighbor>,
    pub asn: Asn,
    pub internal: bool,
    /// Those that were negotiated and for which we have a next hop to name.
    pub families: PerFamily<bool>,
    pub drained: bool,
    /// It is sent a default route whether or not we have one.
    pub default_originate: bool,
}

impl Terms {
    /// External and iBGP neighbours get plain BGP.
    pub fn follows_rules(&self, config: &Config) -> bool {
        config.offer_rules && !self.internal && self.settings.role != Role::External
    }

    pub fn originates(&self, prefix: &IpNet) -> bool {
        self.default_originate && prefix.prefix_len() == 0
    }

    /// Whether the same path would look different to the neighbour under `other`.
    pub fn encodes_unlike(&self, other: &Terms) -> bool {
        self.drained != other.drained
            || self.settings.export != other.settings.export
            || self.settings.link_local_next_hop != other.settings.link_local_next_hop
            || self.settings.link_bandwidth != other.settings.link_bandwidth
            || self.default_originate != other.default_originate
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Offer,
    Held(Hold),
    Suppressed(Reason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Rule 2.
    Detour,
    /// Rule 2, at the start of a session.
    EndOfRib,
    /// Rule 3.
    Doubt,
    Restart,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    NoPath,
    NotInKernel,
    Family,
    Community,
    SplitHorizon,
    Summarised,
    NoPolicy,
    Policy,
    NextHop,
    AsnInPath,
    ShorterOffer,
    DetoursOff,
}

impl Reason {
    pub fn is_rule_one(self) -> bool {
        matches!(self, Reason::NextHop | Reason::AsnInPath | Reason::ShorterOffer)
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Hold::Detour => "a detour waits for the settle time",
            Hold::EndOfRib => "a detour waits for the neighbour's End-of-RIB",
            Hold::Doubt => "the path got longer, and is in doubt until it has settled",
            Hold::Restart => "it waits for the next hops that it had before the restart",
        })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Reason::NoPath => "there is no usable path",
            Reason::NotInKernel => "the kernel has refused the route",
            Reason::Family => "the session does not carry this family, or has no next hop for it",
            Reason::Community => "a well-known community forbids it",
            Reason::SplitHorizon => "it was learned by iBGP",
            Reason::Summarised => "a summary stands for it",
            Reason::NoPolicy => "the neighbour is external and has no export policy",
            Reason::Policy => "the export policy rejects it",
            Reason::NextHop => "the neighbour is a next hop of the route",
            Reason::AsnInPath => "the neighbour's ASN is in the path",
            Reason::ShorterOffer => "the neighbour's own offer is shorter than ours",
            Reason::DetoursOff => "it would be a detour, and `detours` is off",
        })
    }
}

/// One prefix, as the rules see it.
pub struct Case<'a> {
    pub config: &'a Config,
    pub prefix: IpNet,
    pub selection: &'a Selection,
    pub refused: bool,
    pub summarised: bool,
    pub in_doubt: bool,
    /// Its settle time has just run out.
    pub settled: bool,
}

/// One neighbour, as the rules see it.
pub struct Recipient<'a> {
    pub id: NeighborId,
    pub terms: &'a Terms,
    /// It has an offer of this prefix already.
    pub offered: bool,
    /// We are handling its withdrawal or longer path, or its offer is already waiting.
    pub held: bool,
    pub takes_detours: bool,
}

impl Case<'_> {
    pub fn verdict(&self, to: &Recipient) -> Verdict {
        if !to.terms.families[Family::of(&self.prefix)] {
            return Verdict::Suppressed(Reason::Family);
        }
        if to.terms.originates(&self.prefix) {
            return Verdict::Offer;
        }
        let Some(best) = &self.selection.best else { return Verdict::Suppressed(Reason::NoPath) };
        let follows_rules = to.terms.follows_rules(self.config);
        let useless = match follows_rules {
            true => self.useless(best, to),
            false => (self.selection.standing_of(to.id) == Some(Standing::Best))
                .then_some(Reason::NextHop),
        };
        if let Some(reason) = useless.or_else(|| self.forbidden(best, to.terms)) {
            return Verdict::Suppressed(reason);
        }
        self.hold(to).filter(|_| follows_rules).map_or(Verdict::Offer, Verdict::Held)
    }

    fn is_detour(&self, terms: &Terms) -> bool {
        self.selection.from_uplinks && terms.settings.role == Role::Uplink
    }

    /// Whether the route would go up or sideways after it has stopped rising.
    fn turns(&self, terms: &Terms) -> bool {
        !self.selection.rising && matches!(terms.settings.role, Role::Uplink | Role::Lateral)
    }

    /// Rule 1.
    fn useless(&self, best: &Path, to: &Recipient) -> Option<Reason> {
        match self.selection.standing_of(to.id) {
            Some(Standing::Best | Standing::Equal) => Some(Reason::NextHop),
            // A path that lost on preference does not count, however short. Its sender may prefer
            // ours in turn, and the result must not depend on which of us spoke first.
            Some(Standing::Lost(step)) if step > Step::PathLength && self.turns(to.terms) => {
                Some(Reason::ShorterOffer)
            }
            _ => (to.terms.settings.check_peer_asn_in_path
                && best.attributes().as_path.contains(to.terms.asn))
            .then_some(Reason::AsnInPath),
        }
    }

    /// What BGP itself and the config rule out.
    fn forbidden(&self, best: &Path, terms: &Terms) -> Option<Reason> {
        let attributes = best.attributes();
        let role = terms.settings.role;
        let forbids = |community: &Community| match *community {
            Community::NO_ADVERTISE => true,
            Community::NO_EXPORT | Community::NO_EXPORT_SUBCONFED => !terms.internal,
            _ => false,
        };
        Some(match &terms.settings.export {
            _ if self.refused => Reason::NotInKernel,
            _ if attributes.communities.iter().any(forbids) => Reason::Community,
            _ if terms.internal && best.is_internal() => Reason::SplitHorizon,
            _ if self.summarised && matches!(role, Role::Uplink | Role::External) => {
                Reason::Summarised
            }
            _ if !self.config.detours && self.selection.descended && role == Role::Uplink => {
                Reason::DetoursOff
            }
            None if role == Role::External => Reason::NoPolicy,
            Some(policy) if policy.decide(&self.prefix, attributes).is_none() => Reason::Policy,
            _ => return None,
        })
    }

    /// Rules 2 and 3.
    fn hold(&self, to: &Recipient) -> Option<Hold> {
        // What goes from uplinks to downlinks cannot cycle.
        let falls = self.selection.from_uplinks && to.terms.settings.role == Role::Downlink;
        let detour = self.is_detour(to.terms);
        if self.in_doubt && !falls {
            Some(Hold::Doubt)
        } else if to.offered || !self.turns(to.terms) {
            None
        } else if detour && !to.takes_detours {
            Some(Hold::EndOfRib)
        } else {
            (!self.settled && (detour || to.held)).then_some(Hold::Detour)
        }
    }
}

/// Rule 3: how near an origin was before its path went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reach {
    pub origin: Asn,
    /// The neighbouring AS that the path began with.
    via: Asn,
    hops: std::num::NonZeroU16,
}

impl Reach {
    pub fn of(path: &Path) -> Option<Reach> {
        let as_path = &path.attributes().as_path;
        let hops = u16::try_from(as_path.hops()).unwrap_or(u16::MAX).try_into().ok()?;
        Some(Reach { origin: as_path.origin()?, via: as_path.first()?, hops })
    }

    /// Whether the origin of the path that we advertised may have gone.
    ///
    /// A neighbour that replaces its path by a longer one says that the origin is still there. And
    /// a drained path goes by plan, once there is another.
    pub fn is_lost(old: &Path, selection: &Selection) -> bool {
        let origin = |path: &Path| path.attributes().as_path.origin();
        let is_replaced = selection.paths().any(|(path, _)| {
            path.source == old.source && path.is_usable() && origin(path) == origin(old)
        });
        !is_replaced && !old.is_drained()
    }

    /// Whether the path may be a mere echo of the lost one, whose withdrawal is on its way.
    ///
    /// One that has risen from the origin by other switches is not. So when a border loses its
    /// default route, a second border's is passed on at once, whichever AS it started in.
    pub fn casts_doubt_on(self, path: &Path) -> bool {
        let as_path = &path.attributes().as_path;
        let may_echo = match path.role() {
            None | Some(Role::External) => false,
            Some(Role::Downlink) => {
                let mut beyond = as_path.asns().skip_while(|&asn| Some(asn) == as_path.first());
                path.is_detour() || beyond.any(|asn| asn == self.via)
            }
            Some(Role::Uplink | Role::Lateral) => true,
        };
        may_echo && as_path.origin() == Some(self.origin)
    }

    /// Whether some usable path is as short. It need not be the best: a path that was outranked or
    /// drained still proves that the origin is there.
    pub fn holds_in(self, selection: &Selection) -> bool {
        let usable = selection.paths().filter(|(path, _)| path.is_usable());
        usable
            .filter_map(|(path, _)| Reach::of(path))
            .any(|reach| reach.origin == self.origin && reach.hops <= self.hops)
    }
}

/// How the advertised path has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    None,
    /// Rule 4: only the ASNs in between differ, or the bandwidth.
    Swap,
    Real,
}

impl Change {
    pub fn between(old: &Path, new: &Path) -> Change {
        let (before, after) = (old.attributes(), new.attributes());
        let Attributes {
            origin,
            as_path,
            med,
            local_pref,
            communities,
            extended_communities,
            large_communities,
            rare,
        } = before;
        let other = |community: &&ExtendedCommunity| !bandwidth::is_bandwidth(community);
        let alike = old.is_local() == new.is_local()
            && (origin, med, local_pref, rare)
                == (&after.origin, &after.med, &after.local_pref, &after.rare)
            && *communities == after.communities
            && extended_communities
                .iter()
                .filter(other)
                .eq(after.extended_communities.iter().filter(other))
            && *large_communities == after.large_communities
            && (as_path.len(), as_path.origin()) == (after.as_path.len(), after.as_path.origin());
        match alike {
            true if (as_path, extended_communities)
                == (&after.as_path, &after.extended_communities) =>
            {
                Change::None
            }
            true => Change::Swap,
            false => Change::Real,
        }
    }
}
