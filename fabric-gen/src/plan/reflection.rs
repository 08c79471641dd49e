//! `reflectors`: checks that the fabric can have them, and finds the switches that each can serve.

use std::collections::{BTreeMap, BTreeSet};

use fabric_core::types::Family;
use fabricbgpd::text::closest;
use fabricbgpd::yaml::Text;
use ipnet::IpNet;

use super::Checked;
use crate::intent::{Intent, Name};
use crate::model::{Daemon, Fabric, Far, Node, NodeId, Platform, Port, Role, Tier};

/// Of one plane. Each sends every prefix to every switch, so a few are all that make sense.
const MOST_REFLECTORS: usize = 8;

pub(super) fn plan(
    fabric: &mut Fabric,
    intent: &Intent,
    loopback_pools: Vec<IpNet>,
) -> Checked<()> {
    let Some(written) = intent.reflectors.as_ref().filter(|it| !it.0.is_empty()) else {
        if let Some(at) = intent.add_path {
            return Err(
                at.problem("`add_path` is for the sessions with `reflectors`, and there are none")
            );
        }
        return match intent.links_carry_all.filter(|it| !**it) {
            Some(at) => Err(at.problem("without `reflectors`, the links have to carry all")),
            None => Ok(()),
        };
    };
    if let Some(cause) = obstacle(fabric) {
        return Err(written.problem(cause));
    }

    for Text(Name(name)) in &written.0 {
        if let Some(reflector) =
            find(fabric, name, "reflector").map_err(|cause| written.problem(cause))?
        {
            let clients = clients_of(fabric, reflector);
            fabric.reflection.clients.insert(reflector, clients);
        }
    }
    check_coverage(fabric).map_err(|cause| written.problem(cause))?;
    if let Some(at) = intent.add_path.filter(|it| !**it) {
        if let Some(what) = with_two_homes(fabric) {
            return Err(at.problem(format!("{what} is in several places, and without ADD-PATH the reflectors would hide all but one")));
        }
        fabric.reflection.lacks_add_path = true;
    }
    if intent.links_carry_all.is_none_or(|it| !*it) {
        let is_outside = |it: &&IpNet| !loopback_pools.iter().any(|pool| pool.contains(*it));
        let others = Vec::from_iter(
            fabric.switches().flat_map(|it| &it.loopbacks).filter(is_outside).copied(),
        );
        fabric.reflection.loopback_ranges = [loopback_pools, others].concat();
    }
    Ok(())
}

fn obstacle(fabric: &Fabric) -> Option<String> {
    let ours = || fabric.switches().filter(|it| it.daemon == Daemon::Fabricbgpd);
    if fabric.switches().all(|node| node.tier == Tier::Leaf) {
        return Some("reflectors need a fabric of leaves and spines".into());
    } else if !fabric.families.contains(&Family::Ipv4) {
        return Some("reflectors need the family ipv4, for the loopbacks of their sessions".into());
    } else if ours().any(Node::sends_detours) && !ours().all(Node::sends_detours) {
        return Some("with reflectors, `detours` has to be the same on all switches".into());
    }
    fabric.switches().find_map(|node| {
        let cause = match (node.daemon, node.platform) {
            (Daemon::Bird, _) => "runs BIRD, which would send all reflected routes over one uplink",
            (Daemon::Frr, Platform::Sonic) => {
                "runs SONiC's FRR, which fabric-gen cannot make a client"
            }
            _ if !node.summaries.is_empty() => "has `summaries`: choose those or reflectors",
            _ if !node.has_router_id_as_loopback() => "has a router id that is not its loopback",
            _ => return None,
        };
        Some(format!("{} {cause}", node.name))
    })
}

