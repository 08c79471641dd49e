//! Packs EVPN routes into as few UPDATEs as hold them.

use std::net::IpAddr;

use bytes::{BufMut, BytesMut};

use super::attributes::{code, flag};
use super::evpn::{AFI, SAFI};
use super::frame::{frame, with_length};
use super::{Attributes, Codec, EvpnRoute, MessageType, RouteKey, TooLarge};

impl Codec {
    /// Appends UPDATEs, and returns their number. On failure nothing is appended.
    pub fn announce_evpn(
        &self,
        out: &mut BytesMut,
        attributes: &Attributes,
        next_hop: IpAddr,
        routes: &[EvpnRoute],
    ) -> Result<usize, TooLarge> {
        let address = match next_hop {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        };
        let head = [&[address.len() as u8], &address[..], &[0]].concat();
        self.evpn_updates(
            out,
            code::MP_REACH_NLRI,
            &head,
            &self.encode_attributes(attributes, None),
            routes,
        )
    }

    /// With no routes, it is the End-of-RIB marker.
    pub fn withdraw_evpn(&self, out: &mut BytesMut, keys: &[RouteKey]) -> usize {
        let routes = Vec::from_iter(keys.iter().map(RouteKey::with_zeros));
        self.evpn_updates(out, code::MP_UNREACH_NLRI, &[], &[], &routes)
            .expect("a route has at most 257 bytes")
    }

    fn evpn_updates(
        &self,
        out: &mut BytesMut,
        code: u8,
        head: &[u8],
        attributes: &[u8],
        mut routes: &[EvpnRoute],
    ) -> Result<usize, TooLarge> {
        /// The two length fields, the attribute's header, and the family.
        const FIXED: usize = 4 + 4 + 3;
        let room = self.max_body().saturating_sub(FIXED + head.len() + attributes.len());
        if routes.iter().any(|route| route.size() > room) {
            return Err(TooLarge);
        }
        let mut count = 0;
        loop {
            count += 1;
            let mut left = room;
            let fitting =
                routes.iter().map_while(|route| left.checked_sub(route.size()).map(|it| left = it));
            let these;
            (these, routes) = routes.split_at(fitting.count());
            frame(out, MessageType::Update, |out| {
                out.put_u16(0);
                with_length(out, |out| {
                    out.put_slice(&[flag::OPTIONAL | flag::EXTENDED_LENGTH, code]);
                    with_length(out, |out| {
                        out.put_u16(AFI);
                        out.put_u8(SAFI);
                        out.put_slice(head);
                        these.iter().for_each(|route| route.write(out));
                    });
                    out.put_slice(attributes);
                });
            });
            if routes.is_empty() {
                return Ok(count);
            }
        }
    }
}
