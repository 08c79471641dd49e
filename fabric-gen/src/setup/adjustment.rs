//! One difference between two set-ups, in words and as the commands that remove it.

use std::fmt;

use ipnet::IpNet;

use super::{BRIDGE, LOOPBACK};
use crate::wording::{quote, some_of};

#[derive(Clone, Debug, PartialEq)]
pub struct Adjustment {
    /// None for what concerns the whole machine.
    pub port: Option<String>,
    pub step: Step,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// The port is down, and has never been set up.
    SetUp,
    Sysctl {
        path: String,
        from: String,
        to: String,
    },
    Mtu {
        from: Option<u16>,
        to: u16,
    },
    Mac,
    AddAddress(IpNet),
    RemoveAddress(IpNet),
    JoinBridge,
    LeaveBridge,
    RemoveBridge,
    /// `None` is the fabric's own table.
    ChangeVrf {
        from: Option<String>,
        to: Option<String>,
    },
    /// The port was a tenant's, and is nobody's now.
    ShutPort,
    /// With the names of its devices.
    RemoveTenant([String; 3]),
    AddRoutes(Vec<IpNet>),
    RemoveRoutes {
        prefixes: Vec<IpNet>,
        metric: Option<u32>,
    },
    AddRules,
    /// `name` is the path in the machine's folder of a build.
    WriteFile {
        name: String,
        path: String,
    },
    RemoveFile {
        path: String,
    },
}

impl Adjustment {
    pub fn is_of_a_file(&self) -> bool {
        matches!(self.step, Step::WriteFile { .. } | Step::RemoveFile { .. })
    }

    /// Whether a real port may drop its carrier for it.
    pub fn restarts_port(&self) -> bool {
        matches!(self.step, Step::Mtu { .. } | Step::Mac)
    }

    /// Whether it waits until the change is confirmed, since a rollback would need what it removes.
    pub fn comes_last(&self) -> bool {
        match self.step {
            Step::RemoveAddress(_)
            | Step::RemoveBridge
            | Step::ShutPort
            | Step::RemoveTenant(_) => true,
            Step::RemoveRoutes { metric, .. } => metric.is_some(),
            _ => self.is_of_a_file(),
        }
    }

    /// The shell command for what `setup.sh` does not do.
    pub fn command(&self) -> Option<String> {
        let port = self.port.as_deref().unwrap_or_default();
        Some(match &self.step {
            Step::Mtu { to, .. } => format!("ip link set dev {port} mtu {to}"),
            Step::LeaveBridge | Step::ChangeVrf { to: None, .. } => {
                format!("ip link set dev {port} nomaster")
            }
            Step::ShutPort => {
                format!("ip link set dev {port} down nomaster; ip address flush dev {port}")
            }
            Step::RemoveTenant(devices) => {
                let delete = |name| {
                    format!("[ ! -d /proc/sys/net/ipv4/conf/{name} ] || ip link delete dev {name}")
                };
                Vec::from_iter(devices.iter().rev().map(delete)).join("\n")
            }
            Step::RemoveAddress(address) => remove_address(port, address),
            Step::RemoveBridge => format!("ip link delete dev {BRIDGE}"),
            Step::RemoveRoutes { prefixes, metric: Some(metric) } => {
                let flush = |prefix: &IpNet| {
                    format!(
                        "ip {} route flush exact {prefix} dev {port} metric {metric}",
                        family_flag(prefix)
                    )
                };
                Vec::from_iter(prefixes.iter().map(flush)).join("\n")
            }
            _ => return None,
        })
    }

    /// For a rollback. Sysctls stay, as do a new port's set-up and a server's new routes.
    pub fn undo(&self) -> Option<String> {
        let port = self.port.as_deref()?;
        Some(match &self.step {
            Step::Mtu { from: Some(from), .. } => format!("ip link set dev {port} mtu {from}"),
            Step::AddAddress(address) => remove_address(port, address),
            Step::JoinBridge | Step::ChangeVrf { from: None, .. } => {
                format!("ip link set dev {port} nomaster")
            }
            Step::ChangeVrf { from: Some(vrf), .. } => {
                format!("ip link set dev {port} master {}", quote(vrf))
            }
            Step::LeaveBridge => format!("ip link set dev {port} master {BRIDGE}"),
            _ => return None,
        })
    }
}

fn family_flag(prefix: &IpNet) -> &'static str {
    if prefix.addr().is_ipv4() { "-4" } else { "-6" }
}

/// Does nothing where the port or the address has gone already. A server's rules go with it, unless
/// the NIC's other addresses still need them.
fn remove_address(port: &str, address: &IpNet) -> String {
    let (family, host) = (family_flag(address), address.addr());
    // Otherwise Linux takes along the addresses that were added to the same subnet later.
    format!(
        "if ip -o address show dev {port} 2> /dev/null | grep -qF ' {address} '; then
           echo 1 2> /dev/null > /proc/sys/net/ipv4/conf/{port}/promote_secondaries || true
           ip address delete {address} dev {port}
           [ -n \"$(ip address show to {host})\" ] || ip {family} rule delete from {host} priority 10000 2> /dev/null || true
           [ -n \"$(ip {family} address show dev {port} scope global)\" ] || ip {family} rule delete oif {port} priority 10000 2> /dev/null || true
         fi"
    )
}

impl fmt::Display for Adjustment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let port = self.port.as_deref().unwrap_or_default();
        let routes =
            if port == LOOPBACK { "discard routes".into() } else { format!("{port} routes") };
        match &self.step {
            Step::SetUp => write!(f, "{port} set up"),
            Step::Sysctl { path, from, to } => {
                write!(f, "{} {from} -> {to}", path.replace('/', "."))
            }
            Step::Mtu { from: Some(from), to } => write!(f, "{port} mtu {from} -> {to}"),
            Step::Mtu { from: None, to } => write!(f, "{port} mtu -> {to}"),
            Step::Mac => write!(f, "{port} gets its fixed MAC address"),
            Step::AddAddress(address) => write!(f, "{port} address {address} added"),
            Step::RemoveAddress(address) => write!(f, "{port} address {address} removed"),
            Step::JoinBridge => write!(f, "{port} joins the bridge"),
            Step::LeaveBridge => write!(f, "{port} leaves the bridge"),
            Step::RemoveBridge => write!(f, "the bridge is removed"),
            Step::ChangeVrf { to: Some(vrf), .. } => write!(f, "{port} joins the tenant {vrf}"),
            Step::ChangeVrf { to: None, .. } => write!(f, "{port} leaves its tenant"),
            Step::ShutPort => write!(f, "{port} leaves its tenant and is shut"),
            Step::RemoveTenant([name, ..]) => write!(f, "the devices of {name} are removed"),
            Step::AddRoutes(prefixes) => write!(f, "{routes} to {} added", some_of(prefixes, 2)),
            Step::RemoveRoutes { prefixes, .. } => {
                write!(f, "{routes} to {} removed", some_of(prefixes, 2))
            }
            Step::AddRules => write!(f, "{port} rules added"),
            Step::WriteFile { path, .. } => write!(f, "new {path}"),
            Step::RemoveFile { path } => write!(f, "{path} removed"),
        }
    }
}
