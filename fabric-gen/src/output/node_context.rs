//! What a node's templates can see. Users write templates against these names: only add to them.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use fabric_core::types::{Asn, Family, RouterId};
use fabricbgpd::ports::Ports;
use ipnet::IpNet;
use serde::Serialize;

use super::reflection_context::ReflectionContext;
use super::tenant_context::{self, TenantContext};
use crate::model::{
    self, Daemon, Fabric, Far, NodeId, Place, Platform, Role, State, Steering, Tier, Timers,
    session_name,
};
use crate::pins;

/// Of a link whose speed the intent does not give.
const DEFAULT_WEIGHT: u64 = 100;

#[derive(Serialize)]
pub struct Context<'a> {
    fabric: Whole<'a>,
    pub node: Node<'a>,
    sessions: Vec<Session<'a>>,
    groups: Vec<Group<'a>>,
    externals: Vec<&'a model::External>,
    /// What each host may announce. All that dial in share one entry.
    host_filters: Vec<HostFilter>,
    steering: Steering,
    pins: Vec<pins::Entry>,
    reflection: ReflectionContext<'a>,
    tenants: Vec<TenantContext<'a>>,
    /// Those in a VRF, which are not among `sessions`.
    tenant_sessions: Vec<Session<'a>>,
}

#[derive(Serialize)]
pub struct Whole<'a> {
    name: &'a str,
    families: &'a [Family],
    scaled_weights: bool,
}

impl<'a> From<&'a Fabric> for Whole<'a> {
    fn from(fabric: &'a Fabric) -> Self {
        Whole {
            name: &fabric.name,
            families: &fabric.families,
            scaled_weights: fabric.scaled_weights,
        }
    }
}

#[derive(Serialize)]
pub struct Node<'a> {
    name: &'a str,
    tier: Tier,
    place: Place,
    daemon: Daemon,
    platform: Platform,
    asn: Asn,
    router_id: RouterId,
    /// That as a number, on a leaf that announces it, and so marks its routes as lying behind it.
    mark: Option<u32>,
    drained: bool,
    detours: bool,
    quarantine: bool,
    bmp: &'a [SocketAddr],
    loopbacks: &'a [IpNet],
    racks: &'a [IpNet],
    /// The addresses of the bridge `rack`. None where it has no bridge.
    gateways: Vec<IpNet>,
    /// Those of the loopback port: the loopbacks, and with routed hosts the first of the rack.
    own_addresses: Vec<IpNet>,
    management: Option<IpAddr>,
    metrics: Option<SocketAddr>,
    networks: Vec<IpNet>,
    /// The prefixes that need a discard route of last resort, and its metric.
    discarded: Vec<IpNet>,
    discard_metric: u32,
    summaries: &'a [IpNet],
    border_aggregates: &'a [IpNet],
    timers: Option<Timers>,
    mtu: Option<u16>,
    hash_seed: u32,
    rack_ports: &'a [String],
    /// The routed ports, but for those of tenants.
    ports: Vec<Port<'a>>,
}

#[derive(Serialize)]
struct Port<'a> {
    name: &'a str,
    addresses: &'a [IpNet],
    mac: Option<String>,
}

#[derive(Serialize)]
struct Session<'a> {
    port: &'a str,
    /// The port as fabricbgpd reads it, where `1-2` would be a range.
    port_pattern: String,
    role: Role,
    group: String,
    plain: bool,
    peer: &'a str,
    peer_asn: Asn,
    speed: Option<String>,
    /// The speed in Gbit/s, which stands for Mbit/s where weights are scaled.
    weight: u64,
    numbered: bool,
    address: Option<IpAddr>,
    local_address: Option<IpAddr>,
    drained: bool,
    /// The name of its entry in `host_filters`.
    host_filter: Option<String>,
    vrf: Option<&'a str>,
}

#[derive(Serialize)]
struct HostFilter {
    name: String,
    /// Exactly these prefixes, and anything inside those ranges.
    prefixes: Vec<IpNet>,
    ranges: Vec<IpNet>,
}

/// The servers that dial in from one prefix.
#[derive(Serialize)]
struct DialIn {
    prefix: IpNet,
    asn: Asn,
    most_neighbors: u32,
    host_filter: &'static str,
}

const DIAL_IN_FILTER: &str = "from-dial-in";

/// The settings that several sessions share. They decide its name, so growth renames none.
#[derive(Serialize)]
struct Group<'a> {
    name: String,
    role: Role,
    /// Whether it needs nothing but its role.
    plain: bool,
    numbered: bool,
    families: Vec<Family>,
    bfd: Option<Bfd>,
    md5_key_file: Option<&'a str>,
    transit: bool,
    /// Whether it leads down or sideways to switches, which have the rest from their reflectors.
    loopbacks_only: bool,
    /// Whether it carries EVPN, beside its `families`.
    evpn: bool,
    external: Option<&'a model::External>,
    dial_in: Option<DialIn>,
}

