//! Whether a shape fits its pools, and how far each of its counts can grow.

use fabric_core::settings::MAX_NEIGHBORS;

use super::Checked;
use super::pools::Pools;
use super::shape::{Position, Shape};
use crate::model::{Daemon, Room, Tier};

type Resize = fn(&mut Shape, u32);

impl Shape<'_> {
    /// Asks for the highest numbers, so that a full pool is told how wide it has to be.
    pub fn check_pools(&self, pools: &Pools, numbered: bool) -> Checked<()> {
        let [plane, pod] = [self.planes, self.pods].map(|count| count.unwrap_or(1) - 1);
        let last = |tier, row, count: u32| Position { tier, plane, row, column: count - 1 };
        let leaf = last(Tier::Leaf, pod, *self.leaf.count);
        let spine = last(Tier::Spine, pod, *self.spine.count);
        let mut slot = self.slot(leaf).max(self.slot(spine));
        let mut link = self.link(leaf, *self.spine.count * self.leaf.links - 1);
        if self.three_tiers() {
            let top = last(Tier::Superspine, *self.superspine.count - 1, *self.spine.count);
            slot = slot.max(self.slot(top));
            link = link.max(self.link(spine, *self.superspine.count * self.spine.links - 1));
        }
        pools.router_id(slot)?;
        pools.loopbacks(slot)?;
        pools.asn.get(slot)?;
        pools.racks(self.rack(leaf))?;
        if numbered {
            pools.links(link)?;
        }
        Ok(())
    }

    pub fn room(&self, pools: &Pools, numbered: bool) -> Vec<Room> {
        let leaves = match (self.rails, self.pods) {
            (true, _) => "rails",
            (false, Some(_)) if self.is_dragonfly => "leaves per group",
            (false, Some(_)) => "leaves per pod",
            (false, None) => "leaves",
        };
        let (pods, spines) = match (self.is_dragonfly, self.three_tiers()) {
            (true, _) => ("groups", "spines per group"),
            (false, true) => ("pods", "spines per pod"),
            (false, false) => ("pods", "spines"),
        };
        let counts: [(_, _, Resize); 5] = [
            ("planes", self.planes.unwrap_or(0), |shape, n| shape.planes = Some(n)),
            (pods, self.pods.unwrap_or(0), |shape, n| shape.pods = Some(n)),
            (leaves, *self.leaf.count, |shape, n| shape.leaf.count.value = n),
            (spines, *self.spine.count, |shape, n| shape.spine.count.value = n),
            ("super-spines per group", *self.superspine.count, |shape, n| {
                shape.superspine.count.value = n;
            }),
        ];
        let room = |(what, now, resize): (_, u32, Resize)| {
            let mut grown = self.clone();
            let mut most = now;
            loop {
                resize(&mut grown, most + 1);
                match grown.limit(pools, numbered) {
                    Some(limited_by) => return Room { what, now, most, limited_by },
                    None => most += 1,
                }
            }
        };
        counts.into_iter().filter(|&(_, now, _)| now > 0).map(room).collect()
    }

    /// What a grown shape runs into first.
    fn limit(&self, pools: &Pools, numbered: bool) -> Option<&'static str> {
        let capacity = self.capacity;
        let past_capacity = self.planes.unwrap_or(1) > capacity.planes
            || self.pods.is_some() && *self.leaf.count > capacity.leaves
            || self.has_spines_per_pod() && *self.spine.count > capacity.spines
            || numbered && self.most_uplinks() > capacity.uplinks;
        if self.check_ports().is_err() {
            Some("ports")
        } else if past_capacity {
            Some("capacity")
        } else if self.check_pools(pools, numbered).is_err() {
            Some("pools")
        } else {
            (self.check_size().is_err() || self.is_past_the_daemon()).then_some("size limit")
        }
    }

    fn is_past_the_daemon(&self) -> bool {
        let sharing_pods = if self.has_spines_per_pod() { 1 } else { self.pods.unwrap_or(1) };
        (sharing_pods * *self.leaf.count * self.leaf.links) as usize > MAX_NEIGHBORS
            || self.global_links().max(self.most_uplinks().into())
                > Daemon::Fabricbgpd.max_paths() as u64
    }
}
