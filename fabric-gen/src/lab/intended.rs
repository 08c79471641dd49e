//! Gives a lab the machines and cables of an intent, with the very files that `build` writes.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use ipnet::IpNet;
use serde::Deserialize;

use super::{Daemon, Kind, Lab, Node};
use crate::model::{self, DEFAULT_MTU, Fabric, HostChoice, Machine};
use crate::output::{FRR_KEYS_SCRIPT, NETWORKD_FOLDER, Renderer, SETUP_SCRIPT, SYSCTL_FILE};
use crate::parallel;
use crate::setup::BRIDGE;

/// Each node costs a daemon and four descriptors, and each cable two veths.
const MAX_NODES: usize = 1000;
/// Folders of a node's own, and the ones of this machine that they hide from it.
pub(super) const BOOT_FOLDERS: [(&str, &str); 2] =
    [(NETWORKD_FOLDER, "/etc/systemd/network"), (SYSCTL_FOLDER, "/etc/sysctl.d")];
const SYSCTL_FOLDER: &str = "sysctl.d";
const MANAGEMENT_FILE: &str = "management";

impl From<model::Daemon> for Daemon {
    fn from(daemon: model::Daemon) -> Daemon {
        Daemon::any(match daemon {
            model::Daemon::Fabricbgpd => Kind::Fabricbgpd,
            model::Daemon::Frr => Kind::Frr,
            model::Daemon::Bird => Kind::Bird,
        })
    }
}

/// A server that dials in is left to its stand-in.
fn machines(fabric: &Fabric, hosts: HostChoice) -> Vec<Machine> {
    fabric.machines(hosts).into_iter().filter(|&machine| !fabric.dials_in(machine)).collect()
}

fn cables(fabric: &Fabric, machines: &[Machine]) -> Vec<[String; 2]> {
    let mut cables: Vec<_> =
        fabric.links.iter().map(|it| [it.a, it.b].map(|end| fabric.label(end))).collect();
    for &machine in machines {
        let Machine::Server(index) = machine else { continue };
        let server = &fabric.servers[index];
        cables.extend(
            server
                .nics
                .iter()
                .map(|nic| [format!("{}:{}", server.name, nic.name), fabric.label(nic.leaf)]),
        );
    }
    cables
}

/// How many machines and cables its lab has.
pub(super) fn size(fabric: &Fabric, hosts: HostChoice) -> (usize, usize) {
    let machines = machines(fabric, hosts);
    (machines.len(), cables(fabric, &machines).len())
}

/// The stand-ins in the lab at `dir` whose config is not the one that the intent gives.
pub fn changed_stand_ins(fabric: &Fabric, dir: &Path) -> Result<Vec<String>> {
    let fabric = fabric.clone().with_stand_ins();
    let (renderer, mut changed) = (Renderer::new(&fabric)?, Vec::new());
    for (id, node) in fabric.nodes.iter().enumerate().filter(|(_, node)| node.is_stand_in) {
        let file = dir.join("nodes").join(&node.name).join(node.daemon.config_file());
        let wanted = renderer.config(id)?;
        changed.extend(
            fs::read_to_string(file).is_ok_and(|it| it != wanted).then(|| node.name.clone()),
        );
    }
    Ok(changed)
}

impl Lab {
    /// Adds the fabric's nodes, routed hosts and cables that the lab does not have yet, and sets up
    /// and configures those machines, which it returns. Starts no daemon.
    pub fn add_fabric(&mut self, fabric: &Fabric) -> Result<Vec<Arc<Node>>> {
        self.add_machines(fabric, HostChoice::default())
    }

    pub(super) fn add_machines(
        &mut self,
        fabric: &Fabric,
        hosts: HostChoice,
    ) -> Result<Vec<Arc<Node>>> {
        let machines = machines(fabric, hosts);
        let size = machines.len();
        ensure!(size <= MAX_NODES, "a lab holds {MAX_NODES} nodes, not {size}: use `simulate`");
        let renderer = Renderer::new(fabric)?;
        let mut added = Vec::new();
        for &machine in &machines {
            if self.node(fabric.name_of(machine)).is_err() {
                let node = self.add_node(fabric.name_of(machine))?;
                install(&node, fabric, &renderer, machine)?;
                added.push(node);
            }
        }
        for ends in cables(fabric, &machines) {
            if !self.planned_cables.contains(&ends) {
                self.cable(&ends[0], &ends[1])?;
                self.planned_cables.insert(ends);
            }
        }
        for planned in fabric.nodes.iter().filter(|node| !node.tenant_ports.is_empty()) {
            add_open_ports(self.node(&planned.name)?, planned)?;
        }
        let set_up = |index: usize| added[index].run("sh", &["/run/setup.sh"]);
        parallel::map(added.len(), rayon::current_num_threads(), set_up)
            .into_iter()
            .try_for_each(|it| it.map(drop))?;
        Ok(added)
    }

    /// Does what others would do at a real site: it changes the routers that are not ours, and the
    /// management addresses.
    pub(super) fn follow_site(&self, fabric: &Fabric, hosts: HostChoice) -> Result<()> {
        let renderer = Renderer::new(fabric)?;
        for machine in machines(fabric, hosts) {
            let node = self.node(fabric.name_of(machine))?;
            match machine {
                Machine::Node(id) if fabric.nodes[id].is_stand_in => {
                    let read = || {
                        [node.config_path(), node.dir().join(SETUP_SCRIPT)]
                            .map(|it| fs::read(it).ok())
                    };
                    let before = read();
                    install(node, fabric, &renderer, machine)?;
                    // A key file can change by itself.
                    if read() != before || !fabric.key_files(id).is_empty() {
                        remove_other_addresses(node, &fabric.nodes[id])?;
                        // The script sets no MTU where the intent no longer has one.
                        for port in &fabric.nodes[id].ports {
                            let mtu = fabric.nodes[id].settings.mtu.unwrap_or(DEFAULT_MTU);
                            node.ip(&format!("link set dev {} mtu {mtu}", port.name))?;
                        }
                        node.shell("sh /run/setup.sh; fabricctl reload")?;
                    }
                }
                _ => set_management(node, fabric.management_of(machine).map(IpNet::from))?,
            }
        }
        Ok(())
    }

