//! Where flows begin and end: the ports on the leaves that have a host.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use ipnet::IpNet;

use super::flow::Flow;
use super::rates::{LinkId, Paths};
use crate::model::{End, Fabric, Far, Node, NodeId, Port, Role, Speed, Tier};

const USUAL_SPEED: Speed = Speed { megabits: 100_000 };

pub struct Host {
    /// The leaf's port, as `leaf1:down1`.
    pub port: String,
    /// The host's own, as `rack1-host1:up1`, where the intent lists it.
    pub nic: Option<String>,
    /// Its position among the NICs of that host.
    pub rail: u32,
    pub leaf: NodeId,
    /// The leaf's port, if a server is on it, whose addresses are behind that leaf alone.
    pub server_port: Option<End>,
    plane: Option<u32>,
    pub pod: Option<u32>,
    /// The address by which it is routed, which is in its leaf's rack.
    pub address: IpAddr,
    pub own_addresses: Vec<IpNet>,
    pub gigabits: f64,
}

/// In the order of planes, leaves and ports.
pub struct Hosts {
    pub all: Vec<Host>,
}

impl Host {
    pub fn name(&self) -> &str {
        self.nic.as_ref().unwrap_or(&self.port)
    }

    /// The host whose port it is.
    pub fn machine(&self) -> &str {
        self.nic.as_ref().and_then(|nic| nic.split_once(':')).map_or(&self.port, |(host, _)| host)
    }

    pub fn shares_plane_with(&self, other: &Host) -> bool {
        self.plane == other.plane
    }
}

pub fn gigabits(speed: Option<Speed>) -> f64 {
    speed.unwrap_or(USUAL_SPEED).megabits as f64 / 1000.0
}

/// What a port without a `speed` is taken to have.
pub fn assumed_speed(fabric: &Fabric) -> Speed {
    let ports = fabric.nodes.iter().flat_map(|node| &node.ports);
    ports
        .filter(|port| port.role != Role::External)
        .filter_map(|port| port.speed)
        .max()
        .unwrap_or(USUAL_SPEED)
}

/// Gives every port a speed, as a running switch would find one.
pub fn assume_speeds(fabric: &mut Fabric, notes: &mut Vec<String>) {
    let assumed = assumed_speed(fabric);
    let ports = fabric.nodes.iter_mut().flat_map(|node| &mut node.ports);
    let ports: Vec<_> = ports.filter(|port| port.role != Role::External).collect();
    if ports.iter().any(|port| port.speed.is_none()) {
        notes.push(format!("Links with no `speed` are taken to be {assumed}."));
    }
    ports.into_iter().for_each(|port| _ = port.speed.get_or_insert(assumed));
}

impl Hosts {
    pub fn of(fabric: &Fabric, notes: &mut Vec<String>) -> Result<Hosts> {
        let mut all = on_every_leaf(fabric, |leaf| listed(fabric, leaf));
        if all.is_empty() {
            notes.push(
                "With no `hosts`, a leaf has one on each `down` port, or else one for each uplink."
                    .into(),
            );
            all = on_every_leaf(fabric, |leaf| assumed(fabric, leaf));
        }
        if fabric.nodes.iter().any(|node| node.tier == Tier::Host) {
            notes.push("The flows of a dual-homed host do not move to its other leaf.".into());
        }
        all.sort_by_key(|host| host.plane);
        let hosts = Hosts { all };
        ensure!(
            hosts.planes().any(|plane| plane.len() > 1),
            "{} has no two hosts to send between",
            fabric.name
        );
        Ok(hosts)
    }

    /// For each flow, the links outside the fabric that bound its rate: its hosts' ports, and a made-up
    /// one if it has a rate of its own. Their capacities are appended.
    pub fn edges(&self, flows: &[Flow], capacities: &mut Vec<f64>) -> Paths {
        let first_port = capacities.len() as LinkId;
        capacities.extend(self.all.iter().flat_map(|host| [host.gigabits; 2]));
        let mut edges = Paths::default();
        for flow in flows {
            let [out, back] = [first_port + 2 * flow.from, first_port + 2 * flow.to + 1];
            match flow.gigabits {
                Some(_) => edges.push(&[out, back, capacities.len() as LinkId]),
                None => edges.push(&[out, back]),
            }
            capacities.extend(flow.gigabits.map(f64::from));
        }
        edges
    }

    /// The numbers of each plane's hosts. No flow crosses from one plane to another.
    pub fn planes(&self) -> impl Iterator<Item = Vec<usize>> {
        let mut numbers = 0..;
        let planes = self.all.chunk_by(Host::shares_plane_with);
        planes.map(move |plane| numbers.by_ref().take(plane.len()).collect())
    }
}

fn on_every_leaf(fabric: &Fabric, hosts: impl Fn(NodeId) -> Option<Vec<Host>>) -> Vec<Host> {
    (0..fabric.switches().count()).filter_map(hosts).flatten().collect()
}

/// A host with the leaf's gateway address, which is routed like any other in its rack.
fn host_on(leaf: NodeId, node: &Node, port: &str, speed: Option<Speed>) -> Option<Host> {
    Some(Host {
        port: format!("{}:{port}", node.name),
        nic: None,
        rail: 0,
        server_port: None,
        leaf,
        plane: node.place.plane,
        pod: node.place.pod,
        address: node.gateways().next()?.addr(),
        own_addresses: Vec::new(),
        gigabits: gigabits(speed),
    })
}

fn listed(fabric: &Fabric, leaf: NodeId) -> Option<Vec<Host>> {
    let node = &fabric.nodes[leaf];
    let host = |(index, port): (usize, &Port)| {
        let host = host_on(leaf, node, &port.name, port.speed)?;
        match port.far {
            Far::Server(server) => {
                let server = &fabric.servers[server];
                let end = End { node: leaf, port: index };
                let nic = server.nics.iter().find(|nic| nic.leaf == end)?;
                let name = format!("{}:{}", server.name, nic.name);
                let address = nic.addresses.first()?.addr();
                Some(Host {
                    nic: Some(name),
                    rail: nic.position,
                    server_port: Some(end),
                    address,
                    own_addresses: nic.addresses.clone(),
                    ..host
                })
            }
            Far::Node(end) if !fabric.nodes[end.node].is_switch() => {
                let own_addresses = fabric.nodes[end.node].loopbacks.clone();
                Some(Host {
                    nic: Some(fabric.label(end)),
                    rail: end.port as u32,
                    own_addresses,
                    ..host
                })
            }
            Far::Node(_) | Far::External(_) => None,
        }
    };
    Some(node.ports.iter().enumerate().filter_map(host).collect())
}

fn assumed(fabric: &Fabric, leaf: NodeId) -> Option<Vec<Host>> {
    let node = &fabric.nodes[leaf];
    let uplinks: Vec<_> = node.ports.iter().filter(|it| matches!(it.far, Far::Node(_))).collect();
    let mut ports = node.rack_ports.clone();
    if ports.is_empty() {
        ports.extend((1..=uplinks.len()).map(|number| format!("down{number}")));
    }
    ports.iter().map(|port| host_on(leaf, node, port, uplinks.first()?.speed)).collect()
}
