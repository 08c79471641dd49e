//! Our own EVPN and ADD-PATH messages, as tshark reads them.
#![expect(clippy::disallowed_types, reason = "this test runs tshark")]

use std::io::Write;
use std::process::{Command, Stdio};

use super::*;

/// The values that tshark finds for each field in one message, joined by spaces.
fn fields(message: &[u8], names: &[&str]) -> String {
    let length = 40 + message.len() as u32;
    // A capture of raw IP, with one TCP segment from port 179.
    let capture = [
        hex("a1b2c3d4 0002 0004 00000000 00000000 0000ffff 00000065 00000000 00000000"),
        [length, length].map(u32::to_be_bytes).concat(),
        hex(&format!("4500 {length:04x} 0000 0000 4006 0000 0a000001 0a000002")),
        hex("00b3 c000 00000001 00000001 5018 ffff 0000 0000"),
        message.to_vec(),
    ];
    let mut tshark = Command::new("tshark");
    tshark.args(["-r", "-", "-T", "fields", "-E", "separator=/s"]);
    tshark.args(names.iter().chain(&["_ws.expert"]).flat_map(|name| ["-e", name]));
    let piped = tshark.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = piped.spawn().expect("install tshark");
    child.stdin.take().unwrap().write_all(&capture.concat()).unwrap();
    String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap().trim().to_owned()
}

#[test]
fn tshark_reads_a_route_of_type_5_as_we_mean_it() {
    let codec = Codec { evpn: true, ..Codec::default() };
    let communities = [
        ExtendedCommunity::route_target(65001, 70_200),
        ExtendedCommunity::VXLAN,
        ExtendedCommunity::router_mac([2, 0, 0, 0, 0, 9]),
    ];
    let attributes = Attributes {
        as_path: path(&[65001]),
        extended_communities: communities.into_iter().collect(),
        ..Attributes::default()
    };
    for (prefix, field) in
        [("192.168.1.0/24", "bgp.evpn.nlri.ip.addr"), ("fd01:1::/64", "bgp.evpn.nlri.ipv6.addr")]
    {
        let prefix: IpNet = prefix.parse().unwrap();
        let key = RouteKey::of_prefix("10.0.0.1:7".parse().unwrap(), prefix);
        let route = EvpnRoute {
            key: key.clone(),
            details: Details::of_prefix(Family::of(&prefix), 70_200),
        };
        let names = ["bgp.evpn.nlri.rt", "bgp.evpn.nlri.rd", field, "bgp.evpn.nlri.prefix_len"];
        let named = format!("5 00010a0000010007 {} {}", prefix.addr(), prefix.prefix_len());

        let mut out = BytesMut::new();
        codec.announce_evpn(&mut out, &attributes, [10, 0, 0, 1].into(), &[route]).unwrap();
        assert_eq!(fields(&out, &names), named);
        let of_path = [
            "bgp.update.path_attribute.mp_reach_nlri.next_hop.ipv4",
            "bgp.ext_com.value_as2",
            "bgp.ext_com.value_an4",
            "bgp.ext_com.tunnel_type",
            "bgp.ext_com_evpn.esi.router_mac",
        ];
        assert_eq!(fields(&out, &of_path), "10.0.0.1 65001 70200 8 02:00:00:00:00:09");
        assert_eq!(
            fields(&out, &["bgp.evpn.nlri.vni", "bgp.update.path_attribute.mpls_label_value"]),
            "70200"
        );

        out.clear();
        codec.withdraw_evpn(&mut out, &[key]);
        assert_eq!(fields(&out, &names), named);
    }
}

#[test]
fn tshark_reads_path_identifiers_as_we_mean_them() {
    let both = PerFamily([true; 2]);
    let codec = Codec { add_path: AddPath { sends: both, receives: both }, ..Codec::default() };
    let attributes = Attributes { as_path: path(&[65001]), ..Attributes::default() };
    for (prefixes, next_hop, announced, withdrawn) in [
        (["10.64.1.0/24", "10.64.2.128/25"], "10.0.0.1", "bgp.nlri_prefix", "bgp.withdrawn_prefix"),
        (
            ["fd01:1::/64", "fd01:2::/48"],
            "fd00::1",
            "bgp.mp_reach_nlri_ipv6_prefix",
            "bgp.mp_unreach_nlri_ipv6_prefix",
        ),
    ] {
        let prefixes: [IpNet; 2] = prefixes.map(|it| it.parse().unwrap());
        let (family, next_hop) =
            (Family::of(&prefixes[0]), next_hop.parse::<std::net::IpAddr>().unwrap());
        let meant = format!("7,7 {},{}", prefixes[0].addr(), prefixes[1].addr());
        let mut out = BytesMut::new();
        codec
            .announce_path(&mut out, family, &attributes, next_hop.into(), PathId(7), &prefixes)
            .unwrap();
        assert_eq!(fields(&out, &["bgp.nlri_path_id", announced]), meant);
        out.clear();
        codec.withdraw_path(&mut out, family, PathId(7), &prefixes);
        assert_eq!(fields(&out, &["bgp.nlri_path_id", withdrawn]), meant);
    }
}
