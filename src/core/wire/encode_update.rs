//! Writes UPDATEs, each as full as the session allows and of one kind only (RFC 7606 5.1).

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeBounds;

use bytes::{BufMut, BytesMut};
use ipnet::IpNet;

use super::as_path::Width;
use super::attributes::{code, flag};
use super::frame::{frame, with_length};
use super::nlri::{self, Remaining, UNICAST, afi};
use super::{Aggregator, Attributes, Codec, MessageType, NextHopField, PathId, RareAttributes};
use crate::types::{Asn, Family};

/// The two length fields of every UPDATE.
const LENGTHS: usize = 4;
/// Flags, type and a two-byte length.
const ATTRIBUTE_HEADER: usize = 4;
const DEFAULT_LOCAL_PREF: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its attributes do not fit in one message")]
pub struct TooLarge;

impl Codec {
    /// Appends UPDATEs that announce `prefixes`, all of `family`, and returns their number.
    /// On failure nothing is appended.
    pub fn announce(
        &self,
        out: &mut BytesMut,
        family: Family,
        attributes: &Attributes,
        next_hop: NextHopField,
        prefixes: &[IpNet],
    ) -> Result<usize, TooLarge> {
        self.announce_path(out, family, attributes, next_hop, PathId::default(), prefixes)
    }

    /// The same for one of several paths. The identifier is left out on a session without ADD-PATH.
    pub fn announce_path(
        &self,
        out: &mut BytesMut,
        family: Family,
        attributes: &Attributes,
        next_hop: NextHopField,
        path_id: PathId,
        prefixes: &[IpNet],
    ) -> Result<usize, TooLarge> {
        let prefixes = self.remaining(family, path_id, prefixes);
        let ipv4_next_hop = match (family, next_hop.global) {
            (Family::Ipv4, Some(IpAddr::V4(address))) => Some(address),
            _ => None,
        };
        let attributes = self.encode_attributes(attributes, ipv4_next_hop);
        let mut reach = Vec::new();
        if ipv4_next_hop.is_none() {
            reach.extend(family_field(family));
            next_hop.encode_ipv6(&mut reach);
            reach.push(0);
        }
        let reach_size = if reach.is_empty() { 0 } else { ATTRIBUTE_HEADER + reach.len() };
        let room = self.max_body().saturating_sub(LENGTHS + reach_size + attributes.len());
        if room < prefixes.id_size() + nlri::max_size(family) {
            return Err(TooLarge);
        }
        Ok(updates(out, family, prefixes, |out, prefixes| {
            out.put_u16(0);
            with_length(out, |out| {
                if !reach.is_empty() {
                    multiprotocol(out, code::MP_REACH_NLRI, &reach, prefixes, room);
                }
                out.put_slice(&attributes);
            });
            if reach.is_empty() {
                nlri::encode(out, prefixes, room);
            }
        }))
    }

    /// Appends UPDATEs that withdraw `prefixes`, all of `family`, and returns their number.
    pub fn withdraw(&self, out: &mut BytesMut, family: Family, prefixes: &[IpNet]) -> usize {
        self.withdraw_path(out, family, PathId::default(), prefixes)
    }

    pub fn withdraw_path(
        &self,
        out: &mut BytesMut,
        family: Family,
        path_id: PathId,
        prefixes: &[IpNet],
    ) -> usize {
        let prefixes = self.remaining(family, path_id, prefixes);
        updates(out, family, prefixes, |out, prefixes| self.withdrawal(out, family, prefixes))
    }

