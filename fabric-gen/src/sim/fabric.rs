//! Puts a generated fabric into the simulator, and fails its parts.
//!
//! Each node runs the config that `build` writes for it, cut down to one prefix. Of the hosts that
//! speak BGP, only some are run, since no traffic of others crosses them.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fabric_core::settings::{Config, Peer, Timers};
use fabric_core::simulator::{
    Activity, CableId, Change, Delays, Network, Plug, SwitchId, Topology,
};
use ipnet::IpNet;

use super::Reach;
use super::parts::Part;
use super::reach::{self, Endpoints};
use super::tenants::{self, Tunnels};
use crate::model::{Daemon, End, Fabric, Machine, NodeId, State, Tier};
use crate::output::Renderer;

/// Longer than the settle time, and than the wait between two dials.
const QUIET: Duration = Duration::from_millis(500);

/// A session with a reflector has no carrier to lose, and ends only with its hold time. This is longer
/// than that, and than the wait until it is dialed again.
const QUIET_WITH_REFLECTORS: Duration = Duration::from_secs(30);

fn quiet(fabric: &Fabric) -> Duration {
    if fabric.has_reflectors() { QUIET_WITH_REFLECTORS } else { QUIET }
}

/// The most that is simulated of prefixes times links, which is about the number of paths to store.
/// Each takes some 400 bytes.
const MAX_PATHS: usize = 50_000_000;

/// Of the hosts on the same leaves, so many are run even if no case fails them.
const HOSTS_OF_A_RACK: usize = 2;

pub(super) struct Simulation<'a> {
    fabric: &'a Fabric,
    /// Where each simulated node and link is in the network. The switches come first.
    switch_ids: HashMap<NodeId, SwitchId>,
    cable_ids: HashMap<usize, CableId>,
    failed: HashSet<Part>,
    pub network: Network,
    pub endpoints: Endpoints,
}

/// How the racks would reach each other if the drained switches were taken out, and these cables
/// cut.
pub fn without_drained(fabric: &Fabric, broken: &HashSet<End>) -> Result<Reach> {
    let mut simulation = Simulation::of_switches(fabric, 0)?;
    for (cable, [end, _]) in cables(fabric).iter().enumerate() {
        if broken.contains(end) {
            simulation.network.change(Change::Cut(cable))?;
        }
    }
    for (switch, node) in fabric.switches().enumerate() {
        if node.state != State::Drained {
            simulation.network.change(Change::Start(switch))?;
        }
    }
    simulation.network.settle(quiet(fabric))?;
    Ok(simulation.reach())
}

/// The ends of each cable between two switches.
pub(super) fn cables(fabric: &Fabric) -> Vec<[End; 2]> {
    let cables = fabric.links.iter().filter(|link| fabric.joins_switches(link));
    cables.map(|link| [link.a, link.b]).collect()
}

fn switches_first(fabric: &Fabric, others: impl Iterator<Item = NodeId>) -> Vec<NodeId> {
    (0..fabric.nodes.len()).filter(|&id| fabric.nodes[id].is_switch()).chain(others).collect()
}

impl<'a> Simulation<'a> {
    /// Every switch is off, here and below.
    pub fn of_switches(fabric: &'a Fabric, seed: u64) -> Result<Self> {
        Simulation::new(fabric, &switches_first(fabric, std::iter::empty()), seed)
    }

