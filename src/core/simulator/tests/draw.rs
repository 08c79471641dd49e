//! Draws a random fabric: its shape, what hangs on it, its features and its speed.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::design::{Node, rack};
use super::*;
use crate::settings::{Aggregate, Budget, Chip, DefaultRoute, Driver, Pins, Steering};
use crate::types::{Asn, Pace};

const ANYCAST: &str = "192.0.2.0/24";
/// It covers every rack.
const AGGREGATE: &str = "10.64.0.0/15";
pub const ADAPTIVE_INTERVAL: Duration = Duration::from_millis(25);

pub struct Case {
    pub design: Design,
    pub delays: Delays,
    /// Those that switches may come to announce, withdraw or filter, and that packets are sent to.
    pub prefixes: Vec<IpNet>,
    /// Hosts that are cabled and configured, but whose daemon never runs.
    pub absent: Vec<SwitchId>,
}

fn one_in(random: &mut Rng, count: u8) -> bool {
    random.u8(..count) == 0
}

pub fn case(random: &mut Rng) -> Case {
    let mut design = shape(random);
    let switches = design.nodes.len();
    let has_pair = one_in(random, 6);
    if has_pair {
        add_internal_pair(random, &mut design);
    } else if one_in(random, 5) {
        design.favourite = Some(random.usize(..switches));
    }
    if one_in(random, 4) {
        add_external(random, &mut design);
    }
    let hosts = if one_in(random, 2) { add_hosts(random, &mut design) } else { Vec::new() };
    if !has_pair && random.bool() {
        let shared = Asn(65_000);
        hosts.iter().for_each(|&host| design.nodes[host].settings.asn = shared);
    }
    let absent = hosts.into_iter().filter(|_| one_in(random, 3)).collect();
    if one_in(random, 4) {
        design = design.numbered();
    }
    let prefixes = announce(random, &mut design);
    if one_in(random, 4) {
        add_aggregates(random, &mut design, switches);
    }
    if one_in(random, 3) {
        limit_prefixes(&mut design, &prefixes);
    }
    if one_in(random, 3) {
        design
            .nodes
            .iter_mut()
            .for_each(|node| node.settings.chip = random.bool().then(|| chip(random)));
    }
    if one_in(random, 3) {
        for node in &mut design.nodes {
            node.settings.steering = steering(random, node, &prefixes);
            for side in &mut node.sides {
                let speed = random.choice(["1G", "100G", "400G", "400G"]).unwrap();
                side.settings.bandwidth = speed.parse().ok();
            }
        }
    }
    vary_settings(random, &mut design);
    let delays = delays(random);
    if delays.link.max(delays.kernel) > SETTLE_TIME {
        double_restart_timers(&mut design);
    }
    Case { design, delays, prefixes, absent }
}

/// A restarted daemon removes what has not been announced again when its deferral ends. Where a
/// hop takes 300 ms, a whole fabric can need longer to resume than the short timers of a `Design`.
pub fn double_restart_timers(design: &mut Design) {
    for timers in design.nodes.iter_mut().filter_map(|it| it.settings.graceful_restart.as_mut()) {
        timers.restart_time *= 2;
        timers.stale_time *= 2;
        timers.selection_deferral *= 2;
    }
}

fn shape(random: &mut Rng) -> Design {
    let mut between = |least, most| random.usize(least..=most);
    match between(0, 5) {
        0 => Design::two_tiers(between(2, 4), between(2, 6), 1),
        1 => Design::two_tiers(between(1, 3), between(2, 4), between(2, 3)),
        2 => Design::three_tiers(between(2, 3), 2, 2, between(1, 2), false),
        3 => Design::three_tiers(2, between(1, 3), 2, between(2, 3), true),
        4 => Design::torus(between(2, 4), between(3, 4)),
        _ => {
            let (mut design, count) = (Design::default(), between(3, 12));
            for switch in 0..count {
                design.add(between(0, 2) as i8, 1);
                for _ in 0..between(1, 3).min(switch) {
                    design.join(switch, between(0, switch - 1));
                }
            }
            design
        }
    }
}

/// Up to `most` switches of the lowest tier.
fn leaves(random: &mut Rng, design: &Design, most: usize) -> Vec<SwitchId> {
    let is_switch = |node: &Node| (0..=2).contains(&node.tier);
    let lowest = design.nodes.iter().filter(|it| is_switch(it)).map(|node| node.tier).min();
    let leaves = (0..design.nodes.len()).filter(|&it| Some(design.nodes[it].tier) == lowest);
    let count = random.usize(1..=most);
    random.choose_multiple(leaves, count)
}

