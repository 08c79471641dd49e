//! Lays out one plane for the report: tiers as rows, pods and groups as frames.
//!
//! It stays readable at any size. Where lines would blur, a band stands for all the cables between
//! two frames, and where boxes would shrink too far, the middle of a row is left out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::f64::consts::TAU;

use serde::Serialize;

use super::attached::Attached;
use super::marks::{self, Drawn, Mark, Spot};
use crate::model::{Daemon, Fabric, Far, Machine, Node, NodeId, Role, State, Tier};
use crate::wording::count;

const WIDTH: f64 = 1120.0;
const ROW_PITCH: f64 = 170.0;
const BOX_HEIGHT: f64 = 28.0;
/// From the middle of a leaf down to the middle of its hosts.
const HOSTS_BELOW: f64 = 62.0;
/// Of the arc of a global link: the height of its control point, as a part of its span.
const ARC_RISE: f64 = 0.3;
const FRAME_GAP: f64 = 18.0;
const PADDING: f64 = 6.0;
const MOST_BOXES_IN_A_ROW: usize = 64;
const MOST_FRAMES_IN_A_ROW: usize = 8;
const MOST_LINES_BETWEEN_FRAMES: usize = 96;
const MOST_BOXES_IN_A_RING: usize = 128;

#[derive(Default, Serialize)]
pub struct Diagram {
    plane: Option<u32>,
    width: f64,
    height: f64,
    frames: Vec<Frame>,
    boxes: Vec<Box>,
    /// An SVG path with a line for each pair of boxes that no band stands for.
    lines: String,
    bands: Vec<Band>,
    racks: Vec<Rack>,
    /// Of the tiers whose switches have several cables to each one above: where to say so, and what.
    parallel: Vec<(f64, String)>,
    /// Where switches are left out.
    gaps: Vec<[f64; 2]>,
    left_out: usize,
    marks: Vec<Drawn>,
}

#[derive(Clone, Copy, Serialize)]
struct Rectangle {
    x: f64,
    y: f64,
    width: f64,
    height: f64,
}

impl Rectangle {
    fn around(x: f64, y: f64, width: f64, height: f64) -> Rectangle {
        let [x, y, width] =
            [x - width / 2.0, y - height / 2.0, width].map(|it| (it * 10.0).round() / 10.0);
        Rectangle { x, y, width, height }
    }

    fn middle(self) -> f64 {
        self.x + self.width / 2.0
    }

    fn bottom(self) -> f64 {
        self.y + self.height
    }
}

#[derive(Serialize)]
struct Frame {
    at: Rectangle,
    label: String,
    /// None in a middle row, where cables leave no room for it.
    label_y: Option<f64>,
}

#[derive(Serialize)]
struct Box {
    at: Rectangle,
    label: String,
    tooltip: String,
    daemon: Daemon,
    drained: bool,
    border: bool,
    rail: Option<u32>,
    /// Its own cables, which light up under the pointer.
    lines: String,
}

/// The hosts that hang on the same leaves.
#[derive(Serialize)]
struct Rack {
    at: Rectangle,
    label: String,
    tooltip: String,
    /// For each of those leaves: where its cables come down, and its rail.
    drops: Vec<(f64, Option<u32>)>,
    drop_top: f64,
}

#[derive(Serialize)]
struct Band {
    path: String,
    /// None where too many bands cross for labels to be read.
    label: Option<(f64, f64, String)>,
}

struct Layout<'a> {
    fabric: &'a Fabric,
    diagram: Diagram,
    boxes: BTreeMap<NodeId, Rectangle>,
    /// Also for the switches that their frame leaves out.
    frame_of: HashMap<NodeId, usize>,
}

