//! Reflectors and tenants, in fabrics that come from an intent.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fabric_core::types::Role;
use support::{Daemon, Kind, Net, Node, must};

use crate::process::{await_rest, cpu, memory};
use crate::results::millis;
use crate::stage::Flavor;

const SPINES: usize = 16;
const PREFIXES: u32 = 20_000;
/// An emulated processor needs minutes for FRR's share.
const PATIENCE: Duration = Duration::from_secs(1800);

pub fn kernel_has_vrfs() -> bool {
    Net::default()
        .add("probe")
        .run("ip", &["link", "add", "v", "type", "vrf", "table", "7"])
        .is_ok()
}

fn rewrite(node: &Node, from: &str, to: &str) {
    must(node.configure(node.daemon(), &node.config().replace(from, to)));
}

fn await_routes(node: &Node, command: &str, wanted: u32) {
    let start = Instant::now();
    while support::parse::<u32>(node.shell(&format!("{command} | wc -l")).trim()) < wanted {
        assert!(start.elapsed() < PATIENCE, "{} never gets its routes", node.name());
        sleep(start.elapsed() / 4);
    }
}

/// The kilobytes that a leaf receives at the start, from 16 spines and with the prefixes behind four
/// other leaves. And when a link of each of those fails, the UPDATEs that any leaf gets from reflectors.
fn start_and_cut(reflectors: &str) -> [f64; 2] {
    let prefixes =
        Vec::from_iter(Flavor::Ipv4.prefixes(0..PREFIXES).iter().map(ToString::to_string));
    let origins = (2..).zip(prefixes.chunks(PREFIXES as usize / 4));
    let nodes: String =
        origins.map(|(leaf, own)| format!("  leaf{leaf}: {{networks: {own:?}}}\n")).collect();
    let net = Net::planned(&format!(
        "name: t\nfamilies: ipv4\nspines: {SPINES}\nleaves: 5\n{reflectors}\nnodes:\n{nodes}"
    ));

    net.start();
    let leaves = Vec::from_iter((1..=5).map(|leaf| net.node(&format!("leaf{leaf}"))));
    net.expect_full_ecmp();
    await_routes(&leaves[0], "ip route show proto bgp", PREFIXES);
    await_rest(&net.all());
    let sockets = leaves[0].shell("ss --tcp --info --no-header");
    let bytes = sockets.split_whitespace().filter_map(|word| word.strip_prefix("bytes_received:"));
    let kilobytes = bytes.map(support::parse::<f64>).sum::<f64>() / 1e3;

    let reflected = || {
        let neighbors =
            leaves.iter().flat_map(Node::neighbors).filter(|it| it.role == Role::Reflector);
        neighbors.map(|it| it.counters.updates_received).sum::<u64>()
    };
    let before = reflected();
    (1..).zip(&leaves[1..]).for_each(|(port, leaf)| leaf.cut(&format!("up{port}")));
    await_rest(&net.all());
    [kilobytes, (reflected() - before) as f64]
}

/// Kilobytes without reflectors, with two, and with two but no ADD-PATH; and those UPDATEs.
pub fn reflection() -> [f64; 4] {
    let two = "reflectors: [spine1, spine2]";
    let [[plain, _], [reflected, updates], [bare, _]] =
        ["", two, &format!("{two}\nadd_path: false")].map(start_and_cut);
    [plain, reflected, bare, updates]
}

/// Two spines and two leaves that have all the tenants. `leaf1` runs `daemon`, and is returned once
/// it has installed what `leaf2` announces.
fn running(daemon: Daemon, tenants: u32, routes_each: u32) -> (Net, Node) {
    let name = if daemon.kind == Kind::Frr { "frr" } else { "fabricbgpd" };
    let tenant = |vni| {
        let ports = [1, 2]
            .map(|leaf| format!("{{at: 'leaf{leaf}:p{vni}', ip: 192.168.{leaf}.1/24}}"))
            .join(", ");
        format!("  t{vni}: {{vni: {vni}, ports: [{ports}]}}\n")
    };
    let all: String = (1..=tenants).map(tenant).collect();
    let net = Net::planned(&format!(
        "name: t\nfamilies: ipv4\nspines: 2\nleaves: 2\ntimers: {{hold: 900s}}\nnodes: {{leaf1: {{daemon: {name}}}}}\ntenants:\n{all}"
    ));
    let prefixes =
        Vec::from_iter(Flavor::Ipv4.prefixes(0..routes_each).iter().map(ToString::to_string));
    rewrite(&net.node("leaf2"), "    vni: ", &format!("    networks: {prefixes:?}\n    vni: "));
    net.start();
    let leaf = net.node("leaf1");
    await_routes(&leaf, "ip route show table all proto bgp", tenants * routes_each);
    net.expect_full_ecmp();
    await_rest(&net.all());
    (net, leaf)
}

/// Milliseconds of CPU from its start, and megabytes, of a leaf with 100 tenants of 1,000 routes.
pub fn tenants(daemon: Daemon) -> [f64; 2] {
    let (_net, leaf) = running(daemon, 100, 1000);
    [millis(cpu(std::slice::from_ref(&leaf))), memory(&leaf)]
}

/// The kernel operations that a far link's failure costs a leaf, with one tenant and with 100.
pub fn far_failure() -> [f64; 2] {
    [1, 100].map(|tenants| {
        let (net, leaf) = running(Daemon::OURS, tenants, 10);
        let before = leaf.status().kernel.operations;
        net.node("leaf2").cut("up1");
        leaf.expect_route("10.64.1.0/24", &["up2"]);
        await_rest(&net.all());
        (leaf.status().kernel.operations - before) as f64
    })
}