/// Two leaves come to share an ASN, with an iBGP session between them.
fn add_internal_pair(random: &mut Rng, design: &mut Design) {
    let [a, b] = leaves(random, design, 2)[..] else { return };
    let asn = design.nodes[a].settings.asn;
    design.nodes[b].settings.asn = asn;
    design.join(a, b);
    for side in design.nodes[a].sides.iter_mut().filter(|side| side.far == b) {
        side.settings.remote_asn = Some(asn);
    }
    for side in design.nodes[b].sides.iter_mut().filter(|side| side.far == a) {
        side.settings.remote_asn = Some(asn);
    }
    // A drained path has no local preference in iBGP, and then several outcomes can be stable.
    let sides = design.nodes.iter_mut().flat_map(|node| &mut node.sides);
    for side in sides.filter(|side| side.settings.remote_asn.is_some()) {
        side.import.local_pref = Some(100);
    }
}

/// A router outside the fabric, on one or two borders.
fn add_external(random: &mut Rng, design: &mut Design) {
    let external = design.add(9, 1)[0];
    design.nodes[external].networks.push(prefix("0.0.0.0/0"));
    for border in leaves(random, design, 2) {
        design.join(border, external);
        design.last_sides().into_iter().for_each(|side| side.settings.role = Role::External);
    }
}

/// Hosts on one or two leaves each. Most are kept from transit, and some get only a default route.
fn add_hosts(random: &mut Rng, design: &mut Design) -> Vec<SwitchId> {
    let hosts = design.add(-1, random.usize(1..=3));
    for &host in &hosts {
        let transit = one_in(random, 5);
        let default_only = !transit && one_in(random, 3);
        let dynamic = random.bool();
        for leaf in leaves(random, design, 2) {
            design.join(leaf, host);
            let [side, _] = design.last_sides();
            (side.settings.transit, side.dynamic) = (transit, dynamic);
            (side.settings.default_originate, side.export.reject_all) =
                (default_only.then_some(DefaultRoute::ALWAYS), default_only);
        }
    }
    hosts
}

/// Gives the switches their networks, and returns the prefixes of [`Case::prefixes`].
fn announce(random: &mut Rng, design: &mut Design) -> Vec<IpNet> {
    let count = design.nodes.len();
    let mut prefixes = vec![prefix(ANYCAST), prefix("0.0.0.0/0"), prefix("fd00::/64")];
    if !one_in(random, 4) {
        for switch in (0..count).filter(|_| !one_in(random, 5)) {
            let anchor = design.anchor(switch);
            design.nodes[switch].networks.push(anchor);
        }
    }
    for &prefix in &prefixes {
        for _ in 0..random.usize(..3) {
            design.nodes[random.usize(..count)].networks.push(prefix);
        }
    }
    let (followed, all_leaves) = (random.choose_multiple(0..count, 3), one_in(random, 3));
    for (switch, node) in design.nodes.iter_mut().enumerate() {
        if followed.contains(&switch) || all_leaves && node.tier <= 0 {
            node.networks.push(rack(switch));
        }
    }
    prefixes.extend(followed.iter().copied().map(rack));
    // An anchor that can be filtered, refused or announced elsewhere parts from its prefixes.
    if one_in(random, 5) {
        prefixes.push(design.anchor(followed[0]));
    }
    // Enough that their group is changed, where a few routes would be moved.
    if one_in(random, 6) {
        let many = prefix("172.16.0.0/19").subnets(24).unwrap();
        design.nodes[random.usize(..count)].networks.extend(many);
        prefixes.extend(["172.16.0.0/24", "172.16.9.0/24"].map(prefix));
    }
    prefixes
}

fn add_aggregates(random: &mut Rng, design: &mut Design, switches: usize) {
    let aggregate = Aggregate { prefix: prefix(AGGREGATE), summary_only: random.bool() };
    let count = random.usize(1..=3);
    for switch in random.choose_multiple(0..switches, count) {
        design.nodes[switch].settings.aggregates.push(aggregate);
    }
}

