//! Joins one VRF to EVPN: its own routes become routes of type 5, and the other switches' become
//! paths through their tunnels (RFC 9136 4.4.1).
//!
//! To the VRF's RIB, all of that is one iBGP neighbor with ADD-PATH. So no ASN is added on the way,
//! nothing that came from EVPN goes back to it, and a prefix has a path from each of its switches.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;

use hashbrown::{HashMap, HashSet};
use ipnet::IpNet;

use crate::evpn;
use crate::fib::Fib;
use crate::fib::backend::Tunnel;
use crate::nexthop::{NextHop, Resolution};
use crate::rib::{ExportSettings, ImportSettings, Rib, Sender};
use crate::settings::{Config, Evpn};
use crate::types::{Family, IfIndex, Mac, NeighborId, PerFamily, Role};
use crate::wire::{
    Attributes, Details, ExtendedCommunity, NextHopField, PathId, PathIds, RouteKey, Update,
};

/// The neighbor that stands for all the other switches in a VRF's RIB.
pub const OVERLAY: NeighborId = NeighborId(0);

const BOTH: PerFamily<bool> = PerFamily([true; 2]);

/// Our end of a VRF's tunnels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TunnelEnd {
    /// The VXLAN device, or its bridge.
    pub port: IfIndex,
    pub vxlan: IfIndex,
    pub vtep: Ipv4Addr,
    pub mac: Mac,
}

/// Why a route is in no VRF.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotImported {
    Own,
    OtherType,
    OverlayIndex,
    NoVrf,
    Target,
    NoRouterMac,
    Ipv6Vtep,
    NoDevice,
    OwnMac,
    NoRouteToVtep,
}

impl fmt::Display for NotImported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            NotImported::Own => "it is our own",
            NotImported::OtherType => "only type 5 is installed",
            NotImported::OverlayIndex => "it names a gateway address or an Ethernet segment",
            NotImported::NoVrf => "no VRF has its VNI",
            NotImported::Target => "the VRF of its VNI imports none of its route targets",
            NotImported::NoRouterMac => "it has no router's MAC that a host could have",
            NotImported::Ipv6Vtep => "its VTEP is an IPv6 address",
            NotImported::NoDevice => "the VRF of its VNI lacks a working VXLAN device",
            NotImported::OwnMac => "its router's MAC is our own",
            NotImported::NoRouteToVtep => "there is no route to its VTEP",
        })
    }
}

/// The far end of a tunnel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Remote {
    pub vtep: Ipv4Addr,
    pub mac: Mac,
}

impl Remote {
    /// Where a path leads, if a VRF with these settings takes it.
    pub fn of(path: &evpn::Path, settings: &Evpn) -> Result<Remote, NotImported> {
        let communities = &path.attributes.extended_communities;
        if !communities.iter().any(|it| settings.imports(it)) {
            return Err(NotImported::Target);
        }
        let IpAddr::V4(vtep) = path.next_hop else { return Err(NotImported::Ipv6Vtep) };
        let is_unicast = |mac: &Mac| mac[0] & 1 == 0 && *mac != [0; 6];
        let mac = communities.iter().find_map(|it| it.as_router_mac()).filter(is_unicast);
        Ok(Remote { vtep, mac: mac.ok_or(NotImported::NoRouterMac)? })
    }
}

struct Far {
    mac: Mac,
    is_reachable: bool,
    next_hops: PerFamily<NextHop>,
}

pub struct Overlay {
    settings: Option<Evpn>,
    end: Option<TunnelEnd>,
    sender: Rc<Sender>,
    remotes: BTreeMap<Ipv4Addr, Far>,
    /// The VTEP of each route. A path that a policy has rejected, or has yet to see, holds no next
    /// hop, and still needs its VTEP when it is imported again.
    vteps_of_routes: HashMap<evpn::RouteId, Ipv4Addr>,
    /// Those that no path leads to are dropped whenever their number reaches this.
    sweep_at: usize,
    exported: HashSet<IpNet>,
}

fn sender(config: &Config) -> Rc<Sender> {
    let (asn, router_id) = (config.asn, config.router_id);
    Rc::new(Sender {
        role: Role::Lateral,
        asn,
        internal: true,
        router_id,
        address: router_id.0.into(),
        port: None,
    })
}

/// A tenant's routers neither see what EVPN adds, nor can they set it.
fn without_evpn_communities(attributes: &Attributes) -> Attributes {
    let others = attributes.extended_communities.iter().filter(|it| !it.is_of_evpn());
    Attributes { extended_communities: others.copied().collect(), ..attributes.clone() }
}

