use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use ipnet::IpNet;

use super::kernel::{Mode, Refusal, Target};
use super::*;
use crate::types::IfIndex;

const PLACE: Place = Place { table: 254, metric: 20, protocol: 186 };
const SETTINGS: Settings = Settings {
    place: PLACE,
    sources: PerFamily([None; 2]),
    max_groups: 100,
    slow_replace: false,
    buckets: None,
    batch: 128,
};

/// A planner, and a kernel that answers at once.
struct Bench {
    fib: Fib,
    prefixes: Prefixes,
    now: Time,
    refuses: fn(&Op) -> bool,
}

fn gateway(port: u8) -> Gateway {
    Gateway { port: IfIndex(port.into()), address: IpAddr::from([10, 255, port, 1]) }
}

impl Bench {
    fn new(settings: Settings) -> Bench {
        let (fib, prefixes) = (Fib::new(settings), Prefixes::default());
        Bench { fib, prefixes, now: Time::START, refuses: |_| false }
    }

    /// 1,000 routes of one origin over three gateways, all installed.
    fn loaded() -> Bench {
        let mut bench = Bench::new(SETTINGS);
        bench.set(0..1000, &[1, 2, 3], 1);
        bench.after(1000);
        bench
    }

    fn id(&mut self, route: u32) -> PrefixId {
        self.prefixes.intern(IpNet::from(IpAddr::from(Ipv4Addr::from(route))))
    }

    fn set(&mut self, routes: std::ops::Range<u32>, ports: &[u8], tag: u32) {
        let want = self.fib.want(ports.iter().copied().map(gateway).collect(), Some(tag));
        for route in routes {
            let id = self.id(route);
            self.fib.set(self.now, id, Some(&want));
        }
    }

    /// The operations that are asked for now.
    fn run(&mut self) -> Vec<Op> {
        let mut all = Vec::new();
        loop {
            match self.fib.plan(self.now, &self.prefixes, false) {
                Some(Request::Apply(ops)) => {
                    let refused = ops.iter().filter(|op| (self.refuses)(op));
                    let refusals =
                        refused.map(|op| Refusal { op: op.clone(), reason: "no".into() });
                    self.fib.answered(self.now, &self.prefixes, refusals.collect());
                    all.extend(ops);
                }
                None if self.fib.has_work() => {}
                _ => return all,
            }
        }
    }

    /// Those asked for now, and then once this many milliseconds have passed.
    fn after(&mut self, millis: u64) -> Vec<Op> {
        let mut ops = self.run();
        self.now = self.now + Duration::from_millis(millis);
        ops.extend(self.run());
        ops
    }

    fn ports(&mut self, route: u32) -> Vec<u32> {
        let id = self.id(route);
        let (_, members) = self.fib.installed(id).flatten().expect("a route on a group");
        members.iter().map(|member| member.port.0).collect()
    }
}

fn route_writes(ops: &[Op]) -> usize {
    ops.iter().filter(|op| matches!(op, Op::Route { .. })).count()
}

#[test]
fn a_lost_gateway_is_one_deletion() {
    let mut bench = Bench::loaded();
    bench.fib.lose(gateway(2));
    assert!(matches!(bench.run()[..], [Op::DeleteNexthop(_)]));
    for first in (0..1000).step_by(10) {
        bench.set(first..first + 10, &[1, 3], 1);
        assert_eq!(bench.run(), []);
    }
    bench.fib.pardon(gateway(2));
    assert_eq!(bench.after(1000), []);
    assert!(bench.fib.is_idle());
}

#[test]
fn a_burst_shrinks_the_group_before_its_end() {
    let mut bench = Bench::loaded();
    bench.set(0..100, &[1, 3], 1);
    assert!(matches!(bench.run()[..], [Op::Group { mode: Mode::Replace, .. }]));
    assert_eq!(bench.ports(999), [1, 3]);
    bench.set(100..1000, &[1, 3], 1);
    assert!(matches!(bench.after(1000)[..], [Op::DeleteNexthop(_)]));
}

#[test]
fn routes_that_kept_a_member_get_it_back_and_the_minority_moves() {
    for (changed, moved) in [(100, 100), (990, 10)] {
        let mut bench = Bench::loaded();
        bench.set(0..changed, &[1, 3], 1);
        assert_eq!(route_writes(&bench.after(1000)), moved);
        assert_eq!((bench.ports(0), bench.ports(999)), (vec![1, 3], vec![1, 2, 3]));
        assert!(bench.fib.is_idle());
    }
}

