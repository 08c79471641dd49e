//! BMP (RFC 7854): tells collectors of each session, and of its routes before and after policy.
//!
//! A collector is given its next bytes only once its socket has taken the last. Until then its
//! changes are bits, so one that is slow or stuck delays only itself.

mod connection;
mod stream;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use self::connection::Connection;
use super::actions::Actions;
use super::event::{Action, BmpEvent, Topic};
use super::neighbors::Neighbors;
use crate::api;
use crate::rib::Rib;
use crate::settings::{self, Config};
use crate::types::{Pace, Time};

struct Collector {
    settings: settings::Collector,
    connection: Option<Connection>,
    /// Its socket has taken all that it was given.
    is_writable: bool,
    error: Option<String>,
    connections: u64,
    bytes: u64,
}

#[derive(Default)]
pub(super) struct Bmp {
    collectors: BTreeMap<SocketAddr, Collector>,
}

impl Bmp {
    /// A collector whose settings have changed waits for a new connection.
    pub fn configure(&mut self, config: &Config, rib: &mut Rib) {
        self.collectors.retain(|_, collector| config.bmp.contains(&collector.settings));
        for &settings in &config.bmp {
            self.collectors.entry(settings.address).or_insert(Collector {
                settings,
                connection: None,
                is_writable: false,
                error: None,
                connections: 0,
                bytes: 0,
            });
        }
        rib.feed().set_on(!self.collectors.is_empty());
    }

    pub fn handle(
        &mut self,
        now: Time,
        address: SocketAddr,
        event: BmpEvent,
        config: &Config,
        actions: &mut Actions,
    ) {
        let Some(collector) = self.collectors.get_mut(&address) else { return };
        match event {
            BmpEvent::Connected { unix_time } => {
                let start = unix_time.saturating_sub(now - Time::START);
                collector.connection = Some(Connection::new(start, &config.name));
                (collector.is_writable, collector.error) = (true, None);
                collector.connections += 1;
                actions.note(Topic::Bmp, None, format!("connected to the collector {address}"));
            }
            BmpEvent::Written => collector.is_writable = true,
            BmpEvent::Failed(reason) => {
                collector.connection = None;
                if collector.error.replace(reason.clone()).is_none() {
                    actions.warn(
                        Topic::Bmp,
                        None,
                        format!("no connection to the collector {address}: {reason}"),
                    );
                }
            }
        }
    }

    fn connections(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.collectors.values_mut().filter_map(|collector| collector.connection.as_mut())
    }

    pub fn neighbors_changed(&mut self, now: Time, neighbors: &Neighbors) {
        self.connections().for_each(|connection| connection.neighbors_changed(now, neighbors));
    }

    /// Gives each collector that can take it a slice. Returns whether to call again at once.
    pub fn work(
        &mut self,
        neighbors: &Neighbors,
        rib: &mut Rib,
        pace: Pace,
        actions: &mut Actions,
    ) -> bool {
        for change in rib.feed().take() {
            self.connections().for_each(|connection| connection.path_changed(&change));
        }
        let mut has_more = false;
        for (&address, collector) in self.collectors.iter_mut().filter(|(_, it)| it.is_writable) {
            let Some(connection) = collector.connection.as_mut().filter(|it| it.has_work()) else {
                continue;
            };
            let output = connection.take_output(&collector.settings, neighbors, rib, pace.slice());
            if output.is_empty() {
                has_more |= connection.has_work();
            } else {
                collector.is_writable = false;
                collector.bytes += output.len() as u64;
                actions.push(Action::Bmp(address, output.freeze()));
            }
        }
        has_more
    }

    pub fn status(&self) -> Vec<api::Collector> {
        let status = |(&address, it): (&SocketAddr, &Collector)| api::Collector {
            address,
            connected: it.connection.is_some(),
            behind: it.connection.as_ref().is_some_and(Connection::has_work),
            error: it.error.clone(),
            connections: it.connections,
            bytes: it.bytes,
        };
        self.collectors.iter().map(status).collect()
    }
}
