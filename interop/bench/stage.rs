//! Builds the networks that are measured: routers of one daemon, and scripted neighbors.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use bytes::BytesMut;
use fabric_core::types::{Asn, Family, PerFamily, Role};
use fabric_core::wire::{AsPath, Attributes, Codec};
use ipnet::IpNet;
use support::{Daemon, Net, Node, Peer, must, open};

use crate::process::await_rest;
use crate::router::{Router, SCRIPTED, Session};

/// The node in which all scripted neighbors live.
pub const OUTSIDE: &str = "outside";

const FIRST_ORIGIN: u32 = 100_000;

/// What the links and prefixes are made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Ipv4,
    Ipv6,
    /// IPv4 prefixes over link-local IPv6 addresses. They are fixed, as Debian's BIRD finds none.
    Unnumbered,
}

impl Flavor {
    pub fn family(self) -> Family {
        if self == Flavor::Ipv6 { Family::Ipv6 } else { Family::Ipv4 }
    }

    /// Distinct /24s or /48s, all within [`Flavor::everything`].
    pub fn prefixes(self, numbers: Range<u32>) -> Vec<IpNet> {
        let prefix = |number: u32| match self.family() {
            Family::Ipv4 => IpNet::new_assert(Ipv4Addr::from(32 << 24 | number << 8).into(), 24),
            Family::Ipv6 => IpNet::new_assert(
                Ipv6Addr::from(0x2400 << 112 | u128::from(number) << 80).into(),
                48,
            ),
        };
        numbers.map(prefix).collect()
    }

    pub fn everything(self) -> &'static str {
        if self == Flavor::Ipv6 { "2400::/16" } else { "32.0.0.0/3" }
    }

    fn end(self, link: u16, side: u16) -> IpNet {
        let v6 = |first| Ipv6Addr::new(first, 0, 0, 0, 0, 0, link, 2 + side).into();
        let v4 = Ipv4Addr::from(0x0a80_0000 + u32::from(link) * 2 + u32::from(side));
        match self {
            Flavor::Ipv4 => IpNet::new_assert(v4.into(), 31),
            Flavor::Ipv6 => IpNet::new_assert(v6(0xfd00), 127),
            Flavor::Unnumbered => IpNet::new_assert(v6(0xfe80), 64),
        }
    }
}

pub struct Stage {
    pub net: Net,
    pub flavor: Flavor,
    daemon: Daemon,
    routers: BTreeMap<String, Router>,
    links: u16,
}

/// Where a scripted neighbor joins.
pub struct NeighborPort {
    outside: Node,
    dial: String,
    pub asn: u32,
    family: Family,
}

impl Stage {
    pub fn new(daemon: Daemon, flavor: Flavor) -> Stage {
        let mut stage =
            Stage { net: Net::default(), flavor, daemon, routers: BTreeMap::new(), links: 0 };
        stage.add_node(OUTSIDE);
        stage
    }

    /// Every leaf has a port `upN` to spine N.
    pub fn clos(daemon: Daemon, flavor: Flavor, spines: u32, leaves: u32) -> Stage {
        let mut stage = Stage::new(daemon, flavor);
        (1..=spines)
            .for_each(|spine| _ = stage.add_router(&format!("spine{spine}"), 64_000 + spine));
        for leaf in 1..=leaves {
            let name = format!("leaf{leaf}");
            stage.add_router(&name, 65_000 + leaf);
            for spine in 1..=spines {
                let upper = format!("spine{spine}");
                stage.join((&name, &format!("up{spine}")), (&upper, &format!("down{leaf}")));
            }
        }
        stage
    }

