//! Sending routes on an established session.

use ipnet::IpNet;

use super::MessageCounts;
use super::connection::Connection;
use crate::types::{Family, Time};
use crate::wire::{Attributes, MessageType, NextHopField, PathId, RouteRefresh, TooLarge};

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

    pub fn route_refresh(&mut self, refresh: RouteRefresh) {
        self.connection.write(self.now, |codec, out| codec.route_refresh(out, refresh));
        self.counts.add(MessageType::RouteRefresh, 1);
    }
}
