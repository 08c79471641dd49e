//! Bad links in whole fabrics. How soon loss is found is tested beside BFD, in `crate::quarantine`.

use std::collections::BTreeSet;

use fastrand::Rng;
use rayon::prelude::*;

use super::design::rack;
use super::*;
use crate::api::Quarantine;
use crate::bfd::BfdReport;
use crate::quarantine::Received;
use crate::settings::Bfd;
use crate::speaker::event::ErrorCounters;

const SECOND: Duration = Duration::from_secs(1);

fn with_bfd(mut design: Design) -> Design {
    let sides = design.nodes.iter_mut().flat_map(|node| &mut node.sides);
    sides.for_each(|side| side.settings.bfd = Some(Bfd::default()));
    design
}

impl Bench {
    fn lose_packets(&mut self, switch: SwitchId, cable: CableId) {
        let report = BfdReport { polls: 5, lost: 1, ..BfdReport::default() };
        (0..5).for_each(|_| _ = self.change(Change::ReportLoss(switch, cable, report)));
    }

    fn cables_to(&self, from: SwitchId, to: SwitchId) -> BTreeSet<CableId> {
        oracle::routes(&self.network, from).remove(&rack(to)).unwrap_or_default()
    }

    /// The oracle takes each quarantine for a drain.
    fn check_with_quarantines(&self) {
        let mut design = self.design.clone();
        for (switch, it) in self.neighbors() {
            let sides = design.nodes[switch].sides.iter_mut();
            for side in sides.filter(|side| side.name() == it.name) {
                side.drained |= it.link.quarantine == Quarantine::Quarantined;
            }
        }
        oracle::check(&design, &self.network);
    }
}

#[test]
fn a_link_that_flaps_every_second_is_used_twice_more_and_then_only_after_its_probation() {
    for seed in 0..8 {
        let mut bench = Bench::running(Design::two_tiers(2, 3, 1).announcing(0), seed);
        let (cable, mut returns) = (bench.design.cable(0, 3), 0);
        for _ in 0..60 {
            bench.change(Change::Cut(cable)).network.run_for(SECOND / 2);
            bench.change(Change::Mend(cable));
            let mut is_used = false;
            bench.network.run_watching(SECOND / 2, |network, _| {
                let has_both = |from, to| network.kernel(from).lookup(rack(to)).len() == 2;
                is_used |= has_both(0, 1) || has_both(1, 0);
            });
            returns += usize::from(is_used);
        }
        assert_eq!(returns, 2, "seed {seed}");
        bench.network.run_for(SECOND * 28);
        assert!(!bench.cables_to(0, 1).contains(&cable));
        bench.settle();
    }
}

#[test]
fn restarts_and_reloads_are_no_flaps() {
    let mut bench = Bench::running(Design::two_tiers(2, 2, 1).announcing(0), 0);
    let stop = Exit::Stop { reason: String::new() };
    for end in [Change::Kill(2), Change::Exit(2, Exit::Restart), Change::Exit(2, stop)] {
        bench.change(end).network.run_for(SECOND);
        bench.change(Change::Start(2)).network.run_for(SECOND);
    }
    bench.reload(2, |node| node.sides[0].settings.timers.connect_retry *= 2).settle();
    assert!(bench.neighbors().all(|(_, it)| it.link.flaps == 0));
}

#[test]
fn errors_at_one_end_take_a_link_out_both_ways_until_the_other_uplink_fails() {
    let mut bench = Bench::running(Design::two_tiers(2, 2, 1).announcing(0), 0);
    let [bad, good] = [2, 3].map(|spine| bench.design.cable(0, spine));
    for errors in 0..4 {
        let ports = [(format!("e{bad}"), Received { packets: 100 * errors, errors })].into();
        bench.change(Change::CountErrors(0, ErrorCounters { ports, ..ErrorCounters::default() }));
    }
    bench.network.run_for(SECOND);
    assert_eq!((bench.cables_to(0, 1), bench.cables_to(1, 0).len()), ([good].into(), 1));

    bench.change(Change::Cut(good)).network.run_for(SECOND);
    assert_eq!(bench.cables_to(0, 1), [bad].into());
    assert!(bench.neighbors().any(|(_, it)| it.link.quarantine == Quarantine::Spared));
    bench.settle();
}

#[test]
fn a_leaf_whose_uplinks_all_look_bad_keeps_them_all() {
    let mut bench = Bench::running(with_bfd(Design::two_tiers(4, 2, 1).announcing(0)), 0);
    for (spine, left) in (2..6).zip([3, 2, 2, 4]) {
        bench.lose_packets(0, bench.design.cable(0, spine));
        bench.network.run_for(SECOND);
        assert_eq!(bench.cables_to(0, 1).len(), left);
    }
}

#[test]
fn in_random_fabrics_a_quarantine_is_just_a_drain_and_leaves_nothing_behind() {
    let count_quarantines = |seed| {
        let mut random = Rng::with_seed(seed);
        let case = draw::case(&mut random);
        let design = with_bfd(case.design).with(|it| it.quarantine.probation = SECOND * 200);
        let mut bench = Bench::new(design, case.delays, seed);
        bench.network.start_all();
        bench.settle();
        for _ in 0..random.usize(1..8) {
            let switch = random.usize(..bench.design.nodes.len());
            let cable = random.choice(&bench.design.nodes[switch].sides).unwrap().cable;
            match random.u8(..4) {
                0 => _ = bench.change(Change::Cut(cable)),
                _ => bench.lose_packets(switch, cable),
            }
            bench.network.run_for(Duration::from_millis(random.u64(..200)));
        }
        bench.network.settle(QUIET).unwrap();
        bench.check_with_quarantines();
        let count = bench
            .neighbors()
            .filter(|(_, it)| it.link.quarantine == Quarantine::Quarantined)
            .count();
        bench.network.run_for(SECOND * 200);
        bench.settle();
        count
    };
    assert!((0..100).into_par_iter().map(count_quarantines).sum::<usize>() > 100);
}

#[test]
fn a_link_that_has_flapped_and_died_leaves_its_place_to_a_lossy_one() {
    let mut bench = Bench::running(with_bfd(Design::two_tiers(3, 2, 1).announcing(0)), 0);
    let [dying, lossy, good] = [2, 3, 4].map(|spine| bench.design.cable(0, spine));
    for change in [Change::Cut, Change::Mend, Change::Cut, Change::Mend, Change::Cut] {
        bench.change(change(dying)).network.run_for(SECOND);
    }
    bench.lose_packets(0, lossy);
    bench.network.run_for(SECOND * 10);
    assert_eq!(bench.cables_to(0, 1), [lossy, good].into());
    bench.change(Change::CountErrors(0, ErrorCounters::default())).network.run_for(SECOND);
    assert_eq!(bench.cables_to(0, 1), [good].into());
}
