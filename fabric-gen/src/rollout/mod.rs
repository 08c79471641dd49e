//! The plan of a change: all that differs on each machine, the stages that bring it about, and what
//! they cannot do.
//!
//! `diff`, `apply --dry-run` and `apply` all print this one plan, and the last carries it out.
//! Nothing here touches a machine.
//!
//! A change has two halves. First every machine loads its new config, while its sessions stay as
//! they are. Then the links that need a reset or a new MTU take turns: each is drained, changed at
//! both ends, and undrained.

mod links;
mod machine;
mod notes;
mod order;
mod present;
mod redundancy;
mod reflection;
mod tenants;

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use crate::live::is_of_pins;
use crate::model::{DEFAULT_MTU, End, Fabric, Machine, State};
use crate::setup::{Adjustment, LOOPBACK, PortSetup, Setup, Step};
use crate::wording::{count, some_of};
pub use links::Batch;
pub use machine::MachinePlan;
use notes::Notes;
use order::Phase;
pub use present::Standing;

/// All that a plan is made from.
pub struct Situation<'a> {
    /// The new intent, with the nodes that an operator has drained.
    pub fabric: &'a Fabric,
    pub standings: BTreeMap<Machine, Standing>,
    /// Both ends of each link that is down, or that an operator has drained.
    pub broken: &'a HashSet<End>,
    pub least_capacity: Option<f64>,
    pub is_lab: bool,
}

pub struct Plan {
    /// Those on which something changes.
    pub machines: BTreeMap<Machine, MachinePlan>,
    pub stages: Vec<Stage>,
    pub notes: Notes,
    /// Nothing changes but planned paths. A pin cannot lead where BGP does not, so all go at once, unchecked.
    pub is_only_pins: bool,
}

pub enum Stage {
    Machines(Vec<Machine>),
    Batch(Batch),
}

impl Plan {
    pub fn new(situation: Situation) -> Result<Plan> {
        let Situation { fabric, mut standings, broken, least_capacity, is_lab } = situation;
        reflection::check(fabric, &standings)?;
        tenants::check(fabric, &standings)?;
        let (mut machines, mut changing, mut notes) =
            (BTreeMap::new(), Vec::new(), Notes::default());
        for (&machine, standing) in &mut standings {
            let name = fabric.name_of(machine);
            let present = match standing {
                Standing::Present(present) => present,
                Standing::New => continue,
                Standing::LeftOut => {
                    notes
                        .about(name)
                        .leaves("it does not answer, and is left out: apply again when it is back");
                    continue;
                }
            };
            if present.setup.sets_mtu && !has_mtu(fabric, machine) {
                match is_lab {
                    true => present.adjustments.extend(back_to_default_mtu(fabric, &present.setup)),
                    false => notes.about(name).leaves(
                        "the intent no longer sets an MTU, so its ports keep theirs until a reboot",
                    ),
                }
            }
            let plan = MachinePlan::new(fabric, machine, present, &mut notes);
            let phase = match (machine, &present.routing) {
                (Machine::Node(id), Some(routing)) => {
                    match (routing.is_drained, fabric.nodes[id].state) {
                        (false, State::Drained) => Phase::Drain,
                        (true, State::Live) => Phase::Undrain,
                        _ => Phase::Change,
                    }
                }
                _ => Phase::Change,
            };
            if !plan.is_empty() {
                changing.push((machine, phase));
                machines.insert(machine, plan);
            }
        }
        let links = links::Planner {
            fabric,
            standings: &standings,
            machines: &machines,
            broken,
            least_capacity,
            has_stand_ins: is_lab,
        };
        let batches = links.batches(&mut notes)?.into_iter().map(Stage::Batch);
        let changes_only_pins = |it: &MachinePlan| {
            it.changes.iter().all(is_of_pins) && it.adjustments().next().is_none()
        };
        if fabric.has_planned_paths()
            && batches.len() == 0
            && !machines.is_empty()
            && machines.values().all(changes_only_pins)
        {
            return Ok(Plan { notes, ..Plan::of_pins(machines) });
        }
        let stages = order::stages(fabric, &changing)
            .into_iter()
            .map(Stage::Machines)
            .chain(batches)
            .collect();
        Ok(Plan { machines, stages, notes, is_only_pins: false })
    }

    pub fn of_pins(machines: BTreeMap<Machine, MachinePlan>) -> Plan {
        let stage =
            (!machines.is_empty()).then(|| Stage::Machines(machines.keys().copied().collect()));
        Plan {
            machines,
            stages: Vec::from_iter(stage),
            notes: Notes::default(),
            is_only_pins: true,
        }
    }

    pub fn changes_tenant(&self, name: &str) -> bool {
        let (subject, vrf) = (format!("VRF {name}"), Some(name.to_owned()));
        let moves_a_port = |it: &Adjustment| matches!(&it.step, Step::ChangeVrf { from, to } if *from == vrf || *to == vrf);
        let in_config = |plan: &MachinePlan| plan.changes.iter().any(|it| it.subject == subject);
        self.machines.values().any(|plan| in_config(plan) || plan.adjustments().any(moves_a_port))
    }

    /// Such as `Stage 2 of 5: spine2, spine6`.
    pub fn title(&self, fabric: &Fabric, index: usize) -> String {
        let names = |machines: &[Machine]| {
            some_of(&Vec::from_iter(machines.iter().map(|&it| fabric.name_of(it))), 8)
        };
        let what = match &self.stages[index] {
            Stage::Machines(machines) => names(machines),
            Stage::Batch(Batch::DialIn(leaves)) => {
                format!(
                    "reset the servers that dial in to {}",
                    names(&Vec::from_iter(leaves.iter().map(|&id| Machine::Node(id))))
                )
            }
            Stage::Batch(Batch::Links(links)) => {
                let verbs =
                    match (links.iter().any(|it| it.can_empty), links.iter().any(|it| it.resets)) {
                        (true, true) => "drain and reset",
                        (true, false) => "drain and change",
                        (false, true) => "reset",
                        (false, false) => "change",
                    };
                let label = |(machine, port): &(Machine, String)| {
                    format!("{}:{port}", fabric.name_of(*machine))
                };
                let labels =
                    Vec::from_iter(links.iter().filter_map(|link| link.ends.first()).map(label));
                format!("{verbs} {}: {}", count(links.len(), "link"), some_of(&labels, 4))
            }
        };
        format!("Stage {} of {}: {what}", index + 1, self.stages.len())
    }
}

fn has_mtu(fabric: &Fabric, machine: Machine) -> bool {
    match machine {
        Machine::Node(id) => fabric.nodes[id].settings.mtu.is_some(),
        Machine::Server(index) => fabric.servers[index]
            .nics
            .iter()
            .any(|nic| has_mtu(fabric, Machine::Node(nic.leaf.node))),
    }
}

/// Only in the lab is it known what a port has when it is left alone.
fn back_to_default_mtu(fabric: &Fabric, setup: &Setup) -> Vec<Adjustment> {
    let is_of_a_tenant = |name| fabric.tenants.iter().any(|it| it.devices().contains(name));
    let ports = setup.ports.iter().filter(|(name, port)| {
        *name != LOOPBACK && !is_of_a_tenant(name) && port.is_up && port.mtu != Some(DEFAULT_MTU)
    });
    let adjustment = |(name, port): (&String, &PortSetup)| Adjustment {
        port: Some(name.clone()),
        step: Step::Mtu { from: port.mtu, to: DEFAULT_MTU },
    };
    ports.map(adjustment).collect()
}
