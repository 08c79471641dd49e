//! Follows packets from every switch to a few addresses, after each operation in any kernel.
//!
//! A *flow* is all the packets from one switch to one of those addresses, over every ECMP member.
//! Each flow can be given a deadline, after which it must lose none. A *bystander*, on whose way
//! nothing has failed, must also keep all its next hops.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::expected::{Expected, Route};
use super::*;
use crate::nexthop::Gateway;
use crate::types::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    pub from: SwitchId,
    pub to: IpNet,
}

/// What a flow relies on: its own way, and that of each route that it takes on the way.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub switches: BTreeSet<SwitchId>,
    /// Each route's prefix, the switch that has it, and one of its cables.
    pub hops: BTreeSet<(IpNet, SwitchId, CableId)>,
    pub ends: BTreeSet<(IpNet, SwitchId)>,
}

/// The address in a prefix that packets are sent to. No longer prefix has it.
pub fn destination(prefix: IpNet) -> IpAddr {
    prefix.broadcast()
}

pub fn source(destination: IpAddr) -> IpAddr {
    match destination {
        IpAddr::V4(_) => Ipv4Addr::new(198, 51, 100, 1).into(),
        IpAddr::V6(_) => Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1).into(),
    }
}

impl Footprint {
    /// `None` unless all the flow's packets are expected to arrive.
    pub fn of(expected: &Expected, flow: Flow) -> Option<Footprint> {
        let mut footprint = Footprint::default();
        footprint.add_packets(expected, flow, &mut Vec::new()).then_some(footprint)
    }

    fn add_packets(&mut self, expected: &Expected, flow: Flow, way: &mut Vec<SwitchId>) -> bool {
        let Some((prefix, route)) = expected.longest_match(flow.from, destination(flow.to)) else {
            return false;
        };
        self.add_route(expected, prefix, flow.from);
        let Route::Via(cables) = route else { return prefix == flow.to };
        if way.contains(&flow.from) {
            return false;
        }
        way.push(flow.from);
        let onward = BTreeSet::from_iter(cables.values().map(|&from| Flow { from, ..flow }));
        let arrives = onward.into_iter().all(|flow| self.add_packets(expected, flow, way));
        way.pop();
        arrives
    }

    fn add_route(&mut self, expected: &Expected, prefix: IpNet, switch: SwitchId) {
        self.switches.insert(switch);
        let Some(Route::Via(cables)) = &expected.0[&prefix][switch] else {
            self.ends.insert((prefix, switch));
            return;
        };
        for (&cable, &far) in cables {
            if self.hops.insert((prefix, switch, cable)) {
                self.add_route(expected, prefix, far);
            }
        }
    }

    pub fn has_cable(&self, cable: CableId) -> bool {
        self.hops.iter().any(|hop| hop.2 == cable)
    }

    pub fn is_within(&self, other: &Footprint) -> bool {
        self.hops.is_subset(&other.hops) && self.ends.is_subset(&other.ends)
    }
}

/// The flows to one address.
struct Probe {
    to: IpNet,
    /// For each switch.
    gateways: Vec<Vec<Gateway>>,
}

impl Probe {
    /// Reads a switch's next hops, and returns whether they have changed.
    fn read(&mut self, network: &Network, switch: SwitchId) -> bool {
        let to = destination(self.to);
        let gateways = network.chip_lookup(switch, to.into()).unwrap_or_else(|| {
            let members = network.kernel(switch).forward(source(to), to);
            members.into_iter().map(|(gateway, _)| gateway).collect()
        });
        std::mem::replace(&mut self.gateways[switch], gateways) != self.gateways[switch]
    }

    fn fates(&self, network: &Network) -> Vec<Fate> {
        let next_hops = |switch: SwitchId| self.gateways[switch].clone();
        let mut forwarding = Forwarding::by(network, self.to, &next_hops);
        (0..network.switch_count()).map(|switch| forwarding.fate(switch)).collect()
    }
}

