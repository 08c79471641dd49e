//! Reads an UPDATE, and applies the error handling of RFC 7606 to it.

use std::net::Ipv4Addr;

use ipnet::IpNet;
use nom::Parser;
use nom::combinator::{consumed, rest};
use nom::multi::length_data;
use nom::number::complete::{be_u8, be_u16, be_u32};
use thin_vec::ThinVec;

use super::as_path::Width;
use super::attributes::{code, flag, sorted_set};
use super::frame::HEADER;
use super::{
    Aggregator, AsPath, Codec, Community, ErrorCode, ErrorHandling, ExtendedCommunity,
    LargeCommunity, Malformed, NextHopField, Notification, Origin, Parsed, PathId, RareAttributes,
    UnknownAttribute, Update, UpdateError, evpn, link_state, nlri, parse_all,
};
use crate::types::{Asn, Family, RouterId};

/// This attribute is transitive, but describes the next hop, which we mostly replace. Passed on, it
/// would be wrong, and FRR withdraws a route that has a partial one.
const NEXT_HOP_CHARACTERISTICS: u8 = 39;

pub(super) fn decode(codec: &Codec, message: &[u8]) -> Result<Update, Notification> {
    let fields = (length_data(be_u16), length_data(be_u16), rest);
    let (withdrawn, attributes, announced) =
        parse_all(fields, &message[HEADER..]).ok_or(ErrorCode::MALFORMED_ATTRIBUTE_LIST)?;
    let ipv4 = |field| Nlri::decode(codec, field, Family::Ipv4).ok_or(ErrorCode::INVALID_NETWORK);
    let (withdrawn, announced) = (ipv4(withdrawn)?, ipv4(announced)?);

    let mut reader = Reader::new(codec, !announced.prefixes.is_empty());
    let is_bare = withdrawn.prefixes.is_empty() && announced.prefixes.is_empty();
    if codec.families[Family::Ipv4] {
        reader.update.withdrawn = withdrawn.prefixes;
        reader.update.path_ids.withdrawn = withdrawn.path_ids;
        reader.update.end_of_rib = attributes.is_empty().then_some(Family::Ipv4);
    }
    reader.read_attributes(attributes);
    if !is_bare || reader.attribute_count > 1 {
        reader.update.end_of_rib = None;
        reader.update.evpn.iter_mut().for_each(|evpn| evpn.is_end_of_rib = false);
    }
    reader.announce(Family::Ipv4, reader.next_hop, announced, code::NEXT_HOP);
    reader.finish(message)
}

/// The contents of one field of prefixes.
struct Nlri {
    prefixes: Vec<IpNet>,
    path_ids: Vec<PathId>,
}

impl Nlri {
    fn decode(codec: &Codec, field: &[u8], family: Family) -> Option<Nlri> {
        let takes_ids = codec.add_path.receives;
        if takes_ids[family] {
            let (prefixes, path_ids) = nlri::decode_with_ids(field, family)?;
            return Some(Nlri { prefixes, path_ids });
        }
        let prefixes = nlri::decode(field, family)?;
        // The other family may have identifiers, and share the message.
        let count = if takes_ids.any() { prefixes.len() } else { 0 };
        Some(Nlri { prefixes, path_ids: vec![PathId::default(); count] })
    }
}

struct Attribute<'a> {
    flags: u8,
    code: u8,
    value: &'a [u8],
}

fn attribute(input: &[u8]) -> Parsed<'_, Attribute<'_>> {
    let (input, (flags, code)) = (be_u8, be_u8).parse(input)?;
    let (input, value) = match flags & flag::EXTENDED_LENGTH {
        0 => length_data(be_u8).parse(input)?,
        _ => length_data(be_u16).parse(input)?,
    };
    Ok((input, Attribute { flags, code, value }))
}

/// What has been gathered from one message so far.
struct Reader<'a> {
    codec: &'a Codec,
    update: Update,
    rare: RareAttributes,
    /// Whether the NLRI field, as opposed to MP_REACH_NLRI, announces anything.
    has_nlri: bool,
    next_hop: NextHopField,
    as4_path: Option<AsPath>,
    as4_aggregator: Option<Aggregator>,
    seen: [bool; 256],
    attribute_count: usize,
    /// The first of the harshest errors, and the attribute that a NOTIFICATION would quote.
    error: Option<(UpdateError, &'a [u8])>,
}