    /// Two pods of four leaves, in planes of one super-spine and one spine a pod. The leaves are
    /// numbered through, and pod 2 has the spines from `planes + 1` on.
    pub fn three_tiers(daemon: Daemon, flavor: Flavor, planes: u32) -> Stage {
        let mut stage = Stage::new(daemon, flavor);
        (1..=8).for_each(|leaf| _ = stage.add_router(&format!("leaf{leaf}"), 65_000 + leaf));
        for plane in 1..=planes {
            let top = format!("super{plane}");
            stage.add_router(&top, 63_000 + plane);
            for pod in 0..2 {
                let spine = format!("spine{}", pod * planes + plane);
                stage.add_router(&spine, 64_000 + pod * planes + plane);
                stage.join((&spine, "up1"), (&top, &format!("down{}", pod + 1)));
                for leaf in pod * 4 + 1..=pod * 4 + 4 {
                    let (name, up) = (format!("leaf{leaf}"), format!("up{plane}"));
                    stage.join((&name, &up), (&spine, &format!("down{leaf}")));
                }
            }
        }
        stage
    }

    /// Cables a router's uplink to another's downlink, each given by its name and port.
    fn join(&mut self, lower: (&str, &str), upper: (&str, &str)) {
        let [low, high] = self.cable([lower, upper]);
        let [lower_asn, upper_asn] = [lower.0, upper.0].map(|name| self.router(name).asn);
        self.add_session(lower.0, lower.1, Role::Uplink, [low, high], upper_asn);
        self.add_session(upper.0, upper.1, Role::Downlink, [high, low], lower_asn);
    }

    pub fn add_router(&mut self, name: &str, asn: u32) -> Node {
        self.routers.insert(name.into(), Router::new(asn, self.flavor.family()));
        self.add_node(name)
    }

    pub fn router(&mut self, name: &str) -> &mut Router {
        self.routers.get_mut(name).expect(name)
    }

    pub fn adjust_all(&mut self, adjust: fn(&mut Router)) {
        self.routers.values_mut().for_each(adjust);
    }

    pub fn configs(&self) -> impl Iterator<Item = (&str, &Router)> {
        self.routers.iter().map(|(name, router)| (name.as_str(), router))
    }

    pub fn routers(&self) -> Vec<Node> {
        self.routers.keys().map(|name| self.net.node(name)).collect()
    }

    /// Cables a scripted neighbor to a router's port.
    pub fn add_neighbor_port(&mut self, router: &str, port: &str, role: Role) -> NeighborPort {
        let (asn, far_port) = (SCRIPTED.start + u32::from(self.links), format!("to{}", self.links));
        let ends = self.cable([(router, port), (OUTSIDE, &far_port)]);
        self.add_session(router, port, role, ends, asn);
        let scope = if self.flavor == Flavor::Unnumbered { &format!("%{far_port}") } else { "" };
        let (outside, family) = (self.net.node(OUTSIDE), self.flavor.family());
        NeighborPort { outside, dial: format!("{}{scope}", ends[0]), asn, family }
    }

    /// Has all but the leaves run FRR 10, with these leaves as relays. A pod has `planes` spines.
    pub fn put_frr_above_leaves(&mut self, relays: &[&str], planes: u32) {
        let ids =
            BTreeMap::from_iter(self.routers.iter().map(|(name, it)| (name.clone(), it.id())));
        let of_leaves = || ids.iter().filter(|(name, _)| name.starts_with("leaf"));
        for (name, router) in &mut self.routers {
            if !name.starts_with("leaf") {
                router.daemon = Some(Daemon::FRR10);
                continue;
            } else if relays.is_empty() {
                continue;
            }
            self.net.node(name).add_address("lo", format!("{}/32", router.id()));
            let is_relay = |name: &str| relays.contains(&name);
            for (far, id) in
                of_leaves().filter(|(far, _)| *far != name && (is_relay(far) || is_relay(name)))
            {
                let role = if is_relay(far) { Role::Reflector } else { Role::Client };
                router
                    .more
                    .push(format!("  - {{address: {id}, role: {role}, families: link-state}}"));
            }
            router.more.extend([format!("relay: {}", is_relay(name)), "far_links:".into()]);
            for (spine, id) in &ids {
                if let Some(number) = spine.strip_prefix("spine").map(support::parse::<u32>) {
                    router.more.push(format!("  {id}: up{}", (number - 1) % planes + 1));
                }
            }
        }
    }

