//! What fpmsyncd is sent for a table, and for each kind of failure, on a leaf of a 4x8 fabric.

use fabric_core::types::Role;
use support::{Context, Daemon, Fpmsyncd, Kind, Node, Release, must};

use crate::probe::Probe;
use crate::process::await_rest;
use crate::stage::{Flavor, Packing, Stage, send};

const SPINES: usize = 4;
const PREFIXES: u32 = 20_000;
const ORIGINS: u32 = 200;

pub const EVENTS: [(&str, &str); 7] = [
    ("table", "a table of 20,000"),
    ("far", "a far link fails"),
    ("far-return", "the far link returns"),
    ("near", "an uplink fails"),
    ("near-return", "the uplink returns"),
    ("session", "a spine's daemon stops"),
    ("gone", "the table is withdrawn"),
];

/// For each of [`EVENTS`], the messages and the kilobytes.
pub fn measure(daemon: Daemon, release: Release) -> [f64; 2 * EVENTS.len()] {
    let mut stage = Stage::clos(daemon, Flavor::Ipv4, SPINES as u32, 8);
    stage.adjust_all(|router| (router.flaps, router.announces_id) = (true, true));
    let rack = stage.add_neighbor_port("leaf8", "down1", Role::Downlink);
    let ([near, far, spine], routers) =
        (stage.net.nodes(["leaf1", "leaf8", "spine1"]), stage.routers());
    let fpmsyncd = Fpmsyncd::start(&near, release);
    stage.configure();
    start_with_fpm(&near, release);
    stage.net.start();
    await_rest(&routers);
    let (rack, prefixes) = (rack.take(), Flavor::Ipv4.prefixes(0..PREFIXES));

    let (mut probe, mut figures) = (Probe::open(&near), Vec::new());
    let mut count = |width: usize, event: &dyn Fn()| {
        await_rest(&routers);
        fpmsyncd.take_volume();
        event();
        probe.await_width(&prefixes, width);
        await_rest(&routers);
        if daemon.kind == Kind::Fabricbgpd {
            fpmsyncd.expect_like_kernel();
        }
        let sent = fpmsyncd.take_volume();
        figures.extend([sent.messages as f64, sent.bytes as f64 / 1e3]);
    };
    let packing = Packing::per_origin((PREFIXES / ORIGINS) as usize);
    count(SPINES, &|| send(&rack, packing.encode(&rack, &prefixes)));
    for node in [&far, &near] {
        count(SPINES - 1, &|| node.cut("up1"));
        count(SPINES, &|| node.restore("up1"));
    }
    count(SPINES - 1, &|| spine.stop());
    count(0, &|| rack.withdraw(&prefixes));
    figures.try_into().expect("each event is counted")
}

fn start_with_fpm(node: &Node, release: Release) {
    let daemon = node.daemon();
    if daemon.kind == Kind::Fabricbgpd {
        return node.start_with(&format!("{}{}\n", node.config(), release.setting()));
    }
    let no = if release == Release::WithGroups { "" } else { "no " };
    must(node.configure(
        daemon,
        &format!("{no}fpm use-next-hop-groups\nfpm address 127.0.0.1\n{}", node.config()),
    ));
    let launcher = must(daemon.locate("zebra"));
    let package = must(launcher.ancestors().nth(2).context("zebra is not in the lab's cache"));
    let module = package.join(format!(
        "root/usr/lib/{}-linux-gnu/frr/modules/dplane_fpm_nl.so",
        std::env::consts::ARCH
    ));
    must(node.start_frr(&["-M", &module.to_string_lossy()]));
}
