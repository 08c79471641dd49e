//! A path to a prefix, and where it came from.

use std::fmt;
use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;

use smallvec::SmallVec;

use crate::nexthop::{Gateway, NextHop, Resolution, UnderlayRoute};
use crate::store::Interned;
use crate::types::{Asn, IfIndex, NeighborId, Role, RouterId, Speed};
use crate::wire::{Attributes, Community, LargeCommunity, NextHopField};

pub(super) const DEFAULT_LOCAL_PREF: u32 = 100;

/// Why we originate a prefix, in order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Local {
    Network,
    Connected,
    Static,
    Kernel,
    Host,
    Aggregate,
}

impl fmt::Display for Local {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Local::Network => "network",
            Local::Connected => "connected",
            Local::Static => "static",
            Local::Kernel => "kernel",
            Local::Host => "host",
            Local::Aggregate => "aggregate",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    Local(Local),
    Neighbor(NeighborId),
}

/// A prefix has at most one path with each key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathKey {
    pub source: Source,
    /// Tells a neighbor's paths apart under ADD-PATH, and is otherwise 0. See `path_ids`.
    pub slot: u8,
}

impl From<Source> for PathKey {
    fn from(source: Source) -> PathKey {
        PathKey { source, slot: 0 }
    }
}

/// What the decision process knows of the neighbor that sent a path.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Sender {
    pub role: Role,
    pub asn: Asn,
    pub internal: bool,
    pub router_id: RouterId,
    pub address: IpAddr,
    pub port: Option<IfIndex>,
}

/// Why a received path cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rejection {
    Loop,
    ReflectionLoop,
    WrongFirstAsn,
    NoTransit,
    NoPolicy,
    Policy,
    /// Its import policy is long, and runs only when the prefix is selected.
    Unimported,
    NextHop,
    OwnNextHop,
    Unresolved,
    BfdDown,
    SessionDown,
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Rejection::Loop => "our own ASN is in its path",
            Rejection::ReflectionLoop => "we are its originator, or in its cluster list",
            Rejection::WrongFirstAsn => "its path does not begin with the neighbor's ASN",
            Rejection::NoTransit => "the neighbor did not originate it, and has `transit: false`",
            Rejection::NoPolicy => "the neighbor is external and has no import policy",
            Rejection::Policy => "the import policy rejects it",
            Rejection::Unimported => "the import policy has yet to run",
            Rejection::NextHop => "its next hop is not a neighbor on a connected network",
            Rejection::OwnNextHop => "it is the route to its own next hop",
            Rejection::Unresolved => "there is no route to its next hop",
            Rejection::BfdDown => "BFD to the neighbor is down",
            Rejection::SessionDown => "its session has ended",
        })
    }
}

/// What all the paths that a neighbor sends with one next hop have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Provenance {
    pub source: Source,
    /// As in [`PathKey`].
    pub slot: u8,
    /// `None` for our own.
    pub sender: Option<Rc<Sender>>,
    pub received_next_hop: NextHopField,
    /// Its next hop, unless import has rejected it. Our own paths have none.
    pub next_hop: Result<Option<NextHop>, Rejection>,
}

impl Provenance {
    pub fn local(kind: Local) -> Provenance {
        Provenance {
            source: Source::Local(kind),
            slot: 0,
            sender: None,
            received_next_hop: NextHopField::default(),
            next_hop: Ok(None),
        }
    }
}

/// It keeps what was received as well as what import made of it, so that a change of policy needs
/// nothing from the neighbor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Path {
    pub provenance: Interned<Provenance>,
    pub received: Attributes,
    /// The attributes after import, where they differ.
    pub changed: Option<Box<Attributes>>,
}

impl Deref for Path {
    type Target = Provenance;

    fn deref(&self) -> &Provenance {
        &self.provenance
    }
}

impl Path {
    pub fn key(&self) -> PathKey {
        PathKey { source: self.source, slot: self.slot }
    }

    pub(super) fn tracked_next_hop(&self) -> Option<&NextHop> {
        self.next_hop.as_ref().ok()?.as_ref()
    }

    pub fn attributes(&self) -> &Attributes {
        self.changed.as_deref().unwrap_or(&self.received)
    }

