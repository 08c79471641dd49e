//! Four neighbors send a speaker anything at all, while a fifth only listens.
//!
//! The listener must keep its session and hear only sound UPDATEs. Once the others have gone, it
//! and the kernel must be left with nothing of theirs.
#![no_main]

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::BytesMut;
use fabric_core::fib::backend::Audit;
use fabric_core::nexthop::{Address, Port};
use fabric_core::settings::{Config, MAIN_TABLE};
use fabric_core::simulator::Kernel;
use fabric_core::speaker::Speaker;
use fabric_core::speaker::event::{Action, ConnectionId, Event, Start};
use fabric_core::types::{Asn, Endpoints, Family, IfIndex, PerFamily, RouterId, Time};
use fabric_core::wire::{
    AsPath, Attributes, Capabilities, Codec, Community, GracefulRestart, Message, NextHopField,
    Open,
};
use ipnet::IpNet;

const LISTENER: u8 = 4;

static CONFIG: LazyLock<Arc<Config>> = LazyLock::new(|| {
    let text = "
name: fuzz
asn: 4
router_id: 10.0.0.1
aggregates: [{prefix: 10.0.0.0/14}]
policies:
  mark: [{match: {as_path: '* 7 *'}, set: {local_pref: 200, prepend: 2}, action: next}, {action: accept}]
neighbors:
  - {address: 10.255.0.1, passive: true, role: uplink}
  - {address: 10.255.1.1, passive: true, role: downlink, allowas_in: 1, max_prefixes: 8}
  - {address: 10.255.2.1, passive: true, role: external, import: mark, export: mark}
  - {address: 10.255.3.1, passive: true, role: lateral, remote_asn: 4}
  - {address: 10.255.4.1, passive: true, role: downlink}
";
    Arc::new(fabricbgpd::config::parse(text, Path::new("fuzz.yaml")).unwrap())
});

fn address(neighbor: u8, host: u8) -> IpAddr {
    [10, 255, neighbor, host].into()
}

fn port(neighbor: u8, up: bool) -> Port {
    let (index, name) = (IfIndex(u32::from(neighbor) + 2), format!("e{neighbor}"));
    Port { index, name, up, loopback: false, mtu: None, device: Default::default(), speed: None, table: MAIN_TABLE }
}

/// A few prefixes of each family, so that the neighbors often speak of the same one.
fn prefix(choice: u8) -> IpNet {
    let text = match choice % 2 {
        0 => format!("10.{}.0.0/16", choice % 12),
        _ => format!("fd00:{}::/32", choice % 12),
    };
    text.parse().unwrap()
}

struct World {
    now: Time,
    speaker: Speaker,
    kernel: Kernel,
    connections: [Option<ConnectionId>; 5],
    heard: BTreeSet<IpNet>,
}

impl World {
    fn new() -> World {
        let mut kernel = Kernel::default();
        for neighbor in 0..=LISTENER {
            let port = port(neighbor, true);
            for own in [IpNet::new_assert(address(neighbor, 0), 24), "fe80::1/64".parse().unwrap()]
            {
                kernel.add_address(Address::plain(port.index, own));
            }
            kernel.set_port(port);
        }
        let (ports, addresses) = (kernel.ports().cloned().collect(), kernel.addresses().to_vec());
        let start = Start { ports, addresses, ..Start::default() };
        let speaker = Speaker::new(Time::START, CONFIG.clone(), start);
        World { now: Time::START, speaker, kernel, connections: [None; 5], heard: BTreeSet::new() }
    }

    fn send(&mut self, neighbor: u8, write: impl FnOnce(Codec, &mut BytesMut)) {
        let mut out = BytesMut::new();
        write(Codec { internal: neighbor == 3, ..Codec::default() }, &mut out);
        if let Some(connection) = self.connections[usize::from(neighbor)] {
            self.speaker.receive(self.now, connection, &out);
        }
    }

    fn dial(&mut self, neighbor: u8) {
        let ends =
            Endpoints { port: None, local: address(neighbor, 0), remote: address(neighbor, 1) };
        let slot = &mut self.connections[usize::from(neighbor)];
        *slot = self.speaker.accept(self.now, ends).or(*slot);
    }

    /// The hold time is zero, so that silence is no fault.
    fn open(&mut self, neighbor: u8, options: u8) {
        let has = |bit: u8| options >> bit & 1 == 1;
        let both = PerFamily([true; 2]);
        let restart = GracefulRestart {
            restarting: has(0),
            notification: has(1),
            restart_time: 5,
            families: both,
            forwarding: PerFamily([has(2), has(3)]),
            evpn: None,
        };
        let capabilities = Capabilities {
            families: PerFamily([true, !has(4)]),
            four_byte_asn: !has(5),
            graceful_restart: has(6).then_some(restart),
            ..Capabilities::default()
        };
        let (asn, router_id) = (Asn(u32::from(neighbor) + 1), RouterId([1, 1, 1, neighbor].into()));
        self.dial(neighbor);
        self.send(neighbor, |codec, out| {
            Open { asn, hold_time: 0, router_id, capabilities }.encode(out);
            codec.keepalive(out);
        });
    }

