//! Puts a generated fabric into the simulator, and fails its parts.
//!
//! Each switch runs the config that `build` writes for it, cut down to one prefix a rack. Hosts and
//! external routers are left out, since no traffic between racks crosses them.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fabric_core::settings::Config;
use fabric_core::simulator::{
    Activity, CableId, Change, Delays, Network, Plug, SwitchId, Topology,
};

use super::Reach;
use super::reach::Racks;
use crate::model::{Daemon, End, Fabric, NodeId, State};
use crate::output::Renderer;

/// Longer than the settle time, and than the wait between two dials.
const QUIET: Duration = Duration::from_millis(500);

/// The most that is simulated of racks times links, which is about the number of paths to store.
/// Each takes some 400 bytes.
const MAX_PATHS: usize = 50_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Switch(SwitchId),
    Cable(CableId),
}

pub(super) struct Simulation<'a> {
    fabric: &'a Fabric,
    /// The ends of each simulated cable.
    cables: Vec<[End; 2]>,
    pub network: Network,
    pub racks: Racks,
}

/// How the racks would reach each other if the drained switches were taken out, and these cables
/// cut.
pub fn without_drained(fabric: &Fabric, broken: &HashSet<End>) -> Result<Reach> {
    let mut simulation = Simulation::new(fabric, 0)?;
    for (cable, [end, _]) in simulation.cables.iter().enumerate() {
        if broken.contains(end) {
            simulation.network.change(Change::Cut(cable))?;
        }
    }
    for (switch, node) in fabric.switches().enumerate() {
        if node.state != State::Drained {
            simulation.network.change(Change::Start(switch))?;
        }
    }
    simulation.network.settle(QUIET)?;
    Ok(simulation.reach())
}

/// The ends of each cable between two switches.
pub(super) fn cables(fabric: &Fabric) -> Vec<[End; 2]> {
    // The switches come first among the nodes, so they keep their numbers.
    let switches = fabric.switches().count();
    let cables = fabric.links.iter().map(|link| [link.a, link.b]);
    cables.filter(|ends| ends.iter().all(|end| end.node < switches)).collect()
}

impl<'a> Simulation<'a> {
    /// Every switch is off.
    pub fn new(fabric: &'a Fabric, seed: u64) -> Result<Self> {
        let (switches, cables) = (fabric.switches().count(), cables(fabric));
        let racks = fabric.switches().filter(|node| !node.racks.is_empty()).count();
        let planes = fabric.switches().filter_map(|node| node.place.plane).max().unwrap_or(1);
        if racks * cables.len() / planes as usize > MAX_PATHS {
            bail!(
                "{} has {racks} racks and {} links, and the simulator stops at {MAX_PATHS} for \
                 their product: simulate fewer pods",
                fabric.name,
                cables.len()
            );
        }
        let plug = |end: End| {
            let port = fabric.port(end);
            Plug { switch: end.node, port: port.name.clone(), addresses: port.addresses.clone() }
        };
        let renderer = Renderer::new(fabric)?;
        let topology = Topology {
            configs: (0..switches)
                .map(|node| config(&renderer, fabric, node))
                .collect::<Result<_>>()?,
            cables: cables.iter().map(|ends| ends.map(plug)).collect(),
            ..Topology::default()
        };
        let network = Network::new(topology, Delays::default(), seed);
        Ok(Simulation { fabric, cables, racks: Racks::of(&network), network })
    }

    pub fn cable_count(&self) -> usize {
        self.cables.len()
    }

    pub fn parts(&self) -> impl Iterator<Item = Part> {
        let switches = (0..self.network.switch_count()).map(Part::Switch);
        switches.chain((0..self.cables.len()).map(Part::Cable))
    }

    /// Each part once, however often it is named.
    pub fn find_all(&self, labels: &[String]) -> Result<Vec<Part>> {
        let parts = labels.iter().map(|label| self.find(label));
        Ok(Vec::from_iter(parts.collect::<Result<BTreeSet<_>>>()?))
    }

    /// Finds `spine1`, or the cable at `leaf1:up1`.
    fn find(&self, label: &str) -> Result<Part> {
        let (name, port) = label.trim().split_once(':').unzip();
        let name = name.unwrap_or(label.trim());
        let switch =
            self.fabric.switches().position(|node| node.name == name).with_context(|| {
                let names = self.fabric.switches().map(|node| node.name.as_str());
                let hint = fabricbgpd::text::closest(name, names)
                    .map(|it| format!(": did you mean {it}?"));
                format!("{} has no switch {name:?}{}", self.fabric.name, hint.unwrap_or_default())
            })?;
        let Some(port) = port else { return Ok(Part::Switch(switch)) };
        let ports = self.network.cables_at(switch).map(|(cable, _)| {
            let [a, b] = self.cables[cable];
            (cable, self.fabric.port(if a.node == switch { a } else { b }).name.as_str())
        });
        let (cables, names): (Vec<_>, Vec<_>) = ports.unzip();
        let index = names.iter().position(|&name| name == port).with_context(|| {
            format!(
                "{name} has no cable to a switch in {port:?}: it has them in {}",
                names.join(", ")
            )
        })?;
        Ok(Part::Cable(cables[index]))
    }

    /// As `--fail` takes it.
    pub fn label(&self, part: Part) -> String {
        match part {
            Part::Switch(switch) => self.fabric.nodes[switch].name.clone(),
            Part::Cable(cable) => self.fabric.label(self.cables[cable][0]),
        }
    }

    pub fn start(&mut self, watch: impl FnMut(&Network, SwitchId)) -> Result<Activity> {
        self.network.start_all();
        self.network.settle_watching(QUIET, watch)
    }

    /// Fails or repairs the parts all at once, and waits for the fabric to fall silent.
    pub fn set_failed(&mut self, parts: &[Part], failed: bool) -> Result<Activity> {
        for &part in parts {
            self.network.change(match (part, failed) {
                (Part::Switch(switch), true) => Change::PowerOff(switch),
                (Part::Switch(switch), false) => Change::Start(switch),
                (Part::Cable(cable), true) => Change::Cut(cable),
                (Part::Cable(cable), false) => Change::Mend(cable),
            })?;
        }
        self.network.settle(QUIET)
    }

    pub fn reach(&self) -> Reach {
        self.racks.reach(&self.network)
    }
}

fn config(renderer: &Renderer, fabric: &Fabric, id: NodeId) -> Result<Config> {
    let (mut config, node) = (renderer.speaker_config(id)?, &fabric.nodes[id]);
    config.networks = node.racks.first().copied().into_iter().collect();
    // FRR and BIRD speak plain BGP, and their generated filters send no route from an uplink up
    // again.
    if node.daemon != Daemon::Fabricbgpd {
        (config.offer_rules, config.detours) = (false, false);
    }
    Ok(config)
}
