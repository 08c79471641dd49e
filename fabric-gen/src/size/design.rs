//! The search for the smallest even Clos: every pair of neighboring switches has as many cables
//! as every other pair of those tiers, and only the leaves are oversubscribed.

/// Bandwidth down to bandwidth up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratio(pub f64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Design {
    /// Host ports on a leaf.
    pub down: u32,
    /// 1 with two tiers.
    pub pods: u32,
    /// Per pod, as are the spines.
    pub leaves: u32,
    pub spines: u32,
    pub leaf_links: u32,
    /// 0 with two tiers.
    pub per_group: u32,
    pub spine_links: u32,
}

impl Design {
    /// Three tiers are used only when two cannot hold the hosts.
    pub fn smallest(hosts: u32, ports: u32, most: Ratio) -> Option<Design> {
        let two_tiers =
            leaf_layouts(hosts, ports, most).filter(|it| it.leaves * it.leaf_links <= ports);
        let three_tiers = || {
            let layouts = leaf_layouts(hosts, ports, most);
            layouts.flat_map(|layout| layout.in_pods(ports)).min_by_key(Design::cost)
        };
        two_tiers.min_by_key(Design::cost).or_else(three_tiers)
    }

    /// Among equally many switches, the most host ports and then the fewest cables win.
    fn cost(&self) -> impl Ord + use<> {
        (self.switches(), std::cmp::Reverse(self.down), self.links(), self.pods)
    }

    /// Each way to split these leaves into equal pods under super-spines.
    fn in_pods(self, ports: u32) -> impl Iterator<Item = Design> {
        let fewest = self.leaves.div_ceil(ports);
        (fewest..=ports / 2 / self.leaf_links).filter_map(move |leaves| {
            let (pods, down) = (self.leaves.div_ceil(leaves), leaves * self.leaf_links);
            let fits = |per_group: &u32| down + per_group * down.div_ceil(*per_group) <= ports;
            let per_group = (down.div_ceil(ports / pods)..=down).find(fits)?;
            Some(Design { pods, leaves, per_group, spine_links: down.div_ceil(per_group), ..self })
        })
    }

    /// The same switches and cables, with only the leaves or pods that `hosts` need.
    pub fn cut_down_to(self, hosts: u32) -> Design {
        let leaves = hosts.div_ceil(self.down);
        match self.per_group {
            0 => Design { leaves, ..self },
            _ => Design { pods: leaves.div_ceil(self.leaves), ..self },
        }
    }

    pub fn up(&self) -> u32 {
        self.spines * self.leaf_links
    }

    /// All the leaves, spines and super-spines.
    pub fn tiers(&self) -> [u32; 3] {
        [self.pods * self.leaves, self.pods * self.spines, self.spines * self.per_group]
    }

    pub fn switches(&self) -> u32 {
        self.tiers().iter().sum()
    }

    /// The cables between switches.
    pub fn links(&self) -> u32 {
        let [leaves, spines, _] = self.tiers();
        leaves * self.up() + spines * self.per_group * self.spine_links
    }
}

/// Each way to use a leaf's ports, as one pod. There are always two spines, so that one may fail.
fn leaf_layouts(hosts: u32, ports: u32, most: Ratio) -> impl Iterator<Item = Design> {
    (1..ports).flat_map(move |down| {
        // The margin keeps 18 / 1.8 from rounding up to 11.
        let needed = (f64::from(down) / most.0 - 1e-9).ceil().max(1.0) as u32;
        let spare = ports - down;
        (2..=spare.min(needed.saturating_mul(2))).filter_map(move |spines| {
            let (leaves, leaf_links) = (hosts.div_ceil(down), needed.div_ceil(spines));
            let design =
                Design { down, pods: 1, leaves, spines, leaf_links, per_group: 0, spine_links: 0 };
            (leaf_links <= spare / spines).then_some(design)
        })
    })
}