    /// How its next hop resolves now. This changes with no change to the path itself.
    pub fn resolution(&self) -> Option<Resolution> {
        Some(self.tracked_next_hop()?.resolution())
    }

    pub fn is_recursive(&self) -> bool {
        self.resolution() == Some(Resolution::Recursive)
    }

    /// The route to its next hop, if that is recursive.
    pub fn underlay(&self) -> Option<Rc<UnderlayRoute>> {
        self.tracked_next_hop()?.underlay()
    }

    pub fn rejection(&self) -> Option<Rejection> {
        match self.resolution() {
            None => self.next_hop.as_ref().err().copied(),
            Some(Resolution::Via(_) | Resolution::Refused(_)) => None,
            Some(Resolution::Recursive) => {
                self.underlay().is_none().then_some(Rejection::Unresolved)
            }
            Some(Resolution::Unreachable) => Some(Rejection::NextHop),
            Some(Resolution::BfdDown) => Some(Rejection::BfdDown),
            Some(Resolution::SessionDown) => Some(Rejection::SessionDown),
        }
    }

    pub fn is_usable(&self) -> bool {
        self.rejection().is_none()
    }

    pub fn gateway(&self) -> Option<Gateway> {
        self.resolution()?.gateway()
    }

    /// That of the link that it came over, if any setting depends on it.
    pub fn link_bandwidth(&self) -> Option<Speed> {
        self.tracked_next_hop()?.bandwidth()
    }

    pub fn is_local(&self) -> bool {
        self.sender.is_none()
    }

    pub fn is_internal(&self) -> bool {
        self.sender.as_ref().is_some_and(|sender| sender.internal)
    }

    pub fn is_drained(&self) -> bool {
        self.attributes().has_community(Community::GRACEFUL_SHUTDOWN)
    }

    pub fn role(&self) -> Option<Role> {
        Some(self.sender.as_ref()?.role)
    }

    /// Whether the neighbor has marked it as a route that it had from above. Nobody outside the
    /// fabric can do that, and no import policy can undo it.
    pub fn is_detour(&self) -> bool {
        self.role() != Some(Role::External)
            && self.received.large_communities.contains(&LargeCommunity::DETOUR)
    }

    pub fn is_global(&self) -> bool {
        self.role() == Some(Role::Global)
    }

    /// Whether it leads through a third group of a Dragonfly+.
    pub fn is_non_minimal(&self) -> bool {
        self.is_global() && self.received.large_communities.contains(&LargeCommunity::NON_MINIMAL)
    }

    pub fn local_pref(&self) -> u32 {
        self.attributes().local_pref.unwrap_or(DEFAULT_LOCAL_PREF)
    }

    /// A drained path counts as longer than any other.
    pub fn distance(&self) -> (bool, usize) {
        (self.is_drained(), self.attributes().as_path.len())
    }
}

/// All the paths to a prefix, sorted by key and never empty. Prefixes that are reached the same
/// way share one set, so a prefix costs a pointer however many neighbors announce it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PathSet(pub SmallVec<[Interned<Path>; 2]>);

impl PathSet {
    fn position(&self, key: PathKey) -> Result<usize, usize> {
        self.0.binary_search_by_key(&key, |path| path.key())
    }

    pub fn get(&self, key: PathKey) -> Option<&Interned<Path>> {
        Some(&self.0[self.position(key).ok()?])
    }

    /// All the paths from one source.
    pub fn from(&self, source: Source) -> impl Iterator<Item = &Interned<Path>> {
        let (Ok(first) | Err(first)) = self.position(source.into());
        self.0[first..].iter().take_while(move |path| path.source == source)
    }

    /// The set that has `path` at `key`, unless that is empty.
    pub fn with(
        set: Option<&PathSet>,
        key: PathKey,
        path: Option<&Interned<Path>>,
    ) -> Option<PathSet> {
        let paths = set.map_or(&[][..], |set| &set.0);
        let (before, after) = match set.map_or(Err(0), |set| set.position(key)) {
            Ok(index) => (&paths[..index], &paths[index + 1..]),
            Err(index) => paths.split_at(index),
        };
        let mut paths = SmallVec::with_capacity(before.len() + path.iter().len() + after.len());
        paths.extend(before.iter().chain(path).chain(after).cloned());
        (!paths.is_empty()).then_some(PathSet(paths))
    }
}
