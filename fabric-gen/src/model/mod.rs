//! The fabric that an intent describes, with every name, number and cable decided.
//!
//! Configs, reports, the simulator, the lab and the live checks all start from this model, and
//! none of them looks at the intent.

mod node;
mod planned;
mod reflection;
mod server;
mod stand_in;
mod steering;
mod tenants;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::Range;
use std::path::PathBuf;

use fabric_core::types::{Asn, Family};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub use fabric_core::settings::{Bfd, GlobalRouting};
pub use fabric_core::types::Speed;
pub use node::{
    Daemon, DialIn, Far, Node, Place, Platform, Port, Role, Settings, State, TenantPort, Tier,
    Timers,
};
pub use planned::{Exits, PlannedFlow, PlannedPaths};
pub use reflection::{LOOPBACKS_POLICY, OverlayRole, OverlaySession, Reflection};
pub use server::{HostRoutes, Nic, Server};
pub use steering::{CapacityFloor, Scheme, Steering};
pub use tenants::Tenant;

/// A position in [`Fabric::nodes`].
pub type NodeId = usize;
/// A position in [`Fabric::tenants`].
pub type TenantId = usize;

/// What Linux gives an Ethernet port.
pub const DEFAULT_MTU: u16 = 1500;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fabric {
    pub name: String,
    pub families: Vec<Family>,
    /// Whether the spines of a pod, and the super-spines of a plane, share an ASN (RFC 7938).
    pub shared_asns: bool,
    pub steering: Steering,
    /// They count only if [`Fabric::has_planned_paths`].
    pub planned_paths: PlannedPaths,
    pub reflection: Reflection,
    /// Whether links are weighed at a thousandth of their speed. FRR garbles more than 34 Gbit/s.
    pub scaled_weights: bool,
    /// Everything that speaks BGP and gets a config: the switches, then the dual-homed hosts.
    /// Absent nodes are left out, along with their cables.
    pub nodes: Vec<Node>,
    pub links: Vec<Link>,
    /// Those of them that the intent lists one by one.
    pub listed_links: Range<usize>,
    pub servers: Vec<Server>,
    /// Whether each leaf of a pod is a rail.
    pub has_rails: bool,
    /// What the racks are taken from, in each family.
    pub rack_pools: Vec<IpNet>,
    /// The same for numbered links, even if there are none.
    pub link_pools: Vec<IpNet>,
    pub externals: Vec<External>,
    pub tenants: Vec<Tenant>,
    /// The names of the absent nodes, whose numbers and ports stay reserved.
    pub absent: Vec<String>,
    /// How far each count can grow before ports, capacity or a pool run out.
    pub room: Vec<Room>,
    /// The folder of the user's own templates.
    pub templates: Option<PathBuf>,
    /// What is allowed, but probably not what the user meant.
    pub warnings: Vec<String>,
}

/// How far one count of the intent can grow while the others stay as they are.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Room {
    pub what: &'static str,
    pub now: u32,
    pub most: u32,
    pub limited_by: &'static str,
}

/// A cable between two nodes. `a` is the lower end of a planned one, and the first of a listed one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub a: End,
    pub b: End,
}

/// One end of a [`Link`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct End {
    pub node: NodeId,
    /// A position in [`Node::ports`].
    pub port: usize,
}

/// Anything that has files of its own, and can be asked for its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Machine {
    Node(NodeId),
    /// A position in [`Fabric::servers`].
    Server(usize),
}

/// Which hosts without our daemon take part in a lab, a check or a change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
pub enum HostChoice {
    None,
    #[default]
    Routed,
    All,
}

/// A router outside the fabric, which somebody else configures.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct External {
    pub name: String,
    pub asn: Asn,
    /// Exactly these prefixes are taken from it.
    pub accept: Vec<IpNet>,
    /// These are announced to it, as aggregates, while the fabric has a route inside them.
    pub announce: Vec<IpNet>,
    pub max_prefixes: Option<u32>,
    pub md5_key_file: Option<String>,
    #[serde(skip)]
    pub bfd: Option<Bfd>,
}

