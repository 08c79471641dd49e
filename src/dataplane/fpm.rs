//! The bytes of FPM: netlink messages, in frames with a header of four bytes.
//!
//! They look like Linux's, but fpmsyncd reads the table and an inline weight otherwise.

use std::io;

use fabric_core::fib::backend::{Mode, Spread};
use fabric_core::fpm::message::{BGP, Key, Member, Message, Target};
use fabric_core::types::{Family, IfIndex};

use crate::linux::netlink::message::{Request, family_code, messages, write_flags};
use crate::linux::netlink::{nexthop, route};

/// The version, and the type that stands for netlink.
const FRAME_START: [u8; 2] = [1, 1];
const FRAME_HEADER: usize = 4;
/// After a longer one, releases up to 202411 ignore the connection. Only a wide group exceeds it,
/// and those are sent to later releases alone.
const LONGEST_FRAME: usize = 4096;

pub fn encode(batch: &[Message]) -> Vec<u8> {
    let (mut frames, mut frame, mut next) = (Vec::new(), Vec::new(), Vec::new());
    for (index, message) in batch.iter().enumerate() {
        put(&mut next, message);
        // A deletion that only changes a route's kind must not reach the chip by itself.
        if matches!((message, batch.get(index + 1)), (Message::DeleteRoute(old), Some(Message::Route { key, .. })) if old == key)
        {
            continue;
        }
        if FRAME_HEADER + frame.len() + next.len() > LONGEST_FRAME {
            close(&mut frames, &mut frame);
        }
        frame.append(&mut next);
    }
    close(&mut frames, &mut frame);
    frames
}

fn close(frames: &mut Vec<u8>, frame: &mut Vec<u8>) {
    if !frame.is_empty() {
        frames.extend(FRAME_START);
        frames.extend(((FRAME_HEADER + frame.len()) as u16).to_be_bytes());
        frames.append(frame);
    }
}

fn put(out: &mut Vec<u8>, message: &Message) {
    match *message {
        Message::Nexthop(id, gateway) => nexthop::put_gateway(out, id, gateway, BGP, Mode::Replace),
        Message::Group(id, ref members) => {
            let ids = Vec::from_iter(members.iter().map(|member| member.id));
            let weights = members.iter().map(|member| member.weight.into()).collect();
            nexthop::put_group(
                out,
                id,
                &ids,
                &Spread { weights, buckets: None },
                BGP,
                Mode::Replace,
            );
        }
        Message::DeleteNexthop(id) => nexthop::delete(out, id),
        Message::DeleteRoute(key) => _ = name(out, libc::RTM_DELROUTE, key, BGP, libc::RTN_UNICAST),
        Message::Route { key, protocol, ref target } => {
            let kind =
                if *target == Target::Discard { libc::RTN_BLACKHOLE } else { libc::RTN_UNICAST };
            let mut request = name(out, libc::RTM_NEWROUTE, key, protocol, kind);
            match target {
                Target::Discard => {}
                Target::Group(id) => _ = request.u32(route::RTA_NH_ID, id.0),
                Target::Inline(members) => put_hops(&mut request, Family::of(&key.prefix), members),
            }
        }
    }
}

/// fpmsyncd takes table 0 for the default VRF, and any other for the index of a VRF's device.
fn name(out: &mut Vec<u8>, message: u16, key: Key, protocol: u8, kind: u8) -> Request<'_> {
    let Key { vrf, prefix } = key;
    let family = Family::of(&prefix);
    let header =
        route::header(family, prefix.prefix_len(), protocol, libc::RT_SCOPE_UNIVERSE, kind);
    let mut request = Request::new(out, message, write_flags(Mode::Replace), &header);
    request.address(libc::RTA_DST, prefix.addr());
    if let Some(device) = vrf {
        request.u32(libc::RTA_TABLE, device.0);
    }
    request
}

