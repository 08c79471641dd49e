//! What the daemon needs of the machine. Settings are named when wrong, and never changed.

use std::io;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::netlink::{Netlink, nexthop};
use crate::fib::kernel::NexthopId;
use crate::types::{Family, PerFamily};

/// A reason why the daemon cannot run here.
#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("{need} needs {capability}: run as root, or grant that capability")]
    Privilege { need: &'static str, capability: &'static str },
    #[error("this kernel has no nexthop objects: Linux 5.3 or later is needed")]
    NoNexthops,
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

/// Checks that we may write nexthop objects, by asking to delete one that cannot exist.
pub fn kernel() -> Result<(), Unfit> {
    let probe = || {
        let mut netlink = Netlink::open()?;
        let (mut request, mut verdict) = (Vec::new(), None);
        nexthop::delete(&mut request, NexthopId(0));
        netlink.send(&request)?;
        netlink.take(|message| verdict = message.verdict())?;
        match verdict {
            None | Some(libc::EINVAL | libc::ENOENT) => Ok(()),
            Some(errno) => Err(io::Error::from_raw_os_error(errno)),
        }
    };
    probe().map_err(|error| match error.raw_os_error() {
        Some(libc::EOPNOTSUPP | libc::ENOPROTOOPT) => Unfit::NoNexthops,
        _ => Unfit::because("writing routes", "CAP_NET_ADMIN", error),
    })
}

const COMPAT_MODE: &str = "net.ipv4.nexthop_compat_mode";

/// Whether replacing a group makes the kernel walk all routes. Before Linux 5.8 it always does.
pub fn slow_replace() -> bool {
    sysctl(COMPAT_MODE).as_deref() != Some("0")
}

/// A sentence for each setting that keeps this machine from being a good router.
pub fn wrong_sysctls(families: PerFamily<bool>) -> Vec<String> {
    const NO_FORWARDING: &str = "packets are not forwarded";
    const NO_PORTS: &str = "all flows between two hosts take one path";
    const SLOW_REPAIR: &str = "a repair takes time in proportion to the table";
    let (v4, v6) = (families[Family::Ipv4], families[Family::Ipv6]);
    let settings = [
        (v4, "net.ipv4.ip_forward", "0", "1", NO_FORWARDING),
        (v6, "net.ipv6.conf.all.forwarding", "0", "1", NO_FORWARDING),
        (v4, "net.ipv4.fib_multipath_hash_policy", "0", "1", NO_PORTS),
        (v6, "net.ipv6.fib_multipath_hash_policy", "0", "1", NO_PORTS),
        (v4, "net.ipv4.conf.all.rp_filter", "1", "0", "packets on a detour are dropped"),
        (true, COMPAT_MODE, "1", "0", SLOW_REPAIR),
    ];
    settings
        .into_iter()
        .filter(|&(matters, name, bad, ..)| matters && sysctl(name).as_deref() == Some(bad))
        .map(|(_, name, bad, good, harm)| format!("{name} is {bad}, so {harm}: set it to {good}"))
        .collect()
}

/// Tells this boot from every other.
pub fn boot_id() -> Option<String> {
    sysctl("kernel.random.boot_id")
}

fn sysctl(name: &str) -> Option<String> {
    let text = std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?;
    Some(text.trim().to_owned())
}

/// Raises our descriptor limit as far as allowed. The usual 1,024 are too few for
/// a spine, where each neighbour may have two connections at once.
pub fn raise_descriptor_limit() -> nix::Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)
}
