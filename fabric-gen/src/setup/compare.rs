//! Finds what has to be done to turn one set-up into another.
//!
//! A machine has ports, addresses and files that are not ours. Those are never a difference.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use fabric_core::settings::Config;
use ipnet::IpNet;

use super::{Adjustment, BRIDGE, File, LOOPBACK, PortSetup, Setup, Step};
use crate::model::{Fabric, NodeId};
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

/// A wanted port that `found` lacks is passed over, but for the bridge, which can be made.
pub fn adjustments(found: &Setup, wanted: &Setup, earlier: &Earlier) -> Vec<Adjustment> {
    let mut all = Vec::new();
    let mut new_ports = BTreeSet::new();
    for (name, wanted) in &wanted.ports {
        let steps = match found.ports.get(name) {
            Some(found) if found.is_up || earlier.has_set_up(name, found, wanted) => {
                port_steps(found, wanted)
            }
            None if name != BRIDGE => continue,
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
    let is_of_a_new_port =
        |it: &Adjustment| it.port.as_deref().is_some_and(|it| new_ports.contains(it));
    all.extend(sysctl_adjustments(found, wanted).filter(|it| !is_of_a_new_port(it)));
    let steps = file_steps(&found.files, &wanted.files);
    all.extend(steps.into_iter().map(|step| Adjustment { port: None, step }));
    all
}

fn port_steps(found: &PortSetup, wanted: &PortSetup) -> Vec<Step> {
    let mut steps = Vec::new();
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
