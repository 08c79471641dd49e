//! The set-up that an intent gives a machine, which is what its `setup.sh` makes.

use std::collections::BTreeMap;

use anyhow::Result;
use fabricbgpd::config::digest;

use super::{BRIDGE, File, LOOPBACK, PortSetup, Setup};
use crate::model::{Fabric, HostRoutes, Machine, Node, Server, TenantId};
use crate::output::{Renderer, SYSCTL_FILE};

/// What `setup.sh` sets on each routed port, and `verify` can tell from any other value.
const PORT_SYSCTLS: [(&str, &str); 3] =
    [("rp_filter", "0"), ("forwarding", "1"), ("ignore_routes_with_linkdown", "1")];

impl Setup {
    pub fn wanted(fabric: &Fabric, renderer: &Renderer, machine: Machine) -> Result<Setup> {
        let texts = renderer.setup_files(machine)?;
        let (ports, sysctls) = match machine {
            Machine::Node(id) => {
                let node = &fabric.nodes[id];
                let mut sysctls = read_sysctls(&renderer.node_file(id, SYSCTL_FILE)?);
                for port in node.ports.iter().filter(|port| port.is_routed()) {
                    let path = |key| format!("net/ipv4/conf/{}/{key}", port.name);
                    sysctls.extend(PORT_SYSCTLS.map(|(key, value)| (path(key), value.to_owned())));
                }
                (node_ports(fabric, node), sysctls)
            }
            Machine::Server(index) => {
                let file = texts.iter().find(|(name, _)| name == SYSCTL_FILE);
                let ports = server_ports(fabric, renderer.host_routes(), &fabric.servers[index]);
                (ports, file.map(|(_, text)| read_sysctls(text)).unwrap_or_default())
            }
        };
        let file = |(name, text): (String, String)| {
            (name.clone(), File { path: name, digest: digest(&text) })
        };
        let sets_mtu = ports
            .iter()
            .any(|(name, port)| port.mtu.is_some() && (!port.is_made || name == BRIDGE));
        Ok(Setup { ports, sysctls, files: texts.into_iter().map(file).collect(), sets_mtu })
    }
}

fn node_ports(fabric: &Fabric, node: &Node) -> BTreeMap<String, PortSetup> {
    let plain = PortSetup { is_up: true, mtu: node.settings.mtu, ..PortSetup::default() };
    let vrf = |tenant: TenantId| fabric.tenants[tenant].name.clone();
    let loopback = PortSetup {
        mtu: None,
        addresses: node.own_addresses().into_iter().collect(),
        routes: node.discarded().collect(),
        ..plain.clone()
    };
    let mut ports = BTreeMap::from([(LOOPBACK.to_owned(), loopback)]);
    if node.has_bridge() {
        ports.insert(
            BRIDGE.into(),
            PortSetup { addresses: node.gateways().collect(), is_made: true, ..plain.clone() },
        );
        let member = PortSetup { is_bridged: true, ..plain.clone() };
        ports.extend(node.rack_ports.iter().map(|name| (name.clone(), member.clone())));
    }
    for port in node.ports.iter().filter(|port| port.is_routed()) {
        let addresses = port.routable_addresses().iter().copied();
        let setup = PortSetup {
            mac: port.fixed_mac(),
            addresses: addresses.collect(),
            vrf: node.tenant_at(port).map(vrf),
            ..plain.clone()
        };
        ports.insert(port.name.clone(), setup);
    }
    for port in &node.tenant_ports {
        let addresses = port.addresses.iter().copied().collect();
        ports.insert(
            port.name.clone(),
            PortSetup { addresses, vrf: Some(vrf(port.tenant)), ..plain.clone() },
        );
    }
    for tenant in node.tenants() {
        let device = PortSetup { is_up: true, is_made: true, ..PortSetup::default() };
        let mtu = Some(node.tunnel_mtu());
        let [own, bridge, vxlan] = fabric.tenants[tenant].devices();
        ports.insert(vxlan, PortSetup { mtu, ..device.clone() });
        ports.insert(bridge, PortSetup { mtu, vrf: Some(vrf(tenant)), ..device.clone() });
        ports.insert(own, device);
    }
    ports
}

fn server_ports(
    fabric: &Fabric,
    routes: &HostRoutes,
    server: &Server,
) -> BTreeMap<String, PortSetup> {
    let nics = server.nics.iter().map(|nic| {
        let leaf = &fabric.nodes[nic.leaf.node];
        let setup = PortSetup {
            is_up: true,
            mtu: leaf.settings.mtu,
            addresses: nic.addresses.iter().copied().collect(),
            routes: routes.of(leaf, nic).collect(),
            metric: Some(nic.metric()),
            has_rules: true,
            ..PortSetup::default()
        };
        (nic.name.clone(), setup)
    });
    nics.collect()
}

/// From lines such as `net.ipv4.ip_forward = 1`. In a key, `/` stands for a dot in a port's name.
fn read_sysctls(text: &str) -> BTreeMap<String, String> {
    let entry = |line: &str| {
        let (key, value) = line.trim_start_matches('-').split_once('=')?;
        let swap = |c| {
            if c == '.' {
                '/'
            } else if c == '/' {
                '.'
            } else {
                c
            }
        };
        let path: String = key.trim().chars().map(swap).collect();
        path.starts_with("net/").then(|| (path, value.trim().to_owned()))
    };
    text.lines().filter_map(entry).collect()
}
