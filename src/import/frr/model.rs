//! What an FRR config says, as far as fabricbgpd has a use for it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use fabric_core::policy::PrefixRange;
use fabric_core::types::{Asn, Family, PerFamily};
use fabric_core::wire::RouteDistinguisher;
use ipnet::IpNet;

use crate::lines::LineId;
use crate::yaml::Map;

#[derive(Default)]
pub struct Frr {
    pub is_datacenter: bool,
    /// Otherwise the profile is the one that FRR was built or started with.
    pub names_profile: bool,
    /// The VRF whose `router bgp` is the latest block at the top.
    pub(super) bgp_of_vrf: Option<String>,
    pub vrfs: BTreeMap<String, Vrf>,
    pub hostname: Option<String>,
    pub asn: Option<(LineId, Asn)>,
    pub router_id: Option<Ipv4Addr>,
    /// With their ports.
    pub addresses: Vec<(String, IpNet)>,
    /// The ports that send router advertisements.
    pub advertising_ports: Vec<(LineId, String)>,
    /// What needs no more translation, under our keys.
    pub settings: Map,
    pub graceful_restart: Map,
    pub timers: Option<(u32, u32)>,
    pub requires_policy: Option<bool>,
    pub checks_networks: Option<bool>,
    pub relaxes_multipath: bool,
    /// Those that every neighbor has, where that is said.
    pub default_families: PerFamily<Option<bool>>,
    pub is_shut_down: bool,
    pub max_paths: Vec<(LineId, u32)>,
    pub networks: Vec<(LineId, IpNet)>,
    /// With `summary-only`.
    pub aggregates: BTreeMap<IpNet, (LineId, bool)>,
    /// By our name for the source. Each has its line, and may have a route map.
    pub redistributed: BTreeMap<&'static str, PerFamily<Option<Applied>>>,
    pub static_routes: BTreeMap<IpNet, Vec<StaticRoute>>,
    /// Of `ip protocol bgp`.
    pub kernel_maps: PerFamily<Option<Named>>,
    /// Neighbors and groups, and their names in the order of the file.
    pub peers: BTreeMap<String, Peer>,
    pub peer_order: Vec<String>,
    pub listen_ranges: Vec<(IpNet, Named)>,
    pub listen_limit: Option<u32>,
    pub bfd_profiles: BTreeMap<String, BfdTimers>,
    pub route_maps: BTreeMap<String, BTreeMap<u32, Clause>>,
    pub prefix_lists: BTreeMap<(Family, String), List<PrefixRange>>,
    /// The others, by our key for matching them. An entry has our patterns, if there are any for it.
    pub lists: BTreeMap<(&'static str, String), List<Option<Vec<String>>>>,
    /// The lists that pick out the marks of anchors, as `fabric-gen` writes them.
    pub lists_of_marks: BTreeSet<String>,
}

#[derive(Default)]
pub struct Vrf {
    pub vni: Option<u32>,
    /// Its own `router bgp`.
    pub bgp: Frr,
    pub distinguisher: Option<RouteDistinguisher>,
    pub import_targets: Vec<String>,
    pub export_targets: Vec<String>,
    /// The families that go into EVPN.
    pub advertised: PerFamily<Option<Applied>>,
}

impl Frr {
    pub fn has_by_default(&self, family: Family) -> bool {
        self.default_families[family].unwrap_or(family == Family::Ipv4)
    }

    /// The neighbors that are there already keep what they have.
    pub(super) fn set_default_family(&mut self, family: Family, is_on: bool) {
        let was_on = self.has_by_default(family);
        for peer in self.peers.values_mut().filter(|peer| peer.group.is_none()) {
            peer.families[family].is_active.get_or_insert(was_on);
        }
        self.default_families[family] = Some(is_on);
    }

    pub(super) fn clause(&mut self, name: &str, sequence: u32) -> &mut Clause {
        self.route_maps.entry(name.to_owned()).or_default().entry(sequence).or_default()
    }
}

/// A line that names a list, a route map or a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    pub line: LineId,
    pub name: String,
}

impl Named {
    pub fn new(line: LineId, name: &str) -> Named {
        Named { line, name: name.to_owned() }
    }
}

/// A line that may end in `route-map NAME`.
#[derive(Clone)]
pub struct Applied {
    pub line: LineId,
    pub map: Option<Named>,
}

/// By sequence number.
pub type List<T> = BTreeMap<u32, Entry<T>>;

pub struct Entry<T> {
    pub line: LineId,
    pub permits: bool,
    pub value: T,
}

pub struct StaticRoute {
    pub line: LineId,
    /// As our config writes it. `None` discards.
    pub via: Option<String>,
    pub distance: u8,
}

#[derive(Clone, Copy)]
pub struct BfdTimers {
    pub multiplier: u32,
    /// In milliseconds.
    pub receive: u32,
    pub transmit: u32,
}

