use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::sync::Arc;

use fabric_core::policy::{
    AnyCommunity, AsPathPattern, MAX_NEXT_RULES, Policy, PrefixList, PrefixRange,
};
use fabric_core::types::Asn;
use fabric_core::wire::{AsPath, Attributes};
use ipnet::IpNet;
use proptest::prelude::*;

/// Compiles the rules as a config file would hold them.
fn policy(rules: &str) -> Arc<Policy> {
    let text = format!(
        "{{asn: 65000, router_id: 10.0.0.1, policies: {{p: [{rules}]}},
          prefix_lists: {{racks: [10.64.0.0/14 ge 24], loopbacks: 10.0.0.0/20 ge 32}},
          neighbors: [{{interface: swp1, role: external, import: p}}]}}"
    );
    crate::config::parse(&text, Path::new("p.yaml")).unwrap().neighbors.remove(0).import.unwrap()
}

fn route(path: &str, communities: &str) -> Attributes {
    let as_path = AsPath::from_sequence(path.split_whitespace().map(|asn| asn.parse().unwrap()));
    let mut attributes = Attributes { as_path, ..Attributes::default() };
    let communities = communities.split_whitespace().map(|text| text.parse().unwrap()).collect();
    AnyCommunity::replace_all(&mut attributes, communities);
    attributes
}

fn run(policy: &Policy, prefix: &str, mut attributes: Attributes) -> Option<Attributes> {
    let acceptance = policy.decide(&prefix.parse().unwrap(), &attributes)?;
    policy.apply(acceptance, &mut attributes, Asn(65000));
    Some(attributes)
}

#[test]
fn each_condition_takes_what_it_names_and_nothing_else() {
    let attributes = route("65001 65002 65003", "65001:7 rt:65001:8 65001:1:2");
    for (condition, expected) in [
        ("prefix: 10.64.1.0/24", true),
        ("prefix: 10.64.0.0/14", false),
        ("prefix: ['::/0 le 128']", false),
        ("prefix: []", false),
        ("prefix: ", false),
        ("prefix_list: [loopbacks, racks]", true),
        ("prefix_list: loopbacks", false),
        ("community: [65001:6, 65001:7]", true),
        ("community: '65001:*'", true),
        ("community: '*:8'", false),
        ("extended_community: rt:65001:8", true),
        ("extended_community: soo:65001:8", false),
        ("large_community: '65001:*:2'", true),
        ("large_community: '65001:2:*'", false),
        ("as_path: '* 65002 *'", true),
        ("as_path: '65001 ? 65003-65009'", true),
        ("as_path: 65001", false),
        ("as_path: ''", false),
        ("origin_asn: [65009, 65003]", true),
        ("origin_asn: 65001", false),
        ("prefix_list: racks, origin_asn: 65001", false),
    ] {
        let policy = policy(&format!("{{match: {{{condition}}}, action: accept}}"));
        let accepted = run(&policy, "10.64.1.0/24", attributes.clone()).is_some();
        assert_eq!(accepted, expected, "{condition}");
    }
}

#[test]
fn our_own_routes_have_our_asn_as_their_origin() {
    for (asn, expected) in [(65000, true), (65001, false)] {
        let policy = policy(&format!("{{match: {{origin_asn: {asn}}}, action: accept}}"));
        assert_eq!(run(&policy, "10.0.0.1/32", route("", "")).is_some(), expected);
    }
}

#[test]
fn next_rules_add_up_until_one_decides() {
    let policy = policy(
        "{set: {local_pref: 50, remove_communities: ['1:*']}, action: next},
         {match: {community: '9:9'}, set: {med: 9}, action: next},
         {match: {prefix: 0.0.0.0/0}, action: reject},
         {match: {community: '1:1'}, action: accept,
          set: {local_pref: 200, prepend: 2, remove_private_asns: true,
                add_communities: [no-export, '1:5', '1:2:3', 'rt:1:2']}}",
    );
    let arrived = route("64512 3320", "1:1 1:2 2:1");
    let expected = route("65000 65000 3320", "1:5 2:1 no-export rt:1:2 1:2:3");
    assert_eq!(
        run(&policy, "10.0.0.0/8", arrived.clone()),
        Some(Attributes { local_pref: Some(200), ..expected })
    );
    assert_eq!(run(&policy, "10.0.0.0/8", route("1", "1:1 9:9")).unwrap().med, Some(9));

    let explain = |prefix: &str, attributes| policy.explain(&prefix.parse().unwrap(), attributes);
    assert_eq!(explain("10.0.0.0/8", &arrived), "accepted by rule 4 of policy p");
    assert_eq!(explain("0.0.0.0/0", &arrived), "rejected by rule 3 of policy p");
    assert_eq!(explain("::/0", &Attributes::default()), "rejected by policy p: no rule accepts it");
}

#[test]
fn all_removes_every_kind_of_community() {
    let policy = policy("{set: {remove_communities: all}, action: accept}");
    assert_eq!(run(&policy, "::/0", route("1", "1:1 rt:1:1 1:1:1")), Some(route("1", "")));
}

#[test]
fn the_last_allowed_next_rule_still_counts() {
    let idle = "{match: {prefix: []}, action: next},".repeat(MAX_NEXT_RULES - 1);
    let policy = policy(&format!("{idle} {{set: {{med: 1}}, action: next}}, {{action: accept}}"));
    assert_eq!(run(&policy, "::/0", Attributes::default()).unwrap().med, Some(1));
}

/// Few enough values that prefixes often nest and meet.
fn any_prefix() -> impl Strategy<Value = IpNet> {
    let lengths = prop_oneof![0..6u8, 126..=128u8];
    (any::<bool>(), 0..16u8, lengths).prop_map(|(v4, top, length)| match v4 {
        true => IpNet::new_assert(Ipv4Addr::new(top << 4, 0, 0, 0).into(), length.min(32)).trunc(),
        false => IpNet::new_assert(Ipv6Addr::from(u128::from(top) << 124).into(), length).trunc(),
    })
}

fn glob(pattern: &[&str], path: &[u32]) -> bool {
    match (pattern, path) {
        (["*", rest @ ..], _) => (0..=path.len()).any(|skip| glob(rest, &path[skip..])),
        ([word, rest @ ..], [asn, tail @ ..]) => {
            (*word == "?" || *word == asn.to_string()) && glob(rest, tail)
        }
        _ => pattern.is_empty() && path.is_empty(),
    }
}

proptest! {
    #[test]
    fn a_prefix_set_agrees_with_a_linear_search(
        entries in prop::collection::vec((any_prefix(), 0..3u8, 0..=128u8), 0..12),
        prefix in any_prefix(),
    ) {
        let ranges = entries.into_iter().map(|(within, more, longest)| PrefixRange {
            within,
            lengths: within.prefix_len() + more..=longest,
        });
        let expected = ranges.clone().any(|range| {
            range.within.contains(&prefix) && range.lengths.contains(&prefix.prefix_len())
        });
        let set: PrefixList = ranges.clone().collect();
        prop_assert_eq!(set.contains(&prefix), expected);
        prop_assert_eq!(set, ranges.rev().collect());
    }

    #[test]
    fn a_path_pattern_agrees_with_backtracking(
        words in prop::collection::vec(prop::sample::select(&["*", "?", "1", "2"][..]), 0..6),
        asns in prop::collection::vec(1..3u32, 0..7),
    ) {
        let pattern: AsPathPattern = words.join(" ").parse().unwrap();
        let path = AsPath::from_sequence(asns.iter().copied().map(Asn));
        prop_assert_eq!(pattern.matches(&path), glob(&words, &asns));
    }
}
