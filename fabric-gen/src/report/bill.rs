//! What has to be bought: switches, cables and optics.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::model::{Fabric, Far, Node, Port, Role, Speed, Tier};

#[derive(Serialize)]
pub struct Line {
    /// `Switches`, `Cables` or `Optics`.
    section: &'static str,
    item: String,
    count: usize,
}

fn noun(tier: Tier) -> String {
    tier.to_string().replace("super", "super-")
}

fn at_speed(megabits: Option<u64>) -> String {
    megabits.map(|megabits| format!(", {}", Speed { megabits })).unwrap_or_default()
}

/// A cable is one link, so a broken-out port has several. An optic fills one cage.
pub fn of(fabric: &Fabric) -> Vec<Line> {
    let (mut switches, mut cables, mut optics) =
        (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    let mut nics: BTreeMap<Option<u64>, usize> = BTreeMap::new();
    for (id, node) in fabric.nodes.iter().enumerate().filter(|(_, node)| node.is_switch()) {
        let cages = cages(node);
        let (count, most_cages) = switches.entry(node.tier).or_insert((0, 0));
        (*count, *most_cages) = (*count + 1, cages.values().sum::<usize>().max(*most_cages));
        cages.into_iter().for_each(|(optic, count)| *optics.entry(optic).or_insert(0) += count);
        for port in &node.ports {
            let megabits = port.speed.map(|speed| speed.megabits);
            let far_tier = match port.far {
                Far::Node(far) if (fabric.nodes[far.node].tier, far.node) > (node.tier, id) => {
                    continue;
                }
                Far::Node(far) => fabric.nodes[far.node].tier,
                Far::Server(_) => Tier::Host,
                Far::External(_) => Tier::External,
            };
            *cables.entry((far_tier, node.tier, megabits)).or_insert(0) += 1;
            *nics.entry(megabits).or_default() += usize::from(far_tier == Tier::Host);
        }
    }
    let line = |section, item, count| Line { section, item, count };
    let switches = switches.into_iter().map(|(tier, (count, cages))| {
        line("Switches", format!("{}, with up to {cages} cages in use", noun(tier)), count)
    });
    let cables = cables.into_iter().map(|((far, near, speed), count)| {
        line("Cables", format!("{} to {}{}", noun(far), noun(near), at_speed(speed)), count)
    });
    let optics = optics.into_iter().map(|((speed, ports), count): (Optic, _)| {
        let shape = match (ports, speed) {
            (1, _) => at_speed(speed),
            (_, Some(megabits)) => format!(
                ", {} as {ports} x {}",
                Speed { megabits: megabits * ports as u64 },
                Speed { megabits }
            ),
            (_, None) => format!(", broken out in {ports}"),
        };
        line("Optics", format!("in a switch{shape}"), count)
    });
    let nics = nics.into_iter().filter(|&(_, count)| count > 0);
    let nics =
        nics.map(|(speed, count)| line("Optics", format!("in a NIC{}", at_speed(speed)), count));
    switches.chain(cables).chain(optics).chain(nics).collect()
}

/// The speed of its ports, and how many they are.
type Optic = (Option<u64>, usize);

/// `swp1s0` and `swp1s1` are in the cage `swp1`.
fn cage_of(port: &Port) -> &str {
    let stem = port.name.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix('s');
    stem.filter(|stem| stem.starts_with("swp")).unwrap_or(&port.name)
}

fn cages(node: &Node) -> BTreeMap<Optic, usize> {
    let mut alike: BTreeMap<_, Vec<&Port>> = BTreeMap::new();
    for port in &node.ports {
        // An external router has a cage to itself.
        let breakout = match port.role {
            Role::Downlink => node.breakout[0],
            Role::Uplink | Role::Lateral | Role::Global => node.breakout[1],
            Role::External => None,
        };
        alike
            .entry((port.role, port.speed.map(|speed| speed.megabits), breakout))
            .or_default()
            .push(port);
    }
    let mut cages = BTreeMap::new();
    for ((_, speed, breakout), ports) in alike {
        let named = BTreeSet::from_iter(ports.iter().map(|port| cage_of(port))).len();
        let (in_a_cage, count) = match breakout {
            Some(breakout) => (breakout as usize, ports.len().div_ceil(breakout as usize)),
            None => (ports.len().div_ceil(named), named),
        };
        *cages.entry((speed, in_a_cage)).or_default() += count;
    }
    cages
}
