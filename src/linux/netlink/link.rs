//! What a message about a link says of VRFs and VXLAN.

use std::net::Ipv4Addr;

use fabric_core::nexthop::{Device, DeviceKind};
use fabric_core::types::IfIndex;

use super::message::{attributes, number, text};

/// The size of `struct ifinfomsg`.
pub const HEADER: usize = 16;

/// In the data of a VRF and in that of its ports alike.
const IFLA_VRF_TABLE: u16 = 1;
const IFLA_VXLAN_ID: u16 = 1;
const IFLA_VXLAN_LOCAL: u16 = 4;

pub fn attribute(payload: &[u8], wanted: u16) -> Option<&[u8]> {
    nested(payload.get(HEADER..)?, wanted)
}

fn nested(bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    attributes(bytes, 0).find(|it| it.0 == wanted).map(|it| it.1)
}

/// The data of the link's driver, if that is `kind`.
fn own_data<'a>(payload: &'a [u8], kind: &str) -> Option<&'a [u8]> {
    driver_data(payload, kind, libc::IFLA_INFO_KIND, libc::IFLA_INFO_DATA)
}

fn driver_data<'a>(payload: &'a [u8], kind: &str, name: u16, data: u16) -> Option<&'a [u8]> {
    let info = attribute(payload, libc::IFLA_LINKINFO)?;
    nested(info, data).filter(|_| nested(info, name).is_some_and(|it| text(it) == kind))
}

/// The table of a VRF or of one of its ports.
pub fn vrf_table(payload: &[u8]) -> Option<u32> {
    let as_port =
        || driver_data(payload, "vrf", libc::IFLA_INFO_SLAVE_KIND, libc::IFLA_INFO_SLAVE_DATA);
    number(nested(own_data(payload, "vrf").or_else(as_port)?, IFLA_VRF_TABLE)?)
}

pub fn device(payload: &[u8]) -> Device {
    let vxlan = own_data(payload, "vxlan").and_then(|data| {
        let local = nested(data, IFLA_VXLAN_LOCAL).and_then(|it| <[u8; 4]>::try_from(it).ok());
        let vni = number(nested(data, IFLA_VXLAN_ID)?)?;
        Some(DeviceKind::Vxlan { vni, local: local.map(Ipv4Addr::from) })
    });
    Device {
        kind: vxlan.or(own_data(payload, "vrf").map(|_| DeviceKind::Vrf)).unwrap_or_default(),
        master: attribute(payload, libc::IFLA_MASTER).and_then(number).map(IfIndex),
        mac: attribute(payload, libc::IFLA_ADDRESS).and_then(|value| value.try_into().ok()),
    }
}
