//! A BGP neighbor that a test plays by hand.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, SocketAddrV6, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{anyhow, bail};
use bytes::{Buf, BytesMut};
use fabric_core::types::{Asn, Family, PerFamily, RouterId};
use fabric_core::wire::{
    AsPath, Attributes, Capabilities, Codec, Message, NextHopField, Open, Update,
};
use ipnet::IpNet;
use nix::net::if_::if_nametoindex;

use crate::{Context, Node, PATIENCE, Result, eventually, must, parse};

/// The OPEN of an ordinary modern neighbor, without graceful restart. Its id is its ASN.
pub fn open(asn: u32) -> Open {
    let capabilities = Capabilities {
        families: PerFamily([true; 2]),
        four_byte_asn: true,
        extended_next_hop: true,
        route_refresh: true,
        ..Capabilities::default()
    };
    Open { asn: Asn(asn), hold_time: 90, router_id: RouterId(Ipv4Addr::from(asn)), capabilities }
}

/// A TCP connection that does nothing unless told.
pub struct Connection {
    pub stream: TcpStream,
    pub codec: Codec,
    input: BytesMut,
}

impl Connection {
    /// `address` may name its port, as in `fe80::1%up1`.
    pub fn dial(node: &Node, address: &str) -> Result<Connection> {
        node.enter(|| {
            let address = match address.split_once('%') {
                Some((ip, port)) => {
                    SocketAddrV6::new(ip.parse()?, 179, 0, if_nametoindex(port)?).into()
                }
                None => SocketAddr::new(address.parse()?, 179),
            };
            Connection::new(TcpStream::connect_timeout(&address, Duration::from_secs(2))?)
        })
    }

    /// Listens on port 179 in both families.
    #[track_caller]
    pub fn listen(node: &Node) -> TcpListener {
        let listener = must(node.enter(|| Ok(TcpListener::bind("[::]:179")?)));
        must(socket2::SockRef::from(&listener).set_read_timeout(Some(PATIENCE)));
        listener
    }

    pub fn accept(listener: &TcpListener) -> Result<Connection> {
        Connection::new(listener.accept().context("nobody dialled")?.0)
    }

