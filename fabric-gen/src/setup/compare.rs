//! Finds what has to be done to turn one set-up into another.
//!
//! A machine has ports, addresses and files that are not ours. Those are never a difference.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use fabric_core::settings::{Config, Evpn};
use ipnet::IpNet;

use super::{Adjustment, BRIDGE, File, LOOPBACK, PortSetup, Setup, Step};
use crate::model::{Fabric, NodeId, Tenant};
use crate::output::NETWORKD_FOLDER;

const HASH_SEED: &str = "net/ipv4/fib_multipath_hash_seed";
const HASH_FIELDS: &str = "net/ipv4/fib_multipath_hash_fields";

/// What tells the work of an earlier set-up from what somebody else has done.
#[derive(Default)]
pub struct Earlier {
    /// Loopbacks, and the ends of numbered links.
    addresses: BTreeSet<std::net::IpAddr>,
    /// Its racks, then or now.
    racks: Vec<IpNet>,
    /// A roll-out that was cut short can leave link addresses that no config knows.
    link_pools: Vec<IpNet>,
    /// A server's NICs have no addresses but those that the fabric gives them.
    owns_nics: bool,
    /// The ports for which it has a neighbor already.
    configured_ports: BTreeSet<String>,
    /// The devices of each tenant that it has now, with the VRF first, and those tenants' ports.
    tenants: Vec<[String; 3]>,
    tenant_ports: BTreeSet<String>,
}

impl Earlier {
    /// `configs` are the running one and the wanted one, if the first is known.
    pub fn of_node(
        fabric: &Fabric,
        node: NodeId,
        configured_ports: BTreeSet<String>,
        configs: Option<(&Config, &Config)>,
    ) -> Earlier {
        let (racks, link_pools) = (fabric.nodes[node].racks.clone(), fabric.link_pools.clone());
        let mut earlier = Earlier { racks, link_pools, configured_ports, ..Earlier::default() };
        if let Some((running, wanted)) = configs {
            earlier.addresses.extend(running.kernel.preferred_source.0.iter().flatten());
            earlier.addresses.extend(running.neighbors.iter().filter_map(|it| it.local_address));
            for vrf in &running.vrfs {
                let tenant = |it: &Evpn| Tenant { name: vrf.name.clone(), vni: it.vni, table: 0 };
                earlier.tenants.extend(vrf.evpn.as_ref().map(|it| tenant(it).devices()));
                let ports = vrf.connected.iter().flat_map(|it| it.interfaces.iter().flatten());
                earlier.tenant_ports.extend(ports.cloned());
            }
            let dropped = running.networks.iter().filter(|it| !wanted.networks.contains(it));
            earlier.racks.extend(dropped.filter(|it| it.prefix_len() < it.max_prefix_len()));
        }
        earlier
    }

    pub fn of_server() -> Earlier {
        Earlier { owns_nics: true, ..Earlier::default() }
    }

    /// Whether a port that is down has been set up before, and so was shut on purpose.
    fn has_set_up(&self, port: &str, found: &PortSetup, wanted: &PortSetup) -> bool {
        self.configured_ports.contains(port)
            || found.is_bridged
            || !found.addresses.is_disjoint(&wanted.addresses)
    }

    fn has_set(&self, port: &str, address: &IpNet, is_wanted_port: bool) -> bool {
        let is_host = address.prefix_len() == address.max_prefix_len();
        if self.owns_nics {
            // A VIP, as Kubernetes or keepalived add one, is a single address.
            return is_wanted_port && !is_host;
        }
        if self.tenant_ports.contains(port) {
            return true;
        }
        let is_pair = address.prefix_len() + 1 == address.max_prefix_len();
        let is_of = |rack: &IpNet| match port {
            LOOPBACK | BRIDGE => {
                rack.hosts().find(|&it| it != rack.network()) == Some(address.addr())
            }
            _ => is_pair && rack.contains(address),
        };
        let is_of_a_link =
            is_wanted_port && is_pair && self.link_pools.iter().any(|pool| pool.contains(address));
        is_of_a_link || self.addresses.contains(&address.addr()) || self.racks.iter().any(is_of)
    }
}

/// A wanted port that `found` lacks is passed over, but for those that the set-up makes.
pub fn adjustments(found: &Setup, wanted: &Setup, earlier: &Earlier) -> Vec<Adjustment> {
    let mut all = Vec::new();
    let mut new_ports = BTreeSet::new();
    for (name, wanted) in &wanted.ports {
        let steps = match found.ports.get(name) {
            Some(found) if found.is_up || earlier.has_set_up(name, found, wanted) => {
                port_steps(found, wanted, earlier)
            }
            None if !wanted.is_made => continue,
            _ => {
                new_ports.insert(name.as_str());
                vec![Step::SetUp]
            }
        };
        all.extend(steps.into_iter().map(|step| Adjustment { port: Some(name.clone()), step }));
    }
    for (name, port) in &found.ports {
        let wanted = wanted.ports.get(name);
        let is_stale = |it: &&IpNet| {
            wanted.is_none_or(|wanted| !wanted.addresses.contains(it))
                && earlier.has_set(name, it, wanted.is_some())
        };
        let mut steps: Vec<_> =
            port.addresses.iter().filter(is_stale).map(|&it| Step::RemoveAddress(it)).collect();
        if name == BRIDGE && wanted.is_none() && !steps.is_empty() {
            steps = vec![Step::RemoveBridge];
        }
        all.extend(steps.into_iter().map(|step| Adjustment { port: Some(name.clone()), step }));
    }
    all.extend(tenant_removals(found, wanted, earlier));
    let is_of_a_new_port =
        |it: &Adjustment| it.port.as_deref().is_some_and(|it| new_ports.contains(it));
    all.extend(sysctl_adjustments(found, wanted).filter(|it| !is_of_a_new_port(it)));
    let steps = file_steps(&found.files, &wanted.files);
    all.extend(steps.into_iter().map(|step| Adjustment { port: None, step }));
    all
}

