//! Writes the UPDATEs that carry notices of dead links.

use std::net::Ipv4Addr;

use bytes::{BufMut, BytesMut};

use super::attributes::{code, flag};
use super::frame::{frame, with_length};
use super::link_state::{AFI, ATTRIBUTE, SAFI, encode_loss};
use super::{Adjacency, AsPath, Attributes, Codec, MessageType, Router, Sequence};

impl Codec {
    /// Appends the UPDATE which says that an adjacency is down, or with `None` takes that back.
    pub fn link_state_update(
        &self,
        out: &mut BytesMut,
        sender: Router,
        adjacency: Adjacency,
        loss: Option<Sequence>,
    ) {
        let put_attribute = |out: &mut BytesMut, code, write: &dyn Fn(&mut BytesMut)| {
            out.put_slice(&[flag::OPTIONAL | flag::EXTENDED_LENGTH, code]);
            with_length(out, write);
        };
        let put_nlri = |out: &mut BytesMut, code, next_hop: Option<Ipv4Addr>| {
            put_attribute(out, code, &|out| {
                out.put_u16(AFI);
                out.put_u8(SAFI);
                if let Some(address) = next_hop {
                    out.put_slice(&[&[4], &address.octets()[..], &[0]].concat());
                }
                adjacency.write(out);
            });
        };
        frame(out, MessageType::Update, |out| {
            out.put_u16(0);
            with_length(out, |out| {
                let Some(sequence) = loss else {
                    return put_nlri(out, code::MP_UNREACH_NLRI, None);
                };
                put_nlri(out, code::MP_REACH_NLRI, Some(sender.router_id.0));
                let as_path = AsPath::from_sequence((!self.internal).then_some(sender.asn));
                out.put_slice(
                    &self.encode_attributes(&Attributes { as_path, ..Attributes::default() }, None),
                );
                put_attribute(out, ATTRIBUTE, &|out| encode_loss(out, sequence));
            });
        });
    }
}
