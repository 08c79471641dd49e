//! What we send to routers that read the standards differently.

use std::io::Read;
use std::net::Ipv6Addr;

use fabric_core::wire::{Attributes, ExtendedCommunity, MessageType};
use support::*;

/// The body of the first UPDATE, as it is on the wire.
fn first_update(mut connection: Connection) -> Vec<u8> {
    let hello = fabric_core::wire::Open { hold_time: 0, ..open(65002) };
    must(connection.send(|_, out| hello.encode(out)));
    must(connection.send(fabric_core::wire::Codec::keepalive));
    loop {
        let mut header = [0; 19];
        must(connection.stream.read_exact(&mut header));
        let mut body = vec![0; usize::from(u16::from_be_bytes([header[16], header[17]])) - 19];
        must(connection.stream.read_exact(&mut body));
        if header[18] == MessageType::Update as u8 {
            return body;
        }
    }
}

#[test]
fn a_neighbor_is_sent_a_link_local_next_hop_in_the_form_that_it_needs() {
    for (setting, form) in [
        ("passive: true", &["fe80::a", "fe80::a"][..]),
        ("link_local_next_hop: once", &["fe80::a"]),
        ("link_local_next_hop: zero-first", &["::", "fe80::a"]),
    ] {
        let net = Net::cabled(&["a:e1 b:e1"]);
        let [a, b] = net.nodes(["a", "b"]);
        for node in [&a, &b] {
            node.ip("address flush dev e1");
            node.add_address("e1", format!("fe80::{}/64", node.name()));
        }
        a.start_with(&format!(
            "{{asn: 65001, router_id: 10.0.0.1, networks: [10.9.0.0/24],
              neighbors: [{{interface: e1, address: 'fe80::b', role: uplink, {setting}}}]}}"
        ));
        let update = first_update(eventually(|| Connection::dial(&b, "fe80::a%e1")));

        let next_hop = Vec::from_iter(form.iter().flat_map(|it| parse::<Ipv6Addr>(it).octets()));
        let reach = [&[0, 1, 1, next_hop.len() as u8][..], &next_hop, &[0, 24, 10, 9, 0]].concat();
        assert!(update.windows(reach.len()).any(|it| it == reach), "{setting}: {update:?}");
    }
}

#[test]
fn a_neighbor_is_sent_the_type_of_link_bandwidth_that_it_reads() {
    let forms = ["transitive", "non-transitive", "both", "neither"];
    let [a, b, c, d] = forms.map(|form| format!("role: downlink, link_bandwidth: {form}"));
    let (_hub, [spine, below @ ..]) =
        Hub::running("weighted_ecmp: true", ["role: uplink, bandwidth: 400G", &a, &b, &c, &d]);
    let bandwidth = ExtendedCommunity(4 << 48 | u64::from(1e9_f32.to_bits()));
    let attributes = Attributes { extended_communities: [bandwidth].into(), ..path(&[65001]) };
    spine.announce_with(&attributes, &["10.64.0.0/24"]);

    for (peer, types) in below.iter().zip([&[0x0004][..], &[0x4004], &[0x0004, 0x4004], &[]]) {
        let sent = peer.expect_route("10.64.0.0/24").1.extended_communities;
        assert_eq!(Vec::from_iter(sent.iter().map(|community| community.0 >> 48)), types);
        assert!(sent.iter().all(|community| community.0 as u32 == bandwidth.0 as u32));
    }
}

#[test]
fn next_hop_characteristics_are_dropped_where_other_unknown_attributes_pass() {
    let (_hub, [from, to]) = Hub::running("", ["role: downlink", "role: uplink"]);
    let attributes = [
        &[0x40, 1, 1, 0][..],
        &[0x40, 2, 6, 2, 1, 0, 0, 0xfd, 0xe9],
        &[0x40, 3, 4, 10, 255, 1, 1],
        &[0xc0, 39, 8, 0, 1, 1, 4, 10, 255, 1, 1],
        &[0xc0, 200, 1, 7],
    ]
    .concat();
    let length = [0, 0, 0, attributes.len() as u8];
    from.send_raw_update(&[&length[..], &attributes, &[24, 10, 64, 0]].concat());

    let passed = to.expect_route("10.64.0.0/24").1.rare.unwrap();
    assert_eq!(Vec::from_iter(passed.unknown.iter().map(|attribute| attribute.code)), [200]);
}
