//! Fabrics whose links carry only loopbacks downwards, and whose prefixes go by reflectors.
//!
//! The oracle is a twin: the same fabric with no reflectors, which suffers the same changes, and
//! which the other tests hold against a search. Each leaf must use the same cables in both.

use std::collections::BTreeSet;
use std::net::IpAddr;

use fastrand::Rng;

use super::chaos::expect_seeds_to_pass;
use super::design::rack;
use super::*;
use crate::api::{Lookup, State};
use crate::policy::{Action, Changes, Condition, Policy, Rule};
use crate::settings::{Config, Neighbor, Peer};
use crate::types::Pace;

struct Reflected {
    design: Design,
    reflectors: Vec<SwitchId>,
    add_path: bool,
    network: Network,
}

fn ipv6_loopback(switch: SwitchId) -> IpNet {
    prefix(&format!("fd00::{}/128", switch + 1))
}

fn ipv6_rack(switch: SwitchId) -> IpNet {
    prefix(&format!("fd00:64:{switch}::/64"))
}

fn only_loopbacks() -> Arc<Policy> {
    let ranges = ["100.0.0.0/8 le 32", "fd00::/64 le 128"].map(|it| it.parse().unwrap());
    let conditions = vec![Condition::Prefix(vec![Arc::new(ranges.into_iter().collect())])];
    let rule = Rule { conditions, changes: Changes::default(), action: Action::Accept };
    Arc::new(Policy::new("loopbacks", vec![rule]).unwrap())
}

/// Each switch announces its loopbacks, and each leaf a rack in each family.
fn with_prefixes(mut design: Design) -> Design {
    for switch in 0..design.nodes.len() {
        let (anchor, is_leaf) = (design.anchor(switch), design.nodes[switch].tier == 0);
        let racks = [rack(switch), ipv6_rack(switch)].into_iter().filter(|_| is_leaf);
        design.nodes[switch]
            .networks
            .extend([anchor, ipv6_loopback(switch)].into_iter().chain(racks));
    }
    design
}

impl Reflected {
    fn running(design: Design, reflectors: &[SwitchId], add_path: bool, seed: u64) -> Reflected {
        let empty = Network::new(Topology::default(), Delays::default(), seed);
        let mut fabric =
            Reflected { design, reflectors: reflectors.into(), add_path, network: empty };
        let switches = 0..fabric.design.nodes.len();
        let addresses = |it| [fabric.design.anchor(it), ipv6_loopback(it)].map(|it| it.addr());
        let topology = Topology {
            configs: switches.clone().map(|switch| fabric.config(switch)).collect(),
            loopbacks: switches.map(|switch| (switch, addresses(switch).into())).collect(),
            ..fabric.design.topology()
        };
        fabric.network = Network::new(topology, Delays::default(), seed);
        fabric.network.start_all();
        fabric.network.settle(QUIET).unwrap();
        fabric
    }

    /// Four leaves, with `more` prefixes behind the first, and three spines, of which two reflect.
    fn small(more: usize) -> Reflected {
        let mut design = with_prefixes(Design::two_tiers(3, 4, 1));
        design.nodes[0].networks.extend((100..).take(more).map(rack));
        Reflected::running(design, &[4, 5], true, 0)
    }

    fn config(&self, switch: SwitchId) -> Config {
        let mut config = self.design.config(switch);
        for downlink in config.neighbors.iter_mut().filter(|it| it.role == Role::Downlink) {
            downlink.export = Some(only_loopbacks());
        }
        for far in (0..self.design.nodes.len()).filter(|&far| far != switch) {
            let role = match [far, switch].map(|it| self.reflectors.contains(&it)) {
                [true, _] => Role::Reflector,
                [false, true] => Role::Client,
                [false, false] => continue,
            };
            let peer = Peer::Address(self.design.anchor(far).addr());
            config
                .neighbors
                .push(Neighbor { add_path: self.add_path, ..Neighbor::new(peer, role) });
        }
        config.neighbors.sort_by(|a, b| a.peer.cmp(&b.peer));
        config
    }

