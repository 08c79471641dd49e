//! The three kinds of community handled as one, and patterns over them.

use std::collections::BTreeSet;
use std::str::FromStr;

use crate::wire::{Attributes, Community, ExtendedCommunity, LargeCommunity};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AnyCommunity {
    Standard(Community),
    Extended(ExtendedCommunity),
    Large(LargeCommunity),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CommunityKind {
    Standard,
    Extended,
    Large,
}

impl AnyCommunity {
    pub(super) fn all_of(attributes: &Attributes) -> impl Iterator<Item = AnyCommunity> {
        let standard = attributes.communities.iter().copied().map(Self::Standard);
        let extended = attributes.extended_communities.iter().copied().map(Self::Extended);
        let large = attributes.large_communities.iter().copied().map(Self::Large);
        standard.chain(extended).chain(large)
    }

    pub fn replace_all(attributes: &mut Attributes, communities: BTreeSet<AnyCommunity>) {
        let (mut standard, mut extended, mut large) = (Vec::new(), Vec::new(), Vec::new());
        for community in communities {
            match community {
                Self::Standard(community) => standard.push(community),
                Self::Extended(community) => extended.push(community),
                Self::Large(community) => large.push(community),
            }
        }
        attributes.communities = standard.into();
        attributes.extended_communities = extended.into();
        attributes.large_communities = large.into();
    }

    fn kind_and_bits(self) -> (CommunityKind, u128) {
        match self {
            Self::Standard(Community(bits)) => (CommunityKind::Standard, bits.into()),
            Self::Extended(ExtendedCommunity(bits)) => (CommunityKind::Extended, bits.into()),
            Self::Large(LargeCommunity(fields)) => {
                let bits = fields.into_iter().fold(0, |bits, field| bits << 32 | u128::from(field));
                (CommunityKind::Large, bits)
            }
        }
    }
}

impl FromStr for AnyCommunity {
    type Err = String;

    /// The written form tells the kind.
    fn from_str(text: &str) -> Result<Self, String> {
        let three_fields = text.split(':').count() == 3;
        let is_named = text.starts_with(char::is_alphabetic) && text.contains(':');
        if is_named || text.starts_with("0x") {
            text.parse().map(Self::Extended)
        } else if three_fields {
            text.parse().map(Self::Large)
        } else {
            text.parse().map(Self::Standard)
        }
    }
}

/// One community; or a standard or large one with `*` for some of its fields; or `all`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommunityPattern {
    /// None takes every kind.
    kind: Option<CommunityKind>,
    bits: u128,
    ignored: u128,
}

impl CommunityPattern {
    /// None if the pattern is of another kind.
    pub fn narrowed_to(self, kind: CommunityKind) -> Option<Self> {
        self.kind.is_none_or(|own| own == kind).then_some(Self { kind: Some(kind), ..self })
    }

    pub(super) fn matches(&self, community: AnyCommunity) -> bool {
        let (kind, bits) = community.kind_and_bits();
        self.kind.is_none_or(|own| own == kind) && bits & !self.ignored == self.bits
    }
}

impl FromStr for CommunityPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("all") {
            return Ok(CommunityPattern { kind: None, bits: 0, ignored: u128::MAX });
        }
        let fields: Vec<&str> = text.split(':').map(str::trim).collect();
        let zeroed: Vec<&str> = fields.iter().map(|&it| if it == "*" { "0" } else { it }).collect();
        let (kind, bits) = zeroed.join(":").parse::<AnyCommunity>()?.kind_and_bits();
        let width = match kind {
            CommunityKind::Standard => 16,
            CommunityKind::Extended if zeroed != fields => {
                return Err(format!("{text:?}: * works in standard and large communities only"));
            }
            _ => 32,
        };
        let mask = |field: &&str| if *field == "*" { (1 << width) - 1 } else { 0 };
        let ignored = fields.iter().fold(0, |ignored, field| ignored << width | mask(field));
        Ok(CommunityPattern { kind: Some(kind), bits, ignored })
    }
}
