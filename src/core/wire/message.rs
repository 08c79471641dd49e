//! The five kinds of message.

use ipnet::IpNet;
use smallvec::SmallVec;

use super::{
    Attributes, EvpnUpdate, LinkStateUpdate, Malformed, MessageType, NextHopField, Notification,
    Open, PathId,
};
use crate::types::Family;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Open(Open),
    Update(Update),
    Notification(Notification),
    Keepalive,
    /// None for a family or subtype that is not in use, which is to be ignored.
    RouteRefresh(Option<RouteRefresh>),
    /// A request for the EVPN routes.
    EvpnRefresh,
}

impl Message {
    pub fn kind(&self) -> MessageType {
        match self {
            Message::Open(_) => MessageType::Open,
            Message::Update(_) => MessageType::Update,
            Message::Notification(_) => MessageType::Notification,
            Message::Keepalive => MessageType::Keepalive,
            Message::RouteRefresh(_) | Message::EvpnRefresh => MessageType::RouteRefresh,
        }
    }
}

/// An UPDATE with RFC 7606 applied: what it announces is sound, and what was not is withdrawn.
/// Apply `withdrawn` before `announced`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Update {
    pub withdrawn: Vec<IpNet>,
    pub attributes: Attributes,
    /// Each list is of one family, and not empty.
    pub announced: SmallVec<[(NextHopField, Vec<IpNet>); 1]>,
    pub path_ids: PathIds,
    pub evpn: Option<Box<EvpnUpdate>>,
    pub link_state: Option<Box<LinkStateUpdate>>,
    pub end_of_rib: Option<Family>,
    /// What was wrong with it, for the log.
    pub malformed: Option<Box<Malformed>>,
}

/// One for each prefix of an UPDATE, in their order, or none on a session without ADD-PATH.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PathIds {
    pub withdrawn: Vec<PathId>,
    pub announced: Vec<PathId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteRefresh {
    pub family: Family,
    pub kind: RefreshKind,
}

/// A request (RFC 2918), or the markers around its answer (RFC 7313).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefreshKind {
    Request = 0,
    Begin = 1,
    End = 2,
}