pub fn draw(fabric: &Fabric, plane: Option<u32>, marks: &[Mark]) -> Diagram {
    let mut rows: BTreeMap<Tier, BTreeMap<Option<u32>, Vec<NodeId>>> = BTreeMap::new();
    let nodes = fabric
        .nodes
        .iter()
        .zip(0..)
        .filter(|(node, _)| node.is_switch() && node.place.plane == plane);
    for (node, id) in nodes.clone() {
        rows.entry(node.tier)
            .or_default()
            .entry(node.place.pod.or(node.place.group))
            .or_default()
            .push(id);
    }
    let diagram = Diagram { plane, width: WIDTH, ..Diagram::default() };
    let mut layout = Layout { fabric, diagram, boxes: BTreeMap::new(), frame_of: HashMap::new() };
    let ring = rows.len() == 1;
    let has_hosts = nodes.clone().any(|(node, _)| Attached::to(fabric, node).is_some());
    let top = if fabric.is_dragonfly() { 30.0 + WIDTH * ARC_RISE / 2.0 } else { 50.0 };
    let below = if has_hosts { HOSTS_BELOW } else { 0.0 };
    if ring {
        layout
            .place_in_a_ring(nodes.clone().map(|(_, id)| id).take(MOST_BOXES_IN_A_RING).collect());
    } else {
        for (frames, row) in rows.values().rev().zip(0..) {
            let y = top + f64::from(row) * ROW_PITCH;
            let is_bottom = row + 1 == rows.len() as u32;
            let label_offset = (row == 0 && !fabric.is_dragonfly())
                .then_some(-34.0)
                .or(is_bottom.then_some(34.0 + below));
            layout.place_row(frames.values().collect(), y, label_offset);
            layout.diagram.height = y + 50.0 + below;
            let most = frames.values().flatten().map(|&id| most_parallel(&fabric.nodes[id])).max();
            if let Some(cables @ 2..) = most {
                layout
                    .diagram
                    .parallel
                    .push((y - ROW_PITCH / 2.0, format!("{cables} parallel cables in each pair")));
            }
        }
        layout.place_hosts();
    }
    layout.diagram.left_out = nodes.count() - layout.boxes.len();
    layout.connect(ring);
    layout.diagram.marks = marks::draw(marks, |id| layout.spot(id));
    layout.diagram
}

/// The most cables that a switch has to one above it.
fn most_parallel(node: &Node) -> usize {
    let mut cables = HashMap::new();
    for port in node.ports.iter().filter(|port| port.role == Role::Uplink) {
        if let Far::Node(far) = port.far {
            *cables.entry(far.node).or_insert(0) += 1;
        }
    }
    cables.into_values().max().unwrap_or(0)
}

fn rail_of(fabric: &Fabric, node: &Node) -> Option<u32> {
    (fabric.has_rails && node.tier == Tier::Leaf).then_some(node.place.index)
}

/// Whether a label has room in a box of this width.
fn fits(text: &str, width: f64) -> bool {
    text.len() as f64 * 6.6 + 4.0 < width
}

/// At most `most` of the items: the first ones, a gap, and the last.
fn abridged<T: Copy>(items: &[T], most: usize) -> Vec<Option<T>> {
    let mut shown: Vec<_> = items.iter().copied().map(Some).collect();
    if items.len() > most {
        shown.splice(most - 2..items.len() - 1, [None]);
    }
    shown
}

