//! The AS path: what it holds, how it is measured, and the ways a speaker changes it.

use std::{fmt, iter};

use bytes::BufMut;
use nom::Parser;
use nom::combinator::verify;
use nom::number::complete::{be_u16, be_u32};
use smallvec::SmallVec;

use super::Parsed;
use crate::types::Asn;

const AS_SET: u8 = 1;
const AS_SEQUENCE: u8 = 2;
const AS_CONFED_SET: u8 = 4;

/// No path may hold AS 0 (RFC 7607), which frees it to mark where a set starts and ends.
const SET_EDGE: Asn = Asn(0);

/// The ASes that a route has crossed, nearest first.
///
/// A short one needs no allocation. There is one form for each path, however it was cut into
/// segments on the wire.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AsPath(SmallVec<[Asn; 4]>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment<'a> {
    Sequence(&'a [Asn]),
    /// What is left of the paths behind an aggregate. It counts as one hop.
    Set(&'a [Asn]),
}

impl AsPath {
    /// AS 0 is left out.
    pub fn from_sequence(asns: impl IntoIterator<Item = Asn>) -> Self {
        AsPath(asns.into_iter().filter(|&asn| asn != SET_EDGE).collect())
    }

    /// AS 0 is left out.
    pub fn from_segments<'a>(segments: impl IntoIterator<Item = Segment<'a>>) -> Self {
        let mut path = AsPath::default();
        segments.into_iter().for_each(|segment| path.push(segment));
        path
    }

    fn push(&mut self, segment: Segment) {
        let (Segment::Sequence(asns) | Segment::Set(asns)) = segment;
        let members = asns.iter().copied().filter(|&asn| asn != SET_EDGE);
        let is_set = matches!(segment, Segment::Set(_)) && members.clone().next().is_some();
        let edge = is_set.then_some(SET_EDGE);
        self.0.reserve_exact(asns.len());
        self.0.extend(edge);
        self.0.extend(members);
        self.0.extend(edge);
    }

    /// The segments, none of them empty.
    pub fn segments(&self) -> impl Iterator<Item = Segment<'_>> {
        let runs = self.0.split(|&asn| asn == SET_EDGE).enumerate();
        runs.filter(|(_, asns)| !asns.is_empty()).map(|(index, asns)| match index % 2 {
            0 => Segment::Sequence(asns),
            _ => Segment::Set(asns),
        })
    }

    /// Every ASN in order, set members and prepends included.
    pub fn asns(&self) -> impl Iterator<Item = Asn> + Clone + '_ {
        self.0.iter().copied().filter(|&asn| asn != SET_EDGE)
    }

    /// The length that the decision process compares (RFC 4271 9.1.2.2).
    pub fn len(&self) -> usize {
        self.measure(<[Asn]>::len)
    }

    /// The length with prepends left aside.
    pub fn hops(&self) -> usize {
        self.measure(|asns| asns.chunk_by(Asn::eq).count())
    }

    fn measure(&self, sequence: impl Fn(&[Asn]) -> usize) -> usize {
        let length = |segment| match segment {
            Segment::Sequence(asns) => sequence(asns),
            Segment::Set(_) => 1,
        };
        self.segments().map(length).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The neighboring AS. None if the path is empty or starts with a set.
    pub fn first(&self) -> Option<Asn> {
        self.0.first().copied().filter(|&asn| asn != SET_EDGE)
    }

    /// The AS that made the route. None if the path is empty or ends in a set (RFC 6811).
    pub fn origin(&self) -> Option<Asn> {
        self.0.last().copied().filter(|&asn| asn != SET_EDGE)
    }

    pub fn contains(&self, asn: Asn) -> bool {
        asn != SET_EDGE && self.0.contains(&asn)
    }

    /// How often `asn` occurs.
    pub fn count(&self, asn: Asn) -> usize {
        self.asns().filter(|&other| other == asn).count()
    }

    pub fn prepended(&self, asn: Asn, times: usize) -> Self {
        let times = if asn == SET_EDGE { 0 } else { times };
        AsPath(iter::repeat_n(asn, times).chain(self.0.iter().copied()).collect())
    }

    pub fn without_private(&self) -> Self {
        let public = AsPath(self.0.iter().copied().filter(|asn| !asn.is_private()).collect());
        // Rebuilding drops the edges of sets that have become empty.
        AsPath::from_segments(public.segments())
    }

    pub fn replaced(&self, old: Asn, new: Asn) -> Self {
        AsPath(self.0.iter().map(|&asn| if asn == old { new } else { asn }).collect())
    }
}

/// How many bytes an ASN takes on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Width {
    Two,
    Four,
}

