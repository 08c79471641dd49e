//! `fabric-gen lab demo`: bring a fabric up, show it, fail it under traffic, and clean up.

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::fabric::{gateway_pairs, rack_pairs};
use super::{Flows, Kind, Lab, Node, Traffic, wait_for};
use crate::model::{self, Fabric, Far, HostChoice};

const PATIENCE: Duration = Duration::from_secs(60);
/// How long the traffic runs before the cut, and after the repair.
const STEADY: Duration = Duration::from_millis(500);

pub fn run(fabric: &Fabric, out: &mut impl Write) -> Result<()> {
    let mut pairs = rack_pairs(fabric);
    let (from, nearest) =
        pairs.next().context("the demo needs two leaves to send traffic between")?;
    let to =
        pairs.take_while(|pair| pair.0.name == from.name).last().map_or(nearest, |pair| pair.1);
    let (nodes, cables) = super::intended::size(fabric, HostChoice::default());
    writeln!(out, "== Building {}: {nodes} nodes and {cables} cables", fabric.name)?;
    let mut lab = Lab::new()?;
    lab.add_fabric(fabric)?;
    let start = Instant::now();
    lab.start()?;
    wait_for(PATIENCE, || lab.check_ecmp(fabric))?;
    writeln!(out, "Every leaf has full ECMP {:.2?} after the daemons started.", start.elapsed())?;

    let far_ends = from.ports.iter().filter_map(|port| match port.far {
        Far::Node(end) => Some(&fabric.nodes[end.node]),
        _ => None,
    });
    for node in far_ends.take(1).chain([from]) {
        writeln!(out, "\n== Sessions of {}", node.name)?;
        write!(out, "{}", sessions(lab.node(&node.name)?)?)?;
    }

    writeln!(out, "\n== Routes to the other racks in the kernel of {}", from.name)?;
    let routes = lab.node(&from.name)?.routes()?;
    for rack in fabric.nodes.iter().flat_map(|node| &node.racks) {
        let Some(route) = routes.get(rack).filter(|_| !from.racks.contains(rack)) else { continue };
        let hops: Vec<_> = route.hops.iter().map(ToString::to_string).collect();
        writeln!(out, "{:<22} {}", rack.to_string(), hops.join(", "))?;
    }

    writeln!(out, "\n== Pinging between all racks")?;
    let pings = wait_for(PATIENCE, || lab.ping_racks(fabric))?;
    let families: Vec<_> =
        fabric.families.iter().map(|family| family.to_string().replace("ip", "IP")).collect();
    writeln!(out, "All {pings} pings were answered, in {}.", families.join(" and "))?;

    if let pings @ 1.. = wait_for(PATIENCE, || lab.ping_hosts(fabric))? {
        writeln!(out, "So were {pings} from NIC to NIC.")?;
    }

    cut_under_traffic(&lab, from, to, out)?;
    drop(lab);
    Ok(writeln!(out, "\n== Cleaned up")?)
}

fn sessions(node: &Node) -> Result<String> {
    match node.daemon().kind {
        Kind::Frr => node.run("vtysh", &["-c", "show bgp summary"]),
        Kind::Bird => node.run("birdc", &["show", "protocols"]),
        _ => node.run("fabricctl", &["neighbors"]),
    }
}

/// Cuts a link at the receiving end, which the sender can learn of only through BGP.
fn cut_under_traffic(
    lab: &Lab,
    from: &model::Node,
    to: &model::Node,
    out: &mut impl Write,
) -> Result<()> {
    let (sender, receiver) = (lab.node(&from.name)?, lab.node(&to.name)?);
    let (source, destination) = gateway_pairs(from, to).next().context("a rack has no address")?;
    let interval = Duration::from_micros(100);
    let flows = Flows { interval, ..Flows::new(source, destination) };
    writeln!(
        out,
        "\n== Sending {} UDP flows from {} to {}, a packet every {interval:?}",
        flows.source_ports, from.name, to.name
    )?;
    let spread = Traffic::start(sender, receiver, flows.clone())?.stop()?.flows_by_port;
    for (port, flows) in &spread {
        writeln!(out, "{flows} flows arrive on {}:{port}", to.name)?;
    }
    let Some(port) = spread.keys().next().filter(|_| spread.len() > 1) else {
        return Ok(writeln!(out, "There is no second path, so no link can be cut.")?);
    };

    writeln!(out, "\n== Cutting {}:{port} under that traffic", to.name)?;
    let traffic = Traffic::start(sender, receiver, flows)?;
    thread::sleep(STEADY);
    receiver.cut(port)?;
    traffic.wait_until_clean(PATIENCE)?;
    thread::sleep(STEADY);
    Ok(writeln!(out, "All flows arrive again. The fabric {}.", traffic.stop()?)?)
}
