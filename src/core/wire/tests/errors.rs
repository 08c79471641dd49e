//! Bytes written by hand from the RFCs: each form that we must take, and each error's cost.

use super::*;

const ORIGIN: &str = "400101 00";
const AS_PATH: &str = "400206 0201 0000fde9";
const NEXT_HOP: &str = "400304 0a000001";
const NLRI: &str = "18 0a0100";
const TWO_BYTE: Codec = Codec {
    add_path: AddPath::NONE,
    evpn: false,
    link_state: false,
    families: PerFamily([true; 2]),
    four_byte_asn: false,
    internal: false,
    sends_extended: false,
    takes_extended: false,
};

fn update_bytes(attributes: &[&str], nlri: &str) -> Vec<u8> {
    let attributes = hex(&attributes.concat());
    let length = (attributes.len() as u16).to_be_bytes();
    framed(2, &[&[0, 0], &length[..], &attributes, &hex(nlri)].concat())
}

fn update_with(codec: Codec, attributes: &[&str], nlri: &str) -> Result<Update, ErrorCode> {
    match decode_all(codec, &update_bytes(attributes, nlri)).map_err(|it| it.code)?.pop() {
        Some(Message::Update(update)) => Ok(update),
        other => panic!("{other:?}"),
    }
}

fn update(attributes: &[&str], nlri: &str) -> Result<Update, ErrorCode> {
    update_with(Codec::default(), attributes, nlri)
}

fn prefix() -> IpNet {
    "10.1.0.0/24".parse().unwrap()
}

fn refusal(bytes: &[u8]) -> (ErrorCode, Vec<u8>) {
    let Notification { code, data } = decode_all(Codec::default(), bytes).unwrap_err();
    (code, data)
}

#[test]
fn header_errors_quote_the_field_at_fault() {
    let mut unsynchronized = framed(4, &[]);
    unsynchronized[7] = 0;
    assert_eq!(refusal(&unsynchronized), (ErrorCode::NOT_SYNCHRONIZED, vec![]));
    assert_eq!(refusal(&framed(9, &[])), (ErrorCode::BAD_MESSAGE_TYPE, vec![9]));
    for (kind, length) in [(1, 28u16), (2, 22), (2, 4097), (3, 20), (4, 20)] {
        let bytes = framed(kind, &vec![0; usize::from(length) - 19]);
        assert_eq!(refusal(&bytes), (ErrorCode::BAD_MESSAGE_LENGTH, length.to_be_bytes().into()));
    }
}

#[test]
fn open_errors_have_their_own_subcodes() {
    for (body, code, data) in [
        ("03 fde9 0009 0a000001 00", ErrorCode::UNSUPPORTED_VERSION, "0004"),
        ("04 0000 0009 0a000001 00", ErrorCode::BAD_PEER_AS, ""),
        ("04 5ba0 0009 0a000001 08 0206 4104 00000000", ErrorCode::BAD_PEER_AS, ""),
        ("04 fde9 0002 0a000001 00", ErrorCode::UNACCEPTABLE_HOLD_TIME, ""),
        ("04 fde9 0009 00000000 00", ErrorCode::BAD_IDENTIFIER, ""),
        ("04 fde9 0009 0a000001 02 0100", ErrorCode::UNSUPPORTED_PARAMETER, ""),
        ("04 fde9 0009 0a000001 05 0200", ErrorCode::BAD_OPEN, ""),
        ("04 fde9 0009 0a000001 06 0204 4102 fde9", ErrorCode::BAD_OPEN, ""),
    ] {
        assert_eq!(refusal(&framed(1, &hex(body))), (code, hex(data)), "{body}");
    }
}

fn capabilities(parameters: &str) -> Capabilities {
    let bytes = framed(1, &hex(&format!("04 fde9 0009 0a000001 {parameters}")));
    match decode_all(Codec::default(), &bytes).unwrap().pop() {
        Some(Message::Open(open)) => open.capabilities,
        other => panic!("{other:?}"),
    }
}

#[test]
fn ipv4_is_implied_only_when_no_family_is_named() {
    assert_eq!(capabilities("00").families, PerFamily([true, false]));
    assert_eq!(capabilities("08 0206 0104 0019 0046").families, PerFamily([false; 2]));
    assert_eq!(capabilities("01 ff 0009 020006 0104 0002 0001").families, PerFamily([false, true]));
}

#[test]
fn unknown_capabilities_and_bad_hostnames_cost_nothing() {
    assert_eq!(capabilities("09 0207 f001aa 4902 0961"), capabilities("00"));
    assert_eq!(capabilities("08 0206 4904 02611b00").hostname.unwrap(), "a\\u{1b}");
}

