//! Turns an intent into the fabric model.
//!
//! Every name, number and port follows from a node's position and the fabric's capacity, never
//! from how many nodes there are. That is why growth renumbers and recables nothing.

mod cables;
mod checks;
mod clos;
mod dragonfly;
mod drained_links;
mod external;
mod host_kind;
mod hosts;
mod level;
mod naming;
mod overrides;
mod pools;
mod reflection;
mod relays;
mod room;
mod settings;
mod shape;
mod sonic;
mod steering;
mod tenants;
mod warnings;

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::net::IpAddr;

use fabric_core::types::{Family, RouterId};
use fabricbgpd::text::closest;
use fabricbgpd::yaml::{At, Problem};
use ipnet::IpNet;
use naming::{Member, Naming};
use overrides::{Chosen, Overrides};
use pools::Pools;
use shape::Shape;

use crate::intent::{Addressing, AsnPlan, Intent, Layer};
use crate::model::{End, Fabric, Far, Link, Node, NodeId, Port, Role, Speed, State};

pub const MAX_SWITCHES: u64 = 50_000;
/// Cables to hosts count too.
pub const MAX_CABLES: u64 = 2_000_000;

type Checked<T> = Result<T, Problem>;

pub fn plan(intent: &Intent) -> Checked<Fabric> {
    dragonfly::check_keys(intent)?;
    let mut planner = Planner::new(intent)?;
    let shape = Shape::of(intent)?;
    match &shape {
        Some(shape) => planner.add_clos(shape)?,
        None => planner.add_listed_switches()?,
    }
    let planned_links = planner.fabric.links.len();
    planner.add_listed_cables(shape.is_none())?;
    planner.fabric.listed_links = planned_links..planner.fabric.links.len();
    planner.add_externals()?;
    drained_links::mark(&mut planner.fabric, &intent.drained_links)?;
    if let Some(shape) = &shape {
        planner.keep_rack_ports(shape);
        planner.fabric.room = shape.room(&planner.pools, planner.numbered);
        planner.fabric.warnings.extend(shape.warnings.iter().cloned());
    }
    planner.overrides.check_all_matched()?;
    planner.fabric.warnings.extend(planner.overrides.warnings());
    planner.add_steering()?;
    dragonfly::settle_switches(&mut planner)?;
    reflection::plan(&mut planner.fabric, intent, planner.pools.whole_loopbacks())?;
    relays::plan(&mut planner.fabric, intent)?;
    tenants::plan(&mut planner.fabric, intent)?;
    planner.check()?;
    planner.fabric.warnings.extend(warnings::of(&planner.fabric));
    planner.fix_link_locals();
    for (id, chosen) in planner.chosen.iter().enumerate() {
        if let Some((cause, platform)) =
            sonic::obstacle(&planner.fabric, id).zip(chosen.layer.platform)
        {
            return Err(
                platform.problem(format!("{} runs SONiC, {cause}", planner.fabric.nodes[id].name))
            );
        }
    }
    Ok(planner.fabric)
}

struct Planner<'a> {
    intent: &'a Intent,
    pools: Pools,
    overrides: Overrides<'a>,
    numbered: bool,
    fabric: Fabric,
    /// What the intent says of each of `fabric.nodes`, with its lines.
    chosen: Vec<Chosen<'a>>,
    /// None for an absent node.
    ids: HashMap<String, Option<NodeId>>,
    /// Those of a Clos's switches and of all hosts.
    names: HashSet<String>,
}

impl<'a> Planner<'a> {
    fn new(intent: &'a Intent) -> Checked<Self> {
        let mut families = Family::ALL.to_vec();
        if let Some(listed) = &intent.families {
            families.retain(|&family| listed.0.iter().any(|word| word.0 == family));
            if families.is_empty() {
                return Err(listed.problem("name at least one family: ipv4 or ipv6"));
            }
        }
        let pools = Pools::new(&intent.pools, &families)?;
        Ok(Planner {
            intent,
            overrides: Overrides::new(&intent.nodes)?,
            numbered: intent.addressing.is_some_and(|word| word.0 == Addressing::Numbered),
            fabric: Fabric {
                name: intent.name.0.0.clone(),
                families,
                rack_pools: pools.whole_racks(),
                link_pools: pools.whole_links(),
                shared_asns: intent.asn_plan.is_some_and(|plan| plan.0 == AsnPlan::Shared),
                ..Fabric::default()
            },
            pools,
            chosen: Vec::new(),
            ids: HashMap::new(),
            names: HashSet::new(),
        })
    }

    fn claim_name(
        &mut self,
        naming: Naming,
        member: &Member,
        kind: impl Display,
    ) -> Checked<String> {
        let name = naming.name(member, kind)?;
        if self.names.insert(name.clone()) {
            return Ok(name);
        }
        let (line, remedy) = match naming.pattern {
            Some(pattern) => (pattern.line, "put {number} in the pattern, or {pod} and {index}"),
            None => (
                self.intent.hosts.as_ref().and_then(|it| it.line),
                "give each a `kind` or a `name`",
            ),
        };
        Err(Problem { line, cause: format!("two would be named {name}: {remedy}") })
    }