    /// Removes the machines and cables that the fabric no longer has. Returns the machines' names.
    pub(super) fn prune(&mut self, fabric: &Fabric, hosts: HostChoice) -> Result<Vec<String>> {
        let machines = machines(fabric, hosts);
        let kept = BTreeSet::from_iter(cables(fabric, &machines));
        for cable in &self.planned_cables - &kept {
            let (node, port) = self.end(&cable[0])?;
            node.ip(&format!("link delete dev {port}"))?;
            renew_empty_bridge(self.end(&cable[1])?.0)?;
            self.planned_cables.remove(&cable);
        }
        let kept: BTreeSet<&str> =
            machines.iter().map(|&machine| fabric.name_of(machine)).collect();
        let gone: Vec<String> =
            self.nodes.keys().filter(|name| !kept.contains(name.as_str())).cloned().collect();
        gone.iter().try_for_each(|name| self.remove_node(name))?;
        Ok(gone)
    }
}

fn install(node: &Node, fabric: &Fabric, renderer: &Renderer, machine: Machine) -> Result<()> {
    for (folder, _) in BOOT_FOLDERS {
        fs::create_dir_all(node.dir().join(folder))?;
    }
    for (name, text) in renderer.setup_files(machine)? {
        let path =
            if name == SYSCTL_FILE { format!("{SYSCTL_FOLDER}/70-fabric.conf") } else { name };
        fs::write(node.dir().join(path), text)?;
    }
    match machine {
        Machine::Node(id) => {
            let daemon = match fabric.nodes[id].daemon {
                // FRR 8 forgets a VTEP's MAC address when one of two paths to it goes.
                model::Daemon::Frr if fabric.has_tenants() => Daemon::FRR10,
                daemon => daemon.into(),
            };
            node.configure(daemon, &renderer.config(id)?)?;
            if let Some(script) = renderer.frr_keys_script(id)? {
                fs::write(node.dir().join(FRR_KEYS_SCRIPT), script)?;
            }
        }
        Machine::Server(_) => {
            node.sysctl("net.ipv4.ip_forward", "0")?;
            node.sysctl("net.ipv6.conf.all.forwarding", "0")?;
        }
    }
    set_management(node, fabric.management_of(machine).map(IpNet::from))
}

/// The intent cables nothing to a tenant's `ports`, so each is a veth whose other end lies idle.
fn add_open_ports(node: &Node, planned: &model::Node) -> Result<()> {
    let present: Vec<Addresses> = node.ip_json(&["address", "show"])?;
    let is_free = |name: &String| present.iter().all(|it| it.ifname != *name);
    let missing = planned.tenant_ports.iter().map(|port| &port.name).filter(|name| is_free(name));
    let far_ends = (1..).map(|number| format!("idle{number}")).filter(is_free);
    let add = |(name, far)| {
        format!("link add name {name} type veth peer name {far}\nlink set dev {far} up\n")
    };
    node.ip(&missing.zip(far_ends).map(add).collect::<String>()).map(drop)
}

/// A bridge that never had a port has carrier, and one that has lost its last has none.
fn renew_empty_bridge(leaf: &Node) -> Result<()> {
    let script = format!(
        "if ip link show dev {BRIDGE} | grep -q NO-CARRIER && [ -z \"$(ip link show master {BRIDGE})\" ]; \
         then ip link delete dev {BRIDGE} && sh /run/setup.sh; fi"
    );
    leaf.shell(&script).map(drop)
}

/// The lab has no management network, so the address is on the loopback port. A file remembers it.
fn set_management(node: &Node, address: Option<IpNet>) -> Result<()> {
    let file = node.dir().join(MANAGEMENT_FILE);
    let old = fs::read_to_string(&file).ok().and_then(|text| text.parse::<IpNet>().ok());
    if old == address {
        return Ok(());
    }
    if let Some(old) = old {
        node.ip(&format!("address delete {old} dev lo"))?;
        fs::remove_file(&file)?;
    }
    if let Some(address) = address {
        node.ip(&format!("address replace {address} dev lo"))?;
        fs::write(file, address.to_string())?;
    }
    Ok(())
}

#[derive(Deserialize)]
struct Addresses {
    ifname: String,
    addr_info: Vec<Address>,
}

#[derive(Deserialize)]
struct Address {
    local: Option<std::net::IpAddr>,
    prefixlen: Option<u8>,
}

fn remove_other_addresses(node: &Node, planned: &model::Node) -> Result<()> {
    let mut wanted = planned.own_addresses();
    wanted.extend(planned.ports.iter().flat_map(|port| &port.addresses));
    for Addresses { ifname, addr_info } in node.ip_json(&["address", "show", "scope", "global"])? {
        let found = addr_info.iter().filter_map(|it| IpNet::new(it.local?, it.prefixlen?).ok());
        for address in found.filter(|address| !wanted.contains(address)) {
            node.ip(&format!("address delete {address} dev {ifname}"))?;
        }
    }
    Ok(())
}