impl Overlay {
    pub fn new(config: &Config) -> Overlay {
        let (settings, end, remotes, vteps_of_routes, sweep_at, exported) = Default::default();
        Overlay {
            settings,
            end,
            sender: sender(config),
            remotes,
            vteps_of_routes,
            sweep_at,
            exported,
        }
    }

    pub fn end(&self) -> Option<TunnelEnd> {
        self.end
    }

    pub fn exported_count(&self) -> usize {
        self.exported.len()
    }

    /// The other switches that some usable route of the VRF leads to.
    pub fn vteps(&self) -> impl Iterator<Item = Ipv4Addr> {
        let in_use =
            self.remotes.iter().filter(|(_, far)| far.next_hops.0.iter().any(NextHop::is_in_use));
        in_use.map(|(&vtep, _)| vtep)
    }

    /// Those of all its routes, and those that a withdrawn path holds until the RIB lets go of it.
    /// Some come more than once.
    pub fn needed_vteps(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.vteps().chain(self.vteps_of_routes.values().copied())
    }

    /// Follows the VRF's settings and its devices. Without either, nothing passes either way.
    pub fn configure(
        &mut self,
        config: &Config,
        settings: Option<&Evpn>,
        end: Option<TunnelEnd>,
        rib: &mut Rib,
        table: &mut evpn::Table,
        fib: &mut Fib,
    ) {
        let has_new_identity =
            (self.sender.asn, self.sender.router_id) != (config.asn, config.router_id);
        if has_new_identity {
            self.sender = sender(config);
        } else if (self.settings.as_ref(), self.end) == (settings, end) {
            return;
        }
        let distinguisher =
            |settings: Option<&Evpn>, end: Option<_>| end.and(settings).map(|it| it.distinguisher);
        if let Some(old) = distinguisher(self.settings.as_ref(), self.end)
            .filter(|&old| Some(old) != distinguisher(settings, end))
        {
            self.exported
                .drain()
                .for_each(|prefix| table.originate(&RouteKey::of_prefix(old, prefix), None));
            rib.stop_advertising(OVERLAY);
        }
        for (&vtep, far) in &self.remotes {
            tunnel(self.end, vtep, far.mac).inspect(|old| fib.forget_tunnel(old));
        }
        (self.settings, self.end) = (settings.cloned(), end);
        self.follow_vteps(None, rib, fib);
        let Some(settings) = settings else { return };
        rib.set_import(OVERLAY, import_settings(settings));
        if let Some(end) = end {
            rib.set_export(OVERLAY, export_settings(config, settings, end));
            rib.resend(OVERLAY, BOTH);
        }
    }

    /// Resolves each tunnel again. `is_reachable` is `None` where that is as it was.
    pub fn follow_vteps(
        &mut self,
        is_reachable: Option<&dyn Fn(Ipv4Addr) -> bool>,
        rib: &mut Rib,
        fib: &mut Fib,
    ) {
        let mut changed = HashSet::new();
        for (&vtep, far) in &mut self.remotes {
            far.is_reachable = is_reachable.map_or(far.is_reachable, |it| it(vtep));
            changed.extend(far.resolve(self.end, vtep, fib));
        }
        if !changed.is_empty() {
            rib.next_hops_changed(OVERLAY, &changed);
        }
    }

    pub fn next_hop(&self, field: NextHopField) -> Option<NextHop> {
        let address = field.global?;
        let IpAddr::V4(vtep) = address.to_canonical() else { return None };
        Some(self.remotes.get(&vtep)?.next_hops[Family::of_address(address)].clone())
    }

    /// Gives the RIB routes of one family that have the same path. Each goes by its id in EVPN.
    pub fn import(
        &mut self,
        routes: &[(evpn::RouteId, IpNet)],
        path: &evpn::Path,
        (remote, is_reachable): (Remote, bool),
        rib: &mut Rib,
        fib: &mut Fib,
    ) {
        self.sweep(fib);
        let far = self.remotes.entry(remote.vtep).or_insert_with(|| {
            let next_hops = PerFamily::from_fn(|_| NextHop::apart(Resolution::Unreachable, None));
            Far { mac: remote.mac, is_reachable, next_hops }
        });
        (far.mac, far.is_reachable) = (remote.mac, is_reachable);
        far.resolve(self.end, remote.vtep, fib);
        self.vteps_of_routes.extend(routes.iter().map(|&(id, _)| (id, remote.vtep)));
        let address = match Family::of(&routes[0].1) {
            Family::Ipv4 => IpAddr::from(remote.vtep),
            Family::Ipv6 => remote.vtep.to_ipv6_mapped().into(),
        };
        let (announced, prefixes) = routes.iter().map(|&(id, prefix)| (PathId(id), prefix)).unzip();
        let update = Update {
            attributes: without_evpn_communities(&path.attributes),
            announced: [(address.into(), prefixes)].into(),
            path_ids: PathIds { announced, withdrawn: Vec::new() },
            ..Update::default()
        };
        rib.receive(OVERLAY, &self.sender, BOTH, &update, &mut |_, field| self.next_hop(field));
    }