    /// Applies the overrides to a node that has its planned numbers, and adds it unless absent.
    fn add_node(&mut self, mut node: Node, tier: Layer<'a>) -> Checked<Option<NodeId>> {
        let chosen = self.overrides.choose(&node.name, tier.over(self.intent.layer()));
        if chosen.state() == State::Absent {
            self.ids.insert(node.name.clone(), None);
            self.fabric.absent.push(node.name);
            return Ok(None);
        }
        node.state = chosen.state();
        node.daemon = chosen.layer.daemon.map(|daemon| daemon.0).unwrap_or_default();
        if let Some(platform) = chosen.layer.platform.filter(|_| node.is_switch()) {
            node.platform = platform.0;
        }
        node.settings = settings::resolve(chosen.layer)?;
        node.breakout = node.breakout.map(|own| own.or(self.intent.breakout.map(|count| count.0)));
        node.management = chosen.management.map(|address| address.0).or(node.management);
        if let Some(asn) = chosen.asn {
            node.asn = asn.0;
        }
        if let Some(given) = chosen.loopback {
            let loopbacks: Vec<IpNet> = given.0.iter().map(|address| address.0.into()).collect();
            self.replace_by_family(&mut node.loopbacks, &loopbacks, given)?;
            if let Some(IpAddr::V4(address)) = node.loopbacks.first().map(IpNet::addr) {
                node.router_id = RouterId(address);
            }
        }
        if let Some(router_id) = chosen.router_id {
            node.router_id = RouterId(router_id.0);
        }
        if let Some(given) = chosen.rack {
            let racks: Vec<IpNet> = given.0.iter().map(|prefix| prefix.0).collect();
            self.replace_by_family(&mut node.racks, &racks, given)?;
            if let Some(tiny) = racks.iter().find(|it| it.prefix_len() + 2 > it.max_prefix_len()) {
                return Err(given.problem(format!("{tiny} has no room for a gateway and a host")));
            }
        }
        node.networks = self.prefixes(chosen.networks)?;
        node.networks.retain(|it| !node.loopbacks.contains(it) && !node.racks.contains(it));

        let id = self.fabric.nodes.len();
        self.ids.insert(node.name.clone(), Some(id));
        self.fabric.nodes.push(node);
        self.chosen.push(chosen);
        Ok(Some(id))
    }

    fn replace_by_family<T>(
        &self,
        planned: &mut Vec<IpNet>,
        given: &[IpNet],
        at: &At<T>,
    ) -> Checked<()> {
        self.check_one_per_family(given, at)?;
        planned.retain(|old| given.iter().all(|new| Family::of(new) != Family::of(old)));
        planned.extend(given);
        planned.sort();
        Ok(())
    }

    fn check_one_per_family<T>(&self, given: &[IpNet], at: &At<T>) -> Checked<()> {
        self.check_families(given, at)?;
        match Family::ALL.map(|family| given.iter().filter(|it| Family::of(it) == family).count()) {
            [0..=1, 0..=1] => Ok(()),
            _ => Err(at.problem("give at most one for each address family")),
        }
    }

    fn check_families<T>(&self, given: &[IpNet], at: &At<T>) -> Checked<()> {
        match given.iter().find(|it| !self.fabric.families.contains(&Family::of(it))) {
            Some(stray) => Err(at
                .problem(format!("{stray} is {}, which `families` leaves out", Family::of(stray)))),
            None => Ok(()),
        }
    }

    /// Sorted, and each once.
    fn prefixes(&self, given: Option<&overrides::Prefixes>) -> Checked<Vec<IpNet>> {
        let Some(given) = given else { return Ok(Vec::new()) };
        let mut prefixes: Vec<IpNet> = given.0.iter().map(|prefix| prefix.0).collect();
        self.check_families(&prefixes, given)?;
        prefixes.sort();
        prefixes.dedup();
        Ok(prefixes)
    }

    /// None for an absent node.
    fn node_named<T>(&self, name: &str, at: &At<T>) -> Checked<Option<NodeId>> {
        self.ids.get(name).copied().ok_or_else(|| {
            let names = self.fabric.nodes.iter().map(|node| node.name.as_str());
            at.problem(format!("there is no node `{name}`{}", suggestion(name, names)))
        })
    }

    /// `planned` is the port's name before the node's `ports` override.
    fn add_port(&mut self, node: NodeId, planned: &str, far: Far, speed: Option<Speed>) -> End {
        let role = match far {
            Far::Node(end) => {
                match self.fabric.nodes[end.node].tier.cmp(&self.fabric.nodes[node].tier) {
                    std::cmp::Ordering::Greater => Role::Uplink,
                    std::cmp::Ordering::Less => Role::Downlink,
                    std::cmp::Ordering::Equal => Role::Lateral,
                }
            }
            Far::Server(_) => Role::Downlink,
            Far::External(_) => Role::External,
        };
        let name = self.chosen[node].take_port(planned);
        let speed = speed.or(self.intent.speed.map(|speed| speed.0));
        let ports = &mut self.fabric.nodes[node].ports;
        ports.push(Port::new(name, role, far, speed));
        End { node, port: ports.len() - 1 }
    }

    fn add_link(&mut self, a: (NodeId, &str), b: (NodeId, &str), speed: Option<Speed>) -> Link {
        let next_end = |node: NodeId| End { node, port: self.fabric.nodes[node].ports.len() };
        let link = Link { a: next_end(a.0), b: next_end(b.0) };
        self.add_port(a.0, a.1, Far::Node(link.b), speed);
        self.add_port(b.0, b.1, Far::Node(link.a), speed);
        self.fabric.links.push(link);
        link
    }

    /// Gives a link an address at each end.
    fn address_link(&mut self, link: Link, a: IpNet, b: IpNet) {
        for (end, ours, theirs) in [(link.a, a, b), (link.b, b, a)] {
            let port = self.port_mut(end);
            port.addresses.push(ours);
            port.peer_addresses.push(theirs.addr());
        }
    }

    fn port_mut(&mut self, end: End) -> &mut Port {
        &mut self.fabric.nodes[end.node].ports[end.port]
    }
}

fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    closest(typed, known).map(|meant| format!(": did you mean `{meant}`?")).unwrap_or_default()
}
