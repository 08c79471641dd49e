//! The dimensions of a Clos, its capacity, and the numbering that follows from them.
//!
//! Positions here count from 0. The formulas are a promise: changing one renumbers every fabric.

use std::borrow::Cow;
use std::collections::HashSet;

use fabricbgpd::ports::Ports;
use fabricbgpd::yaml::{At, Problem, ShortOr, Text};

use super::{Checked, MAX_CABLES, MAX_SWITCHES};
use crate::intent::{Addressing, Count, Intent, Layer, Switches};
use crate::model::{Place, Speed, Tier};

/// The capacity of a dimension whose ports are not named.
const DEFAULT_CAPACITY: u32 = 64;
const DEFAULT_PLANES: u32 = 4;
const DEFAULT_RAILS: u32 = 8;
/// Pods that share spines divide the spines' ports into this many shares.
const DEFAULT_SHARES: u32 = 8;

/// One side of a tier's ports.
#[derive(Clone, Copy)]
pub struct PortList<'a> {
    pub key: &'static str,
    pub named: Option<&'a At<Text<Ports>>>,
}

impl<'a> PortList<'a> {
    pub fn names(self) -> Option<&'a [String]> {
        self.named.map(|ports| ports.0.names())
    }

    pub fn len(self) -> Option<u32> {
        self.names().map(|names| names.len() as u32)
    }

    /// The position has passed [`Self::require`].
    pub fn name(self, position: u32) -> Cow<'a, str> {
        match self.names() {
            Some(names) => Cow::Borrowed(&names[position as usize]),
            None => Cow::Owned(format!("{}{}", self.key, position + 1)),
        }
    }

    pub fn require(self, who: &str, needed: u64, what_for: &str) -> Checked<()> {
        match self.named.zip(self.len()) {
            Some((ports, len)) if u64::from(len) < needed => Err(ports.problem(format!(
                "{who} needs {needed} ports {what_for}, but \"{}: {}\" has {len}",
                self.key, ports.0
            ))),
            _ => Ok(()),
        }
    }
}

/// One tier.
#[derive(Clone, Copy)]
pub struct Level<'a> {
    /// Per pod, plane or group. 0 when the fabric has no such tier.
    pub count: At<u32>,
    pub down: PortList<'a>,
    pub up: PortList<'a>,
    /// Parallel cables to each switch above.
    pub links: u32,
    pub speed: Option<Speed>,
    pub layer: Layer<'a>,
}

impl<'a> Level<'a> {
    fn counted(count: At<u32>) -> Self {
        let [down, up] = ["down", "up"].map(|key| PortList { key, named: None });
        Level { count, down, up, links: 1, speed: None, layer: Layer::default() }
    }

    fn of(written: Option<&'a At<ShortOr<Count, Switches>>>) -> Self {
        let Some(written) = written else { return Level::counted(0.into()) };
        let here = |value| At { value, line: written.line };
        match &written.value {
            ShortOr::Short(count) => Level::counted(here(count.0)),
            ShortOr::Full(full) => Level {
                count: full.count.map_or(here(0), number),
                down: PortList { key: "down", named: full.down.as_ref() },
                up: PortList { key: "up", named: full.up.as_ref() },
                links: full.links.map_or(1, |links| links.0),
                speed: full.speed.map(|speed| speed.0),
                layer: full.layer(),
            },
        }
    }

    fn superspines(intent: &'a Intent) -> Self {
        let Some(written) = &intent.superspines else { return Level::counted(0.into()) };
        match &written.value {
            ShortOr::Short(count) => Level::counted(At { value: count.0, line: written.line }),
            ShortOr::Full(full) => Level {
                down: PortList { key: "down", named: full.down.as_ref() },
                layer: full.layer(),
                ..Level::counted(number(full.per_group))
            },
        }
    }

    pub fn hosts(intent: &'a Intent) -> Self {
        let Some(written) = &intent.hosts else { return Level::counted(0.into()) };
        match &written.value {
            ShortOr::Short(count) => Level::counted(At { value: count.0, line: written.line }),
            ShortOr::Full(full) => Level {
                up: PortList { key: "up", named: full.up.as_ref() },
                speed: full.speed.map(|speed| speed.0),
                layer: full.layer(),
                ..Level::counted(number(full.count))
            },
        }
    }
}

fn number(count: At<Count>) -> At<u32> {
    At { value: count.0, line: count.line }
}

/// The room that the numbering leaves in each inner dimension. The outermost needs none.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub planes: u32,
    /// 1 without pods, where each leaf is a row of its own.
    pub leaves: u32,
    pub spines: u32,
    pub uplinks: u32,
}

#[derive(Clone)]
pub struct Shape<'a> {
    pub planes: Option<u32>,
    pub pods: Option<u32>,
    pub rails: bool,
    pub host: Level<'a>,
    pub dual_homed: bool,
    pub leaf: Level<'a>,
    pub spine: Level<'a>,
    pub superspine: Level<'a>,
    pub capacity: Capacity,
    pub warnings: Vec<String>,
}

