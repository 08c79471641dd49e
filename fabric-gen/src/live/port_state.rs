//! A port of a live node, as `ip -json address` shows it.

use serde::Deserialize;

#[derive(Deserialize)]
pub struct PortState {
    pub ifname: String,
    #[serde(rename = "address")]
    pub mac: Option<String>,
    flags: Vec<String>,
    #[serde(default, rename = "addr_info")]
    addresses: Vec<Address>,
    /// The MAC addresses in the kernel's neighbor tables for this port.
    #[serde(skip)]
    pub heard: Vec<String>,
}

#[derive(Deserialize)]
struct Address {
    family: Option<String>,
}

impl PortState {
    pub fn has_ipv4_address(&self) -> bool {
        self.addresses.iter().any(|address| address.family.as_deref() == Some("inet"))
    }

    pub fn fault(&self) -> Option<&'static str> {
        let lacks = |flag| !self.flags.iter().any(|it| it == flag);
        let faults = [("UP", "the port is down"), ("LOWER_UP", "the port has no carrier")];
        faults.into_iter().find(|&(flag, _)| lacks(flag)).map(|(_, fault)| fault)
    }
}
