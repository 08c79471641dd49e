//! The cases of a sweep: one failure, or pair of failures, of each symmetric kind.
//!
//! A Clos has few kinds of part. Every cable from a leaf to a spine is like every other, and the
//! second failure is either on the same leaf, or on the same spine, or on both, or on neither.
//!
//! The kinds are found by color refinement. Each part starts with a color for what it is and how it
//! is configured. Then, again and again, it takes a new color made from its own and from those of
//! the parts that it touches, until no two parts of one color come apart any more. To find the
//! second failures, the first one is given a color of its own and the rest are refined again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Result, ensure};
use ipnet::IpNet;

use super::parts::Part;
use crate::model::{Fabric, Machine, NodeId, Tier};
use crate::output::Renderer;

const MAX_CASES: usize = 1_000_000;

pub struct Failure {
    pub parts: Vec<Part>,
    /// How many cases of the exhaustive sweep it stands for.
    pub alike: usize,
}

type Color = u64;

fn color_of(value: impl Hash) -> Color {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Every part that has not failed already, and with a `depth` of 2 every pair of them.
pub fn exhaustive(fabric: &Fabric, given: &[Part], depth: u8) -> Result<Vec<Failure>> {
    let parts = Vec::from_iter(Part::all(fabric).into_iter().filter(|part| !given.contains(part)));
    let mut cases: Vec<_> = parts.iter().map(|&part| vec![part]).collect();
    if depth == 2 {
        check_count(parts.len() * (parts.len() + 1) / 2)?;
        for (index, &first) in parts.iter().enumerate() {
            cases.extend(parts[index + 1..].iter().map(|&second| vec![first, second]));
        }
    }
    Ok(cases.into_iter().map(|parts| Failure { parts, alike: 1 }).collect())
}

fn check_count(count: usize) -> Result<()> {
    ensure!(
        count <= MAX_CASES,
        "that is {count} cases or more, and a sweep stops at {MAX_CASES}: use --sweep 1 with a --fail"
    );
    Ok(())
}

/// One case of each kind among those.
pub fn by_kind(fabric: &Fabric, given: &[Part], depth: u8) -> Result<Vec<Failure>> {
    let graph = Graph::of(fabric);
    let colors = graph.refine(graph.first_colors(fabric, given)?);
    let candidates =
        || (0..graph.parts.len()).filter(|&index| !given.contains(&graph.parts[index]));
    let singles = kinds(&colors, candidates());
    let failure = |indices: &[usize], alike| Failure {
        parts: indices.iter().map(|&it| graph.parts[it]).collect(),
        alike,
    };
    let mut cases: Vec<_> =
        singles.iter().map(|&(first, count)| failure(&[first], count)).collect();
    if depth == 2 {
        check_count(singles.len() * (singles.len() + 1) / 2)?;
        let rank: HashMap<Color, usize> =
            singles.iter().map(|&(first, _)| colors[first]).zip(0..).collect();
        for &(first, count) in &singles {
            let mut marked = colors.clone();
            marked[first] = color_of((colors[first], "failed"));
            // A pair of two kinds is taken under the earlier one.
            let seconds = candidates()
                .filter(|&second| second != first && rank[&colors[second]] >= rank[&colors[first]]);
            for (second, others) in kinds(&graph.refine(marked), seconds) {
                let orders = if colors[second] == colors[first] { 2 } else { 1 };
                cases.push(failure(&[first, second], (count * others).div_ceil(orders)));
            }
            check_count(cases.len())?;
        }
    }
    Ok(cases)
}

/// The first part of each color, and how many have it, in the order of the parts.
fn kinds(colors: &[Color], parts: impl Iterator<Item = usize>) -> Vec<(usize, usize)> {
    let mut by_color = HashMap::new();
    parts.for_each(|index| by_color.entry(colors[index]).or_insert((index, 0)).1 += 1);
    let mut kinds = Vec::from_iter(by_color.into_values());
    kinds.sort_unstable();
    kinds
}

/// A vertex for each part, and after them one for each ASN. A cable touches its two machines, and
/// an ASN all that have it.
struct Graph {
    parts: Vec<Part>,
    touching: Vec<Vec<usize>>,
}

impl Graph {
    fn of(fabric: &Fabric) -> Graph {
        let parts = Part::all(fabric);
        let vertex: HashMap<Part, usize> = parts.iter().copied().zip(0..).collect();
        let mut touching = vec![Vec::new(); parts.len()];
        let mut asns = BTreeMap::new();
        for (index, &part) in parts.iter().enumerate() {
            let others = match part {
                Part::Machine(Machine::Node(id)) => {
                    let next = parts.len() + asns.len();
                    vec![*asns.entry(fabric.nodes[id].asn).or_insert(next)]
                }
                Part::Machine(Machine::Server(_)) => Vec::new(),
                _ => {
                    part.machines(fabric).into_iter().map(|it| vertex[&Part::Machine(it)]).collect()
                }
            };
            touching.resize(parts.len() + asns.len(), Vec::new());
            for other in others {
                touching[index].push(other);
                touching[other].push(index);
            }
        }
        Graph { parts, touching }
    }

    /// Refinement can take two parts of an irregular pattern for alike. So whatever the intent lists
    /// by hand has a color of its own, as has each part that has failed already.
    fn first_colors(&self, fabric: &Fabric, given: &[Part]) -> Result<Vec<Color>> {
        let summaries: HashSet<IpNet> =
            fabric.nodes.iter().flat_map(|node| node.summaries.clone()).collect();
        let renderer = fabric.templates.is_some().then(|| Renderer::new(fabric)).transpose()?;
        let color = |&part: &Part| -> Result<Color> {
            Ok(match part {
                _ if given.contains(&part) => color_of(part),
                Part::Link(index)
                    if fabric.listed_links.contains(&index)
                        || fabric.port(fabric.links[index].a).is_drained =>
                {
                    color_of(part)
                }
                Part::Link(index) => color_of((
                    "link",
                    fabric.port(fabric.links[index].a).speed.map(|it| it.megabits),
                )),
                Part::Nic(_) => color_of("nic"),
                Part::Machine(Machine::Server(index)) => {
                    color_of(("server", &fabric.servers[index].kind))
                }
                Part::Machine(Machine::Node(id)) if fabric.nodes[id].tier == Tier::External => {
                    color_of(part)
                }
                Part::Machine(Machine::Node(id)) => {
                    let config = renderer.as_ref().map(|it| it.config(id)).transpose()?;
                    color_of((
                        node_color(fabric, id, &summaries),
                        config.as_deref().map(without_numbers),
                    ))
                }
            })
        };
        let mut colors = self.parts.iter().map(color).collect::<Result<Vec<_>>>()?;
        colors.resize(self.touching.len(), color_of("asn"));
        Ok(colors)
    }

    fn refine(&self, mut colors: Vec<Color>) -> Vec<Color> {
        let count = |colors: &[Color]| HashSet::<&Color>::from_iter(colors).len();
        loop {
            // A sum does not depend on the order of the neighbors.
            let around = |others: &[usize]| {
                others.iter().fold(0, |sum: Color, &it| sum.wrapping_add(colors[it]))
            };
            let refined: Vec<Color> = colors
                .iter()
                .zip(&self.touching)
                .map(|(own, others)| color_of((own, around(others))))
                .collect();
            if count(&refined) == count(&colors) {
                return refined;
            }
            colors = refined;
        }
    }
}

/// All that bears on a node's routes, but for its own numbers.
fn node_color(fabric: &Fabric, id: NodeId, summaries: &HashSet<IpNet>) -> Color {
    let node = &fabric.nodes[id];
    let own = node.racks.first().or(node.loopbacks.first());
    let is_summarised =
        std::iter::successors(own.copied(), IpNet::supernet).any(|it| summaries.contains(&it));
    let is_announced =
        |announce: &[IpNet]| own.is_some_and(|own| announce.iter().any(|it| it.contains(own)));
    let told =
        Vec::from_iter(fabric.externals.iter().map(|external| is_announced(&external.announce)));
    let what = (node.tier, node.daemon, node.state, &node.settings, &node.kind, &node.dial_in);
    let prefixes = (
        node.racks.len(),
        node.summaries.len(),
        &node.networks,
        &node.ranges,
        &node.border_aggregates,
    );
    color_of((format!("{what:?}"), prefixes, is_summarised, told))
}

/// What a user's template says differently on some nodes, as far as that shows in its words.
fn without_numbers(config: &str) -> String {
    config.chars().filter(|c| !c.is_ascii_hexdigit() && *c != ':').collect()
}