    /// With the external routers, and with the hosts that have a part in these failures.
    pub fn with_guests<'b>(
        fabric: &'a Fabric,
        failing: impl Iterator<Item = &'b Part>,
        seed: u64,
    ) -> Result<Self> {
        let failing: HashSet<Machine> = failing.flat_map(|part| part.machines(fabric)).collect();
        let mut by_leaves = HashMap::new();
        let guests = (0..fabric.nodes.len())
            .filter(|&id| !fabric.nodes[id].is_switch() && fabric.tenant_of_guest(id).is_none())
            .filter(|&id| {
                let node = &fabric.nodes[id];
                let leaves =
                    node.ports.iter().filter_map(|port| port.far.end().map(|far| far.node));
                let count = by_leaves.entry(Vec::from_iter(leaves)).or_insert(0);
                *count += 1;
                node.tier == Tier::External
                    || *count <= HOSTS_OF_A_RACK
                    || failing.contains(&Machine::Node(id))
            });
        Simulation::new(fabric, &switches_first(fabric, guests), seed)
    }

    fn new(fabric: &'a Fabric, nodes: &[NodeId], seed: u64) -> Result<Self> {
        let switch_ids: HashMap<NodeId, SwitchId> = nodes.iter().copied().zip(0..).collect();
        let is_simulated = |&index: &usize| {
            [fabric.links[index].a, fabric.links[index].b]
                .iter()
                .all(|end| switch_ids.contains_key(&end.node))
        };
        let links: Vec<usize> = (0..fabric.links.len()).filter(is_simulated).collect();
        let prefixes = nodes.iter().filter_map(|&id| reach::prefix_of(fabric, id)).count();
        let planes = fabric.switches().filter_map(|node| node.place.plane).max().unwrap_or(1);
        if prefixes * links.len() / planes as usize > MAX_PATHS {
            bail!(
                "{} has {prefixes} racks and {} links, and the simulator stops at {MAX_PATHS} for \
                 their product: simulate fewer pods",
                fabric.name,
                links.len()
            );
        }
        let mut calls = Calls::default();
        let mut cable = |&index: &usize| -> Result<[Plug; 2]> {
            let link = fabric.links[index];
            let mut plugs = [link.a, link.b].map(|end| {
                let port = fabric.port(end);
                Plug {
                    switch: switch_ids[&end.node],
                    port: port.name.clone(),
                    addresses: port.addresses.clone(),
                }
            });
            if !fabric.port(link.b).is_routed() {
                [plugs[0].addresses, plugs[1].addresses] =
                    calls.subnet(fabric, link.a, link.b.node)?;
            }
            Ok(plugs)
        };
        let cables = links.iter().map(&mut cable).collect::<Result<_>>()?;
        let renderer = Renderer::new(fabric)?;
        let configs =
            nodes.iter().map(|&id| config(&renderer, fabric, id).map(|it| calls.readdress(it, id)));
        let loopbacks =
            nodes.iter().map(|&id| Vec::from_iter(loopbacks(fabric, id).map(|it| it.addr())));
        let loopbacks =
            loopbacks.enumerate().filter(|(_, addresses)| !addresses.is_empty()).collect();
        let topology = Topology {
            configs: configs.collect::<Result<_>>()?,
            cables,
            loopbacks,
            ..Topology::default()
        };
        let mut network = Network::new(topology, Delays::default(), seed);
        let tunnels = Tunnels::set_up(fabric, nodes, &mut network)?;
        let endpoints = Endpoints::of(fabric, nodes, &network, tunnels);
        let cable_ids = links.into_iter().zip(0..).collect();
        Ok(Simulation { fabric, switch_ids, cable_ids, failed: HashSet::new(), network, endpoints })
    }

    pub fn start(&mut self, watch: impl FnMut(&Network, SwitchId)) -> Result<Activity> {
        self.network.start_all();
        self.network.settle_watching(quiet(self.fabric), watch)
    }

    /// Fails or repairs the parts all at once, and waits for the fabric to fall silent.
    pub fn set_failed(&mut self, parts: &[Part], failed: bool) -> Result<Activity> {
        for &part in parts {
            _ = if failed { self.failed.insert(part) } else { self.failed.remove(&part) };
            let change = match part {
                Part::Machine(Machine::Node(id)) => self
                    .switch_ids
                    .get(&id)
                    .copied()
                    .map(if failed { Change::PowerOff } else { Change::Start }),
                Part::Link(index) => self.cable_ids.get(&index).copied().map(if failed {
                    Change::Cut
                } else {
                    Change::Mend
                }),
                // No session notices a server.
                Part::Machine(Machine::Server(_)) | Part::Nic(_) => None,
            };
            change.map(|change| self.network.change(change)).transpose()?;
        }
        self.network.settle(quiet(self.fabric))
    }

    pub fn reach(&self) -> Reach {
        self.endpoints.reach(self.fabric, &self.network, &self.failed)
    }
}

