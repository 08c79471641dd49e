//! Takes messages off a stream of bytes. UPDATEs, the hard part, are in `decode_update`.

use super::evpn;
use super::frame::{HEADER, MARKER, MAX_EXTENDED_MESSAGE, MAX_MESSAGE};
use super::nlri::family_of;
use super::{
    Codec, ErrorCode, Message, MessageType, Notification, Open, RefreshKind, RouteRefresh,
    decode_update,
};

impl Codec {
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
            (MessageType::RouteRefresh, &[high, low, 0, evpn::SAFI, ..])
                if self.evpn && u16::from_be_bytes([high, low]) == evpn::AFI =>
            {
                Message::EvpnRefresh
            }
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
}