    pub fn new(stream: TcpStream) -> Result<Connection> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Connection { stream, codec: Codec::default(), input: BytesMut::new() })
    }

    pub fn send(&mut self, encode: impl FnOnce(&Codec, &mut BytesMut)) -> Result<()> {
        Ok(self.stream.write_all(&encoded(&self.codec, encode))?)
    }

    /// The next message. The end of the connection is an error.
    pub fn receive(&mut self) -> Result<Message> {
        loop {
            let mut rest = &self.input[..];
            if let Some(message) = self.codec.decode(&mut rest).map_err(|e| anyhow!("{e:?}"))? {
                self.input.advance(self.input.len() - rest.len());
                return Ok(message);
            }
            let mut chunk = [0; 16384];
            match self.stream.read(&mut chunk) {
                Ok(0) => bail!("the connection has ended"),
                Ok(length) => self.input.extend_from_slice(&chunk[..length]),
                // A read with a timeout is not restarted after a signal, such as a child's exit.
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Sends our OPEN and returns theirs, which leaves them in OpenConfirm.
    pub fn exchange_opens(&mut self, ours: &Open) -> Result<Open> {
        self.send(|_, out| ours.encode(out))?;
        match self.receive()? {
            Message::Open(theirs) => {
                let internal = ours.asn == theirs.asn;
                self.codec = Codec::negotiate(&ours.capabilities, &theirs.capabilities, internal);
                Ok(theirs)
            }
            other => bail!("{other:?} in place of an OPEN"),
        }
    }

    pub fn exchange_keepalives(&mut self) -> Result<()> {
        self.send(Codec::keepalive)?;
        match self.receive()? {
            Message::Keepalive => Ok(()),
            other => bail!("{other:?} in place of a KEEPALIVE"),
        }
    }
}

fn encoded(codec: &Codec, encode: impl FnOnce(&Codec, &mut BytesMut)) -> BytesMut {
    let mut bytes = BytesMut::new();
    encode(codec, &mut bytes);
    bytes
}

/// An established session, which sends keepalives and records what it hears. Dropping it closes
/// the connection with no NOTIFICATION, as a crash does.
pub struct Peer {
    pub their_open: Open,
    /// What [`announce`](Self::announce) sends: at first our ASN as the path, and our address.
    pub attributes: Attributes,
    pub next_hop: NextHopField,
    codec: Codec,
    stream: Arc<Mutex<TcpStream>>,
    heard: Arc<Mutex<Heard>>,
    _keepalives: mpsc::Sender<()>,
}

#[derive(Default)]
struct Heard {
    /// All but keepalives.
    messages: Vec<Message>,
    routes: BTreeMap<IpNet, (NextHopField, Attributes)>,
    closed: bool,
}

impl Heard {
    fn add(&mut self, message: Message) {
        if let Message::Update(Update { withdrawn, attributes, announced, .. }) = &message {
            withdrawn.iter().for_each(|prefix| _ = self.routes.remove(prefix));
            for (next_hop, prefixes) in announced {
                let route = |&prefix| (prefix, (*next_hop, attributes.clone()));
                self.routes.extend(prefixes.iter().map(route));
            }
        }
        self.messages.extend((message != Message::Keepalive).then_some(message));
    }
}

impl Peer {
    /// Dials until a session comes up.
    #[track_caller]
    pub fn dial(node: &Node, address: &str, open: &Open) -> Peer {
        eventually(|| Peer::establish(Connection::dial(node, address)?, open))
    }

    /// Listens until a session comes up.
    #[track_caller]
    pub fn accept(node: &Node, open: &Open) -> Peer {
        let listener = Connection::listen(node);
        eventually(|| Peer::establish(Connection::accept(&listener)?, open))
    }

    pub fn establish(mut connection: Connection, open: &Open) -> Result<Peer> {
        let their_open = connection.exchange_opens(open)?;
        connection.exchange_keepalives()?;
        let (codec, heard) = (connection.codec, Arc::new(Mutex::new(Heard::default())));
        let next_hop = connection.stream.local_addr()?.ip().to_canonical().into();
        let stream = Arc::new(Mutex::new(connection.stream.try_clone()?));

        let log = heard.clone();
        thread::spawn(move || {
            while let Ok(message) = connection.receive() {
                log.lock().unwrap().add(message);
            }
            log.lock().unwrap().closed = true;
        });
        let ((_keepalives, dropped), writer) = (mpsc::channel(), stream.clone());
        thread::spawn(move || {
            let period = Duration::from_millis(500);
            while dropped.recv_timeout(period) == Err(mpsc::RecvTimeoutError::Timeout) {
                _ = writer.lock().unwrap().write_all(&encoded(&codec, Codec::keepalive));
            }
        });

        let as_path = AsPath::from_sequence((!codec.internal).then_some(open.asn));
        let local_pref = codec.internal.then_some(100);
        let attributes = Attributes { as_path, local_pref, ..Attributes::default() };
        Ok(Peer { their_open, attributes, next_hop, codec, stream, heard, _keepalives })
    }

    #[track_caller]
    pub fn send(&self, encode: impl FnOnce(&Codec, &mut BytesMut)) {
        must(self.stream.lock().unwrap().write_all(&encoded(&self.codec, encode)));
    }

    /// Sends an UPDATE with any body, however wrong.
    #[track_caller]
    pub fn send_raw_update(&self, body: &[u8]) {
        let length = must(u16::try_from(19 + body.len())).to_be_bytes();
        self.send(|_, out| out.extend([&[0xff; 16][..], &length, &[2], body].concat()));
    }

    #[track_caller]
    pub fn announce(&self, prefixes: &[impl Display]) {
        self.announce_with(&self.attributes, prefixes);
    }

    #[track_caller]
    pub fn announce_with(&self, attributes: &Attributes, prefixes: &[impl Display]) {
        for (family, prefixes) in by_family(prefixes) {
            self.send(|codec, out| {
                codec.announce(out, family, attributes, self.next_hop, &prefixes).expect("it fits");
            });
        }
    }

    #[track_caller]
    pub fn withdraw(&self, prefixes: &[impl Display]) {
        for (family, prefixes) in by_family(prefixes) {
            self.send(|codec, out| _ = codec.withdraw(out, family, &prefixes));
        }
    }

    #[track_caller]
    pub fn end_of_rib(&self) {
        self.send(|codec, out| {
            codec.families.iter().for_each(|family| codec.end_of_rib(out, family))
        });
    }

    /// All that it has heard since the session came up, but for keepalives.
    pub fn messages(&self) -> Vec<Message> {
        self.heard.lock().unwrap().messages.clone()
    }

    pub fn updates(&self) -> Vec<Update> {
        let updates = self.messages().into_iter().filter_map(|message| match message {
            Message::Update(update) => Some(update),
            _ => None,
        });
        updates.collect()
    }

    /// What stands announced to it.
    pub fn routes(&self) -> BTreeMap<IpNet, (NextHopField, Attributes)> {
        self.heard.lock().unwrap().routes.clone()
    }

    #[track_caller]
    pub fn expect_route(&self, prefix: impl Display) -> (NextHopField, Attributes) {
        let prefix = parse(&prefix.to_string());
        eventually(|| self.routes().remove(&prefix).with_context(|| format!("no {prefix}")))
    }

    #[track_caller]
    pub fn expect_no_route(&self, prefix: impl Display) {
        let prefix = parse(&prefix.to_string());
        crate::expect_eq(|| self.routes().remove(&prefix), None);
    }

    /// Waits for the End-of-RIB of every family.
    #[track_caller]
    pub fn expect_end_of_rib(&self) {
        let ends = || self.updates().iter().filter(|update| update.end_of_rib.is_some()).count();
        crate::expect_eq(ends, self.codec.families.iter().count());
    }

    pub fn is_closed(&self) -> bool {
        self.heard.lock().unwrap().closed
    }

    pub fn address(&self) -> IpAddr {
        must(self.stream.lock().unwrap().local_addr()).ip().to_canonical()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if let Ok(stream) = self.stream.lock() {
            _ = stream.shutdown(Shutdown::Both);
        }
    }
}

fn by_family(prefixes: &[impl Display]) -> BTreeMap<Family, Vec<IpNet>> {
    let mut families: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for prefix in prefixes.iter().map(|prefix| parse(&prefix.to_string())) {
        families.entry(Family::of(&prefix)).or_default().push(prefix);
    }
    families
}
