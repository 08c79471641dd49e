//! Seeded round trips, and arbitrary bytes. `PROPTEST_RNG_SEED` picks another seed.

use std::fmt::Debug;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use proptest::{option, sample};

use super::*;

fn config() -> ProptestConfig {
    let mut config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(179);
    }
    config
}

fn codec() -> impl Strategy<Value = Codec> {
    any::<[bool; 3]>().prop_map(|[four_byte_asn, internal, extended]| Codec {
        four_byte_asn,
        internal,
        sends_extended: extended,
        takes_extended: extended,
        ..Codec::default()
    })
}

fn asn() -> impl Strategy<Value = Asn> {
    prop_oneof![1..=65535u32, 65536u32..].prop_map(Asn)
}

fn as_path() -> impl Strategy<Value = AsPath> {
    let segment = prop_oneof![8 => (any::<bool>(), vec(asn(), 1..5)), 1 => (Just(false), vec(asn(), 250..300))];
    vec(segment, 0..4).prop_map(|segments| {
        AsPath::from_segments(segments.iter().map(|(is_set, asns)| match is_set {
            true => Segment::Set(asns),
            false => Segment::Sequence(asns),
        }))
    })
}

fn set<T: Arbitrary + Ord, U: Debug>(
    wrap: fn(T) -> U,
) -> impl Strategy<Value = thin_vec::ThinVec<U>> {
    prop_oneof![4 => btree_set(any::<T>(), 0..3), 1 => btree_set(any::<T>(), 0..80)]
        .prop_map(move |items| items.into_iter().map(wrap).collect())
}

prop_compose! {
    fn attributes()(
        origin in sample::select(&[Origin::Igp, Origin::Egp, Origin::Incomplete][..]),
        as_path in as_path(),
        (med, local_pref, atomic_aggregate) in any::<(Option<u32>, u32, bool)>(),
        communities in set(Community),
        extended_communities in set(ExtendedCommunity),
        large_communities in set(LargeCommunity),
        aggregator in option::of((asn(), any::<Ipv4Addr>())),
        unknown in btree_map(prop_oneof![11..14u8, 19..32u8, 33u8..], vec(any::<u8>(), 0..300), 0..3),
    ) -> Attributes {
        let mut attributes = Attributes {
            origin, as_path, med, local_pref: Some(local_pref),
            communities, extended_communities, large_communities, rare: None,
        };
        attributes.edit_rare(|rare| {
            rare.atomic_aggregate = atomic_aggregate;
            rare.aggregator = aggregator.map(|(asn, address)| Aggregator { asn, address });
            rare.unknown.extend(unknown.into_iter().map(|(code, value)| UnknownAttribute { code, value: value.into() }));
        });
        attributes
    }
}

prop_compose! {
    /// Prefixes of one family, enough for several messages at times, and a next hop for them.
    fn routes()(
        family in sample::select(&Family::ALL[..]),
        count in prop_oneof![4 => 1..5usize, 1 => 1..3000usize],
        seed in any::<u64>(),
        form in 0..4,
    ) -> (Family, NextHopField, Vec<IpNet>) {
        let mut random = fastrand::Rng::with_seed(seed);
        let prefix = |_| match family {
            Family::Ipv4 => IpNet::new(Ipv4Addr::from(random.u32(..)).into(), random.u8(..=32)),
            Family::Ipv6 => IpNet::new(Ipv6Addr::from(random.u128(..)).into(), random.u8(..=128)),
        };
        let (global, link_local) = ("2001:db8::1".parse().ok(), "fe80::1".parse().ok());
        let next_hop = match form {
            0 if family == Family::Ipv4 => IpAddr::from([10, 0, 0, 1]).into(),
            1 => NextHopField { global, link_local },
            2 => NextHopField { global, link_local: None },
            _ => NextHopField { global: None, link_local },
        };
        (family, next_hop, (0..count).map(prefix).map(|it| it.unwrap().trunc()).collect())
    }
}

