//! A node's sysctls, judged by the same rules as in `fabricctl status`, whichever daemon it runs.

use std::collections::{BTreeMap, HashMap};

use fabric_core::types::Family;
use fabricbgpd::linux::checks::sysctls::Sysctls;

use super::port_state::PortState;
use super::{Finding, Kind};
use crate::model::{Fabric, Far, NodeId};

/// Prints `PATH:VALUE` for each of these that the kernel has.
pub const QUESTION: &str = "cd /proc/sys && grep -sH . net/ipv4/ip_forward \
    net/ipv6/conf/all/forwarding net/ipv?/fib_multipath_hash_* \
    net/ipv4/conf/*/rp_filter net/ipv4/conf/*/forwarding";

pub fn judge(
    fabric: &Fabric,
    id: NodeId,
    answer: &str,
    ports: &BTreeMap<String, PortState>,
) -> Vec<Finding> {
    let node = &fabric.nodes[id];
    let values: HashMap<&str, &str> =
        answer.lines().filter_map(|line| line.trim().rsplit_once(':')).collect();
    let sysctls = Sysctls(|path: &str| values.get(path)?.parse().ok());
    let finding = |port, fault: String| Finding::new(Kind::Sysctl, &node.name, port, fault);

    let of_node = fabric.families.iter().flat_map(|&family| sysctls.node_faults(family));
    let mut findings: Vec<Finding> = of_node.map(|fault| finding(None, fault)).collect();
    if fabric.families.contains(&Family::Ipv4) {
        for port in node.ports.iter().filter(|port| !matches!(port.far, Far::Server(_))) {
            let Some(state) = ports.get(&port.name) else { continue };
            let faults = sysctls.port_faults(&port.name, state.has_ipv4_address());
            findings.extend(faults.into_iter().map(|fault| finding(Some(&port.name), fault)));
        }
    }
    findings
}
