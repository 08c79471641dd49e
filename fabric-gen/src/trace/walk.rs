//! Follows a packet from kernel to kernel, a hop at a time, along all its paths at once.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use fabric_core::settings::{MAIN_TABLE, MINIMAL_TABLE};
use serde::Serialize;

use super::Packet;
use super::ends::{Endpoint, Place};
use super::lookup::{Decision, Forwarding, Ingress, Lookup, Member};
use crate::live::Live;
use crate::model::{End, Fabric, Far, Machine, Nic, NodeId, Role, Tenant};
use crate::parallel;
use crate::setup::BRIDGE;

/// What one machine does with a share of the packets.
#[derive(Serialize)]
pub struct Step {
    /// Counted from 1.
    pub hop: usize,
    pub node: String,
    /// Of all flows between the two addresses, from 0 to 1, and the paths that lead here.
    pub share: f64,
    pub paths: u64,
    pub route: Option<String>,
    pub out: Vec<Exit>,
    /// None while the packets go on.
    pub fate: Option<Fate>,
    #[serde(skip)]
    pub machine: Machine,
    #[serde(skip)]
    pub forwarding: Option<Forwarding>,
}

#[derive(Serialize)]
pub struct Exit {
    pub port: String,
    pub weight: u32,
    pub share: f64,
    /// The cable's other end, as `spine1:down1`, or else whom the packets are handed to.
    pub to: String,
    pub fate: Option<Fate>,
    /// The switch at the far end, if it leads into a tenant's tunnel.
    #[serde(skip)]
    pub tunnel: Option<NodeId>,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Arrives,
    /// To an external router, or to a host that is not asked.
    HandedOver,
    Ends(String),
    /// The machine does not answer.
    Unknown(String),
}

/// The packets that come in at one port.
#[derive(Clone, Default)]
struct Inflow {
    share: f64,
    paths: u64,
    passed: BTreeSet<Machine>,
    /// The MAC address that the last node sends them to.
    sent_to: Option<String>,
}

impl Inflow {
    fn add(&mut self, other: &Inflow) {
        self.share += other.share;
        self.paths = self.paths.saturating_add(other.paths);
        self.passed.extend(&other.passed);
        self.sent_to = self.sent_to.take().or(other.sent_to.clone());
    }
}

type Frontier = BTreeMap<Machine, BTreeMap<Ingress, Inflow>>;

struct Walk<'a> {
    live: &'a Live<'a>,
    to: Endpoint,
    tenant: Option<&'a Tenant>,
    steps: Vec<Step>,
    next: Frontier,
}

pub fn walk(live: &Live, [from, to]: [Endpoint; 2], packet: Packet) -> Vec<Step> {
    let tenant = from.tenant(live.fabric).map(|it| &live.fabric.tenants[it]);
    let mut walk = Walk { live, to, tenant, steps: Vec::new(), next: Frontier::new() };
    let (machine, ingress) = match from.place {
        Place::Server(index, _) if walk.is_asked(index) => (Machine::Server(index), None),
        Place::Server(_, leaf) => (Machine::Node(leaf.node), Some(walk.ingress_at(leaf))),
        Place::Rack(leaf) => (Machine::Node(leaf), Some(BRIDGE.to_owned())),
        Place::Node(id) => (Machine::Node(id), None),
        Place::TenantPort(id, port) => {
            (Machine::Node(id), Some(live.fabric.nodes[id].tenant_ports[port].name.clone()))
        }
        Place::Elsewhere => return Vec::new(),
    };
    walk.next
        .entry(machine)
        .or_default()
        .insert(ingress, Inflow { share: 1.0, paths: 1, ..Inflow::default() });
    for hop in 1.. {
        let frontier = Vec::from_iter(std::mem::take(&mut walk.next));
        if frontier.is_empty() {
            break;
        }
        let lookups = parallel::map(frontier.len(), live.jobs, |index| {
            let (machine, inflows) = &frontier[index];
            let is_switch =
                matches!(*machine, Machine::Node(id) if live.fabric.nodes[id].is_switch());
            Lookup::ask(
                &live.via,
                live.fabric.name_of(*machine),
                packet,
                &inflows.keys().cloned().collect(),
                match tenant.filter(|_| is_switch) {
                    Some(tenant) => tenant.table,
                    None if inflows.keys().all(|it| is_global(live.fabric, *machine, it)) => {
                        MINIMAL_TABLE
                    }
                    None => MAIN_TABLE,
                },
            )
        });
        for ((machine, inflows), lookup) in frontier.into_iter().zip(lookups) {
            walk.visit(hop, machine, inflows, &lookup);
        }
    }
    walk.steps
}

