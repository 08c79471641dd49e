//! Framing, and what two speakers have agreed about the form of their messages.

use bytes::{BufMut, BytesMut};

use super::as_path::Width;
use super::nlri::{UNICAST, afi, family_of};
use super::{
    Capabilities, ErrorCode, Message, MessageType, Notification, Open, RefreshKind, RouteRefresh,
    decode_update,
};
use crate::types::PerFamily;

const MARKER: [u8; 16] = [0xff; 16];
pub(super) const HEADER: usize = 19;
const MAX_MESSAGE: usize = 4096;
const MAX_EXTENDED_MESSAGE: usize = 65535;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Codec {
    /// Routes of other families are ignored.
    pub families: PerFamily<bool>,
    pub four_byte_asn: bool,
    /// An iBGP session.
    pub internal: bool,
    pub sends_extended: bool,
    pub takes_extended: bool,
}

/// An eBGP session with both families, 4-byte ASNs and messages of the usual size.
impl Default for Codec {
    fn default() -> Self {
        Codec {
            families: PerFamily([true; 2]),
            four_byte_asn: true,
            internal: false,
            sends_extended: false,
            takes_extended: false,
        }
    }
}

impl Codec {
    pub fn negotiate(ours: &Capabilities, theirs: &Capabilities, internal: bool) -> Self {
        Codec {
            families: PerFamily::from_fn(|family| ours.families[family] && theirs.families[family]),
            four_byte_asn: ours.four_byte_asn && theirs.four_byte_asn,
            internal,
            sends_extended: ours.extended_message && theirs.extended_message,
            takes_extended: ours.extended_message,
        }
    }

    /// Takes the first message off `input`. None if it has not all arrived; an error is the
    /// NOTIFICATION to close the connection with.
    pub fn decode(&self, input: &mut &[u8]) -> Result<Option<Message>, Notification> {
        let Some(&[marker @ .., high, low, code]) = input.first_chunk::<HEADER>() else {
            return Ok(None);
        };
        if marker != MARKER {
            return Err(ErrorCode::NOT_SYNCHRONIZED.into());
        }
        let bad_length = || Notification::with_data(ErrorCode::BAD_MESSAGE_LENGTH, [high, low]);
        let length = usize::from(u16::from_be_bytes([high, low]));
        let longest = if self.takes_extended { MAX_EXTENDED_MESSAGE } else { MAX_MESSAGE };
        if !(HEADER..=longest).contains(&length) {
            return Err(bad_length());
        }
        let kind = MessageType::ALL.into_iter().find(|&kind| kind as u8 == code);
        let kind =
            kind.ok_or_else(|| Notification::with_data(ErrorCode::BAD_MESSAGE_TYPE, [code]))?;
        let plausible = match kind {
            MessageType::Open => (HEADER + 10..=MAX_MESSAGE).contains(&length),
            MessageType::Update => length >= HEADER + 4,
            MessageType::Keepalive => length == HEADER,
            MessageType::Notification | MessageType::RouteRefresh => true,
        };
        if !plausible {
            return Err(bad_length());
        }
        let Some(message) = input.split_off(..length) else { return Ok(None) };
        let body = &message[HEADER..];
        Ok(Some(match (kind, body) {
            (MessageType::Open, _) => Message::Open(Open::decode(body)?),
            (MessageType::Update, _) => Message::Update(decode_update::decode(self, message)?),
            (MessageType::Keepalive, _) => Message::Keepalive,
            (MessageType::Notification, [code, subcode, data @ ..]) => {
                Message::Notification(Notification::with_data(ErrorCode(*code, *subcode), data))
            }
            (MessageType::Notification, _) => return Err(bad_length()),
            (MessageType::RouteRefresh, _) => Message::RouteRefresh(self.decode_refresh(message)?),
        }))
    }

    fn decode_refresh(&self, message: &[u8]) -> Result<Option<RouteRefresh>, Notification> {
        let (kind, afi, safi) = match message[HEADER..] {
            // Route filters (RFC 5291) may follow a request. We never ask for them.
            [high, low, 0, safi, ..] => (RefreshKind::Request, [high, low], safi),
            [high, low, 1, safi] => (RefreshKind::Begin, [high, low], safi),
            [high, low, 2, safi] => (RefreshKind::End, [high, low], safi),
            [_, _, 3..=255, ..] => return Ok(None),
            _ => return Err(Notification::with_data(ErrorCode::BAD_REFRESH_LENGTH, message)),
        };
        let family =
            family_of(u16::from_be_bytes(afi), safi).filter(|&family| self.families[family]);
        Ok(family.map(|family| RouteRefresh { family, kind }))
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

    /// The most that we may send after a header.
    pub(super) fn max_body(&self) -> usize {
        (if self.sends_extended { MAX_EXTENDED_MESSAGE } else { MAX_MESSAGE }) - HEADER
    }

    pub(super) fn asn_width(&self) -> Width {
        if self.four_byte_asn { Width::Four } else { Width::Two }
    }
}

/// Appends a header and the body that `write` appends.
pub(super) fn frame(out: &mut BytesMut, kind: MessageType, write: impl FnOnce(&mut BytesMut)) {
    let start = out.len();
    out.put_slice(&MARKER);
    out.put_slice(&[0, 0, kind as u8]);
    write(out);
    let length = (out.len() - start) as u16;
    out[start + MARKER.len()..][..2].copy_from_slice(&length.to_be_bytes());
}
