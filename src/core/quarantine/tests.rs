//! Two real BFD tables on a lossy link, under a virtual clock, and the choice among bad links.

use std::collections::VecDeque;

use fastrand::Rng;

use super::Condition::{Bad, Exempt, Good, Out};
use super::*;
use crate::bfd::{BfdChange, BfdTimers, Output, Table};
use crate::types::Role::{Downlink, Uplink};
use crate::types::{Endpoints, Time};

const SECOND: Duration = Duration::from_secs(1);
const STEP: Duration = Duration::from_millis(5);

fn at(seconds: u32) -> Time {
    Time::START + SECOND * seconds
}

fn watched() -> LinkHealth {
    let mut health = LinkHealth::default();
    health.configure(Some(Settings::default()));
    health
}

fn ends(side: usize) -> Endpoints {
    let addresses = [[10, 0, 0, 0].into(), [10, 0, 0, 1].into()];
    Endpoints { port: None, local: addresses[side], remote: addresses[1 - side] }
}

/// Side 0 judges the link. Side 1 only answers, as FRR and BIRD do.
struct Link {
    now: Time,
    tables: [Table; 2],
    /// On their way to each side, with when they arrive.
    packets: [VecDeque<(Time, [u8; 24])>; 2],
    /// Of the packets that each side sends.
    loss: [f64; 2],
    delay: Duration,
    stalled_until: [Time; 2],
    random: Rng,
    health: LinkHealth,
}

impl Link {
    fn up(seed: u64, delay: Duration) -> Link {
        let mut link = Link {
            now: Time::START,
            tables: [2 * seed, 2 * seed + 1].map(Table::new),
            packets: Default::default(),
            loss: [0.0; 2],
            delay,
            stalled_until: [Time::START; 2],
            random: Rng::with_seed(seed),
            health: watched(),
        };
        for side in 0..2 {
            let timers =
                BfdTimers { interval: SECOND / 10, multiplier: 3, measures_loss: side == 0 };
            link.tables[side].start(link.now, ends(side), timers);
        }
        link.run(SECOND * 5);
        link
    }

    fn step(&mut self) {
        let now = self.now + STEP;
        self.now = now;
        for side in (0..2).filter(|&side| self.stalled_until[side] <= now) {
            while let Some((_, packet)) = self.packets[side].pop_front_if(|(at, _)| *at <= now) {
                self.tables[side].receive(now, ends(side), &packet);
            }
            while let Some(output) = self.tables[side].poll(now) {
                match output {
                    Output::Send(_, packet) if self.random.f64() >= self.loss[side] => {
                        self.packets[1 - side].push_back((now + self.delay, packet));
                    }
                    Output::Changed(_, change) if side == 0 => {
                        self.health.set_in_service(now, change == BfdChange::Up);
                    }
                    Output::Report(_, report) if side == 0 => {
                        self.health.polled(now, report.polls, report.lost);
                        if report.had_outage {
                            self.health.failed(now);
                        }
                    }
                    _ => {}
                }
            }
        }
        self.health.tick(now);
    }

    fn run(&mut self, span: Duration) {
        (0..span.as_millis() / STEP.as_millis()).for_each(|_| self.step());
    }

    fn turns_bad_within(&mut self, span: Duration) -> bool {
        let end = self.now + span;
        while self.now < end && self.health.sign().is_none() {
            self.step();
        }
        self.health.sign().is_some()
    }
}

#[test]
fn loss_in_either_direction_is_found_in_time_by_one_end_alone() {
    // At 50%, BFD is down for much of the time, which keeps the link out too.
    for (loss, limit) in [(0.2, 15), (0.02, 180), (0.5, 30)] {
        let is_late = |&seed: &u64| {
            let mut link = Link::up(seed, Duration::ZERO);
            link.loss[seed as usize % 2] = loss;
            !link.turns_bad_within(SECOND * limit)
        };
        let late = Vec::from_iter((0..400).filter(is_late));
        assert!(late.is_empty(), "a loss of {loss} takes over {limit} s with the seeds {late:?}");
    }
}

#[test]
fn the_rate_of_loss_is_shown_and_ends_with_the_loss() {
    let mut link = Link::up(1, Duration::ZERO);
    link.loss[0] = 0.1;
    link.run(SECOND * 100);
    assert!((7.0..13.0).contains(&link.health.loss_percent(link.now)));
    link.loss[0] = 0.0;
    link.run(SECOND * 121);
    assert_eq!((link.health.sign(), link.health.loss_percent(link.now)), (None, 0.0));
}