    fn remaining<'a>(
        &self,
        family: Family,
        path_id: PathId,
        prefixes: &'a [IpNet],
    ) -> Remaining<'a> {
        Remaining { prefixes, path_id: self.add_path.sends[family].then_some(path_id) }
    }

    /// The marker is a withdrawal of nothing (RFC 4724 2).
    pub fn end_of_rib(&self, out: &mut BytesMut, family: Family) {
        let mut nothing = Remaining { prefixes: &[], path_id: None };
        frame(out, MessageType::Update, |out| self.withdrawal(out, family, &mut nothing));
    }

    fn withdrawal(&self, out: &mut BytesMut, family: Family, prefixes: &mut Remaining) {
        let room = self.max_body() - LENGTHS;
        match family {
            Family::Ipv4 => {
                with_length(out, |out| nlri::encode(out, prefixes, room));
                out.put_u16(0);
            }
            Family::Ipv6 => {
                let head = family_field(family);
                let room = room - ATTRIBUTE_HEADER - head.len();
                out.put_u16(0);
                with_length(out, |out| {
                    multiprotocol(out, code::MP_UNREACH_NLRI, &head, prefixes, room)
                });
            }
        }
    }

    /// In the order of their type codes (RFC 4271 5).
    pub(super) fn encode_attributes(
        &self,
        attributes: &Attributes,
        next_hop: Option<Ipv4Addr>,
    ) -> Vec<u8> {
        let none = RareAttributes::default();
        let rare = attributes.rare.as_deref().unwrap_or(&none);
        let mut writer = Writer { out: Vec::with_capacity(128), rare };
        let width = self.asn_width();
        let is_lost = |asn: Asn| width == Width::Two && asn.0 > u16::MAX.into();

        writer.put(code::ORIGIN, |out| out.push(attributes.origin as u8));
        writer.put(code::AS_PATH, |out| attributes.as_path.encode(out, width));
        writer.list(code::NEXT_HOP, next_hop.as_slice(), Ipv4Addr::octets);
        writer.list(code::MULTI_EXIT_DISC, attributes.med.as_slice(), |med| med.to_be_bytes());
        if self.internal {
            let preference = attributes.local_pref.unwrap_or(DEFAULT_LOCAL_PREF);
            writer.put(code::LOCAL_PREF, |out| out.put_u32(preference));
        }
        if rare.atomic_aggregate {
            writer.put(code::ATOMIC_AGGREGATE, |_| {});
        }
        writer.aggregator(code::AGGREGATOR, rare.aggregator, width);
        writer.list(code::COMMUNITIES, &attributes.communities, |item| item.0.to_be_bytes());
        writer.unknown(..code::ORIGINATOR_ID);
        if self.internal {
            writer.list(code::ORIGINATOR_ID, rare.originator_id.as_slice(), |id| id.0.octets());
            writer.list(code::CLUSTER_LIST, &rare.cluster_list, |id| id.0.octets());
        }
        writer.unknown(code::ORIGINATOR_ID..code::EXTENDED_COMMUNITIES);
        writer.list(code::EXTENDED_COMMUNITIES, &attributes.extended_communities, |item| {
            item.0.to_be_bytes()
        });
        if attributes.as_path.asns().any(is_lost) {
            writer.put(code::AS4_PATH, |out| attributes.as_path.encode(out, Width::Four));
        }
        let lost = rare.aggregator.filter(|aggregator| is_lost(aggregator.asn));
        writer.aggregator(code::AS4_AGGREGATOR, lost, Width::Four);
        writer.unknown(code::EXTENDED_COMMUNITIES..code::LARGE_COMMUNITIES);
        writer.list(code::LARGE_COMMUNITIES, &attributes.large_communities, |item| {
            item.0.into_iter().flat_map(u32::to_be_bytes)
        });
        writer.unknown(code::LARGE_COMMUNITIES..);
        writer.out
    }
}

struct Writer<'a> {
    out: Vec<u8>,
    rare: &'a RareAttributes,
}

impl Writer<'_> {
    fn put(&mut self, code: u8, value: impl FnOnce(&mut Vec<u8>)) {
        let flags = match code::flags(code) {
            Some(flags) if self.rare.partial.contains(&code) => flags | flag::PARTIAL,
            Some(flags) => flags,
            None => flag::OPTIONAL | flag::TRANSITIVE | flag::PARTIAL,
        };
        let start = self.out.len();
        self.out.extend([flags, code, 0]);
        value(&mut self.out);
        // A length beyond two bytes makes the whole too large, and is never sent.
        let [.., high, low] = (self.out.len() - start - 3).to_be_bytes();
        self.out[start + 2] = low;
        if high != 0 {
            self.out[start] |= flag::EXTENDED_LENGTH;
            self.out.insert(start + 2, high);
        }
    }

    /// Leaves the attribute out if it has no items.
    fn list<T, B>(&mut self, code: u8, items: &[T], bytes: impl Fn(&T) -> B)
    where
        B: IntoIterator<Item = u8>,
    {
        if !items.is_empty() {
            self.put(code, |out| out.extend(items.iter().flat_map(bytes)));
        }
    }

    fn aggregator(&mut self, code: u8, aggregator: Option<Aggregator>, width: Width) {
        if let Some(Aggregator { asn, address }) = aggregator {
            self.put(code, |out| {
                width.put(out, asn);
                out.extend(address.octets());
            });
        }
    }

    fn unknown(&mut self, codes: impl RangeBounds<u8>) {
        for attribute in self.rare.unknown.iter().filter(|it| codes.contains(&it.code)) {
            self.put(attribute.code, |out| out.extend_from_slice(&attribute.value));
        }
    }
}

/// Frames one `body` after another until no prefix remains, and counts them.
fn updates(
    out: &mut BytesMut,
    family: Family,
    mut remaining: Remaining,
    body: impl Fn(&mut BytesMut, &mut Remaining),
) -> usize {
    debug_assert!(remaining.prefixes.iter().all(|prefix| Family::of(prefix) == family));
    let mut count = 0;
    while !remaining.prefixes.is_empty() {
        frame(out, MessageType::Update, |out| body(out, &mut remaining));
        count += 1;
    }
    count
}

fn multiprotocol(out: &mut BytesMut, code: u8, head: &[u8], prefixes: &mut Remaining, room: usize) {
    out.put_slice(&[flag::OPTIONAL | flag::EXTENDED_LENGTH, code]);
    with_length(out, |out| {
        out.put_slice(head);
        nlri::encode(out, prefixes, room);
    });
}

fn family_field(family: Family) -> [u8; 3] {
    let [high, low] = afi(family).to_be_bytes();
    [high, low, UNICAST]
}
