//! A spine with hundreds of neighbors.

use std::thread;
use std::time::{Duration, Instant};

use fabric_core::api;
use fabric_core::types::Role;
use support::{Daemon, Net, Node, Peer, expect_eq, must};

use crate::probe::Probe;
use crate::process::{await_rest, cpu, memory};
use crate::results::millis;
use crate::stage::{Flavor, Stage};

const PREFIXES_EACH: u32 = 10;

/// Milliseconds of CPU, and megabytes, for passing each neighbor's prefixes to all the others.
pub fn reflect(daemon: Daemon, neighbors: u32) -> [f64; 2] {
    let mut stage = Stage::new(daemon, Flavor::Ipv4);
    let spine = [stage.add_router("spine", 64_000)];
    let ports = (0..neighbors)
        .map(|down| stage.add_neighbor_port("spine", &format!("down{down}"), Role::Downlink));
    let ports: Vec<_> = ports.collect();
    stage.start();
    let leaves: Vec<_> = ports.iter().map(|port| port.take()).collect();
    let prefixes = Flavor::Ipv4.prefixes(0..neighbors * PREFIXES_EACH);
    await_rest(&spine);

    let before = cpu(&spine);
    for (leaf, own) in leaves.iter().zip(prefixes.chunks(PREFIXES_EACH as usize)) {
        leaf.announce(own);
    }
    Probe::open(&spine[0]).await_width(&prefixes, 1);
    await_rest(&spine);
    let figures = [millis(cpu(&spine) - before), memory(&spine[0])];
    for leaf in &leaves {
        // FRR also sends a neighbor's own prefixes back to it.
        expect_eq(|| leaf.routes().len() >= prefixes.len() - PREFIXES_EACH as usize, true);
    }
    assert!(!leaves.iter().any(Peer::is_closed), "a session has ended");
    figures
}

/// Two daemons joined by 512 unnumbered links with BFD at 3 x 100 ms: milliseconds until all
/// sessions are up, the percentage of a core that each then uses, and the sessions that ended.
pub fn many_links() -> [f64; 3] {
    const LINKS: usize = 512;
    const WATCHED: Duration = Duration::from_secs(5);
    let cables: Vec<_> = (1..=LINKS).map(|link| format!("spine:e{link} leaf:e{link}")).collect();
    let net = Net::cabled(&cables);
    let nodes = net.nodes(["spine", "leaf"]);
    for (node, (number, role)) in nodes.iter().zip([(1, "downlink"), (2, "uplink")]) {
        let config = format!(
            "asn: 6500{number}\nrouter_id: 10.0.0.{number}\nnetworks: [10.0.0.{number}/32]\n\
             max_paths: {LINKS}\nneighbors: [{{interface: e1-{LINKS}, role: {role}, bfd: true}}]"
        );
        must(node.configure(Daemon::OURS, &config));
    }
    let start = Instant::now();
    net.start();
    let up = Probe::open(&nodes[0]).await_width(&[support::parse("10.0.0.2/32")], LINKS);
    let with_bfd =
        |node: &Node| node.neighbors().iter().filter(|it| it.bfd == api::Bfd::Up).count();
    expect_eq(|| nodes.each_ref().map(with_bfd), [LINKS; 2]);

    let before = cpu(&nodes);
    thread::sleep(WATCHED);
    let share = (cpu(&nodes) - before).div_duration_f64(WATCHED) * 100.0 / 2.0;
    [millis(up - start), share, nodes.iter().map(Node::flaps).sum::<u64>() as f64]
}
