//! A port of a live machine, as `ip -json address` shows it.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct PortState {
    pub ifname: String,
    #[serde(rename = "address")]
    pub mac: Option<String>,
    pub mtu: Option<u32>,
    /// The bridge that it is in.
    pub master: Option<String>,
    flags: Vec<String>,
    #[serde(default, rename = "addr_info")]
    addresses: Vec<Address>,
    /// The MAC addresses that the kernel's neighbor tables, or its bridge, have for this port.
    #[serde(skip)]
    pub heard: Vec<String>,
    /// The addresses that those neighbor tables have an answer from.
    #[serde(skip)]
    pub answering: Vec<IpAddr>,
}

#[derive(Deserialize)]
struct Address {
    local: Option<IpAddr>,
    prefixlen: Option<u8>,
    scope: Option<String>,
    /// From DHCP or a router advertisement.
    #[serde(default)]
    dynamic: bool,
}

impl PortState {
    pub fn has_ipv4_address(&self) -> bool {
        self.addresses.iter().any(|address| address.local.is_some_and(|it| it.is_ipv4()))
    }

    /// Those that somebody has set.
    pub fn global_addresses(&self) -> impl Iterator<Item = IpNet> {
        let set =
            self.addresses.iter().filter(|it| it.scope.as_deref() == Some("global") && !it.dynamic);
        set.filter_map(|it| IpNet::new(it.local?, it.prefixlen?).ok())
    }

    pub fn is_up(&self) -> bool {
        self.flags.iter().any(|flag| flag == "UP")
    }

    pub fn fault(&self) -> Option<&'static str> {
        let lacks = |flag| !self.flags.iter().any(|it| it == flag);
        let faults = [("UP", "the port is down"), ("LOWER_UP", "the port has no carrier")];
        faults.into_iter().find(|&(flag, _)| lacks(flag)).map(|(_, fault)| fault)
    }
}
