//! The routes that a node must have, whichever daemons the fabric runs.
//!
//! Only what every daemon promises is expected: the shortest paths that never go up again after
//! going down. Detours may add to those, and are no finding.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use fabric_core::types::Family;
use ipnet::IpNet;

use crate::model::{End, Fabric, Far, NodeId, Role, State, Tier};

pub struct Expected<'a> {
    fabric: &'a Fabric,
    /// For each node, its ports that are in `fabric.links`, and where they lead.
    cables: Vec<Vec<(usize, NodeId)>>,
    origins: BTreeMap<IpNet, Vec<NodeId>>,
    /// By plane and pod.
    summaries: HashMap<(Option<u32>, Option<u32>), &'a [IpNet]>,
}

/// The fewest hops to a node, and the ports that such paths start on.
#[derive(Clone)]
struct Way {
    hops: u32,
    ports: BTreeSet<usize>,
}

#[derive(Clone, Copy)]
struct Rules {
    valleys: bool,
    through_drained: bool,
}

/// How far a path has come.
#[derive(Clone, Copy)]
enum Stage {
    Rising,
    OneGlobalHop,
    TwoGlobalHops,
    Descended,
}

impl Stage {
    /// None if it cannot take a port with this role.
    fn after(self, role: Role) -> Option<Stage> {
        match (self, role) {
            (_, Role::Downlink) => Some(Stage::Descended),
            (_, Role::Lateral | Role::External) | (Stage::Rising, Role::Uplink) => Some(self),
            (Stage::Rising, Role::Global) => Some(Stage::OneGlobalHop),
            (Stage::OneGlobalHop, Role::Global) => Some(Stage::TwoGlobalHops),
            (_, Role::Uplink | Role::Global) => None,
        }
    }
}

impl<'a> Expected<'a> {
    pub fn new(fabric: &'a Fabric) -> Self {
        let mut expected = Expected {
            fabric,
            cables: vec![Vec::new(); fabric.nodes.len()],
            origins: BTreeMap::new(),
            summaries: HashMap::new(),
        };
        // A tenant's hosts and routers are no part of the underlay.
        for link in fabric.links.iter().filter(|link| fabric.port(link.a).tenant.is_none()) {
            expected.cables[link.a.node].push((link.a.port, link.b.node));
            expected.cables[link.b.node].push((link.b.port, link.a.node));
        }
        for (id, node) in fabric.nodes.iter().enumerate() {
            for prefix in node.announced().chain(node.summaries.iter().copied()) {
                expected.origins.entry(prefix).or_default().push(id);
            }
            if !node.summaries.is_empty() {
                expected.summaries.insert((node.place.plane, node.place.pod), &node.summaries);
            }
        }
        expected
    }

    /// Each prefix that `from` must have a route to, with the ports that the route must include.
    pub fn routes(&self, from: NodeId) -> BTreeMap<IpNet, BTreeSet<usize>> {
        let [reachable, preferred, shortest] =
            [(false, true), (false, false), (true, false)].map(|(valleys, through_drained)| {
                self.search(from, Rules { valleys, through_drained })
            });
        let mut routes = BTreeMap::new();
        for (prefix, origins) in self.origins.iter().filter(|(_, origins)| !origins.contains(&from))
        {
            let origins =
                || origins.iter().copied().filter(|&origin| !self.is_hidden(prefix, origin, from));
            if origins().all(|origin| reachable[origin].is_none()) {
                continue;
            }
            let live =
                || origins().filter(|&origin| self.fabric.nodes[origin].state == State::Live);
            let fewest = live().filter_map(|origin| Some(shortest[origin].as_ref()?.hops)).min();
            let best = live()
                .filter_map(|origin| preferred[origin].as_ref())
                .filter(|way| Some(way.hops) == fewest);
            routes.insert(*prefix, best.flat_map(|way| &way.ports).copied().collect());
        }
        routes
    }