    /// Writes the configs. [`Net::start`] then starts the daemons.
    pub fn configure(&self) {
        for (name, router) in &self.routers {
            let daemon = router.daemon.unwrap_or(self.daemon);
            must(self.net.node(name).configure(daemon, &router.config(daemon)));
        }
    }

    pub fn start(&self) {
        self.configure();
        self.net.start();
    }

    /// FRR answers while it is still reading its config, and then resets those sessions. A router
    /// that keeps dialling hundreds of absent neighbors never rests, so this is not for it.
    pub fn start_and_rest(&self) {
        self.start();
        await_rest(&self.routers());
    }

    fn add_node(&mut self, name: &str) -> Node {
        let node = self.net.add(name);
        // An automatic link-local address could be picked as source in place of the fixed one.
        if self.flavor == Flavor::Unnumbered {
            must(node.sysctl("net.ipv6.conf.default.addr_gen_mode", "1"));
        }
        node
    }

    fn cable(&mut self, ends: [(&str, &str); 2]) -> [IpAddr; 2] {
        let [a, b] = ends.map(|(node, port)| format!("{node}:{port}"));
        must(self.net.lab.cable(&a, &b));
        self.links += 1;
        [0, 1].map(|side| {
            let ((node, port), address) =
                (ends[usize::from(side)], self.flavor.end(self.links, side));
            self.net
                .node(node)
                .ip(&format!("link set dev {port} up\naddress add {address} dev {port}"));
            address.addr()
        })
    }

    fn add_session(
        &mut self,
        router: &str,
        port: &str,
        role: Role,
        ends: [IpAddr; 2],
        remote_asn: u32,
    ) {
        let [local, remote] = ends;
        self.router(router).sessions.push(Session {
            port: port.into(),
            role,
            local,
            remote,
            remote_asn,
        });
    }

    /// Brings a port back up. The kernel has dropped its link-local address, and no other.
    pub fn restore(&mut self, router: &str, port: &str) {
        let node = self.net.node(router);
        let mut sessions = self.router(router).sessions.iter();
        let fixed = sessions.find(|session| session.port == port && session.is_link_local());
        fixed.inspect(|session| node.add_address(port, format!("{}/64", session.local)));
        node.restore(port);
    }
}

impl NeighborPort {
    /// Opens the session, and says at once that it has no routes yet.
    pub fn take(&self) -> Peer {
        let mut open = open(self.asn);
        open.capabilities.families = PerFamily::from_fn(|family| family == self.family);
        let peer = Peer::dial(&self.outside, &self.dial, &open);
        peer.end_of_rib();
        peer
    }
}

/// How a table is cut into origins and UPDATEs.
#[derive(Clone, Copy)]
pub struct Packing {
    pub per_origin: usize,
    pub per_update: usize,
}

impl Packing {
    pub const fn per_origin(per_origin: usize) -> Packing {
        Packing { per_origin, per_update: per_origin }
    }

    /// The UPDATEs that announce `prefixes`, made beforehand so that sending costs next to nothing.
    pub fn encode(self, peer: &Peer, prefixes: &[IpNet]) -> BytesMut {
        let mut bytes = BytesMut::new();
        for (prefixes, origin) in prefixes.chunks(self.per_origin).zip(FIRST_ORIGIN..) {
            let path: Vec<_> = peer.attributes.as_path.asns().chain([Asn(origin)]).collect();
            let attributes =
                Attributes { as_path: AsPath::from_sequence(path), ..peer.attributes.clone() };
            for prefixes in prefixes.chunks(self.per_update) {
                let family = Family::of(&prefixes[0]);
                let encoded = Codec::default().announce(
                    &mut bytes,
                    family,
                    &attributes,
                    peer.next_hop,
                    prefixes,
                );
                encoded.expect("two ASNs fit a message");
            }
        }
        bytes
    }
}

pub fn send(peer: &Peer, bytes: BytesMut) {
    peer.send(|_, out| *out = bytes);
}
