//! What crosses the cables: carrier, router advertisements and TCP.
//!
//! BFD is left out. To a speaker that is a neighbor whose BFD never comes up, so a silent cable is
//! found by the hold timer.

use super::multihop::{Delivery, Segment, StreamId};
use super::{Job, Network, Switch, Task};
use crate::nexthop::Port;
use crate::simulator::{CableId, SwitchId};
use crate::speaker::event::{Action, ConnectionId, Event};
use crate::types::{Endpoints, Time, is_link_local, link_local};
use crate::wire::MessageType;

/// How much quicker than a daemon's turn a full socket has room again.
const WRITES_PER_TURN: u32 = 10;

/// How many links a multihop segment is taken to cross.
const MULTIHOP_LINKS: u32 = 2;

/// The two ends of a connection differ in the lowest bit.
pub(super) type SocketId = u64;

pub(super) struct Socket {
    switch: SwitchId,
    connection: ConnectionId,
    way: Way,
    last_sent: Time,
    /// The start of a message that is only partly sent.
    unfinished: Vec<u8>,
}

/// One direction of a cable, as it was between two breaks.
#[derive(Clone, Copy)]
struct Way {
    cable: CableId,
    /// The end at which packets arrive.
    to: usize,
    breaks: u32,
}

impl Way {
    fn back(self) -> Way {
        Way { to: 1 - self.to, ..self }
    }
}

pub(super) struct Packet {
    way: Way,
    content: Content,
}

enum Content {
    Advertisement { solicits: bool },
    Syn(SocketId, Box<Endpoints>),
    SynAck(SocketId),
    Data(SocketId, Vec<u8>),
    Fin(SocketId),
}

impl Network {
    pub(super) fn set_power(&mut self, switch: SwitchId, powered: bool) {
        self.switches[switch].powered = powered;
        for (cable, _) in self.switches[switch].ports.clone() {
            self.set_cable(cable, self.cables[cable].cut, self.cables[cable].silent);
        }
    }

    pub(super) fn set_cable(&mut self, cable: CableId, cut: bool, silent: bool) {
        let carried = self.carries(cable);
        let wire = &mut self.cables[cable];
        (wire.cut, wire.silent) = (cut, silent);
        let up = !cut && wire.ends.iter().all(|(switch, _)| self.switches[*switch].powered);
        if up != wire.ends[0].1.up {
            wire.ends.iter_mut().for_each(|(_, port)| port.up = up);
            self.report_ports(cable);
        }
        if carried != self.carries(cable) {
            self.cables[cable].breaks += 1;
            // These stand for the periodic advertisements that would find the mended cable.
            (0..2).for_each(|end| self.advertise(self.way_from((cable, end)), false));
        }
    }

    pub(super) fn blink(&mut self, cable: CableId) {
        for (switch, port) in &self.cables[cable].ends {
            self.switches[*switch].kernel.set_port(Port { up: false, ..port.clone() });
        }
        self.report_ports(cable);
    }

    pub(super) fn report_ports(&mut self, cable: CableId) {
        for (switch, port) in self.cables[cable].ends.clone() {
            self.switches[switch].kernel.set_port(port.clone());
            self.notify(switch, Event::Port(port));
        }
    }

    fn way_from(&self, (cable, end): (CableId, usize)) -> Way {
        Way { cable, to: 1 - end, breaks: self.cables[cable].breaks }
    }

    fn is_open(&self, way: Way) -> bool {
        self.carries(way.cable) && self.cables[way.cable].breaks == way.breaks
    }

    /// Whether the daemon at the end of `way` advertises and listens there.
    fn is_discovering(&self, way: Way) -> bool {
        let (switch, port) = &self.cables[way.cable].ends[way.to];
        self.switches[*switch]
            .daemon
            .as_ref()
            .is_some_and(|it| it.discovering.contains(&port.index))
    }

    fn advertise(&mut self, way: Way, solicits: bool) {
        if self.is_discovering(way.back()) {
            let at = self.send_loose(way, Content::Advertisement { solicits });
            self.active_at = self.active_at.max(at);
        }
    }

    /// Sends a packet that belongs to no stream.
    fn send_loose(&mut self, way: Way, content: Content) -> Time {
        let at = self.schedule.after(self.schedule.delays.link);
        self.schedule.push(at, Job::Packet(Packet { way, content }));
        at
    }

    fn send(&mut self, from: SocketId, content: Content) {
        let Some(socket) = self.sockets.get_mut(&from) else { return };
        let at = self.schedule.in_order(&mut socket.last_sent, self.schedule.delays.link);
        let way = socket.way;
        if let Content::Data(_, bytes) = &content {
            socket.unfinished.extend(bytes);
            let mut unfinished = std::mem::take(&mut socket.unfinished);
            let counted = self.count_messages(&unfinished, at);
            self.sockets.get_mut(&from).expect("it was found above").unfinished =
                unfinished.split_off(counted);
        }
        if self.is_open(way) {
            self.schedule.push(at, Job::Packet(Packet { way, content }));
        } else {
            // The far end has forgotten the connection, and says so if the cable is whole again.
            self.send_loose(self.way_from((way.cable, way.to)), Content::Fin(from));
        }
    }