fn put_hops(request: &mut Request, family: Family, members: &[Member]) {
    if let [only] = members {
        request.u32(libc::RTA_OIF, only.gateway.port.0);
        if let Some((kind, value)) = gateway_attribute(family, only) {
            request.bytes(kind, &value);
        }
        return;
    }
    let mut hops = Vec::new();
    for member in members {
        let Some((kind, mut value)) = gateway_attribute(family, member) else { continue };
        let length = 4 + value.len() as u16;
        value.resize(value.len().next_multiple_of(4), 0);
        // `struct rtnexthop`. Linux would add one to this weight, and fpmsyncd does not.
        hops.extend((12 + value.len() as u16).to_ne_bytes());
        hops.extend([0, member.weight]);
        hops.extend(member.gateway.port.0.to_ne_bytes());
        hops.extend([length.to_ne_bytes(), kind.to_ne_bytes()].concat());
        hops.extend(value);
    }
    request.bytes(libc::RTA_MULTIPATH, &hops);
}

/// A connected route has none.
fn gateway_attribute(family: Family, member: &Member) -> Option<(u16, Vec<u8>)> {
    let octets = match member.gateway.address {
        address if address.is_unspecified() => return None,
        std::net::IpAddr::V4(address) => address.octets().to_vec(),
        std::net::IpAddr::V6(address) => address.octets().to_vec(),
    };
    let own = Family::of_address(member.gateway.address);
    Some(match own == family {
        true => (libc::RTA_GATEWAY, octets),
        false => {
            (route::RTA_VIA, [&u16::from(family_code(own)).to_ne_bytes(), &octets[..]].concat())
        }
    })
}

/// Takes the whole frames out of `received`, and returns the routes that they acknowledge.
pub fn take_answers(received: &mut Vec<u8>) -> io::Result<Vec<Key>> {
    let (mut rest, mut keys) = (&received[..], Vec::new());
    while let Some(&[version, kind, high, low]) = rest.first_chunk() {
        let length = usize::from(u16::from_be_bytes([high, low]));
        if [version, kind] != FRAME_START || length < FRAME_HEADER {
            return Err(io::Error::other("what it sends is not FPM"));
        }
        let Some((frame, after)) = rest.split_at_checked(length) else { break };
        let routes = messages(&frame[FRAME_HEADER..]).filter(|it| it.kind == libc::RTM_NEWROUTE);
        let routes = routes.filter_map(|message| route::parse(message.payload));
        for route in routes.filter(|it| it.is_offloaded) {
            let vrf = (route.place.table != 0).then_some(IfIndex(route.place.table));
            keys.push(Key { vrf, prefix: route.prefix });
        }
        rest = after;
    }
    received.drain(..received.len() - rest.len());
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use fabric_core::fib::backend::NexthopId;
    use fabric_core::nexthop::Gateway;

    use super::*;

    fn key() -> Key {
        Key { vrf: None, prefix: "10.1.0.0/24".parse().unwrap() }
    }

    fn bytes(hex: &str) -> Vec<u8> {
        let digits = Vec::from_iter(hex.chars().filter_map(|digit| digit.to_digit(16)));
        digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect()
    }

    fn route(members: impl Iterator<Item = Gateway>) -> Message {
        let members = members.map(|gateway| Member { id: NexthopId(1), gateway, weight: 1 });
        Message::Route { key: key(), protocol: BGP, target: Target::Inline(members.collect()) }
    }

    #[test]
    fn an_acknowledgement_is_read_however_it_is_cut() {
        let frame = bytes(
            "01010030 2c000000 1800 0104 00000000 00000000 0218000000bafd01 00400000 08000f0000000000 080001000a010000",
        );
        for cut in 0..frame.len() {
            let mut received = frame[..cut].to_vec();
            assert_eq!(take_answers(&mut received).unwrap(), []);
            received.extend(&frame[cut..]);
            assert_eq!(take_answers(&mut received).unwrap(), [key()]);
            assert_eq!(received, [0; 0]);
        }
        assert!(take_answers(&mut b"HTTP/1.1 400".to_vec()).is_err());
    }

    #[test]
    fn the_widest_inline_route_shares_one_short_frame_with_its_deletion() {
        let gateway = |port| Gateway { port: IfIndex(port), address: Ipv6Addr::LOCALHOST.into() };
        let (wide, deletion) = (route((1..=120).map(gateway)), Message::DeleteRoute(key()));
        let one = encode(&[deletion.clone(), wide.clone()]);
        assert_eq!(usize::from(u16::from_be_bytes([one[2], one[3]])), one.len());
        assert!(one.len() <= LONGEST_FRAME);
        assert_eq!(encode(&[deletion.clone(), wide.clone(), deletion, wide]).len(), 2 * one.len());
    }
}
