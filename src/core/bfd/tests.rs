//! Two tables joined by a link, under a virtual clock.

use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::types::IfIndex;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const FAST: BfdTimers = BfdTimers { interval: ms(10), multiplier: 3, measures_loss: false };

/// Every port of a side has the same link-local address.
fn endpoints(side: usize, port: u32) -> Endpoints {
    let addresses = ["fe80::1", "fe80::2"].map(|address| address.parse().unwrap());
    Endpoints { port: Some(IfIndex(port)), local: addresses[side], remote: addresses[1 - side] }
}

struct Pair {
    now: Time,
    tables: [Table; 2],
    /// The ports on which a side's packets are lost.
    dropping: [Vec<u32>; 2],
    /// Whether a side discards the packets whose Your Discriminator is 0.
    needs_discriminator: [bool; 2],
    changes: [Vec<(Time, u32, BfdChange)>; 2],
    sent: [Vec<(Time, Packet)>; 2],
}

impl Pair {
    fn new() -> Self {
        Pair {
            now: Time::START,
            tables: [1, 2].map(Table::new),
            dropping: Default::default(),
            needs_discriminator: [false; 2],
            changes: Default::default(),
            sent: Default::default(),
        }
    }

    /// With a session up on each of `ports`, and its history cleared.
    fn up(ports: &[u32], timers: [BfdTimers; 2]) -> Self {
        let mut pair = Pair::new();
        for &port in ports {
            pair.start(0, port, timers[0]);
            pair.start(1, port, timers[1]);
        }
        pair.advance(ms(1));
        for side in 0..2 {
            assert_eq!(pair.take_changes(side), vec![BfdChange::Up; ports.len()]);
            pair.sent[side].clear();
        }
        pair
    }

    fn start(&mut self, side: usize, port: u32, timers: BfdTimers) {
        self.tables[side].start(self.now, endpoints(side, port), timers);
    }

    fn advance(&mut self, span: Duration) {
        let end = self.now + span;
        loop {
            while self.step(0) | self.step(1) {}
            let next = self.tables.iter().filter_map(Table::next_deadline).min();
            let Some(next) = next.filter(|&next| next <= end) else { break };
            self.now = next;
        }
        self.now = end;
    }

    fn step(&mut self, side: usize) -> bool {
        match self.tables[side].poll(self.now) {
            Some(Output::Send(Endpoints { port: Some(IfIndex(port)), .. }, bytes)) => {
                let packet = Packet::decode(&bytes).unwrap();
                self.sent[side].push((self.now, packet));
                let is_discarded =
                    self.needs_discriminator[1 - side] && packet.your_discriminator == 0;
                if !self.dropping[side].contains(&port) && !is_discarded {
                    self.tables[1 - side].receive(self.now, endpoints(1 - side, port), &bytes);
                }
            }
            Some(Output::Changed(endpoints, change)) => {
                self.changes[side].push((self.now, endpoints.port.unwrap().0, change));
            }
            Some(_) => {}
            None => return false,
        }
        true
    }

    fn take_changes(&mut self, side: usize) -> Vec<BfdChange> {
        self.changes[side].drain(..).map(|(_, _, change)| change).collect()
    }

    fn gaps(&self, side: usize) -> Vec<Duration> {
        self.sent[side].windows(2).map(|pair| pair[1].0 - pair[0].0).collect()
    }
}

#[test]
fn a_silent_link_fails_one_detection_time_after_its_last_packet() {
    let mut pair = Pair::up(&[1], [FAST; 2]);
    pair.advance(ms(1000));
    let (last, _) = *pair.sent[1].last().unwrap();
    pair.dropping = [vec![1], vec![1]];
    pair.advance(ms(5000));
    assert_eq!(pair.changes[0], [(last + ms(30), 1, BfdChange::Failed)]);

    pair.dropping = Default::default();
    pair.advance(ms(1000));
    assert_eq!(pair.take_changes(0), [BfdChange::Failed, BfdChange::Up]);
}

