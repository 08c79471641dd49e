//! The AS path: what it holds, how it is measured, and the ways a speaker changes it.

use std::{fmt, iter};

use crate::types::Asn;

/// No path may hold AS 0 (RFC 7607), which frees it to mark where a set starts and ends.
const SET_EDGE: Asn = Asn(0);

/// The ASes that a route has crossed, nearest first.
///
/// One allocation, and one form for each path however it was cut into segments on the wire.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AsPath(Box<[Asn]>);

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
        let mut words = Vec::new();
        for segment in segments {
            let (Segment::Sequence(asns) | Segment::Set(asns)) = segment;
            let members = asns.iter().copied().filter(|&asn| asn != SET_EDGE);
            let is_set = matches!(segment, Segment::Set(_)) && members.clone().next().is_some();
            let edge = is_set.then_some(SET_EDGE);
            words.reserve_exact(asns.len());
            words.extend(edge.into_iter().chain(members).chain(edge));
        }
        AsPath(words.into())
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

    /// The neighbouring AS. None if the path is empty or starts with a set.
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
