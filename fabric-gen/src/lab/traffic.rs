//! Pings, and steady UDP traffic that counts its own loss and spread.
//!
//! One thread both sends and receives, so that a busy machine slows the traffic down but never
//! overflows a socket: every lost packet was lost by the fabric.

mod race;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::IoSliceMut;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nix::net::if_::if_indextoname;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use socket2::{Domain, Protocol, Socket, Type};

use super::{Node, wait_for};
use race::RaceDetector;

/// How long an answer or a straggler may take, for instance behind neighbor discovery.
const GRACE: Duration = Duration::from_millis(1500);

impl Node {
    /// Sends one ICMP echo request, and returns the round-trip time.
    pub fn ping(&self, source: IpAddr, destination: IpAddr) -> Result<Duration> {
        let (domain, protocol, echo_request) = match destination {
            IpAddr::V4(_) => (Domain::IPV4, Protocol::ICMPV4, 8),
            IpAddr::V6(_) => (Domain::IPV6, Protocol::ICMPV6, 128),
        };
        self.enter(|| {
            // The kernel fills in the identifier and checksum, and passes up only our own reply.
            let socket = UdpSocket::from(Socket::new(domain, Type::DGRAM, Some(protocol))?);
            socket2::SockRef::from(&socket).bind(&SocketAddr::new(source, 0).into())?;
            socket.connect((destination, 0))?;
            socket.set_read_timeout(Some(GRACE))?;
            let start = Instant::now();
            socket.send(&[echo_request, 0, 0, 0, 0, 0, 0, 1])?;
            // With a timeout, the kernel does not restart a read that a signal has interrupted.
            while let Err(error) = socket.recv(&mut [0; 8]) {
                ensure!(error.kind() == std::io::ErrorKind::Interrupted, "no answer: {error}");
            }
            Ok(start.elapsed())
        })
        .with_context(|| format!("{} cannot ping {destination} from {source}", self.name()))
    }
}

/// What to send. Flow N has its own source port and goes to destination N, both in rotation.
#[derive(Clone, Debug)]
pub struct Flows {
    pub source: IpAddr,
    /// The receiving node must own them all. `ip route add local PREFIX dev lo` gives it many.
    pub destinations: Vec<IpAddr>,
    pub source_ports: usize,
    /// Between two packets, of whichever flows.
    pub interval: Duration,
    /// Repeat a send that Linux refused or discarded only because its route was being replaced. To
    /// know that, the sender reads every change of its node's routes, which slows a large table
    /// down.
    pub repeat_after_race: bool,
}

impl Flows {
    pub fn new(source: IpAddr, destination: IpAddr) -> Flows {
        let interval = Duration::from_millis(1);
        Flows {
            source,
            destinations: vec![destination],
            source_ports: 64,
            interval,
            repeat_after_race: true,
        }
    }

    fn repeats_discarded(&self) -> bool {
        self.repeat_after_race && self.source.is_ipv6()
    }

    fn count(&self) -> usize {
        self.source_ports.max(self.destinations.len())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub sent: usize,
    pub lost: usize,
    /// The sends that were made a second time: see [`Flows::repeat_after_race`].
    pub repeated: usize,
    /// From the first lost packet to the last.
    pub outage: Duration,
    /// How many flows arrived on each port of the receiver.
    pub flows_by_port: BTreeMap<String, usize>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lost {} of {} packets", self.lost, self.sent)?;
        if self.lost > 0 {
            write!(f, ", {:.1?} from the first to the last", self.outage)?;
        }
        if self.repeated > 0 {
            write!(f, ", and repeated {} that raced with a route's replacement", self.repeated)?;
        }
        Ok(())
    }
}

/// Traffic that runs until it is stopped or dropped.
pub struct Traffic {
    shared: Arc<Shared>,
    flows: usize,
    thread: Option<JoinHandle<Report>>,
}

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    sent: AtomicUsize,
    /// One past the newest packet that was given up for lost or is still under way.
    clean_from: AtomicUsize,
}

impl Traffic {
    /// Returns once every flow has sent a packet.
    pub fn start(from: &Node, to: &Node, flows: Flows) -> Result<Traffic> {
        ensure!(flows.source_ports > 0 && !flows.destinations.is_empty(), "no flows to send");
        let senders = from.enter(|| {
            (0..flows.source_ports).map(|_| bind(flows.source)).collect::<Result<Vec<_>>>()
        })?;
        if flows.repeats_discarded() {
            senders.iter().try_for_each(race::record_departures)?;
        }
        let open_detector = || from.enter(|| RaceDetector::open(flows.source));
        let race = flows.repeat_after_race.then(open_detector).transpose()?;
        let (shared, count) = (Arc::new(Shared::default()), flows.count());
        let thread = to.enter(|| {
            let (receiver, shared) = (receiver(flows.source)?, shared.clone());
            let port = receiver.local_addr()?.port();
            let (repeated, packets, arrivals) = Default::default();
            let probe = Probe { flows, senders, race, repeated, receiver, port, packets, arrivals };
            Ok(thread::spawn(move || probe.run(&shared)))
        })?;
        let traffic = Traffic { shared, flows: count, thread: Some(thread) };
        traffic.wait_for_a_round()?;
        Ok(traffic)
    }

    /// Waits until every flow has sent another packet, whatever becomes of it.
    pub fn wait_for_a_round(&self) -> Result<()> {
        self.wait_for_run(Duration::from_secs(60), |_| 0)
    }

    /// Waits until, from now on, a packet of every flow has arrived with no loss in between.
    pub fn wait_until_clean(&self, patience: Duration) -> Result<()> {
        self.wait_for_run(patience, |shared| shared.clean_from.load(Ordering::SeqCst))
            .context("the traffic keeps losing packets")
    }

