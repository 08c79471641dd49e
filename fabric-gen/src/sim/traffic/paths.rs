//! Follows flows through the simulated kernels, choosing among next hops as Linux does.

use std::collections::BTreeMap;
use std::rc::Rc;

use fabric_core::fib::backend::NexthopId;
use fabric_core::rib::SPREAD_WEIGHT;
use fabric_core::simulator::{Kernel, Network, SwitchId};
use hashbrown::HashMap;

use super::report::Link;
use crate::flows::flow::Flow;
use crate::flows::hosts::{Hosts, gigabits};
use crate::model::{End, Fabric, GlobalRouting, Role};
use crate::sim::fabric::cables;

/// A path of more hops than this is taken for a loop.
const MAX_HOPS: usize = 64;

/// One direction of a cable between switches: twice its number, and one more for the way back.
pub use crate::flows::rates::LinkId;

/// By link, the factors that adaptive weights have set, or the weights of the direct links that are spread.
pub type Adapted = BTreeMap<LinkId, u16>;

#[derive(Clone, Copy)]
struct Hop {
    link: LinkId,
    next: SwitchId,
    weight: u16,
}

pub struct Wire {
    pub from: SwitchId,
    pub to: SwitchId,
    pub role: Role,
    /// The table that a rule at the far end names for what arrives.
    far_table: Option<u32>,
    pub gigabits: f64,
    pub works: bool,
}

/// The forwarding of every switch at one moment.
pub struct Tables {
    pub wires: Vec<Wire>,
    switches: Vec<Switch>,
    /// The kernels spread all traffic between groups, of which only some is to be.
    pub adapts_global_links: bool,
}

/// Millions of flows ask few different questions, so the answers are kept.
struct Switch {
    powered: bool,
    kernel: Kernel,
    /// By port.
    exits: Vec<(LinkId, SwitchId)>,
    /// Sources of one class are sent to the same routing tables by the rules.
    classes: Vec<Vec<u32>>,
    /// By source, and by the table of the ingress port.
    class_of: HashMap<(u32, Option<u32>), usize>,
    routes: HashMap<(usize, u32), Rc<[Hop]>>,
    groups: HashMap<Option<NexthopId>, Rc<[Hop]>>,
}

/// Of each cable, the way up and then the way down.
fn directions(fabric: &Fabric) -> impl Iterator<Item = [End; 2]> {
    cables(fabric).into_iter().flat_map(|mut ends| {
        ends.sort_by_key(|end| fabric.nodes[end.node].tier);
        [ends, [ends[1], ends[0]]]
    })
}

pub fn names(fabric: &Fabric) -> Vec<Link> {
    let link = |[from, to]: [End; 2]| Link {
        from: fabric.label(from),
        to: fabric.label(to),
        gbps: gigabits(fabric.port(from).speed),
        far: (fabric.nodes[to.node].tier, fabric.nodes[to.node].place.index),
    };
    directions(fabric).map(link).collect()
}

impl Tables {
    pub fn of(fabric: &Fabric, network: &Network) -> Tables {
        let wire = |(link, [from, to]): (usize, [End; 2])| Wire {
            from: from.node,
            to: to.node,
            role: fabric.port(from).role,
            far_table: network
                .kernel(to.node)
                .table_for_port(network.port(to.node, link / 2), fabric.families[0]),
            gigabits: gigabits(fabric.port(from).speed),
            works: network.carries(link / 2),
        };
        let wires: Vec<_> = directions(fabric).enumerate().map(wire).collect();
        let switch = |id| {
            let exit = |(cable, far): (usize, SwitchId)| {
                ((2 * cable + usize::from(wires[2 * cable].from != id)) as LinkId, far)
            };
            Switch {
                powered: network.is_powered(id),
                kernel: network.kernel(id).clone(),
                exits: network.cables_at(id).map(exit).collect(),
                classes: Vec::new(),
                class_of: HashMap::new(),
                routes: HashMap::new(),
                groups: HashMap::new(),
            }
        };
        let adapts_global_links = fabric.steering.dragonfly == Some(GlobalRouting::Adaptive);
        Tables {
            switches: (0..network.switch_count()).map(switch).collect(),
            wires,
            adapts_global_links,
        }
    }
}

