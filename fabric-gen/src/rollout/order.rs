//! The order in which the machines take their new configs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::model::{Fabric, Machine, Tier};

/// A tier changes in this many parts at most, so that the others carry its traffic meanwhile.
pub const PARTS: u32 = 4;

/// Capacity is added before any is taken away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Undrain,
    Change,
    Drain,
}

/// Within a phase, from the top tier down to the servers. The first stage is a single machine.
pub fn stages(fabric: &Fabric, changing: &[(Machine, Phase)]) -> Vec<Vec<Machine>> {
    let mut stages: BTreeMap<_, Vec<Machine>> = BTreeMap::new();
    for &(machine, phase) in changing {
        let (tier, part) = match machine {
            Machine::Node(id) => {
                let (tier, place) = (fabric.nodes[id].tier, fabric.nodes[id].place);
                // Switches that stand in for each other differ in one of these numbers.
                let numbers = [Some(place.index), place.group, place.plane];
                (tier, numbers.into_iter().flatten().map(|number| number - 1).sum::<u32>() % PARTS)
            }
            Machine::Server(_) => (Tier::Host, 0),
        };
        stages.entry((phase, Reverse(tier), part)).or_default().push(machine);
    }
    let mut stages: Vec<_> = stages.into_values().collect();
    if let Some(first) = stages.first_mut().filter(|first| first.len() > 1) {
        let rest = first.split_off(1);
        stages.insert(1, rest);
    }
    stages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_node_goes_first_drains_go_last_and_no_pod_changes_both_its_spines() {
        let intent = "{name: t, pods: 3, leaves: 1, spines: 2, superspines: 1}";
        let fabric = crate::load::parse(intent, "t.yaml".as_ref()).unwrap();
        let phase = |name: &str| match name {
            "g1-superspine1" => Some(Phase::Drain),
            "p3-leaf1" => Some(Phase::Change),
            _ => name.contains("-spine").then_some(Phase::Change),
        };
        let nodes = fabric.nodes.iter().enumerate();
        let changing: Vec<_> =
            nodes.filter_map(|(id, node)| Some((Machine::Node(id), phase(&node.name)?))).collect();
        let names = |stage: Vec<Machine>| {
            stage.iter().map(|&it| fabric.name_of(it)).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(
            stages(&fabric, &changing).into_iter().map(names).collect::<Vec<_>>(),
            [
                "p1-spine1",
                "p2-spine1 p3-spine1",
                "p1-spine2 p2-spine2 p3-spine2",
                "p3-leaf1",
                "g1-superspine1"
            ]
        );
    }
}
