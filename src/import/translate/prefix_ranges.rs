//! Turns a list in which the first match permits or denies into a plain union of prefix ranges.

use fabric_core::policy::PrefixRange;
use ipnet::IpNet;

/// Each `deny` can split every later `permit` in hundreds.
const MAX_STEPS: usize = 20_000_000;
const MAX_RANGES: usize = 500_000;

/// The ranges that the entries permit. `None` if there are too many.
pub fn permitted<'a>(
    entries: impl Iterator<Item = (bool, &'a PrefixRange)>,
) -> Option<Vec<PrefixRange>> {
    let (mut all, mut denied, mut steps) = (Vec::new(), Vec::new(), 0);
    for (permits, range) in entries {
        if !permits {
            denied.push(range);
            continue;
        }
        let mut left = vec![range.clone()];
        for hole in &denied {
            steps += left.len();
            if steps > MAX_STEPS || all.len() + left.len() > MAX_RANGES {
                return None;
            }
            left = left.iter().flat_map(|range| without(range, hole)).collect();
        }
        all.extend(left);
    }
    Some(all)
}

fn range(within: IpNet, shortest: u8, longest: u8) -> Option<PrefixRange> {
    let lengths = shortest.max(within.prefix_len())..=longest;
    (!lengths.is_empty()).then_some(PrefixRange { within, lengths })
}

fn without(whole: &PrefixRange, hole: &PrefixRange) -> Vec<PrefixRange> {
    let (shortest, longest) = (*whole.lengths.start(), *whole.lengths.end());
    let (from, to) = (shortest.max(*hole.lengths.start()), longest.min(*hole.lengths.end()));
    let is_around = hole.within.contains(&whole.within);
    if from > to || !is_around && !whole.within.contains(&hole.within) {
        return vec![whole.clone()];
    }
    // The other lengths are untouched. Those of the hole stay in each half that it is not in.
    let shorter = from.checked_sub(1).and_then(|to| range(whole.within, shortest, to));
    let mut left = Vec::from_iter(shorter.into_iter().chain(range(whole.within, to + 1, longest)));
    let mut half = hole.within;
    while !is_around && let Some(parent) = half.supernet().filter(|it| whole.within.contains(it)) {
        let halves = parent.subnets(half.prefix_len()).into_iter().flatten();
        left.extend(halves.filter(|&it| it != half).filter_map(|other| range(other, from, to)));
        half = parent;
    }
    left
}

/// As our config writes it.
pub fn text(PrefixRange { within, lengths }: &PrefixRange) -> String {
    let (own, shortest, longest) = (within.prefix_len(), *lengths.start(), *lengths.end());
    match (shortest > own, longest > own) {
        (false, false) => within.to_string(),
        (false, true) => format!("{within} le {longest}"),
        (true, _) if longest == within.max_prefix_len() => format!("{within} ge {shortest}"),
        (true, _) => format!("{within} ge {shortest} le {longest}"),
    }
}

#[cfg(test)]
mod tests {
    use fabric_core::policy::PrefixList;
    use proptest::prelude::*;

    use super::*;

    fn prefix(bits: u8, length: u8) -> IpNet {
        IpNet::new([bits, 0, 0, 0].into(), length).unwrap().trunc()
    }

    proptest! {
        #[test]
        fn the_union_has_what_the_first_match_permits(
            drawn in prop::collection::vec((any::<bool>(), any::<u8>(), 0..6u8, 0..4u8, 0..4u8), 0..8),
        ) {
            let entries = Vec::from_iter(drawn.into_iter().map(|(permits, bits, length, ge, le)| {
                (permits, PrefixRange { within: prefix(bits, length), lengths: length + ge..=length + ge + le })
            }));
            let ranges = permitted(entries.iter().map(|(permits, range)| (*permits, range))).unwrap();
            let union = PrefixList::from_iter(ranges.iter().map(|range| text(range).parse().unwrap()));
            for prefix in (0..=255).flat_map(|bits| (0..12).map(move |length| prefix(bits, length))) {
                let matches = |it: &PrefixRange| it.within.contains(&prefix) && it.lengths.contains(&prefix.prefix_len());
                let first = entries.iter().find(|(_, range)| matches(range));
                prop_assert_eq!(union.contains(&prefix), first.is_some_and(|it| it.0), "{}", prefix);
            }
        }
    }
}
