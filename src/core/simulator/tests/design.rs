//! Fabrics of any shape, described simply enough for the oracle to work out their routes.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use super::*;
use crate::policy::{Action, Changes, Condition, Policy, Rule};
use crate::settings::{Config, GracefulRestart, Neighbor, Peer, Timers};
use crate::types::{Asn, Pace, RouterId};

#[derive(Clone, Debug, Default)]
pub struct Design {
    pub nodes: Vec<Node>,
    cables: usize,
    /// Every switch gives the routes from this one a higher local preference.
    pub favourite: Option<SwitchId>,
    pub slow_replace: bool,
    pub pace: Pace,
    pub largest_write: Option<usize>,
    /// Keepalives are most of the work of a short run, and only a silent cable needs them.
    pub keepalives: bool,
    pub multihop_delay: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// Counted from the leaves, so -1 for a host. Cables within a tier are lateral.
    pub tier: i8,
    pub networks: Vec<IpNet>,
    pub sides: Vec<Side>,
    /// Sessions from its router id that carry no routes, and so are nothing to the oracle.
    pub multihop: Vec<Neighbor>,
    /// By command.
    pub drained: bool,
    /// Its daemon runs, or is about to be back from a planned restart.
    pub running: bool,
    /// All else that the config says.
    pub settings: Config,
}

/// A node's end of a cable.
#[derive(Clone, Debug)]
pub struct Side {
    pub cable: CableId,
    pub far: SwitchId,
    /// Ours and theirs.
    pub addresses: Option<[Ipv4Addr; 2]>,
    /// We wait for the far end to dial in from a range.
    pub dynamic: bool,
    pub import: Filter,
    pub export: Filter,
    /// By command.
    pub drained: bool,
    /// All else that the config says of the neighbor.
    pub settings: Neighbor,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Filter {
    pub prepend: u8,
    pub reject: Option<IpNet>,
    pub reject_all: bool,
    pub local_pref: Option<u32>,
}

impl Side {
    fn port(&self) -> String {
        format!("e{}", self.cable)
    }

    fn peer(&self) -> Peer {
        match self.addresses.map(|[_, theirs]| IpAddr::V4(theirs)) {
            Some(theirs) if self.dynamic => Peer::Range { prefix: theirs.into(), max: 1 },
            Some(theirs) => Peer::Address(theirs),
            None => Peer::Interface(self.port()),
        }
    }

    pub fn name(&self) -> String {
        self.peer().to_string()
    }
}

impl Filter {
    pub fn passes(self, prefix: IpNet) -> bool {
        !self.reject_all && self.reject != Some(prefix)
    }

    fn policy(self, role: Role, favourite: Option<SwitchId>) -> Option<Arc<Policy>> {
        let Filter { prepend, reject, reject_all, local_pref } = self;
        let rule = |conditions, local_pref, action| Rule {
            conditions,
            changes: Changes { prepend, local_pref, ..Changes::default() },
            action,
        };
        let rejection = reject.map(|prefix| {
            let set = [prefix.to_string().parse().unwrap()].into_iter().collect();
            rule(vec![Condition::Prefix(vec![Arc::new(set)])], None, Action::Reject)
        });
        let favour = favourite.map(|switch| {
            let from_it = Condition::OriginAsn { asns: vec![asn(switch)], own: false };
            rule(vec![from_it], Some(200), Action::Accept)
        });
        let rules = match reject_all {
            true => vec![rule(vec![], None, Action::Reject)],
            false => {
                let rest = rule(vec![], local_pref, Action::Accept);
                rejection.into_iter().chain(favour).chain([rest]).collect()
            }
        };
        let is_needed = self != Filter::default() || favourite.is_some() || role == Role::External;
        is_needed.then(|| Arc::new(Policy::new("test", rules).unwrap()))
    }
}

fn asn(switch: SwitchId) -> Asn {
    Asn(4_200_000_000 + switch as u32)
}

/// The prefix that stands for a switch's rack or loopback.
pub fn rack(switch: SwitchId) -> IpNet {
    prefix(&format!("10.{}.{}.0/24", 64 + switch / 256, switch % 256))
}

impl Design {
    /// Leaves are numbered from 0, and the spines follow.
    pub fn two_tiers(spines: usize, leaves: usize, parallel: usize) -> Design {
        let mut design = Design::default();
        let (leaves, spines) = (design.add(0, leaves), design.add(1, spines));
        (0..parallel).for_each(|_| design.mesh(&leaves, &spines));
        design
    }

