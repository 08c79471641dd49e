//! The codec against bytes written by hand, against itself, and against tshark.

mod captures;
mod dissector;
mod errors;
mod properties;

use bytes::BytesMut;
use ipnet::IpNet;

use super::*;
use crate::types::{Asn, Family, PerFamily, RouterId};

/// Reads hexadecimal, with any spaces.
fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<u32> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect()
}

fn framed(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[0xff; 16][..], &(19 + body.len() as u16).to_be_bytes(), &[kind], body].concat()
}

fn decode_all(codec: Codec, mut bytes: &[u8]) -> Result<Vec<Message>, Notification> {
    let messages = std::iter::from_fn(|| codec.decode(&mut bytes).transpose());
    let messages = messages.collect::<Result<_, _>>()?;
    assert!(bytes.is_empty(), "half a message is left");
    Ok(messages)
}

fn path(asns: &[u32]) -> AsPath {
    AsPath::from_sequence(asns.iter().copied().map(Asn))
}
