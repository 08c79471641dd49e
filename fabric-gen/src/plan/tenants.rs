//! `tenants`: gives each its ports, and checks that the fabric can keep them apart.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use fabric_core::settings::{MAX_VNI, MAX_VRFS};
use fabric_core::types::Family;
use fabricbgpd::ports::check_port_name;
use fabricbgpd::yaml::{At, Text};
use ipnet::IpNet;

use super::checks::RESERVED_PORTS;
use super::overrides::matches;
use super::pools::is_routable;
use super::{Checked, suggestion};
use crate::intent::{self, Intent, Name};
use crate::model::{
    Daemon, End, Fabric, Far, HostChoice, Machine, NodeId, Platform, Tenant, TenantId, TenantPort,
    Tier,
};

/// Clear of the kernel's own tables, and of those of pins.
const TABLES: Range<u32> = 20_000..65_000;
/// As many as there are tables, and small enough for a route distinguisher.
const DEFAULT_VNIS: Range<u32> = 10_000..55_000;
/// Each is tried on every host.
const MAX_PATTERNS: usize = 1000;

/// The tenant that has this external router as its way out.
pub(super) fn of_external(intent: &Intent, name: &str) -> Option<TenantId> {
    intent
        .tenants
        .0
        .iter()
        .position(|(_, it)| it.external.0.iter().any(|written| written.0.0 == name))
}

pub(super) fn plan(fabric: &mut Fabric, intent: &Intent) -> Checked<()> {
    let Some((first, _)) = intent.tenants.0.first() else { return Ok(()) };
    if let Some(cause) = obstacle(fabric) {
        return Err(first.problem(cause));
    }
    fabric.tenants = number(&intent.tenants.0)?;
    let mut hosts = Hosts::of(fabric);
    for (tenant, (name, written)) in intent.tenants.0.iter().enumerate() {
        for Text(pattern) in &written.hosts.0 {
            let ends = hosts.ports_of(fabric, pattern);
            let give_all =
                |ends: Vec<End>| ends.into_iter().try_for_each(|end| give(fabric, end, tenant));
            ends.and_then(give_all).map_err(|cause| written.hosts.problem(cause))?;
        }
        for external in &written.external.0 {
            give_external(fabric, &external.0.0, tenant)
                .map_err(|cause| written.external.problem(cause))?;
        }
        for port in &written.ports {
            give_port(fabric, port, tenant).map_err(|cause| port.problem(cause))?;
        }
        if written.hosts.0.is_empty() && written.external.0.is_empty() && written.ports.is_empty() {
            fabric.warnings.push(format!(
                "the tenant {} has no hosts or ports, so no switch has it",
                name.0.0
            ));
        }
    }
    let blame = |(tenant, cause): (TenantId, String)| intent.tenants.0[tenant].0.problem(cause);
    (0..fabric.nodes.len()).try_for_each(|id| check_switch(fabric, id)).map_err(blame)?;
    check_subnets(fabric).map_err(blame)
}

fn obstacle(fabric: &Fabric) -> Option<String> {
    if !fabric.families.contains(&Family::Ipv4) {
        return Some(
            "tenants need the family ipv4, for the loopbacks at the ends of their tunnels".into(),
        );
    } else if fabric.steering.pinned_paths.is_some() {
        return Some(
            "`pinned_paths` cannot steer the packets of tenants: choose one of the two".into(),
        );
    }
    fabric.switches().find_map(|node| match (node.daemon, node.platform) {
        (Daemon::Bird, _) => Some(format!("{} runs BIRD, which has no EVPN", node.name)),
        (Daemon::Frr, Platform::Sonic) => {
            Some(format!("{} runs SONiC's FRR, which fabric-gen cannot give EVPN", node.name))
        }
        _ => None,
    })
}

/// Names that differ only in the number at their end, as `job7` and `job8` do, never get the same.
fn default_vni(name: &str) -> u32 {
    let stem = name.trim_end_matches(|it: char| it.is_ascii_digit());
    let size = DEFAULT_VNIS.len() as u32;
    let fold = |text: &str, base: u32, zero: u8| {
        text.bytes().fold(0, |sum, byte| (sum * base + u32::from(byte - zero)) % size)
    };
    DEFAULT_VNIS.start + (fold(stem, 8191, 0) + fold(&name[stem.len()..], 10, b'0')) % size
}