    /// In planes, each spine of a pod has `supers` super-spines of its own. Meshed, all share all.
    pub fn three_tiers(
        pods: usize,
        leaves: usize,
        spines: usize,
        supers: usize,
        meshed: bool,
    ) -> Design {
        let mut design = Design::default();
        let leaves = design.add(0, pods * leaves).chunks(leaves).map(Vec::from).collect::<Vec<_>>();
        let top = design.add(2, if meshed { supers } else { supers * spines });
        for leaves in leaves {
            let spines = design.add(1, spines);
            design.mesh(&leaves, &spines);
            for (&spine, plane) in spines.iter().zip(top.chunks(supers).cycle()) {
                design.mesh(&[spine], plane);
            }
        }
        design
    }

    pub fn torus(rows: usize, columns: usize) -> Design {
        let mut design = Design::default();
        for node in design.add(0, rows * columns) {
            design.join(node, (node + columns) % (rows * columns));
            design.join(node, node - node % columns + (node + 1) % columns);
        }
        design
    }

    pub fn add(&mut self, tier: i8, count: usize) -> Vec<SwitchId> {
        let added: Vec<_> = (self.nodes.len()..).take(count).collect();
        for &switch in &added {
            // The multiplier scatters the identifiers, which break ties.
            let id =
                RouterId((100 << 24 | (switch as u32 + 1).wrapping_mul(0x9e37_79b1) >> 8).into());
            let mut settings = Config::new(format!("n{switch}"), asn(switch), id);
            let seconds = Duration::from_secs;
            settings.graceful_restart = Some(GracefulRestart {
                restart_time: seconds(10),
                stale_time: seconds(10),
                selection_deferral: seconds(6),
            });
            self.nodes.push(Node {
                tier,
                networks: Vec::new(),
                sides: Vec::new(),
                multihop: Vec::new(),
                drained: false,
                running: true,
                settings,
            });
        }
        added
    }

    pub fn mesh(&mut self, lower: &[SwitchId], upper: &[SwitchId]) {
        lower.iter().for_each(|&a| upper.iter().for_each(|&b| self.join(a, b)));
    }

    pub fn join(&mut self, a: SwitchId, b: SwitchId) {
        for (near, far) in [(a, b), (b, a)] {
            let role = match self.nodes[far].tier.cmp(&self.nodes[near].tier) {
                std::cmp::Ordering::Greater => Role::Uplink,
                std::cmp::Ordering::Equal => Role::Lateral,
                std::cmp::Ordering::Less => Role::Downlink,
            };
            let (import, export) = Default::default();
            let side = Side {
                cable: self.cables,
                far,
                addresses: None,
                dynamic: false,
                import,
                export,
                drained: false,
                settings: Neighbor::new(Peer::Interface(String::new()), role),
            };
            self.nodes[near].sides.push(side);
        }
        self.cables += 1;
    }

    /// Gives each switch up to this tier its prefix.
    pub fn announcing(mut self, tier: i8) -> Design {
        for (switch, node) in self.nodes.iter_mut().enumerate().filter(|(_, it)| it.tier <= tier) {
            node.networks.push(rack(switch));
        }
        self
    }

    pub fn with(mut self, edit: impl Fn(&mut Config)) -> Design {
        self.nodes.iter_mut().for_each(|node| edit(&mut node.settings));
        self
    }

    /// Gives each cable a /31.
    pub fn numbered(mut self) -> Design {
        for (near, node) in self.nodes.iter_mut().enumerate() {
            for side in &mut node.sides {
                let ours = 0xc612_0000 + 2 * side.cable as u32 + u32::from(near < side.far);
                side.addresses = Some([ours, ours ^ 1].map(Ipv4Addr::from));
            }
        }
        self
    }

    pub fn anchor(&self, switch: SwitchId) -> IpNet {
        self.nodes[switch].settings.router_id.host_route()
    }

    pub fn cable_count(&self) -> usize {
        self.cables
    }

    pub fn cable(&self, a: SwitchId, b: SwitchId) -> CableId {
        self.nodes[a].sides.iter().find(|side| side.far == b).unwrap().cable
    }