/// A port that stayed up without its VRF would lead from a tenant straight into the fabric.
fn tenant_removals(found: &Setup, wanted: &Setup, earlier: &Earlier) -> Vec<Adjustment> {
    let gone =
        Vec::from_iter(earlier.tenants.iter().filter(|[vrf, ..]| !wanted.ports.contains_key(vrf)));
    let is_left_behind = |&(name, port): &(&String, &PortSetup)| {
        let loses_its_vrf =
            gone.iter().any(|[vrf, bridge, _]| port.vrf.as_ref() == Some(vrf) && name != bridge);
        !wanted.ports.contains_key(name) && (loses_its_vrf || earlier.tenant_ports.contains(name))
    };
    let ports = found.ports.iter().filter(is_left_behind);
    let shut = ports.map(|(name, _)| Adjustment { port: Some(name.clone()), step: Step::ShutPort });
    let removed = gone
        .iter()
        .map(|&devices| Adjustment { port: None, step: Step::RemoveTenant(devices.clone()) });
    shut.chain(removed).collect()
}

fn port_steps(found: &PortSetup, wanted: &PortSetup, earlier: &Earlier) -> Vec<Step> {
    let mut steps = Vec::new();
    let is_a_tenants = earlier.tenants.iter().any(|[vrf, ..]| found.vrf.as_ref() == Some(vrf));
    if found.vrf != wanted.vrf && (wanted.vrf.is_some() || is_a_tenants) {
        steps.push(Step::ChangeVrf { from: found.vrf.clone(), to: wanted.vrf.clone() });
    }
    if let Some(to) = wanted.mtu.filter(|&mtu| found.mtu != Some(mtu)) {
        steps.push(Step::Mtu { from: found.mtu, to });
    }
    if wanted.mac.is_some() && found.mac != wanted.mac {
        steps.push(Step::Mac);
    }
    match (found.is_bridged, wanted.is_bridged) {
        (false, true) => steps.push(Step::JoinBridge),
        (true, false) => steps.push(Step::LeaveBridge),
        _ => {}
    }
    steps.extend(wanted.addresses.difference(&found.addresses).map(|&it| Step::AddAddress(it)));
    let [missing, stale] =
        [&wanted.routes - &found.routes, &found.routes - &wanted.routes].map(Vec::from_iter);
    // Linux takes the routes away from a port that is down.
    if !missing.is_empty() && found.is_up {
        steps.push(Step::AddRoutes(missing));
    }
    if !stale.is_empty() {
        steps.push(Step::RemoveRoutes { prefixes: stale, metric: wanted.metric });
    }
    if wanted.has_rules && !found.has_rules {
        steps.push(Step::AddRules);
    }
    steps
}

/// A sysctl that the kernel lacks is no difference, and nor is what `setup.sh` sets in its place.
fn sysctl_adjustments<'a>(found: &'a Setup, wanted: &'a Setup) -> impl Iterator<Item = Adjustment> {
    let number = |text: &str| match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    };
    let lacks = |path| !found.sysctls.contains_key(path);
    wanted.sysctls.iter().filter_map(move |(path, to)| {
        let from = found.sysctls.get(path)?;
        let is_fallback = path.ends_with("_hash_policy") && from == "1" && lacks(HASH_FIELDS)
            || path.ends_with("_hash_fields") && number(from) == Some(0x33) && lacks(HASH_SEED);
        if is_fallback || from == to || number(from).is_some() && number(from) == number(to) {
            return None;
        }
        let port = path.split('/').nth(3).filter(|name| wanted.ports.contains_key(*name));
        let step = Step::Sysctl { path: path.clone(), from: from.clone(), to: to.clone() };
        Some(Adjustment { port: port.map(str::to_owned), step })
    })
}

/// Only the kinds of file that the machine has installed are kept up to date.
fn file_steps(found: &BTreeMap<String, File>, wanted: &BTreeMap<String, File>) -> Vec<Step> {
    let for_networkd = found.iter().find(|(name, _)| name.starts_with(NETWORKD_FOLDER));
    let folder = for_networkd.and_then(|(_, file)| Path::new(&file.path).parent());
    let written = wanted.iter().filter_map(|(name, file)| {
        let path = match found.get(name) {
            Some(installed) if installed.digest == file.digest => return None,
            Some(installed) => installed.path.clone(),
            None => folder?.join(name.strip_prefix(NETWORKD_FOLDER)?).display().to_string(),
        };
        Some(Step::WriteFile { name: name.clone(), path })
    });
    let stale = found.iter().filter(|(name, _)| !wanted.contains_key(*name));
    written.chain(stale.map(|(_, file)| Step::RemoveFile { path: file.path.clone() })).collect()
}
