//! What `size --dragonfly` says beyond the figures of any fabric.

use serde::Serialize;

use super::design::{Demand, Design};
use crate::wording::{count, ratio};

#[derive(Debug, Serialize)]
pub struct Groups {
    groups: u32,
    /// Cables between a spine and its counterpart in each other group.
    global_links_per_pair: u32,
    /// A spine's bandwidth down to that of its global links. None while there is one group.
    global_oversubscription: Option<String>,
    /// It has room to grow, and its global links are too few until it has.
    #[serde(skip)]
    is_short_of_groups: bool,
    /// With every group that the spines have ports for.
    #[serde(skip)]
    pub most_leaves: u32,
    /// For the same hosts and switches, unless three tiers cannot hold them.
    three_tier_clos: Option<Clos>,
    /// If two tiers can hold them, that is smaller than either.
    two_tier_clos: Option<Clos>,
}

#[derive(Debug, Serialize)]
struct Clos {
    switches: u32,
    links: u32,
}

impl Groups {
    /// `hosts` are those that are needed now.
    pub fn of(design: Design, demand: Demand, hosts: u32) -> Groups {
        let clos = |design: Design| {
            let design = design.cut_down_to(hosts, demand.rails);
            Clos { switches: design.switches(), links: design.links() }
        };
        let down = design.leaves * design.leaf_links;
        let spare = demand.ports() - down.next_multiple_of(demand.breakout);
        Groups {
            groups: design.pods,
            global_links_per_pair: design.spine_links,
            global_oversubscription: (design.pods > 1)
                .then(|| ratio(down.into(), design.global_links().into())),
            most_leaves: (spare / design.spine_links + 1) * design.leaves,
            three_tier_clos: Design::smallest_in_three_tiers(demand).map(clos),
            two_tier_clos: Design::smallest(demand).filter(|it| !it.has_spines_per_pod()).map(clos),
            is_short_of_groups: design.global_links() < down,
        }
    }

    pub fn rows(&self, switches: u32, links: u32) -> [(&'static str, Option<String>); 4] {
        let compare = |ours: u32, theirs: u32, what: &str| {
            let percent = (100.0 * f64::from(ours.abs_diff(theirs)) / f64::from(theirs)).round();
            format!(
                "{theirs} {what} (this has {percent}% {})",
                if ours > theirs { "more" } else { "fewer" }
            )
        };
        let describe = |clos: &Clos| {
            format!(
                "{}, {}",
                compare(switches, clos.switches, "switches"),
                compare(links, clos.links, "links")
            )
        };
        let clos = self.three_tier_clos.as_ref().map_or("cannot hold these hosts".into(), describe);
        let remark =
            if self.is_short_of_groups { ": oversubscribed until it has grown" } else { "" };
        [
            (
                "spine to spine",
                Some(format!("{} a pair", count(self.global_links_per_pair as usize, "cable"))),
            ),
            (
                "between groups",
                self.global_oversubscription.as_ref().map(|it| format!("{it}{remark}")),
            ),
            ("a three-tier Clos", Some(clos)),
            ("a two-tier Clos", self.two_tier_clos.as_ref().map(describe)),
        ]
    }
}
