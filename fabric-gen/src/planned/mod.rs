//! Planned paths: gives each known flow a path of its own, as far as the links allow.
//!
//! First each flow gets a spine, with an eye on the room above it. Then those between pods get a
//! super-spine of that spine's group. Both steps are a `coloring`. The result is plain host routes,
//! so flows to one receiver that meet at a switch go on together.

mod cabling;
mod coloring;
mod files;
mod ways;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use self::cabling::Cabling;
use self::coloring::{CableId, Color, Coloring, Demand, FULL, Level, Placement, Vertex};
pub(crate) use self::files::{MAX_PLANNED_FLOWS, read, with_rates};
use self::ways::Ways;
use crate::model::{End, Exits, Fabric, NodeId, PlannedFlow, PlannedPaths, Tier};

/// What a fabric needs for it.
pub fn check(fabric: &Fabric) -> Result<(), String> {
    match fabric.is_clos() && !fabric.servers.is_empty() {
        true => Ok(()),
        false => Err("planned paths need a fabric of leaves and spines, with `hosts` that are not dual-homed".into()),
    }
}

/// Plans round the `avoided` links, and moves as few flows as it can from where `before` has them.
pub fn plan(
    fabric: &Fabric,
    flows: Vec<PlannedFlow>,
    avoided: &HashSet<End>,
    before: &Exits,
) -> PlannedPaths {
    let cabling = Cabling::new(fabric, avoided);
    let crossing = Vec::from_iter(flows.iter().copied().filter(|it| it.from_leaf != it.to.node));
    let (exits, bound) = Planner::run(fabric, &cabling, &crossing, before);
    let [old, mut new] = [before, &exits].map(|it| Ways::new(&cabling, &crossing, it));
    // The search is not exhaustive. So no flow moves for a plan that is merely different, and the
    // plan that stands is one that planning again would leave alone.
    let kept = old.without_those_unplanned_in(&new);
    if kept.can_stand_in_for(&new) && kept.job_levels() <= new.job_levels() {
        new = kept;
    }
    while new.highest_level() > bound {
        let (exits, _) = Planner::run(fabric, &cabling, &crossing, &new.exits());
        let next = Ways::new(&cabling, &crossing, &exits);
        if next.job_levels() >= new.job_levels() {
            break;
        }
        new = next;
    }
    let [slowest, bound] = [new.highest_level(), bound].map(|it| FULL as f64 / it as f64);
    let (moved, unplanned) = (new.moved_from(&old), new.unplanned());
    PlannedPaths { flows, exits: new.exits(), slowest, bound, moved, unplanned }
}

/// The part of a flow that lies between two switches of one tier.
struct Leg {
    from: NodeId,
    until: NodeId,
    flow: PlannedFlow,
}

/// Whose uplinks a vertex is made of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Switch(NodeId),
    /// All the spines of the pod with this plane and number. Their own numbers are the colors.
    Pod(Option<u32>, Option<u32>),
}

/// Those that some demand has.
struct Vertices {
    all: Vec<Vertex>,
    /// Of the way up. The next is the way down.
    by_owner: HashMap<Owner, usize>,
}

impl Vertices {
    /// `uplinks` has the cables that work, each with its color.
    fn of(&mut self, owner: Owner, uplinks: impl FnOnce() -> Vec<(Color, CableId)>) -> usize {
        *self.by_owner.entry(owner).or_insert_with(|| {
            let mut up = Vertex::new();
            for (color, cable) in uplinks() {
                up.resize(up.len().max(color + 1), Vec::new());
                up[color].push(cable);
            }
            let down = up.iter().map(|cables| cables.iter().map(|it| it + 1).collect()).collect();
            self.all.extend([up, down]);
            self.all.len() - 2
        })
    }
}

struct Planner<'a> {
    fabric: &'a Fabric,
    cabling: &'a Cabling<'a>,
    before: &'a Exits,
    job_levels: Vec<Level>,
    exits: Exits,
}