/// The simulator has no bridges. So a bridged server that dials in gets a subnet of two in its rack,
/// as a routed one has.
#[derive(Default)]
struct Calls {
    on_leaf: HashMap<NodeId, usize>,
    /// For a server and the gateway that it would dial: its own address here, and the leaf's.
    moved: HashMap<(NodeId, IpAddr), [IpNet; 2]>,
}

impl Calls {
    /// The addresses of the server's end, and of the leaf's.
    fn subnet(&mut self, fabric: &Fabric, server: End, leaf: NodeId) -> Result<[Vec<IpNet>; 2]> {
        let position = self.on_leaf.entry(leaf).or_default();
        *position += 1;
        let mut ends = [Vec::new(), Vec::new()];
        for (rack, &gateway) in
            fabric.nodes[leaf].racks.iter().zip(&fabric.port(server).peer_addresses)
        {
            let too_many = || {
                format!(
                    "too many servers dial in to {} to simulate them all",
                    fabric.nodes[leaf].name
                )
            };
            let pair =
                rack.subnets(rack.max_prefix_len() - 1)?.nth(*position).with_context(too_many)?;
            let addresses = [pair.broadcast(), pair.network()]
                .map(|end| IpNet::new_assert(end, pair.prefix_len()));
            self.moved.insert((server.node, gateway), addresses);
            ends.iter_mut().zip(addresses).for_each(|(end, address)| end.push(address));
        }
        Ok(ends)
    }

    fn readdress(&self, mut config: Config, id: NodeId) -> Config {
        for neighbor in &mut config.neighbors {
            if let Peer::Address(gateway) = neighbor.peer
                && let Some([own, leaf]) = self.moved.get(&(id, gateway))
            {
                (neighbor.local_address, neighbor.peer) =
                    (Some(own.addr()), Peer::Address(leaf.addr()));
            }
        }
        config
    }
}

/// Only reflection and tenants need one.
fn loopbacks(fabric: &Fabric, id: NodeId) -> impl Iterator<Item = IpNet> {
    let node = &fabric.nodes[id];
    (fabric.has_reflectors() && node.is_switch() || !node.tenants().is_empty())
        .then(|| node.router_id.host_route())
        .into_iter()
}

fn config(renderer: &Renderer, fabric: &Fabric, id: NodeId) -> Result<Config> {
    let (mut config, node) = (renderer.speaker_config(id)?, &fabric.nodes[id]);
    config.networks =
        reach::prefix_of(fabric, id).into_iter().chain(loopbacks(fabric, id)).collect();
    config.networks.sort();
    tenants::merge(&mut config);
    // A notice changes no route that lasts.
    config.neighbors.retain(|neighbor| neighbor.carries_routes());
    // One network serves case after case, and no case may be held against a cable in the next.
    config.neighbors.iter_mut().for_each(|neighbor| neighbor.quarantine = false);
    // Every failure of a link shows as a lost carrier, so the long wait needs no keepalives there.
    for neighbor in config.neighbors.iter_mut().filter(|_| fabric.has_reflectors()) {
        let hold =
            if neighbor.role.is_reflection() { Timers::default().hold } else { Duration::ZERO };
        neighbor.timers = Timers { hold, ..Timers::default() };
    }
    // FRR and BIRD speak plain BGP, and their generated filters send no route from an uplink up
    // again. Their end of a drained link is not drained.
    if node.daemon != Daemon::Fabricbgpd {
        (config.offer_rules, config.detours) = (false, false);
        config.neighbors.iter_mut().for_each(|neighbor| neighbor.drained = false);
    }
    Ok(config)
}