    /// What the external routers may announce, by the border that would take it.
    pub fn external_prefixes(&self) -> Vec<(NodeId, IpNet)> {
        let accepted = |end: End| {
            let port = self.fabric.port(end);
            let (Far::External(index), None) = (port.far, port.tenant) else { return None };
            let carried = |prefix: &&IpNet| {
                let mut families = port.addresses.iter().map(Family::of);
                port.addresses.is_empty() || families.any(|family| family == Family::of(prefix))
            };
            Some(
                self.fabric.externals[index]
                    .accept
                    .iter()
                    .filter(carried)
                    .map(move |&it| (end.node, it)),
            )
        };
        self.fabric.ends().filter_map(accepted).flatten().collect()
    }

    /// Whether `from` has a path to each node.
    pub fn reachable(&self, from: NodeId) -> Vec<bool> {
        let ways = self.search(from, Rules { valleys: false, through_drained: true });
        ways.iter().map(Option::is_some).collect()
    }

    /// Outside its pod, a summary stands in for a rack.
    fn is_hidden(&self, prefix: &IpNet, origin: NodeId, from: NodeId) -> bool {
        let [origin, from] = [origin, from].map(|id| self.fabric.nodes[id].place);
        let summaries =
            self.summaries.get(&(origin.plane, origin.pod)).copied().unwrap_or_default();
        origin.pod != from.pod
            && summaries.iter().any(|summary| summary != prefix && summary.contains(prefix))
    }

    /// Breadth first, over each node once for each [`Stage`].
    fn search(&self, from: NodeId, rules: Rules) -> Vec<Option<Way>> {
        let nodes = &self.fabric.nodes;
        let mut ways: Vec<[Option<Way>; 4]> = vec![Default::default(); nodes.len()];
        ways[from][0] = Some(Way { hops: 0, ports: BTreeSet::new() });
        let mut queue = VecDeque::from([(from, Stage::Rising)]);
        while let Some((near, stage)) = queue.pop_front() {
            let Some(here) = ways[near][stage as usize].clone() else { continue };
            for &(port, far) in &self.cables[near] {
                let role = nodes[near].ports[port].role;
                let is_avoided = !rules.through_drained && nodes[near].ports[port].is_drained;
                let next = if rules.valleys { Some(stage) } else { stage.after(role) };
                let Some(stage) = next.filter(|_| !is_avoided) else { continue };
                let way = ways[far][stage as usize].get_or_insert_with(|| {
                    let open = rules.through_drained || nodes[far].state == State::Live;
                    if open && nodes[far].tier != Tier::Host {
                        queue.push_back((far, stage));
                    }
                    Way { hops: here.hops + 1, ports: BTreeSet::new() }
                });
                if way.hops == here.hops + 1 {
                    way.ports
                        .extend(here.ports.iter().copied().chain((near == from).then_some(port)));
                }
            }
        }
        ways.into_iter().map(|all| all.into_iter().flatten().min_by_key(|way| way.hops)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ports that `from` must use, or None if it need not have the route.
    fn ports(intent: &str, from: &str, prefix: &str) -> Option<String> {
        let fabric = crate::load::parse(&format!("name: t\n{intent}"), "t.yaml".as_ref()).unwrap();
        let from = fabric.find(from).unwrap();
        let ports = Expected::new(&fabric).routes(from).remove(&prefix.parse().unwrap())?;
        Some(
            ports
                .iter()
                .map(|&port| &*fabric.nodes[from].ports[port].name)
                .collect::<Vec<_>>()
                .join(" "),
        )
    }

    #[test]
    fn leaves_use_every_live_spine_and_spines_need_no_valley() {
        let intent = "spines: 3\nleaves: 2\nnodes: {spine2: {state: drained}}";
        assert_eq!(ports(intent, "leaf1", "10.64.1.0/24").unwrap(), "up1 up3");
        assert_eq!(ports(intent, "leaf1", "10.0.0.4/32").unwrap(), "");
        assert_eq!(ports(intent, "spine1", "10.0.0.6/32"), None);
    }

    #[test]
    fn a_summary_stands_in_for_another_pods_racks() {
        let intent = "pods: 2\nleaves: 2\nspines: 2\nsuperspines: 1\nsummaries: true";
        assert_eq!(ports(intent, "p1-leaf1", "10.64.1.0/24").unwrap(), "up1 up2");
        assert_eq!(ports(intent, "p2-leaf1", "10.64.1.0/24"), None);
        assert_eq!(ports(intent, "p2-leaf1", "10.64.0.0/18").unwrap(), "up1 up2");
    }
}
