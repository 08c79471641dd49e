//! The link-bandwidth extended community: bytes a second, as a 32-bit float. All figures here are
//! in bits a second.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::types::Asn;
use crate::wire::{Attributes, ExtendedCommunity};

const SUBTYPE: u8 = 4;
const TRANSITIVE: u8 = 0x00;
const NON_TRANSITIVE: u8 = 0x40;
/// Far above any fabric, and low enough that a sum over the widest ECMP cannot overflow.
const HIGHEST: f64 = 1e16;

/// Which of the community's two types a neighbor is sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BandwidthForm {
    /// The only one that FRR reads on eBGP.
    #[default]
    Transitive,
    /// The only one that IOS XR reads before 25.1.1.
    NonTransitive,
    Both,
    /// Send none.
    Neither,
}

pub fn is_bandwidth(community: &ExtendedCommunity) -> bool {
    matches!(community.0.to_be_bytes(), [TRANSITIVE | NON_TRANSITIVE, SUBTYPE, ..])
}

/// A negative, infinite or NaN value counts as none.
pub fn value(community: &ExtendedCommunity) -> Option<u64> {
    let bytes = f32::from_bits(community.0 as u32);
    (is_bandwidth(community) && bytes.is_finite() && bytes >= 0.0)
        .then(|| (f64::from(bytes) * 8.0).min(HIGHEST) as u64)
}

/// The lowest that the route carries.
pub fn advertised(attributes: &Attributes) -> Option<u64> {
    attributes.extended_communities.iter().filter_map(value).min()
}

/// The transitive form.
pub fn community(asn: Asn, bits: u64) -> ExtendedCommunity {
    let asn = u16::try_from(asn.0).map_or(Asn::TRANS.0, u32::from);
    let bytes = (bits as f64 / 8.0) as f32;
    let head = u32::from_be_bytes([TRANSITIVE, SUBTYPE, 0, 0]) | asn;
    ExtendedCommunity(u64::from(head) << 32 | u64::from(bytes.to_bits()))
}

/// Replaces whatever the route carried.
pub fn advertise(attributes: &mut Attributes, asn: Asn, bits: Option<u64>) {
    let others = attributes.extended_communities.iter().copied().filter(|it| !is_bandwidth(it));
    let mut all: Vec<_> = others.chain(bits.map(|bits| community(asn, bits))).collect();
    all.sort_unstable();
    attributes.extended_communities = all.into();
}

/// Rewrites the route's bandwidth for a neighbor that needs another form than the usual one.
pub fn put_in_form(attributes: &mut Attributes, form: BandwidthForm) {
    let types: &[u8] = match form {
        BandwidthForm::Transitive => return,
        BandwidthForm::NonTransitive => &[NON_TRANSITIVE],
        BandwidthForm::Both => &[TRANSITIVE, NON_TRANSITIVE],
        BandwidthForm::Neither => &[],
    };
    let (bandwidths, mut all): (Vec<_>, Vec<_>) =
        attributes.extended_communities.iter().copied().partition(is_bandwidth);
    for community in bandwidths {
        let rest = community.0 & (u64::MAX >> 8);
        all.extend(types.iter().map(|&kind| ExtendedCommunity(u64::from(kind) << 56 | rest)));
    }
    all.sort_unstable();
    all.dedup();
    attributes.extended_communities = all.into();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn carrying(values: &[(u8, f32)]) -> Option<u64> {
        let community = |&(kind, bytes): &(u8, f32)| {
            ExtendedCommunity(u64::from(kind) << 56 | 4 << 48 | u64::from(bytes.to_bits()))
        };
        let extended_communities = values.iter().map(community).collect();
        advertised(&Attributes { extended_communities, ..Attributes::default() })
    }

    #[test]
    fn the_lowest_sound_value_counts() {
        assert_eq!(carrying(&[(0x00, 200.0), (0x40, 100.0), (0x00, -1.0)]), Some(800));
        assert_eq!(carrying(&[(0x00, 0.0)]), Some(0));
        assert_eq!(carrying(&[(0x00, f32::NAN), (0x40, f32::INFINITY), (0x02, 1.0)]), None);
        assert_eq!(carrying(&[(0x00, f32::MAX)]), Some(HIGHEST as u64));
    }

    #[test]
    fn a_gigabit_is_written_as_other_routers_write_it() {
        assert_eq!(community(Asn(65001), 1_000_000_000).0, 0x0004_fde9_4cee_6b28);
        assert_eq!(community(Asn(4_200_000_001), 0).0, 0x0004_5ba0_0000_0000);
    }
}