impl<'a> Reader<'a> {
    fn new(codec: &'a Codec, has_nlri: bool) -> Self {
        Reader {
            codec,
            update: Update::default(),
            rare: RareAttributes::default(),
            has_nlri,
            next_hop: NextHopField::default(),
            as4_path: None,
            as4_aggregator: None,
            seen: [false; 256],
            attribute_count: 0,
            error: None,
        }
    }

    fn fault(&mut self, handling: ErrorHandling, code: ErrorCode, attribute: u8, quote: &'a [u8]) {
        if self.error.is_none_or(|(worst, _)| worst.handling < handling) {
            self.error = Some((UpdateError { handling, code, attribute }, quote));
        }
    }

    fn read_attributes(&mut self, mut input: &'a [u8]) {
        while !input.is_empty() {
            self.attribute_count += 1;
            let Ok((remainder, (bytes, attribute))) = consumed(attribute).parse(input) else {
                // RFC 7606 4, unless the prefixes are in the attribute that is cut short.
                let code = input.get(1).copied().unwrap_or(0);
                let handling = ErrorHandling::for_bad_value(code).max(ErrorHandling::Withdraw);
                return self.fault(handling, ErrorCode::MALFORMED_ATTRIBUTE_LIST, code, &[]);
            };
            input = remainder;
            if let Err((handling, error)) = self.read_attribute(&attribute) {
                self.fault(handling, error, attribute.code, bytes);
            }
        }
    }

    fn read_attribute(&mut self, attribute: &Attribute) -> Result<(), (ErrorHandling, ErrorCode)> {
        let &Attribute { flags, code, value } = attribute;
        let handling = ErrorHandling::for_bad_value(code);
        if std::mem::replace(&mut self.seen[usize::from(code)], true) {
            let handling =
                if handling == ErrorHandling::Reset { handling } else { ErrorHandling::Discard };
            return Err((handling, ErrorCode::MALFORMED_ATTRIBUTE_LIST));
        }
        let Some(expected) = code::flags(code) else { return self.read_unknown(attribute) };
        match code {
            code::LOCAL_PREF | code::ORIGINATOR_ID | code::CLUSTER_LIST if !self.codec.internal => {
                return Ok(());
            }
            code::AS4_PATH | code::AS4_AGGREGATOR if self.codec.four_byte_asn => {
                return Err((ErrorHandling::Discard, ErrorCode::OPTIONAL_ATTRIBUTE));
            }
            // RFC 4760 3.
            code::NEXT_HOP if !self.has_nlri => return Ok(()),
            _ => {}
        }
        if flags & (flag::OPTIONAL | flag::TRANSITIVE) != expected {
            return Err((handling.max(ErrorHandling::Withdraw), ErrorCode::ATTRIBUTE_FLAGS));
        }
        if self.read_value(code, value).is_none() {
            return Err(match code {
                code::ORIGIN if value.len() == 1 => (handling, ErrorCode::INVALID_ORIGIN),
                code::AS_PATH => (handling, ErrorCode::MALFORMED_AS_PATH),
                code::MP_REACH_NLRI | code::MP_UNREACH_NLRI | code::AS4_PATH => {
                    (handling, ErrorCode::OPTIONAL_ATTRIBUTE)
                }
                _ => (handling, ErrorCode::ATTRIBUTE_LENGTH),
            });
        }
        let is_passed_on = expected == flag::OPTIONAL | flag::TRANSITIVE
            && !matches!(code, code::AS4_PATH | code::AS4_AGGREGATOR);
        if is_passed_on && flags & flag::PARTIAL != 0 {
            self.rare.partial.push(code);
        }
        Ok(())
    }

    fn read_unknown(&mut self, attribute: &Attribute) -> Result<(), (ErrorHandling, ErrorCode)> {
        let &Attribute { flags, code, value } = attribute;
        if flags & flag::OPTIONAL == 0 {
            return Err((ErrorHandling::Reset, ErrorCode::UNRECOGNIZED_WELL_KNOWN));
        }
        if code == link_state::ATTRIBUTE && self.codec.link_state {
            self.update.link_state.get_or_insert_default().loss = link_state::decode_loss(value);
        } else if flags & flag::TRANSITIVE != 0 && code != NEXT_HOP_CHARACTERISTICS {
            self.rare.unknown.push(UnknownAttribute { code, value: value.into() });
        }
        Ok(())
    }

