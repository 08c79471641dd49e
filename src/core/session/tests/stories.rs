//! The life of one session.

use bytes::BytesMut;
use ipnet::IpNet;

use super::*;
use crate::types::Family;
use crate::wire::{Attributes, Codec, NextHopField, Open};

fn announce(pair: &mut Pair, end: usize, count: u32) {
    let prefixes: Vec<IpNet> =
        (0..count).map(|host| IpNet::new(host.to_be_bytes().into(), 32).unwrap()).collect();
    let next_hop = NextHopField { global: Some([10, 0, 0, 1].into()), link_local: None };
    let mut writer = pair.ends[end].writer(pair.now).unwrap();
    writer
        .announce(Family::Ipv4, &Attributes::default(), next_hop, Default::default(), &prefixes)
        .unwrap();
}

#[test]
fn both_ends_agree_on_the_least_that_either_offers() {
    let pair = Pair::up(|end, settings| {
        settings.capabilities.hostname = Some(format!("leaf{end}"));
        if end == 1 {
            settings.hold = ms(3000);
            settings.capabilities.families[Family::Ipv6] = false;
            settings.capabilities.graceful_restart = None;
        }
    });
    let (_, agreed) = pair.ends[0].established().unwrap();
    assert_eq!((agreed.asn, agreed.hostname.as_deref()), (Asn(4_200_000_001), Some("leaf1")));
    assert_eq!((agreed.hold, agreed.keepalive), (ms(3000), ms(1000)));
    assert_eq!((agreed.families, agreed.graceful_restart), (PerFamily([true, false]), None));
}

#[test]
fn keepalives_hold_a_quiet_session_up_and_a_hold_time_of_zero_needs_none() {
    for (hold, keepalives) in [(9000, 200..=268), (0, 0..=0)] {
        let mut pair = Pair::up(|_, settings| settings.hold = ms(hold));
        let before = pair.ends[0].counters().received.keepalives;
        pair.advance(ms(600_000));
        assert_eq!(pair.news, [[], []]);
        assert!(keepalives.contains(&(pair.ends[0].counters().received.keepalives - before)));
    }
}

#[test]
fn a_message_may_arrive_a_byte_at_a_time() {
    let mut pair = Pair::up(|_, _| {});
    announce(&mut pair, 1, 3);
    let key = pair.key(0);
    for byte in pair.ends[1].output(pair.key(1)).to_vec() {
        assert_eq!(pair.ends[0].poll(pair.now), None);
        pair.ends[0].receive(pair.now, key, &[byte]);
    }
    let Some(Event::Update(update)) = pair.ends[0].poll(pair.now) else { panic!("no UPDATE") };
    assert_eq!(update.announced[0].1.len(), 3);
}

#[test]
fn a_closed_connection_is_graceful_and_back_within_the_retry_time() {
    let mut pair = Pair::up(|_, _| {});
    pair.ends[1].reset(pair.now, Cause::Dropped("restarting".into()));
    pair.advance(ms(250));
    assert!(matches!(pair.downs(0)[..], [(_, Cause::Closed(_), true)]));
    assert_eq!(pair.states(), [State::Established; 2]);
    assert_eq!(pair.ends[0].last_error(), None);
}

#[test]
fn a_neighbor_that_asks_only_for_its_evpn_routes_to_be_kept_restarts_gracefully() {
    let mut pair = Pair::up(|_, settings| {
        let capability = settings.capabilities.graceful_restart.as_mut().unwrap();
        (capability.families, capability.evpn) = (PerFamily::default(), Some(true));
        settings.capabilities.evpn = true;
    });
    pair.ends[1].reset(pair.now, Cause::Dropped("restarting".into()));
    pair.advance(ms(250));
    assert!(matches!(pair.downs(0)[..], [(_, Cause::Closed(_), true)]));
}

