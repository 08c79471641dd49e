//! Prefix lists with length ranges, looked up by binary search.

use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::IpNet;

use crate::types::parse_prefix;

/// The prefixes inside `within` that have one of these lengths.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PrefixRange {
    pub within: IpNet,
    pub lengths: RangeInclusive<u8>,
}

impl FromStr for PrefixRange {
    type Err = String;

    /// Reads `10.0.0.0/8`, which is that prefix alone, with `ge N` and `le N` as routers mean them.
    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let words: Vec<&str> = lower.split_whitespace().collect();
        let within = parse_prefix(words.first().unwrap_or(&""))?;
        let (own, max) = (within.prefix_len(), within.max_prefix_len());
        let (shortest, longest) = match words[1..] {
            [] => (Ok(own), Ok(own)),
            ["ge", ge] => (ge.parse(), Ok(max)),
            ["le", le] => (Ok(own), le.parse()),
            ["ge", ge, "le", le] | ["le", le, "ge", ge] => (ge.parse(), le.parse()),
            _ => return Err(format!("{text:?}: write PREFIX, then optionally `ge N` and `le N`")),
        };
        match (shortest, longest) {
            (Ok(shortest), Ok(longest)) if [own, shortest, longest, max].is_sorted() => {
                Ok(PrefixRange { within, lengths: shortest..=longest })
            }
            _ => Err(format!("{text:?}: the lengths must keep to {own} <= ge <= le <= {max}")),
        }
    }
}

/// The union of some [`PrefixRange`]s, the same in whatever order they were given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PrefixList {
    /// Sorted, so each entry comes after those that contain it.
    entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    within: IpNet,
    /// A bit for each length from 0 to 128, with those of the entries that contain this one.
    lengths: [u64; 3],
    /// The smallest entry that contains this one.
    parent: Option<usize>,
}

impl PrefixList {
    pub fn contains(&self, prefix: &IpNet) -> bool {
        let length = usize::from(prefix.prefix_len());
        self.smallest_around(prefix)
            .is_some_and(|index| self.entries[index].lengths[length / 64] >> (length % 64) & 1 == 1)
    }

    /// Whatever contains `prefix` also contains the last entry that sorts before it.
    fn smallest_around(&self, prefix: &IpNet) -> Option<usize> {
        let mut index =
            self.entries.partition_point(|entry| entry.within <= *prefix).checked_sub(1)?;
        while !self.entries[index].within.contains(prefix) {
            index = self.entries[index].parent?;
        }
        Some(index)
    }
}

impl FromIterator<PrefixRange> for PrefixList {
    fn from_iter<I: IntoIterator<Item = PrefixRange>>(ranges: I) -> Self {
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_by_key(|range| range.within);
        let mut set = PrefixList::default();
        for same in ranges.chunk_by(|a, b| a.within == b.within) {
            let within = same[0].within;
            let parent = set.smallest_around(&within);
            let mut lengths = parent.map_or([0; 3], |index| set.entries[index].lengths);
            for length in same.iter().flat_map(|range| range.lengths.clone()) {
                lengths[usize::from(length / 64)] |= 1 << (length % 64);
            }
            set.entries.push(Entry { within, lengths, parent });
        }
        set
    }
}