    /// None if the value is malformed.
    fn read_value(&mut self, code: u8, value: &[u8]) -> Option<()> {
        let attributes = &mut self.update.attributes;
        let width = self.codec.asn_width();
        match code {
            code::ORIGIN => {
                let origins = [Origin::Igp, Origin::Egp, Origin::Incomplete];
                attributes.origin = *origins.get(usize::from(parse_all(be_u8, value)?))?;
            }
            code::AS_PATH => attributes.as_path = AsPath::decode(value, width)?,
            code::NEXT_HOP if value.len() == 4 => {
                self.next_hop = NextHopField::decode(value, Family::Ipv4)?;
            }
            code::MULTI_EXIT_DISC => attributes.med = Some(parse_all(be_u32, value)?),
            code::LOCAL_PREF => attributes.local_pref = Some(parse_all(be_u32, value)?),
            code::ATOMIC_AGGREGATE if value.is_empty() => self.rare.atomic_aggregate = true,
            code::AGGREGATOR => self.rare.aggregator = Some(aggregator(value, width)?),
            code::COMMUNITIES => {
                attributes.communities = list(value, |bytes| Community(u32::from_be_bytes(bytes)))?;
            }
            code::ORIGINATOR_ID => {
                self.rare.originator_id = Some(RouterId(parse_all(be_u32, value)?.into()));
            }
            code::CLUSTER_LIST => {
                let (ids @ [_, ..], []) = value.as_chunks::<4>() else { return None };
                self.rare.cluster_list = ids.iter().map(|&id| RouterId(id.into())).collect();
            }
            code::MP_REACH_NLRI => self.read_reach(value)?,
            code::MP_UNREACH_NLRI => self.read_unreach(value)?,
            code::EXTENDED_COMMUNITIES => {
                attributes.extended_communities =
                    list(value, |bytes| ExtendedCommunity(u64::from_be_bytes(bytes)))?;
            }
            code::AS4_PATH => self.as4_path = Some(AsPath::decode_as4(value)?),
            code::AS4_AGGREGATOR => self.as4_aggregator = Some(aggregator(value, Width::Four)?),
            code::LARGE_COMMUNITIES => {
                attributes.large_communities = list(value, |bytes: [u8; 12]| {
                    let (words, _) = bytes.as_chunks();
                    LargeCommunity(std::array::from_fn(|index| u32::from_be_bytes(words[index])))
                })?;
            }
            _ => return None,
        }
        Some(())
    }

    fn read_reach(&mut self, value: &[u8]) -> Option<()> {
        let fields = (be_u16, be_u8, length_data(be_u8), be_u8, rest);
        let (afi, safi, next_hop, _reserved, prefixes) = parse_all(fields, value)?;
        if let Some(family) = self.family(afi, safi) {
            let next_hop = NextHopField::decode(next_hop, family)?;
            let nlri = Nlri::decode(self.codec, prefixes, family)?;
            self.announce(family, next_hop, nlri, code::MP_REACH_NLRI);
        } else if self.is_evpn(afi, safi) {
            let (next_hop, announced) = (evpn::decode_next_hop(next_hop)?, evpn::decode(prefixes)?);
            if next_hop.is_none() {
                self.fault(
                    ErrorHandling::Withdraw,
                    ErrorCode::INVALID_NEXT_HOP,
                    code::MP_REACH_NLRI,
                    &[],
                );
            }
            let update = self.update.evpn.get_or_insert_default();
            (update.next_hop, update.announced) = (next_hop, announced);
        } else if self.is_link_state(afi, safi) {
            self.update.link_state.get_or_insert_default().announced =
                link_state::decode(prefixes)?;
        }
        Some(())
    }

    fn read_unreach(&mut self, value: &[u8]) -> Option<()> {
        let (afi, safi, prefixes) = parse_all((be_u16, be_u8, rest), value)?;
        if let Some(family) = self.family(afi, safi) {
            self.update.end_of_rib = prefixes.is_empty().then_some(family);
            let nlri = Nlri::decode(self.codec, prefixes, family)?;
            self.update.withdrawn.extend(nlri.prefixes);
            self.update.path_ids.withdrawn.extend(nlri.path_ids);
        } else if self.is_evpn(afi, safi) {
            let withdrawn = evpn::decode(prefixes)?.into_iter().map(|route| route.key).collect();
            let update = self.update.evpn.get_or_insert_default();
            (update.withdrawn, update.is_end_of_rib) = (withdrawn, prefixes.is_empty());
        } else if self.is_link_state(afi, safi) {
            self.update.link_state.get_or_insert_default().withdrawn =
                link_state::decode(prefixes)?;
        }
        Some(())
    }

