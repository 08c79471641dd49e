//! Reads FPM's bytes as fpmsyncd does. It shares no code with what writes them.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result, bail, ensure};
use fabric_core::fib::backend::NexthopId;
use fabric_core::fpm::message::{Key, Member, Message, Target};
use fabric_core::nexthop::Gateway;
use fabric_core::types::IfIndex;
use ipnet::IpNet;
use nix::libc::{
    AF_INET, RTA_DST, RTA_GATEWAY, RTA_MULTIPATH, RTA_OIF, RTA_TABLE, RTM_DELROUTE, RTM_NEWROUTE,
    RTN_BLACKHOLE, RTN_UNICAST,
};

const RTM_NEWNEXTHOP: u16 = 104;
const RTM_DELNEXTHOP: u16 = 105;
const RTA_VIA: u16 = 18;
const RTA_NH_ID: u16 = 30;
const NHA_ID: u16 = 1;
const NHA_GROUP: u16 = 2;
const NHA_OIF: u16 = 5;
const NHA_GATEWAY: u16 = 6;
const RTM_F_OFFLOAD: u32 = 0x4000;

type Attributes<'a> = HashMap<u16, &'a [u8]>;

fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_ne_bytes([bytes[at], bytes[at + 1]])
}

fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_ne_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

/// Messages, attributes and the hops of a route all begin with their length, and are padded to four.
fn records(mut bytes: &[u8], length: fn(&[u8]) -> usize) -> Vec<&[u8]> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let length = length(bytes);
        assert!(length >= 4, "a netlink record is shorter than its header");
        records.push(&bytes[..length]);
        bytes = &bytes[length.next_multiple_of(4).min(bytes.len())..];
    }
    records
}

pub fn messages(frame: &[u8]) -> Vec<&[u8]> {
    records(frame, |bytes| u32_at(bytes, 0) as usize)
}

fn attributes(bytes: &[u8]) -> Attributes<'_> {
    let all = records(bytes, |bytes| u16_at(bytes, 0).into());
    all.into_iter().map(|it| (u16_at(it, 2) & 0x3fff, &it[4..])).collect()
}

fn address(bytes: &[u8]) -> Result<IpAddr> {
    let short = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    Ok(short.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))?)
}

/// An error is a message that fpmsyncd would drop or misread.
pub fn decode(message: &[u8]) -> Result<Message> {
    let (kind, body) = (u16_at(message, 4), &message[16..]);
    match kind {
        RTM_NEWROUTE | RTM_DELROUTE => route(kind, body),
        RTM_NEWNEXTHOP | RTM_DELNEXTHOP => nexthop(kind, &attributes(&body[8..])),
        _ => bail!("it knows no message of type {kind}"),
    }
}

fn nexthop(kind: u16, attributes: &Attributes) -> Result<Message> {
    let id = NexthopId(u32_at(attributes.get(&NHA_ID).context("a nexthop has no id")?, 0));
    if kind == RTM_DELNEXTHOP {
        return Ok(Message::DeleteNexthop(id));
    }
    if let Some(members) = attributes.get(&NHA_GROUP) {
        // A member is only its id here.
        let gateway = Gateway { port: IfIndex(0), address: Ipv4Addr::UNSPECIFIED.into() };
        let member = |it: &[u8]| Member {
            id: NexthopId(u32_at(it, 0)),
            gateway,
            weight: it[4].wrapping_add(1),
        };
        return Ok(Message::Group(id, members.chunks(8).map(member).collect()));
    }
    let port = IfIndex(u32_at(attributes.get(&NHA_OIF).context("a nexthop has no port")?, 0));
    let address = address(attributes.get(&NHA_GATEWAY).context("a nexthop has no gateway")?)?;
    Ok(Message::Nexthop(id, Gateway { port, address }))
}

fn route(kind: u16, body: &[u8]) -> Result<Message> {
    let [_, length, _, _, table, protocol, _, route_type, ..] = *body else {
        bail!("a route is cut short")
    };
    let found = attributes(&body[12..]);
    let table = found.get(&RTA_TABLE).map_or(table.into(), |it| u32_at(it, 0));
    ensure!(table != 254, "it takes the main table for the index of a VRF");
    let prefix =
        IpNet::new(address(found.get(&RTA_DST).context("a route has no RTA_DST")?)?, length)?;
    let key = Key { vrf: (table != 0).then_some(IfIndex(table)), prefix };
    if kind == RTM_DELROUTE {
        return Ok(Message::DeleteRoute(key));
    }
    let member = |port, weight: u8, found: &Attributes| {
        let none = if prefix.addr().is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let gateway = found.get(&RTA_GATEWAY).copied().or(found.get(&RTA_VIA).map(|via| &via[2..]));
        let gateway = Gateway { port: IfIndex(port), address: gateway.map_or(Ok(none), address)? };
        anyhow::Ok(Member { id: NexthopId(0), gateway, weight: weight.max(1) })
    };
    let target = match (route_type, found.get(&RTA_NH_ID), found.get(&RTA_MULTIPATH)) {
        (RTN_BLACKHOLE, ..) => Target::Discard,
        (RTN_UNICAST, Some(id), _) => Target::Group(NexthopId(u32_at(id, 0))),
        (RTN_UNICAST, None, Some(hops)) => {
            let hops = records(hops, |bytes| u16_at(bytes, 0).into()).into_iter();
            Target::Inline(
                hops.map(|it| member(u32_at(it, 4), it[3], &attributes(&it[8..])))
                    .collect::<Result<_>>()?,
            )
        }
        (RTN_UNICAST, None, None) => {
            let port = found.get(&RTA_OIF).with_context(|| format!("{prefix} has no next hop"))?;
            Target::Inline([member(u32_at(port, 0), 1, &found)?].into())
        }
        _ => bail!("it does not write {prefix}, which is of type {route_type}"),
    };
    Ok(Message::Route { key, protocol, target })
}

/// The frame which says that the chip has a route.
pub fn acknowledgement(Key { vrf, prefix }: Key) -> Vec<u8> {
    let (family, octets) = match prefix.addr() {
        IpAddr::V4(address) => (AF_INET as u8, address.octets().to_vec()),
        IpAddr::V6(address) => (nix::libc::AF_INET6 as u8, address.octets().to_vec()),
    };
    let attribute = |kind: u16, value: &[u8]| {
        [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat()
    };
    let body = [
        &[family, prefix.prefix_len(), 0, 0, 0, 186, 253, RTN_UNICAST][..],
        &RTM_F_OFFLOAD.to_ne_bytes(),
        &attribute(RTA_TABLE, &vrf.map_or(0, |device| device.0).to_ne_bytes()),
        &attribute(RTA_DST, &octets),
    ]
    .concat();
    let length = 16 + body.len() as u32;
    let header =
        [&length.to_ne_bytes()[..], &RTM_NEWROUTE.to_ne_bytes(), &0x401u16.to_ne_bytes(), &[0; 8]]
            .concat();
    [&[1, 1][..], &(4 + length as u16).to_be_bytes(), &header, &body].concat()
}
