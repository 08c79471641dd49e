//! A node's sysctls, judged by the same rules as in `fabricctl status`, whichever daemon it runs.

use std::collections::BTreeMap;

use fabric_core::types::Family;
use fabricbgpd::linux::checks::sysctls::Sysctls;

use super::port_state::PortState;
use super::{Finding, Kind};
use crate::model::{Fabric, NodeId};

pub fn judge(
    fabric: &Fabric,
    id: NodeId,
    values: &BTreeMap<String, String>,
    ports: &BTreeMap<String, PortState>,
) -> Vec<Finding> {
    let node = &fabric.nodes[id];
    let sysctls = Sysctls(|path: &str| values.get(path)?.parse().ok());
    let finding = |port, fault: String| Finding::new(Kind::Sysctl, &node.name, port, fault);

    let of_node = fabric.families.iter().flat_map(|&family| sysctls.node_faults(family));
    let mut findings: Vec<Finding> = of_node.map(|fault| finding(None, fault)).collect();
    if fabric.families.contains(&Family::Ipv4) {
        for port in node.ports.iter().filter(|port| port.is_routed()) {
            let Some(state) = ports.get(&port.name) else { continue };
            let faults = sysctls.port_faults(&port.name, state.has_ipv4_address());
            findings.extend(faults.into_iter().map(|fault| finding(Some(&port.name), fault)));
        }
    }
    findings
}