#[derive(Serialize)]
struct Bfd {
    milliseconds: u64,
    multiplier: u8,
}

impl From<model::Bfd> for Bfd {
    fn from(bfd: model::Bfd) -> Bfd {
        Bfd { milliseconds: bfd.interval.as_millis() as u64, multiplier: bfd.multiplier }
    }
}

/// One `.network` file of systemd-networkd.
#[derive(Serialize)]
pub struct Link<'a> {
    #[serde(skip)]
    pub file_stem: String,
    kind: &'static str,
    names: Vec<&'a str>,
    addresses: &'a [IpNet],
    mac: Option<&'a str>,
}

impl<'a> Context<'a> {
    pub fn new(fabric: &'a Fabric, id: NodeId) -> Self {
        let mut context = Context {
            fabric: fabric.into(),
            node: Node::new(&fabric.nodes[id]),
            sessions: Vec::new(),
            groups: Vec::new(),
            externals: Vec::new(),
            host_filters: Vec::new(),
            steering: if fabric.nodes[id].is_switch() {
                fabric.steering
            } else {
                Steering::default()
            },
            pins: pins(fabric, id),
            reflection: ReflectionContext::new(fabric, id),
            tenants: tenant_context::tenants(fabric, id),
            tenant_sessions: Vec::new(),
        };
        for session in fabric.sessions(id) {
            let group = Group::of(fabric, &fabric.nodes[id], &session);
            let host_filter = context.add_host_filter(fabric, session.port.far);
            let list = if session.vrf.is_some() {
                &mut context.tenant_sessions
            } else {
                &mut context.sessions
            };
            list.push(Session {
                vrf: session.vrf,
                port: &session.port.name,
                port_pattern: Ports::escape(&session.port.name),
                role: session.role,
                group: group.name.clone(),
                plain: group.plain,
                peer: session.peer_name,
                peer_asn: session.peer_asn,
                speed: session.port.speed.map(|speed| speed.to_string()),
                weight: session
                    .port
                    .speed
                    .map_or(DEFAULT_WEIGHT, |speed| speed.megabits.div_ceil(1000)),
                numbered: group.numbered,
                address: session.addresses.map(|(_, theirs)| theirs),
                local_address: session.addresses.map(|(ours, _)| ours),
                drained: session.port.is_drained,
                host_filter,
            });
            if context.groups.iter().all(|known| known.name != group.name) {
                context
                    .externals
                    .extend(group.external.filter(|it| !context.externals.contains(it)));
                context.groups.push(group);
            }
        }
        let node = &fabric.nodes[id];
        if let Some(dial_in) = &node.dial_in {
            let (name, ranges) = (DIAL_IN_FILTER.to_owned(), dial_in.ranges.clone());
            context.host_filters.push(HostFilter { name, prefixes: Vec::new(), ranges });
            context.groups.extend(node.racks.iter().map(|&rack| Group::dialing_in(dial_in, rack)));
        }
        context
    }

    /// Returns the filter's name, if the far end is a host.
    fn add_host_filter(&mut self, fabric: &Fabric, far: Far) -> Option<String> {
        let Far::Node(end) = far else { return None };
        let host = Some(&fabric.nodes[end.node]).filter(|node| node.tier == Tier::Host)?;
        let name = format!("from-host-{}", host.name);
        if self.host_filters.iter().all(|known| known.name != name) {
            let (prefixes, ranges) = (host.announced().collect(), host.ranges.clone());
            self.host_filters.push(HostFilter { name: name.clone(), prefixes, ranges });
        }
        Some(name)
    }
}

fn pins(fabric: &Fabric, id: NodeId) -> Vec<pins::Entry> {
    let Some(scheme) = fabric.steering.pinned_paths else { return Vec::new() };
    let node = &fabric.nodes[id];
    let mut names = HashMap::new();
    for session in fabric.sessions(id) {
        for &family in &session.families {
            names.insert(
                (session.port.name.as_str(), family),
                session_name(Daemon::Fabricbgpd, &session),
            );
        }
    }
    let neighbor = |port: usize, prefix: &IpNet| {
        names.get(&(node.ports[port].name.as_str(), Family::of(prefix))).cloned()
    };
    match scheme {
        model::Scheme::Planned => pins::planned_entries(fabric, id, neighbor),
        _ => pins::Plan::new(fabric, node.place.plane, scheme).entries(id, neighbor),
    }
}