impl Layout<'_> {
    fn place_row(&mut self, frames: Vec<&Vec<NodeId>>, y: f64, label_offset: Option<f64>) {
        let frames =
            abridged(&frames, if frames.len() > MOST_FRAMES_IN_A_ROW { 5 } else { frames.len() });
        let share = WIDTH / frames.len() as f64;
        let most_boxes = MOST_BOXES_IN_A_ROW / frames.len();
        for (members, index) in frames.into_iter().zip(0..) {
            let middle = share * (f64::from(index) + 0.5);
            let Some(members) = members else {
                self.diagram.gaps.push([middle, y]);
                continue;
            };
            let cells = abridged(
                members,
                if members.len() > most_boxes { most_boxes * 2 / 3 } else { most_boxes },
            );
            let pitch = ((share - FRAME_GAP - 2.0 * PADDING) / cells.len() as f64).min(200.0);
            let width = pitch * cells.len() as f64;
            let box_width = (pitch * 0.9).min(110.0);
            for (cell, index) in cells.into_iter().zip(0..) {
                let x = middle - width / 2.0 + pitch * (f64::from(index) + 0.5);
                match cell {
                    Some(id) => {
                        _ = self.boxes.insert(id, Rectangle::around(x, y, box_width, BOX_HEIGHT))
                    }
                    None => self.diagram.gaps.push([x, y]),
                }
            }
            self.frame_of.extend(members.iter().map(|&id| (id, self.diagram.frames.len())));
            let width = width - (pitch - box_width) + 2.0 * PADDING;
            let at = Rectangle::around(middle, y, width, BOX_HEIGHT + 2.0 * PADDING);
            let label = self.frame_label(members, share);
            let label_y = label_offset.map(|offset| y + offset);
            self.diagram.frames.push(Frame { at, label, label_y });
        }
    }

    fn spot(&self, id: NodeId) -> Option<Spot> {
        let frame = || Some(&self.diagram.frames[*self.frame_of.get(&id)?].at);
        let at = self.boxes.get(&id).or_else(frame)?;
        let half_size = [at.width / 2.0, at.height / 2.0];
        Some(Spot { middle: [at.middle(), at.y + half_size[1]], half_size })
    }

    fn place_hosts(&mut self) {
        let fabric = self.fabric;
        let mut by_first_host: BTreeMap<Machine, (Attached, Vec<NodeId>)> = BTreeMap::new();
        for &id in self.boxes.keys().filter(|&&id| fabric.nodes[id].tier == Tier::Leaf) {
            if let Some(attached) = Attached::to(fabric, &fabric.nodes[id]) {
                by_first_host.entry(attached.hosts[0]).or_insert((attached, Vec::new())).1.push(id);
            }
        }
        for (attached, leaves) in by_first_host.into_values() {
            let [first, last] = [leaves[0], leaves[leaves.len() - 1]].map(|id| self.boxes[&id]);
            let (width, y) =
                (last.x + last.width - first.x, first.y + BOX_HEIGHT / 2.0 + HOSTS_BELOW);
            let speed = attached.speed.map(|speed| format!(" of {speed}")).unwrap_or_default();
            let whole =
                format!("{}, each with {}{speed}", attached.title(), count(attached.nics, "NIC"));
            let labels = [whole.clone(), attached.title(), attached.hosts.len().to_string()];
            let [from, to] = [attached.hosts[0], attached.hosts[attached.hosts.len() - 1]]
                .map(|it| fabric.name_of(it));
            self.diagram.racks.push(Rack {
                at: Rectangle::around(first.x + width / 2.0, y, width, BOX_HEIGHT),
                label: labels
                    .into_iter()
                    .find(|label| fits(label, width + 3.0))
                    .unwrap_or_default(),
                tooltip: format!("{whole}\n{from} to {to}"),
                drops: leaves
                    .iter()
                    .map(|id| {
                        (self.boxes[id].middle().round(), rail_of(fabric, &fabric.nodes[*id]))
                    })
                    .collect(),
                drop_top: first.bottom(),
            });
        }
    }

    fn frame_label(&self, members: &[NodeId], width: f64) -> String {
        let first = &self.fabric.nodes[members[0]];
        let switches = count(members.len(), &first.tier.to_string().replace("super", "super-"));
        let owner = match (first.place.pod, first.place.group) {
            (Some(group), _) if self.fabric.is_dragonfly() => format!("group {group}"),
            (Some(pod), _) => format!("pod {pod}"),
            (_, Some(group)) => format!("group {group}"),
            _ => return switches,
        };
        Some(format!("{owner}: {switches}")).filter(|label| fits(label, width)).unwrap_or(owner)
    }

    fn place_in_a_ring(&mut self, nodes: Vec<NodeId>) {
        let radius = (nodes.len() as f64 * 18.0).clamp(110.0, 500.0);
        let width = (radius * TAU / nodes.len() as f64 * 0.8).min(90.0);
        self.diagram.height = 2.0 * radius + 60.0;
        for (&id, index) in nodes.iter().zip(0..) {
            let (sine, cosine) = (TAU * f64::from(index) / nodes.len() as f64).sin_cos();
            let (x, y) = (WIDTH / 2.0 + radius * sine, radius + 30.0 - radius * cosine);
            self.boxes.insert(id, Rectangle::around(x, y, width, BOX_HEIGHT.min(width.round())));
        }
    }

    fn connect(&mut self, ring: bool) {
        // By pair of frames: the number of cables, and the pairs of boxes that they join.
        let mut bundles: BTreeMap<_, (usize, BTreeSet<_>)> = BTreeMap::new();
        for link in &self.fabric.links {
            let mut ends = [link.a.node, link.b.node];
            ends.sort_by_key(|&id| (self.fabric.nodes[id].tier, id));
            let bundle = bundles.entry(ends.map(|id| self.frame_of.get(&id).copied())).or_default();
            bundle.0 += 1;
            if ends.iter().all(|id| self.boxes.contains_key(id)) {
                bundle.1.insert(ends);
            }
        }
        let mut own_lines: HashMap<NodeId, String> = HashMap::new();
        for (frames, (cables, pairs)) in &bundles {
            let band = match *frames {
                [Some(lower), Some(upper)]
                    if lower != upper && pairs.len() > MOST_LINES_BETWEEN_FRAMES =>
                {
                    let sharing = bundles
                        .keys()
                        .filter(|other| other[0] == Some(lower) && other[1].is_some());
                    let label = (sharing.count() == 1).then(|| count(*cables, "link"));
                    Some(band(self.diagram.frames[lower].at, self.diagram.frames[upper].at, label))
                }
                _ => None,
            };
            for ends in pairs {
                let line = line(
                    self.boxes[&ends[0]],
                    self.boxes[&ends[1]],
                    ring,
                    self.fabric.is_dragonfly(),
                );
                ends.iter().for_each(|&id| *own_lines.entry(id).or_default() += &line);
                if band.is_none() {
                    self.diagram.lines += &line;
                }
            }
            self.diagram.bands.extend(band);
        }
        for (id, &at) in &self.boxes {
            let lines = own_lines.remove(id).unwrap_or_default();
            self.diagram.boxes.push(labelled(self.fabric, &self.fabric.nodes[*id], at, lines));
        }
    }
}