/// A switch's position. `row` is its pod, or for a super-spine its index within its group.
#[derive(Clone, Copy)]
pub struct Position {
    pub tier: Tier,
    pub plane: u32,
    pub row: u32,
    pub column: u32,
}

impl<'a> Shape<'a> {
    /// None when the intent lists its switches instead.
    pub fn of(intent: &'a Intent) -> Checked<Option<Self>> {
        if !intent.switches.is_empty() {
            return refuse_tiers(intent).map(|()| None);
        }
        let dual_homed = match intent.hosts.as_deref() {
            Some(ShortOr::Full(hosts)) => hosts.dual_homed.is_some_and(|on| *on),
            _ => false,
        };
        let mut shape = Shape {
            planes: intent.planes.map(|count| count.0),
            pods: intent.pods.map(|count| count.0),
            rails: intent.rails.is_some(),
            host: Level::hosts(intent),
            dual_homed,
            leaf: Level::of(intent.leaves.as_ref()),
            spine: Level::of(intent.spines.as_ref()),
            superspine: Level::superspines(intent),
            capacity: Capacity { planes: 1, leaves: 1, spines: 1, uplinks: 1 },
            warnings: Vec::new(),
        };
        shape.check_counts(intent)?;
        shape.check_size()?;
        shape.settle_capacity(intent)?;
        shape.check_ports()?;
        Ok(Some(shape))
    }

    fn check_counts(&mut self, intent: &Intent) -> Checked<()> {
        let leaves = self.leaf.count;
        if let Some(rails) = intent.rails {
            if *leaves != 0 && *leaves != rails.0 {
                return Err(
                    leaves.problem("there is one leaf per rail: leave out the leaves' count")
                );
            }
            self.leaf.count = number(rails);
        }
        for level in [self.leaf, self.spine] {
            let down: HashSet<_> = level.down.names().unwrap_or_default().iter().collect();
            let Some(up) = level.up.named else { continue };
            if let Some(both) = up.0.names().iter().find(|name| down.contains(name)) {
                return Err(up.problem(format!("{both} is in both `down` and `up`")));
            }
        }
        for (key, count) in [("leaves", self.leaf.count), ("spines", self.spine.count)] {
            if *count == 0 {
                return Err(count.problem(format!(
                    "say how many {key} there are, as in `{key}: 4` or `{key}: {{count: 4}}`"
                )));
            }
        }
        if self.three_tiers() && self.pods.is_none() {
            return Err(self.superspine.count.problem("super-spines join pods: add `pods`"));
        }
        Ok(())
    }

    pub fn check_size(&self) -> Checked<()> {
        let [hosts, leaves, spines, per_group] =
            [self.host, self.leaf, self.spine, self.superspine].map(|it| u128::from(*it.count));
        let [planes, pods] = [self.planes, self.pods].map(|count| u128::from(count.unwrap_or(1)));
        let spine_rows = if self.three_tiers() { pods + per_group } else { 1 };
        let switches = planes * (pods * leaves + spine_rows * spines);
        let upper = spines * per_group * u128::from(self.spine.links);
        let lower = leaves * (hosts + spines * u128::from(self.leaf.links));
        let cables = planes * pods * (lower + upper);
        for (what, count, most) in
            [("switches", switches, MAX_SWITCHES), ("cables", cables, MAX_CABLES)]
        {
            if count > u128::from(most) {
                let cause = format!("this makes {count} {what}, and the limit is {most}");
                return Err(self.leaf.count.problem(cause));
            }
        }
        Ok(())
    }

    fn settle_capacity(&mut self, intent: &Intent) -> Checked<()> {
        let stated = &intent.capacity;
        let from_ports = |ports: PortList, links: u32| match ports.len() {
            Some(len) => (len / links).next_power_of_two(),
            None => DEFAULT_CAPACITY,
        };
        let (leaf, spine) = (self.leaf, self.spine);
        if let Some(planes) = self.planes {
            self.capacity.planes = self.settle("planes", planes, stated.planes, DEFAULT_PLANES)?;
        }
        if self.three_tiers() {
            let default = from_ports(spine.down, leaf.links);
            let leaves = self.settle("leaves", *leaf.count, stated.leaves, default)?;
            // A power of two, so that a pod's racks make one prefix.
            self.capacity.leaves = leaves.next_power_of_two();
            let default = from_ports(leaf.up, leaf.links);
            self.capacity.spines = self.settle("spines", *spine.count, stated.spines, default)?;
        } else if self.pods.is_some() {
            let share = spine.down.len().map(|len| len / leaf.links / DEFAULT_SHARES);
            let share = share.unwrap_or(DEFAULT_CAPACITY);
            let default = match self.rails {
                // A server's rails are fixed when it is built, so they are a capacity too.
                true => share.min(DEFAULT_RAILS).max(*leaf.count),
                false => share,
            };
            self.capacity.leaves = self.settle("leaves", *leaf.count, stated.leaves, default)?;
        }
        if intent.addressing.is_some_and(|word| word.0 == Addressing::Numbered) {
            let spine_ports = if self.three_tiers() { from_ports(spine.up, 1) } else { 1 };
            let default = from_ports(leaf.up, 1).max(spine_ports);
            self.capacity.uplinks =
                self.settle("uplinks", self.most_uplinks(), stated.uplinks, default)?;
        }
        Ok(())
    }