    fn reload(&mut self, switch: SwitchId) {
        self.network.change(Change::Reload(switch, Arc::new(self.config(switch)))).unwrap();
    }

    fn leaves(&self) -> Vec<SwitchId> {
        (0..self.design.nodes.len()).filter(|&it| self.design.nodes[it].tier == 0).collect()
    }

    /// Settles, and fails if at any step a packet from any leaf to these would not arrive.
    fn settle_without_loss(&mut self, prefixes: &[IpNet]) -> Activity {
        let leaves = self.leaves();
        let watch = |network: &Network, _| expect_delivery(network, &leaves, prefixes);
        self.network.settle_watching(QUIET, watch).unwrap()
    }

    fn change(&mut self, change: Change) -> &mut Reflected {
        self.network.change(change).unwrap();
        self
    }

    /// The UPDATEs that a switch has had from its reflectors.
    fn reflected_updates(&self, switch: SwitchId) -> u64 {
        let neighbors =
            self.network.speaker(switch).unwrap().report(self.network.now()).neighbors();
        let reflectors = neighbors.iter().filter(|it| it.role == Role::Reflector);
        reflectors
            .inspect(|it| assert_eq!(it.state, State::Established))
            .map(|it| it.counters.updates_received)
            .sum()
    }

    fn next_hops(&self, switch: SwitchId, to: IpNet) -> BTreeSet<IpAddr> {
        let report = self.network.speaker(switch).unwrap().report(self.network.now());
        let paths = report.explain(Lookup::Prefix(to)).map(|it| it.paths).unwrap_or_default();
        paths.iter().filter(|path| path.selected).filter_map(|path| path.next_hop).collect()
    }
}

fn expect_delivery(network: &Network, from: &[SwitchId], prefixes: &[IpNet]) {
    for &to in prefixes {
        let mut forwarding = Forwarding::towards(network, to);
        for &leaf in from {
            let fate = forwarding.fate(leaf);
            assert!(
                matches!(fate, Fate::Delivered { .. }),
                "n{leaf} to {to} is {fate:?} at {:?}",
                network.now()
            );
        }
    }
}

fn all_racks() -> Vec<IpNet> {
    (0..4).flat_map(|leaf| [rack(leaf), ipv6_rack(leaf)]).chain([rack(100), rack(299)]).collect()
}

#[test]
fn a_far_failure_sends_no_update_for_the_prefixes_and_costs_the_same_for_any_number() {
    let operations = [20, 2000].map(|prefixes| {
        let mut fabric = Reflected::small(prefixes);
        let before = (fabric.reflected_updates(1), fabric.network.kernel_operations(1));
        // The link is that to a reflector, whose session goes round it.
        fabric.change(Change::Cut(fabric.design.cable(0, 4))).network.settle(QUIET).unwrap();
        assert_eq!(fabric.reflected_updates(1), before.0);
        assert_eq!(fabric.network.kernel(1).lookup(rack(110)).len(), 2);
        fabric.network.kernel_operations(1) - before.1
    });
    assert_eq!(operations[0], operations[1]);
}

#[test]
fn a_reflector_stops_restarts_and_dies_and_no_packet_is_lost() {
    let stop = Exit::Stop { reason: "test".into() };
    let mut design = with_prefixes(Design::two_tiers(3, 6, 1));
    design.nodes[0].networks.extend((100..300).map(rack));
    for end in [Change::Exit(4, stop), Change::Exit(4, Exit::Restart), Change::PowerOff(4)] {
        let mut fabric = Reflected::running(design.clone(), &[4, 5], true, 0);
        for change in [end, Change::Start(4)] {
            let watch =
                |network: &Network, _| expect_delivery(network, &[0, 1, 2, 3], &all_racks());
            fabric.change(change).network.settle_watching(QUIET, watch).unwrap();
        }
        assert!(fabric.reflected_updates(1) > 0);
    }
}

