//! Orders of events that the simulator, which has no BFD, cannot bring about.

use std::net::Ipv4Addr;
use std::time::Duration;

use bytes::BytesMut;

use super::*;
use crate::bfd::BfdChange;
use crate::settings::Peer;
use crate::types::{Asn, Role, RouterId};
use crate::wire::{Capabilities, Codec, Open};

const PORT: IfIndex = IfIndex(1);
const HOST: Ipv4Addr = Ipv4Addr::new(10, 64, 0, 9);

/// A leaf whose dynamic neighbor had BFD up, and has just closed its session.
fn leaf_after_close() -> (Speaker, Endpoints) {
    let (now, rack) = (Time::START, "10.64.0.1/24".parse::<ipnet::IpNet>().unwrap());
    let mut config = Config::new("leaf", Asn(65001), RouterId(Ipv4Addr::new(10, 0, 0, 1)));
    let range =
        settings::Neighbor::new(Peer::Range { prefix: rack.trunc(), max: 8 }, Role::Downlink);
    config.neighbors.push(settings::Neighbor { bfd: Some(Default::default()), ..range });
    let port = Port {
        index: PORT,
        name: "rack".into(),
        up: true,
        loopback: false,
        mtu: None,
        speed: None,
        device: Default::default(),
        table: 254,
    };
    let start = Start {
        ports: vec![port],
        addresses: vec![Address::plain(PORT, rack)],
        ..Start::default()
    };
    let mut leaf = Speaker::new(now, Arc::new(config), start);

    let ends = Endpoints { port: Some(PORT), local: rack.addr(), remote: HOST.into() };
    let connection = leaf.accept(now, ends).unwrap();
    let capabilities =
        Capabilities { families: crate::types::PerFamily([true; 2]), ..Capabilities::default() };
    let mut bytes = BytesMut::new();
    Open { asn: Asn(65010), hold_time: 90, router_id: RouterId(HOST), capabilities }
        .encode(&mut bytes);
    Codec::default().keepalive(&mut bytes);
    leaf.receive(now, connection, &bytes);
    leaf.handle(now, Event::Bfd(ends, BfdChange::Up));
    assert_eq!(leaf.report(now).status().established, 1);
    leaf.handle(now, Event::Closed { connection, reason: "closed".into() });
    (leaf, ends)
}

fn neighbors_after(speaker: &mut Speaker, seconds: u64) -> usize {
    let now = Time::START + Duration::from_secs(seconds);
    speaker.work(now);
    speaker.report(now).neighbors().len()
}

#[test]
fn a_dynamic_neighbor_is_remembered_if_bfd_fails_just_after_its_session_has_ended() {
    let (mut leaf, ends) = leaf_after_close();
    leaf.handle(Time::START, Event::Bfd(ends, BfdChange::Failed));
    assert_eq!([neighbors_after(&mut leaf, 30), neighbors_after(&mut leaf, 60)], [1, 0]);
}

#[test]
fn a_dynamic_neighbor_whose_bfd_stays_up_is_soon_forgotten() {
    assert_eq!(neighbors_after(&mut leaf_after_close().0, 1), 0);
}