/// A tenant's numbers follow from its own name or VNI alone, so no other tenant can change them.
fn number(written: &[(At<Text<Name>>, intent::Tenant)]) -> Checked<Vec<Tenant>> {
    let (mut tenants, mut taken) = (Vec::new(), HashMap::new());
    for (key, intent::Tenant { vni, .. }) in written {
        let name = key.0.0.clone();
        if check_port_name(&name).is_err() || RESERVED_PORTS.contains(&name.as_str()) {
            let reserved = RESERVED_PORTS.join(", ");
            return Err(key.problem(format!(
                "{name} cannot name a VRF device: use up to 15 characters, and none of {reserved}"
            )));
        }
        let vni = vni.unwrap_or(At { value: default_vni(&name), line: key.line });
        if !(1..=MAX_VNI).contains(&vni.value) {
            return Err(vni.problem(format!("vni must be from 1 to {MAX_VNI}")));
        } else if tenants.len() == MAX_VRFS {
            return Err(key.problem(format!("there are more than {MAX_VRFS} tenants")));
        }
        let tenant =
            Tenant { name, vni: vni.value, table: TABLES.start + vni.value % TABLES.len() as u32 };
        let numbers = [
            format!("the VNI {}", tenant.vni),
            format!("the routing table {}", tenant.table),
            format!("the route distinguisher {}", tenant.vni as u16),
        ];
        for claim in
            numbers.into_iter().chain(tenant.devices().map(|it| format!("the device {it}")))
        {
            if let Some(other) = taken.insert(claim.clone(), &key.0.0) {
                return Err(vni.problem(format!(
                    "{other} and {} would both have {claim}: give one of them another `vni`",
                    tenant.name
                )));
            }
        }
        tenants.push(tenant);
    }
    Ok(tenants)
}

/// Finds hosts by their names.
struct Hosts {
    by_name: BTreeMap<String, Machine>,
    patterns: usize,
}

impl Hosts {
    fn of(fabric: &Fabric) -> Hosts {
        let is_host =
            |&it: &Machine| !matches!(it, Machine::Node(id) if fabric.nodes[id].tier != Tier::Host);
        let hosts = fabric.machines(HostChoice::All).into_iter().filter(is_host);
        Hosts {
            by_name: hosts.map(|it| (fabric.name_of(it).to_owned(), it)).collect(),
            patterns: 0,
        }
    }

    /// The leaves' ends of the cables of all hosts that fit a name or a pattern.
    fn ports_of(&mut self, fabric: &Fabric, text: &str) -> Result<Vec<End>, String> {
        let is_pattern = text.contains(['*', '?']);
        self.patterns += usize::from(is_pattern);
        let found: Vec<_> = match is_pattern {
            true if self.patterns > MAX_PATTERNS => {
                return Err(format!("the limit is {MAX_PATTERNS} patterns"));
            }
            true => {
                self.by_name.iter().filter(|(name, _)| matches(text, name)).map(|it| it.1).collect()
            }
            false => self.by_name.get(text).into_iter().collect(),
        };
        if found.is_empty() && !fabric.absent.iter().any(|name| matches(text, name)) {
            let hint = suggestion(text, self.by_name.keys().map(String::as_str));
            return Err(format!("`{text}` matches no host{hint}"));
        }
        let ends = found.into_iter().flat_map(|&machine| match machine {
            Machine::Server(index) => {
                Vec::from_iter(fabric.servers[index].nics.iter().map(|nic| nic.leaf))
            }
            Machine::Node(id) => {
                let ports = fabric.nodes[id].ports.iter();
                ports.filter_map(|port| port.far.end()).collect()
            }
        });
        Ok(ends.collect())
    }
}

/// Puts a switch's port in a VRF. A host that speaks BGP has the mark at its own end too.
fn give(fabric: &mut Fabric, end: End, tenant: TenantId) -> Result<(), String> {
    let (port, label) = (fabric.port(end), fabric.label(end));
    if let Some(other) = port.tenant.filter(|&other| other != tenant) {
        return Err(format!("{label} is the tenant {}'s already", fabric.tenants[other].name));
    } else if !port.is_routed() {
        return Err(format!(
            "{label} is in the bridge of its rack, which cannot be shared: give its hosts `routed: true`"
        ));
    } else if matches!(port.far, Far::Server(_)) && fabric.nodes[end.node].dial_in.is_some() {
        return Err(format!("the hosts at {label} dial in, which they cannot in a VRF"));
    }
    let far = port.far.end().unwrap_or(end);
    if fabric.nodes[far.node].daemon == Daemon::Bird && port.addresses.is_empty() {
        return Err(format!(
            "the host at {label} runs BIRD, which in a VRF needs a numbered link: give it fabricbgpd \
             or FRR, or for a listed cable set `addressing: numbered`"
        ));
    }
    for End { node, port } in [end, far] {
        fabric.nodes[node].ports[port].tenant = Some(tenant);
    }
    Ok(())
}

fn give_external(fabric: &mut Fabric, name: &str, tenant: TenantId) -> Result<(), String> {
    let names = || fabric.externals.iter().map(|it| it.name.as_str());
    let index = names().position(|it| it == name);
    let index = index.ok_or_else(|| {
        format!("there is no external router `{name}`{}", suggestion(name, names()))
    })?;
    if fabric.externals[index].bfd.is_some() {
        return Err(format!("{name} has `bfd`, which a session in a VRF cannot have"));
    }
    let ends =
        Vec::from_iter(fabric.ends().filter(|&end| fabric.port(end).far == Far::External(index)));
    ends.into_iter().try_for_each(|end| give(fabric, end, tenant))
}