#[test]
fn any_switches_restart_together_and_no_packet_is_lost() {
    for restarting in [&[1][..], &[0], &[6], &[4, 5], &[1, 4, 5], &[0, 1, 2, 3, 4, 5, 6]] {
        let mut fabric = Reflected::small(200);
        restarting.iter().for_each(|&switch| _ = fabric.change(Change::Kill(switch)));
        fabric.network.run_for(SETTLE_TIME);
        restarting.iter().for_each(|&switch| _ = fabric.change(Change::Start(switch)));
        fabric.settle_without_loss(&all_racks());
        let report = fabric.network.speaker(2).unwrap().report(fabric.network.now());
        let paths = report.explain(Lookup::Prefix(rack(0))).unwrap().paths;
        assert!(paths.iter().all(|path| path.selected), "after {restarting:?}: {paths:?}");
    }
}

#[test]
fn a_link_or_a_spine_that_returns_draws_no_packet_before_it_can_forward_it() {
    let mut two_tiers = Reflected::small(200);
    let link = two_tiers.design.cable(0, 6);
    for (down, up) in
        [(Change::Cut(link), Change::Mend(link)), (Change::PowerOff(6), Change::Start(6))]
    {
        two_tiers.change(down).network.settle(QUIET).unwrap();
        two_tiers.change(up).settle_without_loss(&all_racks());
    }
    let mut design = with_prefixes(Design::three_tiers(2, 2, 2, 1, false));
    design.nodes[0].networks.extend((100..300).map(rack));
    let mut three_tiers = Reflected::running(design, &[1, 3], true, 0);
    for switch in 4..three_tiers.design.nodes.len() {
        three_tiers.change(Change::PowerOff(switch)).network.settle(QUIET).unwrap();
        three_tiers.change(Change::Start(switch)).settle_without_loss(&all_racks());
    }
}

#[test]
fn a_drained_reflector_loses_its_traffic_and_sends_no_update() {
    let mut fabric = Reflected::small(200);
    let before = fabric.reflected_updates(1);
    for (drained, width) in [(true, 2), (false, 3)] {
        fabric
            .change(Change::Drain { switch: 4, neighbor: None, drained })
            .settle_without_loss(&all_racks());
        assert_eq!(fabric.network.kernel(1).lookup(rack(110)).len(), width);
    }
    assert_eq!(fabric.reflected_updates(1), before);
}

#[test]
fn add_path_shows_each_leaf_of_an_anycast_prefix_and_a_drain_moves_it() {
    let anycast = prefix("192.0.2.1/32");
    let mut design = with_prefixes(Design::two_tiers(2, 4, 1));
    (0..3).for_each(|leaf| design.nodes[leaf].networks.push(anycast));
    let loopbacks = |leaves: &[SwitchId]| {
        BTreeSet::from_iter(leaves.iter().map(|&it| design.anchor(it).addr()))
    };
    assert_eq!(
        Reflected::running(design.clone(), &[4, 5], false, 0).next_hops(3, anycast).len(),
        1
    );

    let mut fabric = Reflected::running(design.clone(), &[4, 5], true, 0);
    assert_eq!(fabric.next_hops(3, anycast), loopbacks(&[0, 1, 2]));
    fabric
        .change(Change::Drain { switch: 0, neighbor: None, drained: true })
        .settle_without_loss(&[anycast]);
    assert_eq!(fabric.next_hops(3, anycast), loopbacks(&[1, 2]));
    fabric.design.nodes[1].networks.pop();
    fabric.reload(1);
    fabric.network.settle(QUIET).unwrap();
    assert_eq!(fabric.next_hops(3, anycast), loopbacks(&[2]));
}

#[test]
fn random_fabrics_with_reflectors_end_as_their_twins_without() {
    expect_seeds_to_pass(run);
}

