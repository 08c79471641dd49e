//! A lab made from an intent, with the very configs and set-up scripts that `build` writes.

use std::fs;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Cable, Daemon, Kind, Lab, Node, shortest_paths};
use crate::model::{self, End, Fabric, State, Tier};
use crate::output::{FRR_KEYS_SCRIPT, Renderer};
use crate::parallel;

/// Each node costs a daemon and four descriptors, and each cable two veths.
const MAX_NODES: usize = 1000;

impl From<model::Daemon> for Daemon {
    fn from(daemon: model::Daemon) -> Daemon {
        Daemon::any(match daemon {
            model::Daemon::Fabricbgpd => Kind::Fabricbgpd,
            model::Daemon::Frr => Kind::Frr,
            model::Daemon::Bird => Kind::Bird,
        })
    }
}

impl Lab {
    /// Adds the fabric's nodes and cables that the lab does not have yet, and sets up and
    /// configures those nodes, which it returns. Starts no daemon.
    pub fn add_fabric(&mut self, fabric: &Fabric) -> Result<Vec<Arc<Node>>> {
        let size = fabric.nodes.len();
        ensure!(size <= MAX_NODES, "a lab holds {MAX_NODES} nodes, not {size}: use `simulate`");
        let renderer = Renderer::new(fabric)?;
        let mut added = Vec::new();
        for (id, planned) in fabric.nodes.iter().enumerate() {
            if self.node(&planned.name).is_err() {
                let node = self.add_node(&planned.name)?;
                node.configure(planned.daemon.into(), &renderer.config(id)?)?;
                fs::write(node.dir().join("setup.sh"), renderer.node_file(id, "setup.sh")?)?;
                if let Some(script) = renderer.frr_keys_script(id)? {
                    fs::write(node.dir().join(FRR_KEYS_SCRIPT), script)?;
                }
                added.push(node);
            }
        }
        for link in &fabric.links {
            let ends = [link.a, link.b].map(|end| fabric.label(end));
            if !self.planned_cables.contains(&ends) {
                self.cable(&ends[0], &ends[1])?;
                self.planned_cables.insert(ends);
            }
        }
        let set_up = |index: usize| added[index].run("sh", &["/run/setup.sh"]);
        parallel::map(added.len(), rayon::current_num_threads(), set_up)
            .into_iter()
            .try_for_each(|it| it.map(drop))?;
        Ok(added)
    }

    /// Checks that each rack's kernel reaches each other rack over all its shortest paths.
    pub fn check_ecmp(&self, fabric: &Fabric) -> Result<()> {
        let end = |end: End| (fabric.nodes[end.node].name.as_str(), fabric.port(end).name.as_str());
        let cables: Vec<Cable> =
            fabric.links.iter().map(|link| [link.a, link.b].map(end)).collect();
        let no_transit = |node: &&model::Node| {
            matches!(node.tier, Tier::Host | Tier::External) || node.state != State::Live
        };
        let avoided: Vec<_> = fabric.nodes.iter().filter(no_transit).map(|n| &*n.name).collect();
        let search = |rack| shortest_paths(&cables, rack, |node| !avoided.contains(&node));
        let paths: Vec<_> = racks(fabric).map(|rack| (rack, search(&rack.name))).collect();
        for from in racks(fabric) {
            let routes = self.node(&from.name)?.routes()?;
            for (to, paths) in &paths {
                let Some(wanted) = paths.get(from.name.as_str()) else { continue };
                for rack in &to.racks {
                    // A summary may stand in for the rack, but an external default may not.
                    let mut covers = std::iter::successors(Some(*rack), |net| net.supernet());
                    let route =
                        covers.find_map(|net| routes.get(&net).filter(|_| net.prefix_len() > 0));
                    let ports = route.map(|route| route.ports()).unwrap_or_default();
                    let name = &from.name;
                    ensure!(ports == *wanted, "{name} reaches {rack} by {ports:?}, not {wanted:?}");
                }
            }
        }
        Ok(())
    }

    /// Pings from each rack to each other rack of its plane, in each family. Returns how often.
    pub fn ping_racks(&self, fabric: &Fabric) -> Result<usize> {
        let mut pings = 0;
        for (from, to) in rack_pairs(fabric) {
            for (source, destination) in gateway_pairs(from, to) {
                self.node(&from.name)?.ping(source, destination)?;
                pings += 1;
            }
        }
        Ok(pings)
    }
}

fn racks(fabric: &Fabric) -> impl Iterator<Item = &model::Node> {
    fabric.nodes.iter().filter(|node| !node.racks.is_empty())
}

pub(super) fn rack_pairs(fabric: &Fabric) -> impl Iterator<Item = (&model::Node, &model::Node)> {
    let pairs = racks(fabric).flat_map(|from| racks(fabric).map(move |to| (from, to)));
    pairs.filter(|(from, to)| from.name != to.name && from.place.plane == to.place.plane)
}

/// A source and a destination in each family.
pub(super) fn gateway_pairs(
    from: &model::Node,
    to: &model::Node,
) -> impl Iterator<Item = (IpAddr, IpAddr)> {
    from.gateways().zip(to.gateways()).map(|(from, to)| (from.addr(), to.addr()))
}
