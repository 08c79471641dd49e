//! What must hold of the whole fabric once the overrides are in: nothing is used twice, and no
//! node is asked for something that its daemon lacks.

use std::collections::{HashMap, HashSet};

use fabric_core::settings::MAX_NEIGHBORS;
use fabricbgpd::yaml::Problem;
use ipnet::IpNet;

use super::pools::is_routable;
use super::{Checked, Planner};
use crate::model::{Daemon, Far, HostChoice, Node, NodeId, Role, Tier};

/// The set-up script owns these.
pub(super) const RESERVED_PORTS: [&str; 4] = ["lo", "rack", "all", "default"];

impl Planner<'_> {
    pub(super) fn check(&mut self) -> Checked<()> {
        if self.fabric.nodes.is_empty() {
            return Err(Problem::new("every node is absent"));
        }
        for id in 0..self.fabric.nodes.len() {
            self.check_ports(id)?;
            self.check_daemon(id)?;
        }
        self.check_asns()?;
        self.check_router_ids()?;
        self.check_addresses()?;
        self.check_management()?;
        self.check_links()
    }

    fn check_management(&self) -> Checked<()> {
        let (fabric, mut seen) = (&self.fabric, HashMap::new());
        for machine in fabric.machines(HostChoice::All) {
            let Some(address) = fabric.management_of(machine) else { continue };
            if let Some(other) = seen.insert(address, machine) {
                let [a, b] = [other, machine].map(|it| fabric.name_of(it));
                return Err(Problem::new(format!(
                    "{a} and {b} both have the `management` address {address}"
                )));
            }
        }
        // A setting for the whole fabric is not meant for hosts that have no such address.
        let lacks_address = |(node, _): &(&Node, _)| {
            node.daemon == Daemon::Fabricbgpd
                && node.is_switch()
                && node.settings.metrics_port.is_some()
                && node.management.is_none()
        };
        match fabric.nodes.iter().zip(&self.chosen).find(lacks_address) {
            Some((node, chosen)) => Err(Problem {
                line: chosen.layer.metrics.and_then(|metrics| metrics.line),
                cause: format!(
                    "`metrics` are served on the `management` address, and {} has none",
                    node.name
                ),
            }),
            None => Ok(()),
        }
    }

    fn check_ports(&self, id: NodeId) -> Checked<()> {
        let (node, moved) = (&self.fabric.nodes[id], &self.chosen[id].moved_ports);
        let mut seen = HashSet::from(RESERVED_PORTS);
        for port in &node.ports {
            if !seen.insert(&port.name) {
                let written = moved.values().filter(|(_, to)| *to == port.name);
                let fault = match RESERVED_PORTS.contains(&port.name.as_str()) {
                    true => "is not a name that a port can have",
                    false => "would have two cables",
                };
                return Err(Problem {
                    line: written.filter_map(|(at, _)| at.line).min(),
                    cause: format!("{}:{} {fault}", node.name, port.name),
                });
            }
        }
        let idle =
            moved.iter().filter(|(planned, _)| !self.chosen[id].moves_made.contains(*planned));
        match idle.min_by_key(|(planned, _)| **planned) {
            Some((planned, (at, _))) if self.fabric.absent.is_empty() => {
                Err(at.problem(format!("{} has no cable on {planned} to move", node.name)))
            }
            _ => Ok(()),
        }
    }

    fn check_daemon(&self, id: NodeId) -> Checked<()> {
        let (node, layer) = (&self.fabric.nodes[id], self.chosen[id].layer);
        let sessions = self.fabric.sessions(id);
        let paths = node
            .ports
            .iter()
            .filter(|port| matches!(port.role, Role::Uplink | Role::Global))
            .count();
        let peer = node.daemon != Daemon::Fabricbgpd;
        let lack = if sessions.len() > MAX_NEIGHBORS {
            format!("cannot have {} sessions: the limit is {MAX_NEIGHBORS}", sessions.len())
        } else if paths > node.daemon.max_paths() {
            format!(
                "cannot spread traffic over {paths} uplinks: the limit is {}",
                node.daemon.max_paths()
            )
        } else if node.daemon == Daemon::Bird && !self.fabric.key_files(id).is_empty() {
            "cannot read an MD5 key from a file (`md5_key_file`)".into()
        } else if peer && node.settings.detours == Some(true) {
            "has no detours (`detours: true`)".into()
        } else if node.daemon == Daemon::Bird && !node.summaries.is_empty() {
            "cannot withdraw a summary when its last rack goes (`summaries`)".into()
        } else {
            return Ok(());
        };
        Err(Problem {
            line: layer.daemon.and_then(|daemon| daemon.line),
            cause: format!("{} runs {}, which {lack}", node.name, node.daemon),
        })
    }

    /// Only switches that never need each other's routes to reach a rack may share an ASN.
    fn check_asns(&self) -> Checked<()> {
        let mut first_with = HashMap::new();
        for (id, node) in self.fabric.nodes.iter().enumerate() {
            let first = *first_with.entry((node.place.plane, node.asn)).or_insert(id);
            let other = &self.fabric.nodes[first];
            let side_by_side = node.tier > Tier::Leaf
                && (node.tier, node.place.pod) == (other.tier, other.place.pod);
            if first != id && !side_by_side {
                return Err(self.asn_clash(first, id, "so each would drop the other's routes"));
            }
        }
        let asns: HashMap<_, _> = self.fabric.nodes.iter().map(|node| (node.asn, node)).collect();
        for dial_in in self.fabric.nodes.iter().filter_map(|node| node.dial_in.as_ref()) {
            if let Some(node) = asns.get(&dial_in.asn) {
                return Err(Problem {
                    line: self.intent.hosts.as_ref().and_then(|hosts| hosts.line),
                    cause: format!(
                        "the hosts that dial in and {} both have AS {}",
                        node.name, node.asn
                    ),
                });
            }
        }
        for (name, external) in &self.intent.external.0 {
            if let Some(node) = asns.get(&external.asn.0) {
                let cause = format!("{} and {} both have AS {}", name.0.0, node.name, node.asn);
                return Err(external.asn.problem(cause));
            }
        }
        Ok(())
    }

    fn asn_clash(&self, a: NodeId, b: NodeId, harm: &str) -> Problem {
        let asn = self.fabric.nodes[a].asn;
        let line = [b, a].iter().find_map(|&id| self.chosen[id].asn?.line);
        Problem { line, cause: format!("{} both have AS {asn}, {harm}", self.both(a, b)) }
    }

    fn both(&self, a: NodeId, b: NodeId) -> String {
        format!("{} and {}", self.fabric.nodes[a].name, self.fabric.nodes[b].name)
    }

    fn check_router_ids(&self) -> Checked<()> {
        let line = |id: NodeId| {
            let chosen = &self.chosen[id];
            chosen.router_id.and_then(|it| it.line).or(chosen.loopback.and_then(|it| it.line))
        };
        let mut seen = HashMap::new();
        for (id, Node { router_id, .. }) in self.fabric.nodes.iter().enumerate() {
            if router_id.0.is_unspecified() {
                return Err(Problem {
                    line: line(id),
                    cause: "a router id cannot be 0.0.0.0".into(),
                });
            }
            if let Some(other) = seen.insert(router_id, id) {
                let cause = format!("{} both have the router id {router_id}", self.both(other, id));
                return Err(Problem { line: line(id).or(line(other)), cause });
            }
        }
        Ok(())
    }

    fn check_addresses(&self) -> Checked<()> {
        let mut used: Vec<(IpNet, NodeId, Option<u64>)> = Vec::new();
        for ((id, node), chosen) in self.fabric.nodes.iter().enumerate().zip(&self.chosen) {
            let written = [
                (&node.loopbacks, chosen.loopback.map(|it| it.line)),
                (&node.racks, chosen.rack.map(|it| it.line)),
            ];
            for (prefixes, line) in written {
                if let Some(line) = line
                    && let Some(bad) = prefixes.iter().find(|&&prefix| !is_routable(prefix))
                {
                    return Err(Problem { line, cause: format!("{bad} cannot be routed") });
                }
                used.extend(prefixes.iter().map(|&prefix| (prefix, id, line.flatten())));
            }
            // Each link counts once, at the end with the lower id. A server's is part of its rack,
            // and that of a tenant's external router is the tenant's affair.
            let ports = node
                .ports
                .iter()
                .filter(|port| !matches!(port.far, Far::Node(far) if far.node < id))
                .filter(|port| {
                    !matches!(
                        (port.far, port.tenant),
                        (Far::Server(_), _) | (Far::External(_), Some(_))
                    )
                });
            used.extend(ports.flat_map(|port| &port.addresses).map(|it| (it.trunc(), id, None)));
        }
        used.sort_unstable();
        let tier = |id: NodeId| self.fabric.nodes[id].tier;
        let Some(mut outer) = used.first() else { return Ok(()) };
        for pair in used.windows(2) {
            let (before, inner) = (&pair[0], &pair[1]);
            if before.0 == inner.0 {
                outer = before;
            } else if !outer.0.contains(&inner.0) {
                outer = inner;
                continue;
            } else if tier(inner.1) == Tier::Host && tier(outer.1) == Tier::Leaf {
                continue;
            }
            let [a, b] =
                [outer, inner].map(|it| format!("{} on {}", it.0, self.fabric.nodes[it.1].name));
            return Err(Problem { line: inner.2.or(outer.2), cause: format!("{a} overlaps {b}") });
        }
        Ok(())
    }

    fn check_links(&self) -> Checked<()> {
        for link in &self.fabric.links {
            let ids = [link.a.node, link.b.node];
            let [a, b] = ids.map(|id| &self.fabric.nodes[id]);
            if a.asn == b.asn {
                return Err(self.asn_clash(ids[0], ids[1], "and a cable joins them"));
            }
            if a.settings.mtu.zip(b.settings.mtu).is_some_and(|(a, b)| a != b) {
                let line = ids.iter().filter_map(|&id| self.chosen[id].layer.mtu?.line).max();
                let cause =
                    format!("{} share a cable, but not their MTU", self.both(ids[0], ids[1]));
                return Err(Problem { line, cause });
            }
        }
        Ok(())
    }
}