    fn settle(
        &mut self,
        key: &str,
        count: u32,
        stated: Option<At<Count>>,
        default: u32,
    ) -> Checked<u32> {
        match stated {
            Some(stated) if stated.0 < count => Err(stated.problem(format!(
                "the fabric has {count} {key}, more than its capacity. Raising that renumbers it"
            ))),
            Some(stated) => Ok(stated.0),
            None if count <= default => Ok(default),
            None => {
                self.warnings.push(format!(
                    "the numbering has room for only {count} {key}, and more would renumber the \
                     fabric: state the most you plan for, as in `capacity: {{{key}: {}}}`",
                    (count + 1).next_power_of_two()
                ));
                Ok(count)
            }
        }
    }

    pub fn most_uplinks(&self) -> u32 {
        (*self.spine.count * self.leaf.links).max(*self.superspine.count * self.spine.links)
    }

    pub fn check_ports(&self) -> Checked<()> {
        let times = |count: u32, links: u32| u64::from(count) * u64::from(links);
        let (leaf, spine, superspine) = (self.leaf, self.spine, self.superspine);
        let pods = self.pods.unwrap_or(1);
        leaf.down.require("a leaf", (*self.host.count).into(), "for its hosts")?;
        leaf.up.require("a leaf", times(*spine.count, leaf.links), "for its uplinks")?;
        if self.three_tiers() || pods == 1 {
            spine.down.require("a spine", times(*leaf.count, leaf.links), "for its leaves")?;
        } else {
            let stride = self.capacity.leaves;
            let needed = times((pods - 1) * stride + *leaf.count, leaf.links);
            let what_for = format!("for {pods} pods with room for {stride} leaves (`capacity`)");
            spine.down.require("a spine", needed, &what_for)?;
        }
        if self.three_tiers() {
            spine.up.require(
                "a spine",
                times(*superspine.count, spine.links),
                "for its uplinks",
            )?;
            superspine.down.require("a super-spine", times(pods, spine.links), "for its pods")?;
        }
        Ok(())
    }

    pub fn three_tiers(&self) -> bool {
        *self.superspine.count > 0
    }

    /// Switches take turns in one sequence (leaf, spine, leaf, spine, or with a super-spine every
    /// third), so no tier can run into another. The slot is added to the ASN and loopback pools.
    pub fn slot(&self, at: Position) -> u64 {
        let [plane, row, column] = [at.plane, at.row, at.column].map(u64::from);
        let planes = u64::from(self.capacity.planes);
        let width = u64::from(self.capacity.leaves.max(self.capacity.spines));
        let in_three_tiers = 3 * ((row * planes + plane) * width + column);
        match (at.tier, self.three_tiers()) {
            (Tier::Leaf, false) => 2 * self.rack(at) + 1,
            (_, false) => 2 * (column * planes + plane) + 2,
            (Tier::Leaf, true) => in_three_tiers + 1,
            (Tier::Spine, true) => in_three_tiers + 2,
            (_, true) => in_three_tiers + 3,
        }
    }

    /// The position of a leaf's prefix in the rack pools.
    pub fn rack(&self, at: Position) -> u64 {
        let [plane, row, column] = [at.plane, at.row, at.column].map(u64::from);
        let planes = u64::from(self.capacity.planes);
        match self.pods {
            Some(_) => (row * planes + plane) * u64::from(self.capacity.leaves) + column,
            None => column * planes + plane,
        }
    }

    /// The position of an uplink's subnet in the link pools.
    pub fn link(&self, lower: Position, uplink: u32) -> u64 {
        (self.slot(lower) - 1) * u64::from(self.capacity.uplinks) + u64::from(uplink)
    }

    pub fn place(&self, at: Position) -> Place {
        let plane = self.planes.map(|_| at.plane + 1);
        if at.tier == Tier::Superspine {
            return Place { plane, pod: None, group: Some(at.column + 1), index: at.row + 1 };
        }
        let in_pod = at.tier != Tier::Spine || self.three_tiers();
        let pod = self.pods.filter(|_| in_pod).map(|_| at.row + 1);
        Place { plane, pod, group: None, index: at.column + 1 }
    }
}

fn refuse_tiers(intent: &Intent) -> Checked<()> {
    let stray = [
        intent.planes.map(|it| ("planes", it.line)),
        intent.pods.map(|it| ("pods", it.line)),
        intent.rails.map(|it| ("rails", it.line)),
        intent.hosts.as_ref().map(|it| ("hosts", it.line)),
        intent.leaves.as_ref().map(|it| ("leaves", it.line)),
        intent.spines.as_ref().map(|it| ("spines", it.line)),
        intent.superspines.as_ref().map(|it| ("superspines", it.line)),
        intent.summaries.filter(|on| **on).map(|it| ("summaries", it.line)),
    ];
    match stray.into_iter().flatten().next() {
        Some((key, line)) => Err(Problem {
            line,
            cause: format!("`{key}` describes a Clos, and cannot be mixed with `switches`"),
        }),
        None => Ok(()),
    }
}
