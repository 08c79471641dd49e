//! Asks one machine, in one round trip, for its ports, neighbors, routes, sessions and config.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::Result;
use serde::Deserialize;

use super::answers::Answers;
use super::daemons::{self, Speaker};
use super::port_state::PortState;
use super::tenants::{self, Tables};
use super::via::Via;
use super::{Finding, Kind, discard_routes, installed, sysctls};
use crate::lab::{Routes, list_routes, routes_in_use};
use crate::model::{Fabric, Far, HostChoice, Machine, Node, Platform};
use crate::output::Renderer;
use crate::setup::{self, Adjustment, BRIDGE, Earlier, Setup};

const NEIGHBORS: &str = "ip -json neighbor";
const BRIDGE_ENTRIES: &str = "bridge -json fdb show br rack dynamic 2> /dev/null";

/// What the intent gives a machine.
pub struct Wanted {
    /// A server has none.
    pub config: String,
    pub setup: Setup,
}

pub struct Observation {
    pub ports: BTreeMap<String, PortState>,
    pub setup: Setup,
    /// What would turn that into the wanted one.
    pub adjustments: Vec<Adjustment>,
    pub runs_networkd: bool,
    /// What running the machine's set-up script, or installing its files, would mend.
    pub setup_findings: Vec<Finding>,
    /// None for a server.
    pub speaker: Option<Result<Speaker>>,
    pub tenant_tables: Tables,
}

#[derive(Deserialize)]
struct Neighbor {
    dst: Option<IpAddr>,
    dev: String,
    lladdr: Option<String>,
}

#[derive(Deserialize)]
struct BridgeEntry {
    mac: String,
    ifname: String,
}

pub struct Surveyor<'a> {
    pub fabric: &'a Fabric,
    pub renderer: &'a Renderer<'a>,
    pub via: &'a Via,
    pub hosts: HostChoice,
}

impl Surveyor<'_> {
    pub fn observe(&self, machine: Machine, wanted: &Wanted) -> Result<(Observation, Routes)> {
        let (fabric, name) = (self.fabric, self.fabric.name_of(machine));
        let mut questions = installed::questions(fabric, machine, &wanted.setup);
        let of_kernel = [
            ("ports", "ip -json address"),
            ("neighbors", NEIGHBORS),
            ("bridge", BRIDGE_ENTRIES),
            ("ipv4 routes", "ip -json -4 route"),
            ("ipv6 routes", "ip -json -6 route"),
            ("nexthops", "ip -json nexthop"),
        ];
        questions.extend(of_kernel.map(|(name, command)| (name, command.to_owned())));
        if let Machine::Node(id) = machine {
            questions.extend(tenants::questions(&fabric.nodes[id]));
            questions.extend(daemons::questions(
                fabric.nodes[id].daemon,
                &wanted.config,
                self.via.timeout() / 2,
            ));
        }
        let answers = Answers::ask(self.via, name, &questions)?;

        let ports: Vec<PortState> = answers.json("ports")?;
        let ports = ports.into_iter().map(|port| (port.ifname.clone(), port)).collect();
        let [ipv4, ipv6, nexthops] =
            ["ipv4 routes", "ipv6 routes", "nexthops"].map(|it| answers.text(it));
        let routes = list_routes([ipv4?, ipv6?], nexthops?)?;
        let mut observation = Observation {
            setup: installed::read(&answers, &ports, &routes, &wanted.setup),
            ports,
            runs_networkd: installed::runs_networkd(&answers),
            adjustments: Vec::new(),
            setup_findings: Vec::new(),
            speaker: None,
            tenant_tables: Tables::default(),
        };
        let mut earlier = Earlier::of_server();
        if let Machine::Node(id) = machine {
            let node = &fabric.nodes[id];
            let parse = |text: &str| self.renderer.parse_config(id, text);
            let speaker = daemons::read(fabric, node, &answers, &wanted.config, &parse);
            let known = speaker.as_ref().ok();
            let ports = known.map(|it| daemons::configured_ports(fabric, id, &it.sessions));
            let configs = known.and_then(|it| it.running.as_ref()?.config.both());
            earlier = Earlier::of_node(fabric, id, ports.unwrap_or_default(), configs);
            observation.speaker = Some(speaker);
            let Observation { setup, ports, setup_findings, .. } = &mut observation;
            setup_findings.extend(sysctls::judge(fabric, id, &setup.sysctls, ports));
            setup_findings.extend(discard_routes::judge(node, &routes));
            observation.note_neighbors(&answers)?;
            self.probe_silent_ports(node, &mut observation)?;
        }
        let adjustments = setup::adjustments(&observation.setup, &wanted.setup, &earlier);
        let mut findings = installed::findings(machine, name, &observation.setup, &adjustments);
        // SONiC has its own names for the loopback port and the bridge, and its own boot files.
        if matches!(machine, Machine::Node(id) if fabric.nodes[id].platform == Platform::Sonic) {
            findings.retain(|finding| finding.kind == Kind::Mtu);
        }
        observation.setup_findings.extend(findings);
        observation.adjustments = adjustments;
        let routes = routes_in_use(routes);
        if let Machine::Node(id) = machine {
            observation.tenant_tables = Tables::read(fabric, &fabric.nodes[id], &answers, &routes)?;
        }
        Ok((observation, routes))
    }

    /// A port with fixed addresses and the wrong cable hears nobody, and nor does one to an idle
    /// server. A ping to all nodes on the link makes whoever is there ask for our address, and so
    /// show theirs.
    fn probe_silent_ports(&self, node: &Node, observation: &mut Observation) -> Result<()> {
        let mut targets = Vec::new();
        for port in &node.ports {
            let Some(state) = observation.ports.get(&port.name).filter(|it| it.fault().is_none())
            else {
                continue;
            };
            if state.heard.is_empty() && !port.addresses.is_empty() {
                targets.push(format!("-6 -L -I {0} ff02::1%{0}", port.name));
            } else if state.heard.is_empty() && !port.is_routed() && self.hosts == HostChoice::All {
                targets.push(format!("-6 -L ff02::1%{BRIDGE}"));
            }
            // Only in IPv6 does a host never answer for another of its NICs, so that comes first.
            if let (Far::Server(_), Some(address)) = (port.far, port.peer_addresses.last())
                && !state.answering.contains(address)
            {
                targets.push(format!("-I {} {address}", port.name));
            }
        }
        targets.dedup();
        if targets.is_empty() {
            return Ok(());
        }
        let ping = |target| format!("ping -c 2 -i 0.2 -w 1 {target} > /dev/null 2>&1 & ");
        let pings = targets.iter().map(ping).collect::<String>() + "wait";
        let questions =
            [("pings", pings), ("neighbors", NEIGHBORS.into()), ("bridge", BRIDGE_ENTRIES.into())];
        observation.note_neighbors(&Answers::ask(self.via, &node.name, &questions)?)
    }
}

impl Observation {
    fn note_neighbors(&mut self, answers: &Answers) -> Result<()> {
        for Neighbor { dst, dev, lladdr } in answers.json::<Vec<Neighbor>>("neighbors")? {
            if let Some((port, mac)) = self.ports.get_mut(&dev).zip(lladdr) {
                port.heard.push(mac);
                port.answering.extend(dst);
            }
        }
        // A node with no bridge gives no answer.
        for BridgeEntry { mac, ifname } in answers.json::<Vec<_>>("bridge").unwrap_or_default() {
            self.ports.get_mut(&ifname).into_iter().for_each(|port| port.heard.push(mac.clone()));
        }
        Ok(())
    }
}
