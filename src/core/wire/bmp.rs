//! The messages of the BGP Monitoring Protocol (RFC 7854 4). They are only ever written.

use std::net::IpAddr;
use std::time::Duration;

use bytes::{BufMut, BytesMut};

use super::{Codec, Notification};
use crate::types::{Asn, RouterId};

const VERSION: u8 = 3;

const ROUTE_MONITORING: u8 = 0;
const PEER_DOWN: u8 = 2;
const PEER_UP: u8 = 3;
const INITIATION: u8 = 4;

const GLOBAL_INSTANCE: u8 = 0;
const LOCAL_INSTANCE: u8 = 2;
const IPV6_FLAG: u8 = 0x80;
const POST_POLICY_FLAG: u8 = 0x40;

const STRING: u16 = 0;
const SYSTEM_DESCRIPTION: u16 = 1;
const SYSTEM_NAME: u16 = 2;

/// Which Adj-RIB-In a route is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    PrePolicy,
    PostPolicy,
}

/// Whose session a message is about.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub address: IpAddr,
    /// Tells apart the neighbors that have one link-local address.
    pub distinguisher: Option<u64>,
    pub asn: Asn,
    pub router_id: RouterId,
}

pub struct SessionUp<'a> {
    pub local_address: IpAddr,
    pub local_port: u16,
    pub remote_port: u16,
    /// Ours, and then the neighbor's.
    pub opens: [&'a [u8]; 2],
    pub name: &'a str,
}

pub enum SessionDown<'a> {
    Sent(&'a Notification),
    ClosedHere,
    Received(&'a Notification),
    ClosedThere,
}

pub fn initiation(out: &mut BytesMut, description: &str, name: &str) {
    message(out, INITIATION, |out| {
        information(out, SYSTEM_DESCRIPTION, description);
        information(out, SYSTEM_NAME, name);
    });
}

/// Times are since the Unix epoch.
impl Peer {
    pub fn up(&self, out: &mut BytesMut, time: Duration, session: &SessionUp) {
        message(out, PEER_UP, |out| {
            self.header(out, View::PrePolicy, time);
            address(out, session.local_address);
            out.put_u16(session.local_port);
            out.put_u16(session.remote_port);
            session.opens.iter().for_each(|open| out.put_slice(open));
            information(out, STRING, session.name);
        });
    }

    pub fn down(&self, out: &mut BytesMut, time: Duration, how: &SessionDown) {
        message(out, PEER_DOWN, |out| {
            self.header(out, View::PrePolicy, time);
            let (reason, notification) = match how {
                SessionDown::Sent(notification) => (&[1][..], Some(notification)),
                // The two zeros stand for no particular event of the state machine.
                SessionDown::ClosedHere => (&[2, 0, 0][..], None),
                SessionDown::Received(notification) => (&[3][..], Some(notification)),
                SessionDown::ClosedThere => (&[4][..], None),
            };
            out.put_slice(reason);
            notification.into_iter().for_each(|it| Codec::default().notification(out, it));
        });
    }

    /// Wraps each of these whole UPDATEs in a message of its own. A path does not remember when it
    /// came, so the time is zero (RFC 7854 5).
    pub fn routes(&self, out: &mut BytesMut, view: View, mut updates: &[u8]) {
        while let Some(&[.., high, low]) = updates.first_chunk::<18>()
            && let Some(update) = updates.split_off(..usize::from(u16::from_be_bytes([high, low])))
        {
            message(out, ROUTE_MONITORING, |out| {
                self.header(out, view, Duration::ZERO);
                out.put_slice(update);
            });
        }
    }

    fn header(&self, out: &mut BytesMut, view: View, time: Duration) {
        let family_flag = if self.address.is_ipv6() { IPV6_FLAG } else { 0 };
        let view_flag = if view == View::PostPolicy { POST_POLICY_FLAG } else { 0 };
        out.put_u8(if self.distinguisher.is_some() { LOCAL_INSTANCE } else { GLOBAL_INSTANCE });
        out.put_u8(family_flag | view_flag);
        out.put_u64(self.distinguisher.unwrap_or(0));
        address(out, self.address);
        out.put_u32(self.asn.0);
        out.put_slice(&self.router_id.0.octets());
        out.put_u32(time.as_secs() as u32);
        out.put_u32(time.subsec_micros());
    }
}

fn message(out: &mut BytesMut, kind: u8, body: impl FnOnce(&mut BytesMut)) {
    let start = out.len();
    out.put_slice(&[VERSION, 0, 0, 0, 0, kind]);
    body(out);
    let length = (out.len() - start) as u32;
    out[start + 1..][..4].copy_from_slice(&length.to_be_bytes());
}

fn information(out: &mut BytesMut, kind: u16, text: &str) {
    out.put_u16(kind);
    out.put_u16(text.len() as u16);
    out.put_slice(text.as_bytes());
}

fn address(out: &mut BytesMut, address: IpAddr) {
    out.put_u128(match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    });
}
