//! The five kinds of message.

use ipnet::IpNet;
use smallvec::SmallVec;

use super::{Attributes, NextHop, Notification, Open};
use crate::types::Family;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Open(Open),
    Update(Update),
    Notification(Notification),
    Keepalive,
    RouteRefresh(RouteRefresh),
}

/// An UPDATE with RFC 7606 applied: what it announces is sound, and what was not is withdrawn.
/// Apply `withdrawn` before `announced`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Update {
    pub withdrawn: Vec<IpNet>,
    pub attributes: Attributes,
    /// Each list is of one family, and not empty.
    pub announced: SmallVec<[(NextHop, Vec<IpNet>); 1]>,
    pub end_of_rib: Option<Family>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteRefresh {
    pub family: Family,
    pub kind: RefreshKind,
}

/// A request (RFC 2918), or the markers around its answer (RFC 7313).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefreshKind {
    Request,
    Begin,
    End,
}