#[test]
fn a_lone_withdrawal_moves_only_its_own_route() {
    let mut bench = Bench::loaded();
    bench.set(7..8, &[1, 3], 1);
    let ops = bench.run();
    assert!(matches!(ops[..], [Op::Group { mode: Mode::Create, .. }, Op::Route { .. }]), "{ops:?}");
    assert_eq!((bench.ports(7), bench.ports(8)), (vec![1, 3], vec![1, 2, 3]));
}

#[test]
fn a_small_group_is_repaired_with_nothing_that_waits_for_a_grace_period() {
    let mut bench = Bench::loaded();
    bench.set(1000..1002, &[1, 2, 3], 2);
    bench.after(1000);
    bench.set(1000..1002, &[1, 3], 2);
    let ops = bench.run();
    assert!(
        matches!(
            ops[..],
            [Op::Group { mode: Mode::Create, .. }, Op::Route { .. }, Op::Route { .. }]
        ),
        "{ops:?}"
    );
    assert!(matches!(bench.after(100)[..], [Op::DeleteNexthop(_)]));
    assert!(bench.fib.is_idle());
}

#[test]
fn a_new_gateway_joins_only_for_the_prefixes_that_want_it() {
    let mut bench = Bench::loaded();
    bench.set(0..500, &[1, 2, 3, 4], 1);
    assert_eq!(bench.run(), []);
    bench.set(500..1000, &[1, 2, 3, 4], 1);
    assert!(matches!(bench.run()[..], [Op::Gateway { .. }, Op::Group { mode: Mode::Replace, .. }]));
}

#[test]
fn steady_churn_cannot_keep_a_group_narrow() {
    let mut bench = Bench::loaded();
    let widened = (0..400).any(|round| {
        bench.set(0..20, if round % 2 == 0 { &[1, 3] } else { &[1, 3, 4] }, 1);
        bench.after(10);
        bench.ports(999) == [1, 2, 3]
    });
    assert!(widened);
}

#[test]
fn past_the_cap_origins_share_groups() {
    let mut bench = Bench::new(SETTINGS);
    for origin in 0..500 {
        bench.set(origin..origin + 1, &[1, 2], origin);
    }
    bench.after(1000);
    assert_eq!((bench.fib.route_count(), bench.fib.group_count()), (500, 101));
}

#[test]
fn a_taken_key_is_never_replaced_and_is_tried_again() {
    let mut bench = Bench::new(SETTINGS);
    bench.refuses = |op| matches!(op, Op::Route { .. });
    bench.set(0..1, &[1], 1);
    let mut ops = bench.after(100);
    bench.set(0..1, &[2], 1);
    ops.extend(bench.after(100));
    let id = bench.id(0);
    assert_eq!(bench.fib.progress(id), Progress::Refused);
    let touches_it =
        |op: &Op| matches!(op, Op::Route { mode: Mode::Replace, .. } | Op::DeleteRoute { .. });
    assert!(!ops.iter().any(touches_it), "{ops:?}");

    bench.refuses = |_| false;
    bench.after(1000);
    assert_eq!(bench.fib.progress(id), Progress::Done);
}

#[test]
fn a_new_metric_is_added_before_the_old_one_goes() {
    let mut bench = Bench::new(SETTINGS);
    bench.set(0..1, &[1], 1);
    bench.run();
    let moved = Place { metric: 30, ..PLACE };
    bench.fib.configure(&bench.prefixes, Settings { place: moved, ..SETTINGS });
    let ops = bench.run();
    assert!(
        matches!(ops[..], [Op::Route { place, mode: Mode::Create, .. }, Op::DeleteRoute { place: PLACE, .. }] if place == moved),
        "{ops:?}"
    );
}

#[test]
fn a_route_that_becomes_a_discard_is_rewritten_before_its_group_goes() {
    let mut bench = Bench::new(SETTINGS);
    bench.set(0..1, &[1], 1);
    bench.run();
    bench.set(0..1, &[], 1);
    let ops = bench.after(100);
    assert!(
        matches!(
            ops[..],
            [Op::Route { target: Target::Discard, .. }, Op::DeleteNexthop(_), Op::DeleteNexthop(_)]
        ),
        "{ops:?}"
    );
    assert_eq!((bench.fib.group_count(), bench.fib.gateway_count()), (0, 0));
}

#[test]
fn a_route_whose_only_gateway_is_lost_awaits_its_backup_and_is_not_refused() {
    let mut bench = Bench::new(SETTINGS);
    bench.set(0..1, &[1], 1);
    bench.run();
    let id = bench.id(0);
    bench.fib.lose(gateway(1));
    bench.run();
    assert_eq!(bench.fib.progress(id), Progress::Pending);
    bench.set(0..1, &[2], 1);
    assert_eq!(bench.fib.progress(id), Progress::Pending);
    bench.run();
    assert_eq!((bench.fib.progress(id), bench.ports(0)), (Progress::Done, vec![2]));
}