impl<'a> Node<'a> {
    fn new(node: &'a model::Node) -> Self {
        let routed =
            node.ports.iter().filter(|port| port.is_routed() && node.tenant_at(port).is_none());
        let port = |port: &'a model::Port| {
            let addresses = port.routable_addresses();
            Port { name: &port.name, addresses, mac: port.fixed_mac() }
        };
        let has_anchor = node.announced().any(|prefix| prefix == node.router_id.host_route());
        Node {
            name: &node.name,
            tier: node.tier,
            place: node.place,
            daemon: node.daemon,
            platform: node.platform,
            asn: node.asn,
            router_id: node.router_id,
            mark: (node.tier == Tier::Leaf && has_anchor).then_some(node.router_id.0.to_bits()),
            drained: node.state == State::Drained,
            quarantine: node.settings.quarantine != Some(false),
            bmp: &node.settings.bmp,
            // Nothing may pass through a host.
            detours: node.settings.detours != Some(false) && node.tier != Tier::Host,
            loopbacks: &node.loopbacks,
            racks: &node.racks,
            gateways: node.gateways().filter(|_| node.has_bridge()).collect(),
            own_addresses: node.own_addresses(),
            management: node.management,
            metrics: node.metrics(),
            networks: node.announced().collect(),
            discarded: node.discarded().collect(),
            discard_metric: model::Node::DISCARD_METRIC,
            summaries: &node.summaries,
            border_aggregates: &node.border_aggregates,
            timers: node.settings.timers,
            mtu: node.settings.mtu,
            // Knuth's multiplier spreads neighboring ids apart. A seed of 0 would mean none.
            hash_seed: (node.router_id.0.to_bits().wrapping_mul(2_654_435_761) & 0x7fff_ffff)
                .max(1),
            rack_ports: &node.rack_ports,
            ports: routed.map(port).collect(),
        }
    }

    /// Ports that are alike share a file.
    pub fn links(&self) -> Vec<Link<'_>> {
        let link = |stem: &str, kind, names, addresses, mac| Link {
            file_stem: stem.to_owned(),
            kind,
            names,
            addresses,
            mac,
        };
        let (alike, own): (Vec<_>, Vec<_>) =
            self.ports.iter().partition(|port| port.addresses.is_empty() && port.mac.is_none());
        let mut links = vec![
            link("lo", "loopback", vec!["lo"], &self.own_addresses, None),
            link("unnumbered", "routed", alike.iter().map(|port| port.name).collect(), &[], None),
        ];
        for port in own {
            let stem = format!("port-{}", port.name);
            links.push(link(&stem, "routed", vec![port.name], port.addresses, port.mac.as_deref()));
        }
        if !self.gateways.is_empty() {
            let members = self.rack_ports.iter().map(String::as_str).collect();
            links.push(link("rack", "bridge", vec!["rack"], &self.gateways, None));
            links.push(link("rack-ports", "member", members, &[], None));
        }
        links.retain(|link| !link.names.is_empty());
        links
    }
}

impl<'a> Group<'a> {
    fn of(fabric: &'a Fabric, node: &model::Node, session: &model::Session<'a>) -> Self {
        let (external, transit) = match session.port.far {
            Far::External(index) => (Some(&fabric.externals[index]), true),
            Far::Node(end) => (None, fabric.nodes[end.node].tier != Tier::Host),
            Far::Server(_) => (None, false),
        };
        let numbered = session.is_numbered();
        let loopbacks_only = transit
            && node.is_switch()
            && matches!(session.role, Role::Downlink | Role::Lateral)
            && !fabric.reflection.loopback_ranges.is_empty();
        let name = [
            Some(if transit { format!("{}s", session.role) } else { "hosts".to_owned() }),
            numbered.then(|| session.families[0].to_string()),
            session.bfd.map(|_| "bfd".to_owned()),
            session.md5_key_file.map(|_| "md5".to_owned()),
            external.map(|external| format!("to-{}", external.name)),
        ];
        let parts: Vec<String> = name.into_iter().flatten().collect();
        Group {
            name: parts.join("-"),
            role: session.role,
            plain: session.families == fabric.families
                && session.bfd.is_none()
                && session.md5_key_file.is_none()
                && transit
                && external.is_none()
                && !loopbacks_only
                && node.border_aggregates.is_empty(),
            numbered,
            families: session.families.clone(),
            bfd: session.bfd.map(Bfd::from),
            md5_key_file: session.md5_key_file,
            transit,
            loopbacks_only,
            evpn: fabric.links_carry_evpn()
                && node.is_switch()
                && transit
                && external.is_none()
                && session.families.contains(&Family::Ipv4),
            external,
            dial_in: None,
        }
    }

    fn dialing_in(dial_in: &'a model::DialIn, prefix: IpNet) -> Self {
        let model::DialIn { asn, most_neighbors, .. } = *dial_in;
        Group {
            name: format!("dial-in-{}", Family::of(&prefix)),
            role: Role::Downlink,
            plain: false,
            numbered: true,
            families: vec![Family::of(&prefix)],
            bfd: dial_in.bfd.map(Bfd::from),
            md5_key_file: dial_in.md5_key_file.as_deref(),
            transit: false,
            loopbacks_only: false,
            evpn: false,
            external: None,
            dial_in: Some(DialIn { prefix, asn, most_neighbors, host_filter: DIAL_IN_FILTER }),
        }
    }
}