    /// Records the whole messages among bytes that arrive `at` some time, and returns their length.
    fn count_messages(&mut self, bytes: &[u8], at: Time) -> usize {
        let mut rest = bytes;
        while let Some(message) = take_message(&mut rest) {
            if message[18] != MessageType::Keepalive as u8 {
                self.active_at = self.active_at.max(at);
            }
            if message[18] == MessageType::Update as u8 {
                self.activity.updates += 1;
                self.activity.announcements += u64::from(announces(message));
                self.activity.time = self.activity.time.max(at - self.counting_since);
            }
        }
        bytes.len() - rest.len()
    }

    pub(super) fn act_on_links(&mut self, switch: SwitchId, action: Action) {
        let Switch { daemon: Some(daemon), kernel, .. } = &mut self.switches[switch] else {
            return;
        };
        match action {
            Action::Discover(port, _) => {
                daemon.discovering.insert(port);
                self.advertise(self.way_from(self.plug(switch, port)), true);
            }
            Action::StartBfd(ends, _) => drop(daemon.bfd.insert(ends)),
            Action::StopBfd(ends) => drop(daemon.bfd.remove(&ends)),
            Action::StopDiscovery(port) => drop(daemon.discovering.remove(&port)),
            Action::Dial(connection, endpoints @ Endpoints { port: Some(port), .. }) => {
                self.next_socket += 2;
                let socket = self.next_socket;
                self.open(socket, switch, connection, self.way_from(self.plug(switch, port)));
                self.send(socket, Content::Syn(socket ^ 1, Box::new(endpoints)));
            }
            Action::Dial(connection, ends)
                if kernel.forward(ends.local, ends.remote).is_empty() =>
            {
                let event = Event::Closed { connection, reason: "no route".into() };
                let at = self.schedule.after(self.schedule.delays.daemon);
                // This is no progress, however often it is tried.
                let (run, task) = (self.exits(switch), Task::Tell(Box::new(event)));
                self.schedule.push(at, Job::Task { switch, run, task });
            }
            Action::Dial(connection, ends) => {
                let stream = self.multihop.open(switch, ends, Some(connection), None);
                self.send_segment(stream, Segment::Syn);
            }
            Action::Close(connection, last) => {
                if let Some(socket) = daemon.sockets.remove(&connection) {
                    self.close(socket, &last);
                } else if let Some(stream) = self.multihop.stream_of(switch, connection) {
                    self.close_stream(stream, &last);
                }
            }
            _ => {}
        }
    }

    fn open(&mut self, id: SocketId, switch: SwitchId, connection: ConnectionId, way: Way) {
        if let Some(daemon) = &mut self.switches[switch].daemon {
            daemon.sockets.insert(connection, id);
            let (last_sent, unfinished) = Default::default();
            self.sockets.insert(id, Socket { switch, connection, way, last_sent, unfinished });
        }
    }

    pub(super) fn close(&mut self, socket: SocketId, last: &[u8]) {
        self.send(socket, Content::Data(socket ^ 1, last.to_vec()));
        self.send(socket, Content::Fin(socket ^ 1));
        self.sockets.remove(&socket);
    }

    pub(super) fn write(&mut self, switch: SwitchId, connection: ConnectionId) {
        let now = self.now();
        let Some(daemon) = &mut self.switches[switch].daemon else { return };
        if let Some(stream) = self.multihop.stream_of(switch, connection) {
            let mut bytes = Vec::new();
            while let ready @ [_, ..] = daemon.speaker.transmit(now, connection) {
                let count = ready.len();
                bytes.extend_from_slice(ready);
                daemon.speaker.sent(now, connection, count);
            }
            self.send_segment(stream, Segment::Data(bytes));
            return self.with_speaker(switch, |_| {}).unwrap_or_default();
        }
        let Some(&socket) = daemon.sockets.get(&connection) else { return };
        let mut bytes = Vec::new();
        while bytes.len() < self.largest_write
            && let ready @ [_, ..] = daemon.speaker.transmit(now, connection)
        {
            let count = ready.len().min(self.largest_write - bytes.len());
            bytes.extend_from_slice(&ready[..count]);
            daemon.speaker.sent(now, connection, count);
        }
        if bytes.len() == self.largest_write {
            // The speaker is not writable anew before it has run dry.
            let soon = self.schedule.after(self.schedule.delays.daemon / WRITES_PER_TURN);
            self.plan(switch, soon, Task::Write(connection));
        }
        self.send(socket, Content::Data(socket ^ 1, bytes));
        self.with_speaker(switch, |_| {});
    }

