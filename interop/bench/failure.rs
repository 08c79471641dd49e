//! Packet loss when a link fails far from the sender, in a fabric of 8 leaves with 4 uplinks each.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use bytes::BytesMut;
use fabric_core::types::Role;
use fabric_core::wire::{Codec, Community};
use ipnet::IpNet;
use support::{Daemon, Flows, Node, PATIENCE, Peer, Report, Traffic, must, parse};

use crate::floor;
use crate::probe::Probe;
use crate::process::{await_rest, in_real_time};
use crate::results::millis;
use crate::stage::{Flavor, NeighborPort, OUTSIDE, Packing, Stage, send};

const SPINES: u32 = 4;

/// Between two packets. A quarter of them cross the failing link. More would take a good part of
/// a core from the daemons.
const INTERVAL: Duration = Duration::from_micros(100);

/// Of more prefixes, a random sample gets traffic.
const MOST_FLOWS: usize = 2000;

/// The fabric, and the link that fails in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cut {
    TwoTiers,
    /// In three tiers, an uplink of the far leaf or of its spine.
    LeafUplink,
    SpineUplink,
}

impl Cut {
    fn stage(self, daemon: Daemon, flavor: Flavor) -> Stage {
        match self {
            Cut::TwoTiers => Stage::clos(daemon, flavor, SPINES, 8),
            Cut::LeafUplink | Cut::SpineUplink => Stage::three_tiers(daemon, flavor, SPINES),
        }
    }

    /// The router whose port `up1` goes down.
    fn router(self) -> &'static str {
        if self == Cut::SpineUplink { "spine5" } else { "leaf8" }
    }
}

#[derive(Clone, Copy)]
pub struct Failure {
    pub cut: Cut,
    pub flavor: Flavor,
    pub prefixes: u32,
    pub origins: u32,
    /// Meanwhile a host on the sending leaf flaps other prefixes as fast as that leaf takes them.
    pub churn: bool,
    /// With `Some`, only the leaves run the daemon, and FRR is above them. These are the relays.
    pub under_frr: Option<&'static [&'static str]>,
}

impl Failure {
    pub const SMALL: Failure = Failure {
        cut: Cut::TwoTiers,
        flavor: Flavor::Ipv4,
        prefixes: 1000,
        origins: 1,
        churn: false,
        under_frr: None,
    };
    pub const LARGE: Failure = Failure { prefixes: 20_000, ..Failure::SMALL };

    /// For each cut: milliseconds from the first lost packet to the last, and the packets that
    /// were lost when the link came back.
    pub fn measure(self, daemon: Daemon, cuts: usize) -> Vec<[f64; 2]> {
        let (mut stage, [rack, host]) = self.stage(daemon);
        let ([near, far, outside], routers) = (self.nodes(&stage), stage.routers());
        stage.start_and_rest();

        let (rack, host) = (rack.take(), host.take());
        let prefixes = self.flavor.prefixes(0..self.prefixes);
        let packing = Packing::per_origin((self.prefixes / self.origins) as usize);
        send(&rack, packing.encode(&rack, &prefixes));
        let mut probe = Probe::open(&near);
        probe.await_width(&prefixes, SPINES as usize);
        await_rest(&routers);
        let flows = self.warm_flows(&near, &outside, &prefixes);

        let cut_and_restore = |_| {
            let cut = self.amid_churn(&host, || {
                loss_during(&near, &outside, &flows, |traffic| {
                    far.cut("up1");
                    // Asking the kernel takes CPU and its routing lock from the daemons.
                    must(traffic.wait_until_clean(PATIENCE));
                    probe.await_width(&prefixes, SPINES as usize - 1);
                })
            });
            await_rest(&routers);
            let restored = loss_during(&near, &outside, &flows, |_| {
                stage.restore(self.cut.router(), "up1");
                probe.await_width(&prefixes, SPINES as usize);
            });
            await_rest(&routers);
            [outage(&cut), restored.lost as f64]
        };
        (0..cuts).map(cut_and_restore).collect()
    }