impl Switch {
    fn hops(&mut self, hosts: &Hosts, flow: Flow, table: Option<u32>) -> Rc<[Hop]> {
        let address = |host: u32| hosts.all[host as usize].address;
        let class = *self.class_of.entry((flow.from, table)).or_insert_with(|| {
            let mut tables = self.kernel.tables_for(address(flow.from));
            tables.extend(table);
            self.classes.iter().position(|known| *known == tables).unwrap_or_else(|| {
                self.classes.push(tables);
                self.classes.len() - 1
            })
        });
        let hops = self.routes.entry((class, flow.to)).or_insert_with(|| {
            let group = self.kernel.group_for(&self.classes[class], address(flow.to));
            let hops = self.groups.entry(group).or_insert_with(|| {
                let members = group.into_iter().flat_map(|group| self.kernel.members(group));
                let hops = members.map(|(gateway, weight)| {
                    let (link, next) = self.exits[gateway.port.0 as usize - 1];
                    Hop { link, next, weight }
                });
                hops.collect()
            });
            hops.clone()
        });
        hops.clone()
    }
}

/// Lays flows on the tables.
pub struct Router<'a> {
    pub hosts: &'a Hosts,
    pub tables: &'a mut Tables,
    /// With resilient hashing, the earlier tables, on whose members flows stay if they can.
    pub earlier: Option<&'a mut Tables>,
    pub adapted: Adapted,
    pub seed: u64,
}

impl<'a> Router<'a> {
    pub fn new(
        hosts: &'a Hosts,
        tables: &'a mut Tables,
        earlier: Option<&'a mut Tables>,
        seed: u64,
    ) -> Self {
        Router { hosts, tables, earlier, adapted: Adapted::new(), seed }
    }

    /// Appends the links between the two hosts' leaves. Returns whether the flow arrives.
    pub fn trace(&mut self, flow: Flow, path: &mut Vec<LinkId>) -> bool {
        let [mut at, end] = [flow.from, flow.to].map(|it| self.hosts.all[it as usize].leaf);
        let mut table = None;
        for _ in 0..MAX_HOPS {
            if at == end {
                return self.tables.switches[at].powered;
            }
            let Some(hop) = self.choose(at, flow, table) else { break };
            path.push(hop.link);
            (at, table) = (hop.next, self.tables.wires[hop.link as usize].far_table);
        }
        false
    }

    fn choose(&mut self, at: SwitchId, flow: Flow, table: Option<u32>) -> Option<Hop> {
        // Each switch has a hash seed of its own, or the tiers would polarise.
        let key = [flow.from.into(), flow.to.into(), flow.serial.into(), at as u64];
        let stir = |state: u64, part| fastrand::Rng::with_seed(state ^ part).u64(..);
        let mut hash = fastrand::Rng::with_seed(key.into_iter().fold(stir(self.seed, 0), stir));

        let hops = self.tables.switches[at].hops(self.hosts, flow, table);
        if let Some(earlier) = &mut self.earlier
            && let Some(old) =
                pick(&earlier.switches[at].hops(self.hosts, flow, table), hash.f64(), by_weight)
            && hops.iter().any(|hop| hop.link == old.link)
        {
            return Some(old);
        }
        if self.tables.adapts_global_links {
            let is_direct = |hop: &Hop| hop.weight == SPREAD_WEIGHT;
            let Some(direct) = hops.iter().find(|hop| is_direct(hop)) else {
                return pick(&hops, hash.f64(), by_weight);
            };
            let [of_direct, of_others] =
                self.adapted.get(&direct.link).map_or([1, 0], |&it| [it.into(), 1]);
            return pick(
                &hops,
                hash.f64(),
                |hop| if is_direct(hop) { of_direct } else { of_others },
            );
        }
        match hops.iter().all(|hop| self.adapted.contains_key(&hop.link)) {
            true => {
                pick(&hops, hash.f64(), |hop| by_weight(hop) * u32::from(self.adapted[&hop.link]))
            }
            false => pick(&hops, hash.f64(), by_weight),
        }
    }
}

fn by_weight(hop: &Hop) -> u32 {
    hop.weight.into()
}

/// The members lie side by side on the line from 0 to 1, each as wide as its weight.
fn pick(hops: &[Hop], point: f64, width: impl Fn(&Hop) -> u32) -> Option<Hop> {
    let target = (f64::from(hops.iter().map(&width).sum::<u32>()) * point) as u32;
    let mut end = 0;
    hops.iter().copied().find(|hop| {
        end += width(hop);
        target < end
    })
}