    /// The far end's view of a cable.
    pub fn opposite(&self, side: &Side) -> &Side {
        self.nodes[side.far].sides.iter().find(|other| other.cable == side.cable).unwrap()
    }

    /// Both ends of the newest cable, the lower-numbered node's first.
    pub fn last_sides(&mut self) -> [&mut Side; 2] {
        let sides = self.nodes.iter_mut().flat_map(|node| &mut node.sides);
        let sides: Vec<_> = sides.filter(|side| side.cable + 1 == self.cables).collect();
        sides.try_into().unwrap()
    }

    pub fn config(&self, switch: SwitchId) -> Config {
        let node = &self.nodes[switch];
        let hold = if self.keepalives { Timers::default().hold } else { Duration::ZERO };
        let neighbor = |side: &Side| Neighbor {
            timers: Timers { hold, ..Timers::default() },
            peer: side.peer(),
            import: side.import.policy(side.settings.role, self.favourite),
            export: side.export.policy(side.settings.role, None),
            ..side.settings.clone()
        };
        let mut config = node.settings.clone();
        config.networks.clone_from(&node.networks);
        config.networks.sort();
        config.networks.dedup();
        config.neighbors = node.sides.iter().map(neighbor).chain(node.multihop.clone()).collect();
        config.neighbors.sort_by(|a, b| a.peer.cmp(&b.peer));
        config
    }

    pub fn topology(&self) -> Topology {
        let plug = |switch, side: &Side| {
            let addresses = side.addresses.map(|[ours, _]| IpNet::new_assert(IpAddr::V4(ours), 31));
            Plug { switch, port: side.port(), addresses: addresses.into_iter().collect() }
        };
        let mut cables = Vec::new();
        for (near, node) in self.nodes.iter().enumerate() {
            for side in node.sides.iter().filter(|side| near < side.far) {
                cables.push((side.cable, [plug(near, side), plug(side.far, self.opposite(side))]));
            }
        }
        cables.sort_by_key(|&(cable, _)| cable);
        let with_multihop = (0..self.nodes.len()).filter(|&it| !self.nodes[it].multihop.is_empty());
        Topology {
            configs: (0..self.nodes.len()).map(|switch| self.config(switch)).collect(),
            cables: cables.into_iter().map(|(_, cable)| cable).collect(),
            loopbacks: with_multihop.map(|it| (it, vec![self.anchor(it).addr()])).collect(),
            multihop_delay: self.multihop_delay,
            slow_replace: self.slow_replace,
            pace: self.pace,
            largest_write: self.largest_write,
        }
    }
}

/// What sets a node apart, on one line.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Config { offer_rules, steering, aggregates, settle_time, .. } = &self.settings;
        let remarks = [
            (!self.running, "not running".into()),
            (self.drained, "drained".into()),
            (!offer_rules, "plain BGP".into()),
            (self.settings.anchor == Some(false), "no anchors".into()),
            (*settle_time != SETTLE_TIME, format!("settles in {settle_time:?}")),
            (steering.capacity_floor.next_hops.is_some(), "floor".into()),
            (steering.weighted_ecmp, "weighted".into()),
            (!steering.pins.is_empty(), "pins".into()),
            (self.settings.chip.is_some(), format!("{:?}", self.settings.chip)),
            (!aggregates.is_empty(), format!("{aggregates:?}")),
        ];
        write!(f, "{:?}", &self.networks[..self.networks.len().min(6)])?;
        for (_, remark) in remarks.iter().filter(|(applies, _)| *applies) {
            write!(f, ", {remark}")?;
        }
        self.sides.iter().try_for_each(|side| write!(f, "; {side}"))
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prepends = (self.import.prepend, self.export.prepend);
        let remarks = [
            (self.drained, "drained".into()),
            (self.settings.remote_asn.is_some(), "iBGP".into()),
            (self.settings.default_originate.is_some(), "default only".into()),
            (!self.settings.transit, "no transit".into()),
            (prepends != (0, 0), format!("prepends {prepends:?}")),
        ];
        write!(f, "{} n{} by e{}", self.settings.role, self.far, self.cable)?;
        let mut remarks = remarks.iter().filter(|(applies, _)| *applies);
        remarks.try_for_each(|(_, remark): &(bool, String)| write!(f, " ({remark})"))
    }
}
