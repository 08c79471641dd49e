//! Finds unnumbered neighbors by their router advertisements, and lets them find us.

pub mod packet;
mod schedule;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::{AsFd, BorrowedFd};

use fabric_core::speaker::event::{Advertising, Audience};
use fabric_core::types::{Endpoints, Family, IfIndex, Time};
use packet::Packet;
use schedule::Schedule;
use socket2::{Protocol, SockFilter, Socket, Type};

use super::datagram;
use fabric_core::types::Mac;

/// Longer than any advertisement: one may not be fragmented (RFC 6980).
const LONGEST_PACKET: usize = 16 << 10;

/// One raw socket, serving every port that has an unnumbered neighbor.
pub struct Discovery {
    socket: Socket,
    ports: HashMap<IfIndex, Advertiser>,
    agenda: BTreeSet<(Time, IfIndex)>,
    buffer: Box<[u8]>,
}

struct Advertiser {
    advertising: Advertising,
    schedule: Schedule,
    /// The routers of its audience that have advertised since the search began.
    heard: BTreeSet<Ipv6Addr>,
    /// The lifetime that another program of this machine last advertised from our address. Hosts
    /// cannot tell us apart, so a shorter one from us would end their default route.
    shared_lifetime: u16,
}

impl Advertiser {
    /// Returns whether the router has been waiting to hear from us.
    fn hear(&mut self, router: Ipv6Addr, lifetime: u16) -> bool {
        if router == self.advertising.source {
            self.shared_lifetime = lifetime;
        }
        matches!(&self.advertising.audience, Audience::Routers(routers) if routers.contains(&router))
            && self.heard.insert(router)
    }

    fn destinations(&self, packet: Packet) -> Vec<Ipv6Addr> {
        match (packet, &self.advertising.audience) {
            (Packet::Advertisement, Audience::Routers(_)) => self.heard.iter().copied().collect(),
            _ => vec![packet.destination()],
        }
    }

    fn lifetime(&self) -> u16 {
        self.shared_lifetime.max(self.advertising.lifetime.as_secs() as u16)
    }
}

impl Discovery {
    pub fn open() -> io::Result<Discovery> {
        let socket = datagram::open(Family::Ipv6, Type::RAW, Protocol::ICMPV6)?;
        socket.attach_filter(&router_packets_only())?;
        super::enlarge_receive_buffer(&socket)?;
        socket.set_send_buffer_size(2 << 20)?;
        let buffer = vec![0; LONGEST_PACKET].into();
        Ok(Discovery { socket, ports: HashMap::new(), agenda: BTreeSet::new(), buffer })
    }

    /// Starts to look for the neighbor on a port, or starts over.
    pub fn search(&mut self, now: Time, port: IfIndex, advertising: Advertising) {
        if advertising.lifetime.is_zero() {
            self.resign(port);
        }
        let advertiser = self.ports.entry(port).or_insert_with(|| {
            // A port that forwards is a member already. Should this fail on one that does not, our
            // own solicitations and advertisements still bring the two ends together.
            let _ = self.socket.join_multicast_v6(&Packet::Solicitation.destination(), port.0);
            let (schedule, heard, shared_lifetime) = Default::default();
            Advertiser { advertising: advertising.clone(), schedule, heard, shared_lifetime }
        });
        advertiser.advertising = advertising;
        advertiser.heard.clear();
        self.reschedule(port, |schedule| schedule.search(now));
    }

    /// Tells the hosts that we are no longer their default router, if we were (RFC 4861 6.2.5).
    fn resign(&self, port: IfIndex) {
        if let Some(Advertiser { advertising, shared_lifetime, .. }) = self.ports.get(&port)
            && !advertising.lifetime.is_zero()
        {
            let packet = Packet::Advertisement;
            let bytes = packet.build(None, *shared_lifetime);
            // This fails on a port that is down, whose hosts have lost us anyway.
            _ = datagram::send(
                &self.socket,
                port,
                advertising.source,
                packet.destination(),
                &bytes,
            );
        }
    }

    pub fn stop(&mut self, port: IfIndex) {
        self.resign(port);
        if let Some(advertiser) = self.ports.remove(&port) {
            self.agenda.remove(&(advertiser.schedule.due(), port));
            let _ = self.socket.leave_multicast_v6(&Packet::Solicitation.destination(), port.0);
        }
    }

    /// Reads one packet, and returns its port and sender if it is a router's advertisement.
    pub fn receive(&mut self, now: Time) -> io::Result<Option<(IfIndex, Ipv6Addr)>> {
        let received = datagram::receive(&self.socket, &mut self.buffer)?;
        let Some((Endpoints { port: Some(port), remote: IpAddr::V6(router), .. }, bytes)) =
            received
        else {
            return Ok(None);
        };
        let (Some(packet), Some(advertiser)) =
            (Packet::parse(router, bytes), self.ports.get_mut(&port))
        else {
            return Ok(None);
        };
        let is_advertisement = packet == Packet::Advertisement;
        let is_waiting = is_advertisement && advertiser.hear(router, Packet::lifetime(bytes));
        if router == advertiser.advertising.source {
            return Ok(None);
        }
        self.reschedule(port, |schedule| {
            schedule.heard(now, packet);
            if is_waiting {
                schedule.heard(now, Packet::Solicitation);
            }
        });
        Ok(is_advertisement.then_some((port, router)))
    }

    /// Sends the packets that are due.
    pub fn transmit(&mut self, now: Time, mac: impl Fn(IfIndex) -> Option<Mac>) {
        while let Some(&(due, port)) = self.agenda.first()
            && due <= now
        {
            for &packet in self.reschedule(port, |schedule| schedule.fire(now)).unwrap_or_default()
            {
                let advertiser = &self.ports[&port];
                let source = advertiser.advertising.source;
                let bytes = packet.build(mac(port), advertiser.lifetime());
                for to in advertiser.destinations(packet) {
                    // The port may just have lost its address. If not, the packet is soon repeated.
                    if let Err(error) = datagram::send(&self.socket, port, source, to, &bytes) {
                        tracing::debug!("{packet:?} not sent on interface {}: {error}", port.0);
                    }
                }
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.agenda.first().map(|&(due, _)| due)
    }

    fn reschedule<T>(
        &mut self,
        port: IfIndex,
        change: impl FnOnce(&mut Schedule) -> T,
    ) -> Option<T> {
        let schedule = &mut self.ports.get_mut(&port)?.schedule;
        self.agenda.remove(&(schedule.due(), port));
        let result = change(schedule);
        self.agenda.insert((schedule.due(), port));
        Some(result)
    }
}

impl AsFd for Discovery {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// A socket filter on the ICMPv6 type, so that pings and neighbor discovery wake nobody.
fn router_packets_only() -> [SockFilter; 5] {
    use libc::{BPF_ABS, BPF_B, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET};
    [
        SockFilter::new((BPF_LD | BPF_B | BPF_ABS) as u16, 0, 0, 0),
        SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 2, 0, packet::SOLICITATION.into()),
        SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 1, 0, packet::ADVERTISEMENT.into()),
        SockFilter::new(BPF_RET as u16, 0, 0, 0),
        SockFilter::new(BPF_RET as u16, 0, 0, u32::MAX),
    ]
}