    pub fn withdraw(&mut self, id: evpn::RouteId, prefix: IpNet, rib: &mut Rib) {
        self.vteps_of_routes.remove(&id);
        let path_ids = PathIds { withdrawn: vec![PathId(id)], announced: Vec::new() };
        let update = Update { withdrawn: vec![prefix], path_ids, ..Update::default() };
        rib.receive(OVERLAY, &self.sender, BOTH, &update, &mut |_, _| None);
    }

    fn sweep(&mut self, fib: &mut Fib) {
        if self.remotes.len() >= self.sweep_at {
            let in_use = HashSet::<_>::from_iter(self.needed_vteps());
            for (vtep, far) in self.remotes.extract_if(.., |vtep, _| !in_use.contains(vtep)) {
                tunnel(self.end, vtep, far.mac).inspect(|unused| fib.forget_tunnel(unused));
            }
            self.sweep_at = 2 * self.remotes.len() + 16;
        }
    }

    /// Passes a slice of what the RIB has for the other switches on to EVPN.
    pub fn export(&mut self, rib: &mut Rib, table: &mut evpn::Table) {
        let (Some(settings), Some(end), Some(updates)) =
            (&self.settings, self.end, rib.take_updates(OVERLAY))
        else {
            return;
        };
        let key = |prefix| RouteKey::of_prefix(settings.distinguisher, prefix);
        for &prefix in updates.withdrawn.iter().flat_map(|it| &it.0).flatten() {
            self.exported.remove(&prefix);
            table.originate(&key(prefix), None);
        }
        for announcement in updates.announced {
            let mut attributes = without_evpn_communities(&announcement.attributes);
            let own = [ExtendedCommunity::VXLAN, ExtendedCommunity::router_mac(end.mac)];
            attributes
                .extended_communities
                .extend(settings.export_targets.iter().copied().chain(own));
            attributes.extended_communities.sort_unstable();
            let details = Details::of_prefix(announcement.family, settings.vni);
            let path =
                Rc::new(evpn::Path { from: None, attributes, next_hop: end.vtep.into(), details });
            for prefix in announcement.prefixes {
                self.exported.insert(prefix);
                table.originate(&key(prefix), Some(path.clone()));
            }
        }
    }
}

impl Far {
    /// Returns the next hops that have changed.
    fn resolve(&self, end: Option<TunnelEnd>, vtep: Ipv4Addr, fib: &mut Fib) -> Vec<NextHop> {
        let tunnel = tunnel(end, vtep, self.mac).inspect(|&tunnel| fib.describe_tunnel(tunnel));
        let usable = tunnel.filter(|_| self.is_reachable);
        let resolution = move |family| {
            usable.map_or(Resolution::Unreachable, |it| Resolution::Via(it.gateway(family)))
        };
        Family::ALL
            .into_iter()
            .filter(move |&family| self.next_hops[family].set_resolution(resolution(family)))
            .map(|family| self.next_hops[family].clone())
            .collect()
    }
}

/// `None` for one to our own MAC address too, whose entry would replace the bridge's own.
fn tunnel(end: Option<TunnelEnd>, vtep: Ipv4Addr, mac: Mac) -> Option<Tunnel> {
    end.filter(|end| end.vtep != vtep && end.mac != mac).map(|end| Tunnel {
        port: end.port,
        vxlan: end.vxlan,
        vtep,
        mac,
    })
}

fn import_settings(settings: &Evpn) -> ImportSettings {
    ImportSettings {
        policy: settings.import.clone(),
        // The EVPN table has checked for loops, by the settings of the real neighbor.
        allowas_in: u8::MAX,
        local_as: None,
        transit: true,
        drained: false,
        multihop: false,
        keep_unknown_attributes: true,
    }
}

fn export_settings(config: &Config, settings: &Evpn, end: TunnelEnd) -> ExportSettings {
    ExportSettings {
        role: Role::Lateral,
        asn: config.asn,
        internal: true,
        local_as: None,
        as_override: false,
        policy: settings.export.clone(),
        check_peer_asn_in_path: false,
        next_hops: PerFamily([Some(IpAddr::from(end.vtep).into()); 2]),
        families: BOTH,
        extended_next_hop: false,
        add_path: PerFamily::default(),
        link_local_form: Default::default(),
        link_bandwidth: Default::default(),
        drained: false,
        default_originate: PerFamily::default(),
    }
}
