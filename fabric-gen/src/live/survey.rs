//! Asks one node, in one round trip, for its ports, neighbors, routes, sessions and config.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;

use super::answers::Answers;
use super::daemons::{self, Speaker};
use super::port_state::PortState;
use super::via::Via;
use super::{Finding, discard_routes, sysctls};
use crate::lab::{Routes, list_routes, routes_in_use};
use crate::model::{Fabric, NodeId};

pub struct Observation {
    pub ports: BTreeMap<String, PortState>,
    /// What running the node's set-up script would mend.
    pub setup_findings: Vec<Finding>,
    pub speaker: Result<Speaker>,
}

#[derive(Deserialize)]
struct Neighbor {
    dev: String,
    lladdr: Option<String>,
}

/// `config` is what the node should be running.
pub fn observe(
    via: &Via,
    fabric: &Fabric,
    id: NodeId,
    config: &str,
) -> Result<(Observation, Routes)> {
    let node = &fabric.nodes[id];
    let mut questions = vec![
        ("sysctls", sysctls::QUESTION),
        ("ports", "ip -json address"),
        ("neighbors", "ip -json neighbor"),
        ("ipv4 routes", "ip -json -4 route"),
        ("ipv6 routes", "ip -json -6 route"),
        ("nexthops", "ip -json nexthop"),
    ];
    questions.extend(daemons::questions(node.daemon));
    let answers = Answers::ask(via, &node.name, &questions)?;

    let ports: Vec<PortState> = answers.json("ports")?;
    let ports = ports.into_iter().map(|port| (port.ifname.clone(), port)).collect();
    let [ipv4, ipv6, nexthops] =
        ["ipv4 routes", "ipv6 routes", "nexthops"].map(|it| answers.text(it));
    let routes = list_routes([ipv4?, ipv6?], nexthops?)?;
    let mut setup_findings = sysctls::judge(fabric, id, answers.text("sysctls")?, &ports);
    setup_findings.extend(discard_routes::judge(node, &routes));
    let mut observation = Observation {
        setup_findings,
        ports,
        speaker: daemons::read(node.daemon, &answers, config),
    };
    observation.note_neighbors(&answers)?;
    observation.probe_silent_ports(via, fabric, id)?;
    Ok((observation, routes_in_use(routes)))
}

impl Observation {
    fn note_neighbors(&mut self, answers: &Answers) -> Result<()> {
        for Neighbor { dev, lladdr } in answers.json::<Vec<Neighbor>>("neighbors")? {
            if let Some(port) = self.ports.get_mut(&dev) {
                port.heard.extend(lladdr);
            }
        }
        Ok(())
    }

    /// A port with fixed addresses and the wrong cable hears nobody. A ping to all nodes on the
    /// link makes whoever is there ask for our address, and so show theirs.
    fn probe_silent_ports(&mut self, via: &Via, fabric: &Fabric, id: NodeId) -> Result<()> {
        let node = &fabric.nodes[id];
        let is_silent = |port: &PortState| port.fault().is_none() && port.heard.is_empty();
        let addressed = node.ports.iter().filter(|port| !port.addresses.is_empty());
        let pings: String = addressed
            .filter(|port| self.ports.get(&port.name).is_some_and(is_silent))
            .map(|port| {
                format!("ping -6 -c 2 -i 0.2 -w 1 -L ff02::1%{} > /dev/null 2>&1 & ", port.name)
            })
            .collect();
        if pings.is_empty() {
            return Ok(());
        }
        let command = pings + "wait; ip -json neighbor";
        self.note_neighbors(&Answers::ask(via, &node.name, &[("neighbors", &command)])?)
    }
}