impl Planner<'_> {
    /// Returns a plan, and a level that no plan stays below.
    fn run(
        fabric: &Fabric,
        cabling: &Cabling,
        flows: &[PlannedFlow],
        before: &Exits,
    ) -> (Exits, Level) {
        let job_levels = vec![FULL; flows.iter().map(|flow| flow.job + 1).max().unwrap_or(0)];
        let mut planner = Planner { fabric, cabling, before, job_levels, exits: Exits::new() };
        let between_leaves =
            flows.iter().map(|&flow| Leg { from: flow.from_leaf, until: flow.to.node, flow });
        let (between_pods, bound) = planner.choose(between_leaves);
        planner.choose(between_pods.into_iter());
        (planner.exits, bound)
    }

    /// Gives each leg a switch of the tier above. Returns the legs that are left for the tier above
    /// that, and a level that no choice stays below.
    fn choose(&mut self, legs: impl Iterator<Item = Leg>) -> (Vec<Leg>, Level) {
        let mut merged = BTreeMap::<_, Leg>::new();
        for leg in legs {
            let megabits = leg.flow.megabits;
            merged
                .entry((leg.from, leg.flow.to))
                .and_modify(|it| it.flow.megabits += megabits)
                .or_insert(leg);
        }
        let mut vertices = Vertices { all: Vec::new(), by_owner: HashMap::new() };
        let mut dead_ends = HashMap::new();
        let demands = Vec::from_iter(
            merged.values().map(|leg| self.demand(leg, &mut vertices, &mut dead_ends)),
        );
        let coloring =
            Coloring::new(&self.cabling.speeds, &vertices.all, &demands, &mut self.job_levels);
        let (bound, mut onward) = (coloring.bound(), Vec::new());
        for (Leg { flow, .. }, placement) in merged.into_values().zip(coloring.solve()) {
            let Some(Placement { cables: [Some(up), Some(down), ..], .. }) = placement else {
                continue;
            };
            for cable in [up, down].into_iter().filter(|&it| self.cabling.needs_exit(it)) {
                let End { node, port } = self.cabling.start(cable);
                self.exits.entry((node, flow.to)).or_insert(port);
            }
            let (from, until) = (self.cabling.far_switch(up), self.cabling.start(down).node);
            onward.extend((from != until).then_some(Leg { from, until, flow }));
        }
        (onward, bound)
    }

    /// `dead_ends` keeps what [`Planner::dead_ends`] has found for each pair of pods.
    fn demand(
        &self,
        leg: &Leg,
        vertices: &mut Vertices,
        dead_ends: &mut HashMap<[Owner; 2], Vec<Color>>,
    ) -> Demand {
        let (cabling, ends, to) = (self.cabling, [leg.from, leg.until], leg.flow.to);
        let colored = |cable| (cabling.color(cabling.far_switch(cable)), cable);
        let [out, back] = ends
            .map(|it| vertices.of(Owner::Switch(it), || self.uplinks(it).map(colored).collect()));
        let mut demand = Demand {
            megabits: leg.flow.megabits,
            job: leg.flow.job,
            vertices: vec![out, back + 1],
            excluded: Vec::new(),
            before: None,
        };
        let pods = ends.map(|it| self.pod_above(it));
        if pods[0] != pods[1] {
            let of_spine =
                |spine| self.uplinks(spine).map(move |cable| (cabling.color(spine), cable));
            let [out, back] = [0, 1].map(|it| {
                vertices.of(pods[it], || self.spines(ends[it]).flat_map(of_spine).collect())
            });
            demand.vertices.extend([out, back + 1]);
            demand
                .excluded
                .clone_from(dead_ends.entry(pods).or_insert_with(|| self.dead_ends(ends)));
        }
        demand.before = cabling.way_up(self.before, leg.from, to).map(|up| {
            let upper = cabling.far_switch(up);
            let cables = match self.fabric.nodes[leg.from].tier {
                Tier::Leaf => cabling.follow(self.before, leg.from, to),
                _ => [Some(up), cabling.way_down(self.before, upper, leg.until, to), None, None],
            };
            Placement { color: cabling.color(upper), cables }
        });
        demand
    }

    fn uplinks(&self, switch: NodeId) -> impl Iterator<Item = CableId> {
        self.cabling.uplinks[switch].iter().copied().filter(|&it| self.cabling.is_usable[it])
    }

    /// Those that the leaf is cabled to, whether or not that works.
    fn spines(&self, leaf: NodeId) -> impl Iterator<Item = NodeId> {
        let all = self.cabling.uplinks[leaf].iter().map(|&it| self.cabling.far_switch(it));
        BTreeSet::from_iter(all).into_iter()
    }

    /// It is the same for two switches that one tier joins.
    fn pod_above(&self, switch: NodeId) -> Owner {
        let upper = self.cabling.uplinks[switch]
            .first()
            .map(|&it| &self.fabric.nodes[self.cabling.far_switch(it)]);
        let pod = upper.filter(|it| it.tier == Tier::Spine).and_then(|it| it.place.pod);
        Owner::Pod(self.fabric.nodes[switch].place.plane, pod)
    }

    /// The colors whose spines above these two leaves have no super-spine left in common.
    fn dead_ends(&self, [from, until]: [NodeId; 2]) -> Vec<Color> {
        let cabling = self.cabling;
        let reached =
            |spine| HashSet::<_>::from_iter(self.uplinks(spine).map(|it| cabling.far_switch(it)));
        let is_joined = |&near: &NodeId| {
            cabling
                .above(until, cabling.color(near))
                .is_some_and(|far| !reached(near).is_disjoint(&reached(far)))
        };
        self.spines(from).filter(|it| !is_joined(it)).map(|it| cabling.color(it)).collect()
    }
}
