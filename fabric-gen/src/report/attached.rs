//! What hangs on each leaf, and so what its loss costs.

use serde::Serialize;

use crate::model::{Fabric, Far, Machine, Node, Speed, Tier};
use crate::wording::{count, some_of};

/// The hosts on one leaf, which are all of one kind.
pub struct Attached<'a> {
    pub hosts: Vec<Machine>,
    pub kind: Option<&'a str>,
    /// Of the host that has the fewest.
    pub nics: usize,
    pub speed: Option<Speed>,
}

impl<'a> Attached<'a> {
    pub fn to(fabric: &'a Fabric, leaf: &Node) -> Option<Self> {
        let mut attached =
            Attached { hosts: Vec::new(), kind: None, nics: usize::MAX, speed: None };
        for port in &leaf.ports {
            let (host, kind, nics) = match port.far {
                Far::Server(index) => (
                    Machine::Server(index),
                    &fabric.servers[index].kind,
                    fabric.servers[index].nics.len(),
                ),
                Far::Node(far) if fabric.nodes[far.node].tier == Tier::Host => (
                    Machine::Node(far.node),
                    &fabric.nodes[far.node].kind,
                    fabric.nodes[far.node].ports.len(),
                ),
                _ => continue,
            };
            attached.hosts.push(host);
            (attached.kind, attached.nics, attached.speed) =
                (kind.as_deref(), attached.nics.min(nics), port.speed);
        }
        Some(attached).filter(|it| !it.hosts.is_empty())
    }

    /// `64 hosts`, or `16 storage hosts`.
    pub fn title(&self) -> String {
        count(self.hosts.len(), &self.kind.map_or("host".into(), |kind| format!("{kind} host")))
    }
}

/// Leaves whose loss costs the same.
#[derive(Serialize)]
pub struct LostLeaf {
    leaves: String,
    cost: String,
    cuts_off: bool,
}

pub fn lost_leaves(fabric: &Fabric) -> Vec<LostLeaf> {
    let mut alike: Vec<((String, bool), Vec<&str>)> = Vec::new();
    for leaf in fabric.nodes.iter().filter(|node| node.tier == Tier::Leaf) {
        let cost = cost(fabric, leaf);
        match alike.iter_mut().find(|(known, _)| *known == cost) {
            Some((_, leaves)) => leaves.push(&leaf.name),
            None => alike.push((cost, vec![&leaf.name])),
        }
    }
    let name =
        |leaves: &[&str]| if alike.len() == 1 { "A leaf".to_owned() } else { some_of(leaves, 1) };
    alike
        .iter()
        .map(|((cost, cuts_off), leaves)| LostLeaf {
            leaves: name(leaves),
            cost: cost.clone(),
            cuts_off: *cuts_off,
        })
        .collect()
}

/// In words, and whether something is left with no way into the fabric.
fn cost(fabric: &Fabric, leaf: &Node) -> (String, bool) {
    let (mut sentences, mut cuts_off) = (Vec::new(), false);
    match Attached::to(fabric, leaf) {
        Some(attached) if attached.nics > 1 => {
            let share = (1000.0 / attached.nics as f64).round() / 10.0;
            sentences.push(format!(
                "For {}, 1 of {} NICs goes: {share}% of the bandwidth.",
                attached.title(),
                attached.nics
            ));
            sentences
                .extend(fabric.has_rails.then(|| "A job that uses that rail stalls there.".into()));
        }
        Some(attached) => {
            sentences.push(format!("It cuts off {}.", attached.title()));
            cuts_off = true;
        }
        None if leaf.racks.is_empty() => {}
        None => {
            sentences.push("It cuts off its rack.".into());
            cuts_off = true;
        }
    }
    for (index, external) in fabric.externals.iter().enumerate() {
        let links_on =
            |node: &Node| node.ports.iter().filter(|port| port.far == Far::External(index)).count();
        if let lost @ 1.. = links_on(leaf) {
            let all: usize = fabric.nodes.iter().map(links_on).sum();
            sentences.push(format!(
                "{} keeps {} of its {}.",
                external.name,
                all - lost,
                count(all, "link")
            ));
            cuts_off |= lost == all;
        }
    }
    (
        if sentences.is_empty() { "Nothing hangs on it.".into() } else { sentences.join(" ") },
        cuts_off,
    )
}
