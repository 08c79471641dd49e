//! Fabrics with relays. They are held to all that the other random cases are, at every step, while
//! relays die and notices are early, late or wrong.

use fastrand::Rng;

use super::chaos::{expect_seeds_to_pass, tell};
use super::design::rack;
use super::story::Story;
use super::*;
use crate::api;
use crate::settings::{Neighbor, Peer};
use crate::types::PerFamily;

const SLOW: Duration = Duration::from_millis(300);

/// Every switch announces its loopback, and each leaf a rack. The first has enough prefixes for
/// their group to be changed. In three tiers, a pod has `width` spines.
fn with_relays(mut design: Design, relays: &[SwitchId], width: usize) -> Design {
    design = design.announcing(0);
    design.nodes[0].networks.extend((100..132).map(rack));
    let switches = 0..design.nodes.len();
    let in_tier =
        |tier| Vec::from_iter(switches.clone().filter(|&it| design.nodes[it].tier == tier));
    let (leaves, spines) = (in_tier(0), in_tier(1));
    let plane = |spine| spines.iter().position(|&it| it == spine).map(|it| it % width);
    for near in switches.clone() {
        let is_in_session = |&far: &SwitchId| {
            let serves = |relay, leaf| relays.contains(&relay) && leaves.contains(&leaf);
            far != near && (serves(far, near) || serves(near, far))
        };
        let session = |far| {
            let role = if relays.contains(&far) { Role::Reflector } else { Role::Client };
            let plain = Neighbor::new(Peer::Address(design.anchor(far).addr()), role);
            Neighbor { families: PerFamily::default(), link_state: true, ..plain }
        };
        let multihop = switches.clone().filter(is_in_session).map(session).collect();
        let entry = |&spine: &SwitchId| {
            let uplinks =
                design.nodes[near].sides.iter().filter(|it| plane(it.far) == plane(spine));
            (
                design.nodes[spine].settings.router_id,
                uplinks.map(|it| format!("e{}", it.cable)).collect(),
            )
        };
        let far_links = spines.iter().filter(|_| leaves.contains(&near)).map(entry).collect();
        let anchor = design.anchor(near);
        let node = &mut design.nodes[near];
        node.networks.push(anchor);
        (node.multihop, node.settings.far_links) = (multihop, far_links);
        node.settings.relay = relays.contains(&near);
    }
    design
}

/// Each spine is taken for another.
fn make_table_wrong(node: &mut design::Node) {
    let mut ports = Vec::from_iter(node.settings.far_links.values().cloned());
    ports.rotate_left(1);
    node.settings.far_links.values_mut().zip(ports).for_each(|(old, new)| *old = new);
}

fn status(network: &Network, switch: SwitchId) -> Option<api::Relay> {
    network.speaker(switch)?.report(network.now()).status().relay
}

/// Four leaves, of which the last two relay, under `spines` that take long to pass anything on.
fn slow_fabric(spines: usize, edit: fn(&mut design::Node)) -> Bench {
    let mut design = with_relays(Design::two_tiers(spines, 4, 1), &[2, 3], spines);
    design.multihop_delay = Some(Duration::from_millis(1));
    edit(&mut design.nodes[1]);
    let mut bench = Bench::new(design, Delays { link: SLOW, ..Delays::default() }, 0);
    bench.network.start_all();
    bench.settle();
    bench
}

#[test]
fn a_notice_repairs_ahead_of_the_spine_and_the_withdrawals_find_nothing_to_do() {
    let mut bench = slow_fabric(3, |_| {});
    let before = bench.network.kernel_operations(1);
    bench.cut(0, 4).network.run_for(Duration::from_millis(10));
    assert_eq!(bench.fate(1, rack(110)), Fate::Delivered { hops: 2 });
    bench.settle();
    assert_eq!(bench.network.kernel_operations(1) - before, 1);
    let relay = status(&bench.network, 1).unwrap();
    assert_eq!((relay.notices_heard, relay.notices_followed, relay.lost_links.len()), (1, 1, 1));

    let link = bench.design.cable(0, 4);
    bench.change(Change::Mend(link)).settle();
    assert!((0..4).all(|leaf| status(&bench.network, leaf).unwrap().lost_links.is_empty()));
}

#[test]
fn a_wrong_notice_that_hides_the_only_good_uplink_gives_way_to_the_anchor() {
    let mut bench = slow_fabric(2, make_table_wrong);
    bench.cut(0, 4).network.run_for(Duration::from_millis(10));
    assert_eq!(status(&bench.network, 1).unwrap().notices_followed, 1);
    bench.network.run_for(2 * SLOW);
    assert_eq!(bench.fate(1, rack(110)), Fate::Delivered { hops: 2 });
    bench.settle();
}

#[test]
fn a_notice_whose_withdrawal_dies_with_the_relays_leaves_nothing_behind() {
    let mut bench = slow_fabric(3, |_| {});

    bench.cut(0, 4).network.run_for(Duration::from_millis(10));
    assert_eq!(bench.network.kernel(1).lookup(rack(110)).len(), 2);
    for change in [Change::PowerOff(2), Change::PowerOff(3), Change::Mend(bench.design.cable(0, 4))]
    {
        bench.change(change);
    }
    bench.settle();
    assert_eq!(bench.network.kernel(1).lookup(rack(110)).len(), 3);
    assert_eq!(status(&bench.network, 1).unwrap().lost_links, []);
}

#[test]
fn random_fabrics_with_relays_keep_their_packets_and_end_on_their_best_paths() {
    expect_seeds_to_pass(run);
}

fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let width = random.usize(2..4);
    let design = match random.bool() {
        true => Design::two_tiers(width, random.usize(3..6), random.usize(1..3)),
        false => Design::three_tiers(2, 2, width, random.usize(1..3), false),
    };
    let relay_count = random.usize(1..3);
    let relays = random.choose_multiple(0..design.nodes.len(), relay_count);
    let mut design = with_relays(design, &relays, width);
    draw::vary_settings(&mut random, &mut design);
    if random.u8(..4) == 0 {
        design.nodes[1].settings.chip = Some(draw::chip(&mut random));
    }
    let (is_wrong, is_late) = (random.u8(..4) == 0, random.u8(..3) == 0);
    if is_wrong {
        make_table_wrong(&mut design.nodes[1]);
    }
    design.multihop_delay =
        Some(Duration::from_millis(if is_late { random.u64(20..1000) } else { 1 }));
    let link = random.choice([Delays::default().link, SETTLE_TIME / 3, SLOW]).unwrap();
    if link > SETTLE_TIME {
        draw::double_restart_timers(&mut design);
    }
    let prefixes = vec![rack(0), rack(1), rack(110), prefix("fd00::/64")];
    let delays = Delays { link, ..Delays::default() };
    let mut story = Story::begin(draw::Case { design, delays, prefixes, absent: Vec::new() }, seed);
    story.notices_may_mislead = is_wrong || is_late;
    let (_, mut story) = tell(story, random);

    story.promise_nothing();
    let (cables, switches) = (story.bench.design.cable_count(), story.bench.design.nodes.len());
    for change in (0..cables).map(Change::Mend).chain((0..switches).map(Change::Start)) {
        story.force(change, "");
    }
    story.settle();
    for relay in (0..switches).filter_map(|it| status(&story.bench.network, it)) {
        assert_eq!(relay.lost_links, [], "a notice has outlived its cause");
    }
}
