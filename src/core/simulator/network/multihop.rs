//! TCP between loopbacks, whose segments cross the fabric by the kernels' routes.
//!
//! A segment arrives if some choice of ECMP members leads there and back. Otherwise it is sent
//! again, ever more slowly, so a session outlasts a repair as it does on Linux.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use super::Network;
use crate::simulator::SwitchId;
use crate::speaker::event::ConnectionId;
use crate::types::Endpoints;

const FIRST_RETRY: Duration = Duration::from_millis(200);
/// After so many, the sender gives up, and tells nobody.
const MOST_RETRIES: u32 = 8;

/// The two directions of a connection differ in the lowest bit.
pub(super) type StreamId = u64;

pub(super) enum Segment {
    Syn,
    SynAck,
    Data(Vec<u8>),
    Fin,
}

/// One direction of a connection.
struct Stream {
    from: SwitchId,
    ends: Endpoints,
    /// That of the sender, until it has closed.
    connection: Option<ConnectionId>,
    unsent: VecDeque<Segment>,
    retries: u32,
}

/// The segments that have arrived at a switch.
pub(super) struct Delivery {
    pub at: SwitchId,
    /// As that switch sees them.
    pub ends: Endpoints,
    pub segments: VecDeque<Segment>,
}

#[derive(Default)]
pub(super) struct Multihop {
    pub delay: Option<Duration>,
    owners: BTreeMap<IpAddr, SwitchId>,
    streams: BTreeMap<StreamId, Stream>,
    by_connection: BTreeMap<(SwitchId, ConnectionId), StreamId>,
    next: StreamId,
}

impl Multihop {
    pub fn add_address(&mut self, switch: SwitchId, address: IpAddr) {
        self.owners.insert(address, switch);
    }

    /// Makes the stream of a new connection, or with `answering` the other direction of that one.
    /// One without a `connection` only says that there is none.
    pub fn open(
        &mut self,
        from: SwitchId,
        ends: Endpoints,
        connection: Option<ConnectionId>,
        answering: Option<StreamId>,
    ) -> StreamId {
        self.next += 2;
        let id = answering.map_or(self.next, |it| it ^ 1);
        self.streams.entry(id).or_insert(Stream {
            from,
            ends,
            connection,
            unsent: VecDeque::new(),
            retries: 0,
        });
        self.by_connection.extend(connection.map(|it| ((from, it), id)));
        id
    }

    pub fn stream_of(&self, switch: SwitchId, connection: ConnectionId) -> Option<StreamId> {
        self.by_connection.get(&(switch, connection)).copied()
    }

    pub fn streams_of(&self, switch: SwitchId) -> Vec<StreamId> {
        self.by_connection.iter().filter(|((at, _), _)| *at == switch).map(|(_, &id)| id).collect()
    }

    /// The connection that the stream arrives at, unless that has been closed.
    pub fn receiver(&self, id: StreamId) -> Option<ConnectionId> {
        self.streams.get(&(id ^ 1))?.connection
    }

    /// Returns whether the stream was idle, and so needs a [`Multihop::transmit`].
    pub fn push(&mut self, id: StreamId, segment: Segment) -> bool {
        let Some(stream) = self.streams.get_mut(&id) else { return false };
        stream.unsent.push_back(segment);
        stream.unsent.len() == 1
    }

    /// The sender has closed. What it has written is still sent.
    pub fn close(&mut self, id: StreamId) {
        if let Some(stream) = self.streams.get_mut(&id)
            && let Some(connection) = stream.connection.take()
        {
            self.by_connection.remove(&(stream.from, connection));
        }
    }

    /// Forgets the stream, with all that it has yet to send.
    pub fn abort(&mut self, id: StreamId) {
        self.close(id);
        self.streams.remove(&id);
    }

    /// The switch that the stream's segments would reach now, and hear from.
    pub fn destination(&self, id: StreamId, network: &Network) -> Option<SwitchId> {
        let Stream { from, ends, .. } = self.streams.get(&id)?;
        let to = *self.owners.get(&ends.remote)?;
        (leads(network, *from, to, ends.local, ends.remote)
            && leads(network, to, *from, ends.remote, ends.local))
        .then_some(to)
    }

    /// Delivers all that waits, or else says when to try again, if ever.
    pub fn transmit(
        &mut self,
        id: StreamId,
        to: Option<SwitchId>,
    ) -> Result<Delivery, Option<Duration>> {
        let stream = self.streams.get_mut(&id).ok_or(None)?;
        let Some(at) = to else {
            stream.retries += 1;
            let is_abandoned_dial =
                stream.connection.is_none() && matches!(stream.unsent.front(), Some(Segment::Syn));
            if stream.connection.is_none() && stream.retries > MOST_RETRIES || is_abandoned_dial {
                self.abort(id);
                return Err(None);
            }
            return Err(Some(FIRST_RETRY * (1 << (stream.retries - 1).min(MOST_RETRIES))));
        };
        stream.retries = 0;
        let ends = Endpoints { port: None, local: stream.ends.remote, remote: stream.ends.local };
        let delivery = Delivery { at, ends, segments: std::mem::take(&mut stream.unsent) };
        if stream.connection.is_none() {
            self.streams.remove(&id);
        }
        Ok(delivery)
    }
}

fn leads(
    network: &Network,
    from: SwitchId,
    to: SwitchId,
    source: IpAddr,
    destination: IpAddr,
) -> bool {
    let (mut seen, mut next) = (BTreeSet::from([from]), vec![from]);
    while let Some(switch) = next.pop() {
        if switch == to {
            return network.is_powered(to);
        }
        let members = network.kernel(switch).forward(source, destination).into_iter();
        let onward = members.filter_map(|(gateway, _)| Some(network.follow(switch, gateway)?.1));
        next.extend(onward.filter(|&far| seen.insert(far)));
    }
    false
}
