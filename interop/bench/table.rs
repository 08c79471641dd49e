//! One router takes a large table from its uplinks, and then loses one of them.

use std::thread;
use std::time::Instant;

use fabric_core::fib::backend::{KernelRoute, Mode, NexthopId, Op, Place, Target};
use fabric_core::nexthop::Gateway;
use fabric_core::types::{IfIndex, Role};
use fabricbgpd::dataplane::netlink::Writer;
use fabricbgpd::linux::netlink::{Heard, Netlink, route};
use support::{Daemon, Net, Peer, expect_eq, must};

use crate::probe::Probe;
use crate::process::{await_rest, cpu, in_real_time, memory};
use crate::results::millis;
use crate::stage::{Flavor, Packing, Stage, send};

#[derive(Clone, Copy)]
pub struct Table {
    pub flavor: Flavor,
    pub uplinks: usize,
    pub prefixes: u32,
    pub packing: Packing,
}

impl Table {
    pub const USUAL: Table = Table {
        flavor: Flavor::Ipv4,
        uplinks: 8,
        prefixes: 100_000,
        packing: Packing::per_origin(100),
    };
    /// Like the Internet's at a border, in that each prefix has an AS path of its own.
    pub const BORDER: Table =
        Table { uplinks: 2, prefixes: 300_000, packing: Packing::per_origin(1), ..Table::USUAL };

    /// Milliseconds into the kernel, milliseconds of CPU, megabytes, and milliseconds until the
    /// kernel avoids a lost uplink.
    pub fn measure(self, daemon: Daemon) -> [f64; 4] {
        let mut stage = Stage::new(daemon, self.flavor);
        let leaf = [stage.add_router("leaf", 65_000)];
        let ports = (1..=self.uplinks)
            .map(|up| stage.add_neighbor_port("leaf", &format!("up{up}"), Role::Uplink));
        let ports: Vec<_> = ports.collect();
        let below = stage.add_neighbor_port("leaf", "down1", Role::Downlink);
        stage.start_and_rest();
        let mut uplinks: Vec<_> = ports.iter().map(|port| port.take()).collect();
        let listener = below.take();
        let prefixes = self.flavor.prefixes(0..self.prefixes);
        let tables: Vec<_> =
            uplinks.iter().map(|peer| self.packing.encode(peer, &prefixes)).collect();
        let mut probe = Probe::open(&leaf[0]);
        await_rest(&leaf);

        let (cpu_before, start) = (cpu(&leaf), Instant::now());
        let loaded = thread::scope(|scope| {
            for (peer, table) in uplinks.iter().zip(tables) {
                scope.spawn(move || send(peer, table));
            }
            probe.await_width(&prefixes, self.uplinks)
        });
        await_rest(&leaf);
        expect_eq(|| listener.routes().len(), prefixes.len());
        let (cpu, memory) = (cpu(&leaf) - cpu_before, memory(&leaf[0]));
        assert!(!uplinks.iter().chain([&listener]).any(Peer::is_closed), "a session has ended");

        // The first has the lowest router id, so its paths are the ones that were advertised.
        let lost = uplinks.remove(0);
        let repair = in_real_time(|| {
            let start = Instant::now();
            drop(lost);
            probe.await_width(&prefixes, self.uplinks - 1) - start
        });
        [millis(loaded - start), millis(cpu), memory, millis(repair)]
    }

    /// The floor under C: milliseconds for the kernel to take the same routes on one ready group,
    /// from batches that are already encoded.
    pub fn bare_writer(self) -> f64 {
        let net = Net::cabled(&["leaf:up1 spine:down1"]);
        let leaf = net.node("leaf");
        leaf.add_address("up1", "10.128.0.0/24");
        let (group, protocol, mode) = (NexthopId(100), 186, Mode::Create);
        let prefixes = self.flavor.prefixes(0..self.prefixes);
        let batches = prefixes.chunks(128).map(|prefixes| {
            let (mut batch, place) = (Vec::new(), Place { table: 254, metric: 20, protocol });
            for &prefix in prefixes {
                let target = Target::Nexthop(group);
                route::put(&mut batch, KernelRoute { prefix, place, target, source: None }, mode);
            }
            batch
        });
        let batches: Vec<_> = batches.collect();

        must(leaf.enter(|| {
            let port = IfIndex(nix::net::if_::if_nametoindex("up1")?);
            let members: Box<[_]> = (1..=self.uplinks as u32).map(NexthopId).collect();
            let gateways = members.iter().map(|&id| {
                let gateway = Gateway { port, address: [10, 128, 0, id.0 as u8].into() };
                Op::Gateway { id, gateway, protocol, mode }
            });
            let mut ops: Vec<_> = gateways.collect();
            ops.push(Op::Group { id: group, members, spread: Default::default(), protocol, mode });
            assert_eq!(Writer::open()?.apply(&ops)?, []);

            let (mut netlink, start) = (Netlink::open()?, Instant::now());
            batches.iter().try_for_each(|batch| netlink.send(batch))?;
            let taken = start.elapsed();
            assert_eq!(netlink.take(|_| {})?, Heard::Nothing, "the kernel has refused a route");
            Ok(millis(taken))
        }))
    }
}