/// Allows each downlink as many prefixes as can be originated below it, and no room for detours.
fn limit_prefixes(design: &mut Design, movable: &[IpNet]) {
    let limit = |design: &Design, top: SwitchId| {
        let (mut below, mut next) = (BTreeSet::new(), vec![top]);
        while let Some(switch) = next.pop() {
            if below.insert(switch) {
                for side in &design.nodes[switch].sides {
                    match side.settings.role {
                        Role::Downlink | Role::Lateral => next.push(side.far),
                        Role::Uplink | Role::Global => {}
                        // Anything can come back in from there.
                        Role::External | Role::Reflector | Role::Client => return None,
                    }
                }
            }
        }
        let networks = below.iter().flat_map(|&switch| &design.nodes[switch].networks);
        Some(BTreeSet::from_iter(networks.chain(movable).chain([&prefix(AGGREGATE)])).len())
    };
    let limits: Vec<_> = (0..design.nodes.len()).map(|switch| limit(design, switch)).collect();
    let sides = design.nodes.iter_mut().flat_map(|node| &mut node.sides);
    for side in sides.filter(|side| side.settings.role == Role::Downlink) {
        side.settings.max_prefixes = limits[side.far];
    }
}

/// Of an old release or a new one. Some have room for only a few groups.
pub fn chip(random: &mut Rng) -> Chip {
    let driver = Driver::Fpm {
        address: ([127, 0, 0, 1], 2620).into(),
        database: None,
        groups: !one_in(random, 3),
        ipv6_next_hops: one_in(random, 4),
    };
    let budget = if one_in(random, 4) { Budget { groups: 8, members: 64 } } else { Chip::BUDGET };
    Chip { driver, budget, width: Chip::WIDTH, timeout: Some(Chip::TIMEOUT) }
}

pub fn steering(random: &mut Rng, node: &Node, prefixes: &[IpNet]) -> Steering {
    let mut steering = Steering { weighted_ecmp: random.bool(), ..Steering::default() };
    match random.u8(..6) {
        _ if node.settings.chip.is_some() => {}
        0 => steering.resilient_buckets = Some(64),
        1 => steering.adaptive_interval = Some(ADAPTIVE_INTERVAL),
        _ => {}
    }
    if one_in(random, 12) {
        steering.capacity_floor.next_hops = Some(2);
    }
    if one_in(random, 4) {
        let fixed = || node.sides.iter().filter(|side| !side.dynamic).map(|side| side.name());
        let mut via = BTreeMap::new();
        for &to in random.choose_multiple(prefixes.iter(), 3) {
            let width = random.usize(1..=2);
            let names = random.choose_multiple(fixed(), width).into_iter().collect();
            via.insert(packets::destination(to).into(), names);
        }
        steering.pins.push(Pins { from: Vec::new(), via });
    }
    steering
}

pub fn vary_settings(random: &mut Rng, design: &mut Design) {
    let count = design.nodes.len();
    design.keepalives = one_in(random, 5);
    design.slow_replace = one_in(random, 8);
    if random.bool() {
        let mut size = || random.choice([1, 1, 2, 3, 8, 32]).unwrap();
        design.pace = Pace { slice: size(), batch: size(), clock: None };
    }
    design.largest_write = one_in(random, 4).then(|| random.usize(7..200));
    let plain = if one_in(random, 4) { count.div_ceil(4) } else { 0 };
    for switch in random.choose_multiple(0..count, plain) {
        design.nodes[switch].settings.offer_rules = false;
    }
    for settings in design.nodes.iter_mut().map(|node| &mut node.settings) {
        match random.u8(..32) {
            0 => settings.graceful_restart = None,
            1 => settings.kernel.max_groups = 2,
            2 => settings.settle_time = Duration::from_millis(random.u64(1..400)),
            3 => settings.anchor = Some(false),
            _ => {}
        }
    }
}

/// In a quarter of the cases, something takes longer than the settle time.
fn delays(random: &mut Rng) -> Delays {
    let mut delays = Delays::default();
    match random.u8(..12) {
        0 | 1 => delays.link = SETTLE_TIME * 3,
        2 => (delays.kernel, delays.daemon) = (SETTLE_TIME * 2, SETTLE_TIME / 2),
        3 => delays.link = SETTLE_TIME / 3,
        4 => delays.kernel = SETTLE_TIME / 5,
        5 => delays.daemon = SETTLE_TIME / 5,
        _ => {}
    }
    delays
}