fn run(seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let mut design = with_prefixes(match random.bool() {
        true => Design::two_tiers(random.usize(2..5), random.usize(3..7), random.usize(1..3)),
        false => Design::three_tiers(random.usize(2..4), 2, 2, random.usize(1..3), random.bool()),
    });
    design.pace = *random.choice(&[Pace::default(), Pace { slice: 2, ..Pace::default() }]).unwrap();
    design.keepalives = true;
    // When a quarantine begins depends on timing, which differs between the two.
    let sides = design.nodes.iter_mut().flat_map(|node| &mut node.sides);
    sides.for_each(|side| side.settings.quarantine = false);
    let reflectors = random.choose_multiple(0..design.nodes.len(), 2);
    let mut fabric = Reflected::running(design.clone(), &reflectors, true, seed);
    let mut twin = Network::new(design.topology(), Delays::default(), seed);
    twin.start_all();
    let shared = Vec::from_iter((200..204).map(rack));
    for _ in 0..6 {
        for _ in 0..random.usize(..5) {
            change_both(&mut fabric, &mut twin, &shared, random);
            let pause = Duration::from_millis(*random.choice(&[0, 1, 150, 2000]).unwrap());
            fabric.network.run_for(pause);
            twin.run_for(pause);
        }
        for network in [&mut fabric.network, &mut twin] {
            network.settle(QUIET).unwrap();
        }
        compare(&fabric, &twin, &shared);
    }
}

fn change_both(fabric: &mut Reflected, twin: &mut Network, shared: &[IpNet], random: &mut Rng) {
    let (switch, cable) =
        (random.usize(..twin.switch_count()), random.usize(..fabric.design.cable_count()));
    let is_running = twin.speaker(switch).is_some() && fabric.network.speaker(switch).is_some();
    let changes = match random.u8(..10) {
        0 => vec![Change::Cut(cable)],
        1 => vec![Change::Silence(cable)],
        2 => (0..fabric.design.cable_count()).map(Change::Mend).collect(),
        3 => vec![Change::PowerOff(switch)],
        4 => (0..twin.switch_count()).map(Change::Start).collect(),
        5 if is_running => vec![Change::Kill(switch), Change::Start(switch)],
        6 if is_running => vec![Change::Drain { switch, neighbor: None, drained: random.bool() }],
        7 => vec![Change::Flush(switch)],
        _ => {
            let (leaf, prefix) =
                (random.choice(fabric.leaves()).unwrap(), *random.choice(shared).unwrap());
            let networks = &mut fabric.design.nodes[leaf].networks;
            match networks.iter().position(|&it| it == prefix) {
                Some(index) => _ = networks.remove(index),
                None => networks.push(prefix),
            }
            fabric.reload(leaf);
            return twin
                .change(Change::Reload(leaf, Arc::new(fabric.design.config(leaf))))
                .unwrap();
        }
    };
    for change in changes {
        fabric.change(change.clone());
        twin.change(change).unwrap();
    }
}

/// Switches that no reflector reaches have only what they hear from below.
fn compare(fabric: &Reflected, twin: &Network, shared: &[IpNet]) {
    let running = Vec::from_iter((0..twin.switch_count()).filter(|&it| twin.is_powered(it)));
    let arrives = |from, to| {
        matches!(
            Forwarding::towards(twin, fabric.design.anchor(to)).fate(from),
            Fate::Delivered { .. }
        )
    };
    let serves_all = |&reflector: &SwitchId| {
        running.iter().all(|&it| arrives(it, reflector) && arrives(reflector, it))
    };
    let has_reflector = fabric.reflectors.iter().filter(|&&it| twin.is_powered(it)).any(serves_all);
    let racks = fabric.leaves().into_iter().flat_map(|leaf| [rack(leaf), ipv6_rack(leaf)]);
    for to in racks.chain(shared.iter().copied()) {
        let [mut ours, mut theirs] = [&fabric.network, twin].map(|it| Forwarding::towards(it, to));
        for leaf in fabric.leaves().into_iter().filter(|&it| twin.is_powered(it)) {
            assert_ne!(ours.fate(leaf), Fate::Looped, "n{leaf} to {to}");
            let [found, wanted] = [&fabric.network, twin].map(|it| it.kernel(leaf).lookup(to));
            let why = || {
                fabric
                    .network
                    .speaker(leaf)
                    .unwrap()
                    .report(fabric.network.now())
                    .explain(Lookup::Prefix(to))
            };
            if has_reflector {
                assert_eq!(
                    (found, ours.fate(leaf)),
                    (wanted, theirs.fate(leaf)),
                    "n{leaf} to {to}: {:?}",
                    why()
                );
            }
        }
    }
}
