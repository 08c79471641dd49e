//! The BGP messages that nodes really send, read off their ports.

use std::collections::HashMap;
use std::io::IoSliceMut;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use fabric_core::wire::{Codec, Message, Update};
use nix::libc::{self, BPF_ABS, BPF_B, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET};
use nix::net::if_::if_indextoname;
use nix::sys::socket::{ControlMessageOwned, LinkAddr, MsgFlags, recvmsg, setsockopt, sockopt};
use socket2::{Domain, Protocol, SockFilter, Socket, Type};

use crate::{Node, must};

/// The taps are emptied this often. Waking for each packet would slow the daemons that are timed.
const REST: Duration = Duration::from_millis(20);

#[derive(Clone, Debug)]
pub struct Seen {
    pub node: String,
    pub port: String,
    /// When it left the port, by the kernel's clock.
    pub at: Duration,
    pub message: Message,
}

/// Start it while the sessions are quiet, so that each stream begins with a whole message.
pub struct Capture(Arc<[Tap]>);

struct Tap {
    node: Node,
    socket: Socket,
    recording: Mutex<Recording>,
}

#[derive(Default)]
struct Recording {
    /// By interface, addresses and ports: the next sequence number, and the bytes not yet decoded.
    streams: HashMap<(usize, Vec<u8>), (u32, Vec<u8>)>,
    messages: Vec<(usize, Duration, Message)>,
    missed_a_packet: bool,
}

impl Capture {
    pub fn start(nodes: &[Node]) -> Capture {
        let taps = nodes.iter().map(|node| {
            let socket = must(node.enter(|| Ok(tcp_tap()?)));
            Tap { node: node.clone(), socket, recording: Mutex::default() }
        });
        let taps: Arc<[Tap]> = taps.collect();
        let weak = Arc::downgrade(&taps);
        thread::spawn(move || listen(&weak));
        Capture(taps)
    }

    /// All that has been sent so far, in order.
    pub fn messages(&self) -> Vec<Seen> {
        let mut seen = Vec::new();
        for tap in self.0.iter() {
            tap.drain();
            let recording = tap.recording.lock().unwrap();
            assert!(!recording.missed_a_packet, "the capture on {} fell behind", tap.node.name());
            must(tap.node.enter(|| {
                for (ifindex, at, message) in recording.messages.iter().cloned() {
                    let port =
                        if_indextoname(ifindex.try_into()?).unwrap_or_default().into_string()?;
                    seen.push(Seen { node: tap.node.name().to_owned(), port, at, message });
                }
                Ok(())
            }));
        }
        seen.sort_by_key(|seen| seen.at);
        seen
    }

    pub fn updates(&self) -> Vec<Update> {
        let updates = self.messages().into_iter().filter_map(|seen| match seen.message {
            Message::Update(update) => Some(update),
            _ => None,
        });
        updates.collect()
    }
}

fn tcp_tap() -> std::io::Result<Socket> {
    let instruction = |code: u32, yes, no, value| SockFilter::new(code as u16, yes, no, value);
    let load_byte = |offset| instruction(BPF_LD | BPF_B | BPF_ABS, 0, 0, offset);
    let only_tcp = [
        load_byte(0),
        instruction(BPF_JMP | BPF_JGE, 2, 0, 0x60),
        load_byte(9),
        instruction(BPF_JMP | BPF_JA, 0, 0, 1),
        load_byte(6),
        instruction(BPF_JMP | BPF_JEQ, 0, 1, libc::IPPROTO_TCP as u32),
        instruction(BPF_RET, 0, 0, u32::MAX),
        instruction(BPF_RET, 0, 0, 0),
    ];
    let everything = Protocol::from(i32::from((libc::ETH_P_ALL as u16).to_be()));
    let socket = Socket::new(Domain::PACKET, Type::DGRAM, Some(everything))?;
    socket.attach_filter(&only_tcp)?;
    fabricbgpd::linux::enlarge_receive_buffer(&socket)?;
    setsockopt(&socket, sockopt::ReceiveTimestampns, &true)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn listen(taps: &Weak<[Tap]>) {
    while taps.upgrade().map(|taps| taps.iter().for_each(Tap::drain)).is_some() {
        thread::sleep(REST);
    }
}

impl Tap {
    fn drain(&self) {
        let mut recording = self.recording.lock().unwrap();
        let (mut packet, mut control) = (vec![0; 1 << 17], [0; 64]);
        while let slices = &mut [IoSliceMut::new(&mut packet)]
            && let Ok(read) = recvmsg::<LinkAddr>(
                self.socket.as_raw_fd(),
                slices,
                Some(&mut control),
                MsgFlags::empty(),
            )
        {
            let Some(ControlMessageOwned::ScmTimestampns(at)) = must(read.cmsgs()).next() else {
                panic!("a packet has no timestamp");
            };
            let (from, length) = (read.address.expect("a packet has a port"), read.bytes);
            if from.pkttype() == libc::PACKET_OUTGOING {
                recording.add(from.ifindex(), at.into(), &packet[..length]);
            }
        }
    }
}

impl Recording {
    fn add(&mut self, ifindex: usize, at: Duration, packet: &[u8]) {
        let (addresses, tcp) = match packet[0] >> 4 {
            4 if packet[9] == 6 => (&packet[12..20], &packet[usize::from(packet[0] & 15) * 4..]),
            6 if packet[6] == 6 => (&packet[8..40], &packet[40..]),
            _ => return,
        };
        let payload = &tcp[usize::from(tcp[12] >> 4) * 4..];
        if payload.is_empty() || !tcp[..4].chunks(2).any(|port| port == [0, 179]) {
            return;
        }
        let sequence = u32::from_be_bytes([tcp[4], tcp[5], tcp[6], tcp[7]]);
        let key = (ifindex, [addresses, &tcp[..4]].concat());
        let (next, bytes) = self.streams.entry(key).or_insert((sequence, Vec::new()));
        let repeated = next.wrapping_sub(sequence);
        self.missed_a_packet |= repeated.cast_signed() < 0;
        let fresh = payload.get(repeated as usize..).unwrap_or_default();
        *next = next.wrapping_add(fresh.len() as u32);
        bytes.extend(fresh);

        let mut rest = &bytes[..];
        let codec = Codec { takes_extended: true, ..Codec::default() };
        while let Some(message) = codec.decode(&mut rest).unwrap_or_else(|_| {
            self.missed_a_packet = true;
            None
        }) {
            self.messages.push((ifindex, at, message));
        }
        *bytes = rest.to_vec();
    }
}