/// One BGP session, as one of its two ends sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Session<'a> {
    pub port: &'a Port,
    pub role: Role,
    pub peer_name: &'a str,
    pub peer_asn: Asn,
    /// Our address and the peer's. Without them, router advertisements find the peer.
    pub addresses: Option<(IpAddr, IpAddr)>,
    pub families: Vec<Family>,
    pub bfd: Option<Bfd>,
    pub md5_key_file: Option<&'a str>,
    /// The VRF that it is in, at this end.
    pub vrf: Option<&'a str>,
}

impl Session<'_> {
    /// Whether it runs between routable addresses, and so carries one family.
    pub fn is_numbered(&self) -> bool {
        self.addresses.is_some() && !self.port.has_fixed_link_local()
    }
}

impl Fabric {
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.nodes.iter().position(|node| node.name == name)
    }

    /// Finds `leaf1:up1`.
    pub fn find_end(&self, label: &str) -> Option<End> {
        let (node, port) = label.split_once(':')?;
        let node = self.find(node)?;
        let port = self.nodes[node].ports.iter().position(|candidate| candidate.name == port)?;
        Some(End { node, port })
    }

    pub fn port(&self, end: End) -> &Port {
        &self.nodes[end.node].ports[end.port]
    }

    /// Names an end as `leaf1:up1`.
    pub fn label(&self, end: End) -> String {
        format!("{}:{}", self.nodes[end.node].name, self.port(end).name)
    }

    /// Every port of every node.
    pub fn ends(&self) -> impl Iterator<Item = End> {
        let nodes = self.nodes.iter().enumerate();
        nodes.flat_map(|(node, it)| (0..it.ports.len()).map(move |port| End { node, port }))
    }

    /// Whether it is made of tiers, and not of switches listed one by one.
    pub fn is_clos(&self) -> bool {
        !self.room.is_empty()
    }

    /// Whether its pods are the groups of a Dragonfly+.
    pub fn is_dragonfly(&self) -> bool {
        self.steering.dragonfly.is_some()
    }

    pub fn has_planned_paths(&self) -> bool {
        self.steering.pinned_paths == Some(Scheme::Planned)
    }

    pub fn joins_switches(&self, link: &Link) -> bool {
        [link.a, link.b].iter().all(|end| self.nodes[end.node].is_switch())
    }

    pub fn switches(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_switch())
    }

    /// The nodes, in the order of their ids, and then the chosen servers.
    pub fn machines(&self, hosts: HostChoice) -> Vec<Machine> {
        let is_chosen = |&index: &usize| match hosts {
            HostChoice::None => false,
            HostChoice::Routed => self.servers[index].is_routed,
            HostChoice::All => true,
        };
        let servers = (0..self.servers.len()).filter(is_chosen).map(Machine::Server);
        (0..self.nodes.len()).map(Machine::Node).chain(servers).collect()
    }

    pub fn name_of(&self, machine: Machine) -> &str {
        match machine {
            Machine::Node(id) => &self.nodes[id].name,
            Machine::Server(index) => &self.servers[index].name,
        }
    }

    pub fn management_of(&self, machine: Machine) -> Option<IpAddr> {
        match machine {
            Machine::Node(id) => self.nodes[id].management,
            Machine::Server(index) => self.servers[index].management,
        }
    }

    /// Whether it is a server with a BGP speaker of its own.
    pub fn dials_in(&self, machine: Machine) -> bool {
        let Machine::Server(index) = machine else { return false };
        self.servers[index].nics.iter().any(|nic| self.nodes[nic.leaf.node].dial_in.is_some())
    }

    /// The server's NIC that a leaf's port leads to.
    pub fn nic_at(&self, end: End) -> Option<(usize, &Nic)> {
        let Far::Server(index) = self.port(end).far else { return None };
        Some((index, self.servers[index].nics.iter().find(|nic| nic.leaf == end)?))
    }

    /// The machine and port at the other end of a cable, unless that is an external router.
    pub fn far_end(&self, end: End) -> Option<(Machine, &str)> {
        match self.port(end).far {
            Far::Node(far) => Some((Machine::Node(far.node), &self.port(far).name)),
            _ => self.nic_at(end).map(|(index, nic)| (Machine::Server(index), nic.name.as_str())),
        }
    }

    /// The files on a node that hold the MD5 keys of its sessions.
    pub fn key_files(&self, node: NodeId) -> BTreeSet<&str> {
        let dial_in = self.nodes[node].dial_in.as_ref().and_then(|it| it.md5_key_file.as_deref());
        let overlay = self.overlay_sessions(node).into_iter().filter_map(|it| it.md5_key_file);
        self.sessions(node)
            .iter()
            .filter_map(|it| it.md5_key_file)
            .chain(dial_in)
            .chain(overlay)
            .collect()
    }

    /// A node's sessions, in port order: one on an unnumbered link, and one for each family on a
    /// numbered one.
    pub fn sessions(&self, node: NodeId) -> Vec<Session<'_>> {
        let node = &self.nodes[node];
        let mut sessions = Vec::new();
        for port in &node.ports {
            let Some(session) = self.unnumbered_session(node, port) else { continue };
            for (ours, &theirs) in port.addresses.iter().zip(&port.peer_addresses) {
                let families = match port.has_fixed_link_local() {
                    true => self.families.clone(),
                    false => vec![Family::of(ours)],
                };
                let addresses = Some((ours.addr(), theirs));
                sessions.push(Session { addresses, families, ..session.clone() });
            }
            if port.addresses.is_empty() {
                sessions.push(session);
            }
        }
        sessions
    }

    fn unnumbered_session<'a>(&'a self, node: &'a Node, port: &'a Port) -> Option<Session<'a>> {
        let (peer_name, peer_asn, bfd, md5_key_file) = match port.far {
            Far::Node(end) if node.is_stand_in => {
                let (peer, settings) = (&self.nodes[end.node], &node.settings);
                (&peer.name, peer.asn, settings.bfd, settings.md5_key_file.as_deref())
            }
            Far::Node(end) => {
                let peer = &self.nodes[end.node];
                // Either is of use only when both ends have it.
                let bfd = peer.settings.bfd.and(node.settings.bfd);
                let key = peer.settings.md5_key_file.as_ref();
                (&peer.name, peer.asn, bfd, key.and(node.settings.md5_key_file.as_deref()))
            }
            Far::External(index) => {
                let peer = &self.externals[index];
                (&peer.name, peer.asn, peer.bfd, peer.md5_key_file.as_deref())
            }
            Far::Server(_) => return None,
        };
        let (role, families) = (port.role, self.families.clone());
        Some(Session {
            port,
            role,
            peer_name,
            peer_asn,
            addresses: None,
            families,
            bfd: bfd.filter(|_| port.tenant.is_none()),
            md5_key_file,
            vrf: node.tenant_at(port).map(|tenant| self.tenants[tenant].name.as_str()),
        })
    }
}

/// What the daemon calls the session, in its config and its commands.
pub fn session_name(daemon: Daemon, session: &Session) -> String {
    let port = &session.port.name;
    match (daemon, session.addresses, session.is_numbered()) {
        (Daemon::Bird, _, true) => format!("{}:{port}:{}", session.role, session.families[0]),
        (Daemon::Bird, ..) => format!("{}:{port}", session.role),
        (_, Some((_, address)), true) if let Some(vrf) = session.vrf => format!("{address}%{vrf}"),
        (_, Some((_, address)), true) => address.to_string(),
        (Daemon::Fabricbgpd, Some((_, address)), false) => format!("{address}%{port}"),
        _ => port.clone(),
    }
}
