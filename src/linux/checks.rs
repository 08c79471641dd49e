//! What the daemon needs of the machine. Settings are named when wrong, and never changed.

pub mod sysctls;

use std::collections::{BTreeSet, HashSet};
use std::io;

use fabric_core::fib::backend::NexthopId;
use fabric_core::nexthop::{Address, Port};
use fabric_core::settings::{Config, Peer};
use fabric_core::types::{Family, PerFamily};
use ipnet::IpNet;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use self::sysctls::Sysctls;
use super::netlink::{Netlink, nexthop};

/// A reason why the daemon cannot run here.
#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("{need} needs {capability}: run as root, or grant that capability")]
    Privilege { need: &'static str, capability: &'static str },
    #[error("this kernel has no nexthop objects: Linux 5.3 or later is needed")]
    NoNexthops,
    #[error(
        "steering.resilient_hashing needs Linux 5.13 or later: this kernel has no resilient groups"
    )]
    NoResilientGroups,
    #[error("{need} failed: {error}")]
    Failed { need: &'static str, error: io::Error },
}

impl Unfit {
    /// Explains the failure of a step that takes `capability`.
    pub fn because(need: &'static str, capability: &'static str, error: io::Error) -> Unfit {
        match error.kind() {
            io::ErrorKind::PermissionDenied => Unfit::Privilege { need, capability },
            _ => Unfit::Failed { need, error },
        }
    }
}

/// What this kernel has of the features that not every config needs.
#[derive(Clone, Copy)]
pub struct Abilities {
    resilient_groups: bool,
}

impl Abilities {
    pub fn suffice_for(self, config: &Config) -> Result<(), Unfit> {
        if config.steering.resilient_buckets.is_some() && !self.resilient_groups {
            return Err(Unfit::NoResilientGroups);
        }
        Ok(())
    }
}

/// Checks that we may write nexthop objects, and finds what else the kernel can do.
pub fn kernel() -> Result<Abilities, Unfit> {
    probe(|request| nexthop::delete(request, NexthopId(0))).map_err(|error| {
        match error.raw_os_error() {
            Some(libc::EOPNOTSUPP | libc::ENOPROTOOPT) => Unfit::NoNexthops,
            _ => Unfit::because("writing routes", "CAP_NET_ADMIN", error),
        }
    })?;
    let buckets = probe(|request| nexthop::get_bucket(request, NexthopId(0)));
    let is_unknown = |error: io::Error| error.raw_os_error() == Some(libc::EOPNOTSUPP);
    Ok(Abilities { resilient_groups: !buckets.is_err_and(is_unknown) })
}

/// Sends a request about an object that cannot exist. It fails only if the request itself is
/// unknown or forbidden.
fn probe(write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
    let mut netlink = Netlink::open()?;
    let (mut request, mut verdict) = (Vec::new(), None);
    write(&mut request);
    netlink.send(&request)?;
    netlink.take(|message| verdict = message.verdict())?;
    match verdict {
        None | Some(libc::EINVAL | libc::ENOENT) => Ok(()),
        Some(errno) => Err(io::Error::from_raw_os_error(errno)),
    }
}

const COMPAT_MODE: &str = "net/ipv4/nexthop_compat_mode";

/// Whether replacing a group makes the kernel walk all routes. Before Linux 5.8 it always does.
pub fn slow_replace() -> bool {
    numeric_sysctl(COMPAT_MODE) != Some(0)
}

/// A sentence for each setting that keeps this machine from being a good router.
pub fn wrong_sysctls(families: PerFamily<bool>) -> Vec<String> {
    const SLOW_REPAIR: &str = "a repair takes time in proportion to the table";
    let mut faults: Vec<String> =
        families.iter().flat_map(|family| Sysctls(numeric_sysctl).node_faults(family)).collect();
    if numeric_sysctl(COMPAT_MODE) == Some(1) {
        faults.push(sysctls::fault(COMPAT_MODE, 1, SLOW_REPAIR, "0"));
    }
    faults
}

/// The same for those ports that lead to a neighbor with IPv4 routes. A management port may
/// well filter.
pub fn wrong_port_sysctls<'a>(
    config: &Config,
    ports: impl Iterator<Item = (&'a Port, Vec<Address>)>,
) -> Vec<String> {
    /// A distribution's default is wrong on all of a spine's hundreds of ports at once.
    const MOST_SHOWN: usize = 8;
    let (mut named, mut networks) = (HashSet::new(), Vec::new());
    for neighbor in config.neighbors.iter().filter(|neighbor| neighbor.families[Family::Ipv4]) {
        match &neighbor.peer {
            Peer::Interface(name) | Peer::LinkLocal { interface: name, .. } => {
                named.insert(name);
            }
            Peer::Address(address) | Peer::InVrf { address, .. } => {
                networks.push(IpNet::from(*address))
            }
            Peer::Range { prefix, .. } => networks.push(*prefix),
        }
    }
    let has_neighbor = |own: &Address| {
        networks.iter().any(|it| own.subnet.contains(it) || it.contains(&own.subnet))
    };
    let mut faults = BTreeSet::new();
    for (port, addresses) in ports.filter(|(port, _)| !port.loopback) {
        if named.contains(&port.name) || addresses.iter().any(has_neighbor) {
            let has_ipv4_address = addresses.iter().any(|own| own.local.is_ipv4());
            faults.extend(Sysctls(numeric_sysctl).port_faults(&port.name, has_ipv4_address));
        }
    }
    let hidden = faults.len().saturating_sub(MOST_SHOWN);
    let mut shown: Vec<String> = faults.into_iter().take(MOST_SHOWN).collect();
    if hidden > 0 {
        shown.push(format!("further wrong settings of ports under net.ipv4.conf: {hidden}"));
    }
    shown
}

/// Tells this boot from every other.
pub fn boot_id() -> Option<String> {
    sysctl("kernel/random/boot_id")
}

fn sysctl(path: &str) -> Option<String> {
    let text = std::fs::read_to_string(format!("/proc/sys/{path}")).ok()?;
    Some(text.trim().to_owned())
}

fn numeric_sysctl(path: &str) -> Option<u32> {
    sysctl(path)?.parse().ok()
}

/// Raises our descriptor limit as far as allowed. The usual 1,024 are too few for
/// a spine, where each neighbor may have two connections at once.
pub fn raise_descriptor_limit() -> nix::Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)
}
