//! The path attributes of a route, apart from its next hop.

use std::fmt;
use std::net::Ipv4Addr;

use thin_vec::ThinVec;

use super::{AsPath, Community, ExtendedCommunity, LargeCommunity};
use crate::types::{Asn, RouterId};

/// The bits of an attribute's first byte.
pub(super) mod flag {
    pub const OPTIONAL: u8 = 0x80;
    pub const TRANSITIVE: u8 = 0x40;
    pub const PARTIAL: u8 = 0x20;
    pub const EXTENDED_LENGTH: u8 = 0x10;
}

/// The type codes of the attributes that we understand.
pub(super) mod code {
    use super::flag::{OPTIONAL, TRANSITIVE};

    macro_rules! attributes {
        ($($name:ident = $code:literal $flags:expr,)*) => {
            $(pub const $name: u8 = $code;)*

            pub fn name(code: u8) -> Option<&'static str> {
                match code {
                    $($code => Some(stringify!($name)),)*
                    _ => None,
                }
            }

            /// The optional and transitive bits that the attribute must have.
            pub fn flags(code: u8) -> Option<u8> {
                match code {
                    $($code => Some($flags),)*
                    _ => None,
                }
            }
        };
    }

    attributes! {
        ORIGIN = 1 TRANSITIVE,
        AS_PATH = 2 TRANSITIVE,
        NEXT_HOP = 3 TRANSITIVE,
        MULTI_EXIT_DISC = 4 OPTIONAL,
        LOCAL_PREF = 5 TRANSITIVE,
        ATOMIC_AGGREGATE = 6 TRANSITIVE,
        AGGREGATOR = 7 OPTIONAL | TRANSITIVE,
        COMMUNITIES = 8 OPTIONAL | TRANSITIVE,
        ORIGINATOR_ID = 9 OPTIONAL,
        CLUSTER_LIST = 10 OPTIONAL,
        MP_REACH_NLRI = 14 OPTIONAL,
        MP_UNREACH_NLRI = 15 OPTIONAL,
        EXTENDED_COMMUNITIES = 16 OPTIONAL | TRANSITIVE,
        AS4_PATH = 17 OPTIONAL | TRANSITIVE,
        AS4_AGGREGATOR = 18 OPTIONAL | TRANSITIVE,
        LARGE_COMMUNITIES = 32 OPTIONAL | TRANSITIVE,
    }
}

/// Made to be interned: the decoder sorts each list of communities and drops repeats.
///
/// A table can hold a million of these, so a list that is mostly empty takes only a pointer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attributes {
    pub origin: Origin,
    pub as_path: AsPath,
    pub med: Option<u32>,
    /// Read from and written to iBGP sessions only.
    pub local_pref: Option<u32>,
    pub communities: ThinVec<Community>,
    pub extended_communities: ThinVec<ExtendedCommunity>,
    pub large_communities: ThinVec<LargeCommunity>,
    /// None rather than empty, so that equal attributes compare equal. See [`Self::edit_rare`].
    pub rare: Option<Box<RareAttributes>>,
}

impl Attributes {
    /// Whether a well-known community keeps the route from an iBGP or an eBGP neighbor (RFC 1997).
    pub fn forbids_export(&self, is_internal: bool) -> bool {
        self.communities.iter().any(|community| match *community {
            Community::NO_ADVERTISE => true,
            Community::NO_EXPORT | Community::NO_EXPORT_SUBCONFED => !is_internal,
            _ => false,
        })
    }

    pub fn has_community(&self, community: Community) -> bool {
        self.communities.contains(&community)
    }

    /// Keeps the list sorted and free of repeats.
    pub fn add_community(&mut self, community: Community) {
        self.communities = sorted_set([&self.communities[..], &[community]].concat());
    }

    pub fn set_large_community(&mut self, community: LargeCommunity, present: bool) {
        if self.large_communities.contains(&community) != present {
            let others = self.large_communities.iter().copied().filter(|&it| it != community);
            self.large_communities =
                sorted_set(others.chain(present.then_some(community)).collect());
        }
    }

    pub fn edit_rare(&mut self, edit: impl FnOnce(&mut RareAttributes)) {
        let mut rare = self.rare.take().map(|rare| *rare).unwrap_or_default();
        edit(&mut rare);
        self.rare = (rare != RareAttributes::default()).then(|| Box::new(rare));
    }

    pub fn originator_id(&self) -> Option<RouterId> {
        self.rare.as_ref()?.originator_id
    }

    pub fn cluster_list(&self) -> &[RouterId] {
        self.rare.as_ref().map_or(&[], |rare| &rare.cluster_list)
    }

    pub fn drop_unknown(&mut self) {
        self.edit_rare(|rare| rare.unknown.clear());
    }
}

pub(super) fn sorted_set<T: Ord>(mut values: Vec<T>) -> ThinVec<T> {
    values.sort_unstable();
    values.dedup();
    values.into()
}

/// In the order of preference.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    #[default]
    Igp,
    Egp,
    Incomplete,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Origin::Igp => "igp",
            Origin::Egp => "egp",
            Origin::Incomplete => "incomplete",
        })
    }
}

/// What few routes in a fabric carry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RareAttributes {
    pub atomic_aggregate: bool,
    pub aggregator: Option<Aggregator>,
    /// This and the next are what reflectors add (RFC 4456). They exist on iBGP sessions only.
    pub originator_id: Option<RouterId>,
    /// The latest reflector comes first.
    pub cluster_list: Vec<RouterId>,
    /// Sorted by type code. They are passed on marked partial.
    pub unknown: Vec<UnknownAttribute>,
    /// The known attributes that arrived marked partial, and must stay so (RFC 4271 5).
    pub partial: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Aggregator {
    pub asn: Asn,
    pub address: Ipv4Addr,
}

/// An optional transitive attribute that we do not understand.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UnknownAttribute {
    pub code: u8,
    pub value: Box<[u8]>,
}
