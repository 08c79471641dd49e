//! What the HTML report shows, beyond what every template of the whole fabric can see.

mod attached;
mod bill;
mod diagram;
mod figures;
mod marks;

use std::collections::BTreeSet;

use serde::Serialize;

use crate::model::{Fabric, GlobalRouting, Node, Room, Scheme, State, Tier};
use crate::pins::Plan;
use crate::record::Record;
pub use figures::Meter;
use figures::{Loss, TierFigures};
pub use marks::Mark;

const MOST_DIAGRAMS: usize = 4;

#[derive(Serialize)]
pub struct Report<'a> {
    switches: usize,
    links: usize,
    hosts: usize,
    host_links: usize,
    planes: usize,
    by_speed: bool,
    shared_asns: bool,
    /// Set in a Dragonfly+.
    global_routing: Option<GlobalRouting>,
    diagrams: Vec<diagram::Diagram>,
    tiers: Vec<TierFigures>,
    bisection: Option<String>,
    /// The rails of a plane, or 0.
    rails: u32,
    bill: Vec<bill::Line>,
    lost_leaves: Vec<attached::LostLeaf>,
    lost_spine: Option<Loss>,
    lost_spine_while_drained: Option<Loss>,
    lost_superspine: Option<Loss>,
    /// With pinned paths: the worst case by destination, and by source and destination.
    contention: Option<[usize; 2]>,
    pinned_paths: Option<Scheme>,
    room: &'a [Room],
    drained: Vec<&'a str>,
    absent: &'a [String],
    warnings: &'a [String],
}

impl<'a> Report<'a> {
    pub fn new(fabric: &'a Fabric, record: &Record, marks: &[Mark]) -> Self {
        let meter = Meter::new(fabric);
        let planes: BTreeSet<_> = fabric.switches().map(|node| node.place.plane).collect();
        let drained: Vec<&Node> =
            fabric.switches().filter(|node| node.state == State::Drained).collect();
        let a_spine_is_drained = drained.iter().any(|node| node.tier == Tier::Spine);
        let tiers = [Tier::Superspine, Tier::Spine, Tier::Leaf];
        Report {
            switches: record.nodes.len(),
            links: record.links.len(),
            hosts: record.hosts.len() + record.servers.len(),
            host_links: record.host_links.len(),
            planes: planes.len(),
            by_speed: meter.by_speed,
            shared_asns: fabric.shared_asns,
            global_routing: fabric.steering.dragonfly,
            diagrams: planes
                .iter()
                .take(MOST_DIAGRAMS)
                .map(|&it| diagram::draw(fabric, it, marks))
                .collect(),
            tiers: tiers.into_iter().filter_map(|tier| meter.tier_figures(tier)).collect(),
            bisection: meter.bisection(),
            rails: fabric
                .switches()
                .filter(|it| fabric.has_rails && it.tier == Tier::Leaf)
                .map(|it| it.place.index)
                .max()
                .unwrap_or(0),
            bill: bill::of(fabric),
            lost_leaves: attached::lost_leaves(fabric),
            lost_spine: meter.loss_above(Tier::Leaf, false),
            lost_spine_while_drained: a_spine_is_drained
                .then(|| meter.loss_above(Tier::Leaf, true))
                .flatten(),
            lost_superspine: meter.loss_above(Tier::Spine, false),
            contention: fabric.steering.pinned_paths.filter(|&it| it != Scheme::Planned).map(
                |_| {
                    [Scheme::Destination, Scheme::SourceDestination].map(|scheme| {
                        let plans = planes.iter().map(|&plane| Plan::new(fabric, plane, scheme));
                        plans.map(|plan| plan.worst_contention()).max().unwrap_or(1)
                    })
                },
            ),
            pinned_paths: fabric.steering.pinned_paths,
            room: &fabric.room,
            drained: drained.iter().map(|node| node.name.as_str()).collect(),
            absent: &fabric.absent,
            warnings: &fabric.warnings,
        }
    }
}