    pub(super) fn arrive(&mut self, Packet { way, content }: Packet) {
        if !self.is_open(way) {
            return;
        }
        let now = self.now();
        let ends = &self.cables[way.cable].ends;
        let (switch, port) = (ends[way.to].0, ends[way.to].1.index);
        let connection = |socket| self.sockets.get(&socket).map(|it| it.connection);
        match content {
            Content::Advertisement { solicits } => {
                let (sender, sending_port) = &ends[1 - way.to];
                let addresses = self.kernel(*sender).addresses_on(sending_port.index);
                let source = addresses.filter_map(|it| link_local(it.local)).next();
                if let Some(source) = source.filter(|_| self.is_discovering(way)) {
                    self.tell(switch, Event::RouterAdvertised(port, source));
                }
                if solicits {
                    self.advertise(way.back(), false);
                }
            }
            Content::Syn(socket, dialed) => {
                let is_scoped = is_link_local(dialed.remote);
                let (local, remote) = (dialed.remote, dialed.local);
                self.accept(
                    socket,
                    way,
                    Endpoints { port: is_scoped.then_some(port), local, remote },
                );
            }
            Content::SynAck(socket) => {
                if let Some(connection) = connection(socket) {
                    self.tell(switch, Event::Connected(connection));
                }
            }
            Content::Data(socket, bytes) => {
                if let Some(connection) = connection(socket) {
                    self.with_speaker(switch, |speaker| speaker.receive(now, connection, &bytes));
                }
            }
            Content::Fin(socket) => {
                if let Some(Socket { switch, connection, .. }) = self.sockets.remove(&socket)
                    && let Some(daemon) = &mut self.switches[switch].daemon
                {
                    daemon.sockets.remove(&connection);
                    self.tell(switch, Event::Closed { connection, reason: "closed".into() });
                }
            }
        }
    }

    fn accept(&mut self, socket: SocketId, way: Way, endpoints: Endpoints) {
        let (now, switch) = (self.now(), self.cables[way.cable].ends[way.to].0);
        let daemon = self.switches[switch].daemon.as_mut();
        match daemon.and_then(|daemon| daemon.speaker.accept(now, endpoints)) {
            Some(connection) => {
                self.open(socket, switch, connection, way.back());
                self.send(socket, Content::SynAck(socket ^ 1));
            }
            None => drop(self.send_loose(way.back(), Content::Fin(socket ^ 1))),
        }
        self.with_speaker(switch, |_| {});
    }

    fn send_segment(&mut self, stream: StreamId, segment: Segment) {
        if self.multihop.push(stream, segment) {
            let delay = self.multihop.delay.unwrap_or(self.schedule.delays.link * MULTIHOP_LINKS);
            let at = self.schedule.after(delay);
            self.schedule.push(at, Job::Transmit(stream));
        }
    }

    pub(super) fn close_stream(&mut self, stream: StreamId, last: &[u8]) {
        self.send_segment(stream, Segment::Data(last.to_vec()));
        self.send_segment(stream, Segment::Fin);
        self.multihop.close(stream);
    }

    /// Sends what waits on a multihop connection.
    pub(super) fn transmit(&mut self, stream: StreamId) {
        let now = self.now();
        let to = self.multihop.destination(stream, self);
        let Delivery { at, ends, segments } = match self.multihop.transmit(stream, to) {
            Ok(delivery) => delivery,
            Err(retry) => {
                return retry
                    .into_iter()
                    .for_each(|wait| self.schedule.push(now + wait, Job::Transmit(stream)));
            }
        };
        for segment in segments {
            match (segment, self.multihop.receiver(stream)) {
                (Segment::Syn, _) => {
                    let daemon = self.switches[at].daemon.as_mut();
                    let connection = daemon.and_then(|daemon| daemon.speaker.accept(now, ends));
                    let back = self.multihop.open(at, ends, connection, Some(stream));
                    self.send_segment(
                        back,
                        if connection.is_some() { Segment::SynAck } else { Segment::Fin },
                    );
                    self.with_speaker(at, |_| {});
                }
                (Segment::SynAck, Some(connection)) => self.tell(at, Event::Connected(connection)),
                (Segment::Data(bytes), Some(connection)) => {
                    self.count_messages(&bytes, now);
                    self.with_speaker(at, |speaker| speaker.receive(now, connection, &bytes));
                }
                (Segment::Fin, Some(connection)) => {
                    self.multihop.abort(stream ^ 1);
                    self.tell(at, Event::Closed { connection, reason: "closed".into() });
                }
                (Segment::Fin, None) => {}
                // The kernel there knows no such connection, and says so.
                (_, None) => {
                    let back = self.multihop.open(at, ends, None, Some(stream));
                    self.send_segment(back, Segment::Fin);
                }
            }
        }
    }
}

/// Splits off the first message, if all of it is there.
fn take_message<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u16::from_be_bytes(*bytes.get(16..)?.first_chunk()?);
    bytes.split_off(..usize::from(length))
}

/// Whether an UPDATE withdraws nothing, and has a first attribute other than MP_UNREACH_NLRI.
fn announces(update: &[u8]) -> bool {
    matches!(update[19..], [0, 0, _, _, _, code, ..] if code != 15)
}
