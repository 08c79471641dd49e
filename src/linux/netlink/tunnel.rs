//! Messages about the ARP, ND and FDB entries of a [`Tunnel`].

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;

use fabric_core::fib::backend::{Mode, Tunnel};
use fabric_core::nexthop::DeviceKind;
use fabric_core::types::{Family, IfIndex, Mac};
use libc::{NUD_NOARP, NUD_PERMANENT, NUD_REACHABLE};

use super::message::{Message, Request, address, family_code, write_flags};
use super::neighbor::{self, NDA_MASTER, attribute, header};
use super::{Netlink, link};

/// An FDB entry has these only where it differs from its device: the UDP port, the VNI, and the port to leave by.
const NDA_OVERRIDES: [u16; 3] = [6, 7, 8];
const NDA_PROTOCOL: u16 = 12;
const BRIDGE: u8 = libc::AF_BRIDGE as u8;

/// Says that a control plane keeps the entry, so the kernel neither ages nor probes it.
const NTF_EXT_LEARNED: u8 = 1 << 4;

/// The FDB comes first, so that no packet gets a MAC address that leads nowhere.
pub fn put(out: &mut Vec<u8>, tunnel: &Tunnel, protocol: u8) {
    let flags = write_flags(Mode::Replace);
    forwarding_entries(out, tunnel, libc::RTM_NEWNEIGH, flags);
    for family in Family::ALL {
        let header = header(family_code(family), tunnel.port, NUD_NOARP, NTF_EXT_LEARNED);
        Request::new(out, libc::RTM_NEWNEIGH, flags, &header)
            .address(libc::NDA_DST, tunnel.gateway(family).address)
            .bytes(libc::NDA_LLADDR, &tunnel.mac)
            .bytes(NDA_PROTOCOL, &[protocol]);
    }
}

pub fn delete(out: &mut Vec<u8>, tunnel: &Tunnel) {
    forwarding_entries(out, tunnel, libc::RTM_DELNEIGH, 0);
    for family in Family::ALL {
        neighbor::put(out, tunnel.gateway(family), None);
    }
}

/// The VXLAN device's own entry, and that of its bridge if it has one.
fn forwarding_entries(out: &mut Vec<u8>, tunnel: &Tunnel, kind: u16, flags: libc::c_int) {
    let header = |table| header(BRIDGE, tunnel.vxlan, NUD_REACHABLE, table | NTF_EXT_LEARNED);
    Request::new(out, kind, flags, &header(libc::NTF_SELF))
        .bytes(libc::NDA_LLADDR, &tunnel.mac)
        .address(libc::NDA_DST, tunnel.vtep.into());
    if tunnel.port != tunnel.vxlan {
        Request::new(out, kind, flags, &header(libc::NTF_MASTER))
            .bytes(libc::NDA_LLADDR, &tunnel.mac);
    }
}

/// The tunnels that have an ARP or ND entry with one of `protocols`, and whether each is whole.
pub fn dump(netlink: &mut Netlink, protocols: &[u8]) -> io::Result<Vec<(Tunnel, bool)>> {
    let ours = netlink.dump(libc::RTM_GETNEIGH, &[0; neighbor::HEADER], &[], |message| {
        let entry = neighbor::parse(message).filter(|_| is_ours(message, protocols))?;
        let IpAddr::V4(vtep) = entry.address.to_canonical() else { return None };
        Some(((entry.port, vtep), entry.mac.unwrap_or_default()))
    })?;
    if ours.is_empty() {
        return Ok(Vec::new());
    }
    let mut macs = BTreeMap::<_, Vec<Mac>>::new();
    ours.into_iter().for_each(|(key, mac)| macs.entry(key).or_default().push(mac));

    let vxlans = netlink.dump(libc::RTM_GETLINK, &[0; link::HEADER], &[], |message| {
        let device = link::device(message.payload);
        let is_vxlan = matches!(device.kind, DeviceKind::Vxlan { .. });
        Some((device.master.filter(|_| is_vxlan)?, port_of(message)?))
    })?;
    let vxlan_of_bridge = BTreeMap::from_iter(vxlans);
    let of_all = header(BRIDGE, IfIndex(0), 0, 0);
    let forwarding =
        BTreeSet::from_iter(netlink.dump(libc::RTM_GETNEIGH, &of_all, &[], |message| {
            let vtep = attribute(message, libc::NDA_DST).and_then(address);
            let is_plain = NDA_OVERRIDES.iter().all(|&kind| attribute(message, kind).is_none());
            (vtep.is_some() && is_plain || attribute(message, NDA_MASTER).is_some()).then_some((
                port_of(message)?,
                neighbor::mac(message)?,
                vtep,
            ))
        })?);

    let tunnels = macs.into_iter().map(|((port, vtep), macs)| {
        let (vxlan, mac) = (vxlan_of_bridge.get(&port).copied().unwrap_or(port), macs[0]);
        let is_whole = macs == [mac; 2]
            && forwarding.contains(&(vxlan, mac, Some(vtep.into())))
            && (port == vxlan || forwarding.contains(&(vxlan, mac, None)));
        (Tunnel { port, vtep, vxlan, mac }, is_whole)
    });
    Ok(tunnels.collect())
}

/// Whether a notification could mean that an entry of ours is gone or altered.
///
/// An FDB entry bears no mark of its owner, and its notification none of its sender. One that is
/// learned externally and still there is therefore taken for our own write.
pub fn is_disturbed_by(message: Message, protocol: u8) -> bool {
    let Some(&[family, _, _, _, _, _, _, _, low, high, flags, _]) = message.payload.first_chunk()
    else {
        return false;
    };
    let is_external = flags & NTF_EXT_LEARNED != 0;
    let is_static = u16::from_ne_bytes([low, high]) & (NUD_NOARP | NUD_PERMANENT) != 0;
    let is_by_hand = !is_external && is_static && attribute(message, libc::NDA_DST).is_some();
    match (family, message.kind) {
        (BRIDGE, libc::RTM_DELNEIGH) => is_external || is_by_hand,
        (BRIDGE, _) => is_by_hand,
        _ => is_ours(message, &[protocol]),
    }
}

fn is_ours(message: Message, protocols: &[u8]) -> bool {
    matches!(attribute(message, NDA_PROTOCOL), Some([protocol]) if protocols.contains(protocol))
}

/// The headers of links and of neighbors have it in the same place.
fn port_of(message: Message) -> Option<IfIndex> {
    Some(IfIndex(u32::from_ne_bytes(*message.payload.get(4..)?.first_chunk()?)))
}