impl Default for BfdTimers {
    fn default() -> BfdTimers {
        BfdTimers { multiplier: 3, receive: 300, transmit: 300 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RemoteAs {
    External,
    Internal,
    Number(Asn),
}

#[derive(Clone, Default)]
pub struct Peer {
    pub line: Option<LineId>,
    pub is_group: bool,
    /// For a link-local address.
    pub port: Option<String>,
    pub group: Option<Named>,
    pub remote_as: Option<RemoteAs>,
    pub description: Option<String>,
    pub password: Option<Named>,
    pub bfd: Option<BfdTimers>,
    pub bfd_profile: Option<Named>,
    pub checks_peer_asn: bool,
    pub has_evpn: Option<bool>,
    /// We are its route reflector.
    pub is_client: bool,
    /// What needs no more translation, under our keys.
    pub settings: Map,
    pub families: PerFamily<PeerFamily>,
}

#[derive(Clone, Default)]
pub struct PeerFamily {
    pub is_active: Option<bool>,
    /// In and out.
    pub filters: [Filters; 2],
    pub default_originate: Option<Applied>,
    pub max_prefixes: Option<PrefixLimit>,
    pub removes_private_asns: bool,
    /// It has `allowas-in`, and `as-override`. Our settings for those hold in both families.
    pub bends_loop_check: [bool; 2],
}

#[derive(Clone, Default)]
pub struct Filters {
    pub route_map: Option<Named>,
    pub prefix_list: Option<Named>,
    pub filter_list: Option<Named>,
}

impl Peer {
    /// With its group's settings where it has none of its own.
    pub fn over(&self, group: &Peer) -> Peer {
        fn or<T: Clone>(own: &Option<T>, other: &Option<T>) -> Option<T> {
            own.as_ref().or(other.as_ref()).cloned()
        }
        let filters = |own: &Filters, other: &Filters| Filters {
            route_map: or(&own.route_map, &other.route_map),
            prefix_list: or(&own.prefix_list, &other.prefix_list),
            filter_list: or(&own.filter_list, &other.filter_list),
        };
        let families = PerFamily::from_fn(|family| {
            let (own, other) = (&self.families[family], &group.families[family]);
            PeerFamily {
                is_active: own.is_active.or(other.is_active),
                filters: [0, 1].map(|way| filters(&own.filters[way], &other.filters[way])),
                default_originate: or(&own.default_originate, &other.default_originate),
                max_prefixes: own.max_prefixes.or(other.max_prefixes),
                removes_private_asns: own.removes_private_asns || other.removes_private_asns,
                bends_loop_check: [0, 1]
                    .map(|it| own.bends_loop_check[it] || other.bends_loop_check[it]),
            }
        });
        let mut settings = group.settings.clone();
        self.settings.0.iter().for_each(|(key, value)| settings.set(key, value.clone()));
        Peer {
            remote_as: self.remote_as.or(group.remote_as),
            description: or(&self.description, &group.description),
            password: or(&self.password, &group.password),
            bfd: self.bfd.or(group.bfd),
            bfd_profile: or(&self.bfd_profile, &group.bfd_profile),
            checks_peer_asn: self.checks_peer_asn || group.checks_peer_asn,
            has_evpn: self.has_evpn.or(group.has_evpn),
            is_client: self.is_client || group.is_client,
            settings,
            families,
            ..self.clone()
        }
    }
}

/// One entry of a route map.
#[derive(Default)]
pub struct Clause {
    pub line: Option<LineId>,
    pub permits: bool,
    pub matches: Vec<(LineId, Match)>,
    pub sets: Vec<(LineId, Set)>,
    pub call: Option<Named>,
    /// Of `on-match next`.
    pub goes_on: Option<LineId>,
}

impl Clause {
    /// Whether it denies by a tag, or permits all and sets nothing but a tag.
    pub fn has_only_tags(&self) -> bool {
        let denies_a_tag = !self.permits && matches!(self.matches[..], [(_, Match::Tag(_))]);
        let sets_only_tags = self.sets.iter().all(|it| matches!(it.1, Set::Tag(_)));
        denies_a_tag
            || self.permits && self.matches.is_empty() && self.call.is_none() && sets_only_tags
    }
}

#[derive(PartialEq)]
pub enum Match {
    PrefixList(Family, String),
    /// A key of [`Frr::lists`].
    List(&'static str, String),
    Interface(String),
    Tag(u32),
    Unknown,
}

#[derive(Clone, PartialEq)]
pub enum Set {
    LocalPref(u32),
    Med(u32),
    Origin(String),
    Prepend(Vec<Asn>),
    PrependLast(u32),
    Add(Vec<String>),
    Remove(&'static str),
    /// A key of [`Frr::lists`].
    RemoveListed(&'static str, String),
    /// In Mbit/s, if it is a number.
    Bandwidth(Option<u32>),
    PreferGlobal,
    Source(IpAddr),
    Tag(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrefixLimit {
    pub prefixes: u32,
    /// `force`. Without it, FRR counts only what its filters accept.
    pub counts_rejected: bool,
}
