//! The search for the smallest even Clos: every pair of neighboring switches has as many cables
//! as every other pair of those tiers, and only the leaves are oversubscribed.

/// Bandwidth down to bandwidth up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratio(pub f64);

/// What is to be connected, and with what.
#[derive(Clone, Copy)]
pub struct Demand {
    pub hosts: u32,
    /// Each host has a NIC on this many leaves. With more than one, those leaves make a pod.
    pub rails: u32,
    /// The cages of a switch, and how many ports each gives to hosts and to other switches.
    pub cages: u32,
    pub host_breakout: u32,
    pub breakout: u32,
    /// The most ports down that a leaf may have for each port up.
    pub most: Ratio,
}

impl Demand {
    /// Of a switch that has no hosts.
    pub fn ports(&self) -> u32 {
        self.cages * self.breakout
    }
}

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
    /// To each super-spine, or in a Dragonfly+ to each other group.
    pub spine_links: u32,
    /// The pods are its groups.
    pub is_dragonfly: bool,
}

impl Design {
    /// Three tiers are used only when two cannot hold the hosts.
    pub fn smallest(demand: Demand) -> Option<Design> {
        let fits =
            |it: &Design| u64::from(it.leaves) * u64::from(it.leaf_links) <= demand.ports().into();
        let two_tiers = leaf_layouts(demand).filter(fits);
        two_tiers.min_by_key(Design::cost).or_else(|| Design::smallest_in_three_tiers(demand))
    }

    pub fn smallest_in_three_tiers(demand: Demand) -> Option<Design> {
        leaf_layouts(demand).flat_map(|layout| layout.in_pods(demand)).min_by_key(Design::cost)
    }

    pub fn smallest_dragonfly(demand: Demand) -> Option<Design> {
        leaf_layouts(demand).flat_map(|layout| layout.in_groups(demand)).min_by_key(Design::cost)
    }

    /// Among equally many switches, the most host ports and then the fewest cables win.
    fn cost(&self) -> impl Ord + use<> {
        (self.switches(), std::cmp::Reverse(self.down), self.links(), self.pods)
    }

    /// Each way to split these leaves into equal pods under super-spines.
    fn in_pods(self, demand: Demand) -> impl Iterator<Item = Design> {
        self.splits(demand).filter_map(move |(design, down, spare)| {
            let fits = |per_group: &u32| per_group * down.div_ceil(*per_group) <= spare;
            let per_group = (down.div_ceil(demand.ports() / design.pods)..=down).find(fits)?;
            Some(Design { per_group, spine_links: down.div_ceil(per_group), ..design })
        })
    }

    /// The same for three or more groups, whose spines have as many global links as links down.
    fn in_groups(self, demand: Demand) -> impl Iterator<Item = Design> {
        self.splits(demand).filter(|(design, ..)| design.pods >= 3).filter_map(
            |(design, down, spare)| {
                let spine_links = down.div_ceil(design.pods - 1);
                let design = Design { spine_links, is_dragonfly: true, ..design };
                (design.global_links() <= spare).then_some(design)
            },
        )
    }

    /// Each size of pod, with the ports of a spine that then go down, and those that are left.
    fn splits(self, demand: Demand) -> impl Iterator<Item = (Design, u32, u32)> {
        let ports = demand.ports();
        let sizes = self.leaves.div_ceil(ports)..=ports / 2 / self.leaf_links;
        sizes.filter(move |&leaves| demand.rails == 1 || leaves == demand.rails).map(
            move |leaves| {
                let (pods, down) = (self.leaves.div_ceil(leaves), leaves * self.leaf_links);
                // No cage is shared by ports down and ports up.
                (
                    Design { pods, leaves, ..self },
                    down,
                    ports - down.next_multiple_of(demand.breakout),
                )
            },
        )
    }

    /// The same switches and cables, with only the leaves or pods that `hosts` need.
    pub fn cut_down_to(self, hosts: u32, rails: u32) -> Design {
        let leaves = hosts.div_ceil(self.down) * rails;
        match self.has_spines_per_pod() {
            false => Design { leaves, ..self },
            true => Design { pods: leaves.div_ceil(self.leaves), ..self },
        }
    }

    pub fn has_spines_per_pod(&self) -> bool {
        self.per_group > 0 || self.is_dragonfly
    }

    /// Of each spine.
    pub fn global_links(&self) -> u32 {
        if self.is_dragonfly { (self.pods - 1) * self.spine_links } else { 0 }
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
        leaves * self.up()
            + spines * self.per_group * self.spine_links
            + spines * self.global_links() / 2
    }
}

/// Each way to use a leaf's ports, as one pod. There are always two spines, so that one may fail.
fn leaf_layouts(demand: Demand) -> impl Iterator<Item = Design> {
    let Demand { hosts, rails, cages, most, .. } = demand;
    (1..cages).flat_map(move |cages_down| {
        let down = cages_down * demand.host_breakout;
        // The margin keeps 18 / 1.8 from rounding up to 11.
        let needed = (f64::from(down) / most.0 - 1e-9).ceil().max(1.0) as u32;
        let spare = (cages - cages_down) * demand.breakout;
        (2..=spare.min(needed.saturating_mul(2))).filter_map(move |spines| {
            let (leaves, leaf_links) = (hosts.div_ceil(down) * rails, needed.div_ceil(spines));
            let design = Design {
                down,
                pods: 1,
                leaves,
                spines,
                leaf_links,
                per_group: 0,
                spine_links: 0,
                is_dragonfly: false,
            };
            (leaf_links <= spare / spines).then_some(design)
        })
    })
}