    fn wait_for_run(&self, patience: Duration, from: impl Fn(&Shared) -> usize) -> Result<()> {
        // One more packet than is counted may have left already.
        let start = self.shared.sent.load(Ordering::SeqCst) + 1;
        wait_for(patience, || {
            let sent = self.shared.sent.load(Ordering::SeqCst);
            let run = sent.saturating_sub(from(&self.shared).max(start));
            ensure!(run >= self.flows, "only {run} packets in a row");
            Ok(())
        })
    }

    /// Lets every flow send once more, and counts.
    pub fn stop(mut self) -> Result<Report> {
        self.wait_for_a_round()?;
        self.shared.stop.store(true, Ordering::SeqCst);
        let thread = self.thread.take().context("the traffic has stopped")?;
        thread.join().map_err(|_| anyhow!("the traffic thread panicked"))
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::SeqCst);
    }
}

fn bind(address: IpAddr) -> Result<UdpSocket> {
    let socket = UdpSocket::bind((address, 0)).with_context(|| format!("cannot bind {address}"))?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// A socket for any destination of this address's family, which reports each packet's port.
fn receiver(like: IpAddr) -> Result<UdpSocket> {
    let socket = match like {
        IpAddr::V4(_) => bind(Ipv4Addr::UNSPECIFIED.into())?,
        IpAddr::V6(_) => bind(Ipv6Addr::UNSPECIFIED.into())?,
    };
    match like {
        IpAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?,
        IpAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?,
    }
    setsockopt(&socket, sockopt::RcvBuf, &(4 << 20))?;
    Ok(socket)
}

struct Probe {
    flows: Flows,
    senders: Vec<UdpSocket>,
    race: Option<RaceDetector>,
    repeated: usize,
    receiver: UdpSocket,
    port: u16,
    /// When each packet left, until it arrives.
    packets: BTreeMap<usize, Instant>,
    /// The flows seen on each interface.
    arrivals: BTreeMap<u32, BTreeSet<usize>>,
}

impl Probe {
    fn run(mut self, shared: &Shared) -> Report {
        let (mut sent, mut next) = (0, Instant::now());
        while !shared.stop.load(Ordering::SeqCst) {
            self.send(sent);
            sent += 1;
            // Keep the rate over short delays, but send no burst after a long one.
            next = (next + self.flows.interval).max(Instant::now() - 4 * self.flows.interval);
            thread::sleep(next.saturating_duration_since(Instant::now()));
            self.receive();
            let missing = self.packets.last_key_value().map_or(0, |(packet, _)| packet + 1);
            shared.clean_from.store(missing, Ordering::SeqCst);
            shared.sent.store(sent, Ordering::SeqCst);
        }
        while self.packets.last_key_value().is_some_and(|(_, left)| left.elapsed() < GRACE) {
            thread::sleep(Duration::from_millis(10));
            self.receive();
        }
        self.report(sent)
    }

    /// A packet that the sender's kernel refuses is as lost as any other.
    fn send(&mut self, packet: usize) {
        let flow = packet % self.flows.count();
        let destination = self.flows.destinations[flow % self.flows.destinations.len()];
        let sender = &self.senders[flow % self.senders.len()];
        let send = || sender.send_to(&packet.to_be_bytes(), (destination, self.port));
        if let Some(race) = &mut self.race {
            race.before_send();
        }
        self.packets.insert(packet, Instant::now());
        match send() {
            Err(error) if self.race.as_mut().is_some_and(|it| it.explains(&error, destination)) => {
                self.repeated += 1;
                _ = send();
            }
            Ok(_) if self.flows.repeats_discarded() && !race::has_departed(sender) => {
                // If the second does not leave either, both wait for neighbor discovery, and share
                // their fate.
                self.repeated += usize::from(send().is_ok() && race::has_departed(sender));
            }
            _ => {}
        }
    }

    fn receive(&mut self) {
        let mut control = nix::cmsg_space!(nix::libc::in6_pktinfo);
        loop {
            let mut payload = 0usize.to_be_bytes();
            let mut buffers = [IoSliceMut::new(&mut payload)];
            let socket = self.receiver.as_raw_fd();
            let message =
                recvmsg::<()>(socket, &mut buffers, Some(&mut control), MsgFlags::empty());
            let Ok(message) = message else { return };
            let ifindex = message.cmsgs().into_iter().flatten().find_map(|info| match info {
                ControlMessageOwned::Ipv4PacketInfo(info) => u32::try_from(info.ipi_ifindex).ok(),
                ControlMessageOwned::Ipv6PacketInfo(info) => Some(info.ipi6_ifindex),
                _ => None,
            });
            let packet = usize::from_be_bytes(payload);
            self.packets.remove(&packet);
            let flow = packet % self.flows.count();
            self.arrivals.entry(ifindex.unwrap_or_default()).or_default().insert(flow);
        }
    }

    fn report(&self, sent: usize) -> Report {
        let (first, last) = (self.packets.values().next(), self.packets.values().next_back());
        let outage = first.zip(last).map_or(Duration::ZERO, |(first, last)| *last - *first);
        let ports = self.arrivals.iter().map(|(&ifindex, flows)| {
            let name = if_indextoname(ifindex).map(|name| name.to_string_lossy().into_owned());
            (name.unwrap_or_else(|_| ifindex.to_string()), flows.len())
        });
        let (lost, repeated) = (self.packets.len(), self.repeated);
        Report { sent, lost, repeated, outage, flows_by_port: ports.collect() }
    }
}
