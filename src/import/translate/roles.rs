//! Where each neighbor stands in the fabric, which an FRR config does not say.

use std::collections::BTreeSet;

use fabric_core::types::Role;

use crate::frr::{Clause, Frr, Match, Named, Peer, Set};

/// The words by which people name each tier, from the bottom up.
const TIERS: [&[&str]; 4] = [
    &["host", "server", "kube", "compute", "machine"],
    &["leaf", "leaves", "tor"],
    &["spine"],
    &["super"],
];

fn has_word(text: &str, words: &[&str]) -> bool {
    let text = text.to_lowercase();
    text.split(|it: char| !it.is_ascii_alphabetic())
        .any(|it| words.iter().any(|word| it.starts_with(word)))
}

fn tier(text: &str) -> Option<usize> {
    TIERS.iter().rposition(|words| has_word(text, words))
}

/// By the first of a neighbor's names that tells, held against the node's own.
pub fn guess(hostname: Option<&str>, names: &[&str]) -> Option<Role> {
    let said = [
        ("uplink", Role::Uplink),
        ("downlink", Role::Downlink),
        ("lateral", Role::Lateral),
        ("external", Role::External),
    ];
    names.iter().find_map(|name| {
        let outright = said.iter().find(|(word, _)| has_word(name, &[word])).map(|it| it.1);
        outright.or_else(|| match (tier(name)?, hostname.and_then(tier)) {
            (theirs, Some(ours)) => Some(between(ours, theirs)),
            (0, None) => Some(Role::Downlink),
            (_, None) => None,
        })
    })
}

pub fn between(ours: usize, theirs: usize) -> Role {
    match theirs.cmp(&ours) {
        std::cmp::Ordering::Greater => Role::Uplink,
        std::cmp::Ordering::Equal => Role::Lateral,
        std::cmp::Ordering::Less => Role::Downlink,
    }
}

/// The tag that the neighbor's routes get, if routes that have it are also kept from that neighbor.
/// That is how FRR keeps a route from going down and up again.
pub fn valley_tag(frr: &Frr, peer: &Peer) -> Option<u32> {
    let first = |map: &Option<Named>| frr.route_maps.get(&map.as_ref()?.name)?.values().next();
    let tag_of = |[inward, outward]: [Option<&Clause>; 2]| {
        let (inward, outward) = (inward?, outward?);
        let [(_, Match::Tag(tag))] = outward.matches[..] else { return None };
        let is_set =
            inward.matches.is_empty() && inward.sets.iter().any(|it| it.1 == Set::Tag(tag));
        (inward.permits && is_set && !outward.permits).then_some(tag)
    };
    peer.families
        .0
        .iter()
        .find_map(|it| tag_of(it.filters.each_ref().map(|it| first(&it.route_map))))
}

/// That tag, if there is just one and the config has no other use for it.
pub fn sole_valley_tag<'a>(frr: &Frr, peers: impl Iterator<Item = &'a Peer>) -> Option<u32> {
    let (uplinks, others): (Vec<_>, Vec<_>) =
        peers.partition(|peer| valley_tag(frr, peer).is_some());
    let tags = BTreeSet::from_iter(uplinks.iter().filter_map(|peer| valley_tag(frr, peer)));
    let maps = others.iter().flat_map(|it| &it.families.0).flat_map(|it| &it.filters);
    let mut clauses = maps
        .filter_map(|it| frr.route_maps.get(&it.route_map.as_ref()?.name))
        .flat_map(|it| it.values());
    let has_tag = |clause: &Clause| {
        clause.matches.iter().any(|it| matches!(it.1, Match::Tag(_)))
            || clause.sets.iter().any(|it| matches!(it.1, Set::Tag(_)))
    };
    tags.first().copied().filter(|_| tags.len() == 1 && !clauses.any(has_tag))
}
