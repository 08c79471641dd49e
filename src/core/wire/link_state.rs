//! Notices of dead links on the wire: a Link NLRI of BGP-LS (RFC 7752 3.2) under SAFI 80, whose
//! attribute says that the link is down. The form is borrowed from RFC 9815, of which nothing else
//! is done here.

use bytes::{BufMut, BytesMut};
use nom::Parser;
use nom::multi::{length_data, many0};
use nom::number::complete::{be_u8, be_u16, be_u32, be_u64};

use super::frame::with_length;
use super::{Parsed, parse_all};
use crate::types::{Asn, RouterId};

pub(super) const AFI: u16 = 16388;
pub(super) const SAFI: u8 = 80;
/// The code of the BGP-LS attribute.
pub(super) const ATTRIBUTE: u8 = 29;

const LINK_NLRI: u16 = 2;
/// The Protocol-ID of what a router knows by itself.
const DIRECT: u8 = 4;

const LOCAL_NODE: u16 = 256;
const REMOTE_NODE: u16 = 257;
const AUTONOMOUS_SYSTEM: u16 = 512;
const BGP_ROUTER_ID: u16 = 516;
const SEQUENCE_NUMBER: u16 = 1181;
const STATUS: u16 = 1184;
const UNREACHABLE: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Router {
    pub router_id: RouterId,
    pub asn: Asn,
}

/// All the cables between two routers. `local` is the one that reports on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Adjacency {
    pub local: Router,
    pub remote: Router,
}

/// Tells the losses of one adjacency apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sequence(pub u64);

/// What an UPDATE has for this family.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LinkStateUpdate {
    pub withdrawn: Vec<Adjacency>,
    pub announced: Vec<Adjacency>,
    /// `Some` if those that are announced are down.
    pub loss: Option<Sequence>,
}

/// Types and values. `None` if their lengths do not add up.
fn items(bytes: &[u8]) -> Option<Vec<(u16, &[u8])>> {
    parse_all(many0((be_u16, length_data(be_u16))), bytes)
}

fn find<'a>(items: &[(u16, &'a [u8])], wanted: u16) -> Option<&'a [u8]> {
    items.iter().find(|(kind, _)| *kind == wanted).map(|&(_, value)| value)
}

fn put_item(out: &mut BytesMut, kind: u16, write: impl FnOnce(&mut BytesMut)) {
    out.put_u16(kind);
    with_length(out, write);
}

impl Router {
    fn read(descriptors: &[u8]) -> Option<Router> {
        let items = items(descriptors)?;
        let number = |kind| parse_all(be_u32, find(&items, kind)?);
        let router_id = RouterId(number(BGP_ROUTER_ID)?.into());
        Some(Router { router_id, asn: Asn(number(AUTONOMOUS_SYSTEM)?) })
    }

    fn write(self, out: &mut BytesMut) {
        put_item(out, AUTONOMOUS_SYSTEM, |out| out.put_u32(self.asn.0));
        put_item(out, BGP_ROUTER_ID, |out| out.put_u32(self.router_id.0.into()));
    }
}

impl Adjacency {
    fn read(nlri: &[u8]) -> Option<Adjacency> {
        let head: Parsed<_> = (be_u8, be_u64).parse(nlri);
        let (descriptors, (_protocol, _identifier)) = head.ok()?;
        let items = items(descriptors)?;
        let router = |kind| Router::read(find(&items, kind)?);
        Some(Adjacency { local: router(LOCAL_NODE)?, remote: router(REMOTE_NODE)? })
    }

    pub(super) fn write(self, out: &mut BytesMut) {
        put_item(out, LINK_NLRI, |out| {
            out.put_u8(DIRECT);
            out.put_u64(0);
            put_item(out, LOCAL_NODE, |out| self.local.write(out));
            put_item(out, REMOTE_NODE, |out| self.remote.write(out));
        });
    }
}

/// `None` if the field cannot be cut into NLRIs. Any that is no link between two BGP routers is left out.
pub(super) fn decode(field: &[u8]) -> Option<Vec<Adjacency>> {
    let links = items(field)?.into_iter().filter(|&(kind, _)| kind == LINK_NLRI);
    Some(links.filter_map(|(_, nlri)| Adjacency::read(nlri)).collect())
}

/// `None` unless the attribute is sound, and says that the link is down.
pub(super) fn decode_loss(attribute: &[u8]) -> Option<Sequence> {
    let items = items(attribute)?;
    let sequence = Sequence(parse_all(be_u64, find(&items, SEQUENCE_NUMBER)?)?);
    (find(&items, STATUS)? == [UNREACHABLE]).then_some(sequence)
}

pub(super) fn encode_loss(out: &mut BytesMut, Sequence(number): Sequence) {
    put_item(out, SEQUENCE_NUMBER, |out| out.put_u64(number));
    put_item(out, STATUS, |out| out.put_u8(UNREACHABLE));
}
