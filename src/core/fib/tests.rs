use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use ipnet::IpNet;

use super::backend::Target;
use super::*;
use crate::types::PerFamily;

const PLACE: Place = Place { table: 254, metric: 20, protocol: 186 };
const ANCHORS: u32 = 1 << 24;
const SETTINGS: Settings = Settings {
    place: PLACE,
    sources: PerFamily([None; 2]),
    budget: None,
    resilient_overrides: false,
    max_groups: 100,
    resilient_policy_tables: 0,
    buckets: None,
    batch: 128,
};

/// A FIB, and a kernel that answers at once.
struct Bench {
    fib: Fib,
    sets: NextHopSets,
    now: Time,
    refuses: fn(&Op) -> bool,
    /// The ports that every route has an unused path through.
    backups: &'static [u8],
}

fn gateway(port: u8) -> Gateway {
    Gateway { port: IfIndex(port.into()), address: IpAddr::from([10, 255, port, 1]) }
}

fn prefix(route: u32) -> IpNet {
    IpAddr::from(Ipv4Addr::from(route)).into()
}

impl Bench {
    fn new(settings: Settings) -> Bench {
        Bench::over(settings, Capabilities::LINUX)
    }

    fn over(settings: Settings, backend: Capabilities) -> Bench {
        let sets = NextHopSets::default();
        let fib = Fib::new(settings, backend, sets.clone(), &Snapshot::default(), &[]);
        Bench { fib, sets, now: Time::START, refuses: |_| false, backups: &[] }
    }

    /// 1,000 routes and their anchor over three gateways, all installed.
    fn loaded() -> Bench {
        let mut bench = Bench::new(SETTINGS);
        bench.set(0..1000, &[1, 2, 3], 1);
        bench.set_anchor(&[1, 2, 3]);
        bench.after(1000);
        bench
    }

    /// No ports make a discard route. Anchor n is the route `ANCHORS + n`.
    fn set(&mut self, routes: std::ops::Range<u32>, ports: &[u8], anchor: u32) {
        let tag = Some(Tag::Anchor(RouterId((ANCHORS + anchor).into())));
        let forwarding = match ports {
            [] => Forwarding::Discard,
            _ => Forwarding::Via(self.sets.even(ports.iter().copied().map(gateway), tag)),
        };
        let is_backup = |it: &Gateway| self.backups.iter().any(|&port| gateway(port) == *it);
        for route in routes {
            let (prefix, forwarding) = (prefix(route), Some(&forwarding));
            self.fib.set_with_backups(self.now, Table::Main, prefix, forwarding, &is_backup);
        }
    }

    fn set_anchor(&mut self, ports: &[u8]) {
        self.set(ANCHORS + 1..ANCHORS + 2, ports, 1);
    }

    fn installation(&self, route: u32) -> Installation {
        self.fib.installation(Table::Main, &prefix(route))
    }