    fn is_evpn(&self, afi: u16, safi: u8) -> bool {
        self.codec.evpn && (afi, safi) == (evpn::AFI, evpn::SAFI)
    }

    fn is_link_state(&self, afi: u16, safi: u8) -> bool {
        self.codec.link_state && (afi, safi) == (link_state::AFI, link_state::SAFI)
    }

    fn family(&self, afi: u16, safi: u8) -> Option<Family> {
        nlri::family_of(afi, safi).filter(|&family| self.codec.families[family])
    }

    fn announce(
        &mut self,
        family: Family,
        next_hop: NextHopField,
        Nlri { prefixes, path_ids }: Nlri,
        source: u8,
    ) {
        if prefixes.is_empty() || !self.codec.families[family] {
            return;
        }
        // A missing NEXT_HOP is reported with the other mandatory attributes.
        if next_hop == NextHopField::default() && self.seen[usize::from(source)] {
            self.fault(ErrorHandling::Withdraw, ErrorCode::INVALID_NEXT_HOP, source, &[]);
        }
        self.update.announced.push((next_hop, prefixes));
        self.update.path_ids.announced.extend(path_ids);
    }

    fn finish(mut self, message: &[u8]) -> Result<Update, Notification> {
        let announces = self.has_nlri || self.seen[usize::from(code::MP_REACH_NLRI)];
        let mandatory = [
            (code::ORIGIN, announces),
            (code::AS_PATH, announces),
            (code::NEXT_HOP, self.has_nlri),
        ];
        for (code, needed) in mandatory {
            if needed && !self.seen[usize::from(code)] {
                self.fault(ErrorHandling::Withdraw, ErrorCode::MISSING_WELL_KNOWN, code, &[]);
            }
        }
        self.merge_as4();
        self.rare.unknown.sort_unstable();
        self.rare.partial.sort_unstable();
        let mut update = self.update;
        update.attributes.edit_rare(|rare| *rare = self.rare);

        let Some((error, quote)) = self.error else { return Ok(update) };
        let lists = update.announced.iter().map(|(_, prefixes)| prefixes);
        let prefixes: Vec<IpNet> = lists.flatten().copied().collect();
        match error.handling {
            ErrorHandling::Discard => {}
            ErrorHandling::Withdraw if announces => {
                update.withdrawn.extend(&prefixes);
                update.announced.clear();
                update.path_ids.withdrawn.append(&mut update.path_ids.announced);
                if let Some(evpn) = &mut update.evpn {
                    evpn.withdrawn.extend(evpn.announced.drain(..).map(|route| route.key));
                }
                update.link_state.iter_mut().for_each(|notice| notice.loss = None);
            }
            // With nothing to withdraw, the prefixes may be what we failed to find (RFC 7606 5.2).
            ErrorHandling::Withdraw | ErrorHandling::Reset => {
                return Err(Notification::with_data(error.code, quote));
            }
        }
        update.malformed = Some(Box::new(Malformed { error, prefixes, message: message.into() }));
        Ok(update)
    }

    /// RFC 6793 4.2.3.
    fn merge_as4(&mut self) {
        match (self.rare.aggregator, self.as4_aggregator) {
            // A 2-byte speaker has aggregated since, so both AS4 attributes are out of date.
            (Some(old), Some(_)) if old.asn != Asn::TRANS => return,
            (Some(_), Some(real)) => self.rare.aggregator = Some(real),
            _ => {}
        }
        if let Some(as4_path) = &self.as4_path {
            let path = &mut self.update.attributes.as_path;
            *path = path.merged_with(as4_path);
        }
    }
}

fn aggregator(value: &[u8], width: Width) -> Option<Aggregator> {
    let (asn, address) = parse_all((|input| width.asn(input), be_u32), value)?;
    Some(Aggregator { asn, address: Ipv4Addr::from(address) })
}

/// One or more items of `N` bytes each.
fn list<const N: usize, T: Ord>(value: &[u8], item: impl Fn([u8; N]) -> T) -> Option<ThinVec<T>> {
    let (items @ [_, ..], []) = value.as_chunks() else { return None };
    Some(sorted_set(items.iter().copied().map(item).collect()))
}