fn line(lower: Rectangle, upper: Rectangle, ring: bool, has_global_links: bool) -> String {
    let (from, to) = (lower.middle(), upper.middle());
    if ring {
        let [start, end] = [lower, upper].map(|at| at.y + at.height / 2.0);
        format!("M{from:.1} {start:.1}L{to:.1} {end:.1}")
    } else if lower.y == upper.y {
        let rise = if has_global_links { ((to - from).abs() * ARC_RISE).round() } else { 50.0 };
        format!("M{from:.1} {0}Q{1:.1} {2} {to:.1} {0}", lower.y, (from + to) / 2.0, lower.y - rise)
    } else {
        format!("M{from:.1} {}L{to:.1} {}", lower.y, upper.bottom())
    }
}

fn band(lower: Rectangle, upper: Rectangle, label: Option<String>) -> Band {
    let path = format!(
        "M{} {}h{}L{:.1} {}h-{}Z",
        lower.x,
        lower.y,
        lower.width,
        upper.x + upper.width,
        upper.bottom(),
        upper.width
    );
    Band { path, label: label.map(|text| (lower.middle().round(), lower.y - 12.0, text)) }
}

fn labelled(fabric: &Fabric, node: &Node, at: Rectangle, lines: String) -> Box {
    let externals = node.ports.iter().filter_map(|port| match port.far {
        Far::External(index) => {
            Some(format!("\n{} to {}", port.name, fabric.externals[index].name))
        }
        _ => None,
    });
    let externals: String = externals.collect();
    let prefixes: String = node.announced().take(8).map(|prefix| format!("\n{prefix}")).collect();
    let short = node.name.rsplit('-').next().unwrap_or_default();
    let fitting = [&node.name, short].into_iter().find(|text| fits(text, at.width));
    Box {
        at,
        label: fitting.map_or(node.place.index.to_string(), str::to_owned),
        tooltip: format!(
            "{} ({}, {})\nAS {}{prefixes}{externals}",
            node.name, node.daemon, node.state, node.asn
        ),
        daemon: node.daemon,
        drained: node.state == State::Drained,
        border: !externals.is_empty(),
        rail: rail_of(fabric, node),
        lines,
    }
}