    /// The same outage with no daemon: see `floor`.
    pub fn measure_floor(self) -> f64 {
        let (stage, [rack, _]) = self.stage(Daemon::OURS);
        let [near, far, outside] = self.nodes(&stage);
        let prefixes = self.flavor.prefixes(0..self.prefixes);
        let (routers, done) = (floor::install(&stage, rack.asn, &prefixes), AtomicBool::new(false));
        let cut = thread::scope(|scope| {
            for router in routers {
                scope.spawn(|| router.run(&done));
            }
            and_then_set(&done, || {
                let flows = self.warm_flows(&near, &outside, &prefixes);
                loss_during(&near, &outside, &flows, |traffic| {
                    far.cut("up1");
                    must(traffic.wait_until_clean(PATIENCE));
                })
            })
        });
        outage(&cut)
    }

    /// With the ports of the far rack and of a host on the sending leaf.
    fn stage(self, daemon: Daemon) -> (Stage, [NeighborPort; 2]) {
        let mut stage = self.cut.stage(daemon, self.flavor);
        stage.adjust_all(|router| (router.flaps, router.announces_id) = (true, true));
        self.under_frr.into_iter().for_each(|relays| stage.put_frr_above_leaves(relays, SPINES));
        let ports =
            ["leaf8", "leaf1"].map(|leaf| stage.add_neighbor_port(leaf, "down1", Role::Downlink));
        let [near, _, outside] = self.nodes(&stage);
        near.add_address("lo", self.source());
        outside.ip(&format!("route add local {} dev lo", self.flavor.everything()));
        (stage, ports)
    }

    /// The sender, the router that loses its link, and the receiver.
    fn nodes(self, stage: &Stage) -> [Node; 3] {
        stage.net.nodes(["leaf1", self.cut.router(), OUTSIDE])
    }

    fn source(self) -> IpAddr {
        parse(if self.flavor == Flavor::Ipv6 { "fd01::1" } else { "10.0.0.1" })
    }

    /// Sends a few of them first, which leaves the neighbor caches warm.
    fn warm_flows(self, from: &Node, to: &Node, prefixes: &[IpNet]) -> Flows {
        let flows = flows(self.source(), prefixes);
        let few = Flows { destinations: flows.destinations[..64].to_vec(), ..flows.clone() };
        must(must(Traffic::start(from, to, few)).wait_until_clean(PATIENCE));
        flows
    }

    fn amid_churn(self, host: &Peer, work: impl FnOnce() -> Report) -> Report {
        let done = AtomicBool::new(!self.churn);
        let prefixes = self.flavor.prefixes(500_000..510_000);
        // It goes no further than this leaf, or the whole machine would be measured.
        let mut attributes = host.attributes.clone();
        attributes.communities = [Community::NO_ADVERTISE].into();
        let (codec, family, mut flap) = (Codec::default(), self.flavor.family(), BytesMut::new());
        codec.announce(&mut flap, family, &attributes, host.next_hop, &prefixes).expect("it fits");
        codec.withdraw(&mut flap, family, &prefixes);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    send(host, flap.clone());
                }
            });
            and_then_set(&done, work)
        })
    }
}

/// Sets `done` even if the work panics, so that the threads that wait for it end.
fn and_then_set(done: &AtomicBool, work: impl FnOnce() -> Report) -> Report {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    done.store(true, Ordering::Relaxed);
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// In milliseconds. It began before the first lost packet and ended after the last, by half of the
/// mean gap between packets on that link each.
fn outage(report: &Report) -> f64 {
    millis(report.outage + INTERVAL * SPINES)
}

/// Flows to the prefixes, in an order unrelated to that in which a daemon repairs them.
fn flows(source: IpAddr, prefixes: &[IpNet]) -> Flows {
    let mut destinations: Vec<_> =
        prefixes.iter().filter_map(|prefix| prefix.hosts().nth(1)).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut destinations);
    destinations.truncate(MOST_FLOWS);
    Flows { source, destinations, source_ports: 64, interval: INTERVAL, repeat_after_race: false }
}

fn loss_during(from: &Node, to: &Node, flows: &Flows, change: impl FnOnce(&Traffic)) -> Report {
    let traffic = in_real_time(|| must(Traffic::start(from, to, flows.clone())));
    change(&traffic);
    must(traffic.stop())
}