pub struct Packets {
    probes: Vec<Probe>,
    pub deadlines: BTreeMap<Flow, Time>,
    pub bystanders: BTreeMap<Flow, Vec<Gateway>>,
    /// Since when each flow has been losing packets after its deadline.
    harmed: BTreeMap<Flow, (Time, Fate)>,
    /// How long such a loss may last. It is zero unless UPDATEs can cross.
    pub tolerance: Duration,
    /// A bystander may lose a next hop to an anchor that is wrong.
    pub anchors_may_mislead: bool,
    pub excused: Excused,
}

/// Whether each excuse was needed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Excused {
    pub loss: bool,
    pub narrowing: bool,
}

impl Packets {
    pub fn to(prefixes: &[IpNet], switches: usize) -> Packets {
        let probe = |&to| Probe { to, gateways: vec![Vec::new(); switches] };
        let (deadlines, bystanders, harmed, tolerance, anchors_may_mislead, excused) =
            Default::default();
        let probes = prefixes.iter().map(probe).collect();
        Packets { probes, deadlines, bystanders, harmed, tolerance, anchors_may_mislead, excused }
    }

    /// The flows that should arrive, and what each relies on.
    pub fn footprints(&self, expected: &Expected) -> BTreeMap<Flow, Footprint> {
        let flows = self.probes.iter().flat_map(|&Probe { to, ref gateways }| {
            (0..gateways.len()).map(move |from| Flow { from, to })
        });
        flows.filter_map(|flow| Some((flow, Footprint::of(expected, flow)?))).collect()
    }

    /// Makes a bystander of each flow that has a deadline.
    pub fn record_next_hops(&mut self) {
        let flows = self.probes.iter().flat_map(|Probe { to, gateways }| {
            gateways.iter().enumerate().map(|(from, it)| (Flow { from, to: *to }, it.clone()))
        });
        self.bystanders = flows.filter(|(flow, _)| self.deadlines.contains_key(flow)).collect();
    }

    /// After a change of anything.
    pub fn look_at_all(&mut self, network: &Network) {
        for index in 0..self.probes.len() {
            (0..network.switch_count()).for_each(|it| _ = self.probes[index].read(network, it));
            self.judge(network, index);
        }
    }

    /// After a change of this switch's kernel alone.
    pub fn look_at(&mut self, network: &Network, switch: SwitchId) {
        if self.deadlines.is_empty() {
            return;
        }
        for index in 0..self.probes.len() {
            if self.probes[index].read(network, switch) {
                self.judge(network, index);
            }
        }
    }

    fn judge(&mut self, network: &Network, index: usize) {
        let (now, probe) = (network.now(), &self.probes[index]);
        for (from, fate) in probe.fates(network).into_iter().enumerate() {
            let flow = Flow { from, to: probe.to };
            let Some(&deadline) = self.deadlines.get(&flow) else {
                self.harmed.remove(&flow);
                continue;
            };
            if let Some(before) = self.bystanders.get(&flow) {
                let gateways = &probe.gateways[from];
                let is_narrower = before.iter().any(|gateway| !gateways.contains(gateway));
                self.excused.narrowing |= is_narrower;
                assert!(
                    !is_narrower || self.anchors_may_mislead,
                    "the bystander {flow:?} has gone from {before:?} to {gateways:?} at {now:?}"
                );
            }
            let is_delivered = matches!(fate, Fate::Delivered { .. });
            if !is_delivered {
                self.harmed.entry(flow).or_insert((now, fate));
            }
            let Some(&(since, fate)) = self.harmed.get(&flow) else { continue };
            if now >= deadline {
                assert!(
                    now - since.max(deadline) < self.tolerance,
                    "{flow:?} is {fate:?} from {since:?} to {now:?}, with its deadline at \
                     {deadline:?}; the next hops are now {:?}",
                    next_switches(network, probe)
                );
                self.excused.loss |= is_delivered;
            }
            if is_delivered {
                self.harmed.remove(&flow);
            }
        }
    }
}

fn next_switches(network: &Network, probe: &Probe) -> BTreeMap<SwitchId, Vec<Option<SwitchId>>> {
    let next = |(switch, gateways): (SwitchId, &Vec<Gateway>)| {
        (switch, gateways.iter().map(|&it| Some(network.follow(switch, it)?.1)).collect())
    };
    probe.gateways.iter().enumerate().map(next).collect()
}
