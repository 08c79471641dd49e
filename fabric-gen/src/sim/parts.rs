//! The things that can fail, and what they are called.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use fabricbgpd::text::closest;

use crate::model::{End, Fabric, Far, HostChoice, Machine};
use crate::wording::some_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    Machine(Machine),
    /// A position in [`Fabric::links`].
    Link(usize),
    /// The cable of a server, by its end on the leaf.
    Nic(End),
}

/// Those of a fabric that has its stand-ins, which take the place of the servers that dial in.
fn machines(fabric: &Fabric) -> impl Iterator<Item = Machine> {
    fabric.machines(HostChoice::All).into_iter().filter(|&machine| !fabric.dials_in(machine))
}

impl Part {
    pub fn all(fabric: &Fabric) -> Vec<Part> {
        let nics = machines(fabric).flat_map(|machine| match machine {
            Machine::Server(index) => &fabric.servers[index].nics[..],
            Machine::Node(_) => &[],
        });
        let cables =
            (0..fabric.links.len()).map(Part::Link).chain(nics.map(|nic| Part::Nic(nic.leaf)));
        machines(fabric).map(Part::Machine).chain(cables).collect()
    }

    /// Each part once, however often it is named.
    pub fn find_all(fabric: &Fabric, labels: &[String]) -> Result<Vec<Part>> {
        let parts = labels.iter().map(|label| Part::find(fabric, label.trim()));
        Ok(Vec::from_iter(parts.collect::<Result<BTreeSet<_>>>()?))
    }

    /// Finds `spine1`, or the cable at `leaf1:up1`.
    fn find(fabric: &Fabric, label: &str) -> Result<Part> {
        let (name, port) = label.split_once(':').unzip();
        let name = name.unwrap_or(label);
        let machine =
            machines(fabric).find(|&it| fabric.name_of(it) == name).with_context(|| {
                let hint = closest(name, machines(fabric).map(|it| fabric.name_of(it)))
                    .map(|it| format!(": did you mean {it}?"));
                format!(
                    "{} has no switch, host or external router {name:?}{}",
                    fabric.name,
                    hint.unwrap_or_default()
                )
            })?;
        let Some(port) = port else { return Ok(Part::Machine(machine)) };
        let cables: Vec<(&str, Part)> = match machine {
            Machine::Server(index) => fabric.servers[index]
                .nics
                .iter()
                .map(|nic| (&*nic.name, Part::Nic(nic.leaf)))
                .collect(),
            Machine::Node(node) => {
                let cable_at = |end: End| match fabric
                    .links
                    .iter()
                    .position(|link| link.a == end || link.b == end)
                {
                    Some(index) => Some(Part::Link(index)),
                    None => {
                        matches!(fabric.port(end).far, Far::Server(_)).then_some(Part::Nic(end))
                    }
                };
                let ports = fabric.nodes[node].ports.iter().zip(0..);
                ports
                    .filter_map(|(it, port)| Some((&*it.name, cable_at(End { node, port })?)))
                    .collect()
            }
        };
        let names = Vec::from_iter(cables.iter().map(|cable| cable.0));
        let found = cables.iter().find(|cable| cable.0 == port).map(|cable| cable.1);
        found.with_context(|| {
            format!("{name} has no cable in {port:?}: it has them in {}", some_of(&names, 64))
        })
    }

    /// As `--fail` takes it.
    pub fn label(self, fabric: &Fabric) -> String {
        match self {
            Part::Machine(machine) => fabric.name_of(machine).to_owned(),
            Part::Link(index) => fabric.label(fabric.links[index].a),
            Part::Nic(end) => match fabric.far_end(end) {
                Some((server, nic)) => format!("{}:{nic}", fabric.name_of(server)),
                None => fabric.label(end),
            },
        }
    }

    /// The machines that a cable joins, or a machine itself.
    pub fn machines(self, fabric: &Fabric) -> Vec<Machine> {
        match self {
            Part::Machine(machine) => vec![machine],
            Part::Link(index) => [fabric.links[index].a, fabric.links[index].b]
                .map(|end| Machine::Node(end.node))
                .into(),
            Part::Nic(end) => [Machine::Node(end.node)]
                .into_iter()
                .chain(fabric.far_end(end).map(|far| far.0))
                .collect(),
        }
    }
}