prop_compose! {
    fn open()(
        asn in asn(),
        hold_time in prop_oneof![Just(0), 3u16..],
        id in 1u32..,
        families in sample::select(&[[true, false], [false, true], [true; 2]][..]),
        flags in any::<[bool; 6]>(),
        (sends, receives) in any::<([bool; 2], [bool; 2])>(),
        restart in option::of((any::<[bool; 6]>(), 0..4096u16)),
        hostname in option::of("[a-z0-9.-]{1,64}"),
    ) -> Open {
        let capabilities = Capabilities {
            families: PerFamily(families),
            four_byte_asn: flags[0] || asn.0 > 65535,
            extended_next_hop: flags[1],
            extended_message: flags[2],
            route_refresh: flags[3],
            enhanced_route_refresh: flags[4],
            evpn: flags[5], link_state: flags[4],
            graceful_restart: restart.map(|([restarting, notification, a, b, c, d], restart_time)| {
                let (families, forwarding) = (PerFamily([a, b]), PerFamily([a && c, b && d]));
                GracefulRestart { restarting, notification, restart_time, families, forwarding, evpn: flags[5].then_some(c) }
            }),
            add_path: AddPath { sends: PerFamily(sends), receives: PerFamily(receives) },
            hostname,
        };
        Open { asn, hold_time, router_id: RouterId(id.into()), capabilities }
    }
}

fn updates(codec: Codec, bytes: &[u8]) -> Vec<Update> {
    let update = |message| match message {
        Message::Update(update @ Update { malformed: None, .. }) => update,
        other => panic!("{other:?}"),
    };
    decode_all(codec, bytes).unwrap().into_iter().map(update).collect()
}

/// Every message but the last must be too full for one more prefix.
fn assert_packed(codec: Codec, bytes: &[u8], count: usize) {
    let limit = if codec.sends_extended { 65535 } else { 4096 };
    assert!(bytes.len() > (count - 1) * (limit - 17));
}