fn is_global(fabric: &Fabric, machine: Machine, ingress: &Ingress) -> bool {
    let (Machine::Node(id), Some(name)) = (machine, ingress) else { return false };
    fabric.nodes[id].ports.iter().any(|port| port.role == Role::Global && port.name == *name)
}

impl Walk<'_> {
    fn is_asked(&self, server: usize) -> bool {
        self.live.wanted.contains_key(&Machine::Server(server))
    }

    /// As the node's routing sees it.
    fn ingress_at(&self, end: End) -> String {
        let port = self.live.fabric.port(end);
        if port.is_routed() { port.name.clone() } else { BRIDGE.to_owned() }
    }

    /// Packets that a machine treats alike make one step, whichever ports they came by.
    fn visit(
        &mut self,
        hop: usize,
        machine: Machine,
        inflows: BTreeMap<Ingress, Inflow>,
        lookup: &Result<Lookup>,
    ) {
        let mut alike: Vec<(Result<Forwarding, Fate>, Inflow)> = Vec::new();
        for (ingress, inflow) in inflows {
            let outcome = outcome(machine, &ingress, &inflow, lookup)
                .map_err(|fate| self.blame_nics(fate, machine, lookup));
            match alike.iter_mut().find(|(known, _)| *known == outcome) {
                Some((_, all)) => all.add(&inflow),
                None => alike.push((outcome, inflow)),
            }
        }
        for (outcome, inflow) in alike {
            let (forwarding, fate) = (outcome.clone().ok(), outcome.err());
            let out = forwarding
                .as_ref()
                .zip(lookup.as_ref().ok())
                .map(|(it, lookup)| self.forward(machine, it, &inflow, lookup));
            self.steps.push(Step {
                hop,
                node: self.live.fabric.name_of(machine).to_owned(),
                share: inflow.share,
                paths: inflow.paths,
                route: forwarding.as_ref().map(|it| it.prefix.clone()),
                out: out.unwrap_or_default(),
                fate,
                machine,
                forwarding,
            });
        }
    }

    /// A server loses its routes with its NIC's link.
    fn blame_nics(&self, fate: Fate, machine: Machine, lookup: &Result<Lookup>) -> Fate {
        let (Fate::Ends(why), Machine::Server(index), Ok(lookup)) = (&fate, machine, lookup) else {
            return fate;
        };
        let fault = |nic: &Nic| {
            Some(format!("; on {}, {}", nic.name, lookup.ports.get(&nic.name)?.fault()?))
        };
        Fate::Ends(
            why.clone()
                + &String::from_iter(self.live.fabric.servers[index].nics.iter().filter_map(fault)),
        )
    }

    fn forward(
        &mut self,
        machine: Machine,
        forwarding: &Forwarding,
        inflow: &Inflow,
        lookup: &Lookup,
    ) -> Vec<Exit> {
        let all = &forwarding.members;
        let taken = forwarding.chosen.map_or(&all[..], |index| &all[index..=index]);
        let total: u32 = taken.iter().map(|member| member.weight).sum();
        let mut exits = Vec::new();
        for member in taken {
            let share = inflow.share * f64::from(member.weight) / f64::from(total);
            let (to, next) = self.far_end(machine, member, lookup);
            if let Ok((far, ingress)) = &next {
                let mut onward = Inflow { share, sent_to: None, ..inflow.clone() };
                onward.passed.insert(machine);
                if matches!((machine, far), (Machine::Node(_), Machine::Node(_))) {
                    onward.sent_to = lookup.mac_of(&member.hop).cloned();
                }
                self.next
                    .entry(*far)
                    .or_default()
                    .entry(Some(ingress.clone()))
                    .or_default()
                    .add(&onward);
            }
            exits.push(Exit {
                port: member.hop.port.clone(),
                weight: member.weight,
                share,
                to,
                fate: next.err(),
                tunnel: self.tunnel_end(member),
            });
        }
        exits.sort_by_key(|exit| (exit.port.len(), exit.port.clone()));
        exits
    }

    fn tunnel_end(&self, member: &Member) -> Option<NodeId> {
        let vtep = member.hop.gateway?.to_canonical();
        self.tenant.filter(|tenant| tenant.bridge() == member.hop.port)?;
        self.live.fabric.nodes.iter().position(|node| node.router_id.0 == vtep)
    }

    /// Whom a port leads to by the intent, and where the packets go on or what becomes of them.
    fn far_end(
        &self,
        machine: Machine,
        member: &Member,
        lookup: &Lookup,
    ) -> (String, Result<(Machine, String), Fate>) {
        let (fabric, port) = (self.live.fabric, &member.hop.port);
        let target = member.hop.gateway.unwrap_or(self.to.address).to_string();
        let astray =
            || (target.clone(), Err(Fate::Ends(format!("{port} is no port of the fabric"))));
        let node = match machine {
            Machine::Node(node) => node,
            Machine::Server(index) => {
                let nic = fabric.servers[index].nics.iter().find(|nic| nic.name == *port);
                let on = |nic: &Nic| {
                    (
                        fabric.label(nic.leaf),
                        Ok((Machine::Node(nic.leaf.node), self.ingress_at(nic.leaf))),
                    )
                };
                return nic.map_or_else(astray, on);
            }
        };
        if let Some(far) = self.tunnel_end(member) {
            return (
                format!("{}:{port}", fabric.nodes[far].name),
                Ok((Machine::Node(far), port.clone())),
            );
        } else if fabric.nodes[node].tenant_ports.iter().any(|it| it.name == *port) {
            return (target, Err(Fate::HandedOver));
        }
        let end = match self.to.place {
            Place::Server(_, leaf) if port == BRIDGE && leaf.node == node => leaf,
            _ if port == BRIDGE => return (target, Err(Fate::HandedOver)),
            _ => match fabric.nodes[node].ports.iter().position(|it| it.name == *port) {
                Some(port) => End { node, port },
                None => return astray(),
            },
        };
        let Some((far, far_port)) = fabric.far_end(end) else {
            let external = if let Far::External(index) = fabric.port(end).far {
                &fabric.externals[index].name
            } else {
                &target
            };
            return (external.clone(), Err(Fate::HandedOver));
        };
        let fault = lookup.ports.get(&fabric.port(end).name).and_then(|state| state.fault());
        let next = match (fault, far) {
            (Some(fault), _) => Err(Fate::Ends(fault.into())),
            (None, Machine::Server(index)) if !self.is_asked(index) => Err(Fate::HandedOver),
            (None, _) => Ok((far, far_port.to_owned())),
        };
        (format!("{}:{far_port}", fabric.name_of(far)), next)
    }
}

fn outcome(
    machine: Machine,
    ingress: &Ingress,
    inflow: &Inflow,
    lookup: &Result<Lookup>,
) -> Result<Forwarding, Fate> {
    let lookup =
        lookup.as_ref().map_err(|error| Fate::Unknown(format!("it does not answer: {error:#}")))?;
    let own_mac = ingress.as_ref().and_then(|port| lookup.ports.get(port)?.mac.as_ref());
    if own_mac.zip(inflow.sent_to.as_ref()).is_some_and(|(own, sent_to)| own != sent_to) {
        let port = ingress.as_deref().unwrap_or_default();
        return Err(Fate::Unknown(format!("the cable that should come to {port} leads elsewhere")));
    }
    match &lookup.decisions[ingress] {
        Decision::Local => Err(Fate::Arrives),
        Decision::Drop(why) => Err(Fate::Ends(why.clone())),
        Decision::Forward(_) if inflow.passed.contains(&machine) => {
            Err(Fate::Ends("the packets have come back here: a loop".into()))
        }
        Decision::Forward(forwarding) => Ok(forwarding.clone()),
    }
}