#[test]
fn loss_in_one_direction_fails_both_ends_once() {
    let mut pair = Pair::up(&[1], [FAST; 2]);
    pair.dropping[0].push(1);
    pair.advance(ms(30));
    assert_eq!([0, 1].map(|side| pair.take_changes(side)), [[BfdChange::Failed]; 2]);
    pair.advance(ms(60_000));
    assert_eq!(pair.changes, [[], []]);
}

#[test]
fn parallel_links_with_one_address_fail_apart() {
    let mut pair = Pair::up(&[1, 2, 3, 4], [FAST; 2]);
    pair.dropping = [vec![3], vec![3]];
    pair.advance(ms(1000));
    assert!(matches!(pair.changes[0].as_slice(), [(_, 3, BfdChange::Failed)]));
}

#[test]
fn admin_down_is_no_failure() {
    let mut pair = Pair::up(&[1], [FAST; 2]);
    pair.tables[1].stop_all(pair.now);
    pair.advance(ms(60_000));
    assert_eq!(pair.take_changes(0), [BfdChange::AdminDown]);
    assert_eq!(pair.tables[1].state(endpoints(1, 1)), None);
    assert_eq!(pair.tables[1].next_deadline(), None);
}

#[test]
fn a_session_that_never_comes_up_is_slow_and_reports_nothing() {
    let mut pair = Pair::new();
    pair.start(0, 1, FAST);
    pair.advance(ms(60_000));
    assert_eq!(pair.changes[0], []);
    assert!(pair.sent[0].len() >= 60 && pair.gaps(0).iter().all(|&gap| gap >= ms(750)));
}

#[test]
fn a_session_stopped_and_started_at_once_comes_back_without_a_failure() {
    let mut pair = Pair::up(&[1], [FAST; 2]);
    pair.tables[1].stop(pair.now, endpoints(1, 1));
    pair.start(1, 1, FAST);
    pair.advance(ms(10_000));
    assert_eq!(pair.take_changes(0), [BfdChange::AdminDown, BfdChange::Up]);
}

#[test]
fn a_restart_is_no_failure_to_a_neighbor_that_honours_admin_down() {
    let mut pair = Pair::up(&[1, 2], [FAST; 2]);
    pair.tables[1].stop_for_restart(pair.now, ms(120_000));
    pair.advance(ms(1));
    pair.tables[1] = Table::new(3);
    pair.advance(ms(200_000));
    assert_eq!(pair.take_changes(0), [BfdChange::AdminDown; 2]);

    pair.start(1, 1, FAST);
    pair.advance(ms(10_000));
    assert_eq!([0, 1].map(|side| pair.take_changes(side)), [[BfdChange::Up]; 2]);
}

/// Side 1 exits for a restart. Like BIRD, side 0 discards its packets that name no session.
fn exit_beside_bird(restart_time: Duration) -> Pair {
    let mut pair = Pair::up(&[1], [FAST; 2]);
    pair.needs_discriminator[0] = true;
    pair.tables[1].stop_for_restart(pair.now, restart_time);
    pair.advance(ms(1));
    pair.tables[1] = Table::new(3);
    pair
}

#[test]
fn a_neighbor_that_stayed_up_over_a_restart_is_taken_over_and_guards_the_link_again() {
    let mut pair = exit_beside_bird(ms(120_000));
    pair.advance(ms(119_000));
    pair.start(1, 1, FAST);
    pair.advance(ms(10_000));
    assert_eq!([0, 1].map(|side| pair.take_changes(side)), [vec![], vec![BfdChange::Up]]);

    pair.dropping = [vec![1], vec![1]];
    pair.advance(ms(30));
    assert_eq!([0, 1].map(|side| pair.take_changes(side)), [[BfdChange::Failed]; 2]);
}

#[test]
fn a_neighbor_that_stayed_up_waits_no_longer_than_the_restart_time() {
    let mut pair = exit_beside_bird(ms(120_000));
    pair.advance(ms(120_000));
    assert_eq!(pair.take_changes(0), [BfdChange::Failed]);
}

#[test]
fn packets_for_a_previous_run_never_bring_a_session_up() {
    let mut pair = Pair::up(&[1], [FAST; 2]);
    pair.tables[1] = Table::new(3);
    pair.dropping[1].push(1);
    pair.start(1, 1, FAST);
    pair.advance(ms(10_000));
    assert_eq!(pair.changes[1], []);
}

