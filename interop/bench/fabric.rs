//! Whole fabrics: a cold start (G), one withdrawal (H), idleness, and the cost of detours.

use std::thread;
use std::time::{Duration, Instant};

use fabric_core::types::Role;
use fabric_core::wire::Message;
use ipnet::IpNet;
use support::{Capture, Daemon, Node, Seen};

use crate::probe::Probe;
use crate::process::{await_rest, cpu};
use crate::results::{Figure, millis};
use crate::stage::{Flavor, Stage};

const SPINES: usize = 4;
const PREFIXES_A_LEAF: u32 = 100;

/// A fabric in which every leaf announces its own prefixes.
struct Fabric {
    stage: Stage,
    /// For each leaf, the prefixes of all the others.
    leaves: Vec<(Probe, Vec<IpNet>)>,
}

impl Fabric {
    fn new(daemon: Daemon, leaves: u32) -> Fabric {
        let mut stage = Stage::clos(daemon, Flavor::Ipv4, SPINES as u32, leaves);
        // Idleness compares only at the same timers.
        stage.adjust_all(|router| router.hold = 9);
        let of =
            |leaf: u32| Flavor::Ipv4.prefixes(leaf * PREFIXES_A_LEAF..(leaf + 1) * PREFIXES_A_LEAF);
        let leaves = (1..=leaves).map(|leaf| {
            let name = format!("leaf{leaf}");
            stage.router(&name).networks = of(leaf);
            let others = (1..=leaves).filter(|&other| other != leaf).flat_map(of).collect();
            (Probe::open(&stage.net.node(&name)), others)
        });
        Fabric { leaves: leaves.collect(), stage }
    }

    /// Starts all daemons at once, and returns the time until every leaf has full ECMP.
    fn start(&mut self) -> Duration {
        self.stage.configure();
        let start = Instant::now();
        let whole = thread::scope(|scope| {
            scope.spawn(|| self.stage.net.start());
            await_ecmp(&mut self.leaves)
        });
        await_rest(&self.stage.routers());
        whole - start
    }

    /// The UPDATEs between routers, and the CPU time of all, that a change sets off.
    fn cost(&mut self, change: impl FnOnce(&mut Fabric)) -> (Vec<Seen>, Duration) {
        let routers = self.stage.routers();
        let (capture, before) = (Capture::start(&routers), cpu(&routers));
        change(self);
        await_rest(&routers);
        let spent = cpu(&routers).saturating_sub(before);
        let between_routers =
            |seen: &Seen| matches!(seen.message, Message::Update(_)) && seen.port != "host";
        (capture.messages().into_iter().filter(between_routers).collect(), spent)
    }
}

fn await_ecmp(leaves: &mut [(Probe, Vec<IpNet>)]) -> Instant {
    let waits = thread::scope(|scope| {
        let wait = |(probe, others): &mut (Probe, Vec<IpNet>)| probe.await_width(others, SPINES);
        let threads: Vec<_> =
            leaves.iter_mut().map(|leaf| scope.spawn(move || wait(leaf))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a leaf has no ECMP")).max()
    });
    waits.expect("a fabric has leaves")
}

/// Of a 4x16 fabric: milliseconds to start; the UPDATEs that one withdrawal costs, and milliseconds
/// from the first to the last; and an idle router's milliseconds of CPU a minute.
pub fn start_and_withdraw(daemon: Daemon) -> [f64; 4] {
    const WITHDRAWALS: usize = 15;
    /// Three rounds of keepalives.
    const IDLE: Duration = Duration::from_secs(9);
    let mut fabric = Fabric::new(daemon, 16);
    let host = fabric.stage.add_neighbor_port("leaf1", "host", Role::Downlink);
    let started = fabric.start();

    let (host, routers) = (host.take(), fabric.stage.routers());
    let prefix = Flavor::Ipv4.prefixes(0..1);
    let withdrawals = [(); WITHDRAWALS].map(|()| {
        host.announce(&prefix);
        fabric.leaves[1..].iter_mut().for_each(|(probe, _)| _ = probe.await_width(&prefix, SPINES));
        await_rest(&routers);
        let (updates, _) = fabric.cost(|_| host.withdraw(&prefix));
        [updates.len() as f64, millis(updates[updates.len() - 1].at - updates[0].at)]
    });
    let [updates, spread] =
        [0, 1].map(|at| Figure::new(withdrawals.map(|it| it[at]).into()).median);

    let before = cpu(&routers);
    thread::sleep(IDLE);
    let idle = (cpu(&routers) - before).mul_f64(60.0 / IDLE.as_secs_f64() / routers.len() as f64);
    [millis(started), updates, spread, millis(idle)]
}

/// Of a 4x64 fabric: UPDATEs and milliseconds of CPU after a link fails, and the same after a spine
/// is stopped and started, with the detours among those UPDATEs.
pub fn detours(daemon: Daemon) -> [f64; 5] {
    let mut fabric = Fabric::new(daemon, 64);
    fabric.start();
    let [leaf, spine]: [Node; 2] = fabric.stage.net.nodes(["leaf1", "spine1"]);
    let (cut, cut_cpu) = fabric.cost(|_| leaf.cut("up1"));
    leaf.restore("up1");
    await_ecmp(&mut fabric.leaves);
    await_rest(&fabric.stage.routers());

    spine.stop();
    await_rest(&fabric.stage.routers());
    let (restart, restart_cpu) = fabric.cost(|fabric| {
        spine.start();
        await_ecmp(&mut fabric.leaves);
    });
    let detours = restart.iter().filter(|seen| match &seen.message {
        Message::Update(it) => seen.port == "up1" && it.attributes.as_path.asns().count() > 1,
        _ => false,
    });
    let detours = detours.count() as f64;
    [cut.len() as f64, millis(cut_cpu), restart.len() as f64, detours, millis(restart_cpu)]
}
