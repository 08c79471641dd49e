//! What two speakers have agreed about the form of their messages.

use bytes::{BufMut, BytesMut};

use super::as_path::Width;
use super::evpn;
use super::frame::{HEADER, MAX_EXTENDED_MESSAGE, MAX_MESSAGE, frame};
use super::nlri::{UNICAST, afi};
use super::{AddPath, Capabilities, ErrorCode, MessageType, Notification, RouteRefresh};
use crate::types::PerFamily;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Codec {
    /// Routes of other families are ignored.
    pub families: PerFamily<bool>,
    pub evpn: bool,
    pub link_state: bool,
    pub four_byte_asn: bool,
    /// An iBGP session.
    pub internal: bool,
    pub sends_extended: bool,
    pub takes_extended: bool,
    pub add_path: AddPath,
}

/// An eBGP session with both families, 4-byte ASNs and messages of the usual size.
impl Default for Codec {
    fn default() -> Self {
        Codec {
            families: PerFamily([true; 2]),
            evpn: false,
            link_state: false,
            four_byte_asn: true,
            internal: false,
            sends_extended: false,
            takes_extended: false,
            add_path: AddPath::NONE,
        }
    }
}

impl Codec {
    pub fn negotiate(ours: &Capabilities, theirs: &Capabilities, internal: bool) -> Self {
        Codec {
            families: PerFamily::from_fn(|family| ours.families[family] && theirs.families[family]),
            evpn: ours.evpn && theirs.evpn,
            link_state: ours.link_state && theirs.link_state,
            four_byte_asn: ours.four_byte_asn && theirs.four_byte_asn,
            internal,
            sends_extended: ours.extended_message && theirs.extended_message,
            takes_extended: ours.extended_message,
            add_path: ours.add_path.agreed_with(theirs.add_path),
        }
    }

    pub fn keepalive(&self, out: &mut BytesMut) {
        frame(out, MessageType::Keepalive, |_| {});
    }

    /// Data that does not fit is cut off.
    pub fn notification(&self, out: &mut BytesMut, notification: &Notification) {
        let Notification { code: ErrorCode(code, subcode), data } = notification;
        frame(out, MessageType::Notification, |out| {
            out.put_slice(&[*code, *subcode]);
            out.put_slice(&data[..data.len().min(self.max_body() - 2)]);
        });
    }

    pub fn route_refresh(&self, out: &mut BytesMut, refresh: RouteRefresh) {
        frame(out, MessageType::RouteRefresh, |out| {
            out.put_u16(afi(refresh.family));
            out.put_slice(&[refresh.kind as u8, UNICAST]);
        });
    }

    pub fn evpn_refresh(&self, out: &mut BytesMut) {
        frame(out, MessageType::RouteRefresh, |out| {
            out.put_u16(evpn::AFI);
            out.put_slice(&[0, evpn::SAFI]);
        });
    }

    /// The most that we may send after a header.
    pub(super) fn max_body(&self) -> usize {
        (if self.sends_extended { MAX_EXTENDED_MESSAGE } else { MAX_MESSAGE }) - HEADER
    }

    pub(super) fn asn_width(&self) -> Width {
        if self.four_byte_asn { Width::Four } else { Width::Two }
    }
}