fn give_port(
    fabric: &mut Fabric,
    written: &intent::TenantPort,
    tenant: TenantId,
) -> Result<(), String> {
    let (intent::Endpoint { node: name, port }, label) =
        (&written.at.0, format!("{}:{}", written.at.0.node, written.at.0.port));
    let Some(id) = fabric.find(name).filter(|&id| fabric.nodes[id].is_switch()) else {
        let hint = || suggestion(name, fabric.switches().map(|it| it.name.as_str()));
        return if fabric.absent.contains(name) {
            Ok(())
        } else {
            Err(format!("there is no switch `{name}`{}", hint()))
        };
    };
    let mut addresses = Vec::from_iter(written.ip.0.iter().map(|it| it.0));
    addresses.sort();
    let is_unfit = |it: &&IpNet| !is_routable(**it) || !fabric.families.contains(&Family::of(it));
    let node = &fabric.nodes[id];
    match (fabric.find_end(&label), addresses.iter().find(is_unfit)) {
        (Some(end), _)
            if addresses.is_empty() && matches!(fabric.port(end).far, Far::Server(_)) =>
        {
            give(fabric, end, tenant)
        }
        (Some(_), _) => Err(format!(
            "{label} has a cable in the intent: a routed host's port needs no `ip`, and others go by `hosts` or `external`"
        )),
        (None, Some(unfit)) => Err(format!("{unfit} cannot be routed in this fabric")),
        _ if let Some(subnet) = addresses
            .iter()
            .find(|it| it.addr() == it.network() && it.prefix_len() + 1 < it.max_prefix_len()) =>
        {
            Err(format!("{subnet} is a subnet: give the switch's own address in it"))
        }
        _ if addresses.is_empty() => Err(format!(
            "{label} leads to no host of the intent, so it needs an `ip`, such as 192.168.1.1/24"
        )),
        _ if RESERVED_PORTS.contains(&port.as_str()) || node.rack_ports.contains(port) => {
            Err(format!("{label} is kept for the rack"))
        }
        _ if node.tenant_ports.iter().any(|it| it.name == *port) => {
            Err(format!("{label} is given twice"))
        }
        _ => {
            fabric.nodes[id].tenant_ports.push(TenantPort {
                name: port.clone(),
                tenant,
                addresses,
            });
            Ok(())
        }
    }
}

fn check_switch(fabric: &Fabric, id: NodeId) -> Result<(), (TenantId, String)> {
    let node = &fabric.nodes[id];
    if node.tenants().is_empty() {
        return Ok(());
    }
    let of_cables = node.ports.iter().map(|it| it.name.as_str());
    let ports: HashSet<_> =
        of_cables.chain(node.tenant_ports.iter().map(|it| it.name.as_str())).collect();
    for tenant in node.tenants() {
        let cause = if node.platform == Platform::Sonic {
            "runs SONiC, whose chip would get none of a tenant's routes".into()
        } else if !node.has_router_id_as_loopback() {
            "has a router id that is not its loopback, and so no end for a tunnel".into()
        } else if let Some(name) =
            fabric.tenants[tenant].devices().iter().find(|it| ports.contains(it.as_str()))
        {
            format!("has a port {name}, and this tenant needs that name for a device")
        } else {
            continue;
        };
        return Err((tenant, format!("{} {cause}", node.name)));
    }
    let sessions = fabric.sessions(id);
    let mut keyed = sessions.iter().filter(|it| {
        it.md5_key_file.is_some() && (!it.is_numbered() || node.daemon == Daemon::Frr)
    });
    match keyed.find_map(|it| Some((it.port.tenant?, it.port))) {
        Some((tenant, port)) => Err((
            tenant,
            format!(
                "{}:{} has `md5_key_file`, which in a VRF needs fabricbgpd and a numbered link",
                node.name, port.name
            ),
        )),
        None => Ok(()),
    }
}

/// Two tenants may have the same subnet. One tenant cannot have it twice, as nothing bridges them.
fn check_subnets(fabric: &Fabric) -> Result<(), (TenantId, String)> {
    let ports =
        fabric.switches().flat_map(|node| node.tenant_ports.iter().map(move |port| (node, port)));
    let subnets = ports.flat_map(|(node, port)| {
        port.addresses.iter().map(move |it| (port.tenant, it.trunc(), &node.name, &port.name))
    });
    let mut subnets = Vec::from_iter(subnets);
    subnets.sort();
    match subnets.windows(2).find(|pair| pair[0].0 == pair[1].0 && pair[0].1.contains(&pair[1].1)) {
        Some(pair) => {
            let [a, b] =
                [0, 1].map(|it| format!("{} on {}:{}", pair[it].1, pair[it].2, pair[it].3));
            Err((pair[0].0, format!("{a} overlaps {b}")))
        }
        None => Ok(()),
    }
}