fn reads_back<T: ToString + FromStr<Err = String> + PartialEq + Debug>(value: T) {
    assert_eq!(value.to_string().parse(), Ok(value));
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn announcements_round_trip(
        codec in codec(),
        mut attributes in attributes(),
        (family, next_hop, prefixes) in routes(),
    ) {
        let mut out = BytesMut::new();
        let Ok(count) = codec.announce(&mut out, family, &attributes, next_hop, &prefixes) else {
            let extended = Codec { sends_extended: true, ..codec };
            assert!(out.is_empty());
            extended.announce(&mut out, family, &attributes, next_hop, &prefixes[..1]).unwrap();
            assert!(out.len() > 4096 - 17);
            return Ok(());
        };
        attributes.local_pref = attributes.local_pref.filter(|_| codec.internal);
        let updates = updates(codec, &out);
        assert_eq!(updates.len(), count);
        assert_packed(codec, &out, count);
        let mut received = Vec::new();
        for update in updates {
            assert_eq!((&update.attributes, update.announced[0].0), (&attributes, next_hop));
            received.extend_from_slice(&update.announced[0].1);
        }
        assert_eq!(received, prefixes);
    }

    #[test]
    fn withdrawals_and_end_of_rib_round_trip(codec in codec(), (family, _, prefixes) in routes()) {
        let mut out = BytesMut::new();
        let count = codec.withdraw(&mut out, family, &prefixes);
        assert_packed(codec, &out, count);
        codec.end_of_rib(&mut out, family);
        let mut updates = updates(codec, &out);
        assert_eq!(updates.pop(), Some(Update { end_of_rib: Some(family), ..Update::default() }));
        assert_eq!(updates.len(), count);
        assert_eq!(updates.into_iter().flat_map(|it| it.withdrawn).collect::<Vec<_>>(), prefixes);
    }

    #[test]
    fn path_identifiers_and_what_reflectors_add_round_trip(
        (family, next_hop, prefixes) in routes(),
        (path_id, originator, clusters) in any::<(u32, Ipv4Addr, [Ipv4Addr; 2])>(),
    ) {
        let (both, path_id) = (PerFamily([true; 2]), PathId(path_id));
        let add_path = AddPath { sends: both, receives: both };
        let codec = Codec { internal: true, add_path, ..Codec::default() };
        let mut attributes = Attributes { local_pref: Some(100), ..Attributes::default() };
        attributes.edit_rare(|rare| {
            rare.originator_id = Some(RouterId(originator));
            rare.cluster_list = clusters.map(RouterId).into();
        });
        let mut out = BytesMut::new();
        codec.announce_path(&mut out, family, &attributes, next_hop, path_id, &prefixes).unwrap();
        codec.withdraw_path(&mut out, family, path_id, &prefixes);
        let (mut received, mut ids) = (Vec::new(), Vec::new());
        for update in updates(codec, &out) {
            assert!(update.announced.is_empty() || update.attributes == attributes);
            received.extend(update.announced.into_iter().flat_map(|it| it.1).chain(update.withdrawn));
            ids.extend([update.path_ids.announced, update.path_ids.withdrawn].concat());
        }
        assert_eq!(ids, vec![path_id; received.len()]);
        assert_eq!(received, prefixes.repeat(2));
    }

    #[test]
    fn the_other_messages_round_trip(
        codec in codec(),
        open in open(),
        (code, subcode, data) in any::<(u8, u8, Vec<u8>)>(),
        family in sample::select(&Family::ALL[..]),
        kind in sample::select(&[RefreshKind::Request, RefreshKind::Begin, RefreshKind::End][..]),
    ) {
        let notification = Notification::with_data(ErrorCode(code, subcode), data);
        let mut out = BytesMut::new();
        open.encode(&mut out);
        codec.keepalive(&mut out);
        codec.route_refresh(&mut out, RouteRefresh { family, kind });
        codec.notification(&mut out, &notification);
        let refresh = Message::RouteRefresh(Some(RouteRefresh { family, kind }));
        let sent = [Message::Open(open), Message::Keepalive, refresh, Message::Notification(notification)];
        assert_eq!(decode_all(codec, &out), Ok(sent.into()));
    }

    #[test]
    fn communities_read_back_as_they_are_shown(
        (small, large) in any::<(u32, [u32; 3])>(),
        (kind, subtype, value) in (0..4u64, 0..5u64, prop_oneof![0..1u64 << 30, 0..1u64 << 48]),
    ) {
        reads_back(Community(small));
        reads_back(Community(0xffff_ff00 | small & 3));
        reads_back(LargeCommunity(large));
        reads_back(ExtendedCommunity(kind << 56 | subtype << 48 | value));
    }

    #[test]
    fn arbitrary_bodies_never_panic(codec in codec(), kind in 0..7u8, body in any::<Vec<u8>>()) {
        survives(codec, &framed(kind, &body));
    }

    #[test]
    fn damaged_messages_never_panic(
        codec in codec(),
        (open, attributes, (family, next_hop, prefixes)) in (open(), attributes(), routes()),
        seed in any::<u64>(),
    ) {
        let [mut first, mut second] = [(); 2].map(|()| BytesMut::new());
        open.encode(&mut first);
        codec.announce(&mut second, family, &attributes, next_hop, &prefixes[..1]).ok();
        let mut random = fastrand::Rng::with_seed(seed);
        for message in [first, second].iter().filter(|it| !it.is_empty()).cycle().take(40) {
            let mut body = message[19..].to_vec();
            for _ in 0..random.usize(1..4) {
                let place = random.usize(..body.len().min(120));
                body[place] = if random.bool() { random.u8(..) } else { body[place] ^ 1 };
            }
            body.truncate(random.usize(..body.len() * 4));
            survives(codec, &framed(message[18], &body));
        }
    }
}

/// Whatever is accepted must also be fit to show, and to pass on without an error downstream.
fn survives(codec: Codec, bytes: &[u8]) {
    match decode_all(codec, bytes).map(|mut messages| messages.remove(0)) {
        Ok(Message::Update(update)) => {
            assert!(update.malformed.is_none_or(|it| !it.to_string().contains('\n')));
            for (next_hop, prefixes) in update.announced {
                let (mut out, family) = (BytesMut::new(), Family::of(&prefixes[0]));
                codec.announce(&mut out, family, &update.attributes, next_hop, &prefixes).ok();
                updates(codec, &out);
            }
        }
        Ok(Message::Notification(notification)) | Err(notification) => {
            assert!(!notification.to_string().contains(char::is_control));
        }
        Ok(_) => {}
    }
}
