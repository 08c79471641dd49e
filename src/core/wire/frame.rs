//! The header that every message begins with (RFC 4271 4.1).

use bytes::{BufMut, BytesMut};

pub(super) const MARKER: [u8; 16] = [0xff; 16];
pub(super) const HEADER: usize = 19;
pub(super) const MAX_MESSAGE: usize = 4096;
pub(super) const MAX_EXTENDED_MESSAGE: usize = 65535;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageType {
    Open = 1,
    Update = 2,
    Notification = 3,
    Keepalive = 4,
    RouteRefresh = 5,
}

impl MessageType {
    pub const ALL: [MessageType; 5] =
        [Self::Open, Self::Update, Self::Notification, Self::Keepalive, Self::RouteRefresh];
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

/// Appends a two-byte length and what `write` appends.
pub(super) fn with_length(out: &mut BytesMut, write: impl FnOnce(&mut BytesMut)) {
    let start = out.len();
    out.put_u16(0);
    write(out);
    let length = (out.len() - start - 2) as u16;
    out[start..][..2].copy_from_slice(&length.to_be_bytes());
}