/// A host, an external router or a network by which one prefix enters the fabric at several switches.
fn with_two_homes(fabric: &Fabric) -> Option<String> {
    let mut homes = BTreeMap::new();
    fabric.nodes.iter().find_map(|node| {
        let name_behind = |port: &Port| match port.far {
            Far::Node(far) if fabric.nodes[far.node].is_switch() => None,
            Far::Node(far) => Some(fabric.nodes[far.node].name.clone()),
            Far::Server(index) => node.dial_in.as_ref().map(|_| fabric.servers[index].name.clone()),
            Far::External(peer) => Some(fabric.externals[peer].name.clone()),
        };
        let accepted = |port: &Port| match port.far {
            Far::External(peer) if port.tenant.is_none() => &fabric.externals[peer].accept[..],
            _ => &[],
        };
        let ports = || node.ports.iter().filter(|_| node.is_switch());
        let below = ports()
            .filter_map(name_behind)
            .chain(ports().flat_map(accepted).map(|it| it.to_string()));
        let mut origins = below.chain(node.announced().map(|it| it.to_string()));
        origins.find(|it| *homes.entry(it.clone()).or_insert(&node.name) != &node.name)
    })
}

/// `None` for one that is absent.
pub(super) fn find(fabric: &Fabric, name: &String, part: &str) -> Result<Option<NodeId>, String> {
    let cause = match fabric.find(name).filter(|&id| fabric.nodes[id].is_switch()) {
        None if fabric.absent.contains(name) => return Ok(None),
        Some(id) if fabric.nodes[id].daemon == Daemon::Fabricbgpd => return Ok(Some(id)),
        Some(id) => {
            format!("{name} runs {}, and a {part} needs fabricbgpd", fabric.nodes[id].daemon)
        }
        None => match closest(name, fabric.switches().map(|it| it.name.as_str())) {
            Some(meant) => format!("there is no switch {name}: did you mean {meant}?"),
            None => format!("there is no switch {name}"),
        },
    };
    Err(cause)
}

/// The switches that have a route to the reflector. Without detours, that goes up and then down.
pub(super) fn clients_of(fabric: &Fabric, reflector: NodeId) -> Vec<NodeId> {
    let has_detours = !fabric.shared_asns
        && fabric.switches().any(|it| it.tier == Tier::Leaf && it.sends_detours());
    let (mut seen, mut next) = (BTreeSet::from([(reflector, false)]), vec![(reflector, false)]);
    while let Some((near, has_descended)) = next.pop() {
        for port in
            fabric.nodes[near].ports.iter().filter(|it| !has_descended || it.role != Role::Uplink)
        {
            let Far::Node(far) = port.far else { continue };
            let step = (far.node, !has_detours && (has_descended || port.role == Role::Downlink));
            if fabric.nodes[far.node].is_switch() && seen.insert(step) {
                next.push(step);
            }
        }
    }
    let reached = BTreeSet::from_iter(seen.into_iter().map(|(id, _)| id));
    // Switches with the same ASN drop each other's loopbacks.
    reached.into_iter().filter(|&id| fabric.nodes[id].asn != fabric.nodes[reflector].asn).collect()
}

/// A switch of the top tier can do without, since it hears of every prefix from below.
fn check_coverage(fabric: &mut Fabric) -> Result<(), String> {
    let mut fewest = usize::MAX;
    for (id, node) in fabric.nodes.iter().enumerate().filter(|(_, node)| node.is_switch()) {
        let serves = |&(&reflector, clients): &(&NodeId, &Vec<NodeId>)| {
            reflector == id || clients.binary_search(&id).is_ok()
        };
        let count = fabric.reflection.clients.iter().filter(serves).count();
        if count > MOST_REFLECTORS {
            return Err(format!(
                "{} would have {count} reflectors, and the limit is {MOST_REFLECTORS}",
                node.name
            ));
        } else if node.ports.iter().all(|port| port.role != Role::Uplink) {
            continue;
        } else if count == 0 {
            return Err(format!(
                "{} has a route to none of the reflectors: name a leaf of its plane, which every switch reaches",
                node.name
            ));
        }
        fewest = fewest.min(count);
    }
    if fewest == 1 {
        fabric
            .warnings
            .push("some switches have only one reflector, and lose their routes with it".into());
    }
    Ok(())
}