#[test]
fn a_malformed_attribute_withdraws_the_routes() {
    let with = |extra| vec![ORIGIN, AS_PATH, NEXT_HOP, extra];
    for attributes in [
        vec!["400101 03", AS_PATH, NEXT_HOP],
        vec!["400102 0000", AS_PATH, NEXT_HOP],
        vec!["c00101 00", AS_PATH, NEXT_HOP],
        vec![ORIGIN, "400206 0202 0000fde9", NEXT_HOP],
        vec![ORIGIN, "400202 0200", NEXT_HOP],
        vec![ORIGIN, "400206 0301 0000fde9", NEXT_HOP],
        vec![ORIGIN, "400206 0201 00000000", NEXT_HOP],
        vec![ORIGIN, AS_PATH, "400305 0a00000100"],
        vec![ORIGIN, AS_PATH, "400304 00000000"],
        vec![ORIGIN, AS_PATH, "400304 e0000005"],
        vec![AS_PATH, NEXT_HOP],
        vec![ORIGIN, NEXT_HOP],
        vec![ORIGIN, AS_PATH],
        with("800402 0000"),
        with("c00803 000000"),
        with("c00800"),
        with("c01004 00000000"),
        with("c02008 0000000000000000"),
        with("c00808 00000000"),
        with("c0"),
        with("400601 00 c00800"),
    ] {
        let update = update(&attributes, NLRI).unwrap();
        assert_eq!(
            (update.withdrawn, update.announced.len()),
            (vec![prefix()], 0),
            "{attributes:?}"
        );
        assert_eq!(update.malformed.unwrap().error.handling, ErrorHandling::Withdraw);
    }
}

#[test]
fn a_malformed_attribute_that_decides_nothing_is_dropped_alone() {
    let clean = update(&[ORIGIN, AS_PATH, NEXT_HOP], NLRI).unwrap();
    for extra in [
        "400601 00",
        "c00706 fde9 0a000001",
        "c00708 00000000 0a000001",
        "c01106 0201 00000007",
        "400101 02",
        "400504 00000001",
        "400501 00",
        "800901 00",
        "80f002 abcd",
    ] {
        let update = update(&[ORIGIN, AS_PATH, NEXT_HOP, extra], NLRI).unwrap();
        assert_eq!(Update { malformed: None, ..update }, clean, "{extra}");
    }
}

#[test]
fn internal_attributes_are_checked_on_internal_sessions() {
    let codec = Codec { internal: true, ..Codec::default() };
    for extra in ["400501 00", "800901 00", "800a00"] {
        let update = update_with(codec, &[ORIGIN, AS_PATH, NEXT_HOP, extra], NLRI).unwrap();
        assert_eq!(update.withdrawn, [prefix()], "{extra}");
    }
}

#[test]
fn the_session_ends_when_the_prefixes_cannot_be_found() {
    let unreach = "800f04 000201 00";
    for (attributes, nlri, code) in [
        (&[ORIGIN, AS_PATH, NEXT_HOP][..], "21 0a000000 00", ErrorCode::INVALID_NETWORK),
        (&[ORIGIN, AS_PATH, NEXT_HOP], "18 0a01", ErrorCode::INVALID_NETWORK),
        (&[unreach, unreach], "", ErrorCode::MALFORMED_ATTRIBUTE_LIST),
        (&["800f09 000201"], NLRI, ErrorCode::MALFORMED_ATTRIBUTE_LIST),
        (&["800f02 0002"], "", ErrorCode::OPTIONAL_ATTRIBUTE),
        (&["c00f04 000201 00"], "", ErrorCode::ATTRIBUTE_FLAGS),
        (&["800e0a 000201 04 0a000001 00 00", ORIGIN, AS_PATH], "", ErrorCode::OPTIONAL_ATTRIBUTE),
        (&["400101 03", AS_PATH], "", ErrorCode::INVALID_ORIGIN),
        (&[ORIGIN, AS_PATH, NEXT_HOP, "40f000"], NLRI, ErrorCode::UNRECOGNIZED_WELL_KNOWN),
    ] {
        assert_eq!(update(attributes, nlri), Err(code), "{attributes:?} {nlri}");
    }
    assert_eq!(refusal(&framed(2, &hex("0000 0001"))).0, ErrorCode::MALFORMED_ATTRIBUTE_LIST);
    assert_eq!(refusal(&update_bytes(&["40f001 aa"], NLRI)).1, hex("40f001 aa"));
}

#[test]
fn unknown_transitive_attributes_pass_on_marked_partial() {
    let partial_communities = "e00804 00010002";
    let received = update(&["c0f002 abcd", partial_communities, NEXT_HOP, AS_PATH, ORIGIN], NLRI);
    let Update { attributes, announced, .. } = received.unwrap();
    let mut out = BytesMut::new();
    Codec::default()
        .announce(&mut out, Family::Ipv4, &attributes, announced[0].0, &[prefix()])
        .unwrap();
    let sent = [ORIGIN, AS_PATH, NEXT_HOP, partial_communities, "e0f002 abcd"];
    assert_eq!(out, update_bytes(&sent, NLRI));
}

