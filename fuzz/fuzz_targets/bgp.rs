//! Any message decodes or is refused, and what is accepted reads back the same when passed on.
#![no_main]

use bytes::BytesMut;
use fabric_core::types::{Family, PerFamily};
use fabric_core::wire::{AddPath, Attributes, Codec, EvpnUpdate, LinkStateUpdate, Message, Update};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [options, kind, body @ ..] = data else { return };
    let [four_byte_asn, internal, extended] = [1, 2, 4].map(|bit| options & bit != 0);
    let with_ids = PerFamily([8, 16].map(|bit| options & bit != 0));
    let codec = Codec {
        add_path: AddPath { sends: with_ids, receives: with_ids },
        four_byte_asn,
        internal,
        evpn: options & 32 != 0,
        link_state: options & 64 != 0,
        sends_extended: extended,
        takes_extended: extended,
        ..Codec::default()
    };
    _ = codec.decode(&mut [&[0xff; 16], body].concat().as_slice());

    let length = (19 + body.len() as u16).to_be_bytes();
    let message = [&[0xff; 16][..], &length, &[*kind], body].concat();
    match codec.decode(&mut &message[..]) {
        Ok(Some(Message::Update(update))) => pass_on(codec, update),
        Ok(Some(Message::Open(open))) => {
            assert!(!open.capabilities.hostname.unwrap_or_default().contains(char::is_control));
        }
        Ok(Some(Message::Notification(notification))) | Err(notification) => {
            assert!(!notification.to_string().contains(char::is_control));
        }
        Ok(_) => {}
    }
});

fn pass_on(codec: Codec, Update { mut attributes, announced, withdrawn, path_ids, evpn, link_state, .. }: Update) {
    link_state.into_iter().for_each(|notices| pass_on_notices(codec, &notices));
    let counts = [withdrawn.len(), announced.iter().map(|(_, prefixes)| prefixes.len()).sum()];
    let wanted = if codec.add_path.receives.any() { counts } else { [0; 2] };
    assert_eq!([path_ids.withdrawn.len(), path_ids.announced.len()], wanted);
    if codec.internal {
        attributes.local_pref.get_or_insert(100);
    }
    evpn.into_iter().for_each(|evpn| pass_on_evpn(codec, &attributes, &evpn));
    for (next_hop, prefixes) in announced {
        let (mut out, family) = (BytesMut::new(), Family::of(&prefixes[0]));
        if codec.announce(&mut out, family, &attributes, next_hop, &prefixes).is_err() {
            continue;
        }
        let (mut unread, mut received) = (&out[..], Vec::new());
        while let Some(Message::Update(update)) = codec.decode(&mut unread).unwrap() {
            assert_eq!((&update.attributes, &update.malformed), (&attributes, &None));
            received.extend_from_slice(&update.announced[0].1);
        }
        assert_eq!(received, prefixes);
    }
}

fn pass_on_evpn(codec: Codec, attributes: &Attributes, sent: &EvpnUpdate) {
    let mut out = BytesMut::new();
    let fits = |next_hop| codec.announce_evpn(&mut out, attributes, next_hop, &sent.announced).is_ok();
    let announced = if sent.next_hop.is_some_and(fits) { &sent.announced[..] } else { &[] };
    codec.withdraw_evpn(&mut out, &sent.withdrawn);
    let (mut unread, mut received) = (&out[..], EvpnUpdate::default());
    while let Some(Message::Update(update)) = codec.decode(&mut unread).unwrap() {
        let evpn = update.evpn.unwrap_or_default();
        received.announced.extend(evpn.announced);
        received.withdrawn.extend(evpn.withdrawn);
    }
    assert_eq!((&received.announced[..], &received.withdrawn), (announced, &sent.withdrawn));
    for route in announced {
        _ = (route.key.prefix(), route.details.plain_vni());
        _ = route.key.distinguisher().map(|it| it.to_string());
    }
}

fn pass_on_notices(codec: Codec, sent: &LinkStateUpdate) {
    for &adjacency in sent.announced.iter().chain(&sent.withdrawn).filter(|it| it.local.asn.0 != 0) {
        let mut out = BytesMut::new();
        codec.link_state_update(&mut out, adjacency.local, adjacency, sent.loss);
        let Some(Message::Update(update)) = codec.decode(&mut &out[..]).unwrap() else { panic!() };
        let LinkStateUpdate { withdrawn, announced, loss } = *update.link_state.unwrap();
        assert_eq!(([withdrawn, announced].concat(), loss), (vec![adjacency], sent.loss));
    }
}