#[test]
fn a_neighbor_that_was_away_for_long_is_found_within_the_retry_time() {
    let mut pair = Pair::up(|end, settings| settings.passive = end == 1);
    pair.ends[1].stop(pair.now, Cause::Dropped("stopped".into()));
    pair.advance(ms(20_000));
    assert_eq!(pair.news[0].len(), 2, "one Down and one Failed, however many attempts");
    pair.ends[1].start(pair.now);
    pair.advance(ms(250));
    assert_eq!(pair.states(), [State::Established; 2]);
}

#[test]
fn an_unanswered_dial_is_made_anew_and_names_the_md5_key() {
    let mut pair = Pair::new(|end, settings| settings.passive = end == 1);
    pair.cut_off = [true; 2];
    pair.advance(ms(4000));
    assert_eq!(pair.pipes.len(), 3);
    assert!(pair.error(0).contains("MD5"));
}

#[test]
fn silence_ends_the_session_on_time_and_keeps_no_routes() {
    let mut pair = Pair::up(|_, _| {});
    announce(&mut pair, 1, 1);
    pair.advance(Duration::ZERO);
    let last_heard = pair.now;
    pair.cut_off[0] = true;
    pair.advance(ms(9000));
    for end in 0..2 {
        let [(at, cause, false)] = &pair.downs(end)[..] else { panic!("{:?}", pair.news) };
        assert_eq!(
            (*at - last_heard, cause.code()),
            (ms(9000), Some(ErrorCode::HOLD_TIMER_EXPIRED))
        );
    }
}

#[test]
fn our_own_stall_does_not_expire_the_hold_timer() {
    let mut pair = Pair::up(|_, _| {});
    pair.now = pair.now + ms(60_000);
    pair.advance(ms(60_000));
    assert_eq!(pair.news, [[], []]);
}

#[test]
fn a_backlog_of_unread_messages_does_not_expire_the_hold_timer() {
    let mut pair = Pair::up(|_, _| {});
    announce(&mut pair, 1, 20_000);
    let (backlog, key) = (pair.ends[1].output(pair.key(1)).to_vec(), pair.key(0));
    pair.ends[0].receive(pair.now, key, &backlog);
    for second in 1..=20 {
        let now = pair.now + ms(1000 * second);
        pair.ends[0].tick(now);
        let mut events = std::iter::from_fn(|| pair.ends[0].poll(now));
        assert!(matches!(events.find(|it| *it != Event::Writable(key)), Some(Event::Update(_))));
    }
}

/// End 1 goes on sending keepalives, and reads `bytes` of end 0's backlog every ten seconds.
fn read_slowly(bytes: usize) -> Pair {
    let mut pair = Pair::up(|_, _| {});
    pair.blocked[0] = true;
    announce(&mut pair, 0, 10_000);
    let (ours, theirs) = (pair.key(0), pair.key(1));
    let mut keepalive = BytesMut::new();
    Codec::default().keepalive(&mut keepalive);
    for second in 1..=300 {
        let backlog = pair.ends[0].output(ours).len();
        pair.ends[1].receive(pair.now, theirs, &keepalive);
        pair.advance(ms(1000));
        pair.ends[0].sent(pair.now, ours, if second % 10 == 0 { bytes } else { 0 });
        assert!(pair.ends[0].output(ours).len() <= backlog, "nothing is added to a backlog");
    }
    pair
}

#[test]
fn the_send_hold_timer_closes_a_deaf_neighbor_and_keeps_a_slow_one() {
    let (at, cause, graceful) = read_slowly(0).downs(0).remove(0);
    assert_eq!(at, Time::START + ms(62_000));
    assert_eq!((cause.code(), graceful), (Some(ErrorCode::SEND_HOLD_TIMER_EXPIRED), false));
    assert_eq!(read_slowly(1).downs(0), []);
}