#[test]
fn every_form_of_link_local_next_hop_is_taken_and_it_is_sent_twice() {
    let (address, none) = ("fe800000 00000000 00000000 00000001", &"00".repeat(16));
    let expected = NextHopField { global: None, link_local: "fe80::1".parse().ok() };
    for (family, afi) in [(Family::Ipv4, 1), (Family::Ipv6, 2)] {
        let reach = |field: &str| {
            let length = hex(field).len();
            format!("900e {:04x} {afi:04x} 01 {length:02x} {field} 00 00", length + 6)
        };
        let twice = address.repeat(2);
        for field in [address, &twice, &format!("{none}{address}")] {
            let update = update(&[&reach(field), ORIGIN, AS_PATH], "").unwrap();
            let [(next_hop, prefixes)] = &update.announced[..] else { panic!("{update:?}") };
            assert_eq!((*next_hop, Family::of(&prefixes[0])), (expected, family));

            let mut out = BytesMut::new();
            Codec::default()
                .announce(&mut out, family, &update.attributes, expected, prefixes)
                .unwrap();
            assert_eq!(out, update_bytes(&[&reach(&twice), ORIGIN, AS_PATH], ""));
        }
        assert_eq!(update(&[&reach(none), ORIGIN, AS_PATH], "").unwrap().withdrawn.len(), 1);
    }
}

#[test]
fn as4_path_is_merged_as_rfc_6793_says() {
    let as_path = "400208 0203 0001 5ba0 0003";
    let as4_path = "c0110a 0202 00010000 00000003";
    let as4_aggregator = "c01208 00010000 0a000001";
    for (extra, expected) in [
        (&[as4_path][..], [1, 65536, 3]),
        (&["c01110 0301 00000009 0202 00010000 00000003"], [1, 65536, 3]),
        (&[as4_path, "c00706 5ba0 0a000001", as4_aggregator], [1, 65536, 3]),
        (&[as4_path, "c00706 0001 0a000001", as4_aggregator], [1, 23456, 3]),
        (&["c01112 0204 00000009 00000009 00000009 00000009"], [1, 23456, 3]),
        (&["c01106 0202 00010000"], [1, 23456, 3]),
    ] {
        let attributes = [&[ORIGIN, as_path, NEXT_HOP], extra].concat();
        let update = update_with(TWO_BYTE, &attributes, NLRI).unwrap();
        assert_eq!((update.attributes.as_path, update.announced.len()), (path(&expected), 1));
    }
}

#[test]
fn as4_path_is_sent_only_when_an_asn_needs_it() {
    let next_hop = NextHopField { global: Some([10, 0, 0, 1].into()), link_local: None };
    for (asn, expected) in [
        (65001, &[ORIGIN, "400204 0201 fde9", NEXT_HOP][..]),
        (65536, &[ORIGIN, "400204 0201 5ba0", NEXT_HOP, "c01106 0201 00010000"]),
    ] {
        let (mut out, attributes) =
            (BytesMut::new(), Attributes { as_path: path(&[asn]), ..Attributes::default() });
        TWO_BYTE.announce(&mut out, Family::Ipv4, &attributes, next_hop, &[prefix()]).unwrap();
        assert_eq!(out, update_bytes(expected, NLRI));
    }
}

#[test]
fn end_of_rib_is_a_withdrawal_of_nothing_and_nothing_else() {
    let marker = |attributes: &[&str]| update(attributes, "").unwrap().end_of_rib;
    assert_eq!(marker(&[]), Some(Family::Ipv4));
    assert_eq!(marker(&["800f03 000101"]), Some(Family::Ipv4));
    assert_eq!(marker(&["800f03 000201"]), Some(Family::Ipv6));
    assert_eq!(marker(&["800f03 000201", ORIGIN]), None);
    assert_eq!(marker(&["800f03 000180"]), None);
    assert_eq!(marker(&[ORIGIN]), None);
}

#[test]
fn families_that_were_not_agreed_are_ignored() {
    let codec = Codec { families: PerFamily([false, true]), ..Codec::default() };
    assert_eq!(update_with(codec, &[ORIGIN, AS_PATH, NEXT_HOP], NLRI).unwrap().announced.len(), 0);
    for body in ["0001 00 01", "0002 00 80", "0002 07 01"] {
        assert_eq!(
            decode_all(codec, &framed(5, &hex(body))),
            Ok(vec![Message::RouteRefresh(None)])
        );
    }
    let long = framed(5, &hex("0002 01 01 00"));
    assert_eq!(refusal(&long), (ErrorCode::BAD_REFRESH_LENGTH, long));
}

#[test]
fn bits_beyond_a_prefix_length_are_cleared() {
    let update = update(&[ORIGIN, AS_PATH, NEXT_HOP], "09 0aff").unwrap();
    assert_eq!(update.announced[0].1, ["10.128.0.0/9".parse().unwrap()]);
}