#[test]
fn neither_stalls_at_either_end_nor_a_long_way_count_against_a_link() {
    for seed in 0..20 {
        let delay = Duration::from_millis([0, 0, 40, 130][seed as usize % 4]);
        let mut link = Link::up(seed, delay);
        for _ in 0..100 {
            let stall = Duration::from_millis(link.random.u64(..2500));
            link.stalled_until[link.random.usize(..2)] = link.now + stall;
            assert!(!link.turns_bad_within(stall + SECOND * 2), "seed {seed}: {:?}", link.health);
        }
        if delay.is_zero() {
            assert_eq!((link.health.flaps(), link.health.polls().lost), (0, 0), "seed {seed}");
        }
    }
}

#[test]
fn each_silence_in_either_direction_is_one_flap() {
    for seed in 0..30 {
        let mut link = Link::up(seed, Duration::ZERO);
        for flaps in 1..=3 {
            assert_eq!(link.health.sign(), None);
            link.loss = [[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]][seed as usize % 3];
            link.run(SECOND / 2);
            link.loss = [0.0; 2];
            link.run(SECOND * 3);
            assert_eq!(link.health.flaps(), flaps, "seed {seed}");
        }
        assert_eq!(link.health.sign(), Some(Sign::Flaps));
    }
}

fn flap(health: &mut LinkHealth, second: u32) {
    health.set_in_service(at(second), true);
    health.failed(at(second));
    health.set_in_service(at(second + 1), true);
}

#[test]
fn each_probation_is_twice_as_long_up_to_an_hour_and_an_hour_of_health_forgives() {
    let (mut health, mut second) = (watched(), 0);
    for (pause, probation) in [30, 60, 120, 240, 480, 960, 1920, 3600, 3600]
        .map(|it| (10, it))
        .into_iter()
        .chain([(3600, 30)])
    {
        second += pause;
        (second..second + 3).for_each(|second| flap(&mut health, second));
        second += 3 + probation;
        assert_eq!(health.probation_end(), Some(at(second)));
        health.tick(at(second));
        assert_eq!(health.sign(), None);
    }
}

#[test]
fn a_probation_stands_still_while_the_link_is_down() {
    let mut health = watched();
    (0..3).for_each(|second| flap(&mut health, second));
    health.set_in_service(at(10), false);
    health.tick(at(1000));
    assert_eq!((health.sign(), health.probation_end()), (Some(Sign::Flaps), None));
    health.set_in_service(at(1000), true);
    assert_eq!(health.probation_end(), Some(at(1030)));
}

#[test]
fn a_stray_loss_after_a_probation_is_no_relapse_and_a_reload_shortens_one() {
    let mut health = watched();
    health.set_in_service(at(0), true);
    (0..5).for_each(|second| health.polled(at(second), 5, 1));
    health.configure(Some(Settings { probation: SECOND, ..Settings::default() }));
    health.tick(at(5));
    health.polled(at(6), 5, 1);
    assert_eq!(health.sign(), None);
}

#[test]
fn errors_count_when_they_go_on_and_are_not_rare() {
    let sign = |packets: u64, errors: [u64; 5]| {
        let mut health = watched();
        for (reading, errors) in (0..).zip(errors) {
            let received = Received { packets: packets * u64::from(reading), errors };
            health.counters_read(at(3 * reading), received);
        }
        health.sign()
    };
    assert_eq!(sign(1000, [7, 8, 9, 10, 10]), Some(Sign::Errors));
    assert_eq!(sign(1000, [7, 900, 950, 950, 0]), None);
    assert_eq!(sign(100_000_000, [7, 8, 9, 10, 11]), None);
}

#[test]
fn a_bounded_share_is_out_and_none_when_all_look_bad() {
    let out = |uplinks: &[Condition], downlinks: &[Condition]| {
        let of = |role, links: &[Condition], first: u8| {
            Vec::from_iter((first..).zip(links).map(|(link, &condition)| (role, link, condition)))
        };
        Vec::from_iter(choose([of(Uplink, uplinks, 0), of(Downlink, downlinks, 10)].concat(), 50))
    };
    assert_eq!(out(&[Good, Bad], &[]), [1]);
    assert_eq!(out(&[Bad, Bad, Out, Good], &[]), [0, 2], "one that is out stays out");
    assert_eq!(out(&[Out, Bad], &[Good, Good, Bad]), [12]);
    assert!(out(&[Exempt, Bad], &[]).is_empty());
    assert!(out(&[Bad], &[]).is_empty());
    assert_eq!(out(&[Bad], &[Good]), [0]);
}
