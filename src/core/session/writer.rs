//! Sending routes on an established session.

use std::net::IpAddr;

use ipnet::IpNet;

use super::MessageCounts;
use super::connection::Connection;
use crate::types::{Family, Time};
use crate::wire::{
    Adjacency, Attributes, EvpnRoute, MessageType, NextHopField, PathId, RouteKey, RouteRefresh,
    Router, Sequence, TooLarge,
};

/// Appends messages to the established connection's output, and counts them.
pub struct Writer<'a> {
    pub(super) now: Time,
    pub(super) connection: &'a mut Connection,
    pub(super) counts: &'a mut MessageCounts,
}

impl Writer<'_> {
    pub fn announce(
        &mut self,
        family: Family,
        attributes: &Attributes,
        next_hop: NextHopField,
        path_id: PathId,
        prefixes: &[IpNet],
    ) -> Result<(), TooLarge> {
        let count = self.connection.write(self.now, |codec, out| {
            codec.announce_path(out, family, attributes, next_hop, path_id, prefixes)
        })?;
        self.counts.add(MessageType::Update, count);
        Ok(())
    }

    pub fn withdraw(&mut self, family: Family, path_id: PathId, prefixes: &[IpNet]) {
        let count = self
            .connection
            .write(self.now, |codec, out| codec.withdraw_path(out, family, path_id, prefixes));
        self.counts.add(MessageType::Update, count);
    }

    pub fn end_of_rib(&mut self, family: Family) {
        self.connection.write(self.now, |codec, out| codec.end_of_rib(out, family));
        self.counts.add(MessageType::Update, 1);
    }

    pub fn announce_evpn(
        &mut self,
        attributes: &Attributes,
        next_hop: IpAddr,
        routes: &[EvpnRoute],
    ) -> Result<(), TooLarge> {
        let count = self
            .connection
            .write(self.now, |codec, out| codec.announce_evpn(out, attributes, next_hop, routes))?;
        self.counts.add(MessageType::Update, count);
        Ok(())
    }

    /// With no routes, it is the End-of-RIB marker.
    pub fn withdraw_evpn(&mut self, keys: &[RouteKey]) {
        let count = self.connection.write(self.now, |codec, out| codec.withdraw_evpn(out, keys));
        self.counts.add(MessageType::Update, count);
    }

    pub fn link_state_update(
        &mut self,
        sender: Router,
        adjacency: Adjacency,
        loss: Option<Sequence>,
    ) {
        self.connection
            .write(self.now, |codec, out| codec.link_state_update(out, sender, adjacency, loss));
        self.counts.add(MessageType::Update, 1);
    }

    pub fn evpn_refresh(&mut self) {
        self.connection.write(self.now, |codec, out| codec.evpn_refresh(out));
        self.counts.add(MessageType::RouteRefresh, 1);
    }

    pub fn route_refresh(&mut self, refresh: RouteRefresh) {
        self.connection.write(self.now, |codec, out| codec.route_refresh(out, refresh));
        self.counts.add(MessageType::RouteRefresh, 1);
    }
}