    /// The operations that are asked for now.
    fn run(&mut self) -> Vec<Op> {
        let mut all = Vec::new();
        loop {
            match self.fib.plan(self.now, false) {
                Some(Request::Apply(ops)) => {
                    let refused = ops.iter().filter(|op| (self.refuses)(op));
                    let refusals =
                        refused.map(|op| Refusal { op: op.clone(), reason: "no".into() });
                    if self.fib.mirror.backend.acknowledges {
                        self.fib.answered(self.now, refusals.collect());
                    }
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
        let Some(KernelEntry::Group { members, .. }) =
            self.fib.kernel_entry(Table::Main, &prefix(route))
        else {
            panic!("route {route} is on no group")
        };
        members.iter().map(|member| member.port.0).collect()
    }
}

fn route_writes(ops: &[Op]) -> usize {
    ops.iter().filter(|op| matches!(op, Op::Route { .. })).count()
}

#[test]
fn a_lost_gateway_is_one_deletion() {
    let mut bench = Bench::loaded();
    bench.fib.invalidate(gateway(2));
    assert!(matches!(bench.run()[..], [Op::DeleteNexthop(_)]));
    bench.set_anchor(&[1, 3]);
    for first in (0..1000).step_by(10) {
        bench.set(first..first + 10, &[1, 3], 1);
        assert_eq!(bench.run(), []);
    }
    bench.fib.revalidate(gateway(2));
    assert_eq!(bench.after(1000), []);
    assert!(bench.fib.is_idle());
}

#[test]
fn an_anchor_shrinks_its_group_and_the_routes_that_follow_find_nothing_to_do() {
    let mut bench = Bench::loaded();
    bench.set(1000..1100, &[1, 2, 3], 2);
    bench.after(1000);
    bench.set_anchor(&[1, 3]);
    assert!(matches!(bench.run()[..], [Op::Group { mode: Mode::Replace, .. }]));
    assert_eq!((bench.ports(999), bench.ports(1000)), (vec![1, 3], vec![1, 2, 3]));
    // They take far longer than an anchor is waited for by itself.
    for first in (0..1000).step_by(100) {
        assert_eq!(bench.after(90), []);
        bench.set(first..first + 100, &[1, 3], 1);
    }
    assert_eq!(bench.after(1000), []);
    assert!(bench.fib.is_idle());
}

#[test]
fn of_several_anchors_that_change_together_the_one_with_the_most_routes_is_repaired_first() {
    let mut bench = Bench::loaded();
    bench.set(1000..3000, &[1, 2, 3], 2);
    bench.set(ANCHORS + 2..ANCHORS + 3, &[1, 2, 3], 2);
    bench.after(1000);
    bench.set_anchor(&[1, 3]);
    bench.set(ANCHORS + 2..ANCHORS + 3, &[2, 3], 2);
    let [Op::Group { id: first, .. }, Op::Group { .. }] = bench.run()[..] else { panic!() };
    let largest = bench.fib.kernel_entry(Table::Main, &prefix(1000));
    assert!(matches!(largest, Some(KernelEntry::Group { id, .. }) if id == first));
}

#[test]
fn routes_that_do_not_follow_their_anchor_get_the_member_back_and_the_minority_moves() {
    for (followers, wait, moved) in [(0, 200, 1), (100, 200, 101), (990, 1000, 10)] {
        let mut bench = Bench::loaded();
        bench.set_anchor(&[1, 3]);
        bench.set(0..followers, &[1, 3], 1);
        assert_eq!(route_writes(&bench.after(wait)), moved);
        assert_eq!((bench.ports(ANCHORS + 1), bench.ports(999)), (vec![1, 3], vec![1, 2, 3]));
        assert!(bench.fib.is_idle());
    }
}

#[test]
fn a_table_that_stalls_while_it_follows_its_anchor_does_not_get_the_dead_member_back() {
    let mut bench = Bench::loaded();
    bench.set_anchor(&[1, 3]);
    bench.set(0..500, &[1, 3], 1);
    assert_eq!(route_writes(&bench.after(400)), 0);
    assert_eq!(bench.ports(999), [1, 3]);
}

#[test]
fn a_stall_of_our_own_does_not_end_a_lead_that_routes_are_waiting_to_follow() {
    let mut bench = Bench::loaded();
    bench.set_anchor(&[1, 3]);
    bench.run();
    bench.now = bench.now + Duration::from_millis(500);
    bench.set(0..100, &[1, 3], 1);
    assert_eq!(bench.run(), []);
    assert_eq!(bench.ports(999), [1, 3]);
}

#[test]
fn a_link_that_flaps_does_not_keep_another_member_hidden() {
    let mut bench = Bench::loaded();
    bench.set_anchor(&[2, 3]);
    let widths = (0..40).map(|round| {
        let has_link = round % 2 == 1;
        bench.set_anchor(if has_link { &[2, 3] } else { &[3] });
        bench.set(0..1000, if has_link { &[1, 2, 3] } else { &[1, 3] }, 1);
        bench.after(100);
        bench.ports(999)
    });
    assert_eq!(widths.collect::<Vec<_>>()[38..], [vec![1, 3], vec![1, 2, 3]]);
}

#[test]
fn a_few_routes_that_flap_do_not_prolong_a_lead() {
    let mut bench = Bench::loaded();
    bench.set_anchor(&[1, 3]);
    for round in 0..5 {
        bench.set(0..20, if round % 2 == 0 { &[1, 3] } else { &[1, 2, 3] }, 1);
        bench.after(50);
    }
    assert_eq!(bench.ports(999), [1, 2, 3]);
}

#[test]
fn an_anchor_that_goes_altogether_gives_its_group_back_at_once() {
    let mut bench = Bench::loaded();
    bench.set_anchor(&[3]);
    bench.run();
    assert_eq!(bench.ports(999), [3]);
    bench.fib.set(bench.now, Table::Main, prefix(ANCHORS + 1), None);
    assert_eq!(route_writes(&bench.run()), 0);
    assert_eq!(bench.ports(999), [1, 2, 3]);
}

#[test]
fn hidden_members_return_before_the_last_other_one_is_deleted() {
    let mut bench = Bench::loaded();
    bench.set_anchor(&[3]);
    bench.run();
    bench.fib.invalidate(gateway(3));
    let ops = bench.run();
    assert!(matches!(ops[..2], [Op::Group { mode: Mode::Replace, .. }, Op::DeleteNexthop(_)]));
    assert_eq!((route_writes(&ops), bench.ports(999)), (0, vec![1, 2]));
}

#[test]
fn a_route_that_loses_more_than_its_anchor_moves_at_once() {
    let mut bench = Bench::loaded();
    bench.set_anchor(&[1, 3]);
    bench.set(7..8, &[3], 1);
    assert_eq!(route_writes(&bench.run()), 1);
    assert_eq!((bench.ports(7), bench.ports(8)), (vec![3], vec![1, 3]));
}

#[test]
fn routes_on_drained_paths_wait_for_each_other_and_hold_up_no_other_report() {
    let mut bench = Bench::loaded();
    while bench.fib.poll_report().is_some() {}
    bench.backups = &[1, 2, 3];
    bench.set_anchor(&[4]);
    bench.set(0..500, &[4], 1);
    bench.set(2000..2001, &[1], 2);
    assert_eq!(route_writes(&bench.run()), 1);
    assert_eq!(bench.fib.poll_report().map(|(_, prefix, _)| prefix), Some(prefix(2000)));

    bench.set(500..1000, &[4], 1);
    assert_eq!(route_writes(&bench.run()), 0);
    assert_eq!((bench.ports(0), bench.installation(0)), (vec![4], Installation::Installed));
}

#[test]
fn each_of_several_drains_in_a_row_is_waited_for_afresh() {
    let mut bench = Bench::loaded();
    bench.backups = &[1, 2, 3];
    for round in 0..20 {
        // The anchor is back with all its next hops before the first of its routes has changed.
        for ports in [&[1][..], &[1, 2, 3]] {
            bench.set_anchor(ports);
            bench.run();
        }
        for ports in [&[1][..], &[1, 2, 3]] {
            bench.set(0..500, ports, 1);
            assert_eq!(route_writes(&bench.after(110)), 0, "round {round}");
            bench.set(500..1000, ports, 1);
            assert_eq!(route_writes(&bench.run()), 0, "round {round}");
        }
    }
}

#[test]
fn twins_that_a_failure_makes_merge_only_if_one_is_small() {
    for (narrow, moved, groups) in [(10, 10, 1), (500, 0, 2)] {
        let mut bench = Bench::new(SETTINGS);
        bench.set(0..1000, &[1, 2, 3], 1);
        bench.set(1000..1000 + narrow, &[1, 3], 1);
        bench.after(1000);
        bench.fib.invalidate(gateway(2));
        bench.set(0..1000, &[1, 3], 1);
        assert_eq!((route_writes(&bench.after(1000)), bench.fib.group_count()), (moved, groups));
    }
}

#[test]
fn the_stretches_of_a_table_that_neighbors_send_side_by_side_end_on_one_group() {
    let mut bench = Bench::new(SETTINGS);
    for (routes, ports) in [(0..100, &[1, 2, 3][..]), (100..300, &[1]), (300..600, &[2])] {
        bench.set(routes, ports, 1);
    }
    bench.after(1000);
    bench.set(0..600, &[1, 2, 3], 1);
    bench.after(1000);
    bench.after(1000);
    assert_eq!((bench.fib.group_count(), bench.ports(599)), (1, vec![1, 2, 3]));
}

#[test]
fn a_twin_takes_new_routes_once_the_other_has_changed() {
    let mut bench = Bench::new(SETTINGS);
    bench.set(0..1000, &[1, 2, 3], 1);
    bench.set(1000..1500, &[1, 3], 1);
    bench.after(1000);
    for ports in [&[1, 3][..], &[1, 2, 3]] {
        bench.set(0..1000, ports, 1);
        bench.after(1000);
    }
    bench.set(2000..2001, &[1, 3], 1);
    bench.after(1000);
    assert_eq!(bench.fib.group_count(), 2);
}

#[test]
fn with_no_anchor_to_lead_it_a_group_changes_only_when_all_its_routes_agree() {
    let mut bench = Bench::new(SETTINGS);
    bench.set(0..1000, &[1, 2, 3], 1);
    bench.after(1000);
    bench.set(0..100, &[1, 3], 1);
    assert_eq!((route_writes(&bench.run()), bench.ports(999)), (100, vec![1, 2, 3]));
    bench.set(100..1000, &[1, 3], 1);
    assert_eq!((route_writes(&bench.run()), bench.ports(999)), (0, vec![1, 3]));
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
    bench.set_anchor(&[1, 2, 3, 4]);
    bench.set(0..500, &[1, 2, 3, 4], 1);
    assert_eq!(bench.run(), []);
    bench.set(500..1000, &[1, 2, 3, 4], 1);
    assert!(matches!(bench.run()[..], [Op::Gateway { .. }, Op::Group { mode: Mode::Replace, .. }]));
}

#[test]
fn steady_churn_never_narrows_a_bystander() {
    let mut bench = Bench::loaded();
    for round in 0..400 {
        bench.set(0..20, if round % 2 == 0 { &[1, 3] } else { &[1, 2, 3] }, 1);
        bench.after(10);
        assert_eq!(bench.ports(999), [1, 2, 3]);
    }
}

#[test]
fn past_the_cap_anchors_share_groups() {
    let mut bench = Bench::new(SETTINGS);
    for anchor in 0..500 {
        bench.set(anchor..anchor + 1, &[1, 2], anchor);
    }
    bench.after(1000);
    assert_eq!((bench.fib.route_count(|_| true), bench.fib.group_count()), (500, 101));
}

#[test]
fn a_taken_key_is_never_replaced_and_is_tried_again() {
    let mut bench = Bench::new(SETTINGS);
    bench.refuses = |op| matches!(op, Op::Route { .. });
    bench.set(0..1, &[1], 1);
    let mut ops = bench.after(100);
    bench.set(0..1, &[2], 1);
    ops.extend(bench.after(100));
    assert_eq!(bench.installation(0), Installation::Refused);
    let touches_it =
        |op: &Op| matches!(op, Op::Route { mode: Mode::Replace, .. } | Op::DeleteRoute { .. });
    assert!(!ops.iter().any(touches_it), "{ops:?}");

    bench.refuses = |_| false;
    bench.after(1000);
    assert_eq!(bench.installation(0), Installation::Installed);
}

#[test]
fn a_new_metric_is_added_before_the_old_one_goes() {
    let mut bench = Bench::new(SETTINGS);
    bench.set(0..1, &[1], 1);
    bench.run();
    let moved = Place { metric: 30, ..PLACE };
    bench.fib.configure(Settings { place: moved, ..SETTINGS });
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
    bench.fib.invalidate(gateway(1));
    bench.run();
    assert_eq!(bench.installation(0), Installation::Pending);
    bench.set(0..1, &[2], 1);
    assert_eq!(bench.installation(0), Installation::Pending);
    bench.run();
    assert_eq!((bench.installation(0), bench.ports(0)), (Installation::Installed, vec![2]));
}

#[test]
fn all_tables_share_their_gateways_and_groups() {
    let mut bench = Bench::new(SETTINGS);
    let forwarding = Forwarding::Via(bench.sets.even([gateway(1), gateway(2)], None));
    for table in [Table::Main, Table::Policy(0), Table::Policy(7)] {
        bench.fib.set(bench.now, table, prefix(0), Some(&forwarding));
    }
    let tables = bench.run().into_iter().filter_map(|op| match op {
        Op::Route { place, .. } => Some(place.table),
        _ => None,
    });
    assert_eq!(Vec::from_iter(tables), [254, 18600, 18607]);
    assert_eq!((bench.fib.group_count(), bench.fib.gateway_count()), (1, 2));
}

#[test]
fn a_back_end_that_does_not_shrink_groups_has_them_rewritten_before_a_gateway_goes() {
    let mut bench =
        Bench::over(SETTINGS, Capabilities { shrinks_groups: false, ..Capabilities::LINUX });
    bench.set(0..1000, &[1, 2, 3], 1);
    bench.after(1000);
    bench.fib.invalidate(gateway(2));
    let ops = bench.run();
    assert!(
        matches!(ops[..], [Op::Group { mode: Mode::Replace, .. }, Op::DeleteNexthop(_)]),
        "{ops:?}"
    );
    assert_eq!(bench.ports(999), [1, 3]);
}

#[test]
fn a_back_end_that_never_answers_has_a_route_once_it_is_sent() {
    let backend =
        Capabilities { acknowledges: false, can_be_read_back: false, ..Capabilities::LINUX };
    let mut bench = Bench::over(SETTINGS, backend);
    bench.set(0..1000, &[1, 2], 1);
    assert_eq!(bench.installation(999), Installation::Pending);
    assert_eq!(route_writes(&bench.run()), 1000);
    assert_eq!(bench.installation(999), Installation::Installed);
    bench.fib.request_audit(Audit::Everything);
    bench.after(1000);
    assert!(bench.fib.is_right());
}

#[test]
fn a_policy_route_goes_before_the_main_route_that_it_overrides_is_moved() {
    let mut bench = Bench::new(SETTINGS);
    bench.set(0..1, &[1], 1);
    bench.set(1..2, &[2], 1);
    let pinned = Forwarding::Via(bench.sets.even([gateway(1)], None));
    bench.fib.set(bench.now, Table::Policy(0), prefix(0), Some(&pinned));
    bench.after(1000);

    bench.set(0..1, &[2], 1);
    bench.fib.set(bench.now, Table::Policy(0), prefix(0), None);
    let ops = bench.run();
    assert!(matches!(ops[..], [Op::DeleteRoute { .. }, Op::Route { .. }]), "{ops:?}");
}