    fn announce(&mut self, neighbor: u8, choice: u8, rest: &[u8]) {
        let first = (neighbor != 3).then_some(neighbor + 1);
        let asns = first.into_iter().chain(rest.iter().map(|byte| byte % 12));
        let as_path = AsPath::from_sequence(asns.map(|asn| Asn(asn.into())));
        let mut attributes = Attributes { as_path, ..Attributes::default() };
        if choice >= 192 {
            attributes.add_community(Community::GRACEFUL_SHUTDOWN);
        }
        let family = Family::of(&prefix(choice));
        let next_hop = match family {
            Family::Ipv4 => NextHopField::from(address(neighbor, 1 + choice / 128)),
            Family::Ipv6 => NextHopField { global: None, link_local: "fe80::2".parse().ok() },
        };
        self.send(neighbor, |codec, out| {
            _ = codec.announce(out, family, &attributes, next_hop, &[prefix(choice)])
        });
    }

    fn set_port(&mut self, neighbor: u8, up: bool) {
        self.kernel.set_port(port(neighbor, up));
        self.speaker.handle(self.now, Event::Port(port(neighbor, up)));
    }

    fn step(&mut self, step: u8, choice: u8, body: &[u8]) {
        let (neighbor, family) = (step % 4, Family::of(&prefix(choice)));
        match step / 4 % 16 {
            0..4 => self.announce(neighbor, choice, body),
            4 | 5 => {
                self.send(neighbor, |codec, out| _ = codec.withdraw(out, family, &[prefix(choice)]))
            }
            6 => self.send(neighbor, |codec, out| codec.end_of_rib(out, family)),
            7..10 => self.send(neighbor, |_, out| {
                let length = (19 + body.len() as u16).to_be_bytes();
                out.extend([&[0xff; 16][..], &length, &[choice], body].concat());
            }),
            10 => self.dial(neighbor),
            11 => self.open(neighbor, choice),
            12 => {
                if let Some(connection) = self.connections[usize::from(neighbor)].take() {
                    self.speaker
                        .handle(self.now, Event::Closed { connection, reason: String::new() });
                }
            }
            13 if choice == 0xff => {
                self.kernel.flush();
                self.speaker.handle(self.now, Event::KernelDisturbed(Audit::Everything));
            }
            13 => self.set_port(neighbor, choice % 2 == 0),
            _ => self.run_for(Duration::from_millis(u64::from(choice).pow(2) / 8)),
        }
    }

    fn run_for(&mut self, span: Duration) {
        let until = self.now + span;
        for _ in 0..10_000 {
            let mut busy = self.speaker.work(self.now);
            while let Some(action) = self.speaker.poll_action() {
                self.act(action);
                busy = true;
            }
            if !busy {
                let next = self.speaker.next_deadline().filter(|&next| next <= until);
                self.now = self.now.max(next.unwrap_or(until));
                if next.is_none() {
                    return;
                }
            }
        }
        panic!("the speaker never comes to rest");
    }

    fn act(&mut self, action: Action) {
        let listener = self.connections[usize::from(LISTENER)];
        match action {
            Action::Kernel(ops) => {
                self.speaker.handle(self.now, Event::KernelDone(self.kernel.apply(ops)))
            }
            Action::ReadNexthops => {
                let nexthops = self.kernel.snapshot(Audit::Nexthops).nexthops;
                self.speaker.handle(self.now, Event::KernelNexthops(nexthops))
            }
            Action::ReadRoutes => {
                let snapshot = self.kernel.snapshot(Audit::Everything);
                self.speaker.handle(self.now, Event::KernelRoutes(snapshot))
            }
            Action::Close(connection, _) => assert_ne!(Some(connection), listener),
            Action::Writable(connection) => loop {
                let bytes = self.speaker.transmit(self.now, connection).to_vec();
                if bytes.is_empty() {
                    break;
                }
                self.speaker.sent(self.now, connection, bytes.len());
                if Some(connection) == listener {
                    self.listen(&bytes);
                }
            },
            _ => {}
        }
    }

    fn listen(&mut self, mut bytes: &[u8]) {
        while let Some(message) = Codec::default().decode(&mut bytes).unwrap() {
            if let Message::Update(update) = message {
                assert_eq!(update.malformed, None);
                self.heard.retain(|prefix| !update.withdrawn.contains(prefix));
                self.heard.extend(update.announced.into_iter().flat_map(|(_, prefixes)| prefixes));
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (mut world, mut data) = (World::new(), data);
    (0..=LISTENER).for_each(|neighbor| world.open(neighbor, 0b0100_1110));
    while let [step, choice, length, rest @ ..] = data {
        let body;
        (body, data) = rest.split_at(rest.len().min(usize::from(*length)));
        world.step(*step, *choice, body);
    }
    world.run_for(Duration::from_secs(30));
    for prefix in world.heard.iter().filter(|&&it| it != CONFIG.aggregates[0].prefix) {
        assert!(
            !world.kernel.lookup(*prefix).is_empty(),
            "{prefix} is advertised but not forwarded"
        );
    }
    (0..LISTENER).for_each(|neighbor| world.set_port(neighbor, false));
    world.run_for(Duration::from_secs(30));
    assert_eq!(world.kernel.forward(address(LISTENER, 1), prefix(0).addr()), []);
    let left = world.kernel.snapshot(Audit::Everything);
    assert_eq!((left.nexthops, left.routes, world.heard), (vec![], Some(vec![]), BTreeSet::new()));
});
