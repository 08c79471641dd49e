//! UPDATEs that other routers sent, from public MRT files, played into a live daemon.

use std::path::Path;

use fabric_core::api::Route;
use fabric_core::wire::ErrorCode;
use support::*;

/// The bodies of the UPDATEs among a file's BGP4MP_MESSAGE_AS4 records (RFC 6396 4.4.3).
fn updates(mut file: &[u8]) -> Vec<&[u8]> {
    let mut updates = Vec::new();
    while let Some(&[_, _, _, _, ref kind @ .., a, b, c, d]) = file.split_off(..12) {
        let record = file.split_off(..u32::from_be_bytes([a, b, c, d]) as usize).unwrap();
        if kind == [0, 16, 0, 4] {
            let message = &record[12 + if record[11] == 1 { 8 } else { 32 }..];
            updates.extend((message[18] == 2).then_some(&message[19..]));
        }
    }
    updates
}

#[test]
#[ignore = "needs ../shared/captures; `make test` runs it where that exists"]
fn recorded_updates_are_taken_or_refused_and_disturb_nobody_else() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/captures/mrtparse");
    assert!(folder.is_dir(), "{} does not exist", folder.display());
    // All were recorded on iBGP sessions of AS 65000.
    let hub = Hub::new(2);
    hub.node.start_with(&Hub::config("", &["role: lateral, remote_asn: 65000", "role: downlink"]));
    let bystander = hub.dial(2);
    let dial = || Peer::dial(&hub.far(1), "10.255.1.0", &open(65000));
    let mut markers = parse::<ipnet::IpNet>("198.18.0.0/24").subnets(32).unwrap();

    // Beside their unicast prefixes, two files have VPN routes, which are to be ignored. BIRD's
    // have ADD-PATH, which was not agreed, so they can only be misread or refused.
    for (name, count, prefixes) in [
        ("quagga_bgp", 24, Some((6, "fd01:1:2::/64"))),
        ("openbgpd_bgp", 48, Some((21, "192.168.0.13/32"))),
        ("bird_bgp", 8, None),
        ("bird6_bgp", 8, None),
    ] {
        let file = std::fs::read(folder.join(name)).unwrap();
        assert_eq!(updates(&file).len(), count);
        let mut peer = dial();
        for update in updates(&file) {
            // Once the bystander hears of the marker, the daemon has dealt with the UPDATE.
            let marker = markers.next().unwrap();
            peer.send(|codec, out| {
                let length = (19 + update.len() as u16).to_be_bytes();
                out.extend([&[0xff; 16][..], &length, &[2], update].concat());
                let family = fabric_core::types::Family::Ipv4;
                codec.announce(out, family, &peer.attributes, peer.next_hop, &[marker]).unwrap();
            });
            expect_eq(|| peer.is_closed() || bystander.routes().contains_key(&marker), true);
            if peer.is_closed() {
                let code = peer.expect_notification().code;
                assert!(prefixes.is_none() && matches!(code, ErrorCode(3, _)), "{name}: {code}");
                peer = dial();
            }
        }
        if let Some((unicast, sample)) = prefixes {
            let received: Vec<Route> = hub.node.json("routes --received 10.255.1.1");
            assert_eq!(received.len(), unicast + count, "{name}");
            assert!(received.iter().any(|route| route.prefix == parse(sample)), "{name}");
        }
        drop(peer);
        expect_eq(|| bystander.routes().len(), 0);
    }
    assert!(!bystander.is_closed());
    expect_eq(|| hub.node.nexthops().len(), 0);
}
