//! One connection to a collector: which sessions it knows of, and whose turn it is.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::BytesMut;

use super::stream::Stream;
use crate::rib::{PathChange, Rib};
use crate::session::{Cause, ConnectionKey};
use crate::settings::Collector;
use crate::speaker::neighbors::{Neighbor, Neighbors};
use crate::types::{NeighborId, Slice, Time};
use crate::wire::Codec;
use crate::wire::bmp::{self, Peer, SessionDown, SessionUp};

/// A session whose Peer Up has been encoded.
struct Monitored {
    key: ConnectionKey,
    peer: Peer,
    streams: Vec<Stream>,
    is_owed_end_of_rib: bool,
    is_queued: bool,
}

pub(super) struct Connection {
    /// The time of day at [`Time::START`], since the Unix epoch.
    start: Duration,
    sessions: BTreeMap<NeighborId, Monitored>,
    /// The sessions with something to tell, in turn.
    queue: VecDeque<NeighborId>,
    /// Sessions may have come up that it has not been told of. They are looked for only when it
    /// takes more, so a neighbor that flaps does not pile up messages.
    may_lack_sessions: bool,
    output: BytesMut,
}

impl Connection {
    pub fn new(start: Duration, name: &str) -> Connection {
        let mut output = BytesMut::new();
        bmp::initiation(&mut output, concat!("fabricbgpd ", env!("CARGO_PKG_VERSION")), name);
        let (sessions, queue) = Default::default();
        Connection { start, sessions, queue, may_lack_sessions: true, output }
    }

    fn enqueue(&mut self, id: NeighborId) {
        if self.sessions.get_mut(&id).is_some_and(|it| !std::mem::replace(&mut it.is_queued, true))
        {
            self.queue.push_back(id);
        }
    }

    pub fn path_changed(&mut self, change: &PathChange) {
        if let Some(session) = self.sessions.get_mut(&change.neighbor) {
            session.streams.iter_mut().for_each(|stream| stream.follow(change));
            self.enqueue(change.neighbor);
        }
    }

    /// Tells of the sessions that have ended, while their cause is still known.
    pub fn neighbors_changed(&mut self, now: Time, neighbors: &Neighbors) {
        let session_of = |id| neighbors.get(id).map(|neighbor| &neighbor.session);
        let has_ended = |&id: &NeighborId, it: &mut Monitored| {
            session_of(id).and_then(|it| it.established()).is_none_or(|(key, _)| key != it.key)
        };
        for (id, ended) in self.sessions.extract_if(.., has_ended) {
            let how = match session_of(id).and_then(|session| session.last_down()) {
                Some(Cause::Sent(notification)) => SessionDown::Sent(notification),
                Some(Cause::Received(notification)) => SessionDown::Received(notification),
                Some(Cause::Closed(_) | Cause::Replaced) => SessionDown::ClosedThere,
                _ => SessionDown::ClosedHere,
            };
            ended.peer.down(&mut self.output, self.start + (now - Time::START), &how);
            self.queue.retain(|&queued| queued != id);
        }
        self.may_lack_sessions = true;
    }

    fn add_sessions(&mut self, settings: &Collector, neighbors: &Neighbors, rib: &Rib) {
        for neighbor in neighbors.iter() {
            if !self.sessions.contains_key(&neighbor.id)
                && let Some(session) = self.peer_up(neighbor, settings, rib)
            {
                self.sessions.insert(neighbor.id, session);
            }
            if self.sessions.get(&neighbor.id).is_some_and(|it| it.is_owed_end_of_rib) {
                self.enqueue(neighbor.id);
            }
        }
    }

    fn peer_up(
        &mut self,
        neighbor: &Neighbor,
        settings: &Collector,
        rib: &Rib,
    ) -> Option<Monitored> {
        // A collector would take a tenant's routes for the fabric's.
        let (key, negotiated) =
            neighbor.session.established().filter(|_| neighbor.attachment.vrf.is_none())?;
        let (ends, transport) = (neighbor.location.ends().ok()?, neighbor.session.transport(key));
        let is_taken = self.sessions.values().any(|it| it.peer.address == ends.remote);
        let peer = Peer {
            address: ends.remote,
            distinguisher: ends.port.filter(|_| is_taken).map(|port| port.0.into()),
            asn: negotiated.asn,
            router_id: negotiated.router_id,
        };
        let session = SessionUp {
            local_address: ends.local,
            local_port: transport.local_port,
            remote_port: transport.remote_port,
            opens: neighbor.session.opens()?,
            name: &neighbor.name,
        };
        peer.up(&mut self.output, self.start + (neighbor.since - Time::START), &session);
        let received = rib.adj_in(neighbor.id).received();
        let streams = settings.views().map(|view| Stream::new(view, received)).collect();
        Some(Monitored { key, peer, streams, is_owed_end_of_rib: true, is_queued: false })
    }

    /// Encodes a slice of what it has yet to hear.
    pub fn take_output(
        &mut self,
        settings: &Collector,
        neighbors: &Neighbors,
        rib: &Rib,
        mut slice: Slice,
    ) -> BytesMut {
        if std::mem::take(&mut self.may_lack_sessions) {
            self.add_sessions(settings, neighbors, rib);
        }
        while let Some(id) = self.queue.pop_front() {
            let Some(session) = self.sessions.get_mut(&id) else { continue };
            session.is_queued = false;
            if !session.write(&mut self.output, &neighbors[id], rib, &mut slice) {
                self.enqueue(id);
                break;
            }
        }
        std::mem::take(&mut self.output)
    }

    pub fn has_work(&self) -> bool {
        self.may_lack_sessions || !self.queue.is_empty() || !self.output.is_empty()
    }
}

impl Monitored {
    /// Returns whether the collector is then up to date.
    fn write(
        &mut self,
        out: &mut BytesMut,
        neighbor: &Neighbor,
        rib: &Rib,
        slice: &mut Slice,
    ) -> bool {
        for stream in &mut self.streams {
            let updates = stream.take_updates(neighbor.id, rib, slice);
            self.peer.routes(out, stream.view, &updates);
        }
        if !self.streams.iter().all(Stream::is_up_to_date) {
            // The other view goes first next time, so that churn starves neither.
            self.streams.reverse();
            return false;
        }
        if self.is_owed_end_of_rib
            && neighbor.established().is_some_and(|it| it.has_sent_table())
            && let Some(negotiated) = &neighbor.negotiated
        {
            self.is_owed_end_of_rib = false;
            let mut markers = BytesMut::new();
            negotiated.families.iter().for_each(|it| Codec::default().end_of_rib(&mut markers, it));
            self.streams.iter().for_each(|stream| self.peer.routes(out, stream.view, &markers));
        }
        true
    }
}
