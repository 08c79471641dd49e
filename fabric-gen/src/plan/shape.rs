//! The dimensions of a Clos, its capacity, and the numbering that follows from them.
//!
//! Positions here count from 0. The formulas are a promise: changing one renumbers every fabric.

use std::collections::HashSet;

use fabricbgpd::yaml::{At, Problem};

use super::host_kind::HostKind;
use super::level::{Level, PortList, number};
use super::{Checked, MAX_CABLES, MAX_SWITCHES};
use crate::intent::{Addressing, Count, Intent};
use crate::model::{Place, Tier};

/// The capacity of a dimension whose ports are not named.
const DEFAULT_CAPACITY: u32 = 64;
const DEFAULT_PLANES: u32 = 4;
const DEFAULT_RAILS: u32 = 8;
/// Pods that share spines divide the spines' ports into this many shares.
const DEFAULT_SHARES: u32 = 8;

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
    /// The pods are the groups of a Dragonfly+.
    pub is_dragonfly: bool,
    pub rails: bool,
    pub hosts: Vec<HostKind<'a>>,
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
        let mut shape = Shape {
            planes: intent.planes.map(|count| count.0),
            pods: intent
                .dragonfly
                .as_ref()
                .map(|it| it.groups.0)
                .or(intent.pods.map(|count| count.0)),
            is_dragonfly: intent.dragonfly.is_some(),
            rails: intent.rails.is_some(),
            hosts: HostKind::all(intent)?,
            leaf: Level::of(intent.leaves.as_ref()),
            spine: Level::of(intent.spines.as_ref()),
            superspine: Level::superspines(intent),
            capacity: Capacity { planes: 1, leaves: 1, spines: 1, uplinks: 1 },
            warnings: Vec::new(),
        };
        shape.check_counts(intent)?;
        shape.check_size()?;
        shape.check_hosts()?;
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

    fn check_hosts(&self) -> Checked<()> {
        let (pods, leaves) = (self.pods.unwrap_or(1), *self.leaf.count);
        for (index, kind) in self.hosts.iter().enumerate() {
            let refuse = |cause: &str| Err(kind.level.count.problem(cause));
            if kind.dual_homed && (self.rails || self.planes.is_some()) {
                return refuse("hosts on rails or planes cannot also be dual-homed");
            } else if self.rails && kind.leaves.0.is_some() {
                return refuse("a host is on every rail of its pod: choose `pods`, not `leaves`");
            }
            kind.check_place(pods, leaves)?;
            let shares_a_leaf = |other: &HostKind| {
                (0..pods).any(|pod| kind.pods.has(pod) && other.pods.has(pod))
                    && (0..leaves).any(|leaf| kind.leaves.has(leaf) && other.leaves.has(leaf))
            };
            if self.hosts[..index].iter().any(shares_a_leaf) {
                return refuse("each kind of host needs `leaves` or `pods` of its own");
            }
        }
        Ok(())
    }

    /// The kind of host on a leaf.
    pub fn hosts_on(&self, pod: u32, leaf: u32) -> Option<&HostKind<'a>> {
        self.hosts.iter().find(|kind| kind.is_on(pod, leaf))
    }

    /// On any one leaf.
    fn most_hosts(&self) -> u32 {
        self.hosts.iter().map(|kind| *kind.level.count).max().unwrap_or(0)
    }

    pub fn check_size(&self) -> Checked<()> {
        let hosts = u128::from(self.most_hosts());
        let [leaves, spines, per_group] =
            [self.leaf, self.spine, self.superspine].map(|it| u128::from(*it.count));
        let [planes, pods] = [self.planes, self.pods].map(|count| u128::from(count.unwrap_or(1)));
        let spine_rows = if self.has_spines_per_pod() { pods + per_group } else { 1 };
        let switches = planes * (pods * leaves + spine_rows * spines);
        let upper = spines * per_group * u128::from(self.spine.links);
        let lower = leaves * (hosts + spines * u128::from(self.leaf.links));
        let global = spines * u128::from(self.global_links());
        let cables = planes * pods * (2 * (lower + upper) + global) / 2;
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
        if self.has_spines_per_pod() {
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
        leaf.down.require("a leaf", self.most_hosts().into(), "for its hosts")?;
        leaf.up.require("a leaf", times(*spine.count, leaf.links), "for its uplinks")?;
        spine.up.require("a spine", self.global_links(), "for its global links")?;
        if self.has_spines_per_pod() || pods == 1 {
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

    pub fn has_spines_per_pod(&self) -> bool {
        self.three_tiers() || self.is_dragonfly
    }

    /// Of each spine.
    pub fn global_links(&self) -> u64 {
        let others = self.pods.filter(|_| self.is_dragonfly).map_or(0, |groups| groups - 1);
        u64::from(others) * u64::from(self.spine.links)
    }

    /// Switches take turns in one sequence (leaf, spine, leaf, spine, or with a super-spine every
    /// third), so no tier can run into another. The slot is added to the ASN and loopback pools.
    pub fn slot(&self, at: Position) -> u64 {
        let [plane, row, column] = [at.plane, at.row, at.column].map(u64::from);
        let planes = u64::from(self.capacity.planes);
        let width = u64::from(self.capacity.leaves.max(self.capacity.spines));
        let in_three_tiers = 3 * ((row * planes + plane) * width + column);
        match (at.tier, self.has_spines_per_pod()) {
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

    /// A switch's number within its tier, from 1.
    pub fn number(&self, at: Position) -> u64 {
        let [plane, row, column] = [at.plane, at.row, at.column].map(u64::from);
        let [planes, spines] = [self.capacity.planes, self.capacity.spines].map(u64::from);
        1 + match (at.tier, self.has_spines_per_pod()) {
            (Tier::Leaf, _) => self.rack(at),
            (_, false) => column * planes + plane,
            (_, true) => (row * planes + plane) * spines + column,
        }
    }

    /// The room that the numbers of a kind of host leave in each rack.
    pub fn host_capacity(&self, kind: &HostKind) -> Checked<u32> {
        let default = self.leaf.down.len().unwrap_or(DEFAULT_CAPACITY);
        let capacity = kind.capacity.map_or(default, |stated| stated.0);
        if capacity < *kind.level.count && kind.level.naming.needs_numbers() {
            return Err(kind.level.count.problem(format!(
                "their numbers have room for {capacity} in a rack: state the most you plan for as \
                 their `capacity`"
            )));
        }
        Ok(capacity)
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
        let in_pod = at.tier != Tier::Spine || self.has_spines_per_pod();
        let pod = self.pods.filter(|_| in_pod).map(|_| at.row + 1);
        Place { plane, pod, group: None, index: at.column + 1 }
    }
}

fn refuse_tiers(intent: &Intent) -> Checked<()> {
    let stray = [
        intent.planes.map(|it| ("planes", it.line)),
        intent.pods.map(|it| ("pods", it.line)),
        intent.dragonfly.as_ref().map(|it| ("dragonfly", it.line)),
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