#[test]
fn the_slower_side_sets_the_pace_and_packets_are_jittered() {
    let mut pair = Pair::up(
        &[1],
        [BfdTimers { multiplier: 1, ..FAST }, BfdTimers { interval: ms(100), ..FAST }],
    );
    pair.advance(ms(60_000));
    for (side, longest) in [(0, ms(85)), (1, ms(95))] {
        let gaps = pair.gaps(side);
        assert!(gaps.iter().all(|gap| (ms(75)..=longest).contains(gap)));
        assert!(
            gaps.iter().any(|&gap| gap < ms(77)) && gaps.iter().any(|&gap| gap > longest - ms(2))
        );
    }
    assert_eq!(pair.changes, [[], []]);
}

#[test]
fn a_longer_interval_waits_for_the_neighbors_final() {
    let mut pair = Pair::up(&[1], [BfdTimers { multiplier: 50, ..FAST }; 2]);
    pair.dropping[0].push(1);
    pair.start(0, 1, BfdTimers { interval: ms(1000), multiplier: 50, ..FAST });
    pair.advance(ms(200));
    assert!(pair.sent[0].last().unwrap().1.is_poll);
    assert!(pair.gaps(0).iter().all(|&gap| gap <= ms(10)));

    pair.dropping[0].clear();
    pair.advance(ms(5000));
    assert!(!pair.sent[0].last().unwrap().1.is_poll);
    assert!(*pair.gaps(0).last().unwrap() >= ms(750));
    assert_eq!(pair.changes, [[], []]);
}

#[test]
fn a_stall_of_the_whole_machine_is_no_failure() {
    let mut pair = Pair::up(&[1], [FAST; 2]);
    pair.now = pair.now + ms(500);
    pair.advance(ms(1000));
    assert_eq!(pair.changes, [[], []]);
}

#[test]
fn a_neighbor_in_demand_mode_gets_no_periodic_packets() {
    let mut pair = Pair::up(&[1], [FAST; 2]);
    pair.advance(ms(10));
    let packet = Packet { demand: true, multiplier: 100, ..pair.sent[1][0].1 };
    pair.dropping[1].push(1);
    pair.tables[0].receive(pair.now, endpoints(0, 1), &packet.encode());
    pair.sent[0].clear();
    pair.advance(ms(500));
    assert_eq!(pair.sent[0], []);
}

#[test]
fn invalid_and_off_link_packets_are_discarded() {
    let mut pair = Pair::up(&[1], [FAST; 2]);
    pair.advance(ms(10));
    let down = Packet { state: State::Down, ..pair.sent[1][0].1 }.encode();
    let mut receive =
        |port, bytes: &[u8]| pair.tables[0].receive(pair.now, endpoints(0, port), bytes);
    assert!(!receive(2, &down) && !receive(1, &down[..23]));
    let faults: [(usize, &[u8]); 8] = [
        (0, &[0x40]),
        (1, &[0x44]),
        (1, &[0x41]),
        (2, &[0]),
        (3, &[23]),
        (3, &[25]),
        (4, &[0; 4]),
        (8, &[0, 0, 0, 1]),
    ];
    for (offset, bytes) in faults {
        let mut bad = down;
        bad[offset..][..bytes.len()].copy_from_slice(bytes);
        assert!(!receive(1, &bad), "{bad:02x?}");
    }
    assert!(receive(1, &down));
}

proptest! {
    #[test]
    fn timers_can_change_at_any_moment_without_a_flap(
        steps in prop::collection::vec((0..2usize, 10..2000u64, 1..5u8, 0..300u64), 1..12),
    ) {
        let mut pair = Pair::up(&[1], [FAST; 2]);
        for (side, interval, multiplier, pause) in steps {
            pair.start(side, 1, BfdTimers { interval: ms(interval), multiplier, measures_loss: true });
            pair.advance(ms(pause));
        }
        pair.advance(ms(10_000));
        prop_assert_eq!(pair.changes, [[], []]);
    }
}