impl Width {
    /// Refuses AS 0 (RFC 7607).
    pub(super) fn asn(self, input: &[u8]) -> Parsed<'_, Asn> {
        let number = |input| match self {
            Width::Two => be_u16.map(u32::from).parse(input),
            Width::Four => be_u32(input),
        };
        verify(number, |&number| number != 0).map(Asn).parse(input)
    }

    pub(super) fn put(self, out: &mut impl BufMut, asn: Asn) {
        match self {
            Width::Two => out.put_u16(u16::try_from(asn.0).unwrap_or(Asn::TRANS.0 as u16)),
            Width::Four => out.put_u32(asn.0),
        }
    }
}

impl AsPath {
    /// Reads AS_PATH. We are in no confederation, so its segments are malformed (RFC 5065 5).
    pub(super) fn decode(value: &[u8], width: Width) -> Option<Self> {
        Self::decode_segments(value, width, AS_SEQUENCE)
    }

    /// Reads AS4_PATH, in which confederation segments are skipped (RFC 6793 6).
    pub(super) fn decode_as4(value: &[u8]) -> Option<Self> {
        Self::decode_segments(value, Width::Four, AS_CONFED_SET).filter(|_| !value.is_empty())
    }

    fn decode_segments(mut value: &[u8], width: Width, last_kind: u8) -> Option<Self> {
        let mut path = AsPath::default();
        while let [kind, count @ 1..=u8::MAX, rest @ ..] = value
            && (AS_SET..=last_kind).contains(kind)
        {
            let mut asns = SmallVec::<[Asn; 16]>::new();
            value = rest;
            for _ in 0..*count {
                let asn;
                (value, asn) = width.asn(value).ok()?;
                asns.push(asn);
            }
            match *kind {
                AS_SET => path.push(Segment::Set(&asns)),
                AS_SEQUENCE => path.push(Segment::Sequence(&asns)),
                _ => {}
            }
        }
        value.is_empty().then_some(path)
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>, width: Width) {
        for segment in self.segments() {
            let (kind, asns) = match segment {
                Segment::Sequence(asns) => (AS_SEQUENCE, asns),
                Segment::Set(asns) => (AS_SET, asns),
            };
            // The short segment goes first, where the next speaker prepends.
            for asns in asns.rchunks(u8::MAX.into()).rev() {
                out.extend([kind, asns.len() as u8]);
                asns.iter().for_each(|&asn| width.put(out, asn));
            }
        }
    }

    /// Puts back the 4-byte ASNs that a 2-byte neighbor carried in AS4_PATH (RFC 6793 4.2.3).
    pub(super) fn merged_with(&self, as4: &AsPath) -> Self {
        let Some(mut missing) = self.len().checked_sub(as4.len()) else { return self.clone() };
        let lead = self.segments().map_while(|segment| {
            let (part, length) = match segment {
                _ if missing == 0 => return None,
                Segment::Set(_) => (segment, 1),
                Segment::Sequence(asns) => {
                    let length = asns.len().min(missing);
                    (Segment::Sequence(&asns[..length]), length)
                }
            };
            missing -= length;
            Some(part)
        });
        Self::from_segments(lead.chain(as4.segments()))
    }
}

/// `65001 65002 {65003,65004}`, and nothing for an empty path.
impl fmt::Display for AsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join =
            |asns: &[Asn], gap| asns.iter().map(Asn::to_string).collect::<Vec<_>>().join(gap);
        let text = |segment| match segment {
            Segment::Sequence(asns) => join(asns, " "),
            Segment::Set(asns) => format!("{{{}}}", join(asns, ",")),
        };
        f.pad(&self.segments().map(text).collect::<Vec<_>>().join(" "))
    }
}

impl fmt::Debug for AsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

#[cfg(test)]
mod tests {
    use super::Segment::{Sequence, Set};
    use super::*;

    #[test]
    fn a_set_is_one_hop_and_prepends_are_none() {
        let path = AsPath::from_segments([Sequence(&[Asn(1), Asn(2)]), Set(&[Asn(3), Asn(4)])]);
        let path = path.prepended(Asn(1), 2);
        assert_eq!(path.to_string(), "1 1 1 2 {3,4}");
        assert_eq!((path.len(), path.hops(), path.count(Asn(1))), (5, 3, 3));
        assert_eq!((path.first(), path.origin()), (Some(Asn(1)), None));
        assert!(path.contains(Asn(4)) && !path.contains(Asn(0)));
    }

    #[test]
    fn removing_private_asns_leaves_the_one_form_of_the_path() {
        let path = AsPath::from_segments([
            Sequence(&[Asn(65000), Asn(1)]),
            Set(&[Asn(4_200_000_000)]),
            Sequence(&[Asn(2)]),
        ]);
        assert_eq!(path.without_private(), AsPath::from_sequence([Asn(1), Asn(2)]));
    }
}