#[test]
fn a_notification_is_graceful_only_with_both_n_bits_and_no_hard_reset() {
    let shutdown = Notification::with_text(ErrorCode::ADMINISTRATIVE_SHUTDOWN, "new optics");
    let hard = shutdown.clone().hard_reset();
    for (n_bit, sent, received, graceful) in [
        (true, &shutdown, &shutdown, true),
        (true, &hard, &hard, false),
        (false, &shutdown, &shutdown, false),
        (false, &hard, &shutdown, false),
    ] {
        let mut pair = Pair::up(|end, settings| {
            settings.capabilities.graceful_restart.as_mut().unwrap().notification =
                n_bit || end == 1;
        });
        pair.ends[1].stop(pair.now, Cause::Sent(sent.clone()));
        pair.advance(Duration::ZERO);
        assert_eq!(pair.downs(0), [(pair.now, Cause::Received(received.clone()), graceful)]);
        assert_eq!(pair.downs(1), [(pair.now, Cause::Sent(received.clone()), graceful)]);
        assert!(pair.error(0).contains("\"new optics\""));
    }
}

#[test]
fn a_notification_is_read_even_if_the_close_is_reported_first() {
    let mut pair = Pair::up(|_, _| {});
    let (key, mut bytes) = (pair.key(0), BytesMut::new());
    let hard = Notification::from(ErrorCode::PEER_DECONFIGURED).hard_reset();
    Codec::default().notification(&mut bytes, &hard);
    pair.ends[0].receive(pair.now, key, &bytes);
    pair.ends[0].closed(key, "reset".into());
    pair.drain(0);
    assert_eq!(pair.downs(0), [(pair.now, Cause::Received(hard), false)]);
}

/// End 0's complaint after a minute in which the session never came up.
fn refusal(adjust: impl Fn(usize, &mut Settings)) -> String {
    let mut pair = Pair::new(adjust);
    pair.advance(ms(60_000));
    assert_eq!(pair.ends[0].counters().established, 0);
    assert!(pair.pipes.len() < 60, "{} attempts: it must back off", pair.pipes.len());
    pair.error(0)
}

#[test]
fn a_refused_open_says_what_to_check() {
    let ibgp = |it: &mut Settings| (it.asn, it.remote_asn) = (Asn(1), Some(Asn(1)));
    assert_eq!(
        refusal(|end, it| it.remote_asn = (end == 0).then_some(Asn(7))),
        "the neighbor is AS 4200000001, but remote_asn is 7"
    );
    assert_eq!(
        refusal(|end, it| it.remote_asn = (end == 1).then_some(Asn(7))),
        "received bad peer AS (2/2); check which AS the neighbor expects of us"
    );
    assert!(refusal(|_, it| it.asn = Asn(1)).contains("our own AS 1"));
    assert!(refusal(|end, it| it.capabilities.families.0[end] = false).contains("address family"));
    let same_id = refusal(|_, it| {
        ibgp(it);
        it.router_id = RouterId([1, 1, 1, 1].into());
    });
    assert!(same_id.contains("router ids differ"));
    assert!(Pair::up(|_, it| ibgp(it)).ends[0].established().unwrap().1.codec.internal);
}

#[test]
fn a_message_out_of_turn_names_the_state_and_the_message() {
    let Settings { asn, router_id, capabilities, .. } = settings(1);
    let [mut open, mut keepalive, mut update] = [(); 3].map(|()| BytesMut::new());
    Open { asn, hold_time: 9, router_id, capabilities }.encode(&mut open);
    Codec::default().keepalive(&mut keepalive);
    Codec::default().end_of_rib(&mut update, Family::Ipv4);
    for (script, subcode, kind) in [
        (vec![&keepalive], 1, 4),
        (vec![&open, &update], 2, 2),
        (vec![&open, &keepalive, &open], 3, 1),
    ] {
        let mut session = Session::new(Settings { passive: true, ..settings(0) }, 0, 0);
        session.start(Time::START);
        let key = session.accept(Time::START).unwrap();
        script.iter().for_each(|message| session.receive(Time::START, key, message));
        let last_bytes = std::iter::from_fn(|| session.poll(Time::START)).find_map(|it| match it {
            Event::Close(_, bytes) => Some(bytes),
            _ => None,
        });
        assert!(last_bytes.unwrap().ends_with(&[0, 22, 3, 5, subcode, kind]));
    }
}
